//! One instant's explanation, from a walk over the gaps between its live blocks.
//!
//! A block *pins* free memory that the allocator would give back if the block were not there. The walk guesses at
//! that by addresses alone, and charges each free byte to one block at most. Where trials have been made, their results
//! take the place of its guesses.

use std::cmp::Reverse;
use std::ops::Range;

use emumassif_syscalls::{Addr, PAGE_SIZE};
use rustc_hash::{FxHashMap, FxHashSet};

use super::arenas::ArenaFigures;
use super::census::KnownBlock;
use super::mappers::{Mappers, PageSource, Purpose, Release};
use super::remedies::Remedies;
use crate::heap::BlockId;
use crate::profile::resident::{PinTrial, ResidentMapper, ResidentMoment, ResidentParts, ResidentPin};
use crate::profile::{FrameId, SiteId};

/// A header and the rounding to an alignment take less than this, which is the size of glibc's smallest block.
const SMALLEST_HOLE: u64 = 32;
/// Size classes round a block up by a quarter at most.
const SIZE_CLASS_DIVISOR: u64 = 4;
/// glibc rounds a block up to whole pages from 32 pages on.
const OWN_MAPPING_DIVISOR: u64 = 32;
/// Allocators keep small blocks in slabs of up to this size, and give back only a slab that is empty.
const LARGEST_SLAB: u64 = 64 << 10;

/// Addresses that lie in no live block, and the blocks on either side.
struct Gap<'a> {
    range: Range<Addr>,
    below: Option<&'a KnownBlock>,
    above: Option<&'a KnownBlock>,
}

/// Why an allocator has some free bytes.
enum Cause {
    Padding,
    PinnedBy(SiteId),
    Unpinned,
}

#[derive(Clone, Copy, Default)]
struct SiteSums {
    held: u64,
    pinned: u64,
}

/// The sums over the processes that have been walked so far.
#[derive(Clone, Default)]
pub(super) struct Explanation {
    parts: ResidentParts,
    sites: FxHashMap<SiteId, SiteSums>,
    padding: u64,
    /// The pinned bytes of each page.
    holes: FxHashMap<Addr, u64>,
    pub arenas: ArenaFigures,
    mapped_by: Vec<ResidentMapper<FrameId>>,
    /// The blocks that are counted as held, of those that relatives may have in common.
    common: FxHashSet<BlockId>,
}

struct Walk<'a> {
    mappers: &'a Mappers,
    /// The resident pages that later gaps may reach.
    pages: &'a [(Addr, PageSource)],
    /// For each mapper, the resident bytes that lie in no block.
    outside_blocks: Vec<u64>,
    sums: &'a mut Explanation,
}

