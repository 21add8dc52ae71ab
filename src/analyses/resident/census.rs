//! Which pages are resident and how much of each lies in live blocks: now, and as it was at the peak.
//!
//! The peak is known only after it has passed. So each page and block notes which peak was the latest when it
//! came, and one that was there at the latest peak is put aside when it goes.

use std::collections::BTreeMap;
use std::ops::Range;

use emumassif_syscalls::{Addr, PAGE_SIZE};
use rustc_hash::FxHashMap;

use super::mappers::{MapperId, PageSource};
use crate::heap::{BlockId, LiveBlock};
use crate::profile::{Block, SiteId};

const ZONE_PAGES: usize = 512;
const ZONE_BYTES: u64 = ZONE_PAGES as u64 * PAGE_SIZE;

/// The pages of the latest peak. Each peak is higher than the last, so this tells them apart.
pub(super) type Peaks = u32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Instant {
    Peak,
    Now,
}

#[derive(Clone, Copy, Default)]
struct Page {
    /// It is `None` unless the page is resident.
    source: Option<PageSource>,
    since: Peaks,
    /// The sum of the live blocks' bytes on it. That exceeds a page only if a block lies inside another.
    block_bytes: u32,
}

impl Page {
    fn bytes_outside_blocks(&self) -> u64 {
        PAGE_SIZE.saturating_sub(self.block_bytes.into())
    }
}

/// A live block.
#[derive(Clone, Copy)]
struct Listed<Start, Size> {
    start: Start,
    size: Size,
    site: SiteId,
    since: Peaks,
}

/// An aligned stretch of addresses. A table of blocks for each keeps neighbours together in the host's cache.
#[derive(Clone)]
struct Zone {
    pages: [Page; ZONE_PAGES],
    /// The small blocks that start in it, each with its offset.
    blocks: FxHashMap<BlockId, Listed<u32, u32>>,
}

/// A block that is live now, or was at the peak.
#[derive(Clone, Copy)]
pub(super) struct KnownBlock {
    pub id: BlockId,
    pub start: Addr,
    pub size: u64,
    pub site: SiteId,
    was_live_at_peak: bool,
    is_live: bool,
}

impl KnownBlock {
    /// A block that has been freed, and was live at the peak.
    pub fn gone(old: LiveBlock) -> Self {
        let LiveBlock { id, address: start, block: Block { site, requested: size, .. } } = old;
        Self { id, start, size, site, was_live_at_peak: true, is_live: false }
    }

    pub fn end(&self) -> Addr {
        extent(self.start, self.size).end
    }

    pub fn is_live_at(&self, instant: Instant) -> bool {
        if instant == Instant::Peak { self.was_live_at_peak } else { self.is_live }
    }
}

/// Whether blocks now cover some bytes, or no longer do.
#[derive(Clone, Copy)]
enum Cover {
    Add,
    Remove,
}

#[derive(Clone, Default)]
pub(super) struct Census {
    /// They are keyed by address over [`ZONE_BYTES`].
    zones: BTreeMap<u64, Box<Zone>>,
    /// Blocks of a zone's size or more. They make no zones, since most of one may never be touched.
    large_blocks: BTreeMap<BlockId, Listed<Addr, u64>>,
    /// For each mapper, the resident bytes that lie in no block.
    outside_blocks: Vec<u64>,
    resident_pages: u32,
    peaks: Peaks,
    pages_gone_since_peak: Vec<(Addr, PageSource)>,
    blocks_gone_since_peak: Vec<KnownBlock>,
}

fn extent(start: Addr, size: u64) -> Range<Addr> {
    start..Addr(start.0.saturating_add(size))
}

fn is_large(size: u64) -> bool {
    size >= ZONE_BYTES
}

fn zone_key(address: Addr) -> u64 {
    address.0 / ZONE_BYTES
}

fn page_index(address: Addr) -> usize {
    (address.0 % ZONE_BYTES / PAGE_SIZE) as usize
}

