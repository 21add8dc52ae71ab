//! How threads and processes end, and how parents learn of it.

use bitflags::Flags;

use super::{FIRST_PID, INIT_PID, Life, Process, Wait};
use crate::abi::{ActionFlags, Addr, Errno, Pid, Ptr, SigAction, SigInfo, SigSet, Signal};
use crate::memory::SpaceId;
use crate::time::Usage;
use crate::{Event, Kernel, Sys};

/// Where a function started by [`Kernel::call_before_exit`] returns to, and faults.
const EXIT_RETURN: Addr = Addr(0xffff_ffff_ffff_e000);

#[derive(Clone, Copy, Debug)]
pub enum ExitStatus {
    Exited(u8),
    Killed(SigInfo),
}

/// A child's change of state.
#[derive(Clone, Copy)]
pub(crate) enum Change {
    Ended(ExitStatus),
    Stopped(Signal),
    Continued,
}

impl Change {
    /// The status as `wait4` reports it.
    fn status(self) -> i32 {
        match self {
            Self::Ended(ExitStatus::Exited(code)) => i32::from(code) << 8,
            Self::Ended(ExitStatus::Killed(info)) => info.number,
            Self::Stopped(signal) => signal.number() << 8 | 0x7f,
            Self::Continued => 0xffff,
        }
    }

    /// The same as `waitid` and SIGCHLD report it.
    fn info(self, signal: Signal, child: &Process) -> SigInfo {
        let (code, status) = match self {
            Self::Ended(ExitStatus::Exited(code)) => (1, code.into()),
            Self::Ended(ExitStatus::Killed(info)) => (2, info.number),
            Self::Stopped(signal) => (5, signal.number()),
            Self::Continued => (6, Signal::CONT.number()),
        };
        SigInfo::from_process(signal, code, child.pid, child.inherited.credentials.user.real)
            .with(1, status as u64)
    }
}

impl Kernel {
    /// Starts a process's end, sparing `last` until the profiler has seen it. The first status stands.
    pub(crate) fn end_process(&mut self, last: Pid, status: ExitStatus) {
        let pid = self.tasks[&last].process;
        if self.processes[&pid].is_alive() {
            self.process_with(pid).life = Life::Ending(status);
            self.end_other_threads(pid, last);
        }
        self.resume_ending(last);
    }

    /// Takes an ending process's thread out of the rotation and hands it to the profiler.
    pub(super) fn resume_ending(&mut self, last: Pid) {
        if !self.unpark(last) {
            self.scheduler.withdraw(last);
        }
        if let Some(task) = self.tasks.get_mut(&last) {
            task.call = None;
        }
        if !self.scheduler.ending.contains(&last) {
            self.scheduler.ending.push_back(last);
        }
    }

    /// Ends every process as SIGKILL would.
    pub fn kill_all(&mut self) {
        for pid in self.processes.keys().copied().collect::<Vec<_>>() {
            self.send_to_process(pid, SigInfo::new(Signal::KILL, SigInfo::KERNEL));
        }
    }

    /// Lets the ending process run one of its functions. However that ends, the `Ending` turn comes again.
    pub fn call_before_exit(&mut self, function: Addr) {
        const RED_ZONE: u64 = 128;
        let task = self.task_mut();
        let regs = &mut task.context.regs;
        (regs.rip, regs.rsp) = (function.0, (regs.rsp.wrapping_sub(RED_ZONE) & !15).wrapping_sub(8));
        let slot = Addr(regs.rsp);
        task.signals.mask = !SigSet::EMPTY;
        if self.memory.write(slot.into(), EXIT_RETURN).is_ok() {
            self.scheduler.enqueue(self.current);
        } else {
            self.resume_ending(self.current);
        }
    }

