//! Go's own function table, `.gopclntab`, which survives stripping. This is the layout since Go 1.18, as
//! `pcHeader` and `_func` in Go's runtime declare it. `Object` and the unwinder consult it.

use super::elf::until_nul;
use super::{ElfFile, SourceLine};

// The table starts with one of these magic numbers.
const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;

// These are the offsets of the 64-bit fields of `pcHeader`.
const HEADER_FUNCTION_COUNT: usize = 8;
const HEADER_TEXT_START: usize = 24;
const HEADER_NAMES: usize = 32;
const HEADER_UNIT_FILES: usize = 40;
const HEADER_FILE_NAMES: usize = 48;
const HEADER_RUNS: usize = 56;
const HEADER_FUNCTIONS: usize = 64;

// These are the offsets in an entry of the index.
const INDEX_START: usize = 0;
const INDEX_RECORD: usize = 4;

// These are the offsets in a function's record.
const NAME: usize = 4;
const FRAME_SIZES: usize = 16;
const FILES: usize = 20;
const LINES: usize = 24;
const UNIT: usize = 32;
const FLAGS_IN_GO_1_18: usize = 37;
const FLAGS_IN_GO_1_20: usize = 41;

/// The function is the first of its stack.
const FLAG_TOP_FRAME: u8 = 1;
/// The function changes stacks.
const FLAG_SP_WRITE: u8 = 2;

/// What lies above the stack pointer in a Go function.
pub enum GoFrame {
    /// There is no caller that could be found.
    Outermost,
    /// The return address comes after this many bytes.
    Bytes(i32),
}

pub struct GoTables {
    text_start: u64,
    names: &'static [u8],
    /// For each compilation unit, offsets into `file_names`.
    unit_files: &'static [u8],
    file_names: &'static [u8],
    /// Values by address, run-length encoded.
    runs: &'static [u8],
    /// Each function's start and the offset of its record, and then the end of the last.
    index: &'static [[u8; 8]],
    records: &'static [u8],
    flags_offset: usize,
}

fn word(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}

impl GoTables {
    pub(super) fn find(elf: &ElfFile) -> Option<Self> {
        let table = [".gopclntab", ".data.rel.ro.gopclntab"]
            .map(|name| elf.section(name))
            .into_iter()
            .find(|table| !table.is_empty())?;
        let flags_offset = match word(table, 0)? as u32 {
            GO_1_18 => FLAGS_IN_GO_1_18,
            GO_1_20 => FLAGS_IN_GO_1_20,
            _ => return None,
        };
        let field = |offset: usize| Some(u64::from_le_bytes(*table.get(offset..)?.first_chunk()?));
        let part = |offset| table.get(field(offset)? as usize..);
        let text_start = match field(HEADER_TEXT_START) {
            // A position-independent program leaves the field to a relocation.
            Some(0) | None => elf.section_address(".text")?,
            Some(start) => start,
        };
        let records = part(HEADER_FUNCTIONS)?;
        let (index, _) = records.as_chunks();
        Some(Self {
            text_start,
            names: part(HEADER_NAMES)?,
            unit_files: part(HEADER_UNIT_FILES)?,
            file_names: part(HEADER_FILE_NAMES)?,
            runs: part(HEADER_RUNS)?,
            index: index.get(..=field(HEADER_FUNCTION_COUNT)? as usize)?,
            records,
            flags_offset,
        })
    }

    /// The record of the function that holds `address`, and how far into the function that is.
    fn record_at(&self, address: u64) -> Option<(&'static [u8], usize)> {
        let offset = address.checked_sub(self.text_start)? as usize;
        let next = self.index.partition_point(|entry| word(entry, INDEX_START) <= Some(offset));
        if next == 0 || next == self.index.len() {
            return None;
        }
        let entry = &self.index[next - 1];
        let record = self.records.get(word(entry, INDEX_RECORD)?..)?;
        Some((record, offset - word(entry, INDEX_START)?))
    }

    /// Decodes one of a function's tables: pairs of a zigzag change in the value, and the bytes it holds for.
    fn value(&self, address: u64, table: usize) -> Option<i32> {
        let (record, wanted) = self.record_at(address)?;
        let start = word(record, table).filter(|&start| start != 0)?;
        let mut bytes = gimli::EndianSlice::new(self.runs.get(start..)?, gimli::LittleEndian);
        let mut next_number = || gimli::leb128::read::unsigned(&mut bytes).ok().map(|number| number as u32);
        let mut value = -1_i32;
        let mut end = 0;
        while end <= wanted {
            let change = next_number()?;
            // A change of zero ends the table, except at its start.
            if change == 0 && end != 0 {
                return None;
            }
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end += next_number()? as usize;
        }
        Some(value)
    }

    pub(super) fn function_at(&self, address: u64) -> Option<&'static [u8]> {
        let (record, _) = self.record_at(address)?;
        self.names.get(word(record, NAME)?..).map(until_nul)
    }

    pub(super) fn line_at(&self, address: u64) -> Option<SourceLine> {
        let (record, _) = self.record_at(address)?;
        let file_number = word(record, UNIT)? + usize::try_from(self.value(address, FILES)?).ok()?;
        let name_offset = word(self.unit_files, file_number * size_of::<u32>())?;
        let path = String::from_utf8_lossy(until_nul(self.file_names.get(name_offset..)?));
        let (directory, file) = path.rsplit_once('/').unwrap_or(("", &path));
        Some(SourceLine {
            file: file.to_owned(),
            directory: directory.to_owned(),
            line: self.value(address, LINES)?.try_into().ok()?,
        })
    }

    /// The first line of the function that holds `address`.
    pub(super) fn opening_line(&self, address: u64) -> Option<SourceLine> {
        let (_, offset) = self.record_at(address)?;
        self.line_at(address - offset as u64)
    }

    /// Returns `None` outside Go's functions.
    pub fn frame_at(&self, address: u64) -> Option<GoFrame> {
        let (record, _) = self.record_at(address)?;
        if record.get(self.flags_offset)? & (FLAG_TOP_FRAME | FLAG_SP_WRITE) != 0 {
            return Some(GoFrame::Outermost);
        }
        Some(self.value(address, FRAME_SIZES).map_or(GoFrame::Outermost, GoFrame::Bytes))
    }
}
