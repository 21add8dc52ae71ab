//! What a frame of a call stack stands for.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FrameKind {
    /// A line of a Python function.
    Python,
    Process,
    Thread,
    /// An address in machine code. A kind from a later release reads as this one.
    #[default]
    #[serde(other)]
    Code,
}

impl FrameKind {
    pub fn is_code(&self) -> bool {
        *self == Self::Code
    }

    /// What massif.out puts before the name of such a frame.
    pub fn label_prefix(self) -> &'static str {
        match self {
            Self::Process => "(process) ",
            Self::Thread => "(thread) ",
            Self::Code | Self::Python => "",
        }
    }
}
