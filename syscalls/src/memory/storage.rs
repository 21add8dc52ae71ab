//! Where the bytes of each frame lie: in a slot of the arena, or in the *window*, at the guest's own address.
//!
//! One space owns the window, and the CPU reads and writes its pages there with no lookup. A frame moves in when that space
//! uses it, and out only when its place is needed or it may not stay. Other spaces reach it there through their TLBs.
//! A frame that cannot move in, such as code, is copied there for reading.

use std::ops::Range;

use super::window::{Tenant, Window};
use super::{PageFrame, Stale};
use crate::abi::{Addr, Errno, PAGE_SIZE};
use crate::host::{self, Arena, HostPage, LostPage, WindowPage};

const SIZE: usize = PAGE_SIZE as usize;
/// This many freed slots are kept for reuse before the host gets them back.
const SPARE_LIMIT: usize = 16384;
const SMALLEST_ARENA: usize = 16 << 20;
/// The size of the host's huge pages, which back the arena where they can.
const HUGE_PAGE_SIZE: u64 = 2 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Slot(u32);

impl Slot {
    fn range(self) -> Range<usize> {
        self.0 as usize * SIZE..(self.0 as usize + 1) * SIZE
    }
}

#[derive(Clone, Copy)]
enum Place {
    Arena(Slot),
    Window(WindowPage),
}

/// What the CPU may know of a frame, which it must forget when that moves.
#[derive(Clone, Copy, Default)]
struct Loans {
    /// The page for which it was last given the frame, or null.
    page: Addr,
    /// It may know the frame for other pages too.
    is_scattered: bool,
    has_copies: bool,
    stays_in_arena: bool,
}

/// How the CPU is about to use a frame.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    Data,
    /// The engine finds code by its place in the arena.
    Code,
    /// Stores may reach the frame by other ways than this page's data, so a copy would go out of date.
    Volatile,
}

pub(super) struct Storage {
    arena: Arena,
    window: Window,
    /// These two are indexed by frame.
    places: Vec<Place>,
    loans: Vec<Loans>,
    slots_used: u32,
    /// These slots are free, and still have their old contents.
    spare: Vec<Slot>,
    /// These slots are free, and hold zeros.
    clean: Vec<Slot>,
    /// Bytes pass through here, since two places cannot be borrowed at once.
    passage: Box<[u8; SIZE]>,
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

impl Storage {
    /// It starts with the frame of zeros.
    pub fn new() -> Result<Self, Errno> {
        Ok(Self {
            arena: reserve_arena()?,
            window: Window::default(),
            places: vec![Place::Arena(Slot(0))],
            loans: vec![Loans::default()],
            slots_used: 1,
            spare: Vec::new(),
            clean: Vec::new(),
            passage: Box::new([0; SIZE]),
        })
    }

    pub fn arena(&self) -> (*mut u8, usize) {
        (self.arena.as_ptr(), self.arena.len())
    }

    /// With no more frames than this, each can always have a slot.
    pub fn capacity(&self) -> usize {
        self.arena.len() / SIZE
    }

    /// A spare slot comes first, with its old contents.
    fn take_slot(&mut self) -> Slot {
        self.spare.pop().or_else(|| self.clean.pop()).unwrap_or_else(|| {
            self.slots_used += 1;
            Slot(self.slots_used - 1)
        })
    }

    fn begin(&mut self, frame: PageFrame, place: Place, loans: Loans) {
        let count = self.places.len().max(frame.index() + 1);
        self.places.resize(count, place);
        self.loans.resize(count, loans);
        self.places[frame.index()] = place;
        self.loans[frame.index()] = loans;
    }

