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
