//! Host files that never make a reader wait: regular files, and devices other than terminals.
//!
//! The calls that only apply to such files, such as `truncate` and `fsync`, are here too.

use std::io::SeekFrom;
use std::rc::Rc;

use super::memfd::Memfd;
use super::{AtFlags, File, OpenFile, PathPtr, shown};
use crate::abi::{Errno, Fd, FileKind, OpenFlags, Signal, Stat};
use crate::host::{FileKey, HostFd, Metadata, Target};
use crate::memory::{FileUse, SharedPages};
use crate::tasks::Resource;
use crate::{Kernel, Sys};

pub struct Regular {
    pub(super) fd: HostFd,
    pub(super) key: FileKey,
    pub(super) memfd: Option<Rc<Memfd>>,
    is_device: bool,
    path: Vec<u8>,
}

impl Regular {
    pub(super) fn new(fd: HostFd, metadata: Metadata, path: Vec<u8>, memfd: Option<Rc<Memfd>>) -> Self {
        Self { fd, key: metadata.key, memfd, is_device: metadata.kind != FileKind::Regular, path }
    }

    /// Writes at `offset`, or else at the file's own position.
    fn store(&self, k: &mut Kernel, mut bytes: &[u8], offset: Option<u64>) -> Result<usize, Errno> {
        let limit = k.limit(Resource::FILE_SIZE);
        let is_mapped = k.memory.follows_writes_to(self.key);
        // Finding the place costs host calls, and only mappings, seals and the size limit need it.
        let needs_start = !self.is_device && (is_mapped || self.memfd.is_some() || limit != u64::MAX);
        let start = if needs_start { self.start_of_write(offset)? } else { 0 };
        if !self.is_device && !bytes.is_empty() {
            check_size(k, start.saturating_add(1))?;
            bytes = &bytes[..(limit - start).min(bytes.len() as u64) as usize];
            if let Some(memfd) = &self.memfd {
                memfd.check_write(self.fd.metadata()?.size, start..start + bytes.len() as u64)?;
            }
        }
        let count = match offset {
            Some(offset) => self.fd.write_at(bytes, offset)?,
            None => self.fd.write(bytes)?,
        };
        k.files.inodes.times.modified(self.key, k.clock.date());
        k.memory.after_file_write(self.key, start..start + count as u64);
        Ok(count)
    }

    fn start_of_write(&self, offset: Option<u64>) -> Result<u64, Errno> {
        if self.fd.flags()?.contains(OpenFlags::APPEND) {
            return Ok(self.fd.metadata()?.size);
        }
        match offset {
            Some(offset) => Ok(offset),
            None => self.fd.seek(SeekFrom::Current(0)),
        }
    }

    pub(super) fn check_seals_for_size(&self, size: u64) -> Result<(), Errno> {
        match &self.memfd {
            Some(memfd) => memfd.check_resize(self.fd.metadata()?.size, size),
            None => Ok(()),
        }
    }

    pub(super) fn check_seals_for_growth(&self, end: u64) -> Result<(), Errno> {
        self.check_seals_for_size(end.max(self.fd.metadata()?.size))
    }

    pub(super) fn resize(&self, k: &mut Kernel, size: u64) -> Result<(), Errno> {
        self.check_seals_for_size(size)?;
        if size > self.fd.metadata()?.size {
            check_size(k, size)?;
        }
        self.resize_unchecked(k, size)
    }

    /// Changes the size whatever the seals and the limit say, as undoing a failed change must.
    pub(super) fn resize_unchecked(&self, k: &mut Kernel, size: u64) -> Result<(), Errno> {
        self.fd.truncate(size)?;
        k.files.inodes.times.modified(self.key, k.clock.date());
        k.memory.after_file_truncation(self.key, size);
        Ok(())
    }
}

