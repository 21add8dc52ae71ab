//! From an address to its frame: first touch, copy-on-write, and what the CPU may do unasked.
//!
//! The CPU calls [`Memory::translate`] at every miss in its TLB, so this is a hot path.

use std::ops::Range;

use super::frames::PageFrames;
use super::page_table::{PageEntry, Sharing};
use super::storage::Use;
use super::{Memory, PageChange, PageFrame};
use crate::abi::{Access, Addr, PAGE_SIZE, Prot};

/// Why an access to a page fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageFault {
    Unmapped,
    Forbidden,
    /// The page lies past the end of its file, or could not be read.
    BeyondFile,
    OutOfMemory,
}

/// Where a page's bytes lie, and the accesses for which the CPU need not ask again.
#[derive(Debug, PartialEq)]
pub struct Grant {
    /// With both `WRITE` and `EXEC`, the CPU must itself check each store for overwritten code.
    pub allowed: Prot,
    /// The engine knows code by this. It is 0 for a frame that lies in the window.
    pub arena_offset: u64,
    pub bytes: *mut u8,
    /// The bytes lie in the host's mapping of a file, which may lose them.
    pub is_host_frame: bool,
    /// The CPU may also use the bytes at the page's own address.
    pub is_in_window: bool,
}

impl Memory {
    /// Makes a page ready for `access`, and says what else the CPU may do with it.
    ///
    /// A frame is granted either as code or as data, so that we hear of every store into code.
    pub fn translate(&mut self, address: Addr, access: Access) -> Result<Grant, PageFault> {
        let entry = self.resolve(address, access)?;
        if self.is_over_limit() {
            return Err(PageFault::OutOfMemory);
        }
        let frame = entry.frame;
        let mut host = None;
        if let Some(page) = self.frames.host_page_of(entry) {
            self.try_host_page(page, address, access)?;
            host = Some(page.as_ptr());
        }
        let holds_code = self.frames.state(frame).code;
        let allowed = if access == Access::Execute || (holds_code && entry.prot().contains(Prot::EXEC)) {
            self.frames.mark_as_code(frame);
            if access == Access::Write { Prot::all() } else { Prot::READ | Prot::EXEC }
        } else if access == Access::Write || (!holds_code && self.is_writable_as_is(entry)) {
            self.frames.mark_as_written(frame);
            Prot::READ_WRITE
        } else {
            Prot::READ
        };
        let state = self.frames.state(frame);
        let is_shared = matches!(entry.sharing, Sharing::SharedFile | Sharing::SharedMemory);
        let usage = if host.is_some() || is_shared || (state.code && entry.prot().contains(Prot::WRITE)) {
            Use::Volatile
        } else if state.code {
            Use::Code
        } else {
            Use::Data
        };
        let is_owner = self.owns_window();
        let PageFrames { storage, stale, .. } = &mut self.frames;
        let is_in_window =
            storage.lend(frame, address.page_start(), usage, state.references == 1, is_owner, stale);
        Ok(Grant {
            allowed,
            arena_offset: storage.arena_offset(frame).unwrap_or(0),
            bytes: host.unwrap_or_else(|| storage.pointer(frame)),
            is_host_frame: host.is_some(),
            is_in_window,
        })
    }

    /// Whether a store by the guest could change the page at `address`, through this mapping or another.
    pub fn may_be_rewritten(&self, address: Addr) -> bool {
        self.space.table.get(address).is_none_or(|entry| {
            entry.prot().contains(Prot::WRITE)
                || matches!(entry.sharing, Sharing::SharedFile | Sharing::SharedMemory)
        })
    }

    /// Whether a store needs no copy, and cannot find its page lost.
    fn is_writable_as_is(&self, entry: PageEntry) -> bool {
        entry.prot().contains(Prot::WRITE)
            && entry.sharing == Sharing::Anonymous
            && self.frames.is_exclusive(entry.frame)
    }

