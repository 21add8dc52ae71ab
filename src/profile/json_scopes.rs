//! The `scopes` of a JSON profile: the functions that `--scope` measured, each on its own.

use serde::{Deserialize, Serialize};

use super::json::SIZE_LIMIT;

/// The blocks that were allocated below one function, or by threads that it started.
#[derive(Clone, Serialize, Deserialize)]
pub struct JsonScope {
    /// The function's whole name. No two scopes of a profile share one, and they are sorted by it.
    pub name: String,
    /// The most requested bytes that were live at once.
    pub peak_bytes: u64,
    /// How many instructions the process had run by then.
    pub peak_instructions: u64,
    pub allocations: u64,
    pub allocated_bytes: u64,
    /// How many instructions it and all that it started have run, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<u64>,
    /// Whether it is a test that failed, and so may have stopped early.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
    /// The bytes that were never freed.
    pub at_exit_bytes: u64,
    /// The largest holders at its own peak, largest first.
    pub holders: Vec<JsonScopeHolder>,
    /// The index in `stacks`, and the bytes, of each stack that held any at its own peak.
    pub tree: Vec<(usize, u64)>,
    /// The index, the allocations and the allocated bytes of each stack that allocated for it. Early profiles lack it.
    #[serde(default)]
    pub allocated_by: Vec<(usize, u64, u64)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct JsonScopeHolder {
    pub function: String,
    /// The end of its file's path, if another of the scope's holders has the same name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The wrapper through which it got the memory.
    pub via: Option<String>,
    pub bytes: u64,
}

impl JsonScope {
    /// Its name, without the file that the format puts after a name that several share.
    pub fn function(&self) -> &str {
        let split = self.name.rsplit_once(" (").filter(|(function, rest)| {
            let is_file = rest.strip_suffix(')').is_some_and(|file| !file.contains(['(', ')']));
            is_file && function.matches('(').count() == function.matches(')').count()
        });
        split.map_or(&self.name, |(function, _)| function)
    }

    /// Whether its tree adds up to a possible peak, in a profile with so many stacks.
    pub fn is_consistent(&self, stacks: usize) -> bool {
        let sum: u128 = self.tree.iter().map(|&(_, bytes)| u128::from(bytes)).sum();
        let has_valid_indices = self.tree.iter().all(|&(stack, _)| stack < stacks)
            && self.allocated_by.iter().all(|&(stack, ..)| stack < stacks);
        has_valid_indices && self.peak_bytes < SIZE_LIMIT && sum == u128::from(self.peak_bytes)
    }
}
