//! The x87's registers where the engine keeps them, so that the interpreter need not copy them all for one instruction.

use super::{Engine, engine_parts};

/// A significand, and then a sign and an exponent in the lowest 16 bits of a word whose other bits mean nothing.
pub type X87Value = [u64; 2];

/// The registers that describe the stack.
#[repr(C)]
pub struct X87Registers {
    /// The physical register that is the top of the stack.
    pub top: u32,
    /// This lacks the top, and any exceptions that [`Engine::settle_exceptions`] has yet to bring in.
    pub status: u16,
    pub control: u16,
    /// This has a byte for each physical register.
    pub is_empty: [u8; 8],
}

impl Engine {
    #[inline(always)]
    pub fn x87_registers(&self) -> &X87Registers {
        // SAFETY: the parts live as long as the process, and the engine changes nothing while we hold `&self`.
        unsafe { &*engine_parts.x87 }
    }

    #[inline(always)]
    pub fn x87_registers_mut(&mut self) -> &mut X87Registers {
        // SAFETY: the parts live as long as the process, and `&mut self` rules out another use of them.
        unsafe { &mut *engine_parts.x87 }
    }

    #[inline(always)]
    pub fn x87_value(&self, physical: usize) -> X87Value {
        // SAFETY: as in `x87_registers`.
        unsafe { (*engine_parts.x87_values)[physical] }
    }

    #[inline(always)]
    pub fn set_x87_value(&mut self, physical: usize, value: X87Value) {
        // SAFETY: as in `x87_registers_mut`.
        unsafe { (*engine_parts.x87_values)[physical] = value }
    }
}
