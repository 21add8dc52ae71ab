//! `--by`: charges each stack to a function, a file, a package, a thread or a process. `overview`, `diff`,
//! `export` and the page all ask here for each stack, and only add up what they are told, so their rows agree.

use std::cmp::Reverse;
use std::rc::Rc;

use clap::ValueEnum;
use rustc_hash::FxHashMap;

use super::model::{CallStack, Moment, MomentChoice, StoredProfile};
use super::package::{Package, Standing};
use super::titles::Titles;
use crate::naming::frame::{BELOW_THRESHOLD, ReportFrame, UNNAMED};
use crate::naming::holder::Holder;
use crate::naming::names::object_name;
use crate::profile::FrameKind;
use crate::profile::processes::JsonProcess;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Grouping {
    /// The innermost function of your own
    Function,
    /// That function's source file
    File,
    /// The innermost shared library, Rust crate, or Go or Python package that is not a runtime or libc
    Package,
    /// The thread that allocated; profile with --separate-threads=yes
    Thread,
    /// The process; profile with --whole-tree=yes
    Process,
    /// The type of the values in a block; profile with --retainers=yes
    Type,
}

impl Grouping {
    /// What one of its groups is called.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::File => "file",
            Self::Package => "package",
            Self::Thread => "thread",
            Self::Process => "process",
            Self::Type => "type",
        }
    }

    /// The grouping for the figures that only stacks have, such as allocations. `by_type` has the rest.
    pub fn of_stacks(self) -> Self {
        if self == Self::Type { Self::Function } else { self }
    }

    pub fn plural(self) -> String {
        let ending = if self == Self::Process { "es" } else { "s" };
        format!("{}{ending}", self.noun())
    }

    /// Says what a profile lacks for this grouping, in words that read on from its name.
    fn lack(self, profile: &StoredProfile) -> Option<&'static str> {
        let has = |kind| profile.frames.iter().any(|frame| frame.kind == kind);
        let has_lines = || profile.frames.iter().any(|frame| frame.source_path().is_some());
        // A massif.out names a frame's object only where it has no line. A runtime's lines would never be charged.
        let is_of_unknown_package = |frame: &Rc<ReportFrame>| {
            frame.source_path().is_some() && (!frame.is_library || frame.kind == FrameKind::Python)
        };
        match self {
            Self::File if !has_lines() => {
                Some("names no source file; build the program with -g, or use --by=package")
            }
            Self::Package if profile.run.is_none() && profile.frames.iter().any(is_of_unknown_package) => {
                Some(
                    "is a massif.out, which does not say where a source file is from; profile with --json-out-file",
                )
            }
            Self::Thread if !has(FrameKind::Thread) => {
                Some("does not tell threads apart; profile with --separate-threads=yes")
            }
            Self::Process if !has(FrameKind::Process) => {
                Some("is of one process; profile with --whole-tree=yes")
            }
            Self::Type => Some("has no types for a test's figures; use another --by"),
            _ => None,
        }
    }
}

/// The groups of one or more profiles. A group has the same name in each of them.
pub struct Groups {
    pub grouping: Grouping,
    pub(super) titles: Titles,
    /// Only a grouping by package fills this in.
    packages: FxHashMap<*const ReportFrame, Package>,
}

impl Groups {
    /// An error names the option that would give the grouping.
    pub fn new(profiles: &[&StoredProfile], grouping: Grouping) -> Result<Self, String> {
        let mut packages = FxHashMap::default();
        for profile in profiles {
            if let Some(lack) = grouping.lack(profile) {
                return Err(format!("cannot group by {}: {} {lack}", grouping.noun(), profile.name));
            }
            if grouping == Grouping::Package {
                packages.extend(profile.frames.iter().map(|frame| (Rc::as_ptr(frame), Package::of(frame))));
            }
        }
        Ok(Self { grouping, titles: Titles::new(profiles), packages })
    }

    /// The group that a stack's bytes are charged to.
    pub fn of_stack(&self, stack: &[Rc<ReportFrame>]) -> Rc<str> {
        self.of_frame(&self.charged(stack).0)
    }

    /// The group that one frame belongs to. A thread or a process is a group of its own under any grouping.
    pub fn of_frame(&self, frame: &ReportFrame) -> Rc<str> {
        match (self.grouping, frame.kind) {
            (Grouping::Thread, FrameKind::Thread) | (Grouping::Process, FrameKind::Process) => {
                frame.name[frame.kind.label_prefix().len()..].into()
            }
            (Grouping::File, FrameKind::Code | FrameKind::Python) => {
                self.titles.of_file(frame).unwrap_or_else(|| match frame.object() {
                    Some(path) => format!("(no source file, in {})", object_name(path)).into(),
                    None => frame.name.clone(),
                })
            }
            (Grouping::Package, FrameKind::Code | FrameKind::Python) => self.package(frame).name,
            _ => self.titles.of(frame),
        }
    }

