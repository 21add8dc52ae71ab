//! What SSE and AVX compute in one floating-point lane. `float.rs` applies these functions to the operands.
//!
//! The host's arithmetic serves where it gives the x86's bits on any host and raises nothing new.

use std::cmp::Ordering;
use std::ops::{Add, Div, Mul, Neg, Sub};

use super::eflags;
use super::float_shortcuts::Packed;
use super::lanes::Lane;
use super::mxcsr::{DENORMAL_OPERAND, DENORMALS_ARE_ZERO, FLUSH_TO_ZERO, INEXACT};
use super::real::{Class, Real};
use super::rounding::{FloatFormat, Rounding, Rules};

/// The immediate of `cmpps` and its kin is a predicate. Its two lowest bits give the relation.
const RELATION: u8 = 0b11;
const EQUAL: u8 = 0;
const LESS: u8 = 1;
const LESS_OR_EQUAL: u8 = 2;
const UNORDERED: u8 = 3;
const NEGATES_RELATION: u8 = 1 << 2;
/// SSE's forms take only these bits of the predicate. AVX's also have the next two.
pub const SSE_PREDICATE: u8 = RELATION | NEGATES_RELATION;
/// This bit inverts the answer for unordered operands.
const FLIPS_UNORDERED: u8 = 1 << 3;
/// This bit inverts whether a quiet NaN raises the invalid-operation exception.
const FLIPS_SIGNALLING: u8 = 1 << 4;

/// The immediate of `roundps` and `vcvtps2ph` has a rounding control in its two lowest bits. With this bit,
/// MXCSR's is used instead.
const ROUNDING_SELECT: u8 = 1 << 2;
/// With this bit, `roundps` does not raise the inexact exception.
const PRECISION_MASK: u8 = 1 << 3;

/// Computes a lane of the result from the lanes of `a`, `b` and `c`, which may have other bits above them.
pub trait LaneFunction: Fn(u64, u64, u64, &mut Rules) -> u64 + Copy + 'static {}

impl<T: Fn(u64, u64, u64, &mut Rules) -> u64 + Copy + 'static> LaneFunction for T {}

/// The host's `f32` or `f64`.
pub trait Float:
    'static
    + Lane
    + Default
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    type Packed: Packed;
    const FORMAT: FloatFormat;
    fn of(bits: u64) -> Self;
    fn bits(self) -> u64;
    fn of_integer(integer: i64) -> Self;
    fn of_double(value: f64) -> Self;
    fn as_double(self) -> f64;
    fn root(self) -> Self;
    fn fused(self, factor: Self, addend: Self) -> Self;
    /// Whether the number is finite, and too large to have come from an underflow.
    fn is_ample(self) -> bool;
    /// Whether this result of `+`, `-`, `*` or `/` and its two operands are all ample.
    fn is_ample_with(self, a: Self, b: Self) -> bool;
    /// Whether the number is so far from the format's limits that no error of rounding a result can underflow.
    fn is_moderate(self) -> bool;

    fn is_zero(self) -> bool {
        self == Self::default()
    }

    /// Whether the number, as an operand, raises no exception and is the same in every mode.
    fn is_plain(self) -> bool {
        self.is_ample() || self.is_zero()
    }
}

macro_rules! float {
    ($float:ty, $bits:ty, $packed:ty, $format:expr, $moderate:expr) => {
        impl Float for $float {
            type Packed = $packed;
            const FORMAT: FloatFormat = $format;
            fn of(bits: u64) -> Self {
                Self::from_bits(bits as $bits)
            }
            fn bits(self) -> u64 {
                self.to_bits().into()
            }
            fn of_integer(integer: i64) -> Self {
                integer as Self
            }
            fn of_double(value: f64) -> Self {
                value as Self
            }
            fn as_double(self) -> f64 {
                self.into()
            }
            fn root(self) -> Self {
                self.sqrt()
            }
            fn fused(self, factor: Self, addend: Self) -> Self {
                self.mul_add(factor, addend)
            }
            #[inline(always)]
            fn is_ample(self) -> bool {
                (self.abs() > Self::MIN_POSITIVE) & (self.abs() <= Self::MAX)
            }
            #[inline(always)]
            fn is_ample_with(self, a: Self, b: Self) -> bool {
                // An operand that is infinite or a NaN never gives an ample result, so it needs no check.
                let lesser = if a.abs() < b.abs() { a.abs() } else { b.abs() };
                (lesser > Self::MIN_POSITIVE) & self.is_ample()
            }
            fn is_moderate(self) -> bool {
                (1.0 / $moderate..$moderate).contains(&self.abs())
            }
        }
    };
}
float!(f32, u32, wide::f32x4, FloatFormat::SINGLE, 1e12);
float!(f64, u64, wide::f64x2, FloatFormat::DOUBLE, 1e100);

