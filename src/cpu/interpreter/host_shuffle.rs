//! `pshufb` on one half of a vector, for `vector.rs`. No compiler finds that instruction in a loop over the bytes.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m128i, _mm_shuffle_epi8};

use super::lanes::Half;

/// Each of `choices` picks one of `bytes`, or zero if its top bit is set.
#[inline(always)]
pub fn shuffle_half(bytes: Half, choices: Half) -> Half {
    #[cfg(target_arch = "x86_64")]
    {
        let shuffle = if is_x86_feature_detected!("ssse3") { with_ssse3 } else { without_ssse3 };
        // SAFETY: this CPU has the instructions of the function that was chosen.
        let shuffled = unsafe { shuffle(zerocopy::transmute!(bytes), zerocopy::transmute!(choices)) };
        zerocopy::transmute!(shuffled)
    }
    #[cfg(not(target_arch = "x86_64"))]
    byte_by_byte(bytes, choices)
}

/// C's convention passes the vectors in registers, where Rust's would store them and stall on loading them.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "ssse3")]
#[expect(improper_ctypes_definitions, reason = "only Rust calls it")]
extern "C" fn with_ssse3(bytes: __m128i, choices: __m128i) -> __m128i {
    _mm_shuffle_epi8(bytes, choices)
}

#[cfg(target_arch = "x86_64")]
#[expect(improper_ctypes_definitions, reason = "only Rust calls it")]
unsafe extern "C" fn without_ssse3(bytes: __m128i, choices: __m128i) -> __m128i {
    zerocopy::transmute!(byte_by_byte(zerocopy::transmute!(bytes), zerocopy::transmute!(choices)))
}

#[inline(never)]
fn byte_by_byte(bytes: Half, choices: Half) -> Half {
    let bytes: [u8; 16] = zerocopy::transmute!(bytes);
    let choices: [i8; 16] = zerocopy::transmute!(choices);
    zerocopy::transmute!(choices.map(|choice| if choice < 0 { 0 } else { bytes[choice as usize % 16] }))
}
