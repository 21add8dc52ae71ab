//! Matches the stacks of two moments, and sums what changed by group. `diff` and `check` both name growth so.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::naming::frame::{FramePlace, ReportFrame};
use crate::naming::holder::{Holder, with_via};
use crate::profile::one_line;
use crate::report::figures::{Figure, Measured, Unit};
use crate::report::grouping::{Grouping, Groups};
use crate::report::model::{CallStack, Moment};
use crate::report::{markdown, with_commas};

const CALLERS_SHOWN: usize = 3;

/// A figure at two moments. It is of bytes, unless a method is given another unit.
#[derive(Clone, Copy, Default)]
pub struct Bytes {
    pub old: u64,
    pub new: u64,
}

impl Bytes {
    pub fn before(old: u64) -> Self {
        Self { old, new: 0 }
    }

    pub fn after(new: u64) -> Self {
        Self { old: 0, new }
    }

    pub fn change(self) -> i128 {
        i128::from(self.new) - i128::from(self.old)
    }

    pub fn add(&mut self, other: Self) {
        self.old = self.old.saturating_add(other.old);
        self.new = self.new.saturating_add(other.new);
    }

    /// As in `1,500 B, from 1,000 B (+500 B)`.
    pub fn phrase(self) -> String {
        self.phrase_with(Unit::Bytes.suffix())
    }

    pub fn phrase_with(self, suffix: &str) -> String {
        let (old, new, change) = (with_commas(self.old), with_commas(self.new), signed(self.change()));
        format!("{new}{suffix}, from {old}{suffix} ({change}{suffix})")
    }

    /// A row of text: the change, and then what changed.
    pub fn line(self, subject: &str) -> String {
        self.line_in(Unit::Bytes, subject)
    }

    pub fn line_in(self, unit: Unit, subject: &str) -> String {
        format!("{:>14} {}  {}\n", signed(self.change()), unit.symbol(), one_line(subject))
    }

    /// A row of the table that [`markdown_heading`] starts. Both cells are Markdown already.
    pub fn markdown_row(self, subject: &str, detail: &str) -> String {
        markdown::row(&[
            &signed(self.change()),
            &with_commas(self.old),
            &with_commas(self.new),
            subject,
            detail,
        ])
    }

    /// Adds the three figures to a JSON object.
    pub fn serialize_into<M: SerializeMap>(self, object: &mut M) -> Result<(), M::Error> {
        self.serialize_in(Unit::Bytes, object)
    }

    pub fn serialize_in<M: SerializeMap>(self, unit: Unit, object: &mut M) -> Result<(), M::Error> {
        let ending = if unit == Unit::Bytes { "bytes" } else { "count" };
        object.serialize_entry(&format!("old_{ending}"), &self.old)?;
        object.serialize_entry(&format!("new_{ending}"), &self.new)?;
        object.serialize_entry(&format!("change_{ending}"), &self.change())
    }
}

pub fn signed(change: i128) -> String {
    let sign = if change < 0 { '-' } else { '+' };
    format!("{sign}{}", with_commas(change.unsigned_abs() as u64))
}

pub fn markdown_heading(subject: &str, detail: &str) -> String {
    markdown_heading_in(Unit::Bytes, subject, detail)
}

pub fn markdown_heading_in(unit: Unit, subject: &str, detail: &str) -> String {
    let unit = unit.symbol();
    format!("\n| Change ({unit}) | Before | After | {subject} | {detail} |\n|---:|---:|---:|---|---|\n")
}

/// How one group changed.
pub struct Change {
    grouping: Grouping,
    name: Rc<str>,
    pub bytes: Bytes,
    unit: Unit,
    /// The callers in the stack that changed most.
    callers: Vec<Rc<str>>,
    /// The wrapper in that stack.
    via: Option<Rc<str>>,
    /// The holder's line in that stack.
    place: Option<String>,
}

/// The changes, from the largest growth to the largest shrinkage.
pub struct Changes {
    pub list: Vec<Change>,
    /// Functions that were counted as one may hide a change.
    pub may_hide_some: bool,
}

/// The stacks in either moment that have the same functions, whatever their lines and addresses.
struct MatchedStacks {
    /// The last of them stands for all.
    frames: CallStack,
    bytes: Bytes,
}

