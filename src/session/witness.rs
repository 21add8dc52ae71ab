//! One run of `--fail-allocations=each` writes down what becomes of its processes, and the sweep judges by that.

use std::collections::BTreeSet;
use std::rc::Rc;

use emumassif_syscalls::{ExitStatus, Signal};
use serde::{Deserialize, Serialize};

use crate::heap::FailurePlan;
use crate::naming::FrameCache;
use crate::naming::frame::ReportFrame;
use crate::naming::holder::{Holder, call_chain, with_line};
use crate::profile::failures::{Ending, Loss, Place};
use crate::profile::{FrameId, Leaks};
use crate::stacks::Frames;

const EXITS: [&str; 4] = ["exit", "_exit", "_Exit", "quick_exit"];
const CRASHES: [Signal; 5] = [Signal::TRAP, Signal::SEGV, Signal::BUS, Signal::ILL, Signal::FPE];
/// An abort below one of these is the C library's answer to a corrupt heap or stack, and not the program's choice.
const CORRUPTION_CHECKS: [&str; 7] =
    ["free", "cfree", "__libc_free", "realloc", "malloc_printerr", "__stack_chk_fail", "__chk_fail"];

/// How long a run goes on before it counts as hung, or how long it has.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Length {
    pub instructions: u64,
    /// It is in the guest's time, which also passes while all its threads sleep.
    pub nanoseconds: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Evidence {
    pub length: Length,
    /// In the clean run, the number of each call stack's first allocation, in order.
    pub firsts: Vec<u64>,
    pub failed: Option<Place>,
    pub crashes: Vec<Ending>,
    /// The processes that ended from within their work, by `exit` or by a signal that is no crash.
    pub stops: Vec<Ending>,
    pub hang: Option<Ending>,
    /// What is still allocated at the end.
    pub remains: Vec<Remains>,
    /// The functions that were still running when a process called `exit`, so that their variables were roots.
    pub unreturned: BTreeSet<String>,
}

/// The blocks of one call stack that a process has not freed.
#[derive(Serialize, Deserialize)]
pub struct Remains {
    /// See [`Frames::fingerprint`].
    pub stack: u64,
    /// Their number, whether they are lost or not.
    pub blocks: u64,
    /// Those that are lost directly, and those that are lost indirectly.
    pub losses: Vec<Loss>,
    /// If some are lost, the function that has the call which obtained them.
    pub obtained_in: Option<String>,
}

pub struct Witness {
    plan: Rc<FailurePlan>,
    /// The clean run has none.
    bound: Option<Length>,
    began: u64,
    names: FrameCache,
    evidence: Evidence,
}

fn call_with_place(call: &ReportFrame) -> String {
    with_line(&call.name, call)
}

impl Witness {
    pub fn new(plan: Rc<FailurePlan>, bound: Option<Length>, now: u64) -> Self {
        Self { plan, bound, began: now, names: FrameCache::default(), evidence: Evidence::default() }
    }

    fn calls(&self, stack: &[FrameId], frames: &Frames) -> Vec<Rc<ReportFrame>> {
        self.names.stack(stack.to_vec(), frames).collect()
    }

    fn place(&self, stack: &[FrameId], frames: &Frames) -> Place {
        let calls = self.calls(stack, frames);
        Place { line: Holder::of(calls.iter().cloned()).with_line(), chain: call_chain(&calls) }
    }

    fn ending(&self, cause: String, stack: &[FrameId], frames: &Frames) -> Ending {
        let calls = self.calls(stack, frames);
        // A static C library has no lines, and would pass for the user's code.
        let first_own = calls.iter().position(|call| call.is_users_line()).unwrap_or(0);
        let holder = Holder::of(calls[first_own..].iter().cloned());
        let stack = calls.iter().map(|call| call_with_place(call)).collect();
        Ending { cause, line: holder.with_line(), stack, line_index: first_own + holder.position }
    }

    /// Returns whether the run has now gone on for too long, which it says only once.
    pub fn note_progress(&mut self, instructions: u64, now: u64) -> bool {
        let nanoseconds = now.saturating_sub(self.began);
        self.evidence.length = Length { instructions, nanoseconds };
        let is_over = |bound: Length| instructions > bound.instructions || nanoseconds > bound.nanoseconds;
        self.evidence.hang.is_none() && self.bound.is_some_and(is_over)
    }

