//! Goes through a tar file within fixed bounds, whatever its headers claim.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};

use super::Fault;

const MOST_GIGABYTES: u64 = 32;
pub const MOST_FILES: usize = 2_000_000;
/// The library reads an entry's long names and attributes into memory.
const MOST_HEADER_BYTES: u64 = 1 << 20;

/// What an image may still hold.
#[derive(Clone, Copy)]
pub struct Room {
    bytes: u64,
    files: usize,
}

impl Default for Room {
    fn default() -> Self {
        Self { bytes: MOST_GIGABYTES << 30, files: MOST_FILES }
    }
}

pub fn too_large() -> Fault {
    Fault::Refused(format!(
        "unpacks to more than {MOST_GIGABYTES} GiB or {MOST_FILES} files; move its data into a --volume"
    ))
}

pub struct Rationed<'a, R> {
    source: R,
    left: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        let left = self.left.get().checked_sub(length as u64);
        self.left.set(left.ok_or_else(|| io::Error::other("an entry's headers have no end"))?);
        Ok(length)
    }
}

impl<R: Seek> Seek for Rationed<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.source.seek(to)
    }
}

impl Room {
    fn take(&mut self, bytes: u64) -> Result<(), Fault> {
        self.bytes = self.bytes.checked_sub(bytes).ok_or_else(too_large)?;
        self.files = self.files.checked_sub(1).ok_or_else(too_large)?;
        Ok(())
    }

    /// Reads a stream up to the end of its last entry.
    pub fn read_through(mut self, source: impl Read) -> Result<(), Fault> {
        let left = Cell::new(MOST_HEADER_BYTES);
        // umoci does not pad its last entry.
        let padding = io::repeat(0).take(2 * size_of::<tar::Header>() as u64);
        let mut archive = tar::Archive::new(Rationed { source: source.chain(padding), left: &left });
        for entry in archive.entries().map_err(Fault::damaged)? {
            let size = entry.map_err(Fault::damaged)?.size();
            self.take(size)?;
            left.set(size + MOST_HEADER_BYTES);
        }
        Ok(())
    }

    /// Shows each entry's headers to `visit`, which must not read its bytes.
    pub fn visit<R: Read + Seek>(
        &mut self,
        mut source: R,
        mut visit: impl FnMut(tar::Entry<Rationed<R>>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        source.rewind().map_err(Fault::Unreadable)?;
        let left = Cell::new(MOST_HEADER_BYTES);
        for entry in
            tar::Archive::new(Rationed { source, left: &left }).entries_with_seek().map_err(Fault::damaged)?
        {
            let entry = entry.map_err(Fault::damaged)?;
            self.take(entry.size())?;
            visit(entry)?;
            left.set(MOST_HEADER_BYTES);
        }
        Ok(())
    }
}
