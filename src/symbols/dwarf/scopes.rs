//! Indexes a unit's entries in one pass: which functions cover each address, and what encloses each entry.
//!
//! DWARF has no links from an entry to its parent, which `names` needs for a function's path.

use std::cmp::Reverse;
use std::ops::Range;

use gimli::{Abbreviation, DwAt, DwTag, UnitOffset, UnitRef};

use super::until_error;
use crate::symbols::{RangeIndex, SectionReader};

#[derive(Clone, Copy)]
struct InlinedEntry {
    offset: UnitOffset,
    /// The real function that it lies in.
    function: UnitOffset,
}

pub(super) struct Scopes {
    functions: RangeIndex<UnitOffset>,
    inlined: RangeIndex<InlinedEntry>,
    /// Namespaces, types and functions, by the offsets of the entries within them.
    enclosing: RangeIndex<UnitOffset>,
    /// Types with no name, such as lambdas, each after the scope that it lies in.
    unnamed_types: Vec<(Option<UnitOffset>, UnitOffset)>,
}

/// A scope whose end the pass has not yet reached.
struct OpenScope {
    offset: UnitOffset,
    depth: isize,
    /// The innermost function among it and the scopes around it.
    function: Option<UnitOffset>,
}

pub(super) fn is_composite_type(tag: DwTag) -> bool {
    use gimli::{DW_TAG_class_type, DW_TAG_enumeration_type, DW_TAG_structure_type, DW_TAG_union_type};
    [DW_TAG_structure_type, DW_TAG_class_type, DW_TAG_union_type, DW_TAG_enumeration_type].contains(&tag)
}

fn has(abbreviation: &Abbreviation, name: DwAt) -> bool {
    abbreviation.attributes().iter().any(|attribute| attribute.name() == name)
}

/// The addresses that an entry covers.
fn code_of(unit: UnitRef<SectionReader>, abbreviation: &Abbreviation, offset: UnitOffset) -> Vec<Range<u64>> {
    // Most entries are declarations, which need not be parsed.
    if !has(abbreviation, gimli::DW_AT_low_pc) && !has(abbreviation, gimli::DW_AT_ranges) {
        return Vec::new();
    }
    let Ok(mut ranges) = unit.entry(offset).and_then(|entry| unit.die_ranges(&entry)) else {
        return Vec::new();
    };
    until_error(|| ranges.next()).map(|range| range.begin..range.end).collect()
}

impl Scopes {
    pub fn read(unit: UnitRef<SectionReader>) -> Self {
        let mut scan = ScopeScan::default();
        // What comes before any damage is still of use.
        let _ = scan.read(unit);
        Self {
            functions: RangeIndex::new(scan.functions),
            inlined: RangeIndex::new(scan.inlined),
            enclosing: RangeIndex::new(scan.enclosing),
            unnamed_types: scan.unnamed_types,
        }
    }

    /// The real function at `address`, and the calls inlined there from the innermost outwards.
    pub fn functions_at(&self, address: u64) -> Option<(UnitOffset, Vec<UnitOffset>)> {
        let &function = self.functions.containing(address).next()?;
        // A function that the linker discarded starts at zero, so its calls seem to lie in other functions.
        let calls = self.inlined.containing(address).filter(|call| call.function == function);
        let mut inlined: Vec<UnitOffset> = calls.map(|call| call.offset).collect();
        // A nested entry comes after the one that holds it.
        inlined.sort_unstable_by_key(|&offset| Reverse(offset));
        inlined.dedup();
        Some((function, inlined))
    }

    /// The namespace, type or function that an entry lies in.
    pub fn around(&self, entry: UnitOffset) -> Option<UnitOffset> {
        self.enclosing.containing(entry.0 as u64).next().copied()
    }

    pub fn unnamed_types_in(&self, scope: Option<UnitOffset>) -> impl Iterator<Item = UnitOffset> {
        self.unnamed_types.iter().filter(move |(around, _)| *around == scope).map(|&(_, offset)| offset)
    }
}

#[derive(Default)]
struct ScopeScan {
    open: Vec<OpenScope>,
    functions: Vec<(Range<u64>, UnitOffset)>,
    inlined: Vec<(Range<u64>, InlinedEntry)>,
    enclosing: Vec<(Range<u64>, UnitOffset)>,
    unnamed_types: Vec<(Option<UnitOffset>, UnitOffset)>,
}

impl ScopeScan {
    fn read(&mut self, unit: UnitRef<SectionReader>) -> gimli::Result<()> {
        let mut entries = unit.entries_raw(None)?;
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let depth = entries.next_depth();
            match entries.read_abbreviation()? {
                Some(abbreviation) => {
                    self.note(unit, abbreviation, offset, depth);
                    entries.skip_attributes(abbreviation.attributes())?;
                }
                // A null entry ends the children of the entry one level up.
                None => {
                    if let Some(scope) = self.open.pop_if(|scope| scope.depth == depth - 1) {
                        self.enclosing.push((scope.offset.0 as u64 + 1..offset.0 as u64, scope.offset));
                    }
                }
            }
        }
        Ok(())
    }

    fn note(
        &mut self,
        unit: UnitRef<SectionReader>,
        abbreviation: &Abbreviation,
        offset: UnitOffset,
        depth: isize,
    ) {
        let around = self.open.last();
        let mut function = around.and_then(|scope| scope.function);
        match abbreviation.tag() {
            gimli::DW_TAG_inlined_subroutine => {
                if let Some(function) = function {
                    let code = code_of(unit, abbreviation, offset);
                    self.inlined
                        .extend(code.into_iter().map(|range| (range, InlinedEntry { offset, function })));
                }
                return;
            }
            gimli::DW_TAG_subprogram => {
                function = Some(offset);
                self.functions
                    .extend(code_of(unit, abbreviation, offset).into_iter().map(|range| (range, offset)));
            }
            gimli::DW_TAG_namespace => {}
            tag if is_composite_type(tag) => {
                if !has(abbreviation, gimli::DW_AT_name) {
                    self.unnamed_types.push((around.map(|scope| scope.offset), offset));
                }
            }
            _ => return,
        }
        if abbreviation.has_children() {
            self.open.push(OpenScope { offset, depth, function });
        }
    }
}
