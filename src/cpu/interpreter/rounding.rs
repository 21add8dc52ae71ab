//! The x86's floating-point formats, and its rules for rounding into them and raising exceptions.
//!
//! The SSE, AVX and x87 operations unpack their operands here, compute with [`Real`], and round the result here.

use std::cmp::Ordering;

use super::mxcsr::{
    DENORMAL_OPERAND, DENORMALS_ARE_ZERO, DIVIDE_BY_ZERO, FLUSH_TO_ZERO, INEXACT, INVALID_OPERATION,
    MASKS_SHIFT, OVERFLOW, ROUNDING_CONTROL, ROUNDING_SHIFT, UNDERFLOW,
};
use super::real::{Class, LEADING_BIT, LEADING_PLACE, Real};

const INEXACT_AND_MASKED: u32 = INEXACT | INEXACT << MASKS_SHIFT;

/// The values of the rounding control, in MXCSR, in the x87's control word and in an immediate.
#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    Nearest = 0,
    Down = 1,
    Up = 2,
    TowardZero = 3,
}

#[derive(Clone, Copy)]
pub struct FloatFormat {
    /// The number of significant bits, with the leading one.
    pub precision: u32,
    exponent_bits: u32,
}

impl FloatFormat {
    pub const HALF: Self = Self { precision: 11, exponent_bits: 5 };
    pub const SINGLE: Self = Self { precision: 24, exponent_bits: 8 };
    pub const DOUBLE: Self = Self { precision: 53, exponent_bits: 11 };
    pub const EXTENDED: Self = Self { precision: 64, exponent_bits: 15 };

    pub fn with_precision(self, precision: u32) -> Self {
        Self { precision, ..self }
    }

    fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    /// The exponent field of the infinities and the NaNs, which has all its bits set.
    fn highest_field(self) -> u64 {
        (1 << self.exponent_bits) - 1
    }

    fn fraction_bits(self) -> u32 {
        self.precision - 1
    }

    /// Makes a number from its `head`, which is its sign and exponent fields, and a significand that has its
    /// leading bit.
    fn join(self, head: u64, significand: u64) -> Real {
        let is_negative = head >> self.exponent_bits & 1 == 1;
        let field = head & self.highest_field();
        let digits = u128::from(significand) << (u128::BITS - self.precision);
        if field != 0 && digits < LEADING_BIT {
            // Only the x87 can spell a number without its leading bit, and takes that for a signalling NaN.
            return Real { digits: LEADING_BIT, ..Real::INDEFINITE };
        }
        if field == self.highest_field() {
            if digits == LEADING_BIT {
                return Real::special(Class::Infinite, is_negative);
            }
            return Real { digits, ..Real::special(Class::Nan, is_negative) };
        }
        // A denormal number has the exponent of the least normal one.
        let exponent = (field as i32).max(1) - self.bias();
        let is_denormal = field == 0 && digits != 0;
        Real { is_denormal, ..Real::scaled(is_negative, digits, exponent - LEADING_PLACE) }
    }

    /// Gives the head and the significand of a value that fits the format.
    fn split(self, value: Real) -> (u64, u64) {
        let biased = value.exponent + self.bias();
        let (field, digits) = match value.class {
            Class::Zero => (0, 0),
            Class::Finite if biased < 1 => (0, value.digits >> (1 - biased)),
            Class::Finite => (biased as u64, value.digits),
            Class::Infinite | Class::Nan => (self.highest_field(), value.digits | LEADING_BIT),
        };
        let head = u64::from(value.is_negative) << self.exponent_bits | field;
        let significand = (digits >> (u128::BITS - self.precision)) as u64;
        (head, significand)
    }

    /// Reads a number in any format but the extended one. Bits above the format's are ignored.
    pub fn unpack(self, bits: u64) -> Real {
        let head = bits >> self.fraction_bits();
        let implicit_bit = 1 << self.fraction_bits();
        let fraction = bits & (implicit_bit - 1);
        let is_normal = head & self.highest_field() != 0;
        self.join(head, if is_normal { implicit_bit | fraction } else { fraction })
    }

    /// Encodes a value that fits, in any format but the extended one.
    pub fn pack(self, value: Real) -> u64 {
        let (head, significand) = self.split(value);
        let fraction = significand & ((1 << self.fraction_bits()) - 1);
        head << self.fraction_bits() | fraction
    }

    pub fn unpack_extended([significand, head]: [u64; 2]) -> Real {
        Self::EXTENDED.join(head, significand)
    }

