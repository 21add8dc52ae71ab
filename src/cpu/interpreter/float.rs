//! The table of SSE's and AVX's floating-point arithmetic, which [`super::plan`] consults. It says which function of
//! `float_lanes.rs` goes in which lanes.
//!
//! The engine has the SSE forms, but raises no exceptions, ignores flush-to-zero and picks the wrong NaN.

use std::ops::{Add, Div, Mul, Sub};

use emumassif_syscalls::Fault;
use iced_x86::Instruction;

use super::float_lanes::{self as lane, Float, LaneFunction};
use super::lanes::{Half, Lane, Vector, VectorInputs};
use super::mxcsr::{INEXACT, PRE_COMPUTATION};
use super::operands::{Operand, OperandKind, VectorOperands};
use super::rounding::Rules;
use super::{AnyOperation, CpuRun, OrFault, float_shortcuts, operation};

pub fn operation_for(name: &str, instruction: &Instruction) -> Option<AnyOperation> {
    if name.starts_with("cvt") {
        return conversion(name, VectorOperands::of(instruction));
    }
    let (stem, suffix) = name.split_at(name.len().checked_sub(2)?);
    match suffix {
        "ss" | "ps" => arithmetic::<f32, u32>(stem, suffix == "ss", instruction),
        "sd" | "pd" => arithmetic::<f64, u64>(stem, suffix == "sd", instruction),
        _ => None,
    }
}

/// Which of the inputs `a`, `b` and `c` become a function's three arguments.
type ArgumentOrder = [u8; 3];
const A: u8 = 0;
const B: u8 = 1;
const C: u8 = 2;
const AS_GIVEN: ArgumentOrder = [A, B, C];

