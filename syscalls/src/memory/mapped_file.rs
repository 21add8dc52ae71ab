//! A file that the guest has mapped. Its pages are read from here, and the profiler reads its symbols.

use std::rc::Rc;

use crate::abi::{Errno, OpenFlags};
use crate::host::{FileBytes, FileKey, FileVersion, HeldFile, HostFd, HostPath, Metadata};

/// A file as it was when the guest mapped it.
pub struct MappedFile {
    pub(super) held: Rc<HeldFile>,
    metadata: Metadata,
    path: Vec<u8>,
}

impl MappedFile {
    pub(super) fn new(fd: &HostFd, path: &[u8], writable: bool) -> Result<Self, Errno> {
        let metadata = fd.metadata()?;
        Ok(Self { held: Rc::new(HeldFile::new(fd, metadata.key, writable)?), metadata, path: path.to_vec() })
    }

    /// Opens a file without a guest, as the fuzzers need to.
    pub fn open(path: &[u8]) -> Result<Self, Errno> {
        let fd = HostPath::absolute(path).open(OpenFlags::RDONLY, 0)?;
        Self::new(&fd, path, false)
    }

    /// The guest's path to it, which is absolute and has no links.
    pub fn path(&self) -> &[u8] {
        &self.path
    }

    /// Where the host has it, which the guest may know by another path.
    pub fn host_path(&self) -> Vec<u8> {
        self.held.path().unwrap_or_else(|| self.path.clone())
    }

    /// Whether it has never had a name on the host.
    pub(super) fn is_memfd(&self) -> bool {
        self.path.starts_with(b"/memfd:")
    }

    pub(crate) fn key(&self) -> FileKey {
        self.metadata.key
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        let has_same_version = FileVersion::from(self.metadata) == other.metadata.into();
        self.key() == other.key() && has_same_version && self.path == other.path
    }

    /// Whether it still has the contents that were mapped. Check this before each use of [`Self::map`].
    pub fn is_intact(&self) -> bool {
        self.current_version() == Some(self.metadata.into())
    }

    /// The version that the file has now.
    pub fn current_version(&self) -> Option<FileVersion> {
        self.held.version()
    }

    /// The whole of an ELF file. Any other is ENOEXEC, so that a JIT's huge code file is never copied.
    pub fn map(&self) -> Result<FileBytes, Errno> {
        let mut magic = [0; 4];
        self.held.read_page(0, &mut magic)?;
        if &magic == b"\x7fELF" { self.held.map() } else { Err(Errno::ENOEXEC) }
    }
}
