//! File locks: the `flock` call, and the record locks that `fcntl` asks for.
//!
//! Every owner in the guest holds its locks through a host open file of its own. So the host works out
//! ranges and conflicts, and processes outside see the locks. We add the waiting.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::SeekFrom;
use std::ops::Range;
use std::rc::{Rc, Weak};

use super::io::{SEEK_CUR, SEEK_END, SEEK_SET};
use super::{OpenFile, shown};
use crate::abi::{Errno, Fd, OpenFlags, Pid, Ptr, guest_struct};
use crate::host::{FileKey, HostFd, HostPath, LockKind};
use crate::tasks::Wait;
use crate::time::SECOND;
use crate::{Halt, Kernel, Sys};

#[derive(Default)]
pub(super) struct Locks {
    holders: Vec<Weak<LockHolder>>,
    /// This counts the changes that may let a waiter through.
    changes: Rc<Cell<u64>>,
}

/// An owner that may hold locks on a file.
pub struct LockHolder {
    key: FileKey,
    changes: Rc<Cell<u64>>,
}

impl Drop for LockHolder {
    fn drop(&mut self) {
        self.changes.update(|changes| changes + 1);
    }
}

impl Locks {
    fn new_holder(&mut self, key: FileKey) -> Rc<LockHolder> {
        let holder = Rc::new(LockHolder { key, changes: self.changes.clone() });
        self.holders.retain(|holder| holder.strong_count() > 0);
        self.holders.push(Rc::downgrade(&holder));
        holder
    }
}

/// The host files through which a process holds its record locks.
#[derive(Default)]
pub(super) struct ProcessLocks(BTreeMap<FileKey, LockFile>);

struct LockFile {
    fd: Rc<HostFd>,
    /// Dropping this tells waiters that the locks are gone.
    _holder: Rc<LockHolder>,
}

