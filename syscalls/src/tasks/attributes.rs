//! Small per-thread and per-process settings: `prctl`, the TLS base, priority and scheduling policy.

use crate::abi::{Addr, Errno, Pid, Ptr, Signal, Timespec, text_field, until_nul};
use crate::memory::ADDRESS_LIMIT;
use crate::{Kernel, Sys};

/// Settings that the guest can read back, and that change nothing here.
#[derive(Clone, Default)]
pub struct Settings {
    pub nice: i32,
    policy: i32,
    personality: u32,
    not_dumpable: bool,
    no_new_privileges: bool,
    no_huge_pages: bool,
}

pub fn arch_prctl(k: &mut Kernel, command: u32, address: Addr) -> Sys<()> {
    const SET_GS: u32 = 0x1001;
    const SET_FS: u32 = 0x1002;
    const GET_FS: u32 = 0x1003;
    const GET_GS: u32 = 0x1004;
    let (context, memory) = k.running();
    match command {
        SET_FS | SET_GS if address >= ADDRESS_LIMIT => return Err(Errno::EPERM.into()),
        SET_FS => context.fs_base = address.0,
        SET_GS => context.gs_base = address.0,
        GET_FS => memory.write(address.into(), context.fs_base)?,
        GET_GS => memory.write(address.into(), context.gs_base)?,
        // The rest concern features that our CPU does not have, such as shadow stacks.
        _ => return Err(Errno::EINVAL.into()),
    }
    Ok(())
}

pub fn prctl(k: &mut Kernel, option: i32, value: u64) -> Sys<u32> {
    const SET_PDEATHSIG: i32 = 1;
    const GET_PDEATHSIG: i32 = 2;
    const GET_DUMPABLE: i32 = 3;
    const SET_DUMPABLE: i32 = 4;
    const SET_NAME: i32 = 15;
    const GET_NAME: i32 = 16;
    const CAPBSET_READ: i32 = 23;
    const SET_TIMERSLACK: i32 = 29;
    const SET_CHILD_SUBREAPER: i32 = 36;
    const GET_CHILD_SUBREAPER: i32 = 37;
    const SET_NO_NEW_PRIVS: i32 = 38;
    const GET_NO_NEW_PRIVS: i32 = 39;
    const SET_THP_DISABLE: i32 = 41;
    const GET_THP_DISABLE: i32 = 42;
    const SET_VMA: i32 = 0x5356_4d41;
    let (process, address) = (k.process_mut(), Addr(value));
    let settings = &mut process.inherited.settings;
    match option {
        SET_PDEATHSIG => {
            process.parent_death_signal = (value != 0).then(|| Signal::new(value as i32)).transpose()?
        }
        GET_PDEATHSIG => {
            let number = process.parent_death_signal.map_or(0, Signal::number);
            k.memory.write(address.into(), number)?;
        }
        SET_CHILD_SUBREAPER => process.adopts_orphans = value != 0,
        GET_CHILD_SUBREAPER => {
            let adopts = i32::from(process.adopts_orphans);
            k.memory.write(address.into(), adopts)?;
        }
        SET_NAME => {
            let name =
                k.memory.read_string(address, 16).or_else(|_| k.memory.read_array(address.into(), 15))?;
            k.task_mut().name = until_nul(&name).to_vec();
        }
        GET_NAME => k.memory.write(address.into(), text_field::<16>(&k.task().name))?,
        SET_DUMPABLE => settings.not_dumpable = value == 0,
        GET_DUMPABLE => return Ok((!settings.not_dumpable).into()),
        SET_NO_NEW_PRIVS => settings.no_new_privileges = true,
        GET_NO_NEW_PRIVS => return Ok(settings.no_new_privileges.into()),
        SET_THP_DISABLE => settings.no_huge_pages = value != 0,
        GET_THP_DISABLE => return Ok(settings.no_huge_pages.into()),
        CAPBSET_READ if value <= 40 => return Ok(1),
        // Our timers are exact.
        SET_TIMERSLACK => {}
        // Naming mappings is optional in Linux too.
        CAPBSET_READ | SET_VMA => return Err(Errno::EINVAL.into()),
        _ => return Err(k.unsupported(format!("prctl option {option}"), Errno::EINVAL).into()),
    }
    Ok(0)
}

pub fn personality(k: &mut Kernel, new: u32) -> Sys<u32> {
    const NO_RANDOM_ADDRESSES: u32 = 0x40000;
    let old = k.process().inherited.settings.personality;
    match new {
        u32::MAX => {}
        0 | NO_RANDOM_ADDRESSES => k.process_mut().inherited.settings.personality = new,
        _ => return Err(k.unsupported(format!("personality {new:#x}"), Errno::EINVAL).into()),
    }
    Ok(old)
}

/// `who` only counts when `which` is `PRIO_PROCESS`; a group or a user is taken as the caller.
fn nice(k: &mut Kernel, which: u32, who: Pid) -> Result<&mut i32, Errno> {
    let who = *[who, Pid(0), Pid(0)].get(which as usize).ok_or(Errno::EINVAL)?;
    Ok(&mut k.process_or_self(who)?.inherited.settings.nice)
}

pub fn getpriority(k: &mut Kernel, which: u32, who: Pid) -> Sys<u32> {
    Ok((20 - *nice(k, which, who)?) as u32)
}

pub fn setpriority(k: &mut Kernel, which: u32, who: Pid, value: i32) -> Sys<()> {
    let is_root = k.process().inherited.credentials.user.effective == 0;
    let nice = nice(k, which, who)?;
    if value < *nice && !is_root {
        return Err(Errno::EACCES.into());
    }
    *nice = value.clamp(-20, 19);
    Ok(())
}

/// The lowest and highest priority of a scheduling policy.
fn priorities(policy: i32) -> Result<(u32, u32), Errno> {
    match policy {
        0 | 3 | 5 => Ok((0, 0)),
        1 | 2 => Ok((1, 99)),
        _ => Err(Errno::EINVAL),
    }
}

pub fn sched_get_priority_min(_: &mut Kernel, policy: i32) -> Sys<u32> {
    Ok(priorities(policy)?.0)
}

pub fn sched_get_priority_max(_: &mut Kernel, policy: i32) -> Sys<u32> {
    Ok(priorities(policy)?.1)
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
    let (lowest, highest) = priorities(policy)?;
    if !(lowest..=highest).contains(&k.memory.read(priority)?) {
        return Err(Errno::EINVAL.into());
    }
    if highest > 0 {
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
