//! The keys, ids and permissions that semaphore sets, message queues and shared memory segments have in common.

use std::collections::BTreeMap;

use crate::Kernel;
use crate::abi::{Errno, Pid, guest_struct};
use crate::time::SECOND;

pub const IPC_PRIVATE: i32 = 0;
pub const IPC_RMID: i32 = 0;
pub const IPC_SET: i32 = 1;
pub const IPC_STAT: i32 = 2;
pub const IPC_INFO: i32 = 3;
const IPC_CREAT: u32 = 0o1000;
const IPC_EXCL: u32 = 0o2000;
const PERMISSION_BITS: u32 = 0o777;
/// Linux's default `SEMMNI` and `MSGMNI`.
pub const MOST_OBJECTS: usize = 32000;

guest_struct! {
    /// `ipc_perm`.
    pub struct IpcPermissions {
        pub key: i32,
        user: u32,
        group: u32,
        creator_user: u32,
        creator_group: u32,
        pub mode: u32,
        unused: [u64; 3],
    }
}

/// What a call must be allowed to do.
#[derive(Clone, Copy)]
pub enum Right {
    /// The `*_STAT_ANY` commands need none.
    Nothing,
    Read,
    Write,
    Execute,
    /// To change the permissions or remove the object, which is for its owner and its creator.
    Control,
}

/// Who makes a call, and when.
pub struct IpcCaller {
    pub pid: Pid,
    /// In seconds since 1970.
    pub date: u64,
    user: u32,
    group: u32,
    other_groups: Vec<u32>,
}

impl IpcCaller {
    pub fn of(k: &Kernel) -> Self {
        let credentials = &k.process().inherited.credentials;
        Self {
            pid: k.task().process,
            date: k.clock.date() / SECOND,
            user: credentials.user.effective,
            group: credentials.group.effective,
            other_groups: credentials.groups.clone(),
        }
    }

    pub fn is_root(&self) -> bool {
        self.user == 0
    }

    fn is_in(&self, group: u32) -> bool {
        self.group == group || self.other_groups.contains(&group)
    }
}

impl IpcPermissions {
    fn is_owned_by(&self, caller: &IpcCaller) -> bool {
        caller.user == self.user || caller.user == self.creator_user
    }

    /// `wanted` holds one set of read, write and execute bits.
    fn check_bits(&self, caller: &IpcCaller, wanted: u32) -> Result<(), Errno> {
        let granted = if self.is_owned_by(caller) {
            self.mode >> 6
        } else if caller.is_in(self.group) || caller.is_in(self.creator_group) {
            self.mode >> 3
        } else {
            self.mode
        };
        if wanted & !granted == 0 || caller.is_root() { Ok(()) } else { Err(Errno::EACCES) }
    }

    pub fn check(&self, caller: &IpcCaller, right: Right) -> Result<(), Errno> {
        match right {
            Right::Nothing => Ok(()),
            Right::Read => self.check_bits(caller, 0o4),
            Right::Write => self.check_bits(caller, 0o2),
            Right::Execute => self.check_bits(caller, 0o1),
            Right::Control if self.is_owned_by(caller) || caller.is_root() => Ok(()),
            Right::Control => Err(Errno::EPERM),
        }
    }
}

pub struct Registered<T> {
    pub permissions: IpcPermissions,
    /// The date of its creation, or of the last change by a `*ctl` call.
    pub changed: u64,
    pub object: T,
}

impl<T> Registered<T> {
    /// What `IPC_SET` does to every kind of object.
    pub fn set_permissions(&mut self, caller: &IpcCaller, new: IpcPermissions) -> Result<(), Errno> {
        if new.user == u32::MAX || new.group == u32::MAX {
            return Err(Errno::EINVAL);
        }
        self.permissions.user = new.user;
        self.permissions.group = new.group;
        self.permissions.mode = (self.permissions.mode & !PERMISSION_BITS) | (new.mode & PERMISSION_BITS);
        self.changed = caller.date;
        Ok(())
    }
}

/// The objects of one kind. An id also serves as the index that the `*_STAT` commands take.
pub struct Registry<T> {
    pub by_id: BTreeMap<i32, Registered<T>>,
    last_id: i32,
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self { by_id: BTreeMap::new(), last_id: 0 }
    }
}

impl<T> Registry<T> {
    /// Does what `semget`, `msgget` and `shmget` share, and returns the id. `suits` judges an existing object.
    pub fn find_or_create(
        &mut self,
        caller: &IpcCaller,
        key: i32,
        flags: u32,
        suits: impl FnOnce(&T) -> bool,
        create: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<u32, Errno> {
        if key != IPC_PRIVATE {
            if let Some((&id, existing)) = self.by_id.iter().find(|(_, entry)| entry.permissions.key == key) {
                if flags & IPC_CREAT != 0 && flags & IPC_EXCL != 0 {
                    return Err(Errno::EEXIST);
                }
                if !suits(&existing.object) {
                    return Err(Errno::EINVAL);
                }
                existing.permissions.check_bits(caller, (flags >> 6 | flags >> 3 | flags) & 0o7)?;
                return Ok(id as u32);
            }
            if flags & IPC_CREAT == 0 {
                return Err(Errno::ENOENT);
            }
        }
        let object = create()?;
        if self.by_id.len() >= MOST_OBJECTS || self.last_id == i32::MAX {
            return Err(Errno::ENOSPC);
        }
        let permissions = IpcPermissions {
            key,
            user: caller.user,
            group: caller.group,
            creator_user: caller.user,
            creator_group: caller.group,
            mode: flags & PERMISSION_BITS,
            unused: [0; 3],
        };
        self.last_id += 1;
        self.by_id.insert(self.last_id, Registered { permissions, changed: caller.date, object });
        Ok(self.last_id as u32)
    }

    /// The object with this id, if the caller has the right to it.
    pub fn get(&mut self, caller: &IpcCaller, id: i32, right: Right) -> Result<&mut Registered<T>, Errno> {
        let entry = self.by_id.get_mut(&id).ok_or(Errno::EINVAL)?;
        entry.permissions.check(caller, right)?;
        Ok(entry)
    }

    pub fn remove(&mut self, caller: &IpcCaller, id: i32) -> Result<T, Errno> {
        self.get(caller, id, Right::Control)?;
        Ok(self.by_id.remove(&id).ok_or(Errno::EINVAL)?.object)
    }

    pub fn objects(&self) -> impl Iterator<Item = &T> {
        self.by_id.values().map(|entry| &entry.object)
    }

    /// What the `*_INFO` commands return.
    pub fn highest_id(&self) -> u32 {
        self.by_id.last_key_value().map_or(0, |(&id, _)| id as u32)
    }
}
