//! Reading and writing guest memory from outside the CPU. A bad address is EFAULT.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{ADDRESS_LIMIT, Memory, PageFrame};
use crate::abi::{Access, Addr, Errno, PAGE_SIZE, Ptr};

/// Splits `length` bytes at page boundaries, into (address, bytes before it, bytes in the piece).
fn pieces(start: Addr, length: u64) -> impl Iterator<Item = (Addr, usize, usize)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let address = start + done;
        let size = (PAGE_SIZE - address.page_offset() as u64).min(length - done);
        done += size;
        (size > 0).then_some((address, (done - size) as usize, size as usize))
    })
}

impl Memory {
    fn frame(&mut self, address: Addr, access: Access) -> Result<PageFrame, Errno> {
        self.resolve(address, access).map(|entry| entry.frame).map_err(|_| Errno::EFAULT)
    }

    /// The readable bytes from `address` to the end of its page.
    pub fn rest_of_page(&mut self, address: Addr) -> Result<&[u8], Errno> {
        let frame = self.frame(address, Access::Read)?;
        Ok(&self.frames.bytes(frame)[address.page_offset()..])
    }

    /// The whole page that holds `address`, if the guest has touched it and may read it.
    #[inline]
    pub fn peek_page(&self, address: Addr) -> Option<&[u8]> {
        let entry = self.space.table.get(address).filter(|entry| entry.prot().allows(Access::Read))?;
        Some(self.frames.bytes(entry.frame))
    }

    pub fn read_bytes(&mut self, start: Addr, buffer: &mut [u8]) -> Result<(), Errno> {
        for (address, done, size) in pieces(start, buffer.len() as u64) {
            buffer[done..done + size].copy_from_slice(&self.rest_of_page(address)?[..size]);
        }
        Ok(())
    }

    pub fn write_bytes(&mut self, start: Addr, bytes: &[u8]) -> Result<(), Errno> {
        for (address, done, size) in pieces(start, bytes.len() as u64) {
            let frame = self.frame(address, Access::Write)?;
            self.frames.bytes_mut(frame)[address.page_offset()..][..size]
                .copy_from_slice(&bytes[done..][..size]);
        }
        Ok(())
    }

    pub fn read<T: FromBytes + IntoBytes>(&mut self, pointer: Ptr<T>) -> Result<T, Errno> {
        let mut value = T::new_zeroed();
        self.read_bytes(pointer.addr, value.as_mut_bytes()).map(|()| value)
    }

    pub fn write<T: IntoBytes + Immutable>(&mut self, pointer: Ptr<T>, value: T) -> Result<(), Errno> {
        self.write_bytes(pointer.addr, value.as_bytes())
    }

    /// Reads an argument that may be null.
    pub(crate) fn read_optional<T: FromBytes + IntoBytes>(
        &mut self,
        pointer: Ptr<T>,
    ) -> Result<Option<T>, Errno> {
        if pointer.is_null() { Ok(None) } else { self.read(pointer).map(Some) }
    }

    /// Writes a result, unless the guest passed null to say that it does not want it.
    pub(crate) fn write_optional<T: IntoBytes + Immutable>(
        &mut self,
        pointer: Ptr<T>,
        value: T,
    ) -> Result<(), Errno> {
        if pointer.is_null() { Ok(()) } else { self.write(pointer, value) }
    }

    /// The caller bounds `count`.
    pub(crate) fn read_array<T: FromBytes + IntoBytes + Clone>(
        &mut self,
        start: Ptr<T>,
        count: usize,
    ) -> Result<Vec<T>, Errno> {
        let mut values = vec![T::new_zeroed(); count];
        self.read_bytes(start.addr, values.as_mut_slice().as_mut_bytes()).map(|()| values)
    }

    /// Reads a NUL-terminated string. One of `limit` bytes or more is ENAMETOOLONG.
    pub fn read_string(&mut self, start: Addr, limit: usize) -> Result<Vec<u8>, Errno> {
        let mut text = Vec::new();
        for (address, _, size) in pieces(start, limit as u64) {
            let bytes = &self.rest_of_page(address)?[..size];
            let end = bytes.iter().position(|&byte| byte == 0);
            text.extend_from_slice(&bytes[..end.unwrap_or(size)]);
            if end.is_some() {
                return Ok(text);
            }
        }
        Err(Errno::ENAMETOOLONG)
    }

    /// How many of the `length` bytes at `start` allow `access`, counting up to the first that does not.
    pub(crate) fn accessible(&self, start: Addr, length: u64, access: Access) -> u64 {
        let end = Addr(start.0.saturating_add(length)).min(ADDRESS_LIMIT).max(start);
        let mut reached = start;
        for (part, mapping) in self.space.mappings.within(start..end) {
            if part.start != reached || !mapping.prot.allows(access) {
                break;
            }
            reached = part.end;
        }
        reached - start
    }

    /// Whether a page of anonymous memory was never written.
    fn is_untouched(&self, address: Addr) -> bool {
        self.space.table.get(address).is_none_or(|entry| entry.frame == PageFrame::ZERO)
    }

    /// Clears anonymous memory, without giving untouched pages a frame.
    pub fn zero_anonymous(&mut self, start: Addr, length: u64) -> Result<(), Errno> {
        for (address, _, size) in pieces(start, length) {
            if !self.is_untouched(address) {
                let frame = self.frame(address, Access::Write)?;
                self.frames.bytes_mut(frame)[address.page_offset()..][..size].fill(0);
            }
        }
        Ok(())
    }

    /// Copies between disjoint ranges of anonymous memory, without giving untouched pages a frame.
    pub fn copy_anonymous(&mut self, from: Addr, to: Addr, length: u64) -> Result<(), Errno> {
        for (source, done, size) in pieces(from, length) {
            let start = to + done as u64;
            if self.is_untouched(source) {
                self.zero_anonymous(start, size as u64)?;
                continue;
            }
            for (target, skipped, size) in pieces(start, size as u64) {
                let into = self.frame(target, Access::Write)?;
                let (out_of, at) = (self.frame(source, Access::Read)?, source.page_offset() + skipped);
                self.frames.forget_code(into);
                self.frames.copy(out_of, at..at + size, into, target.page_offset());
            }
        }
        Ok(())
    }
}
