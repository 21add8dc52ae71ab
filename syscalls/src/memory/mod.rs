//! Guest memory: every address space, and the frames behind them.
//!
//! A page gets its frame at first touch, and a private one is copied at the first write while it is
//! shared. The CPU caches what [`Memory::translate`] tells it, so each change that outdates an answer is
//! noted in [`Stale`].

mod access;
pub(crate) mod calls;
mod frames;
mod mappings;
mod page_table;
mod paging;
pub(crate) mod segments;
mod shared;
mod space;

use std::collections::BTreeMap;

pub use frames::PageFrame;
use frames::PageFrames;
pub(crate) use mappings::{Label, Mapping, OnFork, Source};
pub use paging::{Grant, PageFault};
pub use shared::MappedFile;
pub(crate) use shared::SharedPages;
use space::Space;
pub(crate) use space::{ADDRESS_LIMIT, Layout};

use crate::Config;
use crate::abi::{Addr, Errno, PAGE_SIZE};

/// The memory that the guest is told it has.
pub(crate) const MEMORY_SIZE: u64 = 64 << 30;

/// Names an address space. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SpaceId(u64);

impl SpaceId {
    /// Has no mappings, and is current when no process's space is.
    pub(crate) const EMPTY: Self = Self(0);
}

/// What the CPU must forget before it runs the guest again.
#[derive(Default)]
pub struct Stale {
    /// Every page's translation to a frame.
    pub all_pages: bool,
    /// That, and which code lies at which address.
    pub code_pages: bool,
    /// These hold no code.
    pub pages: Vec<Addr>,
    /// The instructions that it decoded from these frames.
    pub code: Vec<PageFrame>,
}

impl Stale {
    pub fn is_empty(&self) -> bool {
        !self.all_pages && !self.code_pages && self.pages.is_empty() && self.code.is_empty()
    }
}

/// A change in the anonymous memory that a process has written.
#[derive(Clone, Copy)]
pub enum PageChange {
    Touched(Addr),
    Released(Addr),
    Moved { from: Addr, to: Addr },
}

/// All methods that take an address act on the current address space.
pub struct Memory {
    frames: PageFrames,
    space: Space,
    other_spaces: BTreeMap<SpaceId, Space>,
    spaces_made: u64,
    /// For a space that several processes use, how many do beside the first.
    borrowers: BTreeMap<SpaceId, u32>,
    files: shared::FileCache,
    /// `None` unless somebody wants to hear of them.
    changes: Option<Vec<(SpaceId, PageChange)>>,
}

impl Memory {
    pub fn new() -> Result<Self, Errno> {
        Ok(Self {
            frames: PageFrames::new()?,
            space: Space::new(SpaceId::EMPTY),
            other_spaces: BTreeMap::new(),
            spaces_made: 0,
            borrowers: BTreeMap::new(),
            files: shared::FileCache::default(),
            changes: None,
        })
    }

    /// The host memory that holds every frame, for the CPU to use directly.
    pub fn arena(&self) -> (*mut u8, usize) {
        self.frames.arena()
    }

    /// Gives all of that back to the host. No guest memory may be used afterwards.
    pub fn abandon(&mut self) {
        self.frames.abandon();
    }

    pub(crate) fn give_back_spare(&mut self) {
        self.frames.give_back_spare();
    }

    /// The most anonymous memory that a space has had written at once.
    pub fn peak_resident_bytes(&self, id: SpaceId) -> u64 {
        self.other_spaces.get(&id).unwrap_or(&self.space).peak_resident_pages * PAGE_SIZE
    }

    pub fn stale(&mut self) -> &mut Stale {
        &mut self.frames.stale
    }

    pub(crate) fn configure(&mut self, config: &Config) {
        self.changes = config.report_page_changes.then(Vec::new);
        config.memory_limit.into_iter().for_each(|limit| self.frames.lower_limit(limit));
    }

    /// Whether all processes together have written more anonymous memory than they may.
    pub fn is_over_limit(&self) -> bool {
        self.frames.is_over_limit()
    }

    pub fn has_page_changes(&self) -> bool {
        self.changes.as_ref().is_some_and(|changes| !changes.is_empty())
    }

    pub fn take_page_changes(&mut self) -> Vec<(SpaceId, PageChange)> {
        self.changes.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn current(&self) -> SpaceId {
        self.space.id
    }

    pub(crate) fn switch_to(&mut self, id: SpaceId) {
        if let Some(next) = self.other_spaces.remove(&id) {
            let previous = std::mem::replace(&mut self.space, next);
            self.other_spaces.insert(previous.id, previous);
            self.frames.stale.code_pages = true;
        }
    }

    /// Runs `action` with another space current.
    pub(crate) fn within<T>(&mut self, id: SpaceId, action: impl FnOnce(&mut Self) -> T) -> T {
        let previous = self.current();
        self.switch_to(id);
        let result = action(self);
        self.switch_to(previous);
        result
    }

    pub(crate) fn create_space(&mut self) -> SpaceId {
        self.spaces_made += 1;
        let id = SpaceId(self.spaces_made);
        self.other_spaces.insert(id, Space::new(id));
        id
    }

    /// One more process uses the current space.
    pub(crate) fn share(&mut self) {
        *self.borrowers.entry(self.space.id).or_default() += 1;
    }

    /// Says whether that was the space's last process.
    pub(crate) fn stop_sharing(&mut self, id: SpaceId) -> bool {
        let others = self.borrowers.remove(&id).unwrap_or(0);
        self.borrowers.extend((others > 1).then(|| (id, others - 1)));
        others == 0
    }

    /// Frees a space and everything that only it holds.
    pub(crate) fn drop_space(&mut self, id: SpaceId) {
        self.within(id, |memory| memory.unmap(Addr::NULL..ADDRESS_LIMIT));
        if self.current() == id {
            self.switch_to(SpaceId::EMPTY);
        }
        self.other_spaces.remove(&id);
    }
}

#[cfg(test)]
mod tests;