impl Explanation {
    /// Adds a process's blocks and pages, both in order of address. Relatives may have the blocks before `own_from` too.
    pub fn add<'a>(
        &mut self,
        blocks: impl Iterator<Item = &'a KnownBlock>,
        pages: &[(Addr, PageSource)],
        mappers: &Mappers,
        own_from: Option<BlockId>,
    ) {
        let mut walk = Walk { mappers, pages, outside_blocks: vec![0; mappers.count()], sums: self };
        let mut below: Option<&KnownBlock> = None;
        let mut reached = Addr::NULL;
        for block in blocks {
            if Some(block.id) >= own_from || walk.sums.common.insert(block.id) {
                let sums = walk.sums.sites.entry(block.site).or_default();
                sums.held = sums.held.saturating_add(block.size);
            }
            if reached < block.start {
                walk.cross(&Gap { range: reached..block.start, below, above: Some(block) });
            }
            // A pool's piece lies inside the pool's own block.
            if block.end() >= reached {
                reached = block.end();
                below = Some(block);
            }
        }
        walk.cross(&Gap { range: reached..Addr(u64::MAX), below, above: None });

        let outside_blocks = walk.outside_blocks;
        self.parts += mappers.parts(pages.len() as u64 * PAGE_SIZE, &outside_blocks);
        for (frames, bytes) in mappers.others(&outside_blocks) {
            match self.mapped_by.iter_mut().find(|known| known.frames == frames) {
                Some(known) => known.bytes += bytes,
                None => self.mapped_by.push(ResidentMapper { frames, bytes }),
            }
        }
    }

    /// `unheld` is the memory that counts for no process.
    pub fn finish(
        mut self,
        unheld: ResidentParts,
        instructions: u64,
        remedies: Option<&Remedies>,
    ) -> ResidentMoment<SiteId, FrameId> {
        self.parts += unheld;
        self.mapped_by.sort_by_key(|mapper| Reverse(mapper.bytes));
        let unpadded = self.parts.free_bytes - self.padding;
        let trimmable_bytes = remedies.map(|remedies| remedies.trimmable.min(self.parts.free_bytes));
        let pinned_by = self.pins(remedies, unpadded.saturating_sub(trimmable_bytes.unwrap_or(0)));
        let unpinned_bytes = unpadded - pinned_by.iter().map(|pin| pin.pinned_bytes).sum::<u64>();
        let untrimmable_bytes = unpinned_bytes.saturating_sub(trimmable_bytes.unwrap_or(0));
        ResidentMoment {
            parts: self.parts,
            instructions,
            padding_bytes: self.padding,
            unpinned_bytes,
            trimmable_bytes,
            trim: remedies.map(|remedies| remedies.trim.clone()),
            pinned_by,
            arenas: self.arenas.arenas,
            one_arena_saving_bytes: self.arenas.saving,
            raised_trim_threshold: self.arenas.raised_trim_threshold,
            arena_top_bytes: self.arenas.top_bytes.min(untrimmable_bytes),
            mapped_by: self.mapped_by,
        }
    }

    /// The pins that trials have shown, and then guesses for the blocks that were not tried. They share `room` bytes.
    fn pins(&self, remedies: Option<&Remedies>, mut room: u64) -> Vec<ResidentPin<SiteId>> {
        let mut take = |bytes: u64| {
            let taken = bytes.min(room);
            room -= taken;
            taken
        };
        let pin = |site: SiteId, pinned_bytes, trial| ResidentPin {
            stack: (site != SiteId::ROOT).then_some(site),
            held_bytes: self.sites.get(&site).map_or(0, |sums| sums.held),
            pinned_bytes,
            trial,
        };
        let mut pins = Vec::new();
        for (number, tried) in remedies.iter().flat_map(|remedies| &remedies.pins).enumerate() {
            let trial = Some(PinTrial { number, untrimmed_bytes: tried.untrimmed_bytes });
            let mut bytes = u128::from(take(tried.bytes));
            let mut weights: u128 = tried.sites.iter().map(|&(_, weight)| u128::from(weight)).sum();
            for &(site, weight) in &tried.sites {
                let share = bytes * u128::from(weight) / weights;
                bytes -= share;
                weights -= u128::from(weight);
                pins.push(pin(site, share as u64, trial));
            }
        }
        let is_untried = |site| remedies.is_none_or(|remedies| remedies.untried.contains(site));
        let mut guesses =
            Vec::from_iter(self.sites.iter().filter(|&(site, sums)| sums.pinned > 0 && is_untried(site)));
        guesses.sort_by_key(|(site, sums)| (Reverse(sums.pinned), site.index()));
        pins.extend(guesses.into_iter().map(|(&site, sums)| pin(site, take(sums.pinned), None)));
        pins.sort_by_key(|pin| Reverse(pin.pinned_bytes));
        pins
    }

    /// For each call stack, the most free memory that its blocks may pin: what the walk has charged to them, or all that shares a
    /// page with them. `blocks` are those that were walked. The largest comes first, and none is zero.
    pub fn free_beside(&self, blocks: &[KnownBlock]) -> Vec<(SiteId, u64)> {
        let mut on_pages: FxHashMap<SiteId, u64> = FxHashMap::default();
        let mut last_pages: FxHashMap<SiteId, Addr> = FxHashMap::default();
        for block in blocks {
            for page in [block.start.page_start(), block.end().page_start()] {
                if last_pages.insert(block.site, page) != Some(page) {
                    *on_pages.entry(block.site).or_default() += self.holes.get(&page).unwrap_or(&0);
                }
            }
        }
        let most = |(site, bytes): (SiteId, u64)| (site, bytes.max(self.sites[&site].pinned));
        let mut sites = Vec::from_iter(on_pages.into_iter().map(most).filter(|&(_, bytes)| bytes > 0));
        sites.sort_by_key(|&(site, bytes)| (Reverse(bytes), site.index()));
        sites
    }
}

impl Walk<'_> {
    /// Accounts for the resident bytes of a gap. Gaps must come in order.
    fn cross(&mut self, gap: &Gap) {
        while self.pages.first().is_some_and(|&(page, _)| page + PAGE_SIZE <= gap.range.start) {
            self.pages = &self.pages[1..];
        }
        let count = self.pages.iter().take_while(|&&(page, _)| page < gap.range.end).count();
        let pages = &self.pages[..count];
        // The block above has its header at the gap's end, so that page says which mapping the block is in.
        let top = pages.last().filter(|&&(page, _)| gap.range.end <= page + PAGE_SIZE);
        for &(page, source) in pages {
            let piece = page.max(gap.range.start)..(page + PAGE_SIZE).min(gap.range.end);
            let bytes = piece.end - piece.start;
            self.outside_blocks[source.mapper.index()] += bytes;
            if let Purpose::Allocator(release) = self.mappers.purpose(source.mapper) {
                let is_in_upper_mapping = top.is_some_and(|(_, top)| top.mapping == source.mapping);
                match gap.cause(&piece, release, is_in_upper_mapping) {
                    Cause::Padding => self.sums.padding += bytes,
                    Cause::PinnedBy(site) => {
                        self.sums.sites.entry(site).or_default().pinned += bytes;
                        *self.sums.holes.entry(page).or_default() += bytes;
                    }
                    Cause::Unpinned => {}
                }
            }
        }
    }
}

impl Gap<'_> {
    /// `piece` is the part of the gap on one page of an allocator's.
    fn cause(&self, piece: &Range<Addr>, release: Release, is_in_upper_mapping: bool) -> Cause {
        let divisor = match release {
            Release::FromTop => OWN_MAPPING_DIVISOR,
            Release::Anywhere => SIZE_CLASS_DIVISOR,
        };
        let is_rounding =
            self.below.is_some_and(|below| piece.end - self.range.start <= below.size / divisor);
        if is_rounding || piece.end - piece.start < SMALLEST_HOLE {
            return Cause::Padding;
        }
        let is_held_from_above = match release {
            Release::FromTop => is_in_upper_mapping,
            Release::Anywhere => self.range.end - self.range.start <= LARGEST_SLAB,
        };
        // No allocator can give back part of a page.
        let pinning = if piece.end.page_offset() != 0 {
            self.above
        } else if piece.start.page_offset() != 0 {
            self.below
        } else if is_held_from_above {
            self.above
        } else {
            None
        };
        pinning.map_or(Cause::Unpinned, |block| Cause::PinnedBy(block.site))
    }
}
