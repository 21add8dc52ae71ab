//! The calls that open and close files, and the choice of the kind of [`File`] that stands for each.

use std::rc::Rc;

use emumassif_loader::{self as loader, Executable};

use super::device::Generated;
use super::directory::Directory;
use super::pipe::{self, FifoName, PipeEnd};
use super::pty::PtyEnd;
use super::regular::Regular;
use super::stream::Stream;
use super::{AtFlags, File, Location, Node, OpenFile, PathPtr, Place};
use crate::abi::{Addr, Errno, Fd, FileKind, OpenFlags};
use crate::host::{self, HostFd, HostPath, Metadata};
use crate::procfs::Entry;
use crate::tasks::Wait;
use crate::{CpuLevel, Kernel, Sys};

pub fn open(k: &mut Kernel, path: PathPtr, flags: OpenFlags, permissions: u32) -> Sys<Fd> {
    openat(k, Fd::CWD, path, flags, permissions)
}

pub fn creat(k: &mut Kernel, path: PathPtr, permissions: u32) -> Sys<Fd> {
    open(k, path, OpenFlags::WRONLY | OpenFlags::CREAT | OpenFlags::TRUNC, permissions)
}

pub fn openat(k: &mut Kernel, directory: Fd, path: PathPtr, flags: OpenFlags, permissions: u32) -> Sys<Fd> {
    let mut flags = flags & OpenFlags::all() | OpenFlags::LARGEFILE;
    if flags.contains(OpenFlags::PATH) {
        flags &= OpenFlags::PATH | OpenFlags::DIRECTORY | OpenFlags::NOFOLLOW | OpenFlags::CLOEXEC;
    }
    let stops_at_link =
        flags.contains(OpenFlags::NOFOLLOW) || flags.contains(OpenFlags::CREAT | OpenFlags::EXCL);
    let at_flags = if stops_at_link { AtFlags::SYMLINK_NOFOLLOW } else { AtFlags::empty() };
    let location = k.locate_guest(directory, path, at_flags)?;
    // A file must not be created or truncated by a call that then fails.
    k.free_descriptor(Fd(0))?;
    let file = k.open(location, flags, permissions)?;
    Ok(k.install_new(file, flags)?)
}

impl Kernel {
    pub(super) fn open(
        &mut self,
        location: Location,
        flags: OpenFlags,
        permissions: u32,
    ) -> Sys<Rc<dyn File>> {
        match location.node {
            Node::Host(path) => self.open_host(&path, location.path, flags, permissions),
            _ if flags.contains(OpenFlags::CREAT | OpenFlags::EXCL) => Err(Errno::EEXIST.into()),
            Node::Own(entry) => Ok(self.open_own(entry, location.path, flags)?),
            Node::Terminal(name) => Ok(self.open_terminal(name, flags)?),
            Node::Open(file) => self.reopen(&file, location.path, flags, permissions),
        }
    }

    /// Opens a file through its link in /proc/self/fd.
    fn reopen(
        &mut self,
        file: &OpenFile,
        path: Vec<u8>,
        flags: OpenFlags,
        permissions: u32,
    ) -> Sys<Rc<dyn File>> {
        if let Some(end) = file.downcast::<PipeEnd>() {
            return Ok(Rc::new(end.reopen(flags)));
        }
        if let Some(end) = file.downcast::<PtyEnd>() {
            return Ok(self.open_terminal(end.terminal_name(), flags)?);
        }
        if flags.contains(OpenFlags::TRUNC)
            && let Some(regular) = file.downcast::<Regular>()
        {
            regular.check_seals_for_size(0)?;
        }
        // A file that can seek is opened anew, with its own offset.
        if let Some(fd) = file.host()
            && file.downcast::<Stream>().is_none()
        {
            return self.open_host(&HostPath::of_open(fd), path, flags, permissions);
        }
        Ok(file.file.clone())
    }

    fn open_own(&mut self, entry: Entry, path: Vec<u8>, flags: OpenFlags) -> Result<Rc<dyn File>, Errno> {
        let stat = self.own_stat(&entry, &path);
        match entry {
            Entry::Directory(_) if flags.writable() => Err(Errno::EISDIR),
            Entry::Directory(_) => Ok(Rc::new(Directory::new(Place { host: None, path }))),
            Entry::Link(_) | Entry::Descriptor(_) => Err(Errno::ELOOP),
            _ if flags.contains(OpenFlags::DIRECTORY) => Err(Errno::ENOTDIR),
            Entry::Device(device) => Ok(Rc::new(device.open(stat))),
            Entry::Text(_) if flags.writable() => {
                Err(self.unsupported(format!("writing to {}", path.escape_ascii()), Errno::EACCES))
            }
            Entry::Text(text) => Ok(Rc::new(Generated::new(path, stat, text, None))),
            Entry::Writable(setting, text) => Ok(Rc::new(Generated::new(path, stat, text, Some(setting)))),
        }
    }

