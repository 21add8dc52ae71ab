//! The tasks that a language runtime schedules itself, which so far are Go's goroutines. The scan of `--retainers` counts
//! them, and the JSON profile stores them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The tasks that are alike.
#[derive(Clone, Serialize, Deserialize)]
pub struct TaskGroup {
    #[serde(flatten)]
    pub kind: TaskKind,
    /// Only a profile of several processes names it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<String>,
    pub count: u64,
    pub stack_bytes: u64,
    /// The heap's bytes that no global leads to. What several groups share counts for one of them.
    pub kept_bytes: u64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskKind {
    pub started_by: Option<CodePlace>,
    pub stopped_in: Option<CodePlace>,
    /// It is `running`, an operation on channels, or the function that they wait in.
    pub state: String,
    /// They wait on channels that nothing which could run leads to.
    #[serde(rename = "stuck")]
    pub is_stuck: bool,
    /// They run only the runtime's code.
    #[serde(rename = "runtime")]
    pub is_runtimes: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CodePlace {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u64>,
}

impl fmt::Display for CodePlace {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(out, "{} ({file}:{line})", self.function),
            _ => out.write_str(&self.function),
        }
    }
}

impl TaskGroup {
    pub fn bytes(&self) -> u64 {
        self.stack_bytes.saturating_add(self.kept_bytes)
    }
}
