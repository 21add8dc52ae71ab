//! A process's table of descriptors, in which every call that takes or returns one looks.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::locks::ProcessLocks;
use super::stream::Stream;
use super::{File, OpenFile};
use crate::Kernel;
use crate::abi::{Errno, Fd, OpenFlags, Ptr};
use crate::host::{self, HostFd};
use crate::tasks::Resource;

#[derive(Clone)]
pub(super) struct Slot {
    pub file: Rc<OpenFile>,
    pub close_on_exec: bool,
}

#[derive(Default)]
pub struct Descriptors {
    slots: BTreeMap<Fd, Slot>,
    /// No descriptor below this is free.
    lowest_free: i32,
    pub(super) locks: ProcessLocks,
}

impl Descriptors {
    /// A child has the same files, but none of its parent's record locks.
    pub fn for_child(&self) -> Self {
        Self { slots: self.slots.clone(), lowest_free: self.lowest_free, locks: ProcessLocks::default() }
    }

    pub fn get(&self, fd: Fd) -> Result<&Rc<OpenFile>, Errno> {
        self.slots.get(&fd).map(|slot| &slot.file).ok_or(Errno::EBADF)
    }

    pub(super) fn slot(&mut self, fd: Fd) -> Result<&mut Slot, Errno> {
        self.slots.get_mut(&fd).ok_or(Errno::EBADF)
    }

    pub fn closes_on_exec(&self, fd: Fd) -> bool {
        self.slots.get(&fd).is_some_and(|slot| slot.close_on_exec)
    }

    pub fn numbers(&self) -> Vec<Fd> {
        self.slots.keys().copied().collect()
    }

    fn first_free(&mut self, lowest: Fd) -> Fd {
        let start = lowest.0.max(self.lowest_free);
        let taken = self
            .slots
            .range(Fd(start)..)
            .zip(start..)
            .take_while(|((fd, _), number)| fd.0 == *number)
            .count();
        let free = start + taken as i32;
        if lowest.0 <= self.lowest_free {
            self.lowest_free = free;
        }
        Fd(free)
    }

    pub(super) fn replace(&mut self, fd: Fd, file: Rc<OpenFile>, close_on_exec: bool) {
        let _ = self.close(fd);
        self.slots.insert(fd, Slot { file, close_on_exec });
    }

    pub fn close(&mut self, fd: Fd) -> Result<(), Errno> {
        let slot = self.slots.remove(&fd).ok_or(Errno::EBADF)?;
        self.lowest_free = self.lowest_free.min(fd.0);
        self.locks.on_close(&slot.file);
        Ok(())
    }

    pub fn close_on_exec(&mut self) {
        for fd in self.numbers() {
            if self.slots[&fd].close_on_exec {
                let _ = self.close(fd);
            }
        }
    }
}

impl Kernel {
    /// The file behind a descriptor, which must be usable for more than naming a path.
    pub(crate) fn file(&self, fd: Fd) -> Result<Rc<OpenFile>, Errno> {
        let file = self.file_or_path(fd)?;
        if file.flags().contains(OpenFlags::PATH) { Err(Errno::EBADF) } else { Ok(file) }
    }

    pub(crate) fn file_or_path(&self, fd: Fd) -> Result<Rc<OpenFile>, Errno> {
        self.process().descriptors.get(fd).cloned()
    }

    pub(crate) fn free_descriptor(&mut self, lowest: Fd) -> Result<Fd, Errno> {
        let fd = self.process_mut().descriptors.first_free(lowest);
        if (fd.0 as u64) < self.limit(Resource::OPEN_FILES) { Ok(fd) } else { Err(Errno::EMFILE) }
    }

    pub(crate) fn install(
        &mut self,
        file: Rc<OpenFile>,
        lowest: Fd,
        close_on_exec: bool,
    ) -> Result<Fd, Errno> {
        let fd = self.free_descriptor(lowest)?;
        self.process_mut().descriptors.replace(fd, file, close_on_exec);
        Ok(fd)
    }

    pub(crate) fn install_new(&mut self, file: Rc<dyn File>, flags: OpenFlags) -> Result<Fd, Errno> {
        self.install(OpenFile::new(file, flags), Fd(0), flags.contains(OpenFlags::CLOEXEC))
    }

    /// Installs both ends of a pipe or a socket pair, or neither.
    pub(crate) fn install_pair(
        &mut self,
        ends: [(Rc<dyn File>, OpenFlags); 2],
        out: Ptr<[i32; 2]>,
    ) -> Result<(), Errno> {
        let [first, second] = ends.map(|(file, flags)| self.install_new(file, flags));
        let result = match (first, second) {
            (Ok(first), Ok(second)) => self.memory.write(out, [first.0, second.0]),
            (Err(errno), _) | (_, Err(errno)) => Err(errno),
        };
        if result.is_err() {
            for fd in [first, second].into_iter().flatten() {
                self.process_mut().descriptors.close(fd)?;
            }
        }
        result
    }

    /// The first process's table, which takes over the descriptors that the profiler was started with.
    pub(crate) fn inherit_descriptors(&mut self, arguments: &[Vec<u8>]) -> Descriptors {
        let mut descriptors = Descriptors::default();
        for (number, host) in host::inherited_descriptors() {
            if HostFd::was_closed_at_start(number) && self.config.hermetic.is_none() {
                // The stand-in stays open, so that no file of ours takes a standard stream's number.
                std::mem::forget(host);
                continue;
            }
            let is_standard = number <= libc::STDERR_FILENO;
            let file = if self.config.hermetic.is_some() || (is_standard && self.config.streams_are_pipes) {
                self.inherit_as_pipe(Fd(number), host, arguments)
            } else {
                self.inherit_as_it_is(host)
            };
            if let Some(file) = file {
                descriptors.replace(Fd(number), file, false);
            }
        }
        descriptors
    }

    fn inherit_as_it_is(&mut self, host: HostFd) -> Option<Rc<OpenFile>> {
        let flags = host.flags().ok()?;
        let file = self.wrap_host_file(host, None).ok()?;
        Some(OpenFile::new(file, flags))
    }

    /// In a hermetic run every inherited file shows as a pipe, whatever it is.
    fn inherit_as_pipe(&mut self, fd: Fd, host: HostFd, arguments: &[Vec<u8>]) -> Option<Rc<OpenFile>> {
        let link = format!("/fd/{}", fd.0);
        let is_output = match fd {
            Fd::STDIN => false,
            Fd::STDOUT | Fd::STDERR => true,
            _ if arguments.iter().any(|argument| argument.ends_with(link.as_bytes())) => {
                host.flags().is_ok_and(|flags| !flags.readable())
            }
            // A descriptor that the command does not name was probably leaked by whatever started us.
            _ => return None,
        };
        let flags = if is_output { OpenFlags::WRONLY } else { OpenFlags::RDONLY };
        Some(OpenFile::new(Rc::new(Stream::inherited_pipe(host, self.new_inode())), flags))
    }
}
