//! Decides which process has the window, in which its pages lie at their own addresses and need no TLB.
//!
//! The choice changes only the speed. Handing the window on costs time for each page, so a process must earn it.

use emumassif_syscalls::{Memory, SpaceId};

use super::unicorn::Engine;

/// A test sets this to `tlb` or to `window`, to have every process take that path.
pub const PATH_VARIABLE: &str = "EMUMASSIF_MEMORY_PATH";

/// In so many instructions, the window saves about the time that it takes to move one page.
const INSTRUCTIONS_PER_PAGE: u64 = 5000;

#[derive(Clone, Copy, PartialEq)]
enum Policy {
    Never,
    Earned,
    Always,
}

pub struct WindowKeeper {
    policy: Policy,
    /// The space that runs most beside the owner, and by how many instructions it is ahead.
    rival: Option<SpaceId>,
    lead: u64,
}

impl WindowKeeper {
    pub fn new(engine: &mut Engine) -> Result<Self, String> {
        let wanted = match std::env::var(PATH_VARIABLE).as_deref() {
            Ok("tlb") => Policy::Never,
            Ok("window") => Policy::Always,
            _ => Policy::Earned,
        };
        let policy = if wanted != Policy::Never && engine.open_window() { wanted } else { Policy::Never };
        if wanted == Policy::Always && policy != wanted {
            return Err(format!("this host has no room for a window; unset {PATH_VARIABLE}"));
        }
        Ok(Self { policy, rival: None, lead: 0 })
    }

    /// Call this before each turn of the current space.
    pub fn before_turn(&mut self, engine: &mut Engine, memory: &mut Memory) {
        let space = memory.current();
        let owner = memory.window_owner();
        let takes_it = match self.policy {
            Policy::Never => false,
            Policy::Always => true,
            Policy::Earned => owner.is_none() || self.is_earned(memory),
        };
        if takes_it && owner != Some(space) {
            engine.take_window(memory);
            self.lead = 0;
        }
    }

    fn is_earned(&self, memory: &Memory) -> bool {
        self.rival == Some(memory.current()) && self.lead > memory.window_cost() * INSTRUCTIONS_PER_PAGE
    }

    pub fn after_turn(&mut self, executed: u64, memory: &Memory) {
        let space = memory.current();
        if memory.window_owner() == Some(space) {
            // Two that run alike must not take it from each other.
            self.lead = self.lead.saturating_sub(2 * executed);
        } else if self.rival == Some(space) {
            self.lead += executed;
        } else if executed > self.lead {
            (self.rival, self.lead) = (Some(space), executed - self.lead);
        } else {
            self.lead -= executed;
        }
    }
}
