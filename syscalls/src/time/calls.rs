//! Reading clocks, and sleeping.

use super::{ClockKind, SECOND};
use crate::abi::{Errno, Nanos, Ptr, Timespec, Timeval, guest_struct};
use crate::tasks::Wait;
use crate::{Kernel, Sys};

/// The unit of `times` and of /proc.
pub const TICK: Nanos = SECOND / 100;

pub fn clock_gettime(k: &mut Kernel, clock: i32, out: Ptr<Timespec>) -> Sys<()> {
    let kind = k.clock_kind(clock)?;
    Ok(k.memory.write(out, k.read_clock(kind).into())?)
}

pub fn clock_getres(k: &mut Kernel, clock: i32, out: Ptr<Timespec>) -> Sys<()> {
    k.clock_kind(clock)?;
    Ok(k.memory.write_optional(out, Timespec::from(1))?)
}

pub fn gettimeofday(k: &mut Kernel, out: Ptr<Timeval>, zone: Ptr<[i32; 2]>) -> Sys<()> {
    k.memory.write_optional(out, k.clock.date().into())?;
    Ok(k.memory.write_optional(zone, [0, 0])?)
}

pub fn time(k: &mut Kernel, out: Ptr<u64>) -> Sys<u64> {
    let seconds = k.clock.date() / SECOND;
    k.memory.write_optional(out, seconds)?;
    Ok(seconds)
}

pub fn nanosleep(k: &mut Kernel, time: Ptr<Timespec>, remaining: Ptr<Timespec>) -> Sys<()> {
    const MONOTONIC: i32 = 1;
    clock_nanosleep(k, MONOTONIC, 0, time, remaining)
}

pub fn clock_nanosleep(
    k: &mut Kernel,
    clock: i32,
    flags: u32,
    time: Ptr<Timespec>,
    remaining: Ptr<Timespec>,
) -> Sys<()> {
    let kind = k.clock_kind(clock)?;
    if !matches!(kind, ClockKind::Date | ClockKind::Monotonic) {
        return Err(k.unsupported("sleeping on a CPU-time clock", Errno::EINVAL).into());
    }
    let (time, is_absolute) = (k.memory.read(time)?.to_nanos()?, flags & 1 != 0);
    let duration = if is_absolute { time.saturating_sub(k.read_clock(kind)) } else { time };
    let Some(deadline) = k.deadline_after(Some(duration)).filter(|&deadline| deadline > k.clock.now()) else {
        return Ok(());
    };
    if k.has_signal() && !is_absolute {
        k.memory.write_optional(remaining, (deadline - k.clock.now()).into())?;
    }
    // `sleep infinity` means to wait for a signal, not to jump a century.
    const FOREVER: Nanos = 10 * 365 * 86_400 * SECOND;
    Err(if duration < FOREVER { Wait::for_time(deadline) } else { Wait::for_signal() }.into())
}

guest_struct! {
    /// `rusage`.
    pub struct Usage {
        user_time: Timeval,
        system_time: Timeval,
        peak_resident_kib: u64,
        counters: [u64; 13],
    }
}

impl Usage {
    pub fn new(cpu_time: Nanos, peak_resident: u64) -> Self {
        Self { user_time: cpu_time.into(), peak_resident_kib: peak_resident / 1024, ..Self::default() }
    }
}

pub fn getrusage(k: &mut Kernel, who: i32, out: Ptr<Usage>) -> Sys<()> {
    let peak = k.memory.resident_bytes().1;
    let usage = match who {
        -1 => Usage::new(k.process().children_cpu_time, 0),
        0 => Usage::new(k.process().cpu_time, peak),
        1 => Usage::new(k.task().cpu_time, peak),
        _ => return Err(Errno::EINVAL.into()),
    };
    Ok(k.memory.write(out, usage)?)
}

pub fn times(k: &mut Kernel, out: Ptr<[u64; 4]>) -> Sys<u64> {
    let process = k.process();
    k.memory.write_optional(out, [process.cpu_time / TICK, 0, process.children_cpu_time / TICK, 0])?;
    Ok(k.clock.now() / TICK)
}
