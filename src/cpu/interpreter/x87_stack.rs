//! The x87's registers during one instruction, for the operations in `x87.rs` and `x87_basic.rs`.
//!
//! The fields of the status and control words have their names in Intel's manual (volume 1, section 8.1).

use super::CpuRun;
use super::mxcsr::{ALL_EXCEPTIONS, MASKS_SHIFT};
use super::real::{Class, Real};
use super::rounding::{FloatFormat, Rounding, Rules};
use crate::cpu::unicorn::X87Value;

/// The condition codes in the status word.
pub const C0: u16 = 1 << 8;
pub const C1: u16 = 1 << 9;
pub const C2: u16 = 1 << 10;
pub const C3: u16 = 1 << 14;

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

const REGISTERS: usize = 8;

/// A register is named by its depth: ST(0) is the top. The registers change at once, so an instruction must be past
/// anything that may fault before it changes one. The status word changes in [`Self::commit`].
pub struct X87Stack<'a, 'run> {
    pub run: &'a mut CpuRun<'run>,
    status: u16,
    pub rules: Rules,
}

impl<'a, 'run> X87Stack<'a, 'run> {
    #[inline(always)]
    pub fn new(run: &'a mut CpuRun<'run>) -> Self {
        let control = u32::from(run.engine.x87_registers().control);
        let status = run.engine.x87_registers().status;
        let mut rules = Rules::new((control & ALL_EXCEPTIONS) << MASKS_SHIFT, 0);
        rules.set_rounding(control >> ROUNDING_CONTROL_SHIFT);
        Self { run, status, rules }
    }

    /// Records the condition codes and the exceptions that were raised.
    #[inline(always)]
    pub fn commit(self) {
        self.run.engine.x87_registers_mut().status = self.status | self.rules.raised as u16;
    }

    /// The number of the physical register at this depth.
    #[inline(always)]
    fn physical(&self, depth: usize) -> usize {
        (self.run.engine.x87_registers().top as usize + depth) % REGISTERS
    }

    #[inline(always)]
    pub fn bits(&self, depth: usize) -> X87Value {
        self.run.engine.x87_value(self.physical(depth))
    }

    #[inline(always)]
    pub fn get(&self, depth: usize) -> Real {
        FloatFormat::unpack_extended(self.bits(depth))
    }

    #[inline(always)]
    pub fn get_normal(&self, depth: usize) -> Option<Real> {
        FloatFormat::unpack_normal_extended(self.bits(depth))
    }

    /// Rounds and stores a result, if it is a normal number and the control word has its usual modes.
    #[inline(always)]
    pub fn set_if_normal(&mut self, depth: usize, exact: Real) -> Option<()> {
        let is_full_precision = self.working_format().precision == FloatFormat::EXTENDED.precision;
        if !is_full_precision || self.rules.rounding() != Rounding::Nearest {
            return None;
        }
        let bits = self.rules.fit_normal_extended(exact)?;
        self.run.engine.set_x87_value(self.physical(depth), bits);
        Some(())
    }

    /// Stores to a register, which may have been empty.
    #[inline(always)]
    pub fn fill(&mut self, depth: usize, bits: X87Value) {
        let physical = self.physical(depth);
        self.run.engine.x87_registers_mut().is_empty[physical] = false.into();
        self.run.engine.set_x87_value(physical, bits);
    }

    /// Swaps a register with the top.
    #[inline(always)]
    pub fn exchange(&mut self, depth: usize) {
        let top = self.bits(0);
        self.fill(0, self.bits(depth));
        self.fill(depth, top);
    }

    #[inline(always)]
    pub fn set(&mut self, depth: usize, value: Real) {
        let physical = self.physical(depth);
        self.run.engine.set_x87_value(physical, FloatFormat::pack_extended(value));
    }

    #[inline(always)]
    pub fn set_condition(&mut self, code: u16, is_set: bool) {
        if is_set {
            self.status |= code;
        } else {
            self.status &= !code;
        }
    }

    pub fn push(&mut self, value: Real) {
        self.push_bits(FloatFormat::pack_extended(value));
    }

    #[inline(always)]
    pub fn push_bits(&mut self, bits: X87Value) {
        self.run.engine.x87_registers_mut().top = self.physical(REGISTERS - 1) as u32;
        self.fill(0, bits);
    }

    #[inline(always)]
    pub fn pop(&mut self) {
        let old_top = self.physical(0);
        let new_top = self.physical(1);
        let registers = self.run.engine.x87_registers_mut();
        registers.is_empty[old_top] = true.into();
        registers.top = new_top as u32;
    }

    /// Does what every MMX instruction does: makes physical register 0 the top, and marks all as in use.
    pub fn enter_mmx(&mut self) {
        let registers = self.run.engine.x87_registers_mut();
        registers.top = 0;
        registers.is_empty = [false.into(); REGISTERS];
    }

    /// The tag word in its full form, with two bits for each physical register.
    pub fn full_tags(&self) -> u16 {
        let registers = self.run.engine.x87_registers();
        let mut tags = 0;
        for physical in 0..REGISTERS {
            let value = FloatFormat::unpack_extended(self.run.engine.x87_value(physical));
            let tag = match value.class {
                _ if registers.is_empty[physical] != 0 => TAG_EMPTY,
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
    #[inline(always)]
    pub fn working_format(&self) -> FloatFormat {
        let precision = match self.run.engine.x87_registers().control >> PRECISION_CONTROL_SHIFT & 0b11 {
            SINGLE_PRECISION => FloatFormat::SINGLE.precision,
            DOUBLE_PRECISION => FloatFormat::DOUBLE.precision,
            _ => FloatFormat::EXTENDED.precision,
        };
        FloatFormat::EXTENDED.with_precision(precision)
    }
}
