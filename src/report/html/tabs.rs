//! What only some profiles have. Each analysis words a tab of tables, and lists the measures that it adds to the
//! flame graph. `script/sections.js` lays out every tab in the same way.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::data::{SiteMeasure, Unit};
use crate::profile::json::JsonStack;
use crate::report::AnalysisView;
use crate::report::holder_table::HolderRow;
use crate::report::model::{CallStack, RunRecord, StoredProfile};

#[derive(Serialize)]
pub struct Tab {
    pub id: &'static str,
    pub title: &'static str,
    pub parts: Vec<Part>,
}

/// A heading and an explanation, over a table and perhaps a chart.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Part {
    pub heading: String,
    pub text: String,
    pub chart: Option<Chart>,
    pub row_title: &'static str,
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// What the first column's figures are shares of.
    pub whole: Option<u64>,
    pub link: Option<Link>,
}

#[derive(Serialize)]
pub struct Chart {
    pub times: Vec<u64>,
    pub series: Vec<Series>,
}

/// A band of a chart. The row with the same name gets its colour.
#[derive(Serialize)]
pub struct Series {
    pub name: &'static str,
    pub bytes: Vec<u64>,
}

#[derive(Serialize)]
pub struct Column {
    pub title: String,
    pub unit: Unit,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub note: String,
    /// There may be fewer of these than columns.
    pub figures: Vec<Option<u64>>,
    pub children: Vec<Row>,
    /// Without a choice here, a row starts open if it is a large part of the whole.
    pub starts_open: Option<bool>,
    pub link: Option<Link>,
}

/// It leads to the call stacks, with these fields of the script's view.
#[derive(Serialize)]
pub struct Link {
    pub text: &'static str,
    pub view: BTreeMap<&'static str, String>,
}

impl Column {
    pub fn bytes(title: impl Into<String>) -> Self {
        Self { title: title.into(), unit: Unit::Bytes }
    }

    pub fn count(title: impl Into<String>) -> Self {
        Self { title: title.into(), unit: Unit::Count }
    }
}

impl Row {
    pub fn new(name: impl Into<String>, figures: impl IntoIterator<Item = u64>) -> Self {
        Self { name: name.into(), figures: figures.into_iter().map(Some).collect(), ..Self::default() }
    }
}

impl Link {
    pub fn to_measure(id: &str) -> Self {
        Self { text: "See the call stacks", view: BTreeMap::from([("measure", id.to_owned())]) }
    }
}

pub fn of(profile: &StoredProfile, baseline: Option<&StoredProfile>, views: &[AnalysisView]) -> Vec<Tab> {
    let Some(run) = &profile.run else { return Vec::new() };
    let old = baseline.and_then(|baseline| baseline.run.as_ref());
    views.iter().flat_map(|view| (view.tabs)(run, old)).filter(|tab| !tab.parts.is_empty()).collect()
}

pub fn measures(run: &RunRecord, views: &[AnalysisView]) -> Vec<SiteMeasure> {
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
    measures.extend(views.iter().flat_map(|view| (view.measures)(run)));
    measures
}

/// A row for each holder of the stacks, as the summary has them, with the sums of their figures. The first
/// figure orders the rows.
pub fn holder_rows<'a, const FIGURES: usize>(
    stacks: impl IntoIterator<Item = (&'a CallStack, [u64; FIGURES])>,
) -> Vec<Row> {
    let mut sums: FxHashMap<HolderRow, [u64; FIGURES]> = FxHashMap::default();
    for (frames, figures) in stacks.into_iter().filter(|(_, figures)| *figures != [0; FIGURES]) {
        let sum = sums.entry(HolderRow::of(frames.iter().cloned())).or_insert([0; FIGURES]);
        for (sum, figure) in sum.iter_mut().zip(figures) {
            *sum = sum.saturating_add(figure);
        }
    }
    let labels = HolderRow::labels(&Vec::from_iter(sums.keys()));
    let mut rows = Vec::from_iter(
        labels.into_iter().zip(sums.values()).map(|(label, &figures)| Row::new(label, figures)),
    );
    rows.sort_by_cached_key(|row| (Reverse(row.figures[0]), row.name.clone(), row.figures.clone()));
    rows
}
