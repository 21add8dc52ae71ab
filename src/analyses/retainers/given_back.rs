//! Remembers the pages that a process wrote and then gave back, since its memory shows them as never written.

use std::collections::BTreeMap;
use std::ops::Range;

use emumassif_syscalls::{Addr, Memory, PAGE_SIZE};
use rustc_hash::FxHashMap;

use super::waste::untouched_bytes;
use crate::heap::{BlockId, LiveBlock};

/// For each such page, the first block that came after it was given back. Only the earlier ones have used it.
#[derive(Clone, Default)]
pub struct GivenBack(BTreeMap<Addr, BlockId>);

impl GivenBack {
    pub fn note(&mut self, pages: &Range<Addr>, next_block: BlockId, memory: &Memory) {
        let written = memory.touched_parts(pages.clone()).filter(|part| !memory.is_untouched(part.start));
        self.0.extend(written.map(|part| (part.start.page_start(), next_block)));
    }

    /// The bytes of a block that lie in pages which have never been written.
    pub fn unwritten_bytes(&self, live: &LiveBlock, memory: &Memory) -> u64 {
        let end = live.address + live.block.requested;
        let pages = self.0.range(live.address.page_start()..end);
        let emptied = pages.filter(|&(&page, &next_block)| live.id < next_block && memory.is_untouched(page));
        let once_written: u64 =
            emptied.map(|(&page, _)| end.min(page + PAGE_SIZE) - page.max(live.address)).sum();
        untouched_bytes(live, memory) - once_written
    }

    /// The same for each block that is large enough to have a page of its own, by its address.
    pub fn unwritten_by_block<'a>(
        &self,
        blocks: impl Iterator<Item = &'a LiveBlock>,
        memory: &Memory,
    ) -> FxHashMap<Addr, u64> {
        let large = blocks.filter(|live| live.block.requested >= PAGE_SIZE);
        large.map(|live| (live.address, self.unwritten_bytes(live, memory))).collect()
    }
}
