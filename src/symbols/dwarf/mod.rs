//! Source lines, functions, inlined calls, variables and types from DWARF 2 to 5.
//!
//! `Object` asks by address, and a unit is read when an address in it is first wanted.

mod concrete;
mod entry;
mod globals;
mod go;
mod inlined;
mod lines;
mod locals;
mod locations;
mod names;
mod scopes;
mod split;
mod type_names;
mod types;
mod unit;

use std::cell::OnceCell;
use std::rc::Rc;

use gimli::{DebugInfoOffset, DebugTypeSignature, SectionId, UnitHeader, UnitOffset, UnitType};
use rustc_hash::FxHashMap;

use super::{ElfFile, RangeIndex, SectionReader, SourceLine};
use entry::DebugEntry;
pub(super) use globals::VariableInfo;
pub use go::{GoDebugInfo, GoLocal};
pub use locals::LocalVariable;
pub use locations::{FrameValues, VariableValue};
pub(super) use split::SplitFiles;
pub use type_names::tidy;
pub use types::{Member, Record, TypeId, TypeKind, Types};
use unit::DwarfUnit;

type DwarfSections = gimli::Dwarf<SectionReader>;

/// What the debug information says of a function, wherever its code lies.
#[derive(Clone, Default)]
pub struct DeclaredFunction {
    /// The bare name, which is what Massif shows for an inlined function.
    pub name: Option<Rc<str>>,
    /// The name with its path, as its symbol would read. A C function has none.
    pub whole_name: Option<Rc<str>>,
    /// The whole path of the file that defines it.
    pub file: Option<Rc<str>>,
}

pub struct InlinedCall {
    pub function: DeclaredFunction,
    pub called_from: Option<SourceLine>,
}

/// The functions that an address lies in.
#[derive(Default)]
pub struct FunctionNest {
    /// The innermost comes first.
    pub inlined: Vec<InlinedCall>,
    pub real: DeclaredFunction,
}

struct LazyUnit {
    header: UnitHeader<SectionReader>,
    unit: OnceCell<Option<Box<DwarfUnit>>>,
}

pub struct Dwarf {
    sections: Rc<DwarfSections>,
    /// Those of `.debug_info` come first, in the order of their offsets, and then those of `.debug_types`.
    units: Vec<LazyUnit>,
    info_units: usize,
    /// The unit and the entry of each type that `-fdebug-types-section` has moved out.
    by_signature: FxHashMap<DebugTypeSignature, (usize, UnitOffset)>,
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

/// Reads each section by the name that it has in this file, except large ones that are of no use to us.
fn read_sections(elf: &ElfFile, name: impl Fn(SectionId) -> Option<&'static str>) -> DwarfSections {
    use SectionId::{DebugMacinfo, DebugMacro, DebugNames};
    let Ok(sections) = DwarfSections::load(|id| {
        let is_unused = matches!(id, DebugMacinfo | DebugMacro | DebugNames);
        let reader = match name(id) {
            Some(name) if !is_unused => elf.reader(name),
            _ => SectionReader::default(),
        };
        Ok::<_, std::convert::Infallible>(reader)
    });
    sections
}

impl Dwarf {
    /// It leaves out variables' locations and units of types, which are large and may have to be unpacked.
    pub fn new(elf: &ElfFile, supplement: Option<&ElfFile>) -> Self {
        let is_for_data =
            |id| matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists | SectionId::DebugTypes);
        Self::of(read_sections(elf, |id| (!is_for_data(id)).then(|| id.name())), supplement)
    }

    fn with_locations(elf: &ElfFile, supplement: Option<&ElfFile>) -> Self {
        Self::of(read_sections(elf, |id| Some(id.name())), supplement)
    }

