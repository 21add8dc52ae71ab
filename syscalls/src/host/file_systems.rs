//! The host's file systems as wholes: how full they are, and writing them out.

use rustix::fs::{self, StatVfsMountFlags};

use super::{HostFd, tape};
use crate::abi::Errno;

/// What we take from the host's `statvfs`.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct HostFileSystem {
    /// Linux's magic number for its type. Other hosts have none.
    pub kind: Option<u64>,
    /// The best size for a transfer. Blocks are counted in `fragment_size`.
    pub block_size: u64,
    pub fragment_size: u64,
    pub blocks: u64,
    pub free_blocks: u64,
    pub available_blocks: u64,
    pub inodes: u64,
    pub free_inodes: u64,
    pub name_limit: u64,
    pub is_read_only: bool,
}

impl HostFd {
    /// Describes the file system that holds this file.
    pub fn file_system(&self) -> Result<HostFileSystem, Errno> {
        tape::attempt(("file system", self), || {
            let disk = fs::fstatvfs(self)?;
            #[cfg(target_os = "linux")]
            let kind = Some(fs::fstatfs(self)?.f_type as u64);
            #[cfg(not(target_os = "linux"))]
            let kind = None;
            Ok(HostFileSystem {
                kind,
                block_size: disk.f_bsize,
                fragment_size: disk.f_frsize,
                blocks: disk.f_blocks,
                free_blocks: disk.f_bfree,
                available_blocks: disk.f_bavail,
                inodes: disk.f_files,
                free_inodes: disk.f_ffree,
                name_limit: disk.f_namemax,
                is_read_only: disk.f_flag.contains(StatVfsMountFlags::RDONLY),
            })
        })
    }

    #[cfg(target_os = "linux")]
    pub fn sync_file_system(&self) -> Result<(), Errno> {
        tape::attempt(("sync file system", self), || Ok(fs::syncfs(self)?))
    }

    /// Only Linux can write out one file system alone.
    #[cfg(not(target_os = "linux"))]
    pub fn sync_file_system(&self) -> Result<(), Errno> {
        sync_file_systems();
        Ok(())
    }
}

pub fn sync_file_systems() {
    tape::ask("sync file systems", fs::sync);
}