    /// Gives a new frame the bytes of `original`. `page` is its address if it is for the window's owner.
    pub fn create(&mut self, frame: PageFrame, original: PageFrame, page: Option<Addr>, stale: &mut Stale) {
        let mut loans = Loans::default();
        if let Some(page) = page {
            loans.stays_in_arena = !self.window.suits(page);
            self.window.note_new_frame(page);
            if !loans.stays_in_arena
                && let Some(place) = self.fill_window(page, Tenant::Frame(frame), original, stale)
            {
                return self.begin(frame, Place::Window(place), Loans { page, ..loans });
            }
        }
        let is_clean = self.spare.is_empty();
        let place = Place::Arena(self.take_slot());
        self.begin(frame, place, loans);
        if original != PageFrame::ZERO || !is_clean {
            self.copy_page(original, place);
        }
    }

    pub fn destroy(&mut self, frame: PageFrame) {
        self.leave(self.places[frame.index()]);
    }

    fn leave(&mut self, place: Place) {
        match place {
            Place::Arena(slot) => self.spare.push(slot),
            Place::Window(page) => self.window.vacate(page.address()),
        }
    }

    fn copy_page(&mut self, frame: PageFrame, to: Place) {
        if frame == PageFrame::ZERO {
            self.bytes_at_mut(to).fill(0);
        } else {
            self.copy_between(self.places[frame.index()], 0..SIZE, to, 0);
        }
    }

    fn copy_between(&mut self, from: Place, bytes: Range<usize>, to: Place, at: usize) {
        let passage = &mut self.passage[..bytes.len()];
        passage.copy_from_slice(&bytes_at(from, &self.arena)[bytes]);
        bytes_at_mut(to, &mut self.arena)[at..at + passage.len()].copy_from_slice(passage);
    }

    pub fn copy(&mut self, from: PageFrame, bytes: Range<usize>, to: PageFrame, at: usize) {
        self.copy_between(self.places[from.index()], bytes, self.places[to.index()], at);
    }

    /// Gives a page of the window to `tenant`, with the bytes of `frame`.
    fn fill_window(
        &mut self,
        page: Addr,
        tenant: Tenant,
        frame: PageFrame,
        stale: &mut Stale,
    ) -> Option<WindowPage> {
        let (place, earlier) = self.window.occupy(page, tenant)?;
        if let Tenant::Frame(earlier) = earlier {
            self.move_to_arena(earlier, stale);
        }
        let has_the_bytes =
            earlier == if frame == PageFrame::ZERO { Tenant::Zeros } else { Tenant::Frame(frame) };
        if !has_the_bytes {
            self.copy_page(frame, Place::Window(place));
        }
        Some(place)
    }

    /// Its caller sees to the page of the window.
    fn move_to_arena(&mut self, frame: PageFrame, stale: &mut Stale) {
        let place = Place::Arena(self.take_slot());
        self.copy_page(frame, place);
        self.places[frame.index()] = place;
        stale.forget_page_everywhere(self.loans[frame.index()].page);
    }

    pub fn keep_out_of_window(&mut self, frame: PageFrame, stale: &mut Stale) {
        if let Place::Window(page) = self.places[frame.index()] {
            self.move_to_arena(frame, stale);
            self.window.vacate(page.address());
        }
    }

    /// Readies a frame for the CPU to use at `page`, and says whether its bytes are at that very address.
    ///
    /// `is_alone` says that no other page leads to it, and `is_owner` that the page's space has the window.
    pub fn lend(
        &mut self,
        frame: PageFrame,
        page: Addr,
        usage: Use,
        is_alone: bool,
        is_owner: bool,
        stale: &mut Stale,
    ) -> bool {
        if frame == PageFrame::ZERO {
            return is_owner
                && self.window.suits(page)
                && self.fill_window(page, Tenant::Zeros, frame, stale).is_some();
        }
        if usage == Use::Volatile {
            self.forget_copies(frame, stale);
        }
        let loans = &mut self.loans[frame.index()];
        let earlier_page = loans.page;
        loans.is_scattered = !is_alone && (loans.is_scattered || ![Addr::NULL, page].contains(&earlier_page));
        loans.stays_in_arena |= usage == Use::Volatile;
        let may_use_window = is_owner && !loans.stays_in_arena;
        let may_lie_in_window = usage == Use::Data && !loans.is_scattered && !loans.stays_in_arena;
        if !may_lie_in_window || earlier_page != page {
            self.keep_out_of_window(frame, stale);
        }
        self.loans[frame.index()].page = page;

        let old_place = self.places[frame.index()];
        if !may_use_window || matches!(old_place, Place::Window(_)) {
            return may_use_window;
        }
        let tenant = if may_lie_in_window { Tenant::Frame(frame) } else { Tenant::Copy };
        let Some(place) = self.fill_window(page, tenant, frame, stale) else { return false };
        if may_lie_in_window {
            self.places[frame.index()] = Place::Window(place);
            self.leave(old_place);
            stale.forget_page_everywhere(earlier_page);
        } else {
            self.loans[frame.index()].has_copies = true;
        }
        true
    }