impl ProcessLocks {
    /// Closing any descriptor for a file drops all of the process's locks on it.
    pub fn on_close(&mut self, file: &OpenFile) {
        if !self.0.is_empty()
            && let Some(fd) = file.host()
            && let Ok(metadata) = fd.metadata()
        {
            self.0.remove(&metadata.key);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum LockOwner {
    Process,
    OpenFile,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum LockCommand {
    Test,
    Set,
    SetAfterWaiting,
}

guest_struct! {
    /// Linux's `struct flock`.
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

const F_RDLCK: u16 = 0;
const F_WRLCK: u16 = 1;
pub(super) const F_UNLCK: u16 = 2;

impl RecordLock {
    /// The kind of lock that is asked for, where `None` unlocks.
    fn kind(&self) -> Result<Option<LockKind>, Errno> {
        match self.kind {
            F_RDLCK => Ok(Some(LockKind::Shared)),
            F_WRLCK => Ok(Some(LockKind::Exclusive)),
            F_UNLCK => Ok(None),
            _ => Err(Errno::EINVAL),
        }
    }

    /// The bytes that it covers. A length of 0 reaches to the end, and a negative one reaches backwards.
    fn range(&self, fd: &HostFd) -> Result<Range<u64>, Errno> {
        let base = match u32::from(self.whence) {
            SEEK_SET => 0,
            SEEK_CUR => fd.seek(SeekFrom::Current(0))?,
            SEEK_END => fd.metadata()?.size,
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
        if let Some(own) = self.process().descriptors.locks.0.get(&key) {
            return Ok(own.fd.clone());
        }
        let path = HostPath::of_open(fd);
        let own = Rc::new(path.open(OpenFlags::RDWR, 0).or_else(|_| path.open(fd.flags()?, 0))?);
        let holder = self.files.locks.new_holder(key);
        self.process_mut().descriptors.locks.0.insert(key, LockFile { fd: own.clone(), _holder: holder });
        Ok(own)
    }

    /// Turns the host's answer to a request for a lock into the guest's.
    fn after_locking(
        &mut self,
        result: Result<(), Errno>,
        file: &OpenFile,
        key: FileKey,
        may_wait: bool,
    ) -> Sys<()> {
        let locks = &self.files.locks;
        if !matches!(result, Err(Errno::EAGAIN | Errno::EACCES)) {
            locks.changes.update(|changes| changes + 1);
            return Ok(result?);
        }
        let holders =
            locks.holders.iter().filter_map(Weak::upgrade).filter(|holder| holder.key == key).count();
        let changes = locks.changes.clone();
        let seen = changes.get();
        let wait = if holders > 1 {
            // Probably another guest holds it. The deadline is for when it is somebody outside after all.
            Wait::until(move |_, _| changes.get() != seen).or_until(Some(self.clock.now() + SECOND))
        } else {
            self.note_talk(format_args!("a process outside held a lock on {}", shown(&file.name())));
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
            processes.find(|process| process.descriptors.locks.0.get(&key).is_some_and(|own| holds(&own.fd)));
        holder.map(|process| process.pid)
    }
}

/// Serves `F_GETLK`, `F_SETLK` and `F_SETLKW`, and their `F_OFD_` forms.
pub(super) fn record_lock(
    k: &mut Kernel,
    file: &OpenFile,
    owner: LockOwner,
    command: LockCommand,
    pointer: Ptr<RecordLock>,
) -> Sys<()> {
    let lock = k.memory.read(pointer)?;
    let fd = file.host().ok_or(Errno::EINVAL)?;
    let kind = lock.kind()?;
    let range = lock.range(fd)?;
    let key = fd.metadata()?.key;
    let fd = match owner {
        LockOwner::Process => &*k.process_lock_file(fd, key)?,
        LockOwner::OpenFile => {
            k.register_holder(file, key);
            fd
        }
    };
    if command == LockCommand::Test {
        let answer = match fd.conflicting_lock(kind.ok_or(Errno::EINVAL)?, &range)? {
            Some(conflict) => describe_conflict(k, key, &conflict, lock),
            None => RecordLock { kind: F_UNLCK, ..lock },
        };
        return Ok(k.memory.write(pointer, answer)?);
    }
    match kind {
        Some(LockKind::Shared) if !file.flags().readable() => Err(Errno::EBADF.into()),
        Some(LockKind::Exclusive) if !file.flags().writable() => Err(Errno::EBADF.into()),
        _ => k.after_locking(fd.lock_range(kind, &range), file, key, command == LockCommand::SetAfterWaiting),
    }
}

fn describe_conflict(
    k: &Kernel,
    key: FileKey,
    conflict: &(LockKind, Range<u64>),
    asked: RecordLock,
) -> RecordLock {
    let (kind, range) = conflict;
    RecordLock {
        kind: if *kind == LockKind::Shared { F_RDLCK } else { F_WRLCK },
        whence: SEEK_SET as u16,
        start: range.start as i64,
        length: if range.end == u64::MAX { 0 } else { (range.end - range.start) as i64 },
        pid: k.holder_of(key, conflict).map_or(-1, |pid| pid.0),
        ..asked
    }
}

pub fn flock(k: &mut Kernel, fd: Fd, operation: u32) -> Sys<()> {
    const LOCK_SH: u32 = 1;
    const LOCK_EX: u32 = 2;
    const LOCK_NB: u32 = 4;
    const LOCK_UN: u32 = 8;
    let file = k.file(fd)?;
    let kind = match operation & !LOCK_NB {
        LOCK_SH => Some(LockKind::Shared),
        LOCK_EX => Some(LockKind::Exclusive),
        LOCK_UN => None,
        _ => return Err(Errno::EINVAL.into()),
    };
    let Some(host) = file.host() else {
        return Err(k.unsupported("flock on a file that is not the host's", Errno::EINVAL).into());
    };
    let key = host.metadata()?.key;
    k.register_holder(&file, key);
    k.after_locking(host.lock_whole(kind), &file, key, operation & LOCK_NB == 0)
}
