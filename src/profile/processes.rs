//! Each process's share of a whole tree's profile, now and at the tree's exact peak.

use std::collections::BTreeSet;

use emumassif_syscalls::{Pid, SpaceId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::AtPeak;

/// One program that a process ran, in the JSON's `processes`. A process that execs has one for each program.
#[derive(Clone, Serialize, Deserialize)]
pub struct JsonProcess {
    /// 0 for the first process, and N for the one whose `%p` is `PID-N`.
    pub number: u32,
    /// Its pid as the program itself knows it. Early profiles lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<i32>,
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

/// The most characters that a command takes in a summary.
const LONGEST_COMMAND: usize = 160;

/// A command that is too long loses its options first, since the files say which run of a compiler it was.
pub fn short_command(command: &str) -> String {
    if command.chars().count() <= LONGEST_COMMAND {
        return command.to_owned();
    }
    let mut words: Vec<&str> = Vec::new();
    for word in command.split(' ') {
        if words.is_empty() {
            words.extend(word.rsplit('/').next());
        } else if !word.starts_with('-') {
            words.push(word);
        } else if words.last() != Some(&"…") {
            words.push("…");
        }
    }
    let short = words.join(" ");
    match short.char_indices().nth(LONGEST_COMMAND) {
        Some((cut, _)) => format!("{}…", &short[..cut]),
        None => short,
    }
}

impl JsonProcess {
    /// One that holds nothing yet.
    pub fn new(number: u32, pid: Pid, program: String, command: String) -> Self {
        Self {
            number,
            pid: Some(pid.0),
            program,
            command,
            peak_bytes: 0,
            own_peak_bytes: 0,
            at_exit_bytes: 0,
        }
    }

    /// Its row in a summary or a diff. The pid is the one that a server logs for its worker.
    pub fn short_label(&self) -> String {
        let pid = self.pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
        format!("[{}] {}{pid}", self.number, short_command(&self.command))
    }

    /// The row that its retainers lie under.
    pub fn root_name(&self) -> String {
        format!("{} (process {})", self.program, self.number)
    }

    /// Workers often share one command, so the number tells them apart.
    pub fn label(&self) -> String {
        format!("{} (process {})", self.command, self.number)
    }
}

struct Share {
    /// Its `at_exit_bytes` are those of now.
    process: JsonProcess,
    bytes_at_peak: AtPeak,
    /// The title that a running process has now. Looking must change nothing, so this is kept apart.
    present_title: Option<String>,
}

/// `tree_peak` is always the tree's peak so far, before the change in question.
#[derive(Default)]
pub struct ProcessShares {
    /// They are in the order in which they began.
    shares: Vec<Share>,
    places: FxHashMap<SpaceId, usize>,
    /// Those that still have their memory.
    present: BTreeSet<SpaceId>,
}

impl ProcessShares {
    pub fn add_process(&mut self, space: SpaceId, process: JsonProcess) {
        self.places.insert(space, self.shares.len());
        self.present.insert(space);
        self.shares.push(Share { process, bytes_at_peak: AtPeak::default(), present_title: None });
    }

    /// A process's memory has gone. Blocks that it allocated may live on in its children.
    pub fn remove_process(&mut self, space: SpaceId) {
        self.present.remove(&space);
        self.share(space).present_title = None;
    }

    pub fn present(&self) -> &BTreeSet<SpaceId> {
        &self.present
    }

    pub fn process(&self, space: SpaceId) -> &JsonProcess {
        &self.shares[self.places[&space]].process
    }

    #[inline]
    fn share(&mut self, space: SpaceId) -> &mut Share {
        &mut self.shares[self.places[&space]]
    }

    #[inline]
    pub fn add(&mut self, space: SpaceId, bytes: u64, tree_peak: u64) {
        let process = self.before_change(space, tree_peak);
        process.at_exit_bytes += bytes;
        process.own_peak_bytes = process.own_peak_bytes.max(process.at_exit_bytes);
    }

    #[inline]
    pub fn remove(&mut self, space: SpaceId, bytes: u64, tree_peak: u64) {
        self.before_change(space, tree_peak).at_exit_bytes -= bytes;
    }

    #[inline]
    fn before_change(&mut self, space: SpaceId, tree_peak: u64) -> &mut JsonProcess {
        let share = self.share(space);
        share.bytes_at_peak.before_change(share.process.at_exit_bytes, tree_peak);
        &mut share.process
    }

    /// Reads the titles of the running processes, for a profile of now.
    pub fn read_titles(&mut self, title_of: impl Fn(SpaceId) -> Option<String>) {
        for space in &self.present {
            if let Some(title) = title_of(*space) {
                self.shares[self.places[space]].present_title = Some(title);
            }
        }
    }

    /// A process that leaves by `exec` has no last title, and keeps the command that it began with.
    pub fn set_last_title(&mut self, space: SpaceId, title: String) {
        self.share(space).process.command = title;
    }

    pub fn list(&self, tree_peak: u64) -> Vec<JsonProcess> {
        let mut processes = Vec::new();
        for share in &self.shares {
            let mut process = share.process.clone();
            process.peak_bytes = share.bytes_at_peak.value(process.at_exit_bytes, tree_peak);
            if let Some(title) = &share.present_title {
                process.command.clone_from(title);
            }
            processes.push(process);
        }
        processes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_command_keeps_its_files() {
        let options = "-Iinclude ".repeat(20);
        assert_eq!(short_command(&format!("/usr/lib/cc1 {options}big.c -o big.s")), "cc1 … big.c … big.s");
        assert_eq!(short_command("/usr/lib/cc1 -O2 big.c"), "/usr/lib/cc1 -O2 big.c");
        assert_eq!(short_command(&"é".repeat(200)), "é".repeat(160) + "…");
    }
}