    /// Gives `None` for a zero, a denormal number, an infinity or a NaN.
    #[inline(always)]
    pub fn unpack_normal_extended([significand, head]: [u64; 2]) -> Option<Real> {
        let format = Self::EXTENDED;
        let field = head & format.highest_field();
        let digits = u128::from(significand) << u64::BITS;
        let is_normal = (1..format.highest_field()).contains(&field) && digits >= LEADING_BIT;
        let is_negative = head >> format.exponent_bits & 1 == 1;
        let exponent = field as i32 - format.bias();
        is_normal.then_some(Real { exponent, digits, ..Real::special(Class::Finite, is_negative) })
    }

    pub fn pack_extended(value: Real) -> [u64; 2] {
        let (head, significand) = Self::EXTENDED.split(value);
        [significand, head]
    }
}

/// What one instruction computes under, and the exceptions that it has raised.
pub struct Rules {
    /// The masks and the modes, laid out as in MXCSR.
    pub control: u32,
    pub raised: u32,
    /// The instruction's immediate, which may hold a predicate or a rounding control.
    pub immediate: u8,
}

impl Rules {
    pub fn new(control: u32, immediate: u8) -> Self {
        Self { control, raised: 0, immediate }
    }

    /// Whether ordinary host arithmetic will do: it rounds to nearest, and inexactness is known and harmless.
    #[inline(always)]
    pub fn is_lax(&self) -> bool {
        self.control & (INEXACT_AND_MASKED | ROUNDING_CONTROL) == INEXACT_AND_MASKED
    }

    /// Whether raising the inexact exception would change nothing.
    #[inline(always)]
    pub fn ignores_inexactness(&self) -> bool {
        self.control & INEXACT_AND_MASKED == INEXACT_AND_MASKED
    }

    /// The exceptions that have been raised and are not masked.
    #[inline(always)]
    pub fn unmasked(&self) -> u32 {
        self.raised & !(self.control >> MASKS_SHIFT)
    }

    #[inline(always)]
    pub fn rounding(&self) -> Rounding {
        const BY_VALUE: [Rounding; 4] =
            [Rounding::Nearest, Rounding::Down, Rounding::Up, Rounding::TowardZero];
        BY_VALUE[((self.control & ROUNDING_CONTROL) >> ROUNDING_SHIFT) as usize]
    }

    /// Takes the two lowest bits of `mode`.
    pub fn set_rounding(&mut self, mode: u32) {
        self.control = (self.control & !ROUNDING_CONTROL) | ((mode << ROUNDING_SHIFT) & ROUNDING_CONTROL);
    }

    /// Unpacks an operand, and takes a denormal one for zero if MXCSR says to.
    pub fn read(&self, format: FloatFormat, bits: u64) -> Real {
        let value = format.unpack(bits);
        let is_zero = value.is_denormal && self.control & DENORMALS_ARE_ZERO != 0;
        if is_zero { Real::special(Class::Zero, value.is_negative) } else { value }
    }

    pub fn raise_if(&mut self, exception: u32, condition: bool) {
        self.raised |= if condition { exception } else { 0 };
    }

    /// The first NaN among the inputs, made quiet.
    pub fn nan_among(&mut self, inputs: &[Real]) -> Option<Real> {
        self.raise_if(INVALID_OPERATION, inputs.iter().any(|input| input.is_signalling()));
        inputs.iter().find(|input| input.is_nan()).map(|nan| nan.quieted())
    }

    /// Gives the result of an operation whose unrounded result is `exact`, and raises its exceptions.
    pub fn finish(&mut self, format: FloatFormat, inputs: &[Real], exact: Real) -> Real {
        if let Some(nan) = self.nan_among(inputs) {
            return nan;
        }
        if exact.is_nan() {
            self.raised |= INVALID_OPERATION;
            return Real::INDEFINITE;
        }
        // An infinity out of finite inputs is what the manual calls a division by zero.
        let is_pole =
            exact.class == Class::Infinite && inputs.iter().all(|input| input.class != Class::Infinite);
        self.raise_if(DIVIDE_BY_ZERO, is_pole);
        self.raise_if(DENORMAL_OPERAND, !is_pole && inputs.iter().any(|input| input.is_denormal));
        self.fit(format, exact)
    }

    /// Adds exactly. Opposites add up to a zero whose sign depends on the rounding.
    pub fn sum(&self, a: Real, b: Real) -> Real {
        if self.rounding() == Rounding::Down { -(-a - b) } else { a + b }
    }

    pub fn compare(&mut self, a: Real, b: Real, any_nan_is_invalid: bool) -> Option<Ordering> {
        let is_unordered = self.nan_among(&[a, b]).is_some();
        self.raise_if(INVALID_OPERATION, is_unordered && any_nan_is_invalid);
        self.raise_if(DENORMAL_OPERAND, !is_unordered && (a.is_denormal || b.is_denormal));
        a.compare(b)
    }

