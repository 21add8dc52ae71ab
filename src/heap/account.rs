//! An account is one profile with its analyses. It belongs to one process, or under `--whole-tree` to all.
//!
//! Each part is borrowed for one change at a time, so that the last resort can read it between any two.

use std::any::Any;
use std::cell::{Cell, Ref, RefCell};

use emumassif_syscalls::{Memory, PageFrame};

use super::books::Books;
use super::duty::Duty;
use super::events::{AccountState, Analysis, Context, Interests};
use super::pages::TreePages;
use super::process::Process;
use super::scene::Scene;
use crate::profile::{Draft, Measure, ProgramTime};

/// Some analyses, which hear of each event in turn.
pub struct Analyses {
    list: RefCell<Vec<(Interests, Box<dyn Analysis>)>>,
    /// Those of them all.
    pub(super) interests: Interests,
}

impl Analyses {
    pub fn new(list: Vec<Box<dyn Analysis>>) -> Self {
        let list = Vec::from_iter(list.into_iter().map(|analysis| (analysis.interests(), analysis)));
        let interests = list.iter().map(|&(interests, _)| interests).collect();
        Self { list: RefCell::new(list), interests }
    }

    pub(super) fn count(&self) -> usize {
        self.list.borrow().len()
    }

    fn duplicates(&self) -> Vec<Box<dyn Analysis>> {
        self.list.borrow().iter().map(|(_, analysis)| analysis.duplicate()).collect()
    }

    /// Gives an event to those that have all these interests.
    pub(super) fn tell(
        &self,
        wanted: Interests,
        (books, process, scene): (&Books, &Process, Scene),
        mut event: impl FnMut(&mut dyn Analysis, &Context),
    ) {
        for (index, (interests, analysis)) in self.list.borrow_mut().iter_mut().enumerate() {
            if interests.contains(wanted) {
                event(analysis.as_mut(), &Context { scene, books, process, index });
            }
        }
    }

    pub(super) fn any(&self, test: impl Fn(&dyn Analysis) -> bool) -> bool {
        self.list.borrow().iter().any(|(_, analysis)| test(analysis.as_ref()))
    }

    pub fn store_all(&self, draft: &mut Draft, account: &AccountState) {
        self.store(draft, account, Interests::empty());
    }

    /// Leaves out those that have any of the `unwanted` interests. During one of their events, it leaves out all.
    fn store(&self, draft: &mut Draft, account: &AccountState, unwanted: Interests) {
        let Ok(list) = self.list.try_borrow() else { return };
        for (_, analysis) in list.iter().filter(|(interests, _)| !interests.intersects(unwanted)) {
            analysis.store(draft, account);
        }
    }
}

pub struct Account {
    pub books: RefCell<Books>,
    pub analyses: Analyses,
    pub(super) tree_pages: RefCell<TreePages>,
    /// A signal has cut a scan short, so the scans' results are not whole.
    pub(super) has_broken_scan: Cell<bool>,
}

impl Account {
    pub fn new(books: Books, analyses: Vec<Box<dyn Analysis>>) -> Self {
        Self {
            books: RefCell::new(books),
            analyses: Analyses::new(analyses),
            tree_pages: RefCell::default(),
            has_broken_scan: Cell::new(false),
        }
    }

    /// The account of a forked child that does not share this one.
    pub(super) fn fork(&self) -> Self {
        Self::new(self.books.borrow().fork(), self.analyses.duplicates())
    }

    pub fn is_shared(&self) -> bool {
        self.books.borrow().processes.is_some()
    }

    #[inline(always)]
    pub fn wants(&self, interests: Interests) -> bool {
        self.analyses.interests.intersects(interests)
    }

    /// One of its analyses, for what the session asks of that one alone.
    pub fn analysis<T: Analysis>(&self) -> Option<Ref<'_, T>> {
        let found = Ref::filter_map(self.analyses.list.borrow(), |list| {
            list.iter().find_map(|(_, analysis)| (analysis.as_ref() as &dyn Any).downcast_ref())
        });
        found.ok()
    }

    /// Call this after each batch of changes to pages.
    pub fn settle_pages(&self, memory: &Memory) {
        if self.wants(Interests::PAGES) {
            for (_, analysis) in self.analyses.list.borrow_mut().iter_mut() {
                analysis.pages_settled(memory);
            }
        }
    }

    /// Nothing holds a frame any more.
    pub fn free_frame(&self, frame: PageFrame, now: ProgramTime) {
        self.tree_pages.borrow_mut().free_frame(&mut self.books.borrow_mut(), now, frame);
        if self.wants(Interests::PAGES) {
            for (_, analysis) in self.analyses.list.borrow_mut().iter_mut() {
                analysis.frame_freed(frame);
            }
        }
    }

    /// Its last process has ended.
    pub fn close(&self, now: ProgramTime) {
        let profile = &mut self.books.borrow_mut().profile;
        // Few programs give pages back before they exit, so without a last snapshot most would have no peak.
        if profile.settings().measure == Measure::ResidentPages {
            profile.mark_moment(now);
        }
    }

    /// Ends the timeline so far with the state in which a process ran out of memory.
    pub fn note_out_of_memory(&self, now: ProgramTime) {
        self.books.borrow_mut().profile.mark_moment(now);
    }

    /// Adds the analyses' parts to a profile. Scans count only in a finished one.
    pub fn store(&self, draft: &mut Draft, state: &AccountState) {
        let has_scans = draft.json.finished && !self.has_broken_scan.get();
        self.analyses.store(draft, state, if has_scans { Interests::empty() } else { Interests::SCANS });
    }

    pub fn conclude(&self) -> Vec<Duty> {
        let list = self.analyses.list.borrow();
        let is_broken =
            |interests: &Interests| self.has_broken_scan.get() && interests.contains(Interests::SCANS);
        let whole = list.iter().filter(|(interests, _)| !is_broken(interests));
        whole.flat_map(|(_, analysis)| analysis.conclude(&self.books.borrow())).collect()
    }
}
