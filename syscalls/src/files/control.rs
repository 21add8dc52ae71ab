//! The calls `dup`, `fcntl` and `ioctl`, which hand most of their commands on to the modules beside this one.

use std::rc::Rc;

use super::locks::{LockCommand, LockOwner};
use super::pipe::PipeEnd;
use super::regular::Regular;
use super::{OpenFile, commands, locks, memfd, terminal};
use crate::abi::{Addr, Errno, Fd, FileKind, OpenFlags};
use crate::tasks::Resource;
use crate::{Kernel, Sys};

pub fn dup(k: &mut Kernel, fd: Fd) -> Sys<Fd> {
    Ok(k.install(k.file_or_path(fd)?, Fd(0), false)?)
}

pub fn dup2(k: &mut Kernel, old: Fd, new: Fd) -> Sys<Fd> {
    if old == new {
        k.file_or_path(old)?;
        return Ok(new);
    }
    dup3(k, old, new, OpenFlags::empty())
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

fn set_status_flags(k: &mut Kernel, fd: Fd, file: &Rc<OpenFile>, wanted: OpenFlags) -> Result<(), Errno> {
    let settable = OpenFlags::APPEND | OpenFlags::NONBLOCK | OpenFlags::DIRECT | OpenFlags::NOATIME;
    let changed = (wanted ^ file.flags()) & settable;
    if changed.contains(OpenFlags::APPEND)
        && file.downcast::<Regular>().is_some()
        && let Some(fd) = file.host()
    {
        fd.set_append(wanted.contains(OpenFlags::APPEND))?;
    }
    file.flags.set(file.flags() ^ changed);
    match file.set_async(k, fd, wanted.contains(OpenFlags::ASYNC)) {
        // Linux leaves the flag off for a file that sends no signals, and says nothing.
        Err(Errno::ENOTTY) => Ok(()),
        result => result,
    }
}

const F_DUPFD: u32 = 0;
const F_GETFD: u32 = 1;
const F_SETFD: u32 = 2;
const F_GETFL: u32 = 3;
const F_SETFL: u32 = 4;
const F_GETLK: u32 = 5;
const F_SETLK: u32 = 6;
const F_SETLKW: u32 = 7;
const F_SETOWN: u32 = 8;
const F_GETOWN: u32 = 9;
const F_SETSIG: u32 = 10;
const F_GETSIG: u32 = 11;
const F_SETOWN_EX: u32 = 15;
const F_GETOWN_EX: u32 = 16;
const F_OFD_GETLK: u32 = 36;
const F_OFD_SETLK: u32 = 37;
const F_OFD_SETLKW: u32 = 38;
const F_GETLEASE: u32 = 1025;
const F_DUPFD_CLOEXEC: u32 = 1030;
const F_SETPIPE_SZ: u32 = 1031;
const F_GETPIPE_SZ: u32 = 1032;
const F_ADD_SEALS: u32 = 1033;
const F_GET_SEALS: u32 = 1034;

pub fn fcntl(k: &mut Kernel, fd: Fd, command: u32, argument: u64) -> Sys<u64> {
    const FD_CLOEXEC: u32 = 1;
    let file = k.file_or_path(fd)?;
    let number = argument as u32;
    match command {
        F_DUPFD | F_DUPFD_CLOEXEC => {
            if u64::from(number) >= k.limit(Resource::OPEN_FILES) {
                return Err(Errno::EINVAL.into());
            }
            let copy = k.install(file, Fd(number as i32), command == F_DUPFD_CLOEXEC)?;
            Ok(copy.0 as u64)
        }
        F_GETFD => Ok(k.process_mut().descriptors.slot(fd)?.close_on_exec.into()),
        F_SETFD => {
            k.process_mut().descriptors.slot(fd)?.close_on_exec = number & FD_CLOEXEC != 0;
            Ok(0)
        }
        F_GETFL => Ok(file.flags().bits().into()),
        _ if file.flags().contains(OpenFlags::PATH) => Err(Errno::EBADF.into()),
        _ => control_open_file(k, fd, &file, command, argument),
    }
}

/// The `fcntl` commands that an `O_PATH` descriptor is not good for.
fn control_open_file(k: &mut Kernel, fd: Fd, file: &Rc<OpenFile>, command: u32, argument: u64) -> Sys<u64> {
    let number = argument as u32;
    let mut lock = |owner, command| locks::record_lock(k, file, owner, command, Addr(argument).into());
    let pipe = || file.downcast::<PipeEnd>().ok_or(Errno::EBADF);
    match command {
        F_GETLK => lock(LockOwner::Process, LockCommand::Test)?,
        F_SETLK => lock(LockOwner::Process, LockCommand::Set)?,
        F_SETLKW => lock(LockOwner::Process, LockCommand::SetAfterWaiting)?,
        F_OFD_GETLK => lock(LockOwner::OpenFile, LockCommand::Test)?,
        F_OFD_SETLK => lock(LockOwner::OpenFile, LockCommand::Set)?,
        F_OFD_SETLKW => lock(LockOwner::OpenFile, LockCommand::SetAfterWaiting)?,
        F_SETFL => set_status_flags(k, fd, file, OpenFlags::from_bits_retain(number))?,
        F_SETOWN => file.set_owner(k, number as i32)?,
        F_GETOWN => return Ok(file.owner(k) as u64),
        F_SETOWN_EX => file.set_owner_from(k, Addr(argument).into())?,
        F_GETOWN_EX => k.memory.write(Addr(argument).into(), file.living_owner(k))?,
        F_SETSIG => file.set_signal(number as i32)?,
        F_GETSIG => return Ok(file.signal() as u64),
        // No lease can be taken, so none is held.
        F_GETLEASE => return Ok(locks::F_UNLCK.into()),
        F_SETPIPE_SZ => return Ok(pipe()?.resize(number as usize)? as u64),
        F_GETPIPE_SZ => return Ok(pipe()?.capacity() as u64),
        F_ADD_SEALS => memfd::add_seals(k, file, number)?,
        F_GET_SEALS => return Ok(memfd::seals(file)?.into()),
        _ => return Err(k.unsupported(commands::fcntl_command(command), Errno::EINVAL).into()),
    }
    Ok(0)
}

const FIONREAD: u32 = 0x541b;
const FIONBIO: u32 = 0x5421;
const FIONCLEX: u32 = 0x5450;
const FIOCLEX: u32 = 0x5451;
const FIOASYNC: u32 = 0x5452;
const FIOSETOWN: u32 = 0x8901;
const SIOCSPGRP: u32 = 0x8902;
const FIOGETOWN: u32 = 0x8903;
const SIOCGPGRP: u32 = 0x8904;
const FS_IOC_FIEMAP: u32 = 0xc020_660b;
const FICLONE: u32 = 0x4004_9409;
const FICLONERANGE: u32 = 0x4020_940d;

pub fn ioctl(k: &mut Kernel, fd: Fd, request: u32, argument: Addr) -> Sys<u32> {
    let file = k.file(fd)?;
    if let Some(answer) = file.ioctl(k, request, argument) {
        answer?;
        return Ok(0);
    }
    match request {
        FIONREAD => k.memory.write(argument.into(), file.bytes_waiting()?.min(i32::MAX as u64) as i32)?,
        FIONBIO => {
            let is_on = k.memory.read::<i32>(argument.into())? != 0;
            let mut flags = file.flags();
            flags.set(OpenFlags::NONBLOCK, is_on);
            file.flags.set(flags);
        }
        FIOASYNC => {
            let is_on = k.memory.read::<i32>(argument.into())? != 0;
            file.set_async(k, fd, is_on)?;
        }
        FIONCLEX | FIOCLEX => k.process_mut().descriptors.slot(fd)?.close_on_exec = request == FIOCLEX,
        FIOSETOWN..=SIOCGPGRP if file.stat(k)?.kind() != FileKind::Socket => return Err(Errno::ENOTTY.into()),
        FIOSETOWN | SIOCSPGRP => {
            let id = k.memory.read(argument.into())?;
            file.set_owner(k, id)?;
        }
        FIOGETOWN | SIOCGPGRP => k.memory.write(argument.into(), file.owner(k))?,
        // Files cannot be cloned on ext4, which every host file system shows as.
        FICLONE | FICLONERANGE => return Err(Errno::EOPNOTSUPP.into()),
        // Where a file lies on the disk is the host's business. Callers expect this answer, which tmpfs gives too.
        FS_IOC_FIEMAP => return Err(Errno::EOPNOTSUPP.into()),
        _ if terminal::is_terminal_request(request) => return terminal::ioctl(k, &file, request, argument),
        _ => return Err(k.unsupported(commands::ioctl_request(request), Errno::ENOTTY).into()),
    }
    Ok(0)
}
