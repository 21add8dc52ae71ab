//! Runs the engine and answers its callbacks, counting instructions block by block.
//!
//! There is one engine per process, so its callbacks find their state in statics. They only run inside
//! [`Cpu::run`], on its thread, and one at a time; every `unsafe` here rests on that.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering};

use emumassif_syscalls::{Access, Addr, Context, Fault, Memory, PAGE_SIZE, Registers, Stop, cpuid};
use rustc_hash::FxHashSet;
// Nothing of it is named here, but it must be linked.
use unicorn_engine_sys as _;

use super::blocks::{Block, Blocks, LARGEST_BUDGET, Traits};
use super::{Action, StackMovement, Watcher, decode, near_calls};

#[repr(C)]
struct Callbacks {
    unusual_block: extern "C" fn(Addr, u32, &'static Block) -> Verdict,
    new_block: extern "C" fn(bool) -> &'static Block,
    translate: extern "C" fn(u64, c_int) -> u64,
    cpuid: extern "C" fn(),
    rdtsc: extern "C" fn(bool),
}

const STOPPED_BY_CALLBACK: c_int = -1;
const STOPPED_BY_SYSCALL: c_int = -2;
const PAGE_FAULT: c_int = 14;

// See engine.c. Those marked safe only need the engine to be open, which a `Cpu` proves.
unsafe extern "C" {
    fn engine_open(arena: *mut u8, size: u64, measures_stacks: bool, callbacks: &Callbacks) -> *const c_char;
    fn engine_run(context: &mut Context) -> c_int;
    safe fn engine_registers() -> *mut Registers;
    safe fn engine_forget_pages(some_held_code: bool);
    safe fn engine_forget_data_page(address: u64);
    safe fn engine_forget_code(offset: u64, length: u64);
    safe fn engine_accessing_instruction() -> u64;
    safe fn engine_cut_next_block(instructions: u32);
    static mut engine_counter: Counter;
}

/// What to do with the block that is about to run.
#[repr(C)]
enum Verdict {
    RunBlock,
    GoToRip,
    Stop,
}

/// All that the block hook touches, beside the block's record.
#[repr(C)]
struct Counter {
    /// Instructions left in this run. The last block may take it below zero.
    budget: i64,
    /// The block that is running, and has been counted in full.
    running: Option<&'static Block>,
    /// The rest is only for measuring stacks. A block that reaches below the floor is unusual.
    stack_floor: Addr,
    last_stack_pointer: u64,
    stack_travel: u64,
}

struct Run<'a> {
    memory: &'a mut Memory,
    watcher: &'a mut dyn Watcher,
    cpu: &'a mut Cpu,
    /// The last block loaded the stack pointer, or the kernel may have.
    may_have_switched: bool,
    budget: i64,
    /// The virtual time at which the run began.
    began: u64,
    fault: Option<Fault>,
}

static mut BLOCKS: Blocks = Blocks::new();
static mut RUN: *mut Run<'static> = std::ptr::null_mut();

fn with_counter<T>(action: impl FnOnce(&mut Counter) -> T) -> T {
    let counter = &raw mut engine_counter;
    // SAFETY: see the module's comment. No `action` here comes back to this function.
    action(unsafe { &mut *counter })
}

fn with_run<T>(action: impl FnOnce(&mut Run, &mut Registers) -> T) -> T {
    // SAFETY: `Cpu::run` keeps `RUN` valid, and the engine is paused in the callback that called us.
    unsafe { action(&mut *RUN, &mut *engine_registers()) }
}

extern "C" fn on_unusual_block(address: Addr, size: u32, block: &'static Block) -> Verdict {
    with_run(|run, regs| run.enter(block, address, size, regs))
}

extern "C" fn on_new_block(last_was_partial: bool) -> &'static Block {
    let blocks = &raw mut BLOCKS;
    // SAFETY: see the module's comment; nothing else uses `BLOCKS`.
    unsafe { &mut *blocks }.next(last_was_partial)
}

extern "C" fn on_translate(address: u64, access: c_int) -> u64 {
    let (address, access) = (Addr(address), [Access::Read, Access::Write, Access::Execute][access as usize]);
    with_run(|run, regs| {
        let (live, grant) = (*regs, run.memory.translate(address, access));
        forget_stale(run.memory);
        if run.memory.has_page_changes() {
            let regs = Registers { rip: engine_accessing_instruction(), ..live };
            run.watcher.touched(&regs, run.memory, run.executed());
            run.update_floor();
        }
        run.fault = grant.as_ref().err().map(|&cause| Fault::Page { address, access, cause });
        // The engine's permission bits have the values of the guest's.
        grant.map_or(0, |grant| grant.frame.offset() | u64::from(grant.allowed.bits()))
    })
}