/// Enforces `RLIMIT_FSIZE` on a file that is about to reach `size`.
fn check_size(k: &mut Kernel, size: u64) -> Result<(), Errno> {
    if size <= k.limit(Resource::FILE_SIZE) {
        return Ok(());
    }
    k.raise(Signal::XFSZ);
    Err(Errno::EFBIG)
}

impl File for Regular {
    fn stat(&self, k: &mut Kernel) -> Result<Stat, Errno> {
        k.stat_host(Target::Open(&self.fd))
    }

    fn name(&self) -> Vec<u8> {
        self.path.clone()
    }

    fn read(&self, k: &mut Kernel, buffer: &mut [u8]) -> Result<usize, Errno> {
        let count = self.fd.read(buffer)?;
        if self.is_device && count > 0 {
            k.note_outside(format_args!("it read from the host's device {}", shown(&self.path)));
        }
        Ok(count)
    }

    fn write(&self, k: &mut Kernel, bytes: &[u8]) -> Result<usize, Errno> {
        self.store(k, bytes, None)
    }

    fn read_at(&self, _: &mut Kernel, buffer: &mut [u8], offset: u64) -> Result<usize, Errno> {
        self.fd.read_at(buffer, offset)
    }

    fn write_at(&self, k: &mut Kernel, bytes: &[u8], offset: u64) -> Result<usize, Errno> {
        self.store(k, bytes, Some(offset))
    }

    fn seek(&self, to: SeekFrom) -> Result<u64, Errno> {
        self.fd.seek(to)
    }

    fn bytes_waiting(&self) -> Result<u64, Errno> {
        Ok(self.fd.metadata()?.size.saturating_sub(self.fd.seek(SeekFrom::Current(0))?))
    }

    fn pages(&self, k: &mut Kernel, usage: FileUse) -> Result<Option<Rc<SharedPages>>, Errno> {
        if self.is_device {
            return Err(k.unsupported(
                format_args!("mapping the host's device {}", shown(&self.path)),
                Errno::ENODEV,
            ));
        }
        if usage == FileUse::SharedWritable {
            k.files.inodes.times.modified(self.key, k.clock.date());
        }
        k.memory.pages_of(&self.fd, &self.path, usage).map(Some)
    }

    fn is_write_sealed(&self, _: &Kernel) -> bool {
        self.memfd.as_ref().is_some_and(|memfd| memfd.is_write_sealed())
    }

    fn host(&self) -> Option<&HostFd> {
        Some(&self.fd)
    }
}

fn resizable(file: &OpenFile) -> Result<Rc<Regular>, Errno> {
    if !file.flags().writable() {
        return Err(Errno::EINVAL);
    }
    file.downcast().ok_or(Errno::EINVAL)
}

pub fn ftruncate(k: &mut Kernel, fd: Fd, size: i64) -> Sys<()> {
    let size = size.try_into().or(Err(Errno::EINVAL))?;
    Ok(resizable(&*k.file(fd)?)?.resize(k, size)?)
}

pub fn truncate(k: &mut Kernel, path: PathPtr, size: i64) -> Sys<()> {
    let size = size.try_into().or(Err(Errno::EINVAL))?;
    let location = k.locate_guest(Fd::CWD, path, AtFlags::empty())?;
    let file =
        OpenFile::new(k.open(location, OpenFlags::WRONLY | OpenFlags::NONBLOCK, 0)?, OpenFlags::WRONLY);
    Ok(resizable(&file)?.resize(k, size)?)
}

pub fn fsync(k: &mut Kernel, fd: Fd) -> Sys<()> {
    let file = k.file(fd)?;
    let host = file.host().ok_or(Errno::EINVAL)?;
    Ok(host.sync()?)
}

/// Serves the calls that only give hints about a file's caching. They need a file that can seek.
pub fn advise(k: &mut Kernel, fd: Fd) -> Sys<()> {
    k.file(fd)?.seek(SeekFrom::Current(0))?;
    Ok(())
}
