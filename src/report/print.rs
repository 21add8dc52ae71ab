//! `emumassif-report print`: the report that Valgrind's `ms_print` prints, byte for byte.

use std::io::{self, Write};

use super::graph::graph;
use super::model::{Moment, StoredProfile};
use super::tree::TreeNode;
use super::with_commas;
use crate::profile::one_line;

const RULE: &str = "--------------------------------------------------------------------------------";

pub struct PrintLayout {
    /// Nodes below this percentage are hidden.
    pub threshold: f64,
    /// The graph's size, in characters.
    pub width: usize,
    pub height: usize,
}

/// `arguments` are repeated in the heading.
pub fn whole(
    out: &mut dyn Write,
    profile: &StoredProfile,
    layout: &PrintLayout,
    arguments: &[String],
) -> io::Result<()> {
    writeln!(out, "{RULE}\nCommand:            {}", one_line(&profile.command))?;
    write!(out, "Massif arguments:  ")?;
    for description in &profile.descriptions {
        writeln!(out, "{}", one_line(description))?;
    }
    write!(out, "ms_print arguments:")?;
    for argument in arguments {
        write!(out, " {argument}")?;
    }
    writeln!(out, "\n{RULE}\n\n")?;
    write!(out, "{}", graph(profile, layout.width, layout.height))?;

    let mut detailed = Vec::new();
    for (number, snapshot) in profile.snapshots.iter().enumerate() {
        if snapshot.is_detailed() {
            detailed.push(format!("{number}{}", if snapshot.is_peak { " (peak)" } else { "" }));
        }
    }
    writeln!(out, "\nNumber of snapshots: {}", profile.snapshots.len())?;
    writeln!(out, " Detailed snapshots: [{}]\n", detailed.join(", "))?;
    table(out, profile, layout, profile.snapshots.iter().enumerate())
}

/// The given snapshots' rows under their numbers, each detailed one with its tree.
pub fn table<'a>(
    out: &mut dyn Write,
    profile: &StoredProfile,
    layout: &PrintLayout,
    snapshots: impl IntoIterator<Item = (usize, &'a Moment)>,
) -> io::Result<()> {
    let time_heading = format!("time({})", profile.time_unit);
    let mut needs_heading = true;
    for (number, snapshot) in snapshots {
        if needs_heading {
            writeln!(out, "{RULE}")?;
            row(out, ["n", &time_heading, "total(B)", "useful-heap(B)", "extra-heap(B)", "stacks(B)"])?;
            writeln!(out, "{RULE}")?;
        }
        let totals = snapshot.totals;
        let [time, total, heap, extra, stacks] =
            [snapshot.time, totals.sum(), totals.heap, totals.extra, totals.stacks].map(with_commas);
        row(out, [&number.to_string(), &time, &total, &heap, &extra, &stacks])?;
        let printer = TreePrinter {
            out,
            total: totals.sum(),
            threshold: layout.threshold,
            indent: String::new(),
            open: Vec::new(),
        };
        printer.print(&snapshot.tree())?;
        needs_heading = snapshot.is_detailed();
    }
    Ok(())
}

fn row(out: &mut dyn Write, [number, time, total, heap, extra, stacks]: [&str; 6]) -> io::Result<()> {
    writeln!(out, "{number:>3} {time:>14} {total:>16} {heap:>16} {extra:>13} {stacks:>12}")
}

struct TreePrinter<'a> {
    out: &'a mut dyn Write,
    /// The bytes that count as 100%.
    total: u64,
    threshold: f64,
    /// The lines that lead down to later siblings, which start each row.
    indent: String,
    open: Vec<OpenNode>,
}

/// A node whose children are being printed.
struct OpenNode {
    /// How much of the indent its children's rows start with.
    indent_length: usize,
    hidden_count: usize,
    hidden_bytes: u64,
}

impl TreePrinter<'_> {
    fn print(mut self, tree: &[TreeNode]) -> io::Result<()> {
        let has_later_sibling = later_siblings(tree);
        for (index, node) in tree.iter().enumerate() {
            self.close_down_to(node.depth)?;
            let is_under_hidden_node = node.depth > self.open.len();
            if is_under_hidden_node || self.hide(node) {
                continue;
            }
            self.print_node(node, has_later_sibling[index])?;
            let is_leaf = tree.get(index + 1).is_none_or(|next| next.depth <= node.depth);
            if is_leaf {
                writeln!(self.out, "{}", self.indent)?;
            }
        }
        self.close_down_to(0)
    }

    fn percent(&self, bytes: u64) -> f64 {
        if self.total == 0 { 0.0 } else { 100.0 * bytes as f64 / self.total as f64 }
    }

    /// If a node is below the threshold, adds it to its parent's hidden ones and returns true.
    fn hide(&mut self, node: &TreeNode) -> bool {
        if self.percent(node.bytes) >= self.threshold {
            return false;
        }
        let Some(parent) = self.open.last_mut() else { return false };
        parent.hidden_count += 1;
        parent.hidden_bytes = parent.hidden_bytes.saturating_add(node.bytes);
        true
    }

    fn print_node(&mut self, node: &TreeNode, has_later_sibling: bool) -> io::Result<()> {
        if let Some(parent) = self.open.last() {
            self.indent.truncate(parent.indent_length);
            write!(self.out, "{}->", self.indent)?;
            self.indent += if has_later_sibling { "| " } else { "  " };
        }
        self.open.push(OpenNode { indent_length: self.indent.len(), hidden_count: 0, hidden_bytes: 0 });
        let share = self.percent(node.bytes);
        let label = node.frame.massif_label().to_string();
        writeln!(self.out, "{share:05.2}% ({}B) {}", with_commas(node.bytes), one_line(&label))
    }

    /// Closes the open nodes at `depth` and below, each with a row for the children that it hides.
    fn close_down_to(&mut self, depth: usize) -> io::Result<()> {
        while self.open.len() > depth
            && let Some(node) = self.open.pop()
        {
            if node.hidden_count > 0 {
                let indent = &self.indent[..node.indent_length];
                let share = self.percent(node.hidden_bytes);
                writeln!(
                    self.out,
                    "{indent}->{share:05.2}% ({}B) in {}+ places, all below ms_print's threshold ({:05.2}%)\n{indent}",
                    with_commas(node.hidden_bytes),
                    node.hidden_count,
                    self.threshold
                )?;
            }
        }
        Ok(())
    }
}

/// Says of each node whether its parent has another child after it.
fn later_siblings(tree: &[TreeNode]) -> Vec<bool> {
    let mut has_later_sibling = vec![false; tree.len()];
    // Going backwards, this says for each depth whether a node was seen there since the last shallower one.
    let mut seen_at_depth = Vec::new();
    for (index, node) in tree.iter().enumerate().rev() {
        seen_at_depth.resize(node.depth + 1, false);
        has_later_sibling[index] = seen_at_depth[node.depth];
        seen_at_depth[node.depth] = true;
    }
    has_later_sibling
}
