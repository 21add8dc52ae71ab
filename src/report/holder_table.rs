//! The table of the largest holders, which `summary` and `overview` print.

use std::cmp::Reverse;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::section::{RowLimit, share_rows};
use crate::naming::frame::{ByLine, FramePlace, ReportFrame};
use crate::naming::holder::{Holder, with_via};
use crate::naming::names::shorten;

/// A holder on one line of its code.
#[derive(PartialEq, Eq, Hash)]
pub struct HolderRow {
    line: ByLine,
    via: Option<Rc<str>>,
}

/// A figure for each holder.
#[derive(Default)]
pub struct HolderTable(FxHashMap<HolderRow, u64>);

impl HolderTable {
    /// Adds to the figure of a stack's holder.
    pub fn charge(&mut self, stack: impl IntoIterator<Item = Rc<ReportFrame>>, amount: u64) {
        if amount > 0 {
            let sum = self.0.entry(HolderRow::of(stack)).or_default();
            *sum = sum.saturating_add(amount);
        }
    }

    /// Names the largest, as in `mostly by load (io.c:12)`.
    pub fn largest(&self) -> Option<String> {
        let total = self.0.values().copied().fold(0, u64::saturating_add);
        let (row, &amount) =
            self.0.iter().min_by_key(|&(row, &amount)| (Reverse(amount), row.full_label()))?;
        let share = match amount {
            _ if amount == total => "",
            _ if amount > total / 2 => "mostly ",
            _ => "partly ",
        };
        Some(format!("{share}by {}", row.short_label()))
    }

    /// A line for each of the largest, with its share.
    pub fn lines(&self, limit: RowLimit, unit: &str) -> Vec<String> {
        let total = self.0.values().copied().fold(0, u64::saturating_add);
        let mut rows: Vec<(&HolderRow, u64)> = self.0.iter().map(|(row, &amount)| (row, amount)).collect();
        rows.sort_by_cached_key(|&(row, amount)| {
            (Reverse(amount), row.full_label(), row.line.0.defined_in())
        });
        rows.truncate(limit.count());
        let mut uses: FxHashMap<String, usize> = FxHashMap::default();
        for (row, _) in &rows {
            *uses.entry(row.short_label()).or_default() += 1;
        }
        let labelled = rows.iter().map(|&(row, amount)| {
            // Two instances of a template differ only in what the short label leaves out.
            let short = row.short_label();
            (if uses[&short] == 1 { short } else { row.full_label() }, amount)
        });
        share_rows(labelled, total, limit, unit)
    }
}

impl HolderRow {
    pub fn of(stack: impl IntoIterator<Item = Rc<ReportFrame>>) -> Self {
        let Holder { frame, via, .. } = Holder::of(stack);
        Self { line: ByLine(frame), via }
    }

    /// Template arguments are left out.
    pub fn short_label(&self) -> String {
        self.label(&shorten(&self.line.0.name))
    }

    pub fn full_label(&self) -> String {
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
