//! File locks.
//!
//! Every owner in the guest holds its locks through a host open file of its own. So the host works out
//! ranges and conflicts, and processes outside see the locks. We add the waiting.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::SeekFrom;
use std::ops::Range;
use std::rc::{Rc, Weak};

use super::OpenFile;
use crate::abi::{Errno, Fd, OpenFlags, Pid, Ptr, guest_struct};
use crate::host::{FileKey, HostFd, HostPath, LockKind};
use crate::tasks::Wait;
use crate::time::SECOND;
use crate::{Halt, Kernel, Sys};

#[derive(Default)]
pub(super) struct Locks {
    holders: Vec<Weak<Holder>>,
    /// Counts the changes that may let a waiter through.
    changes: Rc<Cell<u64>>,
}

/// An owner that may hold locks on a file.
pub struct Holder {
    key: FileKey,
    changes: Rc<Cell<u64>>,
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.changes.update(|changes| changes + 1);
    }
}

impl Locks {
    fn new_holder(&mut self, key: FileKey) -> Rc<Holder> {
        let holder = Rc::new(Holder { key, changes: self.changes.clone() });
        self.holders.retain(|holder| holder.strong_count() > 0);
        self.holders.push(Rc::downgrade(&holder));
        holder
    }
}

/// The host files through which a process holds its record locks.
#[derive(Default)]
pub(super) struct ProcessLocks(BTreeMap<FileKey, (Rc<HostFd>, Rc<Holder>)>);

