//! Timers that send signals: `alarm`, `setitimer` and `timer_create`. The clock's alarms expire them,
//! and `timerfd` borrows their [`Schedule`].

use std::collections::BTreeMap;

use super::{Alarm, ClockKind, SECOND, TIMER_ABSTIME};
use crate::abi::{Errno, Nanos, Pid, Ptr, SigInfo, Signal, Timespec, Timeval, guest_struct};
use crate::tasks::Resource;
use crate::{Kernel, Sys};

const ITIMER_REAL: u32 = 0;
const ITIMER_VIRTUAL: u32 = 1;
const ITIMER_PROF: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimerId {
    /// One of `setitimer`'s three, which survive `execve`.
    Interval(u32),
    /// One from `timer_create`.
    Created(i32),
}

/// When a timer fires, on its own clock.
#[derive(Clone, Copy, Default)]
pub struct Schedule {
    pub expires: Option<Nanos>,
    interval: Nanos,
}

/// A timer's interval, then the time until it fires: `itimerspec`.
pub type Setting = [Timespec; 2];

impl Schedule {
    /// `to_expiry` turns the setting's time into a reading of the timer's clock. A time of zero disarms it.
    pub fn new([interval, time]: Setting, to_expiry: impl FnOnce(Nanos) -> Nanos) -> Result<Self, Errno> {
        let time = time.to_nanos()?;
        let expires = (time > 0).then(|| to_expiry(time));
        Ok(Self { expires, interval: interval.to_nanos()? })
    }

    /// The interval and the time left. An armed timer never shows zero.
    pub fn remaining(self, now: Nanos) -> [Nanos; 2] {
        [self.interval, self.expires.map_or(0, |expires| expires.saturating_sub(now).max(1))]
    }

    /// Moves past `now`, and says how often the timer fired on the way.
    pub fn catch_up(&mut self, now: Nanos) -> u64 {
        let Some(expires) = self.expires else { return 0 };
        if expires > now {
            return 0;
        }
        let count = 1 + (now - expires).checked_div(self.interval).unwrap_or(0);
        self.expires = (self.interval > 0).then(|| expires.saturating_add(count * self.interval));
        count
    }
}

struct Timer {
    clock: ClockKind,
    schedule: Schedule,
    signal: Option<SigInfo>,
    /// `None` sends to the process.
    thread: Option<Pid>,
    /// Expirations since its signal was last taken.
    unseen: u64,
    /// The overrun that was reported with that signal.
    overrun: u32,
}

impl Timer {
    fn new(clock: ClockKind, signal: Option<SigInfo>, thread: Option<Pid>) -> Self {
        Self { clock, schedule: Schedule::default(), signal, thread, unseen: 0, overrun: 0 }
    }

    /// Dates are kept as instants, so that the alarms can hold them.
    fn base_clock(&self) -> ClockKind {
        if self.clock == ClockKind::Date { ClockKind::Monotonic } else { self.clock }
    }

    /// When the clock must ring for it. A timer on CPU time is checked as that is spent instead.
    fn alarm_time(&self) -> Option<Nanos> {
        if self.base_clock() == ClockKind::Monotonic { self.schedule.expires } else { None }
    }

    fn awaits_cpu_time(&self) -> bool {
        self.schedule.expires.is_some() && self.alarm_time().is_none()
    }

    /// Moves past `now`, and returns the signal that is due, if there is one.
    fn expire(&mut self, now: Nanos) -> Option<DueSignal> {
        let count = self.schedule.catch_up(now);
        if count == 0 {
            return None;
        }
        let was_sent = self.unseen > 0;
        self.unseen += count;
        Some(DueSignal { info: self.signal?, thread: self.thread, was_sent })
    }
}

struct DueSignal {
    info: SigInfo,
    thread: Option<Pid>,
    /// Whether the timer has sent a signal that nobody has taken.
    was_sent: bool,
}

/// One process's timers.
#[derive(Default)]
pub struct Timers {
    by_id: BTreeMap<TimerId, Timer>,
    next_id: i32,
}