    /// A stack in terms of its groups: the one that is charged, and then those that called it.
    pub(super) fn chain(&self, stack: &[Rc<ReportFrame>]) -> Vec<Rc<str>> {
        let (charged, position) = self.charged(stack);
        let mut chain = vec![self.of_frame(&charged)];
        let callers = stack.iter().skip(position + 1).filter(|frame| self.is_worth_naming(frame));
        chain.extend(callers.map(|frame| self.of_frame(frame)));
        chain.dedup();
        chain
    }

    /// Each group's sum of the amounts, largest first. Groups with nothing are left out.
    pub(super) fn sums(&self, amounts: impl Iterator<Item = (CallStack, u64)>) -> Vec<(Rc<str>, u64)> {
        let mut sums: FxHashMap<Rc<str>, u64> = FxHashMap::default();
        for (stack, amount) in amounts.filter(|&(_, amount)| amount > 0) {
            let sum = sums.entry(self.of_stack(&stack)).or_default();
            *sum = sum.saturating_add(amount);
        }
        largest_first(sums)
    }

    /// A stack's frame names only its program. For the peak and the end, a JSON profile also has each process's own
    /// sum. Returns those, if the grouping is by process.
    pub(super) fn process_sums(
        &self,
        profile: &StoredProfile,
        choice: MomentChoice,
    ) -> Option<Vec<(Rc<str>, u64)>> {
        let processes = &profile.run.as_ref()?.json.processes;
        let bytes_of: fn(&JsonProcess) -> u64 = match choice {
            _ if self.grouping != Grouping::Process || processes.is_empty() => return None,
            MomentChoice::Peak => |process| process.peak_bytes,
            MomentChoice::End => |process| process.at_exit_bytes,
            // An empty heap is shared out in any way that the other side of a comparison is.
            MomentChoice::Snapshot(_) => {
                return (profile.moment(choice).ok()?.totals.heap == 0).then(Vec::new);
            }
        };
        let label = |process: &JsonProcess| process.label().into();
        let holding = processes.iter().filter(|process| bytes_of(process) > 0);
        Some(largest_first(holding.map(|process| (label(process), bytes_of(process)))))
    }

    /// Each group's bytes at one of a profile's moments, largest first.
    pub(super) fn sums_at(&self, profile: &StoredProfile, choice: MomentChoice) -> Vec<(Rc<str>, u64)> {
        self.process_sums(profile, choice).unwrap_or_else(|| {
            let stacks = profile.moment(choice).into_iter().flat_map(Moment::stacks);
            self.sums(stacks.map(|stack| (stack.frames, stack.bytes)))
        })
    }

    /// The frame whose group is charged, and its position in the stack.
    pub(super) fn charged(&self, stack: &[Rc<ReportFrame>]) -> (Rc<ReportFrame>, usize) {
        let position = match self.grouping {
            Grouping::Function | Grouping::File | Grouping::Type => {
                let holder = Holder::of(stack.iter().cloned());
                return (holder.frame, holder.position);
            }
            Grouping::Package => {
                (0..stack.len()).min_by_key(|&position| Reverse(self.package(&stack[position]).standing))
            }
            Grouping::Thread => stack.iter().position(|frame| frame.kind == FrameKind::Thread),
            Grouping::Process => stack.iter().position(|frame| frame.kind == FrameKind::Process),
        };
        if let Some(position) = position {
            return (stack[position].clone(), position);
        }
        // A massif.out's threshold may have cut off the end of the stack.
        let is_collapsed = stack.last().is_some_and(|frame| &*frame.name == BELOW_THRESHOLD);
        let name = if is_collapsed { BELOW_THRESHOLD } else { UNNAMED };
        (Rc::new(ReportFrame::stand_in(name, name, true)), stack.len())
    }

    fn is_worth_naming(&self, caller: &ReportFrame) -> bool {
        match (self.grouping, caller.kind) {
            (_, FrameKind::Thread | FrameKind::Process) => true,
            (Grouping::Package, _) => self.package(caller).standing == Standing::Ordinary,
            (Grouping::File, _) => !caller.is_library && caller.source_path().is_some(),
            _ => !caller.is_library && caller.is_named(),
        }
    }

    fn package(&self, frame: &ReportFrame) -> Package {
        self.packages.get(&std::ptr::from_ref(frame)).cloned().unwrap_or_else(|| Package::of(frame))
    }
}

pub(super) fn largest_first(sums: impl IntoIterator<Item = (Rc<str>, u64)>) -> Vec<(Rc<str>, u64)> {
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(group, sum)| (Reverse(*sum), group.clone()));
    sums
}
