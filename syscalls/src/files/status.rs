//! Asking about files: `stat`, `statfs`, `access` and `readlink`.

use bitflags::Flags;

use super::inodes::{device_number, device_parts};
use super::{AtFlags, Location, Node, PathPtr};
use crate::abi::{Addr, Errno, Fd, FileKind, PAGE_SIZE, Ptr, Stat, Timespec, guest_struct};
use crate::procfs::Entry;
use crate::{Kernel, Sys};

impl Kernel {
    pub(crate) fn stat(&mut self, location: &Location) -> Result<Stat, Errno> {
        match &location.node {
            Node::Host(path) => Ok(self.files.inodes.present(path.metadata()?)),
            Node::Own(entry) => Ok(self.own_stat(entry, &location.path)),
            Node::Open(file) => file.stat(self),
        }
    }

    pub(super) fn own_stat(&mut self, entry: &Entry, path: &[u8]) -> Stat {
        let mode = match entry {
            Entry::Directory(_) => FileKind::Directory.mode(0o555),
            Entry::Text(_) => FileKind::Regular.mode(0o444),
            Entry::ThreadName(..) => FileKind::Regular.mode(0o644),
            Entry::Link(_) | Entry::Descriptor(_) => FileKind::Symlink.mode(0o777),
            Entry::Device(_) => FileKind::CharDevice.mode(0o666),
        };
        let inode = self.files.inodes.number_of_path(path);
        let stat = self.synthetic_stat(inode, mode);
        match entry {
            Entry::Device(device) => {
                Stat { represented_device: device_number((1, *device as u32)), uid: 0, gid: 0, ..stat }
            }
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
    const BASIC_STATS: u32 = 0x7ff;
    let stat = stat_at(k, directory, path, flags)?;
    let Stat { uid, gid, mode, inode, size, blocks, accessed, modified, changed, .. } = stat;
    #[rustfmt::skip]
    let statx = Statx {
        uid, gid, mode, inode, size, blocks, accessed, modified, changed,
        mask: BASIC_STATS,
        block_size: stat.block_size as u32,
        links: stat.links as u32,
        represented_device: device_parts(stat.represented_device).into(),
        device: device_parts(stat.device).into(),
        ..Statx::default()
    };
    Ok(k.memory.write(out, statx)?)
}

guest_struct! {
    /// `struct statfs`.
    pub struct FileSystem {
        kind: u64,
        block_size: u64,
        /// Blocks in all, free and available, then inodes in all and free.
        counts: [u64; 5],
        id: u64,
        name_limit: u64,
        fragment_size: u64,
        flags: u64,
        spare: [u64; 4],
    }
}

/// Every host file system shows as the same half-empty terabyte of ext4.
fn describe_file_system(k: &mut Kernel, location: &Location, out: Ptr<FileSystem>) -> Sys<()> {
    const FLAGS_ARE_VALID: u64 = 0x20;
    let kinds =
        [("/proc/", 0x9fa0), ("/sys/fs/cgroup/", 0x6367_7270), ("/sys/", 0x6265_6572), ("/dev/pts/", 0x1cd1)];
    let path = [&location.path[..], b"/"].concat();
    let description = FileSystem {
        kind: kinds.iter().find(|kind| path.starts_with(kind.0.as_bytes())).map_or(0xef53, |kind| kind.1),
        block_size: PAGE_SIZE,
        counts: [1 << 28, 1 << 27, 1 << 27, 1 << 26, 1 << 25],
        id: k.stat(location)?.device,
        name_limit: 255,
        fragment_size: PAGE_SIZE,
        flags: FLAGS_ARE_VALID,
        ..FileSystem::default()
    };
    Ok(k.memory.write(out, description)?)
}

pub fn statfs(k: &mut Kernel, path: PathPtr, out: Ptr<FileSystem>) -> Sys<()> {
    let location = k.locate_guest(Fd::CWD, path, AtFlags::empty())?;
    describe_file_system(k, &location, out)
}

pub fn fstatfs(k: &mut Kernel, fd: Fd, out: Ptr<FileSystem>) -> Sys<()> {
    describe_file_system(k, &Location::of(k.file_or_path(fd)?), out)
}

pub fn access(k: &mut Kernel, path: PathPtr, wanted: u32) -> Sys<()> {
    faccessat(k, Fd::CWD, path, wanted)
}

pub fn faccessat(k: &mut Kernel, directory: Fd, path: PathPtr, wanted: u32) -> Sys<()> {
    faccessat2(k, directory, path, wanted, AtFlags::empty())
}

pub fn faccessat2(k: &mut Kernel, directory: Fd, path: PathPtr, wanted: u32, flags: AtFlags) -> Sys<()> {
    if wanted > 7 || flags.contains_unknown_bits() {
        return Err(Errno::EINVAL.into());
    }
    let location = k.locate_guest(directory, path, flags)?;
    let stat = k.stat(&location)?;
    match location.host_path().filter(|_| stat.kind() != FileKind::Symlink) {
        Some(host) => Ok(host.check_access(wanted)?),
        None if stat.mode >> 6 & wanted == wanted => Ok(()),
        None => Err(Errno::EACCES.into()),
    }
}

pub fn readlink(k: &mut Kernel, path: PathPtr, out: Addr, room: i32) -> Sys<usize> {
    readlinkat(k, Fd::CWD, path, out, room)
}

pub fn readlinkat(k: &mut Kernel, directory: Fd, path: PathPtr, out: Addr, room: i32) -> Sys<usize> {
    if room <= 0 {
        return Err(Errno::EINVAL.into());
    }
    let mut target = match k.locate_guest(directory, path, AtFlags::SYMLINK_NOFOLLOW)?.node {
        Node::Host(path) => path.read_link()?,
        Node::Own(Entry::Link(target)) => target,
        Node::Own(Entry::Descriptor(file)) => file.name(),
        _ => return Err(Errno::EINVAL.into()),
    };
    target.truncate(room as usize);
    k.memory.write_bytes(out, &target)?;
    Ok(target.len())
}