/// Whether the host's `result` is the x86's, and raises nothing but inexactness, when rounding to nearest.
#[inline(always)]
pub fn is_safe<F: Float, const N: usize, const IS_SUM: bool>(values: [F; N], result: F) -> bool {
    // A zero is no underflow if it comes from a sum, or if one of the first two operands was zero.
    let is_exact_zero = || result.is_zero() && (IS_SUM || values.iter().take(2).any(|value| value.is_zero()));
    (result.is_ample() || is_exact_zero()) && values.iter().all(|value| value.is_plain())
}

/// Computes with the host's arithmetic, and again exactly if that may not have been what the x86 does.
///
/// Given moderate operands and the host's result, `error` has the sign of the exact result less that one.
#[inline(always)]
fn arithmetic<F: Float, const N: usize, const IS_SUM: bool>(
    inputs: [u64; N],
    rules: &mut Rules,
    on_host: impl Fn([F; N]) -> F,
    error: impl Fn([F; N], F) -> Option<F>,
    exactly: fn([Real; N], &Rules) -> Real,
) -> u64 {
    #[cold]
    #[inline(never)]
    fn slowly<const N: usize>(
        format: FloatFormat,
        inputs: [u64; N],
        rules: &mut Rules,
        exactly: fn([Real; N], &Rules) -> Real,
    ) -> u64 {
        let inputs = inputs.map(|bits| rules.read(format, bits));
        format.pack(rules.finish(format, &inputs, exactly(inputs, rules)))
    }
    let values = inputs.map(F::of);
    let result = on_host(values);
    if rules.is_lax() && is_safe::<F, N, IS_SUM>(values, result) {
        return result.bits();
    }
    if result.is_ample()
        && values.iter().all(|value| value.is_moderate())
        && let Some(error) = error(values, result)
    {
        return round_again(result, error, rules);
    }
    slowly(F::FORMAT, inputs, rules, exactly)
}

/// Turns a result that was rounded to nearest into the one that the rules ask for, which is it or a neighbour.
#[inline(always)]
fn round_again<F: Float>(nearest: F, error: F, rules: &mut Rules) -> u64 {
    rules.raise_if(INEXACT, !error.is_zero() && !rules.ignores_inexactness());
    let is_negative = nearest < F::default();
    let rounds_outwards = match rules.rounding() {
        Rounding::Nearest => return nearest.bits(),
        Rounding::Down => is_negative,
        Rounding::Up => !is_negative,
        Rounding::TowardZero => false,
    };
    let outward_error = if is_negative { -error } else { error };
    if rounds_outwards {
        nearest.bits() + u64::from(outward_error > F::default())
    } else {
        nearest.bits() - u64::from(outward_error < F::default())
    }
}

/// This is Knuth's two-sum.
#[inline(always)]
fn error_of_sum<F: Float>(a: F, b: F, sum: F) -> Option<F> {
    let part_of_b = sum - a;
    Some((a - (sum - part_of_b)) + (b - part_of_b))
}

#[inline(always)]
pub fn add<F: Float>(a: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    let error = |[a, b]: [F; 2], sum| error_of_sum(a, b, sum);
    arithmetic::<F, 2, true>([a, b], rules, |[a, b]| a + b, error, |[a, b], rules| rules.sum(a, b))
}

