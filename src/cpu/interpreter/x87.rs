//! The x87 instructions that the engine gets wrong, and the exceptions of those that it runs, for [`super::plan`].

use emumassif_syscalls::Fault;
use iced_x86::{CpuidFeature, Instruction, MemorySize, Mnemonic, OpKind};

use super::elementary::{self, LN_2, PI};
use super::mxcsr::{ALL_EXCEPTIONS, DENORMAL_OPERAND, INEXACT, INVALID_OPERATION};
use super::operands::{MemoryOperand, Operand};
use super::real::{Class, Real};
use super::rounding::{FloatFormat, Rounding};
use super::x87_stack::{C0, C1, C2, C3, X87Stack};
use super::{AnyOperation, CpuRun, OrFault, eflags, operation, x87_basic};

/// What must happen before the engine runs an instruction that shares the x87's state.
pub fn prelude(instruction: &Instruction) -> Option<AnyOperation> {
    use CpuidFeature::{FPU, FPU287, FPU387, SSSE3};
    use Mnemonic::*;
    let features = instruction.cpuid_features();
    let is_x87 = features.iter().any(|feature| matches!(feature, FPU | FPU287 | FPU387));
    let is_ssse3_on_mmx = instruction.op0_register().is_mm() && features == [SSSE3];
    match instruction.mnemonic() {
        // These do not wait for the x87, but the exceptions so far must be in the status registers.
        Fnstsw | Fnstcw | Fnsave | Fnclex | Fninit | Cvtpi2ps | Cvtps2pi | Cvttps2pi | Cvtpd2pi
        | Cvttpd2pi => operation(|run| {
            run.engine.settle_exceptions();
            Ok(())
        }),
        // The engine forgets that these, like all MMX instructions, reset the top of the stack.
        mnemonic if mnemonic == Emms || is_ssse3_on_mmx => on_stack(instruction, |stack| {
            stack.enter_mmx();
            Ok(())
        }),
        // These read or replace the status word, so they too need the exceptions so far.
        Wait | Fldenv | Frstor | Fnstenv => operation(wait),
        _ if is_x87 => Some(operation(wait)?.with_shortcut(|run| is_all_masked(run).then_some(()))),
        _ => None,
    }
}

/// Whether no exception can fault, so that there is nothing to wait for.
#[inline(always)]
fn is_all_masked(run: &CpuRun) -> bool {
    u32::from(run.engine.x87_registers().control) & ALL_EXCEPTIONS == ALL_EXCEPTIONS
}

/// An unmasked exception faults at the next instruction that waits for the x87.
fn wait(run: &mut CpuRun) -> OrFault {
    let words = run.engine.settle_exceptions();
    let unmasked = !u32::from(words.control) & ALL_EXCEPTIONS;
    if unmasked & DENORMAL_OPERAND != 0 {
        *run.warning = Some(
            "the program unmasked the x87's denormal-operand exception, which most instructions will not raise",
        );
    }
    if u32::from(words.status) & unmasked == 0 {
        return Ok(());
    }
    *run.warning =
        Some("an unmasked x87 exception gives SIGFPE, but its instruction has stored the masked result");
    Err(Fault::X87_EXCEPTION.into())
}

fn pops_of(instruction: &Instruction) -> i32 {
    instruction.fpu_stack_increment_info().increment().max(0)
}

/// Makes the operation that runs `body` on the x87's registers, and then pops as many as the instruction does.
pub fn on_stack(
    instruction: &Instruction,
    body: impl Fn(&mut X87Stack) -> OrFault + 'static,
) -> Option<AnyOperation> {
    let pops = pops_of(instruction);
    operation(move |run| {
        if !is_all_masked(run) {
            wait(run)?;
        }
        run_and_pop(run, pops, &body)
    })
}

/// Has translated code try `attempt` in place of the body of an operation from [`on_stack`].
pub fn with_shortcut(
    full: AnyOperation,
    instruction: &Instruction,
    attempt: impl Fn(&mut X87Stack) -> Option<()> + 'static,
) -> AnyOperation {
    let pops = pops_of(instruction);
    full.with_shortcut(move |run| {
        if !is_all_masked(run) {
            return None;
        }
        run_and_pop(run, pops, |stack| attempt(stack).ok_or(())).ok()
    })
}

/// If `body` fails, nothing is popped and the status word stays as it was.
#[inline(always)]
fn run_and_pop<E>(
    run: &mut CpuRun,
    pops: i32,
    body: impl Fn(&mut X87Stack) -> Result<(), E>,
) -> Result<(), E> {
    let mut stack = X87Stack::new(run);
    stack.set_condition(C1, false);
    body(&mut stack)?;
    for _ in 0..pops {
        stack.pop();
    }
    stack.commit();
    Ok(())
}

