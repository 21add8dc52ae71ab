//! A debugger's watchpoints. The TLB forgets a page that has one after each access, so every access there is looked at.
//!
//! One that meets a watchpoint is refused as a fault would be, which stops the thread before its instruction.

use std::ops::Range;

use emumassif_syscalls::{Access, Addr, Fault, Memory, PageFault, SpaceId};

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

#[derive(Clone, Copy, PartialEq)]
pub struct WatchHit {
    /// It lies in the access, and in the innermost of the watchpoints that were met. gdb finds the others by it.
    pub address: Addr,
    pub access: WatchedAccess,
}

/// Those of one process.
#[derive(Default)]
pub(super) struct Watchpoints {
    space: Option<SpaceId>,
    all: Vec<Watchpoint>,
}

impl Watchpoints {
    pub fn of(&self, space: SpaceId) -> &[Watchpoint] {
        if self.space == Some(space) { &self.all } else { &[] }
    }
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
        self.watchpoints.space = Some(memory.current());
        self.watchpoints.all.push(watchpoint);
        memory.stale().all_pages = true;
    }

    pub fn remove_watchpoint(&mut self, watchpoint: Watchpoint) {
        if let Some(index) = self.watchpoints.all.iter().position(|&set| set == watchpoint) {
            self.watchpoints.all.remove(index);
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
    pub(super) fn check_watchpoints(
        &mut self,
        address: Addr,
        size: u64,
        access: Access,
    ) -> Result<(), Fault> {
        let is_met = |set: &&Watchpoint| set.is_met_by(access) && set.overlaps(address..address + size);
        let Some(met) = self.watchpoints.iter().filter(is_met).max_by_key(|set| set.start) else {
            return Ok(());
        };
        if !self.traps.is_some_and(|traps| traps.is_debugged) {
            return Ok(());
        }
        self.trap = Some(Trap::Watchpoint(WatchHit { address: address.max(met.start), access: met.access }));
        Err(Fault::Page { address, access, cause: PageFault::Forbidden })
    }
}
