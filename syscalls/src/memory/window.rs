//! What each page of the window holds. `storage` moves frames into it and out of it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::LOWEST_ADDRESS;
use super::{ADDRESS_LIMIT, PageFrame};
use crate::abi::{Addr, PAGE_SIZE};
use crate::host::{Arena, WindowPage, WindowPart};

/// The window is reserved in parts of this many pages, which make one of the host's huge pages.
const PART_PAGES: usize = 512;
const PART_BYTES: u64 = PART_PAGES as u64 * PAGE_SIZE;
/// A part with so many frames is worth a huge page, and the next is likely to fill too.
const DENSE_PART: usize = PART_PAGES / 4 * 3;
/// The host allows a process about eight times as many mappings.
const MOST_STRETCHES: usize = 8192;
/// This many pages are kept after their frames have gone, in case the guest uses their addresses again.
const VACANT_LIMIT: usize = 4096;
/// There is room for this many copies. They only save time, and a file that is mapped twice would need one of each page.
const MOST_COPIES: usize = 8192;
/// A new frame is *strewn* if it lies apart, in a sparse part that has some frames but has had none for this many.
const STREWING_GAP: u64 = 16;
const STREWING_FRAMES: usize = 8;
/// After so many more strewn frames than others, the guest is filling a large table at random.
const MOST_STREWN: u32 = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tenant {
    Zeros,
    /// It has the bytes of a frame that has gone.
    Nobody,
    /// It has a copy of a frame that lies in the arena.
    Copy,
    Frame(PageFrame),
}

impl Tenant {
    fn is_frame(self) -> bool {
        matches!(self, Self::Frame(_))
    }
}

struct Part {
    memory: WindowPart,
    tenants: Box<[Tenant; PART_PAGES]>,
    frames: usize,
    is_huge: bool,
    /// The count of new frames when it last had one.
    filled_at: u64,
}

#[derive(Default)]
pub(super) struct Window {
    /// A part is `None` where the host has no room.
    parts: FxHashMap<u64, Option<Part>>,
    /// How many parts had no neighbour when they were made, or differ from it.
    stretches: usize,
    copies: FxHashSet<Addr>,
    /// The parts that have vacant pages, and about how many those are.
    vacated_parts: FxHashSet<u64>,
    vacated_pages: usize,
    new_frames: u64,
    strewn: u32,
}

fn part_number(page: Addr) -> u64 {
    page.0 / PART_BYTES
}

fn slot(page: Addr) -> usize {
    (page.0 / PAGE_SIZE) as usize % PART_PAGES
}

impl Part {
    /// A huge page also has memory for its pages of zeros, so a part that is no longer dense loses that too.
    fn give_back(&mut self, start: Addr, arena: &mut Arena) {
        let ends_huge_page = self.is_huge && self.frames < DENSE_PART / 2;
        if ends_huge_page {
            self.is_huge = false;
            self.memory.use_huge_pages(false);
        }
        let is_unused =
            |tenant: Tenant| tenant == Tenant::Nobody || (ends_huge_page && tenant == Tenant::Zeros);
        let mut page = start;
        for run in self.tenants.chunk_by_mut(|&first, &next| is_unused(first) == is_unused(next)) {
            let end = page + run.len() as u64 * PAGE_SIZE;
            if is_unused(run[0]) && self.memory.discard(page..end, arena) {
                run.fill(Tenant::Zeros);
            }
            page = end;
        }
    }
}

impl Window {
    fn part(&self, number: u64) -> Option<&Part> {
        self.parts.get(&number)?.as_ref()
    }

    fn new_part(&mut self, number: u64) -> Option<Part> {
        let neighbours = [number.wrapping_sub(1), number + 1].map(|neighbour| self.part(neighbour));
        let is_dense = neighbours.into_iter().flatten().any(|part| part.frames >= DENSE_PART);
        self.stretches += usize::from(!is_dense);
        if self.stretches > MOST_STRETCHES {
            return None;
        }
        let start = Addr(number * PART_BYTES);
        let memory = WindowPart::reserve(start.max(LOWEST_ADDRESS)..ADDRESS_LIMIT.min(start + PART_BYTES))?;
        memory.use_huge_pages(is_dense);
        let tenants = Box::new([Tenant::Zeros; PART_PAGES]);
        Some(Part { memory, tenants, frames: 0, is_huge: is_dense, filled_at: 0 })
    }

    fn is_strewn(&self, page: Addr) -> bool {
        self.part(part_number(page)).is_some_and(|part| {
            let mut neighbours = [page - PAGE_SIZE, page + PAGE_SIZE].into_iter();
            !part.is_huge
                && part.frames >= STREWING_FRAMES
                && self.new_frames - part.filled_at > STREWING_GAP
                && !neighbours.any(|neighbour| part.tenants[slot(neighbour)].is_frame())
        })
    }

    /// Whether a page is worth having here. Here a table that is filled at random would take a fault of the host's for each
    /// page, where the arena packs them into huge ones.
    pub fn suits(&self, page: Addr) -> bool {
        self.strewn <= MOST_STREWN || !self.is_strewn(page)
    }

    /// Call this for each of the owner's new frames, wherever it lies.
    pub fn note_new_frame(&mut self, page: Addr) {
        self.strewn = if self.is_strewn(page) {
            (self.strewn + 1).min(2 * MOST_STREWN)
        } else {
            self.strewn.saturating_sub(1)
        };
        self.new_frames += 1;
        if let Some(Some(part)) = self.parts.get_mut(&part_number(page)) {
            part.filled_at = self.new_frames;
        }
    }

    /// Gives a page to `tenant`, and returns it with the one that it had. It fails where there is no room.
    pub fn occupy(&mut self, page: Addr, tenant: Tenant) -> Option<(WindowPage, Tenant)> {
        if tenant == Tenant::Copy && self.copies.len() >= MOST_COPIES && !self.copies.contains(&page) {
            return None;
        }
        let number = part_number(page);
        if !self.parts.contains_key(&number) {
            let part = self.new_part(number);
            self.parts.insert(number, part);
        }
        let part = self.parts.get_mut(&number)?.as_mut()?;
        let place = part.memory.page(page)?;
        let earlier = std::mem::replace(&mut part.tenants[slot(page)], tenant);
        if tenant == Tenant::Copy {
            self.copies.insert(page);
        } else if earlier == Tenant::Copy {
            self.copies.remove(&page);
        }
        part.frames += usize::from(tenant.is_frame());
        part.frames -= usize::from(earlier.is_frame());
        if part.frames >= DENSE_PART && !std::mem::replace(&mut part.is_huge, true) {
            part.memory.join_into_huge_page();
        }
        Some((place, earlier))
    }

    pub fn vacate(&mut self, page: Addr) {
        self.occupy(page, Tenant::Nobody);
        self.vacated_parts.insert(part_number(page));
        self.vacated_pages += 1;
    }

    pub fn vacate_copy(&mut self, page: Addr) {
        if self.copies.contains(&page) {
            self.vacate(page);
        }
    }

    pub fn vacate_copies(&mut self) {
        for page in std::mem::take(&mut self.copies) {
            self.vacate(page);
        }
    }

    pub fn trim(&mut self, arena: &mut Arena) {
        if self.vacated_pages >= VACANT_LIMIT {
            self.give_back_vacant(arena);
        }
    }

    pub fn give_back_vacant(&mut self, arena: &mut Arena) {
        self.vacated_pages = 0;
        for number in self.vacated_parts.drain() {
            if let Some(Some(part)) = self.parts.get_mut(&number) {
                part.give_back(Addr(number * PART_BYTES), arena);
            }
        }
    }
}
