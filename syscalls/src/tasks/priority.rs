//! The syscalls on a thread's nice value, scheduling policy and I/O priority.
//!
//! The guest reads back what it set, but every thread gets the same turns.

use std::ops::RangeInclusive;

use super::Task;
use super::capabilities::Capability;
use crate::abi::{Errno, Pid, Ptr, Timespec, guest_struct};
use crate::{Kernel, Sys};

const MIN_NICE: i32 = -20;
const MAX_NICE: i32 = 19;

const SCHED_OTHER: u32 = 0;
const SCHED_FIFO: u32 = 1;
const SCHED_RR: u32 = 2;
const SCHED_BATCH: u32 = 3;
const SCHED_IDLE: u32 = 5;
const SCHED_DEADLINE: u32 = 6;
/// This flag may be added to a policy.
const SCHED_RESET_ON_FORK: u32 = 0x4000_0000;

/// Linux keeps these for each thread, although POSIX speaks of processes.
#[derive(Clone, Copy, Default)]
pub struct Priority {
    pub nice: i32,
    policy: u32,
    resets_on_fork: bool,
    io: u32,
}

impl Priority {
    pub(super) fn for_child(self) -> Self {
        let nice = if self.resets_on_fork { self.nice.max(0) } else { self.nice };
        Self { nice, resets_on_fork: false, ..self }
    }
}

/// The threads that a call on priorities means.
#[derive(Clone, Copy)]
enum Scope {
    Thread,
    Group,
    User,
}

impl Scope {
    /// `first` is the number of `PRIO_PROCESS` or `IOPRIO_WHO_PROCESS`, which those of a group and a user follow.
    fn new(which: u32, first: u32) -> Result<Self, Errno> {
        match which.checked_sub(first) {
            Some(0) => Ok(Self::Thread),
            Some(1) => Ok(Self::Group),
            Some(2) => Ok(Self::User),
            _ => Err(Errno::EINVAL),
        }
    }

    /// The threads that `who` names, where 0 is the caller's own id. A zombie has none, and is no error.
    fn threads(self, k: &Kernel, who: i32) -> Result<Vec<Pid>, Errno> {
        let id_of = |tid: Pid, task: &Task| {
            let inherited = &k.processes[&task.process].inherited;
            match self {
                Self::Thread => tid.0,
                Self::Group => inherited.group.0,
                Self::User => inherited.credentials.user.real as i32,
            }
        };
        let who = if who == 0 { id_of(k.current, k.task()) } else { who };
        let named = k.tasks.iter().filter(|&(&tid, task)| id_of(tid, task) == who);
        let threads: Vec<Pid> = named.map(|(&tid, _)| tid).collect();
        let is_process = matches!(self, Self::Thread) && k.processes.contains_key(&Pid(who));
        if threads.is_empty() && !is_process { Err(Errno::ESRCH) } else { Ok(threads) }
    }
}

const PRIO_PROCESS: u32 = 0;

/// Returns the lowest nice value turned into 40 to 1, so that it cannot be taken for an error.
pub fn getpriority(k: &mut Kernel, which: u32, who: i32) -> Sys<u32> {
    let threads = Scope::new(which, PRIO_PROCESS)?.threads(k, who)?;
    let lowest = threads.iter().map(|tid| k.tasks[tid].priority.nice).min().unwrap_or(0);
    Ok((MAX_NICE + 1 - lowest) as u32)
}

pub fn setpriority(k: &mut Kernel, which: u32, who: i32, nice: i32) -> Sys<()> {
    let nice = nice.clamp(MIN_NICE, MAX_NICE);
    let may_lower = k.is_capable(Capability::SYS_NICE);
    let mut result = Ok(());
    for tid in Scope::new(which, PRIO_PROCESS)?.threads(k, who)? {
        let priority = &mut k.task_or_self(tid)?.priority;
        if nice >= priority.nice || may_lower {
            priority.nice = nice;
        } else {
            result = Err(Errno::EACCES.into());
        }
    }
    result
}

const IOPRIO_WHO_PROCESS: u32 = 1;
/// An I/O priority has its class above this many bits of level.
const IOPRIO_CLASS_SHIFT: u32 = 13;

