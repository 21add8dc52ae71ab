//! The table of the largest holders, which `summary` and `overview` print.

use std::cmp::Reverse;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::section::{RowLimit, share_rows};
use crate::naming::frame::{ByLine, FramePlace, ReportFrame};
use crate::naming::holder::{Holder, with_via};
use crate::naming::names::{shorten, shorten_all};
use crate::naming::paths::{PathEnds, longer_end};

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
        Some(format!("{share}by {}", shorten(&row.full_label())))
    }

    /// A line for each of the largest, with its share.
    pub fn lines(&self, limit: RowLimit, unit: &str) -> Vec<String> {
        let total = self.0.values().copied().fold(0, u64::saturating_add);
        let mut rows: Vec<(&HolderRow, u64)> = self.0.iter().map(|(row, &amount)| (row, amount)).collect();
        rows.sort_by_cached_key(|&(row, amount)| {
            (Reverse(amount), row.full_label(), row.line.0.defined_in())
        });
        rows.truncate(limit.count());
        let labels = HolderRow::labels(&Vec::from_iter(rows.iter().map(|&(row, _)| row)));
        share_rows(labels.into_iter().zip(rows.iter().map(|&(_, amount)| amount)), total, limit, unit)
    }
}

impl HolderRow {
    pub fn of(stack: impl IntoIterator<Item = Rc<ReportFrame>>) -> Self {
        let Holder { frame, via, .. } = Holder::of(stack);
        Self { line: ByLine(frame), via }
    }

    /// The labels of one table's rows. Each is as short as it can be without reading like another.
    pub fn labels(rows: &[&Self]) -> Vec<String> {
        let mut alike: FxHashMap<String, Vec<usize>> = FxHashMap::default();
        for (index, row) in rows.iter().enumerate() {
            alike.entry(row.full_label()).or_default().push(index);
        }
        let mut labels = vec![String::new(); rows.len()];
        for indices in alike.values() {
            let path = |index: usize| rows[index].line.0.source_path().unwrap_or_default();
            let mut ends = PathEnds::default();
            ends.tell_apart(indices.iter().map(|&index| path(index)));
            for &index in indices {
                let HolderRow { line: ByLine(frame), via } = rows[index];
                labels[index] =
                    label(&frame.name, via.as_deref(), &place_text(frame, &ends.end_of(path(index))));
            }
        }
        shorten_all(labels.iter().map(String::as_str))
    }

    fn full_label(&self) -> String {
        label(&self.line.0.name, self.via.as_deref(), &place_text(&self.line.0, ""))
    }
}

/// As in `load via xmalloc (db.c:9)`.
pub fn label(name: &str, via: Option<&str>, place: &str) -> String {
    let name = with_via(name, via);
    if place.is_empty() { name } else { format!("{name} ({place})") }
}

/// Where a frame is. `path_end` replaces its file's name if it has more of the same path.
pub fn place_text(frame: &ReportFrame, path_end: &str) -> String {
    match frame.place() {
        FramePlace::Line(file, line) => {
            format!("{}:{line}{}", longer_end(file, path_end), frame.line_remark())
        }
        // The name of such a frame already says which object it is in.
        FramePlace::Object(_) if !frame.is_named() => String::new(),
        place => place.to_string(),
    }
}
