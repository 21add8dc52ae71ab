//! Locks on host files. `files::locks` takes the guest's through these, so that host processes see them.
#![allow(unsafe_code)]

use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};

use rustix::fs::FlockOperation;

use super::{HostFd, tape};
use crate::abi::Errno;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum LockKind {
    Shared,
    Exclusive,
}

impl HostFd {
    /// Sets or clears a lock as `flock` does, without waiting.
    pub fn lock_whole(&self, kind: Option<LockKind>) -> Result<(), Errno> {
        tape::attempt(("lock", self, kind), || {
            let operation = match kind {
                Some(LockKind::Shared) => FlockOperation::NonBlockingLockShared,
                Some(LockKind::Exclusive) => FlockOperation::NonBlockingLockExclusive,
                None => FlockOperation::NonBlockingUnlock,
            };
            Ok(rustix::fs::flock(self, operation)?)
        })
    }

    /// Sets or clears a record lock, without waiting.
    ///
    /// The lock belongs to this open file. One that belonged to our process would vanish whenever any
    /// guest closed the file.
    pub fn lock_range(&self, kind: Option<LockKind>, range: &Range<u64>) -> Result<(), Errno> {
        tape::attempt(("lock range", self, kind, range), || {
            self.lock_call(libc::F_OFD_SETLK, kind, range).map(drop)
        })
    }

    /// A lock through another open file that stands in the way of this one.
    pub fn conflicting_lock(
        &self,
        kind: LockKind,
        range: &Range<u64>,
    ) -> Result<Option<(LockKind, Range<u64>)>, Errno> {
        tape::attempt(("conflicting lock", self, kind, range), || {
            let lock = self.lock_call(libc::F_OFD_GETLK, Some(kind), range)?;
            let end = if lock.l_len == 0 { u64::MAX } else { (lock.l_start + lock.l_len) as u64 };
            let kinds = [LockKind::Shared, LockKind::Exclusive];
            let kind = kinds.into_iter().find(|&kind| lock_type(Some(kind)) == lock.l_type);
            Ok(kind.map(|kind| (kind, lock.l_start as u64..end)))
        })
    }

    fn lock_call(
        &self,
        command: i32,
        kind: Option<LockKind>,
        range: &Range<u64>,
    ) -> Result<libc::flock, Errno> {
        let mut lock = libc::flock {
            l_type: lock_type(kind),
            l_whence: libc::SEEK_SET as _,
            l_start: range.start as _,
            l_len: if range.end == u64::MAX { 0 } else { (range.end - range.start) as _ },
            l_pid: 0,
        };
        // SAFETY: both commands take a pointer to a `flock`, which outlives the call.
        match unsafe { libc::fcntl(self.as_fd().as_raw_fd(), command, &raw mut lock) } {
            -1 => Err(std::io::Error::last_os_error().into()),
            _ => Ok(lock),
        }
    }
}

fn lock_type(kind: Option<LockKind>) -> libc::c_short {
    match kind {
        Some(LockKind::Shared) => libc::F_RDLCK as _,
        Some(LockKind::Exclusive) => libc::F_WRLCK as _,
        None => libc::F_UNLCK as _,
    }
}
