//! One process's part in the whole tree's profile. Its books call this, and the session says when it comes and goes.

use std::collections::BTreeSet;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, SpaceId};

use super::inheritance::Inheritance;
use super::mappings::Views;
use super::{Charge, WholeTree};
use crate::heap::{Books, LiveBlock, Profiler};
use crate::profile::processes::ShareId;
use crate::profile::{FrameId, FrameKind, LiveProfile, ProgramTime, SiteId};
use crate::stacks::{Frames, NamedFrame};

/// A process that has just been forked, or has just started a program.
pub struct Newcomer {
    pub space: SpaceId,
    pub number: u32,
    pub program: String,
    pub command: String,
}

/// `own` is always the process's own profile.
pub struct Member {
    pub(super) tree: Rc<WholeTree>,
    space: SpaceId,
    share: ShareId,
    program: FrameId,
    /// The tree's site for each of the process's own, or the root if that is not yet known.
    sites: Vec<SiteId>,
    inheritance: Inheritance,
    pub(super) views: Views,
}

impl Member {
    fn new(tree: &Rc<WholeTree>, newcomer: Newcomer, frames: &mut Frames) -> Self {
        let Newcomer { space, number, program, command } = newcomer;
        let frame = frames.intern_named(NamedFrame::new(FrameKind::Process, program.clone()));
        let share = tree.books.borrow_mut().processes.add_process(number, program, command);
        tree.members.borrow_mut().insert(space, share);
        Self {
            tree: tree.clone(),
            space,
            share,
            program: frame,
            sites: Vec::new(),
            inheritance: Inheritance::default(),
            views: Views::new(space),
        }
    }

    #[inline]
    pub(super) fn charge(&mut self, own: &LiveProfile, site: SiteId) -> Charge {
        let known = self.sites.get(site.index()).filter(|&&known| known != SiteId::ROOT);
        Charge { site: known.copied().unwrap_or_else(|| self.add_site(own, site)), share: self.share }
    }

    #[cold]
    fn add_site(&mut self, own: &LiveProfile, site: SiteId) -> SiteId {
        let mut stack = own.stack_of(site);
        stack.push(self.program);
        let in_tree = self.tree.books.borrow_mut().profile.tree.intern(&stack);
        if site.index() >= self.sites.len() {
            self.sites.resize(site.index() + 1, SiteId::ROOT);
        }
        self.sites[site.index()] = in_tree;
        in_tree
    }

    /// Gives a block up. Returns its charge, unless another process still holds it.
    #[inline]
    fn let_go(&mut self, own: &LiveProfile, old: LiveBlock) -> Option<Charge> {
        match self.inheritance.remove(old) {
            Some(common) => Rc::into_inner(common),
            None => Some(self.charge(own, old.block.site)),
        }
    }

    pub fn allocate(&mut self, own: &LiveProfile, now: ProgramTime, new: LiveBlock) {
        let charge = self.charge(own, new.block.site);
        self.tree.allocate(now, charge, new.block);
    }

    pub fn release(&mut self, own: &LiveProfile, now: ProgramTime, old: LiveBlock, is_temporary: bool) {
        let Some(charge) = self.let_go(own, old) else { return };
        self.tree.release(now, charge, old.block);
        if is_temporary {
            self.tree.books.borrow_mut().temporaries.count(charge.site);
        }
    }

    pub fn resize(&mut self, own: &LiveProfile, now: ProgramTime, old: LiveBlock, new: LiveBlock) {
        let new_charge = self.charge(own, new.block.site);
        match self.let_go(own, old) {
            Some(old_charge) => self.tree.resize(now, (old_charge, old.block), (new_charge, new.block)),
            None => self.tree.allocate(now, new_charge, new.block),
        }
    }

    pub fn note_allocators(&self, allocators: &BTreeSet<String>) {
        self.tree.books.borrow_mut().allocators.extend(allocators.iter().cloned());
    }

    /// Ends the tree's timeline so far with a tree of this moment.
    pub fn mark_moment(&self, now: ProgramTime) {
        self.tree.books.borrow_mut().profile.mark_moment(self.tree.time_at(now));
    }
}

impl Profiler {
    pub fn join(&self, tree: &Rc<WholeTree>, newcomer: Newcomer, frames: &mut Frames) {
        self.books.borrow_mut().member = Some(Member::new(tree, newcomer, frames));
    }

    /// Call this once the forked `child` has joined. From now on, the two hold the same blocks and pages.
    pub fn bequeath(&self, child: &Profiler) {
        let live_blocks = self.live_blocks();
        let Books { profile, member: Some(parent), .. } = &mut *self.books.borrow_mut() else { return };
        let Some(child) = &mut child.books.borrow_mut().member else { return };
        for &live in live_blocks.iter().filter(|live| !live.is_ignored()) {
            let earlier = parent.inheritance.remove(live);
            let charge = earlier.unwrap_or_else(|| Rc::new(parent.charge(profile, live.block.site)));
            child.inheritance.insert(live, charge);
        }
        parent.inheritance.clone_from(&child.inheritance);
        child.sites.clone_from(&parent.sites);
        parent.views.bequeath(&mut parent.tree.mappings.borrow_mut(), &mut child.views);
    }

    /// The process is ending, and its memory is still there.
    pub fn note_last_title(&self, memory: &Memory) {
        if let Some(member) = &self.books.borrow().member
            && let Some(title) = memory.title_of(member.space)
        {
            member.tree.books.borrow_mut().processes.set_last_title(member.share, title);
        }
    }

    /// The process's memory has gone, at its end or by `exec`.
    ///
    /// What the last process holds stays in the books, and is what the tree holds at its end.
    pub fn leave_tree(&self, now: ProgramTime) {
        let Some(mut member) = self.books.borrow_mut().member.take() else { return };
        let tree = member.tree.clone();
        tree.books.borrow_mut().processes.forget_present_title(member.share);
        tree.members.borrow_mut().remove(&member.space);
        if tree.members.borrow().is_empty() {
            return;
        }
        if !self.counts_blocks() {
            return member.unmap(now, Addr::NULL..Addr(u64::MAX));
        }
        let own = &self.books.borrow().profile;
        let mut released = Vec::new();
        for &live in self.live_blocks().iter().filter(|live| !live.is_ignored()) {
            if let Some(charge) = member.let_go(own, live) {
                released.push((charge, live.block));
            }
        }
        tree.release_together(now, released);
    }
}