impl Zone {
    /// Changes the cover of the part of `range` that lies in this zone, which has `key`.
    #[inline]
    fn cover(&mut self, key: u64, range: &Range<Addr>, cover: Cover, outside_blocks: &mut [u64]) {
        let base = key * ZONE_BYTES;
        let mut offset = range.start.0.saturating_sub(base);
        let end = range.end.0.saturating_sub(base).min(ZONE_BYTES);
        while offset < end {
            let bytes = (PAGE_SIZE - offset % PAGE_SIZE).min(end - offset);
            let page = &mut self.pages[(offset / PAGE_SIZE) as usize];
            let before = page.bytes_outside_blocks();
            page.block_bytes = match cover {
                Cover::Add => page.block_bytes.wrapping_add(bytes as u32),
                Cover::Remove => page.block_bytes.wrapping_sub(bytes as u32),
            };
            if let Some(source) = page.source {
                let outside = &mut outside_blocks[source.mapper.index()];
                *outside = *outside - before + page.bytes_outside_blocks();
            }
            offset += bytes;
        }
    }
}

impl Census {
    /// Call this before any change, since other processes' pages make peaks too.
    #[inline]
    pub fn catch_up(&mut self, peaks: Peaks) {
        if self.peaks != peaks {
            self.peaks = peaks;
            self.pages_gone_since_peak.clear();
            self.blocks_gone_since_peak.clear();
        }
    }

    /// In a whole tree, a child has its parent's blocks, but its pages count for the parent.
    pub fn forget_pages(&mut self) {
        for page in self.zones.values_mut().flat_map(|zone| &mut zone.pages) {
            page.source = None;
        }
        self.outside_blocks.fill(0);
        self.resident_pages = 0;
        self.pages_gone_since_peak.clear();
        self.blocks_gone_since_peak.clear();
    }

    pub fn resident_bytes(&self) -> u64 {
        u64::from(self.resident_pages) * PAGE_SIZE
    }

    /// For each mapper, by its index.
    pub fn bytes_outside_blocks(&self) -> &[u64] {
        &self.outside_blocks
    }

    /// The zone with `key`, which is made if need be, and the figures that a change of its cover updates.
    #[inline]
    fn zone(&mut self, key: u64) -> (&mut Zone, &mut [u64]) {
        let zone = self.zones.entry(key).or_insert_with(|| {
            let mut zone =
                Box::new(Zone { pages: [Page::default(); ZONE_PAGES], blocks: FxHashMap::default() });
            for block in self.large_blocks.values() {
                zone.cover(key, &extent(block.start, block.size), Cover::Add, &mut []);
            }
            zone
        });
        (zone, &mut self.outside_blocks)
    }

    /// Returns whether a block lies on the page.
    pub fn touch(&mut self, address: Addr, source: PageSource) -> bool {
        if source.mapper.index() >= self.outside_blocks.len() {
            self.outside_blocks.resize(source.mapper.index() + 1, 0);
        }
        let since = self.peaks;
        let (zone, outside_blocks) = self.zone(zone_key(address));
        let page = &mut zone.pages[page_index(address)];
        debug_assert!(page.source.is_none(), "the page at {address} was resident already");
        *page = Page { source: Some(source), since, ..*page };
        outside_blocks[source.mapper.index()] += page.bytes_outside_blocks();
        let holds_block = page.block_bytes > 0;
        self.resident_pages += 1;
        holds_block
    }

    /// Returns whether the page was resident.
    pub fn release(&mut self, address: Addr) -> bool {
        let Some(zone) = self.zones.get_mut(&zone_key(address)) else { return false };
        let page = &mut zone.pages[page_index(address)];
        let Some(source) = page.source.take() else { return false };
        self.outside_blocks[source.mapper.index()] -= page.bytes_outside_blocks();
        self.resident_pages -= 1;
        if page.since < self.peaks {
            self.pages_gone_since_peak.push((address, source));
        }
        true
    }

    pub fn resident_within(&self, range: &Range<Addr>) -> Vec<Addr> {
        let zones =
            self.zones.range(zone_key(range.start)..).take_while(|&(&key, _)| key <= zone_key(range.end));
        let pages = zones.flat_map(|(&key, zone)| {
            let base = Addr(key * ZONE_BYTES);
            let part = range.start.max(base).0..range.end.min(base + ZONE_BYTES).0;
            part.step_by(PAGE_SIZE as usize)
                .map(Addr)
                .filter(|&page| zone.pages[page_index(page)].source.is_some())
        });
        pages.collect()
    }

