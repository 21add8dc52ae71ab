//! The calls that change a file's permissions, owner and times, and those on its extended attributes.

use super::{AtFlags, Location, PathPtr, shown};
use crate::abi::{Addr, Errno, Fd, FileKind, Ptr, Stat, Timespec, Timeval};
use crate::container::Owner;
use crate::host::{Target, TimeChange};
use crate::table::Argument;
use crate::tasks::capabilities::Capability;
use crate::{Kernel, Sys, hermetic};

/// The first argument of a call that has a path, a link and a descriptor flavour.
pub trait FileArgument: Argument {
    fn locate(self, k: &mut Kernel) -> Result<Location, Errno>;
}

/// A path whose last link is not followed.
#[derive(Clone, Copy)]
pub struct LinkPtr(pub PathPtr);

impl FileArgument for PathPtr {
    fn locate(self, k: &mut Kernel) -> Result<Location, Errno> {
        k.locate_guest(Fd::CWD, self, AtFlags::empty())
    }
}

impl FileArgument for LinkPtr {
    fn locate(self, k: &mut Kernel) -> Result<Location, Errno> {
        k.locate_guest(Fd::CWD, self.0, AtFlags::SYMLINK_NOFOLLOW)
    }
}

impl FileArgument for Fd {
    fn locate(self, k: &mut Kernel) -> Result<Location, Errno> {
        k.file(self).map(Location::of)
    }
}

/// Makes a change that moves only the file's change time.
fn change(k: &mut Kernel, location: &Location, action: impl FnOnce(Target) -> Result<(), Errno>) -> Sys<()> {
    let Some(target) = location.target() else {
        let what = format!("changing the attributes of {}", shown(&location.path));
        return Err(k.unsupported(what, Errno::EPERM).into());
    };
    let before = target.metadata()?;
    action(target)?;
    k.files.inodes.times.touch(before, k.clock.date());
    Ok(())
}

/// The status of a pipe, a socket or a terminal that only the guest's kernel has, for changing it.
fn own_status<'a>(k: &'a mut Kernel, location: &Location) -> Result<Option<&'a mut Stat>, Errno> {
    if location.target().is_some() {
        return Ok(None);
    }
    let stat = k.stat(location)?;
    // A named pipe of the run's has a file on the host, which a change made here would not reach.
    let is_named = stat.kind() == FileKind::Fifo && location.path.starts_with(b"/");
    let is_terminal = stat.kind() == FileKind::CharDevice && location.path.starts_with(b"/dev/pts/");
    if is_named || !(is_terminal || matches!(stat.kind(), FileKind::Fifo | FileKind::Socket)) {
        return Ok(None);
    }
    Ok(Some(k.files.inodes.altered.entry(stat.inode).or_insert(stat)))
}

fn set_permissions(k: &mut Kernel, location: &Location, permissions: u32) -> Sys<()> {
    const S_IALLUGO: u32 = 0o7777;
    let mut on_host = permissions;
    if let Some(target) = location.target() {
        let before = target.metadata()?;
        if let Some(memfd) = k.memfd(before.key) {
            memfd.check_permissions(before.permissions, permissions)?;
        }
        on_host = k.keep_permissions(before, permissions & S_IALLUGO);
    } else if let Some(stat) = own_status(k, location)? {
        stat.mode = stat.kind().mode(permissions & S_IALLUGO);
        return Ok(());
    }
    change(k, location, |target| target.set_permissions(on_host))
}

pub fn chmod<S: FileArgument>(k: &mut Kernel, file: S, permissions: u32) -> Sys<()> {
    let location = file.locate(k)?;
    set_permissions(k, &location, permissions)
}

pub fn fchmodat(k: &mut Kernel, directory: Fd, path: PathPtr, permissions: u32) -> Sys<()> {
    let location = k.locate_guest(directory, path, AtFlags::empty())?;
    set_permissions(k, &location, permissions)
}

fn set_owner(k: &mut Kernel, location: &Location, uid: u32, gid: u32) -> Sys<()> {
    const UNCHANGED: u32 = u32::MAX;
    let may_give_away = k.is_capable(Capability::CHOWN);
    let credentials = k.process().inherited.credentials.clone();
    let new_owner = |stat: &Stat| {
        let uid = if uid == UNCHANGED { stat.uid } else { uid };
        let gid = if gid == UNCHANGED { stat.gid } else { gid };
        let is_own_group =
            gid == stat.gid || gid == credentials.group.effective || credentials.groups.contains(&gid);
        if may_give_away || (uid == stat.uid && is_own_group) {
            Ok(Owner { uid, gid })
        } else {
            Err(Errno::EPERM)
        }
    };
    if let Some(stat) = own_status(k, location)? {
        Owner { uid: stat.uid, gid: stat.gid } = new_owner(stat)?;
        return Ok(());
    }
    if let Some(target) = location.target().filter(|_| k.config.container.is_some()) {
        let owner = new_owner(&k.stat(location)?)?;
        k.keep_owner(target.metadata()?, owner);
        return change(k, location, |_| Ok(()));
    }
    // In a hermetic run every file already shows as the fixed user's.
    let is_hermetic = k.config.hermetic.is_some();
    let given =
        |id| if id == UNCHANGED || (is_hermetic && id == hermetic::USER_ID) { None } else { Some(id) };
    change(k, location, |target| target.set_owner(given(uid), given(gid)))
}

