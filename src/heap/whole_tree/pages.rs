//! The whole tree in the two page modes. There a process's own profile only names its call stacks.
//!
//! Resident memory is counted by page frame, since the kernel gives pages that share their memory one frame. Mapped
//! pages may have no frame, so `mappings` works out which of them are the same.

use std::ops::Range;

use emumassif_syscalls::{Addr, Backing, PAGE_SIZE, PageChange, PageFrame};

use super::{Charge, Member, WholeTree};
use crate::heap::pages::block;
use crate::heap::{Books, Origin, Profiler, Scene};
use crate::profile::{LiveProfile, Measure, ProgramTime, SiteId};

impl Profiler {
    /// The tree counts a page when it gets a frame of its own, and not when another process touches that frame too.
    pub(in crate::heap) fn change_tree_pages(&self, change: PageChange, origin: Origin, scene: Scene) {
        let counts_frames = self.settings.profile.measure == Measure::ResidentPages;
        let is_first_write = counts_frames && matches!(change, PageChange::FrameTaken { .. });
        let writer = is_first_write.then(|| self.site_of(origin, scene));
        let Books { profile, member: Some(member), .. } = &mut *self.books.borrow_mut() else { return };
        match (change, writer) {
            (PageChange::FrameTaken { frame, .. }, Some(site)) => {
                member.take_frame(profile, scene.now, frame, site)
            }
            (PageChange::FrameTaken { page, .. }, None) => member.note_copy(profile, scene.now, page),
            (PageChange::Omitted { start, end }, _) => member.unmap(scene.now, start..end),
            _ => {}
        }
    }
}

impl Member {
    pub fn map(
        &mut self,
        own: &LiveProfile,
        now: ProgramTime,
        range: Range<Addr>,
        backing: Option<Backing>,
        site: SiteId,
    ) {
        if site == SiteId::ROOT {
            return;
        }
        let charge = self.charge(own, site);
        let bytes = self.views.map(&mut self.tree.mappings.borrow_mut(), range, backing, site, charge);
        if bytes > 0 {
            self.tree.add_pages(now, charge, bytes);
        }
    }

    pub fn unmap(&mut self, now: ProgramTime, range: Range<Addr>) {
        let released = self.views.unmap(&mut self.tree.mappings.borrow_mut(), range);
        if !released.is_empty() {
            let blocks = released.into_iter().map(|(charge, bytes)| (charge, block(charge.site, bytes)));
            self.tree.release_together(now, blocks);
        }
    }

    /// A mapped page has been given a frame. A copy counts under the call stack that mapped the original.
    fn note_copy(&mut self, own: &LiveProfile, now: ProgramTime, page: Addr) {
        let Some(site) = self.views.site_of_uncopied(page) else { return };
        let charge = self.charge(own, site);
        if self.views.copy(&mut self.tree.mappings.borrow_mut(), page, site, charge) {
            self.tree.add_pages(now, charge, PAGE_SIZE);
        }
    }

    /// The process is the first to have a frame resident.
    fn take_frame(&mut self, own: &LiveProfile, now: ProgramTime, frame: PageFrame, site: SiteId) {
        if site != SiteId::ROOT {
            let charge = self.charge(own, site);
            self.tree.frames.borrow_mut().insert(frame, charge);
            self.tree.add_pages(now, charge, PAGE_SIZE);
        }
    }
}

impl WholeTree {
    fn add_pages(&self, now: ProgramTime, charge: Charge, bytes: u64) {
        self.allocate(now, charge, block(charge.site, bytes));
    }

    /// Call this between turns, when nothing holds a frame any more. What the last process held stays in the books.
    pub fn free_frame(&self, frame: PageFrame) {
        if !self.members.borrow().is_empty()
            && let Some(charge) = self.frames.borrow_mut().remove(&frame)
        {
            self.release(self.clock.get().settled, charge, block(charge.site, PAGE_SIZE));
        }
    }
}
