//! Source lines and inlined calls from DWARF 2 to 5.
//!
//! `Object` asks by address, and a unit is read when an address in it is first wanted.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::PathBuf;

use gimli::{AttributeValue, DebugInfoOffset, Unit, UnitHeader, UnitOffset, constants as dw};

use super::{ElfFile, RangeIndex, SectionReader, SourceLine};

/// A limit on chains of references between entries, which a damaged file may make circular.
const MOST_HOPS: u32 = 8;

pub struct InlinedCall {
    pub function: Option<String>,
    pub called_from: Option<SourceLine>,
}

#[derive(Clone, Copy)]
struct NumberedLine {
    /// The file's number in its unit's line table.
    file: u64,
    line: u64,
}

struct LazyUnit {
    header: UnitHeader<SectionReader>,
    unit: OnceCell<Option<Unit<SectionReader>>>,
    lines: OnceCell<RangeIndex<NumberedLine>>,
    inlined: OnceCell<RangeIndex<UnitOffset>>,
}

pub struct Dwarf {
    sections: gimli::Dwarf<SectionReader>,
    /// These are in the order of their offsets.
    units: Vec<LazyUnit>,
    by_address: OnceCell<RangeIndex<usize>>,
    supplement: Option<Box<Dwarf>>,
}

/// Collects from one of gimli's fallible iterators, up to the end or to the first damage.
fn until_error<T>(mut next: impl FnMut() -> gimli::Result<Option<T>>) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || next().ok().flatten())
}

fn text(string: SectionReader) -> String {
    string.to_string_lossy().into_owned()
}

fn load_sections(elf: &ElfFile) -> gimli::Dwarf<SectionReader> {
    use gimli::SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
    let Ok(sections) = gimli::Dwarf::load(|id| {
        // These sections are large, and nothing here reads them.
        let is_unused =
            matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes);
        let reader = if is_unused { SectionReader::default() } else { elf.reader(id.name()) };
        Ok::<_, std::convert::Infallible>(reader)
    });
    sections
}

impl Dwarf {
    pub fn new(elf: &ElfFile, supplement: Option<&ElfFile>) -> Self {
        let mut sections = load_sections(elf);
        let supplement = supplement.map(|elf| Box::new(Self::new(elf, None)));
        if let Some(supplement) = &supplement {
            sections.set_sup(gimli::Dwarf { debug_str: supplement.sections.debug_str, ..Default::default() });
        }
        let mut headers = sections.units();
        let lazy = |header| LazyUnit {
            header,
            unit: OnceCell::new(),
            lines: OnceCell::new(),
            inlined: OnceCell::new(),
        };
        Self {
            units: until_error(|| headers.next()).map(lazy).collect(),
            sections,
            by_address: OnceCell::new(),
            supplement,
        }
    }

    fn unit(&self, index: usize) -> Option<&Unit<SectionReader>> {
        self.units[index].unit.get_or_init(|| self.sections.unit(self.units[index].header).ok()).as_ref()
    }

    fn unit_holding(&self, offset: DebugInfoOffset) -> Option<usize> {
        self.units.partition_point(|unit| unit.header.offset().0 <= offset.0).checked_sub(1)
    }

    /// Reads `.debug_aranges`, and the units themselves where that leaves them out.
    fn index_units(&self) -> RangeIndex<usize> {
        let mut ranges = Vec::new();
        let mut is_listed = vec![false; self.units.len()];
        let mut headers = self.sections.debug_aranges.headers();
        for header in until_error(|| headers.next()) {
            let Some(index) = self.unit_holding(header.debug_info_offset()) else { continue };
            let mut entries = header.entries();
            ranges.extend(
                until_error(|| entries.next()).map(|entry| (entry.range().begin..entry.range().end, index)),
            );
            is_listed[index] = true;
        }
        for index in (0..self.units.len()).filter(|&index| !is_listed[index]) {
            if let Some(mut own) = self.unit(index).and_then(|unit| self.sections.unit_ranges(unit).ok()) {
                ranges.extend(until_error(|| own.next()).map(|range| (range.begin..range.end, index)));
            }
        }
        RangeIndex::new(ranges)
    }

    fn units_at(&self, address: u64) -> impl Iterator<Item = (&LazyUnit, &Unit<SectionReader>)> {
        let found = self.by_address.get_or_init(|| self.index_units()).containing(address);
        found.filter_map(|&index| Some((&self.units[index], self.unit(index)?)))
    }

    pub fn line_at(&self, address: u64) -> Option<SourceLine> {
        self.units_at(address).find_map(|(lazy, unit)| {
            let lines = lazy.lines.get_or_init(|| RangeIndex::new(line_ranges(unit)));
            self.source_line(unit, *lines.containing(address).next()?)
        })
    }

