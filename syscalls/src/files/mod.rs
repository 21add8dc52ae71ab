//! Descriptors, the kinds of file behind them, and the calls on files and paths.
//!
//! `table/files.rs` lists the calls. Each kind of file implements [`File`], including the sockets in `net`.

pub mod attributes;
mod buffers;
mod collisions;
mod commands;
pub mod control;
mod descriptors;
mod device;
pub mod directory;
mod edges;
pub mod epoll;
pub mod eventfds;
pub mod file_systems;
pub mod holes;
mod inodes;
pub mod inotify;
pub mod io;
pub mod locks;
pub mod memfd;
pub mod names;
pub mod open;
pub mod pipe;
pub mod poll;
mod pty;
pub mod regular;
mod resolve;
mod sigio;
pub mod status;
mod stream;
mod terminal;
mod times;
pub mod transfer;

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::SeekFrom;
use std::ops::Deref;
use std::rc::{Rc, Weak};

pub use buffers::Buffers;
pub use descriptors::Descriptors;
pub use device::Device;
pub use edges::{Bell, Edges};
pub use inodes::{OwnFiles, device_parts};
pub use resolve::{AtFlags, LINK_LIMIT, Location, Node, PathPtr, Place, as_path};

use crate::abi::{Addr, Errno, Events, Nanos, OpenFlags, Pid, Stat};
use crate::host::{FileKey, HostFd};
use crate::memory::{FileUse, SharedPages};
use crate::tasks::{FIRST_PID, Probe, Wait};
use crate::{Config, Halt, Kernel};

/// State that belongs to no one process.
pub struct Files {
    inodes: inodes::Inodes,
    /// The named pipes that were made in this run, which are ours rather than the host's.
    fifos: BTreeMap<FileKey, Rc<pipe::Pipe>>,
    locks: locks::Locks,
    collisions: collisions::Collisions,
    /// The files of `memfd_create` that are still open.
    memfds: BTreeMap<FileKey, Weak<memfd::Memfd>>,
    /// The open files that send a signal when they become ready.
    signalling: Vec<Weak<OpenFile>>,
    inotifies: Vec<Weak<inotify::Inotify>>,
    ptys: pty::Ptys,
    /// The process group that the profiler's terminal belongs to.
    pub foreground_group: Pid,
    /// This buffer holds data between the guest's memory and a file.
    scratch: Vec<u8>,
}

impl Files {
    pub fn new(config: &Config, start_date: Nanos) -> Self {
        Self {
            inodes: inodes::Inodes::new(config, start_date),
            fifos: BTreeMap::new(),
            locks: locks::Locks::default(),
            collisions: collisions::Collisions::new(),
            memfds: BTreeMap::new(),
            signalling: Vec::new(),
            inotifies: Vec::new(),
            ptys: pty::Ptys::default(),
            foreground_group: FIRST_PID,
            scratch: Vec::new(),
        }
    }
}

impl Kernel {
    /// Sends the events and signals that a syscall, or the end of a process, has made files owe.
    pub(crate) fn after_file_activity(&mut self) {
        self.hang_up_ptys();
        self.collect_file_events(inotify::Occasion::AfterGuest);
        if !self.files.signalling.is_empty() {
            self.signal_owners(&mut Probe::new(self.current));
        }
    }

    /// Does the same for what has happened outside. The scheduler calls it as it checks the tasks' waits.
    pub(crate) fn watch_files(&mut self, probe: &mut Probe) {
        self.collect_file_events(inotify::Occasion::Otherwise);
        self.signal_owners(probe);
    }
}

/// One kind of file. No method blocks: EAGAIN says that it would.
pub trait File: Any {
    fn stat(&self, k: &mut Kernel) -> Result<Stat, Errno>;

    /// What its link in /proc/self/fd says.
    fn name(&self) -> Vec<u8>;

    fn read(&self, _k: &mut Kernel, _buffer: &mut [u8]) -> Result<usize, Errno> {
        Err(Errno::EINVAL)
    }

    fn write(&self, _k: &mut Kernel, _bytes: &[u8]) -> Result<usize, Errno> {
        Err(Errno::EINVAL)
    }

    /// Reads without taking anything away, which only pipes can do.
    fn peek(&self, _k: &mut Kernel, _buffer: &mut [u8]) -> Result<usize, Errno> {
        Err(Errno::EINVAL)
    }

    fn read_at(&self, _k: &mut Kernel, _buffer: &mut [u8], _offset: u64) -> Result<usize, Errno> {
        Err(Errno::ESPIPE)
    }

    fn write_at(&self, _k: &mut Kernel, _bytes: &[u8], _offset: u64) -> Result<usize, Errno> {
        Err(Errno::ESPIPE)
    }

    fn seek(&self, _to: SeekFrom) -> Result<u64, Errno> {
        Err(Errno::ESPIPE)
    }

    /// What the file is ready for. The answer may include more than `wanted`.
    fn poll(&self, _k: &Kernel, _wanted: Events, _probe: &mut Probe) -> Events {
        Events::READABLE | Events::WRITABLE
    }

