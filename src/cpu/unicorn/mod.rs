//! Rust's side of the C files here: the engine's state, and the callbacks that it makes.
//!
//! There is one engine per process, so its callbacks find their state in a static. They only run inside
//! [`Engine::run`], on its thread, and one at a time; every `unsafe` here rests on that.
#![allow(unsafe_code)]

mod near_calls;

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering};

use emumassif_syscalls::{
    Access, Addr, Context, FpuState, Grant, Memory, PAGE_SIZE, Registers, address_space_limit,
};
// Nothing of it is named here, but it must be linked.
use unicorn_engine_sys as _;

use super::blocks::{Running, Step, Summary};
use super::interpreter::{Operation, Outcome, Vector};
use super::run::Run;

/// For translations. When it is full, the engine drops them all.
const BUFFER_SIZE: u32 = 1 << 30;

#[repr(C)]
struct Callbacks {
    /// A block is being translated: its address, whether it is partial, and whether all others were dropped.
    begin_block: extern "C" fn(Addr, bool, bool),
    plan_step: extern "C" fn(Addr) -> Step,
    end_block: extern "C" fn() -> Summary,
    /// Decides on a block that has traits, or that may take the stack below its floor.
    enter_block: extern "C" fn(Addr, Summary) -> Verdict,
    /// Gives what [`encode`] does, or 0 for a page fault.
    translate: extern "C" fn(Addr, c_int) -> u64,
}

#[repr(C)]
pub enum Verdict {
    GoOn,
    GoToRip,
    Stop,
}

/// What translated code updates as it goes.
#[repr(C)]
pub struct Counter {
    /// Instructions left in this run. The last block may take it below zero.
    pub budget: i64,
    /// This block has been counted in full.
    pub running: Running,
    /// The rest is only for measuring stacks.
    pub stack_floor: Addr,
    pub last_stack_pointer: u64,
    pub stack_travel: u64,
}

/// Half of a YMM register.
type Half = [u64; 2];

#[repr(C)]
struct Parts {
    registers: *mut Registers,
    /// The engine has room for a ZMM register here, but some of its SSE instructions leave rubbish there.
    xmm: *mut [[Half; 4]; 16],
    ymm_upper: *mut [Half; 16],
    mxcsr: *mut u32,
    counter: *mut Counter,
    fs_base: *const u64,
    gs_base: *const u64,
    tlb: *const Tlb,
}

#[repr(C)]
struct Tlb {
    /// The offset of the last entry. Their number is a power of two.
    mask: usize,
    entries: *const TlbEntry,
}

#[repr(C)]
struct TlbEntry {
    /// The page's address if that access needs no check, and otherwise something that is no page's.
    read: Addr,
    write: Addr,
    unused: [u64; 2],
    to_host: usize,
    padding: [u64; 3],
}

// Those marked safe only need the engine to be open, which an `Engine` proves.
unsafe extern "C" {
    fn engine_open(
        arena: *mut u8,
        size: u64,
        buffer_size: u32,
        measures_stacks: bool,
        callbacks: &Callbacks,
    ) -> *const c_char;
    fn engine_run(context: &mut Context) -> c_int;
    fn engine_leave(verdict: Verdict) -> !;
    fn engine_remember_page(address: Addr, grant: u64);
    safe fn engine_forget_pages(some_held_code: bool);
    safe fn engine_forget_data_page(address: Addr);
    safe fn engine_forget_code(offset: u64, length: u64);
    safe fn engine_accessing_instruction() -> u64;
    safe fn engine_settle_exceptions() -> u32;
    safe fn engine_get_x87(state: &mut FpuState);
    safe fn engine_set_x87(state: &FpuState);
    safe fn engine_flags() -> u32;
    safe fn engine_set_flags(flags: u32);
    static engine_parts: Parts;
}

static mut RUN: *mut Run<'static> = std::ptr::null_mut();

#[inline(always)]
fn with_run<T>(action: impl FnOnce(&mut Run) -> T) -> T {
    // SAFETY: `Engine::run` keeps `RUN` valid, and the engine is paused in the callback that called us.
    action(unsafe { &mut *RUN })
}

