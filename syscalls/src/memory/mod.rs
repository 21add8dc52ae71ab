//! Guest memory: every address space, and the frames behind them. The CPU, the syscalls and the
//! profiler all reach it through [`Memory`].
//!
//! A page gets its frame at first touch, and a private one is copied at the first write while it is
//! shared. The CPU caches what [`Memory::translate`] tells it, so each change that outdates an answer is
//! noted in [`Stale`].

mod access;
pub(crate) mod advice;
mod allowance;
mod atomics;
pub(crate) mod calls;
mod command_line;
mod copies;
mod file_cache;
mod frames;
mod frozen;
mod host_frames;
mod huge_pages;
mod inspection;
pub(crate) mod locking;
mod mapped_file;
mod mappings;
mod page_table;
mod paging;
pub(crate) mod remap;
pub(crate) mod remote;
mod residency;
pub(crate) mod segments;
mod shared;
mod space;
mod stale;
mod storage;
mod window;

use std::collections::BTreeMap;

pub(crate) use allowance::MemoryFile;
pub(crate) use copies::OpenCopy;
use file_cache::FileCache;
pub use frames::PageFrame;
use frames::PageFrames;
pub use frozen::FreezeCost;
use huge_pages::HugeAdvice;
pub use huge_pages::HugePages;
pub use mapped_file::MappedFile;
pub(crate) use mappings::{Label, Lock, Mapping, OnFork, Source};
pub use paging::{Grant, PageFault};
pub(crate) use residency::RangeResidency;
pub use residency::{MappingKind, NewMapping, PageChange};
pub use shared::Backing;
pub(crate) use shared::{FileUse, SharedPages};
use space::AddressSpace;
pub(crate) use space::{ADDRESS_LIMIT, Layout};
pub use stale::Stale;

use crate::Config;
use crate::abi::{Addr, Errno, PAGE_SIZE};

/// The memory that the guest is told it has.
pub(crate) const MEMORY_SIZE: u64 = 64 << 30;

/// Names an address space. An id is never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct SpaceId(u64);

impl From<SpaceId> for u64 {
    fn from(id: SpaceId) -> Self {
        id.0
    }
}

impl SpaceId {
    /// This space has no mappings, and is current when no process's space is.
    pub(crate) const EMPTY: Self = Self(0);

    /// Spaces are numbered from 1, in the order in which they are made.
    pub fn from_number(number: u64) -> Self {
        Self(number)
    }
}

/// All methods that take an address act on the current address space.
pub struct Memory {
    frames: PageFrames,
    /// The current space is kept out of the map, so that a page fault need not look it up.
    space: AddressSpace,
    other_spaces: BTreeMap<SpaceId, AddressSpace>,
    spaces_made: u64,
    copies_made: u64,
    /// How many [`Backing`]s have been given an id.
    backings_named: u64,
    /// For a space that several processes use, how many do beside the first.
    borrowers: BTreeMap<SpaceId, u32>,
    files: FileCache,
    /// The RLIMIT_AS of the process that runs, which binds the profiler's allocator too.
    address_space_limit: u64,
    huge_pages: HugePages,
    window_owner: Option<SpaceId>,
}

impl Memory {
    pub fn new() -> Result<Self, Errno> {
        Ok(Self {
            frames: PageFrames::new()?,
            space: AddressSpace::new(SpaceId::EMPTY),
            other_spaces: BTreeMap::new(),
            spaces_made: 0,
            copies_made: 0,
            backings_named: 0,
            borrowers: BTreeMap::new(),
            files: FileCache::default(),
            address_space_limit: u64::MAX,
            huge_pages: HugePages::Never,
            window_owner: None,
        })
    }

    /// The host memory that holds all code, and every other frame that is not in the window.
    pub fn arena(&self) -> (*mut u8, usize) {
        self.frames.storage.arena()
    }

    /// Gives the frames that are free back to the host.
    pub(crate) fn give_back_spare(&mut self) {
        self.frames.storage.give_back_spare();
    }

    /// The space whose pages go to their own addresses as it uses them.
    pub fn window_owner(&self) -> Option<SpaceId> {
        self.window_owner
    }

    /// Returns freed memory to the host, once there is enough to be worth it. Moving frames frees some too.
    pub fn trim(&mut self) {
        self.frames.trim();
    }

    pub fn take_window(&mut self) {
        self.window_owner = Some(self.space.id);
        self.frames.storage.release_pages();
    }

    /// About how many pages would have to move if the current space took the window, and the owner took it back.
    pub fn window_cost(&self) -> u64 {
        let owner = self.window_owner.map(|owner| self.space_with(owner));
        owner.into_iter().chain([&self.space]).map(|space| space.residency.private_pages).sum()
    }

    fn owns_window(&self) -> bool {
        self.window_owner == Some(self.space.id)
    }

    pub fn stale(&mut self) -> &mut Stale {
        &mut self.frames.stale
    }

    pub(crate) fn configure(&mut self, config: &Config) {
        if config.report_page_changes {
            self.frames.changes.start_recording();
        }
        if let Some(limit) = config.memory_limit {
            self.frames.allowance.lower_to(limit / PAGE_SIZE);
        }
    }

    pub(crate) fn set_address_space_limit(&mut self, bytes: u64) {
        self.address_space_limit = bytes;
    }

    /// Whether all processes together use more anonymous and shared memory than they may.
    #[inline]
    pub fn is_over_limit(&self) -> bool {
        self.frames.allowance.is_exceeded()
    }

    /// The bytes that count against the limit.
    pub(crate) fn charged_bytes(&self) -> u64 {
        self.frames.allowance.used() * PAGE_SIZE
    }

    pub(crate) fn most_charged_bytes(&self) -> u64 {
        self.frames.allowance.most_used() * PAGE_SIZE
    }

    pub fn current(&self) -> SpaceId {
        self.space.id
    }

    /// A space that exists, whether or not it is the current one.
    fn space_with(&self, id: SpaceId) -> &AddressSpace {
        self.other_spaces.get(&id).unwrap_or(&self.space)
    }

    fn space_ids(&self) -> Vec<SpaceId> {
        self.other_spaces.keys().copied().chain([self.current()]).collect()
    }

    pub(crate) fn switch_to(&mut self, id: SpaceId) {
        if let Some(next) = self.other_spaces.remove(&id) {
            let previous = std::mem::replace(&mut self.space, next);
            self.other_spaces.insert(previous.id, previous);
            self.frames.stale.current = id;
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
        let id = SpaceId::from_number(self.spaces_made);
        self.other_spaces.insert(id, AddressSpace::new(id));
        id
    }

    /// Notes that one more process uses the current space.
    pub(crate) fn share(&mut self) {
        *self.borrowers.entry(self.space.id).or_default() += 1;
    }

    /// Notes that a process has left a space, and says whether it was the last one.
    pub(crate) fn stop_sharing(&mut self, id: SpaceId) -> bool {
        let others = self.borrowers.remove(&id).unwrap_or(0);
        if others > 1 {
            self.borrowers.insert(id, others - 1);
        }
        others == 0
    }

    /// Frees a space and everything that only it holds.
    pub(crate) fn drop_space(&mut self, id: SpaceId) {
        self.within(id, |memory| {
            memory.thaw();
            memory.forget_instant();
            memory.unmap(Addr::NULL..ADDRESS_LIMIT);
        });
        if self.current() == id {
            self.switch_to(SpaceId::EMPTY);
        }
        self.other_spaces.remove(&id);
        self.window_owner.take_if(|owner| *owner == id);
        self.frames.stale.forget_space(id);
    }
}

#[cfg(test)]
mod tests;
