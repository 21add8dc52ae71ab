//! Decides which thread runs next, by round robin on instruction counts, and makes its syscalls.
//!
//! The session calls [`Kernel::next_turn`] and [`Kernel::stopped`] by turns.

mod idle;
mod taped;

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::{ExitStatus, Life, OpenSyscall, Probe, Restart, Wait};
use crate::abi::{Errno, Nanos, Pid, SigInfo, Signal};
use crate::host::tape;
use crate::random::Random;
use crate::signals::Fault;
use crate::time::Alarm;
use crate::{Config, Event, Halt, Kernel, host, table};
use idle::OutsideWait;

/// What a syscall costs in virtual time. A guess at an ordinary one on real hardware.
const SYSCALL_PRICE: Nanos = 500;
/// Changes of task between two looks at host descriptors, while there is other work.
const HOST_POLL_INTERVAL: u32 = 8;

/// What the caller must do next.
pub enum Turn {
    /// Run the current thread for about this many instructions.
    Run { budget: u64 },
    /// The current thread is about to enter the handler of a signal, in the process given to [`Kernel::hold_signals_of`].
    /// Answer with [`Kernel::pass_held_signal`] or [`Kernel::drop_held_signal`].
    Signal(Signal),
    /// The current process is ending, with its memory still intact. Answer with
    /// [`Kernel::call_before_exit`] or [`Kernel::finish_exit`].
    Ending(ExitStatus),
    /// Every thread waits for another. If `has_handlers`, a signal from the user might still free one, and
    /// the next turn waits for that.
    Deadlock { has_handlers: bool },
    /// All tasks wait for the outside or the real time, and a client may have knocked or a pause be due.
    Pause,
    /// No process is left. This is the first one's status.
    Finished(ExitStatus),
    /// A replay has left its recording, and cannot go on.
    Departed,
}

/// What the scheduler was in the middle of when it gave way to its caller. Whether it does so depends on the options, so
/// it goes on from just there.
enum Interlude {
    Wait(Box<OutsideWait>),
    /// A debugger has had a look at one of the current thread's signals.
    Delivery,
    /// The caller has run only a part of the turn.
    Turn,
}

/// Why the CPU stopped running a thread.
pub enum Stop {
    OutOfBudget,
    /// The instruction pointer is past the `syscall` instruction.
    Syscall,
    Fault(Fault),
}

#[derive(Default)]
pub struct Scheduler {
    /// The task that holds the time slice.
    running: Option<Pid>,
    slice_left: u64,
    /// The tasks that wait for a slice. Some may have died since they joined.
    queue: VecDeque<Pid>,
    /// Parked tasks that have a condition to check.
    polled: BTreeSet<Pid>,
    /// The last threads of ending processes.
    pub(super) ending: VecDeque<Pid>,
    pub(super) pids_used: i32,
    pub(super) first_status: Option<ExitStatus>,
    /// How many slices have begun.
    slices: u64,
    /// Changes of task since the last look at host descriptors.
    rotations: u32,
    jumps_in_a_row: u32,
    last_jump: Nanos,
    deadlock_reported: bool,
    pause_at: Option<Instant>,
    interlude: Option<Interlude>,
    /// The instructions that the latest turn may run, and those that it had run before its last interlude.
    budget: u64,
    ran_before: u64,
    /// The last wait for the outside was cut short, and how often that happens must not change the schedule.
    is_resuming_wait: bool,
    /// The thread whose read or write holds up the whole run.
    pub(super) stalled: Option<Pid>,
    /// This is set once any process has limited its CPU time.
    pub(super) checks_cpu_limits: bool,
    /// How often any thread has left the CPU.
    switches: u64,
    /// This grows whenever a guest may change memory. While it stands still, any change is the outside's.
    pub(super) activity: u64,
}

impl Scheduler {
    pub(super) fn enqueue(&mut self, tid: Pid) {
        self.queue.push_back(tid);
    }

    /// Takes an unparked task out of the rotation.
    pub(super) fn withdraw(&mut self, tid: Pid) {
        if self.running == Some(tid) {
            self.running = None;
        } else {
            self.queue.retain(|&queued| queued != tid);
        }
    }

