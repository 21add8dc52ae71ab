//! The calls that move data from one file to another: `sendfile`, `copy_file_range`, `splice`, `tee` and `vmsplice`.
//!
//! Linux moves pages and we copy bytes. Nothing is taken from a source until the target is sure to take it.

use std::io::{Read, SeekFrom};
use std::rc::Rc;

use super::buffers::MAX_RW_COUNT;
use super::io::write_or_signal;
use super::pipe::{PIPE_BUF, PipeEnd};
use super::stream::Stream;
use super::{Buffers, OpenFile};
use crate::abi::{Access, Addr, Errno, Events, Fd, FileKind, IoVec, OpenFlags, Ptr, Signal, Stat};
use crate::{Halt, Kernel, Sys};

const SPLICE_F_NONBLOCK: u32 = 0x2;
/// The other flags, `SPLICE_F_MOVE`, `SPLICE_F_MORE` and `SPLICE_F_GIFT`, are hints.
const SPLICE_F_ALL: u32 = 0xf;

/// The source or the target of a transfer.
struct TransferEnd {
    file: Rc<OpenFile>,
    stat: Stat,
    /// Where the guest keeps `offset`.
    pointer: Ptr<i64>,
    /// Where to read or write next, unless that is the file's own position.
    offset: Option<u64>,
}

impl TransferEnd {
    fn new(k: &mut Kernel, fd: Fd, pointer: Ptr<i64>) -> Result<Self, Errno> {
        let file = k.file(fd)?;
        let stat = k.brief_stat(&file)?;
        if stat.kind() == FileKind::Fifo && !pointer.is_null() {
            return Err(Errno::ESPIPE);
        }
        let offset =
            k.memory.read_optional(pointer)?.map(u64::try_from).transpose().or(Err(Errno::EINVAL))?;
        Ok(Self { file, stat, pointer, offset })
    }

    fn is_pipe(&self) -> bool {
        self.stat.kind() == FileKind::Fifo
    }

    fn is_same_file(&self, other: &Self) -> bool {
        self.stat.device == other.stat.device && self.stat.inode == other.stat.inode
    }

    /// Where the next byte is, in a file that can seek.
    fn position(&self) -> Result<u64, Errno> {
        match self.offset {
            Some(offset) => Ok(offset),
            None => self.file.seek(SeekFrom::Current(0)),
        }
    }

    /// Moves the guest's offset on, if it gave one.
    fn advance(&mut self, k: &mut Kernel, count: usize) -> Result<(), Errno> {
        let Some(offset) = &mut self.offset else { return Ok(()) };
        *offset += count as u64;
        k.memory.write(self.pointer, *offset as i64)
    }
}

/// Which file has stopped a transfer, and with what error.
enum Obstacle {
    Source(Errno),
    Target(Errno),
}

struct Transfer {
    source: TransferEnd,
    target: TransferEnd,
    /// `tee` leaves in the source what it copies.
    keeps_source: bool,
    waits_for_pipes: bool,
}

impl Transfer {
    fn new(k: &mut Kernel, from: (Fd, Ptr<i64>), to: (Fd, Ptr<i64>), flags: u32) -> Result<Self, Errno> {
        if flags & !SPLICE_F_ALL != 0 {
            return Err(Errno::EINVAL);
        }
        let source = TransferEnd::new(k, from.0, from.1)?;
        let target = TransferEnd::new(k, to.0, to.1)?;
        if !source.file.flags().readable() || !target.file.flags().writable() {
            return Err(Errno::EBADF);
        }
        let has_nonblocking_pipe =
            [&source, &target].iter().any(|end| end.is_pipe() && end.file.is_nonblocking());
        let waits_for_pipes = flags & SPLICE_F_NONBLOCK == 0 && !has_nonblocking_pipe;
        Ok(Self { source, target, keeps_source: false, waits_for_pipes })
    }

    fn appends(&self) -> bool {
        !self.target.is_pipe() && self.target.file.flags().contains(OpenFlags::APPEND)
    }

