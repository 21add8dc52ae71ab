//! A copy of an address space as it once was, which the profiler reads to say who held the heap at its peak.
//!
//! The copy *pins* the frames, so that a later write goes to a new one, as after a `fork`. A pin is no reference:
//! the guest's resident size and its limit do not count it. Shared memory is written in place, so the copy shows
//! its present contents.

use std::rc::Rc;

use super::frames::PageFrames;
use super::page_table::PageTable;
use super::{Memory, PageFrame};
use crate::abi::Prot;

/// A forked space shares its parent's copy, until either makes a new one.
#[derive(Clone, Default)]
pub(super) struct FrozenPages(Rc<PageTable>);

impl FrozenPages {
    /// These pin nothing, so they hold only until the guest runs again, and must not be released.
    pub fn unpinned(table: &PageTable) -> Self {
        Self(Rc::new(table.clone()))
    }

    pub fn table(&self) -> &PageTable {
        &self.0
    }

    pub fn release(self, frames: &mut PageFrames) {
        if let Some(table) = Rc::into_inner(self.0) {
            for entry in table.entries() {
                frames.unpin(entry.frame);
            }
            frames.trim();
        }
    }
}

/// The work that one frozen copy has caused.
#[derive(Debug, PartialEq)]
pub struct FreezeCost {
    pub pages_compared: u64,
    /// These were copied because the guest wrote to them since the freeze before.
    pub pages_copied: u64,
}

impl Memory {
    /// Brings the current space's frozen copy up to date.
    pub fn freeze(&mut self) -> FreezeCost {
        let earlier = std::mem::take(&mut self.space.frozen);
        let (frozen, cost) = self.catch_up(earlier);
        self.space.frozen = frozen;
        cost
    }

    /// Makes an earlier copy of the current space show the present.
    pub(super) fn catch_up(&mut self, earlier: FrozenPages) -> (FrozenPages, FreezeCost) {
        let mut frozen = Rc::into_inner(earlier.0).unwrap_or_default();
        let mut pages_copied = 0;
        let pages_compared = frozen.catch_up_with(&self.space.table, |page, old, new| {
            if let Some(new) = new {
                self.frames.pin(new.frame);
                if new.prot().contains(Prot::WRITE) {
                    self.frames.forget_page(page, new.frame);
                }
            }
            if let Some(old) = old {
                self.frames.unpin(old.frame);
                pages_copied += u64::from(new.is_some() && old.frame != PageFrame::ZERO);
            }
        });
        self.frames.trim();
        (FrozenPages(Rc::new(frozen)), FreezeCost { pages_compared, pages_copied })
    }

    /// Lets `look` see the pages of the last [`Self::freeze`]. The mappings stay those of the present.
    pub fn with_frozen<T>(&mut self, look: impl FnOnce(&Self) -> T) -> T {
        let frozen = PageTable::clone(&self.space.frozen.0);
        let present = std::mem::replace(&mut self.space.table, frozen);
        let result = look(self);
        self.space.table = present;
        result
    }

    /// Frees the frames that only the current space's frozen copy holds.
    pub fn thaw(&mut self) {
        std::mem::take(&mut self.space.frozen).release(&mut self.frames);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::{Addr, PAGE_SIZE};

    fn frozen_byte(memory: &mut Memory, address: Addr) -> Option<u8> {
        memory.with_frozen(|frozen| frozen.peek_page(address).map(|page| page[0]))
    }

    #[test]
    fn a_frozen_copy_keeps_its_bytes_and_is_not_charged() {
        let mut memory = Memory::new().unwrap();
        memory.frames.allowance.lower_to(2);
        let first = memory.map_anonymous(2 * PAGE_SIZE).unwrap();
        let second = first + PAGE_SIZE;
        memory.write(first.into(), 1_u8).unwrap();
        memory.write(second.into(), 2_u8).unwrap();
        assert_eq!(memory.freeze().pages_copied, 0);

        memory.write(first.into(), 3_u8).unwrap();
        assert!(!memory.is_over_limit());
        assert_eq!(memory.residency_within(first..second + PAGE_SIZE).exclusive, 2 * PAGE_SIZE);
        memory.unmap(second..second + PAGE_SIZE);
        assert_eq!([first, second].map(|page| frozen_byte(&mut memory, page)), [Some(1), Some(2)]);

        assert_eq!(memory.freeze().pages_copied, 1);
        assert_eq!([first, second].map(|page| frozen_byte(&mut memory, page)), [Some(3), None]);
    }
}
