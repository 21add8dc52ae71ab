//! The XMM and YMM registers where the engine keeps them.
//!
//! A load stalls the host for some 15 cycles if it spans several stores that are still on their way. So a half is
//! stored in one piece, and one that the engine may have stored, which it does by quadwords, is loaded in two.

use zerocopy::IntoBytes;

use super::{Engine, engine_parts};
use crate::cpu::interpreter::Vector;

/// Half of a YMM register.
pub type YmmHalf = [u64; 2];
/// The engine has room for a ZMM register, but some of its SSE instructions leave rubbish above the XMM register.
pub type ZmmRegister = [YmmHalf; 4];

#[inline(always)]
fn store_in_one_piece(place: &mut YmmHalf, value: YmmHalf) {
    #[cfg(target_arch = "x86_64")]
    let value = {
        let mut piece: std::arch::x86_64::__m128i = zerocopy::transmute!(value);
        // SAFETY: it has no instruction. It only makes the compiler hold the value in one register.
        unsafe {
            std::arch::asm!("/* {} */", inout(xmm_reg) piece, options(pure, nomem, nostack, preserves_flags))
        };
        zerocopy::transmute!(piece)
    };
    *place = value;
}

impl Engine {
    #[inline(always)]
    pub fn xmm(&mut self, number: u8) -> &mut YmmHalf {
        // SAFETY: the parts live as long as the process, and `&mut self` rules out another use of them.
        unsafe { &mut (*engine_parts.xmm)[usize::from(number % 16)][0] }
    }

    #[inline(always)]
    pub fn xmm_by_quadwords(&mut self, number: u8) -> YmmHalf {
        // SAFETY: it reads through a reference.
        self.xmm(number).each_ref().map(|quadword| unsafe { std::ptr::read_volatile(quadword) })
    }

    #[inline(always)]
    pub fn ymm_upper(&mut self, number: u8) -> &mut YmmHalf {
        // SAFETY: as in `xmm`.
        unsafe { &mut (*engine_parts.ymm_upper)[usize::from(number % 16)] }
    }

    #[inline(always)]
    pub fn ymm_halves(&self, number: u8) -> (&[u8], &[u8]) {
        let number = usize::from(number % 16);
        // SAFETY: the parts live as long as the process, and the engine changes nothing while we hold `&self`.
        unsafe { ((*engine_parts.xmm)[number][0].as_bytes(), (*engine_parts.ymm_upper)[number].as_bytes()) }
    }

    #[inline(always)]
    pub fn ymm(&mut self, number: u8) -> Vector {
        zerocopy::transmute!([*self.xmm(number), *self.ymm_upper(number)])
    }

    #[inline(always)]
    pub fn set_ymm(&mut self, number: u8, value: Vector) {
        store_in_one_piece(self.xmm(number), value.at(0));
        store_in_one_piece(self.ymm_upper(number), value.at(1));
    }
}
