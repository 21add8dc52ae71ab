//! Enters allocations in the books, under the call stack that made them, and tells the analyses. Every owner of blocks
//! calls it.

use std::ops::Range;

use emumassif_syscalls::{Addr, Memory};

use super::account::Account;
use super::books::Charged;
use super::events::{BlockChange, Interests, PageUse};
use super::live_blocks::{BlockId, LiveBlock};
use super::process::Process;
use super::scene::Scene;
use super::watches::Subscribers;
use crate::profile::{Block, SiteId};
use crate::stacks::Cursor;

/// An account, open at one time and one call stack. An ignored block is filed under the root, and never reaches the
/// profile.
#[derive(Clone, Copy)]
pub struct Recorder<'a> {
    pub(super) account: &'a Account,
    pub process: &'a Process,
    pub scene: Scene<'a>,
    /// The innermost frame.
    pub from: Cursor,
    /// The call is part of one to an observed allocator, which is the one that counts.
    pub(super) is_nested: bool,
    /// The entry of the function that was called, if that is the user's own allocator.
    pub(super) custom_function: Option<Addr>,
    /// A call to an observed allocator that we know has just returned.
    pub(super) is_from_known_allocator: bool,
}

impl<'a> Recorder<'a> {
    #[inline(always)]
    pub(super) fn new(account: &'a Account, process: &'a Process, scene: Scene<'a>, from: Cursor) -> Self {
        Self {
            account,
            process,
            scene,
            from,
            is_nested: false,
            custom_function: None,
            is_from_known_allocator: false,
        }
    }

    /// The same, at another call stack.
    pub fn at(&self, from: Cursor) -> Self {
        Self { from, ..*self }
    }

    #[inline(always)]
    pub fn new_id(&self) -> BlockId {
        self.process.new_id()
    }

    #[inline]
    pub fn site(&self, memory: &Memory) -> SiteId {
        if self.is_nested || self.process.switch.as_ref().is_some_and(|switch| !switch.get()) {
            return SiteId::ROOT;
        }
        self.process.site(self.from, memory, self.scene, &mut self.account.books.borrow_mut().profile.tree)
    }

    /// The site that takes `old` over when it is resized. An ignored block stays ignored, unless it only came while
    /// counting was off.
    pub fn site_after_resize(&self, memory: &Memory, old: Block, size: u64) -> SiteId {
        if old.site == SiteId::ROOT && !self.process.is_in_suite() {
            return SiteId::ROOT;
        }
        if size < old.requested {
            self.account.books.borrow_mut().profile.before_shrinking(self.scene.now);
        }
        self.site(memory)
    }

    /// Names an allocator in the summary.
    pub fn note_allocator(&self, name: String) {
        self.account.books.borrow_mut().allocators.insert(name);
    }

    /// Has a runtime told whenever a thread gets to `address`.
    pub fn watch_for_runtime(&self, address: Addr) {
        self.process.watch(address, Subscribers::RUNTIME);
    }

    /// A runtime has put some whole pages of its heap's mappings to another use.
    pub fn repurposed(&self, pages: Range<Addr>, usage: PageUse) {
        let Self { account, process, scene, .. } = *self;
        account.analyses.tell(
            Interests::PAGES,
            (&account.books.borrow(), process, scene),
            |analysis, context| {
                analysis.pages_repurposed(&pages, usage, context);
            },
        );
    }

    /// Has the profiler told when the call that the recorder is at returns.
    #[inline]
    pub(super) fn watch_return(&self) {
        self.process.watch(self.from.at + 1, Subscribers::RETURN);
    }

    #[inline(always)]
    fn charged(&self, live: LiveBlock) -> Charged {
        (self.process.lineage.allocator_of(live.id), live.block)
    }

    #[inline(always)]
    pub fn allocated(&self, memory: &Memory, new: LiveBlock) {
        if !new.is_ignored() {
            let mut books = self.account.books.borrow_mut();
            books.allocate(self.scene.now, (self.process.space(), new.block));
            books.temporaries.allocated(new.id);
        }
        if self.account.wants(Interests::BLOCKS) {
            self.report(memory, None, Some(new), false);
        }
    }

    #[inline(always)]
    pub fn released(&self, memory: &Memory, old: LiveBlock) {
        let is_kept = self.process.give_up(old.id);
        if !old.is_ignored() && !is_kept {
            let mut books = self.account.books.borrow_mut();
            books.release(self.scene.now, self.charged(old));
            books.temporaries.released(old.id, old.block.site);
        }
        if self.account.wants(Interests::BLOCKS) {
            self.report(memory, Some(old), None, is_kept);
        }
    }

    pub fn resized(&self, memory: &Memory, old: LiveBlock, new: LiveBlock) {
        let is_kept = self.process.give_up(old.id);
        let now = self.scene.now;
        let mut books = self.account.books.borrow_mut();
        match (old.is_ignored() || is_kept, new.is_ignored()) {
            (true, true) => {}
            (true, false) => books.allocate(now, self.charged(new)),
            (false, true) => {
                books.release(now, self.charged(old));
                books.temporaries.released(old.id, old.block.site);
            }
            (false, false) => books.resize(now, self.charged(old), self.charged(new)),
        }
        if !new.is_ignored() {
            books.temporaries.allocated(new.id);
        }
        drop(books);
        if self.account.wants(Interests::BLOCKS) {
            self.report(memory, Some(old), Some(new), is_kept);
        }
    }

    #[inline(never)]
    fn report(&self, memory: &Memory, old: Option<LiveBlock>, new: Option<LiveBlock>, is_old_kept: bool) {
        let Self { account, process, scene, from, is_nested, custom_function, is_from_known_allocator } =
            *self;
        let change = BlockChange {
            old,
            new,
            is_old_kept,
            from,
            custom_function,
            is_from_known_allocator,
            is_nested,
            memory,
        };
        account.analyses.tell(
            Interests::BLOCKS,
            (&account.books.borrow(), process, scene),
            |analysis, context| {
                analysis.block_changed(&change, context);
            },
        );
    }
}
