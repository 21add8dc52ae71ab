//! Finds the pages of each mapped file, and keeps them and the file in step. `files` calls this after the
//! guest changes a file.

use std::cell::OnceCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::{Rc, Weak};

use super::page_table::Sharing;
use super::shared::ALL_PAGES;
use super::{ADDRESS_LIMIT, FileUse, Memory, MemoryFile, SharedPages};
use crate::abi::{Addr, Errno, PAGE_SIZE};
use crate::host::{FileKey, HostFd};

/// This many programs stay cached while unmapped, so that one which is run again keeps its translations.
const IDLE_FILES: usize = 32;

#[derive(Default)]
pub(super) struct FileCache {
    by_key: BTreeMap<FileKey, Rc<SharedPages>>,
    /// The cached files that are not mapped, oldest first.
    idle: VecDeque<FileKey>,
    memory_files: BTreeMap<FileKey, Weak<MemoryFile>>,
    pub may_race_with_host: bool,
    /// What went wrong between mappings and their files.
    warnings: Vec<String>,
    /// The first sign that the outside has had a hand in a mapped file.
    outside_influence: OnceCell<String>,
}

impl FileCache {
    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub fn warn_of_too_many_views(&mut self, pages: &SharedPages) {
        if pages.file().is_some() {
            self.warn(format!(
                "the profiler has no room to map more of {}; raise `ulimit -v`",
                name_of(pages)
            ));
        }
    }
}

/// What becomes of the copies that private mappings have made of a page, when the page leaves its file.
#[derive(Clone, Copy, PartialEq)]
enum PrivateCopies {
    Keep,
    Discard,
}

/// The numbers of the pages that hold any of `bytes`.
fn pages_holding(bytes: &Range<u64>) -> Range<u64> {
    if bytes.is_empty() { 0..0 } else { bytes.start / PAGE_SIZE..bytes.end.div_ceil(PAGE_SIZE) }
}

/// The name of a mapped file, for a warning.
fn name_of(pages: &SharedPages) -> String {
    pages.file().map(|file| String::from_utf8_lossy(file.path()).into_owned()).unwrap_or_default()
}

impl Memory {
    /// The pages of a file that is about to be mapped.
    pub(crate) fn pages_of(
        &mut self,
        fd: &HostFd,
        path: &[u8],
        usage: FileUse,
    ) -> Result<Rc<SharedPages>, Errno> {
        let key = fd.metadata()?.key;
        let pages = match self.files.by_key.get(&key) {
            Some(cached) => cached.clone(),
            None if path.starts_with(b"/dev/shm/") => {
                Rc::new(SharedPages::of_file(Some(self.add_memory_file(key))))
            }
            None => Rc::new(SharedPages::of_file(self.memory_file(key))),
        };
        match pages.attach(fd, path, usage, &mut self.frames) {
            Ok(()) => {}
            Err(error @ (Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM)) => {
                self.files.warn(format!(
                    "the host lets us map no more files ({error}), so the program gets ENOMEM; \
                     check `ulimit -Hn` and `ulimit -v`"
                ));
                return Err(Errno::ENOMEM);
            }
            // Some file systems allow no shared mappings.
            Err(error) => return Err(error),
        }
        self.files.may_race_with_host |= usage == FileUse::SharedWritable && pages.is_open_to_host();
        self.files.idle.retain(|&idle| idle != key);
        self.files.by_key.insert(key, pages.clone());
        Ok(pages)
    }

    /// Makes a file's pages count towards the limit, for as long as the result or a mapping of the file lives.
    pub(crate) fn add_memory_file(&mut self, key: FileKey) -> Rc<MemoryFile> {
        let known = &mut self.files.memory_files;
        // Sweeping only at these sizes keeps the cost for each file small.
        if known.len().is_power_of_two() {
            known.retain(|_, file| file.strong_count() > 0);
        }
        let file = Rc::new(MemoryFile::new(self.frames.allowance.clone()));
        known.insert(key, Rc::downgrade(&file));
        file
    }

    pub(crate) fn memory_file(&self, key: FileKey) -> Option<Rc<MemoryFile>> {
        self.files.memory_files.get(&key)?.upgrade()
    }

    /// Whether any process has a shared mapping of a file that is writable, or could be made so.
    pub(crate) fn is_mapped_for_writing(&self, key: FileKey) -> bool {
        let Some(pages) = self.files.by_key.get(&key) else { return false };
        self.space_ids().into_iter().any(|id| {
            let mappings = self.space_with(id).mappings.within(Addr::NULL..ADDRESS_LIMIT);
            let mut sources = mappings.filter_map(|(_, mapping)| mapping.source.as_ref());
            sources.any(|source| source.shared && source.may_write && Rc::ptr_eq(&source.pages, pages))
        })
    }

    /// Takes the reference that a removed mapping held, and frees the pages if it was the last.
    pub(crate) fn release_pages(&mut self, pages: Rc<SharedPages>) {
        let Some(file) = pages.file() else {
            if Rc::strong_count(&pages) == 1 {
                pages.release(ALL_PAGES, &mut self.frames);
            }
            return;
        };
        // The cache holds one reference, and this call holds another.
        let is_still_mapped = Rc::strong_count(&pages) != 2;
        if is_still_mapped {
            return;
        }
        if pages.holds_code(&self.frames) && !pages.is_in_memory() {
            self.keep_idle(file.key());
        } else {
            // A data file's descriptor would keep its locks, and its space if it was deleted.
            self.evict(file.key());
        }
    }

