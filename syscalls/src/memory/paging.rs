//! From an address to its frame: first touch, copy-on-write, and what the CPU may do unasked.

use super::page_table::{Entry, Sharing};
use super::space::is_resident;
use super::{Memory, PageChange, PageFrame};
use crate::abi::{Access, Addr, PAGE_SIZE, Prot};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageFault {
    Unmapped,
    Forbidden,
    /// The page lies past the end of its file, or could not be read.
    BeyondFile,
    OutOfMemory,
}

/// A page's frame, and the accesses for which the CPU need not ask again.
#[derive(Debug, PartialEq)]
pub struct Grant {
    pub frame: PageFrame,
    /// With both `WRITE` and `EXEC`, the CPU must itself check each store for overwritten code.
    pub allowed: Prot,
}

impl Memory {
    pub fn translate(&mut self, address: Addr, access: Access) -> Result<Grant, PageFault> {
        let entry = self.resolve(address, access)?;
        if access == Access::Write && self.is_over_limit() {
            return Err(PageFault::OutOfMemory);
        }
        let (frame, prot) = (entry.frame, entry.prot());
        let state = self.frames.state(frame);
        let allowed = if access == Access::Execute || (state.code && prot.contains(Prot::EXEC)) {
            // Another mapping of the frame may still allow unchecked stores.
            self.frames.stale.all_pages |= state.written && state.references > 1;
            let state = self.frames.state_mut(frame);
            (state.code, state.written) = (true, false);
            if access == Access::Write { Prot::all() } else { Prot::READ | Prot::EXEC }
        } else if access == Access::Write || (!state.code && self.is_writable_as_is(entry)) {
            self.frames.forget_code(frame);
            self.frames.state_mut(frame).written = true;
            Prot::READ_WRITE
        } else {
            Prot::READ
        };
        Ok(Grant { frame, allowed })
    }

    /// Whether a store needs no copy and no record.
    fn is_writable_as_is(&self, entry: Entry) -> bool {
        entry.prot().contains(Prot::WRITE)
            && entry.sharing == Sharing::Anonymous
            && self.frames.is_exclusive(entry.frame)
    }

    /// Makes a page ready for `access`.
    #[inline]
    pub(super) fn resolve(&mut self, address: Addr, access: Access) -> Result<Entry, PageFault> {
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

    fn populate(&mut self, address: Addr, access: Access) -> Result<Entry, PageFault> {
        let (_, mapping) = self.space.mappings.get(address).ok_or(PageFault::Unmapped)?;
        if !mapping.prot.allows(access) {
            return Err(PageFault::Forbidden);
        }
        let entry = match &mapping.source {
            None => Entry::new(PageFrame::ZERO, mapping.prot, Sharing::Anonymous),
            Some(source) => {
                let frame = source.pages.frame((address - source.origin) / PAGE_SIZE, &mut self.frames)?;
                let sharing = if source.shared { Sharing::Shared } else { Sharing::FileCopy };
                Entry::new(self.frames.retain(frame), mapping.prot, sharing)
            }
        };
        self.space.table.set(address, entry);
        Ok(entry)
    }

    fn prepare_write(&mut self, address: Addr, entry: Entry) -> Result<Entry, PageFault> {
        if entry.sharing == Sharing::Shared {
            if let Some(source) = self.mapping_at(address).and_then(|(_, mapping)| mapping.source.as_ref()) {
                source.pages.mark_dirty((address - source.origin) / PAGE_SIZE);
            }
            return Ok(entry);
        }
        let frame = self.frames.duplicate(entry.frame).ok_or(PageFault::OutOfMemory)?;
        let copy = Entry::new(frame, entry.prot(), Sharing::Anonymous);
        self.frames.forget_page(address.page_start(), entry.frame);
        self.frames.release(entry.frame);
        let space = &mut self.space;
        space.table.set(address, copy);
        if !is_resident(entry) {
            space.resident_pages += 1;
            space.peak_resident_pages = space.peak_resident_pages.max(space.resident_pages);
            self.changes
                .iter_mut()
                .for_each(|changes| changes.push((space.id, PageChange::Touched(address.page_start()))));
        }
        Ok(copy)
    }
}
