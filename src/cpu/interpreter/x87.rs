//! The x87 instructions that the engine gets wrong, and the exceptions of those that it runs.

use emumassif_syscalls::{Fault, FpuState};
use iced_x86::{CpuidFeature, Instruction, MemorySize, Mnemonic, OpKind};

use super::elementary::{self, LN_2, PI};
use super::float_lanes::order_as_flags;
use super::operands::{Address, Operand};
use super::real::{Class, QUIET, Real};
use super::rounding::{ALL_EXCEPTIONS, DENORMAL, Format, INEXACT, INVALID, MASKS_SHIFT, Rounding, Rules};
use super::{Action, Outcome, Run, action};

/// The condition bits of the status word.
const C0: u16 = 0x100;
const C1: u16 = 0x200;
const C2: u16 = 0x400;
const C3: u16 = 0x4000;

/// What must happen before the engine runs an instruction that shares the x87's state.
pub fn prelude(instruction: &Instruction) -> Option<Action> {
    use CpuidFeature::{FPU, FPU287, FPU387, SSSE3};
    use Mnemonic::*;
    let is_x87 = instruction.cpuid_features().iter().any(|feature| matches!(feature, FPU | FPU287 | FPU387));
    match instruction.mnemonic() {
        Fnstsw | Fnstcw | Fnsave | Fnclex | Fninit | Cvtpi2ps | Cvtps2pi | Cvttps2pi | Cvtpd2pi
        | Cvttpd2pi => action(|run| {
            run.engine.settle_exceptions();
            Ok(())
        }),
        // The engine forgets that these, like all MMX instructions, reset the top of the stack.
        mnemonic
            if mnemonic == Emms
                || instruction.op0_register().is_mm() && instruction.cpuid_features() == [SSSE3] =>
        {
            on_stack(instruction, |stack, _| {
                stack.move_top((8 - stack.top()) % 8);
                stack.state.tags = 0xff;
                Ok(())
            })
        }
        mnemonic if is_x87 || mnemonic == Wait => action(wait),
        _ => None,
    }
}

/// An unmasked exception faults at the next instruction that waits for the x87.
fn wait(run: &mut Run) -> Outcome {
    let (control, status) = run.engine.settle_exceptions();
    if u32::from(control) & DENORMAL == 0 {
        *run.warning = Some(
            "the program unmasked the x87's denormal-operand exception, which most instructions will not raise",
        );
    }
    if u32::from(status & !control) & ALL_EXCEPTIONS == 0 {
        return Ok(());
    }
    *run.warning =
        Some("an unmasked x87 exception gives SIGFPE, but its instruction has stored the masked result");
    Err(Fault::X87_EXCEPTION.into())
}

/// The x87's state during one instruction.
struct Stack {
    state: FpuState,
    rules: Rules,
}

impl Stack {
    fn get(&self, depth: usize) -> Real {
        Format::unpack_extended(self.state.st[depth])
    }

    fn set(&mut self, depth: usize, value: Real) {
        self.state.st[depth] = Format::pack_extended(value);
    }

    fn top(&self) -> u16 {
        self.state.status >> 11 & 7
    }

    fn move_top(&mut self, by: u16) {
        self.state.status = self.state.status & !(7 << 11) | ((self.top() + by) % 8) << 11;
        self.state.st.rotate_left(by.into());
    }

    fn push(&mut self, value: Real) {
        self.move_top(7);
        self.state.tags |= 1 << self.top();
        self.set(0, value);
    }

    fn pop(&mut self) {
        self.state.tags &= !(1 << self.top());
        self.move_top(1);
    }

    /// Of two NaNs, the x87 picks the one with the larger payload.
    fn finish(&mut self, format: Format, inputs: [Real; 2], exact: Real) -> Real {
        let rank = |input: Real| (input.is_nan(), input.digits, !input.is_negative);
        let inputs = if rank(inputs[0]) >= rank(inputs[1]) { inputs } else { [inputs[1], inputs[0]] };
        self.rules.finish(format, &inputs, exact)
    }

    /// Rounds a function of the top of the stack.
    fn of_top(&mut self, exact: Real) -> Real {
        self.rules.finish(Format::EXTENDED, &[self.get(0)], exact)
    }

    /// Puts a function of the top two at this depth.
    fn combine(&mut self, depth: usize, function: impl Fn(Real, Real) -> Real) {
        let (top, below) = (self.get(0), self.get(1));
        let result = self.finish(Format::EXTENDED, [top, below], function(top, below));
        self.set(depth, result);
    }

    /// The format that the control word chooses for arithmetic.
    fn working_format(&self) -> Format {
        Format::EXTENDED.with_precision([24, 64, 53, 64][usize::from(self.state.control >> 8 & 3)])
    }
}

