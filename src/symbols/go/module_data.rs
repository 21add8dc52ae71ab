//! Finds a Go object's `moduledata`, which says where its tables and its code are.
//!
//! Sections cannot tell us. The system's linker merges the tables' section into another, and puts C before Go's code.

use std::ops::Range;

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
/// No field that we read comes later.
const MOST_WORDS: usize = 96;

/// The first release of each arrangement of the fields that have moved, from the newest backwards.
const ARRANGEMENTS: [(u32, ModuleFields); 3] = [
    (27, ModuleFields { types: 37, types_end: 39, constants: 42, function_data: 43 }),
    (20, ModuleFields { types: 37, types_end: 38, constants: 39, function_data: 40 }),
    (0, ModuleFields { types: 35, types_end: 36, constants: 37, function_data: 38 }),
];

/// The names follow the header, which is smaller than this.
const LARGEST_HEADER: u64 = 256;

pub(super) struct ModuleData {
    pub format: &'static Format,
    /// The bytes from the tables' header onwards.
    pub tables: &'static [u8],
    pub text_start: u64,
    pub address: u64,
    pub words: Vec<u64>,
}

/// The indexes of `types`, `etypes`, `rodata` and `gofunc`.
#[derive(Clone, Copy)]
pub(super) struct ModuleFields {
    types: usize,
    types_end: usize,
    constants: usize,
    function_data: usize,
}

pub(super) struct ModuleParts {
    pub types: Range<u64>,
    /// The pointer masks of variables on the stack lie here.
    pub constants: &'static [u8],
    /// The lists of inlined calls and the stack maps lie here.
    pub function_data: &'static [u8],
}

impl ModuleFields {
    pub fn of(release: u32) -> Self {
        let [.., (_, oldest)] = ARRANGEMENTS;
        ARRANGEMENTS.iter().find(|&&(first, _)| release >= first).map_or(oldest, |&(_, fields)| fields)
    }

    pub fn declared(offset_of: impl Fn(&str, &str) -> Option<u64>) -> Option<Self> {
        let index = |field| Some(offset_of("runtime.moduledata", field)? as usize / size_of::<u64>());
        Some(Self {
            types: index("types")?,
            types_end: index("etypes")?,
            constants: index("rodata")?,
            function_data: index("gofunc")?,
        })
    }

    /// The arrangement in which all four are addresses after the code, and the types have some bytes. What the others
    /// would take for one of these is a length, or an address that comes too early.
    pub fn likeliest(words: &[u64]) -> Option<Self> {
        ARRANGEMENTS.into_iter().map(|(_, fields)| fields).find(|fields| {
            let indexes = [fields.types, fields.types_end, fields.constants, fields.function_data];
            indexes.iter().all(|&index| words.get(index) > words.get(TEXT))
                && words[fields.types] < words[fields.types_end]
                && words[fields.constants] <= words[fields.types]
        })
    }

    pub fn parts(self, words: &[u64], elf: &ElfFile) -> Option<ModuleParts> {
        Some(ModuleParts {
            types: *words.get(self.types)?..*words.get(self.types_end)?,
            constants: elf.bytes_at(*words.get(self.constants)?),
            function_data: elf.bytes_at(*words.get(self.function_data)?),
        })
    }
}

impl ModuleData {
    pub fn find(elf: &ElfFile) -> Option<Self> {
        SECTIONS.iter().find_map(|section| {
            let words = relocated_words(elf, section)?;
            let first = elf.section_address(section)?;
            (0..words.len()).find_map(|start| {
                Self::at(elf, first.wrapping_add((start * size_of::<u64>()) as u64), &words[start..])
            })
        })
    }

    fn at(elf: &ElfFile, address: u64, words: &[u64]) -> Option<Self> {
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
        let words = words[..words.len().min(MOST_WORDS)].to_vec();
        Some(Self { format, tables, text_start: *words.get(TEXT)?, address, words })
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
