//! The guest memory that one read or write uses, as if it were contiguous.

use crate::abi::{Access, Addr, Errno, IoVec, Ptr};
use crate::memory::Memory;

/// Linux's limits on the parts of one transfer, and on its size.
const MOST_PARTS: usize = 1024;
const MOST_BYTES: u64 = 0x7fff_f000;

pub struct Buffers {
    parts: Vec<IoVec>,
    /// Up to the first byte that the guest may not access.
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
        if count > MOST_PARTS {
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
        Ok(Self { parts, length: length.min(MOST_BYTES) as usize })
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
            let (from, to) = (start.max(skip), end.min(skip + length));
            (from < to).then(|| (part.base + (from - start) as u64, from - skip..to - skip))
        })
    }

    pub fn gather(&self, memory: &mut Memory, skip: usize, out: &mut [u8]) -> Result<(), Errno> {
        self.pieces(skip, out.len())
            .try_for_each(|(address, range)| memory.read_bytes(address, &mut out[range]))
    }

    pub fn scatter(&self, memory: &mut Memory, skip: usize, bytes: &[u8]) -> Result<(), Errno> {
        self.pieces(skip, bytes.len())
            .try_for_each(|(address, range)| memory.write_bytes(address, &bytes[range]))
    }
}
