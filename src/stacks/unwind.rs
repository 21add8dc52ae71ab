//! Stepping from a frame to its caller, by a rule that is small enough to cache.

use emumassif_syscalls::{Addr, Memory, Registers};

/// The registers that unwinding tracks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cursor {
    /// Within the frame's current instruction: for a caller, its return address minus one.
    pub at: Addr,
    pub sp: Addr,
    pub bp: Addr,
}

/// How to find a frame's *CFA*, the caller's stack pointer, below which lies the return address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    Outermost,
    /// The CFA is at an offset from RSP. The caller's RBP is at `saved_bp` from that, or unchanged if it is 0.
    FromSp {
        cfa: i32,
        saved_bp: i16,
    },
    FromBp {
        cfa: i32,
        saved_bp: i16,
    },
    /// A function that realigned its stack: the CFA is stored at this offset from RBP.
    Realigned {
        slot: i32,
    },
    /// The return from a signal handler, with the interrupted registers in a `ucontext_t`.
    Signal,
    /// Nothing is known, so a frame pointer is assumed.
    Guess,
}

impl Rule {
    pub const AT_ENTRY: Self = Self::FromSp { cfa: 8, saved_bp: 0 };
}

/// Reads stack words, remembering the last page.
pub struct Stack<'a> {
    memory: &'a Memory,
    page: Addr,
    bytes: &'a [u8],
}

impl<'a> Stack<'a> {
    pub fn new(memory: &'a Memory) -> Self {
        Self { memory, page: Addr::NULL, bytes: &[] }
    }

    #[inline(always)]
    fn word(&mut self, address: Addr) -> Option<Addr> {
        self.word_in_page(address).or_else(|| self.word_in_new_page(address))
    }

    #[inline(always)]
    fn word_in_page(&self, address: Addr) -> Option<Addr> {
        Some(Addr(u64::from_le_bytes(*self.bytes.get((address - self.page) as usize..)?.first_chunk()?)))
    }

    #[inline(never)]
    fn word_in_new_page(&mut self, address: Addr) -> Option<Addr> {
        (self.bytes, self.page) = (self.memory.peek_page(address)?, address.page_start());
        self.word_in_page(address)
    }
}

impl Cursor {
    pub fn new(regs: &Registers) -> Self {
        Self { at: Addr(regs.rip), sp: Addr(regs.rsp), bp: Addr(regs.rbp) }
    }

    /// The caller of the function that `regs` are at the start of.
    #[inline]
    pub fn caller_at_entry(regs: &Registers, memory: &Memory) -> Option<Self> {
        Self::new(regs).caller(Rule::AT_ENTRY, &mut Stack::new(memory))
    }

    #[inline(always)]
    pub fn caller(self, rule: Rule, stack: &mut Stack) -> Option<Self> {
        let offset = |base: Addr, by: i32| base + i64::from(by) as u64;
        let (cfa, saved_bp) = match rule {
            Rule::FromSp { cfa, saved_bp } => (offset(self.sp, cfa), saved_bp),
            Rule::FromBp { cfa, saved_bp } => (offset(self.bp, cfa), saved_bp),
            Rule::Guess => (self.bp + 16, -16),
            Rule::Outermost => return None,
            Rule::Realigned { slot } => {
                let sp = stack.word(offset(self.bp, slot))?;
                return Some(Self { at: stack.word(sp - 8)? - 1, sp, bp: stack.word(self.bp)? });
            }
            Rule::Signal => {
                let [bp, sp, ip] = [120, 160, 168].map(|field| stack.word(self.sp + field));
                return Some(Self { at: ip? - 1, sp: sp?, bp: bp? });
            }
        };
        let bp = if saved_bp == 0 { self.bp } else { stack.word(offset(cfa, saved_bp.into()))? };
        // A stack that does not shrink is damaged, and nothing is called from the first page.
        let return_address = stack.word(cfa - 8).filter(|address| cfa > self.sp && address.0 >= 4096)?;
        Some(Self { at: return_address - 1, sp: cfa, bp })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_walk_a_stack_written_out_as_words() {
        let mut memory = Memory::new().unwrap();
        // It straddles a page boundary.
        let base = memory.map_anonymous(8192).unwrap() + 4080;
        memory.write(base.into(), [0x5001, 0, (base + 32).0, 0x6001, 0, 0x7001_u64]).unwrap();
        let mut stack = Stack::new(&memory);

        let mut cursor = Cursor { at: Addr(0x4000), sp: base, bp: Addr::NULL };
        let rules = [Rule::AT_ENTRY, Rule::FromSp { cfa: 24, saved_bp: -16 }, Rule::Guess];
        for (rule, expected) in rules.into_iter().zip([0x5000, 0x6000, 0x7000]) {
            cursor = cursor.caller(rule, &mut stack).unwrap();
            assert_eq!(cursor.at, Addr(expected));
        }
        assert_eq!(cursor.caller(Rule::Guess, &mut stack), None);
    }
}
