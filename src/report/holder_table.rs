//! The table of the largest holders, which `summary` and `overview` print.

use std::cmp::Reverse;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::frame::{ByLine, FramePlace, ReportFrame};
use super::holder::{Holder, with_via};
use super::model::Moment;
use super::names::shorten;
use super::with_commas;
use crate::profile::one_line;

/// A smaller percentage would be printed as 0.0%.
const SMALLEST_SHARE: f64 = 0.05;

#[derive(PartialEq, Eq, Hash)]
struct HolderRow {
    line: ByLine,
    via: Option<Rc<str>>,
}

/// A figure for each holder.
#[derive(Default)]
pub struct HolderTable(FxHashMap<HolderRow, u64>);

impl HolderTable {
    /// The bytes that each holds at a moment.
    pub fn at(moment: &Moment) -> Self {
        let mut table = Self::default();
        for stack in moment.stacks() {
            table.charge(stack.frames, stack.bytes);
        }
        table
    }

    /// Adds to the figure of a stack's holder.
    pub fn charge(&mut self, stack: impl IntoIterator<Item = Rc<ReportFrame>>, amount: u64) {
        if amount > 0 {
            let Holder { frame, via, .. } = Holder::of(stack);
            let sum = self.0.entry(HolderRow { line: ByLine(frame), via }).or_default();
            *sum = sum.saturating_add(amount);
        }
    }

    /// A line for each of the largest, with its share.
    pub fn lines(&self, most: usize, unit: &str) -> Vec<String> {
        let total = self.0.values().copied().fold(0, u64::saturating_add);
        let width = with_commas(total).len();
        let mut rows: Vec<(&HolderRow, &u64)> = self.0.iter().collect();
        rows.sort_by_cached_key(|&(row, amount)| {
            (Reverse(amount), row.full_label(), row.line.0.defined_in())
        });
        rows.truncate(most);
        let mut lines = Vec::new();
        for &(row, &amount) in &rows {
            let share = 100.0 * amount as f64 / total as f64;
            if share < SMALLEST_SHARE {
                break;
            }
            // Two instances of a template differ only in what the short label leaves out.
            let mut label = row.short_label();
            if rows.iter().any(|&(other, _)| other != row && other.short_label() == label) {
                label = row.full_label();
            }
            lines.push(format!("  {share:5.1}% {:>width$}{unit}  {}", with_commas(amount), one_line(&label)));
        }
        lines
    }
}

impl HolderRow {
    fn short_label(&self) -> String {
        self.label(&shorten(&self.line.0.name))
    }

    fn full_label(&self) -> String {
        self.label(&self.line.0.name)
    }

    fn label(&self, name: &str) -> String {
        let frame = &self.line.0;
        let name = with_via(name, self.via.as_deref());
        match frame.place() {
            FramePlace::Unknown => name,
            // The name of such a frame already says which object it is in.
            FramePlace::Object(_) if !frame.is_named() => name,
            place => format!("{name} ({place})"),
        }
    }
}
