//! What the scheduler does when no task can run. This is the only place that waits for the host.

use std::time::{Duration, Instant};

use super::{Interlude, Turn};
use crate::abi::{Nanos, Signal};
use crate::host::tape;
use crate::tasks::{ExitStatus, FIRST_PID, Life, Probe, Wait};
use crate::{Kernel, host};

/// How often to look at the futexes that host processes may release.
const MEMORY_POLL_INTERVAL: Nanos = 1_000_000;
/// After this many clock jumps with hardly any work between them, a guest is idling, not finishing.
const IDLE_JUMPS: u32 = 1000;
const HARDLY_ANY_WORK: Nanos = 200_000;

/// A wait for the host. It may be put aside for a save or a client, of which the guest and the tape learn nothing.
pub(super) struct OutsideWait {
    probe: Probe,
    /// The time from its start until the guest's next deadline.
    timeout: Option<Nanos>,
    pub waited: Nanos,
    /// It only lets time pass.
    is_jump: bool,
    /// A debugger has changed something meanwhile.
    pub is_disturbed: bool,
}

impl Kernel {
    /// When no task can run, this moves the clock on, waits for the outside, or gives up.
    pub(super) fn idle(&mut self) -> Option<Turn> {
        if self.tasks.is_empty() {
            return Some(Turn::Finished(self.scheduler.first_status.unwrap_or(ExitStatus::Exited(0))));
        }
        // Choosing a task can kill a process, which then has its ending to come.
        if !self.scheduler.ending.is_empty() {
            return None;
        }
        let is_any_running = self.processes.values().any(|process| matches!(process.life, Life::Running));
        if !is_any_running && self.processes.contains_key(&FIRST_PID) {
            host::stop_self();
        }
        let mut probe = Probe::new(self.current);
        self.wake_satisfied(&mut probe);
        if !self.scheduler.queue.is_empty() {
            return None;
        }
        let deadline = self.clock.next_alarm().into_iter().chain(probe.deadline()).min();
        let outside = probe.involves_host() || probe.watches_memory || self.any_wait(|wait| wait.on_outside);
        let expects_signal = || probe.expects_signal || self.any_wait(|wait| wait.expects_signal);
        match deadline {
            Some(deadline) if !outside => self.jump_to(deadline),
            None if !outside && !self.scheduler.deadlock_reported && !expects_signal() => {
                self.scheduler.deadlock_reported = true;
                return Some(Turn::Deadlock { has_handlers: self.handles_signals_from_user() });
            }
            _ => self.wait_for_outside(probe, deadline, false),
        }
        (self.scheduler.interlude.is_some() || self.is_pause_due()).then_some(Turn::Pause)
    }

    /// The time that has passed in a wait which has been put aside. The clock gets it only when the wait is over.
    pub fn time_in_wait(&self) -> Nanos {
        if let Some(Interlude::Wait(wait)) = &self.scheduler.interlude { wait.waited } else { 0 }
    }

    /// Ends such a wait, since something has changed meanwhile.
    pub fn disturb_wait(&mut self) {
        if let Some(Interlude::Wait(wait)) = &mut self.scheduler.interlude {
            wait.is_disturbed = true;
        }
    }

    fn is_pause_due(&self) -> bool {
        self.scheduler.pause_at.is_some_and(|at| at <= Instant::now()) || host::fifo::has_knock()
    }

    fn any_wait(&self, test: fn(&Wait) -> bool) -> bool {
        self.tasks.values().filter_map(|task| task.wait.as_ref()).any(test)
    }

    /// Whether any process has a handler for one of the signals that users commonly send.
    fn handles_signals_from_user(&self) -> bool {
        const FROM_USER: [Signal; 5] = [Signal::HUP, Signal::INT, Signal::TERM, Signal::USR1, Signal::USR2];
        self.processes.values().any(|process| {
            FROM_USER.iter().any(|signal| process.signals.actions[signal.index()].is_handler())
        })
    }

    /// Moves the clock to `deadline`: at once if it is virtual, unless the guest is idling.
    fn jump_to(&mut self, deadline: Nanos) {
        let now = self.clock.now();
        let scheduler = &mut self.scheduler;
        let idling = now.abs_diff(scheduler.last_jump) < HARDLY_ANY_WORK;
        scheduler.jumps_in_a_row = if idling { scheduler.jumps_in_a_row.saturating_add(1) } else { 0 };
        if scheduler.jumps_in_a_row > IDLE_JUMPS || !self.clock.is_virtual() {
            self.wait_for_outside(Probe::new(self.current), Some(deadline), true);
        } else {
            self.clock.advance(deadline.saturating_sub(now));
            self.scheduler.last_jump = self.clock.now();
        }
    }

    pub(in crate::tasks) fn until_pause(&self) -> Option<Duration> {
        self.scheduler.pause_at.map(|at| at.saturating_duration_since(Instant::now()))
    }

    /// Lets the guest's time pass at the real rate, until `deadline` or until the host has news.
    fn wait_for_outside(&mut self, probe: Probe, deadline: Option<Nanos>, is_jump: bool) {
        let timeout = deadline.map(|deadline| deadline.saturating_sub(self.clock.now()));
        self.sit_out(OutsideWait { probe, timeout, waited: 0, is_jump, is_disturbed: false });
    }

    /// Goes on with a wait until it is over, or until it must be put aside.
    pub(super) fn sit_out(&mut self, mut wait: OutsideWait) {
        // The user may be about to type, and the status line would be in the way.
        host::status_line::clear();
        let until_look = wait.probe.watches_memory.then_some(MEMORY_POLL_INTERVAL);
        let length = wait.timeout.into_iter().chain(until_look).min();
        wait.waited = wait.waited.max(self.clock.lag());
        let left = length.map(|length| Duration::from_nanos(length.saturating_sub(wait.waited)));
        let began = Instant::now();
        let has_news =
            wait.is_disturbed || wait.probe.sleep(left.into_iter().chain(self.until_pause()).min());
        wait.waited += began.elapsed().as_nanos() as Nanos;
        let is_early = length.is_none_or(|length| wait.waited < length);
        if is_early && !has_news && self.is_pause_due() {
            self.scheduler.interlude = Some(Interlude::Wait(Box::new(wait)));
            return;
        }

        let is_ready = wait.probe.take_answers();
        let elapsed = tape::news("woken", || is_early.then_some(wait.waited)).or(length).unwrap_or(0);
        self.clock.advance(elapsed);
        self.scheduler.is_resuming_wait = wait.timeout.is_none_or(|timeout| elapsed < timeout);
        if wait.is_jump {
            self.scheduler.last_jump = self.clock.now();
        }
        if is_ready {
            self.wake_satisfied(&mut wait.probe);
        }
    }
}
