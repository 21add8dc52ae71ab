//! What is known of a function's frame at one instruction, and how each instruction changes that.
//! `prologue` carries it through the code.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::unwind::{BP_UNCHANGED, Rule, WORD};

/// Each register's value as an offset from the CFA, where that is known.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct FrameLayout {
    pub sp: Option<i32>,
    bp: Option<i32>,
    /// A loop of stack probes keeps its goal here.
    r11: Option<i32>,
    /// Where the caller's RBP has been saved.
    bp_slot: Option<i32>,
}

impl FrameLayout {
    pub const AT_ENTRY: Self = Self { sp: Some(-WORD), bp: None, r11: None, bp_slot: None };

    pub fn rule(self) -> Option<Rule> {
        let saved_bp = match self.bp_slot {
            Some(slot) => slot.try_into().ok()?,
            None => BP_UNCHANGED,
        };
        // A register that points above the return address has left the frame, as on a new thread's stack.
        let to_cfa = |offset: Option<i32>| offset?.checked_neg().filter(|&cfa| cfa >= WORD);
        if let Some(cfa) = to_cfa(self.r11) {
            Some(Rule::FromR11 { cfa, saved_bp })
        } else if let Some(cfa) = to_cfa(self.sp) {
            Some(Rule::FromSp { cfa, saved_bp })
        } else {
            Some(Rule::FromBp { cfa: to_cfa(self.bp)?, saved_bp })
        }
    }

    /// A callee is free to change R11.
    pub fn during_call(self) -> Self {
        Self { r11: None, ..self }
    }

    pub fn may_return(self) -> bool {
        self.sp.is_none_or(|sp| sp == -WORD)
    }

    /// What two paths to one instruction have in common, or `None` if they cannot both be real.
    pub fn join(self, other: Self) -> Option<Self> {
        let common = |own: Option<i32>, other| if own == other { own } else { None };
        let joined = Self {
            sp: common(self.sp, other.sp),
            bp: common(self.bp, other.bp),
            r11: common(self.r11, other.r11),
            bp_slot: self.bp_slot,
        };
        // Stack pointers may differ only while another register holds on to the frame.
        let is_lost = joined.sp.is_none() && joined.bp.is_none() && joined.r11.is_none();
        if is_lost && self.sp.is_some() && other.sp.is_some() { None } else { Some(joined) }
    }

    fn get(self, register: Register) -> Option<i32> {
        match register {
            Register::RSP => self.sp,
            Register::RBP => self.bp,
            Register::R11 => self.r11,
            _ => None,
        }
    }

    fn set(&mut self, register: Register, value: Option<i32>) {
        match register {
            Register::RSP => self.sp = value,
            Register::RBP => self.bp = value,
            Register::R11 => self.r11 = value,
            _ => {}
        }
    }

    /// The address of an instruction's memory operand.
    fn address(self, instruction: &Instruction) -> Option<i32> {
        if instruction.memory_index() != Register::None {
            return None;
        }
        self.get(instruction.memory_base())?.checked_add(instruction.memory_displacement64() as i32)
    }

    /// The value that an instruction gives to its first operand.
    fn result(self, instruction: &Instruction) -> Option<i32> {
        let constant = || instruction.try_immediate(1).ok().map(|value| value as i32);
        match instruction.mnemonic() {
            Mnemonic::Mov => self.get(instruction.op1_register()),
            Mnemonic::Lea => self.address(instruction),
            Mnemonic::Add => self.get(instruction.op0_register())?.checked_add(constant()?),
            Mnemonic::Sub => self.get(instruction.op0_register())?.checked_sub(constant()?),
            _ => None,
        }
    }

    /// The layout once an instruction has run, or a call has returned.
    pub fn after(self, instruction: &Instruction, effects: &mut InstructionInfoFactory) -> Self {
        let mut next = self;
        for used in effects.info(instruction).used_registers() {
            if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess) {
                next.set(used.register().full_register(), None);
            }
        }
        let moved = |base: Option<i32>, by: i32| base?.checked_add(by);
        let operands = [instruction.op0_register(), instruction.op1_register()];
        match (instruction.mnemonic(), operands) {
            (Mnemonic::Call, _) => return self.during_call(),
            (Mnemonic::Leave, _) => {
                next.sp = moved(self.bp, WORD);
                next.bp_slot = None;
            }
            (Mnemonic::Pop, [Register::RSP, _]) => {}
            (Mnemonic::Push | Mnemonic::Pushfq | Mnemonic::Pop | Mnemonic::Popfq, [register, _]) => {
                next.sp = moved(self.sp, instruction.stack_pointer_increment());
                if register == Register::RBP && instruction.mnemonic() == Mnemonic::Push {
                    next.bp_slot = self.bp_slot.or(next.sp);
                } else if register == Register::RBP && self.sp == self.bp_slot {
                    next.bp_slot = None;
                }
            }
            (Mnemonic::Mov, [_, Register::RBP]) if instruction.op0_kind() == OpKind::Memory => {
                next.bp_slot = self.bp_slot.or(self.address(instruction));
            }
            // A loop of stack probes ends when these two are equal.
            (Mnemonic::Cmp, [Register::RSP, Register::R11] | [Register::R11, Register::RSP]) => {
                next.sp = self.r11;
            }
            (Mnemonic::Mov | Mnemonic::Lea | Mnemonic::Add | Mnemonic::Sub, [register, _]) => {
                next.set(register, self.result(instruction));
            }
            _ => {}
        }
        next
    }
}
