//! Runs a unit's line program for `DwarfUnit`.

use std::ops::Range;

use gimli::Unit;

use crate::symbols::SectionReader;

#[derive(Clone, Copy)]
pub(super) struct NumberedLine {
    /// The file's number in its unit's line table.
    pub file: u64,
    pub line: u64,
}

/// Each row, with the addresses from its own to the next row's. Discarded code's rows are left out.
pub(super) fn rows(unit: &Unit<SectionReader>) -> Vec<(Range<u64>, NumberedLine)> {
    let mut ranges = Vec::new();
    let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else { return ranges };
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
