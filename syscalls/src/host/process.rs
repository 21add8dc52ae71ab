//! What the guest inherits from the profiler's own process, and what it may learn of the host around that.

use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::process::Command;

use rustix::fs::Mode;
use rustix::io::FdFlags;
use rustix::process::{self, Resource, Rlimit};

use super::{HostFd, tape};
use crate::abi::{Errno, Limit};

#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub host_name: Vec<u8>,
}

/// This is for the profiler's own use.
pub fn identity() -> Identity {
    Identity {
        uid: process::geteuid().as_raw(),
        gid: process::getegid().as_raw(),
        groups: process::getgroups().unwrap_or_default().iter().map(|group| group.as_raw()).collect(),
        host_name: rustix::system::uname().nodename().to_bytes().to_vec(),
    }
}

pub fn inherited_identity() -> Identity {
    tape::ask("identity", identity)
}

pub fn user_id() -> u32 {
    process::geteuid().as_raw()
}

pub fn fill_random(buffer: &mut [u8]) -> Result<(), Errno> {
    let length = buffer.len();
    tape::fill("random", buffer, |buffer| getrandom::fill(buffer).or(Err(Errno::EIO)), |()| length)
}

/// Does what `kill(id, 0)` does. A negative id names a process group.
pub fn test_process(id: i32) -> Result<(), Errno> {
    tape::attempt(("test process", id), || {
        let pid = id.checked_abs().and_then(process::Pid::from_raw).ok_or(Errno::ESRCH)?;
        Ok(if id < 0 { process::test_kill_process_group(pid) } else { process::test_kill_process(pid) }?)
    })
}

/// Has the host kill a command's process when the calling thread ends, however that happens. Only Linux can.
#[allow(unsafe_code)]
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn end_with_this_process(command: &mut Command) {
    #[cfg(target_os = "linux")]
    {
        let parent = process::getpid();
        let tie = move || {
            process::set_parent_process_death_signal(Some(process::Signal::KILL))?;
            // The parent may have gone before that took effect.
            if process::getppid() == Some(parent) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
        };
        // SAFETY: between `fork` and `exec` it only makes two system calls.
        unsafe { std::os::unix::process::CommandExt::pre_exec(command, tie) };
    }
}

/// Has the host kill this process when the thread that started it ends. Only Linux can.
pub fn end_with_parent() {
    #[cfg(target_os = "linux")]
    let _ = process::set_parent_process_death_signal(Some(process::Signal::KILL));
}

pub fn umask() -> u32 {
    tape::ask("umask", || {
        let mask = process::umask(Mode::empty());
        process::umask(mask);
        mask.bits() as _
    })
}

/// Creates files under a guest's mask. Masking the mode instead would override default ACLs.
pub fn with_umask<T>(mask: u32, create: impl FnOnce() -> T) -> T {
    let ours = process::umask(Mode::from_bits_truncate(mask as _));
    let result = create();
    process::umask(ours);
    result
}

/// The limits that we were started with.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct InheritedLimits {
    pub stack: Limit,
    pub open_files: Limit,
    pub locked_memory: Limit,
}

/// Reads our limits, and then lifts the one on files, since we hold those of every guest process.
pub fn take_limits() -> InheritedLimits {
    tape::ask("limits", || {
        let for_guest = |limit: Rlimit| Limit {
            soft: limit.current.unwrap_or(Limit::INFINITY),
            hard: limit.maximum.unwrap_or(Limit::INFINITY),
        };
        let stack = process::getrlimit(Resource::Stack);
        let open_files = process::getrlimit(Resource::Nofile);
        let _ = process::setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files });
        InheritedLimits {
            stack: for_guest(stack),
            open_files: for_guest(open_files),
            locked_memory: for_guest(process::getrlimit(Resource::Memlock)),
        }
    })
}

/// `ulimit -v`, in bytes.
pub fn address_space_limit() -> Option<u64> {
    process::getrlimit(Resource::As).current
}

#[allow(unsafe_code)]
pub fn physical_memory() -> u64 {
    // SAFETY: `sysconf` only reads.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    pages.max(0) as u64 * rustix::param::page_size() as u64
}

/// Our own copy of a descriptor that we were started with, if it is open.
#[allow(unsafe_code)]
pub fn borrow_inherited(number: u16) -> Option<OwnedFd> {
    // SAFETY: on a closed descriptor the call just fails.
    unsafe { BorrowedFd::borrow_raw(number.into()) }.try_clone_to_owned().ok()
}

/// Takes over the descriptors that we were started with. Call it once.
#[allow(unsafe_code)]
pub fn inherited_descriptors() -> Vec<(RawFd, HostFd)> {
    tape::ask("descriptors", || {
        let mut numbers: Vec<RawFd> = match std::fs::read_dir("/dev/fd") {
            Ok(entries) => {
                entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
            }
            Err(_) => (0..1024).collect(),
        };
        numbers.sort_unstable();
        let take = |number: RawFd| {
            // SAFETY: on a closed descriptor, such as the listing's own, the call just fails.
            let borrowed = unsafe { BorrowedFd::borrow_raw(number) };
            // Everything that we open ourselves is close-on-exec, and nothing inherited can be.
            if rustix::io::fcntl_getfd(borrowed).ok()?.contains(FdFlags::CLOEXEC) {
                return None;
            }
            // Standard error stays ours too, so that messages outlive the guest's closing it.
            if number == libc::STDERR_FILENO {
                return borrowed.try_clone_to_owned().ok();
            }
            // SAFETY: it is open, and nothing else in this process uses it once a guest runs.
            Some(unsafe { OwnedFd::from_raw_fd(number) })
        };
        numbers.into_iter().filter_map(|number| Some((number, take(number)?.into()))).collect()
    })
}
