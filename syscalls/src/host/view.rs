//! The host's own shared mappings of a file, through which the guest and host processes reach the same bytes.
//! `held_file` makes them.
//!
//! A view lies wherever the host puts it, and a guest page is any 4 KiB of it. So the size of the host's pages
//! only matters to where a view starts in its file.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use rustix::mm::{self, MapFlags, MsyncFlags, ProtFlags};

use super::{HostFd, address_space_limit};
use crate::abi::Errno;

/// A view starts at a multiple of this, which every host's page size divides.
pub(super) const VIEW_ALIGNMENT: u64 = 64 << 10;
/// Linux allows a process 65,530 mappings by default, and the profiler needs some of its own.
const MOST_VIEWS: usize = 62_000;
static VIEWS: AtomicUsize = AtomicUsize::new(0);
static BYTES_IN_VIEWS: AtomicU64 = AtomicU64::new(0);

/// Other processes may change its bytes or take them away at any moment, so no reference to them is ever made.
pub(super) struct View {
    start: *mut u8,
    length: u64,
    is_writable: bool,
}

impl View {
    /// The file need not have all of the `length` bytes from `offset` on.
    pub fn new(fd: &HostFd, offset: u64, length: u64, is_writable: bool) -> Result<Self, Errno> {
        assert!(offset.is_multiple_of(VIEW_ALIGNMENT));
        assert!(VIEW_ALIGNMENT.is_multiple_of(rustix::param::page_size() as u64));
        require_room(length)?;
        let prot = if is_writable { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        // SAFETY: the host chooses the address, so no existing memory is replaced.
        let start =
            unsafe { mm::mmap(std::ptr::null_mut(), length as usize, prot, MapFlags::SHARED, fd, offset) }?;
        Ok(Self::counted(start.cast(), length, is_writable))
    }

    /// Another view from the same offset, which needs no descriptor.
    #[cfg(target_os = "linux")]
    pub fn with_length(&self, length: u64) -> Result<Self, Errno> {
        require_room(length)?;
        // SAFETY: with an old size of 0, this maps the same file again elsewhere, and leaves `self` as it is.
        let start = unsafe { mm::mremap(self.start.cast(), 0, length as usize, mm::MremapFlags::MAYMOVE) }?;
        Ok(Self::counted(start.cast(), length, self.is_writable))
    }

    /// Only Linux can map a file without its descriptor.
    #[cfg(not(target_os = "linux"))]
    pub fn with_length(&self, _: u64) -> Result<Self, Errno> {
        Err(Errno::ENOMEM)
    }

    fn counted(start: *mut u8, length: u64, is_writable: bool) -> Self {
        VIEWS.fetch_add(1, Relaxed);
        BYTES_IN_VIEWS.fetch_add(length, Relaxed);
        Self { start, length, is_writable }
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn is_writable(&self) -> bool {
        self.is_writable
    }

    /// Waits until its changes are on the disk.
    pub fn sync(&self) -> Result<(), Errno> {
        // SAFETY: the mapping is ours, and this changes no contents.
        Ok(unsafe { mm::msync(self.start.cast(), self.length as usize, MsyncFlags::SYNC) }?)
    }
}

fn require_room(length: u64) -> Result<(), Errno> {
    // Under `ulimit -v`, the arena has half of the address space and the engine an eighth. The profiler needs some too.
    let most_bytes = address_space_limit().map_or(u64::MAX, |limit| limit / 4);
    if VIEWS.load(Relaxed) >= MOST_VIEWS || BYTES_IN_VIEWS.load(Relaxed).saturating_add(length) > most_bytes {
        return Err(Errno::ENOMEM);
    }
    Ok(())
}

impl Drop for View {
    fn drop(&mut self) {
        VIEWS.fetch_sub(1, Relaxed);
        BYTES_IN_VIEWS.fetch_sub(self.length, Relaxed);
        // SAFETY: the mapping is ours, and each page of it that is in use keeps it alive.
        let _ = unsafe { mm::munmap(self.start.cast(), self.length as usize) };
    }
}
