//! The result of `--track-pointers`: the lines at which the blocks of the largest rows were stored or lost.

use serde::{Deserialize, Serialize};

/// Some of a row's blocks, which have all gone the same way.
#[derive(Clone, Serialize, Deserialize)]
pub struct PointerHistory {
    pub moment: RowMoment,
    /// The names of the retainers' rows that lead to the blocks. Lost ones have none.
    pub path: Vec<String>,
    pub bytes: u64,
    /// How many blocks have been followed to this event.
    pub followed_blocks: u64,
    /// Only some of the row's blocks were followed, so `bytes` is an estimate.
    pub is_sample: bool,
    /// The index of the stack that has allocated most of them.
    pub stack: usize,
    /// The number of their process, whose instructions count unless the profile is a whole tree's.
    pub process: u32,
    #[serde(flatten)]
    pub event: PointerEvent,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowMoment {
    Peak,
    Exit,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PointerEvent {
    pub kind: EventKind,
    /// The user's own line, and then its nearest callers.
    pub calls: Vec<SourceCall>,
    /// The variable that had the last pointer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variable: Option<String>,
    /// The pointer was only one word of that variable.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_part: bool,
    /// For `stored`, the line that had put the blocks into what this one stored. For `returned`, where they were last seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier: Option<SourceCall>,
    pub is_guess: bool,
    /// When it happened to the first of the blocks.
    pub instructions: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// The blocks became a part of what keeps them.
    Stored,
    Overwritten,
    /// A library's container has let go of the last pointer.
    Removed,
    /// The last pointer had been taken out of a library's container, and a later element took its place.
    Reused,
    HolderFreed,
    Returned,
    /// An exception or a `longjmp` left the function that had the last pointer.
    Unwound,
    /// The last pointer was in a register, and the program let go of it some time after this.
    LastSeen,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SourceCall {
    pub function: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
}