pub fn chown<S: FileArgument>(k: &mut Kernel, file: S, uid: u32, gid: u32) -> Sys<()> {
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
    const UTIME_NOW: i64 = (1 << 30) - 1;
    const UTIME_OMIT: i64 = (1 << 30) - 2;
    let location =
        if path.0.is_null() { directory.locate(k)? } else { k.locate_guest(directory, path, flags)? };
    let Some(target) = location.target() else { return Ok(()) };
    let now = Timespec::from(k.clock.date());
    // A date read from a virtual clock must not put the file in 2036 for everybody else.
    let is_virtual = |time| k.clock.is_virtual() && (k.clock.start_date().into()..=now).contains(&time);
    let decode = |time: Timespec| match time.nanos {
        UTIME_NOW => Ok((Some(now), TimeChange::Now)),
        UTIME_OMIT => Ok((None, TimeChange::Keep)),
        0..1_000_000_000 if is_virtual(time) => Ok((Some(time), TimeChange::Now)),
        0..1_000_000_000 => Ok((Some(time), TimeChange::To(time))),
        _ => Err(Errno::EINVAL),
    };
    let [accessed, modified] = times.unwrap_or([Timespec { seconds: 0, nanos: UTIME_NOW }; 2]);
    let (accessed, accessed_on_disk) = decode(accessed)?;
    let (modified, modified_on_disk) = decode(modified)?;
    let before = target.metadata()?;
    target.set_times(accessed_on_disk, modified_on_disk)?;
    let times = k.files.inodes.times.touch(before, k.clock.date());
    times.accessed = accessed.unwrap_or(times.accessed);
    times.modified = modified.unwrap_or(times.modified);
    Ok(())
}

fn attribute_name(k: &mut Kernel, name: Addr) -> Result<Vec<u8>, Errno> {
    const XATTR_NAME_MAX: usize = 255;
    match k.memory.read_string(name, XATTR_NAME_MAX + 1) {
        Err(Errno::ENAMETOOLONG) => Err(Errno::ERANGE),
        result => result,
    }
}

/// Copies a value or a list to the guest. A guest that gives no room at all only asks for the size.
fn deliver(k: &mut Kernel, bytes: &[u8], out: Addr, room: usize) -> Sys<usize> {
    if room > 0 {
        if room < bytes.len() {
            return Err(Errno::ERANGE.into());
        }
        k.memory.write_bytes(out, bytes)?;
    }
    Ok(bytes.len())
}

pub fn getxattr<S: FileArgument>(k: &mut Kernel, file: S, name: Addr, out: Addr, room: usize) -> Sys<usize> {
    let location = file.locate(k)?;
    let name = attribute_name(k, name)?;
    let value = location.target().ok_or(Errno::EOPNOTSUPP)?.attribute(&name)?;
    deliver(k, &value, out, room)
}

pub fn listxattr<S: FileArgument>(k: &mut Kernel, file: S, out: Addr, room: usize) -> Sys<usize> {
    let names = match file.locate(k)?.target() {
        Some(target) => target.attribute_names()?,
        None => Vec::new(),
    };
    let mut names: Vec<&[u8]> = names.split_inclusive(|&byte| byte == 0).collect();
    names.sort_unstable();
    deliver(k, &names.concat(), out, room)
}

pub fn setxattr<S: FileArgument>(
    k: &mut Kernel,
    file: S,
    name: Addr,
    value: Ptr<u8>,
    length: usize,
    flags: u32,
) -> Sys<()> {
    const XATTR_CREATE: u32 = 1;
    const XATTR_REPLACE: u32 = 2;
    const XATTR_SIZE_MAX: usize = 65536;
    if flags & !(XATTR_CREATE | XATTR_REPLACE) != 0 {
        return Err(Errno::EINVAL.into());
    }
    if length > XATTR_SIZE_MAX {
        return Err(Errno::E2BIG.into());
    }
    let location = file.locate(k)?;
    let name = attribute_name(k, name)?;
    let value = k.memory.read_array(value, length)?;
    k.check_attribute(location.target(), &name)?;
    change(k, &location, |target| {
        target.set_attribute(&name, &value, flags & XATTR_CREATE != 0, flags & XATTR_REPLACE != 0)
    })
}

pub fn removexattr<S: FileArgument>(k: &mut Kernel, file: S, name: Addr) -> Sys<()> {
    let location = file.locate(k)?;
    let name = attribute_name(k, name)?;
    change(k, &location, |target| target.remove_attribute(&name))
}