#[inline(always)]
pub fn subtract<F: Float>(a: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    let error = |[a, b]: [F; 2], difference| error_of_sum(a, -b, difference);
    arithmetic::<F, 2, true>([a, b], rules, |[a, b]| a - b, error, |[a, b], rules| rules.sum(a, -b))
}

#[inline(always)]
pub fn multiply<F: Float>(a: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    let error = |[a, b]: [F; 2], product: F| Some(a.fused(b, -product));
    arithmetic::<F, 2, false>([a, b], rules, |[a, b]| a * b, error, |[a, b], _| a * b)
}

#[inline(always)]
pub fn divide<F: Float>(a: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    let error = |[a, b]: [F; 2], quotient: F| {
        let remainder = quotient.fused(-b, a);
        Some(if b < F::default() { -remainder } else { remainder })
    };
    arithmetic::<F, 2, false>([a, b], rules, |[a, b]| a / b, error, |[a, b], _| a / b)
}

#[inline(always)]
pub fn square_root<F: Float>(_: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    let error = |[b]: [F; 1], root: F| Some(root.fused(-root, b));
    arithmetic::<F, 1, false>([b], rules, |[b]| b.root(), error, |[b], _| b.square_root())
}

/// `a * b + c`, with the product or `c` negated.
#[inline(always)]
pub fn fused<F: Float, const NEGATES: bool, const SUBTRACTS: bool>(
    a: u64,
    b: u64,
    c: u64,
    rules: &mut Rules,
) -> u64 {
    fn negate_if<T: Neg<Output = T>>(value: T, condition: bool) -> T {
        if condition { -value } else { value }
    }
    arithmetic::<F, 3, false>(
        [a, b, c],
        rules,
        |[a, b, c]| negate_if(a, NEGATES).fused(b, negate_if(c, SUBTRACTS)),
        |_, _| None,
        |[a, b, c], rules| rules.sum(negate_if(a * b, NEGATES), negate_if(c, SUBTRACTS)),
    )
}

#[inline(always)]
fn order<F: Float>(a: u64, b: u64, rules: &mut Rules, any_nan_is_invalid: bool) -> Option<Ordering> {
    if F::of(a).is_plain() && F::of(b).is_plain() {
        return F::of(a).partial_cmp(&F::of(b));
    }
    order_slowly(F::FORMAT, a, b, rules, any_nan_is_invalid)
}

#[cold]
fn order_slowly(
    format: FloatFormat,
    a: u64,
    b: u64,
    rules: &mut Rules,
    any_nan_is_invalid: bool,
) -> Option<Ordering> {
    rules.compare(rules.read(format, a), rules.read(format, b), any_nan_is_invalid)
}

/// The minimum or the maximum. It is `b` if they are equal or either is a NaN.
#[inline(always)]
pub fn extreme<F: Float, const IS_MAXIMUM: bool>(a: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    let wanted = if IS_MAXIMUM { Ordering::Greater } else { Ordering::Less };
    let chosen = if order::<F>(a, b, rules, true) == Some(wanted) { a } else { b };
    if F::of(chosen).is_plain() { chosen } else { F::FORMAT.pack(rules.read(F::FORMAT, chosen)) }
}

/// Gives all ones if the predicate in the immediate holds.
#[inline(always)]
pub fn compare<F: Float>(a: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    let predicate = rules.immediate;
    let relation = predicate & RELATION;
    let any_nan_is_invalid = matches!(relation, LESS | LESS_OR_EQUAL) != (predicate & FLIPS_SIGNALLING != 0);
    let holds = match order::<F>(a, b, rules, any_nan_is_invalid) {
        Some(order) => match relation {
            EQUAL => order.is_eq(),
            LESS => order.is_lt(),
            LESS_OR_EQUAL => order.is_le(),
            _ => false,
        },
        None => (relation == UNORDERED) != (predicate & FLIPS_UNORDERED != 0),
    };
    let is_negated = predicate & NEGATES_RELATION != 0;
    if holds != is_negated { u64::MAX } else { 0 }
}

