//! What is mapped where in one address space, and where there is room.

use std::ops::Range;
use std::rc::Rc;

use super::{ADDRESS_LIMIT, SharedPages};
use crate::RangeMap;
use crate::abi::{Addr, Prot};

#[derive(Clone, PartialEq)]
pub struct Mapping {
    pub prot: Prot,
    /// `None` for private anonymous memory.
    pub source: Option<Source>,
    pub label: Label,
    pub on_fork: OnFork,
}

#[derive(Clone)]
pub struct Source {
    pub pages: Rc<SharedPages>,
    /// The address at which offset 0 would lie, which stays true when a mapping is split.
    pub origin: Addr,
    pub shared: bool,
    /// False for a shared mapping of a file that was opened read-only.
    pub may_write: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Label {
    None,
    Heap,
    Stack,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OnFork {
    Copy,
    Wipe,
    Omit,
}

impl Mapping {
    pub fn anonymous(prot: Prot) -> Self {
        Self { prot, source: None, label: Label::None, on_fork: OnFork::Copy }
    }

    pub fn of(source: Source, prot: Prot) -> Self {
        Self { source: Some(source), ..Self::anonymous(prot) }
    }

    pub fn labelled(self, label: Label) -> Self {
        Self { label, ..self }
    }

    pub fn is_shared(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.shared)
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.pages, &other.pages)
            && (self.origin, self.shared, self.may_write) == (other.origin, other.shared, other.may_write)
    }
}

#[derive(Clone)]
pub(super) struct Mappings {
    mapped: RangeMap<Mapping>,
    /// The complement, so that finding room does not walk over the mappings.
    gaps: RangeMap<()>,
    total: u64,
}

impl Mappings {
    pub fn new() -> Self {
        let mut gaps = RangeMap::default();
        gaps.insert(Addr::NULL..ADDRESS_LIMIT, ());
        Self { mapped: RangeMap::default(), gaps, total: 0 }
    }

    pub fn get(&self, address: Addr) -> Option<(Range<Addr>, &Mapping)> {
        self.mapped.get(address)
    }

    /// The parts of mappings that lie in `range`.
    pub fn within(&self, range: Range<Addr>) -> impl Iterator<Item = (Range<Addr>, &Mapping)> {
        let overlapping =
            self.mapped.onwards_from(range.start).take_while(move |found| found.0.start < range.end);
        overlapping
            .map(move |(part, mapping)| (part.start.max(range.start)..part.end.min(range.end), mapping))
    }

    pub fn count(&self) -> usize {
        self.mapped.count()
    }

    pub fn total_bytes(&self) -> u64 {
        self.total
    }

    pub fn is_free(&self, range: Range<Addr>) -> bool {
        self.gaps.get(range.start).is_some_and(|(gap, ())| range.start <= range.end && range.end <= gap.end)
    }

    /// The lowest multiple of `alignment` in `area` that has `length` free bytes.
    pub fn find_room(&self, area: Range<Addr>, length: u64, alignment: u64) -> Option<Addr> {
        self.gaps.onwards_from(area.start).find_map(|(gap, ())| {
            let start = gap.start.max(area.start).0.checked_next_multiple_of(alignment)?;
            (start.checked_add(length)? <= gap.end.min(area.end).0).then_some(Addr(start))
        })
    }

    /// `range` must be free.
    pub fn insert(&mut self, range: Range<Addr>, mapping: Mapping) {
        self.total += range.end - range.start;
        self.gaps.remove(range.clone());
        self.mapped.insert(range, mapping);
    }

    pub fn remove(&mut self, range: Range<Addr>) -> Vec<(Range<Addr>, Mapping)> {
        let removed = self.mapped.remove(range);
        for (part, _) in &removed {
            self.total -= part.end - part.start;
            self.gaps.insert(part.clone(), ());
        }
        removed
    }
}
