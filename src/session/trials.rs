//! Calls the guest's functions in a throwaway copy of a process that is ending, for the analyses.

use emumassif_syscalls::{Addr, Context, CpuLevel, Kernel, Stop, Trial, TrialAnswer, TrialStart};

use super::running::Unprofiled;
use crate::cpu::{Cpu, TurnLimits};
use crate::heap::trials::{Argument, Call, CopyOf, Trials};

/// Each call returns to this address, where nothing can be mapped, and so ends in a fault.
const RETURN_ADDRESS: Addr = Addr(0xffff_ffff_ffff_e000);
/// The calls' stack, with any text argument at its bottom.
const STACK_BYTES: u64 = 1 << 20;
/// A trial is given up if a call takes more instructions than this. A trim of ten million holes takes less.
const CALL_BUDGET: u64 = 1_000_000_000;
/// Another thread runs only this much at a time, so that it does little more than leave its lock.
const OTHERS_SLICE: u64 = 100;
/// A trial is given up if one call waits for a lock this often.
const MOST_WAITS: usize = 100_000;

pub struct EndingProcess<'a> {
    pub kernel: &'a mut Kernel,
    pub cpu: &'a mut Cpu,
    pub other_threads: Vec<Context>,
}

impl Trials for EndingProcess<'_> {
    fn falls_after(&mut self, instant: CopyOf, steps: &[&[Call]]) -> Option<Vec<u64>> {
        let start = match instant {
            CopyOf::KeptInstant => TrialStart::Kept,
            CopyOf::End => TrialStart::Present(&self.other_threads),
        };
        let (now, level) = (self.kernel.now(), self.kernel.cpu_level());
        let mut trial = self.kernel.begin_trial(&start)?;
        let stack = trial.memory().map_anonymous(STACK_BYTES).ok()?;
        let mut copy = RunningCopy { trial, cpu: self.cpu, stack, now, level };
        let before = copy.resident_bytes();
        let mut falls = Vec::new();
        for calls in steps {
            for call in *calls {
                copy.call(call)?;
            }
            falls.push(before.saturating_sub(copy.resident_bytes()));
        }
        Some(falls)
    }
}

struct RunningCopy<'a> {
    trial: Trial<'a>,
    cpu: &'a mut Cpu,
    stack: Addr,
    now: u64,
    level: CpuLevel,
}

impl RunningCopy<'_> {
    /// Our own stack does not count.
    fn resident_bytes(&mut self) -> u64 {
        let memory = self.trial.memory();
        memory.discard(self.stack..self.stack + STACK_BYTES);
        memory.resident_bytes(memory.current())
    }

    fn run(&mut self, context: &mut Context, budget: u64) -> (u64, Stop) {
        let limits = TurnLimits { budget, now: self.now, level: self.level };
        self.cpu.run_aside((context, self.trial.memory()), limits, &mut Unprofiled)
    }

    /// Returns `None` if the function crashes, or does not return.
    fn call(&mut self, call: &Call) -> Option<()> {
        let return_slot = self.stack + STACK_BYTES - size_of::<Addr>() as u64;
        self.trial.memory().write(return_slot.into(), RETURN_ADDRESS).ok()?;
        let mut context = Context::at_entry(call.function.0, return_slot.0);
        context.fs_base = self.trial.thread_pointer.0;
        context.regs.rdi = match call.argument {
            Argument::Number(number) => number,
            Argument::Text(text) => {
                self.trial.memory().write_bytes(self.stack, text.to_bytes_with_nul()).ok()?;
                self.stack.0
            }
        };
        let mut budget = CALL_BUDGET;
        let mut waits = 0;
        while budget > 0 && waits < MOST_WAITS {
            let (executed, stop) = self.run(&mut context, budget);
            budget = budget.saturating_sub(executed);
            match stop {
                Stop::Fault(_) => return (Addr(context.regs.rip) == RETURN_ADDRESS).then_some(()),
                Stop::Syscall if self.trial.answer(&mut context.regs) == TrialAnswer::Yields => {
                    self.let_another_run();
                    waits += 1;
                }
                Stop::Syscall | Stop::OutOfBudget => {}
            }
        }
        None
    }

    /// A thread whose turn ended within the allocator holds a lock, and only it can leave the heap in order.
    fn let_another_run(&mut self) {
        let Some(mut context) = self.trial.running_threads.pop() else { return };
        let goes_on = match self.run(&mut context, OTHERS_SLICE) {
            (_, Stop::OutOfBudget) => true,
            (_, Stop::Syscall) => self.trial.answer(&mut context.regs) != TrialAnswer::Refused,
            (_, Stop::Fault(_)) => false,
        };
        if goes_on {
            self.trial.running_threads.insert(0, context);
        }
    }
}
