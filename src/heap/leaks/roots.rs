//! Where chains of pointers start: registers, the live parts of stacks, and all other memory that was written.

use std::ops::Range;

use emumassif_syscalls::{Addr, Memory, PAGE_SIZE, RED_ZONE, RangeMap, Registers};

#[derive(Clone)]
pub struct ThreadRoots {
    registers: Vec<u64>,
    /// Nothing below this on its stack is in use.
    lowest_live: Addr,
}

impl ThreadRoots {
    /// A thread that was stopped wherever it was.
    pub fn interrupted(regs: &Registers) -> Self {
        let mut thread = Self::exiting(regs);
        thread.registers.extend([regs.rax, regs.rcx, regs.rdx, regs.rsi, regs.rdi]);
        thread.registers.extend([regs.r8, regs.r9, regs.r10, regs.r11]);
        thread.lowest_live = Addr(regs.rsp.saturating_sub(RED_ZONE));
        thread
    }

    /// A thread that has called `_exit`, so only what a call preserves is still its callers'.
    pub fn exiting(regs: &Registers) -> Self {
        let registers = vec![regs.rbx, regs.rbp, regs.r12, regs.r13, regs.r14, regs.r15];
        Self { registers, lowest_live: Addr(regs.rsp) }
    }
}

/// The part of a stack below `lowest_live`. It is empty if the stack shares its mapping with other data.
pub fn dead_part_of_stack(lowest_live: Addr, memory: &Memory) -> Range<Addr> {
    match memory.extent_of(lowest_live) {
        // A stack of its own has a guard page or nothing below it.
        Some(stack) if !memory.is_writable(stack.start - 1) => stack.start..lowest_live,
        _ => lowest_live..lowest_live,
    }
}

pub struct Roots {
    pub registers: Vec<Addr>,
    /// They include the state of a C library's allocator that is running.
    pub has_libc_allocator: bool,
    left_out: RangeMap<()>,
}

impl Roots {
    pub fn new(threads: &[ThreadRoots], memory: &Memory) -> Self {
        let mut roots =
            Self { registers: Vec::new(), has_libc_allocator: false, left_out: RangeMap::default() };
        for thread in threads {
            roots.registers.extend(thread.registers.iter().copied().map(Addr));
            roots.leave_out(dead_part_of_stack(thread.lowest_live, memory));
        }
        roots
    }

    pub fn leave_out(&mut self, range: Range<Addr>) {
        if !range.is_empty() {
            self.left_out.remove(range.clone());
            self.left_out.insert(range, ());
        }
    }

    /// The stretches of memory to scan, each within one page. Live blocks may still lie in them.
    pub fn stretches(&self, memory: &Memory) -> Vec<Range<Addr>> {
        let mut stretches = Vec::new();
        for page in memory.pages_with_data() {
            let end = page + PAGE_SIZE;
            let mut next = page;
            for (gap, ()) in self.left_out.onwards_from(page).take_while(|(gap, ())| gap.start < end) {
                if next < gap.start {
                    stretches.push(next..gap.start);
                }
                next = gap.end;
            }
            if next < end {
                stretches.push(next..end);
            }
        }
        stretches
    }
}
