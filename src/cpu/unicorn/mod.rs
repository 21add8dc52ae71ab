//! Rust's side of the C files here: the engine's state, and the callbacks that it makes. `run.rs` drives
//! the engine through it, and the interpreter reaches the guest's registers and memory through it.
//!
//! There is one engine per process, so its callbacks find their state in a static. They only run inside
//! [`Engine::run`], on its thread, and one at a time; every `unsafe` here rests on that.
#![allow(unsafe_code)]

mod layout_checks;
mod near_calls;
mod shortcuts;
mod vector_registers;
mod x87_registers;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use emumassif_syscalls::{
    Access, Addr, Context, FpuState, Grant, Memory, PAGE_SIZE, Registers, SpaceId, address_space_limit,
    set_engine_rescue,
};
pub use shortcuts::{Attempt, HostCall, Shortcut};
// Nothing of this crate is named here, but the C needs it to be linked.
use unicorn_engine_sys as _;
use vector_registers::{YmmHalf, ZmmRegister};
use x87_registers::X87Registers;
pub use x87_registers::X87Value;

use super::blocks::{BlockSummary, RunningBlock, Step};
use super::interpreter::{Operation, OrFault};
use super::run::CpuRun;
use super::tracing::StoreSite;

const MIB: u64 = 1 << 20;
/// The size of the buffer for translations. When it is full, the engine drops them all.
const BUFFER_SIZE: u64 = 1024 * MIB;

/// Why `engine_run` returned, if it was not for an exception.
const STOPPED_BY_CALLBACK: c_int = -1;
const STOPPED_BY_SYSCALL: c_int = -2;
const STOPPED_BY_LOST_PAGE: c_int = -3;

/// The engine's names for the kinds of access to memory.
const MMU_DATA_LOAD: c_int = 0;
const MMU_DATA_STORE: c_int = 1;
const MMU_INST_FETCH: c_int = 2;

/// What the C calls in Rust.
#[repr(C)]
struct Callbacks {
    /// A block is being translated: its address, whether it is partial, and whether all others were dropped.
    /// Says whether the guest may rewrite it.
    begin_block: extern "C" fn(Addr, bool, bool) -> bool,
    /// Says what to do for the instruction at an address.
    plan_step: extern "C" fn(Addr) -> Step,
    /// Describes the block, once all its instructions are planned.
    end_block: extern "C" fn() -> BlockSummary,
    /// Decides on a block that has traits, or that may take the stack below its floor.
    enter_block: extern "C" fn(Addr, BlockSummary) -> Continuation,
    /// Puts the page of an access of some size into the TLB, or gives false for a page fault.
    translate: extern "C" fn(Addr, u32, c_int) -> bool,
    /// Says whether to stop before the instruction at an address.
    checkpoint: extern "C" fn(Addr) -> bool,
    /// An instruction whose stores are traced is about to make one, at an address and of a value.
    stored: extern "C" fn(Addr, Addr, StoreSite),
}

/// Where the guest goes after a callback.
#[repr(C)]
pub enum Continuation {
    /// The block carries on.
    GoOn,
    /// The block is left for the address that the callback has put in RIP.
    GoToRip,
    /// The engine returns to its caller.
    Stop,
}

/// What translated code updates as it goes.
#[repr(C)]
pub struct Counter {
    /// Instructions left in this run. The last block may take it below zero.
    pub budget: i64,
    /// The block that is running, which has been counted in full. It is up to date at a call or a fault.
    pub running: RunningBlock,
    /// A block that may take RSP below this asks first. It and the next two fields only serve to measure stacks.
    pub stack_floor: Addr,
    /// RSP at the start of the latest block.
    pub last_stack_pointer: u64,
    /// The distance that RSP has covered since the watcher last heard of it.
    pub stack_travel: u64,
}

/// Where the pieces of the engine's state lie.
#[repr(C)]
struct Parts {
    registers: *mut Registers,
    xmm: *mut [ZmmRegister; 16],
    ymm_upper: *mut [YmmHalf; 16],
    mxcsr: *mut u32,
    counter: *mut Counter,
    fs_base: *const u64,
    gs_base: *const u64,
    tlb: *const Tlb,
    x87: *mut X87Registers,
    x87_values: *mut [X87Value; 8],
}

/// The x87's control and status words.
#[repr(C)]
pub struct X87Words {
    pub control: u16,
    pub status: u16,
}

