//! Decides which lines of a source file in one run are which in another, for `moved_lines`.
//!
//! A profile has no source text, and neither a line's number nor its place in the order shows that it is the same
//! statement. So a line is paired only by what it did, or by a shift that such lines prove on both sides of it.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

/// What one run knows of one line.
#[derive(Clone, Copy)]
pub struct Line {
    pub number: u64,
    /// A massif.out does not record it.
    pub work: Option<Work>,
}

/// What the stacks through a line did in a whole run.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Work {
    pub allocations: u64,
    pub bytes: u64,
    /// A hash of the chains of functions that the line called.
    pub callees: u64,
}

/// Some lines of one function in the old run and in the new one, each in order.
pub type Lines<'a> = (&'a [Line], &'a [Line]);

pub enum Pairing<'a> {
    Same(Line, Line),
    /// Nothing shows which of these is which. Either side may be empty.
    Unknown(Lines<'a>),
}

/// A paired line's number in the old run, and how far it has moved.
type Landmark = (u64, i128);

/// The numbers of the lines that neither their work nor a shift explains, in each run.
#[derive(Default)]
struct Edits {
    old: BTreeSet<i128>,
    new: BTreeSet<i128>,
}

impl Edits {
    fn add(&mut self, (old, new): Lines) {
        self.old.extend(old.iter().map(|line| i128::from(line.number)));
        self.new.extend(new.iter().map(|line| i128::from(line.number)));
    }

    /// Both landmarks must have moved equally far.
    fn lie_between(&self, [(first, moved), (last, _)]: [Landmark; 2]) -> bool {
        let [first, last] = [first, last].map(i128::from);
        let has_some = |numbers: &BTreeSet<i128>, moved| {
            numbers.range(first + moved + 1..).next().is_some_and(|&number| number < last + moved)
        };
        has_some(&self.old, 0) || has_some(&self.new, moved)
    }
}

/// Pairs the lines of each function of one file.
pub fn pair_file<'a>(functions: &[Lines<'a>]) -> Vec<Vec<Pairing<'a>>> {
    let by_work: Vec<Vec<Pairing>> = functions.iter().map(|&lines| pair_by_work(lines)).collect();
    // The start of the file cannot move.
    let mut landmarks = vec![(0, 0)];
    for pairing in by_work.iter().flatten() {
        if let Pairing::Same(old, new) = pairing {
            landmarks.push((old.number, shift(old, new)));
        }
    }
    landmarks.sort_unstable();
    let mut edits = Edits::default();
    for pairing in by_work.iter().flatten() {
        if let Pairing::Unknown(lines) = *pairing
            && landmarks_moved_alike(lines, &landmarks).is_none()
        {
            edits.add(lines);
        }
    }
    // Two landmarks can move equally far by chance if there was an edit between them, even in another function.
    let is_proven =
        |lines| landmarks_moved_alike(lines, &landmarks).is_some_and(|ends| !edits.lie_between(ends));
    let by_shift = |pairing| match pairing {
        Pairing::Unknown(lines) if is_proven(lines) => in_order(lines),
        _ => vec![pairing],
    };
    by_work.into_iter().map(|pairings| pairings.into_iter().flat_map(by_shift).collect()).collect()
}

fn shift(old: &Line, new: &Line) -> i128 {
    i128::from(new.number) - i128::from(old.number)
}

fn in_order((old, new): Lines) -> Vec<Pairing> {
    old.iter().zip(new).map(|(&old, &new)| Pairing::Same(old, new)).collect()
}

/// The lines that their work identifies divide the others into stretches.
fn pair_by_work<'a>((old, new): Lines<'a>) -> Vec<Pairing<'a>> {
    let mut pairings = Vec::new();
    let (mut old_start, mut new_start) = (0, 0);
    for (old_index, new_index) in identified((old, new)) {
        pairings.extend(pair_if_unchanged((&old[old_start..old_index], &new[new_start..new_index])));
        pairings.push(Pairing::Same(old[old_index], new[new_index]));
        (old_start, new_start) = (old_index + 1, new_index + 1);
    }
    pairings.extend(pair_if_unchanged((&old[old_start..], &new[new_start..])));
    pairings
}

/// Lines that share their work with others are still known if the whole stretch did just as before.
fn pair_if_unchanged((old, new): Lines) -> Vec<Pairing> {
    let is_unchanged = have_same_spacing((old, new))
        && old.iter().zip(new).all(|(old, new)| old.work.is_some() && old.work == new.work);
    if is_unchanged { in_order((old, new)) } else { vec![Pairing::Unknown((old, new))] }
}

fn have_same_spacing((old, new): Lines) -> bool {
    let gap = |pair: &[Line]| pair[1].number - pair[0].number;
    old.len() == new.len() && old.windows(2).map(gap).eq(new.windows(2).map(gap))
}

/// The indices of the lines whose work is that of just one line on each side, where that is unlikely to be chance.
fn identified((old, new): Lines) -> Vec<(usize, usize)> {
    let new_indices = sole_indices(new);
    let in_both = |(work, index): (Work, Option<usize>)| index.zip(*new_indices.get(&work)?);
    let mut matches = Vec::from_iter(sole_indices(old).into_iter().filter_map(in_both));
    matches.sort_unstable();
    let matches = without_crossings(&matches);
    if !have_same_spacing((old, new)) {
        return matches;
    }
    // There may have been no edit, and a line may have grown to the old size of another. So a match that says
    // otherwise needs a neighbour that has moved as far.
    let shifts = Vec::from_iter(matches.iter().map(|&(from, to)| shift(&old[from], &new[to])));
    let is_credible = |at: usize| {
        let neighbours = [at.checked_sub(1), Some(at + 1)].into_iter().flatten();
        matches[at].0 == matches[at].1
            || neighbours.filter_map(|at| shifts.get(at)).any(|&to| to == shifts[at])
    };
    (0..matches.len()).filter(|&at| is_credible(at)).map(|at| matches[at]).collect()
}