    /// Frees what the ending process holds, and tells its parent.
    pub fn finish_exit(&mut self) {
        let (tid, pid) = self.current_ids();
        // It left the rotation when its process began to end.
        self.forget_task(tid);
        self.delete_timers(pid, true);
        let process = self.process_with(pid);
        let Life::Ending(status) = process.life else { return };
        (process.life, process.borrows_memory) = (Life::Zombie(status), false);
        process.descriptors = Default::default();
        let space = process.space;
        self.release_space(space);
        if self.tasks.is_empty() {
            self.memory.give_back_spare();
        }
        if pid == FIRST_PID {
            self.scheduler.first_status = Some(status);
        }
        self.rehome_children(pid);
        self.tell_parent(pid, Change::Ended(status));
    }

    pub(super) fn end_other_threads(&mut self, pid: Pid, spared: Pid) {
        for tid in self.processes[&pid].threads.clone().into_iter().filter(|&tid| tid != spared) {
            self.remove_task(tid);
        }
    }

    fn remove_task(&mut self, tid: Pid) {
        if !self.unpark(tid) {
            self.scheduler.withdraw(tid);
        }
        self.forget_task(tid);
    }

    fn forget_task(&mut self, tid: Pid) {
        self.release_futexes(tid);
        if let Some(task) = self.tasks.remove(&tid) {
            self.process_with(task.process).threads.remove(&tid);
        }
    }

    /// Call once when a process stops using its memory.
    pub(super) fn release_space(&mut self, space: SpaceId) {
        if self.memory.stop_sharing(space) {
            self.memory.drop_space(space);
            self.report(Event::Dropped { space });
        }
    }

    fn rehome_children(&mut self, pid: Pid) {
        let parent_of = |process: &Process| self.processes.get(&process.parent);
        let mut ancestors =
            std::iter::successors(parent_of(&self.processes[&pid]), |process| parent_of(process));
        let adopter =
            ancestors.find(|process| process.adopts_orphans).map_or(INIT_PID, |process| process.pid);
        for orphan in std::mem::take(&mut self.process_with(pid).children) {
            if let Some(adopter) = self.processes.get_mut(&adopter) {
                adopter.children.insert(orphan);
            }
            let process = self.process_with(orphan);
            (process.parent, process.exit_signal) = (adopter, Some(Signal::CHLD));
            match (process.life, process.parent_death_signal) {
                (Life::Zombie(status), _) => self.tell_parent(orphan, Change::Ended(status)),
                (_, Some(signal)) => {
                    self.send_to_process(orphan, SigInfo::from_process(signal, SigInfo::USER, pid, 0))
                }
                _ => {}
            }
        }
    }

    /// Signals a child's parent, and reaps the child if nobody else will.
    pub(crate) fn tell_parent(&mut self, pid: Pid, change: Change) {
        let (child, ended) = (&self.processes[&pid], matches!(change, Change::Ended(_)));
        let signal = if ended { child.exit_signal } else { Some(Signal::CHLD) };
        let (parent_pid, info) = (child.parent, signal.map(|signal| change.info(signal, child)));
        let Some(parent) = self.processes.get_mut(&parent_pid) else {
            if ended {
                self.processes.remove(&pid);
            }
            return;
        };
        parent.child_changes += 1;
        let action = parent.signals.actions[Signal::CHLD.index()];
        if ended && (action.handler == SigAction::IGNORE || action.has(ActionFlags::NOCLDWAIT)) {
            parent.children.remove(&pid);
            self.processes.remove(&pid);
        }
        if let Some(info) = info.filter(|_| ended || !action.has(ActionFlags::NOCLDSTOP)) {
            self.send_to_process(parent_pid, info);
        }
    }
}

pub fn exit(k: &mut Kernel, code: i32) -> Sys<()> {
    let (tid, pid) = k.current_ids();
    if k.process().threads.len() == 1 {
        return exit_group(k, code);
    }
    k.remove_task(tid);
    k.reassign_signals(pid);
    Ok(())
}

