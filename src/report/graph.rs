//! The chart of memory over time that `ms_print` draws in characters. `print` and `overview` show it.

use super::model::{Moment, StoredProfile};

const LABEL_WIDTH: usize = 5;

/// What a bar is drawn with. Where bars overlap, the later of these wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ink {
    Blank,
    Ordinary,
    Detailed,
    Peak,
}

impl Ink {
    fn of(snapshot: &Moment) -> Self {
        if snapshot.is_peak {
            Self::Peak
        } else if snapshot.is_detailed() {
            Self::Detailed
        } else {
            Self::Ordinary
        }
    }

    fn character(self) -> char {
        match self {
            Self::Blank => ' ',
            Self::Ordinary => ':',
            Self::Detailed => '@',
            Self::Peak => '#',
        }
    }
}

struct Bar {
    column: usize,
    height: usize,
    ink: Ink,
}

pub fn graph(profile: &StoredProfile, width: usize, height: usize) -> String {
    let snapshots = &profile.snapshots;
    let highest = snapshots.iter().map(|snapshot| snapshot.totals.sum()).max().unwrap_or(0).max(1);
    let end = snapshots.last().map_or(0, |last| last.time).max(1);
    let bytes_per_row = highest as f64 / height as f64;
    let bars = snapshots.iter().map(|snapshot| {
        let column = (snapshot.time as f64 / end as f64 * width as f64) as usize;
        let bytes = snapshot.totals.sum() as f64;
        Bar {
            column: column.min(width - 1),
            height: (1..=height).take_while(|&row| bytes >= row as f64 * bytes_per_row).count(),
            ink: Ink::of(snapshot),
        }
    });

    let (y_label, y_unit) = axis_label(highest, "B");
    let (x_label, x_unit) = axis_label(end, &profile.time_unit);
    let mut text = format!("    {y_unit:>2}\n");
    for (index, row) in draw(bars, width, height).iter().rev().enumerate() {
        if index == 0 {
            text += &format!("{y_label}^");
        } else {
            text += "     |";
        }
        text.extend(row.iter().map(|ink| ink.character()));
        text.push('\n');
    }
    text += &format!("   0 +{}>{x_unit}\n", "-".repeat(width - 1));
    text += &format!("     0{}{x_label}\n", " ".repeat(width.saturating_sub(LABEL_WIDTH)));
    text
}

/// The rows, from the bottom up.
fn draw(bars: impl Iterator<Item = Bar>, width: usize, height: usize) -> Vec<Vec<Ink>> {
    let mut rows = vec![vec![Ink::Blank; width]; height];
    let mut previous: Option<Bar> = None;
    for bar in bars {
        for row in &mut rows[..bar.height] {
            row[bar.column] = row[bar.column].max(bar.ink);
        }
        // The top of each bar is drawn onwards to the next one.
        if let Some(previous) = previous
            && previous.height > 0
            && previous.column < bar.column
        {
            rows[previous.height - 1][previous.column + 1..bar.column].fill(previous.ink);
        }
        previous = Some(bar);
    }
    rows
}

/// The figure at the end of an axis, and its unit.
fn axis_label(value: u64, unit: &str) -> (String, String) {
    let (scaled, unit) = if unit == "ms" { scale_time(value) } else { scale_count(value, unit) };
    let decimals = if value < 1000 {
        0
    } else if scaled < 10.0 {
        3
    } else if scaled < 100.0 {
        2
    } else {
        1
    };
    (format!("{scaled:LABEL_WIDTH$.decimals$}"), unit)
}

fn scale_time(milliseconds: u64) -> (f64, String) {
    let seconds = milliseconds as f64 / 1000.0;
    if milliseconds < 1000 {
        (milliseconds as f64, "ms".to_owned())
    } else if seconds < 3600.0 {
        (seconds, "s".to_owned())
    } else {
        (seconds / 3600.0, "h".to_owned())
    }
}

/// Like `ms_print`, this steps by 1024 for instructions as well as for bytes.
fn scale_count(count: u64, unit: &str) -> (f64, String) {
    let prefixes = ["", if unit == "i" { "k" } else { "K" }, "M", "G", "T", "P", "E"];
    let mut scaled = count as f64;
    let mut step = 0;
    while scaled >= 1000.0 {
        scaled /= 1024.0;
        step += 1;
    }
    (scaled, format!("{}{unit}", prefixes[step]))
}
