//! What a sweep of `--fail-allocations=each` has found, as the JSON profile stores it.

use serde::{Deserialize, Serialize};

use super::Amount;

/// How a run ended in which an allocation was made to fail.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Handled,
    /// The program gave up on purpose.
    Stopped,
    Leaked,
    Crashed,
    Hung,
    /// The run went another way than the clean one and failed nothing, or the profiler ended it.
    Unknown,
}

impl Outcome {
    pub fn is_fault(self) -> bool {
        matches!(self, Self::Leaked | Self::Crashed | Self::Hung)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FailureRun {
    /// The N of `--fail-allocations=N`.
    pub allocation: u64,
    /// The options that repeat the run, in place of `--fail-allocations=each`.
    pub options: Vec<String>,
    pub outcome: Outcome,
    /// Whose allocation failed.
    pub failed: Place,
    /// What ended a run that crashed or hung, and where.
    pub ending: Option<Ending>,
    /// What a run that leaked has lost beyond the clean run.
    pub lost: Vec<Loss>,
}

/// A call stack, by its holder.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Place {
    /// The holder, with its line.
    pub line: String,
    /// The same, and its nearest callers.
    pub chain: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Ending {
    /// A signal's name, or a phrase.
    pub cause: String,
    /// The holder of the stack, with its line.
    pub line: String,
    /// The innermost call comes first.
    pub stack: Vec<String>,
    /// The holder's index in the stack.
    #[serde(default)]
    pub line_index: usize,
}

/// The lost blocks of one line.
#[derive(Clone, Serialize, Deserialize)]
pub struct Loss {
    #[serde(flatten)]
    pub place: Place,
    /// The call that got them, in the innermost function that also led to the failed allocation.
    pub obtained_at: Option<String>,
    #[serde(flatten)]
    pub amount: Amount,
    /// Only other lost blocks point to them.
    pub indirect: bool,
}
