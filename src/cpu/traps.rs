//! Suspends a turn for a debugger, at a breakpoint or after an exact count, and goes on as if nothing had happened.
//!
//! Where blocks start and end decides the counts that the profile shows and where threads take turns, so a trap
//! never splits one. A block is counted whole, and a *checkpoint* before an instruction may then leave it. The rest
//! of it runs later as a *tail*, which is translated for that one use and counts for nothing.

use emumassif_syscalls::{Access, Addr, Context, Fault, Memory, Stop};

use super::blocks::{LONGEST_BLOCK, RunningBlock, TracedBlock};
use super::run::{Cpu, CpuRun, TurnLimits};
use super::unicorn::Engine;
use super::watchpoints::{WatchHit, Watchpoints};
use super::{Watcher, decode};

/// What suspends the next call to [`Cpu::run`].
#[derive(Clone, Copy)]
pub struct Traps {
    /// It stops when this many of the turn's instructions have run, unless the turn is then over.
    pub limit: u64,
    /// Breakpoints and watchpoints are one process's, while translations are shared by all.
    pub is_debugged: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Trap {
    Limit,
    Breakpoint,
    /// The next instruction would meet one.
    Watchpoint(WatchHit),
}

/// The part of a block that has been counted and has not run.
#[derive(Clone, Copy)]
pub struct Tail {
    pub block: RunningBlock,
    pub instructions: u16,
}

/// A turn that has traps, between two stretches of it.
pub(super) struct TrappedTurn {
    limits: TurnLimits,
    /// The instructions so far, with the tail's.
    counted: u64,
    tail: Option<Tail>,
    may_have_switched: bool,
    trap: Option<Trap>,
}

impl TrappedTurn {
    fn position(&self) -> u64 {
        self.counted - self.tail.map_or(0, |tail| tail.instructions.into())
    }
}

impl Cpu {
    pub fn set_traps(&mut self, traps: Traps) {
        self.traps = Some(traps);
    }

    /// What the last call to [`Self::run`] stopped for, if its turn is not over. To go on, set traps and call again.
    pub fn trap(&self) -> Option<Trap> {
        self.suspended.as_ref()?.trap
    }

    /// Ends a suspended turn where it is.
    pub fn abandon_turn(&mut self) {
        self.suspended = None;
    }

    pub fn set_breakpoint(&mut self, memory: &Memory, address: Addr) {
        self.planner.breakpoints.insert(address);
        self.engine.forget_existing_code_at(memory, address);
    }

    /// The breakpoint's checkpoint stays in translated code, where it does no harm.
    pub fn remove_breakpoint(&mut self, address: Addr) {
        self.planner.breakpoints.remove(&address);
    }

    /// Removes the breakpoints and the watchpoints.
    pub fn remove_all_stops(&mut self) {
        self.planner.breakpoints.clear();
        self.watchpoints = Watchpoints::default();
    }

    #[cold]
    pub(super) fn run_to_trap(
        &mut self,
        (context, memory): (&mut Context, &mut Memory),
        limits: TurnLimits,
        watcher: &mut dyn Watcher,
        traps: Traps,
    ) -> (u64, Stop) {
        let new_turn = TrappedTurn { limits, counted: 0, tail: None, may_have_switched: true, trap: None };
        let mut turn = self.suspended.take().unwrap_or(new_turn);
        turn.trap = None;
        while turn.trap.is_none() {
            if turn.position() >= traps.limit {
                turn.trap = Some(Trap::Limit);
            } else if let Some(stop) = self.run_stretch((context, memory), &mut turn, watcher, traps) {
                return (turn.counted, stop);
            }
        }
        let position = turn.position();
        self.suspended = Some(turn);
        (position, Stop::OutOfBudget)
    }

    /// Runs a tail, or the one block in which the limit may lie, or else all that is sure to come before that block.
    /// Returns why the turn is over, if it is.
    fn run_stretch(
        &mut self,
        (context, memory): (&mut Context, &mut Memory),
        turn: &mut TrappedTurn,
        watcher: &mut dyn Watcher,
        traps: Traps,
    ) -> Option<Stop> {
        let start = Addr(context.regs.rip);
        let safe_end = traps.limit.saturating_sub(LONGEST_BLOCK);
        let (end, traced) = match turn.tail {
            Some(tail) => (turn.counted, Some(TracedBlock { start, tail_length: Some(tail.instructions) })),
            None if turn.counted < safe_end => (safe_end, None),
            None => (turn.counted + 1, Some(TracedBlock { start, tail_length: None })),
        };
        self.planner.traced = traced;
        if traced.is_some() {
            self.engine.forget_existing_code_at(memory, start);
        }

        let stretch = TurnLimits { budget: end.min(turn.limits.budget), ..turn.limits };
        let (mut run, arena) = self.prepare_run(memory, stretch, watcher);
        run.engine.counter().budget -= turn.counted as i64;
        run.may_have_switched = turn.may_have_switched;
        run.traps = Some(traps);
        run.tail = turn.tail;
        if turn.counted == 0 {
            run.update_floor();
        }
        let exit = Engine::run(&mut run, arena, context);
        let rip = Addr(context.regs.rip);
        let stop = run.conclude(exit, rip);
        // To call a function, gdb has it return to a breakpoint on the stack, which cannot be executed.
        if matches!(stop, Stop::Fault(Fault::Page { access: Access::Execute, .. }))
            && run.is_at_breakpoint(rip)
        {
            run.trap = Some(Trap::Breakpoint);
        }
        turn.counted = run.executed();
        turn.tail = run.tail;
        turn.trap = run.trap;
        turn.may_have_switched = run.may_have_switched;
        let goes_on =
            turn.trap.is_some() || (matches!(stop, Stop::OutOfBudget) && turn.counted < turn.limits.budget);
        if !goes_on {
            run.report_stack(&context.regs, 0);
        }

        if self.planner.traced.take().is_some() {
            self.engine.forget_existing_code_at(memory, start);
        }
        if goes_on { None } else { Some(stop) }
    }
}

impl CpuRun<'_> {
    #[inline]
    pub(super) fn is_at_breakpoint(&self, address: Addr) -> bool {
        self.traps.is_some_and(|traps| traps.is_debugged) && self.planner.breakpoints.contains(&address)
    }

    /// Says whether to stop before the instruction at `address`, which is in the running block.
    pub fn checkpoint(&mut self, address: Addr) -> bool {
        let Some(traps) = self.traps else { return false };
        let is_at_breakpoint = self.is_at_breakpoint(address);
        if !is_at_breakpoint && self.executed() <= traps.limit {
            return false;
        }
        let block = self.engine.counter().running;
        let total = block.instructions();
        let done =
            decode::instructions_before(self.memory, block.start(address), total, address).unwrap_or(0);
        let tail = Tail { block, instructions: total - done };
        if self.executed() - u64::from(tail.instructions) >= traps.limit {
            self.trap = Some(Trap::Limit);
        } else if is_at_breakpoint {
            self.trap = Some(Trap::Breakpoint);
        } else {
            return false;
        }
        self.tail = Some(tail);
        true
    }
}
