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

use super::blocks::{Block, Blocks, Kind, LARGEST_BUDGET};
use super::{Action, Watcher, decode, near_calls};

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
    fn engine_open(arena: *mut u8, size: u64, callbacks: &Callbacks) -> *const c_char;
    fn engine_run(context: &mut Context) -> c_int;
    safe fn engine_registers() -> *mut Registers;
    safe fn engine_forget_pages(some_held_code: bool);
    safe fn engine_forget_data_page(address: u64);
    safe fn engine_forget_code(offset: u64, length: u64);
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
}

struct Run<'a> {
    memory: &'a mut Memory,
    watcher: &'a mut dyn Watcher,
    watched: &'a FxHashSet<Addr>,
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
    with_run(|run, _| {
        let grant = run.memory.translate(address, access);
        forget_stale(run.memory);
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
        if block.kind.get() == Kind::New {
            let (instructions, is_refused) = decode::survey(self.memory, address, size);
            block.describe(address, instructions, self.watched.contains(&address), is_refused);
        }
        let (kind, instructions) = (block.kind.get(), block.instructions.get());
        if block.is_partial.get() {
            // After a store into the running block, the engine abandons that block and redoes the store
            // alone. Stopping here would repeat that for ever.
            self.take_back_from(address);
            count(instructions, Some(block));
            return Verdict::RunBlock;
        }
        count(0, None);
        if self.executed() >= self.budget as u64 {
            return Verdict::Stop;
        }
        if matches!(kind, Kind::Watched | Kind::WatchedAndRefused) {
            let action = self.watcher.reached(address, regs, self.memory, self.executed());
            forget_stale(self.memory);
            if let Action::Replaced = action {
                count(1, None);
                return Verdict::GoToRip;
            }
        }
        match (kind, instructions) {
            (Kind::Refused | Kind::WatchedAndRefused, 0) => {
                self.fault = decode::refusal_at(self.memory, address);
                Verdict::Stop
            }
            (Kind::Refused | Kind::WatchedAndRefused, _) => {
                engine_cut_next_block(instructions.into());
                Verdict::GoToRip
            }
            _ => {
                count(instructions, Some(block));
                Verdict::RunBlock
            }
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
    with_counter(|counter| *counter = Counter { budget: counter.budget - i64::from(instructions), running });
}

pub struct Cpu {
    arena: *mut u8,
    watched: FxHashSet<Addr>,
}

impl Cpu {
    /// Makes the process's one CPU, for use with `memory` only.
    pub fn new(memory: &Memory) -> Result<Self, String> {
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
        let error = near_calls::with_buffer_nearby(|| unsafe { engine_open(arena, size as u64, &callbacks) });
        if !error.is_null() {
            // SAFETY: it is one of the engine's static messages.
            return Err(unsafe { CStr::from_ptr(error) }.to_string_lossy().into_owned());
        }
        Ok(Self { arena, watched: FxHashSet::default() })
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
        let mut run = Run { memory, watcher, watched: &self.watched, budget, began: now, fault: None };
        with_counter(|counter| counter.budget = budget);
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
        (run.executed(), stop)
    }
}
