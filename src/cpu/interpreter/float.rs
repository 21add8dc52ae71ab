//! SSE's and AVX's floating-point arithmetic: which function goes in which lanes.
//!
//! The engine has the SSE forms, but raises no exceptions, ignores flush-to-zero and picks the wrong NaN.

use emumassif_syscalls::Fault;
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

fn arithmetic<F: Float + 'static, Bits: Lane>(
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
    let both = |function: Function| [function; 2];
    let even_and_odd: [Function; 2] = match family {
        "add" | "hadd" | "dp" => both(lane::add::<F>),
        "sub" | "hsub" => both(lane::subtract::<F>),
        "addsub" => [lane::subtract::<F>, lane::add::<F>],
        "mul" => both(lane::multiply::<F>),
        "div" => both(lane::divide::<F>),
        "sqrt" => both(lane::square_root::<F>),
        "min" => both(lane::extreme::<F, false>),
        "max" => both(lane::extreme::<F, true>),
        "cmp" => both(lane::compare::<F>),
        "comi" => both(lane::compare_to_flags::<F, true>),
        "ucomi" => both(lane::compare_to_flags::<F, false>),
        "round" => both(lane::round::<F>),
        "rcp" => both(lane::reciprocal::<false>),
        "rsqrt" => both(lane::reciprocal::<true>),
        "fmadd" => both(lane::fused::<F, false, false>),
        "fmsub" => both(lane::fused::<F, false, true>),
        "fnmadd" => both(lane::fused::<F, true, false>),
        "fnmsub" => both(lane::fused::<F, true, true>),
        "fmaddsub" => [lane::fused::<F, false, true>, lane::fused::<F, false, false>],
        "fmsubadd" => [lane::fused::<F, false, false>, lane::fused::<F, false, true>],
        _ => return None,
    };
    let mut operands = Operands::of(instruction);
    match family {
        "comi" | "ucomi" => operands.target = Operand::FLAGS,
        "cmp" if !operands.is_vex => operands.immediate &= 7,
        _ => {}
    }
    let count = usize::from(operands.target.size) / Bits::SIZE;
    match family {
        _ if is_scalar => {
            let rest_from = if family.starts_with('f') { operands.c } else { operands.a };
            scalar(operands, even_and_odd[0], order, rest_from, Bits::SIZE)
        }
        "dp" => packed(operands, move |x, rules| dot_product::<F, Bits>(x, rules)),
        "hadd" | "hsub" => packed(operands, move |x, rules| {
            let (left, right) = (x.pairs::<Bits>(|left, _| left), x.pairs::<Bits>(|_, right| right));
            each_lane([&left, &right, &x.c], even_and_odd, (Bits::SIZE, Bits::SIZE), count, rules)
        }),
        _ => packed(operands, move |x, rules| {
            let inputs = order.map(|position| [&x.a, &x.b, &x.c][usize::from(position)]);
            each_lane(inputs, even_and_odd, (Bits::SIZE, Bits::SIZE), count, rules)
        }),
    }
}

