//! Small per-thread and per-process settings: `prctl`, the TLS base, priority and scheduling policy.

use std::ops::RangeInclusive;

use super::NAME_LIMIT;
use super::identity::LAST_CAPABILITY;
use crate::abi::{Addr, Errno, Pid, Ptr, Signal, Timespec, text_field, until_nul};
use crate::memory::ADDRESS_LIMIT;
use crate::{Kernel, Sys};

/// Settings that the guest can read back, and that change nothing here.
#[derive(Clone, Default)]
pub struct ProcessSettings {
    pub nice: i32,
    policy: i32,
    personality: u32,
    not_dumpable: bool,
    no_new_privileges: bool,
    no_huge_pages: bool,
}

pub fn arch_prctl(k: &mut Kernel, command: u32, address: Addr) -> Sys<()> {
    const ARCH_SET_GS: u32 = 0x1001;
    const ARCH_SET_FS: u32 = 0x1002;
    const ARCH_GET_FS: u32 = 0x1003;
    const ARCH_GET_GS: u32 = 0x1004;
    let (context, memory) = k.running();
    match command {
        ARCH_SET_FS | ARCH_SET_GS if address >= ADDRESS_LIMIT => return Err(Errno::EPERM.into()),
        ARCH_SET_FS => context.fs_base = address.0,
        ARCH_SET_GS => context.gs_base = address.0,
        ARCH_GET_FS => memory.write(address.into(), context.fs_base)?,
        ARCH_GET_GS => memory.write(address.into(), context.gs_base)?,
        // The rest concern features that our CPU does not have, such as shadow stacks.
        _ => return Err(Errno::EINVAL.into()),
    }
    Ok(())
}

pub fn prctl(k: &mut Kernel, option: i32, value: u64) -> Sys<u32> {
    const PR_SET_PDEATHSIG: i32 = 1;
    const PR_GET_PDEATHSIG: i32 = 2;
    const PR_GET_DUMPABLE: i32 = 3;
    const PR_SET_DUMPABLE: i32 = 4;
    const PR_SET_NAME: i32 = 15;
    const PR_GET_NAME: i32 = 16;
    const PR_CAPBSET_READ: i32 = 23;
    const PR_SET_TIMERSLACK: i32 = 29;
    const PR_SET_CHILD_SUBREAPER: i32 = 36;
    const PR_GET_CHILD_SUBREAPER: i32 = 37;
    const PR_SET_NO_NEW_PRIVS: i32 = 38;
    const PR_GET_NO_NEW_PRIVS: i32 = 39;
    const PR_SET_THP_DISABLE: i32 = 41;
    const PR_GET_THP_DISABLE: i32 = 42;
    const PR_SET_VMA: i32 = 0x5356_4d41;
    let address = Addr(value);
    let process = k.process_mut();
    let settings = &mut process.inherited.settings;
    match option {
        PR_SET_PDEATHSIG => {
            process.parent_death_signal = if value == 0 { None } else { Some(Signal::new(value as i32)?) };
        }
        PR_GET_PDEATHSIG => {
            let number = process.parent_death_signal.map_or(0, Signal::number);
            k.memory.write(address.into(), number)?;
        }
        PR_SET_CHILD_SUBREAPER => process.adopts_orphans = value != 0,
        PR_GET_CHILD_SUBREAPER => {
            let adopts = i32::from(process.adopts_orphans);
            k.memory.write(address.into(), adopts)?;
        }
        PR_SET_NAME => {
            let name = match k.memory.read_string(address, NAME_LIMIT + 1) {
                Ok(name) => name,
                // A longer name is cut short.
                Err(_) => k.memory.read_array(address.into(), NAME_LIMIT)?,
            };
            k.task_mut().name = until_nul(&name).to_vec();
        }
        PR_GET_NAME => k.memory.write(address.into(), text_field::<{ NAME_LIMIT + 1 }>(&k.task().name))?,
        PR_SET_DUMPABLE => settings.not_dumpable = value == 0,
        PR_GET_DUMPABLE => return Ok((!settings.not_dumpable).into()),
        PR_SET_NO_NEW_PRIVS => settings.no_new_privileges = true,
        PR_GET_NO_NEW_PRIVS => return Ok(settings.no_new_privileges.into()),
        PR_SET_THP_DISABLE => settings.no_huge_pages = value != 0,
        PR_GET_THP_DISABLE => return Ok(settings.no_huge_pages.into()),
        PR_CAPBSET_READ if value <= LAST_CAPABILITY => return Ok(1),
        // Our timers are exact, so slack has no effect.
        PR_SET_TIMERSLACK => {}
        // A Linux that is built without names for mappings gives this error too.
        PR_CAPBSET_READ | PR_SET_VMA => return Err(Errno::EINVAL.into()),
        _ => return Err(k.unsupported(format!("prctl option {option}"), Errno::EINVAL).into()),
    }
    Ok(0)
}