extern "C" fn on_cpuid() {
    with_run(|_, regs| [regs.rax, regs.rbx, regs.rcx, regs.rdx] = cpuid(regs.rax as u32).map(u64::from));
}

/// The time-stamp counter ticks once per virtual nanosecond.
extern "C" fn on_rdtsc(with_processor_id: bool) {
    with_run(|run, regs| {
        let ticks = run.began + run.executed();
        (regs.rax, regs.rdx) = (ticks & 0xffff_ffff, ticks >> 32);
        if with_processor_id {
            regs.rcx = 0;
        }
    });
}

fn forget_stale(memory: &mut Memory) {
    let stale = memory.stale();
    if stale.is_empty() {
        return;
    }
    stale.code.drain(..).for_each(|frame| engine_forget_code(frame.offset(), PAGE_SIZE));
    let code_moved = std::mem::take(&mut stale.code_pages);
    if std::mem::take(&mut stale.all_pages) || code_moved {
        stale.pages.clear();
        engine_forget_pages(code_moved);
    }
    stale.pages.drain(..).for_each(|page| engine_forget_data_page(page.0));
}

impl Run<'_> {
    fn executed(&self) -> u64 {
        (self.budget - with_counter(|counter| counter.budget)) as u64
    }

    /// Decides on a block that is new, special, or past the budget.
    fn enter(&mut self, block: &'static Block, address: Addr, size: u32, regs: &mut Registers) -> Verdict {
        if block.has(Traits::NEW) {
            let survey = decode::survey(self.memory, address, size, self.cpu.measures_stacks);
            block.describe(address, survey, self.cpu.watched.contains(&address));
        }
        if block.has(Traits::PARTIAL) {
            // After a store into the running block, the engine abandons that block and redoes the store
            // alone. Stopping here would repeat that for ever.
            self.take_back_from(address);
            return self.admit(block, regs);
        }
        count(0, None);
        if self.executed() >= self.budget as u64 {
            return Verdict::Stop;
        }
        if block.has(Traits::WATCHED) {
            self.report_stack(regs, 0);
            match self.watcher.reached(regs, self.memory, self.executed()) {
                Action::Proceed => {}
                Action::AlsoWatch(address) => self.cpu.watch(self.memory, address),
                Action::Replaced => return self.go_on_after(1),
            }
            forget_stale(self.memory);
        }
        if !block.has(Traits::CUT) {
            return self.admit(block, regs);
        }
        if block.instructions.get() > 0 {
            engine_cut_next_block(block.instructions.get().into());
            return Verdict::GoToRip;
        }
        self.fault = decode::refusal_at(self.memory, address);
        if self.fault.is_some() {
            return Verdict::Stop;
        }
        self.report_stack(regs, 0);
        regs.rip += decode::REQUEST_MARKER.len() as u64;
        self.watcher.requested(regs, self.memory, self.executed());
        self.go_on_after(decode::REQUEST_INSTRUCTIONS)
    }

    fn admit(&mut self, block: &'static Block, regs: &Registers) -> Verdict {
        // Whether a block is new depends on the engine's cache, so that alone must not be reported.
        let is_below_floor =
            Addr(regs.rsp) - u64::from(block.stack_dip.get()) < with_counter(|counter| counter.stack_floor);
        if is_below_floor || block.has(Traits::LOADS_STACK_POINTER) {
            self.report_stack(regs, block.stack_dip.get());
            self.may_have_switched = block.has(Traits::LOADS_STACK_POINTER);
        } else {
            follow_stack_pointer(regs.rsp, true);
        }
        self.update_floor();
        count(block.instructions.get(), Some(block));
        Verdict::RunBlock
    }

    /// For code whose work the watcher has done.
    fn go_on_after(&mut self, instructions: u16) -> Verdict {
        forget_stale(self.memory);
        self.update_floor();
        count(instructions, None);
        Verdict::GoToRip
    }

    fn report_stack(&mut self, regs: &Registers, dip: u32) {
        if self.cpu.measures_stacks {
            let may_have_switched = std::mem::take(&mut self.may_have_switched);
            follow_stack_pointer(regs.rsp, !may_have_switched);
            let travel = with_counter(|counter| std::mem::take(&mut counter.stack_travel));
            let movement = StackMovement { dip: dip.into(), travel, may_have_switched };
            self.watcher.stack_moved(movement, regs, self.memory, self.executed());
        }
    }

    fn update_floor(&self) {
        if self.cpu.measures_stacks {
            let floor = if self.may_have_switched { Addr(u64::MAX) } else { self.watcher.stack_floor() };
            with_counter(|counter| counter.stack_floor = floor);
        }
    }

    /// The running block got no further than `stop`: uncounts the rest.
    fn take_back_from(&mut self, stop: Addr) {
        let Some(block) = with_counter(|counter| counter.running.take()) else { return };
        let total = block.instructions.get();
        let done =
            decode::instructions_before(self.memory, block.address.get(), total, stop).unwrap_or(total);
        with_counter(|counter| counter.budget += i64::from(total - done));
    }

    fn resume(&mut self, context: &mut Context) -> c_int {
        forget_stale(self.memory);
        count(0, None);
        // SAFETY: `self` outlives the call, and is used only through `RUN` until that returns.
        unsafe {
            RUN = std::ptr::from_mut(self).cast();
            engine_run(context)
        }
    }
}

