//! `dup`, `fcntl` and `ioctl`.

use super::pipe::PipeEnd;
use super::regular::Regular;
use super::{OpenFile, locks, terminal};
use crate::abi::{Addr, Errno, Fd, OpenFlags};
use crate::tasks::Resource;
use crate::{Kernel, Sys};

pub fn dup(k: &mut Kernel, fd: Fd) -> Sys<Fd> {
    Ok(k.install(k.file_or_path(fd)?, Fd(0), false)?)
}

pub fn dup2(k: &mut Kernel, old: Fd, new: Fd) -> Sys<Fd> {
    if old == new { Ok(k.file_or_path(old).and(Ok(new))?) } else { dup3(k, old, new, OpenFlags::empty()) }
}

pub fn dup3(k: &mut Kernel, old: Fd, new: Fd, flags: OpenFlags) -> Sys<Fd> {
    if old == new || !OpenFlags::CLOEXEC.contains(flags) {
        return Err(Errno::EINVAL.into());
    }
    if new.0 as u64 >= k.limit(Resource::OPEN_FILES) {
        return Err(Errno::EBADF.into());
    }
    let file = k.file_or_path(old)?;
    k.process_mut().descriptors.replace(new, file, !flags.is_empty());
    Ok(new)
}

fn set_status_flags(k: &mut Kernel, file: &OpenFile, wanted: OpenFlags) -> Result<(), Errno> {
    let settable =
        OpenFlags::APPEND | OpenFlags::NONBLOCK | OpenFlags::ASYNC | OpenFlags::DIRECT | OpenFlags::NOATIME;
    let changed = (wanted ^ file.flags()) & settable;
    if (changed & wanted).contains(OpenFlags::ASYNC) {
        k.warn("O_ASYNC is not supported: the program gets no SIGIO");
    }
    if let Some(fd) =
        file.host().filter(|_| changed.contains(OpenFlags::APPEND) && file.downcast::<Regular>().is_some())
    {
        fd.set_append(wanted.contains(OpenFlags::APPEND))?;
    }
    file.flags.set(file.flags() ^ changed);
    Ok(())
}

pub fn fcntl(k: &mut Kernel, fd: Fd, command: u32, argument: u64) -> Sys<u32> {
    const DUPFD: u32 = 0;
    const GETFD: u32 = 1;
    const SETFD: u32 = 2;
    const GETFL: u32 = 3;
    const SETFL: u32 = 4;
    const GETLK: u32 = 5;
    const SETLKW: u32 = 7;
    const OFD_GETLK: u32 = 36;
    const OFD_SETLKW: u32 = 38;
    const DUPFD_CLOEXEC: u32 = 1030;
    const SETPIPE_SZ: u32 = 1031;
    const GETPIPE_SZ: u32 = 1032;
    let (file, number) = (k.file_or_path(fd)?, argument as u32);
    match command {
        DUPFD | DUPFD_CLOEXEC if u64::from(number) >= k.limit(Resource::OPEN_FILES) => {
            return Err(Errno::EINVAL.into());
        }
        DUPFD | DUPFD_CLOEXEC => {
            return Ok(k.install(file, Fd(number as i32), command == DUPFD_CLOEXEC)?.0 as u32);
        }
        GETFD => return Ok(k.process_mut().descriptors.slot(fd)?.close_on_exec.into()),
        SETFD => k.process_mut().descriptors.slot(fd)?.close_on_exec = number & 1 != 0,
        GETFL => return Ok(file.flags().bits()),
        _ if file.flags().contains(OpenFlags::PATH) => return Err(Errno::EBADF.into()),
        SETFL => set_status_flags(k, &file, OpenFlags::from_bits_retain(number))?,
        GETLK..=SETLKW => {
            locks::record_lock(k, &file, locks::Owner::Process, command - GETLK, Addr(argument).into())?
        }
        OFD_GETLK..=OFD_SETLKW => {
            locks::record_lock(k, &file, locks::Owner::OpenFile, command - OFD_GETLK, Addr(argument).into())?;
        }
        SETPIPE_SZ | GETPIPE_SZ => {
            let pipe = file.downcast::<PipeEnd>().ok_or(Errno::EBADF)?;
            return Ok(pipe.resize((command == SETPIPE_SZ).then_some(number as usize))? as u32);
        }
        _ => return Err(k.unsupported(format!("fcntl command {command}"), Errno::EINVAL).into()),
    }
    Ok(0)
}

pub fn ioctl(k: &mut Kernel, fd: Fd, request: u32, argument: Addr) -> Sys<()> {
    const FIONREAD: u32 = 0x541b;
    const FIONBIO: u32 = 0x5421;
    const FIONCLEX: u32 = 0x5450;
    const FIOCLEX: u32 = 0x5451;
    const FIOASYNC: u32 = 0x5452;
    const FICLONE: u32 = 0x4004_9409;
    let file = k.file(fd)?;
    match request {
        FIONREAD => k.memory.write(argument.into(), file.bytes_waiting()?.min(i32::MAX as u64) as i32)?,
        FIONBIO | FIOASYNC => {
            let (mut flags, is_on) = (file.flags(), k.memory.read::<i32>(argument.into())? != 0);
            flags.set(if request == FIONBIO { OpenFlags::NONBLOCK } else { OpenFlags::ASYNC }, is_on);
            set_status_flags(k, &file, flags)?;
        }
        FIONCLEX | FIOCLEX => k.process_mut().descriptors.slot(fd)?.close_on_exec = request == FIOCLEX,
        // As on ext4, whatever the host has.
        FICLONE => return Err(Errno::EOPNOTSUPP.into()),
        _ if terminal::is_terminal_request(request) => terminal::ioctl(k, &file, request, argument)?,
        _ => return Err(k.unsupported(format!("ioctl request {request:#x}"), Errno::ENOTTY).into()),
    }
    Ok(())
}