    /// Makes a page ready for `access`.
    #[inline]
    pub(super) fn resolve(&mut self, address: Addr, access: Access) -> Result<PageEntry, PageFault> {
        let entry = match self.space.table.get(address) {
            Some(entry) if entry.prot().allows(access) => entry,
            Some(_) => return Err(PageFault::Forbidden),
            None => self.populate(address, access)?,
        };
        // A page that can rewrite itself is copied before it runs: the CPU cannot change frames mid-page.
        let writes =
            access == Access::Write || (access == Access::Execute && entry.prot().contains(Prot::WRITE));
        if writes && !self.is_writable_as_is(entry) { self.prepare_write(address, entry) } else { Ok(entry) }
    }

    /// Makes the entry of a page that is touched for the first time.
    fn populate(&mut self, address: Addr, access: Access) -> Result<PageEntry, PageFault> {
        let (_, mapping) = self.space.mappings.get(address).ok_or(PageFault::Unmapped)?;
        if !mapping.prot.allows(access) {
            return Err(PageFault::Forbidden);
        }
        let entry = match &mapping.source {
            None => PageEntry::new(PageFrame::ZERO, mapping.prot, Sharing::Anonymous),
            Some(source) => {
                let frame = source.pages.frame(source.page_of(address), source.shared, &mut self.frames);
                if source.shared && frame == Err(PageFault::OutOfMemory) {
                    self.files.warn_of_too_many_views(&source.pages);
                }
                let frame = frame?;
                self.frames.retain(frame);
                let sharing = if !source.shared {
                    Sharing::FileCopy
                } else if source.pages.is_in_memory() {
                    self.space.residency.add_shared_page();
                    self.frames.changes.record(self.space.id, PageChange::Touched(address.page_start()));
                    self.frames.mark_as_resident(frame, self.space.id, address.page_start());
                    Sharing::SharedMemory
                } else {
                    Sharing::SharedFile
                };
                PageEntry::new(frame, mapping.prot, sharing)
            }
        };
        self.space.table.set(address, entry);
        Ok(entry)
    }

    /// Gives a private page a frame of its own.
    fn prepare_write(&mut self, address: Addr, entry: PageEntry) -> Result<PageEntry, PageFault> {
        if matches!(entry.sharing, Sharing::SharedFile | Sharing::SharedMemory) {
            return Ok(entry);
        }
        let page = address.page_start();
        // This also brings the copy of a host frame up to date, which is what gets duplicated.
        if self.frames.look_at(entry, 0..PAGE_SIZE as usize).is_err() {
            return Err(self.on_lost_page(address));
        }
        if entry.frame == PageFrame::ZERO
            && let Some(huge) = self.huge_page_at(page)
        {
            self.fill_huge_page(huge, entry)?;
            return self.space.table.get(page).ok_or(PageFault::OutOfMemory);
        }
        self.copy_for_writing(page, entry)
    }

    /// None of the pages is resident yet, so `zeros` stands for the entry of each.
    #[cold]
    fn fill_huge_page(&mut self, huge: Range<Addr>, zeros: PageEntry) -> Result<(), PageFault> {
        for page in (huge.start.0..huge.end.0).step_by(PAGE_SIZE as usize) {
            self.copy_for_writing(Addr(page), zeros)?;
        }
        Ok(())
    }

    #[inline]
    fn copy_for_writing(&mut self, page: Addr, entry: PageEntry) -> Result<PageEntry, PageFault> {
        let frame = self
            .frames
            .duplicate(entry.frame, self.owns_window().then_some(page))
            .ok_or(PageFault::OutOfMemory)?;
        let copy = PageEntry::new(frame, entry.prot(), Sharing::Anonymous);
        self.frames.forget_page(page, entry.frame);
        self.frames.release(entry.frame);
        self.space.table.set(page, copy);
        if !entry.is_resident() {
            self.space.residency.add_private_page();
            self.frames.changes.record(self.space.id, PageChange::Touched(page));
        }
        self.frames.mark_as_resident(frame, self.space.id, page);
        Ok(copy)
    }
}
