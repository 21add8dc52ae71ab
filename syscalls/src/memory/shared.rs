//! Pages that several mappings can share: those of a file, and shared anonymous memory.
//!
//! We keep our own copy of a mapped file's pages, because the host's pages may be larger than the
//! guest's. The guest's reads and writes of the file keep that copy and the file in step.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use super::frames::PageFrames;
use super::{Memory, PageFault, PageFrame};
use crate::abi::{Errno, OpenFlags, PAGE_SIZE, Timespec};
use crate::host::{FileKey, HostFd, HostPath, Metadata};

/// Files that stay cached while unmapped, so that a program which is run again keeps its translations.
const IDLE_FILES: usize = 32;

/// A file as it was when the guest mapped it.
pub struct MappedFile {
    fd: HostFd,
    metadata: Metadata,
    path: Vec<u8>,
}

impl MappedFile {
    /// Without a guest, as the fuzzers need it.
    pub fn open(path: &[u8]) -> Result<Self, Errno> {
        let fd = HostPath::absolute(path).open(OpenFlags::RDONLY, 0)?;
        Ok(Self { metadata: fd.metadata()?, fd, path: path.to_vec() })
    }

    /// Absolute, with links resolved.
    pub fn path(&self) -> &[u8] {
        &self.path
    }

    /// Where the host has it, which the guest may know by another path.
    pub fn host_path(&self) -> Vec<u8> {
        self.fd.path().unwrap_or_else(|_| self.path.clone())
    }

    pub(crate) fn key(&self) -> FileKey {
        self.metadata.key
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.metadata == other.metadata && self.path == other.path
    }

    /// Whether it still has the contents that were mapped. Check this before each use of [`Self::map`].
    pub fn is_intact(&self) -> bool {
        self.fd
            .metadata()
            .is_ok_and(|now| (now.size, now.modified) == (self.metadata.size, self.metadata.modified))
    }

    pub fn map(&self) -> Result<memmap2::Mmap, Errno> {
        self.fd.map()
    }
}

#[derive(Default)]
pub struct SharedPages {
    /// `None` for anonymous memory.
    file: RefCell<Option<Rc<MappedFile>>>,
    /// For writing back; the first mapping's descriptor may be read-only.
    writer: RefCell<Option<HostFd>>,
    /// By page number in the file.
    frames: RefCell<BTreeMap<u64, PageFrame>>,
    dirty: RefCell<BTreeSet<u64>>,
    write_failed: Cell<Option<Errno>>,
    /// The file's size and time after our last change to it, if it is mapped for writing.
    left_as: Cell<Option<(u64, Timespec)>>,
}

impl SharedPages {
    pub fn file(&self) -> Option<Rc<MappedFile>> {
        self.file.borrow().clone()
    }

    pub(super) fn frame(&self, page: u64, frames: &mut PageFrames) -> Result<PageFrame, PageFault> {
        if let Some(&frame) = self.frames.borrow().get(&page) {
            return Ok(frame);
        }
        let frame = frames.allocate().ok_or(PageFault::OutOfMemory)?;
        if let Some(file) = &*self.file.borrow()
            && !matches!(file.fd.read_at(frames.bytes_mut(frame), page * PAGE_SIZE), Ok(1..))
        {
            frames.release(frame);
            return Err(PageFault::BeyondFile);
        }
        self.frames.borrow_mut().insert(page, frame);
        Ok(frame)
    }

    pub(super) fn mark_dirty(&self, page: u64) {
        if self.writer.borrow().is_some() {
            self.dirty.borrow_mut().insert(page);
        }
    }

    /// Notes the file's state, and says whether it has changed since that was last done.
    fn note_state(&self) -> bool {
        let now = self
            .writer
            .borrow()
            .as_ref()
            .and_then(|writer| writer.metadata().ok())
            .map(|now| (now.size, now.modified));
        self.left_as.replace(now).is_some_and(|before| Some(before) != now)
    }

    fn write_back(&self, frames: &mut PageFrames) {
        let (dirty, writer) = (self.dirty.take(), self.writer.borrow());
        let Some(writer) = writer.as_ref().filter(|_| !dirty.is_empty()) else { return };
        // The next store to each page must mark it again.
        frames.stale.all_pages = true;
        let written = writer.metadata().and_then(|metadata| {
            for (&page, &frame) in self.frames.borrow().iter().filter(|(page, _)| dirty.contains(page)) {
                let length = metadata.size.saturating_sub(page * PAGE_SIZE).min(PAGE_SIZE);
                writer.write_at(&frames.bytes(frame)[..length as usize], page * PAGE_SIZE)?;
            }
            Ok(())
        });
        self.write_failed.set(written.err().or(self.write_failed.get()));
    }

    /// Reads the cached pages among `pages` from the file again.
    fn reload(&self, pages: Range<u64>, frames: &mut PageFrames) {
        let Some(file) = self.file() else { return };
        for (&page, &frame) in self.frames.borrow().range(pages) {
            let bytes = frames.bytes_mut(frame);
            let length = file.fd.read_at(bytes, page * PAGE_SIZE).unwrap_or(0);
            bytes[length..].fill(0);
        }
    }