    /// Call before a frame changes.
    #[inline]
    pub fn forget_copies(&mut self, frame: PageFrame, stale: &mut Stale) {
        stale.all_pages |= std::mem::take(&mut self.loans[frame.index()].has_copies);
    }

    /// The window's owner no longer has `page`.
    pub fn release_page(&mut self, page: Addr) {
        self.window.vacate_copy(page);
    }

    /// The window has a new owner.
    pub fn release_pages(&mut self) {
        self.window.vacate_copies();
    }

    /// Returns freed memory to the host, once there is enough to be worth it.
    pub fn trim(&mut self) {
        self.window.trim(&mut self.arena);
        if self.spare.len() >= SPARE_LIMIT {
            self.give_back_spare();
        }
    }

    pub fn give_back_spare(&mut self) {
        self.window.give_back_vacant(&mut self.arena);
        self.spare.sort_unstable();
        for run in self.spare.chunk_by(|first, next| first.0 + 1 == next.0) {
            self.arena.discard(run[0].range().start..run[run.len() - 1].range().end);
        }
        // The slots are stacked in reverse, so that they are handed out upwards again.
        self.clean.extend(self.spare.drain(..).rev());
    }

    /// Code and host frames always lie in the arena.
    pub fn arena_offset(&self, frame: PageFrame) -> Option<u64> {
        if let Place::Arena(slot) = self.places[frame.index()] {
            Some(slot.range().start as u64)
        } else {
            None
        }
    }

    pub fn pointer(&self, frame: PageFrame) -> *mut u8 {
        match self.places[frame.index()] {
            Place::Arena(slot) => self.arena.as_ptr().wrapping_add(slot.range().start),
            Place::Window(page) => page.as_ptr(),
        }
    }

    /// Copies some of a host frame's bytes to its place in the arena.
    #[cold]
    pub fn copy_from_host(
        &self,
        page: &HostPage,
        frame: PageFrame,
        bytes: Range<usize>,
    ) -> Result<(), LostPage> {
        let start = self.arena_offset(frame).ok_or(LostPage)? as usize;
        self.arena.refresh(start + bytes.start..start + bytes.end, page)
    }

    #[inline]
    pub fn bytes(&self, frame: PageFrame) -> &[u8] {
        bytes_at(self.places[frame.index()], &self.arena)
    }

    #[inline]
    pub fn bytes_mut(&mut self, frame: PageFrame) -> &mut [u8] {
        self.bytes_at_mut(self.places[frame.index()])
    }

    fn bytes_at_mut(&mut self, place: Place) -> &mut [u8] {
        bytes_at_mut(place, &mut self.arena)
    }
}

#[inline]
fn bytes_at(place: Place, arena: &Arena) -> &[u8] {
    match place {
        Place::Arena(slot) => arena.bytes(slot.range()),
        Place::Window(page) => page.bytes(arena),
    }
}

#[inline]
fn bytes_at_mut(place: Place, arena: &mut Arena) -> &mut [u8] {
    match place {
        Place::Arena(slot) => arena.bytes_mut(slot.range()),
        Place::Window(page) => page.bytes_mut(arena),
    }
}
