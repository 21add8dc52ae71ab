//! Virtual time. It passes as instructions run, and jumps when every task sleeps.

pub mod calls;
pub mod timers;

use std::collections::BTreeSet;
use std::time::{Instant, SystemTime};

pub use calls::Usage;
pub use timers::Timers;

use crate::Kernel;
use crate::abi::{Errno, Nanos, Pid};

pub const SECOND: Nanos = 1_000_000_000;
/// 2036-01-01 UTC: late enough that existing files lie in the past.
const START_DATE: Nanos = 2_082_758_400 * SECOND;
/// Programs take a monotonic time of zero for "never".
const UPTIME_AT_START: Nanos = 1000 * SECOND;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Alarm {
    Wake(Pid),
    Timer(Pid, timers::TimerId),
}

/// An *instant* is a time since boot, and a *date* a time since 1970.
pub struct Clock {
    now: Nanos,
    start_date: Nanos,
    /// When the run began, if the clock is to keep up with the host's.
    real_start: Option<Instant>,
    alarms: BTreeSet<(Nanos, Alarm)>,
}

impl Clock {
    pub fn new(follows_host: bool) -> Self {
        let real_date = SystemTime::UNIX_EPOCH
            .elapsed()
            .ok()
            .filter(|_| follows_host)
            .map(|date| date.as_nanos() as Nanos);
        let start_date = real_date.unwrap_or(START_DATE).max(UPTIME_AT_START);
        Self {
            now: UPTIME_AT_START,
            start_date,
            real_start: follows_host.then(Instant::now),
            alarms: BTreeSet::new(),
        }
    }

    pub fn start_date(&self) -> Nanos {
        self.start_date
    }

    pub fn now(&self) -> Nanos {
        self.now
    }

    pub fn date(&self) -> Nanos {
        self.now.saturating_add(self.start_date - UPTIME_AT_START)
    }

    pub fn instant_of(&self, date: Nanos) -> Nanos {
        date.saturating_sub(self.start_date - UPTIME_AT_START)
    }

    pub fn advance(&mut self, time: Nanos) {
        let real = self.real_start.map_or(0, |start| UPTIME_AT_START + start.elapsed().as_nanos() as Nanos);
        self.now = self.now.saturating_add(time).max(real);
    }

    pub fn set_alarm(&mut self, instant: Nanos, alarm: Alarm) {
        self.alarms.insert((instant, alarm));
    }

    pub fn cancel_alarm(&mut self, instant: Nanos, alarm: Alarm) {
        self.alarms.remove(&(instant, alarm));
    }

    pub fn next_alarm(&self) -> Option<Nanos> {
        self.alarms.first().map(|alarm| alarm.0)
    }
}

/// The clock that a `clockid_t` names.
#[derive(Clone, Copy, PartialEq)]
pub enum ClockKind {
    Date,
    Monotonic,
    ProcessTime(Pid),
    ThreadTime(Pid),
}

impl Kernel {
    /// Charges running time to the current thread.
    pub(crate) fn spend(&mut self, time: Nanos) {
        self.clock.advance(time);
        self.task_mut().cpu_time += time;
        self.process_mut().cpu_time += time;
        self.check_cpu_timers();
    }

    pub(crate) fn ring_alarms(&mut self) {
        while self.has_passed(self.clock.next_alarm()) {
            match self.clock.alarms.pop_first() {
                Some((_, Alarm::Wake(tid))) => self.wake(tid),
                Some((_, Alarm::Timer(pid, id))) => self.expire_timer(pid, id),
                None => {}
            }
        }
    }

    pub(crate) fn clock_kind(&mut self, id: i32) -> Result<ClockKind, Errno> {
        const OF_THREAD: i32 = 4;
        // A negative id holds an inverted pid, with three bits of flags below it.
        let owner = Pid(!(id >> 3));
        match id {
            0 | 5 | 8 | 11 => Ok(ClockKind::Date),
            1 | 4 | 6 | 7 | 9 => Ok(ClockKind::Monotonic),
            2 => Ok(ClockKind::ProcessTime(self.task().process)),
            3 => Ok(ClockKind::ThreadTime(self.current)),
            0.. => Err(Errno::EINVAL),
            _ if id & OF_THREAD == 0 => self
                .process_or_self(owner)
                .map(|process| ClockKind::ProcessTime(process.pid))
                .or(Err(Errno::EINVAL)),
            _ if owner == Pid(0) => Ok(ClockKind::ThreadTime(self.current)),
            _ => self.tasks.get(&owner).map(|_| ClockKind::ThreadTime(owner)).ok_or(Errno::EINVAL),
        }
    }

    pub(crate) fn read_clock(&self, kind: ClockKind) -> Nanos {
        match kind {
            ClockKind::Date => self.clock.date(),
            ClockKind::Monotonic => self.clock.now(),
            ClockKind::ProcessTime(pid) => self.processes.get(&pid).map_or(0, |process| process.cpu_time),
            ClockKind::ThreadTime(tid) => self.tasks.get(&tid).map_or(0, |task| task.cpu_time),
        }
    }
}
