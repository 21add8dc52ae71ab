//! The sections of `--retainers`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::rows::MOST_RIVALS;
use super::{goroutines, savings};
use crate::naming::names::shorten;
use crate::profile::json::JsonProfile;
use crate::profile::retainers::{Retainer, Rival, StackBytes, WastedBytes};
use crate::report::model::MomentChoice;
use crate::report::section::{Section, SectionView, share_row};
use crate::report::with_commas;

/// A row needs this percentage of the heap to be shown, unless the user asked for so many rows.
const LEAST_PERCENT: u64 = 1;
/// A part of a row needs this percentage of the heap.
const LEAST_PART_PERCENT: u64 = 5;
/// A part with this percentage of its row is what the row is about.
const MAIN_PART_PERCENT: u64 = 80;
/// A second owner of this percentage of a row counts as one of all of it.
const WHOLE_PERCENT: u64 = 95;
/// A longer type loses its template arguments.
const LONGEST_TYPE: usize = 60;

/// A row with the path that leads to it.
#[derive(Clone)]
struct Path<'a> {
    steps: Vec<&'a Retainer>,
    /// Its children have lines of their own, so it stands for its own blocks only.
    is_split: bool,
}

impl<'a> Path<'a> {
    fn row(&self) -> &'a Retainer {
        self.steps[self.steps.len() - 1]
    }

    fn bytes(&self) -> u64 {
        if self.is_split { self.row().own_bytes() } else { self.row().bytes }
    }

    fn names(&self) -> String {
        Vec::from_iter(self.steps.iter().map(|step| short(&step.name))).join(" -> ")
    }

    fn count(&self) -> Option<String> {
        let items = self.row().items.as_ref().filter(|items| items.count > 1)?;
        Some(format!(", {} x {}", with_commas(items.count), short(&items.type_name)))
    }

    fn declared_type(&self) -> String {
        self.row().type_name.as_ref().map(|name| format!(": {}", short(name))).unwrap_or_default()
    }

    /// The large parts of a collection's elements.
    fn parts(&self) -> Vec<Self> {
        if self.is_split { Vec::new() } else { paths(&self.row().children) }
    }

    /// The part that is nearly all of it, and so goes on the same line.
    fn main_part(&self) -> Option<Self> {
        let largest = self.parts().into_iter().next();
        largest.filter(|part| has_percent(part.bytes(), self.bytes(), MAIN_PART_PERCENT))
    }

    fn label(&self) -> String {
        let mut label = self.names();
        let mut last = self.clone();
        while let Some(part) = last.main_part() {
            if let Some(count) = last.count() {
                let is_first = label == self.names();
                label += &if is_first { last.declared_type() + &count } else { count };
            }
            label += &format!(" -> {}", part.names());
            last = part;
        }
        label += &(last.declared_type() + &last.count().unwrap_or_default());
        let row = self.row();
        let guessed = if self.is_split { row.own_guessed_bytes() } else { row.guessed_bytes };
        label + &guess_note(guessed, self.bytes()).map(|note| format!(" [{note}]")).unwrap_or_default()
    }

    /// What the reader must know before acting on the row. Whatever keeps one of its steps keeps the row too,
    /// as far as its own bytes go.
    fn notes(&self) -> Vec<String> {
        let cycles = self.steps.iter().filter_map(|step| step.cycles.as_ref());
        let mut notes = Vec::from_iter(cycles.map(|cycles| format!("kept by {}", cycles.phrase())));
        let way = &self.steps[..self.steps.len() - 1];
        let of_way = way
            .iter()
            .flat_map(|step| &step.also_held_by)
            .map(|rival| (rival, rival.bytes.min(self.bytes())));
        let own = self.rows().flat_map(|row| &row.also_held_by).map(|rival| (rival, rival.bytes));
        notes.extend(rivals_note(of_way.chain(own), self.bytes()));
        let sliced = Vec::from_iter(self.rows().filter_map(|row| row.sliced));
        let bytes = sliced.iter().fold(0, |sum: u64, part| sum.saturating_add(part.bytes));
        if has_percent(bytes, self.bytes(), LEAST_PART_PERCENT) {
            let referred = sliced.iter().fold(0, |sum: u64, part| sum.saturating_add(part.referred_bytes));
            notes.push(format!(
                "{} B are kept by slices that are {} B long in all",
                with_commas(bytes),
                with_commas(referred)
            ));
        }
        notes
    }

    /// The rows whose own blocks it stands for.
    fn rows(&self) -> impl Iterator<Item = &'a Retainer> {
        let has_children = !self.is_split;
        let mut pending = vec![self.row()];
        std::iter::from_fn(move || {
            let row = pending.pop()?;
            pending.extend(row.children.iter().filter(|_| has_children));
            Some(row)
        })
    }

    fn stacks(&self) -> Vec<StackBytes> {
        self.rows().flat_map(|row| row.allocated_at.iter().copied()).collect()
    }
}

pub fn guess_note(guessed: u64, bytes: u64) -> Option<String> {
    match guessed {
        _ if guessed == 0 || !has_percent(guessed, bytes, LEAST_PERCENT) => None,
        _ if guessed == bytes => Some("a guess".to_owned()),
        _ => Some(format!("{} B of it a guess", with_commas(guessed))),
    }
}

