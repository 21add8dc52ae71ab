//! `emumassif-report diff`: what grew and shrank between two moments, of two profiles or of one.
//!
//! `changes` compares call stacks. Each other part of the report has a module of its own, and appears when both
//! sides have what it needs.

pub(super) mod changes;
mod lost;
mod place;
mod processes;
mod scopes;
mod suite;
mod tests_diff;
mod totals;
mod variables;

use std::ptr;

use serde::ser::{Serialize, SerializeMap, Serializer};

use self::changes::{Bytes, Change, Changes, Rows, markdown_heading_in, signed};
use self::lost::LostDiff;
use self::processes::ProcessesDiff;
use self::scopes::ScopesDiff;
pub use self::suite::SuiteDiff;
pub use self::tests_diff::TestsDiff;
use self::totals::TotalDiff;
use self::variables::VariablesDiff;
use super::figures::{Figure, Unit};
use super::grouping::{Grouping, Groups};
use super::model::{MomentChoice, StoredProfile};
use super::moved_lines::MovedLines;
use super::{by_type, markdown, with_commas};

pub(super) const BARE_NAMES: &str = "a massif.out or an early JSON profile gives inlined functions no paths, so \
                                     those of one name count as one; compare two new JSON profiles";
const MIXED_KINDS: &str =
    "a massif.out has an inexact peak and collapses small nodes, so some changes may not be real";

const NEAR_THE_PEAK: &str =
    "the types are those of a moment within 5% of the peak, so their changes do not add up to its";

const BLIND: &str =
    "a profile cannot have seen its program's heap, so changes may be missing; `check` says why";

/// What to compare.
#[derive(Clone, Copy)]
pub struct DiffRequest {
    /// The old profile's moment.
    pub from: MomentChoice,
    /// The new profile's moment.
    pub to: MomentChoice,
    pub grouping: Grouping,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum DiffFormat {
    Text,
    Markdown,
    Json,
}

pub struct Diff {
    request: DiffRequest,
    heap: Bytes,
    changes: Vec<Change>,
    /// The heaps at the ends, if they differ though the peaks that were compared do not.
    differing_ends: Option<Bytes>,
    processes: Option<ProcessesDiff>,
    variables: Option<VariablesDiff>,
    /// Both ends have retainers, though the moments that were compared do not.
    has_variables_only_at_ends: bool,
    lost: Option<LostDiff>,
    scopes: Option<ScopesDiff>,
    /// The text and the Markdown have all of the above only if the peak is among the figures to compare.
    shows_moments: bool,
    /// The other figures.
    totals: Vec<TotalDiff>,
    /// Each says why a change may be missing, or may not be real.
    pub warnings: Vec<&'static str>,
}

impl Diff {
    /// `old` and `new` may be one profile.
    pub fn new(
        old: &StoredProfile,
        new: &StoredProfile,
        request: DiffRequest,
        figures: &[Figure],
    ) -> Result<Self, String> {
        if ptr::eq(old, new) && old.known_moment(MomentChoice::Peak) != MomentChoice::Peak {
            return Err(format!(
                "{} has only one instant of several processes; compare it with another snapshot",
                old.name
            ));
        }
        // The other side's peak would be no match for an instant.
        let known = |choice| old.known_moment(new.known_moment(choice));
        let request = DiffRequest { from: known(request.from), to: known(request.to), ..request };
        let old_moment = old.moment(request.from)?;
        let new_moment = new.moment(request.to)?;
        let groups = Groups::new(&[old, new], request.grouping.of_stacks())?;
        let lines = MovedLines::between(old, new, &groups.titles);
        let stored_sums = |profile, choice| match request.grouping {
            Grouping::Type => by_type::types_at(profile, choice).map(|types| Some(by_type::sums(types))),
            _ => Ok(groups.process_sums(profile, choice)),
        };
        let changes = match (stored_sums(old, request.from)?, stored_sums(new, request.to)?) {
            (Some(old_sums), Some(new_sums)) => Changes::between_sums(old_sums, new_sums, request.grouping),
            _ => Changes::across(Some(old_moment), new_moment, &groups, Some(&lines), Rows::ByGroup),
        };
        let mut warnings = Vec::new();
        if old.run.is_some() != new.run.is_some() {
            warnings.push(MIXED_KINDS);
        }
        if old.run.iter().chain(&new.run).any(|run| run.json.blind.is_some()) {
            warnings.push(BLIND);
        }
        if changes.may_hide_some {
            warnings.push(BARE_NAMES);
        }
        let heap = Bytes { old: old_moment.totals.heap, new: new_moment.totals.heap };
        if request.grouping == Grouping::Type
            && changes.list.iter().map(|row| row.bytes.change()).sum::<i128>() != heap.change()
        {
            warnings.push(NEAR_THE_PEAK);
        }
        let are_equal_peaks =
            request.from == MomentChoice::Peak && request.to == MomentChoice::Peak && heap.change() == 0;
        let mut ends = if are_equal_peaks { differing_ends(old, new, &groups) } else { None };
        // That bytes have moved between holders is no news, if the peaks' rows show the same.
        ends.take_if(|ends| ends.change() == 0 && !changes.list.is_empty());
        let runs = old.run.as_ref().zip(new.run.as_ref());
        let variables_at =
            |from, to| runs.and_then(|(old, new)| VariablesDiff::between((old, from), (new, to), &groups));
        let variables = variables_at(request.from, request.to);
        // Leaks and scopes are of a whole profile, so two moments of one have the same.
        let two_runs = if ptr::eq(old, new) { None } else { runs };
        let others = figures.iter().filter(|&&figure| figure != Figure::Peak);
        let totals =
            others.map(|&figure| TotalDiff::between(old, new, figure, &groups)).collect::<Result<_, _>>()?;
        Ok(Self {
            shows_moments: figures.contains(&Figure::Peak),
            totals,
            request,
            heap,
            changes: changes.list,
            differing_ends: ends,
            has_variables_only_at_ends: two_runs.is_some()
                && variables.is_none()
                && variables_at(MomentChoice::End, MomentChoice::End).is_some(),
            processes: runs
                .filter(|_| request.grouping != Grouping::Process)
                .and_then(|(old, new)| ProcessesDiff::between((old, request.from), (new, request.to))),
            variables,
            lost: two_runs.and_then(|(old, new)| LostDiff::between(old, new, &groups, &lines)),
            scopes: if two_runs.is_some() {
                ScopesDiff::between(old, new, Figure::Peak, &groups)?
            } else {
                None
            },
            warnings,
        })
    }

