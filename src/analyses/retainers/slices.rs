//! Finds the large blocks that only small slices keep, as Go's substrings and Rust's `Bytes` may.

use std::ops::Range;

use emumassif_syscalls::{Addr, PAGE_SIZE};
use rustc_hash::FxHashMap;

use crate::heap::LiveBlock;

const SMALLEST_BLOCK: u64 = PAGE_SIZE;
/// A growing buffer is always half in use, so a block counts only if less than one part in this many is.
const USED_PARTS: u64 = 4;

enum Use {
    Whole,
    /// These are offsets in the block.
    Parts(Vec<Range<u64>>),
}

/// By the block's index.
#[derive(Default)]
pub struct Slices(FxHashMap<usize, Use>);

impl Slices {
    /// Whether every pointer to the block must be noted.
    #[inline]
    pub fn watches(live: &LiveBlock) -> bool {
        live.block.requested >= SMALLEST_BLOCK
    }

    /// A pointer without a length may use all of its block.
    #[inline]
    pub fn note(&mut self, block: usize, live: &LiveBlock, pointer: Addr, length: Option<u64>) {
        if !Self::watches(live) {
            return;
        }
        let start = pointer - live.address;
        match (self.0.entry(block).or_insert(Use::Parts(Vec::new())), length) {
            (Use::Parts(parts), Some(length)) => {
                parts.push(start..start.saturating_add(length).min(live.block.requested));
            }
            (usage, _) => *usage = Use::Whole,
        }
    }

    /// How many of a block's bytes its slices cover, if they are few and all that keeps it.
    pub fn small_cover(&mut self, block: usize, live: &LiveBlock) -> Option<u64> {
        if !Self::watches(live) {
            return None;
        }
        let Use::Parts(mut parts) = self.0.remove(&block)? else { return None };
        parts.sort_unstable_by_key(|part| part.start);
        let mut covered = 0;
        let mut end = 0;
        for part in parts {
            covered += part.end.saturating_sub(part.start.max(end));
            end = end.max(part.end);
        }
        // One that nothing uses is a spare buffer, and no slice's doing.
        (1..live.block.requested / USED_PARTS).contains(&covered).then_some(covered)
    }
}
