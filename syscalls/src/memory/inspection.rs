//! A debugger's view of memory. Unlike a syscall's read, it touches no page, so the guest cannot tell.

use super::{Memory, PageFrame};
use crate::abi::{Addr, PAGE_SIZE};

type Page = [u8; PAGE_SIZE as usize];

impl Memory {
    /// The frame that the guest has at `address`, or would get from another process that maps the same file.
    fn existing_frame(&self, address: Addr) -> Option<PageFrame> {
        if let Some(entry) = self.space.table.get(address) {
            return Some(entry.frame);
        }
        let (_, mapping) = self.space.mappings.get(address)?;
        let source = mapping.source.as_ref()?;
        source.pages.existing_frame(source.page_of(address))
    }

    /// Where in the arena that frame lies, if it does, as all code does.
    pub fn arena_offset_of(&self, address: Addr) -> Option<u64> {
        self.frames.storage.arena_offset(self.existing_frame(address)?)
    }

    /// Reads up to `length` bytes, whatever their protection. It stops at the first page that is not mapped.
    pub fn inspect(&self, start: Addr, length: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let address = start + bytes.len() as u64;
            let Some(page) = self.copy_of_page(address) else { break };
            bytes.extend(page[address.page_offset()..].iter().take(length - bytes.len()));
        }
        bytes
    }

    fn copy_of_page(&self, address: Addr) -> Option<Page> {
        let (_, mapping) = self.space.mappings.get(address)?;
        let mut page = [0; PAGE_SIZE as usize];
        if let Some(frame) = self.existing_frame(address) {
            match self.frames.host_page(frame) {
                Some(host) => host.read(0, &mut page).ok()?,
                None => page.copy_from_slice(self.frames.bytes(frame)),
            }
        } else if let Some(source) = &mapping.source
            && let Some(file) = source.pages.file()
            && file.held.read_page(source.page_of(address), &mut page).unwrap_or(0) == 0
        {
            return None;
        }
        Some(page)
    }
}