    pub fn report(&self, format: DiffFormat) -> String {
        match format {
            DiffFormat::Text => self.text(),
            DiffFormat::Markdown => markdown::within_limit(&self.markdown(), ""),
            DiffFormat::Json => as_json(self),
        }
    }

    fn headline(&self) -> String {
        let DiffRequest { from, to, grouping } = self.request;
        let new = with_commas(self.heap.new);
        let is_unchanged = self.changes.is_empty() && self.heap.change() == 0;
        let holders = grouping.plural();
        match (is_unchanged, from == to) {
            (true, true) => format!("No change: {} is {new} B, held by the same {holders}", to.phrase()),
            (true, false) => {
                format!(
                    "No change: {} and {} are {new} B, held by the same {holders}",
                    from.phrase(),
                    to.phrase()
                )
            }
            (false, true) => format!("{}: {}", to.title(), self.heap.phrase()),
            (false, false) => format!(
                "{}: {new} B, from {} B at {} ({} B)",
                to.title(),
                with_commas(self.heap.old),
                from.phrase(),
                signed(self.heap.change())
            ),
        }
    }

    fn note_on_ends(&self) -> Option<String> {
        let Some(ends) = self.differing_ends else {
            let note = "Both profiles have retainers at their ends: --at=end says which variables grew";
            return self.has_variables_only_at_ends.then(|| note.to_owned());
        };
        let difference =
            if ends.change() == 0 { "others hold their bytes".to_owned() } else { ends.phrase() };
        Some(format!("The peaks are equal, but the ends differ: {difference}. --at=end compares them"))
    }

