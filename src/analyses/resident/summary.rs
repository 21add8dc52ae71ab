//! What the summaries say of resident memory: the sections of `--explain-resident`, and the notes that a run gets
//! without it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::advice::Advice;
use crate::naming::holder::call_chain;
use crate::profile::Measure;
use crate::profile::json::JsonProfile;
use crate::profile::resident::{Resident, ResidentMoment};
use crate::report::model::MomentChoice;
use crate::report::section::{RowLimit, Section, SectionView, share_row, share_rows};
use crate::report::with_commas;

/// Stacks, the data of libraries and an allocator's spare pages take up to about this much in any program.
const UNREMARKABLE: u64 = 1 << 20;
/// A part that is less than this share of resident memory is not worth tracing to its call stacks.
const NOTABLE_DIVISOR: u64 = 100;

const FIRST_WRITER_NOTE: &str = "Each page is charged to the code that first wrote to it, whose block may be \
     long gone; --explain-resident=yes shows what the pages hold instead";

pub fn sections(json: &JsonProfile, view: &SectionView) -> Vec<Section> {
    match &json.resident {
        Some(resident) => explained(resident, view),
        None if json.mode.measure == Measure::ResidentPages => {
            vec![Section::new(FIRST_WRITER_NOTE, Vec::new())]
        }
        None if json.mode.measure == Measure::Blocks && view.ends_a_run => {
            Vec::from_iter(note_on_unexplained_memory(json).map(|note| Section::new(note, Vec::new())))
        }
        None => Vec::new(),
    }
}

/// It speaks of the peak of touched memory, which only a run's own summary gives.
pub fn note_on_unexplained_memory(json: &JsonProfile) -> Option<String> {
    let touched = json.peak.touched_anonymous_bytes;
    let explained = json.peak.bytes + json.peak.extra_bytes;
    let percent = 100 * u128::from(explained) / u128::from(touched.max(1));
    let is_replaced = json.mode.replaces_allocator();
    if is_replaced && touched > 2 * explained + UNREMARKABLE {
        Some(format!(
            "The heap explains only {percent}% of the touched memory. The rest is stacks, static data, or memory that the \
             program manages itself: --pages-as-heap=resident shows it"
        ))
    } else if !is_replaced && touched > explained + explained / 2 + UNREMARKABLE {
        Some(format!(
            "The heap explains only {percent}% of the touched memory: --explain-resident=yes shows the rest"
        ))
    } else {
        None
    }
}

fn explained(resident: &Resident, view: &SectionView) -> Vec<Section> {
    let Resident { peak, at_exit, .. } = resident;
    let end_heading =
        format!("Resident memory {}: {} B", view.end_phrase(), with_commas(at_exit.parts.bytes));
    if view.moment == MomentChoice::End {
        return moment_sections(end_heading, at_exit, view);
    }
    let heading = format!(
        "Peak of resident memory: {} B, after {} instructions",
        with_commas(peak.parts.bytes),
        with_commas(peak.instructions)
    );
    let mut sections = moment_sections(heading, peak, view);
    // Memory that blocks filled at the peak, and that the allocator has kept since, shows only at the end.
    if avoidable_bytes(at_exit) > avoidable_bytes(peak).saturating_mul(2).saturating_add(UNREMARKABLE) {
        sections.extend(moment_sections(end_heading, at_exit, view));
    }
    sections
}

fn avoidable_bytes(moment: &ResidentMoment) -> u64 {
    let pinned = moment.pinned_by.iter().map(|pin| pin.pinned_bytes);
    let others = [moment.trimmable_bytes.unwrap_or(0), moment.arena_top_bytes];
    pinned.chain(others).fold(0, u64::saturating_add).max(moment.one_arena_saving_bytes)
}

fn moment_sections(heading: String, moment: &ResidentMoment, view: &SectionView) -> Vec<Section> {
    let parts = moment.parts;
    let rows = [
        (parts.block_bytes, "live blocks"),
        (parts.free_bytes, "free memory that the allocator keeps, and its overhead"),
        (parts.stack_bytes, "stacks"),
        (parts.static_bytes, "static data"),
        (parts.shared_bytes, "shared memory"),
        (parts.other_bytes, "other mappings"),
    ];
    let rows = rows.map(|(bytes, label)| share_row(bytes, parts.bytes, label));
    let mut sections = vec![Section::new(heading, rows.into())];
    if parts.free_bytes > parts.bytes / NOTABLE_DIVISOR {
        sections.extend(free_sections(moment, view));
    }
    if parts.other_bytes > parts.bytes / NOTABLE_DIVISOR {
        sections.push(Section::new("The other mappings were made by:", mapper_rows(moment, view)));
    }
    sections
}

fn free_sections(moment: &ResidentMoment, view: &SectionView) -> Vec<Section> {
    let free = moment.parts.free_bytes;
    let rows = |amounts: Vec<(String, u64)>| largest_rows(amounts.into_iter(), free, view.rows);
    let advice = Advice::of(moment, &|stack| view.stack(stack));
    let sections = [
        ("Free memory that goes back, as tried on a copy of the process:", rows(advice.tried)),
        ("Free memory that may be pinned, as a guess from the blocks' addresses:", rows(advice.guessed)),
        ("The rest of the free memory:", rows(advice.rest)),
    ];
    let sections = sections.into_iter().filter(|(_, rows)| !rows.is_empty());
    let mut sections = Vec::from_iter(sections.map(|(heading, rows)| Section::new(heading, rows)));
    sections
        .extend(advice.arenas.map(|arenas| Section::new(format!("{}:", arenas.heading), rows(arenas.rows))));
    sections
}

fn mapper_rows(moment: &ResidentMoment, view: &SectionView) -> Vec<String> {
    let mut by_chain: BTreeMap<String, u64> = BTreeMap::new();
    for mapper in &moment.mapped_by {
        let sum = by_chain.entry(call_chain(&view.stack_of_frames(&mapper.frames))).or_default();
        *sum = sum.saturating_add(mapper.bytes);
    }
    largest_rows(by_chain.into_iter(), moment.parts.other_bytes, view.rows)
}

fn largest_rows(amounts: impl Iterator<Item = (String, u64)>, total: u64, most: usize) -> Vec<String> {
    let mut amounts: Vec<_> = amounts.collect();
    amounts.sort_by_key(|&(_, bytes)| Reverse(bytes));
    share_rows(amounts.into_iter(), total, RowLimit::Notable(most), " B")
}