    /// The time that has passed in an interlude, and that the clock does not show yet.
    pub(crate) fn unspent_time(&self) -> Nanos {
        match &self.interlude {
            Some(Interlude::Wait(wait)) => wait.waited,
            _ => self.ran_before,
        }
    }

    pub fn end_slice(&mut self) {
        self.slice_left = 0;
    }
}

/// With a seed, lengths spread over several orders of magnitude, so that short races can go either way too.
fn slice_length(config: &Config, number: u64) -> u64 {
    let Some(seed @ 1..) = config.seed else { return config.time_slice };
    let random = Random::new(Random::new(seed).draw() ^ number).draw();
    let halvings = random % 8;
    let length = (random / 8) % (2 * config.time_slice);
    1 + (length >> halvings)
}

impl Kernel {
    /// `pause_at` is when the caller has something of its own to do. The guest cannot tell.
    pub fn next_turn(&mut self, pause_at: Option<Instant>) -> Turn {
        self.scheduler.pause_at = pause_at;
        let turn = self.go_on_after_interlude().unwrap_or_else(|| self.choose_turn());
        if tape::is_on() { taped::checked(turn) } else { turn }
    }

    #[inline]
    fn go_on_after_interlude(&mut self) -> Option<Turn> {
        match self.scheduler.interlude.take()? {
            Interlude::Wait(wait) => {
                self.sit_out(*wait);
                self.scheduler.interlude.is_some().then_some(Turn::Pause)
            }
            _ if !self.can_run() => {
                self.scheduler.ran_before = 0;
                None
            }
            Interlude::Delivery => {
                self.deliver_signals();
                self.begin_turn()
            }
            Interlude::Turn => Some(Turn::Run { budget: self.scheduler.budget - self.scheduler.ran_before }),
        }
    }

    fn choose_turn(&mut self) -> Turn {
        loop {
            if tape::state() == tape::State::Departed {
                return Turn::Departed;
            }
            if host::signal_arrived() {
                self.forward_host_signals();
            }
            if self.is_stalled() {
                self.resume_stalled_call();
                if self.is_stalled() {
                    return Turn::Pause;
                }
            }
            self.ring_alarms();
            if let Some(tid) = self.scheduler.ending.pop_front() {
                self.enter(tid);
                if let Life::Ending(status) = self.process().life {
                    return Turn::Ending(status);
                }
            }
            if let Some(tid) = self.pick() {
                self.enter(tid);
                self.return_to_guest();
                if let Some(turn) = self.begin_turn() {
                    return turn;
                }
            } else if let Some(turn) = self.idle() {
                return turn;
            }
        }
    }

    /// The current thread's turn, if it can have one.
    fn begin_turn(&mut self) -> Option<Turn> {
        if let Some(info) = self.held_signal() {
            self.scheduler.interlude = Some(Interlude::Delivery);
            return Some(Turn::Signal(info.signal()));
        }
        if !self.can_run() {
            return None;
        }
        if let Some(delay) = self.clock.delay() {
            host::sleep(&mut [], Some(self.until_pause().map_or(delay, |pause| pause.min(delay))));
            return Some(Turn::Pause);
        }
        let until_alarm = self.clock.next_alarm().map_or(u64::MAX, |at| at.saturating_sub(self.clock.now()));
        self.scheduler.budget = self.scheduler.slice_left.min(until_alarm).max(1);
        Some(Turn::Run { budget: self.scheduler.budget })
    }

