//! Where chains of pointers start: registers, the live parts of stacks, and all other memory that was written.

use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Context, Memory, PAGE_SIZE, Pid, RED_ZONE, RangeMap, Registers};

use super::objects::ObjectReader;
use super::stacks::OwnStacks;
use super::{Unwinder, for_each_word};
use crate::heap::scene::{ActingThread, Scene};
use crate::profile::HiddenLeaks;
use crate::symbols::{Module, Modules};

/// An allocator's arena is at least this large. A smaller mapping with a block in it may hold other things too.
const SMALLEST_ARENA: u64 = 1 << 20;

/// A thread that seems to use more is running somewhere else, as on a fiber.
const LARGEST_LIVE_STACK: u64 = 64 << 20;

/// Where a thread was when we looked.
#[derive(Clone, Copy, PartialEq)]
pub enum Pause {
    Anywhere,
    /// It has just made a call or returned from one, so nothing below its stack pointer is in use.
    AtCall,
    /// It has called `exit` or `_exit`, so only what a call preserves is still its callers'.
    Exiting,
}

#[derive(Clone)]
pub struct ThreadRoots {
    pub thread: ActingThread,
    pub regs: Registers,
    pub pause: Pause,
}

impl ThreadRoots {
    pub fn new(thread: ActingThread, regs: &Registers, pause: Pause) -> Self {
        Self { thread, regs: *regs, pause }
    }

    /// A thread that is not running.
    pub fn resting(id: Pid, context: &Context, pause: Pause) -> Self {
        Self::new(ActingThread { id, pointer: Addr(context.fs_base) }, &context.regs, pause)
    }

