//! The guest memory that one read or write uses, as if it were contiguous. Files and sockets both use it.

use crate::abi::{Access, Addr, Errno, IoVec, Ptr};
use crate::memory::Memory;

/// Linux's limit on the parts of one transfer.
const UIO_MAXIOV: usize = 1024;
/// Linux's limit on the size of one transfer.
pub(super) const MAX_RW_COUNT: u64 = 0x7fff_f000;

pub struct Buffers {
    parts: Vec<IoVec>,
    /// The count of bytes before the first byte that the guest may not access.
    length: usize,
}

impl Buffers {
    pub fn single(memory: &Memory, base: Addr, length: u64, access: Access) -> Result<Self, Errno> {
        Self::new(memory, vec![IoVec { base, length }], access)
    }

    pub fn vector(
        memory: &mut Memory,
        parts: Ptr<IoVec>,
        count: usize,
        access: Access,
    ) -> Result<Self, Errno> {
        if count > UIO_MAXIOV {
            return Err(Errno::EINVAL);
        }
        let parts = memory.read_array(parts, count)?;
        Self::new(memory, parts, access)
    }

    /// Checks the memory first, so that no data is taken from a file and then lost.
    fn new(memory: &Memory, parts: Vec<IoVec>, access: Access) -> Result<Self, Errno> {
        if parts.iter().any(|part| part.length > i64::MAX as u64) {
            return Err(Errno::EINVAL);
        }
        let mut length = 0;
        for part in &parts {
            let usable = memory.accessible(part.base, part.length, access);
            length += usable;
            if usable < part.length {
                if length == 0 {
                    return Err(Errno::EFAULT);
                }
                break;
            }
        }
        Ok(Self { parts, length: length.min(MAX_RW_COUNT) as usize })
    }

    pub fn len(&self) -> usize {
        self.length
    }

    /// The pieces of guest memory for `length` bytes from `skip` on, each with its place in those bytes.
    fn pieces(&self, skip: usize, length: usize) -> impl Iterator<Item = (Addr, std::ops::Range<usize>)> {
        let mut end = 0_usize;
        self.parts.iter().filter_map(move |part| {
            let start = end;
            end = end.saturating_add(part.length as usize);
            let from = start.max(skip);
            let to = end.min(skip + length);
            (from < to).then(|| (part.base + (from - start) as u64, from - skip..to - skip))
        })
    }

    /// Copies guest memory to `out`, leaving out the first `skip` bytes.
    pub fn gather(&self, memory: &mut Memory, skip: usize, out: &mut [u8]) -> Result<(), Errno> {
        for (address, range) in self.pieces(skip, out.len()) {
            memory.read_bytes(address, &mut out[range])?;
        }
        Ok(())
    }

    /// Copies `bytes` to guest memory, after the first `skip` bytes of it.
    pub fn scatter(&self, memory: &mut Memory, skip: usize, bytes: &[u8]) -> Result<(), Errno> {
        for (address, range) in self.pieces(skip, bytes.len()) {
            memory.write_bytes(address, &bytes[range])?;
        }
        Ok(())
    }
}
