//! What only some profiles have. Each analysis words a tab of tables, and lists the measures that it adds to the
//! flame graph. `script/sections.js` lays out every tab in the same way.

mod leaks;
mod processes;
mod resident;
mod retainers;
mod scopes;
mod waste;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::data::{SiteMeasure, Unit};
use crate::profile::json::JsonStack;
use crate::report::holder_table::HolderRow;
use crate::report::model::{CallStack, RunRecord, StoredProfile};

#[derive(Serialize)]
pub struct PageSection {
    id: &'static str,
    title: &'static str,
    parts: Vec<Part>,
}

/// A heading and an explanation, over a table and perhaps a chart.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Part {
    heading: String,
    text: String,
    chart: Option<Chart>,
    row_title: &'static str,
    columns: Vec<Column>,
    rows: Vec<Row>,
    /// What the first column's figures are shares of.
    whole: Option<u64>,
    link: Option<Link>,
}

#[derive(Serialize)]
struct Chart {
    times: Vec<u64>,
    series: Vec<Series>,
}

/// A band of a chart. The row with the same name gets its colour.
#[derive(Serialize)]
struct Series {
    name: &'static str,
    bytes: Vec<u64>,
}

#[derive(Serialize)]
struct Column {
    title: String,
    unit: Unit,
}

#[derive(Default, Serialize)]
struct Row {
    name: String,
    note: String,
    /// There may be fewer of these than columns.
    figures: Vec<Option<u64>>,
    children: Vec<Row>,
    link: Option<Link>,
}

/// It leads to the call stacks, with these fields of the script's view.
#[derive(Serialize)]
struct Link {
    text: &'static str,
    view: BTreeMap<&'static str, String>,
}

impl Column {
    fn bytes(title: impl Into<String>) -> Self {
        Self { title: title.into(), unit: Unit::Bytes }
    }

    fn count(title: impl Into<String>) -> Self {
        Self { title: title.into(), unit: Unit::Count }
    }
}

impl Row {
    fn new(name: impl Into<String>, figures: impl IntoIterator<Item = u64>) -> Self {
        Self { name: name.into(), figures: figures.into_iter().map(Some).collect(), ..Self::default() }
    }
}

impl Link {
    fn to_measure(id: &str) -> Self {
        Self { text: "See the call stacks", view: BTreeMap::from([("measure", id.to_owned())]) }
    }
}

pub fn of(profile: &StoredProfile, baseline: Option<&StoredProfile>) -> Vec<PageSection> {
    let Some(run) = &profile.run else { return Vec::new() };
    let old = baseline.and_then(|baseline| baseline.run.as_ref());
    let sections = [
        PageSection { id: "retainers", title: "Retainers", parts: retainers::parts(run, old) },
        PageSection { id: "leaks", title: "Leaks", parts: leaks::parts(run) },
        PageSection { id: "waste", title: "Waste", parts: waste::parts(run) },
        PageSection { id: "resident", title: "Resident memory", parts: resident::parts(run) },
        PageSection { id: "processes", title: "Processes", parts: processes::parts(run) },
        PageSection { id: "scopes", title: "Scopes", parts: scopes::parts(run, old) },
    ];
    sections.into_iter().filter(|section| !section.parts.is_empty()).collect()
}

pub fn measures(run: &RunRecord) -> Vec<SiteMeasure> {
    let over_the_run = |id, title, unit, amount: fn(&JsonStack) -> u64| {
        SiteMeasure::new(id, title, "in the whole run", unit, run.json.stacks.iter().map(amount).enumerate())
    };
    let mut measures = vec![
        over_the_run("allocated", "Bytes allocated", Unit::Bytes, |stack| stack.allocated_bytes),
        over_the_run("allocations", "Allocations", Unit::Count, |stack| stack.allocations),
    ];
    if run.json.temporary_allocations.is_some() {
        let amount = |stack: &JsonStack| stack.temporary_allocations;
        measures.push(over_the_run("temporary", "Temporary allocations", Unit::Count, amount));
    }
    measures.extend(leaks::measures(run));
    measures.extend(waste::measures(run));
    measures.extend(scopes::measures(run));
    measures
}

/// A row for each holder of the stacks, as the summary has them, with the sums of their figures. The first
/// figure orders the rows.
fn holder_rows<'a, const FIGURES: usize>(
    stacks: impl IntoIterator<Item = (&'a CallStack, [u64; FIGURES])>,
) -> Vec<Row> {
    let mut sums: FxHashMap<HolderRow, [u64; FIGURES]> = FxHashMap::default();
    for (frames, figures) in stacks.into_iter().filter(|(_, figures)| *figures != [0; FIGURES]) {
        let sum = sums.entry(HolderRow::of(frames.iter().cloned())).or_insert([0; FIGURES]);
        for (sum, figure) in sum.iter_mut().zip(figures) {
            *sum = sum.saturating_add(figure);
        }
    }
    let mut uses: FxHashMap<String, usize> = FxHashMap::default();
    for holder in sums.keys() {
        *uses.entry(holder.short_label()).or_default() += 1;
    }
    let mut rows = Vec::new();
    for (holder, figures) in sums {
        // Two instances of a template differ only in what the short label leaves out.
        let short = holder.short_label();
        rows.push(Row::new(if uses[&short] == 1 { short } else { holder.full_label() }, figures));
    }
    rows.sort_by_cached_key(|row| (Reverse(row.figures[0]), row.name.clone(), row.figures.clone()));
    rows
}
