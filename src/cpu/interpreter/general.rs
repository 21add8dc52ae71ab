//! The table of instructions on the general registers, which [`super::plan`] consults.
//!
//! The engine keeps the forms of these that it gets right.

use emumassif_syscalls::cpuid;
use iced_x86::{Instruction, Mnemonic, OpKind};

use super::eflags::{self, AUXILIARY_CARRY, CARRY, OVERFLOW, flag_if};
use super::operands::{MemoryOperand, Operand};
use super::{AnyOperation, CpuRun, operation};

pub fn operation_for(instruction: &Instruction) -> Option<AnyOperation> {
    use Mnemonic::*;
    let is_in_memory = instruction.op0_kind() == OpKind::Memory;
    let is_rip_relative = instruction.is_ip_rel_memory_operand();
    match instruction.mnemonic() {
        Blsi => compute(instruction, isolate_lowest_set_bit),
        Bzhi => compute(instruction, zero_high_bits),
        Bextr => compute(instruction, extract_bit_field),
        Pdep => compute(instruction, deposit_bits),
        Pext => compute(instruction, extract_bits),
        // The engine forgets the immediate's byte when it works out where these operands are.
        Shld | Shrd if is_rip_relative && instruction.op2_kind() == OpKind::Immediate8 => {
            shift_pair(instruction)
        }
        Rorx if is_rip_relative => compute(instruction, rotate_right),
        Adcx => compute(instruction, |x| add_with(x, CARRY)),
        Adox => compute(instruction, |x| add_with(x, OVERFLOW)),
        Neg if instruction.has_lock_prefix() => compute(instruction, |x| subtract(0, x.b, x.bits)),
        // The engine changes the carry before the store, which may yet fault.
        Rcl if is_in_memory => compute(instruction, |x| rotate_with_carry(x, Direction::Left)),
        Rcr if is_in_memory => compute(instruction, |x| rotate_with_carry(x, Direction::Right)),
        Cmpxchg if instruction.op1_register().size() == 4 => compare_and_exchange(instruction),
        // The engine works these out from flags that it has not brought up to date.
        Cmpxchg8b | Cmpxchg16b => super::locked::compare_and_exchange_pair(instruction),
        Rdrand | Rdseed => draw_random(instruction),
        Reservednop => operation(|_| Ok(())),
        Clflushopt | Clwb => flush_cache_line(MemoryOperand::of(instruction)),
        Cpuid => operation(|run| {
            let level = run.turn.level;
            let regs = run.engine.registers();
            let answer = cpuid(level, regs.rax as u32, regs.rcx as u32);
            [regs.rax, regs.rbx, regs.rcx, regs.rdx] = answer.map(u64::from);
            Ok(())
        }),
        Rdtsc => operation(|run| {
            read_time(run);
            Ok(())
        }),
        Rdtscp => operation(|run| {
            read_time(run);
            // Linux puts the processor's number here.
            run.engine.registers().rcx = 0;
            Ok(())
        }),
        _ => None,
    }
}

/// The time-stamp counter ticks once per virtual nanosecond.
fn read_time(run: &mut CpuRun) {
    let ticks = (run.turn.now + run.executed()).max(*run.ticks);
    *run.ticks = ticks;
    let regs = run.engine.registers();
    regs.rax = u64::from(ticks as u32);
    regs.rdx = ticks >> 32;
}

fn draw_random(instruction: &Instruction) -> Option<AnyOperation> {
    let target = Operand::of(instruction, 0);
    let memory = MemoryOperand::of(instruction);
    operation(move |run| {
        let mut bytes = [0; size_of::<u64>()];
        let is_available = run.random.fill_securely(&mut bytes).is_ok();
        run.engine.set_flags(if is_available { CARRY } else { 0 });
        target.write(run, &memory, u64::from_le_bytes(bytes))
    })
}

/// There is no cache to flush, but the instruction faults as a load would.
fn flush_cache_line(memory: MemoryOperand) -> Option<AnyOperation> {
    operation(move |run| {
        memory.load::<u8>(run)?;
        Ok(())
    })
}

