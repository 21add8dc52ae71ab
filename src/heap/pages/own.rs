//! The pages of a process that has an account of its own, counted as Massif counts them.

use std::ops::Range;

use emumassif_syscalls::{Addr, PAGE_SIZE, RangeMap};
use rustc_hash::FxHashMap;

use super::block;
use crate::profile::{LiveProfile, ProgramTime, SiteId};

#[derive(Clone, Default)]
pub struct OwnPages {
    mapped: RangeMap<SiteId>,
    resident: FxHashMap<Addr, SiteId>,
}

impl OwnPages {
    pub fn map(&mut self, profile: &mut LiveProfile, now: ProgramTime, range: Range<Addr>, site: SiteId) {
        profile.allocate(now, block(site, range.end - range.start));
        self.mapped.insert(range, site);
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
        self.resident.insert(page, site);
        profile.allocate(now, block(site, PAGE_SIZE));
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
