//! SSE's and AVX's floating-point arithmetic: which function goes in which lanes.
//!
//! The engine has the SSE forms, but raises no exceptions, ignores flush-to-zero and picks the wrong NaN.

use emumassif_syscalls::{Access, Fault};
use iced_x86::Instruction;

use super::float_lanes::{self as lane, Float, Function};
use super::lanes::{Inputs, Lane, Vector};
use super::operands::{Kind, Operand, Operands};
use super::rounding::{INEXACT, Rules};
use super::{Action, Outcome, Run, action};

pub fn action_for(name: &str, instruction: &Instruction) -> Option<Action> {
    if name.starts_with("cvt") {
        return conversion(name, Operands::of(instruction));
    }
    let (stem, suffix) = name.split_at(name.len().checked_sub(2)?);
    match suffix {
        "ss" | "ps" => arithmetic::<f32, u32>(stem, suffix == "ss", instruction),
        "sd" | "pd" => arithmetic::<f64, u64>(stem, suffix == "sd", instruction),
        _ => None,
    }
}

/// Which of `a`, `b` and `c` become a function's three arguments.
type Order = [u8; 3];
const AS_GIVEN: Order = [0, 1, 2];

fn arithmetic<F: Float, Bits: Lane + Into<u64> + 'static>(
    stem: &str,
    is_scalar: bool,
    instruction: &Instruction,
) -> Option<Action> {
    let (family, order) = match stem.split_at(stem.len().saturating_sub(3)) {
        (family, "132") => (family, [2, 1, 0]),
        (family, "213") => (family, [0, 2, 1]),
        (family, "231") => (family, AS_GIVEN),
        _ => (stem, AS_GIVEN),
    };
    let mut operands = Operands::of(instruction);
    match family {
        "comi" | "ucomi" => operands.target = Operand::FLAGS,
        "cmp" if !operands.is_vex => operands.immediate &= 7,
        _ => {}
    }
    let count = usize::from(operands.target.size) / Bits::SIZE;
    let shape = Shape { operands, is_scalar, order, sizes: (Bits::SIZE, Bits::SIZE), count };
    match family {
        "add" => shape.basic::<F, Bits>(lane::add::<F>, F::add),
        "sub" => shape.basic::<F, Bits>(lane::subtract::<F>, F::sub),
        "mul" => shape.basic::<F, Bits>(lane::multiply::<F>, F::mul),
        "div" => shape.basic::<F, Bits>(lane::divide::<F>, F::div),
        "sqrt" => shape.of(lane::square_root::<F>),
        "min" => shape.of(lane::extreme::<F, false>),
        "max" => shape.of(lane::extreme::<F, true>),
        "cmp" => shape.of(lane::compare::<F>),
        "comi" => shape.of(lane::compare_to_flags::<F, true>),
        "ucomi" => shape.of(lane::compare_to_flags::<F, false>),
        "round" => shape.of(lane::round::<F>),
        "rcp" => shape.of(lane::reciprocal::<false>),
        "rsqrt" => shape.of(lane::reciprocal::<true>),
        "fmadd" => shape.fused(lane::fused::<F, false, false>),
        "fmsub" => shape.fused(lane::fused::<F, false, true>),
        "fnmadd" => shape.fused(lane::fused::<F, true, false>),
        "fnmsub" => shape.fused(lane::fused::<F, true, true>),
        "addsub" => shape.alternating(lane::subtract::<F>, lane::add::<F>),
        "fmaddsub" => shape.alternating(lane::fused::<F, false, true>, lane::fused::<F, false, false>),
        "fmsubadd" => shape.alternating(lane::fused::<F, false, false>, lane::fused::<F, false, true>),
        "hadd" => shape.horizontal::<Bits>(lane::add::<F>),
        "hsub" => shape.horizontal::<Bits>(lane::subtract::<F>),
        "dp" => packed(operands, dot_product::<F, Bits>),
        _ => None,
    }
}

