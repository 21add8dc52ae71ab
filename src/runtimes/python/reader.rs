//! Reads the interpreter's memory without touching it. Whatever cannot be read is `None`.

use emumassif_syscalls::{Addr, Memory, PAGE_SIZE};

use super::build::Build;
use super::layout::{
    BYTES_DATA, OBJECT_LENGTH, OBJECT_TYPE, STRING_IS_ASCII, STRING_IS_COMPACT, STRING_STATE,
    STRING_WIDTH_MASK, TYPE_BASIC_SIZE,
};
use crate::heap::graph::WORD_BYTES;

/// A longer name or path is cut to this many characters.
const LONGEST_STRING: u64 = 4096;
const LONGEST_BYTES: u64 = 1 << 26;

pub struct Reader<'a> {
    memory: &'a Memory,
    build: &'a Build,
    /// The pages that were read last, the latest first. A walk goes to and fro between a thread's frames and its stack.
    pages: [(Addr, &'a [u8]); 2],
}

impl<'a> Reader<'a> {
    pub fn new(memory: &'a Memory, build: &'a Build) -> Self {
        Self { memory, build, pages: [(Addr::NULL, &[]); 2] }
    }

    pub fn has_interpreter(&mut self) -> bool {
        self.link(self.build.runtime + self.build.layout.runtime_interpreters).is_some()
    }

    /// This stays true after the interpreter has gone, until another starts.
    pub fn has_begun_shutdown(&mut self) -> bool {
        self.link(self.build.runtime + self.build.layout.runtime_finalizing).is_some()
    }

    /// Some bytes from `address` on, which are at least those in its page.
    #[inline]
    fn onwards(&mut self, address: Addr) -> Option<&'a [u8]> {
        let page = address.page_start();
        if page != self.pages[0].0 {
            if page != self.pages[1].0 {
                let Some(bytes) = self.memory.peek_page(address) else { return self.in_file(address) };
                self.pages[1] = (page, bytes);
            }
            self.pages.swap(0, 1);
        }
        self.pages[0].1.get(address.page_offset()..)
    }

    /// The interpreter has static objects, whose pages the process need not have touched.
    #[cold]
    fn in_file(&self, address: Addr) -> Option<&'a [u8]> {
        let module = self.build.module;
        let bytes = module.object.elf()?.bytes_at(module.linked(address));
        let in_page = (PAGE_SIZE as usize - address.page_offset()).min(bytes.len());
        (in_page > 0).then(|| &bytes[..in_page])
    }

    /// Fields are aligned, so none crosses a page.
    #[inline]
    fn field<const SIZE: usize>(&mut self, address: Addr) -> Option<[u8; SIZE]> {
        self.onwards(address)?.first_chunk().copied()
    }

    #[inline]
    pub fn pointer(&mut self, address: Addr) -> Option<Addr> {
        self.field(address).map(u64::from_le_bytes).map(Addr)
    }

    /// A pointer in a list, which is `None` at the list's end too.
    #[inline]
    pub fn link(&mut self, address: Addr) -> Option<Addr> {
        self.pointer(address).filter(|pointer| !pointer.is_null())
    }

    #[inline]
    pub fn integer(&mut self, address: Addr) -> Option<i32> {
        self.field(address).map(i32::from_le_bytes)
    }

    #[inline]
    pub fn byte(&mut self, address: Addr) -> Option<u8> {
        self.field(address).map(u8::from_le_bytes)
    }

    fn run_of_bytes(&mut self, start: Addr, length: u64) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        while (bytes.len() as u64) < length {
            let piece = self.onwards(start + bytes.len() as u64)?;
            bytes.extend_from_slice(&piece[..piece.len().min(length as usize - bytes.len())]);
        }
        Some(bytes)
    }

    /// Returns `None` if it has more than `most`.
    pub fn items_of_tuple(&mut self, tuple: Addr, most: u64) -> Option<Vec<Addr>> {
        let length = self.pointer(tuple + OBJECT_LENGTH).filter(|length| length.0 <= most)?.0;
        // The items follow the type's fixed part, which has grown over the versions.
        let class = self.link(tuple + OBJECT_TYPE)?;
        let first = tuple + self.pointer(class + TYPE_BASIC_SIZE)?.0;
        (0..length).map(|index| self.pointer(first + index * WORD_BYTES)).collect()
    }

    pub fn c_string(&mut self, start: Addr) -> Option<String> {
        let bytes = (0..LONGEST_STRING).map(|index| self.byte(start + index));
        let bytes: Option<Vec<u8>> = bytes.take_while(|&byte| byte != Some(0)).collect();
        Some(String::from_utf8_lossy(&bytes?).into_owned())
    }

    /// The contents of a `bytes` object.
    pub fn bytes(&mut self, object: Addr) -> Option<Vec<u8>> {
        let length = self.pointer(object + OBJECT_LENGTH)?.0;
        if length > LONGEST_BYTES {
            return None;
        }
        self.run_of_bytes(object + BYTES_DATA, length)
    }

    /// The contents of a `str` object, whose characters are 1, 2 or 4 bytes wide.
    pub fn string(&mut self, object: Addr) -> Option<String> {
        let layout = &self.build.layout;
        let length = self.pointer(object + OBJECT_LENGTH)?.0.min(LONGEST_STRING);
        let state = self.integer(object + STRING_STATE)? as u32;
        let width = (state & STRING_WIDTH_MASK) >> STRING_WIDTH_MASK.trailing_zeros();
        if !matches!(width, 1 | 2 | 4) {
            return None;
        }
        let start = if state & STRING_IS_COMPACT == 0 {
            self.pointer(object + layout.compact_string_size)?
        } else if state & STRING_IS_ASCII == 0 {
            object + layout.compact_string_size
        } else {
            object + layout.ascii_string_size
        };
        let bytes = self.run_of_bytes(start, length * u64::from(width))?;
        Some(bytes.chunks(width as usize).map(character).collect())
    }
}

fn character(little_endian: &[u8]) -> char {
    let number = little_endian.iter().rfold(0, |number, &byte| number << u8::BITS | u32::from(byte));
    char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
}