    /// Takes the result of a [`Turn::Run`].
    pub fn stopped(&mut self, instructions: u64, stop: Stop) {
        self.complete_kept_instant();
        let instructions = std::mem::take(&mut self.scheduler.ran_before) + instructions;
        if tape::is_on() && !self.end_turn_on_tape(instructions, &stop) {
            return;
        }
        self.scheduler.slice_left = self.scheduler.slice_left.saturating_sub(instructions);
        let price = if matches!(stop, Stop::Syscall) { SYSCALL_PRICE } else { 0 };
        self.spend(instructions + price);
        match stop {
            Stop::OutOfBudget => {}
            Stop::Fault(fault) => self.raise_fault(fault),
            Stop::Syscall => {
                self.open_call();
                self.attempt_call();
                self.inputs.is_for_runtime = false;
            }
        }
        // A syscall or the profiler's allocator may have touched the pages.
        if self.memory.is_over_limit() && self.tasks.contains_key(&self.current) {
            self.send_to_thread(self.current, SigInfo::new(Signal::KILL, SigInfo::KERNEL));
        }
    }

    /// Gives the running thread a whole time slice from now.
    pub fn renew_slice(&mut self) {
        self.scheduler.slice_left = self.config.time_slice;
    }

    /// The context switches of the whole machine so far.
    pub fn context_switches(&self) -> u64 {
        self.scheduler.switches
    }

    /// Every thread, in order of creation.
    pub fn threads(&self) -> Vec<Pid> {
        self.tasks.keys().copied().collect()
    }

    /// Makes a thread current, to run it or to look at it.
    pub fn enter(&mut self, tid: Pid) {
        self.current = tid;
        self.scheduler.activity += 1;
        self.memory.switch_to(self.process().space);
    }