    /// Whether the rounding is towards the infinity on this value's side of zero.
    fn rounds_away(&self, value: Real) -> bool {
        self.rounding() == if value.is_negative { Rounding::Down } else { Rounding::Up }
    }

    /// Rounds a finite value to `keep` bits, which may be none or fewer, and says whether that changed it.
    fn shorten(&self, value: Real, keep: i32) -> (Real, bool) {
        // The bits that are lost are kept as a fraction of the last place, so their leading bit is one half.
        const HALF: u128 = LEADING_BIT;
        let (kept, lost) = match keep {
            ..0 => (0, 1),
            0..128 => (value.digits.unbounded_shr(128 - keep as u32), value.digits << keep),
            _ => return (value, false),
        };
        let goes_up = match self.rounding() {
            // With the last kept bit below the lost ones, a tie goes to the even value.
            Rounding::Nearest => (lost | (kept & 1)) > HALF,
            _ => lost != 0 && self.rounds_away(value),
        };
        let rounded = Real::scaled(value.is_negative, kept + u128::from(goes_up), value.exponent + 1 - keep);
        (rounded, lost != 0)
    }

    /// Rounds a value into a format, which it may overflow or underflow.
    pub fn fit(&mut self, format: FloatFormat, value: Real) -> Real {
        if value.class != Class::Finite {
            return value;
        }
        let precision = format.precision as i32;
        let greatest_exponent = format.bias();
        let least_exponent = 1 - format.bias();
        let (rounded, is_inexact) = self.shorten(value, precision);
        if rounded.exponent > greatest_exponent {
            self.raised |= OVERFLOW | INEXACT;
            if self.rounding() == Rounding::Nearest || self.rounds_away(value) {
                return Real::special(Class::Infinite, value.is_negative);
            }
            let all_ones = (1 << precision) - 1;
            return Real::scaled(value.is_negative, all_ones, greatest_exponent + 1 - precision);
        }
        if rounded.exponent >= least_exponent {
            self.raise_if(INEXACT, is_inexact);
            return rounded;
        }
        // An unmasked underflow is raised by any tiny result, and a masked one only by an inexact one.
        let is_masked = self.control & (UNDERFLOW << MASKS_SHIFT) != 0;
        self.raise_if(UNDERFLOW, !is_masked);
        if self.control & FLUSH_TO_ZERO != 0 {
            self.raised |= UNDERFLOW | INEXACT;
            return Real::special(Class::Zero, value.is_negative);
        }
        let (denormal, is_inexact) = self.shorten(value, precision - (least_exponent - value.exponent));
        self.raise_if(UNDERFLOW | INEXACT, is_inexact);
        denormal
    }

    /// Rounds to the nearest extended number and packs that. It gives `None`, and raises nothing, unless the result
    /// is normal and has the value's exponent.
    #[inline(always)]
    pub fn fit_normal_extended(&mut self, value: Real) -> Option<[u64; 2]> {
        const HALF: u64 = 1 << 63;
        let format = FloatFormat::EXTENDED;
        let kept = (value.digits >> u64::BITS) as u64;
        let lost = value.digits as u64;
        let significand = kept.checked_add(u64::from((lost | (kept & 1)) > HALF))?;
        let field = (value.exponent + format.bias()) as u64;
        if value.class != Class::Finite || !(1..format.highest_field()).contains(&field) {
            return None;
        }
        self.raise_if(INEXACT, lost != 0);
        Some([significand, u64::from(value.is_negative) << format.exponent_bits | field])
    }

    pub fn round_to_whole(&mut self, value: Real) -> Real {
        if value.class != Class::Finite {
            return self.nan_among(&[value]).unwrap_or(value);
        }
        let (whole, is_inexact) = self.shorten(value, value.exponent + 1);
        self.raise_if(INEXACT, is_inexact);
        whole
    }

    /// A value that does not fit gives the integer indefinite, which is the least integer of that many bits.
    pub fn convert_to_integer(&mut self, value: Real, bits: u32) -> u64 {
        let raised_before = self.raised;
        let whole = self.round_to_whole(value);
        let size = whole.whole_part(64);
        let indefinite = 1_u64 << (bits - 1);
        let largest_size = if whole.is_negative { indefinite } else { indefinite - 1 };
        if whole.class > Class::Finite || size > largest_size.into() {
            self.raised = raised_before | INVALID_OPERATION;
            return indefinite;
        }
        if whole.is_negative { (size as u64).wrapping_neg() } else { size as u64 }
    }
}
