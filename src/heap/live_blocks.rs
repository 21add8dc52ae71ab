//! One view of a process's live blocks, whoever owns them.
//!
//! Each owner keeps its blocks in whatever way makes `malloc` and `free` fastest. The view is built from
//! them on request, so it costs those calls nothing.

use std::cmp::Reverse;
use std::num::{NonZeroU32, NonZeroU64};
use std::ops::Range;

use emumassif_syscalls::{Addr, PAGE_SIZE};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::profile::{Block, SiteId};

/// Pages are indexed in chunks of this many, which are few enough for their own table to stay in the cache.
const CHUNK_PAGES: usize = 256;
const CHUNK_BYTES: u64 = CHUNK_PAGES as u64 * PAGE_SIZE;

/// A block's identity: its place among all the allocations of the run. A resize makes a new block, and a forked
/// child's copy keeps its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlockId(NonZeroU64);

impl BlockId {
    pub const FIRST: Self = Self(NonZeroU64::MIN);

    #[inline]
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// A block, at the address that the guest was given.
#[derive(Clone, Copy)]
pub struct LiveBlock {
    pub id: BlockId,
    pub address: Addr,
    pub block: Block,
}

impl LiveBlock {
    /// Whether the profile leaves it out, as it does for `--ignore-fn` or for an allocator's own blocks.
    pub fn is_ignored(&self) -> bool {
        self.block.site == SiteId::ROOT
    }

    /// A block of no bytes still has an address of its own.
    fn end(&self) -> Addr {
        Addr(self.address.0.saturating_add(self.block.requested.max(1)))
    }
}

/// Something that keeps live blocks: the replaced allocator, the observer, the client requests, or a language runtime.
pub trait BlockOwner {
    /// Visits every live block, in any order.
    fn visit_blocks(&self, visit: &mut dyn FnMut(LiveBlock));

    fn list_blocks(&self) -> Vec<LiveBlock> {
        let mut all = Vec::new();
        self.visit_blocks(&mut |live| all.push(live));
        all
    }
}

/// The few bytes of a block that a search looks at, so that many blocks fit in a line of the cache.
#[derive(Clone, Copy)]
struct Outline {
    page_offset: u16,
    /// A larger block has the greatest value here.
    size: u16,
}

impl Outline {
    fn of(live: &LiveBlock) -> Self {
        let size = u16::try_from(live.end() - live.address).unwrap_or(u16::MAX);
        Self { page_offset: live.address.page_offset() as u16, size }
    }
}

/// The blocks that start in one page.
#[derive(Clone, Copy, Default)]
struct PageIndex {
    /// How many start before the page.
    first: u32,
    /// The greatest value stands for any that does not fit.
    count: u16,
    /// How many of the page's bytes the last of those before it covers.
    carried_bytes: u16,
}

/// The blocks that were live at one instant. One may lie inside another, as a pool's do.
pub struct LiveBlocks {
    /// Sorted by address, with a block before those that lie inside it.
    blocks: Vec<LiveBlock>,
    /// For each block, how many places before it the nearest one is that has not ended where it starts.
    enclosing: Vec<Option<NonZeroU32>>,
    /// It has the chunks in which a block starts. A search of all blocks would miss the cache at nearly every step.
    chunks: FxHashMap<u64, Box<[PageIndex; CHUNK_PAGES]>>,
    outlines: Vec<Outline>,
    /// Where the last of them ends.
    end: Addr,
}

/// `blocks` are sorted.
fn index_pages(blocks: &[LiveBlock]) -> FxHashMap<u64, Box<[PageIndex; CHUNK_PAGES]>> {
    let mut chunks = FxHashMap::default();
    let mut next = 0;
    while let Some(live) = blocks.get(next) {
        let chunk = live.address.0 / CHUNK_BYTES;
        let mut pages = Box::new([PageIndex::default(); CHUNK_PAGES]);
        for (number, page) in (0..).zip(pages.iter_mut()) {
            let start = Addr(chunk * CHUNK_BYTES + number * PAGE_SIZE);
            let carried = blocks[..next].last().map_or(0, |last| last.end().0.saturating_sub(start.0));
            let count = blocks[next..].iter().take_while(|live| live.address.page_start() == start).count();
            *page = PageIndex {
                first: next as u32,
                count: count.try_into().unwrap_or(u16::MAX),
                carried_bytes: carried.min(PAGE_SIZE) as u16,
            };
            next += count;
        }
        chunks.insert(chunk, pages);
    }
    chunks
}

impl LiveBlocks {
    pub fn new(mut blocks: Vec<LiveBlock>) -> Self {
        blocks.sort_unstable_by_key(|live| (live.address, Reverse(live.end()), live.id));
        let mut enclosing = Vec::with_capacity(blocks.len());
        let mut open: Vec<u32> = Vec::new();
        for (index, live) in (0..).zip(&blocks) {
            while open.last().is_some_and(|&outer| blocks[outer as usize].end() <= live.address) {
                open.pop();
            }
            enclosing.push(open.last().and_then(|outer| NonZeroU32::new(index - outer)));
            open.push(index);
        }
        let end = open.iter().map(|&index| blocks[index as usize].end()).max().unwrap_or(Addr::NULL);
        let outlines = blocks.iter().map(Outline::of).collect();
        Self { chunks: index_pages(&blocks), blocks, enclosing, outlines, end }
    }

