//! The calls that read, write and seek, for every kind of file. Sockets' own calls share their loops.

use std::io::SeekFrom;
use std::rc::Rc;

use super::holes::{self, Sought};
use super::{Buffers, OpenFile, commands};
use crate::abi::{Access, Addr, Errno, Events, Fd, IoVec, Ptr, Signal};
use crate::tasks::{Progress, Wait};
use crate::{Kernel, Sys};

/// The most that is moved in one step. It exceeds any datagram, so none is split.
const CHUNK: usize = 1 << 20;
/// As the offset of `preadv2` or `pwritev2`, this stands for the file's own position.
const OWN_POSITION: i64 = -1;

pub(super) const SEEK_SET: u32 = 0;
pub(super) const SEEK_CUR: u32 = 1;
pub(super) const SEEK_END: u32 = 2;
const SEEK_DATA: u32 = 3;
const SEEK_HOLE: u32 = 4;

impl Kernel {
    /// Lends out a buffer for up to `wanted` bytes.
    pub(crate) fn with_scratch<T>(
        &mut self,
        wanted: usize,
        action: impl FnOnce(&mut Self, &mut [u8]) -> T,
    ) -> T {
        let mut scratch = std::mem::take(&mut self.files.scratch);
        let length = wanted.min(CHUNK);
        if scratch.len() < length {
            scratch.resize(length, 0);
        }
        let result = action(self, &mut scratch[..length]);
        self.files.scratch = scratch;
        result
    }

    /// The file that the current call uses. It stays the same while the call waits, even if `fd` is closed.
    pub(crate) fn file_of_call(&mut self, fd: Fd) -> Result<Rc<OpenFile>, Errno> {
        if let Some(file) = self.call().held.clone().and_then(|held| held.downcast().ok()) {
            return Ok(file);
        }
        let file = self.file(fd)?;
        self.call().held = Some(file.clone());
        Ok(file)
    }

    /// Whether the file that the current call uses is non-blocking.
    pub(super) fn is_call_nonblocking(&mut self) -> bool {
        let file = self.call().held.as_ref().and_then(|held| held.downcast_ref::<OpenFile>());
        file.is_some_and(OpenFile::is_nonblocking)
    }

    /// Writes all of `buffers` through `write`, waiting for room when `wait` gives a way to.
    pub(crate) fn write_all(
        &mut self,
        buffers: &Buffers,
        mut write: impl FnMut(&mut Self, &[u8], u64) -> Result<usize, Errno>,
        wait: impl FnOnce(&mut Self) -> Option<Wait>,
    ) -> Sys<usize> {
        let mut done = self.call().progress.bytes_transferred().min(buffers.len());
        let error = loop {
            let step = self.with_scratch(buffers.len() - done, |k, chunk| {
                buffers.gather(&mut k.memory, done, chunk)?;
                write(k, chunk, done as u64)
            });
            match step {
                Ok(count) if count == 0 || done + count == buffers.len() => return Ok(done + count),
                Ok(count) => done += count,
                Err(errno) => break errno,
            }
        };
        self.call().progress = Progress::Transferred(done);
        // A signal ends a write that has made some headway, with the count so far.
        let is_interrupted = done > 0 && self.has_signal();
        if error == Errno::EAGAIN
            && !is_interrupted
            && let Some(wait) = wait(self)
        {
            return Err(wait.into());
        }
        if done > 0 { Ok(done) } else { Err(error.into()) }
    }
}

/// Reads at `offset`, or else at the file's own position. A bad descriptor is reported before bad `buffers`.
fn read_into(k: &mut Kernel, fd: Fd, buffers: Result<Buffers, Errno>, offset: Option<u64>) -> Sys<usize> {
    let file = k.file_of_call(fd)?;
    if !file.flags().readable() {
        return Err(Errno::EBADF.into());
    }
    let buffers = buffers?;
    let mut done = k.call().progress.bytes_transferred();
    while done < buffers.len() {
        let step = k.with_scratch(buffers.len() - done, |k, chunk| {
            let count = match offset {
                Some(offset) => file.read_at(k, chunk, offset + done as u64)?,
                None => file.read(k, chunk)?,
            };
            buffers.scatter(&mut k.memory, done, &chunk[..count]).map(|()| count)
        });
        match step {
            Ok(CHUNK) => done += CHUNK,
            Ok(count) => return Ok(done + count),
            Err(errno) if k.is_stalled() => {
                k.call().progress = Progress::Transferred(done);
                return Err(errno.into());
            }
            Err(_) if done > 0 => break,
            Err(errno) => return Err(file.wait_or_fail(k, errno, Events::IN)),
        }
    }
    Ok(done)
}

fn write_from(k: &mut Kernel, fd: Fd, buffers: Result<Buffers, Errno>, offset: Option<u64>) -> Sys<usize> {
    let file = k.file_of_call(fd)?;
    if !file.flags().writable() {
        return Err(Errno::EBADF.into());
    }
    let write = |k: &mut Kernel, bytes: &[u8], done: u64| match offset {
        // A file that never makes a writer wait has its reasons for a short write.
        _ if !done.is_multiple_of(CHUNK as u64) && file.edges(k).is_none() => Ok(0),
        Some(offset) => file.write_at(k, bytes, offset + done),
        None => write_or_signal(k, &file, bytes),
    };
    k.write_all(&buffers?, write, |k| file.clone().wait_for(k, Events::OUT))
}