    pub fn lowest_live(&self) -> Addr {
        let red_zone = if self.pause == Pause::Anywhere { RED_ZONE } else { 0 };
        Addr(self.regs.rsp.saturating_sub(red_zone))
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

pub fn resting_threads(threads: &[(Pid, Context)]) -> Vec<ThreadRoots> {
    threads.iter().map(|(id, context)| ThreadRoots::resting(*id, context, Pause::Anywhere)).collect()
}

/// What a scan must know of a process's past. Every profiler keeps it, since a snapshot may ask for a scan.
#[derive(Clone, Default)]
pub struct RootWatch {
    /// Who each mapping belongs to.
    mappings: RangeMap<Owner>,
    /// The mapping that an observed allocator's last block lay in, or some other that needs no look.
    last_arena: Range<Addr>,
    pub stacks: OwnStacks,
    /// What the threads held that a `fork` did not copy. They did not end, so that is not lost.
    pub left_behind: Rc<[Addr]>,
    thread_local_modules: Vec<Option<Module>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    /// An allocator that we know has mapped it or placed a block in it. Only its live blocks count.
    Allocator,
    /// Each has the address at which it started, which keeps it apart from its neighbours.
    Program(Addr),
    /// It was inaccessible at first, as a C library's stacks are.
    Reserved(Addr),
}

impl RootWatch {
    /// A thread has made a mapping.
    pub fn mapped(&mut self, range: Range<Addr>, is_in_allocator: bool, memory: &Memory) {
        let owner = if is_in_allocator {
            Owner::Allocator
        } else if memory.is_writable(range.end - 1) {
            Owner::Program(range.start)
        } else {
            Owner::Reserved(range.start)
        };
        self.unmapped(range.clone());
        self.mappings.insert(range, owner);
    }

    pub fn unmapped(&mut self, range: Range<Addr>) {
        self.last_arena = Range::default();
        self.stacks.unmapped(&range);
        self.mappings.remove(range);
    }

    /// An allocator that we know has returned a block. It may have mapped that memory as it started, outside any call.
    #[inline]
    pub fn note_allocators_block(&mut self, address: Addr, modules: &Modules) {
        if self.last_arena.contains(&address) {
            return;
        }
        let Some((mapping, &owner)) = self.mappings.get(address) else { return };
        let is_static_data = || modules.iter().any(|module| module.extent().contains(&address));
        if owner != Owner::Allocator && mapping.end - mapping.start >= SMALLEST_ARENA && !is_static_data() {
            self.mappings.remove(mapping.clone());
            self.mappings.insert(mapping.clone(), Owner::Allocator);
        }
        self.last_arena = mapping;
    }

    pub fn thread_started(&mut self, roots: &ThreadRoots, memory: &Memory) {
        let top = Addr(roots.regs.rsp);
        let Some((mapping, owner)) = self.mappings.get(top) else { return };
        self.stacks.reuse(&mapping);
        // The program may use a stack that it has mapped itself for something else, once the thread has ended.
        if let Owner::Reserved(_) = owner {
            self.stacks.add(roots.thread.id, top, roots.thread.pointer, mapping, memory);
        }
    }

    /// The C library may unmap these threads' stacks in the child, so their words are kept here.
    pub fn leave_behind<'a>(&mut self, threads: impl Iterator<Item = &'a ThreadRoots>, memory: &Memory) {
        let mut words = self.left_behind.to_vec();
        for thread in threads {
            words.extend(thread.registers());
            let stack = self.stacks.above(thread.lowest_live());
            if stack.end - stack.start <= LARGEST_LIVE_STACK {
                for_each_word(stack, memory, |_, word| words.push(word));
            }
        }
        self.left_behind = words.into();
    }

    /// A thread has entered `exit`. Its frames would otherwise lie over what `main` and its callees left behind.
    pub fn clear_dead_stack(&self, regs: &Registers, memory: &mut Memory, scene: Scene) {
        const DEEPER_THAN_EXIT_GOES: u64 = 4096;
        let thread = ThreadRoots::new(scene.thread, regs, Pause::AtCall);
        let Some(dead) =
            self.stacks.below(&thread, &Unwinder { memory, modules: scene.modules, frames: scene.frames })
        else {
            return;
        };
        let start = dead.start.max(Addr(dead.end.0.saturating_sub(DEEPER_THAN_EXIT_GOES)));
        let _ = memory.zero_unshared(start, dead.end - start);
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
    /// Why a dangling pointer may claim a block, if one may.
    pub hidden_leaks: Option<HiddenLeaks>,
    pub(in crate::heap) readers: Vec<Rc<dyn ObjectReader>>,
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
        Self {
            threads: Vec::new(),
            hidden_leaks: None,
            readers: Vec::new(),
            has_libc_allocator,
            regions,
            past: past.clone(),
        }
    }

    /// A thread that is there already stays as it is.
    pub fn add_threads(&mut self, threads: impl IntoIterator<Item = ThreadRoots>) {
        self.threads.extend(threads);
        self.threads.sort_by_key(|roots| roots.thread.id);
        self.threads.dedup_by_key(|roots| roots.thread.id);
    }

    pub fn left_behind(&self) -> impl Iterator<Item = Addr> {
        self.past.left_behind.iter().copied()
    }

    /// They are in the order of the dynamic linker's numbers, which start at 1.
    pub fn thread_local_modules(&self) -> &[Option<Module>] {
        &self.past.thread_local_modules
    }

    fn left_out(&self, mut ranges: Vec<Range<Addr>>, unwinder: &Unwinder) -> RangeMap<()> {
        ranges.extend(self.regions.iter().cloned());
        ranges.extend(self.past.stacks.dead_parts(&self.threads, unwinder));
        let arenas =
            self.past.mappings.onwards_from(Addr::NULL).filter(|&(_, &owner)| owner == Owner::Allocator);
        ranges.extend(arenas.map(|(range, _)| range));
        let mut left_out = RangeMap::default();
        for range in ranges.into_iter().filter(|range| !range.is_empty()) {
            left_out.remove(range.clone());
            left_out.insert(range, ());
        }
        left_out
    }

    /// The stretches of memory to scan, each within one page. Live blocks may still lie in them.
    /// `managed` is what the runtimes answer for.
    pub(super) fn stretches(&self, managed: Vec<Range<Addr>>, unwinder: &Unwinder) -> Vec<Range<Addr>> {
        let left_out = self.left_out(managed, unwinder);
        let mut stretches = Vec::new();
        for page in unwinder.memory.pages_with_data() {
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
