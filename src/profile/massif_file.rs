//! Writes massif.out. The format is strictly Massif's, since viewers reject anything more.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::{self, Write};

use super::{CallTree, FrameNames, LiveProfile, LiveSnapshot, Settings, SiteId, TimeUnit, Totals};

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
        for (number, LiveSnapshot { time, totals, detail, is_peak }) in snapshots.iter().enumerate() {
            let kind = if detail.is_none() {
                "empty"
            } else if *is_peak {
                "peak"
            } else {
                "detailed"
            };
            write_figures(out, number, *time, *totals, kind)?;
            if let Some(detail) = detail {
                let cut_off = if totals.heap == 0 && threshold != 0.0 {
                    1
                } else {
                    (totals.sum() as f64 * threshold / 100.0) as u64
                };
                trees.write(out, measure.root_label(), detail.iter(), cut_off)?;
            }
        }
        Ok(())
    }
}

impl Header<'_> {
    pub(super) fn write(&self, out: &mut dyn Write, unit: TimeUnit) -> io::Result<()> {
        let options = if self.options.is_empty() { "(none)".to_owned() } else { self.options.join(" ") };
        let unit = unit.symbol();
        writeln!(out, "desc: {}\ncmd: {}\ntime_unit: {unit}", one_line(&options), one_line(self.command))
    }
}

pub(super) fn write_figures(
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

pub(super) struct TreeWriter<'a> {
    tree: &'a CallTree,
    names: &'a dyn FrameNames,
    threshold: f64,
    /// Every site but the root, sorted by parent.
    by_callee: Vec<SiteId>,
    /// Of the tree being written, for the sites that existed at its snapshot.
    bytes: Vec<u64>,
    cut_off: u64,
}

enum Child {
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
        own.for_each(|bytes| self.bytes.push(bytes));
        self.tree.add_callers(&mut self.bytes);
        self.cut_off = cut_off;
        self.node(out, SiteId::ROOT, "", &[root_label.to_owned()], 0)
    }

    /// In the order in which they are written, with their bytes.
    fn children(&self, parent: SiteId) -> Vec<(u64, Child)> {
        let tree = self.tree;
        let first = self
            .by_callee
            .partition_point(|&site| tree.callee(site).map(SiteId::index) < Some(parent.index()));
        let callers = self.by_callee[first..].iter().take_while(|&&site| tree.callee(site) == Some(parent));
        let existing = callers.filter_map(|&site| Some((*self.bytes.get(site.index())?, Child::Site(site))));
        let (mut shown, small): (Vec<_>, Vec<_>) = existing.partition(|child| child.0 >= self.cut_off);
        if !small.is_empty() {
            shown.push((small.iter().map(|child| child.0).sum(), Child::Collapsed(small.len())));
        }
        shown.sort_by_key(|(bytes, child)| match child {
            Child::Site(site) => (Reverse(*bytes), self.names.address(tree.frame(*site))),
            Child::Collapsed(_) => (Reverse(*bytes), 0),
        });
        shown
    }

    fn node(
        &self,
        out: &mut dyn Write,
        site: SiteId,
        address: &str,
        labels: &[String],
        mut depth: usize,
    ) -> io::Result<()> {
        let (bytes, children) = (self.bytes[site.index()], self.children(site));
        // Inlined calls form a chain, at the end of which hang the callers.
        for (position, label) in (1..).zip(labels) {
            let count = if position == labels.len() { children.len() } else { 1 };
            writeln!(out, "{:depth$}n{count}: {bytes} {address}{}", "", one_line(label))?;
            depth += 1;
        }
        let threshold = self.threshold;
        children.into_iter().try_for_each(|(bytes, child)| match child {
            Child::Site(site) => {
                let frame = self.tree.frame(site);
                self.node(
                    out,
                    site,
                    &format!("0x{:X}: ", self.names.address(frame)),
                    &self.names.labels(frame),
                    depth,
                )
            }
            Child::Collapsed(count) => {
                let places = if count == 1 { "place," } else { "places, all" };
                writeln!(
                    out,
                    "{:depth$}n0: {bytes} in {count} {places} below massif's threshold ({threshold:.2}%)",
                    ""
                )
            }
        })
    }
}
