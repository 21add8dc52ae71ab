//! Finds which line of an older run is which of a newer one, for `diff` and the page.
//!
//! An edit moves lines, which must not show as one that vanished and another that appeared. Nor may a line get
//! another's change. So lines are paired only on evidence, and those that cannot be told apart are compared together,
//! under all of their numbers.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::model::{CallStack, StoredProfile};
use super::titles::Titles;
use crate::naming::frame::{FramePlace, ReportFrame};

#[derive(Clone, Copy)]
pub enum Side {
    Old,
    New,
}

/// The frames that stand for a run's own in a comparison. Those whose lines have not moved need none.
#[derive(Default)]
pub struct MovedLines([FxHashMap<*const ReportFrame, Rc<ReportFrame>>; 2]);

/// The titles of a function and of its lines' file.
type FunctionKey = (Rc<str>, Rc<str>);

/// What one run knows of one line.
#[derive(Default)]
struct Line<'a> {
    number: u64,
    /// The allocations and the bytes of the stacks through it. A massif.out has neither.
    work: (u64, u64),
    frames: Vec<&'a Rc<ReportFrame>>,
}

/// Lines of the old run, and those of the new one that they are compared with. Either may be empty.
type Pairing<'a> = (&'a [Line<'a>], &'a [Line<'a>]);

impl MovedLines {
    pub fn between(old: &StoredProfile, new: &StoredProfile, titles: &Titles) -> Self {
        let mut moved = Self::default();
        if std::ptr::eq(old, new) {
            return moved;
        }
        let old_functions = lines_by_function(old, titles);
        let new_functions = lines_by_function(new, titles);
        let old_ends = last_lines(&old_functions);
        let new_ends = last_lines(&new_functions);
        let unchanged_objects = objects_in_both(old, new);
        for (key, old_lines) in &old_functions {
            let Some(new_lines) = new_functions.get(key) else { continue };
            let (_, file) = key;
            let is_same_build =
                old_lines[0].frames[0].object().is_some_and(|path| unchanged_objects.contains(path));
            // An edit that added or removed lines would have moved the file's last one.
            if is_same_build || old_ends[file] == new_ends[file] {
                continue;
            }
            for pairing in pair(old_lines, new_lines) {
                moved.note(pairing);
            }
        }
        moved
    }

    fn note(&mut self, (old, new): Pairing) {
        let (first, remark) = match (old, new) {
            ([], _) => return,
            ([old], [new]) if old.number == new.number => return,
            ([first, ..], []) => (first.number, " in the baseline".to_owned()),
            (_, [first, rest @ ..]) => {
                let more = rest.last().map(|last| format!(" to {}", last.number)).unwrap_or_default();
                (first.number, format!("{more}, was {}", span(old)))
            }
        };
        for (stand_ins, lines) in self.0.iter_mut().zip([old, new]) {
            for frame in lines.iter().flat_map(|line| &line.frames) {
                stand_ins.insert(Rc::as_ptr(frame), Rc::new(frame.on_line(first, &remark)));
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

fn span(lines: &[Line]) -> String {
    match lines {
        [first, .., last] => format!("{} to {}", first.number, last.number),
        _ => lines.iter().map(|line| line.number.to_string()).collect(),
    }
}

/// Each function's lines, in order.
fn lines_by_function<'a>(
    profile: &'a StoredProfile,
    titles: &Titles,
) -> BTreeMap<FunctionKey, Vec<Line<'a>>> {
    let work = work_by_frame(profile);
    let mut functions: BTreeMap<FunctionKey, BTreeMap<u64, Line>> = BTreeMap::new();
    for frame in &profile.frames {
        let (FramePlace::Line(_, number), Some(file)) = (frame.place(), titles.of_file(frame)) else {
            continue;
        };
        let lines = functions.entry((titles.of(frame), file)).or_default();
        let line = lines.entry(number).or_insert(Line { number, ..Line::default() });
        add_work(&mut line.work, work.get(&Rc::as_ptr(frame)).copied().unwrap_or_default());
        line.frames.push(frame);
    }
    functions.into_iter().map(|(key, lines)| (key, lines.into_values().collect())).collect()
}

fn work_by_frame(profile: &StoredProfile) -> FxHashMap<*const ReportFrame, (u64, u64)> {
    let mut work = FxHashMap::default();
    for (frames, figures) in profile.run.iter().flat_map(|run| run.stacks()) {
        for frame in frames.iter() {
            add_work(
                work.entry(Rc::as_ptr(frame)).or_default(),
                (figures.allocations, figures.allocated_bytes),
            );
        }
    }
    work
}

fn add_work(sum: &mut (u64, u64), (allocations, bytes): (u64, u64)) {
    *sum = (sum.0.saturating_add(allocations), sum.1.saturating_add(bytes));
}

/// The last line that a run knows of each file, and the function that it is in.
fn last_lines<'a>(functions: &'a BTreeMap<FunctionKey, Vec<Line>>) -> FxHashMap<&'a Rc<str>, (u64, &'a str)> {
    let mut last_lines = FxHashMap::default();
    for ((function, file), lines) in functions {
        let own = (lines[lines.len() - 1].number, &**function);
        let last = last_lines.entry(file).or_insert(own);
        *last = own.max(*last);
    }
    last_lines
}

/// The paths of the old run's objects that the new one has too, by their build ids.
fn objects_in_both<'a>(old: &'a StoredProfile, new: &StoredProfile) -> FxHashSet<&'a str> {
    let new_objects = new.run.iter().flat_map(|run| &run.json.objects);
    let new_ids: BTreeSet<&String> = new_objects.filter_map(|object| object.build_id.as_ref()).collect();
    let old_objects = old.run.iter().flat_map(|run| &run.json.objects);
    let shared = old_objects.filter(|object| object.build_id.as_ref().is_some_and(|id| new_ids.contains(id)));
    shared.map(|object| object.path.as_str()).collect()
}

