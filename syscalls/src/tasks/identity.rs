//! The syscalls that read and change the ids of users, groups, processes and sessions.

use super::OUTSIDE_PID;
use super::capabilities::{Capabilities, Capability};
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

impl Ids {
    pub(super) fn include(self, id: u32) -> bool {
        [self.real, self.effective, self.saved].contains(&id)
    }
}

/// What the guest is told. The host goes on checking access as the user who started the profiler.
#[derive(Clone)]
pub struct Credentials {
    pub user: Ids,
    pub group: Ids,
    pub groups: Vec<u32>,
    pub capabilities: Capabilities,
}

impl Credentials {
    pub(super) fn follow_exec(&mut self) {
        self.user.saved = self.user.effective;
        self.group.saved = self.group.effective;
        self.capabilities.follow_exec(self.user);
    }

    /// Whether kill(2) lets a process with these credentials signal one with `target`.
    pub fn may_signal(&self, target: &Self) -> bool {
        let owns = |id| id == target.user.real || id == target.user.saved;
        owns(self.user.real)
            || owns(self.user.effective)
            || self.capabilities.effective & Capability::KILL.bit() != 0
    }
}

impl From<Identity> for Credentials {
    fn from(host: Identity) -> Self {
        let all = |id| Ids { real: id, effective: id, saved: id };
        let user = all(host.uid);
        Self { user, group: all(host.gid), groups: host.groups, capabilities: Capabilities::at_start(user) }
    }
}

/// Selects the user or the group flavour of a call.
pub const USER: bool = true;
pub const GROUP: bool = false;

fn ids<const OF_USER: bool>(k: &mut Kernel) -> &mut Ids {
    let credentials = &mut k.process_mut().inherited.credentials;
    if OF_USER { &mut credentials.user } else { &mut credentials.group }
}

fn may_take_any_id<const OF_USER: bool>(k: &Kernel) -> bool {
    k.is_capable(if OF_USER { Capability::SETUID } else { Capability::SETGID })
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
    let are_own = [real, effective, saved].into_iter().all(|id| id == UNCHANGED || old.include(id));
    if !are_own && !may_take_any_id::<OF_USER>(k) {
        return Err(Errno::EPERM.into());
    }
    let pick = |new, old| if new == UNCHANGED { old } else { new };
    let new = Ids {
        real: pick(real, old.real),
        effective: pick(effective, old.effective),
        saved: pick(saved, old.saved),
    };
    if new.effective != old.effective && k.config.container.is_none() {
        k.warn("the program changed its user or group id, but files are still accessed with yours");
    }
    *ids::<OF_USER>(k) = new;
    if OF_USER {
        k.process_mut().inherited.credentials.capabilities.follow_user_change(old, new);
    }
    Ok(())
}

pub fn set<const OF_USER: bool>(k: &mut Kernel, id: u32) -> Sys<()> {
    if id == UNCHANGED {
        return Err(Errno::EINVAL.into());
    }
    let real_and_saved = if may_take_any_id::<OF_USER>(k) { id } else { UNCHANGED };
    set_all::<OF_USER>(k, real_and_saved, id, real_and_saved)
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
    const NGROUPS_MAX: u32 = 65536;
    if !may_take_any_id::<GROUP>(k) {
        return Err(Errno::EPERM.into());
    }
    if count > NGROUPS_MAX {
        return Err(Errno::EINVAL.into());
    }
    let mut groups = k.memory.read_array(groups, count as usize)?;
    groups.sort_unstable();
    k.process_mut().inherited.credentials.groups = groups;
    Ok(())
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
    let caller = k.task().process;
    let session = k.process().inherited.session;
    let is_in_session = k
        .processes
        .values()
        .any(|other| other.inherited.group == group && other.inherited.session == session);
    let target = k.process_or_self(pid)?;
    let group = if group == Pid(0) { target.pid } else { group };
    if group.0 < 0 {
        return Err(Errno::EINVAL.into());
    }
    if target.pid != caller && target.parent != caller {
        return Err(Errno::ESRCH.into());
    }
    if target.inherited.session != session || session == target.pid {
        return Err(Errno::EPERM.into());
    }
    if target.pid != caller && target.has_executed {
        return Err(Errno::EACCES.into());
    }
    if group != target.pid && !is_in_session {
        return Err(Errno::EPERM.into());
    }
    target.inherited.group = group;
    Ok(())
}

pub fn setsid(k: &mut Kernel) -> Sys<Pid> {
    let pid = k.task().process;
    if !k.group_members(pid).is_empty() {
        return Err(Errno::EPERM.into());
    }
    let inherited = &mut k.process_mut().inherited;
    inherited.group = pid;
    inherited.session = pid;
    Ok(pid)
}
