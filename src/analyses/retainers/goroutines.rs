//! Words the counts of goroutines, for the summary and the page.

use crate::profile::json::JsonProfile;
use crate::profile::tasks::TaskGroup;
use crate::report::html::tabs::{Column, Part, Row};
use crate::report::section::{Section, SectionView};
use crate::report::with_commas;

fn sum<'a>(groups: impl IntoIterator<Item = &'a TaskGroup>, figure: fn(&TaskGroup) -> u64) -> u64 {
    groups.into_iter().map(figure).fold(0, u64::saturating_add)
}

fn heading(groups: &[TaskGroup], when: &str) -> String {
    let stuck = match sum(groups.iter().filter(|group| group.kind.is_stuck), |group| group.count) {
        0 => String::new(),
        count => format!(", {} of them stuck", with_commas(count)),
    };
    let [count, stacks] =
        [sum(groups, |group| group.count), sum(groups, |group| group.stack_bytes)].map(with_commas);
    format!("Goroutines {when} ({count}{stuck}, with {stacks} B of stacks)")
}

fn whereabouts(group: &TaskGroup) -> String {
    let stuck = if group.kind.is_stuck { "stuck in " } else { "" };
    let place = group.kind.stopped_in.as_ref().map(|place| format!(" at {place}")).unwrap_or_default();
    format!("{stuck}{}{place}", group.kind.state)
}

fn origin(group: &TaskGroup) -> String {
    let starter = group.kind.started_by.as_ref().map_or("the runtime".to_owned(), ToString::to_string);
    let process = group.process.as_ref().map(|process| format!(" in {process}")).unwrap_or_default();
    format!("started by {starter}{process}")
}

/// A program that has only the runtime's own goroutines gets no section.
pub fn section(json: &JsonProfile, view: &SectionView) -> Option<Section> {
    let groups = &json.retention.goroutines;
    let shown = Vec::from_iter(groups.iter().filter(|group| !group.kind.is_runtimes).take(view.rows));
    let width = shown.iter().map(|group| with_commas(group.count).len()).max()?;
    let lines = shown.into_iter().flat_map(|group| {
        let [count, stacks, kept] = [group.count, group.stack_bytes, group.kept_bytes].map(with_commas);
        [
            format!("  {count:>width$} x {}", whereabouts(group)),
            format!("  {:width$}     {}; {stacks} B of stacks, keeping {kept} B", "", origin(group)),
        ]
    });
    Some(Section::new(format!("{}:", heading(groups, view.end_phrase())), lines.collect()))
}

pub fn part(groups: &[TaskGroup], when: &str) -> Option<Part> {
    let row = |group: &TaskGroup| Row {
        note: origin(group),
        ..Row::new(whereabouts(group), [group.count, group.stack_bytes, group.kept_bytes])
    };
    (!groups.is_empty()).then(|| Part {
        heading: heading(groups, when),
        text: "A goroutine is stuck if it waits on channels that nothing which could run leads to. It keeps the objects \
               that no package's variable leads to."
            .to_owned(),
        row_title: "Where they are",
        columns: vec![Column::count("Goroutines"), Column::bytes("Stacks"), Column::bytes("Kept")],
        rows: groups.iter().map(row).collect(),
        ..Part::default()
    })
}
