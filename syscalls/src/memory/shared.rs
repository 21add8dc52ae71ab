//! Pages that several mappings can share: those of a file, and shared anonymous memory. A page fault takes
//! its frame from here.
//!
//! We keep our own copy of a mapped file's pages, because the host's pages may be larger than the
//! guest's. `file_cache` keeps that copy and the file in step.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use super::frames::PageFrames;
use super::{FileVersion, MappedFile, PageFault, PageFrame};
use crate::abi::{Errno, PAGE_SIZE};
use crate::host::HostFd;

/// Pages are named by their number in the file.
#[derive(Default)]
pub struct SharedPages {
    /// Anonymous memory has no file.
    file: RefCell<Option<Rc<MappedFile>>>,
    /// Pages are written back through this, since the first mapping's descriptor may be read-only.
    writer: RefCell<Option<HostFd>>,
    frames: RefCell<BTreeMap<u64, PageFrame>>,
    /// These pages have stores that the file does not have yet.
    dirty: RefCell<BTreeSet<u64>>,
    /// How our last change left the file, if it is mapped for writing.
    left_as: Cell<Option<FileVersion>>,
}

impl SharedPages {
    pub fn file(&self) -> Option<Rc<MappedFile>> {
        self.file.borrow().clone()
    }

    /// Readies the pages for one more mapping of their file, which may have been changed or renamed.
    pub(super) fn attach(&self, fd: &HostFd, path: &[u8], frames: &mut PageFrames) -> Result<(), Errno> {
        let previous = self.file();
        let has_changed = previous.as_ref().is_some_and(|file| !file.is_intact());
        if has_changed || previous.is_none_or(|file| file.path() != path) {
            self.file.replace(Some(Rc::new(MappedFile::new(fd, path)?)));
        }
        if has_changed {
            self.reload(0..u64::MAX, frames);
        }
        Ok(())
    }

    /// Lets stores reach the file through `fd`, which is open for writing.
    pub(super) fn allow_writing(&self, fd: &HostFd) -> Result<(), Errno> {
        if self.writer.borrow().is_none() {
            self.writer.replace(Some(fd.duplicate()?));
            self.note_own_change();
        }
        Ok(())
    }

    /// The frame of a page, which is made and filled at its first use.
    pub(super) fn frame(&self, page: u64, frames: &mut PageFrames) -> Result<PageFrame, PageFault> {
        if let Some(&frame) = self.frames.borrow().get(&page) {
            return Ok(frame);
        }
        let frame = frames.allocate().ok_or(PageFault::OutOfMemory)?;
        if let Some(file) = &*self.file.borrow() {
            let length = file.read_at(frames.bytes_mut(frame), page * PAGE_SIZE).unwrap_or(0);
            if length == 0 {
                frames.release(frame);
                return Err(PageFault::BeyondFile);
            }
        }
        self.frames.borrow_mut().insert(page, frame);
        Ok(frame)
    }

    pub(super) fn has_frames_from(&self, page: u64) -> bool {
        self.frames.borrow().range(page..).next().is_some()
    }

    /// Whether the CPU has run any of the pages.
    pub(super) fn holds_code(&self, frames: &PageFrames) -> bool {
        self.frames.borrow().values().any(|&frame| frames.state(frame).code)
    }

    pub(super) fn mark_dirty(&self, page: u64) {
        if self.writer.borrow().is_some() {
            self.dirty.borrow_mut().insert(page);
        }
    }

    fn version(&self) -> Option<FileVersion> {
        let metadata = self.writer.borrow().as_ref()?.metadata().ok()?;
        Some(metadata.into())
    }

    /// Call after we or the guest have changed the file.
    pub(super) fn note_own_change(&self) {
        self.left_as.set(self.version());
    }

    /// Whether somebody else has changed the file while it was mapped for writing.
    pub(super) fn was_changed_outside(&self) -> bool {
        self.left_as.get().is_some_and(|left_as| self.version() != Some(left_as))
    }

    /// Writes the dirty pages to the file, which keeps its size.
    pub(super) fn write_back(&self, frames: &mut PageFrames) -> Result<(), Errno> {
        let dirty = self.dirty.take();
        let Some(writer) = &*self.writer.borrow() else { return Ok(()) };
        if dirty.is_empty() {
            return Ok(());
        }
        // The next store to each page must mark it again.
        frames.stale.all_pages = true;
        let size = writer.metadata()?.size;
        for page in dirty {
            let Some(&frame) = self.frames.borrow().get(&page) else { continue };
            let length = size.saturating_sub(page * PAGE_SIZE).min(PAGE_SIZE);
            writer.write_at(&frames.bytes(frame)[..length as usize], page * PAGE_SIZE)?;
        }
        Ok(())
    }

    /// Reads the cached pages among `pages` from the file again.
    pub(super) fn reload(&self, pages: Range<u64>, frames: &mut PageFrames) {
        let Some(file) = self.file() else { return };
        for (&page, &frame) in self.frames.borrow().range(pages) {
            let bytes = frames.bytes_mut(frame);
            let length = file.read_at(bytes, page * PAGE_SIZE).unwrap_or(0);
            bytes[length..].fill(0);
        }
    }

    /// Lets go of the frames of `page` and all later pages.
    pub(super) fn release_from(&self, page: u64, frames: &mut PageFrames) {
        let released = self.frames.borrow_mut().split_off(&page);
        for frame in released.into_values() {
            frames.release(frame);
        }
    }
}
