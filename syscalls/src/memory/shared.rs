//! Pages that several mappings can share: those of a file, and shared anonymous memory. A page fault takes
//! its frame from here.
//!
//! We keep our own copy of a mapped file's pages, because the host's pages may be larger than the
//! guest's. `file_cache` keeps that copy and the file in step.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use super::frames::PageFrames;
use super::{FileVersion, MappedFile, Mapping, Memory, MemoryFile, PageFault, PageFrame};
use crate::abi::{Addr, Errno, PAGE_SIZE};
use crate::host::{HeldFile, HostFd};

/// Every page that a file can have.
pub(super) const ALL_PAGES: Range<u64> = 0..u64::MAX / PAGE_SIZE + 1;

/// Pages are named by their number in the file.
#[derive(Default)]
pub struct SharedPages {
    /// Anonymous memory has no file.
    file: RefCell<Option<Rc<MappedFile>>>,
    /// What counts the pages of a file that is kept in memory.
    memory_file: Option<Rc<MemoryFile>>,
    /// Pages are written back through this, since the first mapping's descriptor may be read-only.
    writer: RefCell<Option<Rc<HeldFile>>>,
    frames: RefCell<BTreeMap<u64, PageFrame>>,
    /// These pages have stores that the file does not have yet.
    dirty: RefCell<BTreeSet<u64>>,
    /// How our last change left the file, if it is mapped for writing.
    left_as: Cell<Option<FileVersion>>,
    /// The id of its [`Backing`], once it has been mapped.
    id: OnceCell<u64>,
}

/// The file or the shared memory that a mapping shows, so that the profiler can tell which mappings show the same pages.
#[derive(Clone, Copy)]
pub struct Backing {
    /// An id is never reused.
    pub id: u64,
    /// The address at which offset 0 would lie.
    pub origin: Addr,
    /// Whether writes go to these pages, and not to private copies.
    pub is_shared: bool,
}

impl Memory {
    /// Private anonymous memory has no backing.
    pub(super) fn backing_of(&mut self, mapping: &Mapping) -> Option<Backing> {
        let source = mapping.source.as_ref()?;
        let id = *source.pages.id.get_or_init(|| {
            self.backings_named += 1;
            self.backings_named
        });
        Some(Backing { id, origin: source.origin, is_shared: source.shared })
    }
}

impl SharedPages {
    /// The pages of a file, which [`Self::attach`] then names.
    pub(super) fn of_file(memory_file: Option<Rc<MemoryFile>>) -> Self {
        Self { memory_file, ..Self::default() }
    }

    /// Whether Linux would have no disk to write the pages to, so that they take up memory.
    pub(super) fn is_in_memory(&self) -> bool {
        self.memory_file.is_some() || self.file.borrow().is_none()
    }

    pub fn file(&self) -> Option<Rc<MappedFile>> {
        self.file.borrow().clone()
    }

    /// Readies the pages for one more mapping of their file, which may have been changed or renamed.
    pub(super) fn attach(
        &self,
        fd: &HostFd,
        path: &[u8],
        writable: bool,
        frames: &mut PageFrames,
    ) -> Result<(), Errno> {
        let previous = self.file();
        let has_changed = previous.as_ref().is_some_and(|file| !file.is_intact());
        let needs_writer = writable && self.writer.borrow().is_none();
        if has_changed || needs_writer || previous.is_none_or(|file| file.path() != path) {
            let file = MappedFile::new(fd, path, writable)?;
            if writable {
                self.writer.replace(Some(file.held.clone()));
                self.note_own_change();
            }
            self.file.replace(Some(Rc::new(file)));
        }
        if has_changed {
            self.reload(ALL_PAGES, frames);
        }
        Ok(())
    }

    /// The frame of a page, which is made and filled at its first use.
    pub(super) fn frame(&self, page: u64, frames: &mut PageFrames) -> Result<PageFrame, PageFault> {
        if let Some(&frame) = self.frames.borrow().get(&page) {
            return Ok(frame);
        }
        let frame = match &*self.file.borrow() {
            Some(file) => read_into_frame(file, page, frames)?,
            None => frames.allocate_anonymous().ok_or(PageFault::OutOfMemory)?,
        };
        if let Some(memory_file) = &self.memory_file {
            memory_file.charge(page..page + 1);
        }
        self.frames.borrow_mut().insert(page, frame);
        Ok(frame)
    }

    /// The frame of a page that some process has already used.
    pub(super) fn existing_frame(&self, page: u64) -> Option<PageFrame> {
        self.frames.borrow().get(&page).copied()
    }

    pub(super) fn frame_count(&self) -> u64 {
        self.frames.borrow().len() as u64
    }

    pub(super) fn has_frames(&self, pages: Range<u64>) -> bool {
        self.frames.borrow().range(pages).next().is_some()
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

    pub(super) fn is_dirty(&self) -> bool {
        !self.dirty.borrow().is_empty()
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
        let cached = self.frames.borrow();
        writer
            .write_pages(dirty.into_iter().filter_map(|page| Some((page, frames.bytes(*cached.get(&page)?)))))
    }

    /// Makes those of `pages` that the file has read as zeros. Holes in it stay holes.
    pub(super) fn zero_in_file(&self, pages: Range<u64>) -> Result<(), Errno> {
        const ZEROS: &[u8] = &[0; PAGE_SIZE as usize];
        let Some(writer) = &*self.writer.borrow() else { return Ok(()) };
        let mut bytes = [0; PAGE_SIZE as usize];
        for page in pages {
            let length = writer.read_page(page, &mut bytes)?;
            if length == 0 {
                break;
            }
            if bytes[..length] != ZEROS[..length] {
                writer.write_pages([(page, ZEROS)].into_iter())?;
            }
        }
        Ok(())
    }

    /// Reads the cached pages among `pages` from the file again.
    pub(super) fn reload(&self, pages: Range<u64>, frames: &mut PageFrames) {
        let Some(file) = self.file() else { return };
        for (&page, &frame) in self.frames.borrow().range(pages) {
            let bytes = frames.bytes_mut(frame);
            let length = file.held.read_page(page, bytes).unwrap_or(0);
            bytes[length..].fill(0);
        }
    }

    /// Lets go of the frames among `pages`.
    pub(super) fn release(&self, pages: Range<u64>, frames: &mut PageFrames) {
        for (_, frame) in self.frames.borrow_mut().extract_if(pages, |_, _| true) {
            frames.release(frame);
        }
        frames.trim();
    }
}

fn read_into_frame(file: &MappedFile, page: u64, frames: &mut PageFrames) -> Result<PageFrame, PageFault> {
    let frame = frames.allocate().ok_or(PageFault::OutOfMemory)?;
    if file.held.read_page(page, frames.bytes_mut(frame)).unwrap_or(0) == 0 {
        frames.release(frame);
        return Err(PageFault::BeyondFile);
    }
    Ok(frame)
}
