//! `--pages-as-heap`: who mapped each page, or who first wrote to it.

use std::ops::Range;

use emumassif_syscalls::{Addr, PAGE_SIZE, RangeMap};
use rustc_hash::FxHashMap;

use crate::profile::{Block, LiveProfile, ProgramTime, SiteId};

/// Ignored pages are not on record.
#[derive(Clone, Default)]
pub struct Pages {
    mapped: RangeMap<SiteId>,
    resident: FxHashMap<Addr, SiteId>,
}

pub(super) fn block(site: SiteId, bytes: u64) -> Block {
    Block { site, requested: bytes, usable: bytes }
}

impl Pages {
    pub fn map(&mut self, profile: &mut LiveProfile, now: ProgramTime, range: Range<Addr>, site: SiteId) {
        if site != SiteId::ROOT {
            profile.allocate(now, block(site, range.end - range.start));
            self.mapped.insert(range, site);
        }
    }

    pub fn unmap(&mut self, profile: &mut LiveProfile, now: ProgramTime, range: &Range<Addr>) {
        for (index, (part, site)) in self.mapped.remove(range.clone()).into_iter().enumerate() {
            let mut bytes = part.end - part.start;
            // As in Massif, only the first page's release may be a snapshot.
            if index == 0 {
                profile.release(now, block(site, PAGE_SIZE));
                bytes -= PAGE_SIZE;
            }
            profile.release_quietly(block(site, bytes));
        }
    }

    pub fn touch(&mut self, profile: &mut LiveProfile, now: ProgramTime, page: Addr, site: SiteId) {
        if site != SiteId::ROOT {
            self.resident.insert(page, site);
            profile.allocate(now, block(site, PAGE_SIZE));
        }
    }

    pub fn release(&mut self, profile: &mut LiveProfile, now: ProgramTime, page: Addr) {
        if let Some(site) = self.resident.remove(&page) {
            profile.release(now, block(site, PAGE_SIZE));
        }
    }

    /// A resident page has moved, as by `mremap`, and keeps its site.
    pub fn relocate(&mut self, from: Addr, to: Addr) {
        if let Some(site) = self.resident.remove(&from) {
            self.resident.insert(to, site);
        }
    }
}