impl Kernel {
    /// Changes a timer, keeping the clock's alarm for it in step.
    fn update_timer<T>(
        &mut self,
        pid: Pid,
        id: TimerId,
        change: impl FnOnce(&mut Timer, Nanos) -> T,
    ) -> Result<T, Errno> {
        let clock = self.processes[&pid].timers.by_id.get(&id).ok_or(Errno::EINVAL)?.base_clock();
        let now = self.read_clock(clock);
        let timer = self.process_with(pid).timers.by_id.get_mut(&id).ok_or(Errno::EINVAL)?;
        let old_alarm = timer.alarm_time();
        let result = change(timer, now);
        let new_alarm = timer.alarm_time();
        if let Some(time) = old_alarm {
            self.clock.cancel_alarm(time, Alarm::Timer(pid, id));
        }
        if let Some(time) = new_alarm {
            self.clock.set_alarm(time, Alarm::Timer(pid, id));
        }
        Ok(result)
    }

    pub(super) fn expire_timer(&mut self, pid: Pid, id: TimerId) {
        let Ok(Some(due)) = self.update_timer(pid, id, Timer::expire) else { return };
        let pending = match due.thread {
            Some(tid) if self.tasks.contains_key(&tid) => self.pending_for(tid),
            _ => self.processes[&pid].signals.pending.set,
        };
        // A timer has at most one signal pending; further expirations are its overrun.
        if due.was_sent && pending.contains(due.info.signal()) {
            return;
        }
        match due.thread {
            Some(tid) => self.send_to_thread(tid, due.info),
            None => self.send_to_process(pid, due.info),
        }
    }

    pub(super) fn check_cpu_timers(&mut self) {
        let process = self.process();
        let pid = process.pid;
        let armed = process.timers.by_id.iter().filter(|(_, timer)| timer.awaits_cpu_time());
        let armed: Vec<TimerId> = armed.map(|(&id, _)| id).collect();
        for id in armed {
            self.expire_timer(pid, id);
        }
    }

    /// Fills in the overrun, if a timer sent this signal.
    pub(crate) fn on_timer_signal_taken(&mut self, info: SigInfo) -> SigInfo {
        if info.code != SigInfo::TIMER {
            return info;
        }
        // The first field holds `si_timerid`, and `si_overrun` above it.
        let id = info.fields[0] as u32;
        let timers = &mut self.process_mut().timers;
        let Some(timer) = timers.by_id.get_mut(&TimerId::Created(id as i32)) else { return info };
        timer.overrun = timer.unseen.saturating_sub(1).min(i32::MAX as u64) as u32;
        timer.unseen = 0;
        info.with(0, u64::from(timer.overrun) << 32 | u64::from(id))
    }

    fn delete_timer(&mut self, pid: Pid, id: TimerId) -> Result<(), Errno> {
        self.update_timer(pid, id, |timer, _| timer.schedule = Schedule::default())?;
        self.process_with(pid).timers.by_id.remove(&id);
        Ok(())
    }

    pub(crate) fn delete_timers(&mut self, pid: Pid, interval_timers_too: bool) {
        for id in self.processes[&pid].timers.by_id.keys().copied().collect::<Vec<_>>() {
            if interval_timers_too || matches!(id, TimerId::Created(_)) {
                let _ = self.delete_timer(pid, id);
            }
        }
    }

    /// Returns the timer's old setting, and gives it the new one if there is one.
    fn exchange_timer(
        &mut self,
        id: TimerId,
        new: Option<Setting>,
        is_absolute: bool,
    ) -> Result<[Nanos; 2], Errno> {
        let boot_date = self.clock.boot_date();
        self.update_timer(self.task().process, id, |timer, now| {
            let old = timer.schedule.remaining(now);
            if let Some(new) = new {
                timer.schedule = Schedule::new(new, |time| match timer.clock {
                    _ if !is_absolute => now.saturating_add(time),
                    ClockKind::Date => time.saturating_sub(boot_date),
                    _ => time,
                })?;
            }
            Ok(old)
        })?
    }

    fn exchange_interval_timer(&mut self, which: u32, new: Option<Setting>) -> Result<[Nanos; 2], Errno> {
        let cpu_time = ClockKind::ProcessTime(self.task().process);
        let (clock, signal) = match which {
            ITIMER_REAL => (ClockKind::Monotonic, Signal::ALRM),
            ITIMER_VIRTUAL => (cpu_time, Signal::VTALRM),
            ITIMER_PROF => (cpu_time, Signal::PROF),
            _ => return Err(Errno::EINVAL),
        };
        let timer = Timer::new(clock, Some(SigInfo::new(signal, SigInfo::KERNEL)), None);
        self.process_mut().timers.by_id.entry(TimerId::Interval(which)).or_insert(timer);
        self.exchange_timer(TimerId::Interval(which), new, false)
    }
}

