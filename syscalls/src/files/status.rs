//! The calls that ask about files: the families of `stat`, `access` and `readlink`.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use bitflags::Flags;

use super::device::MEM_MAJOR;
use super::inodes::{device_number, device_parts};
use super::{AtFlags, Location, Node, OpenFile, PathPtr};
use crate::abi::{Addr, Errno, Fd, FileKind, Ptr, Stat, Timespec, guest_struct};
use crate::host::{HostPath, Target};
use crate::procfs::Entry;
use crate::{Kernel, Sys};

impl Kernel {
    pub(crate) fn stat(&mut self, location: &Location) -> Result<Stat, Errno> {
        match &location.node {
            Node::Host(path) => self.stat_host(Target::Path(path)),
            Node::Own(entry) => Ok(self.own_stat(entry, &location.path)),
            Node::Terminal(name) => Ok(self.terminal_stat(name)),
            Node::Open(file) => file.stat(self),
        }
    }

    /// What a link in /proc/self/fd says now, after whatever was renamed or deleted since the file was opened.
    fn current_name(&mut self, file: &OpenFile) -> Vec<u8> {
        let opened_as = file.name();
        let Some(fd) = file.host() else { return opened_as };
        let (Ok(metadata), Ok(mut path)) = (fd.metadata(), fd.path()) else { return opened_as };
        let is_still_there = match self.locate(Fd::CWD, &opened_as, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(Location { node: Node::Host(there), .. }) => {
                there.metadata().is_ok_and(|there| there.key == metadata.key)
            }
            _ => false,
        };
        if is_still_there || self.memfd(metadata.key).is_some() {
            return opened_as;
        }
        // Linux names an O_TMPFILE after its inode number, which must be the one that the guest knows.
        if let Some(directory) = path.strip_suffix(format!("#{} (deleted)", metadata.key.inode).as_bytes()) {
            path = [directory, format!("#{} (deleted)", self.files.inodes.number(metadata.key)).as_bytes()]
                .concat();
        }
        let on_host = OsStr::from_bytes(&path).as_ref();
        let in_sysroot = self.config.sysroot.as_ref().and_then(|sysroot| sysroot.guest_path(on_host));
        if let Some(within) = in_sysroot.or_else(|| self.config.container.as_ref()?.guest_path(on_host)) {
            return within.into_os_string().into_vec();
        }
        match &self.config.hermetic {
            Some(hermetic) => hermetic.rewrite(&path),
            None => path,
        }
    }

    pub(super) fn own_stat(&mut self, entry: &Entry, path: &[u8]) -> Stat {
        let mode = match entry {
            Entry::Directory(_) => FileKind::Directory.mode(0o555),
            Entry::Text(_) => FileKind::Regular.mode(0o444),
            Entry::Writable(..) => FileKind::Regular.mode(0o644),
            Entry::Link(_) | Entry::Descriptor(_) => FileKind::Symlink.mode(0o777),
            Entry::Device(_) => FileKind::CharDevice.mode(0o666),
        };
        let inode = self.files.inodes.number_of_path(path);
        let stat = self.synthetic_stat(inode, mode);
        match entry {
            Entry::Device(device) => Stat {
                represented_device: device_number((MEM_MAJOR, *device as u32)),
                uid: 0,
                gid: 0,
                ..stat
            },
            _ if path.starts_with(b"/proc") => Stat { block_size: 1024, ..stat },
            _ => stat,
        }
    }
}

fn stat_at(k: &mut Kernel, directory: Fd, path: PathPtr, flags: AtFlags) -> Result<Stat, Errno> {
    let location = k.locate_guest(directory, path, flags)?;
    k.stat(&location)
}

pub fn stat(k: &mut Kernel, path: PathPtr, out: Ptr<Stat>) -> Sys<()> {
    newfstatat(k, Fd::CWD, path, out, AtFlags::empty())
}

pub fn lstat(k: &mut Kernel, path: PathPtr, out: Ptr<Stat>) -> Sys<()> {
    newfstatat(k, Fd::CWD, path, out, AtFlags::SYMLINK_NOFOLLOW)
}