    /// Lists them by address.
    pub fn iter(&self) -> impl Iterator<Item = &LiveBlock> {
        self.blocks.iter()
    }

    pub fn count(&self) -> usize {
        self.blocks.len()
    }

    /// A block's index is its place in [`Self::iter`].
    pub fn get(&self, index: usize) -> &LiveBlock {
        &self.blocks[index]
    }

    /// The block that this one starts inside.
    pub fn enclosing(&self, index: usize) -> Option<usize> {
        self.enclosing[index].map(|distance| index - distance.get() as usize)
    }

    /// The innermost block whose requested bytes include `address`.
    pub fn containing(&self, address: Addr) -> Option<&LiveBlock> {
        self.index_containing(address).map(|index| &self.blocks[index])
    }

    pub fn index_containing(&self, address: Addr) -> Option<usize> {
        // Most words are numbers or text, and need no search.
        if address < self.blocks.first()?.address || address >= self.end {
            return None;
        }
        let chunk = self.chunks.get(&(address.0 / CHUNK_BYTES));
        let page = chunk.map(|pages| pages[(address.0 / PAGE_SIZE) as usize % CHUNK_PAGES]);
        let started = match page.filter(|page| page.count < u16::MAX) {
            Some(page) => {
                let first = page.first as usize;
                let offset = address.page_offset() as u16;
                let outlines = &self.outlines[first..][..page.count.into()];
                let started = outlines.partition_point(|outline| outline.page_offset <= offset);
                let is_in_last = match outlines[..started].last() {
                    Some(last) => offset - last.page_offset < last.size,
                    None => offset < page.carried_bytes,
                };
                if is_in_last {
                    return Some(first + started - 1);
                }
                first + started
            }
            None => self.blocks.partition_point(|live| live.address <= address),
        };
        let mut index = started - 1;
        while self.blocks[index].end() <= address {
            index = self.enclosing(index)?;
        }
        Some(index)
    }

    fn first_from(&self, address: Addr) -> usize {
        self.blocks.partition_point(|live| live.address < address)
    }

    /// The parts of `range` that lie in no block. With `outer`, the range is that block, and only those inside it count.
    pub fn parts_between(
        &self,
        range: Range<Addr>,
        outer: Option<usize>,
    ) -> impl Iterator<Item = Range<Addr>> {
        let mut next = range.start;
        let first = outer.map_or_else(|| self.first_from(range.start), |outer| outer + 1);
        if outer.is_none() {
            let around = std::iter::successors(first.checked_sub(1), |&inner| self.enclosing(inner));
            next = around.map(|index| self.blocks[index].end()).fold(next, Addr::max);
        }
        let inside = self.blocks[first..].iter().take_while(move |live| live.address < range.end);
        let taken = inside.map(|live| live.address..live.end()).chain(std::iter::once(range.end..range.end));
        let gaps = taken.map(move |block| {
            let gap = next..block.start;
            next = next.max(block.end);
            gap
        });
        gaps.filter(|gap| !gap.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use emumassif_syscalls::Random;

    use super::*;

    fn live(address: u64, requested: u64) -> LiveBlock {
        LiveBlock {
            id: BlockId::FIRST,
            address: Addr(address),
            block: Block { site: SiteId::ROOT, requested, usable: requested },
        }
    }

    #[test]
    fn the_innermost_block_is_found_across_owners() {
        let pools = vec![live(1000, 500), live(2000, 0)];
        let pieces = vec![live(1100, 10), live(1000, 10)];
        let view = LiveBlocks::new([pools, pieces].concat());
        let size_at = |address| view.containing(Addr(address)).map(|live| live.block.requested);
        assert_eq!(
            [999, 1000, 1010, 1109, 1110].map(size_at),
            [None, Some(10), Some(500), Some(10), Some(500)]
        );
        assert_eq!([1500, 2000, 2001].map(size_at), [None, Some(0), None]);
        assert_eq!(view.iter().map(|live| live.address.0).collect::<Vec<_>>(), [1000, 1000, 1100, 2000]);
    }

    #[test]
    fn overlapping_blocks_are_found_as_a_search_of_them_all_would() {
        let mut random = Random::new(1);
        for (span, largest) in
            [(50_000, 2000), (500_000, 10_000), (5_000_000, 200_000), (300_000_000, 9_000_000)]
        {
            let blocks: Vec<_> =
                (0..100).map(|_| live(random.draw() % span, random.draw() % largest)).collect();
            let view = LiveBlocks::new(blocks.clone());
            for address in (0..10_000).map(|_| Addr(random.draw() % (span + largest))) {
                let holding = blocks.iter().filter(|live| (live.address..live.end()).contains(&address));
                let last_start = holding.map(|live| live.address).max();
                assert_eq!(view.containing(address).map(|live| live.address), last_start);
            }
        }
    }
}
