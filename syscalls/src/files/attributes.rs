//! Changing a file's permissions, owner and times, and its extended attributes.

use super::{AtFlags, Location, PathPtr};
use crate::abi::{Addr, Errno, Fd, Ptr, Timespec, Timeval};
use crate::host::{Target, TimeChange};
use crate::table::Argument;
use crate::{Kernel, Sys, hermetic};

/// The first argument of a call that has a path, a link and a descriptor flavour.
pub trait Subject: Argument {
    fn locate(self, k: &mut Kernel) -> Result<Location, Errno>;
}

/// A path whose last link is not followed.
#[derive(Clone, Copy)]
pub struct LinkPtr(pub PathPtr);

impl Subject for PathPtr {
    fn locate(self, k: &mut Kernel) -> Result<Location, Errno> {
        k.locate_guest(Fd::CWD, self, AtFlags::empty())
    }
}

impl Subject for LinkPtr {
    fn locate(self, k: &mut Kernel) -> Result<Location, Errno> {
        k.locate_guest(Fd::CWD, self.0, AtFlags::SYMLINK_NOFOLLOW)
    }
}

impl Subject for Fd {
    fn locate(self, k: &mut Kernel) -> Result<Location, Errno> {
        k.file(self).map(Location::of)
    }
}

/// Makes a change that moves only the file's change time.
fn change(k: &mut Kernel, location: &Location, action: impl FnOnce(Target) -> Result<(), Errno>) -> Sys<()> {
    let Some(target) = location.target() else {
        return Err(k
            .unsupported("changing the attributes of a pipe, a socket or a /proc or /dev file", Errno::EPERM)
            .into());
    };
    let before = target.metadata()?;
    action(target)?;
    k.files.inodes.touch(before.key, before.modified, k.clock.date());
    Ok(())
}

pub fn chmod<S: Subject>(k: &mut Kernel, file: S, permissions: u32) -> Sys<()> {
    let location = file.locate(k)?;
    change(k, &location, |target| target.set_permissions(permissions))
}

pub fn fchmodat(k: &mut Kernel, directory: Fd, path: PathPtr, permissions: u32) -> Sys<()> {
    let location = k.locate_guest(directory, path, AtFlags::empty())?;
    change(k, &location, |target| target.set_permissions(permissions))
}

fn set_owner(k: &mut Kernel, location: &Location, uid: u32, gid: u32) -> Sys<()> {
    // In a hermetic run every file already shows as the fixed user's.
    let is_hermetic = k.config.hermetic.is_some();
    let given = |id| Some(id).filter(|&id| id != u32::MAX && !(is_hermetic && id == hermetic::USER_ID));
    change(k, location, |target| target.set_owner(given(uid), given(gid)))
}

pub fn chown<S: Subject>(k: &mut Kernel, file: S, uid: u32, gid: u32) -> Sys<()> {
    let location = file.locate(k)?;
    set_owner(k, &location, uid, gid)
}

pub fn fchownat(k: &mut Kernel, directory: Fd, path: PathPtr, uid: u32, gid: u32, flags: AtFlags) -> Sys<()> {
    let location = k.locate_guest(directory, path, flags)?;
    set_owner(k, &location, uid, gid)
}

pub fn utime(k: &mut Kernel, path: PathPtr, times: Ptr<[i64; 2]>) -> Sys<()> {
    let times =
        k.memory.read_optional(times)?.map(|times| times.map(|seconds| Timespec { seconds, nanos: 0 }));
    set_times(k, Fd::CWD, path, times, AtFlags::empty())
}

pub fn utimes(k: &mut Kernel, path: PathPtr, times: Ptr<[Timeval; 2]>) -> Sys<()> {
    futimesat(k, Fd::CWD, path, times)
}

pub fn futimesat(k: &mut Kernel, directory: Fd, path: PathPtr, times: Ptr<[Timeval; 2]>) -> Sys<()> {
    let times = k.memory.read_optional(times)?.map(|times| times.map(Timespec::from));
    set_times(k, directory, path, times, AtFlags::empty())
}

