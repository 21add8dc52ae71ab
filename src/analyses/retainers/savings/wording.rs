//! Words the savings, for the summary and the page.

use crate::analyses::retainers::inventory::GARBAGE;
use crate::naming::names::shorten;
use crate::profile::json::JsonProfile;
use crate::profile::numbers::counted;
use crate::profile::types::{Saving, SavingKind, Sizes, Usually};
use crate::report::html::tabs::{Column, Part, Row, holder_rows};
use crate::report::model::RunRecord;
use crate::report::section::{Section, SectionView, share_row};
use crate::report::with_commas;

const MOST_SHOWN: usize = 5;
const LEAST_PERCENT: u64 = 1;
/// A longer name loses its template arguments.
const LONGEST_NAME: usize = 80;

fn names(saving: &Saving, usually: Option<Usually>) -> String {
    let parts = saving.parts.iter().filter(|part| part.usually == usually);
    Vec::from_iter(parts.map(|part| part.name.as_str())).join(", ")
}

fn garbage_bytes(json: &JsonProfile) -> Option<u64> {
    let mut types = json.retention.types.iter().flatten();
    types.find(|heap_type| heap_type.name == GARBAGE).map(|heap_type| heap_type.bytes)
}

fn advice(saving: &Saving, json: &JsonProfile) -> String {
    let blocks = counted(saving.blocks, "block");
    let advice = match saving.kind {
        SavingKind::Spare => {
            let Sizes { old, new } = saving.capacity.unwrap_or_default();
            // Under a collector, shrinking makes a copy and leaves the old block as garbage.
            let cure = if garbage_bytes(json).is_some() {
                "make it no larger than that"
            } else {
                "reserve less, or shrink to fit"
            };
            let [old, new] = [old, new].map(with_commas);
            format!("room for {old} in {blocks}, where {new} would do; {cure}")
        }
        SavingKind::Lost => {
            format!("no variable leads to {blocks}; free them where their last pointer goes")
        }
        SavingKind::Growth => {
            "it has two blocks while it grows; reserve its final size at the start".to_owned()
        }
        SavingKind::Padding => format!("padding; order its fields as {}", names(saving, None)),
        SavingKind::Fields => {
            let words = [(Usually::Zero, "zero"), (Usually::Empty, "empty"), (Usually::Same, "the same")];
            let lists = words.map(|(usually, word)| (names(saving, Some(usually)), word));
            let lists = lists.iter().filter(|(names, _)| !names.is_empty());
            let lists = Vec::from_iter(lists.map(|(names, word)| format!("{names} ({word})")));
            format!("keep elsewhere, or remove, what nearly no value needs at the peak: {}", lists.join("; "))
        }
        SavingKind::Variants => format!("box what is large and rare: {}", names(saving, None)),
        SavingKind::Slices => format!("small slices keep {blocks} whole; copy the slices"),
        SavingKind::TinyBlocks => format!("overhead on {blocks}, all tiny; put them in one array or arena"),
        SavingKind::Copies => format!("exact copies in {blocks}; share one of each"),
        SavingKind::Unwritten => format!("pages never written in {blocks}; allocate less"),
        SavingKind::Other => "a later release of emumassif can say how".to_owned(),
    };
    let sizes = saving
        .sizes
        .map(|Sizes { old, new }| format!(" [{} B to {} B each]", with_commas(old), with_commas(new)));
    advice + &sizes.unwrap_or_default() + if saving.guess { " [a guess]" } else { "" }
}

fn other_paths(saving: &Saving) -> String {
    match saving.other_paths {
        0 => String::new(),
        count => format!(", and that field on {}", counted(count, "other path")),
    }
}

fn limit(saving: &Saving) -> Option<String> {
    let fall = with_commas(saving.peak_falls_by?);
    Some(format!("the peak falls by only about {fall} B, since another moment is then the highest"))
}

/// Savings count the allocator's overhead, so they are shares of a peak that does too.
fn whole(json: &JsonProfile) -> u64 {
    json.peak.bytes + json.peak.extra_bytes
}

pub fn section(json: &JsonProfile, view: &SectionView) -> Option<Section> {
    let least = whole(json).div_ceil(100) * LEAST_PERCENT;
    let savings =
        json.retention.savings.iter().take_while(|saving| view.shows_small_rows() || saving.bytes >= least);
    let indent = " ".repeat(share_row(0, whole(json), "").len() + 2);
    let mut lines = Vec::new();
    for saving in savings.take(if view.shows_small_rows() { view.rows } else { MOST_SHOWN }) {
        let name = if saving.name.len() > LONGEST_NAME { shorten(&saving.name) } else { saving.name.clone() };
        let label = format!("{name}{}: {}", other_paths(saving), advice(saving, json));
        lines.push(share_row(saving.bytes, whole(json), &label));
        let holder =
            view.holders(saving.stacks.iter().copied()).largest().map(|holder| format!("allocated {holder}"));
        lines.extend(holder.into_iter().chain(limit(saving)).map(|note| format!("{indent}{note}")));
    }
    if let Some(garbage) = garbage_bytes(json).filter(|&garbage| garbage >= least && !lines.is_empty()) {
        lines.push(format!(
            "  The peak also has {} B of garbage, which shrinks if you allocate less or collect sooner, and moves with any change",
            with_commas(garbage)
        ));
    }
    let heading = format!(
        "Savings at the peak ({} B with overhead), each after those above it:",
        with_commas(whole(json))
    );
    (!lines.is_empty()).then(|| Section::new(heading, lines))
}

pub fn part(run: &RunRecord) -> Option<Part> {
    let rows = run.json.retention.savings.iter().map(|saving| Row {
        note: Vec::from_iter([advice(saving, &run.json)].into_iter().chain(limit(saving))).join("; "),
        children: holder_rows(saving.stacks.iter().map(|held| (&run.sites[held.stack], [held.bytes]))),
        starts_open: Some(false),
        ..Row::new(saving.name.clone() + &other_paths(saving), [saving.bytes])
    });
    let part = Part {
        heading: "Savings at the peak".to_owned(),
        text: "Each figure includes the allocator's overhead, and holds once the savings above it have been made."
            .to_owned(),
        row_title: "Variable or type",
        columns: vec![Column::bytes("Bytes")],
        rows: rows.collect(),
        whole: Some(whole(&run.json)),
        ..Part::default()
    };
    (!part.rows.is_empty()).then_some(part)
}
