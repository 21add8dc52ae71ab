//! Arithmetic on *short* numbers, which are finite, not zero, and have 64 significant bits at most, as the x87's normal
//! numbers do. It does less work than [`Real`]'s, so its results are only good for rounding to 64 bits.

use super::real::{Class, LEADING_BIT, LEADING_PLACE, Real};

const SHORT_BITS: u32 = u64::BITS;

#[inline(always)]
fn significand(value: Real) -> u128 {
    value.digits >> SHORT_BITS
}

/// The number whose leading bit is one of the top two in `digits`. The very top one stands for two to `exponent`.
#[inline(always)]
fn normalised(is_negative: bool, digits: u128, exponent: i32) -> Real {
    let is_low = digits < LEADING_BIT;
    Real {
        exponent: exponent - i32::from(is_low),
        digits: if is_low { digits << 1 } else { digits },
        ..Real::special(Class::Finite, is_negative)
    }
}

/// Gives `None` if the two are so far apart in size that the sum does not fit in a [`Real`].
#[inline(always)]
pub fn sum(a: Real, b: Real) -> Option<Real> {
    let (large, small) = if (a.exponent, a.digits) >= (b.exponent, b.digits) { (a, b) } else { (b, a) };
    // Both move down by a bit, to make room for a carry.
    let room = (SHORT_BITS - 1).checked_sub(large.exponent.abs_diff(small.exponent))?;
    let upper = large.digits >> 1;
    let lower = significand(small) << room;
    Some(if large.is_negative == small.is_negative {
        normalised(large.is_negative, upper + lower, large.exponent + 1)
    } else {
        Real::scaled(large.is_negative, upper - lower, large.exponent + 1 - LEADING_PLACE)
    })
}

#[inline(always)]
pub fn product(a: Real, b: Real) -> Real {
    normalised(a.is_negative != b.is_negative, significand(a) * significand(b), a.exponent + b.exponent + 1)
}

#[inline(always)]
pub fn quotient(dividend: Real, divisor: Real) -> Real {
    // The dividend is placed so that the whole part of the quotient has exactly 64 bits.
    let is_less = dividend.digits < divisor.digits;
    let placed = if is_less { dividend.digits } else { dividend.digits >> 1 };
    let by = significand(divisor);
    let whole = u128::from((placed / by) as u64);
    let rest = placed - whole * by;
    // Rounding needs only the fraction's first bit, and whether there is any fraction.
    let fraction = u128::from(2 * rest >= by) << (SHORT_BITS - 1) | u128::from(rest != 0);
    Real {
        exponent: dividend.exponent - divisor.exponent - i32::from(is_less),
        digits: whole << SHORT_BITS | fraction,
        ..Real::special(Class::Finite, dividend.is_negative != divisor.is_negative)
    }
}