#[repr(C)]
struct Tlb {
    /// The offset of the last entry. Their number is a power of two.
    mask: usize,
    entries: *const TlbEntry,
}

#[repr(C)]
struct TlbEntry {
    /// The page's address if a read needs no check, and otherwise something that is no page's.
    read: Addr,
    /// The same, for a write.
    write: Addr,
    unused: [u64; 2],
    /// Added to a guest's address in the page, this gives the host's.
    to_host: usize,
    padding: [u64; 3],
}

// The functions marked safe only need the engine to be open, which an `Engine` proves.
unsafe extern "C" {
    fn engine_open(
        arena: *mut u8,
        size: u64,
        buffer_size: u32,
        measures_stacks: bool,
        callbacks: &Callbacks,
    ) -> *const c_char;
    fn engine_run(context: &mut Context) -> c_int;
    fn engine_leave(continuation: Continuation) -> !;
    fn tlb_remember_page(
        address: Addr,
        allowed: u32,
        arena_offset: u64,
        bytes: *mut u8,
        is_host_frame: bool,
        is_in_window: bool,
        is_watched: bool,
    );
    safe fn engine_open_window() -> bool;
    safe fn tlb_give_window(space: SpaceId);
    safe fn tlb_forget_page_everywhere(address: Addr);
    safe fn engine_forget_way_to(arena_offset: u64);
    safe fn host_frames_rescue(address: *mut c_void);
    safe fn blocks_keep_accesses_in_order();
    safe fn tlb_enter_space(space: SpaceId);
    safe fn tlb_forget_all();
    safe fn tlb_forget_space(space: SpaceId);
    safe fn tlb_forget_page(space: SpaceId, address: Addr);
    safe fn jumps_forget();
    safe fn engine_forget_code(offset: u64, length: u64);
    safe fn engine_accessing_instruction() -> u64;
    safe fn engine_settle_exceptions() -> X87Words;
    safe fn engine_get_x87(state: &mut FpuState);
    safe fn engine_set_x87(state: &FpuState);
    safe fn engine_flags() -> u32;
    safe fn engine_set_flags(flags: u32);
    /// `engine_open` writes this, and nothing does afterwards.
    static mut engine_parts: Parts;
}

/// The run that the engine is in the middle of, for its callbacks.
static mut RUN: *mut CpuRun<'static> = std::ptr::null_mut();

#[inline(always)]
fn with_run<T>(action: impl FnOnce(&mut CpuRun) -> T) -> T {
    // SAFETY: `Engine::run` keeps `RUN` valid, and the engine is paused in the callback that called us.
    action(unsafe { &mut *RUN })
}

extern "C" fn on_begin_block(address: Addr, is_partial: bool, was_flushed: bool) -> bool {
    with_run(|run| {
        run.planner.begin(address, is_partial, was_flushed);
        run.memory.may_be_rewritten(address)
    })
}

extern "C" fn on_plan_step(address: Addr) -> Step {
    with_run(|run| run.planner.step(run.memory, address))
}

extern "C" fn on_end_block() -> BlockSummary {
    with_run(|run| run.planner.summary())
}

extern "C" fn on_enter_block(address: Addr, summary: BlockSummary) -> Continuation {
    with_run(|run| run.enter(address, summary))
}

extern "C" fn on_checkpoint(address: Addr) -> bool {
    with_run(|run| run.checkpoint(address))
}

extern "C" fn on_stored(address: Addr, value: Addr, site: StoreSite) {
    with_run(|run| run.trace_store(address, value, site))
}

/// What translated code calls for an operation. Each kind has its own, so the call is direct and its body inlined.
pub extern "C" fn on_operation<Body: Fn(&mut CpuRun) -> OrFault>(operation: &Operation<Body>) {
    let continuation = with_run(|run| run.interpret(operation));
    if !matches!(continuation, Continuation::GoOn) {
        // SAFETY: this jumps out over no Rust frame but our own, which has nothing left to drop.
        unsafe { engine_leave(continuation) }
    }
}

