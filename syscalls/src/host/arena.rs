//! The one host mapping that holds every guest page. `memory` divides it into frames.
#![allow(unsafe_code)]

use std::ops::Range;

use rustix::mm::{self, MapFlags, ProtFlags};

use super::{HostPage, LostPage};
use crate::abi::{Errno, PAGE_SIZE};

/// An address far from where hosts put anything. Left to itself, Linux would put the arena just below a static
/// build's code, where the engine's translation buffer must lie to call that code directly.
const PREFERRED_START: usize = 0x1234 << 32;

/// Zero-filled memory that costs nothing until it is touched.
///
/// The engine also reaches it, through [`Arena::as_ptr`], but never while a slice from here is alive:
/// the guest only runs while the CPU holds the memory's one mutable borrow and is using no slice.
pub struct Arena {
    start: *mut u8,
    length: usize,
}

impl Arena {
    pub fn reserve(length: usize) -> Result<Self, Errno> {
        let hint = std::ptr::without_provenance_mut(PREFERRED_START);
        // SAFETY: the host takes the address only if it is free, so no existing memory is replaced.
        let start = unsafe { map(hint, length, MapFlags::empty()) }?;
        Ok(Self { start, length })
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn bytes(&self, range: Range<usize>) -> &[u8] {
        assert!(range.start <= range.end && range.end <= self.length);
        // SAFETY: the range lies in the mapping, which lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.start.add(range.start), range.len()) }
    }

    pub fn bytes_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        assert!(range.start <= range.end && range.end <= self.length);
        // SAFETY: as in `bytes`, and `&mut self` rules out another slice.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }

    /// Brings a copy of part of a host page up to date. `range` lies in the frame that stands for the page.
    pub fn refresh(&self, range: Range<usize>, page: &HostPage) -> Result<(), LostPage> {
        let mut buffer = [0; PAGE_SIZE as usize];
        let fresh = &mut buffer[..range.len()];
        page.read(range.start % PAGE_SIZE as usize, fresh)?;
        if self.bytes(range.clone()) != fresh {
            // SAFETY: `bytes` has checked the range. An earlier slice of it is only alive while the guest stands
            // still, so it differs only if a host process races with its reader, which trusts no guest's bytes.
            unsafe { self.start.add(range.start).copy_from_nonoverlapping(fresh.as_ptr(), fresh.len()) };
        }
        Ok(())
    }

    /// Zeroes `range`, and gives the host back every whole host page in it.
    pub fn discard(&mut self, range: Range<usize>) {
        let page = rustix::param::page_size();
        let whole = range.start.next_multiple_of(page)..range.end / page * page;
        if whole.is_empty() || self.replace_pages(whole.clone()).is_err() {
            self.bytes_mut(range).fill(0);
            return;
        }
        self.bytes_mut(range.start..whole.start).fill(0);
        self.bytes_mut(whole.end..range.end).fill(0);
    }

    /// Maps fresh pages over whole host pages.
    fn replace_pages(&mut self, range: Range<usize>) -> Result<(), Errno> {
        let pages = self.bytes_mut(range);
        let page = rustix::param::page_size();
        assert!(pages.as_ptr().addr().is_multiple_of(page) && pages.len().is_multiple_of(page));
        // SAFETY: these are whole pages of our own mapping, and they stay mapped.
        unsafe { map(pages.as_mut_ptr(), pages.len(), MapFlags::FIXED) }?;
        Ok(())
    }
}

/// # Safety
/// With `FIXED`, the caller must own the range.
unsafe fn map(at: *mut u8, length: usize, placement: MapFlags) -> Result<*mut u8, Errno> {
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | placement;
    // SAFETY: the caller owns whatever the mapping replaces.
    let start = unsafe { mm::mmap_anonymous(at.cast(), length, ProtFlags::READ | ProtFlags::WRITE, flags) }?;
    // Frames are handed out densely, so huge pages waste little and save most faults.
    #[cfg(target_os = "linux")]
    // SAFETY: this advice changes no contents.
    let _ = unsafe { mm::madvise(start, length, mm::Advice::LinuxHugepage) };
    Ok(start.cast())
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and `&mut self` rules out a slice of it.
        let _ = unsafe { mm::munmap(self.start.cast(), self.length) };
    }
}
