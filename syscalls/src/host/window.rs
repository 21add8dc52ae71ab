//! Host memory at the guest's own addresses, for the pages that `memory/storage.rs` puts there.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::NonNull;

use rustix::mm::{self, MapFlags, ProtFlags};

use crate::abi::{Addr, PAGE_SIZE};

/// The profiler's stack may grow this far below where it is now.
const STACK_ROOM: u64 = 256 << 20;

/// Zero-filled memory at an address of the guest's. It is never unmapped, since the engine may know it.
pub struct WindowPart {
    range: Range<Addr>,
}

/// One page of a [`WindowPart`]. Its bytes are only reached through a borrow of the one `Storage` that has it.
#[derive(Clone, Copy, PartialEq)]
pub struct WindowPage(NonNull<[u8; PAGE_SIZE as usize]>);

impl WindowPart {
    /// Returns `None` if the profiler has anything there, or may come to need it.
    pub fn reserve(range: Range<Addr>) -> Option<Self> {
        let stack = std::ptr::from_ref(&range).addr() as u64;
        if range.start.0 < stack && stack - STACK_ROOM < range.end.0 {
            return None;
        }
        let wanted = std::ptr::with_exposed_provenance_mut(range.start.0 as usize);
        let length = (range.end - range.start) as usize;
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the address is only a hint, so no existing memory is replaced.
        let start =
            unsafe { mm::mmap_anonymous(wanted, length, ProtFlags::READ | ProtFlags::WRITE, flags) }.ok()?;
        if start.expose_provenance() as u64 != range.start.0 {
            // SAFETY: the mapping is ours, and nothing points into it.
            let _ = unsafe { mm::munmap(start, length) };
            return None;
        }
        Some(Self { range })
    }

    /// This only affects pages that are touched from now on.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub fn use_huge_pages(&self, is_wanted: bool) {
        #[cfg(target_os = "linux")]
        self.advise(
            self.range.clone(),
            if is_wanted { mm::Advice::LinuxHugepage } else { mm::Advice::LinuxNoHugepage },
        );
    }

    /// Linux can do this from 6.1 on.
    pub fn join_into_huge_page(&self) {
        self.use_huge_pages(true);
        #[cfg(target_os = "linux")]
        {
            const MADV_COLLAPSE: i32 = 25;
            let start = std::ptr::with_exposed_provenance_mut(self.range.start.0 as usize);
            // SAFETY: the pages are ours, and keep their contents.
            unsafe { libc::madvise(start, (self.range.end - self.range.start) as usize, MADV_COLLAPSE) };
        }
    }

    /// Gives pages back to the host, and says whether they are zeros now. `_arena` is as for [`WindowPage::bytes_mut`].
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub fn discard(&mut self, pages: Range<Addr>, _arena: &mut super::Arena) -> bool {
        #[cfg(target_os = "linux")]
        return self.advise(
            pages.start.max(self.range.start)..pages.end.min(self.range.end),
            mm::Advice::LinuxDontNeed,
        );
        #[cfg(not(target_os = "linux"))]
        false
    }

    #[cfg(target_os = "linux")]
    fn advise(&self, pages: Range<Addr>, advice: mm::Advice) -> bool {
        assert!(self.range.start <= pages.start && pages.end <= self.range.end);
        let start = std::ptr::with_exposed_provenance_mut(pages.start.0 as usize);
        // SAFETY: the pages are ours. Only `discard` changes their contents, and its borrow rules out a slice of them.
        unsafe { mm::madvise(start, (pages.end - pages.start) as usize, advice) }.is_ok()
    }

    pub fn page(&self, address: Addr) -> Option<WindowPage> {
        let start = std::ptr::with_exposed_provenance_mut(address.page_start().0 as usize);
        NonNull::new(start).filter(|_| self.range.contains(&address)).map(WindowPage)
    }
}

impl WindowPage {
    pub fn address(self) -> Addr {
        Addr(self.0.addr().get() as u64)
    }

    pub fn as_ptr(self) -> *mut u8 {
        self.0.as_ptr().cast()
    }

    /// `arena` stands for all guest memory, so that its borrow rules out a mutable slice of any.
    #[inline]
    pub fn bytes(self, _arena: &super::Arena) -> &[u8] {
        // SAFETY: the page stays mapped, and the guest runs only while the CPU has borrowed all memory mutably.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub fn bytes_mut(mut self, _arena: &mut super::Arena) -> &mut [u8] {
        // SAFETY: as in `bytes`, and the mutable borrow rules out another slice.
        unsafe { self.0.as_mut() }
    }
}
