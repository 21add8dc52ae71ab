//! Source lines and inlined calls from DWARF 2 to 5. A unit is read when an address in it is first wanted.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::{Path, PathBuf};

use gimli::{AttributeValue, DebugInfoOffset, Unit, UnitHeader, UnitOffset, constants as dw};

use super::{Elf, RangeIndex, Reader};

#[derive(Clone)]
pub struct SourceLine {
    /// As the line table has it, without the directory entry.
    pub file: String,
    pub directory: String,
    pub line: u64,
}

impl SourceLine {
    /// Whether it lies in a system header, in Rust's library or a crate's, or in Go's.
    pub fn is_in_library(&self) -> bool {
        let path = self.path();
        ["/usr/include/", "/usr/lib/", "/usr/local/go/", "/usr/share/go", "/rustc/", "/rust/deps/"]
            .iter()
            .any(|start| path.starts_with(start))
            || ["/include/c++/", "/lib/rustlib/", "/registry/src/"].iter().any(|part| path.contains(part))
    }

    pub fn path(&self) -> String {
        Path::new(&self.directory).join(&self.file).display().to_string()
    }
}

pub struct InlinedCall {
    pub function: Option<String>,
    pub called_from: Option<SourceLine>,
}

/// A file's number in a unit's line table, and a line.
type Position = (u64, u64);

struct LazyUnit {
    header: UnitHeader<Reader>,
    unit: OnceCell<Option<Unit<Reader>>>,
    lines: OnceCell<RangeIndex<Position>>,
    inlined: OnceCell<RangeIndex<UnitOffset>>,
}

pub struct Dwarf {
    sections: gimli::Dwarf<Reader>,
    /// In the order of their offsets.
    units: Vec<LazyUnit>,
    by_address: OnceCell<RangeIndex<usize>>,
    supplement: Option<Box<Dwarf>>,
}

/// Collects from one of gimli's fallible iterators, up to the end or to the first damage.
fn until_error<T>(mut next: impl FnMut() -> gimli::Result<Option<T>>) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || next().ok().flatten())
}

fn text(string: Reader) -> String {
    string.to_string_lossy().into_owned()
}

impl Dwarf {
    pub fn new(elf: &Elf, supplement: Option<&Elf>) -> Self {
        use gimli::SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
        let load = |elf: &Elf, id: gimli::SectionId| {
            // Large, and nothing here reads them.
            let is_unused =
                matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes);
            Ok::<_, std::convert::Infallible>(if is_unused {
                Reader::default()
            } else {
                elf.reader(id.name())
            })
        };
        let Ok(mut sections) = gimli::Dwarf::load(|id| load(elf, id));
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

    fn unit(&self, index: usize) -> Option<&Unit<Reader>> {
        self.units[index].unit.get_or_init(|| self.sections.unit(self.units[index].header).ok()).as_ref()
    }

    fn unit_holding(&self, offset: DebugInfoOffset) -> Option<usize> {
        self.units.partition_point(|unit| unit.header.offset().0 <= offset.0).checked_sub(1)
    }

    /// From `.debug_aranges`, and from the units themselves where that leaves them out.
    fn index_units(&self) -> RangeIndex<usize> {
        let (mut ranges, mut is_listed) = (Vec::new(), vec![false; self.units.len()]);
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

    fn units_at(&self, address: u64) -> impl Iterator<Item = (&LazyUnit, &Unit<Reader>)> {
        let found = self.by_address.get_or_init(|| self.index_units()).containing(address);
        found.filter_map(|(_, &index)| Some((&self.units[index], self.unit(index)?)))
    }

    pub fn line_at(&self, address: u64) -> Option<SourceLine> {
        self.units_at(address).find_map(|(lazy, unit)| {
            let (_, &position) =
                lazy.lines.get_or_init(|| RangeIndex::new(line_ranges(unit))).containing(address).next()?;
            self.source_line(unit, position)
        })
    }

    fn source_line(&self, unit: &Unit<Reader>, (file, line): Position) -> Option<SourceLine> {
        let header = unit.line_program.as_ref()?.header();
        let (file, string) =
            (header.file(file)?, |value| self.sections.attr_string(unit, value).ok().map(text));
        // Directory 0 is the compilation directory itself.
        let own = file.directory(header).filter(|_| file.directory_index() != 0).and_then(string);
        let parts = [unit.comp_dir.map(text), own].into_iter().flatten();
        let directory = parts.collect::<PathBuf>().display().to_string();
        Some(SourceLine { file: string(file.path_name())?, directory, line })
    }

    /// The inlined calls that `address` lies in, innermost first.
    pub fn inlined_at(&self, address: u64) -> Vec<InlinedCall> {
        let Some((lazy, unit)) = self.units_at(address).next() else { return Vec::new() };
        let index = lazy.inlined.get_or_init(|| RangeIndex::new(self.inlined_ranges(unit)));
        let mut offsets: Vec<UnitOffset> = index.containing(address).map(|(_, &offset)| offset).collect();
        // A nested entry comes after the one that holds it.
        offsets.sort_unstable_by(|first, second| second.cmp(first));
        let call = |offset| {
            let entry = unit.entry(offset).ok()?;
            let number = |name| entry.attr(name)?.udata_value();
            let position = number(dw::DW_AT_call_file).zip(number(dw::DW_AT_call_line));
            let called_from = position.and_then(|position| self.source_line(unit, position));
            Some(InlinedCall { function: self.name_of(unit, offset, 8), called_from })
        };
        offsets.into_iter().filter_map(call).collect()
    }

    fn inlined_ranges(&self, unit: &Unit<Reader>) -> Vec<(Range<u64>, UnitOffset)> {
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
    fn name_of(&self, unit: &Unit<Reader>, offset: UnitOffset, hops: u32) -> Option<String> {
        let (entry, hops) = (unit.entry(offset).ok()?, hops.checked_sub(1)?);
        if let Some(name) = entry.attr_value(dw::DW_AT_name) {
            return self.sections.attr_string(unit, name).ok().map(text);
        }
        let (dwarf, offset) = match entry
            .attr_value(dw::DW_AT_abstract_origin)
            .or(entry.attr_value(dw::DW_AT_specification))?
        {
            AttributeValue::UnitRef(offset) => return self.name_of(unit, offset, hops),
            AttributeValue::DebugInfoRef(offset) => (self, offset),
            AttributeValue::DebugInfoRefSup(offset) => (self.supplement.as_deref()?, offset),
            _ => return None,
        };
        let unit = dwarf.unit(dwarf.unit_holding(offset)?)?;
        dwarf.name_of(unit, offset.to_unit_offset(&unit.header)?, hops)
    }
}

fn line_ranges(unit: &Unit<Reader>) -> Vec<(Range<u64>, Position)> {
    let mut ranges = Vec::new();
    let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else { return ranges };
    let (mut open, mut is_discarded): (Option<(u64, Position)>, bool) = (None, false);
    while let Ok(Some((_, row))) = rows.next_row() {
        match open {
            Some((start, position)) if !is_discarded => ranges.push((start..row.address(), position)),
            Some(_) => {}
            None => is_discarded = row.address() == 0,
        }
        let position = (row.file_index(), row.line().map_or(0, u64::from));
        open = (!row.end_sequence()).then_some((row.address(), position));
    }
    ranges
}