    pub fn note_hang(&mut self, cause: &str, stack: &[FrameId], frames: &Frames) {
        if self.evidence.hang.is_none() {
            self.evidence.hang = Some(self.ending(cause.to_owned(), stack, frames));
        }
    }

    /// Our allocator ignores it, where a real one would abort or corrupt its heap.
    pub fn note_bad_free(&mut self, stack: &[FrameId], frames: &Frames) {
        self.evidence.crashes.push(self.ending("invalid or double free".to_owned(), stack, frames));
    }

    /// `stack` is that of the thread which ends its process.
    pub fn note_ending(&mut self, status: ExitStatus, stack: &[FrameId], frames: &Frames) {
        let is_among =
            |names: &[&str], frame| frames.function(frame).is_some_and(|name| names.contains(&name));
        match status {
            ExitStatus::Killed(info) => {
                let signal = info.signal();
                let is_corrupt =
                    signal == Signal::ABRT && stack.iter().any(|&frame| is_among(&CORRUPTION_CHECKS, frame));
                let ending = self.ending(format!("{signal:?}"), stack, frames);
                if CRASHES.contains(&signal) || is_corrupt {
                    self.evidence.crashes.push(ending);
                } else {
                    self.evidence.stops.push(ending);
                }
            }
            ExitStatus::Exited(_) => {
                let exit = stack.iter().rposition(|&frame| is_among(&EXITS, frame));
                let callers = &stack[exit.map_or(0, |position| position + 1)..];
                let calls = self.calls(callers, frames);
                self.evidence.unreturned.extend(calls.iter().map(|call| call.name.to_string()));
                if self.cuts_work_short(&calls, frames) {
                    self.evidence.stops.push(self.ending("exit".to_owned(), callers, frames));
                }
            }
        }
    }

    /// An `exit` in `main` is as good as a return, unless the allocation that failed was `main`'s own.
    fn cuts_work_short(&self, calls: &[Rc<ReportFrame>], frames: &Frames) -> bool {
        let failed = self.plan.failed.get().map(|stack| self.names.holder(stack.clone(), frames));
        calls.len() > 1
            || failed.is_some_and(|failed| calls.iter().any(|call| call.name == failed.frame.name))
    }

    /// The call in a lost block's stack whose function was also on the way to the failure, and so has the faulty error path.
    fn parting_call(&self, stack: &[FrameId], frames: &Frames) -> Option<Rc<ReportFrame>> {
        let lost = self.calls(stack, frames);
        let failed = self.calls(self.plan.failed.get()?, frames);
        let mut pairs = lost.iter().rev().zip(failed.iter().rev());
        let (own, other) = pairs.find(|(own, other)| call_with_place(own) != call_with_place(other))?;
        (own.name == other.name).then(|| own.clone())
    }

    pub fn note_leaks(&mut self, stack: &[FrameId], leaks: Leaks, frames: &Frames) {
        let amounts = [leaks.definite, leaks.indirect, leaks.possible, leaks.reachable];
        let blocks = amounts.iter().map(|amount| amount.blocks).sum();
        let mut remains =
            Remains { stack: frames.fingerprint(stack), blocks, losses: Vec::new(), obtained_in: None };
        for (amount, indirect) in [(leaks.definite, false), (leaks.indirect, true)] {
            if amount.blocks > 0 {
                let parting = self.parting_call(stack, frames);
                let obtained_at = parting.as_deref().map(call_with_place);
                remains.losses.push(Loss { place: self.place(stack, frames), obtained_at, amount, indirect });
                remains.obtained_in = parting.map(|call| call.name.to_string());
            }
        }
        self.evidence.remains.push(remains);
    }

    pub fn finish(mut self, frames: &Frames) -> Evidence {
        self.evidence.failed = self
            .plan
            .failed
            .get()
            .filter(|_| self.plan.has_failed.get())
            .map(|stack| self.place(stack, frames));
        self.evidence.firsts = self.plan.firsts.borrow().values().copied().collect();
        self.evidence.firsts.sort_unstable();
        self.evidence
    }
}