extern "C" fn on_begin_block(address: Addr, is_partial: bool, was_flushed: bool) {
    with_run(|run| run.planner.begin(address, is_partial, was_flushed));
}

extern "C" fn on_plan_step(address: Addr) -> Step {
    with_run(|run| run.planner.step(run.memory, address))
}

extern "C" fn on_end_block() -> Summary {
    with_run(|run| run.planner.summary())
}

extern "C" fn on_enter_block(address: Addr, summary: Summary) -> Verdict {
    with_run(|run| run.enter(address, summary))
}

/// What translated code calls for an operation. Each kind has its own, so the call is direct and its body inlined.
pub extern "C" fn on_operation<Body: Fn(&mut Run) -> Outcome>(operation: &Operation<Body>) {
    let verdict = with_run(|run| run.interpret(operation));
    if !matches!(verdict, Verdict::GoOn) {
        // SAFETY: this jumps out over no Rust frame but our own, which has nothing left to drop.
        unsafe { engine_leave(verdict) }
    }
}

extern "C" fn on_translate(address: Addr, access: c_int) -> u64 {
    let access = [Access::Read, Access::Write, Access::Execute][access as usize];
    with_run(|run| {
        let grant = run.translate(address, access, || Addr(engine_accessing_instruction()));
        run.fault = grant.as_ref().err().copied();
        grant.map_or(0, encode)
    })
}

/// The engine's permission bits have the values of the guest's.
fn encode(grant: Grant) -> u64 {
    grant.frame.offset() | u64::from(grant.allowed.bits())
}

pub enum Exit {
    Callback,
    Syscall,
    Exception(u8),
}

/// The process's one engine. What it lends out is the state of the thread that is running.
pub struct Engine(());

impl Engine {
    /// Also returns the arena, which must outlive every run.
    pub fn open(memory: &Memory, measures_stacks: bool) -> Result<(Self, Arena), String> {
        static EXISTS: AtomicBool = AtomicBool::new(false);
        assert!(!EXISTS.swap(true, Ordering::Relaxed), "there is one engine per process");
        let (arena, size) = memory.arena();
        let callbacks = Callbacks {
            begin_block: on_begin_block,
            plan_step: on_plan_step,
            end_block: on_end_block,
            enter_block: on_enter_block,
            translate: on_translate,
        };
        // With less, the engine would end the process itself, and not say why.
        if address_space_limit().is_some_and(|limit| limit < 64 << 20) {
            return Err("it needs 64 MiB of address space; raise `ulimit -v`".to_owned());
        }
        let buffer_size =
            address_space_limit().map_or(u64::MAX, |limit| limit >> 23 << 20).min(BUFFER_SIZE.into()) as u32;
        // SAFETY: the arena is touched only within `run`, which checks that it is still there.
        let error = near_calls::with_buffer_nearby(|| unsafe {
            engine_open(arena, size as u64, buffer_size, measures_stacks, &callbacks)
        });
        if !error.is_null() {
            // SAFETY: it is one of the engine's static messages.
            return Err(unsafe { CStr::from_ptr(error) }.to_string_lossy().into_owned());
        }
        Ok((Self(()), Arena(arena)))
    }

    pub fn run(run: &mut Run, arena: &Arena, context: &mut Context) -> Exit {
        assert_eq!(run.memory.arena().0, arena.0);
        // SAFETY: `run` outlives the call, and is used only through `RUN` until that returns.
        let reason = unsafe {
            RUN = std::ptr::from_mut(run).cast();
            engine_run(context)
        };
        match reason {
            -1 => Exit::Callback,
            -2 => Exit::Syscall,
            vector => Exit::Exception(vector.try_into().expect("the engine failed")),
        }
    }

    /// RIP is only up to date on entering a block.
    pub fn registers(&mut self) -> &mut Registers {
        // SAFETY: the parts live as long as the process, and `&mut self` rules out another use of them.
        unsafe { &mut *engine_parts.registers }
    }