/// What an integer instruction computes from.
struct IntegerInputs {
    /// The last operand but one.
    a: u64,
    /// The last operand.
    b: u64,
    /// The size of the target.
    bits: u32,
    /// The flags before, if the instruction reads them.
    flags: u32,
}

pub struct IntegerResult {
    pub value: u64,
    pub flags: u32,
}

impl IntegerResult {
    /// The result of an instruction that leaves the flags alone.
    pub fn without_flags(value: u64) -> Self {
        Self { value, flags: 0 }
    }

    /// The result of a BMI instruction, which has its own rule for the carry and clears the overflow.
    fn with_carry(value: u64, bits: u32, carries: bool) -> Self {
        Self { value, flags: eflags::of_result(value, bits) | flag_if(CARRY, carries) }
    }
}

/// Makes the operation that puts a function of an instruction's last two operands into its first.
fn compute(instruction: &Instruction, function: fn(IntegerInputs) -> IntegerResult) -> Option<AnyOperation> {
    let last = instruction.op_count() - 1;
    let target = Operand::of(instruction, 0);
    let a = Operand::of(instruction, last.saturating_sub(1));
    let b = Operand::of(instruction, last);
    let memory = MemoryOperand::of(instruction);
    let sets_flags = !matches!(instruction.mnemonic(), Mnemonic::Pdep | Mnemonic::Pext | Mnemonic::Rorx);
    let reads_flags =
        instruction.rflags_read() != 0 || matches!(instruction.mnemonic(), Mnemonic::Rcl | Mnemonic::Rcr);
    operation(move |run| {
        let flags = if reads_flags { run.engine.flags() } else { 0 };
        let a = a.read(run, &memory)?;
        let b = b.read(run, &memory)?;
        let result = function(IntegerInputs { a, b, bits: target.bits(), flags });
        target.write(run, &memory, result.value)?;
        if sets_flags {
            run.engine.set_flags(result.flags);
        }
        Ok(())
    })
}

fn isolate_lowest_set_bit(x: IntegerInputs) -> IntegerResult {
    IntegerResult::with_carry(x.b & x.b.wrapping_neg(), x.bits, x.b != 0)
}

fn zero_high_bits(x: IntegerInputs) -> IntegerResult {
    let index = x.b as u8;
    IntegerResult::with_carry(lowest_bits(x.a, index), x.bits, u32::from(index) >= x.bits)
}

fn extract_bit_field(x: IntegerInputs) -> IntegerResult {
    let [start, length, ..] = x.b.to_le_bytes();
    IntegerResult::with_carry(lowest_bits(x.a.unbounded_shr(start.into()), length), x.bits, false)
}

fn lowest_bits(value: u64, count: u8) -> u64 {
    value & !u64::MAX.unbounded_shl(count.into())
}

fn deposit_bits(x: IntegerInputs) -> IntegerResult {
    let deposited = set_bits(x.b).enumerate().map(|(rank, position)| (x.a >> rank & 1) << position);
    IntegerResult::without_flags(deposited.sum())
}

fn extract_bits(x: IntegerInputs) -> IntegerResult {
    let extracted = set_bits(x.b).enumerate().map(|(rank, position)| (x.a >> position & 1) << rank);
    IntegerResult::without_flags(extracted.sum())
}

/// The positions of the bits that are set, from the lowest.
fn set_bits(mut mask: u64) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        if mask == 0 {
            return None;
        }
        let position = mask.trailing_zeros();
        mask &= mask - 1;
        Some(position)
    })
}

fn rotate_right(x: IntegerInputs) -> IntegerResult {
    let count = x.b as u32 % x.bits;
    IntegerResult::without_flags(x.a >> count | x.a.unbounded_shl(x.bits - count))
}

/// Adds with the carry in the given flag, and changes no other flag.
fn add_with(x: IntegerInputs, carry_flag: u32) -> IntegerResult {
    let sum = u128::from(x.a) + u128::from(x.b) + u128::from(x.flags & carry_flag != 0);
    let flags = (x.flags & !carry_flag) | flag_if(carry_flag, sum >> x.bits != 0);
    IntegerResult { value: sum as u64, flags }
}

pub fn subtract(a: u64, b: u64, bits: u32) -> IntegerResult {
    subtract_with_borrow(a, b, false, bits)
}

