//! One thread's turn on the CPU, with its instructions counted block by block.
//!
//! The session calls [`Cpu::run`], and the engine calls back into the [`CpuRun`] that this makes.

use emumassif_syscalls::{
    Access, Addr, Context, CpuLevel, Fault, Grant, Memory, PageFault, RandomSource, Registers, Stop,
};

use super::blocks::{BlockSummary, BlockTraits, Planner, REQUEST_INSTRUCTIONS, REQUEST_MARKER, RunningBlock};
use super::interpreter::{Operation, OrFault};
use super::traps::{Tail, Trap, TrappedTurn, Traps};
use super::unicorn::{ArenaStart, Continuation, Engine, EngineExit};
use super::watchpoints::{Watchpoint, Watchpoints};
use super::window::WindowKeeper;
use super::{Reaction, StackMovement, Watcher, decode};

pub struct Cpu {
    pub(super) engine: Engine,
    arena: ArenaStart,
    pub(super) planner: Planner,
    pub(super) watchpoints: Watchpoints,
    window: WindowKeeper,
    /// The source of the numbers that `rdrand` and `rdseed` give.
    random: RandomSource,
    /// The last reading of the time-stamp counter. A clock that follows the host's may go slower than instructions do.
    ticks: u64,
    warning: Option<&'static str>,
    /// These are for the next run only.
    pub(super) traps: Option<Traps>,
    pub(super) suspended: Option<TrappedTurn>,
}

#[derive(Clone, Copy)]
pub struct TurnLimits {
    /// The turn ends at the first block that starts after this many instructions.
    pub budget: u64,
    /// The virtual time at which the turn begins.
    pub now: u64,
    /// The CPU that `cpuid` describes.
    pub level: CpuLevel,
}

impl Cpu {
    /// Makes the process's one CPU, for use with `memory` only.
    pub fn new(memory: &Memory, measures_stacks: bool, seed: Option<u64>) -> Result<Self, String> {
        let (mut engine, arena) = Engine::open(memory, measures_stacks)?;
        let window = WindowKeeper::new(&mut engine)?;
        // The seed is inverted so that these numbers are not the ones that the kernel draws.
        let random = RandomSource::new(seed.map(|seed| !seed));
        let planner = Planner::new(measures_stacks);
        Ok(Self {
            engine,
            arena,
            planner,
            watchpoints: Watchpoints::default(),
            window,
            random,
            ticks: 0,
            warning: None,
            traps: None,
            suspended: None,
        })
    }

    /// From now on, tells the watcher whenever a block starts at `address`.
    pub fn watch(&mut self, memory: &mut Memory, address: Addr) {
        self.planner.watched.insert(address);
        self.engine.forget_code_at(memory, address);
    }

    pub fn let_time_go_back(&mut self) {
        self.ticks = 0;
    }

    pub fn has_given_real_bytes(&self) -> bool {
        self.random.has_given_real_bytes()
    }

    /// Something that the guest has relied on, and that this CPU does not do as a real one would.
    pub fn take_warning(&mut self) -> Option<&'static str> {
        self.warning.take()
    }

    /// Runs a thread until its turn is over, or something else stops it.
    /// Returns the number of instructions that ran.
    pub fn run(
        &mut self,
        (context, memory): (&mut Context, &mut Memory),
        turn: TurnLimits,
        watcher: &mut dyn Watcher,
    ) -> (u64, Stop) {
        memory.trim();
        self.window.before_turn(&mut self.engine, memory);
        if let Some(traps) = self.traps.take() {
            return self.run_to_trap((context, memory), turn, watcher, traps);
        }
        let (mut run, arena) = self.prepare_run(memory, turn, watcher);
        run.update_floor();
        let exit = Engine::run(&mut run, arena, context);
        let stop = run.conclude(exit, Addr(context.regs.rip));
        run.report_stack(&context.regs, 0);
        let executed = run.executed();
        self.window.after_turn(executed, memory);
        (executed, stop)
    }

    /// Runs a thread of a throwaway copy, and leaves no trace of it that a guest could see.
    pub fn run_aside(
        &mut self,
        thread: (&mut Context, &mut Memory),
        turn: TurnLimits,
        watcher: &mut dyn Watcher,
    ) -> (u64, Stop) {
        let random = std::mem::replace(&mut self.random, RandomSource::new(Some(0)));
        let traps = self.traps.take();
        let (ticks, warning) = (self.ticks, self.warning);
        let result = self.run(thread, turn, watcher);
        (self.random, self.traps, self.ticks, self.warning) = (random, traps, ticks, warning);
        result
    }

    #[inline]
    pub(super) fn prepare_run<'a>(
        &'a mut self,
        memory: &'a mut Memory,
        turn: TurnLimits,
        watcher: &'a mut dyn Watcher,
    ) -> (CpuRun<'a>, &'a ArenaStart) {
        let Self { engine, arena, planner, watchpoints, random, ticks, warning, .. } = self;
        if memory.may_race_with_host() && !planner.races_with_host {
            planner.races_with_host = true;
            engine.keep_accesses_in_order();
        }
        engine.enter_space(memory);
        engine.counter().budget = turn.budget as i64;
        engine.counter().running = RunningBlock::NOTHING;
        let watchpoints = watchpoints.of(memory.current());
        let run = CpuRun {
            engine,
            memory,
            watcher,
            planner,
            watchpoints,
            random,
            ticks,
            warning,
            turn,
            may_have_switched: true,
            has_changed_code: false,
            interpreting: Addr::NULL,
            fault: None,
            traps: None,
            trap: None,
            tail: None,
        };
        (run, arena)
    }
}

