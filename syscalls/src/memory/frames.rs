//! Page frames: the 4 KiB pieces of the arena, counted by reference.

use std::ops::Range;

use super::Stale;
use crate::abi::{Addr, Errno, PAGE_SIZE};
use crate::host::{self, Arena};

const SIZE: usize = PAGE_SIZE as usize;
/// Freed frames kept for reuse before the host gets them back.
const SPARE_LIMIT: usize = 16384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PageFrame(pub(super) u32);

impl PageFrame {
    /// Stands for every anonymous page that was read but never written.
    pub(super) const ZERO: Self = Self(0);

    /// Where the frame starts in the arena.
    pub fn offset(self) -> u64 {
        u64::from(self.0) * PAGE_SIZE
    }

    fn range(self) -> Range<usize> {
        self.offset() as usize..self.offset() as usize + SIZE
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct FrameState {
    pub references: u32,
    /// The CPU may hold instructions decoded from it.
    pub code: bool,
    /// The CPU may be able to write to it without checking for such instructions.
    pub written: bool,
    /// It holds a process's own data, and counts towards the limit.
    is_anonymous: bool,
}

pub(super) struct PageFrames {
    arena: Arena,
    states: Vec<FrameState>,
    /// Free, with old contents.
    spare: Vec<PageFrame>,
    /// Free and zero.
    clean: Vec<PageFrame>,
    anonymous: u64,
    /// Reaching it kills a process. It lies below the arena's end, so that the syscall under way can finish.
    most_anonymous: u64,
    pub stale: Stale,
}

impl PageFrames {
    pub fn new() -> Result<Self, Errno> {
        // Room for swap too. Under `ulimit -v`, the profiler and the engine need the other half.
        let wanted = (2 * host::physical_memory()).clamp(4 << 30, 1 << 43).next_power_of_two();
        let mut size =
            host::address_space_limit().map_or(wanted, |limit| wanted.min(limit >> 22 << 21)) as usize;
        let arena = loop {
            match Arena::reserve(size) {
                Err(_) if size > 16 << 20 => size /= 2,
                result => break result?,
            }
        };
        let zero = FrameState { references: 1, ..FrameState::default() };
        let (spare, clean, stale) = Default::default();
        let most_anonymous = (arena.len() / SIZE / 8 * 7) as u64;
        Ok(Self { arena, states: vec![zero], spare, clean, anonymous: 0, most_anonymous, stale })
    }

    pub fn lower_limit(&mut self, bytes: u64) {
        self.most_anonymous = self.most_anonymous.min(bytes / PAGE_SIZE);
    }

    pub fn is_over_limit(&self) -> bool {
        self.anonymous > self.most_anonymous
    }

    pub fn abandon(&mut self) {
        self.arena.release();
    }

    pub fn arena(&self) -> (*mut u8, usize) {
        (self.arena.as_ptr(), self.arena.len())
    }

    /// A zeroed frame with one reference, unless the arena is full.
    pub fn allocate(&mut self) -> Option<PageFrame> {
        let frame = if let Some(frame) = self.spare.pop() {
            self.arena.bytes_mut(frame.range()).fill(0);
            frame
        } else if let Some(frame) = self.clean.pop() {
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

    /// A copy for a process to write to.
    pub fn duplicate(&mut self, original: PageFrame) -> Option<PageFrame> {
        let copy = self.allocate()?;
        self.state_mut(copy).is_anonymous = true;
        self.anonymous += 1;
        if original != PageFrame::ZERO {
            self.copy(original, 0..SIZE, copy, 0);
        }
        Some(copy)
    }

    pub fn copy(&mut self, from: PageFrame, bytes: Range<usize>, to: PageFrame, at: usize) {
        let (start, all) = (from.offset() as usize, 0..self.arena.len());
        let source = start + bytes.start..start + bytes.end;
        self.arena.bytes_mut(all).copy_within(source, to.offset() as usize + at);
    }

    pub fn retain(&mut self, frame: PageFrame) -> PageFrame {
        // The zero frame is never freed, and would be the only one whose count could overflow.
        self.state_mut(frame).references += u32::from(frame != PageFrame::ZERO);
        frame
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
            self.anonymous -= u64::from(self.state(frame).is_anonymous);
            self.spare.push(frame);
        }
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
        // Reversed, so that they are handed out upwards again.
        self.clean.extend(self.spare.drain(..).rev());
    }

    pub fn is_exclusive(&self, frame: PageFrame) -> bool {
        frame != PageFrame::ZERO && self.state(frame).references == 1
    }

    pub fn state(&self, frame: PageFrame) -> FrameState {
        self.states[frame.0 as usize]
    }

    pub fn state_mut(&mut self, frame: PageFrame) -> &mut FrameState {
        &mut self.states[frame.0 as usize]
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
        // Beyond this many pages it is cheaper to forget them all.
        const MOST_PAGES: usize = 512;
        self.stale.code_pages |= self.state(frame).code;
        self.stale.all_pages |= self.stale.pages.len() == MOST_PAGES;
        if !self.stale.all_pages {
            self.stale.pages.push(page);
        }
    }

    pub fn bytes(&self, frame: PageFrame) -> &[u8] {
        self.arena.bytes(frame.range())
    }

    pub fn bytes_mut(&mut self, frame: PageFrame) -> &mut [u8] {
        self.forget_code(frame);
        self.arena.bytes_mut(frame.range())
    }
}
