//! The syscalls that set up, send and wait for signals.

use crate::abi::{Addr, AltStack, Errno, Pid, Ptr, SigAction, SigInfo, SigSet, Signal, Timespec};
use crate::tasks::{FIRST_PID, INIT_PID, OUTSIDE_PID, Resource, Wait};
use crate::{Kernel, Sys};

/// Every call that takes a set also takes its size, in case sets ever grow.
pub fn check_set_size(size: usize) -> Result<(), Errno> {
    if size == size_of::<SigSet>() { Ok(()) } else { Err(Errno::EINVAL) }
}

pub fn rt_sigaction(
    k: &mut Kernel,
    signal: i32,
    new: Ptr<SigAction>,
    old: Ptr<SigAction>,
    set_size: usize,
) -> Sys<()> {
    check_set_size(set_size)?;
    let signal = Signal::new(signal)?;
    let previous = k.process().signals.actions[signal.index()];
    if let Some(action) = k.memory.read_optional(new)? {
        if SigSet::UNBLOCKABLE.contains(signal) {
            return Err(Errno::EINVAL.into());
        }
        k.set_action(signal, SigAction { mask: action.mask & !SigSet::UNBLOCKABLE, ..action });
        if k.process().signals.ignores(signal) {
            k.discard_pending(k.task().process, signal.into());
        }
    }
    Ok(k.memory.write_optional(old, previous)?)
}

pub fn rt_sigprocmask(
    k: &mut Kernel,
    how: u32,
    new: Ptr<SigSet>,
    old: Ptr<SigSet>,
    set_size: usize,
) -> Sys<()> {
    const SIG_BLOCK: u32 = 0;
    const SIG_UNBLOCK: u32 = 1;
    const SIG_SETMASK: u32 = 2;
    check_set_size(set_size)?;
    let previous = k.task().signals.mask;
    if let Some(set) = k.memory.read_optional(new)? {
        let mask = match how {
            SIG_BLOCK => previous | set,
            SIG_UNBLOCK => previous & !set,
            SIG_SETMASK => set,
            _ => return Err(Errno::EINVAL.into()),
        };
        k.set_mask(mask);
    }
    Ok(k.memory.write_optional(old, previous)?)
}

pub fn rt_sigpending(k: &mut Kernel, out: Ptr<SigSet>, set_size: usize) -> Sys<()> {
    check_set_size(set_size)?;
    Ok(k.memory.write(out, k.pending_for(k.current) & k.task().signals.mask)?)
}

pub fn pause(_: &mut Kernel) -> Sys<()> {
    Err(Wait::for_signal().into())
}

pub fn rt_sigsuspend(k: &mut Kernel, mask: Ptr<SigSet>, set_size: usize) -> Sys<()> {
    check_set_size(set_size)?;
    let mask = k.memory.read(mask)?;
    k.wait_with_mask(mask);
    pause(k)
}

pub fn rt_sigtimedwait(
    k: &mut Kernel,
    wanted: Ptr<SigSet>,
    out: Ptr<SigInfo>,
    timeout: Ptr<Timespec>,
    set_size: usize,
) -> Sys<u32> {
    check_set_size(set_size)?;
    let wanted = k.memory.read(wanted)? & !SigSet::UNBLOCKABLE;
    let timeout = k.memory.read_optional(timeout)?.map(Timespec::to_nanos).transpose()?;
    let deadline = k.deadline_after(timeout);
    if let Some(info) = k.take_signal(wanted) {
        k.memory.write_optional(out, info)?;
        return Ok(info.number as u32);
    }
    if k.has_passed(deadline) {
        return Err(Errno::EAGAIN.into());
    }
    let arrived = Wait::until(move |k, probe| !(k.pending_for(probe.task) & wanted).is_empty());
    Err(arrived.or_until(deadline).expecting_signal().into())
}

impl Kernel {
    pub(super) fn set_alt_stack(&mut self, new: AltStack) -> Result<(), Errno> {
        const MINSIGSTKSZ: u64 = 2048;
        let task = self.task_mut();
        if task.signals.alt_stack.holds(Addr(task.context.regs.rsp)) {
            return Err(Errno::EPERM);
        }
        task.signals.alt_stack = match new.flags & !AltStack::AUTODISARM {
            AltStack::DISABLE => AltStack::default(),
            0 | AltStack::ONSTACK if new.size < MINSIGSTKSZ => return Err(Errno::ENOMEM),
            0 | AltStack::ONSTACK => new,
            _ => return Err(Errno::EINVAL),
        };
        Ok(())
    }
}

pub fn sigaltstack(k: &mut Kernel, new: Ptr<AltStack>, old: Ptr<AltStack>) -> Sys<()> {
    let previous = k.task().signals.alt_stack.seen_from(Addr(k.task().context.regs.rsp));
    if let Some(new) = k.memory.read_optional(new)? {
        k.set_alt_stack(new)?;
    }
    Ok(k.memory.write_optional(old, previous)?)
}

