//! The x87's transcendental functions, for `x87.rs`, to well over the 64 bits that are kept.
//!
//! A NaN is returned where the argument is outside the function's domain.

use super::real::{Class, LEADING_BIT, Real};

const ONE: Real = Real::ONE;
pub const PI: Real = Real::scaled(false, 0xc90f_daa2_2168_c234_c4c6_628b_80dc_1cd1, -126);
pub const LN_2: Real = Real::scaled(false, 0xb172_17f7_d1cf_79ab_c9e3_b398_03f2_f6af, -128);
/// Real CPUs reduce angles by these 66 bits, which shows near the functions' zeros.
const ROUGH_HALF_PI: Real = Real::scaled(false, PI.digits >> 62, -65);

/// A series ends at a term this many bits below its sum.
const SERIES_BITS: i32 = 100;

/// Sums a series. `next` gives each term from the one before and its own number, from 1.
fn series(first: Real, mut next: impl FnMut(Real, i64) -> Real) -> Real {
    let mut sum = first;
    let mut term = first;
    for number in 1.. {
        term = next(term, number);
        if term.class != Class::Finite {
            break;
        }
        sum = sum + term;
        if term.exponent < sum.exponent - SERIES_BITS {
            break;
        }
    }
    sum
}

/// `x + x·square/3 + x·square²/5...`: the arctangent of `x` if `square` is `-x²`, and the hyperbolic one if `x²`.
fn odd_series(x: Real, square: Real) -> Real {
    series(x, |term, n| term * square * Real::from(2 * n - 1) / Real::from(2 * n + 1))
}

pub fn sine_and_cosine(angle: Real) -> (Real, Real) {
    let (rest, quarters) = match angle.class {
        Class::Zero => return (angle, ONE),
        Class::Finite => angle.with_sign(false).remainder(ROUGH_HALF_PI, true),
        _ => return (Real::INDEFINITE, Real::INDEFINITE),
    };
    let taylor = |first_term, first_power| {
        series(first_term, |term, n| {
            let power = 2 * n + first_power;
            -term * rest * rest / Real::from((power - 1) * power)
        })
    };
    let sine_of_rest = taylor(rest, 1);
    let cosine_of_rest = taylor(ONE, 0);
    let (sine, cosine) = match quarters % 4 {
        0 => (sine_of_rest, cosine_of_rest),
        1 => (cosine_of_rest, -sine_of_rest),
        2 => (-sine_of_rest, -cosine_of_rest),
        _ => (-cosine_of_rest, sine_of_rest),
    };
    (if angle.is_negative { -sine } else { sine }, cosine)
}

/// The angle of the point (`x`, `y`).
pub fn angle_of(x: Real, y: Real) -> Real {
    // The angle is found in the first eighth of the circle, and then reflected to where it belongs.
    let across = x.with_sign(false);
    let up = y.with_sign(false);
    let is_steep = up.magnitude() > across.magnitude();
    let slope = match (across.class, up.class) {
        (Class::Nan, _) | (_, Class::Nan) => return Real::INDEFINITE,
        (_, Class::Zero) => up,
        (Class::Infinite, Class::Infinite) => ONE,
        _ if is_steep => across / up,
        _ => up / across,
    };
    let arctangent = |slope: Real| odd_series(slope, -slope * slope);
    // The series is slow for a slope of a half or more, so such an angle is measured from the diagonal.
    let mut angle = if slope.class == Class::Finite && slope.exponent >= -1 {
        PI.times_two_to(-2) + arctangent((slope - ONE) / (slope + ONE))
    } else {
        arctangent(slope)
    };
    if is_steep {
        angle = PI.times_two_to(-1) - angle;
    }
    if x.is_negative {
        angle = PI - angle;
    }
    angle.with_sign(y.is_negative)
}

/// `2^x - 1`. The CPU defines it from -1 to 1, and gives a larger number back unchanged.
pub fn power_of_two_less_one(x: Real) -> Real {
    match x.class {
        Class::Infinite if x.is_negative => -ONE,
        // The ends of the range are exact: 1 gives 1, and -1 gives -1/2.
        Class::Finite if x.magnitude() == ONE.magnitude() => {
            if x.is_negative {
                x.times_two_to(-1)
            } else {
                x
            }
        }
        Class::Finite if x.exponent < 0 => series(x * LN_2, |term, n| term * x * LN_2 / Real::from(n + 1)),
        _ => x,
    }
}

/// The logarithm in base 2.
pub fn logarithm(x: Real) -> Real {
    match x.class {
        Class::Zero => Real::special(Class::Infinite, true),
        _ if x.is_negative => Real::INDEFINITE,
        Class::Finite => {
            // What is left lies from 0.75 to 1.5, so nothing cancels when `x` is just below 1.
            let has_second_bit = x.digits & (LEADING_BIT >> 1) != 0;
            let whole = x.exponent + i32::from(has_second_bit);
            Real::from(i64::from(whole)) + small_logarithm(x.times_two_to(-whole) - ONE)
        }
        _ => x,
    }
}

/// The logarithm of `1 + x`, in base 2.
pub fn logarithm_above_one(x: Real) -> Real {
    if x.magnitude() < ONE.times_two_to(-1).magnitude() { small_logarithm(x) } else { logarithm(ONE + x) }
}

/// The logarithm of a number near 1, from `ln(1 + x) = 2·artanh(x / (x + 2))`.
fn small_logarithm(above_one: Real) -> Real {
    let ratio = above_one / (above_one + ONE.times_two_to(1));
    odd_series(ratio, ratio * ratio).times_two_to(1) / LN_2
}
