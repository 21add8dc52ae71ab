//! The pages of one address space that have a frame. Every translation of an address looks here first.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::PageFrame;
use crate::abi::{Addr, PAGE_SIZE, Prot};

const LEAF_PAGES: usize = 512;
const LEAF_BYTES: u64 = LEAF_PAGES as u64 * PAGE_SIZE;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct PageEntry {
    pub frame: PageFrame,
    /// The mapping's protection is repeated here, so that a lookup need not find the mapping.
    prot: u8,
    pub sharing: Sharing,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sharing {
    /// The page is private, and the frame is zeros or the process's own data.
    Anonymous,
    /// The page is private, but the frame is still the file's.
    FileCopy,
    /// Writes go to the frame, whoever else maps it, and the frame is a page of a file on disk.
    SharedFile,
    /// Writes go to the frame, whoever else maps it, and the page takes up memory.
    SharedMemory,
}

impl PageEntry {
    pub fn new(frame: PageFrame, prot: Prot, sharing: Sharing) -> Self {
        Self { frame, prot: prot.bits() as u8, sharing }
    }

    pub fn prot(self) -> Prot {
        Prot::from_bits_retain(self.prot.into())
    }

    /// Whether the page is anonymous memory that the process has written, or shared memory.
    pub fn is_resident(self) -> bool {
        match self.sharing {
            Sharing::Anonymous => self.frame != PageFrame::ZERO,
            Sharing::SharedMemory => true,
            Sharing::FileCopy | Sharing::SharedFile => false,
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct PageTable {
    leaves: FxHashMap<u64, Box<[Option<PageEntry>; LEAF_PAGES]>>,
    /// The leaves' keys are also kept in order, to walk over a range.
    keys: BTreeSet<u64>,
}

/// The key of the leaf that covers an address.
fn leaf_key(address: Addr) -> u64 {
    address.0 / LEAF_BYTES
}

/// The index of an address's entry in its leaf.
fn slot(address: Addr) -> usize {
    (address.0 / PAGE_SIZE) as usize % LEAF_PAGES
}

/// The keys of the leaves that a range overlaps.
fn keys_within(range: &Range<Addr>) -> Range<u64> {
    if range.is_empty() { 0..0 } else { leaf_key(range.start)..leaf_key(range.end - 1) + 1 }
}

/// The pages of one leaf that lie in a range which overlaps it.
fn pages_within(key: u64, range: &Range<Addr>) -> impl Iterator<Item = Addr> + use<> {
    let base = Addr(key * LEAF_BYTES);
    let first = slot(range.start.max(base));
    let last = slot(range.end.min(base + LEAF_BYTES) - 1);
    (first..last + 1).map(move |index| base + index as u64 * PAGE_SIZE)
}

impl PageTable {
    #[inline]
    pub fn get(&self, address: Addr) -> Option<PageEntry> {
        self.leaves.get(&leaf_key(address))?[slot(address)]
    }

    pub fn set(&mut self, address: Addr, entry: PageEntry) {
        let key = leaf_key(address);
        let leaf = self.leaves.entry(key).or_insert_with(|| {
            self.keys.insert(key);
            Box::new([None; LEAF_PAGES])
        });
        leaf[slot(address)] = Some(entry);
    }

    pub fn entries(&self) -> impl Iterator<Item = PageEntry> {
        self.keys.iter().flat_map(|key| self.leaves[key].iter().flatten().copied())
    }

    /// Each page that has an entry, in order.
    pub fn pages(&self) -> impl Iterator<Item = (Addr, PageEntry)> {
        self.keys.iter().flat_map(|&key| {
            let pages = (0..).map(move |index| Addr(key * LEAF_BYTES + index * PAGE_SIZE));
            pages.zip(self.leaves[&key].iter()).filter_map(|(page, entry)| Some((page, (*entry)?)))
        })
    }

    /// The entries in `range`. Untouched stretches cost nothing.
    pub fn entries_within(&self, range: Range<Addr>) -> impl Iterator<Item = PageEntry> {
        self.keys.range(keys_within(&range)).flat_map(move |&key| {
            let leaf = &self.leaves[&key];
            pages_within(key, &range).filter_map(|page| leaf[slot(page)])
        })
    }

    /// The first page with an entry that `range` overlaps.
    pub fn first_page_within(&self, range: Range<Addr>) -> Option<Addr> {
        let mut keys = self.keys.range(keys_within(&range));
        keys.find_map(|&key| {
            let leaf = &self.leaves[&key];
            pages_within(key, &range).find(|&page| leaf[slot(page)].is_some())
        })
    }

    /// Makes this table equal to `newer`, and tells `changed` of each page's old and new entry where they differ.
    /// Returns how many pages it has compared.
    pub fn catch_up_with(
        &mut self,
        newer: &Self,
        mut changed: impl FnMut(Addr, Option<PageEntry>, Option<PageEntry>),
    ) -> u64 {
        let keys: Vec<u64> = self.keys.union(&newer.keys).copied().collect();
        for &key in &keys {
            let new_leaf = newer.leaves.get(&key);
            let leaf = self.leaves.entry(key).or_insert_with(|| Box::new([None; LEAF_PAGES]));
            for (index, entry) in leaf.iter_mut().enumerate() {
                let new = new_leaf.and_then(|leaf| leaf[index]);
                if *entry != new {
                    changed(Addr(key * LEAF_BYTES + index as u64 * PAGE_SIZE), *entry, new);
                    *entry = new;
                }
            }
            if new_leaf.is_none() {
                self.leaves.remove(&key);
            }
        }
        self.keys.clone_from(&newer.keys);
        (keys.len() * LEAF_PAGES) as u64
    }

    /// Replaces each entry in `range` by what `change` returns. Untouched stretches cost nothing.
    pub fn update(
        &mut self,
        range: Range<Addr>,
        mut change: impl FnMut(Addr, PageEntry) -> Option<PageEntry>,
    ) {
        let mut emptied = Vec::new();
        for &key in self.keys.range(keys_within(&range)) {
            let leaf = self.leaves.get_mut(&key).expect("each key has a leaf");
            for page in pages_within(key, &range) {
                if let Some(entry) = leaf[slot(page)] {
                    leaf[slot(page)] = change(page, entry);
                }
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