    fn text(&self) -> String {
        let moments = self.shows_moments.then(|| self.moments_text());
        Vec::from_iter(moments.into_iter().chain(self.totals.iter().map(TotalDiff::text))).join("\n")
    }

    fn markdown(&self) -> String {
        let moments = self.shows_moments.then(|| self.moments_markdown());
        Vec::from_iter(moments.into_iter().chain(self.totals.iter().map(TotalDiff::markdown))).join("\n")
    }

    fn moments_text(&self) -> String {
        let mut text = format!("{}\n", self.headline());
        text.extend(self.changes.iter().map(Change::line));
        text.extend(self.note_on_ends().map(|note| format!("{note}\n")));
        text.extend(self.processes.as_ref().map(ProcessesDiff::text));
        text.extend(self.variables.as_ref().map(VariablesDiff::text));
        text.extend(self.lost.as_ref().map(LostDiff::text));
        text.extend(self.scopes.as_ref().map(ScopesDiff::text));
        text
    }

    fn moments_markdown(&self) -> String {
        let mut text = format!("**{}**\n", self.headline());
        text += &markdown_table(&self.changes, self.request.grouping, Unit::Bytes);
        text.extend(self.note_on_ends().map(|note| format!("\n{note}\n")));
        text.extend(self.processes.as_ref().map(ProcessesDiff::markdown));
        text.extend(self.variables.as_ref().map(VariablesDiff::markdown));
        text.extend(self.lost.as_ref().map(LostDiff::markdown));
        text.extend(self.scopes.as_ref().map(ScopesDiff::markdown));
        text
    }
}

/// The heaps at two profiles' ends, unless they are as large and held by the same groups.
fn differing_ends(old: &StoredProfile, new: &StoredProfile, groups: &Groups) -> Option<Bytes> {
    let old_end = old.end()?;
    let new_end = new.end()?;
    let ends = Bytes { old: old_end.totals.heap, new: new_end.totals.heap };
    let have_stacks = old_end.is_detailed() && new_end.is_detailed();
    let have_moved = || have_stacks && !Changes::between(Some(old_end), new_end, groups).list.is_empty();
    (ends.change() != 0 || have_moved()).then_some(ends)
}

fn markdown_table(changes: &[Change], grouping: Grouping, unit: Unit) -> String {
    if changes.is_empty() {
        return String::new();
    }
    let mut table = heading_of_changes(grouping, unit);
    table.extend(changes.iter().map(Change::markdown_row));
    table
}

fn heading_of_changes(grouping: Grouping, unit: Unit) -> String {
    let (initial, rest) = grouping.noun().split_at(1);
    markdown_heading_in(unit, &(initial.to_uppercase() + rest), "Mostly called from")
}

fn as_json(report: &impl Serialize) -> String {
    serde_json::to_string_pretty(report).expect("it holds only strings and numbers") + "\n"
}

impl Serialize for Diff {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let DiffRequest { from, to, .. } = self.request;
        let mut object = serializer.serialize_map(None)?;
        if from == MomentChoice::Peak {
            object.serialize_entry("old_peak_bytes", &self.heap.old)?;
        }
        if to == MomentChoice::Peak {
            object.serialize_entry("new_peak_bytes", &self.heap.new)?;
        }
        object.serialize_entry("from", &from.to_string())?;
        object.serialize_entry("to", &to.to_string())?;
        self.heap.serialize_into(&mut object)?;
        object.serialize_entry("changes", &self.changes)?;
        if let Some(ends) = self.differing_ends {
            object.serialize_entry("old_end_bytes", &ends.old)?;
            object.serialize_entry("new_end_bytes", &ends.new)?;
        }
        if let Some(processes) = &self.processes {
            object.serialize_entry("processes", processes)?;
        }
        if let Some(variables) = &self.variables {
            object.serialize_entry("variables", variables)?;
        }
        if let Some(lost) = &self.lost {
            object.serialize_entry("lost", lost)?;
        }
        if let Some(scopes) = &self.scopes {
            object.serialize_entry("scopes", &scopes.changes)?;
        }
        for total in &self.totals {
            object.serialize_entry(total.figure.key(), total)?;
        }
        object.end()
    }
}
