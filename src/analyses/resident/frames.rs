//! In a whole tree, a frame of memory counts for one of the processes that have it: the first to have it resident.
//! When that one lets go, the frame passes to another.

use std::collections::BTreeSet;

use emumassif_syscalls::{Addr, Memory, PageFrame, SpaceId};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Default)]
pub(super) struct FrameCharges {
    /// The frames that count for each process, by its pages.
    by_process: FxHashMap<SpaceId, FxHashMap<Addr, PageFrame>>,
    charged: FxHashSet<PageFrame>,
    /// The frames that count for nobody until [`Self::settle`], each with the page that it last was.
    loose: FxHashMap<PageFrame, Addr>,
    /// Those that no process has resident, though shared memory keeps them.
    unheld: FxHashSet<PageFrame>,
    /// The pages that have become resident with a frame that may be another process's.
    unsettled: Vec<(SpaceId, Addr)>,
    /// Where else processes have a frame. Most have it at one address, since a fork keeps addresses.
    other_pages: FxHashMap<PageFrame, BTreeSet<Addr>>,
}

impl FrameCharges {
    pub fn charge(&mut self, space: SpaceId, page: Addr, frame: PageFrame) {
        self.by_process.entry(space).or_default().insert(page, frame);
        self.charged.insert(frame);
    }

    /// A process no longer has the frame that it had at a page.
    pub fn release(&mut self, space: SpaceId, page: Addr) {
        if let Some(frame) = self.by_process.get_mut(&space).and_then(|pages| pages.remove(&page)) {
            self.loosen(page, frame);
        }
    }

    pub fn release_all(&mut self, space: SpaceId) {
        for (page, frame) in self.by_process.remove(&space).unwrap_or_default() {
            self.loosen(page, frame);
        }
    }

    fn loosen(&mut self, page: Addr, frame: PageFrame) {
        self.charged.remove(&frame);
        self.loose.insert(frame, page);
    }

    pub fn note_page(&mut self, space: SpaceId, page: Addr) {
        self.unsettled.push((space, page));
    }

    pub fn forget(&mut self, frame: PageFrame) {
        self.loose.remove(&frame);
        self.unheld.remove(&frame);
        self.other_pages.remove(&frame);
    }

    pub fn unheld_count(&self) -> u32 {
        self.unheld.len() as u32
    }

    pub fn is_settled(&self) -> bool {
        self.loose.is_empty() && self.unsettled.is_empty()
    }

    /// Finds a process for each frame that counts for none, the oldest first. Returns the pages that now count.
    pub fn settle(&mut self, spaces: &[SpaceId], memory: &Memory) -> Vec<(SpaceId, Addr)> {
        let mut pages = Vec::new();
        for (space, page) in std::mem::take(&mut self.unsettled) {
            let is_counted = self.by_process.get(&space).is_some_and(|pages| pages.contains_key(&page));
            if !is_counted
                && spaces.contains(&space)
                && let Some(frame) = memory.frame_in(space, page)
            {
                self.other_pages.entry(frame).or_default().insert(page);
                self.loose.entry(frame).or_insert(page);
            }
        }
        for (frame, last_page) in std::mem::take(&mut self.loose) {
            if self.charged.contains(&frame) {
                continue;
            }
            let candidates =
                std::iter::once(&last_page).chain(self.other_pages.get(&frame).into_iter().flatten());
            let mut places =
                spaces.iter().flat_map(|&space| candidates.clone().map(move |&page| (space, page)));
            let heir = places.find(|&(space, page)| memory.frame_in(space, page) == Some(frame));
            drop(places);
            if let Some((space, page)) = heir {
                // Relatives may still have it where it was.
                if page != last_page {
                    self.other_pages.entry(frame).or_default().insert(last_page);
                }
                self.charge(space, page, frame);
                self.unheld.remove(&frame);
                pages.push((space, page));
            } else if memory.is_in_use(frame) {
                self.unheld.insert(frame);
            }
        }
        pages.sort_unstable();
        pages
    }
}
