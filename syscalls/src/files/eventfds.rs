//! The descriptors that deliver events, `eventfd`, `timerfd` and `signalfd`, and the calls that make them.

use std::cell::Cell;
use std::rc::Rc;

use zerocopy::IntoBytes;

use super::{Bell, Edges, File};
use crate::abi::{
    Errno, Events, Fd, OpenFlags, Pid, Ptr, SigInfo, SigSet, Signal, Stat, Timespec, guest_struct,
};
use crate::signals::calls::check_set_size;
use crate::tasks::Probe;
use crate::time::ClockKind;
use crate::time::timers::{Schedule, Setting};
use crate::{Kernel, Sys};

/// All of these files share one inode, as they do in Linux.
pub(super) fn anonymous_stat(k: &Kernel) -> Result<Stat, Errno> {
    Ok(k.synthetic_stat(1, 0o600))
}

fn install(k: &mut Kernel, file: impl File, flags: u32) -> Sys<Fd> {
    let flags = OpenFlags::from_bits_retain(flags);
    if !(OpenFlags::CLOEXEC | OpenFlags::NONBLOCK).contains(flags) {
        return Err(Errno::EINVAL.into());
    }
    Ok(k.install_new(Rc::new(file), flags | OpenFlags::RDWR)?)
}

/// Reads an eight-byte counter, where zero means that the reader must wait.
fn read_counter(buffer: &mut [u8], take: impl FnOnce() -> u64) -> Result<usize, Errno> {
    let out = buffer.first_chunk_mut().ok_or(Errno::EINVAL)?;
    let count = take();
    if count == 0 {
        return Err(Errno::EAGAIN);
    }
    *out = count.to_le_bytes();
    Ok(out.len())
}

const LARGEST_COUNT: u64 = u64::MAX - 1;

struct EventFd {
    count: Cell<u64>,
    is_semaphore: bool,
    bell: Bell,
}

impl File for EventFd {
    fn stat(&self, k: &mut Kernel) -> Result<Stat, Errno> {
        anonymous_stat(k)
    }

    fn name(&self) -> Vec<u8> {
        b"anon_inode:[eventfd]".to_vec()
    }

    fn read(&self, _: &mut Kernel, buffer: &mut [u8]) -> Result<usize, Errno> {
        read_counter(buffer, || {
            let taken = self.count.get().min(if self.is_semaphore { 1 } else { u64::MAX });
            self.count.update(|count| count - taken);
            self.bell.note_edge(false, taken > 0);
            taken
        })
    }

    fn write(&self, _: &mut Kernel, bytes: &[u8]) -> Result<usize, Errno> {
        let added = u64::from_le_bytes(*bytes.first_chunk().ok_or(Errno::EINVAL)?);
        if added > LARGEST_COUNT {
            return Err(Errno::EINVAL);
        }
        let sum = self.count.get().saturating_add(added);
        if sum > LARGEST_COUNT {
            return Err(Errno::EAGAIN);
        }
        self.count.set(sum);
        self.bell.note_edge(true, false);
        Ok(size_of::<u64>())
    }

    fn poll(&self, _: &Kernel, _: Events, _: &mut Probe) -> Events {
        Events::READABLE.when(self.count.get() > 0) | Events::WRITABLE.when(self.count.get() < LARGEST_COUNT)
    }

    fn edges(&self, _: &Kernel) -> Option<Edges> {
        Some(self.bell.edges())
    }

    fn bell(&self) -> Option<&Bell> {
        Some(&self.bell)
    }
}

pub fn eventfd(k: &mut Kernel, initial: u32) -> Sys<Fd> {
    eventfd2(k, initial, 0)
}

pub fn eventfd2(k: &mut Kernel, initial: u32, flags: u32) -> Sys<Fd> {
    const EFD_SEMAPHORE: u32 = 1;
    let file = EventFd {
        count: Cell::new(initial.into()),
        is_semaphore: flags & EFD_SEMAPHORE != 0,
        bell: Bell::default(),
    };
    install(k, file, flags & !EFD_SEMAPHORE)
}

struct TimerFd {
    clock: ClockKind,
    /// Its times are on the monotonic clock, and only a read brings it up to date.
    schedule: Cell<Schedule>,
    rearmings: Cell<u64>,
}

impl TimerFd {
    fn setting(&self, k: &Kernel) -> Setting {
        let mut schedule = self.schedule.get();
        schedule.catch_up(k.clock.now());
        schedule.remaining(k.clock.now()).map(Timespec::from)
    }
}

impl File for TimerFd {
    fn stat(&self, k: &mut Kernel) -> Result<Stat, Errno> {
        anonymous_stat(k)
    }

    fn name(&self) -> Vec<u8> {
        b"anon_inode:[timerfd]".to_vec()
    }

    fn read(&self, k: &mut Kernel, buffer: &mut [u8]) -> Result<usize, Errno> {
        read_counter(buffer, || {
            let mut schedule = self.schedule.get();
            let count = schedule.catch_up(k.clock.now());
            self.schedule.set(schedule);
            self.rearmings.update(|rearmings| rearmings + 1);
            count
        })
    }

    fn poll(&self, k: &Kernel, _: Events, probe: &mut Probe) -> Events {
        let expires = self.schedule.get().expires;
        if let Some(time) = expires
            && time > k.clock.now()
        {
            probe.changes_at(time);
        }
        Events::READABLE.when(k.has_passed(expires))
    }

    fn edges(&self, _: &Kernel) -> Option<Edges> {
        Some(Edges { input: self.rearmings.get(), output: 0 })
    }
}

