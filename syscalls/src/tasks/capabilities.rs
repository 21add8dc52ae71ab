//! A process's capabilities, per capabilities(7).
//!
//! They decide only what our own kernel allows, such as a change of user. Programs drop them and check that
//! they are gone, so they follow Linux's rules. No file grants any.

use super::identity::Ids;
use super::{INIT_PID, OUTSIDE_PID};
use crate::abi::{Errno, Pid, Ptr, guest_struct};
use crate::{Kernel, Sys};

/// A capability's number.
#[derive(Clone, Copy)]
pub struct Capability(u8);

impl Capability {
    pub const CHOWN: Self = Self(0);
    pub const KILL: Self = Self(5);
    pub const SETGID: Self = Self(6);
    pub const SETUID: Self = Self(7);
    pub const SETPCAP: Self = Self(8);
    pub const IPC_LOCK: Self = Self(14);
    pub const SYS_PTRACE: Self = Self(19);
    pub const SYS_ADMIN: Self = Self(21);
    pub const SYS_NICE: Self = Self(23);
    pub const SYS_RESOURCE: Self = Self(24);
    /// `CAP_LAST_CAP` in the Linux that we claim to be.
    const LAST: Self = Self(40);

    pub(super) fn new(number: u64) -> Result<Self, Errno> {
        if number <= Self::LAST.0.into() { Ok(Self(number as u8)) } else { Err(Errno::EINVAL) }
    }

    pub(super) const fn bit(self) -> u64 {
        1 << self.0
    }
}

const ALL: u64 = 2 * Capability::LAST.bit() - 1;

/// Each set has a bit for each capability.
#[derive(Clone, Copy)]
pub struct Capabilities {
    pub effective: u64,
    pub permitted: u64,
    pub inheritable: u64,
    pub bounding: u64,
    /// Whether the permitted set outlasts root's last user id: `PR_SET_KEEPCAPS`.
    pub(super) are_kept: bool,
}

impl Capabilities {
    /// Root starts with every capability, and other users with none.
    pub(super) fn at_start(user: Ids) -> Self {
        let mut capabilities =
            Self { effective: 0, permitted: 0, inheritable: 0, bounding: ALL, are_kept: false };
        capabilities.follow_exec(user);
        capabilities
    }

    pub(super) fn follow_exec(&mut self, user: Ids) {
        let is_root = user.real == 0 || user.effective == 0;
        self.permitted = if is_root { self.bounding | self.inheritable } else { 0 };
        self.effective = if user.effective == 0 { self.permitted } else { 0 };
        self.are_kept = false;
    }

    pub(super) fn follow_user_change(&mut self, old: Ids, new: Ids) {
        if old.include(0) && !new.include(0) && !self.are_kept {
            self.permitted = 0;
            self.effective = 0;
        }
        if old.effective == 0 && new.effective != 0 {
            self.effective = 0;
        } else if old.effective != 0 && new.effective == 0 {
            self.effective = self.permitted;
        }
    }

    /// Whether `capset` may replace these sets with `new`.
    fn may_become(&self, new: &Self) -> bool {
        let is_within = |set: u64, limit: u64| set & !limit == 0;
        let may_inherit_any = self.effective & Capability::SETPCAP.bit() != 0;
        let may_inherit = if may_inherit_any { self.bounding } else { self.bounding & self.permitted };
        is_within(new.permitted, self.permitted)
            && is_within(new.effective, new.permitted)
            && is_within(new.inheritable, self.inheritable | may_inherit)
    }
}

impl Kernel {
    pub(crate) fn is_capable(&self, capability: Capability) -> bool {
        self.process().inherited.credentials.capabilities.effective & capability.bit() != 0
    }
}

guest_struct! {
    /// `__user_cap_header_struct`.
    pub struct CapabilityHeader {
        version: u32,
        pid: i32,
    }

    /// `__user_cap_data_struct`, which holds 32 capabilities of each set.
    pub struct CapabilityWords {
        effective: u32,
        permitted: u32,
        inheritable: u32,
    }
}

/// How many `CapabilityWords` go with a header. For an unknown version, it tells the guest ours and fails.
fn word_count(k: &mut Kernel, header: Ptr<CapabilityHeader>) -> Result<usize, Errno> {
    const LINUX_CAPABILITY_VERSION_1: u32 = 0x1998_0330;
    const LINUX_CAPABILITY_VERSION_2: u32 = 0x2007_1026;
    const LINUX_CAPABILITY_VERSION_3: u32 = 0x2008_0522;
    match k.memory.read(header)?.version {
        LINUX_CAPABILITY_VERSION_1 => Ok(1),
        LINUX_CAPABILITY_VERSION_2 | LINUX_CAPABILITY_VERSION_3 => Ok(2),
        _ => {
            k.memory.write(header.addr.into(), LINUX_CAPABILITY_VERSION_3)?;
            Err(Errno::EINVAL)
        }
    }
}

pub fn capget(k: &mut Kernel, header: Ptr<CapabilityHeader>, out: Ptr<CapabilityWords>) -> Sys<()> {
    let count = match word_count(k, header) {
        // Without a place for the sets, the call only asks for the version.
        Ok(_) | Err(Errno::EINVAL) if out.is_null() => return Ok(()),
        other => other?,
    };
    let pid = Pid(k.memory.read(header)?.pid);
    if pid.0 < 0 {
        return Err(Errno::EINVAL.into());
    }
    let sets = match pid {
        // These two exist for the guest, although it does not run them.
        INIT_PID => Capabilities::at_start(Ids { real: 0, effective: 0, saved: 0 }),
        OUTSIDE_PID => Capabilities::at_start(k.process().inherited.credentials.user),
        _ => k.process_or_self(pid)?.inherited.credentials.capabilities,
    };
    for index in 0..count {
        let word = |set: u64| (set >> (32 * index)) as u32;
        let words = CapabilityWords {
            effective: word(sets.effective),
            permitted: word(sets.permitted),
            inheritable: word(sets.inheritable),
        };
        k.memory.write(out.at(index), words)?;
    }
    Ok(())
}

pub fn capset(k: &mut Kernel, header: Ptr<CapabilityHeader>, sets: Ptr<CapabilityWords>) -> Sys<()> {
    let count = word_count(k, header)?;
    let tid = Pid(k.memory.read(header)?.pid);
    if tid != Pid(0) && tid != k.current {
        return Err(Errno::EPERM.into());
    }
    let old = k.process().inherited.credentials.capabilities;
    let mut new = Capabilities { effective: 0, permitted: 0, inheritable: 0, ..old };
    for (index, words) in k.memory.read_array(sets, count)?.into_iter().enumerate() {
        let bits = |word: u32| u64::from(word) << (32 * index) & ALL;
        new.effective |= bits(words.effective);
        new.permitted |= bits(words.permitted);
        new.inheritable |= bits(words.inheritable);
    }
    if !old.may_become(&new) {
        return Err(Errno::EPERM.into());
    }
    k.process_mut().inherited.credentials.capabilities = new;
    Ok(())
}
