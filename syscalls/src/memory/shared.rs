//! Pages that several mappings can share: those of a file, and shared anonymous memory. A page fault takes
//! its frame from here.
//!
//! A file's page starts as our own copy, which `file_cache` keeps in step with the guest's writes. Once a shared
//! mapping touches it, its frame becomes a host frame, and every mapping shows the host's own page.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::frames::PageFrames;
use super::{MappedFile, Mapping, Memory, MemoryFile, PageFault, PageFrame};
use crate::abi::{Addr, Errno, PAGE_SIZE};
use crate::host::{HeldFile, HostFd, HostPage};

/// Every page that a file can have.
pub(super) const ALL_PAGES: Range<u64> = 0..u64::MAX / PAGE_SIZE + 1;

/// Pages are named by their number in the file.
#[derive(Default)]
pub struct SharedPages {
    /// Anonymous memory has no file.
    file: RefCell<Option<Rc<MappedFile>>>,
    /// What counts the pages of a file that is kept in memory.
    memory_file: Option<Rc<MemoryFile>>,
    /// Host frames lie in the views of this, once the file is mapped shared. It is writable if any such mapping was.
    viewed: RefCell<Option<Rc<HeldFile>>>,
    frames: RefCell<BTreeMap<u64, PageFrame>>,
    /// The id of its [`Backing`], once it has been mapped.
    id: OnceCell<u64>,
}

/// How a file is about to be mapped.
#[derive(Clone, Copy, PartialEq)]
pub enum FileUse {
    Private,
    SharedReadOnly,
    /// The mapping is writable, or `mprotect` may make it so.
    SharedWritable,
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

    /// Whether a host process could map the same pages.
    pub(super) fn is_open_to_host(&self) -> bool {
        self.file.borrow().as_ref().is_some_and(|file| !file.is_memfd())
    }

    /// Readies the pages for one more mapping of their file, which may have been changed or renamed.
    pub(super) fn attach(
        &self,
        fd: &HostFd,
        path: &[u8],
        usage: FileUse,
        frames: &mut PageFrames,
    ) -> Result<(), Errno> {
        let writable = usage == FileUse::SharedWritable;
        let previous = self.file();
        let has_changed = previous.as_ref().is_some_and(|file| !file.is_intact());
        let needs_views = usage != FileUse::Private
            && self.viewed.borrow().as_ref().is_none_or(|viewed| writable && !viewed.is_writable());
        if has_changed || needs_views || previous.is_none_or(|file| file.path() != path) {
            let file = MappedFile::new(fd, path, writable)?;
            if needs_views {
                file.held.prepare_to_share()?;
                self.viewed.replace(Some(file.held.clone()));
            }
            self.file.replace(Some(Rc::new(file)));
        }
        if has_changed {
            self.reload(ALL_PAGES, frames);
        }
        Ok(())
    }

    /// The frame of a page for a mapping, which is made and filled at its first use.
    pub(super) fn frame(
        &self,
        page: u64,
        is_shared: bool,
        frames: &mut PageFrames,
    ) -> Result<PageFrame, PageFault> {
        let existing = self.existing_frame(page);
        let frame = match (existing, &*self.file.borrow()) {
            (_, Some(_)) if is_shared => self.host_frame(page, existing, frames)?,
            (Some(frame), _) => frame,
            (None, Some(file)) => read_into_frame(file, page, frames)?,
            (None, None) => frames.allocate_anonymous().ok_or(PageFault::OutOfMemory)?,
        };
        if existing.is_none() {
            if let Some(memory_file) = &self.memory_file {
                memory_file.charge(page..page + 1);
            }
            self.frames.borrow_mut().insert(page, frame);
        }
        Ok(frame)
    }

    /// Makes a page's frame, or a new one, a host frame that allows what any shared mapping of the file does.
    fn host_frame(
        &self,
        page: u64,
        existing: Option<PageFrame>,
        frames: &mut PageFrames,
    ) -> Result<PageFrame, PageFault> {
        let is_writable = self.viewed.borrow().as_ref().is_some_and(|viewed| viewed.is_writable());
        if let Some(frame) = existing
            && frames.host_page(frame).is_some_and(|host| host.is_writable() == is_writable)
        {
            return Ok(frame);
        }
        let host = self.host_page(page)?;
        if existing.is_none_or(|frame| frames.host_page(frame).is_none()) {
            self.settle_host_page(page).or(Err(PageFault::OutOfMemory))?;
        }
        // The file's size may be unknown, and then only an access tells.
        host.read(0, &mut [0]).or(Err(PageFault::BeyondFile))?;
        let frame = existing.or_else(|| frames.allocate()).ok_or(PageFault::OutOfMemory)?;
        frames.share(frame, host);
        Ok(frame)
    }

    /// The host's own page, for a file that is mapped shared.
    pub(super) fn host_page(&self, page: u64) -> Result<HostPage, PageFault> {
        match self.viewed.borrow().as_ref().map(|viewed| viewed.host_page(page)) {
            Some(Ok(Some(host))) => Ok(host),
            Some(Err(Errno::ENOMEM)) => Err(PageFault::OutOfMemory),
            _ => Err(PageFault::BeyondFile),
        }
    }

    fn settle_host_page(&self, page: u64) -> Result<(), Errno> {
        self.viewed.borrow().as_ref().map_or(Ok(()), |viewed| viewed.settle_host_page(page))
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

    /// Waits until the stores through shared mappings are on the disk.
    pub(super) fn sync(&self) -> Result<(), Errno> {
        self.viewed.borrow().as_ref().map_or(Ok(()), |viewed| viewed.sync())
    }

    /// Makes those of `pages` that the file has read as zeros. Holes in it stay holes.
    pub(super) fn zero_in_file(&self, pages: Range<u64>) -> Result<(), Errno> {
        const ZEROS: &[u8] = &[0; PAGE_SIZE as usize];
        let Some(viewed) = &*self.viewed.borrow() else { return Ok(()) };
        let mut bytes = [0; PAGE_SIZE as usize];
        for page in pages {
            let length = viewed.read_page(page, &mut bytes)?;
            if length == 0 {
                break;
            }
            if bytes[..length] != ZEROS[..length]
                && let Some(host) = viewed.host_page(page)?
            {
                self.settle_host_page(page)?;
                host.write(0, ZEROS).or(Err(Errno::EIO))?;
            }
        }
        Ok(())
    }

    /// Brings the frames among `pages` up to date, after a change to the file.
    pub(super) fn reload(&self, pages: Range<u64>, frames: &mut PageFrames) {
        let Some(file) = self.file() else { return };
        for (&page, &frame) in self.frames.borrow().range(pages) {
            if frames.host_page(frame).is_some() {
                frames.before_change(frame);
                // The page is there already, so nothing is left to run out of.
                let _ = self.settle_host_page(page);
                continue;
            }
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