fn conversion(name: &str, operands: Operands) -> Option<Action> {
    use lane::{from_integer, resize, to_integer};
    let has_long_integer = if name.contains("si2") { operands.b } else { operands.target }.size == 8;
    let sized = |from: usize, to: usize| {
        let count = (usize::from(operands.b.size) / from).min(usize::from(operands.target.size) / to);
        Shape { operands, is_scalar: name.contains("2s"), order: AS_GIVEN, sizes: (from, to), count }
    };
    match name {
        "cvtsi2ss" if has_long_integer => sized(8, 4).of(from_integer::<f32, 64>),
        "cvtsi2sd" if has_long_integer => sized(8, 8).of(from_integer::<f64, 64>),
        "cvtss2si" if has_long_integer => sized(4, 8).of(to_integer::<f32, 64, false>),
        "cvtsd2si" if has_long_integer => sized(8, 8).of(to_integer::<f64, 64, false>),
        "cvttss2si" if has_long_integer => sized(4, 8).of(to_integer::<f32, 64, true>),
        "cvttsd2si" if has_long_integer => sized(8, 8).of(to_integer::<f64, 64, true>),
        "cvtsi2ss" | "cvtdq2ps" => sized(4, 4).of(from_integer::<f32, 32>),
        "cvtsi2sd" | "cvtdq2pd" => sized(4, 8).of(from_integer::<f64, 32>),
        "cvtss2si" | "cvtps2dq" => sized(4, 4).of(to_integer::<f32, 32, false>),
        "cvtsd2si" | "cvtpd2dq" => sized(8, 4).of(to_integer::<f64, 32, false>),
        "cvttss2si" | "cvttps2dq" => sized(4, 4).of(to_integer::<f32, 32, true>),
        "cvttsd2si" | "cvttpd2dq" => sized(8, 4).of(to_integer::<f64, 32, true>),
        "cvtss2sd" | "cvtps2pd" => sized(4, 8).of(resize::<f32, f64>),
        "cvtsd2ss" | "cvtpd2ps" => sized(8, 4).of(resize::<f64, f32>),
        "cvtph2ps" => sized(2, 4).of(lane::from_half),
        "cvtps2ph" => sized(4, 2).of(lane::to_half),
        // The engine takes these for MMX instructions even when they name no MMX register.
        "cvtpi2pd" if operands.b.kind == Kind::Memory => sized(4, 8).of(from_integer::<f64, 32>),
        "cvtpi2ps" if operands.b.kind == Kind::Memory => {
            let shape = sized(4, 4);
            packed(operands, move |x, rules| {
                shape.each_lane([&x.b; 3], from_integer::<f32, 32>, rules).with(1, x.a.0[1])
            })
        }
        _ => None,
    }
}

/// How a function is applied to an instruction's operands.
#[derive(Clone, Copy)]
struct Shape {
    operands: Operands,
    is_scalar: bool,
    order: Order,
    /// Of the lanes that are read, and of those that are written.
    sizes: (usize, usize),
    count: usize,
}

impl Shape {
    fn of(self, function: impl Function) -> Option<Action> {
        let Self { operands, .. } = self;
        if self.is_scalar {
            return self.scalar(operands.a, function);
        }
        packed(operands, move |x, rules| self.each_lane([&x.a, &x.b, &x.c], function, rules))
    }

    /// One lane of `+`, `-`, `*` or `/` is most of what compiled code computes, so it gets a shortcut.
    fn basic<F: Float, Bits: Lane + Into<u64>>(
        self,
        function: impl Function,
        on_host: impl Fn(F, F) -> F + 'static,
    ) -> Option<Action> {
        let (operands, full) = (self.operands, self.of(function)?);
        if !self.is_scalar {
            return Some(full);
        }
        let shortcut = move |run: &mut Run| {
            let b = match operands.b.kind {
                Kind::Vector => run.engine.xmm(operands.b.number)[0],
                _ => {
                    let address = operands.address.unchecked(run);
                    Bits::read_from_bytes(run.cached_bytes(address, Bits::SIZE, Access::Read)?).ok()?.into()
                }
            };
            let ([low, high], mask) = (*run.engine.xmm(operands.a), u64::MAX >> (64 - 8 * Bits::SIZE));
            let result = on_host(F::of(low), F::of(b));
            let is_safe = Rules::new(*run.engine.mxcsr(), 0).is_lax()
                && [result, F::of(low), F::of(b)].iter().all(|value| value.is_ample());
            is_safe.then(|| operands.write_xmm(run, [low & !mask | result.bits(), high]))
        };
        action(move |run| shortcut(run).map_or_else(|| (full.operation.body)(run), Ok))
    }

    /// The target is also a source, and the name gives their order.
    fn fused(self, function: impl Function) -> Option<Action> {
        let ordered = move |a, b, c, rules: &mut Rules| {
            let [a, b, c] = self.arrange([a, b, c]);
            function(a, b, c, rules)
        };
        if self.is_scalar { self.scalar(self.operands.c, ordered) } else { self.of(ordered) }
    }

    #[inline(always)]
    fn arrange<T: Copy>(&self, [a, b, c]: [T; 3]) -> [T; 3] {
        self.order.map(|position| [a, b, c, c][usize::from(position % 4)])
    }

