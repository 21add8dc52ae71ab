//! What SSE and AVX compute in one floating-point lane.
//!
//! The host's arithmetic serves where it gives the x86's bits on any host and raises nothing new.

use std::cmp::Ordering;
use std::ops::{Add, Div, Mul, Neg, Sub};

use super::real::{Class, Real};
use super::rounding::{DENORMAL, DENORMALS_ARE_ZERO, FLUSH_TO_ZERO, Format, INEXACT, Rounding, Rules};
use super::{CARRY, PARITY, ZERO};

/// From the lanes of `a`, `b` and `c`, which may have other bits above them.
pub trait Function: Fn(u64, u64, u64, &mut Rules) -> u64 + Copy + 'static {}

impl<T: Fn(u64, u64, u64, &mut Rules) -> u64 + Copy + 'static> Function for T {}

pub trait Float:
    'static
    + Copy
    + Default
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    const FORMAT: Format;
    fn of(bits: u64) -> Self;
    fn bits(self) -> u64;
    fn of_integer(integer: i64) -> Self;
    fn of_double(value: f64) -> Self;
    fn as_double(self) -> f64;
    fn root(self) -> Self;
    fn fused(self, factor: Self, addend: Self) -> Self;
    /// Finite, and too large to have come from an underflow.
    fn is_ample(self) -> bool;

    fn is_zero(self) -> bool {
        self == Self::default()
    }

    fn is_plain(self) -> bool {
        self.is_ample() || self.is_zero()
    }
}

macro_rules! float {
    ($float:ty, $bits:ty, $format:expr) => {
        impl Float for $float {
            const FORMAT: Format = $format;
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
            fn is_ample(self) -> bool {
                (Self::MIN_POSITIVE.to_bits() + 1..=Self::MAX.to_bits()).contains(&self.abs().to_bits())
            }
        }
    };
}
float!(f32, u32, Format::SINGLE);
float!(f64, u64, Format::DOUBLE);

#[inline(always)]
fn arithmetic<F: Float, const N: usize, const IS_SUM: bool>(
    inputs: [u64; N],
    rules: &mut Rules,
    on_host: impl Fn([F; N]) -> F,
    exactly: fn([Real; N], &Rules) -> Real,
) -> u64 {
    #[cold]
    #[inline(never)]
    fn slowly<const N: usize>(
        format: Format,
        inputs: [u64; N],
        rules: &mut Rules,
        exactly: fn([Real; N], &Rules) -> Real,
    ) -> u64 {
        let inputs = inputs.map(|bits| rules.read(format, bits));
        format.pack(rules.finish(format, &inputs, exactly(inputs, rules)))
    }
    let values = inputs.map(F::of);
    let result = on_host(values);
    // A zero is no underflow if a term or a factor was zero, or if it comes from a sum.
    let is_safe = result.is_ample()
        || result.is_zero() && (IS_SUM || values.iter().take(2).any(|value| value.is_zero()));
    if rules.is_lax() && is_safe && values.iter().all(|value| value.is_plain()) {
        return result.bits();
    }
    slowly(F::FORMAT, inputs, rules, exactly)
}

#[inline(always)]
pub fn add<F: Float>(a: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    arithmetic::<F, 2, true>([a, b], rules, |[a, b]| a + b, |[a, b], rules| rules.sum(a, b))
}

#[inline(always)]
pub fn subtract<F: Float>(a: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    arithmetic::<F, 2, true>([a, b], rules, |[a, b]| a - b, |[a, b], rules| rules.sum(a, -b))
}

#[inline(always)]
pub fn multiply<F: Float>(a: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    arithmetic::<F, 2, false>([a, b], rules, |[a, b]| a * b, |[a, b], _| a * b)
}

#[inline(always)]
pub fn divide<F: Float>(a: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    arithmetic::<F, 2, false>([a, b], rules, |[a, b]| a / b, |[a, b], _| a / b)
}

#[inline(always)]
pub fn square_root<F: Float>(_: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    arithmetic::<F, 1, false>([b], rules, |[b]| b.root(), |[b], _| b.square_root())
}