    fn release_from(&self, page: u64, frames: &mut PageFrames) {
        self.frames.borrow_mut().split_off(&page).into_values().for_each(|frame| frames.release(frame));
    }
}

#[derive(Default)]
pub(super) struct FileCache {
    by_key: BTreeMap<FileKey, Rc<SharedPages>>,
    /// Unmapped files, oldest first.
    idle: VecDeque<FileKey>,
    /// What went wrong between mappings and their files.
    warnings: Vec<String>,
}

impl Memory {
    /// The pages of a file that is about to be mapped.
    pub(crate) fn pages_of(
        &mut self,
        fd: &HostFd,
        path: &[u8],
        writable: bool,
    ) -> Result<Rc<SharedPages>, Errno> {
        let key = fd.metadata()?.key;
        self.before_file_access(key);
        let pages = self.files.by_key.entry(key).or_default().clone();
        self.files.idle.retain(|&idle| idle != key);
        if !pages.file().is_some_and(|file| file.is_intact() && file.path == path) {
            let file = MappedFile { fd: fd.duplicate()?, metadata: fd.metadata()?, path: path.to_vec() };
            if pages.file.replace(Some(Rc::new(file))).is_some_and(|old| !old.is_intact()) {
                pages.reload(0..u64::MAX, &mut self.frames);
            }
        }
        if writable && pages.writer.borrow().is_none() {
            pages.writer.replace(Some(fd.duplicate()?));
            pages.note_state();
        }
        Ok(pages)
    }

    /// Takes the reference that a removed mapping held.
    pub(crate) fn release_pages(&mut self, pages: Rc<SharedPages>) {
        let Some(file) = pages.file() else {
            if Rc::strong_count(&pages) == 1 {
                pages.release_from(0, &mut self.frames);
            }
            return;
        };
        self.write_back(&pages);
        // Only the cache's reference and this one are left.
        if Rc::strong_count(&pages) == 2 {
            // A data file's descriptor would keep its locks, and its space if it was deleted.
            let is_program = pages.frames.borrow().values().any(|&frame| self.frames.state(frame).code);
            let evicted = if is_program {
                self.files.idle.push_back(file.key());
                (self.files.idle.len() > IDLE_FILES).then(|| self.files.idle.pop_front()).flatten()
            } else {
                Some(file.key())
            };
            if let Some(evicted) = evicted.and_then(|key| self.files.by_key.remove(&key)) {
                evicted.release_from(0, &mut self.frames);
            }
        }
    }

    pub(crate) fn write_back(&mut self, pages: &SharedPages) {
        let path =
            || pages.file().map(|file| String::from_utf8_lossy(&file.path).into_owned()).unwrap_or_default();
        if pages.note_state() {
            self.files.warnings.push(format!(
                "a process outside changed {} while the program had it mapped, and either's changes may be lost; \
                 run both under one emumassif",
                path()
            ));
        }
        pages.write_back(&mut self.frames);
        pages.note_state();
        if let Some(error) = pages.write_failed.take() {
            self.files
                .warnings
                .push(format!("changes made through a mapping could not be written to {}: {error}", path()));
        }
    }

    /// Lets the outside see every change made through a shared mapping.
    pub(crate) fn write_back_all(&mut self) {
        for pages in self.files.by_key.values().cloned().collect::<Vec<_>>() {
            self.write_back(&pages);
        }
    }

    pub(crate) fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.files.warnings)
    }

    /// Call before the guest reads or changes a file. Says whether any of it is cached.
    pub(crate) fn before_file_access(&mut self, key: FileKey) -> bool {
        self.files.by_key.get(&key).cloned().inspect(|pages| self.write_back(pages)).is_some()
    }

    pub(crate) fn after_file_write(&mut self, key: FileKey, bytes: Range<u64>) {
        if let Some(pages) = self.files.by_key.get(&key) {
            pages.note_state();
            pages.reload(bytes.start / PAGE_SIZE..bytes.end.div_ceil(PAGE_SIZE), &mut self.frames);
        }
    }

    /// Takes the pages past a file's new end out of every mapping, so that touching them is SIGBUS.
    pub(crate) fn after_file_truncation(&mut self, key: FileKey, size: u64) {
        let Some(pages) = self.files.by_key.get(&key).cloned() else { return };
        pages.note_state();
        let kept = size.div_ceil(PAGE_SIZE);
        pages.reload(size / PAGE_SIZE..kept, &mut self.frames);
        if pages.frames.borrow().range(kept..).next().is_none() {
            return;
        }
        for space in self.other_spaces.keys().copied().chain([self.current()]).collect::<Vec<_>>() {
            self.within(space, |memory| {
                let lost = memory.mappings().filter_map(|(range, mapping)| {
                    let source =
                        mapping.source.as_ref().filter(|source| Rc::ptr_eq(&source.pages, &pages))?;
                    let still_there = (kept * PAGE_SIZE).saturating_sub(range.start - source.origin);
                    Some(range.start + still_there.min(range.end - range.start)..range.end)
                });
                lost.collect::<Vec<_>>().into_iter().for_each(|range| memory.discard(range));
            });
        }
        pages.release_from(kept, &mut self.frames);
    }
}