/// Signal 0 sends nothing, and only checks that the target exists.
pub fn kill(k: &mut Kernel, pid: Pid, signal: i32) -> Sys<()> {
    let signal = Signal::new_or_none(signal)?;
    let caller = k.task().process;
    let is_outside = (1..FIRST_PID.0).contains(&pid.0.wrapping_abs()) && pid != Pid(-1);
    if is_outside {
        return match signal {
            None if matches!(pid, OUTSIDE_PID | INIT_PID) => Ok(()),
            None => Ok(k.test_host_process(pid)?),
            Some(_) => {
                Err(k.unsupported("signalling a process outside the profiled run", Errno::EPERM).into())
            }
        };
    }
    let mut targets = match pid.0 {
        0 => k.group_members(k.process().inherited.group),
        -1 => k.processes.keys().copied().filter(|&other| other != caller).collect(),
        1.. => vec![k.process_or_self(pid)?.pid],
        group => k.group_members(Pid(group.wrapping_neg())),
    };
    if targets.is_empty() {
        return Err(Errno::ESRCH.into());
    }
    targets.retain(|&target| may_signal(k, target, signal));
    if targets.is_empty() && pid != Pid(-1) {
        return Err(Errno::EPERM.into());
    }
    if let Some(signal) = signal {
        let info = k.sent_by_self(signal, SigInfo::USER);
        for target in targets {
            send(k, target, info);
        }
    }
    Ok(())
}

fn may_signal(k: &Kernel, target: Pid, signal: Option<Signal>) -> bool {
    let sender = &k.process().inherited;
    let target = &k.processes[&target].inherited;
    sender.credentials.may_signal(&target.credentials)
        || (signal == Some(Signal::CONT) && sender.session == target.session)
}

/// Checks that the current thread may send `info` to a process.
fn check_sender(k: &Kernel, pid: Pid, info: Option<SigInfo>) -> Result<(), Errno> {
    if may_signal(k, pid, info.map(|info| info.signal())) { Ok(()) } else { Err(Errno::EPERM) }
}

fn send(k: &mut Kernel, pid: Pid, info: SigInfo) {
    // A process that kills itself is best described by the thread that did it.
    if info.signal() == Signal::KILL && pid == k.task().process {
        k.send_to_thread(k.current, info);
    } else {
        k.send_to_process(pid, info);
    }
}

pub fn tkill(k: &mut Kernel, tid: Pid, signal: i32) -> Sys<()> {
    let pid = k.tasks.get(&tid).map_or(tid, |task| task.process);
    tgkill(k, pid, tid, signal)
}

pub fn tgkill(k: &mut Kernel, pid: Pid, tid: Pid, signal: i32) -> Sys<()> {
    let info = Signal::new_or_none(signal)?.map(|signal| k.sent_by_self(signal, SigInfo::TKILL));
    queue_for_thread(k, pid, tid, info)
}

fn queue_for_thread(k: &mut Kernel, pid: Pid, tid: Pid, info: Option<SigInfo>) -> Sys<()> {
    if pid.0 <= 0 || tid.0 <= 0 {
        return Err(Errno::EINVAL.into());
    }
    let Some(task) = k.tasks.get(&tid).filter(|task| task.process == pid) else {
        return Err(k.no_such_process(pid).into());
    };
    check_sender(k, pid, info)?;
    check_room(k, task.signals.pending.queue.len())?;
    if let Some(info) = info {
        k.send_to_thread(tid, info);
    }
    Ok(())
}

/// Checks that one more signal may join `queued` others.
fn check_room(k: &Kernel, queued: usize) -> Result<(), Errno> {
    /// However low the limit is, there is room for one of each signal that does not queue.
    const LEAST_ROOM: u64 = 32;
    let room = k.limit(Resource::PENDING_SIGNALS).max(LEAST_ROOM);
    if (queued as u64) < room { Ok(()) } else { Err(Errno::EAGAIN) }
}

/// Reads the `siginfo_t` that a sender supplies for `target`. Signal 0 has none.
fn read_info(k: &mut Kernel, target: Pid, signal: i32, info: Ptr<SigInfo>) -> Result<Option<SigInfo>, Errno> {
    let info = k.memory.read(info)?;
    // A thread may pose as the kernel or as `kill` only to itself.
    if (info.code >= SigInfo::USER || info.code == SigInfo::TKILL) && target != k.current {
        return Err(Errno::EPERM);
    }
    Ok(Signal::new_or_none(signal)?.map(|signal| SigInfo { number: signal.number(), ..info }))
}

pub fn rt_sigqueueinfo(k: &mut Kernel, pid: Pid, signal: i32, info: Ptr<SigInfo>) -> Sys<()> {
    let info = read_info(k, pid, signal, info)?;
    let Some(target) = k.processes.get(&pid) else { return Err(k.no_such_process(pid).into()) };
    check_sender(k, pid, info)?;
    check_room(k, target.signals.pending.queue.len())?;
    if let Some(info) = info {
        send(k, pid, info);
    }
    Ok(())
}

pub fn rt_tgsigqueueinfo(k: &mut Kernel, pid: Pid, tid: Pid, signal: i32, info: Ptr<SigInfo>) -> Sys<()> {
    let info = read_info(k, tid, signal, info)?;
    queue_for_thread(k, pid, tid, info)
}
