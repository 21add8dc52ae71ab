//! Lists the entries of a dict, and the attributes of an instance that has none yet.

use emumassif_syscalls::Addr;

use super::census::Heap;
use super::layout::private::{KEYS_COUNT_3_10, KEYS_INDICES_3_10, KEYS_SIZE_3_10};
use super::layout::{DICT_KEYS, DICT_VALUES, KEYS_COUNT, KEYS_INDEX_BYTES_LOG, KEYS_INDICES, KEYS_KIND};
use crate::heap::graph::WORD_BYTES;

/// Keys of this kind have their hashes beside them. Strings know their own.
const GENERAL_KEYS: u8 = 0;

/// The entries of a table of keys. Each ends in a key and a value.
struct Entries {
    first: Addr,
    size: u64,
    count: u64,
}

impl Heap<'_> {
    fn entries_of(self, keys: Addr) -> Option<Entries> {
        let end = self.end_of_block(keys)?;
        let mut reader = self.reader();
        let (first, words, count) = if self.census.build.minor == 10 {
            let buckets = reader.pointer(keys + KEYS_SIZE_3_10)?.0;
            // An index is the narrowest number of 1, 2, 4 or 8 bytes that holds the count of buckets.
            let index_bytes = u64::from(buckets.checked_ilog2()? / u8::BITS + 1).next_power_of_two();
            (
                keys + KEYS_INDICES_3_10 + buckets.checked_mul(index_bytes)?,
                3,
                reader.pointer(keys + KEYS_COUNT_3_10)?,
            )
        } else {
            let index_bytes = 1_u64.checked_shl(reader.byte(keys + KEYS_INDEX_BYTES_LOG)?.into())?;
            let words = if reader.byte(keys + KEYS_KIND)? == GENERAL_KEYS { 3 } else { 2 };
            (keys + KEYS_INDICES + index_bytes, words, reader.pointer(keys + KEYS_COUNT)?)
        };
        let size = words * WORD_BYTES;
        let room = end.0.checked_sub(first.0).filter(|_| first > keys)?;
        Some(Entries { first, size, count: count.0.min(room / size) })
    }

    /// Visits each key with its value. Instances of one class share their keys, and each has its `values` apart.
    pub fn for_each_entry(self, keys: Addr, values: Option<Addr>, mut visit: impl FnMut(Addr, Addr)) {
        let Some(Entries { first, size, mut count }) = self.entries_of(keys) else { return };
        let values = values.map(|values| values + self.census.layout.values_start);
        if let Some(values) = values {
            count = count.min(self.end_of_block(values).map_or(0, |end| (end - values) / WORD_BYTES));
        }
        for index in 0..count {
            let key = first + (index + 1) * size - 2 * WORD_BYTES;
            let value = self.pointer(values.map_or(key + WORD_BYTES, |values| values + index * WORD_BYTES));
            if !value.is_null() {
                visit(self.pointer(key), value);
            }
        }
    }

    pub fn shared_values_of(self, dict: Addr) -> Option<Addr> {
        Some(self.pointer(dict + DICT_VALUES)).filter(|values| !values.is_null())
    }

    pub fn for_each_item(self, dict: Addr, visit: impl FnMut(Addr, Addr)) {
        self.for_each_entry(self.pointer(dict + DICT_KEYS), self.shared_values_of(dict), visit);
    }

    pub fn look_up(self, dict: Addr, name: &str) -> Option<Addr> {
        let mut found = None;
        self.for_each_item(dict, |key, value| {
            if found.is_none() && self.name(key).as_deref() == Some(name) {
                found = Some(value);
            }
        });
        found
    }
}
