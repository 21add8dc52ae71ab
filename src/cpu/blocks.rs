//! Plans each block while the engine translates it: where it ends, and which instructions are ours to run.
//!
//! `unicorn/blocks.c` calls the [`Planner`] for each instruction in turn.
//! A block lies within one page, unless it is a single instruction. Nothing here depends on the host.

use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, PAGE_SIZE};
use iced_x86::{Instruction, Mnemonic};
use rustc_hash::FxHashSet;

use super::decode::{self, StackEffect};
use super::interpreter::{self, AnyOperation};
use super::tracing::TraceFilter;

/// Valgrind's marker for a client request: four rotations that add up to none, and `xchg %rbx, %rbx`.
pub const REQUEST_MARKER: &[u8; 19] =
    b"\x48\xc1\xc7\x03\x48\xc1\xc7\x0d\x48\xc1\xc7\x3d\x48\xc1\xc7\x33\x48\x87\xdb";
pub const REQUEST_INSTRUCTIONS: u16 = 5;
/// The most instructions in a block. `unicorn/engine.h` says why.
pub const LONGEST_BLOCK: u64 = 64;

/// What must be known about a block before it runs.
#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
pub struct BlockSummary {
    pub instructions: u16,
    pub traits: BlockTraits,
    /// How far below its first value the block takes the stack pointer.
    pub stack_dip: u32,
}

bitflags::bitflags! {
    /// A block with any of these asks before it runs.
    #[derive(Clone, Copy, Default)]
    #[repr(transparent)]
    pub struct BlockTraits: u16 {
        /// The block only redoes a store into running code.
        const PARTIAL = 1;
        /// The block starts at a watched address.
        const WATCHED = 2;
        /// The block is a client request.
        const REQUEST = 4;
        /// The block may move to another stack.
        const LOADS_STACK_POINTER = 8;
        /// The block is the rest of one that a trap has stopped.
        const TAIL = 16;
    }

    /// How an instruction goes into its block.
    #[derive(Clone, Copy)]
    #[repr(transparent)]
    pub struct StepTraits: u8 {
        /// The instruction belongs to the next block.
        const ENDS_BEFORE = 1;
        /// The instruction is the last of its block.
        const ENDS_AFTER = 2;
        /// The engine runs the instruction, after our operation if there is one.
        const ENGINE_RUNS_IT = 4;
        /// Our operation always sets the arithmetic flags.
        const WRITES_FLAGS = 8;
        /// Our operation may change a general register.
        const WRITES_REGISTERS = 16;
        /// The engine's first access to memory must be aligned to 16 bytes.
        const ALIGNED = 32;
        /// What the engine calls for it uses no general register and no flag, and cannot fault.
        const ONLY_VECTORS = 64;
        /// A trap may stop the block before the instruction.
        const CHECKPOINT = 128;
    }
}

/// What to do for one instruction.
#[repr(C)]
pub struct Step {
    /// The function that translated code calls, with `operation` as its argument. Both may be null.
    pub entry: *const (),
    pub operation: *const (),
    /// Where it leads if it is a plain conditional jump. Otherwise it is null.
    pub target: Addr,
    pub length: u8,
    pub traits: StepTraits,
    /// Each store that the engine makes for it is traced.
    pub reports_stores: bool,
}

impl Step {
    fn without_operation(length: usize, traits: StepTraits) -> Self {
        let nothing = std::ptr::null();
        Self {
            entry: nothing,
            operation: nothing,
            target: Addr::NULL,
            length: length as u8,
            traits,
            reports_stores: false,
        }
    }
}

/// A block in the 32 bits that it stores on entry: the low 16 bits of its address, then its instructions.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct RunningBlock(u32);

impl RunningBlock {
    pub const NOTHING: Self = Self(0);
    pub const INSTRUCTIONS_SHIFT: u32 = 16;

    pub fn new(address: Addr, block: BlockSummary) -> Self {
        Self(u32::from(address.0 as u16) | u32::from(block.instructions) << Self::INSTRUCTIONS_SHIFT)
    }

    /// The block's whole address, given an address within it.
    pub fn start(self, within: Addr) -> Addr {
        let distance = (within.0 as u16).wrapping_sub(self.0 as u16);
        within - u64::from(distance)
    }

    pub fn instructions(self) -> u16 {
        (self.0 >> Self::INSTRUCTIONS_SHIFT) as u16
    }
}

/// A block that is to have a checkpoint before each instruction.
#[derive(Clone, Copy)]
pub struct TracedBlock {
    pub start: Addr,
    /// A tail has this many instructions, so that it ends where its whole block would have.
    pub tail_length: Option<u16>,
}