pub fn personality(k: &mut Kernel, new: u32) -> Sys<u32> {
    const QUERY: u32 = u32::MAX;
    const PER_LINUX: u32 = 0;
    const ADDR_NO_RANDOMIZE: u32 = 0x40000;
    let old = k.process().inherited.settings.personality;
    match new {
        QUERY => {}
        PER_LINUX | ADDR_NO_RANDOMIZE => k.process_mut().inherited.settings.personality = new,
        _ => return Err(k.unsupported(format!("personality {new:#x}"), Errno::EINVAL).into()),
    }
    Ok(old)
}

/// `who` only counts when `which` is `PRIO_PROCESS`; a group or a user is taken as the caller.
fn nice(k: &mut Kernel, which: u32, who: Pid) -> Result<&mut i32, Errno> {
    const PRIO_PROCESS: u32 = 0;
    const PRIO_PGRP: u32 = 1;
    const PRIO_USER: u32 = 2;
    let who = match which {
        PRIO_PROCESS => who,
        PRIO_PGRP | PRIO_USER => Pid(0),
        _ => return Err(Errno::EINVAL),
    };
    Ok(&mut k.process_or_self(who)?.inherited.settings.nice)
}

const MIN_NICE: i32 = -20;
const MAX_NICE: i32 = 19;

/// Returns the nice value turned into 40 to 1, so that it cannot be taken for an error.
pub fn getpriority(k: &mut Kernel, which: u32, who: Pid) -> Sys<u32> {
    Ok((MAX_NICE + 1 - *nice(k, which, who)?) as u32)
}

pub fn setpriority(k: &mut Kernel, which: u32, who: Pid, value: i32) -> Sys<()> {
    let is_root = k.is_root();
    let nice = nice(k, which, who)?;
    if value < *nice && !is_root {
        return Err(Errno::EACCES.into());
    }
    *nice = value.clamp(MIN_NICE, MAX_NICE);
    Ok(())
}

/// The priorities that a scheduling policy allows.
fn priorities(policy: i32) -> Result<RangeInclusive<u32>, Errno> {
    const SCHED_OTHER: i32 = 0;
    const SCHED_FIFO: i32 = 1;
    const SCHED_RR: i32 = 2;
    const SCHED_BATCH: i32 = 3;
    const SCHED_IDLE: i32 = 5;
    match policy {
        SCHED_OTHER | SCHED_BATCH | SCHED_IDLE => Ok(0..=0),
        SCHED_FIFO | SCHED_RR => Ok(1..=99),
        _ => Err(Errno::EINVAL),
    }
}

pub fn sched_get_priority_min(_: &mut Kernel, policy: i32) -> Sys<u32> {
    Ok(*priorities(policy)?.start())
}

pub fn sched_get_priority_max(_: &mut Kernel, policy: i32) -> Sys<u32> {
    Ok(*priorities(policy)?.end())
}

pub fn sched_getscheduler(k: &mut Kernel, pid: Pid) -> Sys<u32> {
    if pid.0 < 0 {
        Err(Errno::EINVAL.into())
    } else {
        Ok(k.process_or_self(pid)?.inherited.settings.policy as u32)
    }
}

pub fn sched_setscheduler(k: &mut Kernel, pid: Pid, policy: i32, priority: Ptr<u32>) -> Sys<()> {
    sched_getscheduler(k, pid)?;
    let allowed = priorities(policy)?;
    let priority = k.memory.read(priority)?;
    if !allowed.contains(&priority) {
        return Err(Errno::EINVAL.into());
    }
    if priority > 0 {
        return Err(k.unsupported("real-time scheduling", Errno::EPERM).into());
    }
    k.process_or_self(pid)?.inherited.settings.policy = policy;
    Ok(())
}

pub fn sched_getparam(k: &mut Kernel, pid: Pid, priority: Ptr<u32>) -> Sys<()> {
    sched_getscheduler(k, pid)?;
    Ok(k.memory.write(priority, 0)?)
}

pub fn sched_setparam(k: &mut Kernel, pid: Pid, priority: Ptr<u32>) -> Sys<()> {
    let policy = sched_getscheduler(k, pid)?;
    sched_setscheduler(k, pid, policy as i32, priority)
}

pub fn sched_rr_get_interval(k: &mut Kernel, pid: Pid, out: Ptr<Timespec>) -> Sys<()> {
    sched_getscheduler(k, pid)?;
    Ok(k.memory.write(out, k.config.time_slice.into())?)
}