pub fn ioprio_get(k: &mut Kernel, which: u32, who: i32) -> Sys<u32> {
    let threads = Scope::new(which, IOPRIO_WHO_PROCESS)?.threads(k, who)?;
    Ok(threads.iter().map(|tid| k.tasks[tid].priority.io).min().unwrap_or(0))
}

pub fn ioprio_set(k: &mut Kernel, which: u32, who: i32, priority: u32) -> Sys<()> {
    const IOPRIO_CLASS_NONE: u32 = 0;
    const IOPRIO_CLASS_RT: u32 = 1;
    const IOPRIO_CLASS_BE: u32 = 2;
    const IOPRIO_CLASS_IDLE: u32 = 3;
    const IOPRIO_NR_LEVELS: u32 = 8;
    let level = priority % (1 << IOPRIO_CLASS_SHIFT);
    let is_privileged = k.is_capable(Capability::SYS_NICE) || k.is_capable(Capability::SYS_ADMIN);
    match priority >> IOPRIO_CLASS_SHIFT {
        IOPRIO_CLASS_RT if !is_privileged => return Err(Errno::EPERM.into()),
        IOPRIO_CLASS_RT | IOPRIO_CLASS_BE if level < IOPRIO_NR_LEVELS => {}
        IOPRIO_CLASS_NONE if level == 0 => {}
        IOPRIO_CLASS_IDLE => {}
        _ => return Err(Errno::EINVAL.into()),
    }
    for tid in Scope::new(which, IOPRIO_WHO_PROCESS)?.threads(k, who)? {
        k.task_or_self(tid)?.priority.io = priority;
    }
    Ok(())
}

/// The static priorities that a scheduling policy allows.
fn static_priorities(policy: u32) -> Result<RangeInclusive<u32>, Errno> {
    match policy {
        SCHED_OTHER | SCHED_BATCH | SCHED_IDLE | SCHED_DEADLINE => Ok(0..=0),
        SCHED_FIFO | SCHED_RR => Ok(1..=99),
        _ => Err(Errno::EINVAL),
    }
}

pub fn sched_get_priority_min(_: &mut Kernel, policy: u32) -> Sys<u32> {
    Ok(*static_priorities(policy)?.start())
}

pub fn sched_get_priority_max(_: &mut Kernel, policy: u32) -> Sys<u32> {
    Ok(*static_priorities(policy)?.end())
}

/// What the `sched_*` calls read of a thread.
fn priority_of(k: &mut Kernel, tid: Pid) -> Result<Priority, Errno> {
    if tid.0 < 0 {
        return Err(Errno::EINVAL);
    }
    k.process_or_self(tid)?;
    Ok(k.task_or_self(tid).map(|task| task.priority).unwrap_or_default())
}

/// Checks what a `sched_*` call asks for, and gives it to a thread.
fn change_policy(k: &mut Kernel, tid: Pid, new: Priority, static_priority: u32) -> Result<(), Errno> {
    let old = priority_of(k, tid)?;
    if !static_priorities(new.policy)?.contains(&static_priority) {
        return Err(Errno::EINVAL);
    }
    let real_time = match new.policy {
        SCHED_FIFO => Some("SCHED_FIFO"),
        SCHED_RR => Some("SCHED_RR"),
        SCHED_DEADLINE => Some("SCHED_DEADLINE"),
        _ => None,
    };
    let needs_privilege =
        real_time.is_some() || new.nice < old.nice || (old.resets_on_fork && !new.resets_on_fork);
    if needs_privilege && !k.is_capable(Capability::SYS_NICE) {
        return Err(Errno::EPERM);
    }
    if let Some(name) = real_time {
        return Err(k.unsupported(format!("the real-time scheduling policy {name}"), Errno::EPERM));
    }
    if let Ok(task) = k.task_or_self(tid) {
        task.priority = new;
    }
    Ok(())
}

pub fn sched_getscheduler(k: &mut Kernel, tid: Pid) -> Sys<u32> {
    let priority = priority_of(k, tid)?;
    Ok(priority.policy | if priority.resets_on_fork { SCHED_RESET_ON_FORK } else { 0 })
}

