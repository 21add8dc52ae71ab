//! Go's own function table, `.gopclntab`, which survives stripping. This is the layout since Go 1.18, as
//! `pcHeader` and `_func` in Go's runtime declare it.

use super::elf::until_nul;
use super::{Elf, SourceLine};

const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;

/// Offsets in a function's record.
const NAME: usize = 4;
const FRAME_SIZES: usize = 16;
const FILES: usize = 20;
const LINES: usize = 24;
const UNIT: usize = 32;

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
    pub(super) fn find(elf: &Elf) -> Option<Self> {
        let table = [".gopclntab", ".data.rel.ro.gopclntab"]
            .map(|name| elf.section(name))
            .into_iter()
            .find(|table| !table.is_empty())?;
        let flags_offset = match word(table, 0)? as u32 {
            GO_1_18 => 37,
            GO_1_20 => 41,
            _ => return None,
        };
        let field = |number: usize| Some(u64::from_le_bytes(*table.get(8 + 8 * number..)?.first_chunk()?));
        let part = |number| table.get(field(number)? as usize..);
        Some(Self {
            // A position-independent program leaves it to a relocation.
            text_start: field(2).filter(|&start| start != 0).or(elf.section_address(".text"))?,
            names: part(3)?,
            unit_files: part(4)?,
            file_names: part(5)?,
            runs: part(6)?,
            index: part(7)?.as_chunks().0.get(..=field(0)? as usize)?,
            records: part(7)?,
            flags_offset,
        })
    }

    /// The record of the function that holds `address`, and how far into it that is.
    fn function(&self, address: u64) -> Option<(&'static [u8], usize)> {
        let offset = address.checked_sub(self.text_start)? as usize;
        let next = self.index.partition_point(|entry| word(entry, 0) <= Some(offset));
        let entry = self.index.get(next.checked_sub(1)?).filter(|_| next < self.index.len())?;
        Some((self.records.get(word(entry, 4)?..)?, offset - word(entry, 0)?))
    }

    /// Decodes one of a function's tables: pairs of a zigzag change in the value, and the bytes it holds for.
    fn value(&self, address: u64, table: usize) -> Option<i32> {
        let (record, wanted) = self.function(address)?;
        let mut bytes = gimli::EndianSlice::new(
            self.runs.get(word(record, table).filter(|&at| at != 0)?..)?,
            gimli::LittleEndian,
        );
        let (mut value, mut end) = (-1_i32, 0_usize);
        while end <= wanted {
            let mut number = || gimli::leb128::read::unsigned(&mut bytes).ok().map(|number| number as u32);
            let change = number().filter(|&change| change != 0 || end == 0)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end += number()? as usize;
        }
        Some(value)
    }

    pub(super) fn function_at(&self, address: u64) -> Option<&'static [u8]> {
        self.names.get(word(self.function(address)?.0, NAME)?..).map(until_nul)
    }

    pub(super) fn line_at(&self, address: u64) -> Option<SourceLine> {
        let file =
            word(self.function(address)?.0, UNIT)? + usize::try_from(self.value(address, FILES)?).ok()?;
        let path =
            String::from_utf8_lossy(until_nul(self.file_names.get(word(self.unit_files, 4 * file)?..)?));
        let (directory, file) = path.rsplit_once('/').unwrap_or(("", &path));
        Some(SourceLine {
            file: file.to_owned(),
            directory: directory.to_owned(),
            line: self.value(address, LINES)?.try_into().ok()?,
        })
    }

    /// The bytes between the stack pointer and the return address, or `Some(None)` if there is no caller.
    pub fn frame_at(&self, address: u64) -> Option<Option<i32>> {
        // The function is the first of its stack, or changes stacks.
        const TOP_FRAME_OR_WRITES_SP: u8 = 3;
        let flags = self.function(address)?.0.get(self.flags_offset)?;
        Some(self.value(address, FRAME_SIZES).filter(|_| flags & TOP_FRAME_OR_WRITES_SP == 0))
    }
}