impl ProcessLocks {
    /// Closing any descriptor for a file drops all of the process's locks on it.
    pub fn on_close(&mut self, file: &OpenFile) {
        if let Some(metadata) = file.host().filter(|_| !self.0.is_empty()).and_then(|fd| fd.metadata().ok()) {
            self.0.remove(&metadata.key);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Process,
    OpenFile,
}

guest_struct! {
    /// `struct flock`.
    pub struct RecordLock {
        kind: u16,
        whence: u16,
        padding: u32,
        start: i64,
        length: i64,
        pid: i32,
        more_padding: u32,
    }
}

/// By the value of `l_type`.
const KINDS: [Option<LockKind>; 3] = [Some(LockKind::Shared), Some(LockKind::Exclusive), None];

impl RecordLock {
    fn range(&self, fd: &HostFd) -> Result<Range<u64>, Errno> {
        let base = match self.whence {
            0 => 0,
            1 => fd.seek(SeekFrom::Current(0))?,
            2 => fd.metadata()?.size,
            _ => return Err(Errno::EINVAL),
        };
        let start = (base as i64).checked_add(self.start).ok_or(Errno::EOVERFLOW)?;
        let other = start.checked_add(self.length).ok_or(Errno::EOVERFLOW)?;
        let first = start.min(other).try_into().or(Err(Errno::EINVAL))?;
        Ok(first..if self.length == 0 { u64::MAX } else { start.max(other) as u64 })
    }
}

impl Kernel {
    fn register_holder(&mut self, file: &OpenFile, key: FileKey) {
        file.lock_holder.borrow_mut().get_or_insert_with(|| self.files.locks.new_holder(key));
    }

    fn process_lock_file(&mut self, fd: &HostFd, key: FileKey) -> Result<Rc<HostFd>, Errno> {
        if let Some((own, _)) = self.process().descriptors.locks.0.get(&key) {
            return Ok(own.clone());
        }
        let path = HostPath::of_open(fd);
        let own = Rc::new(path.open(OpenFlags::RDWR, 0).or_else(|_| path.open(fd.flags()?, 0))?);
        let holder = self.files.locks.new_holder(key);
        self.process_mut().descriptors.locks.0.insert(key, (own.clone(), holder));
        Ok(own)
    }

    /// Turns the host's answer to a request for a lock into the guest's.
    fn after_locking(&mut self, result: Result<(), Errno>, key: FileKey, may_wait: bool) -> Sys<()> {
        let locks = &self.files.locks;
        if !matches!(result, Err(Errno::EAGAIN | Errno::EACCES)) {
            locks.changes.update(|changes| changes + 1);
            return Ok(result?);
        }
        let holders =
            locks.holders.iter().filter_map(Weak::upgrade).filter(|holder| holder.key == key).count();
        let (changes, seen) = (locks.changes.clone(), locks.changes.get());
        let wait = if holders > 1 {
            // Probably another guest holds it. The deadline is for when it is somebody outside after all.
            Wait::until(move |_, _| changes.get() != seen).or_until(Some(self.clock.now() + SECOND))
        } else {
            self.note_outside("a process outside held a file lock");
            Wait::to_retry_outside(self)
        };
        Err(if may_wait { Halt::Wait(wait.restartable()) } else { Errno::EAGAIN.into() })
    }

    /// The guest process that holds a lock: the one to which it is no obstacle.
    fn holder_of(&self, key: FileKey, lock: &(LockKind, Range<u64>)) -> Option<Pid> {
        let holds = |fd: &HostFd| {
            fd.conflicting_lock(LockKind::Exclusive, &lock.1).ok().flatten().as_ref() != Some(lock)
        };
        let mut processes = self.processes.values().filter(|process| process.pid != self.task().process);
        let holder =
            processes.find(|process| process.descriptors.locks.0.get(&key).is_some_and(|own| holds(&own.0)));
        holder.map(|process| process.pid)
    }
}

/// `command` is 0 to test, 1 to set, and 2 to set after waiting.
pub(super) fn record_lock(
    k: &mut Kernel,
    file: &OpenFile,
    owner: Owner,
    command: u32,
    pointer: Ptr<RecordLock>,
) -> Sys<()> {
    let (mut lock, fd) = (k.memory.read(pointer)?, file.host().ok_or(Errno::EINVAL)?);
    let (kind, range) = (*KINDS.get(usize::from(lock.kind)).ok_or(Errno::EINVAL)?, lock.range(fd)?);
    let key = fd.metadata()?.key;
    let own = if owner == Owner::Process { Some(k.process_lock_file(fd, key)?) } else { None };
    if own.is_none() {
        k.register_holder(file, key);
    }
    let fd = own.as_deref().unwrap_or(fd);
    if command > 0 {
        return match kind {
            Some(LockKind::Shared) if !file.flags().readable() => Err(Errno::EBADF.into()),
            Some(LockKind::Exclusive) if !file.flags().writable() => Err(Errno::EBADF.into()),
            _ => k.after_locking(fd.lock_range(kind, &range), key, command == 2),
        };
    }
    let conflict = fd.conflicting_lock(kind.ok_or(Errno::EINVAL)?, &range)?;
    lock.kind =
        KINDS.iter().take_while(|&&kind| kind != conflict.as_ref().map(|conflict| conflict.0)).count() as u16;
    if let Some(conflict @ (_, range)) = &conflict {
        let length = if range.end == u64::MAX { 0 } else { range.end - range.start };
        let pid = k.holder_of(key, conflict).map_or(-1, |pid| pid.0);
        lock = RecordLock { whence: 0, start: range.start as i64, length: length as i64, pid, ..lock };
    }
    Ok(k.memory.write(pointer, lock)?)
}

pub fn flock(k: &mut Kernel, fd: Fd, operation: u32) -> Sys<()> {
    const NONBLOCKING: u32 = 4;
    let file = k.file(fd)?;
    let kind = match operation & !NONBLOCKING {
        1 => Some(LockKind::Shared),
        2 => Some(LockKind::Exclusive),
        8 => None,
        _ => return Err(Errno::EINVAL.into()),
    };
    let Some(host) = file.host() else {
        return Err(k.unsupported("flock on a file that is not the host's", Errno::EINVAL).into());
    };
    let key = host.metadata()?.key;
    k.register_holder(&file, key);
    k.after_locking(host.lock_whole(kind), key, operation & NONBLOCKING == 0)
}