pub fn timerfd_create(k: &mut Kernel, clock: i32, flags: u32) -> Sys<Fd> {
    let clock = match k.timer_clock_kind(clock) {
        Err(Errno::EOPNOTSUPP) => Err(Errno::EINVAL),
        result => result,
    }?;
    if !matches!(clock, ClockKind::Date | ClockKind::Monotonic) {
        return Err(Errno::EINVAL.into());
    }
    install(k, TimerFd { clock, schedule: Cell::default(), rearmings: Cell::new(0) }, flags)
}

pub fn timerfd_settime(k: &mut Kernel, fd: Fd, flags: u32, new: Ptr<Setting>, old: Ptr<Setting>) -> Sys<()> {
    const TFD_TIMER_ABSTIME: u32 = 1;
    const TFD_TIMER_CANCEL_ON_SET: u32 = 2;
    let timer = k.file(fd)?.downcast::<TimerFd>().ok_or(Errno::EINVAL)?;
    if flags & !(TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET) != 0 {
        return Err(Errno::EINVAL.into());
    }
    let previous = timer.setting(k);
    let new = k.memory.read(new)?;
    timer.schedule.set(Schedule::new(new, |time| match timer.clock {
        _ if flags & TFD_TIMER_ABSTIME == 0 => k.clock.now().saturating_add(time),
        ClockKind::Date => k.clock.instant_of(time),
        _ => time,
    })?);
    timer.rearmings.update(|rearmings| rearmings + 1);
    Ok(k.memory.write_optional(old, previous)?)
}

pub fn timerfd_gettime(k: &mut Kernel, fd: Fd, out: Ptr<Setting>) -> Sys<()> {
    let setting = k.file(fd)?.downcast::<TimerFd>().ok_or(Errno::EINVAL)?.setting(k);
    Ok(k.memory.write(out, setting)?)
}

struct SignalFd {
    wanted: Cell<SigSet>,
    /// The process whose signals count as edges, which is the last to have polled it.
    poller: Cell<Pid>,
}

guest_struct! {
    /// Linux's `struct signalfd_siginfo`.
    struct SignalRecord {
        number: i32,
        errno: i32,
        code: i32,
        pid_and_uid: [u32; 2],
        fd: u32,
        timer: u32,
        band: u32,
        overrun: u32,
        trap: u32,
        status: u32,
        value_as_int: u32,
        value: u64,
        rest: [u64; 9],
    }
}

impl From<SigInfo> for SignalRecord {
    fn from(info: SigInfo) -> Self {
        let [first, value, ..] = info.fields;
        let mut record = Self { number: info.number, code: info.code, ..Self::default() };
        // Only a file that became ready sends SIGIO or a real-time signal with a small code of the kernel's.
        if (info.signal() == Signal::IO || info.signal().is_real_time())
            && (1..SigInfo::KERNEL).contains(&info.code)
        {
            return Self { band: first as u32, fd: value as u32, ..record };
        }
        let halves = [first as u32, (first >> 32) as u32];
        match info.code {
            SigInfo::TIMER => [record.timer, record.overrun] = halves,
            _ => record.pid_and_uid = halves,
        }
        let is_from_kernel = info.code > 0;
        if info.signal() == Signal::CHLD && is_from_kernel {
            record.status = value as u32;
        } else {
            record.value_as_int = value as u32;
            record.value = value;
        }
        record
    }
}

impl File for SignalFd {
    fn stat(&self, k: &mut Kernel) -> Result<Stat, Errno> {
        anonymous_stat(k)
    }

    fn name(&self) -> Vec<u8> {
        b"anon_inode:[signalfd]".to_vec()
    }

    fn read(&self, k: &mut Kernel, buffer: &mut [u8]) -> Result<usize, Errno> {
        const SIZE: usize = size_of::<SignalRecord>();
        if buffer.len() < SIZE {
            return Err(Errno::EINVAL);
        }
        let mut filled = 0;
        for out in buffer.chunks_exact_mut(SIZE) {
            let Some(info) = k.take_signal(self.wanted.get()) else { break };
            out.copy_from_slice(SignalRecord::from(info).as_bytes());
            filled += SIZE;
        }
        if filled == 0 { Err(Errno::EAGAIN) } else { Ok(filled) }
    }

    fn poll(&self, k: &Kernel, _: Events, probe: &mut Probe) -> Events {
        probe.expects_signal = true;
        self.poller.set(k.tasks[&probe.task].process);
        Events::READABLE.when(!(k.pending_for(probe.task) & self.wanted.get()).is_empty())
    }

    fn edges(&self, k: &Kernel) -> Option<Edges> {
        let arrivals = k.processes.get(&self.poller.get()).map_or(0, |process| process.signals.arrivals);
        Some(Edges { input: arrivals, output: 0 })
    }
}

pub fn signalfd(k: &mut Kernel, fd: Fd, wanted: Ptr<SigSet>, set_size: usize) -> Sys<Fd> {
    signalfd4(k, fd, wanted, set_size, 0)
}

pub fn signalfd4(k: &mut Kernel, fd: Fd, wanted: Ptr<SigSet>, set_size: usize, flags: u32) -> Sys<Fd> {
    check_set_size(set_size)?;
    let wanted = k.memory.read(wanted)? & !SigSet::UNBLOCKABLE;
    if fd == Fd(-1) {
        return install(
            k,
            SignalFd { wanted: Cell::new(wanted), poller: Cell::new(k.task().process) },
            flags,
        );
    }
    k.file(fd)?.downcast::<SignalFd>().ok_or(Errno::EINVAL)?.wanted.set(wanted);
    Ok(fd)
}
