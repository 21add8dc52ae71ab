//! The report that Valgrind's `ms_print` prints, byte for byte.

use std::io::{self, Write};

use super::timeline::{Snapshot, Timeline};
use super::with_commas;
use crate::profile::one_line;

const RULE: &str = "--------------------------------------------------------------------------------";

pub struct Layout {
    /// A percentage.
    pub threshold: f64,
    pub width: usize,
    pub height: usize,
}

/// `arguments` are repeated in the heading.
pub fn whole(
    out: &mut dyn Write,
    timeline: &Timeline,
    layout: &Layout,
    arguments: &[String],
) -> io::Result<()> {
    let descriptions: String =
        timeline.descriptions.iter().map(|line| format!("{}\n", one_line(line))).collect();
    let arguments: String = arguments.iter().map(|argument| format!(" {argument}")).collect();
    writeln!(out, "{RULE}\nCommand:            {}", one_line(&timeline.command))?;
    writeln!(out, "Massif arguments:  {descriptions}ms_print arguments:{arguments}\n{RULE}\n\n")?;
    write!(out, "{}", graph(timeline, layout.width, layout.height))?;

    let snapshots = timeline.snapshots.iter().enumerate();
    let detailed = snapshots.clone().filter(|(_, snapshot)| !snapshot.tree.is_empty());
    let detailed: Vec<String> = detailed
        .map(|(number, snapshot)| format!("{number}{}", if snapshot.is_peak { " (peak)" } else { "" }))
        .collect();
    writeln!(
        out,
        "\nNumber of snapshots: {}\n Detailed snapshots: [{}]\n",
        timeline.snapshots.len(),
        detailed.join(", ")
    )?;
    table(out, timeline, layout, snapshots)
}

/// The given snapshots' rows, each detailed one with its tree.
pub fn table<'a>(
    out: &mut dyn Write,
    timeline: &Timeline,
    layout: &Layout,
    snapshots: impl Iterator<Item = (usize, &'a Snapshot)>,
) -> io::Result<()> {
    let row = |out: &mut dyn Write, [n, time, total, heap, extra, stacks]: [&str; 6]| {
        writeln!(out, "{n:>3} {time:>14} {total:>16} {heap:>16} {extra:>13} {stacks:>12}")
    };
    let mut needs_heading = true;
    for (number, snapshot @ Snapshot { time, totals, tree, .. }) in snapshots {
        if needs_heading {
            writeln!(out, "{RULE}")?;
            row(
                out,
                [
                    "n",
                    &format!("time({})", timeline.time_unit),
                    "total(B)",
                    "useful-heap(B)",
                    "extra-heap(B)",
                    "stacks(B)",
                ],
            )?;
            writeln!(out, "{RULE}")?;
        }
        let [time, total, heap, extra, stacks] =
            [*time, totals.sum(), totals.heap, totals.extra, totals.stacks].map(with_commas);
        row(out, [&number.to_string(), &time, &total, &heap, &extra, &stacks])?;
        write_tree(out, timeline, snapshot, layout.threshold)?;
        needs_heading = !tree.is_empty();
    }
    Ok(())
}

/// A node whose children are being printed.
struct Open {
    /// How much of the indent is its children's.
    indent_length: usize,
    hidden_count: usize,
    hidden_bytes: u64,
}