/// The instruction's pops are made after `body`.
fn on_stack(
    instruction: &Instruction,
    body: impl Fn(&mut Stack, &mut Run) -> Outcome + 'static,
) -> Option<Action> {
    let pops = instruction.fpu_stack_increment_info().increment().max(0);
    action(move |run| {
        wait(run)?;
        let state = run.engine.x87();
        let mut stack =
            Stack { state, rules: Rules::new((u32::from(state.control) & ALL_EXCEPTIONS) << MASKS_SHIFT, 0) };
        stack.rules.set_rounding(u32::from(state.control) >> 10);
        stack.state.status &= !C1;
        body(&mut stack, run)?;
        (0..pops).for_each(|_| stack.pop());
        stack.state.status |= stack.rules.raised as u16;
        run.engine.set_x87(&stack.state);
        Ok(())
    })
}

pub fn action_for(instruction: &Instruction) -> Option<Action> {
    use Mnemonic::*;
    let plain = |body: fn(&mut Stack)| {
        on_stack(instruction, move |stack, _| {
            body(stack);
            Ok(())
        })
    };
    match instruction.mnemonic() {
        Fsin => plain(|stack| on_circle(stack, |sine, _| (sine, None))),
        Fcos => plain(|stack| on_circle(stack, |_, cosine| (cosine, None))),
        Fsincos => plain(|stack| on_circle(stack, |sine, cosine| (sine, Some(cosine)))),
        Fptan => plain(|stack| {
            on_circle(stack, |sine, cosine| {
                (sine / cosine, Some(if sine.is_nan() { sine } else { Real::ONE }))
            })
        }),
        Fpatan => plain(|stack| stack.combine(1, elementary::angle_of)),
        Fyl2x => plain(|stack| stack.combine(1, |x, y| y * elementary::logarithm(x))),
        Fyl2xp1 => plain(|stack| stack.combine(1, |x, y| y * elementary::logarithm_above_one(x))),
        F2xm1 => plain(|stack| {
            let result = stack.of_top(elementary::power_of_two_less_one(stack.get(0)));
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
        Fdiv | Fdivp | Fidiv => divide(instruction, false),
        Fdivr | Fdivrp | Fidivr => divide(instruction, true),
        Fist | Fistp | Fisttp => store_integer(instruction),
        Fbstp => store_decimal(instruction),
        // The engine lets signalling NaNs through these.
        Fld | Fst | Fstp if instruction.op0_kind() == OpKind::Memory => move_narrow(instruction),
        Fcomi | Fcomip | Fucomi | Fucomip => {
            let (depth, any_nan_is_invalid) =
                (instruction.op1_register().number(), matches!(instruction.mnemonic(), Fcomi | Fcomip));
            on_stack(instruction, move |stack, run| {
                let order = stack.rules.compare(stack.get(0), stack.get(depth), any_nan_is_invalid);
                run.engine.set_flags(order_as_flags(order));
                Ok(())
            })
        }
        Fnstenv if instruction.memory_size() == MemorySize::FpuEnv28 => {
            store_environment(Address::of(instruction))
        }
        _ => None,
    }
}

/// `choose` gives the new top, and a value to push, from the sine and the cosine.
fn on_circle(stack: &mut Stack, choose: fn(Real, Real) -> (Real, Option<Real>)) {
    let angle = stack.get(0);
    let is_out_of_range = angle.class == Class::Finite && angle.exponent >= 63;
    stack.state.status = stack.state.status & !C2 | if is_out_of_range { C2 } else { 0 };
    if !is_out_of_range {
        let (sine, cosine) = elementary::circle(angle);
        let (first, second) = choose(sine, cosine);
        let (first, second) = (stack.of_top(first), second.map(|second| stack.of_top(second)));
        stack.set(0, first);
        second.into_iter().for_each(|second| stack.push(second));
    }
}

/// A real CPU may need several runs for this, and says so in C2. We never do.
fn remainder(stack: &mut Stack, to_nearest: bool) {
    let (dividend, divisor) = (stack.get(0), stack.get(1));
    let (rest, quotient) = match (dividend.class, divisor.class) {
        (Class::Infinite, _) | (_, Class::Zero) => (Real::INDEFINITE, 0),
        (Class::Finite, Class::Finite) => dividend.remainder(divisor, to_nearest),
        _ => (dividend, 0),
    };
    stack.combine(0, |_, _| rest);
    // A NaN has no quotient.
    stack.state.status &= !if stack.get(0).is_nan() { C2 } else { C0 | C2 | C3 };
    for (bit, condition) in [C1, C3, C0].into_iter().enumerate() {
        stack.state.status |= condition * (quotient >> bit & 1) as u16;
    }
}

fn scale(value: Real, power: Real) -> Real {
    let size = match power.class {
        Class::Infinite => {
            return value
                * Real::special(if power.is_negative { Class::Zero } else { Class::Infinite }, false);
        }
        // Beyond this, any value overflows or vanishes.
        _ => power.digits.unbounded_shr((127 - power.exponent.min(20)) as u32) as i32,
    };
    value.times_two_to(if power.is_negative { -size } else { size })
}

fn extract(stack: &mut Stack) {
    let value = stack.get(0);
    let exponent = stack.of_top(match value.class {
        Class::Finite => i64::from(value.exponent).into(),
        _ => Real::special(Class::Infinite, value.class == Class::Zero),
    });
    stack.set(0, exponent);
    stack.push(Real {
        digits: value.digits | if value.is_nan() { QUIET } else { 0 },
        ..value.times_two_to(-value.exponent)
    });
}

fn push_constant(stack: &mut Stack, constant: Real) {
    let rounded = stack.rules.fit(Format::EXTENDED, constant);
    stack.rules.raised &= !INEXACT;
    stack.push(rounded);
}

/// The engine reports a division by zero even of a zero, an infinity or a NaN.
fn divide(instruction: &Instruction, is_reversed: bool) -> Option<Action> {
    let (memory, address, kind) =
        (Operand::of(instruction, 0), Address::of(instruction), instruction.memory_size());
    let registers = (instruction.op0_kind() == OpKind::Register)
        .then(|| (instruction.op0_register().number(), instruction.op1_register().number()));
    on_stack(instruction, move |stack, run| {
        let (target, source) = match (registers, kind) {
            (Some((target, source)), _) => (target, stack.get(source)),
            (_, MemorySize::Float32) => (0, Format::SINGLE.unpack(memory.read(run, &address)?)),
            (_, MemorySize::Float64) => (0, Format::DOUBLE.unpack(memory.read(run, &address)?)),
            (_, MemorySize::Int16) => (0, i64::from(memory.read(run, &address)? as i16).into()),
            _ => (0, i64::from(memory.read(run, &address)? as i32).into()),
        };
        let inputs = [stack.get(target), source];
        let exact = if is_reversed { inputs[1] / inputs[0] } else { inputs[0] / inputs[1] };
        let result = stack.finish(stack.working_format(), inputs, exact);
        stack.set(target, result);
        Ok(())
    })
}

fn move_narrow(instruction: &Instruction) -> Option<Action> {
    let (memory, address, is_load) =
        (Operand::of(instruction, 0), Address::of(instruction), instruction.mnemonic() == Mnemonic::Fld);
    let format = match memory.size {
        4 => Format::SINGLE,
        8 => Format::DOUBLE,
        _ => return None,
    };
    on_stack(instruction, move |stack, run| {
        if is_load {
            let value = format.unpack(memory.read(run, &address)?);
            let value = stack.rules.finish(Format::EXTENDED, &[value], value);
            stack.push(value);
            return Ok(());
        }
        let value = Real { is_denormal: false, ..stack.get(0) };
        memory.write(run, &address, format.pack(stack.rules.finish(format, &[value], value)))
    })
}

/// Eighteen decimal digits and a sign.
fn store_decimal(instruction: &Instruction) -> Option<Action> {
    let address = Address::of(instruction);
    on_stack(instruction, move |stack, run| {
        let size = (stack.rules.convert_to_integer(stack.get(0), 64) as i64).unsigned_abs();
        let mut bytes: [u8; 10] = std::array::from_fn(|at| {
            let pair = (size / 100_u64.pow(at as u32) % 100) as u8;
            pair / 10 * 16 + pair % 10
        });
        if bytes[9] == 0 {
            bytes[9] = u8::from(stack.get(0).is_negative) << 7;
        } else {
            (bytes, stack.rules.raised) = ([0, 0, 0, 0, 0, 0, 0, 0xc0, 0xff, 0xff], INVALID);
        }
        address.find(run).and_then(|at| run.store(at, bytes))
    })
}

fn store_integer(instruction: &Instruction) -> Option<Action> {
    let (target, address) = (Operand::of(instruction, 0), Address::of(instruction));
    let truncates = instruction.mnemonic() == Mnemonic::Fisttp;
    on_stack(instruction, move |stack, run| {
        if truncates {
            stack.rules.set_rounding(Rounding::TowardZero as u32);
        }
        target.write(run, &address, stack.rules.convert_to_integer(stack.get(0), target.bits()))
    })
}

/// The engine's does not mask the exceptions afterwards.
fn store_environment(address: Address) -> Option<Action> {
    action(move |run| {
        let mut state = run.engine.x87();
        let tag = |physical: u16| {
            let value =
                Format::unpack_extended(state.st[usize::from((physical + 8 - (state.status >> 11 & 7)) % 8)]);
            match value.class {
                _ if state.tags >> physical & 1 == 0 => 3,
                Class::Finite if !value.is_denormal => 0,
                Class::Zero => 1,
                _ => 2,
            }
        };
        let tags = (0..8).map(|physical| tag(physical) << (2 * physical)).sum();
        let at = address.find(run)?;
        run.store(at, [state.control, !0, state.status, !0, tags, !0, 0, 0, 0, 0, 0, 0, 0, !0])?;
        state.control |= ALL_EXCEPTIONS as u16;
        run.engine.set_x87(&state);
        Ok(())
    })
}
