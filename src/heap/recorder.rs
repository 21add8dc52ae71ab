//! Enters allocations in the books, under the call stack that made them. Every owner of blocks calls it.

use std::cell::RefCell;

use emumassif_syscalls::{Addr, Memory, Pid};

use super::books::{Books, XTreeBook};
use super::live_blocks::LiveBlock;
use crate::profile::{Block, CallTree, FrameId, ProgramTime, SiteId, XTreeKind};
use crate::stacks::{Cursor, Frames, Sites};
use crate::symbols::Modules;

/// The thread that allocates, frees or touches memory.
#[derive(Clone, Copy)]
pub struct ActingThread {
    pub id: Pid,
    /// Its FS base, which is what `pthread_self` returns.
    pub pointer: Addr,
}

impl ActingThread {
    /// The kernel acts unasked, as when it loads a program.
    pub const NONE: Self = Self { id: Pid(0), pointer: Addr::NULL };
}

/// When something happens, who does it, and what is needed to name the code that does it.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub now: ProgramTime,
    pub thread: ActingThread,
    pub modules: &'a Modules,
    pub frames: &'a RefCell<Frames>,
}

impl Scene<'_> {
    /// The name of the function at `address`, for a message.
    pub(super) fn function_at(self, address: Addr) -> String {
        let mut frames = self.frames.borrow_mut();
        let frame = frames.intern(self.modules, address);
        frames.function(frame).map_or_else(|| format!("the function at {address}"), String::from)
    }

    pub(super) fn backtrace(self, memory: &Memory, innermost: Cursor) -> Vec<FrameId> {
        self.frames.borrow_mut().backtrace(self.modules, memory, innermost)
    }
}

impl Books {
    /// Every cache of stacks that a recorder uses.
    pub fn all_sites(&mut self) -> impl Iterator<Item = &mut Sites> {
        std::iter::once(&mut self.sites).chain(self.xtree.as_mut().map(|book| &mut book.sites))
    }
}

/// The books, open at one time and one call stack.
///
/// They are borrowed for one entry at a time, so that the last resort can read them between any two.
/// An ignored block is filed under the root, and never reaches the profile.
pub struct Recorder<'a> {
    pub books: &'a RefCell<Books>,
    pub scene: Scene<'a>,
    /// The innermost frame.
    pub from: Cursor,
    /// The call is part of one to an observed allocator, which is the one that counts.
    pub is_nested: bool,
}

impl<'a> Recorder<'a> {
    pub fn new(books: &'a RefCell<Books>, scene: Scene<'a>, from: Cursor) -> Self {
        Self { books, scene, from, is_nested: false }
    }

    #[inline]
    pub fn site(&self, memory: &Memory) -> SiteId {
        if self.is_nested {
            return SiteId::ROOT;
        }
        let books = &mut *self.books.borrow_mut();
        let site = self.find_site(&mut books.sites, &mut books.profile.tree, memory);
        books.in_thread(site.unwrap_or(SiteId::ROOT))
    }

    #[inline(always)]
    fn find_site(&self, sites: &mut Sites, tree: &mut CallTree, memory: &Memory) -> Option<SiteId> {
        let Scene { thread, modules, frames, .. } = self.scene;
        sites.find_in_thread(thread.pointer, self.from, memory, modules, &mut frames.borrow_mut(), tree)
    }

    /// The site that takes `old` over when it is resized. An ignored block stays ignored.
    pub fn site_after_resize(&self, memory: &Memory, old: Block, size: u64) -> SiteId {
        if old.site == SiteId::ROOT {
            return SiteId::ROOT;
        }
        if size < old.requested {
            self.books.borrow_mut().profile.before_shrinking(self.scene.now);
        }
        self.site(memory)
    }

    #[inline(always)]
    pub fn allocated(&self, memory: &Memory, new: LiveBlock) {
        let mut books = self.books.borrow_mut();
        if !new.is_ignored() {
            books.allocate(self.scene.now, new);
            books.add_to_scopes(new, self, memory);
        }
        if let Some(xtree) = &mut books.xtree {
            self.update_xtree(xtree, memory, None, Some(new));
        }
        if books.resident.is_some() {
            self.update_resident(&mut books, None, Some(new));
        }
        if let Some(watch) = &mut books.peak_watch {
            watch.note_change(None, Some(new));
        }
    }

    #[inline(always)]
    pub fn released(&self, memory: &Memory, old: LiveBlock) {
        let mut books = self.books.borrow_mut();
        if !old.is_ignored() {
            books.release(self.scene.now, old);
        }
        if let Some(xtree) = &mut books.xtree {
            self.update_xtree(xtree, memory, Some(old.address), None);
        }
        if books.resident.is_some() {
            self.update_resident(&mut books, Some(old), None);
        }
        if let Some(watch) = &mut books.peak_watch {
            watch.note_change(Some(old), None);
        }
    }

    pub fn resized(&self, memory: &Memory, old: LiveBlock, new: LiveBlock) {
        let mut books = self.books.borrow_mut();
        match (old.is_ignored(), new.is_ignored()) {
            (true, _) => {}
            (false, true) => books.release(self.scene.now, old),
            (false, false) => {
                books.resize(self.scene.now, old, new);
                books.add_to_scopes(new, self, memory);
            }
        }
        if let Some(xtree) = &mut books.xtree {
            self.update_xtree(xtree, memory, Some(old.address), Some(new));
        }
        self.update_resident(&mut books, Some(old), Some(new));
        if let Some(watch) = &mut books.peak_watch {
            watch.note_change(Some(old), Some(new));
        }
    }

    #[cold]
    fn update_xtree(&self, book: &mut XTreeBook, memory: &Memory, old: Option<Addr>, new: Option<LiveBlock>) {
        if self.is_nested {
            return;
        }
        let XTreeBook { xtree, sites } = book;
        // Only a full xtree says where blocks were freed.
        let site = if new.is_some() || xtree.kind == XTreeKind::Full {
            self.find_site(sites, &mut xtree.tree, memory)
        } else {
            None
        };
        if let Some(address) = old {
            xtree.release(address.0, site);
        }
        if let (Some(new), Some(site)) = (new, site) {
            xtree.allocate(new.address.0, new.block.requested, site);
        }
    }
}
