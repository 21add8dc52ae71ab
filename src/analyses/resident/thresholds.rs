//! Follows how much free memory glibc lets lie at the top of an arena. `arenas` keeps one of these.
//!
//! A large block gets a mapping of its own. When the program frees one, glibc keeps later blocks of that size in the arenas, and
//! trims a top only once it is twice as large. It stops adapting if the user sets either threshold.

use std::ops::Range;

use emumassif_syscalls::PAGE_SIZE;

use crate::heap::LiveBlock;

/// The sizes of the mappings that move the thresholds.
const RAISING_SIZES: Range<u64> = 128 << 10..32 << 20;
/// A mapping has this much beside its block, before it is rounded up.
const OVERHEAD: u64 = 24;
/// A plain block starts this far into its mapping.
const MAPPED_HEADER: usize = 16;

#[derive(Clone, Default)]
pub(super) struct Thresholds {
    largest_freed: u64,
    are_fixed: bool,
}

fn raising_size(live: LiveBlock) -> Option<u64> {
    let size = live.block.requested.checked_add(OVERHEAD)?.checked_next_multiple_of(PAGE_SIZE)?;
    RAISING_SIZES.contains(&size).then_some(size)
}

impl Thresholds {
    /// The block lies in no arena. If it should have, the program has set a threshold with `mallopt`.
    pub fn note_allocation(&mut self, new: LiveBlock) {
        // For an aligned block glibc asks for more than its size, and so may map it all the same.
        let is_plain = new.address.page_offset() == MAPPED_HEADER;
        self.are_fixed |= is_plain && raising_size(new).is_some_and(|size| size <= self.largest_freed);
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
