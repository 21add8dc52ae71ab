//! How a parent learns that a child has ended, stopped or continued: by a signal, and from `wait4` or `waitid`.

use bitflags::Flags;

use super::usage::UsageRecord;
use super::{ExitStatus, Life, Process, Wait};
use crate::abi::{ActionFlags, Errno, Fd, Pid, Ptr, SigAction, SigInfo, Signal};
use crate::{Halt, Kernel, Sys};

/// A child's change of state.
#[derive(Clone, Copy)]
pub(crate) enum ChildChange {
    Ended(ExitStatus),
    Stopped(Signal),
    Continued,
}

impl ChildChange {
    /// The change as `wait4` reports it, for `WIFEXITED` and its kin to take apart.
    fn status(self) -> i32 {
        const STOPPED: i32 = 0x7f;
        const CONTINUED: i32 = 0xffff;
        match self {
            Self::Ended(ExitStatus::Exited(code)) => i32::from(code) << 8,
            Self::Ended(ExitStatus::Killed(info)) => info.number,
            Self::Stopped(signal) => signal.number() << 8 | STOPPED,
            Self::Continued => CONTINUED,
        }
    }

    /// The change as `waitid` and SIGCHLD report it.
    fn info(self, signal: Signal, child: &Process) -> SigInfo {
        let (code, status) = match self {
            Self::Ended(ExitStatus::Exited(code)) => (SigInfo::CLD_EXITED, code.into()),
            Self::Ended(ExitStatus::Killed(info)) => (SigInfo::CLD_KILLED, info.number),
            Self::Stopped(signal) => (SigInfo::CLD_STOPPED, signal.number()),
            Self::Continued => (SigInfo::CLD_CONTINUED, Signal::CONT.number()),
        };
        SigInfo::from_process(signal, code, child.pid, child.inherited.credentials.user.real)
            .with_status(status)
    }
}

impl Kernel {
    /// Signals a child's parent, and reaps the child if nobody else will.
    pub(crate) fn tell_parent(&mut self, pid: Pid, change: ChildChange) {
        let child = &self.processes[&pid];
        let parent_pid = child.parent;
        let has_ended = matches!(change, ChildChange::Ended(_));
        let signal = if has_ended { child.exit_signal } else { Some(Signal::CHLD) };
        let info = signal.map(|signal| change.info(signal, child));
        let Some(parent) = self.processes.get_mut(&parent_pid) else {
            if has_ended {
                self.processes.remove(&pid);
            }
            return;
        };
        parent.child_changes += 1;
        let action = parent.signals.actions[Signal::CHLD.index()];
        if has_ended && (action.handler == SigAction::IGNORE || action.has(ActionFlags::NOCLDWAIT)) {
            parent.children.remove(&pid);
            self.processes.remove(&pid);
        }
        if let Some(info) = info
            && (has_ended || !action.has(ActionFlags::NOCLDSTOP))
        {
            self.send_to_process(parent_pid, info);
        }
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug)]
    pub struct WaitFlags: u32 {
        const NOHANG = 0x1;
        const STOPPED = 0x2;
        const EXITED = 0x4;
        const CONTINUED = 0x8;
        const NOWAIT = 0x0100_0000;
        const NOTHREAD = 0x2000_0000;
        const ALL = 0x4000_0000;
        const CLONE = 0x8000_0000;
    }
}

/// The children that a call asks about.
#[derive(Clone, Copy)]
enum Children {
    Any,
    One(Pid),
    /// Group 0 is the caller's own.
    InGroup(Pid),
}

impl Children {
    fn include(self, child: &Process, parent: &Process, flags: WaitFlags) -> bool {
        // wait(2) calls a child a clone if its end sends another signal than SIGCHLD, or none.
        let is_clone = child.exit_signal != Some(Signal::CHLD);
        if !flags.contains(WaitFlags::ALL) && is_clone != flags.contains(WaitFlags::CLONE) {
            return false;
        }
        match self {
            Self::Any => true,
            Self::One(pid) => child.pid == pid,
            Self::InGroup(Pid(0)) => child.inherited.group == parent.inherited.group,
            Self::InGroup(group) => child.inherited.group == group,
        }
    }
}

/// A change that a call has found.
struct FoundChange {
    child: Pid,
    change: ChildChange,
    info: SigInfo,
}

