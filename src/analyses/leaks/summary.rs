//! What the summaries say of `--leak-check`.

use crate::profile::json::JsonProfile;
use crate::profile::{Amount, LeakKind, Leaks};
use crate::report::section::{Section, SectionView};
use crate::report::with_commas;

pub fn describe(amount: Amount) -> String {
    let noun = if amount.blocks == 1 { "block" } else { "blocks" };
    format!("{} B in {} {noun}", with_commas(amount.bytes), with_commas(amount.blocks))
}

/// Whether the figures are sums over processes that ended at different times.
pub fn spans_processes(json: &JsonProfile) -> bool {
    json.finished && json.processes.len() > 1
}

pub fn sections(json: &JsonProfile, view: &SectionView) -> Vec<Section> {
    let Some(totals) = &json.leaks else { return Vec::new() };
    // A run's own summary has no section on its end for this one to follow.
    vec![if view.ends_a_run { kinds(json, totals) } else { holders_of_lost(json, totals, view) }]
}

fn kinds(json: &JsonProfile, totals: &Leaks) -> Section {
    let mut rows =
        Vec::from(LeakKind::ALL.map(|kind| format!("   {}: {}", kind.phrase(), describe(totals.of(kind)))));
    if totals.suppressed.blocks > 0 {
        rows.push(format!("        suppressed: {}", describe(totals.suppressed)));
    }
    let heading = if spans_processes(json) {
        "Still allocated as each process ended:"
    } else {
        "Still allocated at exit:"
    };
    Section::new(heading, rows)
}

fn holders_of_lost(json: &JsonProfile, totals: &Leaks, view: &SectionView) -> Section {
    let heading = format!(
        "{}: {} B, and possibly lost: {} B",
        if spans_processes(json) { "Lost as each process ended" } else { "Of that, lost" },
        with_commas(totals.lost_bytes()),
        with_commas(totals.possible.bytes)
    );
    let lost = json.stacks.iter().map(|stack| stack.leaks.map_or(0, |leaks| leaks.lost_bytes())).enumerate();
    let amounts = lost.filter(|&(_, bytes)| bytes > 0).map(|(index, bytes)| (view.stack(index), bytes));
    Section::new(heading, view.grouped_rows(amounts, view.minor_limit(), " B"))
}
