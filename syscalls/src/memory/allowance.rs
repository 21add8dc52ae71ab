//! What is left of the memory limit, and the files that use it up. Frames charge their pages here too.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use super::shared::ALL_PAGES;
use crate::RangeMap;
use crate::abi::Addr;

/// The pages that all processes together use, and may use. Its clones share the counts.
#[derive(Clone)]
pub(super) struct Allowance(Rc<Counts>);

#[derive(Default)]
struct Counts {
    limit: Cell<u64>,
    used: Cell<u64>,
    most_used: Cell<u64>,
}

impl Allowance {
    pub fn new(pages: u64) -> Self {
        Self(Rc::new(Counts { limit: Cell::new(pages), ..Counts::default() }))
    }

    pub fn lower_to(&self, pages: u64) {
        self.0.limit.update(|limit| limit.min(pages));
    }

    #[inline]
    pub fn charge(&self, pages: u64) {
        self.0.used.update(|used| used.wrapping_add(pages));
        self.0.most_used.update(|most| most.max(self.0.used.get()));
    }

    #[inline]
    pub fn refund(&self, pages: u64) {
        self.0.used.update(|used| used.wrapping_sub(pages));
    }

    #[inline]
    pub fn is_exceeded(&self) -> bool {
        self.0.used.get() > self.0.limit.get()
    }

    pub fn used(&self) -> u64 {
        self.0.used.get()
    }

    pub fn most_used(&self) -> u64 {
        self.0.most_used.get()
    }
}

/// A file that Linux keeps in memory: a memfd, or a file in /dev/shm.
///
/// Each page that was written, or touched through a mapping, is charged once, until this is dropped.
pub struct MemoryFile {
    /// The ranges are of page numbers in the file, and not of addresses.
    charged: RefCell<RangeMap<()>>,
    allowance: Allowance,
}

impl MemoryFile {
    pub(super) fn new(allowance: Allowance) -> Self {
        Self { charged: RefCell::default(), allowance }
    }

    pub(super) fn charge(&self, pages: Range<u64>) {
        if !pages.is_empty() {
            self.refund(pages.clone());
            self.allowance.charge(pages.end - pages.start);
            self.charged.borrow_mut().insert(Addr(pages.start)..Addr(pages.end), ());
        }
    }

    pub(super) fn refund(&self, pages: Range<u64>) {
        if !pages.is_empty() {
            for (part, ()) in self.charged.borrow_mut().remove(Addr(pages.start)..Addr(pages.end)) {
                self.allowance.refund(part.end - part.start);
            }
        }
    }
}

impl Drop for MemoryFile {
    fn drop(&mut self) {
        self.refund(ALL_PAGES);
    }
}