    fn alternating(self, even: impl Function, odd: impl Function) -> Option<Action> {
        packed(self.operands, move |x, rules| {
            let mut is_odd = true;
            let either = |a, b, c, rules: &mut Rules| {
                is_odd = !is_odd;
                if is_odd { odd(a, b, c, rules) } else { even(a, b, c, rules) }
            };
            self.each_lane(self.arrange([&x.a, &x.b, &x.c]), either, rules)
        })
    }

    fn horizontal<Bits: Lane + 'static>(self, function: impl Function) -> Option<Action> {
        packed(self.operands, move |x, rules| {
            let (left, right) = (x.pairs::<Bits>(|left, _| left), x.pairs::<Bits>(|_, right| right));
            self.each_lane([&left, &right, &x.c], function, rules)
        })
    }

    /// The bits of a lane that is written.
    #[inline(always)]
    fn mask(&self) -> u64 {
        u64::MAX >> (64 - 8 * self.sizes.1)
    }

    /// The rest of a vector target comes from the register `rest_from`.
    fn scalar(self, rest_from: u8, function: impl Function) -> Option<Action> {
        let (operands, mask) = (self.operands, self.mask());
        action(move |run| {
            let b = operands.b.read(run, &operands.address)?;
            let (a, c) = (run.engine.xmm(operands.a)[0], run.engine.xmm(operands.c)[0]);
            let result = under_rules(run, &operands, |rules| function(a, b, c, rules))?;
            if operands.target.kind != Kind::Vector {
                return operands.target.write(run, &operands.address, result);
            }
            let [low, high] = *run.engine.xmm(rest_from);
            operands.write_xmm(run, [low & !mask | result & mask, high]);
            Ok(())
        })
    }

    /// Lanes past the count become zero.
    #[inline(always)]
    fn each_lane(
        &self,
        inputs: [&Vector; 3],
        mut function: impl FnMut(u64, u64, u64, &mut Rules) -> u64,
        rules: &mut Rules,
    ) -> Vector {
        let ((from, to), mut result) = (self.sizes, Vector::default());
        for index in 0..self.count {
            let [a, b, c] = inputs.map(|input| input.sized(from, index));
            result.0[index * to / 8 % 4] |= (function(a, b, c, rules) & self.mask()) << (index * to % 8 * 8);
        }
        result
    }
}

fn packed(operands: Operands, compute: impl Fn(&Inputs, &mut Rules) -> Vector + 'static) -> Option<Action> {
    action(move |run| {
        let inputs = operands.read(run)?;
        let result = under_rules(run, &operands, |rules| compute(&inputs, rules))?;
        operands.write(run, result)
    })
}

#[inline(always)]
fn under_rules<T>(run: &mut Run, operands: &Operands, compute: impl FnOnce(&mut Rules) -> T) -> Outcome<T> {
    let mut rules = Rules::new(*run.engine.mxcsr(), operands.immediate);
    let result = compute(&mut rules);
    if rules.raised != 0 {
        record(run, &rules)?;
    }
    Ok(result)
}

/// Records what was raised in MXCSR, and faults if any of it is unmasked.
#[cold]
fn record(run: &mut Run, rules: &Rules) -> Outcome {
    // The exceptions of the operands are found first, and then there is no result to be inexact.
    const EARLY: u32 = 7;
    let unmasked = rules.unmasked();
    *run.engine.mxcsr() |= match unmasked {
        0 | INEXACT => rules.raised,
        _ if unmasked & EARLY != 0 => rules.raised & EARLY,
        _ => rules.raised & !INEXACT,
    };
    if unmasked == 0 { Ok(()) } else { Err(Fault::SIMD_EXCEPTION.into()) }
}

fn dot_product<F: Float, Bits: Lane>(x: &Inputs, rules: &mut Rules) -> Vector {
    let mut sums = [0; 2];
    for (half, sum) in sums.iter_mut().enumerate().take(x.width / 16) {
        let mut pair = |first: usize| {
            let [left, right] = [first, first + 1].map(|index| {
                let [a, b] = [&x.a, &x.b].map(|input| input.sized(Bits::SIZE, half * Bits::PER_HALF + index));
                if x.field(1, 4 + index) == 1 { lane::multiply::<F>(a, b, 0, rules) } else { 0 }
            });
            lane::add::<F>(left, right, 0, rules)
        };
        *sum = pair(0);
        if Bits::PER_HALF == 4 {
            *sum = lane::add::<F>(*sum, pair(2), 0, rules);
        }
    }
    x.in_halves::<Bits>(|first, index| {
        Vector::of(sums[first / Bits::PER_HALF] * x.field(1, index) as u64).at(0)
    })
}