fn count(instructions: u16, running: Option<&'static Block>) {
    with_counter(|counter| {
        (counter.budget, counter.running) = (counter.budget - i64::from(instructions), running)
    });
}

fn follow_stack_pointer(pointer: u64, is_same_stack: bool) {
    with_counter(|counter| {
        let step = pointer.abs_diff(std::mem::replace(&mut counter.last_stack_pointer, pointer));
        counter.stack_travel = counter.stack_travel.wrapping_add(if is_same_stack { step } else { 0 });
    });
}

pub struct Cpu {
    arena: *mut u8,
    watched: FxHashSet<Addr>,
    measures_stacks: bool,
}

impl Cpu {
    /// Makes the process's one CPU, for use with `memory` only.
    pub fn new(memory: &Memory, measures_stacks: bool) -> Result<Self, String> {
        static EXISTS: AtomicBool = AtomicBool::new(false);
        assert!(!EXISTS.swap(true, Ordering::Relaxed), "there is one engine per process");
        let (arena, size) = memory.arena();
        let callbacks = Callbacks {
            unusual_block: on_unusual_block,
            new_block: on_new_block,
            translate: on_translate,
            cpuid: on_cpuid,
            rdtsc: on_rdtsc,
        };
        // SAFETY: the engine touches the arena only within `run`, which checks that it is still there.
        let error = near_calls::with_buffer_nearby(|| unsafe {
            engine_open(arena, size as u64, measures_stacks, &callbacks)
        });
        if !error.is_null() {
            // SAFETY: it is one of the engine's static messages.
            return Err(unsafe { CStr::from_ptr(error) }.to_string_lossy().into_owned());
        }
        Ok(Self { arena, watched: FxHashSet::default(), measures_stacks })
    }

    /// From now on, tells the watcher whenever a block starts at `address`.
    pub fn watch(&mut self, memory: &mut Memory, address: Addr) {
        self.watched.insert(address);
        if let Ok(grant) = memory.translate(address, Access::Execute) {
            engine_forget_code(grant.frame.offset() + address.page_offset() as u64, 1);
        }
    }

    /// Runs a thread until a block ends at or past `budget`, or something else stops it.
    /// Returns the number of instructions that ran.
    pub fn run(
        &mut self,
        (context, memory): (&mut Context, &mut Memory),
        budget: u64,
        now: u64,
        watcher: &mut dyn Watcher,
    ) -> (u64, Stop) {
        assert_eq!(memory.arena().0, self.arena);
        let budget = budget.min(LARGEST_BUDGET) as i64;
        let mut run =
            Run { memory, watcher, cpu: self, may_have_switched: true, budget, began: now, fault: None };
        with_counter(|counter| counter.budget = budget);
        run.update_floor();
        let stop = loop {
            let (reason, at) = (run.resume(context), Addr(context.regs.rip));
            let fault = match (reason, run.fault.take()) {
                (STOPPED_BY_SYSCALL, _) => break Stop::Syscall,
                (STOPPED_BY_CALLBACK, fault) => break fault.map_or(Stop::OutOfBudget, Stop::Fault),
                (PAGE_FAULT, Some(fault)) => fault,
                (vector, _) => Fault::Exception(vector.try_into().expect("the engine failed")),
            };
            let Fault::Page { access: Access::Execute, address, .. } = fault else {
                run.take_back_from(at);
                break Stop::Fault(fault);
            };
            // A block that runs into a bad page faults before it starts, though its first part should run.
            match (address.page_start() != at.page_start())
                .then(|| decode::instructions_to_page_end(run.memory, at))
            {
                Some(instructions @ 1..=512) => engine_cut_next_block(instructions),
                _ => break Stop::Fault(fault),
            }
        };
        run.report_stack(&context.regs, 0);
        (run.executed(), stop)
    }
}
