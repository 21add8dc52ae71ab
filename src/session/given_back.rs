//! Knows the syscalls that drop the contents of pages and keep their addresses. The session asks before each syscall.

use std::ops::Range;

use emumassif_syscalls::{Addr, Registers};

const MMAP: u64 = 9;
const MADVISE: u64 = 28;
const MAP_FIXED: u64 = 0x10;
/// These are `MADV_DONTNEED`, `MADV_FREE`, `MADV_REMOVE` and `MADV_DONTNEED_LOCKED`.
const DROPPING_ADVICE: [u32; 4] = [4, 8, 9, 24];

/// The pages that a thread gives back, if it has stopped at such a syscall.
pub fn pages(regs: &Registers) -> Option<Range<Addr>> {
    let drops_pages = match regs.rax {
        MADVISE => DROPPING_ADVICE.contains(&(regs.rdx as u32)),
        MMAP => regs.r10 & MAP_FIXED != 0,
        _ => false,
    };
    drops_pages.then(|| Addr(regs.rdi)..Addr(regs.rdi.saturating_add(regs.rsi)))
}
