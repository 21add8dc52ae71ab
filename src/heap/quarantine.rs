//! Keeps freed blocks out of use for as long as any word points to them, so that no dangling pointer claims a later
//! block and hides its leak. The replaced allocator has one while scans are on.
//!
//! A sweep reads the live memory once the freed bytes are half as many. So its cost follows that of the frees.

use std::ops::Range;

use emumassif_syscalls::{Addr, Memory, PAGE_SIZE};

use super::graph::for_each_word;
use super::live_blocks::LiveBlock;
use super::placement::{MINIMUM_ALIGNMENT, Placement, Withheld};

/// No sweep is made for fewer bytes.
const LEAST_ALLOWANCE: u64 = 256 << 10;
/// What one block costs beside its bytes, in our tables and in a sweep.
const BYTES_PER_BLOCK: u64 = 64;
/// glibc may give the pages of a block of this size back at once, so no program can rely on them.
const LARGE_BLOCK: u64 = 128 << 10;
/// A region of a usual size has a mark for each place where a block can start. A larger one has no more.
const MOST_MARKS: u64 = 1 << 18;

#[derive(Clone)]
pub struct Quarantine {
    /// They are in the order in which they were freed.
    blocks: Vec<Withheld>,
    /// How many more bytes may be freed before the next sweep.
    allowance: u64,
}

/// The places in one of the allocator's regions, or in several that adjoin, that some word points to.
struct Marks {
    region: Range<Addr>,
    /// Each mark stands for two to the power of this many bytes.
    shift: u32,
    bits: Vec<u64>,
}

impl Marks {
    fn new(region: Range<Addr>, shift: u32) -> Self {
        let size = region.end - region.start;
        Self { region, shift, bits: vec![0; (size >> shift) as usize / u64::BITS as usize + 1] }
    }

    /// The word and the bit of an address's mark.
    fn place(&self, address: Addr) -> (usize, u32) {
        let mark = (address - self.region.start) >> self.shift;
        ((mark / u64::from(u64::BITS)) as usize, (mark % u64::from(u64::BITS)) as u32)
    }

    /// A pointer just past a block's end counts, since a later block may come to lie there.
    fn has_any(&self, block: &Range<Addr>) -> bool {
        let (first_word, first_bit) = self.place(block.start);
        let (last_word, last_bit) = self.place(block.end);
        (first_word..=last_word).any(|index| {
            let from_start = if index == first_word { u64::MAX << first_bit } else { u64::MAX };
            let until_end =
                if index == last_word { u64::MAX >> (u64::BITS - 1 - last_bit) } else { u64::MAX };
            self.bits[index] & from_start & until_end != 0
        })
    }
}

/// They are sorted by address.
struct RegionMarks(Vec<Marks>);

impl RegionMarks {
    /// Every word of the heap is looked up here, so regions that adjoin are joined where that loses no detail.
    fn new(regions: impl Iterator<Item = Range<Addr>>) -> Self {
        let mut joined: Vec<(Range<Addr>, u32)> = Vec::new();
        for region in regions {
            let size = region.end - region.start;
            let shift = size.div_ceil(MOST_MARKS).max(MINIMUM_ALIGNMENT).next_power_of_two().ilog2();
            match joined.last_mut() {
                Some((last, its_shift)) if last.end == region.start && *its_shift == shift => {
                    last.end = region.end
                }
                _ => joined.push((region, shift)),
            }
        }
        Self(joined.into_iter().map(|(region, shift)| Marks::new(region, shift)).collect())
    }

    #[inline]
    fn index_of(&self, address: Addr) -> Option<usize> {
        // Most words are numbers or text, and need no search.
        if address < self.0.first()?.region.start || address >= self.0.last()?.region.end {
            return None;
        }
        let index = self.0.partition_point(|marks| marks.region.start <= address).checked_sub(1)?;
        (address < self.0[index].region.end).then_some(index)
    }

    #[inline]
    fn mark(&mut self, pointer: Addr) {
        if let Some(index) = self.index_of(pointer) {
            let marks = &mut self.0[index];
            let (word, bit) = marks.place(pointer);
            marks.bits[word] |= 1 << bit;
        }
    }
}

fn discard_inner_pages(block: Range<Addr>, memory: &mut Memory) {
    let pages = Addr(block.start.0.next_multiple_of(PAGE_SIZE))..block.end.page_start();
    if !pages.is_empty() {
        memory.discard(pages);
    }
}

impl Quarantine {
    pub fn new() -> Self {
        Self { blocks: Vec::new(), allowance: LEAST_ALLOWANCE }
    }

    /// Takes the live block at `address` out of the placement, and returns it.
    pub fn take(
        &mut self,
        placement: &mut Placement,
        memory: &mut Memory,
        address: Addr,
    ) -> Option<LiveBlock> {
        let (old, withheld) = placement.withhold(address)?;
        let mut cost = old.block.usable;
        if cost >= LARGE_BLOCK {
            discard_inner_pages(address..address + cost, memory);
            // Only its addresses stay in use, and the pages at its ends.
            cost = 2 * PAGE_SIZE + cost / PAGE_SIZE;
        }
        self.blocks.push(withheld);
        self.allowance = self.allowance.saturating_sub(cost + BYTES_PER_BLOCK);
        Some(old)
    }

    #[inline]
    pub fn is_sweep_due(&self) -> bool {
        self.allowance == 0
    }

    /// Gives back the blocks that neither memory nor any of `registers` points to.
    #[cold]
    pub fn sweep(
        &mut self,
        placement: &mut Placement,
        memory: &mut Memory,
        registers: impl Iterator<Item = Addr>,
    ) {
        let mut marks = RegionMarks::new(placement.regions());
        registers.for_each(|pointer| marks.mark(pointer));
        let mut bytes_read = 0;
        for page in memory.pages_with_data() {
            if marks.index_of(page).is_none() {
                for_each_word(page..page + PAGE_SIZE, memory, |_, pointer| marks.mark(pointer));
                bytes_read += PAGE_SIZE;
            }
        }
        for block in placement.block_extents() {
            bytes_read += block.end - block.start + BYTES_PER_BLOCK;
            for_each_word(block, memory, |_, pointer| marks.mark(pointer));
        }
        // The pages of a block that were never written cost nothing to read.
        let work = bytes_read.min(memory.resident_bytes(memory.current()));

        for withheld in std::mem::take(&mut self.blocks) {
            let extent = placement.extent_of(withheld);
            if marks.index_of(extent.start).is_some_and(|index| marks.0[index].has_any(&extent)) {
                // It may stay for the rest of the run.
                discard_inner_pages(extent, memory);
                self.blocks.push(withheld);
            } else {
                placement.give_back(memory, withheld);
            }
        }
        self.allowance = LEAST_ALLOWANCE.max(work / 2) + self.blocks.len() as u64 * BYTES_PER_BLOCK;
    }
}
