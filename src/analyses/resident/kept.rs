//! The instant that stands for the peak in trials, which come only when the process ends.
//!
//! An allocator's state changes only in its calls, so the first call after a peak still shows the peak's. Keeping an instant
//! makes each page be copied at its next write. So it is replaced only when a later peak differs enough from it.

use emumassif_syscalls::{PAGE_SIZE, SpaceId};

use super::census::{Census, Instant, KnownBlock, Peaks};
use crate::heap::{BlockId, LiveBlock};
use crate::profile::resident::ResidentParts;

/// The instant is replaced when free memory has changed by one part in this many,
const FREE_CHANGE_DIVISOR: u64 = 16;
/// unless that is less than one part in this many of resident memory,
const NEGLIGIBLE_DIVISOR: u64 = 200;
/// and whenever resident memory has grown by one part in this many.
const GROWTH_DIVISOR: u64 = 2;
/// Free memory of one size may lie between other blocks. So it is also replaced when one block in this many has come or gone,
const TURNOVER_DIVISOR: u64 = 8;
/// if those could pin as much as the tolerance, at a page each.
const BYTES_PINNED_BY_BLOCK: u64 = PAGE_SIZE;

#[derive(Clone)]
pub(super) struct KeptPeak {
    pub space: SpaceId,
    parts: ResidentParts,
    /// The blocks from this one on came later.
    next_block: BlockId,
    block_count: u64,
    freed_since: Vec<KnownBlock>,
}

impl KeptPeak {
    pub fn new(space: SpaceId, parts: ResidentParts, next_block: BlockId, block_count: u64) -> Self {
        Self { space, parts, next_block, block_count, freed_since: Vec::new() }
    }

    pub fn stands_for(&self, now: ResidentParts, block_count: u64) -> bool {
        let tolerance = (self.parts.free_bytes / FREE_CHANGE_DIVISOR).max(now.bytes / NEGLIGIBLE_DIVISOR);
        let gone = self.freed_since.len() as u64;
        let changed = gone + (block_count + gone).saturating_sub(self.block_count);
        let has_turned_over = changed > self.block_count / TURNOVER_DIVISOR
            && (changed * BYTES_PINNED_BY_BLOCK).min(now.free_bytes) > tolerance;
        !has_turned_over
            && now.free_bytes.abs_diff(self.parts.free_bytes) <= tolerance
            && now.bytes <= self.parts.bytes + self.parts.bytes / GROWTH_DIVISOR
    }

    #[inline]
    pub fn note_release(&mut self, old: LiveBlock) {
        if old.id < self.next_block {
            self.freed_since.push(KnownBlock::gone(old));
        }
    }

    /// The blocks that were live then, by address.
    pub fn blocks(&self, census: &Census, peaks: Peaks) -> Vec<KnownBlock> {
        let mut blocks = census.blocks(peaks);
        blocks.retain(|block| block.is_live_at(Instant::Now) && block.id < self.next_block);
        blocks.extend(&self.freed_since);
        blocks.sort_by_key(|block| block.start);
        blocks
    }
}
