//! The page's tab for `--scope`.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::report::html::data::{SiteMeasure, Unit};
use crate::report::html::tabs::{Column, Link, Part, Row, Tab, holder_rows};
use crate::report::model::RunRecord;

struct Wording {
    tab: &'static str,
    row_title: &'static str,
    explanation: &'static str,
}

/// In a profile of `--tests`, the scopes are the tests.
fn wording(run: &RunRecord) -> Wording {
    if run.json.suite.is_some() {
        let explanation =
            "A test's figures cover all that it and the threads and processes that it started allocated.";
        return Wording { tab: "Tests", row_title: "Test", explanation };
    }
    let explanation = "A scope is a function that --scope named. Its figures cover all that it, its callees and the \
                       threads that it started allocated.";
    Wording { tab: "Scopes", row_title: "Scope", explanation }
}

/// A scope has the same id in the baseline, so that the two can be compared.
fn measure_id(scope: &str) -> String {
    format!("scope:{scope}")
}

pub fn tabs(run: &RunRecord, baseline: Option<&RunRecord>) -> Vec<Tab> {
    vec![Tab { id: "scopes", title: wording(run).tab, parts: parts(run, baseline) }]
}

fn parts(run: &RunRecord, baseline: Option<&RunRecord>) -> Vec<Part> {
    if run.json.scopes.is_empty() {
        return Vec::new();
    }
    let old_scopes = baseline.iter().flat_map(|baseline| &baseline.json.scopes);
    let old_peaks: FxHashMap<&str, u64> = old_scopes.map(|scope| (&*scope.name, scope.peak_bytes)).collect();
    let mut scopes = Vec::from_iter(&run.json.scopes);
    scopes.sort_by_key(|scope| Reverse(scope.peak_bytes));

    let mut columns = vec![Column::bytes("Peak")];
    if !old_peaks.is_empty() {
        columns.push(Column::bytes("In the baseline"));
    }
    columns.extend([Column::count("Allocations"), Column::bytes("Allocated"), Column::bytes("Never freed")]);
    let has_instructions = scopes.iter().any(|scope| scope.instructions.is_some());
    columns.extend(has_instructions.then(|| Column::count("Instructions")));

    let mut rows = Vec::new();
    for scope in scopes {
        let figures = [scope.peak_bytes, scope.allocations, scope.allocated_bytes, scope.at_exit_bytes];
        let mut row = Row::new(&scope.name, figures);
        row.figures.push(scope.instructions);
        if !old_peaks.is_empty() {
            row.figures.insert(1, old_peaks.get(&*scope.name).copied());
        }
        row.children = holder_rows(scope.tree.iter().map(|&(site, bytes)| (&run.sites[site], [bytes])));
        row.link = (scope.peak_bytes > 0).then(|| Link::to_measure(&measure_id(&scope.name)));
        rows.push(row);
    }
    let Wording { row_title, explanation, .. } = wording(run);
    vec![Part {
        heading: format!("Each {} at its own peak", row_title.to_lowercase()),
        text: format!("{explanation} Open one to see its holders."),
        row_title,
        columns,
        rows,
        ..Part::default()
    }]
}

pub fn measures(run: &RunRecord) -> Vec<SiteMeasure> {
    run.json
        .scopes
        .iter()
        .map(|scope| {
            let id = measure_id(&scope.name);
            let title = format!("Bytes held by {}", scope.name);
            let mut measure =
                SiteMeasure::new(&id, &title, "at its own peak", Unit::Bytes, scope.tree.clone());
            measure.name.is_in_menu = false;
            measure
        })
        .collect()
}
