//! Hands out frames to page tables and shared pages, and counts their references. `storage` has their bytes.

use rustc_hash::FxHashMap;

use super::allowance::Allowance;
use super::residency::PageChanges;
use super::storage::Storage;
use super::{PageChange, SpaceId, Stale};
use crate::abi::{Addr, Errno};
use crate::host::HostPage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageFrame(pub(super) u32);

impl PageFrame {
    /// This frame stands for every anonymous page that was read but never written.
    pub(super) const ZERO: Self = Self(0);

    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Contents {
    /// It is our copy of a file's page.
    #[default]
    Copy,
    /// It holds anonymous memory, private or shared, and counts towards the limit.
    Anonymous,
    /// Its bytes lie in the host's mapping of a file; see `host_frames`.
    Host,
}

#[derive(Clone, Copy, Default)]
pub(super) struct FrameState {
    pub references: u32,
    /// How many frozen copies hold it. They keep its bytes, but the guest is not charged for it.
    pins: u32,
    /// The CPU may hold instructions decoded from it.
    pub code: bool,
    /// The CPU may be able to write to it without checking for such instructions.
    written: bool,
    pub contents: Contents,
    /// Some process has had it resident, and it has been held ever since.
    is_resident: bool,
}

pub(super) struct PageFrames {
    pub storage: Storage,
    states: Vec<FrameState>,
    pub host_pages: FxHashMap<PageFrame, HostPage>,
    unused: Vec<PageFrame>,
    /// A process that exceeds this is killed. The arena holds more, so that a syscall can finish.
    pub allowance: Allowance,
    pub stale: Stale,
    pub changes: PageChanges,
    /// How many frames are resident.
    resident: u64,
    peak_resident: u64,
}

impl PageFrames {
    pub fn new() -> Result<Self, Errno> {
        let storage = Storage::new()?;
        let capacity = storage.capacity() as u64;
        let zero_frame = FrameState { references: 1, ..FrameState::default() };
        Ok(Self {
            storage,
            states: vec![zero_frame],
            host_pages: FxHashMap::default(),
            unused: Vec::new(),
            allowance: Allowance::new(capacity / 8 * 7),
            stale: Stale::default(),
            changes: PageChanges::default(),
            resident: 0,
            peak_resident: 0,
        })
    }

    /// A frame with one reference and the bytes of `original`, unless the arena is full.
    fn create(&mut self, original: PageFrame, in_window: Option<Addr>) -> Option<PageFrame> {
        let frame = if let Some(frame) = self.unused.pop() {
            frame
        } else if self.states.len() < self.storage.capacity() {
            self.states.push(FrameState::default());
            PageFrame(self.states.len() as u32 - 1)
        } else {
            return None;
        };
        *self.state_mut(frame) = FrameState { references: 1, ..FrameState::default() };
        self.storage.create(frame, original, in_window, &mut self.stale);
        Some(frame)
    }

    fn destroy(&mut self, frame: PageFrame) {
        self.storage.destroy(frame);
        self.unused.push(frame);
    }

    /// A zeroed frame.
    pub fn allocate(&mut self) -> Option<PageFrame> {
        self.create(PageFrame::ZERO, None)
    }

    /// A zeroed frame that counts towards the limit.
    pub fn allocate_anonymous(&mut self) -> Option<PageFrame> {
        self.duplicate(PageFrame::ZERO, None)
    }

    fn charge(&mut self, frame: PageFrame) {
        self.state_mut(frame).contents = Contents::Anonymous;
        self.allowance.charge(1);
    }

    /// Makes a copy for a process to write to. `in_window` is its page if that process has the window.
    pub fn duplicate(&mut self, original: PageFrame, in_window: Option<Addr>) -> Option<PageFrame> {
        let copy = self.create(original, in_window)?;
        self.charge(copy);
        Some(copy)
    }

    pub fn retain(&mut self, frame: PageFrame) {
        // The zero frame is never freed, and would be the only one whose count could overflow.
        if frame != PageFrame::ZERO {
            self.state_mut(frame).references += 1;
        }
    }

