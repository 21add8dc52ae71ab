//! One block that is being followed, and which stores of its address the CPU should report. `tracks` keeps these.

use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::Addr;

use super::arrays::Doubt;
use super::follower::Wanted;
use super::hands::Leftover;
use super::keepers::extent;
use super::links::Links;
use crate::cpu::{Mark, TraceFilter};
use crate::heap::LiveBlock;
use crate::profile::pointers::PointerEvent;

/// An owner's pointer may be past a header of this size. One that points further in is only a cursor.
const LARGEST_HEADER: u64 = 128;
/// A kept block that has found its place is no longer followed once its address has been stored this often.
const MOST_STORES: u32 = 200;
/// One whose address has been stored this often before that is *hot*, and only stores to its own slots count.
const MOST_EARLY_STORES: u32 = 500;
/// It is given up after this many, as happens to what an interpreter keeps pushing on its stack.
const MOST_HOT_STORES: u32 = 20_000;

#[derive(Clone)]
pub struct Followed {
    pub live: LiveBlock,
    pub range: Range<Addr>,
    /// While it has these, the CPU reports each store of its address.
    pub marks: Vec<Rc<Mark>>,
    stores: u32,
    early_stores: u32,
    deep_stores: u32,
    pub links: Links,
    pub leftovers: Vec<Leftover>,
    /// The latest event that may have lost it.
    pub loss: Option<PointerEvent>,
    /// If that is the end of a link, when the link may have been stale.
    pub doubt: Option<Doubt>,
}

impl Followed {
    pub fn new(live: &LiveBlock, wanted: &Wanted, filter: &TraceFilter) -> Self {
        let mut followed = Self {
            live: *live,
            range: extent(live),
            marks: Vec::new(),
            stores: 0,
            early_stores: 0,
            deep_stores: 0,
            links: Links::default(),
            leftovers: Vec::new(),
            loss: None,
            doubt: None,
        };
        followed.mark(wanted, filter);
        followed
    }

    pub fn has_all_links(&self) -> bool {
        self.stores < MOST_STORES
    }

    pub fn is_hot(&self) -> bool {
        self.early_stores >= MOST_EARLY_STORES
    }

    /// Counts a store of a kept block's address, and says whether it is still of interest.
    pub fn takes_store(&mut self, place: Addr, is_placed: bool, wanted: &Wanted) -> bool {
        if is_placed {
            self.stores += 1;
            if !self.has_all_links() {
                self.marks.clear();
            }
            return self.has_all_links();
        }
        self.early_stores += 1;
        if self.early_stores >= MOST_HOT_STORES {
            self.marks.clear();
        }
        !self.is_hot() || wanted.slots.iter().any(|&(slot, _)| slot == place)
    }

    pub fn mark(&mut self, wanted: &Wanted, filter: &TraceFilter) {
        if self.early_stores >= MOST_HOT_STORES {
            return;
        }
        let start = self.range.start;
        self.marks =
            Vec::from_iter(wanted.slots.iter().map(|&(_, offset)| filter.values.mark_word(start + offset)));
        if !wanted.is_known_by_slots() {
            let follows_deep = wanted.is_lost && self.deep_stores < MOST_STORES;
            let end = if follows_deep { self.range.end } else { self.range.end.min(start + LARGEST_HEADER) };
            self.marks.push(filter.values.mark(start..end));
        }
    }

    pub fn is_owners_pointer(&self, pointer: Addr, wanted: &Wanted) -> bool {
        let offset = pointer - self.range.start;
        let is_in_header = offset < LARGEST_HEADER && !wanted.is_known_by_slots();
        is_in_header || wanted.slots.iter().any(|slot| slot.1 == offset)
    }

    /// Counts a store of a pointer far into a lost block, which matters only while that has no other link.
    pub fn takes_deep_pointer(&mut self, wanted: &Wanted, filter: &TraceFilter) -> bool {
        self.deep_stores += 1;
        if self.deep_stores == MOST_STORES {
            self.mark(wanted, filter);
        }
        self.links.live.is_empty()
    }
}
