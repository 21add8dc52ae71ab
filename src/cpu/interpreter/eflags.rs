//! The arithmetic flags in EFLAGS, for the operations that set them.

use std::cmp::Ordering;

pub const CARRY: u32 = 1 << 0;
pub const PARITY: u32 = 1 << 2;
pub const AUXILIARY_CARRY: u32 = 1 << 4;
pub const ZERO: u32 = 1 << 6;
pub const SIGN: u32 = 1 << 7;
pub const OVERFLOW: u32 = 1 << 11;

pub fn flag_if(flag: u32, is_set: bool) -> u32 {
    if is_set { flag } else { 0 }
}

/// The flags that depend on nothing but a result of this many bits.
pub fn of_result(result: u64, bits: u32) -> u32 {
    let at_top = (result << (64 - bits)) as i64;
    let has_even_parity = (result as u8).count_ones().is_multiple_of(2);
    flag_if(ZERO, at_top == 0) | flag_if(SIGN, at_top < 0) | flag_if(PARITY, has_even_parity)
}

/// The flags of a floating-point comparison, in which `None` means unordered.
pub fn of_order(order: Option<Ordering>) -> u32 {
    match order {
        None => ZERO | PARITY | CARRY,
        Some(Ordering::Less) => CARRY,
        Some(Ordering::Equal) => ZERO,
        Some(Ordering::Greater) => 0,
    }
}