/// Writes, and raises SIGPIPE if nobody will read.
pub(super) fn write_or_signal(k: &mut Kernel, file: &OpenFile, bytes: &[u8]) -> Result<usize, Errno> {
    let result = file.write(k, bytes);
    if result == Err(Errno::EPIPE) {
        k.raise(Signal::PIPE);
    }
    result
}

fn position(offset: i64) -> Result<Option<u64>, Errno> {
    offset.try_into().map(Some).or(Err(Errno::EINVAL))
}

pub fn read(k: &mut Kernel, fd: Fd, base: Addr, length: u64) -> Sys<usize> {
    read_into(k, fd, Buffers::single(&k.memory, base, length, Access::Write), None)
}

pub fn pread64(k: &mut Kernel, fd: Fd, base: Addr, length: u64, offset: i64) -> Sys<usize> {
    read_into(k, fd, Buffers::single(&k.memory, base, length, Access::Write), position(offset)?)
}

pub fn readv(k: &mut Kernel, fd: Fd, parts: Ptr<IoVec>, count: usize) -> Sys<usize> {
    preadv2(k, fd, parts, count, OWN_POSITION, 0, 0)
}

pub fn preadv(k: &mut Kernel, fd: Fd, parts: Ptr<IoVec>, count: usize, offset: i64) -> Sys<usize> {
    position(offset)?;
    preadv2(k, fd, parts, count, offset, 0, 0)
}

pub fn preadv2(
    k: &mut Kernel,
    fd: Fd,
    parts: Ptr<IoVec>,
    count: usize,
    offset: i64,
    _: u64,
    flags: u32,
) -> Sys<usize> {
    let offset = vector_position(k, offset, flags)?;
    let buffers = Buffers::vector(&mut k.memory, parts, count, Access::Write);
    read_into(k, fd, buffers, offset)
}

pub fn write(k: &mut Kernel, fd: Fd, base: Addr, length: u64) -> Sys<usize> {
    write_from(k, fd, Buffers::single(&k.memory, base, length, Access::Read), None)
}

pub fn pwrite64(k: &mut Kernel, fd: Fd, base: Addr, length: u64, offset: i64) -> Sys<usize> {
    write_from(k, fd, Buffers::single(&k.memory, base, length, Access::Read), position(offset)?)
}

pub fn writev(k: &mut Kernel, fd: Fd, parts: Ptr<IoVec>, count: usize) -> Sys<usize> {
    pwritev2(k, fd, parts, count, OWN_POSITION, 0, 0)
}

pub fn pwritev(k: &mut Kernel, fd: Fd, parts: Ptr<IoVec>, count: usize, offset: i64) -> Sys<usize> {
    position(offset)?;
    pwritev2(k, fd, parts, count, offset, 0, 0)
}

pub fn pwritev2(
    k: &mut Kernel,
    fd: Fd,
    parts: Ptr<IoVec>,
    count: usize,
    offset: i64,
    _: u64,
    flags: u32,
) -> Sys<usize> {
    let offset = vector_position(k, offset, flags)?;
    let buffers = Buffers::vector(&mut k.memory, parts, count, Access::Read);
    write_from(k, fd, buffers, offset)
}

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    struct VectorFlags: u32 {
        const RWF_HIPRI = 0x1;
        const RWF_DSYNC = 0x2;
        const RWF_SYNC = 0x4;
        const RWF_NOWAIT = 0x8;
        const RWF_APPEND = 0x10;
        const RWF_NOAPPEND = 0x20;
        const RWF_ATOMIC = 0x40;
        const RWF_DONTCACHE = 0x80;
    }
}

fn vector_position(k: &mut Kernel, offset: i64, flags: u32) -> Result<Option<u64>, Errno> {
    let lacking = VectorFlags::from_bits(flags).ok_or(Errno::EOPNOTSUPP)? - VectorFlags::RWF_HIPRI;
    if !lacking.is_empty() {
        let what = format!("preadv2 or pwritev2 with {}", commands::flag_names(lacking));
        return Err(k.unsupported(what, Errno::EOPNOTSUPP));
    }
    if offset == OWN_POSITION { Ok(None) } else { position(offset) }
}

pub fn lseek(k: &mut Kernel, fd: Fd, offset: i64, whence: u32) -> Sys<u64> {
    let file = k.file(fd)?;
    let to = match whence {
        SEEK_SET => SeekFrom::Start(offset as u64),
        SEEK_CUR => SeekFrom::Current(offset),
        SEEK_END => SeekFrom::End(offset),
        SEEK_DATA => return Ok(holes::seek(k, &file, offset as u64, Sought::Data)?),
        SEEK_HOLE => return Ok(holes::seek(k, &file, offset as u64, Sought::Hole)?),
        _ => return Err(Errno::EINVAL.into()),
    };
    Ok(file.seek(to)?)
}
