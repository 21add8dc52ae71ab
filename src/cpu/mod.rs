//! The guest's CPU: Unicorn in ring 3, with every instruction counted.
//!
//! The session gives a thread its turn with [`Cpu::run`], and hears what happens meanwhile through a [`Watcher`].

mod blocks;
mod decode;
mod interpreter;
mod run;
mod tracing;
mod traps;
mod unicorn;
mod watchpoints;
mod window;

pub use decode::unsupported_instruction;
pub use run::{Cpu, TurnLimits};
pub use tracing::{Jump, Mark, Trace, TraceFilter, WordChange};
pub use traps::{Trap, Traps};
pub use watchpoints::{WatchHit, WatchedAccess, Watchpoint};
pub use window::PATH_VARIABLE;

use emumassif_syscalls::{Addr, Memory, Registers};

/// Follows the guest as it runs. In each method, `executed` counts the instructions of this run so far.
pub trait Watcher {
    /// A block starts at an address given to [`Cpu::watch`], perhaps for another process's sake. The watcher may add
    /// more addresses to watch to `new_watches`.
    fn reached(
        &mut self,
        regs: &mut Registers,
        memory: &mut Memory,
        executed: u64,
        new_watches: &mut Vec<Addr>,
    ) -> Reaction;

    /// The guest has made a Valgrind client request. RIP is past it.
    fn requested(&mut self, regs: &mut Registers, memory: &mut Memory, executed: u64);

    /// The instruction at RIP has left changes in [`Memory::take_page_changes`].
    fn touched(&mut self, regs: &Registers, memory: &mut Memory, executed: u64);

    /// Only a CPU that has been given a filter calls this. `executed` leaves out the instruction at RIP.
    fn traced(&mut self, _: Trace, _: &Registers, _: &Memory, _executed: u64) {}

    /// Only a CPU that measures stacks calls this. It does so whenever it stops or asks the watcher
    /// anything, and before a block takes the stack pointer below [`Self::stack_floor`].
    fn stack_moved(&mut self, movement: StackMovement, regs: &Registers, memory: &Memory, executed: u64);

    /// The lowest address that the stack pointer may reach without a call to [`Self::stack_moved`].
    fn stack_floor(&self) -> Addr;
}

/// What the CPU is to do at a watched address.
#[derive(PartialEq)]
pub enum Reaction {
    /// Run the code that is there.
    Proceed,
    /// The watcher did the code's work and set RIP. That counts as one instruction.
    Replaced,
}

/// What the stack pointer has done, and is about to do.
#[derive(Clone, Copy)]
pub struct StackMovement {
    /// How far below RSP the next block reaches.
    pub dip: u64,
    /// The distance that RSP has covered, up and down, since the last report.
    pub travel: u64,
    /// RSP may be on another stack than it was at the last report.
    pub may_have_switched: bool,
}
