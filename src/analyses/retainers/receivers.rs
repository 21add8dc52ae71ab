//! Finds the type of a lost block that says nothing of itself, from the code that received it from the allocator.
//!
//! It follows the new pointer for a few instructions, to a constructor or to a variable that debug information places
//! there. `contents` believes such a type only if it has exactly the block's size.

use emumassif_syscalls::Addr;
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};

use crate::heap::graph::WORD_BYTES;
use crate::symbols::{FrameValues, Module, TypeId, TypeKind, Types, VariableValue};

const MOST_INSTRUCTIONS: usize = 48;
/// These stand for values that we do not know: the block's address, and RBP.
const BLOCK: u64 = 0x1000_0000;
const FRAME: u64 = 0x2000_0000;
/// The general registers in the order of DWARF's numbers.
#[rustfmt::skip]
const BY_DWARF_NUMBER: [Register; 16] = [
    Register::RAX, Register::RDX, Register::RCX, Register::RBX, Register::RSI, Register::RDI, Register::RBP, Register::RSP,
    Register::R8, Register::R9, Register::R10, Register::R11, Register::R12, Register::R13, Register::R14, Register::R15,
];
const PRESERVED_BY_CALLS: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Register(Register),
    /// A word of the frame, by its offset from RBP. Unoptimised code keeps its variables there.
    Slot(u64),
}

impl Place {
    fn of(instruction: &Instruction, operand: u32) -> Option<Self> {
        match instruction.op_kind(operand) {
            OpKind::Register => Some(Self::Register(instruction.op_register(operand))),
            OpKind::Memory => {
                let is_slot = instruction.memory_base() == Register::RBP
                    && instruction.memory_index() == Register::None;
                is_slot.then(|| Self::Slot(instruction.memory_displacement64()))
            }
            _ => None,
        }
    }
}

/// The places that hold the block's address.
struct Copies(Vec<Place>);

impl Copies {
    fn are_in(&self, register: Register) -> bool {
        self.0.contains(&Place::Register(register))
    }

    fn step(&mut self, instruction: &Instruction, factory: &mut InstructionInfoFactory) {
        let is_move = instruction.mnemonic() == Mnemonic::Mov;
        let is_copied = is_move && Place::of(instruction, 1).is_some_and(|source| self.0.contains(&source));
        let target = Place::of(instruction, 0);
        let is_write = |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::None);
        let info = factory.info(instruction);
        for used in info.used_registers().iter().filter(|used| is_write(used.access())) {
            self.0.retain(|&place| place != Place::Register(used.register().full_register()));
        }
        if is_write(info.op0_access()) {
            self.0.retain(|&place| Some(place) != target);
        }
        self.0.extend(target.filter(|_| is_copied));
    }

    fn step_over_call(&mut self) {
        self.0.retain(
            |place| !matches!(place, Place::Register(register) if !PRESERVED_BY_CALLS.contains(register)),
        );
    }
}

impl FrameValues for Copies {
    fn register(&self, number: u16) -> Option<u64> {
        let register = *BY_DWARF_NUMBER.get(usize::from(number))?;
        if self.are_in(register) { Some(BLOCK) } else { (register == Register::RBP).then_some(FRAME) }
    }

    /// A frame pointer points at the caller's RBP, which lies just below the return address.
    fn cfa(&self) -> Option<Addr> {
        Some(Addr(FRAME + 2 * WORD_BYTES))
    }

    fn word(&self, address: Addr) -> u64 {
        if self.0.contains(&Place::Slot(address.0.wrapping_sub(FRAME))) { BLOCK } else { 0 }
    }
}

/// The user's structs that the code takes a new block for, in the order in which it does.
pub fn received_types(module: Module, return_address: Addr, types: &mut Types) -> Vec<TypeId> {
    let mut found = Vec::new();
    let Some(elf) = module.object.elf() else { return found };
    let start = module.linked(return_address);
    let decoder = Decoder::with_ip(u64::BITS, elf.bytes_at(start), start, DecoderOptions::NONE);
    let mut factory = InstructionInfoFactory::new();
    let mut copies = Copies(vec![Place::Register(Register::RAX)]);
    let mut has_branched = false;
    for instruction in decoder.into_iter().take(MOST_INSTRUCTIONS) {
        found.extend(variables_targets(module, instruction.ip(), &copies, types));
        match instruction.flow_control() {
            FlowControl::Next => copies.step(&instruction, &mut factory),
            FlowControl::ConditionalBranch => has_branched = true,
            FlowControl::Call => {
                if copies.are_in(Register::RDI) {
                    found.extend(types.constructed_by(module.object, instruction.near_branch_target()));
                }
                // After a test, the call may be one that never returns, and other code may lie behind it.
                if has_branched {
                    break;
                }
                copies.step_over_call();
            }
            _ => break,
        }
    }
    found.retain(|&id| matches!(&types.get(id).kind, TypeKind::Record(record) if !record.is_library));
    found
}

/// What the variables are declared to point to that hold the block's address at a linked address.
fn variables_targets(module: Module, address: u64, copies: &Copies, types: &mut Types) -> Vec<TypeId> {
    let variables = types.locals_at(module.object, address, "");
    let targets = variables.iter().filter_map(|variable| {
        let TypeKind::Pointer { target, .. } = types.get(variable.type_id).kind else { return None };
        let holds_block = match variable.value(WORD_BYTES, copies)? {
            VariableValue::At(slot) => copies.word(slot) == BLOCK,
            VariableValue::Bytes(bytes) => bytes == BLOCK.to_le_bytes(),
        };
        target.filter(|_| holds_block)
    });
    targets.collect()
}