    /// The name of the syscall that the current thread is in.
    pub fn current_call_name(&self) -> Option<&'static str> {
        table::name(self.task().call.as_ref()?.number)
    }

    /// The task that holds the time slice, which changes if the slice is over.
    fn pick(&mut self) -> Option<Pid> {
        if self.scheduler.running.is_none() || self.scheduler.slice_left == 0 {
            if self.scheduler.checks_cpu_limits {
                self.enforce_cpu_limit();
            }
            self.check_conditions();
            self.start_next_slice();
        }
        self.scheduler.running
    }

    /// Wakes the parked tasks whose conditions hold. The host is asked only now and then.
    fn check_conditions(&mut self) {
        let mut probe = Probe::new(self.current);
        self.wake_satisfied(&mut probe);
        self.scheduler.rotations += 1;
        if self.scheduler.rotations >= HOST_POLL_INTERVAL {
            self.scheduler.rotations = 0;
            if probe.involves_host() && probe.ask_host(Some(Duration::ZERO)) {
                self.wake_satisfied(&mut probe);
            }
        }
    }

    fn start_next_slice(&mut self) {
        let scheduler = &mut self.scheduler;
        if let Some(previous) = scheduler.running.take() {
            if !scheduler.queue.is_empty()
                && let Some(task) = self.tasks.get_mut(&previous)
            {
                task.switches.involuntary += 1;
                scheduler.switches += 1;
            }
            scheduler.queue.push_back(previous);
        }
        while let Some(tid) = scheduler.queue.pop_front() {
            if self.tasks.contains_key(&tid) {
                scheduler.running = Some(tid);
                break;
            }
        }
        if std::mem::take(&mut scheduler.is_resuming_wait) && scheduler.running.is_none() {
            return;
        }
        scheduler.slices += 1;
        scheduler.slice_left = slice_length(&self.config, scheduler.slices);
    }

    /// Finishes the current task's call and delivers its signals.
    fn return_to_guest(&mut self) {
        if matches!(self.process().life, Life::Stopped) {
            self.park(Wait::for_signal());
        } else if self.task().call.is_some() {
            self.attempt_call();
        }
        if self.holds_slice() && !self.is_stalled() {
            self.deliver_signals();
        }
    }

    fn holds_slice(&self) -> bool {
        self.scheduler.running == Some(self.current)
    }

    fn can_run(&self) -> bool {
        self.holds_slice() && self.task().call.is_none() && !matches!(self.process().life, Life::Stopped)
    }

    /// Does what the `syscall` instruction does, and takes the call's number and arguments.
    fn open_call(&mut self) {
        let task = self.task_mut();
        let regs = &mut task.context.regs;
        regs.rcx = regs.rip;
        regs.r11 = task.context.rflags;
        let arguments = [regs.rdi, regs.rsi, regs.rdx, regs.r10, regs.r8, regs.r9];
        task.call = Some(OpenSyscall { number: regs.rax, arguments, ..OpenSyscall::default() });
    }

    /// Tries the current task's open call once. It returns, or the task is parked, or a signal is due.
    pub(super) fn attempt_call(&mut self) {
        let attempt = table::dispatch(self);
        if self.is_stalled() {
            return;
        }
        let result = match attempt {
            Ok(value) => value,
            Err(Halt::Failed(errno)) => errno.as_result(),
            Err(Halt::Wait(wait)) => {
                self.call().restart = wait.restart;
                // With a signal waiting the call stays open, and delivery decides how it ends.
                let is_interrupted =
                    if wait.uninterruptible { self.has_fatal_signal() } else { self.has_signal() };
                if !is_interrupted {
                    self.park(wait);
                }
                return self.after_file_activity();
            }
        };
        // A thread that exited is gone, and an ending one keeps its registers for the backtrace.
        if let Some(task) = self.tasks.get_mut(&self.current)
            && task.call.take().is_some()
        {
            task.context.regs.rax = result;
            self.restore_mask();
        }
        self.after_file_activity();
    }

    /// Ends the current task's open call because a handler is about to run, which may have `asked` for a restart.
    pub(crate) fn interrupt_call(&mut self, asked: bool) {
        const SYSCALL_LENGTH: u64 = 2;
        let task = self.task_mut();
        let Some(call) = task.call.take() else { return };
        let restarts = match call.restart {
            Restart::Never => false,
            Restart::IfAsked => asked,
            Restart::Always => true,
        };
        let regs = &mut task.context.regs;
        if restarts {
            regs.rip = regs.rip.wrapping_sub(SYSCALL_LENGTH);
        } else {
            regs.rax = Errno::EINTR.as_result();
        }
    }

    fn park(&mut self, wait: Wait) {
        let tid = self.current;
        // A cleanup function at exit wants a lock that an ended thread still holds, so give the function up.
        if wait.futex.is_some() && matches!(self.process().life, Life::Ending(_)) {
            return self.resume_ending(tid);
        }
        self.scheduler.running = None;
        if wait.condition.is_some() {
            self.scheduler.polled.insert(tid);
        }
        if let Some(deadline) = wait.deadline {
            self.clock.set_alarm(deadline, Alarm::Wake(tid));
        }
        if let Some(futex) = wait.futex {
            self.futexes.enqueue(tid, futex);
        }
        self.scheduler.switches += 1;
        let task = self.task_mut();
        task.switches.voluntary += 1;
        task.wait = Some(wait);
    }

    /// Undoes `park`. Says whether the task was parked.
    pub(super) fn unpark(&mut self, tid: Pid) -> bool {
        let Some(wait) = self.tasks.get_mut(&tid).and_then(|task| task.wait.take()) else { return false };
        self.scheduler.polled.remove(&tid);
        if let Some(deadline) = wait.deadline {
            self.clock.cancel_alarm(deadline, Alarm::Wake(tid));
        }
        if let Some(futex) = wait.futex {
            self.futexes.dequeue(tid, futex);
        }
        true
    }

    /// Lets a parked task try its call again. That is always safe, since the call checks afresh.
    pub(crate) fn wake(&mut self, tid: Pid) {
        if self.unpark(tid) {
            self.scheduler.enqueue(tid);
            self.scheduler.deadlock_reported = false;
            let task = &self.tasks[&tid];
            if !task.call.as_ref().is_some_and(|call| call.woken) {
                let space = self.processes[&task.process].space;
                self.report(Event::ThreadWoken { space, thread: tid, waker: None });
            }
        }
    }

    fn wake_satisfied(&mut self, probe: &mut Probe) {
        self.watch_files(probe);
        let mut satisfied = Vec::new();
        for &tid in &self.scheduler.polled {
            probe.task = tid;
            if let Some(Wait { condition: Some(holds), .. }) = &self.tasks[&tid].wait
                && holds(self, probe)
            {
                satisfied.push(tid);
            }
        }
        for tid in satisfied {
            self.wake(tid);
        }
    }
}
