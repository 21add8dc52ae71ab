//! The way to a running profiler: GDB's remote protocol, over the named pipes that Valgrind's `vgdb` expects.
//!
//! The profiler holds a [`Channel`], and `session/clients/` answers what comes through it. `emumassif-report` is
//! one [`client`]; `vgdb` and gdb are the others.

mod channel;
pub mod client;
mod files;
pub mod packets;

use std::path::PathBuf;

pub use channel::{Arrival, Channel, remove_own_files};
pub use files::Prefix;

/// The monitor commands that are ours, which the client sends and the session answers.
pub mod commands {
    pub const LIST_PROCESSES: &str = "processes";
    pub const SELECT_PROCESS: &str = "process";
    pub const JSON_SNAPSHOT: &str = "json_snapshot";
    pub const RETAINERS_SNAPSHOT: &str = "retainers_snapshot";
    /// The answer to a command that has failed starts with this.
    pub const FAILURE: &str = "Error: ";
}

#[derive(Default)]
pub struct LiveOptions {
    /// `--vgdb=no`.
    pub is_refused: bool,
    pub prefix: Option<PathBuf>,
    /// `--vgdb-error=0`.
    pub waits_at_start: bool,
    pub stop_after: Option<u64>,
    /// The N of the process `PID-N` that `stop_after` is for, or 0 for the first process.
    pub stop_in: u32,
}

impl LiveOptions {
    pub fn prefix(&self) -> Prefix {
        Prefix::new(self.prefix.as_deref())
    }
}
