//! The page's tab for `--leak-check`.

use crate::profile::{Amount, LeakKind, Leaks};
use crate::report::html::data::{SiteMeasure, Unit};
use crate::report::html::tabs::{Column, Link, Part, Row, Tab, holder_rows};
use crate::report::model::{RunRecord, end_phrase};
use crate::report::with_commas;

const LOST: &str = "lost";

pub fn tabs(run: &RunRecord, _: Option<&RunRecord>) -> Vec<Tab> {
    vec![Tab { id: "leaks", title: "Leaks", parts: parts(run) }]
}

fn parts(run: &RunRecord) -> Vec<Part> {
    let Some(leaks) = &run.json.leaks else { return Vec::new() };
    let mut rows = Vec::new();
    for kind in LeakKind::ALL {
        let (name, note) = explained(kind);
        let starts_open = Some(kind == LeakKind::Definite);
        rows.push(Row { starts_open, ..kind_row(run, name, note, leaks, |leaks| leaks.of(kind)) });
    }
    if leaks.suppressed.blocks > 0 {
        rows.push(kind_row(run, "Suppressed", "they match a suppression", leaks, |leaks| leaks.suppressed));
    }
    let scanned = LeakKind::ALL
        .map(|kind| leaks.of(kind).bytes)
        .into_iter()
        .fold(leaks.suppressed.bytes, u64::saturating_add);
    vec![Part {
        heading: format!(
            "Lost {}: {}{} B",
            when(run),
            super::summary::bound(&run.json),
            with_commas(leaks.lost_bytes())
        ),
        text:
            "Lost memory can never be freed, because the program has no pointer to it any more. That is the \
               first two kinds. Open a kind to see where its blocks were allocated."
                .to_owned()
                + &run.json.hidden_leaks.map(|cause| format!(" {}.", cause.explanation())).unwrap_or_default(),
        row_title: "Kind, and where it was allocated",
        columns: vec![Column::bytes("Bytes"), Column::count("Blocks")],
        rows,
        whole: Some(scanned),
        link: (leaks.lost_bytes() > 0).then(|| Link::to_measure(LOST)),
        ..Part::default()
    }]
}

fn when(run: &RunRecord) -> &'static str {
    if super::summary::spans_processes(&run.json) {
        "as each process ended"
    } else {
        end_phrase(run.json.finished)
    }
}

fn explained(kind: LeakKind) -> (&'static str, &'static str) {
    match kind {
        LeakKind::Definite => ("Definitely lost", "nothing points to them"),
        LeakKind::Indirect => ("Indirectly lost", "only lost blocks point to them"),
        LeakKind::Possible => ("Possibly lost", "only pointers into their middles lead to them"),
        LeakKind::Reachable => ("Still reachable", "the program could still free them"),
    }
}

fn kind_row(run: &RunRecord, name: &str, note: &str, totals: &Leaks, kind: impl Fn(&Leaks) -> Amount) -> Row {
    let figures = |leaks: &Leaks| [kind(leaks).bytes, kind(leaks).blocks];
    let stacks = run.stacks().filter_map(|(frames, stack)| Some((frames, figures(stack.leaks.as_ref()?))));
    Row {
        note: note.to_owned(),
        children: holder_rows(stacks),
        starts_open: Some(false),
        ..Row::new(name, figures(totals))
    }
}

pub fn measures(run: &RunRecord) -> Vec<SiteMeasure> {
    if run.json.leaks.is_none() {
        return Vec::new();
    }
    let measure = |id, title, bytes: fn(Leaks) -> u64| {
        let amounts = run.json.stacks.iter().map(|stack| stack.leaks.map_or(0, bytes));
        SiteMeasure::new(id, title, when(run), Unit::Bytes, amounts.enumerate())
    };
    vec![
        measure(LOST, "Bytes lost", |leaks| leaks.lost_bytes()),
        measure("possibly-lost", "Bytes possibly lost", |leaks| leaks.possible.bytes),
    ]
}
