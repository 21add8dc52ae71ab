//! Writes massif.out. The format is strictly Massif's, since viewers reject anything more.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::{self, Write};

use super::{FrameNames, Profile, SiteId, Snapshot, TimeUnit};

const ROOT_LABEL: &str = "(heap allocation functions) malloc/new/new[], --alloc-fns, etc.";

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

impl Profile {
    pub fn write_massif(
        &self,
        out: &mut dyn Write,
        header: &Header,
        names: &dyn FrameNames,
    ) -> io::Result<()> {
        let options = if header.options.is_empty() { "(none)".to_owned() } else { header.options.join(" ") };
        let unit = match self.settings.time_unit {
            TimeUnit::Instructions => "i",
            TimeUnit::Milliseconds => "ms",
            TimeUnit::Bytes => "B",
        };
        writeln!(out, "desc: {}\ncmd: {}\ntime_unit: {unit}", one_line(&options), one_line(header.command))?;

        let mut by_callee: Vec<SiteId> = self.tree.sites().skip(1).collect();
        by_callee.sort_by_key(|&site| self.tree.callee(site).map(SiteId::index));
        for (number, snapshot) in self.snapshots().iter().enumerate() {
            let Snapshot { time, totals, .. } = snapshot;
            writeln!(out, "#-----------\nsnapshot={number}\n#-----------\ntime={time}")?;
            writeln!(
                out,
                "mem_heap_B={}\nmem_heap_extra_B={}\nmem_stacks_B={}",
                totals.heap, totals.extra, totals.stacks
            )?;
            let Some(detail) = &snapshot.detail else {
                writeln!(out, "heap_tree=empty")?;
                continue;
            };
            writeln!(out, "heap_tree={}", if snapshot.is_peak { "peak" } else { "detailed" })?;
            let threshold = self.settings.threshold;
            let cut_off = if totals.heap == 0 && threshold != 0.0 {
                1
            } else {
                (totals.sum() as f64 * threshold / 100.0) as u64
            };
            let bytes = self.tree.with_callers(detail.iter());
            TreeWriter { profile: self, names, by_callee: &by_callee, bytes, cut_off }.node(
                out,
                SiteId::ROOT,
                0,
            )?;
        }
        Ok(())
    }
}

struct TreeWriter<'a> {
    profile: &'a Profile,
    names: &'a dyn FrameNames,
    /// Every site but the root, sorted by parent.
    by_callee: &'a [SiteId],
    /// For the sites that existed at the snapshot.
    bytes: Vec<u64>,
    cut_off: u64,
}

enum Child {
    Site(SiteId),
    /// This many siblings that are below the threshold.
    Collapsed(usize),
}

impl TreeWriter<'_> {
    /// In the order in which they are written, with their bytes.
    fn children(&self, parent: SiteId) -> Vec<(u64, Child)> {
        let tree = &self.profile.tree;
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

    fn node(&self, out: &mut dyn Write, site: SiteId, mut depth: usize) -> io::Result<()> {
        let (bytes, children) = (self.bytes[site.index()], self.children(site));
        let (address, labels) = if site == SiteId::ROOT {
            (String::new(), vec![ROOT_LABEL.to_owned()])
        } else {
            let frame = self.profile.tree.frame(site);
            (format!("0x{:X}: ", self.names.address(frame)), self.names.labels(frame))
        };
        // Inlined calls form a chain, at the end of which hang the callers.
        for (position, label) in (1..).zip(&labels) {
            let count = if position == labels.len() { children.len() } else { 1 };
            writeln!(out, "{:depth$}n{count}: {bytes} {address}{}", "", one_line(label))?;
            depth += 1;
        }
        let threshold = self.profile.settings.threshold;
        children.into_iter().try_for_each(|(bytes, child)| match child {
            Child::Site(site) => self.node(out, site, depth),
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
