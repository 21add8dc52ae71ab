//! Reads and writes the bytes of frames, including *host frames*: those of a file that is mapped shared, whose
//! bytes lie in the host's own mapping of the file and not in the arena. `access` and `paging` call it.
//!
//! A host frame's place in the arena only serves for a copy, when somebody needs a slice.

use std::ops::Range;

use super::frames::{Contents, PageFrames};
use super::page_table::{PageEntry, Sharing};
use super::{Memory, PageFault, PageFrame};
use crate::abi::{Access, Addr};
use crate::host::{ATOMIC_SIZE, HostPage, LostPage};

impl PageFrames {
    /// Makes a frame of a file show `page` from now on, in every mapping.
    pub fn share(&mut self, frame: PageFrame, page: HostPage) {
        // The CPU may know where the frame's bytes were before.
        self.stale.all_pages |= self.state(frame).references > 1;
        self.storage.keep_out_of_window(frame, &mut self.stale);
        self.state_mut(frame).contents = Contents::Host;
        self.host_pages.insert(frame, page);
    }

    #[inline]
    pub fn host_page(&self, frame: PageFrame) -> Option<&HostPage> {
        if self.state(frame).contents == Contents::Host { self.host_pages.get(&frame) } else { None }
    }

    /// The same, without a look at the frame's state for the commonest pages.
    #[inline]
    pub fn host_page_of(&self, entry: PageEntry) -> Option<&HostPage> {
        if entry.sharing == Sharing::Anonymous { None } else { self.host_page(entry.frame) }
    }

    /// Some of a page's bytes as they are now.
    #[inline]
    pub fn look_at(&self, entry: PageEntry, bytes: Range<usize>) -> Result<&[u8], LostPage> {
        if let Some(page) = self.host_page_of(entry) {
            self.storage.copy_from_host(page, entry.frame, bytes.clone())?;
        }
        Ok(&self.bytes(entry.frame)[bytes])
    }

    #[inline]
    pub fn read(&self, entry: PageEntry, at: usize, buffer: &mut [u8]) -> Result<(), LostPage> {
        if let Some(page) = self.host_page_of(entry) {
            return page.read(at, buffer);
        }
        buffer.copy_from_slice(&self.bytes(entry.frame)[at..at + buffer.len()]);
        Ok(())
    }

    #[inline]
    pub fn write(&mut self, entry: PageEntry, at: usize, bytes: &[u8]) -> Result<(), LostPage> {
        if let Some(page) = self.host_page_of(entry) {
            let written = page.write(at, bytes);
            self.before_change(entry.frame);
            return written;
        }
        self.bytes_mut(entry.frame)[at..at + bytes.len()].copy_from_slice(bytes);
        Ok(())
    }
}

impl Memory {
    /// Tries an access to a host frame without changing it, so that the CPU gets a lost page as a page fault.
    pub(super) fn try_host_page(
        &self,
        page: &HostPage,
        address: Addr,
        access: Access,
    ) -> Result<(), PageFault> {
        let at = address.page_offset();
        let outcome = if access == Access::Write {
            page.update(at / ATOMIC_SIZE * ATOMIC_SIZE, |piece| piece).map(drop)
        } else {
            page.read(at, &mut [0])
        };
        outcome.map_err(|LostPage| self.on_lost_page(address))
    }

    /// Call when the host has taken away a page that the guest had. A guest's own truncation frees the frame first.
    #[cold]
    pub(super) fn on_lost_page(&self, address: Addr) -> PageFault {
        let name = self.name_of_file_at(address);
        self.note_outside(format_args!("{name} was cut short from outside, or its disk was full"));
        PageFault::BeyondFile
    }

    /// The host's page at `address`, if that is in a file which host processes may map too.
    pub(crate) fn page_open_to_host(&mut self, address: Addr) -> Option<HostPage> {
        let source = self.source_at(address)?;
        if !source.shared || !source.pages.is_open_to_host() {
            return None;
        }
        source.pages.host_page(source.page_of(address)).ok()
    }
}
