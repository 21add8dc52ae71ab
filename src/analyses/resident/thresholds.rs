//! Follows how much free memory glibc lets lie at the top of an arena. `arenas` keeps one of these.
//!
//! A large block gets a mapping of its own. When the program frees one, glibc keeps later blocks of that size in the arenas, and
//! trims a top only once it is twice as large. It stops adapting if the user sets either threshold.

use std::ops::RangeInclusive;

use crate::heap::LiveBlock;

const RAISING_SIZES: RangeInclusive<u64> = 128 << 10..=32 << 20;
/// A block starts this far into a mapping of its own.
const MAPPED_HEADER: usize = 16;

#[derive(Clone, Default)]
pub(super) struct Thresholds {
    largest_freed: u64,
    are_fixed: bool,
}

fn raising_size(live: LiveBlock) -> Option<u64> {
    let size = live.block.requested;
    (RAISING_SIZES.contains(&size) && live.address.page_offset() == MAPPED_HEADER).then_some(size)
}

impl Thresholds {
    /// The block lies in no arena.
    pub fn note_allocation(&mut self, new: LiveBlock) {
        self.are_fixed |= raising_size(new).is_some_and(|size| size <= self.largest_freed);
    }

    /// The block lay in no arena.
    pub fn note_free(&mut self, old: LiveBlock) {
        self.largest_freed = self.largest_freed.max(raising_size(old).unwrap_or(0));
    }

    /// It is zero unless glibc has raised it.
    pub fn for_trimming(&self) -> u64 {
        if self.are_fixed { 0 } else { 2 * self.largest_freed }
    }
}
