//! Tells an `Object` whether its file still has the contents that the guest mapped.
//!
//! Names are read late, through a mapping of the file. A new modification time alone proves nothing, since
//! `touch`, `make` and installers all set it.

use std::cell::Cell;

use emumassif_syscalls::{FileVersion, MappedFile};

use super::ElfFile;

#[derive(PartialEq)]
enum Fingerprint {
    BuildId(Vec<u8>),
    /// This takes a pass over the whole file, so it is only for those without a build id.
    Checksum(u32),
}

impl Fingerprint {
    fn of(elf: &ElfFile) -> Self {
        match elf.build_id() {
            Some(id) => Self::BuildId(id.to_vec()),
            None => Self::Checksum(elf.checksum()),
        }
    }
}

pub(super) struct Integrity {
    fingerprint: Fingerprint,
    /// The version that `was_intact` is about.
    checked: Cell<Option<FileVersion>>,
    was_intact: Cell<bool>,
}

impl Integrity {
    pub fn new(file: &MappedFile, elf: &ElfFile) -> Self {
        Self {
            fingerprint: Fingerprint::of(elf),
            checked: Cell::new(file.current_version()),
            was_intact: Cell::new(true),
        }
    }

    pub fn is_intact(&self, file: &MappedFile, elf: &ElfFile) -> bool {
        let version = file.current_version();
        if self.checked.replace(version) != version {
            // The size comes first, because reading past a truncated file's end would fault.
            let has_same_size = version.is_some_and(|version| version.size == elf.size());
            self.was_intact.set(has_same_size && Fingerprint::of(elf) == self.fingerprint);
        }
        self.was_intact.get()
    }
}