    /// Adds a block, perhaps in place of one that was resized. Returns who mapped its first page, if that is resident.
    pub fn add_block(
        &mut self,
        new: LiveBlock,
        old: Option<LiveBlock>,
        counts_at_peak: bool,
    ) -> Option<MapperId> {
        let start = new.address;
        let size = new.block.requested;
        let site = new.block.site;
        let since = if counts_at_peak { 0 } else { self.peaks };
        // A buffer that grows in place by small steps must not cost its whole size each time.
        let mut old_size = 0;
        match old {
            Some(old) if old.address == start && is_large(old.block.requested) == is_large(size) => {
                self.unlist(old);
                old_size = old.block.requested;
            }
            Some(old) => self.remove_block(old),
            None => {}
        }
        if is_large(size) {
            self.large_blocks.insert(new.id, Listed { start, size, site, since });
        } else {
            let listed = Listed { start: (start.0 % ZONE_BYTES) as u32, size: size as u32, site, since };
            self.zone(zone_key(start)).0.blocks.insert(new.id, listed);
        }
        let change = extent(start, old_size.min(size)).end..extent(start, old_size.max(size)).end;
        self.cover(change, size, if size > old_size { Cover::Add } else { Cover::Remove })
    }

    pub fn remove_block(&mut self, old: LiveBlock) {
        self.unlist(old);
        self.cover(extent(old.address, old.block.requested), old.block.requested, Cover::Remove);
    }

    /// Takes a block out of its table.
    fn unlist(&mut self, old: LiveBlock) {
        let LiveBlock { id, address: start, block } = old;
        let since = if is_large(block.requested) {
            self.large_blocks.remove(&id).map(|listed| listed.since)
        } else {
            self.zone(zone_key(start)).0.blocks.remove(&id).map(|listed| listed.since)
        };
        if since.is_some_and(|since| since < self.peaks) {
            self.blocks_gone_since_peak.push(KnownBlock::gone(old));
        }
    }

    /// Changes the cover of some bytes of a block of `size`. Returns who mapped the first, if it is resident.
    #[inline]
    fn cover(&mut self, range: Range<Addr>, size: u64, cover: Cover) -> Option<MapperId> {
        if range.is_empty() {
            return None;
        }
        let first_key = zone_key(range.start);
        let last_key = zone_key(range.end - 1);
        let first_page = if is_large(size) {
            for (&key, zone) in self.zones.range_mut(first_key..=last_key) {
                zone.cover(key, &range, cover, &mut self.outside_blocks);
            }
            self.zones.get(&first_key)?.pages[page_index(range.start)]
        } else {
            if last_key != first_key {
                let (zone, outside_blocks) = self.zone(last_key);
                zone.cover(last_key, &range, cover, outside_blocks);
            }
            let (zone, outside_blocks) = self.zone(first_key);
            zone.cover(first_key, &range, cover, outside_blocks);
            zone.pages[page_index(range.start)]
        };
        first_page.source.map(|source| source.mapper)
    }

    /// The blocks of both instants, by address, when there have been this many peaks.
    pub fn blocks(&self, peaks: Peaks) -> Vec<KnownBlock> {
        let live = |id, start, size, site, since| KnownBlock {
            id,
            start,
            size,
            site,
            was_live_at_peak: since < peaks,
            is_live: true,
        };
        let mut blocks = if self.peaks == peaks { self.blocks_gone_since_peak.clone() } else { Vec::new() };
        let first_large = blocks.len();
        blocks.extend(
            self.large_blocks
                .iter()
                .map(|(&id, block)| live(id, block.start, block.size, block.site, block.since)),
        );
        blocks[first_large..].sort_unstable_by_key(|block| (block.start, block.size, block.id));
        for (&key, zone) in &self.zones {
            let first = blocks.len();
            for (&id, block) in &zone.blocks {
                let start = Addr(key * ZONE_BYTES) + u64::from(block.start);
                blocks.push(live(id, start, block.size.into(), block.site, block.since));
            }
            blocks[first..].sort_unstable_by_key(|block| (block.start, block.size, block.id));
        }
        // This sort merges the runs that are in order already.
        blocks.sort_by_key(|block| block.start);
        blocks
    }

