//! Plans each block while the engine translates it: where it ends, and which instructions are ours to run.
//!
//! A block lies within one page, unless it is a single instruction. Nothing here depends on the host.

use emumassif_syscalls::{Addr, Memory, PAGE_SIZE};
use iced_x86::{Instruction, Mnemonic};
use rustc_hash::FxHashSet;

use super::decode::{self, StackEffect};
use super::interpreter::{self, Action};

/// Valgrind's marker for a client request: four rotations that add up to none, and `xchg %rbx, %rbx`.
pub const REQUEST_MARKER: &[u8; 19] =
    b"\x48\xc1\xc7\x03\x48\xc1\xc7\x0d\x48\xc1\xc7\x3d\x48\xc1\xc7\x33\x48\x87\xdb";
pub const REQUEST_INSTRUCTIONS: u16 = 5;

#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
pub struct Summary {
    pub instructions: u16,
    pub traits: Traits,
    /// How far below its first value the block takes the stack pointer.
    pub stack_dip: u32,
}

bitflags::bitflags! {
    /// A block with any of these asks before it runs.
    #[derive(Clone, Copy, Default)]
    #[repr(transparent)]
    pub struct Traits: u16 {
        /// It only redoes a store into running code.
        const PARTIAL = 1;
        const WATCHED = 2;
        /// It is a client request.
        const REQUEST = 4;
        /// It may move to another stack.
        const LOADS_STACK_POINTER = 8;
    }

    #[derive(Clone, Copy)]
    #[repr(transparent)]
    pub struct StepTraits: u8 {
        /// It belongs to the next block.
        const ENDS_BEFORE = 1;
        const ENDS_AFTER = 2;
        /// After our operation, if there is one.
        const ENGINE_RUNS_IT = 4;
        /// Our operation always sets the arithmetic flags.
        const WRITES_FLAGS = 8;
        /// Our operation may change a general register.
        const WRITES_REGISTERS = 16;
        /// The engine's first access to memory must be aligned to 16 bytes.
        const ALIGNED = 32;
        /// What the engine calls for it uses no general register and no flag, and cannot fault.
        const ONLY_VECTORS = 64;
    }
}

/// What to do for one instruction.
#[repr(C)]
pub struct Step {
    entry: *const (),
    operation: *const (),
    length: u8,
    traits: StepTraits,
}

impl Step {
    fn bare(length: usize, traits: StepTraits) -> Self {
        Self { entry: std::ptr::null(), operation: std::ptr::null(), length: length as u8, traits }
    }
}

/// A block in the 32 bits that it stores on entry: the low half of its address, then its instructions.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Running(u32);

impl Running {
    pub const NOTHING: Self = Self(0);

    pub fn new(address: Addr, block: Summary) -> Self {
        Self(u32::from(address.0 as u16) | u32::from(block.instructions) << 16)
    }

    /// Its address and its instructions, given an address within it.
    pub fn near(self, within: Addr) -> (Addr, u16) {
        (within - u64::from((within.0 as u16).wrapping_sub(self.0 as u16)), (self.0 >> 16) as u16)
    }
}

pub struct Planner {
    pub watched: FxHashSet<Addr>,
    pub measures_stacks: bool,
    /// Translated code points to each, until the engine drops all of it.
    actions: Vec<Action>,
    start: Addr,
    summary: Summary,
    /// From the block's start, as long as that is known.
    stack_offset: Option<i64>,
}

impl Planner {
    pub fn new(measures_stacks: bool) -> Self {
        let (watched, actions, start, summary, stack_offset) = Default::default();
        Self { watched, measures_stacks, actions, start, summary, stack_offset }
    }

    pub fn begin(&mut self, start: Addr, is_partial: bool, all_were_dropped: bool) {
        if all_were_dropped {
            self.actions.clear();
        }
        (self.start, self.summary, self.stack_offset) = (start, Summary::default(), Some(0));
        self.summary.traits.set(Traits::PARTIAL, is_partial);
        self.summary.traits.set(Traits::WATCHED, self.watched.contains(&start));
    }

    pub fn summary(&self) -> Summary {
        self.summary
    }

    pub fn step(&mut self, memory: &mut Memory, address: Addr) -> Step {
        let page_end = self.start.page_start() + PAGE_SIZE;
        if address >= page_end {
            return Step::bare(0, StepTraits::ENDS_BEFORE);
        }
        let mut buffer = [0; REQUEST_MARKER.len()];
        let bytes = decode::read_code(memory, address, &mut buffer);
        let (instruction, length) = decode::first_instruction(bytes, address);
        let is_request = bytes == REQUEST_MARKER;
        if address != self.start && (is_request || address + length as u64 > page_end) {
            return Step::bare(0, StepTraits::ENDS_BEFORE);
        }
        if is_request {
            self.summary.traits |= Traits::REQUEST;
            return Step::bare(bytes.len(), StepTraits::ENDS_AFTER);
        }
        self.summary.instructions += 1;
        if self.measures_stacks {
            self.follow_stack(&instruction);
        }
        let (action, mut traits) = interpreter::plan(&instruction, bytes);
        // One `enter` can be sixty accesses to memory, and a few would make the engine cut the block short.
        if instruction.mnemonic() == Mnemonic::Enter {
            traits |= StepTraits::ENDS_AFTER;
        }
        let mut step = Step::bare(length, traits);
        if let Some(action) = action {
            self.actions.push(action);
            (step.entry, step.operation) = self.actions[self.actions.len() - 1].as_call();
        }
        step
    }

    fn follow_stack(&mut self, instruction: &Instruction) {
        let effect = StackEffect::of(instruction);
        self.stack_offset = match effect {
            StackEffect::Adds(bytes) => self.stack_offset.map(|offset| offset + bytes),
            _ => None,
        };
        let dip = self.stack_offset.and_then(|offset| u32::try_from(-offset).ok());
        self.summary.stack_dip = self.summary.stack_dip.max(dip.unwrap_or(0));
        if effect == StackEffect::Loads {
            self.summary.traits |= Traits::LOADS_STACK_POINTER;
        }
    }
}
