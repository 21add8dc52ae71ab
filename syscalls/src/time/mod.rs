//! The guest's time. It passes as instructions run, and moves on to the next alarm when every task sleeps.
//!
//! The scheduler moves the [`Clock`] and rings its alarms. Every call with a timeout reads it.

pub mod calls;
mod pace;
pub mod timers;

use std::collections::BTreeSet;
use std::time::Duration;

use pace::RealPace;
pub use timers::Timers;

use crate::abi::{Errno, Nanos, Pid};
use crate::random::RandomSource;
use crate::{Kernel, host};

pub const SECOND: Nanos = 1_000_000_000;
/// 2036-01-01 UTC: late enough that existing files lie in the past.
const PINNED_DATE: Nanos = 2_082_758_400 * SECOND;
/// Programs take a monotonic time of zero for "never".
const UPTIME_AT_START: Nanos = 1000 * SECOND;

pub const CLOCK_REALTIME: i32 = 0;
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

/// `--clock`.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum ClockChoice {
    /// The date is real and sleeps wait. Until the run talks to the outside, instructions move the clock.
    #[default]
    Real,
    /// The date is pinned, and sleeps take no time.
    Virtual,
    /// It is the host's clock from the start.
    Host,
}

/// An *instant* is a time since boot, and a *date* a time since 1970.
pub struct Clock {
    now: Nanos,
    start_date: Nanos,
    /// How far the date has been stepped forward, in all.
    stepped: Nanos,
    /// A virtual clock has none.
    pace: Option<RealPace>,
    alarms: BTreeSet<(Nanos, Alarm)>,
}

impl Clock {
    pub fn new(choice: ClockChoice) -> Self {
        let (start_date, pace) = match choice {
            ClockChoice::Virtual => (PINNED_DATE, None),
            _ => (host::date().max(UPTIME_AT_START), Some(RealPace::new(choice == ClockChoice::Host))),
        };
        Self { now: UPTIME_AT_START, start_date, stepped: 0, pace, alarms: BTreeSet::new() }
    }

    pub fn is_virtual(&self) -> bool {
        self.pace.is_none()
    }

    /// Makes it show the host's time from now on, unless it is virtual.
    pub fn follow_host(&mut self) {
        if let Some(pace) = &mut self.pace {
            pace.follows = true;
        }
    }

    /// Call this when the guest learns the time, or an alarm tells it.
    fn note_reading(&mut self) {
        if let Some(pace) = &mut self.pace {
            pace.note_reading();
        }
    }

    /// Steps a date that lags forward to the real one. Instants stay as they are, so alarms keep their order.
    fn catch_up_date(&mut self) {
        if let Some(pace) = &self.pace {
            self.stepped += pace.stopwatch.read().saturating_sub(self.date() - self.start_date);
        }
    }

    /// How long no guest may run, because one has seen a time that is too far ahead of the real one.
    pub fn delay(&mut self) -> Option<Duration> {
        let elapsed = self.date() - self.start_date;
        self.pace.as_mut()?.delay(elapsed)
    }

    pub fn start_date(&self) -> Nanos {
        self.start_date
    }

    pub fn now(&self) -> Nanos {
        self.now
    }

    pub fn boot_date(&self) -> Nanos {
        self.start_date + self.stepped - UPTIME_AT_START
    }

    pub fn date(&self) -> Nanos {
        self.now.saturating_add(self.boot_date())
    }

    pub fn instant_of(&self, date: Nanos) -> Nanos {
        date.saturating_sub(self.boot_date())
    }

    /// Lets `time` pass. A clock that follows the host's takes `estimate` for a guess at how much really has.
    fn move_on(&mut self, time: Nanos, estimate: Nanos) {
        self.now = match &mut self.pace {
            Some(pace) if pace.follows => {
                let estimate = (self.now + self.stepped - UPTIME_AT_START).saturating_add(estimate);
                // It always moves, since each syscall's changes are known by their date.
                (self.now + 1).max(UPTIME_AT_START + pace.stopwatch.read_near(estimate) - self.stepped)
            }
            _ => self.now.saturating_add(time),
        };
    }

    /// Call this after a wait.
    pub fn advance(&mut self, time: Nanos) {
        self.move_on(time, time);
    }

    fn advance_by_work(&mut self, time: Nanos) {
        /// We run no more instructions than this in a nanosecond, so the estimate is never ahead.
        const TOP_SPEED: u64 = 4;
        self.move_on(time, time / TOP_SPEED);
    }

    /// How far a clock that follows the host's is behind that. Use it only for how long to wait.
    pub fn lag(&self) -> Nanos {
        let following = self.pace.as_ref().filter(|pace| pace.follows);
        following.map_or(0, |pace| pace.stopwatch.unrecorded().saturating_sub(self.date() - self.start_date))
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
    /// Gives a pinned run the random bytes that it began with, and the time of so many `seconds` after its start. What it
    /// does next is then the same, whatever it has done so far. Time may go back, so the other processes should be waiting.
    pub fn pin_again(&mut self, seconds: u64) {
        if !self.clock.is_virtual() {
            return;
        }
        self.random = RandomSource::new(self.config.seed);
        self.clock.now = UPTIME_AT_START + seconds * SECOND;
        self.renew_slice();
    }

    /// Charges running time to the current thread.
    pub(crate) fn spend(&mut self, time: Nanos) {
        self.clock.advance_by_work(time);
        self.task_mut().cpu_time += time;
        self.process_mut().cpu_time += time;
        self.check_cpu_timers();
    }

    pub(crate) fn ring_alarms(&mut self) {
        while self.has_passed(self.clock.next_alarm()) {
            self.clock.note_reading();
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

    /// Reads a clock for the guest to see.
    pub(crate) fn show_clock(&mut self, kind: ClockKind) -> Nanos {
        if kind == ClockKind::Date && !self.inputs.is_for_runtime {
            self.prepare_date_for_program();
        }
        if matches!(kind, ClockKind::Date | ClockKind::Monotonic) {
            self.clock.note_reading();
        }
        self.read_clock(kind)
    }

    /// Keeps a real date in order with the times of files: after those that the guest knows, and before any to come.
    fn prepare_date_for_program(&mut self) {
        let Some(pace) = &mut self.clock.pace else { return };
        pace.note_date_taken();
        self.note_date_taken();
        if self.knows_file_time_after(self.clock.date()) {
            self.clock.catch_up_date();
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
