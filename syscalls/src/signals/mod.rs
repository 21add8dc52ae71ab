//! Sending signals and choosing who takes them, per signal(7).
//!
//! Any area may send one. The scheduler delivers a thread's signals just before that thread runs.

pub mod calls;
mod faults;
pub mod frame;
mod holding;
mod outside;

use std::collections::VecDeque;

pub use faults::Fault;
pub(crate) use holding::SignalHold;

use crate::Kernel;
use crate::abi::{AltStack, Pid, SigAction, SigInfo, SigSet, Signal};
use crate::tasks::children::ChildChange;
use crate::tasks::{ExitStatus, Life};

/// Signals that have been sent to a thread or a process, and not yet delivered.
#[derive(Default)]
pub struct Pending {
    queue: VecDeque<SigInfo>,
    pub set: SigSet,
}

impl Pending {
    fn add(&mut self, info: SigInfo) {
        if info.signal().is_real_time() || !self.set.contains(info.signal()) {
            self.queue.push_back(info);
            self.set = self.set | info.signal().into();
        }
    }

    /// Removes one of `wanted`. Faults go first, then the lowest number, then the oldest.
    fn take(&mut self, wanted: SigSet) -> Option<SigInfo> {
        let candidates = self.set & wanted;
        let signal = (candidates & SigSet::FAULTS).lowest().or(candidates.lowest())?;
        let oldest = self.queue.iter().position(|info| info.signal() == signal)?;
        let info = self.queue.remove(oldest);
        if !self.queue.iter().any(|info| info.signal() == signal) {
            self.set = self.set & !SigSet::from(signal);
        }
        info
    }

    fn discard(&mut self, signals: SigSet) {
        self.queue.retain(|info| !signals.contains(info.signal()));
        self.set = self.set & !signals;
    }
}

#[derive(Default)]
pub struct TaskSignals {
    pub mask: SigSet,
    /// The mask to go back to after a call that waits with another.
    pub saved_mask: Option<SigSet>,
    pub pending: Pending,
    /// Whether it was chosen to take the signals that are pending for its process.
    pub chosen: bool,
    pub alt_stack: AltStack,
    pub last_fault: Option<Fault>,
}

pub struct ProcessSignals {
    /// How many signals have become pending for the process or its threads, for edge-triggered `epoll`.
    pub arrivals: u64,
    pub actions: Box<[SigAction; Signal::COUNT]>,
    pub pending: Pending,
}

impl Default for ProcessSignals {
    fn default() -> Self {
        Self {
            arrivals: 0,
            actions: Box::new([SigAction::default(); Signal::COUNT]),
            pending: Pending::default(),
        }
    }
}

impl ProcessSignals {
    /// A new program has no handlers, but goes on ignoring what was ignored.
    pub fn reset_handlers(&mut self) {
        for action in self.actions.iter_mut() {
            let handler = if action.is_handler() { SigAction::DEFAULT } else { action.handler };
            *action = SigAction { handler, ..SigAction::default() };
        }
    }

    fn ignores(&self, signal: Signal) -> bool {
        let handler = self.actions[signal.index()].handler;
        handler == SigAction::IGNORE
            || (handler == SigAction::DEFAULT && SigSet::IGNORED_BY_DEFAULT.contains(signal))
    }
}

impl Kernel {
    pub(crate) fn send_to_process(&mut self, pid: Pid, info: SigInfo) {
        let Some(&first) = self.processes.get(&pid).and_then(|process| process.threads.first()) else {
            return;
        };
        if self.on_sending(first, info) {
            self.process_with(pid).signals.pending.add(info);
            self.reassign_signals(pid);
        }
    }

    pub(crate) fn send_to_thread(&mut self, tid: Pid, info: SigInfo) {
        if self.on_sending(tid, info)
            && let Some(task) = self.tasks.get_mut(&tid)
        {
            task.signals.pending.add(info);
            if !task.signals.mask.contains(info.signal()) {
                self.wake(tid);
            }
        }
    }

    pub(crate) fn send_to_group(&mut self, group: Pid, info: SigInfo) {
        for pid in self.group_members(group) {
            self.send_to_process(pid, info);
        }
    }

    /// Raises a signal in the current thread because of its own call, as for SIGPIPE.
    pub(crate) fn raise(&mut self, signal: Signal) {
        self.send_to_thread(self.current, self.sent_by_self(signal, SigInfo::USER));
    }

    fn sent_by_self(&self, signal: Signal, code: i32) -> SigInfo {
        SigInfo::from_process(
            signal,
            code,
            self.task().process,
            self.process().inherited.credentials.user.real,
        )
    }

    /// Does what a signal does at once, whatever its action. Says whether it is still to be delivered.
    fn on_sending(&mut self, tid: Pid, info: SigInfo) -> bool {
        let Some(task) = self.tasks.get(&tid) else { return false };
        let signal = info.signal();
        let pid = task.process;
        let is_blocked = task.signals.mask.contains(signal);
        if signal == Signal::KILL {
            self.end_process(tid, ExitStatus::Killed(info));
        } else if signal == Signal::CONT {
            self.discard_pending(pid, SigSet::STOPPING);
            self.continue_process(pid);
        } else if SigSet::STOPPING.contains(signal) {
            self.discard_pending(pid, Signal::CONT.into());
        }
        // A blocked signal is kept even if ignored, since its action may change or `sigwait` may want it.
        let process = self.process_with(pid);
        let is_kept = process.is_alive() && (is_blocked || !process.signals.ignores(signal));
        process.signals.arrivals += u64::from(is_kept);
        is_kept
    }