fn conversion(name: &str, operands: Operands) -> Option<Action> {
    use lane::{from_integer, resize, to_integer};
    let has_long_integer = if name.contains("si2") { operands.b } else { operands.target }.size == 8;
    let (function, from, to): (Function, usize, usize) = match name {
        "cvtsi2ss" if has_long_integer => (from_integer::<f32, 64>, 8, 4),
        "cvtsi2sd" if has_long_integer => (from_integer::<f64, 64>, 8, 8),
        "cvtss2si" if has_long_integer => (to_integer::<f32, 64, false>, 4, 8),
        "cvtsd2si" if has_long_integer => (to_integer::<f64, 64, false>, 8, 8),
        "cvttss2si" if has_long_integer => (to_integer::<f32, 64, true>, 4, 8),
        "cvttsd2si" if has_long_integer => (to_integer::<f64, 64, true>, 8, 8),
        "cvtsi2ss" | "cvtdq2ps" => (from_integer::<f32, 32>, 4, 4),
        "cvtsi2sd" | "cvtdq2pd" => (from_integer::<f64, 32>, 4, 8),
        // The engine takes these for MMX instructions even when they name no MMX register.
        "cvtpi2ps" if operands.b.kind == Kind::Memory => {
            let convert = [from_integer::<f32, 32> as Function; 2];
            return packed(operands, move |x, rules| {
                each_lane([&x.b; 3], convert, (4, 4), 2, rules).with(1, x.a.0[1])
            });
        }
        "cvtpi2pd" if operands.b.kind == Kind::Memory => (from_integer::<f64, 32>, 4, 8),
        "cvtss2si" | "cvtps2dq" => (to_integer::<f32, 32, false>, 4, 4),
        "cvtsd2si" | "cvtpd2dq" => (to_integer::<f64, 32, false>, 8, 4),
        "cvttss2si" | "cvttps2dq" => (to_integer::<f32, 32, true>, 4, 4),
        "cvttsd2si" | "cvttpd2dq" => (to_integer::<f64, 32, true>, 8, 4),
        "cvtss2sd" | "cvtps2pd" => (resize::<f32, f64>, 4, 8),
        "cvtsd2ss" | "cvtpd2ps" => (resize::<f64, f32>, 8, 4),
        "cvtph2ps" => (lane::from_half, 2, 4),
        "cvtps2ph" => (lane::to_half, 4, 2),
        _ => return None,
    };
    if name.contains("2s") {
        return scalar(operands, function, AS_GIVEN, operands.a, to);
    }
    let count = (usize::from(operands.b.size) / from).min(usize::from(operands.target.size) / to);
    packed(operands, move |x, rules| each_lane([&x.a, &x.b, &x.c], [function; 2], (from, to), count, rules))
}

/// Records what was raised in MXCSR, and faults if any of it is unmasked.
#[inline(always)]
fn record(run: &mut Run, rules: &Rules) -> Outcome {
    if rules.raised == 0 {
        return Ok(());
    }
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

/// The rest of a vector target comes from the register `rest_from`.
fn scalar(
    operands: Operands,
    function: Function,
    order: Order,
    rest_from: u8,
    size: usize,
) -> Option<Action> {
    let mask = u64::MAX >> (64 - 8 * size);
    action(move |run| {
        let b = operands.b.read(run, &operands.address)?;
        let given = [run.engine.xmm(operands.a)[0], b, run.engine.xmm(operands.c)[0], 0];
        let [a, b, c] = order.map(|position| given[usize::from(position % 4)]);
        let mut rules = Rules::new(*run.engine.mxcsr(), operands.immediate);
        let result = function(a, b, c, &mut rules);
        record(run, &rules)?;
        if operands.target.kind != Kind::Vector {
            return operands.target.write(run, &operands.address, result);
        }
        let [low, high] = *run.engine.xmm(rest_from);
        operands.write_xmm(run, [low & !mask | result & mask, high]);
        Ok(())
    })
}

fn packed(operands: Operands, compute: impl Fn(&Inputs, &mut Rules) -> Vector + 'static) -> Option<Action> {
    action(move |run| {
        let mut rules = Rules::new(*run.engine.mxcsr(), operands.immediate);
        let result = compute(&operands.read(run)?, &mut rules);
        record(run, &rules)?;
        operands.write(run, result)
    })
}

/// `sizes` are those of the lanes read and written. Lanes past `count` become zero.
#[inline(always)]
fn each_lane(
    inputs: [&Vector; 3],
    even_and_odd: [Function; 2],
    sizes: (usize, usize),
    count: usize,
    rules: &mut Rules,
) -> Vector {
    let mut result = Vector::default();
    for index in 0..count {
        let [a, b, c] = inputs.map(|input| input.sized(sizes.0, index));
        let lane = even_and_odd[index % 2](a, b, c, rules) & u64::MAX >> (64 - 8 * sizes.1);
        result.0[index * sizes.1 / 8 % 4] |= lane << (index * sizes.1 % 8 * 8);
    }
    result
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
