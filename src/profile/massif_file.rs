//! Writes massif.out for the session and for `xtree`.
//!
//! The format is strictly Massif's, since viewers reject anything more.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::{self, Write};

use super::{CallTree, FrameNames, LiveProfile, LiveSnapshot, Settings, SiteId, TimeUnit, Totals};

/// What the file says of the run, before its snapshots.
pub struct Header<'a> {
    /// The tool options as they were given.
    pub options: &'a [String],
    pub command: &'a str,
}

/// Guest text with its control characters spelled out, so that it cannot start a line of its own.
pub fn one_line(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let spell = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(spell).collect()
}

impl LiveProfile {
    /// `snapshots` are usually [`Self::snapshots`].
    pub fn write_massif(
        &self,
        out: &mut dyn Write,
        header: &Header,
        snapshots: &[LiveSnapshot],
        names: &dyn FrameNames,
    ) -> io::Result<()> {
        let Settings { time_unit, threshold, measure, .. } = self.settings;
        header.write(out, time_unit)?;
        let mut trees = TreeWriter::new(&self.tree, names, threshold);
        for (number, snapshot) in snapshots.iter().enumerate() {
            write_figures(out, number, snapshot.time, snapshot.totals, tree_kind(snapshot))?;
            if let Some(detail) = &snapshot.detail {
                trees.write(out, measure.root_label(), detail.iter(), cut_off(snapshot.totals, threshold))?;
            }
        }
        Ok(())
    }
}

fn tree_kind(snapshot: &LiveSnapshot) -> &'static str {
    if snapshot.detail.is_none() {
        "empty"
    } else if snapshot.is_peak {
        "peak"
    } else {
        "detailed"
    }
}

/// The least bytes that a node needs to be shown.
fn cut_off(totals: Totals, threshold: f64) -> u64 {
    if totals.heap == 0 && threshold != 0.0 {
        return 1;
    }
    (totals.sum() as f64 * threshold / 100.0) as u64
}

impl Header<'_> {
    pub fn write(&self, out: &mut dyn Write, unit: TimeUnit) -> io::Result<()> {
        let options = if self.options.is_empty() { "(none)".to_owned() } else { self.options.join(" ") };
        let unit = unit.symbol();
        writeln!(out, "desc: {}\ncmd: {}\ntime_unit: {unit}", one_line(&options), one_line(self.command))
    }
}

pub fn write_figures(
    out: &mut dyn Write,
    number: usize,
    time: u64,
    totals: Totals,
    kind: &str,
) -> io::Result<()> {
    let Totals { heap, extra, stacks } = totals;
    writeln!(out, "#-----------\nsnapshot={number}\n#-----------\ntime={time}")?;
    writeln!(out, "mem_heap_B={heap}\nmem_heap_extra_B={extra}\nmem_stacks_B={stacks}\nheap_tree={kind}")
}

pub struct TreeWriter<'a> {
    tree: &'a CallTree,
    names: &'a dyn FrameNames,
    threshold: f64,
    /// Every site but the root, sorted by parent.
    by_callee: Vec<SiteId>,
    /// The figures of the tree being written, for the sites that existed at its snapshot.
    bytes: Vec<u64>,
    cut_off: u64,
}

struct TreeChild {
    bytes: u64,
    kind: ChildKind,
}

enum ChildKind {
    Site(SiteId),
    /// This many siblings that are below the threshold.
    Collapsed(usize),
}

impl<'a> TreeWriter<'a> {
    pub fn new(tree: &'a CallTree, names: &'a dyn FrameNames, threshold: f64) -> Self {
        let mut by_callee: Vec<SiteId> = tree.sites().skip(1).collect();
        by_callee.sort_by_key(|&site| tree.callee(site).map(SiteId::index));
        Self { tree, names, threshold, by_callee, bytes: Vec::new(), cut_off: 0 }
    }

    /// `own` has each site's figure without its callers'.
    pub fn write(
        &mut self,
        out: &mut dyn Write,
        root_label: &str,
        own: impl Iterator<Item = u64>,
        cut_off: u64,
    ) -> io::Result<()> {
        self.bytes.clear();
        // Unlike `extend`, this lets a chain of chunks run as plain loops.
        own.for_each(|bytes| self.bytes.push(bytes));
        self.tree.add_callers(&mut self.bytes);
        self.cut_off = cut_off;
        self.node(out, SiteId::ROOT, "", &[root_label.to_owned()], 0)
    }

    fn callers(&self, parent: SiteId) -> impl Iterator<Item = SiteId> {
        let callee_index = |site| self.tree.callee(site).map(SiteId::index);
        let first = self.by_callee.partition_point(|&site| callee_index(site) < Some(parent.index()));
        self.by_callee[first..]
            .iter()
            .copied()
            .take_while(move |&site| self.tree.callee(site) == Some(parent))
    }

    /// A node's children, in the order in which they are written.
    fn children(&self, parent: SiteId) -> Vec<TreeChild> {
        let mut children = Vec::new();
        let mut small_count = 0;
        let mut small_bytes = 0;
        for site in self.callers(parent) {
            let Some(&bytes) = self.bytes.get(site.index()) else { continue };
            if bytes >= self.cut_off {
                children.push(TreeChild { bytes, kind: ChildKind::Site(site) });
            } else {
                small_count += 1;
                small_bytes += bytes;
            }
        }
        if small_count > 0 {
            children.push(TreeChild { bytes: small_bytes, kind: ChildKind::Collapsed(small_count) });
        }
        children.sort_by_key(|child| match child.kind {
            ChildKind::Site(site) => (Reverse(child.bytes), self.names.address(self.tree.frame(site))),
            ChildKind::Collapsed(_) => (Reverse(child.bytes), 0),
        });
        children
    }

    fn node(
        &self,
        out: &mut dyn Write,
        site: SiteId,
        address: &str,
        labels: &[String],
        mut depth: usize,
    ) -> io::Result<()> {
        let bytes = self.bytes[site.index()];
        let children = self.children(site);
        // Inlined calls form a chain, at the end of which hang the callers.
        for (position, label) in (1..).zip(labels) {
            let count = if position == labels.len() { children.len() } else { 1 };
            writeln!(out, "{:depth$}n{count}: {bytes} {address}{}", "", one_line(label))?;
            depth += 1;
        }
        for child in children {
            match child.kind {
                ChildKind::Site(site) => {
                    let frame = self.tree.frame(site);
                    let address = format!("0x{:X}: ", self.names.address(frame));
                    self.node(out, site, &address, &self.names.labels(frame), depth)?;
                }
                ChildKind::Collapsed(count) => self.collapsed(out, child.bytes, count, depth)?,
            }
        }
        Ok(())
    }

    fn collapsed(&self, out: &mut dyn Write, bytes: u64, count: usize, depth: usize) -> io::Result<()> {
        let places = if count == 1 { "place," } else { "places, all" };
        let threshold = self.threshold;
        writeln!(
            out,
            "{:depth$}n0: {bytes} in {count} {places} below massif's threshold ({threshold:.2}%)",
            ""
        )
    }
}
