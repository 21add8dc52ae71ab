//! Sums what changed between two moments, by group. `diff` and `check` both name growth so.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::place::Place;
use crate::naming::frame::{FramePlace, ReportFrame};
use crate::naming::holder::{Holder, with_via};
use crate::naming::line_match::LineMatch;
use crate::naming::names::{shorten, shorten_all};
use crate::profile::one_line;
use crate::report::figures::{Figure, Measured, Unit};
use crate::report::grouping::{Grouping, Groups};
use crate::report::holder_table::label;
use crate::report::model::{CallStack, Moment};
use crate::report::moved_lines::{MovedLines, Side};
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
    /// The name as text shows it.
    label: String,
    pub bytes: Bytes,
    unit: Unit,
    /// The callers in the stack that changed most.
    callers: Vec<Rc<str>>,
    /// The wrapper in that stack.
    via: Option<Rc<str>>,
    /// The holder's line, if all of the change is on one.
    place: Option<Place>,
    /// That line held something in the old run.
    had_place: bool,
    /// The function without its qualifier, if the place shows that.
    name_by_place: Option<Rc<str>>,
}

/// The changes, from the largest growth to the largest shrinkage.
pub struct Changes {
    pub list: Vec<Change>,
    /// Functions that were counted as one may hide a change.
    pub may_hide_some: bool,
}

/// What a function's change is divided into.
#[derive(Clone, Copy, PartialEq)]
pub enum Rows {
    ByGroup,
    ByLine,
}

/// The stacks of one row so far.
#[derive(Default)]
struct RowSum {
    bytes: Bytes,
    by_place: BTreeMap<Option<Place>, Bytes>,
    /// The stacks that have the same functions, whatever their lines, with one that stands for them.
    by_chain: FxHashMap<Vec<u32>, (CallStack, Bytes)>,
}

impl Changes {
    /// Without an old moment, all that the new one holds is growth.
    pub fn between(old: Option<&Moment>, new: &Moment, groups: &Groups) -> Self {
        Self::across(old, new, groups, None, Rows::ByGroup)
    }

    /// Each stack is charged by itself, just as a summary charges it. Without `lines`, equal numbers prove nothing.
    pub fn across(
        old: Option<&Moment>,
        new: &Moment,
        groups: &Groups,
        lines: Option<&MovedLines>,
        rows: Rows,
    ) -> Self {
        let in_common = |side, stack: &CallStack| {
            lines.map_or_else(|| stack.clone(), |lines| lines.in_common(side, stack))
        };
        let old_stacks = old.into_iter().flat_map(Moment::stacks);
        let old_stacks =
            old_stacks.map(|held| (in_common(Side::Old, &held.frames), Bytes::before(held.bytes)));
        let new_stacks =
            new.stacks().map(|held| (in_common(Side::New, &held.frames), Bytes::after(held.bytes)));
        let has_bare_names = groups.grouping == Grouping::Function && !groups.titles.uses_full_names;
        let mut may_hide_some = false;
        let mut numbers = TitleNumbers::default();
        let mut sums: BTreeMap<(Rc<str>, Option<Place>), RowSum> = BTreeMap::new();
        for (stack, bytes) in old_stacks.chain(new_stacks) {
            may_hide_some |= has_bare_names && may_have_namesakes(&stack);
            let place = holders_line(&stack, groups);
            let key = (groups.of_stack(&stack), place.clone().filter(|_| rows == Rows::ByLine));
            let chain = stack.iter().map(|frame| numbers.of_frame(frame, groups)).collect();
            let sum = sums.entry(key).or_default();
            sum.bytes.add(bytes);
            sum.by_place.entry(place).or_default().add(bytes);
            sum.by_chain.entry(chain).or_insert((stack, Bytes::default())).1.add(bytes);
        }
        let changed = sums.into_iter().filter(|(_, sum)| sum.bytes.change() != 0);
        let changes = changed.map(|((name, _), sum)| Change::new(name, &sum, groups, lines.is_some()));
        Self::sorted(changes.collect(), may_hide_some)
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
        let labels = shorten_all(list.iter().map(|change| &*change.name));
        for (change, label) in list.iter_mut().zip(labels) {
            change.label = label;
        }
        Self { list, may_hide_some }
    }

    pub fn growth(&self) -> impl Iterator<Item = &Change> {
        self.list.iter().filter(|change| change.bytes.change() > 0)
    }
}

impl RowSum {
    /// The stack that did most for the row's change. Among equals the titles decide, so that both kinds of file give
    /// one answer.
    fn most_changed(&self, groups: &Groups) -> Option<&CallStack> {
        let help = |bytes: &Bytes| bytes.change() * self.bytes.change().signum();
        let most = self.by_chain.values().map(|(_, bytes)| help(bytes)).max()?;
        let equals = self.by_chain.values().filter(|(_, bytes)| help(bytes) == most).map(|(stack, _)| stack);
        equals.min_by_key(|stack| Vec::from_iter(stack.iter().map(|frame| groups.titles.of(frame))))
    }

