//! What the session must do for a profiler or an analysis, which have neither a log nor files.

use super::monitor::MonitorCommand;
use crate::profile::FrameId;

pub enum Duty {
    /// Warn, unless the same has been said before.
    WarnOnce(String),
    /// Warn, however often it has been said.
    Warn(String),
    /// Warn with a backtrace, once for each place in the program.
    WarnAt { text: String, stack: Vec<FrameId> },
    /// Print a line, unless under `-q`.
    Note(String),
    /// Print a finding and its stack, even under `-q`.
    Report { text: String, stack: Vec<FrameId> },
    /// Print the guest's text, and then the stack, which may be empty.
    Print { text: String, stack: Vec<FrameId> },
    /// Write a file that the guest asked for.
    Write(MonitorCommand),
}
