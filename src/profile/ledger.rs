//! Who holds how much, now and at the exact peak, at a constant cost per event. `LiveProfile` keeps one.

use std::rc::Rc;

use super::{AtPeak, Block, ProgramTime, SiteId, Totals};

/// The number of sites in one chunk of [`SiteBytes`].
const CHUNK: usize = 256;

/// Requested bytes by site. Copies share their chunks, so a detailed snapshot costs only what changes.
#[derive(Clone, Default)]
pub(super) struct SiteBytes {
    chunks: Vec<Rc<[u64; CHUNK]>>,
    /// How many sites existed.
    sites: usize,
}

impl SiteBytes {
    pub fn get(&self, index: usize) -> u64 {
        self.chunks.get(index / CHUNK).map_or(0, |chunk| chunk[index % CHUNK])
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> {
        let known = self.chunks.iter().flat_map(|chunk| chunk.iter().copied());
        known.chain(std::iter::repeat(0)).take(self.sites)
    }
}

#[derive(Clone, Copy, Default)]
pub struct ExactPeak {
    pub totals: Totals,
    pub blocks: u64,
    pub when: ProgramTime,
}

#[derive(Clone, Default)]
pub(super) struct Ledger {
    totals: Totals,
    blocks: u64,
    bytes: SiteBytes,
    peak: ExactPeak,
    sites: Vec<SiteEntry>,
}

#[derive(Clone, Copy, Default)]
struct SiteEntry {
    allocations: u64,
    allocated_bytes: u64,
    bytes_at_peak: AtPeak,
    blocks: u64,
    blocks_at_peak: AtPeak,
}

/// What one call stack has done, without its callers.
pub struct SiteFigures {
    pub allocations: u64,
    pub allocated_bytes: u64,
    pub bytes_at_peak: u64,
    pub blocks_at_peak: u64,
    pub bytes: u64,
}

impl Ledger {
    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn set_stacks(&mut self, bytes: u64) {
        self.totals.stacks = bytes;
    }

    pub fn peak(&self) -> ExactPeak {
        self.peak
    }

    #[inline]
    pub fn add(&mut self, block: Block, admin: u64, now: ProgramTime) {
        *self.bytes_mut(block.site) += block.requested;
        let entry = &mut self.sites[block.site.index()];
        entry.allocations += 1;
        entry.blocks += 1;
        entry.allocated_bytes = entry.allocated_bytes.saturating_add(block.requested);
        self.totals.heap += block.requested;
        self.totals.extra += admin + block.usable - block.requested;
        self.blocks += 1;
        if self.totals.heap > self.peak.totals.heap {
            self.peak = ExactPeak { totals: self.totals, blocks: self.blocks, when: now };
        }
    }

    #[inline]
    pub fn remove(&mut self, block: Block, admin: u64) {
        *self.bytes_mut(block.site) -= block.requested;
        self.totals.heap -= block.requested;
        self.totals.extra -= admin + block.usable - block.requested;
        // Pages come in ranges and go in pieces, so their count means nothing.
        self.blocks = self.blocks.saturating_sub(1);
        let entry = &mut self.sites[block.site.index()];
        entry.blocks = entry.blocks.saturating_sub(1);
    }

    #[inline]
    fn bytes_mut(&mut self, site: SiteId) -> &mut u64 {
        let index = site.index();
        if index >= self.sites.len() {
            self.bytes.chunks.resize_with(index / CHUNK + 1, || Rc::new([0; CHUNK]));
            self.sites.resize(self.bytes.chunks.len() * CHUNK, SiteEntry::default());
        }
        let bytes = &mut Rc::make_mut(&mut self.bytes.chunks[index / CHUNK])[index % CHUNK];
        let entry = &mut self.sites[index];
        entry.bytes_at_peak.before_change(*bytes, self.peak.totals.heap);
        entry.blocks_at_peak.before_change(entry.blocks, self.peak.totals.heap);
        bytes
    }

    /// Replaces what a site is known to have allocated so far.
    pub fn set_history(&mut self, site: SiteId, allocations: u64, allocated_bytes: u64) {
        self.bytes_mut(site);
        let entry = &mut self.sites[site.index()];
        entry.allocations = allocations;
        entry.allocated_bytes = allocated_bytes;
    }

    pub fn figures(&self, site: SiteId) -> SiteFigures {
        let entry = self.sites.get(site.index()).copied().unwrap_or_default();
        let bytes = self.bytes.get(site.index());
        SiteFigures {
            allocations: entry.allocations,
            allocated_bytes: entry.allocated_bytes,
            bytes_at_peak: entry.bytes_at_peak.value(bytes, self.peak.totals.heap),
            blocks_at_peak: entry.blocks_at_peak.value(entry.blocks, self.peak.totals.heap),
            bytes,
        }
    }

    pub fn site_bytes(&self, sites: usize) -> SiteBytes {
        SiteBytes { chunks: self.bytes.chunks.clone(), sites }
    }
}