    /// The resident pages, by address.
    pub fn pages_at(&self, instant: Instant, peaks: Peaks) -> Vec<(Addr, PageSource)> {
        let mut pages = Vec::new();
        if instant == Instant::Peak && self.peaks == peaks {
            pages.extend(&self.pages_gone_since_peak);
        }
        for (&key, zone) in &self.zones {
            for (index, page) in (0..).zip(&zone.pages) {
                if let Some(source) = page.source
                    && (instant == Instant::Now || page.since < peaks)
                {
                    pages.push((Addr(key * ZONE_BYTES + index * PAGE_SIZE), source));
                }
            }
        }
        pages.sort_by_key(|&(address, _)| address);
        pages
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use emumassif_syscalls::Random;

    use super::*;

    /// A census's pages, and its blocks as starts and sizes.
    #[derive(Clone, Debug, Default, PartialEq)]
    struct State {
        pages: BTreeSet<Addr>,
        blocks: BTreeMap<Addr, u64>,
    }

    impl State {
        fn of(census: &Census, instant: Instant) -> Self {
            let live = census.blocks(census.peaks).into_iter().filter(|block| block.is_live_at(instant));
            Self {
                pages: census.pages_at(instant, census.peaks).into_iter().map(|(page, _)| page).collect(),
                blocks: live.map(|block| (block.start, block.size)).collect(),
            }
        }

        fn bytes_outside_blocks(&self) -> u64 {
            let mut bytes = self.pages.len() as u64 * PAGE_SIZE;
            for page in &self.pages {
                for (start, size) in &self.blocks {
                    bytes -= (start.0 + size).min(page.0 + PAGE_SIZE).saturating_sub(start.0.max(page.0));
                }
            }
            bytes
        }
    }

    fn live(address: Addr, requested: u64) -> LiveBlock {
        let id = (0..address.0 / ZONE_BYTES).fold(BlockId::FIRST, |id, _| id.next());
        LiveBlock { id, address, block: Block { site: SiteId::ROOT, requested, usable: requested } }
    }

    #[test]
    fn the_peak_and_the_running_sum_equal_those_of_plain_copies() {
        const SLOTS: u64 = 8;
        const SLOT_BYTES: u64 = 3 * ZONE_BYTES - PAGE_SIZE;
        let mut random = Random::new(1);
        for _ in 0..20 {
            let mut census = Census::default();
            let mut now = State::default();
            let mut peak = State::default();
            for _ in 0..300 {
                let slot = Addr(random.draw() % SLOTS * SLOT_BYTES);
                let start = slot + 100;
                let page = slot + [0, 1, 2, 600, 1100][random.draw() as usize % 5] * PAGE_SIZE;
                let size = random.draw() % [100, 10_000, SLOT_BYTES - 100][random.draw() as usize % 3];
                match random.draw() % 4 {
                    0 if now.pages.insert(page) => _ = census.touch(page, PageSource::UNKNOWN),
                    1 => assert_eq!(census.release(page), now.pages.remove(&page)),
                    2 => {
                        let old = now.blocks.insert(start, size).map(|old| live(start, old));
                        census.add_block(live(start, size), old, false);
                    }
                    _ => {
                        if let Some(old) = now.blocks.remove(&start) {
                            census.remove_block(live(start, old));
                        }
                    }
                }
                if now.pages.len() > peak.pages.len() {
                    peak = now.clone();
                    census.catch_up(peak.pages.len() as Peaks);
                }
                assert_eq!(census.bytes_outside_blocks().iter().sum::<u64>(), now.bytes_outside_blocks());
            }
            assert_eq!(State::of(&census, Instant::Now), now);
            assert_eq!(State::of(&census, Instant::Peak), peak);
        }
    }
}
