//! Stepping from a frame to its caller, by a rule that is small enough to cache.
//!
//! `Sites` does this for every frame of every allocation, so all of it is inlined there.

mod goroutines;

use emumassif_syscalls::{Addr, Memory, PAGE_SIZE, Registers};

use goroutines::StackSwitch;

/// The bytes of a return address or a saved register.
pub(super) const WORD: i32 = 8;
/// As a rule's `saved_bp`, this says that RBP still has the caller's value.
pub(super) const BP_UNCHANGED: i16 = 0;

// These are the offsets of saved registers in Linux's `ucontext_t`.
const UC_R11: u64 = 64;
const UC_R14: u64 = 88;
const UC_RBP: u64 = 120;
const UC_RSP: u64 = 160;
const UC_RIP: u64 = 168;

/// The registers that unwinding tracks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cursor {
    /// This lies within the frame's current instruction: for a caller, its return address minus one.
    pub at: Addr,
    pub sp: Addr,
    pub bp: Addr,
    /// This is null in a caller's frame, since calls do not preserve it.
    pub r11: Addr,
    /// This is the innermost frame's, or the one that a signal interrupted. Go keeps its goroutine there.
    pub r14: Addr,
}

/// How to find a frame's *CFA*, the caller's stack pointer, below which lies the return address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// The frame has no caller, or none that matters.
    Outermost,
    /// The CFA is at an offset from RSP. The caller's RBP is at `saved_bp` from the CFA.
    FromSp { cfa: i32, saved_bp: i16 },
    /// The CFA is at an offset from RBP.
    FromBp { cfa: i32, saved_bp: i16 },
    /// The CFA is at an offset from R11, while a loop of stack probes moves RSP.
    FromR11 { cfa: i32, saved_bp: i16 },
    /// A function that realigned its stack: the CFA is stored at this offset from RBP.
    Realigned { slot: i32 },
    /// The return from a signal handler, with the interrupted registers in a `ucontext_t`.
    Signal,
    /// A function of Go's runtime that has changed stacks.
    Switched(StackSwitch),
    /// Nothing is known, so a frame pointer is assumed.
    Guess,
}

impl Rule {
    pub const AT_ENTRY: Self = Self::FromSp { cfa: WORD, saved_bp: BP_UNCHANGED };
}

/// Reads stack words, remembering the last page.
pub struct StackReader<'a> {
    memory: &'a Memory,
    page: Addr,
    bytes: &'a [u8],
}

impl<'a> StackReader<'a> {
    pub fn new(memory: &'a Memory) -> Self {
        Self { memory, page: Addr::NULL, bytes: &[] }
    }

    #[inline(always)]
    pub(super) fn word(&mut self, address: Addr) -> Option<Addr> {
        self.word_in_page(address).or_else(|| self.word_in_new_page(address))
    }

    #[inline(always)]
    fn word_in_page(&self, address: Addr) -> Option<Addr> {
        let onwards = self.bytes.get((address - self.page) as usize..)?;
        Some(Addr(u64::from_le_bytes(*onwards.first_chunk()?)))
    }

    #[inline(never)]
    fn word_in_new_page(&mut self, address: Addr) -> Option<Addr> {
        self.bytes = self.memory.peek_page(address)?;
        self.page = address.page_start();
        self.word_in_page(address)
    }
}

#[inline(always)]
fn offset(base: Addr, by: i32) -> Addr {
    base + i64::from(by) as u64
}

impl Cursor {
    pub fn new(regs: &Registers) -> Self {
        Self {
            at: Addr(regs.rip),
            sp: Addr(regs.rsp),
            bp: Addr(regs.rbp),
            r11: Addr(regs.r11),
            r14: Addr(regs.r14),
        }
    }

    /// The caller of the function that `regs` are at the start of.
    #[inline]
    pub fn caller_at_entry(regs: &Registers, memory: &Memory) -> Option<Self> {
        Self::new(regs).caller(Rule::AT_ENTRY, &mut StackReader::new(memory))
    }

    /// Whether the call that this caller has made can still return.
    pub fn has_return_address(self, memory: &Memory) -> bool {
        let at_entry = Registers { rsp: offset(self.sp, -WORD).0, ..Registers::default() };
        Self::caller_at_entry(&at_entry, memory).is_some_and(|caller| caller.at == self.at)
    }

    #[inline(always)]
    pub fn caller(self, rule: Rule, stack: &mut StackReader) -> Option<Self> {
        let (cfa, saved_bp) = match rule {
            Rule::FromSp { cfa, saved_bp } => (offset(self.sp, cfa), saved_bp),
            Rule::FromBp { cfa, saved_bp } => (offset(self.bp, cfa), saved_bp),
            Rule::FromR11 { cfa, saved_bp } => (offset(self.r11, cfa), saved_bp),
            // A frame pointer points at the caller's RBP, which lies just below the return address.
            Rule::Guess => (offset(self.bp, 2 * WORD), -2 * WORD as i16),
            Rule::Outermost => return None,
            Rule::Realigned { slot } => return self.caller_of_realigned(slot, stack),
            Rule::Signal => return self.interrupted(stack),
            Rule::Switched(switch) => return switch.caller(self, stack),
        };
        let bp = if saved_bp == BP_UNCHANGED { self.bp } else { stack.word(offset(cfa, saved_bp.into()))? };
        let return_address = stack.word(offset(cfa, -WORD))?;
        // A stack that does not shrink is damaged, and nothing is called from the first page.
        if cfa <= self.sp || return_address.0 < PAGE_SIZE {
            return None;
        }
        Some(Self { at: return_address - 1, sp: cfa, bp, r11: Addr::NULL, ..self })
    }

    #[inline(always)]
    fn caller_of_realigned(self, slot: i32, stack: &mut StackReader) -> Option<Self> {
        let cfa = stack.word(offset(self.bp, slot))?;
        let return_address = stack.word(offset(cfa, -WORD))?;
        Some(Self { at: return_address - 1, sp: cfa, bp: stack.word(self.bp)?, r11: Addr::NULL, ..self })
    }

    /// The frame that a signal interrupted, given that the stack pointer is at its `ucontext_t`.
    #[inline(always)]
    fn interrupted(self, stack: &mut StackReader) -> Option<Self> {
        let bp = stack.word(self.sp + UC_RBP)?;
        let sp = stack.word(self.sp + UC_RSP)?;
        let ip = stack.word(self.sp + UC_RIP)?;
        let r11 = stack.word(self.sp + UC_R11)?;
        let r14 = stack.word(self.sp + UC_R14)?;
        Some(Self { at: ip - 1, sp, bp, r11, r14 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_walk_a_stack_written_out_as_words() {
        let mut memory = Memory::new().unwrap();
        // The stack straddles a page boundary.
        let base = memory.map_anonymous(8192).unwrap() + 4080;
        memory.write(base.into(), [0x5001, 0, (base + 32).0, 0x6001, 0, 0x7001_u64]).unwrap();
        let mut stack = StackReader::new(&memory);

        let mut cursor =
            Cursor { at: Addr(0x4000), sp: base, bp: Addr::NULL, r11: Addr::NULL, r14: Addr::NULL };
        let rules = [Rule::AT_ENTRY, Rule::FromSp { cfa: 24, saved_bp: -16 }, Rule::Guess];
        for (rule, expected) in rules.into_iter().zip([0x5000, 0x6000, 0x7000]) {
            cursor = cursor.caller(rule, &mut stack).unwrap();
            assert_eq!(cursor.at, Addr(expected));
        }
        assert_eq!(cursor.caller(Rule::Guess, &mut stack), None);
    }
}
