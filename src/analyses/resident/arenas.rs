//! glibc gives threads *arenas* of their own, and what is free in one is of no use to the others. This follows which threads
//! use each, and how much one arena would have needed for them all.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use emumassif_syscalls::{Addr, MappingKind, Memory, NewMapping, PAGE_SIZE, Pid};
use rustc_hash::FxHashMap;

use super::census::{Census, KnownBlock};
use super::mappers::PageSource;
use super::thresholds::Thresholds;
use crate::heap::LiveBlock;
use crate::profile::SiteId;
use crate::profile::resident::ResidentArena;

/// Every arena but the main one is made of *heaps* of this size and alignment, whose first word points to the arena.
const HEAP_BYTES: u64 = 64 << 20;
/// The main arena is the memory that `brk` gives.
const MAIN_ARENA: Addr = Addr::NULL;

const LARGE_BLOCK: u64 = 64 << 10;

/// glibc leaves this much free at the top of an arena in any case.
const TOP_PAD: u64 = 128 << 10;

/// What a block takes in glibc's heap, with its header. Other allocators take about as much.
pub(super) fn chunk_size(requested: u64) -> u64 {
    const HEADER: u64 = 8;
    const ALIGNMENT: u64 = 16;
    const SMALLEST: u64 = 32;
    (requested + HEADER).next_multiple_of(ALIGNMENT).max(SMALLEST)
}

/// `pages` are the resident ones, in order. Those that start within `range` count.
fn resident_bytes(range: Range<Addr>, pages: &[(Addr, PageSource)]) -> u64 {
    let pages_below = |address| pages.partition_point(|&(page, _)| page < address) as u64;
    pages_below(range.end).saturating_sub(pages_below(range.start)) * PAGE_SIZE
}

fn resident_size(block: &KnownBlock, pages: &[(Addr, PageSource)]) -> u64 {
    let bytes = chunk_size(block.size);
    if bytes < LARGE_BLOCK {
        return bytes;
    }
    bytes.min(resident_bytes(block.start.page_start()..block.end(), pages))
}

#[derive(Clone, Default)]
struct Arena {
    threads: BTreeSet<Pid>,
    live_bytes: u64,
    most_live_bytes: u64,
    /// How much of that each call stack has added.
    growth: FxHashMap<SiteId, u64>,
}

/// A buffer that may be larger than what is written to it.
#[derive(Clone, Copy)]
struct LargeBlock {
    end: Addr,
    untouched_bytes: u64,
}

#[derive(Clone, Default)]
pub(super) struct Arenas {
    /// As far as it has ever reached.
    brk: Range<Addr>,
    /// The arena of each heap, by its address over [`HEAP_BYTES`]. It is known once the heap has a block.
    heaps: FxHashMap<u64, Option<Addr>>,
    arenas: BTreeMap<Addr, Arena>,
    /// They are followed only once there are several arenas.
    large_blocks: BTreeMap<Addr, LargeBlock>,
    /// The live bytes of all arenas, less the untouched pages of large blocks.
    needed_bytes: u64,
    most_needed_bytes: u64,
    thresholds: Thresholds,
}

/// The arenas at one instant.
#[derive(Clone, Default)]
pub(super) struct ArenaFigures {
    pub arenas: Vec<ResidentArena<SiteId>>,
    pub saving: u64,
    pub raised_trim_threshold: u64,
    pub top_bytes: u64,
}

impl Arenas {
    /// `is_libcs` says that the C library's allocator has mapped it.
    pub fn note_mapping(&mut self, mapping: NewMapping, is_libcs: bool) {
        if is_libcs && mapping.kind == MappingKind::Heap {
            let start = if self.brk.is_empty() { mapping.start } else { self.brk.start };
            self.brk = start..self.brk.end.max(mapping.end);
        } else if is_libcs && [HEAP_BYTES, 2 * HEAP_BYTES].contains(&(mapping.end - mapping.start)) {
            // It maps twice the size to find an aligned place.
            self.heaps.insert(mapping.start.0.div_ceil(HEAP_BYTES), None);
        } else {
            // A heap keeps all its addresses until it is deleted, though glibc may map fresh pages over its end.
            let reached = mapping.start.0 / HEAP_BYTES..mapping.end.0.div_ceil(HEAP_BYTES);
            self.heaps.retain(|number, _| mapping.replaces || !reached.contains(number));
        }
    }

    fn arena_at(&self, address: Addr) -> Option<Addr> {
        if self.brk.contains(&address) {
            return Some(MAIN_ARENA);
        }
        *self.heaps.get(&(address.0 / HEAP_BYTES))?
    }

    #[inline]
    pub fn add_block(&mut self, new: LiveBlock, thread: Pid, census: &Census, memory: &Memory) {
        let number = new.address.0 / HEAP_BYTES;
        if let Some(unknown @ None) = self.heaps.get_mut(&number) {
            *unknown =
                memory.peek_in_page(Addr(number * HEAP_BYTES)).map(|word| Addr(u64::from_le_bytes(word)));
        }
        let Some(address) = self.arena_at(new.address) else { return };
        let bytes = chunk_size(new.block.requested);
        let arena = self.arenas.entry(address).or_default();
        arena.threads.insert(thread);
        arena.live_bytes = arena.live_bytes.saturating_add(bytes);
        if arena.live_bytes > arena.most_live_bytes {
            *arena.growth.entry(new.block.site).or_default() += arena.live_bytes - arena.most_live_bytes;
            arena.most_live_bytes = arena.live_bytes;
        }
        let mut untouched_bytes = 0;
        if (LARGE_BLOCK..=HEAP_BYTES).contains(&bytes) && !self.heaps.is_empty() {
            let pages = new.address.page_up()..(new.address + new.block.requested).page_start();
            untouched_bytes =
                (pages.end - pages.start) - census.resident_within(&pages).len() as u64 * PAGE_SIZE;
            self.large_blocks.insert(pages.start, LargeBlock { end: pages.end, untouched_bytes });
        }
        self.need(bytes - untouched_bytes);
    }