extern "C" fn on_translate(address: Addr, size: u32, access: c_int) -> bool {
    let access = match access {
        MMU_DATA_LOAD => Access::Read,
        MMU_DATA_STORE => Access::Write,
        MMU_INST_FETCH => Access::Execute,
        _ => unreachable!("the engine has three kinds of access"),
    };
    with_run(|run| {
        let grant = run.translate(address, access, || Addr(engine_accessing_instruction()));
        let remembered = grant.map(|grant| run.remember_page(address, grant));
        run.fault = remembered.and_then(|()| run.check_watchpoints(address, size.into(), access)).err();
        run.fault.is_none()
    })
}

/// Under `ulimit -v`, the buffer takes an eighth of the address space, in whole MiB.
fn buffer_size() -> Result<u32, String> {
    let Some(limit) = address_space_limit() else {
        return Ok(BUFFER_SIZE as u32);
    };
    // With less than this, the engine would end the process itself, and not say why.
    if limit < 64 * MIB {
        return Err("it needs 64 MiB of address space; raise `ulimit -v`".to_owned());
    }
    Ok((limit / 8 / MIB * MIB).min(BUFFER_SIZE) as u32)
}

/// Why the engine stopped.
pub enum EngineExit {
    Callback,
    Syscall,
    /// The instruction at RIP has not run, since the host has taken away a page that was in the TLB.
    LostPage,
    Exception(u8),
}

/// The process's one engine. What it lends out is the state of the thread that is running.
pub struct Engine(());

impl Engine {
    /// Opens the engine on `memory`'s arena, which must outlive every run.
    pub fn open(memory: &Memory, measures_stacks: bool) -> Result<(Self, ArenaStart), String> {
        static EXISTS: AtomicBool = AtomicBool::new(false);
        assert!(!EXISTS.swap(true, Ordering::Relaxed), "there is one engine per process");
        let (arena, size) = memory.arena();
        let callbacks = Callbacks {
            begin_block: on_begin_block,
            plan_step: on_plan_step,
            end_block: on_end_block,
            enter_block: on_enter_block,
            translate: on_translate,
            checkpoint: on_checkpoint,
            stored: on_stored,
        };
        let buffer_size = buffer_size()?;
        // SAFETY: the arena is touched only within `run`, which checks that it is still there.
        let error = near_calls::with_buffer_nearby(|| unsafe {
            engine_open(arena, size as u64, buffer_size, measures_stacks, &callbacks)
        });
        if !error.is_null() {
            // SAFETY: it is one of the engine's static messages.
            return Err(unsafe { CStr::from_ptr(error) }.to_string_lossy().into_owned());
        }
        set_engine_rescue(host_frames_rescue);
        Ok((Self(()), ArenaStart(arena)))
    }