/// Pairs one function's lines. A line that did the same work in both runs is itself, and divides the others.
fn pair<'a>(mut old: &'a [Line], mut new: &'a [Line]) -> Vec<Pairing<'a>> {
    let mut pairings = Vec::new();
    while !have_same_spacing(old, new)
        && let Some((old_index, new_index)) = first_with_same_work(old, new)
    {
        pairings.extend(pair_by_order(&old[..old_index], &new[..new_index]));
        pairings.push((&old[old_index..=old_index], &new[new_index..=new_index]));
        old = &old[old_index + 1..];
        new = &new[new_index + 1..];
    }
    pairings.extend(pair_by_order(old, new));
    pairings
}

fn pair_by_order<'a>(old: &'a [Line], new: &'a [Line]) -> Vec<Pairing<'a>> {
    if have_same_spacing(old, new) {
        old.chunks(1).zip(new.chunks(1)).collect()
    } else if new.is_empty() {
        old.chunks(1).map(|line| (line, new)).collect()
    } else {
        vec![(old, new)]
    }
}

/// Whether the lines have moved as one block, if at all.
fn have_same_spacing(old: &[Line], new: &[Line]) -> bool {
    let gap = |pair: &[Line]| pair[1].number - pair[0].number;
    old.len() == new.len() && old.windows(2).map(gap).eq(new.windows(2).map(gap))
}

/// The indices of the first line whose work is that of just one line on each side.
fn first_with_same_work(old: &[Line], new: &[Line]) -> Option<(usize, usize)> {
    let sole_indices = |lines: &[Line]| {
        let mut indices = FxHashMap::default();
        for (index, line) in lines.iter().enumerate().filter(|(_, line)| line.work != (0, 0)) {
            indices.entry(line.work).and_modify(|sole| *sole = None).or_insert(Some(index));
        }
        indices
    };
    let new_indices = sole_indices(new);
    sole_indices(old).into_iter().filter_map(|(work, index)| index.zip(*new_indices.get(&work)?)).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is its number and its bytes.
    fn paired(old: &[(u64, u64)], new: &[(u64, u64)]) -> Vec<String> {
        let line = |&(number, bytes): &(u64, u64)| Line { number, work: (1, bytes), frames: Vec::new() };
        let [old, new] = [old, new].map(|lines| Vec::from_iter(lines.iter().map(line)));
        let pairings = pair(&old, &new).into_iter();
        pairings.map(|(old, new)| format!("{} > {}", span(old), span(new))).collect()
    }

    #[test]
    fn lines_that_moved_together_keep_their_order_whatever_they_allocate() {
        assert_eq!(paired(&[(8, 100), (9, 900)], &[(9, 900), (10, 100)]), ["8 > 9", "9 > 10"]);
    }

    #[test]
    fn a_line_that_does_the_same_work_shows_which_are_new_or_gone() {
        assert_eq!(paired(&[(8, 100)], &[(8, 500), (9, 100)]), [" > 8", "8 > 9"]);
        assert_eq!(paired(&[(7, 1), (8, 2), (9, 3)], &[(7, 2), (8, 4)]), ["7 > ", "8 > 7", "9 > 8"]);
    }

    #[test]
    fn lines_that_nothing_tells_apart_are_compared_together() {
        assert_eq!(paired(&[(8, 100)], &[(8, 500), (9, 200)]), ["8 > 8 to 9"]);
    }
}
