//! Looks up an address in an object's tables: symbols, lines, inlined calls and unwind entries.
//!
//! Unlike mappings, their ranges nest and overlap, and never change once they are read.

use std::ops::Range;

pub struct RangeIndex<T> {
    /// These are sorted by start.
    entries: Vec<IndexedRange<T>>,
}

struct IndexedRange<T> {
    range: Range<u64>,
    /// The furthest end among this range and those before it, which tells a search when to stop.
    reach: u64,
    value: T,
}

impl<T> RangeIndex<T> {
    pub fn new(ranges: impl IntoIterator<Item = (Range<u64>, T)>) -> Self {
        let mut entries = Vec::new();
        for (range, value) in ranges {
            // The linker leaves the tables of discarded code in place, at address zero.
            if range.start != 0 && !range.is_empty() {
                entries.push(IndexedRange { range, reach: 0, value });
            }
        }
        entries.sort_by_key(|entry| entry.range.start);
        let mut furthest = 0;
        for entry in &mut entries {
            furthest = entry.range.end.max(furthest);
            entry.reach = furthest;
        }
        Self { entries }
    }

    /// The values of the ranges that hold `address`, from the one that starts last.
    pub fn containing(&self, address: u64) -> impl Iterator<Item = &T> {
        let started = self.entries.partition_point(|entry| entry.range.start <= address);
        let candidates = self.entries[..started].iter().rev().take_while(move |entry| entry.reach > address);
        candidates.filter(move |entry| entry.range.end > address).map(|entry| &entry.value)
    }
}