fn write_tree(
    out: &mut dyn Write,
    timeline: &Timeline,
    Snapshot { tree, totals, .. }: &Snapshot,
    threshold: f64,
) -> io::Result<()> {
    let total = totals.sum();
    let percent = |bytes: u64| if total == 0 { 0.0 } else { 100.0 * bytes as f64 / total as f64 };
    // Going backwards, a node is a last child unless a sibling was seen since the last shallower node.
    let (mut is_last, mut has_later) = (vec![true; tree.len()], Vec::new());
    for (index, node) in tree.iter().enumerate().rev() {
        has_later.resize(node.depth as usize + 1, false);
        is_last[index] = !std::mem::replace(&mut has_later[node.depth as usize], true);
    }
    let (mut indent, mut open) = (String::new(), Vec::<Open>::new());
    // One more round than there are nodes, to close those still open.
    for (index, is_last) in is_last.into_iter().chain([true]).enumerate() {
        let depth = tree.get(index).map_or(0, |node| node.depth as usize);
        while let Some(Open { indent_length, hidden_count, hidden_bytes }) = open.pop_if({
            let is_done = open.len() > depth;
            move |_| is_done
        }) {
            if hidden_count > 0 {
                let (indent, bytes, share) =
                    (&indent[..indent_length], with_commas(hidden_bytes), percent(hidden_bytes));
                writeln!(
                    out,
                    "{indent}->{share:05.2}% ({bytes}B) in {hidden_count}+ places, all below ms_print's threshold ({threshold:05.2}%)\n{indent}"
                )?;
            }
        }
        // Anything deeper lies under a hidden node.
        let Some(node) = tree.get(index).filter(|_| depth == open.len()) else { continue };
        if let Some(parent) = open.last_mut() {
            if threshold != 0.0 && (total == 0 || percent(node.bytes) < threshold) {
                (parent.hidden_count, parent.hidden_bytes) =
                    (parent.hidden_count + 1, parent.hidden_bytes.saturating_add(node.bytes));
                continue;
            }
            indent.truncate(parent.indent_length);
            write!(out, "{indent}->")?;
            indent += if is_last { "  " } else { "| " };
        }
        let text = one_line(&timeline.labels[node.label as usize].text);
        writeln!(out, "{:05.2}% ({}B) {text}", percent(node.bytes), with_commas(node.bytes))?;
        if tree.get(index + 1).is_none_or(|next| next.depth <= node.depth) {
            writeln!(out, "{indent}")?;
        }
        open.push(Open { indent_length: indent.len(), hidden_count: 0, hidden_bytes: 0 });
    }
    Ok(())
}

/// A label of five characters, and its unit.
fn axis_label(value: u64, unit: &str) -> (String, String) {
    let (mut scaled, mut step) = (value as f64, 0);
    let unit = if unit == "ms" {
        for size in [1000.0, 3600.0] {
            if scaled < size {
                break;
            }
            (scaled, step) = (scaled / size, step + 1);
        }
        ["ms", "s", "h"][step].to_owned()
    } else {
        while scaled >= 1000.0 {
            (scaled, step) = (scaled / 1024.0, step + 1);
        }
        format!("{}{unit}", ["", if unit == "i" { "k" } else { "K" }, "M", "G", "T", "P", "E"][step])
    };
    let decimals = [(value, 1000), (scaled as u64, 10), (scaled as u64, 100)]
        .iter()
        .position(|(figure, bound)| figure < bound);
    (format!("{scaled:5.0$}", decimals.map_or(1, |case| [0, 3, 2][case])), unit)
}

pub(super) fn graph(timeline: &Timeline, width: usize, height: usize) -> String {
    /// Where bars overlap, the later of these wins.
    const MARKS: [char; 4] = [' ', ':', '@', '#'];
    let highest = timeline.snapshots.iter().map(|snapshot| snapshot.totals.sum()).max().unwrap_or(0).max(1);
    let end = timeline.snapshots.last().map_or(0, |last| last.time).max(1);
    let (mut rows, mut previous) = (vec![vec![0; width]; height], None);
    for snapshot in &timeline.snapshots {
        let column = (((snapshot.time as f64 / end as f64) * width as f64) as usize).min(width - 1);
        let mark = if snapshot.is_peak { 3 } else { 1 + usize::from(!snapshot.tree.is_empty()) };
        let top = (1..=height)
            .take_while(|&row| snapshot.totals.sum() as f64 >= row as f64 * (highest as f64 / height as f64))
            .count();
        rows[..top].iter_mut().for_each(|row| row[column] = mark.max(row[column]));
        if let Some((from, top @ 1.., mark)) = previous.replace((column, top, mark)) {
            (from + 1..column).for_each(|between| rows[top - 1][between] = mark);
        }
    }
    let ((y_label, y_unit), (x_label, x_unit)) =
        (axis_label(highest, "B"), axis_label(end, &timeline.time_unit));
    let lines = rows.iter().rev().enumerate().map(|(index, row)| {
        let margin = if index == 0 { format!("{y_label}^") } else { "     |".to_owned() };
        format!("{margin}{}\n", row.iter().map(|&mark| MARKS[mark]).collect::<String>())
    });
    let (axis, gap) = ("-".repeat(width - 1), " ".repeat(width.saturating_sub(5)));
    format!("    {y_unit:>2}\n{}   0 +{axis}>{x_unit}\n     0{gap}{x_label}\n", lines.collect::<String>())
}