    /// Moves up to `length` bytes, and only waits if it can move none.
    fn run(mut self, k: &mut Kernel, length: usize) -> Sys<usize> {
        let length = length.min(MAX_RW_COUNT as usize);
        // A pipe or a socket gives what it has, and a file goes on until the target is full.
        // A write to a stream can stall, and the call is then made again, so it must be the call's only step.
        let is_one_step = self.target.is_pipe() || self.target.file.downcast::<Stream>().is_some();
        let goes_on = self.source.position().is_ok() && !is_one_step;
        let mut done = 0;
        while done < length {
            match self.step(k, length - done) {
                Ok(count) if count == 0 || !goes_on => return Ok(done + count),
                Ok(count) => done += count,
                Err(_) if done > 0 => break,
                Err(obstacle) => return Err(self.wait_or_fail(k, obstacle)),
            }
        }
        Ok(done)
    }

    fn wait_or_fail(self, k: &mut Kernel, obstacle: Obstacle) -> Halt {
        let (end, errno, wanted) = match obstacle {
            Obstacle::Source(errno) => (self.source, errno, Events::IN),
            Obstacle::Target(errno) => (self.target, errno, Events::OUT),
        };
        if end.is_pipe() && !self.waits_for_pipes {
            errno.into()
        } else {
            end.file.wait_or_fail(k, errno, wanted)
        }
    }

    fn step(&mut self, k: &mut Kernel, length: usize) -> Result<usize, Obstacle> {
        let start = self.source.position().ok();
        let can_look_ahead = start.is_some() || self.source.is_pipe();
        let length = length.min(self.room(k, can_look_ahead)?);
        let source = self.source.file.clone();
        let count = k.with_scratch(length, |k, chunk| {
            let found = match start {
                Some(start) => source.read_at(k, chunk, start),
                None if can_look_ahead => source.peek(k, chunk),
                None => read_unless_held(k, &source, chunk),
            };
            let found = found.map_err(Obstacle::Source)?;
            if found == 0 {
                return Ok(0);
            }
            let written = self.write(k, &chunk[..found]);
            if written == Err(Errno::EAGAIN) && !can_look_ahead {
                k.call().held = Some(Rc::new(chunk[..found].to_vec()));
            }
            let count = written.map_err(Obstacle::Target)?;
            if self.source.is_pipe() && !self.keeps_source {
                source.read(k, &mut chunk[..count]).map_err(Obstacle::Source)?;
            }
            Ok(count)
        })?;
        if let Some(start) = start
            && self.source.offset.is_none()
        {
            source.seek(SeekFrom::Start(start + count as u64)).map_err(Obstacle::Source)?;
        }
        self.source.advance(k, count).map_err(Obstacle::Source)?;
        self.target.advance(k, count).map_err(Obstacle::Target)?;
        Ok(count)
    }

    /// The most that one step should offer the target. From a socket or a terminal, it must take all of that.
    fn room(&self, k: &mut Kernel, can_look_ahead: bool) -> Result<usize, Obstacle> {
        let target = &self.target.file;
        if !self.target.is_pipe() {
            return if can_look_ahead { Ok(usize::MAX) } else { Err(Obstacle::Source(Errno::EINVAL)) };
        }
        let ready = k.probe(|probe| target.ready(k, Events::OUT, probe));
        if ready.contains(Events::ERR) {
            k.raise(Signal::PIPE);
            return Err(Obstacle::Target(Errno::EPIPE));
        }
        if !ready.contains(Events::OUT) {
            return Err(Obstacle::Target(Errno::EAGAIN));
        }
        Ok(match target.downcast::<PipeEnd>() {
            Some(end) => end.room(),
            None if can_look_ahead => usize::MAX,
            None => PIPE_BUF,
        })
    }

    fn write(&self, k: &mut Kernel, bytes: &[u8]) -> Result<usize, Errno> {
        match self.target.offset {
            Some(offset) => self.target.file.write_at(k, bytes, offset),
            None => write_or_signal(k, &self.target.file, bytes),
        }
    }
}

/// Reads, unless an earlier attempt at the call has done so and then stalled on an inherited pipe.
fn read_unless_held(k: &mut Kernel, source: &OpenFile, buffer: &mut [u8]) -> Result<usize, Errno> {
    match k.call().held.take().and_then(|held| held.downcast::<Vec<u8>>().ok()) {
        Some(held) => Ok(held.as_slice().read(buffer)?),
        None => source.read(k, buffer),
    }
}

fn at_own_position(fd: Fd) -> (Fd, Ptr<i64>) {
    (fd, Addr::NULL.into())
}

