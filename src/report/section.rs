//! The parts that a summary is made of. An analysis writes its sections once, against a [`SectionView`], and
//! both `summary`, at the end of a run, and `overview`, for a stored profile, print them.

use std::rc::Rc;

use super::AnalysisView;
use super::grouping::Groups;
use super::holder_table::HolderTable;
use super::model::{CallStack, MomentChoice, RunRecord, end_phrase};
use super::with_commas;
use crate::naming::frame::ReportFrame;
use crate::naming::names::shorten_all;
use crate::profile::json::JsonProfile;
use crate::profile::one_line;
use crate::profile::retainers::StackBytes;

/// How many rows the tables after the first have.
pub(super) const MINOR_ROWS: usize = 3;
/// A smaller percentage would be printed as 0.0%.
const SMALLEST_SHARE: f64 = 0.05;

/// A heading, and rows that are indented by two spaces.
pub struct Section {
    pub heading: String,
    pub rows: Vec<String>,
}

impl Section {
    pub fn new(heading: impl Into<String>, rows: Vec<String>) -> Self {
        Self { heading: heading.into(), rows }
    }

    /// The heading and then the rows, in none of which a guest's text can start another line.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        std::iter::once(&self.heading).chain(&self.rows).map(|line| one_line(line).into_owned())
    }
}

/// How many of a table's largest rows are shown.
#[derive(Clone, Copy)]
pub enum RowLimit {
    /// At most this many, and none that would read 0.0%.
    Notable(usize),
    /// This many, as the user asked.
    Top(usize),
}

impl RowLimit {
    pub fn count(self) -> usize {
        let (Self::Notable(count) | Self::Top(count)) = self;
        count
    }
}

/// Where call stacks come from: a live profile, or a stored one.
pub trait StackSource {
    /// One of the JSON profile's `stacks`.
    fn stack(&self, index: usize) -> Option<CallStack>;
    /// The inlined calls and the real one of one of its `frames`.
    fn calls(&self, frame: usize) -> Vec<Rc<ReportFrame>>;
}

impl StackSource for RunRecord {
    fn stack(&self, index: usize) -> Option<CallStack> {
        self.sites.get(index).cloned()
    }

    fn calls(&self, frame: usize) -> Vec<Rc<ReportFrame>> {
        self.calls_by_frame.get(frame).cloned().unwrap_or_default()
    }
}

/// What an analysis's sections may ask about the profile, whether that is live or stored.
pub struct SectionView<'a> {
    /// How many rows a table should have at most.
    pub rows: usize,
    limit: RowLimit,
    /// The moment that the reader asked for.
    pub moment: MomentChoice,
    /// The summary is the one that a run prints as it ends.
    pub ends_a_run: bool,
    is_finished: bool,
    source: &'a dyn StackSource,
    /// Without them, each line of a holder's code has a row.
    groups: Option<&'a Groups>,
}

impl<'a> SectionView<'a> {
    pub(super) fn at_end_of_run(source: &'a dyn StackSource, limit: RowLimit) -> Self {
        Self {
            rows: limit.count(),
            limit,
            moment: MomentChoice::Peak,
            ends_a_run: true,
            is_finished: true,
            source,
            groups: None,
        }
    }

    pub(super) fn of_stored(
        run: &'a RunRecord,
        limit: RowLimit,
        moment: MomentChoice,
        groups: Option<&'a Groups>,
    ) -> Self {
        Self {
            rows: limit.count(),
            limit,
            moment,
            ends_a_run: false,
            is_finished: run.json.finished,
            source: run,
            groups,
        }
    }

    /// The sections of whichever analyses the run was asked for.
    pub(super) fn sections(&self, json: &JsonProfile, views: &[AnalysisView]) -> Vec<Section> {
        views.iter().flat_map(|view| (view.sections)(json, self)).collect()
    }

    /// Rows that say who has how much, grouped as the reader asked.
    pub fn grouped_rows(
        &self,
        amounts: impl Iterator<Item = (CallStack, u64)>,
        limit: RowLimit,
        unit: &str,
    ) -> Vec<String> {
        grouped_rows(self.groups, amounts, limit, unit)
    }

    /// The user has asked for so many rows, however small they are.
    pub fn shows_small_rows(&self) -> bool {
        matches!(self.limit, RowLimit::Top(_))
    }

    /// The limit for a table that is not the summary's main subject.
    pub fn minor_limit(&self) -> RowLimit {
        if self.shows_small_rows() { self.limit } else { RowLimit::Notable(MINOR_ROWS) }
    }

    pub fn holders(&self, stacks: impl IntoIterator<Item = StackBytes>) -> HolderTable {
        let mut table = HolderTable::default();
        for held in stacks {
            table.charge(self.stack(held.stack).iter().cloned(), held.bytes);
        }
        table
    }

    /// "at exit", or "now" for a program that was still running.
    pub fn end_phrase(&self) -> &'static str {
        end_phrase(self.is_finished)
    }

    /// An index that a damaged file has out of range gives a stack with no frames.
    pub fn stack(&self, index: usize) -> CallStack {
        self.source.stack(index).unwrap_or_default()
    }

    /// A stack that allocated no block, and so is given by its frames, innermost first.
    pub fn stack_of_frames(&self, frames: &[usize]) -> CallStack {
        frames.iter().flat_map(|&frame| self.source.calls(frame)).collect()
    }
}

pub(super) fn grouped_rows(
    groups: Option<&Groups>,
    amounts: impl Iterator<Item = (CallStack, u64)>,
    limit: RowLimit,
    unit: &str,
) -> Vec<String> {
    let Some(groups) = groups else {
        let mut table = HolderTable::default();
        for (frames, amount) in amounts {
            table.charge(frames.iter().cloned(), amount);
        }
        return table.lines(limit, unit);
    };
    rows_of_sums(groups.sums(amounts), limit, unit)
}

pub(super) fn rows_of_sums(sums: Vec<(Rc<str>, u64)>, limit: RowLimit, unit: &str) -> Vec<String> {
    let total = sums.iter().map(|&(_, amount)| amount).fold(0, u64::saturating_add);
    let labels = shorten_all(sums.iter().take(limit.count()).map(|(group, _)| &**group));
    share_rows(labels.into_iter().zip(sums.iter().map(|&(_, amount)| amount)), total, limit, unit)
}

/// A row for some bytes and their share of a total. Rows of one total line up.
pub fn share_row(bytes: u64, total: u64, label: &str) -> String {
    row(bytes, total, " B", label)
}

/// A row for each of the first labels and amounts that the limit allows. They must come largest first.
pub fn share_rows(
    amounts: impl Iterator<Item = (String, u64)>,
    total: u64,
    limit: RowLimit,
    unit: &str,
) -> Vec<String> {
    let is_shown = |amount| matches!(limit, RowLimit::Top(_)) || percent(amount, total) >= SMALLEST_SHARE;
    let shown = amounts.take(limit.count()).take_while(|&(_, amount)| is_shown(amount));
    shown.map(|(label, amount)| row(amount, total, unit, &label)).collect()
}

fn row(amount: u64, total: u64, unit: &str, label: &str) -> String {
    let width = with_commas(total).len();
    format!("  {:5.1}% {:>width$}{unit}  {}", percent(amount, total), with_commas(amount), one_line(label))
}

fn percent(amount: u64, total: u64) -> f64 {
    if total == 0 { 0.0 } else { 100.0 * amount as f64 / total as f64 }
}
