//! Each process's share of a whole tree's profile, now and at the tree's exact peak.

use serde::{Deserialize, Serialize};

/// One program that a process ran, in the JSON's `processes`. A process that execs has one for each program.
#[derive(Clone, Serialize, Deserialize)]
pub struct JsonProcess {
    /// 0 for the first process, and N for the one whose `%p` is `PID-N`.
    pub number: u32,
    /// The name in its stacks' outermost frame.
    pub program: String,
    /// Its command line, or the title that it last gave itself.
    pub command: String,
    /// What it had allocated of the tree's peak.
    pub peak_bytes: u64,
    /// The most that it had allocated at any time, without what it inherited.
    pub own_peak_bytes: u64,
    pub at_exit_bytes: u64,
}

/// A process's place in [`ProcessShares`].
#[derive(Clone, Copy, PartialEq)]
pub struct ShareId(u32);

struct Share {
    /// Its `at_exit_bytes` are those of now. Its `peak_bytes` are noted just before it first changes after a peak.
    process: JsonProcess,
    /// The tree's peak when that note was made. With a later peak, the process still holds what it held then.
    noted_peak: u64,
    /// The title that a running process has now. Looking must change nothing, so this is kept apart.
    present_title: Option<String>,
}

/// `tree_peak` is always the tree's peak so far, before the change in question.
#[derive(Default)]
pub struct ProcessShares(Vec<Share>);

impl ProcessShares {
    pub fn add_process(&mut self, number: u32, program: String, command: String) -> ShareId {
        let process =
            JsonProcess { number, program, command, peak_bytes: 0, own_peak_bytes: 0, at_exit_bytes: 0 };
        self.0.push(Share { process, noted_peak: 0, present_title: None });
        ShareId(self.0.len() as u32 - 1)
    }

    #[inline]
    pub fn add(&mut self, id: ShareId, bytes: u64, tree_peak: u64) {
        let process = self.before_change(id, tree_peak);
        process.at_exit_bytes += bytes;
        process.own_peak_bytes = process.own_peak_bytes.max(process.at_exit_bytes);
    }

    #[inline]
    pub fn remove(&mut self, id: ShareId, bytes: u64, tree_peak: u64) {
        self.before_change(id, tree_peak).at_exit_bytes -= bytes;
    }

    #[inline]
    fn before_change(&mut self, id: ShareId, tree_peak: u64) -> &mut JsonProcess {
        let share = &mut self.0[id.0 as usize];
        if share.noted_peak != tree_peak {
            share.noted_peak = tree_peak;
            share.process.peak_bytes = share.process.at_exit_bytes;
        }
        &mut share.process
    }

    pub fn set_present_title(&mut self, id: ShareId, title: String) {
        self.0[id.0 as usize].present_title = Some(title);
    }

    /// A process that leaves by `exec` has no last title, and keeps the command that it began with.
    pub fn set_last_title(&mut self, id: ShareId, title: String) {
        self.0[id.0 as usize].process.command = title;
    }

    pub fn forget_present_title(&mut self, id: ShareId) {
        self.0[id.0 as usize].present_title = None;
    }

    /// Lists them in the order in which they began.
    pub fn list(&self, tree_peak: u64) -> Vec<JsonProcess> {
        let mut processes = Vec::new();
        for share in &self.0 {
            let mut process = share.process.clone();
            if share.noted_peak != tree_peak {
                process.peak_bytes = process.at_exit_bytes;
            }
            if let Some(title) = &share.present_title {
                process.command.clone_from(title);
            }
            processes.push(process);
        }
        processes
    }
}