pub fn sendfile(k: &mut Kernel, to: Fd, from: Fd, from_offset: Ptr<i64>, length: usize) -> Sys<usize> {
    let transfer = Transfer::new(k, (from, from_offset), at_own_position(to), 0)?;
    if transfer.source.is_pipe() || transfer.appends() || length > isize::MAX as usize {
        return Err(Errno::EINVAL.into());
    }
    transfer.run(k, length)
}

pub fn copy_file_range(
    k: &mut Kernel,
    from: Fd,
    from_offset: Ptr<i64>,
    to: Fd,
    to_offset: Ptr<i64>,
    length: usize,
    flags: u32,
) -> Sys<usize> {
    let kinds = [k.brief_stat(&*k.file(from)?)?.kind(), k.brief_stat(&*k.file(to)?)?.kind()];
    if flags == 0 && kinds.contains(&FileKind::Directory) {
        return Err(Errno::EISDIR.into());
    }
    if flags != 0 || kinds != [FileKind::Regular; 2] {
        return Err(Errno::EINVAL.into());
    }
    let transfer = Transfer::new(k, (from, from_offset), (to, to_offset), 0)?;
    if transfer.appends() {
        return Err(Errno::EBADF.into());
    }
    if transfer.source.is_same_file(&transfer.target) {
        let start = transfer.source.position()?;
        let length = transfer.source.stat.size.saturating_sub(start).min(length as u64);
        if start.abs_diff(transfer.target.position()?) < length {
            return Err(Errno::EINVAL.into());
        }
        return transfer.run(k, length as usize);
    }
    transfer.run(k, length)
}

pub fn splice(
    k: &mut Kernel,
    from: Fd,
    from_offset: Ptr<i64>,
    to: Fd,
    to_offset: Ptr<i64>,
    length: usize,
    flags: u32,
) -> Sys<usize> {
    if length == 0 {
        return Ok(0);
    }
    let transfer = Transfer::new(k, (from, from_offset), (to, to_offset), flags)?;
    let Transfer { source, target, .. } = &transfer;
    let has_pipe = source.is_pipe() || target.is_pipe();
    let has_useless_offset = [source, target]
        .iter()
        .any(|end| end.offset.is_some() && end.file.seek(SeekFrom::Current(0)).is_err());
    if !has_pipe || has_useless_offset || source.is_same_file(target) || transfer.appends() {
        return Err(Errno::EINVAL.into());
    }
    transfer.run(k, length)
}

pub fn tee(k: &mut Kernel, from: Fd, to: Fd, length: usize, flags: u32) -> Sys<usize> {
    let transfer = Transfer::new(k, at_own_position(from), at_own_position(to), flags)?;
    let Transfer { source, target, .. } = &transfer;
    if !source.is_pipe() || !target.is_pipe() || source.is_same_file(target) {
        return Err(Errno::EINVAL.into());
    }
    Transfer { keeps_source: true, ..transfer }.run(k, length)
}

pub fn vmsplice(k: &mut Kernel, fd: Fd, parts: Ptr<IoVec>, count: usize, flags: u32) -> Sys<usize> {
    if flags & !SPLICE_F_ALL != 0 {
        return Err(Errno::EINVAL.into());
    }
    let file = k.file_of_call(fd)?;
    let fills_pipe = file.flags().writable();
    let buffers =
        Buffers::vector(&mut k.memory, parts, count, if fills_pipe { Access::Read } else { Access::Write })?;
    if buffers.len() == 0 {
        return Ok(0);
    }
    if file.stat(k)?.kind() != FileKind::Fifo {
        return Err(Errno::EBADF.into());
    }
    let moved = k.with_scratch(buffers.len(), |k, chunk| {
        if fills_pipe {
            buffers.gather(&mut k.memory, 0, chunk)?;
            return write_or_signal(k, &file, chunk);
        }
        let count = file.read(k, chunk)?;
        buffers.scatter(&mut k.memory, 0, &chunk[..count])?;
        Ok(count)
    });
    match moved {
        Err(errno) if flags & SPLICE_F_NONBLOCK == 0 => {
            Err(file.wait_or_fail(k, errno, if fills_pipe { Events::OUT } else { Events::IN }))
        }
        result => Ok(result?),
    }
}
