//! The fields of MXCSR, as Intel's manual names them (volume 1, section 10.2.3), for the floating-point code.
//!
//! The six exceptions have the same bits in the x87's status word, and as masks in its control word.

pub const INVALID_OPERATION: u32 = 1 << 0;
pub const DENORMAL_OPERAND: u32 = 1 << 1;
pub const DIVIDE_BY_ZERO: u32 = 1 << 2;
pub const OVERFLOW: u32 = 1 << 3;
pub const UNDERFLOW: u32 = 1 << 4;
/// The manual also calls this the precision exception.
pub const INEXACT: u32 = 1 << 5;

/// These exceptions are found in the operands, before there is a result.
pub const PRE_COMPUTATION: u32 = INVALID_OPERATION | DENORMAL_OPERAND | DIVIDE_BY_ZERO;
pub const ALL_EXCEPTIONS: u32 = PRE_COMPUTATION | OVERFLOW | UNDERFLOW | INEXACT;

pub const DENORMALS_ARE_ZERO: u32 = 1 << 6;
/// Each exception's mask lies this far above its flag.
pub const MASKS_SHIFT: u32 = 7;
pub const ROUNDING_SHIFT: u32 = 13;
pub const ROUNDING_CONTROL: u32 = 3 << ROUNDING_SHIFT;
pub const FLUSH_TO_ZERO: u32 = 1 << 15;