pub fn fstat(k: &mut Kernel, fd: Fd, out: Ptr<Stat>) -> Sys<()> {
    let stat = k.file_or_path(fd)?.stat(k)?;
    Ok(k.memory.write(out, stat)?)
}

pub fn newfstatat(k: &mut Kernel, directory: Fd, path: PathPtr, out: Ptr<Stat>, flags: AtFlags) -> Sys<()> {
    let stat = stat_at(k, directory, path, flags)?;
    Ok(k.memory.write(out, stat)?)
}

guest_struct! {
    pub struct Statx {
        mask: u32,
        block_size: u32,
        attributes: u64,
        links: u32,
        uid: u32,
        gid: u32,
        mode: u32,
        inode: u64,
        size: u64,
        blocks: u64,
        attributes_mask: u64,
        accessed: Timespec,
        born: Timespec,
        changed: Timespec,
        modified: Timespec,
        represented_device: [u32; 2],
        device: [u32; 2],
        spare: [u64; 14],
    }
}

pub fn statx(
    k: &mut Kernel,
    directory: Fd,
    path: PathPtr,
    flags: AtFlags,
    _: u32,
    out: Ptr<Statx>,
) -> Sys<()> {
    const STATX_BASIC_STATS: u32 = 0x7ff;
    let stat = stat_at(k, directory, path, flags)?;
    let Stat { uid, gid, mode, inode, size, blocks, accessed, modified, changed, .. } = stat;
    #[rustfmt::skip]
    let statx = Statx {
        uid, gid, mode, inode, size, blocks, accessed, modified, changed,
        mask: STATX_BASIC_STATS,
        block_size: stat.block_size as u32,
        links: stat.links as u32,
        represented_device: device_parts(stat.represented_device).into(),
        device: device_parts(stat.device).into(),
        ..Statx::default()
    };
    Ok(k.memory.write(out, statx)?)
}

pub fn access(k: &mut Kernel, path: PathPtr, wanted: u32) -> Sys<()> {
    faccessat(k, Fd::CWD, path, wanted)
}

pub fn faccessat(k: &mut Kernel, directory: Fd, path: PathPtr, wanted: u32) -> Sys<()> {
    faccessat2(k, directory, path, wanted, AtFlags::empty())
}

pub fn faccessat2(k: &mut Kernel, directory: Fd, path: PathPtr, wanted: u32, flags: AtFlags) -> Sys<()> {
    if wanted & !(HostPath::R_OK | HostPath::W_OK | HostPath::X_OK) != 0 || flags.contains_unknown_bits() {
        return Err(Errno::EINVAL.into());
    }
    let location = k.locate_guest(directory, path, flags)?;
    let stat = k.stat(&location)?;
    if stat.kind() != FileKind::Symlink
        && let Some(host) = location.host_path()
    {
        return Ok(host.check_access(wanted)?);
    }
    let owner_permissions = stat.mode >> 6;
    if owner_permissions & wanted == wanted { Ok(()) } else { Err(Errno::EACCES.into()) }
}

pub fn readlink(k: &mut Kernel, path: PathPtr, out: Addr, room: i32) -> Sys<usize> {
    readlinkat(k, Fd::CWD, path, out, room)
}

pub fn readlinkat(k: &mut Kernel, directory: Fd, path: PathPtr, out: Addr, room: i32) -> Sys<usize> {
    if room <= 0 {
        return Err(Errno::EINVAL.into());
    }
    let flags = if directory == Fd::CWD { AtFlags::empty() } else { AtFlags::EMPTY_PATH };
    let mut target = match k.locate_guest(directory, path, flags | AtFlags::SYMLINK_NOFOLLOW)?.node {
        Node::Host(path) => path.read_link()?,
        Node::Own(Entry::Link(target)) => target,
        Node::Own(Entry::Descriptor(file)) => k.current_name(&file),
        Node::Open(file) => file.host().ok_or(Errno::ENOENT)?.read_link()?,
        Node::Own(_) | Node::Terminal(_) => return Err(Errno::EINVAL.into()),
    };
    target.truncate(room as usize);
    k.memory.write_bytes(out, &target)?;
    Ok(target.len())
}
