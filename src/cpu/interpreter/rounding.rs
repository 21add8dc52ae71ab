//! The x86's floating-point formats, and its rules for rounding into them and raising exceptions.

use std::cmp::Ordering;

use super::real::{Class, QUIET, Real, TOP};

pub const INVALID: u32 = 1;
pub const DENORMAL: u32 = 2;
const DIVISION_BY_ZERO: u32 = 4;
const OVERFLOW: u32 = 8;
const UNDERFLOW: u32 = 0x10;
pub const INEXACT: u32 = 0x20;
pub const ALL_EXCEPTIONS: u32 = 0x3f;

/// The rest of MXCSR.
pub const DENORMALS_ARE_ZERO: u32 = 0x40;
pub const MASKS_SHIFT: u32 = 7;
const ROUNDING_SHIFT: u32 = 13;
pub const FLUSH_TO_ZERO: u32 = 0x8000;

#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    Nearest,
    Down,
    Up,
    TowardZero,
}

#[derive(Clone, Copy)]
pub struct Format {
    /// Significant bits, with the leading one.
    pub precision: u32,
    exponent_bits: u32,
}

impl Format {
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

    /// From the sign and exponent fields, and a significand that has its leading bit.
    fn join(self, head: u64, significand: u64) -> Real {
        let (is_negative, highest) = (head >> self.exponent_bits & 1 == 1, (1 << self.exponent_bits) - 1);
        let (field, digits) = (head as i32 & highest, u128::from(significand) << (128 - self.precision));
        match (field, digits) {
            // Only the x87 can spell a number without its leading bit, and takes that for a signalling NaN.
            (1.., ..TOP) => Real { digits: TOP, ..Real::INDEFINITE },
            (_, TOP) if field == highest => Real::special(Class::Infinite, is_negative),
            _ if field == highest => Real { digits, ..Real::special(Class::Nan, is_negative) },
            _ => Real {
                is_denormal: field == 0 && digits != 0,
                ..Real::scaled(is_negative, digits, field.max(1) - self.bias() - 127)
            },
        }
    }

    /// The reverse, for a value that fits.
    fn split(self, value: Real) -> (u64, u64) {
        let (highest, field) = ((1 << self.exponent_bits) - 1, value.exponent + self.bias());
        let (field, digits) = match value.class {
            Class::Zero => (0, 0),
            Class::Finite if field < 1 => (0, value.digits >> (1 - field)),
            Class::Finite => (field as u64, value.digits),
            Class::Infinite | Class::Nan => (highest, value.digits | TOP),
        };
        (
            u64::from(value.is_negative) << self.exponent_bits | field,
            (digits >> (128 - self.precision)) as u64,
        )
    }

    /// Bits above the format's are ignored.
    pub fn unpack(self, bits: u64) -> Real {
        let (head, leading) = (bits >> (self.precision - 1), 1 << (self.precision - 1));
        let is_normal = head & ((1 << self.exponent_bits) - 1) != 0;
        self.join(head, bits & (leading - 1) | if is_normal { leading } else { 0 })
    }

    pub fn pack(self, value: Real) -> u64 {
        let (head, significand) = self.split(value);
        head << (self.precision - 1) | significand & ((1 << (self.precision - 1)) - 1)
    }

    pub fn unpack_extended([significand, head]: [u64; 2]) -> Real {
        Self::EXTENDED.join(head, significand)
    }

    pub fn pack_extended(value: Real) -> [u64; 2] {
        let (head, significand) = Self::EXTENDED.split(value);
        [significand, head]
    }
}

/// What one instruction computes under, and the exceptions that it has raised.
pub struct Rules {
    /// Laid out as MXCSR is.
    pub control: u32,
    pub raised: u32,
    pub immediate: u8,
}

impl Rules {
    pub fn new(control: u32, immediate: u8) -> Self {
        Self { control, raised: 0, immediate }
    }

    /// Whether ordinary host arithmetic will do: it rounds to nearest, and inexactness is known and harmless.
    #[inline(always)]
    pub fn is_lax(&self) -> bool {
        const WANTED: u32 = INEXACT | INEXACT << MASKS_SHIFT;
        self.control & (WANTED | 3 << ROUNDING_SHIFT) == WANTED
    }

    #[inline(always)]
    pub fn unmasked(&self) -> u32 {
        self.raised & !(self.control >> MASKS_SHIFT)
    }

    pub fn rounding(&self) -> Rounding {
        [Rounding::Nearest, Rounding::Down, Rounding::Up, Rounding::TowardZero]
            [(self.control >> ROUNDING_SHIFT & 3) as usize]
    }

    /// Takes the two lowest bits of `mode`.
    pub fn set_rounding(&mut self, mode: u32) {
        self.control = self.control & !(3 << ROUNDING_SHIFT) | (mode & 3) << ROUNDING_SHIFT;
    }