/// One group's stacks so far.
struct GroupSum<'a> {
    bytes: Bytes,
    most_changed: &'a MatchedStacks,
}

impl Changes {
    /// Without an old moment, all that the new one holds is growth.
    pub fn between(old: Option<&Moment>, new: &Moment, groups: &Groups) -> Self {
        let matched = match_stacks(old, new, groups);
        let mut sums: BTreeMap<Rc<str>, GroupSum> = BTreeMap::new();
        for stacks in &matched {
            let empty = GroupSum { bytes: Bytes::default(), most_changed: stacks };
            let sum = sums.entry(groups.of_stack(&stacks.frames)).or_insert(empty);
            sum.bytes.add(stacks.bytes);
            if stacks.outranks(sum.most_changed, groups) {
                sum.most_changed = stacks;
            }
        }
        let has_bare_names = groups.grouping == Grouping::Function && !groups.titles.uses_full_names;
        let may_hide_some = has_bare_names && matched.iter().any(|stacks| may_have_namesakes(&stacks.frames));
        let changed = sums.into_iter().filter(|(_, sum)| sum.bytes.change() != 0);
        Self::sorted(changed.map(|(name, sum)| Change::new(name, &sum, groups)).collect(), may_hide_some)
    }

    /// There are none if either side does not have the figure by stack.
    pub fn of_figure(old: Option<Measured>, new: Measured, figure: Figure, groups: &Groups) -> Self {
        let mut changes = match (old.map(|old| old.by_stack(figure)), new.by_stack(figure)) {
            (Some(None), _) | (_, None) => Self::sorted(Vec::new(), false),
            (old, Some(new)) => Self::between(old.flatten().as_ref(), &new, groups),
        };
        for change in &mut changes.list {
            change.unit = figure.unit();
        }
        changes
    }

    /// The changes between two lists of sums, for groups that no stack tells apart.
    pub fn between_sums(old: Vec<(Rc<str>, u64)>, new: Vec<(Rc<str>, u64)>, grouping: Grouping) -> Self {
        let mut sums: BTreeMap<Rc<str>, Bytes> = BTreeMap::new();
        for (name, old) in old {
            sums.entry(name).or_default().add(Bytes::before(old));
        }
        for (name, new) in new {
            sums.entry(name).or_default().add(Bytes::after(new));
        }
        let changed = sums.into_iter().filter(|(_, bytes)| bytes.change() != 0);
        Self::sorted(changed.map(|(name, bytes)| Change::bare(grouping, name, bytes)).collect(), false)
    }

    fn sorted(mut list: Vec<Change>, may_hide_some: bool) -> Self {
        list.sort_by_key(|change| -change.bytes.change());
        Self { list, may_hide_some }
    }

    pub fn growth(&self) -> impl Iterator<Item = &Change> {
        self.list.iter().filter(|change| change.bytes.change() > 0)
    }
}

impl MatchedStacks {
    /// Of two that changed as much, the titles decide, so that both kinds of file give one answer.
    fn outranks(&self, other: &Self, groups: &Groups) -> bool {
        let titles =
            |stacks: &Self| stacks.frames.iter().map(|frame| groups.titles.of(frame)).collect::<Vec<_>>();
        let own_change = self.bytes.change().abs();
        let other_change = other.bytes.change().abs();
        own_change > other_change
            || (own_change == other_change && own_change > 0 && titles(self) < titles(other))
    }
}

/// Whether the holder is inlined, in a language that lets one file have several functions of one name.
fn may_have_namesakes(stack: &[Rc<ReportFrame>]) -> bool {
    let Holder { frame, position, .. } = Holder::of(stack.iter().cloned());
    let caller = stack.get(position + 1);
    let is_inlined =
        caller.is_some_and(|caller| caller.address == frame.address && caller.name != frame.name);
    is_inlined
        && !frame.is_library
        && matches!(frame.place(), FramePlace::Line(file, _) if !file.ends_with(".c"))
}

/// Gives each title a small number, so that a stack's key is cheap to make, to hash and to keep.
#[derive(Default)]
struct TitleNumbers {
    by_title: FxHashMap<Rc<str>, u32>,
    by_frame: FxHashMap<*const ReportFrame, u32>,
}

