//! The pages of one address space that have a frame.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::PageFrame;
use crate::abi::{Addr, PAGE_SIZE, Prot};

const LEAF_PAGES: usize = 512;
const LEAF_BYTES: u64 = LEAF_PAGES as u64 * PAGE_SIZE;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub frame: PageFrame,
    /// The mapping's, repeated here so that a lookup need not find the mapping.
    prot: u8,
    pub sharing: Sharing,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sharing {
    /// Private, and the frame is zeros or the process's own data.
    Anonymous,
    /// Private, and the frame is still the file's.
    FileCopy,
    /// Writes go to the frame, whoever else maps it.
    Shared,
}

impl Entry {
    pub fn new(frame: PageFrame, prot: Prot, sharing: Sharing) -> Self {
        Self { frame, prot: prot.bits() as u8, sharing }
    }

    pub fn prot(self) -> Prot {
        Prot::from_bits_retain(self.prot.into())
    }
}

#[derive(Clone, Default)]
pub(super) struct PageTable {
    /// Keyed by address / `LEAF_BYTES`.
    leaves: FxHashMap<u64, Box<[Option<Entry>; LEAF_PAGES]>>,
    /// The same keys, for ranges.
    keys: BTreeSet<u64>,
}

fn slot(address: Addr) -> usize {
    (address.0 / PAGE_SIZE) as usize % LEAF_PAGES
}

impl PageTable {
    #[inline]
    pub fn get(&self, address: Addr) -> Option<Entry> {
        self.leaves.get(&(address.0 / LEAF_BYTES))?[slot(address)]
    }

    pub fn set(&mut self, address: Addr, entry: Entry) {
        let leaf = self.leaves.entry(address.0 / LEAF_BYTES).or_insert_with(|| {
            self.keys.insert(address.0 / LEAF_BYTES);
            Box::new([None; LEAF_PAGES])
        });
        leaf[slot(address)] = Some(entry);
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.keys.iter().flat_map(|key| self.leaves[key].iter().flatten().copied())
    }

    /// Replaces each entry in `range` by what `change` returns. Untouched stretches cost nothing.
    pub fn update(&mut self, range: Range<Addr>, mut change: impl FnMut(Addr, Entry) -> Option<Entry>) {
        if range.is_empty() {
            return;
        }
        let mut emptied = Vec::new();
        for &key in self.keys.range(range.start.0 / LEAF_BYTES..=(range.end.0 - 1) / LEAF_BYTES) {
            let leaf = self.leaves.get_mut(&key).expect("each key has a leaf");
            let base = Addr(key * LEAF_BYTES);
            let slots = slot(range.start.max(base))..=slot(range.end.min(base + LEAF_BYTES) - 1);
            for index in slots {
                leaf[index] = leaf[index].and_then(|entry| change(base + index as u64 * PAGE_SIZE, entry));
            }
            if leaf.iter().all(Option::is_none) {
                emptied.push(key);
            }
        }
        for key in emptied {
            self.leaves.remove(&key);
            self.keys.remove(&key);
        }
    }
}