/// All that a callback of the engine's can reach.
pub struct CpuRun<'a> {
    pub engine: &'a mut Engine,
    pub memory: &'a mut Memory,
    pub(super) watcher: &'a mut dyn Watcher,
    pub planner: &'a mut Planner,
    pub(super) watchpoints: &'a [Watchpoint],
    pub random: &'a mut RandomSource,
    pub ticks: &'a mut u64,
    pub warning: &'a mut Option<&'static str>,
    pub turn: TurnLimits,
    /// The last block loaded the stack pointer, or the kernel may have.
    pub(super) may_have_switched: bool,
    /// The instruction being interpreted has written to a page with code, so its block may be out of date.
    has_changed_code: bool,
    /// The address of the instruction being interpreted.
    interpreting: Addr,
    /// The fault that a callback found, and for which the engine is about to stop.
    pub fault: Option<Fault>,
    pub(super) traps: Option<Traps>,
    /// The trap for which the engine is about to stop.
    pub(super) trap: Option<Trap>,
    /// What is left of a block that a trap has stopped, until the engine enters that.
    pub(super) tail: Option<Tail>,
}

impl CpuRun<'_> {
    /// Works out why the thread stopped at `rip`, and uncounts what a fault kept from running.
    pub(super) fn conclude(&mut self, exit: EngineExit, rip: Addr) -> Stop {
        match (exit, self.fault.take()) {
            (EngineExit::Syscall, _) => Stop::Syscall,
            (EngineExit::Callback, None) => Stop::OutOfBudget,
            (EngineExit::Callback, Some(fault)) => Stop::Fault(fault),
            // The next turn runs the instruction again, and then its fill finds the page lost.
            (EngineExit::LostPage, _) => {
                self.take_back_from(rip);
                Stop::OutOfBudget
            }
            // Only a block's first instruction can fail to be fetched, and then nothing was counted.
            (EngineExit::Exception(_), Some(fault @ Fault::Page { access: Access::Execute, .. })) => {
                Stop::Fault(fault)
            }
            (EngineExit::Exception(vector), fault) => {
                self.take_back_from(rip);
                Stop::Fault(fault.unwrap_or(Fault::Exception(vector)))
            }
        }
    }

    /// The instructions of this turn so far, including all of the running block.
    pub fn executed(&mut self) -> u64 {
        (self.turn.budget as i64 - self.engine.counter().budget) as u64
    }

    /// Finds the frame for an access, and tells the watcher of the pages that this touches. `instruction` finds the
    /// address of the instruction that makes the access, which is slow.
    pub fn translate(
        &mut self,
        address: Addr,
        access: Access,
        instruction: impl FnOnce() -> Addr,
    ) -> Result<Grant, Fault> {
        let grant = self.memory.translate(address, access);
        self.forget_stale();
        if self.memory.has_page_changes() {
            let regs = Registers { rip: instruction().0, ..*self.engine.registers() };
            let executed = self.executed();
            self.watcher.touched(&regs, self.memory, executed);
            self.update_floor();
        }
        grant.map_err(|cause| Fault::Page { address, access, cause })
    }

    fn forget_stale(&mut self) {
        self.has_changed_code |= !self.memory.stale().code.is_empty();
        self.engine.forget_stale(self.memory);
    }

    /// Decides on a block that has traits, or that may take the stack below its floor.
    pub fn enter(&mut self, address: Addr, block: BlockSummary) -> Continuation {
        if block.traits.contains(BlockTraits::PARTIAL) {
            // After a store into the running block, the engine abandons that block and redoes the store
            // alone. Stopping here would repeat that for ever.
            self.take_back_from(address);
            return self.admit(address, block);
        }
        if block.traits.contains(BlockTraits::TAIL)
            && let Some(tail) = self.tail.take()
        {
            self.count(0, tail.block);
            return Continuation::GoOn;
        }
        self.count(0, RunningBlock::NOTHING);
        if self.engine.counter().budget <= 0 {
            return Continuation::Stop;
        }
        // The watcher may do this block's work, and then its checkpoint would never run.
        if self.is_at_breakpoint(address) {
            self.trap = Some(Trap::Breakpoint);
            return Continuation::Stop;
        }
        let executed = self.executed();
        if block.traits.contains(BlockTraits::WATCHED) {
            self.report_live_stack(0);
            let mut new_watches = Vec::new();
            let reaction =
                self.watcher.reached(self.engine.registers(), self.memory, executed, &mut new_watches);
            for address in new_watches {
                self.planner.watched.insert(address);
                self.engine.forget_code_at(self.memory, address);
            }
            if reaction == Reaction::Replaced {
                return self.go_on_after(1);
            }
            self.engine.forget_stale(self.memory);
        }
        if !block.traits.contains(BlockTraits::REQUEST) {
            return self.admit(address, block);
        }
        self.report_live_stack(0);
        self.engine.registers().rip += REQUEST_MARKER.len() as u64;
        self.watcher.requested(self.engine.registers(), self.memory, executed);
        self.go_on_after(REQUEST_INSTRUCTIONS)
    }

    /// Lets a block run: follows the stack pointer into it, and counts it.
    fn admit(&mut self, address: Addr, block: BlockSummary) -> Continuation {
        if self.planner.measures_stacks {
            let pointer = self.engine.registers().rsp;
            let lowest = Addr(pointer) - u64::from(block.stack_dip);
            let loads_stack_pointer = block.traits.contains(BlockTraits::LOADS_STACK_POINTER);
            if lowest < self.engine.counter().stack_floor || loads_stack_pointer {
                self.report_live_stack(block.stack_dip);
                self.may_have_switched = loads_stack_pointer;
            } else {
                self.follow_stack_pointer(pointer, true);
            }
            self.update_floor();
        }
        self.count(block.instructions, RunningBlock::new(address, block));
        Continuation::GoOn
    }

    /// Counts code whose work the watcher has done, and goes on from the RIP that the watcher left.
    fn go_on_after(&mut self, instructions: u16) -> Continuation {
        self.engine.forget_stale(self.memory);
        self.update_floor();
        self.count(instructions, RunningBlock::NOTHING);
        Continuation::GoToRip
    }

    fn count(&mut self, instructions: u16, running: RunningBlock) {
        let counter = self.engine.counter();
        counter.budget -= i64::from(instructions);
        counter.running = running;
    }

    /// Uncounts the rest of the running block, which got no further than `stop`. After a trap, that is yet to run.
    fn take_back_from(&mut self, stop: Addr) {
        let block = std::mem::replace(&mut self.engine.counter().running, RunningBlock::NOTHING);
        let total = block.instructions();
        let done = decode::instructions_before(self.memory, block.start(stop), total, stop).unwrap_or(total);
        if self.trap.is_some() {
            self.tail = Some(Tail { block, instructions: total - done });
        } else {
            self.engine.counter().budget += i64::from(total - done);
        }
    }

    /// Runs one of the interpreter's operations.
    #[inline(always)]
    pub fn interpret(&mut self, operation: &Operation<impl Fn(&mut CpuRun) -> OrFault>) -> Continuation {
        self.interpreting = operation.address;
        self.has_changed_code = false;
        match (operation.body)(self) {
            Ok(()) if !self.has_changed_code => Continuation::GoOn,
            Ok(()) => self.leave_block_at(operation.next, Continuation::GoToRip),
            Err(fault) => self.abandon(fault),
        }
    }

    #[cold]
    #[expect(clippy::boxed_local, reason = "so that each operation need not free it")]
    fn abandon(&mut self, fault: Box<Fault>) -> Continuation {
        self.fault = Some(*fault);
        self.leave_block_at(self.interpreting, Continuation::Stop)
    }

    #[cold]
    fn leave_block_at(&mut self, address: Addr, continuation: Continuation) -> Continuation {
        self.take_back_from(address);
        self.engine.registers().rip = address.0;
        continuation
    }

    /// Makes the one or two pages under some bytes ready for the instruction being interpreted.
    pub fn reach(&mut self, start: Addr, size: usize, access: Access) -> Result<(), Fault> {
        self.reach_page(start, access)?;
        let last_page = (start + (size as u64 - 1)).page_start();
        if last_page != start.page_start() {
            self.reach_page(last_page, access)?;
        }
        self.check_watchpoints(start, size as u64, access)
    }

    fn reach_page(&mut self, address: Addr, access: Access) -> Result<(), Fault> {
        if self.cached_bytes(address, 1, access).is_none() {
            let instruction = self.interpreting;
            let grant = self.translate(address, access, || instruction)?;
            self.remember_page(address, grant);
        }
        Ok(())
    }

    /// Reads for the instruction being interpreted, when the TLB cannot help.
    #[cold]
    pub fn read_slowly(&mut self, address: Addr, bytes: &mut [u8]) -> Result<(), Fault> {
        self.reach(address, bytes.len(), Access::Read)?;
        self.memory
            .read_bytes(address, bytes)
            .map_err(|_| self.find_lost_page(address, bytes.len(), Access::Read))
    }

    /// Writes for the instruction being interpreted, when the TLB cannot help.
    #[cold]
    pub fn write_slowly(&mut self, address: Addr, bytes: &[u8]) -> Result<(), Fault> {
        self.reach(address, bytes.len(), Access::Write)?;
        let written = self.memory.write_bytes(address, bytes);
        self.forget_stale();
        written.map_err(|_| self.find_lost_page(address, bytes.len(), Access::Write))
    }

    /// Makes an atomic change for the instruction being interpreted, as [`Memory::update`] does.
    pub fn update(
        &mut self,
        address: Addr,
        size: usize,
        change: impl Fn(u128) -> u128,
    ) -> Result<u128, Fault> {
        self.reach(address, size, Access::Write)?;
        let old = self.memory.update(address, size, change);
        self.forget_stale();
        old.map_err(|_| self.find_lost_page(address, size, Access::Write))
    }

    /// The fault of an access that has failed though its pages were ready, as only a lost page makes it.
    #[cold]
    fn find_lost_page(&mut self, start: Addr, size: usize, access: Access) -> Fault {
        let last_page = (start + (size as u64 - 1)).page_start();
        let is_first_lost = self.memory.translate(start, access).is_err();
        let address = if is_first_lost { start } else { start.max(last_page) };
        Fault::Page { address, access, cause: PageFault::BeyondFile }
    }

    /// Tells the watcher about the stack from within a callback, when the registers are in the engine.
    fn report_live_stack(&mut self, dip: u32) {
        if self.planner.measures_stacks {
            let regs = *self.engine.registers();
            self.report_stack(&regs, dip);
        }
    }

    pub(super) fn report_stack(&mut self, regs: &Registers, dip: u32) {
        if self.planner.measures_stacks {
            let may_have_switched = std::mem::take(&mut self.may_have_switched);
            self.follow_stack_pointer(regs.rsp, !may_have_switched);
            let travel = std::mem::take(&mut self.engine.counter().stack_travel);
            let executed = self.executed();
            let movement = StackMovement { dip: dip.into(), travel, may_have_switched };
            self.watcher.stack_moved(movement, regs, self.memory, executed);
        }
    }

    fn follow_stack_pointer(&mut self, pointer: u64, is_same_stack: bool) {
        let counter = self.engine.counter();
        if is_same_stack {
            let step = pointer.abs_diff(counter.last_stack_pointer);
            counter.stack_travel = counter.stack_travel.wrapping_add(step);
        }
        counter.last_stack_pointer = pointer;
    }

    pub(super) fn update_floor(&mut self) {
        if self.planner.measures_stacks {
            // On what may be another stack, the highest floor makes the very next block ask.
            let floor = if self.may_have_switched { Addr(u64::MAX) } else { self.watcher.stack_floor() };
            self.engine.counter().stack_floor = floor;
        }
    }
}
