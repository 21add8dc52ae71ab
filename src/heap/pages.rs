//! `--pages-as-heap`: who mapped each page, or who first wrote to it.

use std::collections::BTreeMap;
use std::ops::Range;

use emumassif_syscalls::{Addr, PAGE_SIZE, PageChange};
use rustc_hash::FxHashMap;

use crate::profile::{Block, LiveProfile, ProgramTime, SiteId};

/// Ignored pages are not on record.
#[derive(Clone, Default)]
pub struct Pages {
    /// By start, with the end.
    mapped: BTreeMap<Addr, (Addr, SiteId)>,
    resident: FxHashMap<Addr, SiteId>,
}

fn block(site: SiteId, bytes: u64) -> Block {
    Block { site, requested: bytes, usable: bytes }
}

impl Pages {
    pub fn map(&mut self, profile: &mut LiveProfile, now: ProgramTime, range: Range<Addr>, site: SiteId) {
        if site != SiteId::ROOT {
            self.mapped.insert(range.start, (range.end, site));
            profile.allocate(now, block(site, range.end - range.start));
        }
    }

    pub fn unmap(&mut self, profile: &mut LiveProfile, now: ProgramTime, range: &Range<Addr>) {
        for cut in [range.start, range.end] {
            if let Some((_, (end, site))) =
                self.mapped.range_mut(..cut).next_back().filter(|(_, (end, _))| *end > cut)
            {
                let rest = (std::mem::replace(end, cut), *site);
                self.mapped.insert(cut, rest);
            }
        }
        // As in Massif, only the first page's release may be a snapshot.
        for (index, (start, (end, site))) in self.mapped.extract_if(range.clone(), |_, _| true).enumerate() {
            let first_page = if index == 0 { PAGE_SIZE } else { 0 };
            if index == 0 {
                profile.release(now, block(site, PAGE_SIZE));
            }
            profile.release_quietly(block(site, end - start - first_page));
        }
    }

    /// `site` only matters for a page that was touched.
    pub fn change(&mut self, profile: &mut LiveProfile, now: ProgramTime, change: PageChange, site: SiteId) {
        match change {
            PageChange::Touched(_) if site == SiteId::ROOT => {}
            PageChange::Touched(page) => {
                self.resident.insert(page, site);
                profile.allocate(now, block(site, PAGE_SIZE));
            }
            PageChange::Released(page) => self
                .resident
                .remove(&page)
                .into_iter()
                .for_each(|site| profile.release(now, block(site, PAGE_SIZE))),
            PageChange::Moved { from, to } => {
                let site = self.resident.remove(&from);
                self.resident.extend(site.map(|site| (to, site)));
            }
        }
    }
}