    fn keep_idle(&mut self, key: FileKey) {
        self.files.idle.push_back(key);
        if self.files.idle.len() > IDLE_FILES
            && let Some(oldest) = self.files.idle.pop_front()
        {
            self.evict(oldest);
        }
    }

    fn evict(&mut self, key: FileKey) {
        if let Some(pages) = self.files.by_key.remove(&key) {
            pages.release(ALL_PAGES, &mut self.frames);
        }
    }

    pub(crate) fn name_of_file_at(&self, address: Addr) -> String {
        self.source_at(address).map(|source| name_of(&source.pages)).unwrap_or_default()
    }

    /// Does what `Kernel::note_talk` does, for code that has no kernel to change.
    pub(crate) fn note_outside(&self, cause: impl std::fmt::Display) {
        self.files.outside_influence.get_or_init(|| cause.to_string());
    }

    pub(crate) fn take_outside_influence(&mut self) -> Option<String> {
        self.files.outside_influence.take()
    }

    pub(crate) fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.files.warnings)
    }

    /// Whether [`Self::after_file_write`] must be told exactly which bytes of a file the guest writes.
    pub(crate) fn follows_writes_to(&self, key: FileKey) -> bool {
        self.files.by_key.contains_key(&key) || self.memory_file(key).is_some()
    }

    /// Call after the guest has written `bytes` of a file, so that its mappings show them.
    pub(crate) fn after_file_write(&mut self, key: FileKey, bytes: Range<u64>) {
        if let Some(memory_file) = self.memory_file(key) {
            memory_file.charge(pages_holding(&bytes));
        }
        self.reload(key, &bytes);
    }

    /// Call after the guest has punched a hole in a file.
    pub(crate) fn after_file_hole(&mut self, key: FileKey, bytes: Range<u64>) {
        let whole_pages = bytes.start.div_ceil(PAGE_SIZE)..bytes.end / PAGE_SIZE;
        if !whole_pages.is_empty() {
            self.drop_file_pages(key, whole_pages, PrivateCopies::Keep);
        }
        self.reload(key, &bytes);
    }

    /// Takes the pages past a file's new end out of every mapping, so that touching them is SIGBUS.
    pub(crate) fn after_file_truncation(&mut self, key: FileKey, size: u64) {
        let kept_pages = size.div_ceil(PAGE_SIZE);
        self.drop_file_pages(key, kept_pages..ALL_PAGES.end, PrivateCopies::Discard);
        self.reload(key, &(size..kept_pages * PAGE_SIZE));
    }

    /// Frees some pages of shared memory or of a file, as `MADV_REMOVE` does. They read as zeros afterwards.
    pub(super) fn punch_hole(&mut self, pages: &Rc<SharedPages>, hole: Range<u64>) -> Result<(), Errno> {
        let Some(file) = pages.file() else {
            self.drop_pages(pages, hole, PrivateCopies::Keep);
            return Ok(());
        };
        let zeroed = pages.zero_in_file(hole.clone());
        self.after_file_hole(file.key(), hole.start * PAGE_SIZE..hole.end * PAGE_SIZE);
        zeroed
    }

    /// Brings the cached pages that hold `bytes` up to date, after the guest has changed their file.
    fn reload(&mut self, key: FileKey, bytes: &Range<u64>) {
        if let Some(pages) = self.files.by_key.get(&key) {
            pages.reload(pages_holding(bytes), &mut self.frames);
        }
    }

    fn drop_file_pages(&mut self, key: FileKey, dropped: Range<u64>, copies: PrivateCopies) {
        if let Some(memory_file) = self.memory_file(key) {
            memory_file.refund(dropped.clone());
        }
        if let Some(pages) = self.files.by_key.get(&key).cloned() {
            self.drop_pages(&pages, dropped, copies);
        }
    }

    /// Takes some of `pages` out of every address space, and frees their frames.
    fn drop_pages(&mut self, pages: &Rc<SharedPages>, dropped: Range<u64>, copies: PrivateCopies) {
        if !pages.has_frames(dropped.clone()) {
            return;
        }
        for space in self.space_ids() {
            self.within(space, |memory| {
                for range in memory.ranges_showing(pages, &dropped) {
                    memory.discard_where(range, |entry| {
                        copies == PrivateCopies::Discard || entry.sharing != Sharing::Anonymous
                    });
                }
            });
        }
        pages.release(dropped, &mut self.frames);
    }

    /// Where the current space maps some of `pages`.
    fn ranges_showing(&self, pages: &Rc<SharedPages>, wanted: &Range<u64>) -> Vec<Range<Addr>> {
        let mut ranges = Vec::new();
        for (range, mapping) in self.mappings() {
            if let Some(source) = &mapping.source
                && Rc::ptr_eq(&source.pages, pages)
            {
                let first = wanted.start.max(source.page_of(range.start));
                let end = wanted.end.min(source.page_of(range.end));
                if first < end {
                    ranges.push(source.origin + first * PAGE_SIZE..source.origin + end * PAGE_SIZE);
                }
            }
        }
        ranges
    }
}
