//! What the summaries say of `--leak-check`.

use crate::profile::json::JsonProfile;
use crate::profile::{HiddenLeaks, LeakKind, Leaks};
use crate::report::section::{Section, SectionView};
use crate::report::with_commas;

/// Whether the figures are sums over processes that ended at different times.
pub fn spans_processes(json: &JsonProfile) -> bool {
    json.finished && json.processes.len() > 1
}

pub fn sections(json: &JsonProfile, view: &SectionView) -> Vec<Section> {
    let Some(totals) = &json.leaks else { return Vec::new() };
    // A run's own summary has no section on its end for this one to follow.
    if !view.ends_a_run {
        return vec![holders_of_lost(json, totals, view)];
    }
    let heading = if spans_processes(json) {
        "Still allocated as each process ended:"
    } else {
        "Still allocated at exit:"
    };
    vec![kinds(heading, totals, json.hidden_leaks)]
}

pub fn kinds(heading: &str, totals: &Leaks, hidden: Option<HiddenLeaks>) -> Section {
    let mut rows = Vec::new();
    for kind in LeakKind::ALL {
        let bound = if hidden.is_some() && kind == LeakKind::Definite { ", at least" } else { "" };
        rows.push(format!("   {}: {}{bound}", kind.phrase(), totals.of(kind).phrase()));
    }
    if totals.suppressed.blocks > 0 {
        rows.push(format!("        suppressed: {}", totals.suppressed.phrase()));
    }
    rows.extend(hidden.map(|cause| cause.explanation().to_owned()));
    Section::new(heading, rows)
}

/// What goes before a figure of lost bytes.
pub fn bound(json: &JsonProfile) -> &'static str {
    if json.hidden_leaks.is_some() { "at least " } else { "" }
}

fn holders_of_lost(json: &JsonProfile, totals: &Leaks, view: &SectionView) -> Section {
    let heading = format!(
        "{}: {}{} B, and possibly lost: {} B",
        if spans_processes(json) { "Lost as each process ended" } else { "Of that, lost" },
        bound(json),
        with_commas(totals.lost_bytes()),
        with_commas(totals.possible.bytes)
    );
    let lost = json.stacks.iter().map(|stack| stack.leaks.map_or(0, |leaks| leaks.lost_bytes())).enumerate();
    let amounts = lost.filter(|&(_, bytes)| bytes > 0).map(|(index, bytes)| (view.stack(index), bytes));
    let mut rows = view.grouped_rows(amounts, view.minor_limit(), " B");
    rows.extend(json.hidden_leaks.map(|cause| format!("  {}", cause.explanation())));
    Section::new(heading, rows)
}
