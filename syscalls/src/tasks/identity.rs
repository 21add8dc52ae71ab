//! Ids of users, groups, processes and sessions.

use super::OUTSIDE_PID;
use crate::abi::{Errno, Pid, Ptr};
use crate::host::Identity;
use crate::{Kernel, Sys};

/// In the `set*id` calls, -1 leaves an id as it is.
const UNCHANGED: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq)]
pub struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
}

/// What the guest is told. The host goes on checking access as the user who started the profiler.
#[derive(Clone)]
pub struct Credentials {
    pub user: Ids,
    pub group: Ids,
    pub groups: Vec<u32>,
}

impl From<Identity> for Credentials {
    fn from(host: Identity) -> Self {
        let all = |id| Ids { real: id, effective: id, saved: id };
        Self { user: all(host.uid), group: all(host.gid), groups: host.groups }
    }
}

/// Selects the user or the group flavour of a call.
pub const USER: bool = true;
pub const GROUP: bool = false;

fn ids<const OF_USER: bool>(k: &mut Kernel) -> &mut Ids {
    let credentials = &mut k.process_mut().inherited.credentials;
    if OF_USER { &mut credentials.user } else { &mut credentials.group }
}

fn is_root(k: &Kernel) -> bool {
    k.process().inherited.credentials.user.effective == 0
}

pub fn get_real<const OF_USER: bool>(k: &mut Kernel) -> Sys<u32> {
    Ok(ids::<OF_USER>(k).real)
}

pub fn get_effective<const OF_USER: bool>(k: &mut Kernel) -> Sys<u32> {
    Ok(ids::<OF_USER>(k).effective)
}

pub fn get_all<const OF_USER: bool>(
    k: &mut Kernel,
    real: Ptr<u32>,
    effective: Ptr<u32>,
    saved: Ptr<u32>,
) -> Sys<()> {
    let ids = *ids::<OF_USER>(k);
    k.memory.write(real, ids.real)?;
    k.memory.write(effective, ids.effective)?;
    Ok(k.memory.write(saved, ids.saved)?)
}

pub fn set_all<const OF_USER: bool>(k: &mut Kernel, real: u32, effective: u32, saved: u32) -> Sys<()> {
    let old = *ids::<OF_USER>(k);
    let permitted = [UNCHANGED, old.real, old.effective, old.saved];
    if !is_root(k) && ![real, effective, saved].iter().all(|id| permitted.contains(id)) {
        return Err(Errno::EPERM.into());
    }
    let pick = |new, old| if new == UNCHANGED { old } else { new };
    let new = Ids {
        real: pick(real, old.real),
        effective: pick(effective, old.effective),
        saved: pick(saved, old.saved),
    };
    if new.effective != old.effective {
        k.warn("the program changed its user or group id, but files are still accessed with yours");
    }
    *ids::<OF_USER>(k) = new;
    Ok(())
}

pub fn set<const OF_USER: bool>(k: &mut Kernel, id: u32) -> Sys<()> {
    let others = if is_root(k) { id } else { UNCHANGED };
    if id == UNCHANGED { Err(Errno::EINVAL.into()) } else { set_all::<OF_USER>(k, others, id, others) }
}

pub fn set_real_and_effective<const OF_USER: bool>(k: &mut Kernel, real: u32, effective: u32) -> Sys<()> {
    let old = *ids::<OF_USER>(k);
    let effective_after = if effective == UNCHANGED { old.effective } else { effective };
    let saved_follows = real != UNCHANGED || (effective != UNCHANGED && effective != old.real);
    set_all::<OF_USER>(k, real, effective, if saved_follows { effective_after } else { UNCHANGED })
}

pub fn getgroups(k: &mut Kernel, room: i32, out: Ptr<u32>) -> Sys<usize> {
    let groups = k.process().inherited.credentials.groups.clone();
    if room != 0 {
        if room < groups.len() as i32 {
            return Err(Errno::EINVAL.into());
        }
        k.memory.write_bytes(out.addr, zerocopy::IntoBytes::as_bytes(&groups[..]))?;
    }
    Ok(groups.len())
}

pub fn setgroups(k: &mut Kernel, count: u32, groups: Ptr<u32>) -> Sys<()> {
    if !is_root(k) {
        return Err(Errno::EPERM.into());
    }
    if count > 65536 {
        return Err(Errno::EINVAL.into());
    }
    let mut groups = k.memory.read_array(groups, count as usize)?;
    groups.sort_unstable();
    k.process_mut().inherited.credentials.groups = groups;
    Ok(())
}

/// Root has every capability, and other users none.
pub fn capget(k: &mut Kernel, header: Ptr<u32>, out: Ptr<[u32; 6]>) -> Sys<()> {
    const VERSION: u32 = 0x2008_0522;
    if k.memory.read(header)? != VERSION {
        k.memory.write(header, VERSION)?;
        return if out.is_null() { Ok(()) } else { Err(Errno::EINVAL.into()) };
    }
    let sets = if is_root(k) { [u32::MAX, u32::MAX, 0, 0x1ff, 0x1ff, 0] } else { [0; 6] };
    Ok(k.memory.write_optional(out, sets)?)
}

pub fn getpid(k: &mut Kernel) -> Sys<Pid> {
    Ok(k.task().process)
}

pub fn gettid(k: &mut Kernel) -> Sys<Pid> {
    Ok(k.current)
}

pub fn getppid(k: &mut Kernel) -> Sys<Pid> {
    Ok(k.process().parent)
}

pub fn getpgrp(k: &mut Kernel) -> Sys<Pid> {
    getpgid(k, Pid(0))
}

pub fn getpgid(k: &mut Kernel, pid: Pid) -> Sys<Pid> {
    if pid == OUTSIDE_PID { Ok(pid) } else { Ok(k.process_or_self(pid)?.inherited.group) }
}

pub fn getsid(k: &mut Kernel, pid: Pid) -> Sys<Pid> {
    if pid == OUTSIDE_PID { Ok(pid) } else { Ok(k.process_or_self(pid)?.inherited.session) }
}

pub fn setpgid(k: &mut Kernel, pid: Pid, group: Pid) -> Sys<()> {
    let (caller, session) = (k.task().process, k.process().inherited.session);
    let joinable = k
        .processes
        .values()
        .any(|other| (other.inherited.group, other.inherited.session) == (group, session));
    let target = k.process_or_self(pid)?;
    let group = if group == Pid(0) { target.pid } else { group };
    let refusal = match () {
        () if group.0 < 0 => Errno::EINVAL,
        () if target.pid != caller && target.parent != caller => Errno::ESRCH,
        () if target.inherited.session != session || session == target.pid => Errno::EPERM,
        () if target.pid != caller && target.has_executed => Errno::EACCES,
        () if group != target.pid && !joinable => Errno::EPERM,
        () => {
            target.inherited.group = group;
            return Ok(());
        }
    };
    Err(refusal.into())
}

pub fn setsid(k: &mut Kernel) -> Sys<Pid> {
    let pid = k.task().process;
    if !k.group_members(pid).is_empty() {
        return Err(Errno::EPERM.into());
    }
    let inherited = &mut k.process_mut().inherited;
    (inherited.group, inherited.session) = (pid, pid);
    Ok(pid)
}