pub fn exit_group(k: &mut Kernel, code: i32) -> Sys<()> {
    k.end_process(k.current, ExitStatus::Exited(code as u8));
    Ok(())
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

enum Children {
    Any,
    One(Pid),
    InGroup(Pid),
}

/// Finds a child with a change to report, and consumes the change. `None` is only for `NOHANG`.
fn collect(
    k: &mut Kernel,
    which: Children,
    flags: WaitFlags,
    usage: Ptr<Usage>,
) -> Sys<Option<(Pid, Change, SigInfo)>> {
    if flags.contains_unknown_bits() {
        return Err(Errno::EINVAL.into());
    }
    let parent = k.process();
    let chosen = |child: &&Process| {
        let is_clone = child.exit_signal != Some(Signal::CHLD);
        (flags.contains(WaitFlags::ALL) || is_clone == flags.contains(WaitFlags::CLONE))
            && match which {
                Children::Any => true,
                Children::One(pid) => child.pid == pid,
                Children::InGroup(Pid(0)) => child.inherited.group == parent.inherited.group,
                Children::InGroup(group) => child.inherited.group == group,
            }
    };
    let change = |child: &Process| match (child.life, child.unreported) {
        (Life::Zombie(status), _) => flags.contains(WaitFlags::EXITED).then_some(Change::Ended(status)),
        (_, Some(Signal::CONT)) => flags.contains(WaitFlags::CONTINUED).then_some(Change::Continued),
        (_, signal) => signal.filter(|_| flags.contains(WaitFlags::STOPPED)).map(Change::Stopped),
    };
    let mut candidates = parent.children.iter().map(|pid| &k.processes[pid]).filter(chosen).peekable();
    candidates.peek().ok_or(Errno::ECHILD)?;
    let Some((child, change)) = candidates.find_map(|child| Some((child, change(child)?))) else {
        let (pid, seen) = (parent.pid, parent.child_changes);
        let wait = Wait::until(move |k, _| k.processes[&pid].child_changes != seen).restartable();
        return if flags.contains(WaitFlags::NOHANG) { Ok(None) } else { Err(wait.into()) };
    };

    let (pid, info, time) =
        (child.pid, change.info(Signal::CHLD, child), child.cpu_time + child.children_cpu_time);
    if !flags.contains(WaitFlags::NOWAIT) {
        k.process_with(pid).unreported = None;
        if matches!(change, Change::Ended(_)) {
            k.processes.remove(&pid);
            k.process_mut().children.remove(&pid);
            k.process_mut().children_cpu_time += time;
        }
    }
    k.memory.write_optional(usage, Usage::new(time, 0))?;
    Ok(Some((pid, change, info)))
}

pub fn wait4(k: &mut Kernel, pid: Pid, status: Ptr<i32>, flags: WaitFlags, usage: Ptr<Usage>) -> Sys<Pid> {
    if flags.intersects(WaitFlags::EXITED | WaitFlags::NOWAIT) {
        return Err(Errno::EINVAL.into());
    }
    let which = match pid.0 {
        -1 => Children::Any,
        1.. => Children::One(pid),
        group => Children::InGroup(Pid(group.wrapping_neg())),
    };
    let Some((pid, change, _)) = collect(k, which, flags | WaitFlags::EXITED, usage)? else {
        return Ok(Pid(0));
    };
    k.memory.write_optional(status, change.status())?;
    Ok(pid)
}

pub fn waitid(
    k: &mut Kernel,
    kind: i32,
    id: Pid,
    out: Ptr<SigInfo>,
    flags: WaitFlags,
    usage: Ptr<Usage>,
) -> Sys<()> {
    let which = match kind {
        _ if !flags.intersects(WaitFlags::EXITED | WaitFlags::STOPPED | WaitFlags::CONTINUED) => None,
        0 => Some(Children::Any),
        1 => Some(Children::One(id)),
        2 => Some(Children::InGroup(id)),
        _ => None,
    };
    let found = collect(k, which.ok_or(Errno::EINVAL)?, flags, usage)?;
    Ok(k.memory.write_optional(out, found.map(|found| found.2).unwrap_or_default())?)
}