    fn discard_pending(&mut self, pid: Pid, signals: SigSet) {
        self.process_with(pid).signals.pending.discard(signals);
        for tid in &self.processes[&pid].threads {
            if let Some(task) = self.tasks.get_mut(tid) {
                task.signals.pending.discard(signals);
            }
        }
    }

    fn stop_process(&mut self, pid: Pid, signal: Signal) {
        let process = self.process_with(pid);
        process.life = Life::Stopped;
        process.unreported = Some(signal);
        self.tell_parent(pid, ChildChange::Stopped(signal));
    }

    /// Makes a signal's action the default one again.
    fn drop_handler(&mut self, signal: Signal) {
        let action = self.process().signals.actions[signal.index()];
        self.set_action(signal, SigAction { handler: SigAction::DEFAULT, ..action });
    }

    fn continue_process(&mut self, pid: Pid) {
        let process = self.process_with(pid);
        if matches!(process.life, Life::Stopped) {
            process.life = Life::Running;
            process.unreported = Some(Signal::CONT);
            for tid in process.threads.clone() {
                self.wake(tid);
            }
            self.tell_parent(pid, ChildChange::Continued);
        }
    }

    /// Gives each of a process's pending signals to its oldest thread that does not block it.
    pub(crate) fn reassign_signals(&mut self, pid: Pid) {
        let process = &self.processes[&pid];
        let mut unassigned = process.signals.pending.set;
        if unassigned.is_empty() {
            return;
        }
        for tid in process.threads.clone() {
            let Some(task) = self.tasks.get_mut(&tid) else { continue };
            if !(unassigned & !task.signals.mask).is_empty() {
                unassigned = unassigned & task.signals.mask;
                task.signals.chosen = true;
                self.wake(tid);
            }
        }
    }

    fn set_mask(&mut self, mask: SigSet) {
        self.task_mut().signals.mask = mask & !SigSet::UNBLOCKABLE;
        // A signal that a thread unblocks is delivered to it before its call returns.
        self.task_mut().signals.chosen = !(self.process().signals.pending.set & !mask).is_empty();
        self.reassign_signals(self.task().process);
    }

    /// Uses `mask` until the current call ends, as `ppoll` and `sigsuspend` do.
    pub(crate) fn wait_with_mask(&mut self, mask: SigSet) {
        let signals = &mut self.task_mut().signals;
        if signals.saved_mask.is_none() {
            signals.saved_mask = Some(signals.mask);
            self.set_mask(mask);
        }
    }

    pub(crate) fn restore_mask(&mut self) {
        if let Some(mask) = self.task_mut().signals.saved_mask.take() {
            self.set_mask(mask);
        }
    }

    /// The signals pending for a thread or for its process.
    pub(crate) fn pending_for(&self, tid: Pid) -> SigSet {
        let task = &self.tasks[&tid];
        task.signals.pending.set | self.processes[&task.process].signals.pending.set
    }

    /// Whether the current thread has a signal to deliver.
    pub(crate) fn has_signal(&self) -> bool {
        let signals = &self.task().signals;
        let pending = if signals.chosen { self.pending_for(self.current) } else { signals.pending.set };
        !(pending & !signals.mask).is_empty()
    }

    /// Whether the current thread has a signal to deliver that will kill its process.
    pub(crate) fn has_fatal_signal(&self) -> bool {
        let of_process = &self.process().signals;
        let deliverable = self.pending_for(self.current) & !self.task().signals.mask & !SigSet::STOPPING;
        let is_fatal =
            |signal: Signal| !of_process.actions[signal.index()].is_handler() && !of_process.ignores(signal);
        self.has_signal() && deliverable.signals().any(is_fatal)
    }

    /// Removes one of `wanted` from those pending for the current thread or its process.
    pub(crate) fn take_signal(&mut self, wanted: SigSet) -> Option<SigInfo> {
        let info = match self.task_mut().signals.pending.take(wanted) {
            Some(own) => own,
            None => self.process_mut().signals.pending.take(wanted)?,
        };
        Some(self.on_timer_signal_taken(info))
    }

    /// Acts on the current thread's signals before it runs again.
    pub(crate) fn deliver_signals(&mut self) {
        while self.has_signal() {
            let Some(info) = self.take_signal(!self.task().signals.mask) else { break };
            let signal = info.signal();
            let action = self.process().signals.actions[signal.index()];
            if action.is_handler() {
                if self.signal_hold.offer(self.task().process, info) {
                    return;
                }
                self.enter_handler(info, action);
            } else if self.process().signals.ignores(signal) {
                continue;
            } else if SigSet::STOPPING.contains(signal) {
                return self.stop_process(self.task().process, signal);
            } else {
                return self.end_process(self.current, ExitStatus::Killed(info));
            }
        }
        self.task_mut().signals.chosen = false;
    }
}
