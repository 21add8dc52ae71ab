//! Finds a Go object's `moduledata`, which says where its tables and its code are.
//!
//! Sections cannot tell us. The system's linker merges the tables' section into another, and puts C before Go's code.

use goblin::elf::reloc::R_X86_64_RELATIVE;

use super::{ElfFile, Format, GO_1_18, GO_1_20, HEADER_NAMES, long_word, word};

/// It has had a section of its own since Go 1.26.
const SECTIONS: [&str; 2] = [".go.module", ".noptrdata"];
/// The first is Go's own linker's.
const RELOCATIONS: [&str; 2] = [".rela", ".rela.dyn"];

// These are the indexes of fields among its 64-bit words.
const HEADER: usize = 0;
const NAMES: usize = 1;
const TEXT: usize = 22;

/// The names follow the header, which is smaller than this.
const LARGEST_HEADER: u64 = 256;

pub(super) struct ModuleData {
    pub format: &'static Format,
    /// The bytes from the tables' header onwards.
    pub tables: &'static [u8],
    pub text_start: u64,
    pub function_data: &'static [u8],
}

impl ModuleData {
    pub fn find(elf: &ElfFile) -> Option<Self> {
        SECTIONS.iter().find_map(|section| {
            let words = relocated_words(elf, section)?;
            (0..words.len()).find_map(|start| Self::at(elf, &words[start..]))
        })
    }

    fn at(elf: &ElfFile, words: &[u64]) -> Option<Self> {
        let header_size = words.get(NAMES)?.checked_sub(words[HEADER])?;
        if !(1..LARGEST_HEADER).contains(&header_size) {
            return None;
        }
        let tables = elf.bytes_at(words[HEADER]);
        if long_word(tables, HEADER_NAMES)? != header_size {
            return None;
        }
        let magic = word(tables, 0)? as u32;
        let format = [&GO_1_18, &GO_1_20].into_iter().find(|format| format.magic == magic)?;
        let function_data = elf.bytes_at(*words.get(format.function_data)?);
        Some(Self { format, tables, text_start: *words.get(TEXT)?, function_data })
    }
}

/// A section's words, with the addresses that a position-independent object leaves to its relocations.
fn relocated_words(elf: &ElfFile, section: &str) -> Option<Vec<u64>> {
    let start = elf.section_address(section)?;
    let mut words = words_of(elf.section(section));
    for name in RELOCATIONS {
        for &[place, kind, value] in words_of(elf.section(name)).as_chunks().0 {
            let index = place.wrapping_sub(start) as usize / size_of::<u64>();
            if let Some(word) = words.get_mut(index)
                && kind == u64::from(R_X86_64_RELATIVE)
            {
                *word = value;
            }
        }
    }
    Some(words)
}

fn words_of(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}
