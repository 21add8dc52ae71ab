//! The x87's `+`, `-`, `*` and `/`, and its moves between registers, for [`super::x87`].
//!
//! These are most of what compiled code asks of the x87, so their forms with registers get shortcuts.

use iced_x86::{Instruction, MemorySize, Mnemonic, OpKind};

use super::operands::{MemoryOperand, Operand};
use super::real::Real;
use super::rounding::{FloatFormat, Rules};
use super::x87::{on_stack, with_shortcut};
use super::x87_stack::X87Stack;
use super::{AnyOperation, short_real};

pub fn operation_for(instruction: &Instruction) -> Option<AnyOperation> {
    use Mnemonic::*;
    match instruction.mnemonic() {
        // The engine reports a division by zero even of a zero, an infinity or a NaN.
        Fdiv | Fdivp | Fidiv | Fdivr | Fdivrp | Fidivr => {
            arithmetic(instruction, |a, b, _| a / b, |a, b| Some(short_real::quotient(a, b)))
        }
        // The rest are ours only for the shortcuts' sake, and those take no operand in memory.
        _ if instruction.op0_kind() != OpKind::Register => None,
        Fadd | Faddp => arithmetic(instruction, |a, b, rules| rules.sum(a, b), short_real::sum),
        Fsub | Fsubp | Fsubr | Fsubrp => {
            arithmetic(instruction, |a, b, rules| rules.sum(a, -b), |a, b| short_real::sum(a, -b))
        }
        Fmul | Fmulp => arithmetic(instruction, |a, b, _| a * b, |a, b| Some(short_real::product(a, b))),
        Fld => moving(instruction, 0, |stack, depth| stack.push_bits(stack.bits(depth))),
        Fst | Fstp => moving(instruction, 0, |stack, depth| stack.fill(depth, stack.bits(0))),
        Fxch => moving(instruction, 1, |stack, depth| stack.exchange(depth)),
        _ => None,
    }
}

/// `body` gets the depth of the register that is the operand at `position`.
fn moving(
    instruction: &Instruction,
    position: u32,
    body: impl Fn(&mut X87Stack, usize) + Copy + 'static,
) -> Option<AnyOperation> {
    let depth = instruction.op_register(position).number();
    let full = on_stack(instruction, move |stack| {
        body(stack, depth);
        Ok(())
    })?;
    Some(with_shortcut(full, instruction, move |stack| {
        body(stack, depth);
        Some(())
    }))
}

/// `exactly` takes any two numbers, and `quickly` most normal ones.
fn arithmetic(
    instruction: &Instruction,
    exactly: fn(Real, Real, &Rules) -> Real,
    quickly: impl Fn(Real, Real) -> Option<Real> + 'static,
) -> Option<AnyOperation> {
    use Mnemonic::*;
    let is_reversed = matches!(instruction.mnemonic(), Fsubr | Fsubrp | Fdivr | Fdivrp | Fidivr);
    let is_in_memory = instruction.op0_kind() != OpKind::Register;
    let target_depth = if is_in_memory { 0 } else { instruction.op0_register().number() };
    let source_depth = instruction.op1_register().number();
    let operand = Operand::of(instruction, 0);
    let memory = MemoryOperand::of(instruction);
    let memory_size = instruction.memory_size();
    let full = on_stack(instruction, move |stack| {
        let source = if is_in_memory {
            unpack_source(memory_size, operand.read(stack.run, &memory)?)
        } else {
            stack.get(source_depth)
        };
        let target = stack.get(target_depth);
        let (left, right) = if is_reversed { (source, target) } else { (target, source) };
        let exact = exactly(left, right, &stack.rules);
        let result = stack.finish(stack.working_format(), [target, source], exact);
        stack.set(target_depth, result);
        Ok(())
    })?;
    if is_in_memory {
        return Some(full);
    }
    let (left, right) = if is_reversed { (source_depth, target_depth) } else { (target_depth, source_depth) };
    Some(with_shortcut(full, instruction, move |stack| {
        let exact = quickly(stack.get_normal(left)?, stack.get_normal(right)?)?;
        stack.set_if_normal(target_depth, exact)
    }))
}

/// The value of an arithmetic instruction's operand in memory.
fn unpack_source(size: MemorySize, bits: u64) -> Real {
    match size {
        MemorySize::Float32 => FloatFormat::SINGLE.unpack(bits),
        MemorySize::Float64 => FloatFormat::DOUBLE.unpack(bits),
        MemorySize::Int16 => i64::from(bits as i16).into(),
        _ => i64::from(bits as i32).into(),
    }
}
