//! Reading and writing guest memory from outside the CPU, for syscalls and the profiler. A bad address
//! is EFAULT.

use std::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::page_table::PageEntry;
use super::{ADDRESS_LIMIT, Memory, PageFrame};
use crate::abi::{Access, Addr, Errno, PAGE_SIZE, Ptr};

/// The part of a run of bytes that lies in one page.
struct PagePiece {
    address: Addr,
    /// How many bytes of the run come before it.
    position: usize,
    size: usize,
}

impl PagePiece {
    fn in_run(&self) -> Range<usize> {
        self.position..self.position + self.size
    }

    fn in_page(&self) -> Range<usize> {
        self.address.page_offset()..self.address.page_offset() + self.size
    }
}

/// Splits `length` bytes at page boundaries.
fn pieces(start: Addr, length: u64) -> impl Iterator<Item = PagePiece> {
    let mut done = 0;
    std::iter::from_fn(move || {
        if done == length {
            return None;
        }
        let address = start + done;
        let size = (PAGE_SIZE - address.page_offset() as u64).min(length - done);
        let piece = PagePiece { address, position: done as usize, size: size as usize };
        done += size;
        Some(piece)
    })
}

impl Memory {
    /// Makes a page ready for `access`.
    pub(super) fn entry(&mut self, address: Addr, access: Access) -> Result<PageEntry, Errno> {
        self.resolve(address, access).or(Err(Errno::EFAULT))
    }

    /// The error for an access that has found its page lost.
    #[cold]
    pub(super) fn lost(&self, address: Addr) -> Errno {
        self.on_lost_page(address);
        Errno::EFAULT
    }

    /// The readable bytes from `address` to the end of its page, or the first `most` of them.
    pub fn rest_of_page(&mut self, address: Addr, most: usize) -> Result<&[u8], Errno> {
        let entry = self.entry(address, Access::Read)?;
        let start = address.page_offset();
        let end = start + most.min(PAGE_SIZE as usize - start);
        self.frames.look_at(entry, start..end).map_err(|_| self.lost(address))
    }

    /// The whole page that holds `address`, if the guest has touched it and may read it.
    #[inline]
    pub fn peek_page(&self, address: Addr) -> Option<&[u8]> {
        let entry = self.space.table.get(address).filter(|entry| entry.prot().allows(Access::Read))?;
        self.frames.look_at(entry, 0..PAGE_SIZE as usize).ok()
    }

    /// The bytes at `address`, if [`Self::peek_page`] has them all.
    #[inline]
    pub fn peek_in_page<const SIZE: usize>(&self, address: Addr) -> Option<[u8; SIZE]> {
        self.peek_page(address)?[address.page_offset()..].first_chunk().copied()
    }

    /// The pages that may hold data of the run's own, in order: those that it has written, even if they are
    /// read-only now, and those of files that it may write.
    pub fn pages_with_data(&self) -> impl Iterator<Item = Addr> {
        self.space.table.pages().filter_map(|(page, entry)| {
            let is_writable_file = entry.frame != PageFrame::ZERO && entry.prot().allows(Access::Write);
            (entry.is_resident() || is_writable_file).then_some(page)
        })
    }

    /// Divides `range` into pages, and leaps over stretches that the guest has never touched. The last part may be untouched.
    #[inline]
    pub fn touched_parts(&self, range: Range<Addr>) -> impl Iterator<Item = Range<Addr>> {
        let mut next = range.start;
        let end = range.end.min(ADDRESS_LIMIT);
        std::iter::from_fn(move || {
            if next >= end {
                return None;
            }
            let is_last = end - next.page_start() <= PAGE_SIZE;
            // Most blocks lie within a page, and their reader looks that up anyway.
            if !is_last && self.space.table.get(next).is_none() {
                next = self.space.table.first_page_within(next..end)?;
            }
            let part = next..end.min(next.page_start() + PAGE_SIZE);
            next = part.end;
            Some(part)
        })
    }

    pub fn is_writable(&self, address: Addr) -> bool {
        match self.space.table.get(address) {
            Some(entry) => entry.prot().allows(Access::Write),
            None => self.accessible(address, 1, Access::Write) == 1,
        }
    }