#[inline(always)]
pub fn compare_to_flags<F: Float, const ANY_NAN_IS_INVALID: bool>(
    a: u64,
    b: u64,
    _: u64,
    rules: &mut Rules,
) -> u64 {
    eflags::of_order(order::<F>(a, b, rules, ANY_NAN_IS_INVALID)).into()
}

fn take_rounding_from_immediate(rules: &mut Rules) {
    if rules.immediate & ROUNDING_SELECT == 0 {
        rules.set_rounding(rules.immediate.into());
    }
}

#[inline(always)]
pub fn round<F: Float>(_: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    take_rounding_from_immediate(rules);
    let whole = rules.round_to_whole(rules.read(F::FORMAT, b));
    if rules.immediate & PRECISION_MASK != 0 {
        rules.raised &= !INEXACT;
    }
    F::FORMAT.pack(whole)
}

/// `rcpps` and `rsqrtps`, which real CPUs only approximate, each in its own way. They raise nothing.
pub fn reciprocal<const OF_ROOT: bool>(_: u64, b: u64, _: u64, _: &mut Rules) -> u64 {
    let mut rules = Rules::new(DENORMALS_ARE_ZERO | FLUSH_TO_ZERO, 0);
    let value = rules.read(FloatFormat::SINGLE, b);
    if value.class == Class::Finite && !(OF_ROOT && value.is_negative) {
        let divisor = if OF_ROOT { f32::of(b).sqrt() } else { f32::of(b) };
        let result = 1.0 / divisor;
        let flushed = if result.is_normal() { result } else { 0_f32.copysign(result) };
        return flushed.bits();
    }
    let divisor = if OF_ROOT { value.square_root() } else { value };
    let exact = Real::ONE / divisor;
    FloatFormat::SINGLE.pack(rules.finish(FloatFormat::SINGLE, &[value], exact))
}

/// Converts between single and double precision.
#[inline(always)]
pub fn resize<From: Float, To: Float>(_: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    let value = From::of(b);
    let result = To::of_double(value.as_double());
    if value.is_zero() {
        return result.bits();
    }
    if value.is_ample() && result.is_ample() && (rules.is_lax() || result.as_double() == value.as_double()) {
        return result.bits();
    }
    let value = rules.read(From::FORMAT, b);
    To::FORMAT.pack(rules.finish(To::FORMAT, &[value], value))
}

#[inline(always)]
pub fn from_half(_: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    let value = FloatFormat::HALF.unpack(b);
    FloatFormat::SINGLE.pack(rules.nan_among(&[value]).unwrap_or(value))
}

#[inline(always)]
pub fn to_half(_: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    take_rounding_from_immediate(rules);
    rules.control &= !FLUSH_TO_ZERO;
    let value = rules.read(FloatFormat::SINGLE, b);
    rules.raise_if(DENORMAL_OPERAND, value.is_denormal);
    FloatFormat::HALF.pack(rules.finish(FloatFormat::HALF, &[value], value))
}

#[inline(always)]
pub fn from_integer<F: Float, const BITS: u32>(_: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    let integer = (b << (64 - BITS)) as i64 >> (64 - BITS);
    let is_exact = integer.unsigned_abs() >> F::FORMAT.precision == 0;
    if rules.is_lax() || is_exact {
        return F::of_integer(integer).bits();
    }
    F::FORMAT.pack(rules.fit(F::FORMAT, integer.into()))
}

#[inline(always)]
pub fn to_integer<F: Float, const BITS: u32, const TRUNCATES: bool>(
    _: u64,
    b: u64,
    _: u64,
    rules: &mut Rules,
) -> u64 {
    let value = F::of(b).as_double();
    let fits = F::of(b).is_plain() && value.abs() < (1_u64 << (BITS - 1)) as f64;
    let is_whole = || value as i64 as f64 == value;
    if fits && ((TRUNCATES && rules.is_lax()) || is_whole()) {
        return value as i64 as u64;
    }
    if TRUNCATES {
        rules.set_rounding(Rounding::TowardZero as u32);
    }
    rules.convert_to_integer(rules.read(F::FORMAT, b), BITS)
}
