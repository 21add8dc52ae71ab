//! The x87's registers during one instruction, for the operations in `x87.rs`.
//!
//! The fields of the status and control words have their names in Intel's manual (volume 1, section 8.1).

use emumassif_syscalls::FpuState;

use super::mxcsr::{ALL_EXCEPTIONS, MASKS_SHIFT};
use super::real::{Class, Real};
use super::rounding::{FloatFormat, Rules};

/// The condition codes in the status word.
pub const C0: u16 = 1 << 8;
pub const C1: u16 = 1 << 9;
pub const C2: u16 = 1 << 10;
pub const C3: u16 = 1 << 14;
/// This field of the status word has the number of the physical register that is the top of the stack.
const TOP_SHIFT: u32 = 11;
const TOP: u16 = 7 << TOP_SHIFT;

/// The fields of the control word above the exceptions' masks. Each has two bits.
const PRECISION_CONTROL_SHIFT: u32 = 8;
const ROUNDING_CONTROL_SHIFT: u32 = 10;
const SINGLE_PRECISION: u16 = 0b00;
const DOUBLE_PRECISION: u16 = 0b10;

/// What the full tag word says of each register.
const TAG_VALID: u16 = 0b00;
const TAG_ZERO: u16 = 0b01;
const TAG_SPECIAL: u16 = 0b10;
const TAG_EMPTY: u16 = 0b11;

const REGISTERS: u16 = 8;

/// A register is named by its depth: ST(0) is the top.
pub struct X87Stack {
    pub state: FpuState,
    pub rules: Rules,
}

impl X87Stack {
    pub fn new(state: FpuState) -> Self {
        let control = u32::from(state.control);
        let mut rules = Rules::new((control & ALL_EXCEPTIONS) << MASKS_SHIFT, 0);
        rules.set_rounding(control >> ROUNDING_CONTROL_SHIFT);
        Self { state, rules }
    }

    pub fn get(&self, depth: usize) -> Real {
        FloatFormat::unpack_extended(self.state.st[depth])
    }

    pub fn set(&mut self, depth: usize, value: Real) {
        self.state.st[depth] = FloatFormat::pack_extended(value);
    }

    pub fn set_condition(&mut self, code: u16, is_set: bool) {
        if is_set {
            self.state.status |= code;
        } else {
            self.state.status &= !code;
        }
    }

    fn top(&self) -> u16 {
        (self.state.status & TOP) >> TOP_SHIFT
    }

    /// Makes the register at this depth the top. The state lists the registers by depth, so they move.
    fn move_top(&mut self, depth: u16) {
        let top = (self.top() + depth) % REGISTERS;
        self.state.status = (self.state.status & !TOP) | (top << TOP_SHIFT);
        self.state.st.rotate_left(depth.into());
    }

    fn depth_of(&self, physical: u16) -> u16 {
        (physical + REGISTERS - self.top()) % REGISTERS
    }

    pub fn push(&mut self, value: Real) {
        self.move_top(REGISTERS - 1);
        self.state.tags |= 1 << self.top();
        self.set(0, value);
    }

    pub fn pop(&mut self) {
        self.state.tags &= !(1 << self.top());
        self.move_top(1);
    }

    /// Does what every MMX instruction does: makes physical register 0 the top, and marks all as in use.
    pub fn enter_mmx(&mut self) {
        self.move_top(self.depth_of(0));
        self.state.tags = (1 << REGISTERS) - 1;
    }

    /// The tag word in its full form, with two bits for each physical register.
    pub fn full_tags(&self) -> u16 {
        let mut tags = 0;
        for physical in 0..REGISTERS {
            let value = self.get(self.depth_of(physical).into());
            let is_in_use = self.state.tags >> physical & 1 == 1;
            let tag = match value.class {
                _ if !is_in_use => TAG_EMPTY,
                Class::Finite if !value.is_denormal => TAG_VALID,
                Class::Zero => TAG_ZERO,
                _ => TAG_SPECIAL,
            };
            tags |= tag << (2 * physical);
        }
        tags
    }

    /// Rounds the result of an operation on two inputs. Of two NaNs, the x87 picks the one with the larger payload.
    pub fn finish(&mut self, format: FloatFormat, [a, b]: [Real; 2], exact: Real) -> Real {
        let rank = |input: Real| (input.is_nan(), input.digits, !input.is_negative);
        let by_rank = if rank(a) >= rank(b) { [a, b] } else { [b, a] };
        self.rules.finish(format, &by_rank, exact)
    }

    /// Rounds the result of an operation on the top of the stack.
    pub fn finish_from_top(&mut self, exact: Real) -> Real {
        self.rules.finish(FloatFormat::EXTENDED, &[self.get(0)], exact)
    }

    /// Puts a function of ST(0) and ST(1) at this depth.
    pub fn combine(&mut self, depth: usize, function: impl Fn(Real, Real) -> Real) {
        let top = self.get(0);
        let below = self.get(1);
        let result = self.finish(FloatFormat::EXTENDED, [top, below], function(top, below));
        self.set(depth, result);
    }

    /// The format that the control word chooses for arithmetic. It always has the extended range of exponents.
    pub fn working_format(&self) -> FloatFormat {
        let precision = match self.state.control >> PRECISION_CONTROL_SHIFT & 0b11 {
            SINGLE_PRECISION => FloatFormat::SINGLE.precision,
            DOUBLE_PRECISION => FloatFormat::DOUBLE.precision,
            _ => FloatFormat::EXTENDED.precision,
        };
        FloatFormat::EXTENDED.with_precision(precision)
    }
}
