//! The page's tab for `--retainers`.

use rustc_hash::FxHashMap;

use super::goroutines;
use super::summary::{guess_note, rivals_note};
use crate::naming::names::shorten;
use crate::profile::retainers::Retainer;
use crate::report::html::tabs::{Column, Part, Row, Tab, holder_rows};
use crate::report::model::{RunRecord, end_phrase};
use crate::report::with_commas;

pub fn tab(run: &RunRecord, baseline: Option<&RunRecord>) -> Tab {
    Tab { id: "retainers", title: "Retainers", parts: parts(run, baseline) }
}

fn parts(run: &RunRecord, baseline: Option<&RunRecord>) -> Vec<Part> {
    let retention = &run.json.retention;
    let old = baseline.map(|baseline| &baseline.json.retention);
    let mut parts = Vec::new();
    if let (Some(roots), Some(moment)) = (&retention.retainers, retention.retainers_moment) {
        let when = if moment.bytes == run.json.peak.bytes { "at the peak" } else { "near the peak" };
        parts.push(Part {
            text:
                "Each block is charged to one variable, through the fields that lead from it to the block. A \
                   row includes the rows under it."
                    .to_owned(),
            ..part(run, when, moment.bytes, roots, old.and_then(|old| old.retainers.as_deref()))
        });
    }
    if let Some(roots) = &retention.retainers_at_exit {
        let old_roots = old.and_then(|old| old.retainers_at_exit.as_deref());
        parts.push(part(run, end_phrase(run.json.finished), run.json.at_exit.bytes, roots, old_roots));
    }
    parts.extend(goroutines::part(&retention.goroutines, end_phrase(run.json.finished)));
    parts
}

fn part(run: &RunRecord, when: &str, bytes: u64, roots: &[Retainer], old_roots: Option<&[Retainer]>) -> Part {
    let mut columns = vec![Column::bytes("Bytes"), Column::count("Blocks")];
    if old_roots.is_some() {
        columns.push(Column::bytes("In the baseline"));
    }
    Part {
        heading: format!("What keeps the {} B held {when}", with_commas(bytes)),
        row_title: "Variable or field",
        columns,
        rows: rows(run, roots, old_roots),
        whole: Some(bytes),
        ..Part::default()
    }
}

/// `old` are the baseline's rows on the same path. The JSON parser's limit on nesting bounds the recursion.
fn rows(run: &RunRecord, retainers: &[Retainer], old: Option<&[Retainer]>) -> Vec<Row> {
    let old_by_name: FxHashMap<&str, &Retainer> =
        old.into_iter().flatten().map(|retainer| (retainer.name.as_str(), retainer)).collect();
    let mut listed = Vec::new();
    for retainer in retainers {
        let mut row = Row::new(&retainer.name, [retainer.bytes, retainer.blocks]);
        row.note = note(retainer);
        let counterpart = old_by_name.get(retainer.name.as_str());
        if old.is_some() {
            row.figures.push(Some(counterpart.map_or(0, |old| old.bytes)));
        }
        let old_children = counterpart.map_or(&[][..], |old| &old.children);
        row.children = rows(run, &retainer.children, old.and(Some(old_children)));
        row.children.extend(allocation_rows(run, retainer));
        listed.push(row);
    }
    listed
}

fn note(retainer: &Retainer) -> String {
    let mut facts = Vec::from_iter(retainer.type_name.as_deref().map(shorten));
    if let Some(items) = &retainer.items {
        facts.push(format!("{} × {}", with_commas(items.count), shorten(&items.type_name)));
    }
    facts.extend(guess_note(retainer.guessed_bytes, retainer.bytes));
    facts.extend(retainer.cycles.as_ref().map(|cycles| cycles.phrase()));
    facts.extend(rivals_note(retainer.also_held_by.iter().map(|rival| (rival, rival.bytes)), retainer.bytes));
    facts.join(", ")
}

/// They have only a note, so that they do not look like fields.
fn allocation_rows(run: &RunRecord, retainer: &Retainer) -> impl Iterator<Item = Row> {
    let stacks = retainer.allocated_at.iter().map(|held| (&run.sites[held.stack], [held.bytes]));
    let holders = holder_rows(stacks).into_iter();
    holders.map(|row| Row { name: String::new(), note: format!("allocated by {}", row.name), ..row })
}