    /// Runs the thread whose state is `context`, until a callback, a syscall or an exception stops it.
    pub fn run(run: &mut CpuRun, arena: &ArenaStart, context: &mut Context) -> EngineExit {
        assert_eq!(run.memory.arena().0, arena.0);
        // SAFETY: `run` outlives the call, and is used only through `RUN` until that returns.
        let reason = unsafe {
            RUN = std::ptr::from_mut(run).cast();
            engine_run(context)
        };
        match reason {
            STOPPED_BY_CALLBACK => EngineExit::Callback,
            STOPPED_BY_SYSCALL => EngineExit::Syscall,
            STOPPED_BY_LOST_PAGE => EngineExit::LostPage,
            vector => EngineExit::Exception(vector.try_into().expect("the engine failed")),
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

    pub fn fs_base(&self) -> u64 {
        // SAFETY: as in `registers`; the engine changes nothing while we hold `&self`.
        unsafe { *engine_parts.fs_base }
    }

    pub fn gs_base(&self) -> u64 {
        // SAFETY: as in `fs_base`.
        unsafe { *engine_parts.gs_base }
    }

    /// The six arithmetic flags of EFLAGS.
    pub fn flags(&self) -> u32 {
        engine_flags()
    }

    pub fn set_flags(&mut self, flags: u32) {
        engine_set_flags(flags);
    }

    /// Brings the exception flags of the x87 and MXCSR up to date. Returns the x87's control and status words.
    pub fn settle_exceptions(&mut self) -> X87Words {
        engine_settle_exceptions()
    }

    /// The x87's state. The XMM registers and MXCSR in it have their initial values.
    pub fn x87(&mut self) -> FpuState {
        let mut state = FpuState::initial();
        engine_get_x87(&mut state);
        state
    }

    pub fn set_x87(&mut self, state: &FpuState) {
        engine_set_x87(state);
    }

    /// Drops the translations, of pages and of code, that `memory` says are out of date.
    pub fn forget_stale(&mut self, memory: &mut Memory) {
        let stale = memory.stale();
        if stale.is_empty() {
            return;
        }
        for offset in stale.code.drain(..) {
            engine_forget_code(offset, PAGE_SIZE);
        }
        for offset in stale.ways_to_code.drain(..) {
            engine_forget_way_to(offset);
        }
        for page in stale.moved_pages.drain(..) {
            tlb_forget_page_everywhere(page);
        }
        if std::mem::take(&mut stale.all_pages) {
            tlb_forget_all();
        }
        for space in stale.spaces.drain(..) {
            tlb_forget_space(space);
        }
        for (space, page) in stale.pages.drain(..) {
            tlb_forget_page(space, page);
        }
        if std::mem::take(&mut stale.code_has_moved) {
            jumps_forget();
        }
    }

    /// From now on, other processes see the guest's accesses in the order that an x86 promises. Call between runs.
    pub fn keep_accesses_in_order(&mut self) {
        blocks_keep_accesses_in_order();
    }

    /// Says whether this host can have a window.
    pub fn open_window(&mut self) -> bool {
        engine_open_window()
    }

    /// Gives the window to the current space. Call between runs.
    pub fn take_window(&mut self, memory: &mut Memory) {
        memory.take_window();
        tlb_give_window(memory.current());
    }

    /// Readies the engine to run in the space that is current in `memory`.
    pub fn enter_space(&mut self, memory: &mut Memory) {
        self.forget_stale(memory);
        tlb_enter_space(memory.current());
    }

    /// Drops the translations that hold the byte at `address`.
    pub fn forget_code_at(&mut self, memory: &mut Memory, address: Addr) {
        if let Ok(grant) = memory.translate(address, Access::Execute) {
            engine_forget_code(grant.arena_offset + address.page_offset() as u64, 1);
        }
    }

    /// The same, without touching the page.
    pub fn forget_existing_code_at(&mut self, memory: &Memory, address: Addr) {
        if let Some(offset) = memory.arena_offset_of(address) {
            engine_forget_code(offset + address.page_offset() as u64, 1);
        }
    }
}

/// The start of the host memory that the engine was opened on.
pub struct ArenaStart(*mut u8);

impl CpuRun<'_> {
    /// Puts a page into the TLB.
    pub fn remember_page(&mut self, address: Addr, grant: Grant) {
        // The engine's permission bits have the values of the guest's.
        let Grant { allowed, arena_offset, bytes, is_host_frame, is_in_window } = grant;
        let is_watched = self.has_watchpoint_in(address.page_start()..address.page_start() + PAGE_SIZE);
        // SAFETY: only `Memory` makes grants, and it has the TLB forget a page before its bytes go.
        unsafe {
            tlb_remember_page(
                address,
                allowed.bits(),
                arena_offset,
                bytes,
                is_host_frame,
                is_in_window,
                is_watched,
            )
        }
    }

    /// Guest bytes, if the TLB allows `access` to them without more ado. Only callbacks may ask.
    #[inline(always)]
    pub fn cached_bytes(&mut self, address: Addr, size: usize, access: Access) -> Option<&mut [u8]> {
        assert!((1..=PAGE_SIZE as usize).contains(&size));
        let page_number = (address.0 / PAGE_SIZE) as usize;
        // SAFETY: the mask keeps the offset within the table, which the engine is not changing now.
        let entry = unsafe {
            let Tlb { mask, entries } = *engine_parts.tlb;
            &*entries.byte_add((page_number * size_of::<TlbEntry>()) & mask)
        };
        let allowed_page = if access == Access::Write { entry.write } else { entry.read };
        // The next page cannot be in this entry, so looking at the last byte also rules out crossing into it.
        let last_byte = address + (size as u64 - 1);
        if last_byte.page_start() != allowed_page {
            return None;
        }
        let start = std::ptr::with_exposed_provenance_mut((address.0 as usize).wrapping_add(entry.to_host));
        // SAFETY: the bytes lie in one frame, and `self` holds the memory's one mutable borrow. A host process may
        // change those of a host frame, but they are only copied. If that is lost, the operation is abandoned.
        Some(unsafe { std::slice::from_raw_parts_mut(start, size) })
    }
}