    pub fn read_bytes(&mut self, start: Addr, buffer: &mut [u8]) -> Result<(), Errno> {
        for piece in pieces(start, buffer.len() as u64) {
            let entry = self.entry(piece.address, Access::Read)?;
            let read = self.frames.read(entry, piece.address.page_offset(), &mut buffer[piece.in_run()]);
            read.map_err(|_| self.lost(piece.address))?;
        }
        Ok(())
    }

    pub fn write_bytes(&mut self, start: Addr, bytes: &[u8]) -> Result<(), Errno> {
        for piece in pieces(start, bytes.len() as u64) {
            let entry = self.entry(piece.address, Access::Write)?;
            let written = self.frames.write(entry, piece.address.page_offset(), &bytes[piece.in_run()]);
            written.map_err(|_| self.lost(piece.address))?;
        }
        Ok(())
    }

    pub fn read<T: FromBytes + IntoBytes>(&mut self, pointer: Ptr<T>) -> Result<T, Errno> {
        let mut value = T::new_zeroed();
        self.read_bytes(pointer.addr, value.as_mut_bytes())?;
        Ok(value)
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

    /// Reads `count` values. The caller must bound `count`, since that much is allocated first.
    pub(crate) fn read_array<T: FromBytes + IntoBytes + Clone>(
        &mut self,
        start: Ptr<T>,
        count: usize,
    ) -> Result<Vec<T>, Errno> {
        let mut values = vec![T::new_zeroed(); count];
        self.read_bytes(start.addr, values.as_mut_slice().as_mut_bytes())?;
        Ok(values)
    }

    /// Reads a NUL-terminated string. One of `limit` bytes or more is ENAMETOOLONG.
    pub fn read_string(&mut self, start: Addr, limit: usize) -> Result<Vec<u8>, Errno> {
        let mut text = Vec::new();
        for piece in pieces(start, limit as u64) {
            let bytes = self.rest_of_page(piece.address, piece.size)?;
            if let Some(end) = bytes.iter().position(|&byte| byte == 0) {
                text.extend_from_slice(&bytes[..end]);
                return Ok(text);
            }
            text.extend_from_slice(bytes);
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
    pub fn is_untouched(&self, address: Addr) -> bool {
        self.space.table.get(address).is_none_or(|entry| entry.frame == PageFrame::ZERO)
    }

    /// Clears anonymous memory, without giving untouched pages a frame.
    pub fn zero_anonymous(&mut self, start: Addr, length: u64) -> Result<(), Errno> {
        for piece in pieces(start, length) {
            if !self.is_untouched(piece.address) {
                let frame = self.entry(piece.address, Access::Write)?.frame;
                self.frames.bytes_mut(frame)[piece.in_page()].fill(0);
            }
        }
        Ok(())
    }

    /// The same, but for the pages that another process has too, since a write would copy those.
    pub fn zero_unshared(&mut self, start: Addr, length: u64) -> Result<(), Errno> {
        for piece in pieces(start, length) {
            let entry = self.space.table.get(piece.address.page_start());
            if entry.is_some_and(|entry| self.frames.state(entry.frame).references == 1) {
                self.zero_anonymous(piece.address, piece.size as u64)?;
            }
        }
        Ok(())
    }

    /// Copies between disjoint ranges of anonymous memory, without giving untouched pages a frame.
    pub fn copy_anonymous(&mut self, from: Addr, to: Addr, length: u64) -> Result<(), Errno> {
        for source in pieces(from, length) {
            let start = to + source.position as u64;
            if self.is_untouched(source.address) {
                self.zero_anonymous(start, source.size as u64)?;
                continue;
            }
            // One page of the source may land on two pages of the target.
            for target in pieces(start, source.size as u64) {
                let target_frame = self.entry(target.address, Access::Write)?.frame;
                let source_frame = self.entry(source.address, Access::Read)?.frame;
                let first = source.address.page_offset() + target.position;
                self.frames.before_change(target_frame);
                self.frames.storage.copy(
                    source_frame,
                    first..first + target.size,
                    target_frame,
                    target.in_page().start,
                );
            }
        }
        Ok(())
    }
}
