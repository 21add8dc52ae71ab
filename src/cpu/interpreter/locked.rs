//! Locked instructions, for a guest that may race with host processes. [`super::plan`] consults this.
//!
//! The engine runs them as a load and a store, which is atomic only among guests. Here each is one atomic change.

use emumassif_syscalls::Fault;
use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::eflags::{self, AUXILIARY_CARRY, CARRY, ZERO, flag_if};
use super::general::{IntegerResult, subtract, subtract_with_borrow};
use super::operands::{MemoryOperand, Operand};
use super::{AnyOperation, CpuRun, always_fault, operation};

/// `xchg` with memory is locked without a prefix.
pub fn is_locked(instruction: &Instruction) -> bool {
    let is_exchange = instruction.mnemonic() == Mnemonic::Xchg && instruction.op0_kind() == OpKind::Memory;
    is_exchange || instruction.has_lock_prefix()
}

pub fn operation_for(instruction: &Instruction) -> Option<AnyOperation> {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Add | Xadd => compute(instruction, |x| add(x.old, x.source, false, x.bits)),
        Adc => compute(instruction, |x| add(x.old, x.source, x.flags & CARRY != 0, x.bits)),
        Inc => compute(instruction, |x| keeping_carry(add(x.old, 1, false, x.bits), x.flags)),
        Sub => compute(instruction, |x| subtract(x.old, x.source, x.bits)),
        Sbb => compute(instruction, |x| subtract_with_borrow(x.old, x.source, x.flags & CARRY != 0, x.bits)),
        Dec => compute(instruction, |x| keeping_carry(subtract(x.old, 1, x.bits), x.flags)),
        Neg => compute(instruction, |x| subtract(0, x.old, x.bits)),
        And => compute(instruction, |x| logical(x.old & x.source, x.bits)),
        Or => compute(instruction, |x| logical(x.old | x.source, x.bits)),
        Xor => compute(instruction, |x| logical(x.old ^ x.source, x.bits)),
        Not => compute(instruction, |x| IntegerResult::without_flags(!x.old)),
        Xchg => compute(instruction, |x| IntegerResult::without_flags(x.source)),
        Bts => change_bit(instruction, |old, bit| old | bit),
        Btr => change_bit(instruction, |old, bit| old & !bit),
        Btc => change_bit(instruction, |old, bit| old ^ bit),
        Cmpxchg => compare_and_exchange(instruction),
        Cmpxchg8b | Cmpxchg16b => compare_and_exchange_pair(instruction),
        // The decoder allows the prefix on no other.
        _ => always_fault(Fault::INVALID_OPCODE),
    }
}

/// An instruction's second operand.
#[derive(Clone, Copy)]
enum Source {
    Register(Operand),
    /// AH, CH, DH or BH, by the number of its whole register.
    HighByte(u8),
    Immediate(u64),
}

impl Source {
    /// An instruction with one operand gets a zero.
    fn of(instruction: &Instruction) -> Self {
        if instruction.op_count() < 2 {
            return Self::Immediate(0);
        }
        if let Ok(value) = instruction.try_immediate(1) {
            return Self::Immediate(value & Operand::of(instruction, 0).mask());
        }
        let register = Operand::of(instruction, 1);
        match instruction.op1_register() {
            Register::AH | Register::CH | Register::DH | Register::BH => Self::HighByte(register.number),
            _ => Self::Register(register),
        }
    }

    fn read(self, run: &mut CpuRun) -> u64 {
        match self {
            Self::Register(register) => *run.general(register.number) & register.mask(),
            Self::HighByte(number) => *run.general(number) >> 8 & 0xff,
            Self::Immediate(value) => value,
        }
    }

    fn write(self, run: &mut CpuRun, value: u64) {
        match self {
            Self::Register(register) => register.write_general(run, value),
            Self::HighByte(number) => *run.general(number) = *run.general(number) & !0xff00 | value << 8,
            Self::Immediate(_) => {}
        }
    }
}

struct Inputs {
    /// What memory holds.
    old: u64,
    source: u64,
    bits: u32,
    /// The flags before.
    flags: u32,
}

