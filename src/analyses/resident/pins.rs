//! One instant's explanation, from a walk over the gaps between its live blocks.
//!
//! A block *pins* free memory that the allocator would give back if the block were not there. We judge that by
//! addresses alone, and charge each free byte to one block at most.

use std::cmp::Reverse;
use std::ops::Range;

use emumassif_syscalls::{Addr, PAGE_SIZE};
use rustc_hash::{FxHashMap, FxHashSet};

use super::census::KnownBlock;
use super::mappers::{Mappers, PageSource, Purpose, Release};
use crate::heap::BlockId;
use crate::profile::resident::{ResidentMapper, ResidentMoment, ResidentParts, ResidentPin};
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
    unpinned: u64,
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
    pub fn finish(mut self, unheld: ResidentParts, instructions: u64) -> ResidentMoment<SiteId, FrameId> {
        self.parts += unheld;
        self.mapped_by.sort_by_key(|mapper| Reverse(mapper.bytes));
        ResidentMoment {
            parts: self.parts,
            instructions,
            padding_bytes: self.padding,
            unpinned_bytes: self.unpinned,
            pinned_by: self.pins(),
            mapped_by: self.mapped_by,
        }
    }

    fn pins(&self) -> Vec<ResidentPin<SiteId>> {
        let mut pinning: Vec<_> = self.sites.iter().filter(|(_, sums)| sums.pinned > 0).collect();
        pinning.sort_by_key(|(site, sums)| (Reverse(sums.pinned), site.index()));
        let pins = pinning.into_iter().map(|(&site, sums)| ResidentPin {
            stack: (site != SiteId::ROOT).then_some(site),
            held_bytes: sums.held,
            pinned_bytes: sums.pinned,
        });
        pins.collect()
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
                    Cause::PinnedBy(site) => self.sums.sites.entry(site).or_default().pinned += bytes,
                    Cause::Unpinned => self.sums.unpinned += bytes,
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
