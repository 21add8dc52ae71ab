//! `emumassif-report export`: a moment's stacks in other tools' formats.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::grouping::{Grouping, Groups};
use super::model::{CallStack, Moment, MomentChoice, StoredProfile};
use super::pprof::PprofWriter;
use crate::naming::frame::ReportFrame;
use crate::naming::holder::Holder;
use crate::profile::one_line;

pub struct Export<'a> {
    profile: &'a StoredProfile,
    choice: MomentChoice,
    moment: &'a Moment,
    groups: Option<Groups>,
}

impl<'a> Export<'a> {
    pub fn new(
        profile: &'a StoredProfile,
        choice: MomentChoice,
        grouping: Option<Grouping>,
    ) -> Result<Self, String> {
        let groups = grouping.map(|grouping| Groups::new(&[profile], grouping)).transpose()?;
        Ok(Self { profile, choice, moment: profile.moment(choice)?, groups })
    }

    /// The format that flamegraph.pl, inferno and speedscope read.
    pub fn folded(&self, out: &mut dyn Write) -> io::Result<()> {
        let Some(groups) = self.groups_of_calls() else {
            for stack in self.moment.stacks_in_tree_order() {
                writeln!(out, "{} {}", fold(&stack.frames), stack.bytes)?;
            }
            return Ok(());
        };
        let mut sums: BTreeMap<String, u64> = BTreeMap::new();
        for stack in self.moment.stacks() {
            let sum = sums.entry(fold(&regrouped(&stack.frames, groups))).or_default();
            *sum = sum.saturating_add(stack.bytes);
        }
        sums.iter().try_for_each(|(stack, bytes)| writeln!(out, "{stack} {bytes}"))
    }

    /// A row for each stack, or else for each group.
    pub fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        if let Some(groups) = &self.groups {
            writeln!(out, "bytes,{}", groups.grouping.noun())?;
            let sums = groups.sums_at(self.profile, self.choice);
            return sums.iter().try_for_each(|(group, bytes)| writeln!(out, "{bytes},{}", csv_cell(group)));
        }
        writeln!(out, "bytes,holder,place,stack")?;
        for stack in self.moment.stacks_in_tree_order() {
            let holder = Holder::of(stack.frames.iter().cloned()).frame;
            let name = csv_cell(&holder.name);
            let place = csv_cell(&holder.place().to_string());
            writeln!(out, "{},{name},{place},{}", stack.bytes, csv_cell(&fold(&stack.frames)))?;
        }
        Ok(())
    }

    /// `inuse_space` is the moment. A JSON profile adds the allocations of the whole run.
    pub fn pprof(&self, out: &mut dyn Write) -> io::Result<()> {
        let shown = |stack: &CallStack| match self.groups_of_calls() {
            Some(groups) => regrouped(stack, groups),
            None => stack.clone(),
        };
        let mut writer = PprofWriter::new();
        if let Some(run) = &self.profile.run {
            writer.sample_type("alloc_objects", "count");
            writer.sample_type("alloc_space", "bytes");
            writer.sample_type("inuse_space", "bytes");
            let held: FxHashMap<_, _> = self.moment.stacks().map(|stack| (stack.site, stack.bytes)).collect();
            for (site, (frames, figures)) in run.stacks().enumerate() {
                let in_use = held.get(&Some(site)).copied().unwrap_or(0);
                writer.sample(&shown(frames), &[figures.allocations, figures.allocated_bytes, in_use]);
            }
        } else {
            writer.sample_type("inuse_space", "bytes");
            for stack in self.moment.stacks() {
                writer.sample(&shown(&stack.frames), &[stack.bytes]);
            }
        }
        writer.write_packed(out)
    }

    /// The groups that stand in for a stack's calls. Calls are functions already.
    fn groups_of_calls(&self) -> Option<&Groups> {
        self.groups.as_ref().filter(|groups| groups.grouping != Grouping::Function)
    }
}

/// The paths that keep a moment's blocks, in place of the call stacks that allocated them.
pub struct RetainersExport(Vec<(CallStack, u64)>);

/// Each path as a stack, whose outermost frame is the root, with the bytes that it keeps itself.
fn retained_stacks(profile: &StoredProfile, choice: MomentChoice) -> Result<Vec<(CallStack, u64)>, String> {
    let Some(roots) = profile.run.as_ref().and_then(|run| run.retainers(choice)) else {
        return Err(format!(
            "{} has no retainers for {}; a JSON profile has them for the peak and the end with --retainers=yes, \
             and a snapshot for the end with --retainers",
            profile.name,
            choice.phrase()
        ));
    };
    let mut stacks = Vec::new();
    let mut pending = Vec::from_iter(roots.iter().rev().map(|root| (CallStack::default(), root)));
    while let Some((outer, row)) = pending.pop() {
        let frame = Rc::new(ReportFrame::stand_in(&row.name, &row.name, false));
        let stack: CallStack = std::iter::once(frame).chain(outer.iter().cloned()).collect();
        pending.extend(row.children.iter().rev().map(|child| (stack.clone(), child)));
        if row.own_bytes() > 0 {
            stacks.push((stack, row.own_bytes()));
        }
    }
    Ok(stacks)
}

impl RetainersExport {
    pub fn new(profile: &StoredProfile, choice: MomentChoice) -> Result<Self, String> {
        retained_stacks(profile, choice).map(Self)
    }

    pub fn folded(&self, out: &mut dyn Write) -> io::Result<()> {
        self.0.iter().try_for_each(|(path, bytes)| writeln!(out, "{} {bytes}", fold(path)))
    }

    pub fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "bytes,path")?;
        self.0.iter().try_for_each(|(path, bytes)| writeln!(out, "{bytes},{}", csv_cell(&fold(path))))
    }

    pub fn pprof(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut writer = PprofWriter::new();
        writer.sample_type("inuse_space", "bytes");
        for (path, bytes) in &self.0 {
            writer.sample(path, &[*bytes]);
        }
        writer.write_packed(out)
    }
}

/// A stack whose frames are groups. The innermost is the one that is charged.
fn regrouped(stack: &[Rc<ReportFrame>], groups: &Groups) -> CallStack {
    groups.chain(stack).iter().map(|name| Rc::new(ReportFrame::stand_in(name, name, false))).collect()
}

/// Joins the names, outermost first, with semicolons, which no name may then hold.
fn fold(stack: &[Rc<ReportFrame>]) -> String {
    let names: Vec<String> =
        stack.iter().rev().map(|frame| one_line(&frame.name).replace(';', ",")).collect();
    names.join(";")
}

fn csv_cell(text: &str) -> String {
    // A spreadsheet would run a cell that starts like a formula.
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("\"{guard}{}\"", one_line(text).replace('"', "\"\""))
}