/// `a * b + c`, with the product or `c` negated.
#[inline(always)]
pub fn fused<F: Float, const NEGATES: bool, const SUBTRACTS: bool>(
    a: u64,
    b: u64,
    c: u64,
    rules: &mut Rules,
) -> u64 {
    fn flip<T: Neg<Output = T>>(value: T, does: bool) -> T {
        if does { -value } else { value }
    }
    arithmetic::<F, 3, false>(
        [a, b, c],
        rules,
        |[a, b, c]| flip(a, NEGATES).fused(b, flip(c, SUBTRACTS)),
        |[a, b, c], rules| rules.sum(flip(a * b, NEGATES), flip(c, SUBTRACTS)),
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
    format: Format,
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

/// All ones if the predicate in the immediate holds.
pub fn compare<F: Float>(a: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    let (relation, [is_negated, flips_unordered, flips_signalling]) =
        (rules.immediate & 3, [4, 8, 16].map(|bit| rules.immediate & bit != 0));
    let holds = match order::<F>(a, b, rules, matches!(relation, 1 | 2) != flips_signalling) {
        Some(order) => [order.is_eq(), order.is_lt(), order.is_le(), false][usize::from(relation)],
        None => (relation == 3) != flips_unordered,
    };
    if holds != is_negated { u64::MAX } else { 0 }
}

pub fn order_as_flags(order: Option<Ordering>) -> u32 {
    match order {
        None => ZERO | PARITY | CARRY,
        Some(Ordering::Less) => CARRY,
        Some(Ordering::Equal) => ZERO,
        Some(Ordering::Greater) => 0,
    }
}

#[inline(always)]
pub fn compare_to_flags<F: Float, const ANY_NAN_IS_INVALID: bool>(
    a: u64,
    b: u64,
    _: u64,
    rules: &mut Rules,
) -> u64 {
    order_as_flags(order::<F>(a, b, rules, ANY_NAN_IS_INVALID)).into()
}

fn take_rounding_from_immediate(rules: &mut Rules) {
    if rules.immediate & 4 == 0 {
        rules.set_rounding(rules.immediate.into());
    }
}

pub fn round<F: Float>(_: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    take_rounding_from_immediate(rules);
    let whole = rules.round_to_whole(rules.read(F::FORMAT, b));
    if rules.immediate & 8 != 0 {
        rules.raised &= !INEXACT;
    }
    F::FORMAT.pack(whole)
}

/// `rcpps` and `rsqrtps`, which real CPUs only approximate, each in its own way. They raise nothing.
pub fn reciprocal<const OF_ROOT: bool>(_: u64, b: u64, _: u64, _: &mut Rules) -> u64 {
    let mut rules = Rules::new(DENORMALS_ARE_ZERO | FLUSH_TO_ZERO, 0);
    let value = rules.read(Format::SINGLE, b);
    if value.class == Class::Finite && !(OF_ROOT && value.is_negative) {
        let result = 1.0 / if OF_ROOT { f32::of(b).sqrt() } else { f32::of(b) };
        return if result.is_normal() { result } else { 0_f32.copysign(result) }.bits();
    }
    let exact = Real::ONE / if OF_ROOT { value.square_root() } else { value };
    Format::SINGLE.pack(rules.finish(Format::SINGLE, &[value], exact))
}

pub fn resize<From: Float, To: Float>(_: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    let (value, result) = (From::of(b), To::of_double(From::of(b).as_double()));
    if value.is_zero()
        || value.is_ample()
            && result.is_ample()
            && (rules.is_lax() || result.as_double() == value.as_double())
    {
        return result.bits();
    }
    let value = rules.read(From::FORMAT, b);
    To::FORMAT.pack(rules.finish(To::FORMAT, &[value], value))
}

pub fn from_half(_: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    let value = Format::HALF.unpack(b);
    Format::SINGLE.pack(rules.nan_among(&[value]).unwrap_or(value))
}

pub fn to_half(_: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    take_rounding_from_immediate(rules);
    rules.control &= !FLUSH_TO_ZERO;
    let value = rules.read(Format::SINGLE, b);
    rules.raise_if(DENORMAL, value.is_denormal);
    Format::HALF.pack(rules.finish(Format::HALF, &[value], value))
}

pub fn from_integer<F: Float, const BITS: u32>(_: u64, b: u64, _: u64, rules: &mut Rules) -> u64 {
    let integer = (b << (64 - BITS)) as i64 >> (64 - BITS);
    if rules.is_lax() || integer.unsigned_abs() >> F::FORMAT.precision == 0 {
        return F::of_integer(integer).bits();
    }
    F::FORMAT.pack(rules.fit(F::FORMAT, integer.into()))
}

pub fn to_integer<F: Float, const BITS: u32, const TRUNCATES: bool>(
    _: u64,
    b: u64,
    _: u64,
    rules: &mut Rules,
) -> u64 {
    let value = F::of(b).as_double();
    let fits = F::of(b).is_plain() && value.abs() < (1_u64 << (BITS - 1)) as f64;
    if fits && (TRUNCATES && rules.is_lax() || value as i64 as f64 == value) {
        return value as i64 as u64;
    }
    if TRUNCATES {
        rules.set_rounding(Rounding::TowardZero as u32);
    }
    rules.convert_to_integer(rules.read(F::FORMAT, b), BITS)
}
