//! Virtual time. It passes as instructions run, and jumps when every task sleeps.
//!
//! The scheduler moves the [`Clock`] and rings its alarms. Every call with a timeout reads it.

pub mod calls;
pub mod timers;

use std::collections::BTreeSet;
use std::time::{Instant, SystemTime};

pub use timers::Timers;

use crate::Kernel;
use crate::abi::{Errno, Nanos, Pid};

pub const SECOND: Nanos = 1_000_000_000;
/// 2036-01-01 UTC: late enough that existing files lie in the past.
const START_DATE: Nanos = 2_082_758_400 * SECOND;
/// Programs take a monotonic time of zero for "never".
const UPTIME_AT_START: Nanos = 1000 * SECOND;

const CLOCK_REALTIME: i32 = 0;
const CLOCK_MONOTONIC: i32 = 1;
const CLOCK_PROCESS_CPUTIME_ID: i32 = 2;
const CLOCK_THREAD_CPUTIME_ID: i32 = 3;
const CLOCK_MONOTONIC_RAW: i32 = 4;
const CLOCK_REALTIME_COARSE: i32 = 5;
const CLOCK_MONOTONIC_COARSE: i32 = 6;
const CLOCK_BOOTTIME: i32 = 7;
const CLOCK_REALTIME_ALARM: i32 = 8;
const CLOCK_BOOTTIME_ALARM: i32 = 9;
const CLOCK_TAI: i32 = 11;
/// The flag that makes a time a reading of the clock, rather than a duration.
const TIMER_ABSTIME: u32 = 1;

/// What is to happen at some instant.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Alarm {
    /// This thread's wait ends.
    Wake(Pid),
    /// One of this process's timers expires.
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
        let start_date = match SystemTime::UNIX_EPOCH.elapsed() {
            Ok(date) if follows_host => (date.as_nanos() as Nanos).max(UPTIME_AT_START),
            _ => START_DATE,
        };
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
        self.now = self.now.saturating_add(time);
        if let Some(start) = self.real_start {
            self.now = self.now.max(UPTIME_AT_START + start.elapsed().as_nanos() as Nanos);
        }
    }

    pub fn set_alarm(&mut self, instant: Nanos, alarm: Alarm) {
        self.alarms.insert((instant, alarm));
    }

    pub fn cancel_alarm(&mut self, instant: Nanos, alarm: Alarm) {
        self.alarms.remove(&(instant, alarm));
    }

    pub fn next_alarm(&self) -> Option<Nanos> {
        self.alarms.first().map(|&(instant, _)| instant)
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
        match id {
            CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_REALTIME_ALARM | CLOCK_TAI => Ok(ClockKind::Date),
            CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE => Ok(ClockKind::Monotonic),
            CLOCK_BOOTTIME | CLOCK_BOOTTIME_ALARM => Ok(ClockKind::Monotonic),
            CLOCK_PROCESS_CPUTIME_ID => Ok(ClockKind::ProcessTime(self.task().process)),
            CLOCK_THREAD_CPUTIME_ID => Ok(ClockKind::ThreadTime(self.current)),
            ..0 => self.cpu_clock_kind(id),
            _ => Err(Errno::EINVAL),
        }
    }

    /// The same, for a timer or a sleep. Not every clock can have those.
    pub(crate) fn timer_clock_kind(&mut self, id: i32) -> Result<ClockKind, Errno> {
        let is_root = self.process().inherited.credentials.user.effective == 0;
        match id {
            CLOCK_MONOTONIC_RAW | CLOCK_REALTIME_COARSE | CLOCK_MONOTONIC_COARSE => Err(Errno::EOPNOTSUPP),
            // These would wake a suspended machine, which takes `CAP_WAKE_ALARM`.
            CLOCK_REALTIME_ALARM | CLOCK_BOOTTIME_ALARM if !is_root => Err(Errno::EPERM),
            _ => self.clock_kind(id),
        }
    }

    /// Decodes an id from `clock_getcpuclockid`, which holds an inverted pid above three bits of flags.
    fn cpu_clock_kind(&mut self, id: i32) -> Result<ClockKind, Errno> {
        const CPUCLOCK_PERTHREAD_MASK: i32 = 4;
        let owner = Pid(!(id >> 3));
        if id & CPUCLOCK_PERTHREAD_MASK == 0 {
            let process = self.process_or_self(owner).or(Err(Errno::EINVAL))?;
            Ok(ClockKind::ProcessTime(process.pid))
        } else if owner == Pid(0) {
            Ok(ClockKind::ThreadTime(self.current))
        } else if self.tasks.contains_key(&owner) {
            Ok(ClockKind::ThreadTime(owner))
        } else {
            Err(Errno::EINVAL)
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
