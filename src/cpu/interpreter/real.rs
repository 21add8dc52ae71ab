//! Floating-point numbers with 128 significant bits and no limit on the exponent, in integer arithmetic.
//!
//! An inexact result has its lowest bit set, so one operation on values of any x86 format can afterwards be
//! rounded correctly. Nothing here raises an exception: rounding.rs does that.

use std::cmp::Ordering;
use std::ops::{Add, Div, Mul, Neg, Sub};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Zero,
    Finite,
    Infinite,
    Nan,
}

#[derive(Clone, Copy, Debug)]
pub struct Real {
    pub class: Class,
    pub is_negative: bool,
    /// Of the top bit of `digits`.
    pub exponent: i32,
    /// The top bit is set. A NaN has its payload below that.
    pub digits: u128,
    /// It was read from a denormal encoding.
    pub is_denormal: bool,
}

pub const TOP: u128 = 1 << 127;
pub const QUIET: u128 = TOP >> 1;

/// Shifts right, and keeps in the lowest bit whether anything was lost.
fn shift_sticky(digits: u128, count: u32) -> u128 {
    let kept = digits.unbounded_shr(count);
    kept | u128::from(kept.unbounded_shl(count) != digits)
}

impl Real {
    pub const ONE: Self = Self::scaled(false, 1, 0);
    /// What an invalid operation gives.
    pub const INDEFINITE: Self = Self { digits: TOP | QUIET, ..Self::special(Class::Nan, true) };

    pub const fn special(class: Class, is_negative: bool) -> Self {
        Self { class, is_negative, exponent: 0, digits: 0, is_denormal: false }
    }

    /// `integer` times two to the `power`.
    pub const fn scaled(is_negative: bool, integer: u128, power: i32) -> Self {
        if integer == 0 {
            return Self::special(Class::Zero, is_negative);
        }
        let shift = integer.leading_zeros();
        Self {
            exponent: power + 127 - shift as i32,
            digits: integer << shift,
            ..Self::special(Class::Finite, is_negative)
        }
    }

    pub fn times_two_to(self, power: i32) -> Self {
        if self.class == Class::Finite { Self { exponent: self.exponent + power, ..self } } else { self }
    }

    pub fn with_sign(self, is_negative: bool) -> Self {
        Self { is_negative, ..self }
    }

    pub fn is_nan(self) -> bool {
        self.class == Class::Nan
    }

    pub fn is_signalling(self) -> bool {
        self.is_nan() && self.digits & QUIET == 0
    }

    /// Orders absolute values.
    pub fn magnitude(self) -> (Class, i32, u128) {
        (self.class, self.exponent, self.digits)
    }

    pub fn compare(self, other: Self) -> Option<Ordering> {
        let is_below_zero = |value: Self| value.is_negative && value.class != Class::Zero;
        let by_size = self.magnitude().cmp(&other.magnitude());
        let order = is_below_zero(other).cmp(&is_below_zero(self));
        (!self.is_nan() && !other.is_nan())
            .then(|| order.then(if is_below_zero(self) { by_size.reverse() } else { by_size }))
    }

    /// Good to 64 bits.
    pub fn square_root(self) -> Self {
        match self.class {
            Class::Finite | Class::Infinite if self.is_negative => Self::INDEFINITE,
            Class::Finite => {
                let square = self.digits >> (!self.exponent & 1);
                let root = square.isqrt();
                Self::scaled(false, root << 1 | u128::from(root * root != square), (self.exponent >> 1) - 64)
            }
            _ => self,
        }
    }

    /// The exact remainder, and the low bits of the quotient's size. Both must be finite and of 120 bits at most.
    pub fn remainder(self, divisor: Self, to_nearest: bool) -> (Self, u64) {
        // With room to double the remainder, and to line up a dividend of half the divisor's size.
        let (steps, by) = (self.exponent - divisor.exponent + 1, divisor.digits >> 1);
        if steps < 0 {
            return (self, 0);
        }
        let (mut rest, mut quotient) = (self.digits >> 2, 0_u64);
        for _ in 0..steps {
            let fits = rest << 1 >= by;
            (rest, quotient) = ((rest << 1) - if fits { by } else { 0 }, quotient << 1 | u64::from(fits));
        }
        let overshoots = to_nearest && (rest << 1 | u128::from(quotient & 1)) > by;
        let rest = if overshoots { by - rest } else { rest };
        (
            Self::scaled(self.is_negative != overshoots, rest, divisor.exponent - 126),
            quotient.wrapping_add(overshoots.into()),
        )
    }
}

impl From<i64> for Real {
    fn from(integer: i64) -> Self {
        Self::scaled(integer < 0, integer.unsigned_abs().into(), 0)
    }
}

impl Neg for Real {
    type Output = Self;
    fn neg(self) -> Self {
        self.with_sign(!self.is_negative)
    }
}

impl Add for Real {
    type Output = Self;
    /// Opposites give a positive zero.
    fn add(self, other: Self) -> Self {
        let (large, small) =
            if self.magnitude() >= other.magnitude() { (self, other) } else { (other, self) };
        let is_opposed = large.is_negative != small.is_negative;
        match (large.class, small.class) {
            (Class::Finite, Class::Finite) => {
                let (a, b) = (
                    shift_sticky(large.digits, 1),
                    shift_sticky(small.digits, 1 + large.exponent.abs_diff(small.exponent)),
                );
                let digits = if is_opposed { a - b } else { a + b };
                Self::scaled(large.is_negative && digits != 0, digits, large.exponent - 126)
            }
            (Class::Infinite, Class::Infinite) if is_opposed => Self::INDEFINITE,
            (Class::Zero, _) if is_opposed => large.with_sign(false),
            _ => large,
        }
    }
}

impl Sub for Real {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Mul for Real {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        let is_negative = self.is_negative != other.is_negative;
        match (self.class.min(other.class), self.class.max(other.class)) {
            (Class::Finite, Class::Finite) => {
                let (low, high) = self.digits.carrying_mul(other.digits, 0);
                Self::scaled(is_negative, high | u128::from(low != 0), self.exponent + other.exponent - 126)
            }
            (Class::Zero, Class::Infinite) | (_, Class::Nan) => Self::INDEFINITE,
            (Class::Zero, _) => Self::special(Class::Zero, is_negative),
            _ => Self::special(Class::Infinite, is_negative),
        }
    }
}

impl Div for Real {
    type Output = Self;
    fn div(self, other: Self) -> Self {
        let is_negative = self.is_negative != other.is_negative;
        match (self.class, other.class) {
            (Class::Finite, Class::Finite) => {
                // Long division, in digits as large as the divisor leaves room for.
                let spare = other.digits.trailing_zeros().clamp(1, 64);
                let (by, mut rest) = (other.digits >> spare, shift_sticky(self.digits, 1));
                let (mut quotient, mut power) =
                    (rest / by, self.exponent - other.exponent + 1 - spare as i32);
                rest %= by;
                while quotient.leading_zeros() > 8 {
                    let step = spare.min(quotient.leading_zeros() - 1);
                    rest <<= step;
                    (quotient, rest, power) =
                        ((quotient << step) | (rest / by), rest % by, power - step as i32);
                }
                Self::scaled(is_negative, quotient | u128::from(rest != 0), power)
            }
            (Class::Nan, _) | (_, Class::Nan) => Self::INDEFINITE,
            (a, b) if a == b => Self::INDEFINITE,
            (a, b) => Self::special(if a < b { Class::Zero } else { Class::Infinite }, is_negative),
        }
    }
}
