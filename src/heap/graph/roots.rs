//! Where chains of pointers start: registers, the live parts of stacks, and all other memory that was written.

use std::ops::Range;

use emumassif_syscalls::{Addr, Context, Memory, PAGE_SIZE, Pid, RED_ZONE, RangeMap, Registers};

use crate::heap::live_blocks::LiveBlocks;
use crate::heap::scene::ActingThread;
use crate::symbols::Module;

/// An allocator's arena is at least this large. A smaller mapping with a block in it may hold other things too.
const SMALLEST_ARENA: u64 = 1 << 20;

/// Where a thread was when we looked.
#[derive(Clone, Copy, PartialEq)]
pub enum Pause {
    Anywhere,
    /// It has just made a call or returned from one, so nothing below its stack pointer is in use.
    AtCall,
    /// It has called `_exit`, so only what a call preserves is still its callers'.
    Exiting,
}

#[derive(Clone)]
pub struct ThreadRoots {
    pub thread: ActingThread,
    pub regs: Registers,
    pause: Pause,
    dead_stack: Range<Addr>,
}

impl ThreadRoots {
    pub fn new(thread: ActingThread, regs: &Registers, pause: Pause, memory: &Memory) -> Self {
        let red_zone = if pause == Pause::Anywhere { RED_ZONE } else { 0 };
        let dead_stack = dead_part_of_stack(Addr(regs.rsp.saturating_sub(red_zone)), memory);
        Self { thread, regs: *regs, pause, dead_stack }
    }

    /// A thread that is not running.
    pub fn resting(id: Pid, context: &Context, pause: Pause, memory: &Memory) -> Self {
        Self::new(ActingThread { id, pointer: Addr(context.fs_base) }, &context.regs, pause, memory)
    }

    pub fn lowest_live(&self) -> Addr {
        self.dead_stack.end
    }

    pub fn registers(&self) -> impl Iterator<Item = Addr> + use<> {
        let regs = &self.regs;
        let mut values = vec![regs.rbx, regs.rbp, regs.r12, regs.r13, regs.r14, regs.r15];
        if self.pause != Pause::Exiting {
            values.extend([regs.rax, regs.rcx, regs.rdx, regs.rsi, regs.rdi]);
            values.extend([regs.r8, regs.r9, regs.r10, regs.r11]);
        }
        values.into_iter().map(Addr)
    }
}

pub fn resting_threads(threads: &[(Pid, Context)], memory: &Memory) -> Vec<ThreadRoots> {
    threads.iter().map(|(id, context)| ThreadRoots::resting(*id, context, Pause::Anywhere, memory)).collect()
}

/// The part of a stack below `lowest_live`. It is empty if the stack shares its mapping with other data.
fn dead_part_of_stack(lowest_live: Addr, memory: &Memory) -> Range<Addr> {
    match memory.extent_of(lowest_live) {
        // A stack of its own has a guard page or nothing below it.
        Some(stack) if !memory.is_writable(stack.start - 1) => stack.start..lowest_live,
        _ => lowest_live..lowest_live,
    }
}

/// A thread has entered `exit`. Its frames would otherwise lie over what `main` and its callees left behind.
pub fn clear_dead_stack(stack_pointer: Addr, memory: &mut Memory) {
    const DEEPER_THAN_EXIT_GOES: u64 = 4096;
    let dead = dead_part_of_stack(stack_pointer, memory);
    let start = dead.start.max(Addr(dead.end.0.saturating_sub(DEEPER_THAN_EXIT_GOES)));
    let _ = memory.zero_anonymous(start, dead.end - start);
}

/// What a scan must know of a process's past. Every profiler keeps it, since a snapshot may ask for a scan.
#[derive(Clone, Default)]
pub struct RootWatch {
    /// Who each anonymous mapping may belong to. Each large one stays apart from its neighbours.
    mappings: RangeMap<Owner>,
    thread_local_modules: Vec<Option<Module>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    /// It was mapped during a call to an observed allocator.
    Allocator,
    /// The mapping that started at this address is the allocator's if it has a block in it.
    Unknown(Addr),
}

impl RootWatch {
    /// A thread has made a mapping.
    pub fn mapped(&mut self, range: Range<Addr>, is_in_allocator: bool) {
        self.mappings.remove(range.clone());
        if is_in_allocator {
            self.mappings.insert(range, Owner::Allocator);
        } else if range.end - range.start >= SMALLEST_ARENA {
            self.mappings.insert(range.clone(), Owner::Unknown(range.start));
        }
    }

    pub fn unmapped(&mut self, range: Range<Addr>) {
        self.mappings.remove(range);
    }

    /// The dynamic linker numbers the modules that have thread-local variables as it loads them, and fills gaps.
    pub fn code_mapped(&mut self, module: Module) {
        let has_variables = module.object.elf().is_some_and(|elf| elf.thread_local_bytes().is_some());
        if !has_variables || self.thread_local_modules.contains(&Some(module)) {
            return;
        }
        match self.thread_local_modules.iter_mut().find(|slot| slot.is_none()) {
            Some(gap) => *gap = Some(module),
            None => self.thread_local_modules.push(Some(module)),
        }
    }

    pub fn code_unmapped(&mut self, range: &Range<Addr>) {
        for slot in &mut self.thread_local_modules {
            slot.take_if(|module| range.contains(&module.extent().start));
        }
    }
}

/// The roots at one instant.
#[derive(Clone)]
pub struct Roots {
    /// The oldest comes first.
    pub threads: Vec<ThreadRoots>,
    /// They include the state of a C library's allocator that is running.
    pub(super) has_libc_allocator: bool,
    /// The replaced allocator's mappings.
    regions: Vec<Range<Addr>>,
    past: RootWatch,
}

impl Roots {
    pub(in crate::heap) fn new(
        past: &RootWatch,
        regions: Vec<Range<Addr>>,
        has_libc_allocator: bool,
    ) -> Self {
        Self { threads: Vec::new(), has_libc_allocator, regions, past: past.clone() }
    }

    /// A thread that is there already stays as it is.
    pub fn add_threads(&mut self, threads: impl IntoIterator<Item = ThreadRoots>) {
        self.threads.extend(threads);
        self.threads.sort_by_key(|roots| roots.thread.id);
        self.threads.dedup_by_key(|roots| roots.thread.id);
    }

    /// They are in the order of the dynamic linker's numbers, which start at 1.
    pub fn thread_local_modules(&self) -> &[Option<Module>] {
        &self.past.thread_local_modules
    }

    fn left_out(&self, blocks: &LiveBlocks) -> RangeMap<()> {
        let mut ranges = self.regions.clone();
        ranges.extend(self.threads.iter().map(|thread| thread.dead_stack.clone()));
        for (range, &owner) in self.past.mappings.onwards_from(Addr::NULL) {
            if owner == Owner::Allocator || blocks.has_any_within(&range) {
                ranges.push(range);
            }
        }
        let mut left_out = RangeMap::default();
        for range in ranges.into_iter().filter(|range| !range.is_empty()) {
            left_out.remove(range.clone());
            left_out.insert(range, ());
        }
        left_out
    }

    /// The stretches of memory to scan, each within one page. Live blocks may still lie in them.
    pub(super) fn stretches(&self, blocks: &LiveBlocks, memory: &Memory) -> Vec<Range<Addr>> {
        let left_out = self.left_out(blocks);
        let mut stretches = Vec::new();
        for page in memory.pages_with_data() {
            let end = page + PAGE_SIZE;
            let mut next = page;
            for (gap, ()) in left_out.onwards_from(page).take_while(|(gap, ())| gap.start < end) {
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
