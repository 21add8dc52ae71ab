//! What a run took from the real world that `--hermetic` would have pinned. The JSON profile stores it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct RealInputs {
    pub date: bool,
    pub secure_bytes: bool,
}

impl RealInputs {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Why another run may differ, and the cure.
    pub fn explanation(self) -> Option<&'static str> {
        match (self.date, self.secure_bytes) {
            (true, true) => Some("it took the real date and secure random bytes; --hermetic pins them"),
            (true, false) => Some("it took the real date; --hermetic pins it"),
            (false, true) => Some("it took secure random bytes; --hermetic pins them"),
            (false, false) => None,
        }
    }
}
