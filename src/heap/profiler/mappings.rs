//! What a process maps and unmaps: modules with their entry points, and pages.

use std::collections::BTreeSet;
use std::ops::Range;

use emumassif_syscalls::{Addr, Backing, Memory, PageChange};

use super::Profiler;
use crate::heap::events::Interests;
use crate::heap::helpers::Helper;
use crate::heap::pages::{PageEntry, Pages};
use crate::heap::recorder::Recorder;
use crate::heap::scene::{Origin, Scene};
use crate::heap::watches::Subscribers;
use crate::profile::{Measure, ProgramTime, SiteId};
use crate::symbols::Module;

impl Profiler {
    /// The process has mapped a module's code. Returns the addresses that the CPU must now watch.
    pub fn code_mapped(&mut self, module: Module, range: &Range<Addr>, scene: Scene) -> Vec<Addr> {
        self.helpers.add(module, range);
        self.owners.root_watch.code_mapped(module);
        for address in
            self.owners.runtimes.code_mapped(module, range, self.settings.measure, &self.settings.runtimes)
        {
            self.process.watch(address, Subscribers::RUNTIME);
        }
        let mut watched =
            if self.counts_blocks() { self.find_entry_points(module, range) } else { Vec::new() };
        self.tell(Interests::empty(), scene, |analysis, context| {
            analysis.code_mapped(module, range, &self.owners, context)
        });
        if self.account.wants(Interests::SCANS)
            && let Some(exit) = self.helpers.address_of(Helper::Exit).filter(|exit| range.contains(exit))
        {
            self.process.watch(exit, Subscribers::EXIT);
        }
        self.process.watches.get_mut().take_new(&mut watched);
        watched
    }

    fn find_entry_points(&mut self, module: Module, range: &Range<Addr>) -> Vec<Addr> {
        let mut books = self.account.books.borrow_mut();
        // A name may be withdrawn, but not one that another process of the account has given.
        let mut names =
            if books.processes.is_some() { BTreeSet::new() } else { std::mem::take(&mut books.allocators) };
        let entries = self.owners.entry_points.add(module, range, &self.settings.allocators, &mut names);
        self.has_allocator |= !names.is_empty();
        books.allocators.extend(names);
        entries
    }

    pub fn code_unmapped(&mut self, range: &Range<Addr>, scene: Scene) {
        self.owners.entry_points.remove(range);
        self.owners.root_watch.code_unmapped(range);
        self.owners.runtimes.code_unmapped(range);
        self.helpers.remove(range);
        self.process.watches.get_mut().remove(range);
        self.process.for_each_cache(|sites| *sites = sites.fresh());
        self.tell(Interests::empty(), scene, |analysis, context| analysis.code_unmapped(range, context));
    }

    fn enter_pages(&mut self, now: ProgramTime, change: impl FnOnce(&mut Pages, PageEntry)) {
        let books = &mut *self.account.books.borrow_mut();
        change(&mut self.pages, PageEntry { books, tree: &mut self.account.tree_pages.borrow_mut(), now });
    }

    pub fn pages_mapped(
        &mut self,
        range: Range<Addr>,
        backing: Option<Backing>,
        origin: Origin,
        scene: Scene,
    ) {
        if let Origin::Thread(thread, _, memory) = origin {
            self.owners.root_watch.mapped(
                range.clone(),
                self.owners.observer.is_in_known_call(thread),
                memory,
            );
        }
        if self.settings.measure == Measure::MappedPages {
            let site = self.site_of(origin, scene);
            self.enter_pages(scene.now, |pages, entry| pages.map(entry, range, backing, site));
        }
    }

    pub fn pages_unmapped(&mut self, range: &Range<Addr>, now: ProgramTime) {
        self.owners.root_watch.unmapped(range.clone());
        self.enter_pages(now, |pages, entry| pages.unmap(entry, range.clone()));
    }

    pub fn giving_back(&self, pages: &Range<Addr>, memory: &Memory, scene: Scene) {
        self.tell(Interests::empty(), scene, |analysis, context| {
            analysis.giving_back(pages, memory, context)
        });
    }

    pub fn page_changed(&mut self, change: PageChange, origin: Origin, scene: Scene) {
        if let PageChange::FrameFreed(frame) = change {
            self.account.free_frame(frame, scene.now);
        } else if self.account.wants(Interests::PAGES) {
            self.tell(Interests::PAGES, scene, |analysis, context| {
                analysis.page_changed(change, origin, &self.owners, context);
            });
        } else if self.pages.is_first_write(change, self.settings.measure) {
            let site = self.site_of(origin, scene);
            self.enter_pages(scene.now, |pages, entry| pages.write_first(entry, change, site));
        } else {
            self.enter_pages(scene.now, |pages, entry| pages.change(entry, change));
        }
    }

    fn site_of(&self, origin: Origin, scene: Scene) -> SiteId {
        match origin {
            Origin::Thread(_, from, memory) => {
                Recorder::new(&self.account, &self.process, scene, from).site(memory)
            }
            Origin::Kernel => {
                let nowhere = scene.frames.borrow_mut().intern(scene.modules, Addr::NULL);
                let tree = &mut self.account.books.borrow_mut().profile.tree;
                self.process.in_program(tree.intern(&[nowhere]), tree)
            }
        }
    }
}