    /// A line whose figure is as before can be ruled out only if the lines have been paired.
    fn only_changed_place(&self, are_lines_paired: bool) -> Option<(&Place, Bytes)> {
        let mut changed = self.by_place.iter().filter(|(_, bytes)| !are_lines_paired || bytes.change() != 0);
        let (place, &bytes) = changed.next()?;
        Some((place.as_ref()?, bytes)).filter(|_| changed.next().is_none())
    }
}

/// Only a grouping by function has lines.
fn holders_line(stack: &[Rc<ReportFrame>], groups: &Groups) -> Option<Place> {
    if groups.grouping != Grouping::Function {
        return None;
    }
    Place::of_holder(stack, &groups.titles)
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
    fn of_frame(&mut self, frame: &Rc<ReportFrame>, groups: &Groups) -> u32 {
        *self.by_frame.entry(Rc::as_ptr(frame)).or_insert_with(|| {
            let next = self.by_title.len() as u32;
            *self.by_title.entry(groups.titles.of(frame)).or_insert(next)
        })
    }
}

impl Change {
    fn bare(grouping: Grouping, name: Rc<str>, bytes: Bytes) -> Self {
        let label = name.to_string();
        Self {
            grouping,
            name,
            label,
            bytes,
            unit: Unit::Bytes,
            callers: Vec::new(),
            via: None,
            place: None,
            had_place: false,
            name_by_place: None,
        }
    }

    fn new(name: Rc<str>, sum: &RowSum, groups: &Groups, are_lines_paired: bool) -> Self {
        let mut change = Self::bare(groups.grouping, name, sum.bytes);
        let Some(stack) = sum.most_changed(groups) else { return change };
        if groups.grouping != Grouping::Function {
            change.callers = groups.chain(stack).into_iter().skip(1).take(CALLERS_SHOWN).collect();
            return change;
        }
        let holder = Holder::of(stack.iter().cloned());
        let callers = stack.iter().skip(holder.position + 1);
        let own = callers.filter(|frame| !frame.is_library && frame.is_named());
        change.callers = own.take(CALLERS_SHOWN).map(|frame| groups.titles.of(frame)).collect();
        if let Some((place, bytes)) = sum.only_changed_place(are_lines_paired) {
            let shown = groups.titles.qualifier(&holder.frame).filter(|qualifier| place.shows(qualifier));
            change.name_by_place = shown.map(|_| groups.titles.name(&holder.frame).clone());
            change.had_place = bytes.old > 0;
            change.place = Some(place.clone());
        }
        change.via = holder.via;
        change
    }

    /// The group, with its wrapper.
    pub fn subject(&self) -> String {
        with_via(&self.label, self.via.as_deref())
    }

    pub fn line(&self) -> String {
        self.bytes.line_in(self.unit, &self.with_callers(self.subject()))
    }

    /// The group with its wrapper, its line and its callers.
    pub fn placed_text(&self) -> String {
        let name = self.name_by_place.as_deref().map_or_else(|| self.label.clone(), shorten);
        let place = self.place.as_ref().map(Place::to_string).unwrap_or_default();
        self.with_callers(label(&name, self.via.as_deref(), &place))
    }

    fn with_callers(&self, mut text: String) -> String {
        for caller in &self.callers {
            text += &format!(" <- {}", shorten(caller));
        }
        text
    }

    pub fn markdown_row(&self) -> String {
        self.markdown_row_with("")
    }

    /// The same, with the holder's line and a remark of our own.
    pub fn placed_markdown_row(&self, remark: &str) -> String {
        let place = self.place.as_ref().map(|place| format!(" at {}", markdown::code(&place.to_string())));
        self.markdown_row_with(&format!("{}, {remark}", place.unwrap_or_default()))
    }

    fn markdown_row_with(&self, after_name: &str) -> String {
        let callers: Vec<String> = self.callers.iter().map(|name| markdown::code(&shorten(name))).collect();
        let via = self.via.as_deref().map(markdown::code);
        let subject = with_via(&markdown::code(&self.label), via.as_deref()) + after_name;
        self.bytes.markdown_row(&subject, &callers.join(" ← "))
    }
}

impl Serialize for Change {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry(self.grouping.noun(), &*self.name)?;
        self.bytes.serialize_in(self.unit, &mut object)?;
        object.serialize_entry("callers", &Vec::from_iter(self.callers.iter().map(|caller| &**caller)))?;
        object.serialize_entry("via", &self.via.as_deref())?;
        let place = self.place.as_ref();
        object.serialize_entry("place", &place.and_then(Place::plain))?;
        object
            .serialize_entry("old_place", &place.filter(|_| self.had_place).and_then(Place::plain_before))?;
        object.serialize_entry("line_match", &place.and_then(|place| place.line_match).map(LineMatch::id))?;
        object.end()
    }
}
