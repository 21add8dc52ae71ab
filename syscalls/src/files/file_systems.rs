//! The calls on whole file systems: `statfs`, `sync` and `syncfs`.

use super::{AtFlags, Location, PathPtr};
use crate::abi::{Errno, Fd, OpenFlags, PAGE_SIZE, Ptr, guest_struct};
use crate::host::{self, HostFileSystem, Target};
use crate::{Kernel, Sys};

/// What our own file systems show, and in a pinned run the host's too.
const HALF_EMPTY_TERABYTE: HostFileSystem = HostFileSystem {
    kind: None,
    block_size: PAGE_SIZE,
    fragment_size: PAGE_SIZE,
    blocks: 1 << 28,
    free_blocks: 1 << 27,
    available_blocks: 1 << 27,
    inodes: 1 << 26,
    free_inodes: 1 << 25,
    name_limit: 255,
    is_read_only: false,
};

guest_struct! {
    /// Linux's `struct statfs`.
    pub struct FileSystem {
        kind: u64,
        block_size: u64,
        blocks: u64,
        free_blocks: u64,
        available_blocks: u64,
        inodes: u64,
        free_inodes: u64,
        id: u64,
        name_limit: u64,
        fragment_size: u64,
        flags: u64,
        spare: [u64; 4],
    }
}

fn file_system_kind(path: &[u8]) -> u64 {
    const PROC_SUPER_MAGIC: u64 = 0x9fa0;
    const CGROUP2_SUPER_MAGIC: u64 = 0x6367_7270;
    const SYSFS_MAGIC: u64 = 0x6265_6572;
    const DEVPTS_SUPER_MAGIC: u64 = 0x1cd1;
    const EXT4_SUPER_MAGIC: u64 = 0xef53;
    const TMPFS_MAGIC: u64 = 0x0102_1994;
    const MOUNTS: [(&[u8], u64); 5] = [
        (b"/dev/shm/", TMPFS_MAGIC),
        (b"/proc/", PROC_SUPER_MAGIC),
        (b"/sys/fs/cgroup/", CGROUP2_SUPER_MAGIC),
        (b"/sys/", SYSFS_MAGIC),
        (b"/dev/pts/", DEVPTS_SUPER_MAGIC),
    ];
    let path = [path, b"/"].concat();
    MOUNTS.into_iter().find(|(mount, _)| path.starts_with(mount)).map_or(EXT4_SUPER_MAGIC, |(_, kind)| kind)
}

fn describe_file_system(k: &mut Kernel, location: &Location, out: Ptr<FileSystem>) -> Sys<()> {
    const ST_RDONLY: u64 = 0x1;
    const ST_VALID: u64 = 0x20;
    let id = k.stat(location)?.device;
    let disk = match location.target().filter(|_| k.config.shows_host_disks()) {
        Some(Target::Path(path)) => path.open(OpenFlags::PATH, 0)?.file_system()?,
        Some(Target::Open(fd)) => fd.file_system()?,
        None => HALF_EMPTY_TERABYTE,
    };
    let description = FileSystem {
        kind: disk.kind.unwrap_or_else(|| file_system_kind(&location.path)),
        block_size: disk.block_size,
        blocks: disk.blocks,
        free_blocks: disk.free_blocks,
        available_blocks: disk.available_blocks,
        inodes: disk.inodes,
        free_inodes: disk.free_inodes,
        id,
        name_limit: disk.name_limit,
        fragment_size: disk.fragment_size,
        flags: if disk.is_read_only { ST_VALID | ST_RDONLY } else { ST_VALID },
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

/// A pinned run leaves the writing to the host, so that it does not wait for the whole machine.
pub fn sync(k: &mut Kernel) -> Sys<()> {
    if k.config.shows_host_disks() {
        host::sync_file_systems();
    }
    Ok(())
}

pub fn syncfs(k: &mut Kernel, fd: Fd) -> Sys<()> {
    let file = k.file(fd)?;
    let Some(host) = file.host() else { return Ok(()) };
    match if k.config.shows_host_disks() { host.sync_file_system() } else { host.sync() } {
        // Any descriptor will do, even one whose own file cannot be synchronised.
        Err(Errno::EINVAL) => Ok(()),
        result => Ok(result?),
    }
}
