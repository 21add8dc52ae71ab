//! `--whole-tree`: one profile for all processes.
//!
//! Each process keeps its own profiler and books. Its [`Member`] repeats their changes in the books of the
//! [`WholeTree`], with the process's program as one more frame.

mod inheritance;
mod mappings;
mod member;
mod pages;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use emumassif_syscalls::{Memory, PageFrame, SpaceId};
use mappings::TreeMappings;
pub(super) use member::Member;
pub use member::Newcomer;
use rustc_hash::FxHashMap;

use super::books::Books;
use crate::profile::processes::ShareId;
use crate::profile::{Block, LiveProfile, Measure, ProgramTime, Settings, SiteId};
use crate::stacks::Trimming;

/// Who answers for some bytes in the tree's books.
#[derive(Clone, Copy, PartialEq)]
struct Charge {
    site: SiteId,
    share: ShareId,
}

impl Charge {
    /// A process's own block, as the tree's profile counts it.
    fn of(self, block: Block) -> Block {
        Block { site: self.site, ..block }
    }
}

#[derive(Clone, Copy, Default)]
struct TreeClock {
    /// All processes' instructions and the time, when a turn last began or ended.
    settled: ProgramTime,
    /// During a turn, the instructions that its process had run before it.
    turn_began: Option<u64>,
}

pub struct WholeTree {
    books: Rc<RefCell<Books>>,
    clock: Cell<TreeClock>,
    members: RefCell<BTreeMap<SpaceId, ShareId>>,
    /// The resident frames, under `--pages-as-heap=resident`.
    frames: RefCell<FxHashMap<PageFrame, Charge>>,
    /// The mapped pages, under `--pages-as-heap=yes`.
    mappings: RefCell<TreeMappings>,
}

impl WholeTree {
    pub fn new(settings: Settings) -> Self {
        let books = Books::new(LiveProfile::new(settings), Rc::new(Trimming::least()), None);
        Self {
            books: Rc::new(RefCell::new(books)),
            clock: Cell::default(),
            members: RefCell::default(),
            frames: RefCell::default(),
            mappings: RefCell::default(),
        }
    }

    pub fn books(&self) -> &Rc<RefCell<Books>> {
        &self.books
    }

    /// `turn_began` is the instruction count of the process whose turn comes now, if one does.
    pub fn set_clock(&self, settled: ProgramTime, turn_began: Option<u64>) {
        self.clock.set(TreeClock { settled, turn_began });
    }

    /// The tree's time, when it is `now` for the process that acts.
    pub fn time_at(&self, now: ProgramTime) -> ProgramTime {
        let TreeClock { settled, turn_began } = self.clock.get();
        settled.after(turn_began.map_or(0, |began| now.instructions - began))
    }

    /// Reads the titles of the running processes, for a profile of now.
    pub fn read_titles(&self, memory: &Memory) {
        for (&space, &share) in self.members.borrow().iter() {
            if let Some(title) = memory.title_of(space) {
                self.books.borrow_mut().processes.set_present_title(share, title);
            }
        }
    }

    /// The last process has ended.
    pub fn ended(&self) {
        let profile = &mut self.books.borrow_mut().profile;
        // As for one process, pages that were never given back would otherwise make no peak.
        if profile.settings().measure == Measure::ResidentPages {
            profile.mark_moment(self.clock.get().settled);
        }
    }

    #[inline]
    fn allocate(&self, now: ProgramTime, charge: Charge, block: Block) {
        let Books { profile, processes, .. } = &mut *self.books.borrow_mut();
        processes.add(charge.share, block.requested, profile.peak().totals.heap);
        profile.allocate(self.time_at(now), charge.of(block));
    }

    #[inline]
    fn release(&self, now: ProgramTime, charge: Charge, block: Block) {
        let Books { profile, processes, .. } = &mut *self.books.borrow_mut();
        processes.remove(charge.share, block.requested, profile.peak().totals.heap);
        profile.release(self.time_at(now), charge.of(block));
    }

    fn resize(
        &self,
        now: ProgramTime,
        (old_charge, old): (Charge, Block),
        (new_charge, new): (Charge, Block),
    ) {
        let Books { profile, processes, .. } = &mut *self.books.borrow_mut();
        let now = self.time_at(now);
        if new.requested < old.requested {
            profile.before_shrinking(now);
        }
        processes.remove(old_charge.share, old.requested, profile.peak().totals.heap);
        processes.add(new_charge.share, new.requested, profile.peak().totals.heap);
        profile.resize(now, old_charge.of(old), new_charge.of(new));
    }

    /// Releases blocks that go at one instant, as a process's do at its end. No snapshot falls between them.
    fn release_together(&self, now: ProgramTime, blocks: impl IntoIterator<Item = (Charge, Block)>) {
        let Books { profile, processes, .. } = &mut *self.books.borrow_mut();
        let now = self.time_at(now);
        profile.before_shrinking(now);
        for (charge, block) in blocks {
            processes.remove(charge.share, block.requested, profile.peak().totals.heap);
            profile.release_quietly(charge.of(block));
        }
        profile.snapshot_if_due(now);
    }
}
