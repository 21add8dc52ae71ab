//! Unwinds a whole thread with the registers that each call has, so that `--retainers` can find its variables.

use emumassif_syscalls::{Addr, Memory, Registers};
use gimli::X86_64;
use rustc_hash::FxHashMap;

use super::frames::Frames;
use super::unwind::{Cursor, Rule, StackReader};
use crate::profile::FrameId;
use crate::symbols::Modules;

/// A damaged stack may lead round in a circle. One of 8 MiB holds half this many of the smallest frames.
const MOST_ACTIVATIONS: usize = 1 << 20;
const GENERAL_REGISTERS: usize = 16;
/// A call leaves these as they were. RSP is found by unwinding.
const PRESERVED: [gimli::Register; 6] =
    [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];

/// One call that a thread is in.
pub struct Activation {
    pub frame: FrameId,
    /// This lies within its current instruction.
    pub at: Addr,
    pub stack_pointer: Addr,
    /// Its caller's stack pointer. The outermost call has none.
    pub cfa: Option<Addr>,
    /// The values that are known, by DWARF's numbers.
    pub registers: [Option<u64>; GENERAL_REGISTERS],
}

fn in_dwarf_order(regs: &Registers) -> [u64; GENERAL_REGISTERS] {
    let Registers { rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, .. } =
        *regs;
    [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15]
}

impl Frames {
    /// The innermost comes first.
    pub fn activations(&mut self, modules: &Modules, memory: &Memory, regs: &Registers) -> Vec<Activation> {
        let mut stack = StackReader::new(memory);
        let mut cursor = Cursor::new(regs);
        let mut registers = in_dwarf_order(regs).map(Some);
        let mut rule = Rule::Outermost;
        let mut saved_by_frame = FxHashMap::default();
        let mut activations = Vec::new();
        while activations.len() < MOST_ACTIVATIONS {
            let frame;
            (frame, rule) = self.step(modules, memory, cursor.at, rule);
            let caller = cursor.caller(rule, &mut stack);
            let cfa = caller.map(|caller| caller.sp);
            activations.push(Activation { frame, at: cursor.at, stack_pointer: cursor.sp, cfa, registers });
            let Some(caller) = caller else { break };

            let inner = std::mem::take(&mut registers);
            let saved = saved_by_frame.entry(frame).or_insert_with(|| self.saved_registers(frame));
            if let Some(saved) = saved.as_ref().filter(|_| rule != Rule::Signal) {
                for register in PRESERVED {
                    let index = usize::from(register.0);
                    registers[index] = match saved.iter().find(|(pushed, _)| *pushed == register) {
                        Some(&(_, offset)) => stack.word(caller.sp + offset as u64).map(|value| value.0),
                        None => inner[index],
                    };
                }
            }
            registers[usize::from(X86_64::RSP.0)] = Some(caller.sp.0);
            registers[usize::from(X86_64::RBP.0)] = Some(caller.bp.0);
            cursor = caller;
        }
        activations
    }
}
