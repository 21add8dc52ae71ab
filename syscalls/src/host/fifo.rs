//! The named pipes over which clients reach a running profiler, for both sides.
//!
//! Every wait for the host also listens to the profiler's incoming pipe. A client's *knock* ends the wait, and the
//! scheduler then lets the session answer.

use std::cell::{Cell, RefCell};
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FlockOperation;

thread_local! {
    static LISTENED_TO: RefCell<Option<Rc<File>>> = const { RefCell::new(None) };
    static HAS_KNOCK: Cell<bool> = const { Cell::new(false) };
}

#[allow(unsafe_code)]
pub fn create(path: &Path, mode: u32) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path is a C string that outlives the call.
    if unsafe { libc::mkfifo(path.as_ptr(), mode as _) } == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

/// From now on, input or a hang-up on this pipe is a knock.
pub fn listen_to(pipe: Option<Rc<File>>) {
    LISTENED_TO.set(pipe);
}

pub(super) fn listened_to() -> Option<Rc<File>> {
    LISTENED_TO.with_borrow(Clone::clone)
}

pub(super) fn note_knock() {
    HAS_KNOCK.set(true);
}

#[inline]
pub fn has_knock() -> bool {
    HAS_KNOCK.get()
}

pub fn take_knock() -> bool {
    HAS_KNOCK.take()
}

fn wait_for(pipe: impl AsFd, wanted: PollFlags, longest: Duration) -> bool {
    let timeout = Timespec::try_from(longest).ok();
    rustix::event::poll(&mut [PollFd::new(&pipe, wanted)], timeout.as_ref()).is_ok_and(|ready| ready > 0)
}

/// Says whether input or a hang-up came in time. A signal ends the wait too.
pub fn wait_for_input(pipe: impl AsFd, longest: Duration) -> bool {
    wait_for(pipe, PollFlags::IN, longest)
}

/// Says whether room came in time. A signal ends the wait too.
pub fn wait_for_room(pipe: impl AsFd, longest: Duration) -> bool {
    wait_for(pipe, PollFlags::OUT, longest)
}

/// Takes the kind of lock with which `vgdb` keeps other clients out, which is not the kind that `File::lock` takes.
pub fn try_lock_as_client(file: &File) -> bool {
    rustix::fs::fcntl_lock(file, FlockOperation::NonBlockingLockExclusive).is_ok()
}

pub fn process_exists(pid: u32) -> bool {
    let pid = i32::try_from(pid).ok().and_then(rustix::process::Pid::from_raw);
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}