    pub fn counter(&mut self) -> &mut Counter {
        // SAFETY: as in `registers`.
        unsafe { &mut *engine_parts.counter }
    }

    pub fn mxcsr(&mut self) -> &mut u32 {
        // SAFETY: as in `registers`.
        unsafe { &mut *engine_parts.mxcsr }
    }

    #[inline(always)]
    pub fn xmm(&mut self, number: u8) -> &mut Half {
        // SAFETY: as in `registers`.
        unsafe { &mut (*engine_parts.xmm)[usize::from(number % 16)][0] }
    }

    #[inline(always)]
    pub fn ymm_upper(&mut self, number: u8) -> &mut Half {
        // SAFETY: as in `registers`.
        unsafe { &mut (*engine_parts.ymm_upper)[usize::from(number % 16)] }
    }

    #[inline(always)]
    pub fn ymm(&mut self, number: u8) -> Vector {
        zerocopy::transmute!([*self.xmm(number), *self.ymm_upper(number)])
    }

    #[inline(always)]
    pub fn set_ymm(&mut self, number: u8, value: Vector) {
        (*self.xmm(number), *self.ymm_upper(number)) = (value.at(0), value.at(1));
    }

    /// FS's and GS's.
    pub fn segment_bases(&self) -> (u64, u64) {
        // SAFETY: as in `registers`; the engine changes nothing while we hold `&self`.
        unsafe { (*engine_parts.fs_base, *engine_parts.gs_base) }
    }

    pub fn flags(&self) -> u32 {
        engine_flags()
    }

    pub fn set_flags(&mut self, flags: u32) {
        engine_set_flags(flags);
    }

    /// Brings the exception flags of the x87 and MXCSR up to date. Returns the x87's control and status words.
    pub fn settle_exceptions(&mut self) -> (u16, u16) {
        let words = engine_settle_exceptions();
        (words as u16, (words >> 16) as u16)
    }

    /// Without the XMM registers and MXCSR.
    pub fn x87(&mut self) -> FpuState {
        let mut state = FpuState::initial();
        engine_get_x87(&mut state);
        state
    }

    pub fn set_x87(&mut self, state: &FpuState) {
        engine_set_x87(state);
    }

    pub fn forget_stale(&mut self, memory: &mut Memory) {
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
        stale.pages.drain(..).for_each(|page| engine_forget_data_page(page));
    }

    /// Drops the translations that hold the byte at `address`.
    pub fn forget_code_at(&mut self, memory: &mut Memory, address: Addr) {
        if let Ok(grant) = memory.translate(address, Access::Execute) {
            engine_forget_code(grant.frame.offset() + address.page_offset() as u64, 1);
        }
    }
}

/// The host memory that the engine was opened on.
pub struct Arena(*mut u8);

impl Run<'_> {
    pub fn remember_page(&mut self, address: Addr, grant: Grant) {
        // SAFETY: only `Memory` makes frames, and they lie in the arena.
        unsafe { engine_remember_page(address, encode(grant)) }
    }

    /// Guest bytes, if the TLB allows `access` to them without more ado. For callbacks only.
    #[inline(always)]
    pub fn cached_bytes(&mut self, address: Addr, size: usize, access: Access) -> Option<&mut [u8]> {
        assert!((1..=PAGE_SIZE as usize).contains(&size));
        // SAFETY: the mask keeps the offset within the table, which the engine is not changing now.
        let entry = unsafe {
            let Tlb { mask, entries } = *engine_parts.tlb;
            &*entries.byte_add(((address.0 / PAGE_SIZE) as usize * size_of::<TlbEntry>()) & mask)
        };
        // The next page cannot be in this entry, so this also rules out crossing into it.
        let is_allowed = (address + (size as u64 - 1)).page_start()
            == if access == Access::Write { entry.write } else { entry.read };
        let start = std::ptr::with_exposed_provenance_mut((address.0 as usize).wrapping_add(entry.to_host));
        // SAFETY: they lie in one frame of the arena, and `self` holds the memory's one mutable borrow.
        is_allowed.then(|| unsafe { std::slice::from_raw_parts_mut(start, size) })
    }
}