pub fn utimensat(
    k: &mut Kernel,
    directory: Fd,
    path: PathPtr,
    times: Ptr<[Timespec; 2]>,
    flags: AtFlags,
) -> Sys<()> {
    let times = k.memory.read_optional(times)?;
    set_times(k, directory, path, times, flags)
}

fn set_times(
    k: &mut Kernel,
    directory: Fd,
    path: PathPtr,
    times: Option<[Timespec; 2]>,
    flags: AtFlags,
) -> Sys<()> {
    const NOW: i64 = (1 << 30) - 1;
    const OMIT: i64 = (1 << 30) - 2;
    let location =
        if path.0.is_null() { directory.locate(k)? } else { k.locate_guest(directory, path, flags)? };
    let (Some(target), now) = (location.target(), Timespec::from(k.clock.date())) else { return Ok(()) };
    let shown = |time: Timespec| match time.nanos {
        NOW => Ok(Some(now)),
        OMIT => Ok(None),
        0..1_000_000_000 => Ok(Some(time)),
        _ => Err(Errno::EINVAL),
    };
    let [accessed, modified] = times.unwrap_or([now; 2]).map(shown);
    let (accessed, modified) = (accessed?, modified?);
    // A date read from the virtual clock must not put the file in the future for everybody else.
    let on_disk = |time: Option<Timespec>| match time {
        Some(time) if (k.clock.start_date().into()..=now).contains(&time) => TimeChange::Now,
        Some(time) => TimeChange::To(time),
        None => TimeChange::Keep,
    };
    let before = target.metadata()?;
    k.memory.before_file_access(before.key);
    target.set_times(on_disk(accessed), on_disk(modified))?;
    k.memory.after_file_write(before.key, 0..0);
    let times = k.files.inodes.touch(before.key, before.modified, k.clock.date());
    (times.accessed, times.modified) =
        (accessed.unwrap_or(times.accessed), modified.unwrap_or(times.modified));
    Ok(())
}

fn attribute_name(k: &mut Kernel, name: Addr) -> Result<Vec<u8>, Errno> {
    k.memory
        .read_string(name, 256)
        .map_err(|errno| if errno == Errno::ENAMETOOLONG { Errno::ERANGE } else { errno })
}

/// No room at all asks for the size.
fn deliver(k: &mut Kernel, bytes: &[u8], out: Addr, room: usize) -> Sys<usize> {
    match room {
        0 => {}
        _ if room < bytes.len() => return Err(Errno::ERANGE.into()),
        _ => k.memory.write_bytes(out, bytes)?,
    }
    Ok(bytes.len())
}

pub fn getxattr<S: Subject>(k: &mut Kernel, file: S, name: Addr, out: Addr, room: usize) -> Sys<usize> {
    let (location, name) = (file.locate(k)?, attribute_name(k, name)?);
    deliver(k, &location.target().ok_or(Errno::EOPNOTSUPP)?.attribute(&name)?, out, room)
}

pub fn listxattr<S: Subject>(k: &mut Kernel, file: S, out: Addr, room: usize) -> Sys<usize> {
    let names = file.locate(k)?.target().map(Target::attribute_names).transpose()?.unwrap_or_default();
    let mut names: Vec<&[u8]> = names.split_inclusive(|&byte| byte == 0).collect();
    names.sort_unstable();
    deliver(k, &names.concat(), out, room)
}

pub fn setxattr<S: Subject>(
    k: &mut Kernel,
    file: S,
    name: Addr,
    value: Ptr<u8>,
    length: usize,
    flags: u32,
) -> Sys<()> {
    if flags > 3 || length > 65536 {
        return Err(if flags > 3 { Errno::EINVAL } else { Errno::E2BIG }.into());
    }
    let (location, name, value) =
        (file.locate(k)?, attribute_name(k, name)?, k.memory.read_array(value, length)?);
    change(k, &location, |target| target.set_attribute(&name, &value, flags & 1 != 0, flags & 2 != 0))
}

pub fn removexattr<S: Subject>(k: &mut Kernel, file: S, name: Addr) -> Sys<()> {
    let (location, name) = (file.locate(k)?, attribute_name(k, name)?);
    change(k, &location, |target| target.remove_attribute(&name))
}