#[derive(Default)]
pub struct Planner {
    pub watched: FxHashSet<Addr>,
    pub breakpoints: FxHashSet<Addr>,
    pub traced: Option<TracedBlock>,
    pub measures_stacks: bool,
    /// Host processes may see the guest's accesses, so locked instructions must really be atomic.
    pub races_with_host: bool,
    /// With one, stores, calls and returns are traced.
    pub filter: Option<Rc<TraceFilter>>,
    /// Translated code points to each of these, until the engine drops all of it.
    operations: Vec<AnyOperation>,
    /// The address of the block being planned.
    start: Addr,
    summary: BlockSummary,
    /// How far RSP has moved since the block's start, as long as that is known.
    stack_offset: Option<i64>,
}

impl Planner {
    pub fn new(measures_stacks: bool) -> Self {
        Self { measures_stacks, ..Self::default() }
    }

    pub fn begin(&mut self, start: Addr, is_partial: bool, all_were_dropped: bool) {
        if all_were_dropped {
            self.operations.clear();
        }
        self.start = start;
        self.stack_offset = Some(0);
        self.summary = BlockSummary::default();
        self.summary.traits.set(BlockTraits::PARTIAL, is_partial);
        self.summary.traits.set(BlockTraits::WATCHED, self.watched.contains(&start));
        self.summary.traits.set(BlockTraits::TAIL, self.tail_length().is_some());
    }

    /// How many instructions the block being planned has, if it is a tail.
    fn tail_length(&self) -> Option<u16> {
        self.traced.filter(|traced| traced.start == self.start)?.tail_length
    }

    fn needs_checkpoint(&self, address: Addr) -> bool {
        let is_traced = self.traced.is_some_and(|traced| traced.start == self.start);
        // An instruction that is being redone has passed its checkpoint.
        (is_traced || self.breakpoints.contains(&address))
            && !self.summary.traits.contains(BlockTraits::PARTIAL)
    }

    pub fn summary(&self) -> BlockSummary {
        self.summary
    }

    /// Plans the instruction at `address`, which is the next of the block.
    pub fn step(&mut self, memory: &mut Memory, address: Addr) -> Step {
        let page_end = self.start.page_start() + PAGE_SIZE;
        if address >= page_end {
            return Step::without_operation(0, StepTraits::ENDS_BEFORE);
        }
        let mut buffer = [0; REQUEST_MARKER.len()];
        let bytes = decode::read_code(memory, address, &mut buffer);
        let (instruction, length) = decode::first_instruction(bytes, address);
        let is_request = bytes == REQUEST_MARKER;
        let crosses_page_end = address + length as u64 > page_end;
        if address != self.start && (is_request || crosses_page_end) {
            return Step::without_operation(0, StepTraits::ENDS_BEFORE);
        }
        if is_request {
            self.summary.traits |= BlockTraits::REQUEST;
            return Step::without_operation(bytes.len(), StepTraits::ENDS_AFTER);
        }
        self.summary.instructions += 1;
        if self.measures_stacks {
            self.follow_stack(&instruction);
        }
        let (mut operation, mut traits) = interpreter::plan(&instruction, bytes, self.races_with_host);
        if self.filter.is_some() {
            operation = interpreter::traced(&instruction, operation, traits);
        }
        // One `enter` can be sixty accesses to memory, and a few would make the engine cut the block short.
        if instruction.mnemonic() == Mnemonic::Enter || self.tail_length() == Some(self.summary.instructions)
        {
            traits |= StepTraits::ENDS_AFTER;
        }
        traits.set(StepTraits::CHECKPOINT, self.needs_checkpoint(address));
        let mut step = Step::without_operation(length, traits);
        // What a push overwrites is dead, and what it stores is only saved or lent.
        step.reports_stores = self.filter.is_some() && instruction.stack_pointer_increment() >= 0;
        if decode::is_plain_conditional_jump(&instruction, bytes) {
            step.target = Addr(instruction.near_branch_target());
        }
        if let Some(operation) = operation {
            step.entry = operation.entry();
            // The operation is boxed, so it stays where it is as the list grows.
            self.operations.push(operation);
            step.operation = self.operations[self.operations.len() - 1].argument();
        }
        step
    }

    fn follow_stack(&mut self, instruction: &Instruction) {
        let effect = StackEffect::of(instruction);
        self.stack_offset = match effect {
            StackEffect::Adds(bytes) => self.stack_offset.map(|offset| offset + bytes),
            _ => None,
        };
        if let Some(offset) = self.stack_offset
            && let Ok(dip) = u32::try_from(-offset)
        {
            self.summary.stack_dip = self.summary.stack_dip.max(dip);
        }
        if effect == StackEffect::Loads {
            self.summary.traits |= BlockTraits::LOADS_STACK_POINTER;
        }
    }
}
