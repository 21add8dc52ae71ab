//! Finds the pages of each mapped file, and keeps them and the file in step. `files` calls this before and
//! after the guest reads or changes a file.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use super::{Memory, SharedPages};
use crate::abi::{Errno, PAGE_SIZE};
use crate::host::{FileKey, HostFd};

/// This many programs stay cached while unmapped, so that one which is run again keeps its translations.
const IDLE_FILES: usize = 32;

#[derive(Default)]
pub(super) struct FileCache {
    by_key: BTreeMap<FileKey, Rc<SharedPages>>,
    /// The cached files that are not mapped, oldest first.
    idle: VecDeque<FileKey>,
    /// What went wrong between mappings and their files.
    warnings: Vec<String>,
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
        writable: bool,
    ) -> Result<Rc<SharedPages>, Errno> {
        let key = fd.metadata()?.key;
        self.before_file_access(key);
        let pages = self.files.by_key.entry(key).or_default().clone();
        self.files.idle.retain(|&idle| idle != key);
        pages.attach(fd, path, &mut self.frames)?;
        if writable {
            pages.allow_writing(fd)?;
        }
        Ok(pages)
    }

    /// Takes the reference that a removed mapping held, and frees the pages if it was the last.
    pub(crate) fn release_pages(&mut self, pages: Rc<SharedPages>) {
        let Some(file) = pages.file() else {
            if Rc::strong_count(&pages) == 1 {
                pages.release_from(0, &mut self.frames);
            }
            return;
        };
        self.write_back(&pages);
        // The cache holds one reference, and this call holds another.
        let is_still_mapped = Rc::strong_count(&pages) != 2;
        if is_still_mapped {
            return;
        }
        if pages.holds_code(&self.frames) {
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
            pages.release_from(0, &mut self.frames);
        }
    }

    /// Writes the stores that were made through mappings of `pages` to their file.
    pub(crate) fn write_back(&mut self, pages: &SharedPages) {
        if pages.was_changed_outside() {
            self.files.warnings.push(format!(
                "a process outside changed {} while the program had it mapped, and either's changes may be lost; \
                 run both under one emumassif",
                name_of(pages)
            ));
        }
        if let Err(error) = pages.write_back(&mut self.frames) {
            self.files.warnings.push(format!(
                "changes made through a mapping could not be written to {}: {error}",
                name_of(pages)
            ));
        }
        pages.note_own_change();
    }

    /// Lets the outside see every change made through a shared mapping.
    pub(crate) fn write_back_all(&mut self) {
        let cached: Vec<_> = self.files.by_key.values().cloned().collect();
        for pages in cached {
            self.write_back(&pages);
        }
    }

    pub(crate) fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.files.warnings)
    }

    /// Call before the guest reads or changes a file. Says whether any of it is cached.
    pub(crate) fn before_file_access(&mut self, key: FileKey) -> bool {
        let Some(pages) = self.files.by_key.get(&key).cloned() else { return false };
        self.write_back(&pages);
        true
    }

    /// Call after the guest has written `bytes` of a file, so that its mappings show them.
    pub(crate) fn after_file_write(&mut self, key: FileKey, bytes: Range<u64>) {
        if let Some(pages) = self.files.by_key.get(&key) {
            pages.note_own_change();
            pages.reload(bytes.start / PAGE_SIZE..bytes.end.div_ceil(PAGE_SIZE), &mut self.frames);
        }
    }

    /// Takes the pages past a file's new end out of every mapping, so that touching them is SIGBUS.
    pub(crate) fn after_file_truncation(&mut self, key: FileKey, size: u64) {
        let Some(pages) = self.files.by_key.get(&key).cloned() else { return };
        pages.note_own_change();
        let kept_pages = size.div_ceil(PAGE_SIZE);
        pages.reload(size / PAGE_SIZE..kept_pages, &mut self.frames);
        if !pages.has_frames_from(kept_pages) {
            return;
        }
        for space in self.space_ids() {
            self.within(space, |memory| memory.discard_past(&pages, kept_pages * PAGE_SIZE));
        }
        pages.release_from(kept_pages, &mut self.frames);
    }

    /// Discards whatever the current space maps of `pages` from `offset` onwards.
    fn discard_past(&mut self, pages: &Rc<SharedPages>, offset: u64) {
        let mut lost = Vec::new();
        for (range, mapping) in self.mappings() {
            if let Some(source) = &mapping.source
                && Rc::ptr_eq(&source.pages, pages)
            {
                let kept_bytes = offset.saturating_sub(source.offset_of(range.start));
                lost.push(range.start + kept_bytes.min(range.end - range.start)..range.end);
            }
        }
        for range in lost {
            self.discard(range);
        }
    }
}
