//! What each page of the window holds. `storage` moves frames into it and out of it.

use rustc_hash::FxHashMap;

use super::calls::LOWEST_ADDRESS;
use super::{ADDRESS_LIMIT, PageFrame};
use crate::abi::{Addr, PAGE_SIZE};
use crate::host::{WindowPage, WindowPart};

/// The window is reserved in parts of this many pages, which make one of the host's huge pages.
const PART_PAGES: usize = 512;
const PART_BYTES: u64 = PART_PAGES as u64 * PAGE_SIZE;
/// A part with so many frames is worth a huge page, and the next is likely to fill too.
const DENSE_PART: usize = PART_PAGES / 4 * 3;
/// The host allows a process about eight times as many mappings.
const MOST_STRETCHES: usize = 8192;
/// This many pages are kept after their frames have gone, in case the guest uses their addresses again.
const VACANT_LIMIT: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tenant {
    Zeros,
    /// It has the bytes of a frame that has gone.
    Nobody,
    /// It has a copy of a frame that lies in the arena.
    Copy,
    Frame(PageFrame),
}

struct Part {
    memory: WindowPart,
    tenants: Box<[Tenant; PART_PAGES]>,
    frames: usize,
    is_huge: bool,
}

#[derive(Default)]
pub(super) struct Window {
    /// A part is `None` where the host has no room.
    parts: FxHashMap<u64, Option<Part>>,
    /// How many parts had no neighbour when they were made, or differ from it.
    stretches: usize,
    vacated: Vec<Addr>,
}

fn slot(page: Addr) -> usize {
    (page.0 / PAGE_SIZE) as usize % PART_PAGES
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
        Some(Part { memory, tenants: Box::new([Tenant::Zeros; PART_PAGES]), frames: 0, is_huge: is_dense })
    }

    /// Gives a page to `tenant`, and returns it with the one that it had. It fails where the host has no room.
    pub fn occupy(&mut self, page: Addr, tenant: Tenant) -> Option<(WindowPage, Tenant)> {
        let number = page.0 / PART_BYTES;
        if !self.parts.contains_key(&number) {
            let part = self.new_part(number);
            self.parts.insert(number, part);
        }
        let part = self.parts.get_mut(&number)?.as_mut()?;
        let place = part.memory.page(page)?;
        let earlier = std::mem::replace(&mut part.tenants[slot(page)], tenant);
        part.frames += usize::from(matches!(tenant, Tenant::Frame(_)));
        part.frames -= usize::from(matches!(earlier, Tenant::Frame(_)));
        if part.frames >= DENSE_PART && !std::mem::replace(&mut part.is_huge, true) {
            part.memory.join_into_huge_page();
        }
        Some((place, earlier))
    }

    pub fn vacate(&mut self, page: WindowPage) {
        self.occupy(page.address(), Tenant::Nobody);
        self.vacated.push(page.address());
    }

    pub fn trim(&mut self) {
        if self.vacated.len() >= VACANT_LIMIT {
            self.give_back_vacant();
        }
    }

    pub fn give_back_vacant(&mut self) {
        let mut pages = std::mem::take(&mut self.vacated);
        pages.retain(|&page| {
            self.part(page.0 / PART_BYTES).is_some_and(|part| part.tenants[slot(page)] == Tenant::Nobody)
        });
        pages.sort_unstable();
        pages.dedup();
        for run in pages.chunk_by(|&first, &next| first + PAGE_SIZE == next && slot(next) != 0) {
            if let Some(Some(part)) = self.parts.get_mut(&(run[0].0 / PART_BYTES))
                && part.memory.discard(run[0]..run[0] + run.len() as u64 * PAGE_SIZE)
            {
                part.tenants[slot(run[0])..][..run.len()].fill(Tenant::Zeros);
            }
        }
    }
}