/// Names the other variables that hold some of a row's `bytes`, each with how many, and says if that is only a part.
pub fn rivals_note<'a>(rivals: impl Iterator<Item = (&'a Rival, u64)>, bytes: u64) -> Option<String> {
    let mut held: BTreeMap<&str, u64> = BTreeMap::new();
    for (rival, bytes) in rivals {
        let sum = held.entry(&rival.name).or_default();
        *sum = sum.saturating_add(bytes);
    }
    let mut held =
        Vec::from_iter(held.into_iter().filter(|&(_, held)| has_percent(held, bytes, LEAST_PERCENT)));
    held.sort_by_key(|&(_, held)| Reverse(held));
    let names = Vec::from_iter(held.into_iter().take(MOST_RIVALS).map(|(name, held)| {
        if has_percent(held, bytes, WHOLE_PERCENT) {
            short(name)
        } else {
            format!("{} in part ({} B)", short(name), with_commas(held))
        }
    }));
    (!names.is_empty()).then(|| format!("also held by {}", names.join(", ")))
}

fn short(name: &str) -> String {
    if name.len() > LONGEST_TYPE { shorten(name) } else { name.to_owned() }
}

/// The rows to list, largest first. A single struct gives way to its fields, but a collection stays whole.
fn paths(rows: &[Retainer]) -> Vec<Path<'_>> {
    let mut listed = Vec::new();
    let mut pending = Vec::from_iter(rows.iter().map(|row| vec![row]));
    while let Some(steps) = pending.pop() {
        let row = steps[steps.len() - 1];
        let is_collection = row.own_blocks() > 1 || row.items.as_ref().is_some_and(|items| items.count > 1);
        if !is_collection {
            pending.extend(row.children.iter().map(|child| [&steps[..], &[child]].concat()));
        }
        listed.push(Path { steps, is_split: !is_collection });
    }
    listed.retain(|path| path.bytes() > 0);
    listed.sort_by_cached_key(|path| (Reverse(path.bytes()), path.names()));
    listed
}

fn has_percent(bytes: u64, total: u64, percent: u64) -> bool {
    u128::from(bytes) * 100 >= u128::from(total) * u128::from(percent)
}

/// Lists the large parts of a collection's elements. The JSON parser's limit on nesting bounds the recursion.
fn add_parts(path: &Path, total: u64, indent: &str, lines: &mut Vec<String>) {
    let main_part = path.main_part();
    if let Some(part) = &main_part {
        add_parts(part, total, indent, lines);
    }
    for part in path.parts().into_iter().skip(main_part.iter().len()) {
        if has_percent(part.bytes(), total, LEAST_PART_PERCENT) {
            lines.push(format!("{indent}{} B in -> {}", with_commas(part.bytes()), part.label()));
            add_parts(&part, total, &format!("{indent}  "), lines);
        }
    }
}

fn tree_section(heading: String, roots: &[Retainer], count: usize, view: &SectionView) -> Section {
    let total = roots.iter().map(|root| root.bytes).sum();
    let indent = " ".repeat(share_row(0, total, "").len() + 2);
    let mut lines = Vec::new();
    for path in paths(roots).iter().take(count) {
        if !view.shows_small_rows() && !has_percent(path.bytes(), total, LEAST_PERCENT) {
            break;
        }
        lines.push(share_row(path.bytes(), total, &path.label()));
        add_parts(path, total, &indent, &mut lines);
        if let Some(holder) = view.holders(path.stacks()).largest() {
            lines.push(format!("{indent}allocated {holder}"));
        }
        lines.extend(path.notes().iter().map(|note| format!("{indent}{note}")));
    }
    Section::new(heading, lines)
}

fn waste_section(wasted: &WastedBytes, what: &str, heap: u64, view: &SectionView) -> Option<Section> {
    if wasted.bytes == 0 || !(view.shows_small_rows() || has_percent(wasted.bytes, heap, LEAST_PERCENT)) {
        return None;
    }
    let heading = format!("Of that, {what}: {} B", with_commas(wasted.bytes));
    Some(Section::new(heading, view.holders(wasted.stacks.iter().copied()).lines(view.minor_limit(), " B")))
}

pub fn sections(json: &JsonProfile, view: &SectionView) -> Vec<Section> {
    let retention = &json.retention;
    let peak = json.peak.bytes;
    let mut sections = Vec::new();
    if let (Some(roots), Some(moment)) = (&retention.retainers, retention.retainers_moment)
        && view.moment == MomentChoice::Peak
    {
        let bytes = with_commas(moment.bytes);
        let heading = if moment.bytes == peak {
            format!("Retained at the peak ({bytes} B):")
        } else {
            let instructions = with_commas(moment.instructions);
            format!(
                "Retained near the peak ({bytes} B of {} B, after {instructions} instructions):",
                with_commas(peak)
            )
        };
        sections.push(tree_section(heading, roots, view.rows, view));
        if let Some(waste) = &retention.waste {
            let kinds = [
                (&waste.spare, "in containers' spare capacity"),
                (&waste.unwritten, "in pages never written"),
                (&waste.duplicate, "in exact copies of other blocks"),
                (&waste.unreferred, "outside the small slices that keep their blocks"),
            ];
            for (wasted, what) in kinds {
                sections.extend(waste_section(wasted, what, moment.bytes, view));
            }
        }
        sections.extend(savings::wording::section(json, view));
    }
    if let Some(roots) = retention.retainers_at_exit.as_ref().filter(|roots| !roots.is_empty()) {
        let bytes = with_commas(roots.iter().map(|root| root.bytes).sum());
        let count = if sections.is_empty() { view.rows } else { view.minor_limit().count() };
        sections.push(tree_section(
            format!("Retained {} ({bytes} B):", view.end_phrase()),
            roots,
            count,
            view,
        ));
    }
    sections.extend(goroutines::section(json, view));
    if json.hidden_leaks.is_some()
        && let Some(first) = sections.first_mut()
    {
        first.rows.push(
            "  In this run a dangling pointer may claim a later block, so check a row against its allocator"
                .to_owned(),
        );
    }
    sections
}
