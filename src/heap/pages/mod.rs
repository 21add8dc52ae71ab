//! `--pages-as-heap`: who mapped each page, or who first wrote to it. Each profiler keeps one [`Pages`].
//!
//! A whole tree counts resident memory by page frame, since the kernel gives pages that share their memory one frame.
//! Mapped pages may have no frame, so `mappings` works out which of them are the same.

mod mappings;
mod own;

use std::ops::Range;

use emumassif_syscalls::{Addr, Backing, PAGE_SIZE, PageChange, PageFrame, SpaceId};
use mappings::{TreeMappings, Views};
use own::OwnPages;
use rustc_hash::FxHashMap;

use super::books::{Books, Charged};
use crate::profile::{Block, Measure, ProgramTime, SiteId};

fn block(site: SiteId, bytes: u64) -> Block {
    Block { site, requested: bytes, usable: bytes }
}

/// Who answers for some of a whole tree's pages.
#[derive(Clone, Copy, PartialEq)]
struct Charge {
    site: SiteId,
    space: SpaceId,
}

impl Charge {
    fn of(self, bytes: u64) -> Charged {
        (self.space, block(self.site, bytes))
    }
}

/// The pages of all a tree's processes.
#[derive(Default)]
pub struct TreePages {
    frames: FxHashMap<PageFrame, Charge>,
    mappings: TreeMappings,
}

impl TreePages {
    /// What the last process held stays in the books.
    pub fn free_frame(&mut self, books: &mut Books, now: ProgramTime, frame: PageFrame) {
        let has_processes = books.processes.as_ref().is_some_and(|shares| !shares.present().is_empty());
        if has_processes && let Some(charge) = self.frames.remove(&frame) {
            books.release(now, charge.of(PAGE_SIZE));
        }
    }
}

/// An account, open at one time.
pub struct PageEntry<'a> {
    pub books: &'a mut Books,
    pub tree: &'a mut TreePages,
    pub now: ProgramTime,
}

/// One process's pages. Ignored ones are not on record.
pub enum Pages {
    Alone(OwnPages),
    InTree(Views),
}

impl Pages {
    pub fn new(space: SpaceId, is_in_tree: bool) -> Self {
        if is_in_tree { Self::InTree(Views::new(space)) } else { Self::Alone(OwnPages::default()) }
    }

    pub fn fork(&mut self, child: SpaceId, tree: &mut TreePages) -> Self {
        match self {
            Self::Alone(own) => Self::Alone(own.clone()),
            Self::InTree(views) => Self::InTree(views.bequeath(&mut tree.mappings, child)),
        }
    }

    pub fn map(&mut self, entry: PageEntry, range: Range<Addr>, backing: Option<Backing>, site: SiteId) {
        if site == SiteId::ROOT {
            return;
        }
        match self {
            Self::Alone(own) => own.map(&mut entry.books.profile, entry.now, range, site),
            Self::InTree(views) => {
                let charge = Charge { site, space: views.space };
                let bytes = views.map(&mut entry.tree.mappings, range, backing, site, charge);
                if bytes > 0 {
                    entry.books.allocate(entry.now, charge.of(bytes));
                }
            }
        }
    }

    pub fn unmap(&mut self, entry: PageEntry, range: Range<Addr>) {
        match self {
            Self::Alone(own) => own.unmap(&mut entry.books.profile, entry.now, &range),
            Self::InTree(views) => {
                let released = views.unmap(&mut entry.tree.mappings, range);
                if !released.is_empty() {
                    entry.books.release_together(
                        entry.now,
                        released.into_iter().map(|(charge, bytes)| charge.of(bytes)),
                    );
                }
            }
        }
    }

    /// Whether a change makes a page count as resident, so that it needs the site of whoever made it.
    pub fn is_first_write(&self, change: PageChange, measure: Measure) -> bool {
        measure == Measure::ResidentPages
            && matches!(
                (self, change),
                (Self::Alone(_), PageChange::Touched(_)) | (Self::InTree(_), PageChange::FrameTaken { .. })
            )
    }

    /// Enters a change for which [`Self::is_first_write`] holds.
    pub fn write_first(&mut self, entry: PageEntry, change: PageChange, site: SiteId) {
        match (self, change) {
            _ if site == SiteId::ROOT => {}
            (Self::Alone(own), PageChange::Touched(page)) => {
                own.touch(&mut entry.books.profile, entry.now, page, site)
            }
            (Self::InTree(views), PageChange::FrameTaken { frame, .. }) => {
                let charge = Charge { site, space: views.space };
                entry.tree.frames.insert(frame, charge);
                entry.books.allocate(entry.now, charge.of(PAGE_SIZE));
            }
            _ => {}
        }
    }

    /// Enters any other change.
    pub fn change(&mut self, entry: PageEntry, change: PageChange) {
        match (&mut *self, change) {
            (Self::Alone(own), PageChange::Released(page)) => {
                own.release(&mut entry.books.profile, entry.now, page)
            }
            (Self::Alone(own), PageChange::Moved { from, to }) => own.relocate(from, to),
            // A copy of a mapped page counts under the call stack that mapped the original.
            (Self::InTree(views), PageChange::FrameTaken { page, .. }) => {
                let Some(site) = views.site_of_uncopied(page) else { return };
                let charge = Charge { site, space: views.space };
                if views.copy(&mut entry.tree.mappings, page, site, charge) {
                    entry.books.allocate(entry.now, charge.of(PAGE_SIZE));
                }
            }
            (Self::InTree(_), PageChange::Omitted { start, end }) => self.unmap(entry, start..end),
            _ => {}
        }
    }
}