/// Makes the operation that puts a function of an instruction's operands into memory.
fn compute(instruction: &Instruction, function: fn(Inputs) -> IntegerResult) -> Option<AnyOperation> {
    let target = Operand::of(instruction, 0);
    let source = Source::of(instruction);
    let memory = MemoryOperand::of(instruction);
    let sets_flags = instruction.rflags_modified() != 0;
    let exchanges = matches!(instruction.mnemonic(), Mnemonic::Xchg | Mnemonic::Xadd);
    operation(move |run| {
        let address = memory.address(run)?;
        let flags = run.engine.flags();
        let value = source.read(run);
        let result =
            |old: u128| function(Inputs { old: old as u64, source: value, bits: target.bits(), flags });
        let old = run.update(address, target.size.into(), |old| result(old).value.into())?;
        if exchanges {
            source.write(run, old as u64);
        }
        if sets_flags {
            run.engine.set_flags(result(old).flags);
        }
        Ok(())
    })
}

/// Adding is subtracting the complement, with every carry inverted.
fn add(a: u64, b: u64, carry: bool, bits: u32) -> IntegerResult {
    let complement = !b & u64::MAX >> (64 - bits);
    let difference = subtract_with_borrow(a, complement, !carry, bits);
    IntegerResult { flags: difference.flags ^ (CARRY | AUXILIARY_CARRY), ..difference }
}

fn keeping_carry(result: IntegerResult, flags_before: u32) -> IntegerResult {
    IntegerResult { flags: result.flags & !CARRY | flags_before & CARRY, ..result }
}

fn logical(value: u64, bits: u32) -> IntegerResult {
    IntegerResult { value, flags: eflags::of_result(value, bits) }
}

/// `bts`, `btr` and `btc`, which put the bit as it was into the carry.
fn change_bit(instruction: &Instruction, change: fn(u128, u128) -> u128) -> Option<AnyOperation> {
    let target = Operand::of(instruction, 0);
    let source = Source::of(instruction);
    let memory = MemoryOperand::of(instruction);
    let bits = i64::from(target.bits());
    operation(move |run| {
        let index = match source {
            Source::Immediate(index) => index as i64 & (bits - 1),
            // An index in a register is signed, and may lead beyond the operand.
            _ => (source.read(run) as i64) << (64 - bits) >> (64 - bits),
        };
        let address = memory.moved_by(index.div_euclid(bits) * i64::from(target.size)).address(run)?;
        let bit = 1 << index.rem_euclid(bits);
        let old = run.update(address, target.size.into(), |old| change(old, bit))?;
        let flags = run.engine.flags();
        run.engine.set_flags(flags & !CARRY | flag_if(CARRY, old & bit != 0));
        Ok(())
    })
}

fn compare_and_exchange(instruction: &Instruction) -> Option<AnyOperation> {
    const RAX: u8 = 0;
    let target = Operand::of(instruction, 0);
    let accumulator = Operand { number: RAX, ..Operand::of(instruction, 1) };
    let source = Source::of(instruction);
    let memory = MemoryOperand::of(instruction);
    operation(move |run| {
        let address = memory.address(run)?;
        let expected = *run.general(RAX) & target.mask();
        let new = source.read(run);
        let exchange = |old| if old == u128::from(expected) { new.into() } else { old };
        let found = run.update(address, target.size.into(), exchange)? as u64;
        if found != expected {
            accumulator.write_general(run, found);
        }
        run.engine.set_flags(subtract(expected, found, target.bits()).flags);
        Ok(())
    })
}

/// `cmpxchg8b` and `cmpxchg16b`, which change no flag but the zero flag.
pub(super) fn compare_and_exchange_pair(instruction: &Instruction) -> Option<AnyOperation> {
    let target = Operand::of(instruction, 0);
    let memory = MemoryOperand::of(instruction);
    let half_bits = target.bits() / 2;
    let half_mask = u64::MAX >> (64 - half_bits);
    let join =
        move |high: u64, low: u64| u128::from(high & half_mask) << half_bits | u128::from(low & half_mask);
    operation(move |run| {
        let address = memory.address(run)?;
        let regs = run.engine.registers();
        let expected = join(regs.rdx, regs.rax);
        let new = join(regs.rcx, regs.rbx);
        let found = run.update(address, target.size.into(), |old| if old == expected { new } else { old })?;
        if found != expected {
            let regs = run.engine.registers();
            regs.rax = found as u64 & half_mask;
            regs.rdx = (found >> half_bits) as u64;
        }
        let flags = run.engine.flags();
        run.engine.set_flags(flags & !ZERO | flag_if(ZERO, found == expected));
        Ok(())
    })
}
