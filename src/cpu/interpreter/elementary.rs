//! The x87's transcendental functions, to well over the 64 bits that are kept.
//!
//! A NaN is returned where the argument is outside the function's domain.

use super::real::{Class, Real};

const ONE: Real = Real::ONE;
pub const PI: Real = Real::scaled(false, 0xc90f_daa2_2168_c234_c4c6_628b_80dc_1cd1, -126);
pub const LN_2: Real = Real::scaled(false, 0xb172_17f7_d1cf_79ab_c9e3_b398_03f2_f6af, -128);
/// Real CPUs reduce angles by these 66 bits, which shows near the functions' zeros.
const ROUGH_HALF_PI: Real = Real::scaled(false, PI.digits >> 62, -65);

/// `next` gives each term from the one before and its own number, from 1.
fn series(first: Real, mut next: impl FnMut(Real, i64) -> Real) -> Real {
    let (mut sum, mut term) = (first, first);
    for number in 1.. {
        term = next(term, number);
        sum = if term.class == Class::Finite { sum + term } else { break };
        if term.exponent < sum.exponent - 100 {
            break;
        }
    }
    sum
}

/// `x + x·square/3 + x·square²/5...`: the arctangent of `x` if `square` is `-x²`, and the hyperbolic one if `x²`.
fn odd_series(x: Real, square: Real) -> Real {
    series(x, |term, n| term * square * Real::from(2 * n - 1) / Real::from(2 * n + 1))
}

/// The sine and the cosine.
pub fn circle(angle: Real) -> (Real, Real) {
    let (rest, quarters) = match angle.class {
        Class::Zero => return (angle, ONE),
        Class::Finite => angle.with_sign(false).remainder(ROUGH_HALF_PI, true),
        _ => return (Real::INDEFINITE, Real::INDEFINITE),
    };
    let taylor = |first, odd| {
        series(first, |term, n| -term * rest * rest / Real::from((2 * n + odd - 1) * (2 * n + odd)))
    };
    let (sine, cosine) = (taylor(rest, 1), taylor(ONE, 0));
    let (sine, cosine) =
        [(sine, cosine), (cosine, -sine), (-sine, -cosine), (-cosine, sine)][quarters as usize % 4];
    (if angle.is_negative { -sine } else { sine }, cosine)
}

/// The angle of the point (`x`, `y`).
pub fn angle_of(x: Real, y: Real) -> Real {
    let (across, up) = (x.with_sign(false), y.with_sign(false));
    let is_steep = up.magnitude() > across.magnitude();
    let slope = match (across.class, up.class) {
        (Class::Nan, _) | (_, Class::Nan) => return Real::INDEFINITE,
        (_, Class::Zero) => up,
        (Class::Infinite, Class::Infinite) => ONE,
        _ if is_steep => across / up,
        _ => up / across,
    };
    let arctangent = |slope: Real| odd_series(slope, -slope * slope);
    let mut angle = match slope.class == Class::Finite && slope.exponent >= -1 {
        true => PI.times_two_to(-2) + arctangent((slope - ONE) / (slope + ONE)),
        false => arctangent(slope),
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
        Class::Finite if x.magnitude() == ONE.magnitude() => x.times_two_to(-i32::from(x.is_negative)),
        Class::Finite if x.exponent < 0 => series(x * LN_2, |term, n| term * x * LN_2 / Real::from(n + 1)),
        _ => x,
    }
}

/// In base 2.
pub fn logarithm(x: Real) -> Real {
    match x.class {
        Class::Zero => Real::special(Class::Infinite, true),
        _ if x.is_negative => Real::INDEFINITE,
        Class::Finite => {
            // What is left lies from 0.75 to 1.5, so nothing cancels when `x` is just below 1.
            let whole = x.exponent + (x.digits >> 126 & 1) as i32;
            Real::from(i64::from(whole)) + small_logarithm(x.times_two_to(-whole) - ONE)
        }
        _ => x,
    }
}

/// Of `1 + x`.
pub fn logarithm_above_one(x: Real) -> Real {
    if x.magnitude() < ONE.times_two_to(-1).magnitude() { small_logarithm(x) } else { logarithm(ONE + x) }
}

fn small_logarithm(above_one: Real) -> Real {
    let ratio = above_one / (above_one + ONE.times_two_to(1));
    odd_series(ratio, ratio * ratio).times_two_to(1) / LN_2
}
