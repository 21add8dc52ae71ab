//! Reads a Go program's memory without touching it.

use emumassif_syscalls::{Addr, Memory};
use rustc_hash::FxHashSet;

use crate::symbols::{ElfFile, Module};

/// A page that the guest has never touched is read from the program's file, or is zeros.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    pub memory: &'a Memory,
    pub module: Module,
    /// Asking the module for this costs a syscall.
    pub file: &'static ElfFile,
}

impl Image<'_> {
    /// They must lie within one page, as an aligned number does.
    #[inline]
    fn bytes<const COUNT: usize>(self, address: Addr) -> [u8; COUNT] {
        let from_file = || self.file.bytes_at(self.module.linked(address)).first_chunk().copied();
        self.memory.peek_in_page(address).or_else(from_file).unwrap_or([0; COUNT])
    }

    /// Whether an address lies in the program's own code or data.
    pub fn is_static(self, address: Addr) -> bool {
        self.file.extent().contains(&self.module.linked(address))
    }

    pub fn byte(self, address: Addr) -> u8 {
        u8::from_le_bytes(self.bytes(address))
    }

    pub fn half_word(self, address: Addr) -> u32 {
        u32::from_le_bytes(self.bytes(address))
    }

    pub fn word(self, address: Addr) -> u64 {
        u64::from_le_bytes(self.bytes(address))
    }

    pub fn pointer(self, address: Addr) -> Addr {
        Addr(self.word(address))
    }

    pub fn bit(self, bits: Addr, index: u64) -> bool {
        let width = u64::from(u8::BITS);
        self.byte(bits + index / width) >> (index % width) & 1 == 1
    }

    /// The records of a linked list. It ends if it comes back to one, as a damaged list may.
    pub fn list(self, first: Addr, link: u64) -> impl Iterator<Item = Addr> {
        let mut seen = FxHashSet::default();
        std::iter::successors(Some(first), move |&record| Some(self.pointer(record + link)))
            .take_while(move |&record| !record.is_null() && seen.insert(record))
    }
}
