//! The handlers of the syscalls that read clocks and sleep.

use super::{CLOCK_MONOTONIC, ClockKind, SECOND, TIMER_ABSTIME};
use crate::abi::{Errno, Nanos, Ptr, Timespec, Timeval, guest_struct};
use crate::tasks::Wait;
use crate::{Kernel, Sys};

/// The unit of `times` and of /proc.
pub const TICK: Nanos = SECOND / 100;
/// A sleep as long as this, such as `sleep infinity`, means to wait for a signal and not to jump a century.
const FOREVER: Nanos = 10 * 365 * 86_400 * SECOND;

pub fn clock_gettime(k: &mut Kernel, clock: i32, out: Ptr<Timespec>) -> Sys<()> {
    let kind = k.clock_kind(clock)?;
    let time = k.show_clock(kind);
    Ok(k.memory.write(out, time.into())?)
}

pub fn clock_getres(k: &mut Kernel, clock: i32, out: Ptr<Timespec>) -> Sys<()> {
    k.clock_kind(clock)?;
    Ok(k.memory.write_optional(out, Timespec::from(1))?)
}

pub fn gettimeofday(k: &mut Kernel, out: Ptr<Timeval>, zone: Ptr<[i32; 2]>) -> Sys<()> {
    let date = k.show_clock(ClockKind::Date);
    k.memory.write_optional(out, date.into())?;
    Ok(k.memory.write_optional(zone, [0, 0])?)
}

pub fn time(k: &mut Kernel, out: Ptr<u64>) -> Sys<u64> {
    let seconds = k.show_clock(ClockKind::Date) / SECOND;
    k.memory.write_optional(out, seconds)?;
    Ok(seconds)
}

pub fn nanosleep(k: &mut Kernel, time: Ptr<Timespec>, remaining: Ptr<Timespec>) -> Sys<()> {
    clock_nanosleep(k, CLOCK_MONOTONIC, 0, time, remaining)
}

pub fn clock_nanosleep(
    k: &mut Kernel,
    clock: i32,
    flags: u32,
    time: Ptr<Timespec>,
    remaining: Ptr<Timespec>,
) -> Sys<()> {
    let kind = k.timer_clock_kind(clock)?;
    if !matches!(kind, ClockKind::Date | ClockKind::Monotonic) {
        return Err(k.unsupported("sleeping on a CPU-time clock", Errno::EINVAL).into());
    }
    let time = k.memory.read(time)?.to_nanos()?;
    let is_absolute = flags & TIMER_ABSTIME != 0;
    let duration = if is_absolute { time.saturating_sub(k.read_clock(kind)) } else { time };
    let now = k.clock.now();
    let deadline = k.deadline_after(Some(duration)).unwrap_or(now);
    if deadline <= now {
        return Ok(());
    }
    if k.has_signal() && !is_absolute {
        k.memory.write_optional(remaining, (deadline - now).into())?;
    }
    let wait = if duration < FOREVER { Wait::for_time(deadline) } else { Wait::for_signal() };
    Err(wait.into())
}

guest_struct! {
    /// `tms`, in ticks.
    pub struct ProcessTimes {
        user: u64,
        system: u64,
        children_user: u64,
        children_system: u64,
    }
}

pub fn times(k: &mut Kernel, out: Ptr<ProcessTimes>) -> Sys<u64> {
    let process = k.process();
    let times = ProcessTimes {
        user: process.cpu_time / TICK,
        children_user: process.children_usage.cpu_time / TICK,
        ..ProcessTimes::default()
    };
    k.memory.write_optional(out, times)?;
    Ok(k.clock.now() / TICK)
}