fn arithmetic<F: Float, Bits: Lane + 'static>(
    stem: &str,
    is_scalar: bool,
    instruction: &Instruction,
) -> Option<AnyOperation> {
    // The digits in a fused instruction's name are its factors and its addend. Operand 1 is `c`, 2 is `a` and 3 is `b`.
    let (family, order) = match stem.split_at(stem.len().saturating_sub(3)) {
        (family, "132") => (family, [C, B, A]),
        (family, "213") => (family, [A, C, B]),
        (family, "231") => (family, AS_GIVEN),
        _ => (stem, AS_GIVEN),
    };
    let mut operands = VectorOperands::of(instruction);
    match family {
        "comi" | "ucomi" => operands.target = Operand::FLAGS,
        "cmp" if !operands.is_vex => operands.immediate &= lane::SSE_PREDICATE,
        _ => {}
    }
    let count = usize::from(operands.target.size) / Bits::SIZE;
    let shape =
        LaneShape { operands, is_scalar, order, source_size: Bits::SIZE, result_size: Bits::SIZE, count };
    match family {
        "add" => shape.basic::<F, true>(lane::add::<F>, F::add, F::Packed::add),
        "sub" => shape.basic::<F, true>(lane::subtract::<F>, F::sub, F::Packed::sub),
        "mul" => shape.basic::<F, false>(lane::multiply::<F>, F::mul, F::Packed::mul),
        "div" => shape.basic::<F, false>(lane::divide::<F>, F::div, F::Packed::div),
        "sqrt" => shape.apply(lane::square_root::<F>),
        "min" => shape.apply(lane::extreme::<F, false>),
        "max" => shape.apply(lane::extreme::<F, true>),
        "cmp" => shape.apply(lane::compare::<F>),
        "comi" => shape.apply(lane::compare_to_flags::<F, true>),
        "ucomi" => shape.apply(lane::compare_to_flags::<F, false>),
        "round" => shape.apply(lane::round::<F>),
        "rcp" => shape.apply(lane::reciprocal::<false>),
        "rsqrt" => shape.apply(lane::reciprocal::<true>),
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

fn conversion(name: &str, operands: VectorOperands) -> Option<AnyOperation> {
    use lane::{from_integer, resize, to_integer};
    let integer = if name.contains("si2") { operands.b } else { operands.target };
    let has_long_integer = integer.size == 8;
    let is_scalar = name.contains("2s");
    let sized = |source_size: usize, result_size: usize| {
        let source_lanes = usize::from(operands.b.size) / source_size;
        let result_lanes = usize::from(operands.target.size) / result_size;
        let count = source_lanes.min(result_lanes);
        LaneShape { operands, is_scalar, order: AS_GIVEN, source_size, result_size, count }
    };
    match name {
        "cvtsi2ss" if has_long_integer => sized(8, 4).apply(from_integer::<f32, 64>),
        "cvtsi2sd" if has_long_integer => sized(8, 8).apply(from_integer::<f64, 64>),
        "cvtss2si" if has_long_integer => sized(4, 8).apply(to_integer::<f32, 64, false>),
        "cvtsd2si" if has_long_integer => sized(8, 8).apply(to_integer::<f64, 64, false>),
        "cvttss2si" if has_long_integer => sized(4, 8).apply(to_integer::<f32, 64, true>),
        "cvttsd2si" if has_long_integer => sized(8, 8).apply(to_integer::<f64, 64, true>),
        "cvtsi2ss" | "cvtdq2ps" => sized(4, 4).apply(from_integer::<f32, 32>),
        "cvtsi2sd" | "cvtdq2pd" => sized(4, 8).apply(from_integer::<f64, 32>),
        "cvtss2si" | "cvtps2dq" => sized(4, 4).apply(to_integer::<f32, 32, false>),
        "cvtsd2si" | "cvtpd2dq" => sized(8, 4).apply(to_integer::<f64, 32, false>),
        "cvttss2si" | "cvttps2dq" => sized(4, 4).apply(to_integer::<f32, 32, true>),
        "cvttsd2si" | "cvttpd2dq" => sized(8, 4).apply(to_integer::<f64, 32, true>),
        "cvtss2sd" | "cvtps2pd" => sized(4, 8).apply(resize::<f32, f64>),
        "cvtsd2ss" | "cvtpd2ps" => sized(8, 4).apply(resize::<f64, f32>),
        "cvtph2ps" => sized(2, 4).apply(lane::from_half),
        "cvtps2ph" => sized(4, 2).apply(lane::to_half),
        // The engine takes these for MMX instructions even when they name no MMX register.
        "cvtpi2pd" if operands.b.kind == OperandKind::Memory => sized(4, 8).apply(from_integer::<f64, 32>),
        "cvtpi2ps" if operands.b.kind == OperandKind::Memory => {
            let shape = sized(4, 4);
            packed(operands, move |x, rules| {
                let converted = shape.each_lane([&x.b; 3], from_integer::<f32, 32>, rules);
                // The upper quadword of the target stays.
                converted.with(1, x.a.0[1])
            })
        }
        _ => None,
    }
}

/// How a function is applied to an instruction's operands.
#[derive(Clone, Copy)]
struct LaneShape {
    operands: VectorOperands,
    is_scalar: bool,
    order: ArgumentOrder,
    /// The bytes in a lane that is read.
    source_size: usize,
    /// The bytes in a lane that is written.
    result_size: usize,
    /// The number of lanes, unless it is scalar.
    count: usize,
}

impl LaneShape {
    fn apply(self, function: impl LaneFunction) -> Option<AnyOperation> {
        let operands = self.operands;
        if self.is_scalar {
            return self.scalar(operands.a, function);
        }
        packed(operands, move |x, rules| self.each_lane([&x.a, &x.b, &x.c], function, rules))
    }

    /// `+`, `-`, `*` and `/` are most of what compiled code computes, so they get shortcuts.
    fn basic<F: Float, const IS_SUM: bool>(
        self,
        function: impl LaneFunction,
        on_one: impl Fn(F, F) -> F + 'static,
        on_all: impl Fn(F::Packed, F::Packed) -> F::Packed + 'static,
    ) -> Option<AnyOperation> {
        let operands = self.operands;
        let full = self.apply(function)?;
        Some(if self.is_scalar {
            full.with_shortcut(move |run| float_shortcuts::scalar::<F, IS_SUM>(run, &operands, &on_one))
        } else if usize::from(operands.target.size) == Half::SIZE {
            full.with_shortcut(move |run| float_shortcuts::xmm::<_, IS_SUM>(run, &operands, &on_all))
        } else {
            full.with_shortcut(move |run| float_shortcuts::ymm::<_, IS_SUM>(run, &operands, &on_all))
        })
    }

    /// In a fused multiply-add the target is also a source, and the name gives the order of the three.
    fn fused(self, function: impl LaneFunction) -> Option<AnyOperation> {
        let ordered = move |a, b, c, rules: &mut Rules| {
            let [a, b, c] = self.arrange([a, b, c]);
            function(a, b, c, rules)
        };
        if self.is_scalar { self.scalar(self.operands.c, ordered) } else { self.apply(ordered) }
    }

    #[inline(always)]
    fn arrange<T: Copy>(&self, [a, b, c]: [T; 3]) -> [T; 3] {
        // A fourth element lets the compiler see that the index is in range.
        self.order.map(|position| [a, b, c, c][usize::from(position % 4)])
    }

    /// Applies one function to the even lanes, and another to the odd ones.
    fn alternating(self, even: impl LaneFunction, odd: impl LaneFunction) -> Option<AnyOperation> {
        packed(self.operands, move |x, rules| {
            let mut is_odd = true;
            let either = |a, b, c, rules: &mut Rules| {
                is_odd = !is_odd;
                if is_odd { odd(a, b, c, rules) } else { even(a, b, c, rules) }
            };
            self.each_lane(self.arrange([&x.a, &x.b, &x.c]), either, rules)
        })
    }

    /// Applies a function to each pair of neighbouring lanes.
    fn horizontal<Bits: Lane + 'static>(self, function: impl LaneFunction) -> Option<AnyOperation> {
        packed(self.operands, move |x, rules| {
            let left = x.pairs::<Bits>(|left, _| left);
            let right = x.pairs::<Bits>(|_, right| right);
            self.each_lane([&left, &right, &x.c], function, rules)
        })
    }

    /// The bits of a lane that is written.
    #[inline(always)]
    fn mask(&self) -> u64 {
        u64::MAX >> (64 - 8 * self.result_size)
    }

    /// Applies a function to the first lane alone. The rest of a vector target comes from the register `rest_from`.
    fn scalar(self, rest_from: u8, function: impl LaneFunction) -> Option<AnyOperation> {
        let operands = self.operands;
        let mask = self.mask();
        operation(move |run| {
            let b = operands.b.read(run, &operands.memory)?;
            let a = run.engine.xmm(operands.a)[0];
            let c = run.engine.xmm(operands.c)[0];
            let result = under_rules(run, &operands, |rules| function(a, b, c, rules))?;
            if operands.target.kind != OperandKind::Vector {
                return operands.target.write(run, &operands.memory, result);
            }
            let [low, high] = *run.engine.xmm(rest_from);
            operands.write_xmm(run, [(low & !mask) | (result & mask), high]);
            Ok(())
        })
    }

    /// Applies a function to each lane in turn. Lanes past the count become zero.
    #[inline(always)]
    fn each_lane(
        &self,
        inputs: [&Vector; 3],
        mut function: impl FnMut(u64, u64, u64, &mut Rules) -> u64,
        rules: &mut Rules,
    ) -> Vector {
        let mut result = Vector::default();
        for index in 0..self.count {
            let [a, b, c] = inputs.map(|input| input.sized(self.source_size, index));
            result.fill_sized(self.result_size, index, function(a, b, c, rules) & self.mask());
        }
        result
    }
}

/// Makes the operation that computes a whole vector.
fn packed(
    operands: VectorOperands,
    compute: impl Fn(&VectorInputs, &mut Rules) -> Vector + 'static,
) -> Option<AnyOperation> {
    operation(move |run| {
        let inputs = operands.read(run)?;
        let result = under_rules(run, &operands, |rules| compute(&inputs, rules))?;
        operands.write(run, result)
    })
}

/// Computes under MXCSR's modes, and then deals with the exceptions that were raised.
#[inline(always)]
fn under_rules<T>(
    run: &mut CpuRun,
    operands: &VectorOperands,
    compute: impl FnOnce(&mut Rules) -> T,
) -> OrFault<T> {
    let mut rules = Rules::new(*run.engine.mxcsr(), operands.immediate);
    let result = compute(&mut rules);
    if rules.raised != 0 {
        record(run, &rules)?;
    }
    Ok(result)
}

/// Records what was raised in MXCSR, and faults if any of it is unmasked.
#[cold]
fn record(run: &mut CpuRun, rules: &Rules) -> OrFault {
    let unmasked = rules.unmasked();
    let recorded = if unmasked & PRE_COMPUTATION != 0 {
        // The instruction stops before it has a result, so nothing about the result is recorded.
        rules.raised & PRE_COMPUTATION
    } else if unmasked & !INEXACT != 0 {
        // An unmasked overflow or underflow leaves no result to be inexact.
        rules.raised & !INEXACT
    } else {
        rules.raised
    };
    *run.engine.mxcsr() |= recorded;
    if unmasked == 0 { Ok(()) } else { Err(Fault::SIMD_EXCEPTION.into()) }
}

/// In each half, the immediate's upper four bits choose the lanes to multiply, and its lower four those that get the
/// sum. The products are added in pairs, which decides the rounding.
fn dot_product<F: Float, Bits: Lane>(x: &VectorInputs, rules: &mut Rules) -> Vector {
    let product = |half: usize, index: usize, rules: &mut Rules| {
        if !x.has_bit(4 + index) {
            return 0;
        }
        let position = half * Bits::PER_HALF + index;
        lane::multiply::<F>(x.a.sized(Bits::SIZE, position), x.b.sized(Bits::SIZE, position), 0, rules)
    };
    let sum_of_pair = |half: usize, first: usize, rules: &mut Rules| {
        let left = product(half, first, rules);
        let right = product(half, first + 1, rules);
        lane::add::<F>(left, right, 0, rules)
    };
    let mut sums = [0; 2];
    for (half, sum) in sums.iter_mut().enumerate().take(x.width / 16) {
        *sum = sum_of_pair(half, 0, rules);
        if Bits::PER_HALF == 4 {
            let second_pair = sum_of_pair(half, 2, rules);
            *sum = lane::add::<F>(*sum, second_pair, 0, rules);
        }
    }
    x.in_halves::<Bits>(|first, index| {
        let value = if x.has_bit(index) { sums[first / Bits::PER_HALF] } else { 0 };
        Vector::of(value).at(0)
    })
}