    fn open_host(
        &mut self,
        host: &HostPath,
        path: Vec<u8>,
        flags: OpenFlags,
        permissions: u32,
    ) -> Sys<Rc<dyn File>> {
        let may_change = flags.intersects(OpenFlags::CREAT | OpenFlags::TRUNC | OpenFlags::TMPFILE);
        // Most opens need not pay for a look at the file beforehand.
        let before = if may_change || !self.files.fifos.is_empty() { host.metadata().ok() } else { None };
        if let Some(metadata @ Metadata { key, kind: FileKind::Fifo, .. }) = before
            && let Some(fifo) = self.files.fifos.get(&key).cloned()
            && !flags.intersects(OpenFlags::PATH | OpenFlags::EXCL | OpenFlags::DIRECTORY)
        {
            let name = FifoName { path, stat: self.files.inodes.present(metadata) };
            return Ok(pipe::open_fifo(self, fifo, name, flags)?);
        }
        if !flags.intersects(OpenFlags::PATH | OpenFlags::DIRECTORY) {
            self.fill_file(host)?;
        }
        let umask = self.process().inherited.umask;
        let open = || host.open(flags, permissions);
        let opened = if may_change { host::with_umask(umask, open) } else { open() };
        if flags.contains(OpenFlags::CREAT | OpenFlags::EXCL) {
            self.check_collision(host, &path, opened.as_ref().err().copied());
        }
        let fd = match opened {
            Ok(fd) => fd,
            // Nobody reads this named pipe yet, and the host does not say when somebody does.
            Err(Errno::ENXIO)
                if !flags.contains(OpenFlags::NONBLOCK) && host.metadata()?.kind == FileKind::Fifo =>
            {
                return Err(Wait::to_retry_outside(self).restartable().into());
            }
            Err(errno) => return Err(errno.into()),
        };
        if may_change {
            self.after_opening(host, fd.metadata()?, flags, before.is_some());
        }
        self.check_library(&fd, &path);
        Ok(self.wrap_host_file(fd, Some(path))?)
    }

    /// Records that an `open` has created or emptied a file, if it has.
    fn after_opening(&mut self, host: &HostPath, file: Metadata, flags: OpenFlags, existed: bool) {
        let date = self.clock.date();
        if flags.contains(OpenFlags::TMPFILE) {
            self.files.inodes.created(file.key, date);
        } else if !existed {
            self.after_creating(host);
        } else if flags.contains(OpenFlags::TRUNC) && file.kind == FileKind::Regular {
            self.files.inodes.times.modified(file.key, date);
            self.memory.after_file_truncation(file.key, 0);
        }
    }

    /// Explains why the dynamic linker will not take a library, since its own message cannot name the cure.
    fn check_library(&mut self, fd: &HostFd, path: &[u8]) {
        let code = self.memory.mapping_at(Addr(self.task().context.regs.rip));
        let caller = code.and_then(|(_, mapping)| mapping.source.as_ref()?.pages.file());
        let is_linker = caller.is_some_and(|file| self.process().inherited.linker == file.path());
        if !is_linker || !path.windows(3).any(|part| part == b".so") {
            return;
        }
        let Ok(file) = fd.map() else { return };
        let problem = match Executable::parse(&file) {
            Err(loader::Error::WrongMachine(machine)) => {
                format!(
                    "is a library for {machine}, which the program cannot load; name an x86-64 system with --sysroot"
                )
            }
            Ok(Executable::Elf(elf)) if elf.isa_level == 3 && self.cpu_level() == CpuLevel::V2 => {
                "requires x86-64-v3; use --cpu=x86-64-v3".to_owned()
            }
            _ => return,
        };
        self.warn(format!("{} {problem}", String::from_utf8_lossy(path)));
    }

    /// Chooses the kind of file for a host descriptor. `path` is `None` for a descriptor that the profiler inherited.
    pub(super) fn wrap_host_file(
        &mut self,
        fd: HostFd,
        path: Option<Vec<u8>>,
    ) -> Result<Rc<dyn File>, Errno> {
        let metadata = fd.metadata()?;
        let is_inherited = path.is_none();
        let path = path.or_else(|| fd.path().ok()).unwrap_or_default();
        Ok(match metadata.kind {
            FileKind::Directory => Rc::new(Directory::new(Place { host: Some(Rc::new(fd)), path })),
            FileKind::Fifo | FileKind::Socket if is_inherited => {
                Rc::new(Stream::inherited_pipe(fd, self.new_inode()))
            }
            FileKind::Fifo => Rc::new(Stream::named_pipe(fd, path)),
            FileKind::CharDevice if host::terminal::is_terminal(&fd) => {
                Rc::new(Stream::terminal(fd, path, is_inherited))
            }
            _ => Rc::new(Regular::new(fd, metadata, path, self.memfd(metadata.key))),
        })
    }
}

pub fn close(k: &mut Kernel, fd: Fd) -> Sys<()> {
    Ok(k.process_mut().descriptors.close(fd)?)
}

pub fn close_range(k: &mut Kernel, first: u32, last: u32, flags: u32) -> Sys<()> {
    const CLOSE_RANGE_UNSHARE: u32 = 2;
    const CLOSE_RANGE_CLOEXEC: u32 = 4;
    if first > last || flags & !(CLOSE_RANGE_UNSHARE | CLOSE_RANGE_CLOEXEC) != 0 {
        return Err(Errno::EINVAL.into());
    }
    let descriptors = &mut k.process_mut().descriptors;
    for fd in descriptors.numbers().into_iter().filter(|fd| (first..=last).contains(&(fd.0 as u32))) {
        if flags & CLOSE_RANGE_CLOEXEC == 0 {
            descriptors.close(fd)?;
        } else {
            descriptors.slot(fd)?.close_on_exec = true;
        }
    }
    Ok(())
}
