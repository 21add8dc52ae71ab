//! Words the outcomes of `--fail-allocations=each`, for the end of the sweep and for a stored profile's summary.

use std::collections::BTreeSet;

use crate::profile::Amount;
use crate::profile::failures::{Ending, FailureRun, Outcome};
use crate::profile::numbers::counted;
use crate::report::section::Section;
use crate::report::{AnalysisView, with_commas};

pub const VIEW: AnalysisView = AnalysisView {
    sections: |json, _| json.allocation_failures.as_deref().map(sections).unwrap_or_default(),
    tabs: |_, _| Vec::new(),
    measures: |_| Vec::new(),
    unrecorded: |_| None,
};

const OUTCOMES: [(Outcome, &str); 6] = [
    (Outcome::Handled, "handled"),
    (Outcome::Stopped, "stopped on purpose"),
    (Outcome::Leaked, "leaked"),
    (Outcome::Crashed, "crashed"),
    (Outcome::Hung, "hung"),
    (Outcome::Unknown, "not judged"),
];
/// A stack has its innermost calls, and then those from the one that the user's line has made.
const INNERMOST_CALLS: usize = 2;
const OWN_CALLS: usize = 4;

/// The counts, and then a section for each cause of a leak, a crash or a hang.
pub fn sections(runs: &[FailureRun]) -> Vec<Section> {
    let mut counts = Vec::new();
    for (outcome, phrase) in OUTCOMES {
        let count = runs.iter().filter(|run| run.outcome == outcome).count();
        if count > 0 || outcome != Outcome::Unknown {
            counts.push(format!("{} {phrase}", with_commas(count as u64)));
        }
    }
    let stacks = counted(runs.len() as u64, "call stack");
    let mut sections = vec![Section::new(
        format!("Failed an allocation of each of {stacks}: {}", counts.join(", ")),
        Vec::new(),
    )];
    let faults = runs.iter().filter(|run| run.outcome.is_fault());
    sections.extend(grouped(faults, cause_of).iter().map(|same| finding(same)));
    sections
}

/// The groups keep the order of their first runs.
fn grouped<'a, K: PartialEq>(
    runs: impl Iterator<Item = &'a FailureRun>,
    key_of: impl Fn(&'a FailureRun) -> K,
) -> Vec<Vec<&'a FailureRun>> {
    let mut groups: Vec<(K, Vec<&FailureRun>)> = Vec::new();
    for run in runs {
        let key = key_of(run);
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, group)) => group.push(run),
            None => groups.push((key, vec![run])),
        }
    }
    groups.into_iter().map(|(_, group)| group).collect()
}

fn cause_of(run: &FailureRun) -> (Outcome, BTreeSet<&String>) {
    let words: Vec<_> = match (&run.ending, run.outcome) {
        // One line may lead to several faults in code that has no lines.
        (Some(ending), Outcome::Crashed) => {
            [&ending.cause, &ending.line].into_iter().chain(ending.stack.first()).collect()
        }
        // A loop is stopped at any of its lines.
        (_, Outcome::Hung) => vec![&run.failed.line],
        _ => run
            .lost
            .iter()
            .filter(|loss| !loss.indirect)
            .map(|loss| loss.obtained_at.as_ref().unwrap_or(&loss.place.line))
            .collect(),
    };
    (run.outcome, words.into_iter().collect())
}

fn stack_rows(ending: &Ending) -> Vec<String> {
    let own = ending.line_index.min(ending.stack.len());
    let mut rows = Vec::new();
    for (index, call) in ending.stack.iter().enumerate().take(own + OWN_CALLS) {
        match index {
            0 => rows.push(format!("  at {call}")),
            INNERMOST_CALLS if index + 2 < own => rows.push("  …".to_owned()),
            _ if index > INNERMOST_CALLS && index + 1 < own => {}
            _ => rows.push(format!("  by {call}")),
        }
    }
    rows
}

/// The first of the runs stands for them all.
fn finding(runs: &[&FailureRun]) -> Section {
    let first = runs[0];
    let mut rows = Vec::new();
    let mut indirect = Amount::default();
    let has_direct = first.lost.iter().any(|loss| !loss.indirect);
    for loss in &first.lost {
        if loss.indirect && has_direct {
            indirect.add(loss.amount);
        } else {
            rows.push(format!("  lost {} from {}", loss.amount.phrase(), loss.place.chain));
            let elsewhere = loss.obtained_at.iter().filter(|&call| *call != loss.place.line);
            rows.extend(elsewhere.map(|call| format!("    by way of {call}")));
        }
    }
    if indirect.blocks > 0 {
        rows.push(format!("  lost {} that only lost blocks point to", indirect.phrase()));
    }
    rows.extend(first.ending.iter().flat_map(stack_rows));
    for same_line in grouped(runs.iter().copied(), |run| &run.failed.line) {
        let others = same_line.len() as u64 - 1;
        let also = if others > 0 {
            format!(", or from {}", counted(others, "other call stack"))
        } else {
            String::new()
        };
        rows.push(format!("  when this allocation fails: {}{also}", same_line[0].failed.chain));
        rows.push(format!("    to repeat it: {}", same_line[0].options.join(" ")));
    }
    let kind = match &first.ending {
        Some(ending) if first.outcome == Outcome::Hung => format!("Hang ({})", ending.cause),
        Some(ending) => format!("Crash ({})", ending.cause),
        None => "Leak".to_owned(),
    };
    Section::new(format!("{kind}, in {}:", counted(runs.len() as u64, "run")), rows)
}
