//! How much memory each process really uses, for the profiler and for the guest's own /proc.
//!
//! A page is *resident* when it is anonymous memory that the process has written. Pages that it has only
//! read, and those of files, are not.

use std::ops::Range;

use super::{Memory, SpaceId};
use crate::abi::{Addr, PAGE_SIZE};

/// The count of one address space's resident pages.
#[derive(Clone, Default)]
pub(super) struct Residency {
    pages: u64,
    peak_pages: u64,
}

impl Residency {
    #[inline]
    pub fn add_page(&mut self) {
        self.pages += 1;
        self.peak_pages = self.peak_pages.max(self.pages);
    }

    pub fn remove_page(&mut self) {
        self.pages -= 1;
    }
}

/// The resident bytes in a range of addresses.
#[derive(Default)]
pub(crate) struct RangeResidency {
    /// No other process has these.
    pub private: u64,
    /// A parent or a child still has these too.
    pub shared: u64,
}

/// A change in the resident pages of a process.
#[derive(Clone, Copy)]
pub enum PageChange {
    Touched(Addr),
    Released(Addr),
    Moved { from: Addr, to: Addr },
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
        self.space_with(id).residency.pages * PAGE_SIZE
    }

    /// The highest that [`Self::resident_bytes`] has been. A forked space starts with its parent's peak.
    pub fn peak_resident_bytes(&self, id: SpaceId) -> u64 {
        self.space_with(id).residency.peak_pages * PAGE_SIZE
    }

    pub(crate) fn residency_within(&self, range: Range<Addr>) -> RangeResidency {
        let mut residency = RangeResidency::default();
        for entry in self.space.table.entries_within(range).filter(|entry| entry.is_resident()) {
            if self.frames.is_exclusive(entry.frame) {
                residency.private += PAGE_SIZE;
            } else {
                residency.shared += PAGE_SIZE;
            }
        }
        residency
    }

    #[inline]
    pub fn has_page_changes(&self) -> bool {
        !self.changes.pending.is_empty()
    }

    pub fn take_page_changes(&mut self) -> Vec<(SpaceId, PageChange)> {
        std::mem::take(&mut self.changes.pending)
    }
}