/// A child's change that its parent has not collected, if it is of a kind that `flags` ask for.
fn unreported_change(child: &Process, flags: WaitFlags) -> Option<ChildChange> {
    let (change, kind) = match (child.life, child.unreported) {
        (Life::Zombie(status), _) => (ChildChange::Ended(status), WaitFlags::EXITED),
        (_, Some(Signal::CONT)) => (ChildChange::Continued, WaitFlags::CONTINUED),
        (_, Some(signal)) => (ChildChange::Stopped(signal), WaitFlags::STOPPED),
        (_, None) => return None,
    };
    flags.contains(kind).then_some(change)
}

/// The oldest child's change among `which`. It fails if the caller has no such children at all.
fn find_change(k: &Kernel, which: Children, flags: WaitFlags) -> Result<Option<FoundChange>, Errno> {
    let parent = k.process();
    let mut has_candidates = false;
    for pid in &parent.children {
        let child = &k.processes[pid];
        if !which.include(child, parent, flags) {
            continue;
        }
        has_candidates = true;
        if let Some(change) = unreported_change(child, flags) {
            return Ok(Some(FoundChange {
                child: child.pid,
                change,
                info: change.info(Signal::CHLD, child),
            }));
        }
    }
    if has_candidates { Ok(None) } else { Err(Errno::ECHILD) }
}

/// Waits for a child with a change to report, and consumes the change. `None` is only for `NOHANG`.
fn collect(
    k: &mut Kernel,
    which: Children,
    flags: WaitFlags,
    usage: Ptr<UsageRecord>,
) -> Sys<Option<FoundChange>> {
    if flags.contains_unknown_bits() {
        return Err(Errno::EINVAL.into());
    }
    let Some(found) = find_change(k, which, flags)? else {
        if flags.contains(WaitFlags::NOHANG) {
            return Ok(None);
        }
        let Process { pid, child_changes, .. } = *k.process();
        let next_change = Wait::until(move |k, _| k.processes[&pid].child_changes != child_changes);
        return Err(next_change.restartable().into());
    };

    let child = &k.processes[&found.child];
    let mut used = k.usage_of(child);
    used += child.children_usage;
    if !flags.contains(WaitFlags::NOWAIT) {
        k.process_with(found.child).unreported = None;
        if matches!(found.change, ChildChange::Ended(_)) {
            k.processes.remove(&found.child);
            let parent = k.process_mut();
            parent.children.remove(&found.child);
            parent.children_usage += used;
        }
    }
    k.memory.write_optional(usage, used.into())?;
    Ok(Some(found))
}

pub fn wait4(
    k: &mut Kernel,
    pid: Pid,
    status: Ptr<i32>,
    flags: WaitFlags,
    usage: Ptr<UsageRecord>,
) -> Sys<Pid> {
    if flags.intersects(WaitFlags::EXITED | WaitFlags::NOWAIT) {
        return Err(Errno::EINVAL.into());
    }
    let which = match pid.0 {
        -1 => Children::Any,
        1.. => Children::One(pid),
        group => Children::InGroup(Pid(group.wrapping_neg())),
    };
    let Some(found) = collect(k, which, flags | WaitFlags::EXITED, usage)? else {
        return Ok(Pid(0));
    };
    k.memory.write_optional(status, found.change.status())?;
    Ok(found.child)
}

pub fn waitid(
    k: &mut Kernel,
    kind: i32,
    id: Pid,
    out: Ptr<SigInfo>,
    flags: WaitFlags,
    usage: Ptr<UsageRecord>,
) -> Sys<()> {
    const P_ALL: i32 = 0;
    const P_PID: i32 = 1;
    const P_PGID: i32 = 2;
    const P_PIDFD: i32 = 3;
    if !flags.intersects(WaitFlags::EXITED | WaitFlags::STOPPED | WaitFlags::CONTINUED) {
        return Err(Errno::EINVAL.into());
    }
    let which = match kind {
        P_ALL => Children::Any,
        P_PID if id.0 > 0 => Children::One(id),
        P_PGID if id.0 >= 0 => Children::InGroup(id),
        P_PIDFD if id.0 >= 0 => Children::One(k.pid_of_pidfd(Fd(id.0))?),
        _ => return Err(Errno::EINVAL.into()),
    };
    let found = match collect(k, which, flags, usage) {
        Err(Halt::Wait(_)) if kind == P_PIDFD && k.file(Fd(id.0))?.is_nonblocking() => {
            Err(Errno::EAGAIN.into())
        }
        other => other,
    }?;
    Ok(k.memory.write_optional(out, found.map(|found| found.info).unwrap_or_default())?)
}
