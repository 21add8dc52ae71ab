//! How much memory each process really uses, for the profiler and for the guest's own /proc.
//!
//! A page is *resident* when it is anonymous memory that the process has written, or shared memory that it has
//! touched. Private pages that it has only read, and those of files on disk, are not.

use std::ops::Range;

use super::page_table::Sharing;
use super::{Label, Mapping, Memory, PageFrame, SpaceId};
use crate::abi::{Addr, PAGE_SIZE};

/// The count of one address space's resident pages.
#[derive(Clone, Default)]
pub(super) struct Residency {
    pub private_pages: u64,
    shared_pages: u64,
    /// The highest count before a release. It is not kept up at page faults, which are hot.
    high_water: u64,
    /// The peak of the space that this one was forked from.
    inherited_peak: u64,
}

impl Residency {
    fn pages(&self) -> u64 {
        self.private_pages + self.shared_pages
    }

    fn own_peak(&self) -> u64 {
        self.high_water.max(self.pages())
    }

    fn peak(&self) -> u64 {
        self.own_peak().max(self.inherited_peak)
    }

    #[inline]
    pub fn add_private_page(&mut self) {
        self.private_pages += 1;
    }

    pub fn add_shared_page(&mut self) {
        self.shared_pages += 1;
    }

    pub fn remove_page(&mut self, sharing: Sharing) {
        self.high_water = self.own_peak();
        if sharing == Sharing::SharedMemory {
            self.shared_pages -= 1;
        } else {
            self.private_pages -= 1;
        }
    }

    /// Call on a child's copy, once it has dropped the pages that it does not inherit.
    pub fn start_own_peak(&mut self) {
        self.inherited_peak = self.peak();
        self.high_water = 0;
    }
}

/// The resident bytes in a range of addresses.
#[derive(Default)]
pub(crate) struct RangeResidency {
    pub total: u64,
    /// This much is mapped nowhere else.
    pub exclusive: u64,
    /// This much is private memory, though a parent or a child may still have the same frames.
    pub anonymous: u64,
    /// The sum of the anonymous pages, each divided among the mappings that have it.
    pub anonymous_share: f64,
    /// The same sum for shared memory.
    pub shared_memory_share: f64,
}

/// A change in the resident pages of a process, or in what they can come from.
#[derive(Clone, Copy)]
pub enum PageChange {
    Touched(Addr),
    Released(Addr),
    Moved {
        from: Addr,
        to: Addr,
    },
    Mapped(NewMapping),
    /// A child that has just been forked lacks these pages of its parent's, because of `MADV_DONTFORK`.
    Omitted {
        start: Addr,
        end: Addr,
    },
    /// A page has been given a frame that no process had resident: by its first touch, or by a copy on write.
    FrameTaken {
        page: Addr,
        frame: PageFrame,
    },
    /// Nothing holds such a frame any more. This is no change of any one space's.
    FrameFreed(PageFrame),
}

/// Pages that have just been mapped, and are not resident yet.
#[derive(Clone, Copy)]
pub struct NewMapping {
    pub start: Addr,
    pub end: Addr,
    pub kind: MappingKind,
    /// It takes the place of another mapping, as `MAP_FIXED` allows.
    pub replaces: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MappingKind {
    Anonymous,
    /// The memory that `brk` gives.
    Heap,
    /// The main stack, or memory that was asked for with `MAP_STACK`.
    Stack,
    /// A file's pages, of which only private copies become resident.
    File,
    SharedMemory,
}

impl MappingKind {
    pub(super) fn of(mapping: &Mapping) -> Self {
        match mapping.label {
            Label::Heap => Self::Heap,
            Label::Stack => Self::Stack,
            Label::None if mapping.is_shared_memory() => Self::SharedMemory,
            Label::None if mapping.source.is_some() => Self::File,
            Label::None => Self::Anonymous,
        }
    }
}

/// The changes that the profiler has not taken yet. None is kept unless it has asked for them.
#[derive(Default)]
pub(super) struct PageChanges {
    is_recording: bool,
    pending: Vec<(SpaceId, PageChange)>,
}

impl PageChanges {
    pub fn start_recording(&mut self) {
        self.is_recording = true;
    }

    #[inline]
    pub fn record(&mut self, space: SpaceId, change: PageChange) {
        if self.is_recording {
            self.pending.push((space, change));
        }
    }
}

impl Memory {
    /// How much of a space is resident now.
    pub fn resident_bytes(&self, id: SpaceId) -> u64 {
        self.space_with(id).residency.pages() * PAGE_SIZE
    }

    /// The frame that a space has at a page.
    pub fn frame_in(&self, id: SpaceId, page: Addr) -> Option<PageFrame> {
        let space = self.space_with(id);
        space.table.get(page).filter(|_| space.id == id).map(|entry| entry.frame)
    }

    /// Whether anything of the guest's still holds a frame.
    pub fn is_in_use(&self, frame: PageFrame) -> bool {
        self.frames.state(frame).references > 0
    }

    /// The part of [`Self::resident_bytes`] that is shared memory.
    pub(crate) fn resident_shared_bytes(&self, id: SpaceId) -> u64 {
        self.space_with(id).residency.shared_pages * PAGE_SIZE
    }

    /// The highest that [`Self::resident_bytes`] has been, for the profile. A forked space starts with its
    /// parent's peak, as its profile does.
    pub fn peak_resident_bytes(&self, id: SpaceId) -> u64 {
        self.space_with(id).residency.peak() * PAGE_SIZE
    }

    /// The most that has been resident at once in all processes together, with each frame counted once.
    pub fn tree_peak_resident_bytes(&self) -> u64 {
        self.frames.peak_resident() * PAGE_SIZE
    }

    /// Says that a mapping which has just been made is meant for a stack. Only the profiler can tell.
    pub(super) fn note_stack(&mut self, range: Range<Addr>) {
        let mapping =
            NewMapping { start: range.start, end: range.end, kind: MappingKind::Stack, replaces: true };
        self.frames.changes.record(self.space.id, PageChange::Mapped(mapping));
    }

    /// The peak in bytes that the guest is told, as `VmHWM` and `ru_maxrss`. It starts afresh at a fork.
    pub(crate) fn max_rss(&self, id: SpaceId) -> u64 {
        self.space_with(id).residency.own_peak() * PAGE_SIZE
    }

    pub(crate) fn residency_within(&self, range: Range<Addr>) -> RangeResidency {
        let mut residency = RangeResidency::default();
        for entry in self.space.table.entries_within(range).filter(|entry| entry.is_resident()) {
            let mut users = self.frames.state(entry.frame).references;
            if entry.sharing == Sharing::SharedMemory {
                // The shared pages hold one reference of their own.
                users = (users - 1).max(1);
                residency.shared_memory_share += PAGE_SIZE as f64 / f64::from(users);
            } else {
                residency.anonymous += PAGE_SIZE;
                residency.anonymous_share += PAGE_SIZE as f64 / f64::from(users);
            }
            residency.total += PAGE_SIZE;
            if users == 1 {
                residency.exclusive += PAGE_SIZE;
            }
        }
        residency
    }

    #[inline]
    pub fn has_page_changes(&self) -> bool {
        !self.frames.changes.pending.is_empty()
    }

    pub fn take_page_changes(&mut self) -> Vec<(SpaceId, PageChange)> {
        std::mem::take(&mut self.frames.changes.pending)
    }
}
