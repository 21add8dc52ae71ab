//! What is mapped where in one address space, and where there is room.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::{ADDRESS_LIMIT, SharedPages};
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

/// Disjoint ranges with a value each. Touching ranges with equal values are one range.
#[derive(Clone)]
struct RangeMap<T>(BTreeMap<Addr, (Addr, T)>);

impl<T: Clone + PartialEq> RangeMap<T> {
    fn get(&self, address: Addr) -> Option<(Range<Addr>, &T)> {
        let (&start, (end, value)) = self.0.range(..=address).next_back()?;
        (address < *end).then_some((start..*end, value))
    }

    /// The ranges that end after `address`, in order.
    fn from(&self, address: Addr) -> impl Iterator<Item = (Range<Addr>, &T)> {
        let first = self.get(address).map_or(address, |(range, _)| range.start);
        self.0.range(first..).map(|(&start, (end, value))| (start..*end, value))
    }

    /// `range` must be vacant.
    fn insert(&mut self, mut range: Range<Addr>, value: T) {
        if let Some((before, _)) = self.get(range.start - 1).filter(|before| *before.1 == value) {
            range.start = before.start;
        }
        if let Some(&(end, _)) = self.0.get(&range.end).filter(|after| after.1 == value) {
            self.0.remove(&range.end);
            range.end = end;
        }
        self.0.insert(range.start, (range.end, value));
    }

    fn remove(&mut self, range: Range<Addr>) -> Vec<(Range<Addr>, T)> {
        for cut in [range.start, range.end] {
            if let Some((whole, value)) = self.get(cut).filter(|found| found.0.start < cut) {
                let value = value.clone();
                self.0.insert(whole.start, (cut, value.clone()));
                self.0.insert(cut, (whole.end, value));
            }
        }
        self.0.extract_if(range, |_, _| true).map(|(start, (end, value))| (start..end, value)).collect()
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
        let everything = BTreeMap::from([(Addr::NULL, (ADDRESS_LIMIT, ()))]);
        Self { mapped: RangeMap(BTreeMap::new()), gaps: RangeMap(everything), total: 0 }
    }

    pub fn get(&self, address: Addr) -> Option<(Range<Addr>, &Mapping)> {
        self.mapped.get(address)
    }

    /// The parts of mappings that lie in `range`.
    pub fn within(&self, range: Range<Addr>) -> impl Iterator<Item = (Range<Addr>, &Mapping)> {
        let overlapping = self.mapped.from(range.start).take_while(move |found| found.0.start < range.end);
        overlapping
            .map(move |(part, mapping)| (part.start.max(range.start)..part.end.min(range.end), mapping))
    }

    pub fn count(&self) -> usize {
        self.mapped.0.len()
    }

    pub fn total_bytes(&self) -> u64 {
        self.total
    }

    pub fn is_free(&self, range: Range<Addr>) -> bool {
        self.gaps.get(range.start).is_some_and(|(gap, ())| range.start <= range.end && range.end <= gap.end)
    }

    /// The lowest multiple of `alignment` in `area` that has `length` free bytes.
    pub fn find_room(&self, area: Range<Addr>, length: u64, alignment: u64) -> Option<Addr> {
        self.gaps.from(area.start).find_map(|(gap, ())| {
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