    fn source_line(&self, unit: &Unit<SectionReader>, position: NumberedLine) -> Option<SourceLine> {
        let header = unit.line_program.as_ref()?.header();
        let file = header.file(position.file)?;
        let string = |value| self.sections.attr_string(unit, value).ok().map(text);
        let mut directory = PathBuf::from(unit.comp_dir.map(text).unwrap_or_default());
        // Directory 0 is the compilation directory itself.
        if file.directory_index() != 0 {
            directory.extend(file.directory(header).and_then(string));
        }
        let directory = directory.display().to_string();
        Some(SourceLine { file: string(file.path_name())?, directory, line: position.line })
    }

    /// The inlined calls that `address` lies in, innermost first.
    pub fn inlined_at(&self, address: u64) -> Vec<InlinedCall> {
        let Some((lazy, unit)) = self.units_at(address).next() else { return Vec::new() };
        let index = lazy.inlined.get_or_init(|| RangeIndex::new(self.inlined_ranges(unit)));
        let mut offsets: Vec<UnitOffset> = index.containing(address).copied().collect();
        // A nested entry comes after the one that holds it.
        offsets.sort_unstable_by(|first, second| second.cmp(first));
        offsets.into_iter().filter_map(|offset| self.inlined_call(unit, offset)).collect()
    }

    fn inlined_call(&self, unit: &Unit<SectionReader>, offset: UnitOffset) -> Option<InlinedCall> {
        let entry = unit.entry(offset).ok()?;
        let number = |name| entry.attr(name)?.udata_value();
        let called_from = match (number(dw::DW_AT_call_file), number(dw::DW_AT_call_line)) {
            (Some(file), Some(line)) => self.source_line(unit, NumberedLine { file, line }),
            _ => None,
        };
        Some(InlinedCall { function: self.name_of(unit, offset, MOST_HOPS), called_from })
    }

    fn inlined_ranges(&self, unit: &Unit<SectionReader>) -> Vec<(Range<u64>, UnitOffset)> {
        let mut ranges = Vec::new();
        let Ok(mut entries) = unit.entries_raw(None) else { return ranges };
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let Ok(abbreviation) = entries.read_abbreviation() else { break };
            let Some(abbreviation) = abbreviation else { continue };
            if abbreviation.tag() == dw::DW_TAG_inlined_subroutine
                && let Ok(mut own) =
                    unit.entry(offset).and_then(|entry| self.sections.die_ranges(unit, &entry))
            {
                ranges.extend(until_error(|| own.next()).map(|range| (range.begin..range.end, offset)));
            }
            if entries.skip_attributes(abbreviation.attributes()).is_err() {
                break;
            }
        }
        ranges
    }

    /// An entry's name, found through at most `hops` references to its origin or its declaration.
    fn name_of(&self, unit: &Unit<SectionReader>, offset: UnitOffset, hops: u32) -> Option<String> {
        let entry = unit.entry(offset).ok()?;
        let hops = hops.checked_sub(1)?;
        if let Some(name) = entry.attr_value(dw::DW_AT_name) {
            return self.sections.attr_string(unit, name).ok().map(text);
        }
        let origin = entry.attr_value(dw::DW_AT_abstract_origin);
        let (dwarf, offset) = match origin.or(entry.attr_value(dw::DW_AT_specification))? {
            AttributeValue::UnitRef(offset) => return self.name_of(unit, offset, hops),
            AttributeValue::DebugInfoRef(offset) => (self, offset),
            AttributeValue::DebugInfoRefSup(offset) => (self.supplement.as_deref()?, offset),
            _ => return None,
        };
        let unit = dwarf.unit(dwarf.unit_holding(offset)?)?;
        dwarf.name_of(unit, offset.to_unit_offset(&unit.header)?, hops)
    }
}

fn line_ranges(unit: &Unit<SectionReader>) -> Vec<(Range<u64>, NumberedLine)> {
    let mut ranges = Vec::new();
    let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else { return ranges };
    // A row holds from its address to that of the next row in its sequence.
    let mut previous: Option<(u64, NumberedLine)> = None;
    let mut is_discarded = false;
    while let Ok(Some((_, row))) = rows.next_row() {
        match previous {
            Some((start, position)) if !is_discarded => ranges.push((start..row.address(), position)),
            Some(_) => {}
            None => is_discarded = row.address() == 0,
        }
        let position = NumberedLine { file: row.file_index(), line: row.line().map_or(0, u64::from) };
        previous = if row.end_sequence() { None } else { Some((row.address(), position)) };
    }
    ranges
}
