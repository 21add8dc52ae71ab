//! Unwinds a whole thread with the registers that each call has, so that `--retainers` can find its variables.

use emumassif_syscalls::{Addr, Memory, Registers};
use gimli::X86_64;

use super::frames::Frames;
use super::unwind::{Cursor, Rule, StackReader};
use crate::profile::FrameId;
use crate::symbols::{FrameValues, Modules};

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

impl Activation {
    pub fn cursor(&self) -> Cursor {
        let value = |register: gimli::Register| Addr(self.registers[usize::from(register.0)].unwrap_or(0));
        Cursor {
            at: self.at,
            sp: self.stack_pointer,
            bp: value(X86_64::RBP),
            r11: value(X86_64::R11),
            r14: value(X86_64::R14),
        }
    }

    /// What the locations of its variables may ask.
    pub fn values<'a>(&'a self, memory: &'a Memory) -> impl FrameValues {
        CallValues(self, memory)
    }
}

struct CallValues<'a>(&'a Activation, &'a Memory);

impl FrameValues for CallValues<'_> {
    fn register(&self, number: u16) -> Option<u64> {
        *self.0.registers.get(usize::from(number))?
    }

    fn cfa(&self) -> Option<Addr> {
        self.0.cfa
    }

    fn word(&self, address: Addr) -> u64 {
        let byte = |offset| self.1.peek_in_page(address + offset as u64).map_or(0, u8::from_le_bytes);
        u64::from_le_bytes(self.1.peek_in_page(address).unwrap_or_else(|| std::array::from_fn(byte)))
    }
}

fn in_dwarf_order(regs: &Registers) -> [u64; GENERAL_REGISTERS] {
    let Registers { rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, .. } =
        *regs;
    [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15]
}

impl Frames {
    /// The innermost comes first.
    pub fn activations(&mut self, modules: &Modules, memory: &Memory, regs: &Registers) -> Vec<Activation> {
        self.innermost_activations(MOST_ACTIVATIONS, modules, memory, regs)
    }

    pub fn innermost_activations(
        &mut self,
        most: usize,
        modules: &Modules,
        memory: &Memory,
        regs: &Registers,
    ) -> Vec<Activation> {
        let mut stack = StackReader::new(memory);
        let mut cursor = Cursor::new(regs);
        let mut registers = in_dwarf_order(regs).map(Some);
        let mut rule = Rule::Outermost;
        let mut activations = Vec::new();
        loop {
            let frame;
            (frame, rule) = self.step(modules, memory, cursor.at, rule);
            let caller = cursor.caller(rule, &mut stack);
            let cfa = caller.map(|caller| caller.sp);
            activations.push(Activation { frame, at: cursor.at, stack_pointer: cursor.sp, cfa, registers });
            let Some(caller) = caller.filter(|_| activations.len() < most) else { break };

            let inner = std::mem::take(&mut registers);
            let saved = self.saved_registers(frame);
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
