//! A map from ranges of guest addresses to values, for mappings, loaded code and counted pages alike.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::abi::Addr;

/// Disjoint ranges with a value each. Touching ranges with equal values are one range.
#[derive(Clone)]
pub struct RangeMap<T> {
    by_start: BTreeMap<Addr, Stretch<T>>,
}

/// The rest of a range, whose start is its key.
#[derive(Clone)]
struct Stretch<T> {
    end: Addr,
    value: T,
}

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        Self { by_start: BTreeMap::new() }
    }
}

impl<T: Clone + PartialEq> RangeMap<T> {
    /// The number of ranges.
    pub fn count(&self) -> usize {
        self.by_start.len()
    }

    /// The range that holds `address`, and its value.
    pub fn get(&self, address: Addr) -> Option<(Range<Addr>, &T)> {
        let (&start, stretch) = self.by_start.range(..=address).next_back()?;
        (address < stretch.end).then_some((start..stretch.end, &stretch.value))
    }

    /// The ranges that end after `address`, in order.
    pub fn onwards_from(&self, address: Addr) -> impl Iterator<Item = (Range<Addr>, &T)> {
        let first = self.get(address).map_or(address, |(range, _)| range.start);
        self.by_start.range(first..).map(|(&start, stretch)| (start..stretch.end, &stretch.value))
    }

    /// The parts of ranges that lie in `range`, in order.
    pub fn within(&self, range: Range<Addr>) -> impl Iterator<Item = (Range<Addr>, &T)> {
        let Range { start, end } = range;
        let overlapping = self.onwards_from(start).take_while(move |(found, _)| found.start < end);
        overlapping.map(move |(found, value)| (found.start.max(start)..found.end.min(end), value))
    }

    /// Adds a range, which must be vacant.
    pub fn insert(&mut self, mut range: Range<Addr>, value: T) {
        if let Some((before, value_before)) = self.get(range.start - 1)
            && *value_before == value
        {
            range.start = before.start;
        }
        if let Some(after) = self.by_start.get(&range.end)
            && after.value == value
        {
            let end = after.end;
            self.by_start.remove(&range.end);
            range.end = end;
        }
        self.by_start.insert(range.start, Stretch { end: range.end, value });
    }

    /// Vacates a range, and returns the parts that were in it, in order.
    pub fn remove(&mut self, range: Range<Addr>) -> Vec<(Range<Addr>, T)> {
        self.split_at(range.start);
        self.split_at(range.end);
        let removed = self.by_start.extract_if(range, |_, _| true);
        removed.map(|(start, stretch)| (start..stretch.end, stretch.value)).collect()
    }

    /// Makes two ranges of the one that reaches across `cut`, if there is one.
    fn split_at(&mut self, cut: Addr) {
        if let Some((_, lower)) = self.by_start.range_mut(..cut).next_back()
            && lower.end > cut
        {
            let upper = lower.clone();
            lower.end = cut;
            self.by_start.insert(cut, upper);
        }
    }
}