pub fn sched_setscheduler(k: &mut Kernel, tid: Pid, policy: u32, static_priority: Ptr<u32>) -> Sys<()> {
    if static_priority.is_null() || policy & !SCHED_RESET_ON_FORK == SCHED_DEADLINE {
        return Err(Errno::EINVAL.into());
    }
    let new = Priority {
        policy: policy & !SCHED_RESET_ON_FORK,
        resets_on_fork: policy & SCHED_RESET_ON_FORK != 0,
        ..priority_of(k, tid)?
    };
    let static_priority = k.memory.read(static_priority)?;
    Ok(change_policy(k, tid, new, static_priority)?)
}

pub fn sched_getparam(k: &mut Kernel, tid: Pid, static_priority: Ptr<u32>) -> Sys<()> {
    if static_priority.is_null() {
        return Err(Errno::EINVAL.into());
    }
    priority_of(k, tid)?;
    Ok(k.memory.write(static_priority, 0)?)
}

pub fn sched_setparam(k: &mut Kernel, tid: Pid, static_priority: Ptr<u32>) -> Sys<()> {
    let policy = sched_getscheduler(k, tid)?;
    sched_setscheduler(k, tid, policy, static_priority)
}

pub fn sched_rr_get_interval(k: &mut Kernel, tid: Pid, out: Ptr<Timespec>) -> Sys<()> {
    priority_of(k, tid)?;
    Ok(k.memory.write(out, k.config.time_slice.into())?)
}

guest_struct! {
    /// The first version of `sched_attr`.
    pub struct SchedulingAttributes {
        size: u32,
        policy: u32,
        flags: u64,
        nice: i32,
        static_priority: u32,
        deadline_times: [u64; 3],
    }
}

const ATTRIBUTES_SIZE: u32 = size_of::<SchedulingAttributes>() as u32;
const SCHED_FLAG_RESET_ON_FORK: u64 = 1;

pub fn sched_getattr(
    k: &mut Kernel,
    tid: Pid,
    out: Ptr<SchedulingAttributes>,
    size: u32,
    flags: u32,
) -> Sys<()> {
    if out.is_null() || flags != 0 || size < ATTRIBUTES_SIZE || u64::from(size) > crate::PAGE_SIZE {
        return Err(Errno::EINVAL.into());
    }
    let priority = priority_of(k, tid)?;
    let attributes = SchedulingAttributes {
        size: ATTRIBUTES_SIZE,
        policy: priority.policy,
        flags: if priority.resets_on_fork { SCHED_FLAG_RESET_ON_FORK } else { 0 },
        nice: priority.nice,
        ..SchedulingAttributes::default()
    };
    Ok(k.memory.write(out, attributes)?)
}

pub fn sched_setattr(k: &mut Kernel, tid: Pid, attributes: Ptr<SchedulingAttributes>, flags: u32) -> Sys<()> {
    if attributes.is_null() || flags != 0 {
        return Err(Errno::EINVAL.into());
    }
    let wanted = k.memory.read(attributes)?;
    // A size of 0 means the first version.
    if (1..ATTRIBUTES_SIZE).contains(&wanted.size) || u64::from(wanted.size) > crate::PAGE_SIZE {
        k.memory.write(attributes.addr.into(), ATTRIBUTES_SIZE)?;
        return Err(Errno::E2BIG.into());
    }
    if wanted.flags & !SCHED_FLAG_RESET_ON_FORK != 0 {
        return Err(k
            .unsupported("sched_setattr with any flag but SCHED_FLAG_RESET_ON_FORK", Errno::EINVAL)
            .into());
    }
    let old = priority_of(k, tid)?;
    let has_nice = matches!(wanted.policy, SCHED_OTHER | SCHED_BATCH);
    let new = Priority {
        nice: if has_nice { wanted.nice.clamp(MIN_NICE, MAX_NICE) } else { old.nice },
        policy: wanted.policy,
        resets_on_fork: wanted.flags != 0,
        ..old
    };
    Ok(change_policy(k, tid, new, wanted.static_priority)?)
}