    pub fn read(&self, format: Format, bits: u64) -> Real {
        let value = format.unpack(bits);
        let is_zero = value.is_denormal && self.control & DENORMALS_ARE_ZERO != 0;
        if is_zero { Real::special(Class::Zero, value.is_negative) } else { value }
    }

    pub fn raise_if(&mut self, exception: u32, condition: bool) {
        self.raised |= if condition { exception } else { 0 };
    }

    /// The first NaN among the inputs, made quiet.
    pub fn nan_among(&mut self, inputs: &[Real]) -> Option<Real> {
        self.raise_if(INVALID, inputs.iter().any(|input| input.is_signalling()));
        inputs.iter().find(|input| input.is_nan()).map(|&nan| Real { digits: nan.digits | QUIET, ..nan })
    }

    /// The outcome of an operation whose unrounded result is `exact`.
    pub fn finish(&mut self, format: Format, inputs: &[Real], exact: Real) -> Real {
        if let Some(nan) = self.nan_among(inputs) {
            return nan;
        }
        if exact.is_nan() {
            self.raised |= INVALID;
            return Real::INDEFINITE;
        }
        let is_pole =
            exact.class == Class::Infinite && inputs.iter().all(|input| input.class != Class::Infinite);
        self.raise_if(DIVISION_BY_ZERO, is_pole);
        self.raise_if(DENORMAL, !is_pole && inputs.iter().any(|input| input.is_denormal));
        self.fit(format, exact)
    }

    /// Opposites add up to a zero whose sign depends on the rounding.
    pub fn sum(&self, a: Real, b: Real) -> Real {
        if self.rounding() == Rounding::Down { -(-a - b) } else { a + b }
    }

    pub fn compare(&mut self, a: Real, b: Real, any_nan_is_invalid: bool) -> Option<Ordering> {
        let is_unordered = self.nan_among(&[a, b]).is_some();
        self.raise_if(INVALID, is_unordered && any_nan_is_invalid);
        self.raise_if(DENORMAL, !is_unordered && (a.is_denormal || b.is_denormal));
        a.compare(b)
    }

    fn rounds_away(&self, value: Real) -> bool {
        self.rounding() == if value.is_negative { Rounding::Down } else { Rounding::Up }
    }

    /// Keeps that many bits of a finite value, which may be none. Also says whether that changed it.
    fn shorten(&self, value: Real, keep: i32) -> (Real, bool) {
        let (kept, lost) = match keep {
            ..0 => (0, 1),
            0..128 => (value.digits.unbounded_shr(128 - keep as u32), value.digits << keep),
            _ => return (value, false),
        };
        let goes_up = match self.rounding() {
            Rounding::Nearest => lost | kept & 1 > TOP,
            _ => lost != 0 && self.rounds_away(value),
        };
        (Real::scaled(value.is_negative, kept + u128::from(goes_up), value.exponent + 1 - keep), lost != 0)
    }

    pub fn fit(&mut self, format: Format, value: Real) -> Real {
        if value.class != Class::Finite {
            return value;
        }
        let (precision, least) = (format.precision as i32, 1 - format.bias());
        let (rounded, is_inexact) = self.shorten(value, precision);
        if rounded.exponent > format.bias() {
            self.raised |= OVERFLOW | INEXACT;
            return match self.rounding() == Rounding::Nearest || self.rounds_away(value) {
                true => Real::special(Class::Infinite, value.is_negative),
                false => Real::scaled(value.is_negative, (1 << precision) - 1, format.bias() + 1 - precision),
            };
        }
        if rounded.exponent >= least {
            self.raise_if(INEXACT, is_inexact);
            return rounded;
        }
        self.raise_if(UNDERFLOW, self.control >> MASKS_SHIFT & UNDERFLOW == 0);
        let (tiny, is_inexact) = match self.control & FLUSH_TO_ZERO {
            0 => self.shorten(value, precision - (least - value.exponent)),
            _ => (Real::special(Class::Zero, value.is_negative), true),
        };
        self.raise_if(UNDERFLOW | INEXACT, is_inexact);
        tiny
    }

    pub fn round_to_whole(&mut self, value: Real) -> Real {
        if value.class != Class::Finite {
            return self.nan_among(&[value]).unwrap_or(value);
        }
        let (whole, is_inexact) = self.shorten(value, value.exponent + 1);
        self.raise_if(INEXACT, is_inexact);
        whole
    }

    /// One that does not fit gives the least integer of that many bits.
    pub fn convert_to_integer(&mut self, value: Real, bits: u32) -> u64 {
        let (raised, whole) = (self.raised, self.round_to_whole(value));
        let size = whole.digits.unbounded_shr((127 - whole.exponent.min(64)) as u32);
        if whole.class > Class::Finite || size >= (1 << (bits - 1)) + u128::from(whole.is_negative) {
            self.raised = raised | INVALID;
            return 1 << (bits - 1);
        }
        if whole.is_negative { (size as u64).wrapping_neg() } else { size as u64 }
    }
}
