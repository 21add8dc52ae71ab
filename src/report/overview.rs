//! `emumassif-report summary`: a stored profile on one screen.

use super::graph::graph;
use super::grouping::{Grouping, Groups};
use super::model::{CallStack, Moment, MomentChoice, RunRecord, StoredProfile, end_phrase};
use super::section::{MINOR_ROWS, RowLimit, Section, SectionView, grouped_rows, rows_of_sums};
use super::{AnalysisView, by_type, with_commas};
use crate::profile::one_line;

const GRAPH_WIDTH: usize = 72;
const GRAPH_HEIGHT: usize = 8;
/// How many holders are listed for the chosen moment.
const MAIN_ROWS: usize = 8;
const NO_TREE: &str =
    "  The file has no call stacks; profile the program again with --detailed-freq=1 to see the holders";
const BOLD_CYAN: &str = "\x1b[1;36m";
const PLAIN: &str = "\x1b[0m";

pub struct OverviewLayout {
    pub moment: MomentChoice,
    /// Without one, each line of a holder's code has a row.
    pub grouping: Option<Grouping>,
    /// How many rows the user asked for.
    pub top: Option<usize>,
    pub has_colour: bool,
}

pub fn overview(
    profile: &StoredProfile,
    layout: &OverviewLayout,
    views: &[AnalysisView],
) -> Result<String, String> {
    let choice = profile.known_moment(layout.moment);
    let moment = profile.moment_or_totals(choice)?;
    let is_by_type = layout.grouping == Some(Grouping::Type);
    if is_by_type {
        by_type::types_at(profile, choice)?;
    }
    let tables = Tables {
        is_by_type,
        groups: layout.grouping.map(|grouping| Groups::new(&[profile], grouping.of_stacks())).transpose()?,
        main_limit: layout.top.map_or(RowLimit::Notable(MAIN_ROWS), RowLimit::Top),
        minor_limit: layout.top.map_or(RowLimit::Notable(MINOR_ROWS), RowLimit::Top),
    };
    let heading = heading(profile, choice, moment);
    let rows = if moment.is_detailed() || moment.totals.heap == 0 {
        tables.chosen(profile, choice, tables.main_limit)
    } else {
        vec![NO_TREE.to_owned()]
    };
    let mut sections = vec![Section::new(heading, rows)];
    if choice != MomentChoice::End {
        sections.extend(end_section(profile, &tables));
    }
    if let Some(run) = &profile.run {
        let view = SectionView::of_stored(run, tables.main_limit, choice, tables.groups.as_ref());
        sections.extend(view.sections(&run.json, views));
        sections.extend(allocation_sections(run, &tables));
    }

    let mut text = format!("{}\n", one_line(&profile.command));
    if !profile.is_only_now() {
        text += &graph(profile, GRAPH_WIDTH, GRAPH_HEIGHT);
    }
    for section in sections {
        text.push('\n');
        for (index, line) in section.lines().enumerate() {
            if index == 0 && layout.has_colour {
                text += &format!("{BOLD_CYAN}{line}{PLAIN}\n");
            } else {
                text += &format!("{line}\n");
            }
        }
    }
    Ok(text)
}

fn heading(profile: &StoredProfile, choice: MomentChoice, moment: &Moment) -> String {
    let title = match (choice, &profile.run) {
        // The file does not record the overhead at its end.
        (MomentChoice::End, Some(run)) => return end_heading(run),
        (MomentChoice::Peak, _) if !moment.is_detailed() => "No peak is marked. Largest snapshot".to_owned(),
        (MomentChoice::Peak, _) if !moment.is_peak => {
            "No peak is marked. Largest detailed snapshot".to_owned()
        }
        _ => choice.title(),
    };
    let when = |moment: &Moment| format!("at {} {}", with_commas(moment.time), profile.time_unit);
    let [heap, extra, stacks] =
        [moment.totals.heap, moment.totals.extra, moment.totals.stacks].map(with_commas);
    let heading = format!("{title}: {heap} B, plus {extra} B of overhead");
    match profile.peak_of_stacks() {
        None => format!("{heading}, {}", when(moment)),
        // The stacks have a peak of their own, which may be all that there is to see.
        Some(deepest) if choice == MomentChoice::Peak => format!(
            "{heading}, {}; the stacks reach {} B, {}",
            when(moment),
            with_commas(deepest.totals.stacks),
            when(deepest)
        ),
        Some(_) => format!("{heading} and {stacks} B of stacks, {}", when(moment)),
    }
}

fn end_heading(run: &RunRecord) -> String {
    format!("Still held {}: {} B", end_phrase(run.json.finished), with_commas(run.end.totals.heap))
}

fn end_section(profile: &StoredProfile, tables: &Tables) -> Option<Section> {
    if let Some(run) = &profile.run {
        let rows = tables.chosen(profile, MomentChoice::End, tables.minor_limit);
        return Some(Section::new(end_heading(run), rows));
    }
    let last = profile.snapshots.last()?;
    let heading = format!("Held at the last snapshot: {} B", with_commas(last.totals.heap));
    Some(Section::new(heading, tables.held_at(last, tables.minor_limit)))
}

fn allocation_sections(run: &RunRecord, tables: &Tables) -> Vec<Section> {
    let counts = run.stacks().map(|(frames, figures)| (frames.clone(), figures.allocations));
    let heading = format!("Allocations: {}", with_commas(run.json.allocations));
    let mut sections = vec![Section::new(heading, tables.rows(counts, tables.minor_limit, ""))];
    if let Some(count) = run.json.temporary_allocations.filter(|&count| count > 0) {
        let counts = run.stacks().map(|(frames, figures)| (frames.clone(), figures.temporary_allocations));
        let heading = format!(
            "Of those, temporary (freed before the thread's next allocation): {}",
            with_commas(count)
        );
        sections.push(Section::new(heading, tables.rows(counts, tables.minor_limit, "")));
    }
    sections
}

/// Makes the rows that say who has how much.
struct Tables {
    is_by_type: bool,
    groups: Option<Groups>,
    main_limit: RowLimit,
    minor_limit: RowLimit,
}

impl Tables {
    fn chosen(&self, profile: &StoredProfile, choice: MomentChoice, limit: RowLimit) -> Vec<String> {
        if self.is_by_type
            && let (Ok(types), Ok(moment)) = (by_type::types_at(profile, choice), profile.moment(choice))
        {
            return by_type::rows(types, moment.totals.heap, limit);
        }
        match &self.groups {
            Some(groups) => rows_of_sums(groups.sums_at(profile, choice), limit, " B"),
            None => profile.moment(choice).map(|moment| self.held_at(moment, limit)).unwrap_or_default(),
        }
    }

    fn held_at(&self, moment: &Moment, limit: RowLimit) -> Vec<String> {
        self.rows(moment.stacks().map(|stack| (stack.frames, stack.bytes)), limit, " B")
    }

    fn rows(
        &self,
        amounts: impl Iterator<Item = (CallStack, u64)>,
        limit: RowLimit,
        unit: &str,
    ) -> Vec<String> {
        grouped_rows(self.groups.as_ref(), amounts, limit, unit)
    }
}
