//! The guest's CPU: Unicorn in ring 3, with every instruction counted.

mod blocks;
mod decode;
mod engine;
mod near_calls;

pub use decode::{loses_carry_on_fault, unsupported_instruction};
pub use engine::Cpu;

use emumassif_syscalls::{Addr, Memory, Registers};

/// Is told when the guest reaches an address given to [`Cpu::watch`].
pub trait Watcher {
    /// `executed` counts the instructions of this run so far. The address may be another process's concern.
    fn reached(&mut self, at: Addr, regs: &mut Registers, memory: &mut Memory, executed: u64) -> Action;
}

pub enum Action {
    /// Run the code that is there.
    Proceed,
    /// The watcher did the code's work and set RIP. That counts as one instruction.
    Replaced,
}
