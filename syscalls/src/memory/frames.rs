//! Hands out the 4 KiB pieces of the arena to page tables and shared pages, and counts their references.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::allowance::Allowance;
use super::residency::PageChanges;
use super::{PageChange, SpaceId, Stale};
use crate::abi::{Addr, Errno, PAGE_SIZE};
use crate::host::{self, Arena, HostPage, LostPage};

const SIZE: usize = PAGE_SIZE as usize;
/// This many freed frames are kept for reuse before the host gets them back.
const SPARE_LIMIT: usize = 16384;
const SMALLEST_ARENA: usize = 16 << 20;
/// The size of the host's huge pages, which back the arena where they can.
const HUGE_PAGE_SIZE: u64 = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageFrame(pub(super) u32);

impl PageFrame {
    /// This frame stands for every anonymous page that was read but never written.
    pub(super) const ZERO: Self = Self(0);

    /// Where the frame starts in the arena.
    pub fn offset(self) -> u64 {
        u64::from(self.0) * PAGE_SIZE
    }

    fn range(self) -> Range<usize> {
        self.offset() as usize..self.offset() as usize + SIZE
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
    arena: Arena,
    states: Vec<FrameState>,
    pub host_pages: FxHashMap<PageFrame, HostPage>,
    /// These frames are free, and still have their old contents.
    spare: Vec<PageFrame>,
    /// These frames are free, and hold zeros.
    clean: Vec<PageFrame>,
    /// A process that exceeds this is killed. The arena holds more, so that a syscall can finish.
    pub allowance: Allowance,
    pub stale: Stale,
    pub changes: PageChanges,
    /// How many frames are resident.
    resident: u64,
    peak_resident: u64,
}

/// Reserves as large an arena as the host could fill, or else as it allows.
fn reserve_arena() -> Result<Arena, Errno> {
    // Twice the host's memory leaves room for its swap.
    let mut wanted = (2 * host::physical_memory()).clamp(4 << 30, 1 << 43).next_power_of_two();
    if let Some(limit) = host::address_space_limit() {
        // Under `ulimit -v`, the profiler and the engine need the other half.
        wanted = wanted.min(limit / 2 / HUGE_PAGE_SIZE * HUGE_PAGE_SIZE);
    }
    let mut size = wanted as usize;
    loop {
        match Arena::reserve(size) {
            Err(_) if size > SMALLEST_ARENA => size /= 2,
            result => return result,
        }
    }
}

impl PageFrames {
    pub fn new() -> Result<Self, Errno> {
        let arena = reserve_arena()?;
        let capacity = (arena.len() / SIZE) as u64;
        let zero_frame = FrameState { references: 1, ..FrameState::default() };
        Ok(Self {
            arena,
            states: vec![zero_frame],
            host_pages: FxHashMap::default(),
            spare: Vec::new(),
            clean: Vec::new(),
            allowance: Allowance::new(capacity / 8 * 7),
            stale: Stale::default(),
            changes: PageChanges::default(),
            resident: 0,
            peak_resident: 0,
        })
    }

    pub fn arena(&self) -> (*mut u8, usize) {
        (self.arena.as_ptr(), self.arena.len())
    }

    /// A zeroed frame with one reference, unless the arena is full.
    pub fn allocate(&mut self) -> Option<PageFrame> {
        if let Some(frame) = self.spare.last() {
            self.arena.bytes_mut(frame.range()).fill(0);
        }
        self.allocate_uncleared()
    }

    /// A spare frame comes first, with its old contents.
    pub fn allocate_uncleared(&mut self) -> Option<PageFrame> {
        let frame = if let Some(frame) = self.spare.pop().or_else(|| self.clean.pop()) {
            frame
        } else if self.states.len() < self.arena.len() / SIZE {
            self.states.push(FrameState::default());
            PageFrame(self.states.len() as u32 - 1)
        } else {
            return None;
        };
        *self.state_mut(frame) = FrameState { references: 1, ..FrameState::default() };
        Some(frame)
    }

    /// A zeroed frame that counts towards the limit.
    pub fn allocate_anonymous(&mut self) -> Option<PageFrame> {
        let frame = self.allocate()?;
        self.charge(frame);
        Some(frame)
    }

    fn charge(&mut self, frame: PageFrame) {
        self.state_mut(frame).contents = Contents::Anonymous;
        self.allowance.charge(1);
    }

    /// Makes a copy for a process to write to.
    pub fn duplicate(&mut self, original: PageFrame) -> Option<PageFrame> {
        if original == PageFrame::ZERO {
            return self.allocate_anonymous();
        }
        let copy = self.allocate_uncleared()?;
        self.charge(copy);
        self.copy(original, 0..SIZE, copy, 0);
        Some(copy)
    }

    pub fn copy(&mut self, from: PageFrame, bytes: Range<usize>, to: PageFrame, at: usize) {
        let start = from.offset() as usize;
        let source = start + bytes.start..start + bytes.end;
        let whole_arena = self.arena.bytes_mut(0..self.arena.len());
        whole_arena.copy_within(source, to.offset() as usize + at);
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
                self.stale.code.push(frame);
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
                self.spare.push(frame);
            }
        }
    }

    /// Lets go of a host frame's page. A frozen copy keeps the last bytes of it, or zeros if it is lost.
    #[cold]
    fn leave_host(&mut self, frame: PageFrame) {
        self.state_mut(frame).contents = Contents::Copy;
        if let Some(page) = self.host_pages.remove(&frame)
            && self.state(frame).pins > 0
            && page.read(0, self.arena.bytes_mut(frame.range())).is_err()
        {
            self.arena.bytes_mut(frame.range()).fill(0);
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
            self.spare.push(frame);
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

    /// Returns freed frames to the host, once there are enough to be worth it.
    pub fn trim(&mut self) {
        if self.spare.len() >= SPARE_LIMIT {
            self.give_back_spare();
        }
    }

    pub fn give_back_spare(&mut self) {
        self.spare.sort_unstable();
        for run in self.spare.chunk_by(|first, next| first.0 + 1 == next.0) {
            self.arena.discard(run[0].range().start..run[run.len() - 1].range().end);
        }
        // The frames are stacked in reverse, so that they are handed out upwards again.
        self.clean.extend(self.spare.drain(..).rev());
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
        self.forget_code(frame);
        self.state_mut(frame).written = true;
    }

    /// Call before changing a frame in a way that the CPU will not check.
    pub fn forget_code(&mut self, frame: PageFrame) {
        if std::mem::take(&mut self.state_mut(frame).code) {
            self.stale.code.push(frame);
            // Any mapping of it must ask again before executing, so that we mark it again.
            self.stale.all_pages = true;
        }
    }

    /// Call before a page stops leading to `frame`, or changes its protection.
    pub fn forget_page(&mut self, page: Addr, frame: PageFrame) {
        self.stale.code_has_moved |= self.state(frame).code;
        self.stale.forget_page(page);
    }

    /// Copies some of a host frame's bytes to its place in the arena.
    #[cold]
    pub fn copy_from_host(
        &self,
        page: &HostPage,
        frame: PageFrame,
        bytes: Range<usize>,
    ) -> Result<(), LostPage> {
        let start = frame.offset() as usize;
        self.arena.refresh(start + bytes.start..start + bytes.end, page)
    }

    /// The frame's place in the arena, which for a host frame is only a copy.
    pub fn bytes(&self, frame: PageFrame) -> &[u8] {
        self.arena.bytes(frame.range())
    }

    pub fn bytes_mut(&mut self, frame: PageFrame) -> &mut [u8] {
        self.forget_code(frame);
        self.arena.bytes_mut(frame.range())
    }
}
