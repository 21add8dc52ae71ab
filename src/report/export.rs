//! `emumassif-report export`: a moment's stacks in other tools' formats.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::by_type;
use super::grouping::{Grouping, Groups};
use super::model::{CallStack, Moment, MomentChoice, StoredProfile};
use super::pprof::PprofWriter;
use crate::naming::frame::ReportFrame;
use crate::naming::holder::Holder;
use crate::profile::one_line;
use crate::profile::types::HeapType;

/// A spreadsheet would run a cell that starts with one of these.
const FORMULA_STARTS: [char; 4] = ['=', '+', '-', '@'];

/// What is exported, in each format.
pub trait Export {
    /// The format that flamegraph.pl, inferno and speedscope read.
    fn folded(&self, out: &mut dyn Write) -> io::Result<()>;
    fn csv(&self, out: &mut dyn Write) -> io::Result<()>;
    fn pprof(&self, out: &mut dyn Write) -> io::Result<()>;
}

/// The call stacks that allocated a moment's blocks.
pub struct StacksExport<'a> {
    profile: &'a StoredProfile,
    choice: MomentChoice,
    moment: &'a Moment,
    /// They are by function unless the user has chosen others.
    groups: Groups,
    is_grouped: bool,
}

impl<'a> StacksExport<'a> {
    pub fn new(
        profile: &'a StoredProfile,
        choice: MomentChoice,
        grouping: Option<Grouping>,
    ) -> Result<Self, String> {
        let groups = Groups::new(&[profile], grouping.unwrap_or(Grouping::Function))?;
        Ok(Self { profile, choice, moment: profile.moment(choice)?, groups, is_grouped: grouping.is_some() })
    }

    /// Other tools add up the frames of one name, so namesakes must have their files in theirs. The outermost is first.
    fn titles(&self, stack: &[Rc<ReportFrame>]) -> Vec<Rc<str>> {
        stack.iter().rev().map(|frame| self.groups.titles.of(frame)).collect()
    }
}

impl Export for StacksExport<'_> {
    fn folded(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.groups.grouping == Grouping::Function {
            let mut stacks = self.moment.stacks_in_tree_order().into_iter();
            return stacks.try_for_each(|stack| write_folded(out, self.titles(&stack.frames), stack.bytes));
        }
        let mut sums: BTreeMap<Vec<Rc<str>>, u64> = BTreeMap::new();
        for stack in self.moment.stacks() {
            let sum = sums.entry(self.groups.chain(&stack.frames).into_iter().rev().collect()).or_default();
            *sum = sum.saturating_add(stack.bytes);
        }
        sums.into_iter().try_for_each(|(groups, bytes)| write_folded(out, groups, bytes))
    }

    /// A row for each stack, or else for each group.
    fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.is_grouped {
            writeln!(out, "bytes,{}", self.groups.grouping.noun())?;
            let sums = self.groups.sums_at(self.profile, self.choice);
            return sums.iter().try_for_each(|(group, bytes)| writeln!(out, "{bytes},{}", csv_cell(group)));
        }
        writeln!(out, "bytes,holder,place,stack")?;
        for stack in self.moment.stacks_in_tree_order() {
            let holder = Holder::of(stack.frames.iter().cloned()).frame;
            let name = csv_cell(&self.groups.of_frame(&holder));
            let place = csv_cell(&holder.place().to_string());
            writeln!(
                out,
                "{},{name},{place},{}",
                stack.bytes,
                csv_cell(&joined(self.titles(&stack.frames)))
            )?;
        }
        Ok(())
    }

    /// `inuse_space` is the moment. A JSON profile adds the allocations of the whole run.
    fn pprof(&self, out: &mut dyn Write) -> io::Result<()> {
        let shown = |stack: &CallStack| match self.groups.grouping {
            Grouping::Function => stack.clone(),
            _ => regrouped(stack, &self.groups),
        };
        let title = |frame: &ReportFrame| self.groups.titles.of(frame);
        let mut writer = PprofWriter::new(&title);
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
}

impl Export for RetainersExport {
    fn folded(&self, out: &mut dyn Write) -> io::Result<()> {
        self.0.iter().try_for_each(|(path, bytes)| write_folded(out, steps(path), *bytes))
    }

    fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "bytes,path")?;
        self.0
            .iter()
            .try_for_each(|(path, bytes)| writeln!(out, "{bytes},{}", csv_cell(&joined(steps(path)))))
    }

    fn pprof(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut writer = PprofWriter::new(&|step| step.name.clone());
        writer.sample_type("inuse_space", "bytes");
        for (path, bytes) in &self.0 {
            writer.sample(path, &[*bytes]);
        }
        writer.write_packed(out)
    }
}

/// A moment's types, each under the call stacks that allocated it.
pub struct TypesExport<'a> {
    types: &'a [HeapType],
    sites: &'a [CallStack],
    groups: Groups,
}

impl<'a> TypesExport<'a> {
    pub fn new(profile: &'a StoredProfile, choice: MomentChoice) -> Result<Self, String> {
        Ok(Self {
            types: by_type::types_at(profile, choice)?,
            sites: profile.run.as_ref().map_or(&[], |run| &run.sites),
            groups: Groups::new(&[profile], Grouping::Function)?,
        })
    }

    /// Each stack's innermost frame is a type, and the others are the user's functions.
    fn stacks(&self) -> BTreeMap<Vec<Rc<str>>, u64> {
        let mut sums: BTreeMap<Vec<Rc<str>>, u64> = BTreeMap::new();
        for heap_type in self.types {
            for held in &heap_type.stacks {
                let callers = self.groups.chain(&self.sites[held.stack]).into_iter().rev();
                *sums.entry(callers.chain([heap_type.name.as_str().into()]).collect()).or_default() +=
                    held.bytes;
            }
        }
        sums
    }
}

impl Export for TypesExport<'_> {
    fn folded(&self, out: &mut dyn Write) -> io::Result<()> {
        self.stacks().into_iter().try_for_each(|(names, bytes)| write_folded(out, names, bytes))
    }

    fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "bytes,type,count,size,padding_bytes")?;
        self.types.iter().try_for_each(|HeapType { name, bytes, count, size, padding_bytes, .. }| {
            writeln!(out, "{bytes},{},{count},{size},{padding_bytes}", csv_cell(name))
        })
    }

    fn pprof(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut writer = PprofWriter::new(&|frame| frame.name.clone());
        writer.sample_type("inuse_space", "bytes");
        for (names, bytes) in self.stacks() {
            let frames = names.iter().rev().map(|name| Rc::new(ReportFrame::stand_in(name, name, false)));
            writer.sample(&Vec::from_iter(frames), &[bytes]);
        }
        writer.write_packed(out)
    }
}

/// A stack whose frames are groups. The innermost is the one that is charged.
fn regrouped(stack: &[Rc<ReportFrame>], groups: &Groups) -> CallStack {
    groups.chain(stack).iter().map(|name| Rc::new(ReportFrame::stand_in(name, name, false))).collect()
}

/// The names along a retainer's path, from its root.
fn steps(path: &[Rc<ReportFrame>]) -> Vec<Rc<str>> {
    path.iter().rev().map(|step| step.name.clone()).collect()
}

/// Joins the names with semicolons, which no name may then hold.
fn joined(names: impl IntoIterator<Item = Rc<str>>) -> String {
    Vec::from_iter(names.into_iter().map(|name| one_line(&name).replace(';', ","))).join(";")
}

fn write_folded(out: &mut dyn Write, names: Vec<Rc<str>>, bytes: u64) -> io::Result<()> {
    writeln!(out, "{} {bytes}", joined(names.into_iter().map(without_final_number)))
}

/// A flame graph tool reads two numbers at the end of a line as two runs' counts. So `rows 7` becomes `rows #7`.
fn without_final_number(name: Rc<str>) -> Rc<str> {
    let is_number = |word: &str| {
        word.starts_with(|first: char| first.is_ascii_digit())
            && word.chars().all(|character| character.is_ascii_digit() || character == '.')
    };
    match name.trim_end().rsplit_once(char::is_whitespace) {
        Some((start, last)) if is_number(last) => format!("{start} #{last}").into(),
        _ => name,
    }
}

/// Where `;` separates cells, as it does in much of Europe, each part of a cell between two is a cell of its own.
fn csv_cell(text: &str) -> String {
    let guarded = |part: &str| {
        let start = part.trim_start_matches(|character: char| character.is_whitespace() || character == '"');
        let guard = if start.starts_with(FORMULA_STARTS) { "'" } else { "" };
        format!("{guard}{}", part.replace('"', "\"\""))
    };
    format!("\"{}\"", Vec::from_iter(one_line(text).split(';').map(guarded)).join(";"))
}
