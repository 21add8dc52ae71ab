//! Throwaway copies of an address space, in which the profiler tries things out. `trial` is the kernel's side of them.
//!
//! A copy has the private memory of the present, or of an earlier instant that the profiler has kept. It has no shared
//! memory, and while it exists nothing is charged or reported, so no guest can tell that it did.

use std::ops::Range;
use std::rc::Rc;

use super::allowance::Allowance;
use super::frozen::FrozenPages;
use super::page_table::Sharing;
use super::residency::PageChanges;
use super::{AddressSpace, Mapping, Memory, SpaceId};
use crate::abi::{Addr, Context};

/// The ids of copies count up from here, so that they take none from processes.
const FIRST_COPY_ID: u64 = 1 << 62;

/// A process as it once was. A forked space shares its parent's.
#[derive(Clone, Default)]
pub(super) struct KeptInstant {
    pub pages: FrozenPages,
    /// Files' mappings are left out, since keeping them would keep the files open.
    anonymous: Rc<[(Range<Addr>, Mapping)]>,
    heap_end: Addr,
    /// The thread pointer of the thread that was running.
    thread_pointer: Addr,
    /// The kernel fills these in when that thread's turn ends.
    other_threads: Option<Rc<[Context]>>,
}

/// What must be put back when a copy goes.
pub(crate) struct OpenCopy {
    original: SpaceId,
    allowance: Allowance,
    changes: PageChanges,
    peak_resident: u64,
}

impl Memory {
    /// Keeps the present for a later trial, in place of any earlier instant. The running thread has `thread_pointer`.
    pub fn keep_instant(&mut self, thread_pointer: Addr) {
        let earlier = self.space.kept.take().unwrap_or_default();
        let (pages, _) = self.catch_up(earlier.pages);
        let anonymous = self.anonymous_mappings();
        let heap_end = self.space.layout.heap_end;
        self.space.kept =
            Some(KeptInstant { pages, anonymous, heap_end, thread_pointer, other_threads: None });
    }

    pub fn forget_instant(&mut self) {
        if let Some(kept) = self.space.kept.take() {
            kept.pages.release(&mut self.frames);
        }
    }

    fn anonymous_mappings(&self) -> Rc<[(Range<Addr>, Mapping)]> {
        let anonymous = self.mappings().filter(|(_, mapping)| mapping.source.is_none());
        anonymous.map(|(range, mapping)| (range, mapping.clone())).collect()
    }

    #[inline]
    pub(crate) fn kept_instant_lacks_threads(&self) -> bool {
        self.space.kept.as_ref().is_some_and(|kept| kept.other_threads.is_none())
    }

    pub(crate) fn keep_threads(&mut self, others: Vec<Context>) {
        if let Some(kept) = &mut self.space.kept {
            kept.other_threads = Some(others.into());
        }
    }

    /// The pointer of the thread that ran at the kept instant, and the registers of the others.
    pub(crate) fn kept_threads(&self) -> Option<(Addr, Vec<Context>)> {
        let kept = self.space.kept.as_ref()?;
        Some((kept.thread_pointer, kept.other_threads.as_deref().unwrap_or_default().to_vec()))
    }

    /// Makes a copy of the present the current space, until [`Self::close_copy`].
    pub(crate) fn open_copy_of_present(&mut self) -> OpenCopy {
        let pages = FrozenPages::unpinned(&self.space.table);
        let heap_end = self.space.layout.heap_end;
        self.open_copy(&KeptInstant {
            pages,
            anonymous: self.anonymous_mappings(),
            heap_end,
            ..KeptInstant::default()
        })
    }

    pub(crate) fn open_copy_of_kept(&mut self) -> Option<OpenCopy> {
        let kept = self.space.kept.clone()?;
        Some(self.open_copy(&kept))
    }

    fn open_copy(&mut self, instant: &KeptInstant) -> OpenCopy {
        let id = SpaceId::from_number(FIRST_COPY_ID + self.copies_made);
        self.copies_made += 1;
        let mut copy = AddressSpace::new(id);
        copy.layout.heap_end = instant.heap_end;
        let files = self.mappings().filter(|(_, mapping)| {
            mapping.source.as_ref().is_some_and(|source| !source.shared && !source.pages.is_in_memory())
        });
        let anonymous = instant.anonymous.iter().map(|(range, mapping)| (range.clone(), mapping));
        for (range, mapping) in anonymous.chain(files) {
            if copy.mappings.is_free(range.clone()) {
                copy.mappings.insert(range, mapping.clone());
            }
        }
        for (page, entry) in instant.pages.table().pages() {
            if entry.sharing == Sharing::Anonymous && entry.is_resident() {
                self.frames.retain(entry.frame);
                copy.table.set(page, entry);
                copy.residency.add_private_page();
            }
        }
        let open = OpenCopy {
            original: self.current(),
            allowance: std::mem::replace(&mut self.frames.allowance, Allowance::new(u64::MAX)),
            changes: std::mem::take(&mut self.frames.changes),
            peak_resident: self.frames.peak_resident(),
        };
        self.other_spaces.insert(id, copy);
        self.switch_to(id);
        open
    }

    pub(crate) fn close_copy(&mut self, open: OpenCopy) {
        self.drop_space(self.current());
        self.switch_to(open.original);
        self.frames.allowance = open.allowance;
        self.frames.changes = open.changes;
        self.frames.restore_peak_resident(open.peak_resident);
    }
}
