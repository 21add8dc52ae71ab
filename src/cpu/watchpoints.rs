//! A debugger's watchpoints. The TLB forgets a page that has one after each access, so every access there is looked at.
//!
//! One that meets a watchpoint is refused as a fault would be, which stops the thread before its instruction.

use std::ops::Range;

use emumassif_syscalls::{Access, Addr, Fault, Memory, PageFault};

use super::run::{Cpu, CpuRun};
use super::traps::Trap;

#[derive(Clone, Copy, PartialEq)]
pub enum WatchedAccess {
    Write,
    Read,
    Any,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Watchpoint {
    pub start: Addr,
    pub length: u64,
    pub access: WatchedAccess,
}

impl Watchpoint {
    fn overlaps(&self, bytes: Range<Addr>) -> bool {
        self.start < bytes.end && bytes.start < self.start + self.length
    }

    fn is_met_by(&self, access: Access) -> bool {
        matches!(
            (self.access, access),
            (WatchedAccess::Write | WatchedAccess::Any, Access::Write)
                | (WatchedAccess::Read | WatchedAccess::Any, Access::Read)
        )
    }
}

impl Cpu {
    pub fn set_watchpoint(&mut self, memory: &mut Memory, watchpoint: Watchpoint) {
        self.watchpoints.push(watchpoint);
        memory.stale().all_pages = true;
    }

    pub fn remove_watchpoint(&mut self, watchpoint: Watchpoint) {
        if let Some(index) = self.watchpoints.iter().position(|&set| set == watchpoint) {
            self.watchpoints.remove(index);
        }
    }
}

impl CpuRun<'_> {
    #[inline]
    pub(super) fn has_watchpoint_in(&self, page: Range<Addr>) -> bool {
        self.watchpoints.iter().any(|watchpoint| watchpoint.overlaps(page.clone()))
    }

    /// Refuses an access that meets a watchpoint. The fault only unwinds the instruction, and the guest never sees it.
    #[inline]
    pub(super) fn pass_watchpoints(&mut self, address: Addr, size: u64, access: Access) -> Result<(), Fault> {
        let is_met = |set: &&Watchpoint| set.is_met_by(access) && set.overlaps(address..address + size);
        let Some(&watchpoint) = self.watchpoints.iter().find(is_met) else { return Ok(()) };
        if !self.traps.is_some_and(|traps| traps.heeds_breakpoints) {
            return Ok(());
        }
        self.trap = Some(Trap::Watchpoint(watchpoint));
        Err(Fault::Page { address, access, cause: PageFault::Forbidden })
    }
}
