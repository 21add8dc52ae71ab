//! What the CPU must forget before it runs the guest again. It keeps the pages of several spaces at once.

use super::SpaceId;
use crate::abi::Addr;

/// Beyond this many pages it is cheaper to forget a whole space.
const MOST_PAGES: usize = 512;
/// Spaces may come and go for long while no guest runs.
const MOST_SPACES: usize = 64;

#[derive(Default)]
pub struct Stale {
    /// It must forget every page's translation to a frame, in every space.
    pub all_pages: bool,
    /// It must forget every page's translation in these spaces.
    pub spaces: Vec<SpaceId>,
    /// It must forget the translations of these pages.
    pub pages: Vec<(SpaceId, Addr)>,
    /// It must forget the translations of these pages in every space.
    pub moved_pages: Vec<Addr>,
    /// It must forget which code lies at which address.
    pub code_has_moved: bool,
    /// It must forget at which addresses the code lies that is at these offsets in the arena.
    pub ways_to_code: Vec<u64>,
    /// It must forget the instructions that it decoded from the frames at these offsets.
    pub code: Vec<u64>,
    pub(super) current: SpaceId,
}

impl Stale {
    pub fn is_empty(&self) -> bool {
        let has_pages = self.all_pages || !self.spaces.is_empty() || !self.pages.is_empty();
        let has_code = self.code_has_moved || !self.ways_to_code.is_empty() || !self.code.is_empty();
        !has_pages && self.moved_pages.is_empty() && !has_code
    }

    /// A null page stands for none.
    pub(super) fn forget_page_everywhere(&mut self, page: Addr) {
        if self.moved_pages.len() == MOST_PAGES {
            self.all_pages = true;
        } else if !page.is_null() {
            self.moved_pages.push(page);
        }
    }

    pub(super) fn forget_page(&mut self, page: Addr) {
        if self.pages.len() < MOST_PAGES {
            self.pages.push((self.current, page));
        } else {
            self.forget_space(self.current);
        }
    }

    pub(super) fn forget_space(&mut self, id: SpaceId) {
        if self.spaces.len() == MOST_SPACES {
            self.all_pages = true;
        } else if self.spaces.last() != Some(&id) {
            self.spaces.push(id);
        }
    }
}