    /// To resize a block moves no threshold.
    #[inline]
    pub fn follow_thresholds(&mut self, old: Option<LiveBlock>, new: Option<LiveBlock>) {
        let is_in_arena = |live: LiveBlock| {
            self.brk.contains(&live.address) || self.heaps.contains_key(&(live.address.0 / HEAP_BYTES))
        };
        match (old, new) {
            // Another allocator serves the program.
            _ if self.brk.is_empty() => {}
            (None, Some(new)) if !is_in_arena(new) => self.thresholds.note_allocation(new),
            (Some(old), None) if !is_in_arena(old) => self.thresholds.note_free(old),
            _ => {}
        }
    }

    fn need(&mut self, bytes: u64) {
        self.needed_bytes = self.needed_bytes.saturating_add(bytes);
        self.most_needed_bytes = self.most_needed_bytes.max(self.needed_bytes);
    }

    #[inline]
    pub fn touch(&mut self, page: Addr) {
        if let Some((_, block)) = self.large_blocks.range_mut(..=page).next_back()
            && page < block.end
            && block.untouched_bytes > 0
        {
            block.untouched_bytes -= PAGE_SIZE;
            self.need(PAGE_SIZE);
        }
    }

    #[inline]
    pub fn remove_block(&mut self, old: LiveBlock) {
        if let Some(arena) = self.arena_at(old.address).and_then(|address| self.arenas.get_mut(&address)) {
            let bytes = chunk_size(old.block.requested);
            arena.live_bytes = arena.live_bytes.saturating_sub(bytes);
            let large =
                (bytes >= LARGE_BLOCK).then(|| self.large_blocks.remove(&old.address.page_up())).flatten();
            let touched_bytes = bytes.saturating_sub(large.map_or(0, |block| block.untouched_bytes));
            self.needed_bytes = self.needed_bytes.saturating_sub(touched_bytes);
        }
    }

    /// The resident pages above the highest block of each thread's heap, as far as only the raised threshold keeps them.
    fn top_bytes<'a>(
        &self,
        blocks: impl Iterator<Item = &'a KnownBlock>,
        pages: &[(Addr, PageSource)],
    ) -> u64 {
        let mut used_ends: FxHashMap<u64, Addr> =
            self.heaps.keys().map(|&number| (number, Addr(number * HEAP_BYTES))).collect();
        for block in blocks {
            used_ends.entry(block.start.0 / HEAP_BYTES).and_modify(|end| *end = block.end().max(*end));
        }
        let tops = used_ends
            .iter()
            .map(|(&number, &end)| resident_bytes(end..Addr((number + 1) * HEAP_BYTES), pages));
        // Something that we do not see holds a larger one, such as a block in a thread's cache.
        let kept = tops.filter(|&top| top <= self.thresholds.for_trimming() + TOP_PAD);
        kept.map(|top| top.saturating_sub(TOP_PAD)).sum()
    }

    /// Adds the arenas of an instant with these blocks and pages to `figures`.
    pub fn explain<'a>(
        &self,
        blocks: impl Iterator<Item = &'a KnownBlock> + Clone,
        pages: &[(Addr, PageSource)],
        figures: &mut ArenaFigures,
    ) {
        figures.raised_trim_threshold = figures.raised_trim_threshold.max(self.thresholds.for_trimming());
        if self.arenas.len() < 2 {
            return;
        }
        figures.top_bytes += self.top_bytes(blocks.clone(), pages);
        let mut resident: BTreeMap<Addr, u64> = BTreeMap::new();
        for arena in pages.iter().filter_map(|&(page, _)| self.arena_at(page)) {
            *resident.entry(arena).or_default() += PAGE_SIZE;
        }
        let all_resident: u64 = resident.values().sum();
        let mut free = resident;
        for block in blocks {
            if let Some(bytes) = self.arena_at(block.start).and_then(|arena| free.get_mut(&arena)) {
                *bytes = bytes.saturating_sub(resident_size(block, pages));
            }
        }
        // What lies beyond the arenas' own peaks is holes, of which one arena would have the same share.
        let own_peaks = self.arenas.values().map(|arena| arena.most_live_bytes).fold(0, u64::saturating_add);
        let with_holes = (all_resident as f64 / own_peaks.max(1) as f64).max(1.0);
        figures.saving += all_resident.saturating_sub((self.most_needed_bytes as f64 * with_holes) as u64);
        for (address, free_bytes) in free {
            if let Some(arena) = self.arenas.get(&address) {
                let threads = arena.threads.iter().map(|thread| thread.0).collect();
                let filler = arena.growth.iter().max_by_key(|&(site, &bytes)| (bytes, site.index()));
                figures.arenas.push(ResidentArena {
                    threads,
                    free_bytes,
                    filled_by: filler.map(|(&site, _)| site),
                });
            }
        }
        figures.arenas.sort_by_key(|arena| Reverse(arena.free_bytes));
    }
}