    /// How often the file has become ready. A file that is always ready has `None`, and `epoll` refuses it.
    fn edges(&self, _k: &Kernel) -> Option<Edges> {
        None
    }

    /// What will ring before it can be ready for more than now. Without one, `epoll` asks it at every wait.
    fn bell(&self) -> Option<&Bell> {
        None
    }

    /// The longest that a blocking call may wait for `wanted`.
    fn timeout(&self, _wanted: Events) -> Option<Nanos> {
        None
    }

    /// How much a read would get now, as `FIONREAD` reports it.
    fn bytes_waiting(&self) -> Result<u64, Errno> {
        Err(Errno::ENOTTY)
    }

    /// The pages to map, where `None` means fresh zeros.
    fn pages(&self, _k: &mut Kernel, _usage: FileUse) -> Result<Option<Rc<SharedPages>>, Errno> {
        Err(Errno::ENODEV)
    }

    /// Whether a seal forbids new shared mappings from ever writing to it.
    fn is_write_sealed(&self, _k: &Kernel) -> bool {
        false
    }

    /// Answers an `ioctl` request of its own kind of file. `None` says that it does not know the request.
    fn ioctl(&self, _k: &mut Kernel, _request: u32, _argument: Addr) -> Option<Result<(), Errno>> {
        None
    }

    /// The host's file, if the guest may see its attributes.
    fn host(&self) -> Option<&HostFd> {
        None
    }
}

/// An open file description, which `dup` and `fork` share.
pub struct OpenFile {
    file: Rc<dyn File>,
    flags: Cell<OpenFlags>,
    /// This is set once the open file has taken a lock of its own.
    lock_holder: RefCell<Option<Rc<locks::LockHolder>>>,
    notice: sigio::Notice,
}

impl OpenFile {
    pub fn new(file: Rc<dyn File>, flags: OpenFlags) -> Rc<Self> {
        let of_opening =
            OpenFlags::CREAT | OpenFlags::EXCL | OpenFlags::NOCTTY | OpenFlags::TRUNC | OpenFlags::CLOEXEC;
        let flags = Cell::new(flags - of_opening);
        Rc::new(Self { file, flags, lock_holder: RefCell::new(None), notice: sigio::Notice::default() })
    }

    pub fn flags(&self) -> OpenFlags {
        self.flags.get()
    }

    pub fn is_nonblocking(&self) -> bool {
        self.flags().contains(OpenFlags::NONBLOCK)
    }

    pub fn downcast<T: File>(&self) -> Option<Rc<T>> {
        (self.file.clone() as Rc<dyn Any>).downcast().ok()
    }

    /// Those of `wanted` that it is ready for, and any error or hang-up.
    pub fn ready(&self, k: &Kernel, wanted: Events, probe: &mut Probe) -> Events {
        let impossible =
            Events::READABLE.when(!self.flags().readable()) | Events::WRITABLE.when(!self.flags().writable());
        self.poll(k, wanted, probe) & ((wanted - impossible) | Events::ALWAYS)
    }

    /// How to wait until it is ready, unless it is non-blocking or its own timeout has passed.
    pub fn wait_for(self: Rc<Self>, k: &mut Kernel, wanted: Events) -> Option<Wait> {
        let deadline = k.deadline_after(self.timeout(wanted));
        if self.is_nonblocking() || k.has_passed(deadline) {
            return None;
        }
        // A call may need more than readiness promises, as a large addition to an eventfd does. Trying it again
        // at once would go on for ever, so then the file must change first.
        let is_ready = !self.ready(k, wanted, &mut Probe::new(k.current)).is_empty();
        let refused_at = if is_ready { self.edges(k) } else { None };
        let wait = Wait::until(move |k, probe| {
            !self.ready(k, wanted, probe).is_empty() && (refused_at.is_none() || self.edges(k) != refused_at)
        });
        Some(if deadline.is_some() { wait.or_until(deadline) } else { wait.restartable() })
    }

    /// What becomes of a call that got `errno` from this file.
    pub fn wait_or_fail(self: Rc<Self>, k: &mut Kernel, errno: Errno, wanted: Events) -> Halt {
        if errno == Errno::EAGAIN
            && let Some(wait) = self.wait_for(k, wanted)
        {
            return Halt::Wait(wait);
        }
        Halt::Failed(errno)
    }
}

impl Deref for OpenFile {
    type Target = dyn File;
    fn deref(&self) -> &Self::Target {
        &*self.file
    }
}

/// A path as a message shows it.
fn shown(path: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(path)
}

/// Moves a position that the guest's kernel keeps itself.
fn seek_within(position: &Cell<u64>, size: u64, to: SeekFrom) -> Result<u64, Errno> {
    let target = match to {
        SeekFrom::Start(offset) => Some(offset),
        SeekFrom::Current(offset) => position.get().checked_add_signed(offset),
        SeekFrom::End(offset) => size.checked_add_signed(offset),
    };
    position.set(target.filter(|&target| target <= i64::MAX as u64).ok_or(Errno::EINVAL)?);
    Ok(position.get())
}