    fn of(mut sections: DwarfSections, supplement: Option<&ElfFile>) -> Self {
        let supplement = supplement.map(|elf| Box::new(Self::new(elf, None)));
        if let Some(supplement) = &supplement {
            sections
                .set_sup(DwarfSections { debug_str: supplement.sections.debug_str, ..Default::default() });
        }
        let mut headers = sections.units();
        let mut all = Vec::from_iter(until_error(|| headers.next()));
        let info_units = all.len();
        let mut type_headers = sections.type_units();
        all.extend(until_error(|| type_headers.next()));
        let mut by_signature = FxHashMap::default();
        for (index, header) in all.iter().enumerate() {
            if let UnitType::Type { type_signature, type_offset } = header.type_() {
                by_signature.insert(type_signature, (index, type_offset));
            }
        }
        let units = all.into_iter().map(|header| LazyUnit { header, unit: OnceCell::new() }).collect();
        Self {
            units,
            info_units,
            by_signature,
            sections: Rc::new(sections),
            by_address: OnceCell::new(),
            supplement,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.units.is_empty()
    }

    fn unit(&self, index: usize) -> Option<&DwarfUnit> {
        let lazy = &self.units[index];
        let unit = lazy.unit.get_or_init(|| {
            let unit = self.sections.unit(lazy.header).ok()?;
            Some(Box::new(DwarfUnit::new(self.sections.clone(), unit)))
        });
        unit.as_deref()
    }

    fn unit_holding(&self, offset: DebugInfoOffset) -> Option<usize> {
        self.units[..self.info_units]
            .partition_point(|unit| unit.header.offset().0 <= offset.0)
            .checked_sub(1)
    }

    /// Reads `.debug_aranges`, and the units themselves where that leaves them out.
    fn index_units(&self) -> RangeIndex<usize> {
        let mut ranges = Vec::new();
        let mut is_listed = vec![false; self.units.len()];
        // A unit of types has no code.
        self.by_signature.values().for_each(|&(index, _)| is_listed[index] = true);
        let mut headers = self.sections.debug_aranges.headers();
        for header in until_error(|| headers.next()) {
            let Some(index) = self.unit_holding(header.debug_info_offset()) else { continue };
            let mut entries = header.entries();
            for entry in until_error(|| entries.next()) {
                ranges.push((entry.range().begin..entry.range().end, index));
            }
            is_listed[index] = true;
        }
        for index in (0..self.units.len()).filter(|&index| !is_listed[index]) {
            if let Some(mut own) = self.unit(index).and_then(|unit| unit.raw().unit_ranges().ok()) {
                ranges.extend(until_error(|| own.next()).map(|range| (range.begin..range.end, index)));
            }
        }
        RangeIndex::new(ranges)
    }

    fn units_at(&self, address: u64) -> impl Iterator<Item = &DwarfUnit> {
        let indices = self.by_address.get_or_init(|| self.index_units()).containing(address);
        indices.filter_map(|&index| self.unit(index))
    }

    pub fn line_at(&self, address: u64) -> Option<SourceLine> {
        self.units_at(address).find_map(|unit| unit.line_at(address))
    }

    /// The line that opens the function at `entry`, even if its first instruction comes from an inlined one.
    pub fn opening_line(&self, entry: u64) -> Option<SourceLine> {
        self.units_at(entry).find_map(|unit| unit.first_line_at(entry))
    }

    pub(super) fn functions_at(&self, address: u64, split_files: &SplitFiles) -> Option<FunctionNest> {
        self.units_at(address).find_map(|unit| {
            let unit = unit.with_entries(split_files)?;
            let (real, inlined) = unit.scopes().functions_at(address)?;
            let inlined = inlined.into_iter().filter_map(|offset| DebugEntry::at(self, unit, offset));
            let inlined = inlined.map(|call| InlinedCall {
                function: names::describe(&call),
                called_from: call.source_line(gimli::DW_AT_call_file, gimli::DW_AT_call_line),
            });
            Some(FunctionNest {
                inlined: inlined.collect(),
                real: names::describe(&DebugEntry::at(self, unit, real)?),
            })
        })
    }
}