pub fn operation_for(instruction: &Instruction) -> Option<AnyOperation> {
    use Mnemonic::*;
    // Most of these touch nothing but the x87's registers.
    let plain = |body: fn(&mut X87Stack)| {
        on_stack(instruction, move |stack| {
            body(stack);
            Ok(())
        })
    };
    match instruction.mnemonic() {
        Fsin => plain(|stack| trigonometry(stack, |sine, _| (sine, None))),
        Fcos => plain(|stack| trigonometry(stack, |_, cosine| (cosine, None))),
        Fsincos => plain(|stack| trigonometry(stack, |sine, cosine| (sine, Some(cosine)))),
        Fptan => plain(|stack| trigonometry(stack, tangent_and_one)),
        Fpatan => plain(|stack| stack.combine(1, elementary::angle_of)),
        Fyl2x => plain(|stack| stack.combine(1, |x, y| y * elementary::logarithm(x))),
        Fyl2xp1 => plain(|stack| stack.combine(1, |x, y| y * elementary::logarithm_above_one(x))),
        F2xm1 => plain(|stack| {
            let result = stack.finish_from_top(elementary::power_of_two_less_one(stack.get(0)));
            stack.set(0, result);
        }),
        Fprem => plain(|stack| remainder(stack, false)),
        Fprem1 => plain(|stack| remainder(stack, true)),
        Fscale => plain(|stack| stack.combine(0, scale)),
        Fxtract => plain(extract),
        Fldpi => plain(|stack| push_constant(stack, PI)),
        Fldln2 => plain(|stack| push_constant(stack, LN_2)),
        Fldl2e => plain(|stack| push_constant(stack, Real::ONE / LN_2)),
        Fldl2t => plain(|stack| push_constant(stack, elementary::logarithm(10.into()))),
        Fldlg2 => plain(|stack| push_constant(stack, Real::ONE / elementary::logarithm(10.into()))),
        Fist | Fistp | Fisttp => store_integer(instruction),
        Fbstp => store_decimal(instruction),
        // The engine lets signalling NaNs through these.
        Fld | Fst | Fstp if instruction.op0_kind() == OpKind::Memory => move_narrow(instruction),
        Fcomi | Fcomip | Fucomi | Fucomip => compare_to_flags(instruction),
        // The engine does not mask the exceptions after this.
        Fnstenv if instruction.memory_size() == MemorySize::FpuEnv28 => {
            store_environment(MemoryOperand::of(instruction))
        }
        _ => x87_basic::operation_for(instruction),
    }
}

/// `choose` gives the new top, and perhaps a value to push, from the sine and the cosine of the old top.
fn trigonometry(stack: &mut X87Stack, choose: fn(Real, Real) -> (Real, Option<Real>)) {
    let angle = stack.get(0);
    // The CPU leaves an angle of 2^63 or more as it is, and says so in C2.
    let is_out_of_range = angle.class == Class::Finite && angle.exponent >= 63;
    stack.set_condition(C2, is_out_of_range);
    if is_out_of_range {
        return;
    }
    let (sine, cosine) = elementary::sine_and_cosine(angle);
    let (top, pushed) = choose(sine, cosine);
    // Both are rounded while the angle is still on top, since a NaN there becomes the result.
    let top = stack.finish_from_top(top);
    let pushed = pushed.map(|exact| stack.finish_from_top(exact));
    stack.set(0, top);
    if let Some(pushed) = pushed {
        stack.push(pushed);
    }
}

/// `fptan` pushes a one above the tangent, unless that is a NaN.
fn tangent_and_one(sine: Real, cosine: Real) -> (Real, Option<Real>) {
    let pushed = if sine.is_nan() { sine } else { Real::ONE };
    (sine / cosine, Some(pushed))
}

/// A real CPU may need several runs to find a remainder, and says so in C2. We never do.
fn remainder(stack: &mut X87Stack, to_nearest: bool) {
    let dividend = stack.get(0);
    let divisor = stack.get(1);
    let (rest, quotient) = match (dividend.class, divisor.class) {
        (Class::Infinite, _) | (_, Class::Zero) => (Real::INDEFINITE, 0),
        (Class::Finite, Class::Finite) => dividend.remainder(divisor, to_nearest),
        _ => (dividend, 0),
    };
    stack.combine(0, |_, _| rest);
    stack.set_condition(C2, false);
    // The other three codes get the lowest bits of the quotient. A NaN has none, and leaves them.
    if !stack.get(0).is_nan() {
        stack.set_condition(C1, quotient & 1 != 0);
        stack.set_condition(C3, quotient & 2 != 0);
        stack.set_condition(C0, quotient & 4 != 0);
    }
}

/// Multiplies by two to the whole part of `power`.
fn scale(value: Real, power: Real) -> Real {
    /// With a power of two to this, any value overflows or vanishes.
    const LARGEST_EXPONENT: i32 = 20;
    if power.class == Class::Infinite {
        let factor = if power.is_negative { Class::Zero } else { Class::Infinite };
        return value * Real::special(factor, false);
    }
    let size = power.whole_part(LARGEST_EXPONENT) as i32;
    value.times_two_to(if power.is_negative { -size } else { size })
}