/// Rounds up to microseconds, so that an armed timer does not show zero.
fn as_timevals(times: [Nanos; 2]) -> [Timeval; 2] {
    times.map(|time| time.next_multiple_of(1000).into())
}

pub fn alarm(k: &mut Kernel, seconds: u32) -> Sys<u64> {
    let once = [Timespec::default(), Timespec::from(u64::from(seconds) * SECOND)];
    let [_, left] = k.exchange_interval_timer(ITIMER_REAL, Some(once))?;
    let rounded = (left + SECOND / 2) / SECOND;
    // Zero would say that no alarm was set.
    Ok(if left > 0 { rounded.max(1) } else { 0 })
}

pub fn getitimer(k: &mut Kernel, which: u32, out: Ptr<[Timeval; 2]>) -> Sys<()> {
    let setting = k.exchange_interval_timer(which, None)?;
    Ok(k.memory.write(out, as_timevals(setting))?)
}

pub fn setitimer(k: &mut Kernel, which: u32, new: Ptr<[Timeval; 2]>, old: Ptr<[Timeval; 2]>) -> Sys<()> {
    let new = k.memory.read_optional(new)?.unwrap_or_default();
    let setting = k.exchange_interval_timer(which, Some(new.map(Timespec::from)))?;
    Ok(k.memory.write_optional(old, as_timevals(setting))?)
}

guest_struct! {
    /// The start of `sigevent`.
    pub struct Notification {
        value: u64,
        signal: i32,
        method: i32,
        thread: i32,
        padding: i32,
    }
}

pub fn timer_create(k: &mut Kernel, clock: i32, notification: Ptr<Notification>, out: Ptr<i32>) -> Sys<()> {
    const SIGEV_SIGNAL: i32 = 0;
    const SIGEV_NONE: i32 = 1;
    const SIGEV_THREAD_ID: i32 = 4;
    let clock = k.timer_clock_kind(clock)?;
    let id = k.process().timers.next_id;
    if k.process().timers.by_id.len() as u64 >= k.limit(Resource::PENDING_SIGNALS) {
        return Err(Errno::EAGAIN.into());
    }
    let default = Notification { value: id as u64, signal: Signal::ALRM.number(), ..Notification::default() };
    let how = k.memory.read_optional(notification)?.unwrap_or(default);
    let info = Signal::new(how.signal)
        .map(|signal| SigInfo::new(signal, SigInfo::TIMER).with(0, id as u64).with(1, how.value));
    let timer = match how.method {
        SIGEV_SIGNAL => Timer::new(clock, Some(info?), None),
        SIGEV_NONE => Timer::new(clock, None, None),
        SIGEV_THREAD_ID if k.process().threads.contains(&Pid(how.thread)) => {
            Timer::new(clock, Some(info?), Some(Pid(how.thread)))
        }
        _ => return Err(Errno::EINVAL.into()),
    };
    k.memory.write(out, id)?;
    let timers = &mut k.process_mut().timers;
    timers.by_id.insert(TimerId::Created(id), timer);
    timers.next_id = id.wrapping_add(1) & i32::MAX;
    Ok(())
}

pub fn timer_settime(k: &mut Kernel, id: i32, flags: u32, new: Ptr<Setting>, old: Ptr<Setting>) -> Sys<()> {
    let new = k.memory.read(new)?;
    let setting = k.exchange_timer(TimerId::Created(id), Some(new), flags & TIMER_ABSTIME != 0)?;
    Ok(k.memory.write_optional(old, setting.map(Timespec::from))?)
}

pub fn timer_gettime(k: &mut Kernel, id: i32, out: Ptr<Setting>) -> Sys<()> {
    let setting = k.exchange_timer(TimerId::Created(id), None, false)?;
    Ok(k.memory.write(out, setting.map(Timespec::from))?)
}

pub fn timer_getoverrun(k: &mut Kernel, id: i32) -> Sys<u32> {
    Ok(k.process().timers.by_id.get(&TimerId::Created(id)).ok_or(Errno::EINVAL)?.overrun)
}

pub fn timer_delete(k: &mut Kernel, id: i32) -> Sys<()> {
    Ok(k.delete_timer(k.task().process, TimerId::Created(id))?)
}