    pub fn release(&mut self, frame: PageFrame) {
        if frame == PageFrame::ZERO {
            return;
        }
        self.state_mut(frame).references -= 1;
        if self.state(frame).references == 0 {
            if std::mem::take(&mut self.state_mut(frame).code) {
                self.stale.code.extend(self.storage.arena_offset(frame));
            }
            match self.state(frame).contents {
                Contents::Copy => {}
                Contents::Anonymous => self.allowance.refund(1),
                Contents::Host => self.leave_host(frame),
            }
            if std::mem::take(&mut self.state_mut(frame).is_resident) {
                self.resident -= 1;
                self.changes.record(SpaceId::EMPTY, PageChange::FrameFreed(frame));
            }
            if self.state(frame).pins == 0 {
                self.destroy(frame);
            }
        }
    }

    /// Lets go of a host frame's page. A frozen copy keeps the last bytes of it, or zeros if it is lost.
    #[cold]
    fn leave_host(&mut self, frame: PageFrame) {
        self.state_mut(frame).contents = Contents::Copy;
        if let Some(page) = self.host_pages.remove(&frame)
            && self.state(frame).pins > 0
            && page.read(0, self.storage.bytes_mut(frame)).is_err()
        {
            self.storage.bytes_mut(frame).fill(0);
        }
    }

    pub fn pin(&mut self, frame: PageFrame) {
        if frame != PageFrame::ZERO {
            self.state_mut(frame).pins += 1;
        }
    }

    pub fn unpin(&mut self, frame: PageFrame) {
        if frame == PageFrame::ZERO {
            return;
        }
        let state = self.state_mut(frame);
        state.pins -= 1;
        if state.pins == 0 && state.references == 0 {
            self.destroy(frame);
        }
    }

    /// Counts a frame that a space's page leads to, unless some page has done so before.
    pub fn mark_as_resident(&mut self, frame: PageFrame, space: SpaceId, page: Addr) {
        if !std::mem::replace(&mut self.state_mut(frame).is_resident, true) {
            self.resident += 1;
            self.peak_resident = self.peak_resident.max(self.resident);
            self.changes.record(space, PageChange::FrameTaken { page, frame });
        }
    }

    /// The most frames that have been resident at once.
    pub fn peak_resident(&self) -> u64 {
        self.peak_resident
    }

    /// Forgets any higher peak, which a throwaway copy's frames have made.
    pub fn restore_peak_resident(&mut self, peak: u64) {
        self.peak_resident = peak;
    }

    pub fn trim(&mut self) {
        self.storage.trim();
    }

    /// Whether only one page leads to the frame, which may then be written in place.
    pub fn is_exclusive(&self, frame: PageFrame) -> bool {
        let state = self.state(frame);
        frame != PageFrame::ZERO && state.references == 1 && state.pins == 0
    }

    pub fn state(&self, frame: PageFrame) -> FrameState {
        self.states[frame.0 as usize]
    }

    pub fn state_mut(&mut self, frame: PageFrame) -> &mut FrameState {
        &mut self.states[frame.0 as usize]
    }

    /// Call before the CPU may decode instructions from a frame.
    #[inline]
    pub fn mark_as_code(&mut self, frame: PageFrame) {
        let state = &mut self.states[frame.0 as usize];
        // Another mapping of the frame may still allow unchecked stores.
        self.stale.all_pages |= state.written && state.references > 1;
        state.code = true;
        state.written = false;
    }

    /// Call before the CPU may store into a frame without checking for instructions.
    #[inline]
    pub fn mark_as_written(&mut self, frame: PageFrame) {
        self.before_change(frame);
        self.state_mut(frame).written = true;
    }

    /// Call before changing a frame in a way that the CPU will not check.
    pub fn before_change(&mut self, frame: PageFrame) {
        self.storage.forget_copies(frame, &mut self.stale);
        if std::mem::take(&mut self.state_mut(frame).code) {
            self.stale.code.extend(self.storage.arena_offset(frame));
            // Any mapping of it must ask again before executing, so that we mark it again.
            self.stale.all_pages = true;
        }
    }

    /// Call before a page stops leading to `frame`, or changes its protection.
    pub fn forget_page(&mut self, page: Addr, frame: PageFrame) {
        if self.state(frame).code {
            self.stale.ways_to_code.extend(self.storage.arena_offset(frame));
        }
        self.stale.forget_page(page);
    }

    /// For a host frame this is only a copy.
    #[inline]
    pub fn bytes(&self, frame: PageFrame) -> &[u8] {
        self.storage.bytes(frame)
    }

    pub fn bytes_mut(&mut self, frame: PageFrame) -> &mut [u8] {
        self.before_change(frame);
        self.storage.bytes_mut(frame)
    }
}
