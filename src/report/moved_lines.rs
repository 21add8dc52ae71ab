//! Gives the lines of two runs a meaning in common, for `diff` and the page.
//!
//! No line may get another's change. So the lines that `line_pairs` cannot pair are compared together, under all of
//! their numbers, or else stand for their own run alone.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hash};
use std::rc::Rc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::line_pairs::{Line, Lines, Pairing, Work, pair_file};
use super::model::{CallStack, StoredProfile};
use super::titles::Titles;
use crate::naming::frame::{FramePlace, ReportFrame};
use crate::naming::line_match::{LineMatch, Span};

#[derive(Clone, Copy)]
pub enum Side {
    Old,
    New,
}

/// The frames that stand for a run's own in a comparison. A line that is known not to have moved needs none.
#[derive(Default)]
pub struct MovedLines([FxHashMap<*const ReportFrame, Rc<ReportFrame>>; 2]);

/// One function's lines in one file and one run.
#[derive(Default)]
struct Function<'a> {
    lines: Vec<Line>,
    frames: BTreeMap<u64, Vec<&'a Rc<ReportFrame>>>,
}

/// A file's functions by their titles, each in the old run and in the new one.
type File<'a> = BTreeMap<Rc<str>, [Function<'a>; 2]>;

/// What the stacks through one frame did.
#[derive(Default)]
struct FrameWork {
    allocations: u64,
    bytes: u64,
    /// A hash of each chain of functions that it called.
    chains: Vec<u64>,
}

impl MovedLines {
    pub fn between(old: &StoredProfile, new: &StoredProfile, titles: &Titles) -> Self {
        let mut moved = Self::default();
        if std::ptr::eq(old, new) {
            return moved;
        }
        let mut files = BTreeMap::new();
        add_lines(&mut files, Side::Old, old, &objects_in_both(old, new), titles);
        add_lines(&mut files, Side::New, new, &objects_in_both(new, old), titles);
        for file in files.values() {
            let lines: Vec<Lines> = file.values().map(|[old, new]| (&*old.lines, &*new.lines)).collect();
            for (sides, pairings) in file.values().zip(pair_file(&lines)) {
                if needs_stand_ins(sides) {
                    pairings.iter().for_each(|pairing| moved.note(sides, pairing));
                }
            }
        }
        moved
    }

    fn note(&mut self, [old_side, new_side]: &[Function; 2], pairing: &Pairing) {
        let mut add = |side: Side, line: &Line, number, line_match| {
            for frame in &[old_side, new_side][side as usize].frames[&line.number] {
                self.0[side as usize].insert(Rc::as_ptr(frame), Rc::new(frame.on_line(number, line_match)));
            }
        };
        match *pairing {
            Pairing::Same(old, new) if old.number == new.number => {}
            Pairing::Same(old, new) => {
                let line_match = LineMatch::Moved { from: old.number };
                add(Side::Old, &old, new.number, line_match);
                add(Side::New, &new, new.number, line_match);
            }
            Pairing::Unknown((old, [])) => {
                old.iter().for_each(|line| add(Side::Old, line, line.number, LineMatch::OldOnly));
            }
            Pairing::Unknown(([], new)) => {
                new.iter().for_each(|line| add(Side::New, line, line.number, LineMatch::NewOnly));
            }
            Pairing::Unknown((old, new)) => {
                let line_match = LineMatch::Net { old: span(old), new: span(new) };
                old.iter().for_each(|line| add(Side::Old, line, new[0].number, line_match));
                new.iter().for_each(|line| add(Side::New, line, new[0].number, line_match));
            }
        }
    }

    /// A stack of one of the runs, with lines that mean the same in both.
    pub fn in_common(&self, side: Side, stack: &CallStack) -> CallStack {
        let stand_in = |frame| self.0[side as usize].get(&Rc::as_ptr(frame));
        if stack.iter().all(|frame| stand_in(frame).is_none()) {
            return stack.clone();
        }
        stack.iter().map(|frame| stand_in(frame).unwrap_or(frame).clone()).collect()
    }
}

/// A line's change is its function's own if the function is new, or has only that line in both runs.
fn needs_stand_ins([old, new]: &[Function; 2]) -> bool {
    match (&*old.lines, &*new.lines) {
        ([], _) => false,
        ([old], [new]) => old.number != new.number,
        _ => true,
    }
}

fn span(lines: &[Line]) -> Span {
    Span { first: lines[0].number, last: lines[lines.len() - 1].number }
}

/// The lines of `unchanged_objects` are left out, since their numbers mean the same in both runs.
fn add_lines<'a>(
    files: &mut BTreeMap<Rc<str>, File<'a>>,
    side: Side,
    profile: &'a StoredProfile,
    unchanged_objects: &FxHashSet<&str>,
    titles: &Titles,
) {
    for frame in &profile.frames {
        if let (FramePlace::Line(_, number), Some(file)) = (frame.place(), titles.of_file(frame))
            && !frame.object().is_some_and(|path| unchanged_objects.contains(path))
        {
            let sides = files.entry(file).or_default().entry(titles.of(frame)).or_default();
            sides[side as usize].frames.entry(number).or_default().push(frame);
        }
    }
    let work = work_by_frame(profile, titles);
    for sides in files.values_mut().flat_map(BTreeMap::values_mut) {
        let Function { lines, frames } = &mut sides[side as usize];
        lines.extend(frames.iter().map(|(&number, frames)| Line { number, work: work_of(frames, &work) }));
    }
}

fn work_by_frame(profile: &StoredProfile, titles: &Titles) -> FxHashMap<*const ReportFrame, FrameWork> {
    let mut work: FxHashMap<_, FrameWork> = FxHashMap::default();
    let mut title_hashes = FxHashMap::default();
    for (frames, figures) in profile.run.iter().flat_map(|run| run.stacks()) {
        let mut chain = 0;
        for frame in frames.iter() {
            let sum = work.entry(Rc::as_ptr(frame)).or_default();
            sum.allocations = sum.allocations.saturating_add(figures.allocations);
            sum.bytes = sum.bytes.saturating_add(figures.allocated_bytes);
            sum.chains.push(chain);
            let title = *title_hashes.entry(Rc::as_ptr(frame)).or_insert_with(|| hash(titles.of(frame)));
            chain = hash((chain, title));
        }
    }
    work
}

fn work_of(frames: &[&Rc<ReportFrame>], work: &FxHashMap<*const ReportFrame, FrameWork>) -> Option<Work> {
    let parts = || frames.iter().filter_map(|frame| work.get(&Rc::as_ptr(frame)));
    let allocations = parts().map(|part| part.allocations).fold(0, u64::saturating_add);
    let bytes = parts().map(|part| part.bytes).fold(0, u64::saturating_add);
    let chains: BTreeSet<&u64> = parts().flat_map(|part| &part.chains).collect();
    (allocations > 0 || bytes > 0).then(|| Work { allocations, bytes, callees: hash(chains) })
}

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

/// The paths of one run's objects that the other has too, by their build ids.
fn objects_in_both<'a>(one: &'a StoredProfile, other: &StoredProfile) -> FxHashSet<&'a str> {
    let others = other.run.iter().flat_map(|run| &run.json.objects);
    let ids: BTreeSet<&String> = others.filter_map(|object| object.build_id.as_ref()).collect();
    let objects = one.run.iter().flat_map(|run| &run.json.objects);
    let shared = objects.filter(|object| object.build_id.as_ref().is_some_and(|id| ids.contains(id)));
    shared.map(|object| object.path.as_str()).collect()
}