pub fn subtract_with_borrow(a: u64, b: u64, borrow: bool, bits: u32) -> IntegerResult {
    let value = a.wrapping_sub(b).wrapping_sub(borrow.into());
    // A bit is set here wherever the subtraction borrowed from it.
    let borrows = a ^ b ^ value;
    let overflows = has_sign((a ^ b) & (a ^ value), bits);
    let flags = eflags::of_result(value, bits)
        | flag_if(CARRY, a < b || (a == b && borrow))
        | (borrows as u32 & AUXILIARY_CARRY)
        | flag_if(OVERFLOW, overflows);
    IntegerResult { value, flags }
}

/// Whether the top one of this many bits is set.
fn has_sign(value: u64, bits: u32) -> bool {
    value >> (bits - 1) & 1 == 1
}

#[derive(Clone, Copy)]
enum Direction {
    Left,
    Right,
}

/// The CPU takes five bits of a shift's count, or six for a 64-bit operand.
fn masked_count(count: u32, bits: u32) -> u32 {
    count % bits.max(32)
}

fn rotate_with_carry(x: IntegerInputs, direction: Direction) -> IntegerResult {
    let count = masked_count(x.b as u32, x.bits);
    if count == 0 {
        return IntegerResult { value: x.a, flags: x.flags };
    }
    // The carry rotates as one more bit above the operand.
    let width = x.bits + 1;
    let left = match direction {
        Direction::Left => count % width,
        Direction::Right => width - count % width,
    };
    let before = u128::from(x.a) | u128::from(x.flags & CARRY) << x.bits;
    let after = before << left | before >> (width - left);
    let value = after as u64;
    let carries = after >> x.bits & 1 == 1;
    let changed = flag_if(CARRY, carries) | flag_if(OVERFLOW, has_sign(x.a ^ value, x.bits));
    IntegerResult { value, flags: (x.flags & !(CARRY | OVERFLOW)) | changed }
}

/// `shld` and `shrd` with an immediate count.
fn shift_pair(instruction: &Instruction) -> Option<AnyOperation> {
    let target = Operand::of(instruction, 0);
    let source = Operand::of(instruction, 1);
    let memory = MemoryOperand::of(instruction);
    let bits = target.bits();
    let direction = if instruction.mnemonic() == Mnemonic::Shld { Direction::Left } else { Direction::Right };
    // Beyond 16 bits, a 16-bit result is undefined.
    let count = masked_count(instruction.immediate8().into(), bits).min(bits);
    if count == 0 {
        // Such a shift changes nothing, so the engine may have it.
        return None;
    }
    operation(move |run| {
        let old = target.read(run, &memory)?;
        let fill = source.read(run, &memory)?;
        let (result, last_out) = match direction {
            Direction::Left => (old << count | fill >> (bits - count), old >> (bits - count)),
            Direction::Right => (old >> count | fill << (bits - count), old >> (count - 1)),
        };
        target.write(run, &memory, result)?;
        let flags = eflags::of_result(result, bits)
            | flag_if(CARRY, last_out & 1 == 1)
            | flag_if(OVERFLOW, has_sign(old ^ result, bits));
        run.engine.set_flags(flags);
        Ok(())
    })
}

/// `cmpxchg` of 32 bits, in which only the register that gets a new value loses its upper half.
fn compare_and_exchange(instruction: &Instruction) -> Option<AnyOperation> {
    let target = Operand::of(instruction, 0);
    let source = Operand::of(instruction, 1);
    let memory = MemoryOperand::of(instruction);
    let is_in_memory = instruction.op0_kind() == OpKind::Memory;
    operation(move |run| {
        let found = target.read(run, &memory)?;
        let expected = run.engine.registers().rax & target.mask();
        if found == expected {
            let new = source.read(run, &memory)?;
            target.write(run, &memory, new)?;
        } else {
            // The CPU writes to memory either way, so a read-only page faults.
            if is_in_memory {
                target.write(run, &memory, found)?;
            }
            run.engine.registers().rax = found;
        }
        run.engine.set_flags(subtract(expected, found, 32).flags);
        Ok(())
    })
}