/// For each work, the index of its line, unless it has several.
fn sole_indices(lines: &[Line]) -> FxHashMap<Work, Option<usize>> {
    let mut indices = FxHashMap::default();
    for (index, line) in lines.iter().enumerate() {
        if let Some(work) = line.work {
            indices.entry(work).and_modify(|sole| *sole = None).or_insert(Some(index));
        }
    }
    indices
}

/// Two lines that have changed places look just like two that have exchanged their sizes, so neither is known.
fn without_crossings(matches: &[(usize, usize)]) -> Vec<(usize, usize)> {
    let mut new_order = Vec::from_iter(matches.iter().map(|&(_, new)| new));
    new_order.sort_unstable();
    let mut furthest = 0;
    let mut kept = Vec::new();
    for (&(old, new), in_order) in matches.iter().zip(new_order) {
        furthest = new.max(furthest);
        if new == furthest && new == in_order {
            kept.push((old, new));
        }
    }
    kept
}

/// The paired lines around a stretch, if it has moved just as far as they have and has no sign of an edit within it.
fn landmarks_moved_alike((old, new): Lines, landmarks: &[Landmark]) -> Option<[Landmark; 2]> {
    if old.is_empty() || !have_same_spacing((old, new)) {
        return None;
    }
    let before = landmarks.partition_point(|&(number, _)| number < old[0].number).saturating_sub(1);
    let after = landmarks.partition_point(|&(number, _)| number <= old[old.len() - 1].number);
    let around = landmarks.get(before..=after)?;
    let fits = around.iter().all(|&(_, moved)| moved == shift(&old[0], &new[0]))
        && (old.len() == 1 || seem_in_order((old, new)));
    fits.then(|| [landmarks[before], landmarks[after]])
}

/// Each line calls what its counterpart did, and none has taken over the work of another.
fn seem_in_order((old, new): Lines) -> bool {
    let old_works: FxHashSet<Work> = old.iter().filter_map(|line| line.work).collect();
    old.iter().zip(new).all(|(old, new)| {
        let Some((old, new)) = old.work.zip(new.work) else { return false };
        old == new || (old.callees == new.callees && !old_works.contains(&new))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is its number and its bytes. Lines of a megabyte or more each call something else.
    fn paired(old: &[(u64, u64)], new: &[(u64, u64)]) -> String {
        let line = |&(number, bytes): &(u64, u64)| Line {
            number,
            work: Some(Work { allocations: 1, bytes, callees: bytes >> 20 }),
        };
        let [old, new] = [old, new].map(|lines| Vec::from_iter(lines.iter().map(line)));
        let numbers = |lines: &[Line]| Vec::from_iter(lines.iter().map(|line| line.number));
        let text = |pairing: &Pairing| match pairing {
            Pairing::Same(old, new) => format!("{}={}", old.number, new.number),
            Pairing::Unknown((old, new)) => format!("{:?}?{:?}", numbers(old), numbers(new)),
        };
        Vec::from_iter(pair_file(&[(&old, &new)])[0].iter().map(text)).join(" ")
    }

    #[test]
    fn a_line_that_does_the_same_work_shows_which_are_new_or_gone() {
        assert_eq!(paired(&[(8, 100)], &[(8, 500), (9, 100)]), "[]?[8] 8=9");
        assert_eq!(paired(&[(4, 9), (5, 2), (6, 3)], &[(4, 2), (5, 3), (6, 7)]), "[4]?[] 5=4 6=5 []?[6]");
        assert_eq!(paired(&[(4, 1), (5, 5), (7, 7)], &[(5, 1), (6, 5), (7, 7)]), "4=5 5=6 7=7");
        assert_eq!(paired(&[(4, 8), (5, 8)], &[(6, 8), (7, 8)]), "4=6 5=7");
    }

    #[test]
    fn neither_order_nor_an_equal_number_is_evidence() {
        assert_eq!(paired(&[(4, 100)], &[(6, 500)]), "[4]?[6]");
        assert_eq!(paired(&[(4, 1), (5, 2)], &[(4, 3), (5, 4)]), "[4, 5]?[4, 5]");
    }

    #[test]
    fn figures_that_may_have_changed_hands_identify_nothing() {
        assert_eq!(paired(&[(4, 1), (5, 2), (6, 9)], &[(4, 2), (5, 1), (6, 9)]), "[4, 5]?[4, 5] 6=6");
        assert_eq!(paired(&[(4, 4), (5, 8), (6, 9)], &[(4, 8), (5, 16), (6, 9)]), "[4, 5]?[4, 5] 6=6");
    }

    #[test]
    fn a_shift_counts_only_if_it_is_proven_on_both_sides() {
        let old = [(3, 1), (4, 20), (5, 30), (6, 9)];
        assert_eq!(paired(&old, &[(5, 1), (6, 21), (7, 31), (8, 9)]), "3=5 4=6 5=7 6=8");
        assert_eq!(paired(&old, &[(5, 1), (6, 21), (7, 31), (9, 9)]), "3=5 [4, 5]?[6, 7] 6=9");
        assert_eq!(paired(&old, &[(3, 1), (4, 1 << 20), (5, 2 << 20), (6, 9)]), "3=3 [4, 5]?[4, 5] 6=6");
    }
}