/// Replaces the top with its exponent, and pushes its significand.
fn extract(stack: &mut X87Stack) {
    let value = stack.get(0);
    let exponent = match value.class {
        Class::Finite => i64::from(value.exponent).into(),
        _ => Real::special(Class::Infinite, value.class == Class::Zero),
    };
    let exponent = stack.finish_from_top(exponent);
    let significand = if value.is_nan() { value.quieted() } else { value.times_two_to(-value.exponent) };
    stack.set(0, exponent);
    stack.push(significand);
}

/// A constant is rounded by the control word, but raises no exception.
fn push_constant(stack: &mut X87Stack, constant: Real) {
    let rounded = stack.rules.fit(FloatFormat::EXTENDED, constant);
    stack.rules.raised &= !INEXACT;
    stack.push(rounded);
}

fn compare_to_flags(instruction: &Instruction) -> Option<AnyOperation> {
    let depth = instruction.op1_register().number();
    let any_nan_is_invalid = matches!(instruction.mnemonic(), Mnemonic::Fcomi | Mnemonic::Fcomip);
    on_stack(instruction, move |stack| {
        let order = stack.rules.compare(stack.get(0), stack.get(depth), any_nan_is_invalid);
        stack.run.engine.set_flags(eflags::of_order(order));
        Ok(())
    })
}

/// Loads or stores a single or a double. The engine keeps the extended format, which needs no conversion.
fn move_narrow(instruction: &Instruction) -> Option<AnyOperation> {
    let operand = Operand::of(instruction, 0);
    let memory = MemoryOperand::of(instruction);
    let is_load = instruction.mnemonic() == Mnemonic::Fld;
    let format = match instruction.memory_size() {
        MemorySize::Float32 => FloatFormat::SINGLE,
        MemorySize::Float64 => FloatFormat::DOUBLE,
        _ => return None,
    };
    on_stack(instruction, move |stack| {
        if is_load {
            let value = format.unpack(operand.read(stack.run, &memory)?);
            let value = stack.rules.finish(FloatFormat::EXTENDED, &[value], value);
            stack.push(value);
            Ok(())
        } else {
            // A store raises no denormal-operand exception.
            let value = Real { is_denormal: false, ..stack.get(0) };
            let rounded = stack.rules.finish(format, &[value], value);
            operand.write(stack.run, &memory, format.pack(rounded))
        }
    })
}

/// Stores packed BCD: nine bytes with two decimal digits each, and a byte for the sign.
fn store_decimal(instruction: &Instruction) -> Option<AnyOperation> {
    const SIGN_BYTE: usize = 9;
    const BCD_INDEFINITE: [u8; 10] = [0, 0, 0, 0, 0, 0, 0, 0xc0, 0xff, 0xff];
    let memory = MemoryOperand::of(instruction);
    on_stack(instruction, move |stack| {
        let value = stack.get(0);
        let mut rest = (stack.rules.convert_to_integer(value, 64) as i64).unsigned_abs();
        let mut bytes = [0; 10];
        for byte in &mut bytes[..SIGN_BYTE] {
            let two_digits = (rest % 100) as u8;
            *byte = ((two_digits / 10) << 4) | (two_digits % 10);
            rest /= 100;
        }
        bytes[SIGN_BYTE] = u8::from(value.is_negative) << 7;
        if rest != 0 {
            bytes = BCD_INDEFINITE;
            stack.rules.raised = INVALID_OPERATION;
        }
        memory.store(stack.run, bytes)
    })
}

fn store_integer(instruction: &Instruction) -> Option<AnyOperation> {
    let target = Operand::of(instruction, 0);
    let memory = MemoryOperand::of(instruction);
    let truncates = instruction.mnemonic() == Mnemonic::Fisttp;
    on_stack(instruction, move |stack| {
        if truncates {
            stack.rules.set_rounding(Rounding::TowardZero as u32);
        }
        let integer = stack.rules.convert_to_integer(stack.get(0), target.bits());
        target.write(stack.run, &memory, integer)
    })
}

/// `fnstenv`, which stores seven doublewords and then masks every exception.
fn store_environment(memory: MemoryOperand) -> Option<AnyOperation> {
    /// A CPU fills the unused upper half of a doubleword with ones.
    const RESERVED: u32 = 0xffff_0000;
    operation(move |run| {
        let mut state = run.engine.x87();
        let control = RESERVED | u32::from(state.control);
        let status = RESERVED | u32::from(state.status);
        let tags = RESERVED | u32::from(X87Stack::new(run).full_tags());
        // The last four describe the latest instruction and its operand, which we do not keep.
        memory.store(run, [control, status, tags, 0, 0, 0, RESERVED])?;
        state.control |= ALL_EXCEPTIONS as u16;
        run.engine.set_x87(&state);
        Ok(())
    })
}
