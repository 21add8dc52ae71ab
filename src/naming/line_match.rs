//! What a frame's line stands for in a comparison of two builds. `report::moved_lines` decides, and the reports say it.

use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LineMatch {
    Moved {
        from: u64,
    },
    OldOnly,
    NewOnly,
    /// Nothing shows which of these lines is which, so they have one change between them.
    Net {
        old: Span,
        new: Span,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub first: u64,
    pub last: u64,
}

impl Span {
    pub fn only_line(self) -> Option<u64> {
        (self.first == self.last).then_some(self.first)
    }

    /// What follows the first line's number.
    fn rest(self) -> String {
        if self.first == self.last { String::new() } else { format!(" to {}", self.last) }
    }
}

impl LineMatch {
    /// Its name in JSON.
    pub fn id(self) -> &'static str {
        match self {
            Self::Moved { .. } => "moved",
            Self::OldOnly => "old_only",
            Self::NewOnly => "new_only",
            Self::Net { .. } => "net",
        }
    }
}

/// The text follows the line's number.
impl fmt::Display for LineMatch {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Moved { from } => write!(out, ", was {from}"),
            Self::OldOnly => write!(out, " in the baseline"),
            Self::NewOnly => write!(out, " in this run"),
            Self::Net { old, new } => {
                write!(out, "{} less the baseline's {}{}", new.rest(), old.first, old.rest())
            }
        }
    }
}