impl TitleNumbers {
    fn of_title(&mut self, title: Rc<str>) -> u32 {
        let next = self.by_title.len() as u32;
        *self.by_title.entry(title).or_insert(next)
    }

    fn of_frame(&mut self, frame: &Rc<ReportFrame>, groups: &Groups) -> u32 {
        if let Some(&number) = self.by_frame.get(&Rc::as_ptr(frame)) {
            return number;
        }
        let number = self.of_title(groups.titles.of(frame));
        self.by_frame.insert(Rc::as_ptr(frame), number);
        number
    }
}

fn match_stacks(old: Option<&Moment>, new: &Moment, groups: &Groups) -> Vec<MatchedStacks> {
    let old_stacks =
        old.into_iter().flat_map(Moment::stacks).map(|held| (held.frames, Bytes::before(held.bytes)));
    let new_stacks = new.stacks().map(|held| (held.frames, Bytes::after(held.bytes)));
    let mut numbers = TitleNumbers::default();
    let mut indices: FxHashMap<Vec<u32>, usize> = FxHashMap::default();
    let mut matched = Vec::new();
    for (frames, bytes) in old_stacks.chain(new_stacks) {
        let mut key: Vec<u32> = frames.iter().map(|frame| numbers.of_frame(frame, groups)).collect();
        // A function may have moved to another file or package.
        if groups.grouping != Grouping::Function {
            key.push(numbers.of_title(groups.of_stack(&frames)));
        }
        let index = *indices.entry(key).or_insert(matched.len());
        if index == matched.len() {
            matched.push(MatchedStacks { frames, bytes });
        } else {
            matched[index].frames = frames;
            matched[index].bytes.add(bytes);
        }
    }
    matched
}

impl Change {
    fn bare(grouping: Grouping, name: Rc<str>, bytes: Bytes) -> Self {
        Self { grouping, name, bytes, unit: Unit::Bytes, callers: Vec::new(), via: None, place: None }
    }

    fn new(name: Rc<str>, sum: &GroupSum, groups: &Groups) -> Self {
        let mut change = Self::bare(groups.grouping, name, sum.bytes);
        let stack = &sum.most_changed.frames;
        if groups.grouping != Grouping::Function {
            change.callers = groups.chain(stack).into_iter().skip(1).take(CALLERS_SHOWN).collect();
            return change;
        }
        let holder = Holder::of(stack.iter().cloned());
        let callers = stack.iter().skip(holder.position + 1);
        let own = callers.filter(|frame| !frame.is_library && frame.is_named());
        change.callers = own.take(CALLERS_SHOWN).map(|frame| groups.titles.of(frame)).collect();
        if let place @ FramePlace::Line(..) = holder.frame.place() {
            change.place = Some(place.to_string());
        }
        change.via = holder.via;
        change
    }

    /// The group, with its wrapper.
    pub fn subject(&self) -> String {
        with_via(&self.name, self.via.as_deref())
    }

    pub fn line(&self) -> String {
        self.bytes.line_in(self.unit, &self.with_callers(self.subject()))
    }

    /// The same, with the holder's file and line.
    pub fn placed_line(&self) -> String {
        let Some(place) = &self.place else { return self.line() };
        self.bytes.line_in(self.unit, &self.with_callers(format!("{} ({place})", self.subject())))
    }

    fn with_callers(&self, mut text: String) -> String {
        for caller in &self.callers {
            text += &format!(" <- {caller}");
        }
        text
    }

    pub fn markdown_row(&self) -> String {
        let callers: Vec<String> = self.callers.iter().map(|name| markdown::code(name)).collect();
        let via = self.via.as_deref().map(markdown::code);
        self.bytes.markdown_row(&with_via(&markdown::code(&self.name), via.as_deref()), &callers.join(" ← "))
    }
}

impl Serialize for Change {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry(self.grouping.noun(), &*self.name)?;
        self.bytes.serialize_in(self.unit, &mut object)?;
        object.serialize_entry("callers", &Vec::from_iter(self.callers.iter().map(|caller| &**caller)))?;
        object.serialize_entry("via", &self.via.as_deref())?;
        object.serialize_entry("place", &self.place)?;
        object.end()
    }
}
