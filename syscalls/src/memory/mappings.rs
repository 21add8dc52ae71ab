//! What is mapped where in one address space, and where there is room. Each `AddressSpace` has one.

use std::ops::Range;
use std::rc::Rc;

use super::{ADDRESS_LIMIT, HugeAdvice, SharedPages};
use crate::RangeMap;
use crate::abi::{Addr, PAGE_SIZE, Prot};

/// What a range of addresses holds. Neighbours that are equal become one mapping.
#[derive(Clone, PartialEq)]
pub struct Mapping {
    pub prot: Prot,
    /// `None` for private anonymous memory.
    pub source: Option<Source>,
    pub label: Label,
    pub on_fork: OnFork,
    pub lock: Lock,
    pub huge_advice: HugeAdvice,
}

/// Where the pages of a file mapping, or of shared memory, come from.
#[derive(Clone)]
pub struct Source {
    pub pages: Rc<SharedPages>,
    /// The address at which offset 0 would lie, which stays true when a mapping is split.
    pub origin: Addr,
    pub shared: bool,
    /// This is false for a shared mapping of a file that was opened read-only.
    pub may_write: bool,
}

/// The name that /proc/PID/maps gives to anonymous memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Label {
    None,
    Heap,
    Stack,
}

/// What a child gets of a mapping, as `madvise` sets it.
#[derive(Clone, Copy, PartialEq)]
pub enum OnFork {
    Copy,
    Wipe,
    Omit,
}

/// What `mlock` and its relatives have asked of a mapping.
#[derive(Clone, Copy, PartialEq)]
pub enum Lock {
    None,
    /// Pages become resident when they are touched, as they would anyway.
    OnFault,
    /// Pages are made resident as soon as they can be.
    Resident,
}

impl Mapping {
    pub fn anonymous(prot: Prot) -> Self {
        Self {
            prot,
            source: None,
            label: Label::None,
            on_fork: OnFork::Copy,
            lock: Lock::None,
            huge_advice: HugeAdvice::None,
        }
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

    pub fn is_locked(&self) -> bool {
        self.lock != Lock::None
    }

    /// Whether it shows shared anonymous memory, a System V segment, or a file that is kept in memory.
    pub fn is_shared_memory(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.shared && source.pages.is_in_memory())
    }

    /// Whether `mprotect` may make it writable.
    pub fn may_write(&self) -> bool {
        self.source.as_ref().is_none_or(|source| source.may_write)
    }
}

impl Source {
    /// The offset in the file that a mapped address shows.
    pub fn offset_of(&self, address: Addr) -> u64 {
        address - self.origin
    }

    /// The number of the file's page that a mapped address shows.
    pub fn page_of(&self, address: Addr) -> u64 {
        self.offset_of(address) / PAGE_SIZE
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.pages, &other.pages)
            && self.origin == other.origin
            && self.shared == other.shared
            && self.may_write == other.may_write
    }
}

#[derive(Clone)]
pub(super) struct Mappings {
    mapped: RangeMap<Mapping>,
    /// The gaps are kept too, so that finding room does not walk over the mappings.
    gaps: RangeMap<()>,
    total: u64,
    /// The highest that the total has been.
    pub peak_bytes: u64,
}

impl Mappings {
    pub fn new() -> Self {
        let mut gaps = RangeMap::default();
        gaps.insert(Addr::NULL..ADDRESS_LIMIT, ());
        Self { mapped: RangeMap::default(), gaps, total: 0, peak_bytes: 0 }
    }

    pub fn get(&self, address: Addr) -> Option<(Range<Addr>, &Mapping)> {
        self.mapped.get(address)
    }

    /// The parts of mappings that lie in `range`.
    pub fn within(&self, range: Range<Addr>) -> impl Iterator<Item = (Range<Addr>, &Mapping)> {
        self.mapped.within(range)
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
        for (gap, ()) in self.gaps.within(area) {
            let start = gap.start.0.checked_next_multiple_of(alignment)?;
            if start.checked_add(length)? <= gap.end.0 {
                return Some(Addr(start));
            }
        }
        None
    }

    /// Adds a mapping in a range that is free.
    pub fn insert(&mut self, range: Range<Addr>, mapping: Mapping) {
        self.total += range.end - range.start;
        self.peak_bytes = self.peak_bytes.max(self.total);
        self.gaps.remove(range.clone());
        self.mapped.insert(range, mapping);
    }

    /// Frees a range, and returns the parts of mappings that were in it.
    pub fn remove(&mut self, range: Range<Addr>) -> Vec<(Range<Addr>, Mapping)> {
        let removed = self.mapped.remove(range);
        for (part, _) in &removed {
            self.total -= part.end - part.start;
            self.gaps.insert(part.clone(), ());
        }
        removed
    }
}
