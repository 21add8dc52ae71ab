//! Sparse files: their block counts for `stat`, their holes for `lseek`, and `fallocate`.
//!
//! A file's holes are part of the run's input, as its bytes are. The host's own block count is not, since it
//! varies with how the disk is laid out. A hermetic run shows no holes, because file systems differ in them.

use std::io::SeekFrom;
use std::ops::Range;

use super::inodes::blocks_for;
use super::regular::Regular;
use super::{OpenFile, commands};
use crate::abi::{Errno, Fd, FileKind, PAGE_SIZE, Stat};
use crate::host::{HostFd, Metadata, Target};
use crate::{Kernel, Sys};

impl Kernel {
    /// A host file's status as the guest sees it.
    pub(super) fn stat_host(&mut self, file: Target) -> Result<Stat, Errno> {
        let metadata = file.metadata()?;
        self.files.inodes.times.note_seen(metadata.key);
        let mut stat = self.files.inodes.present(metadata);
        if self.shows_holes(metadata)
            && let Ok(bytes) = file.open_to_read().and_then(|fd| bytes_in_use(&fd))
        {
            stat.blocks = blocks_for(bytes);
        }
        Ok(stat)
    }

    /// An open file's status, for callers that need no block count. Counting a sparse file's blocks takes time.
    pub(super) fn brief_stat(&mut self, file: &OpenFile) -> Result<Stat, Errno> {
        match file.downcast::<Regular>() {
            Some(regular) => Ok(self.files.inodes.present(regular.fd.metadata()?)),
            None => file.stat(self),
        }
    }

    fn shows_holes(&self, file: Metadata) -> bool {
        file.may_have_holes
            && !self.is_unfilled(file.key)
            && file.kind == FileKind::Regular
            && self.config.hermetic.is_none()
    }
}

/// The size of the pages that hold data.
fn bytes_in_use(fd: &HostFd) -> Result<u64, Errno> {
    let mut total = 0;
    let mut end = 0;
    loop {
        let start = match fd.seek_data(end) {
            Err(Errno::ENXIO) => return Ok(total),
            result => result? / PAGE_SIZE * PAGE_SIZE,
        };
        end = fd.seek_hole(start)?.next_multiple_of(PAGE_SIZE).max(start + PAGE_SIZE);
        total += end - start;
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sought {
    Data,
    Hole,
}

/// Serves `SEEK_DATA` and `SEEK_HOLE`.
pub(super) fn seek(k: &mut Kernel, file: &OpenFile, offset: u64, sought: Sought) -> Result<u64, Errno> {
    if let Some(regular) = file.downcast::<Regular>() {
        let metadata = regular.fd.metadata()?;
        if k.shows_holes(metadata) {
            return match sought {
                Sought::Data => regular.fd.seek_data(offset),
                Sought::Hole => regular.fd.seek_hole(offset),
            };
        }
    }
    // A file that cannot seek says so before any complaint about the offset.
    file.seek(SeekFrom::Current(0))?;
    let size = file.stat(k)?.size;
    if offset >= size {
        return Err(Errno::ENXIO);
    }
    file.seek(SeekFrom::Start(if sought == Sought::Data { offset } else { size }))
}

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq)]
    struct AllocateMode: u32 {
        const FALLOC_FL_KEEP_SIZE = 0x1;
        const FALLOC_FL_PUNCH_HOLE = 0x2;
        const FALLOC_FL_COLLAPSE_RANGE = 0x8;
        const FALLOC_FL_ZERO_RANGE = 0x10;
        const FALLOC_FL_INSERT_RANGE = 0x20;
        const FALLOC_FL_UNSHARE_RANGE = 0x40;
    }
}

pub fn fallocate(k: &mut Kernel, fd: Fd, mode: u32, offset: i64, length: i64) -> Sys<()> {
    let file = k.file(fd)?;
    if offset < 0 || length <= 0 {
        return Err(Errno::EINVAL.into());
    }
    let mode = AllocateMode::from_bits(mode).ok_or(Errno::EOPNOTSUPP)?;
    let keeps_size = mode.contains(AllocateMode::FALLOC_FL_KEEP_SIZE);
    let operation = mode - AllocateMode::FALLOC_FL_KEEP_SIZE;
    if operation.iter().count() > 1 || (operation == AllocateMode::FALLOC_FL_PUNCH_HOLE && !keeps_size) {
        return Err(Errno::EOPNOTSUPP.into());
    }
    if !file.flags().writable() {
        return Err(Errno::EBADF.into());
    }
    match k.brief_stat(&file)?.kind() {
        FileKind::Regular => {}
        FileKind::Fifo => return Err(Errno::ESPIPE.into()),
        _ => return Err(Errno::ENODEV.into()),
    }
    let regular = file.downcast::<Regular>().ok_or(Errno::EOPNOTSUPP)?;
    let mut bytes = offset as u64..offset.checked_add(length).ok_or(Errno::EFBIG)? as u64;
    if keeps_size && operation != AllocateMode::FALLOC_FL_PUNCH_HOLE {
        // Nothing shows the space that lies past the end of a file, so none is set aside there.
        regular.check_seals_for_growth(bytes.end)?;
        bytes.end = bytes.end.min(regular.fd.metadata()?.size).max(bytes.start);
    }
    match operation {
        _ if operation.is_empty() => reserve(k, &regular, &bytes)?,
        AllocateMode::FALLOC_FL_PUNCH_HOLE => punch(k, &regular, &bytes)?,
        // The memory file system, which holds memfds, has no other operation.
        _ if regular.memfd.is_some() => return Err(Errno::EOPNOTSUPP.into()),
        AllocateMode::FALLOC_FL_ZERO_RANGE => {
            punch(k, &regular, &bytes)?;
            reserve(k, &regular, &bytes)?;
        }
        _ => {
            let what = format!("fallocate with {}", commands::flag_names(operation));
            return Err(k.unsupported(what, Errno::EOPNOTSUPP).into());
        }
    }
    Ok(())
}

fn reserve(k: &mut Kernel, file: &Regular, bytes: &Range<u64>) -> Result<(), Errno> {
    if bytes.is_empty() {
        return Ok(());
    }
    let size = file.fd.metadata()?.size;
    if bytes.end > size {
        file.resize(k, bytes.end)?;
    }
    if file.memfd.is_some() {
        // The pages count first, so that the host gives none to a process that the memory limit is about to end.
        k.memory.after_file_write(file.key, bytes.clone());
        if k.memory.is_over_limit() {
            return Ok(());
        }
    }
    match file.fd.allocate(bytes) {
        // On a file system that sets no space aside, the file has its size all the same.
        Ok(()) | Err(Errno::EOPNOTSUPP) => {}
        Err(errno) => {
            file.resize_unchecked(k, size)?;
            return Err(errno);
        }
    }
    k.memory.after_file_write(file.key, bytes.clone());
    Ok(())
}

fn punch(k: &mut Kernel, file: &Regular, bytes: &Range<u64>) -> Result<(), Errno> {
    if file.memfd.as_ref().is_some_and(|memfd| memfd.is_write_sealed()) {
        return Err(Errno::EPERM);
    }
    if bytes.is_empty() {
        return Ok(());
    }
    file.fd.punch_hole(bytes)?;
    k.files.inodes.times.modified(file.key, k.clock.date());
    k.memory.after_file_hole(file.key, bytes.clone());
    Ok(())
}
