//! Floating-point numbers with 128 significant bits and no limit on the exponent, in integer arithmetic.
//!
//! An inexact result has its lowest bit set, so one operation on values of any x86 format can afterwards be
//! rounded correctly. Nothing here raises an exception: rounding.rs does that. The x87 operations compute
//! with these numbers, as do the SSE and AVX ones where the host's arithmetic will not do.

use std::cmp::Ordering;
use std::ops::{Add, Div, Mul, Neg, Sub};

/// The kinds of number, in order of magnitude.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Zero,
    /// Finite, and not zero.
    Finite,
    Infinite,
    Nan,
}

#[derive(Clone, Copy, Debug)]
pub struct Real {
    pub class: Class,
    pub is_negative: bool,
    /// The power of two that the top bit of `digits` stands for.
    pub exponent: i32,
    /// The top bit is set. A NaN has its payload below that.
    pub digits: u128,
    /// The number was read from a denormal encoding.
    pub is_denormal: bool,
}

/// The position of the leading bit among the digits.
pub const LEADING_PLACE: i32 = 127;
pub const LEADING_BIT: u128 = 1 << LEADING_PLACE;
/// A NaN without this bit is a signalling one.
const QUIET_BIT: u128 = LEADING_BIT >> 1;

/// Shifts right, and keeps in the lowest bit whether anything was lost.
fn shift_sticky(digits: u128, count: u32) -> u128 {
    let kept = digits.unbounded_shr(count);
    kept | u128::from(kept.unbounded_shl(count) != digits)
}

impl Real {
    pub const ONE: Self = Self::scaled(false, 1, 0);
    /// What an invalid operation gives.
    pub const INDEFINITE: Self = Self { digits: LEADING_BIT | QUIET_BIT, ..Self::special(Class::Nan, true) };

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
            exponent: power + LEADING_PLACE - shift as i32,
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
        self.is_nan() && self.digits & QUIET_BIT == 0
    }

    /// Makes a NaN quiet.
    pub fn quieted(self) -> Self {
        Self { digits: self.digits | QUIET_BIT, ..self }
    }

    /// The absolute value without its fraction. An exponent beyond `largest_exponent` is taken for that one.
    pub fn whole_part(self, largest_exponent: i32) -> u128 {
        let fraction_bits = LEADING_PLACE - self.exponent.min(largest_exponent);
        self.digits.unbounded_shr(fraction_bits as u32)
    }

    /// A key that orders absolute values.
    pub fn magnitude(self) -> (Class, i32, u128) {
        (self.class, self.exponent, self.digits)
    }

    fn is_below_zero(self) -> bool {
        self.is_negative && self.class != Class::Zero
    }

    /// A NaN is unordered, and the two zeros are equal.
    pub fn compare(self, other: Self) -> Option<Ordering> {
        if self.is_nan() || other.is_nan() {
            return None;
        }
        let by_size = self.magnitude().cmp(&other.magnitude());
        Some(match (self.is_below_zero(), other.is_below_zero()) {
            (false, false) => by_size,
            (false, true) => Ordering::Greater,
            (true, false) => Ordering::Less,
            (true, true) => by_size.reverse(),
        })
    }

    /// The root is good to 64 bits.
    pub fn square_root(self) -> Self {
        match self.class {
            Class::Finite | Class::Infinite if self.is_negative => Self::INDEFINITE,
            Class::Finite => {
                // The digits are read as an integer times an even power of two, so that the power can be halved.
                let has_even_exponent = self.exponent % 2 == 0;
                let square = self.digits >> u32::from(has_even_exponent);
                let root = square.isqrt();
                let is_inexact = root * root != square;
                Self::scaled(false, root << 1 | u128::from(is_inexact), (self.exponent >> 1) - 64)
            }
            _ => self,
        }
    }

    /// The exact remainder, and the low bits of the quotient's size. Both must be finite and of 120 bits at most.
    pub fn remainder(self, divisor: Self, to_nearest: bool) -> (Self, u64) {
        // This is long division, a bit at each step. The digits are moved down to make room to double the remainder,
        // and to line up a dividend of half the divisor's size.
        let steps = self.exponent - divisor.exponent + 1;
        if steps < 0 {
            return (self, 0);
        }
        let by = divisor.digits >> 1;
        let mut rest = self.digits >> 2;
        let mut quotient = 0_u64;
        for _ in 0..steps {
            rest <<= 1;
            let fits = rest >= by;
            if fits {
                rest -= by;
            }
            quotient = quotient << 1 | u64::from(fits);
        }
        // With the quotient's lowest bit below the doubled remainder, a tie goes to the even quotient.
        let rounds_up = to_nearest && (rest << 1 | u128::from(quotient & 1)) > by;
        if rounds_up {
            rest = by - rest;
            quotient = quotient.wrapping_add(1);
        }
        let power = divisor.exponent - LEADING_PLACE + 1;
        (Self::scaled(self.is_negative != rounds_up, rest, power), quotient)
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
                // Both move down by a bit, to make room for a carry.
                let a = shift_sticky(large.digits, 1);
                let b = shift_sticky(small.digits, 1 + large.exponent.abs_diff(small.exponent));
                let digits = if is_opposed { a - b } else { a + b };
                Self::scaled(large.is_negative && digits != 0, digits, large.exponent - LEADING_PLACE + 1)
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
                let power = self.exponent + other.exponent - 2 * LEADING_PLACE + u128::BITS as i32;
                Self::scaled(is_negative, high | u128::from(low != 0), power)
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
            (Class::Finite, Class::Finite) => divide_finite(self, other).with_sign(is_negative),
            (Class::Nan, _) | (_, Class::Nan) => Self::INDEFINITE,
            (a, b) if a == b => Self::INDEFINITE,
            (a, b) => Self::special(if a < b { Class::Zero } else { Class::Infinite }, is_negative),
        }
    }
}

/// Gives the size of the quotient by long division, in digits as large as the divisor leaves room for.
fn divide_finite(dividend: Real, divisor: Real) -> Real {
    /// The quotient is long enough when at most this many of its 128 bits are unused.
    const UNUSED_BITS: u32 = 8;
    let spare = divisor.digits.trailing_zeros().clamp(1, 64);
    let by = divisor.digits >> spare;
    let mut rest = shift_sticky(dividend.digits, 1);
    let mut power = dividend.exponent - divisor.exponent + 1 - spare as i32;
    let mut quotient = rest / by;
    rest %= by;
    while quotient.leading_zeros() > UNUSED_BITS {
        let step = spare.min(quotient.leading_zeros() - 1);
        rest <<= step;
        quotient = (quotient << step) | (rest / by);
        rest %= by;
        power -= step as i32;
    }
    Real::scaled(false, quotient | u128::from(rest != 0), power)
}
