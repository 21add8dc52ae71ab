//! Searches all of an object's debug information for the places where certain functions were inlined.
//!
//! `--scope` asks, since such a function has no symbol by which to see that it runs.

use gimli::{AttributeValue, UnitOffset};
use rustc_hash::FxHashMap;

use super::entry::DebugEntry;
use super::unit::DwarfUnit;
use super::{Dwarf, SplitFiles, names};

/// Where an entry's code starts, unless it has none or the linker has discarded it.
fn first_address(unit: &DwarfUnit, offset: UnitOffset) -> Option<u64> {
    let raw = unit.raw();
    let range = raw.die_ranges(&raw.entry(offset).ok()?).ok()?.next().ok()??;
    (range.begin != 0).then_some(range.begin)
}

impl Dwarf {
    /// Gives each inlined function's whole name and file to `choose`. For each call that it chooses, returns its answer and
    /// an address in the real function.
    pub(in crate::symbols) fn inlined_calls<T: Copy>(
        &self,
        split_files: &SplitFiles,
        choose: &mut dyn FnMut(&str, Option<&str>) -> Option<T>,
    ) -> Vec<(u64, T)> {
        let mut calls = Vec::new();
        for index in 0..self.units.len() {
            if let Some(unit) = self.unit(index).and_then(|unit| unit.with_entries(split_files)) {
                // What comes before any damage is still of use.
                let _ = self.search_unit(unit, choose, &mut calls);
            }
        }
        calls
    }

    fn search_unit<T: Copy>(
        &self,
        unit: &DwarfUnit,
        choose: &mut dyn FnMut(&str, Option<&str>) -> Option<T>,
        calls: &mut Vec<(u64, T)>,
    ) -> gimli::Result<()> {
        // An origin is an offset in this unit, in this file, or in its supplement.
        let mut answers: [FxHashMap<usize, Option<T>>; 3] = Default::default();
        // The functions around the current entry, each with its depth.
        let mut functions: Vec<(isize, UnitOffset)> = Vec::new();
        let mut entries = unit.raw().unit.entries_raw(None)?;
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let depth = entries.next_depth();
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            while functions.pop_if(|(outer_depth, _)| *outer_depth >= depth).is_some() {}
            if abbreviation.tag() == gimli::DW_TAG_subprogram {
                functions.push((depth, offset));
            }
            if abbreviation.tag() != gimli::DW_TAG_inlined_subroutine {
                entries.skip_attributes(abbreviation.attributes())?;
                continue;
            }
            for &specification in abbreviation.attributes() {
                let attribute = entries.read_attribute(specification)?;
                if attribute.name() != gimli::DW_AT_abstract_origin {
                    continue;
                }
                let known = match attribute.value() {
                    AttributeValue::UnitRef(origin) => answers[0].entry(origin.0),
                    AttributeValue::DebugInfoRef(origin) => answers[1].entry(origin.0),
                    AttributeValue::DebugInfoRefSup(origin) => answers[2].entry(origin.0),
                    _ => continue,
                };
                let answer = known.or_insert_with(|| {
                    let function = names::describe(&DebugEntry::at(self, unit, offset)?);
                    choose(&function.whole_name.or(function.name)?, function.file.as_deref())
                });
                if let Some(answer) = *answer
                    && let Some(&(_, function)) = functions.last()
                    && let Some(address) = first_address(unit, function)
                {
                    calls.push((address, answer));
                }
            }
        }
        Ok(())
    }
}
