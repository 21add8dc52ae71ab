//! The page's tab for `--explain-resident`.

use std::cmp::Reverse;

use super::advice::Advice;
use crate::profile::resident::{ResidentMoment, ResidentParts, ResidentSample};
use crate::report::html::tabs::{Chart, Column, Part, Row, Series, Tab, holder_rows};
use crate::report::model::{CallStack, RunRecord, end_phrase};
use crate::report::section::StackSource;
use crate::report::with_commas;

/// One of the six parts of resident memory.
struct Kind {
    name: &'static str,
    note: &'static str,
    bytes: fn(&ResidentParts) -> u64,
    children: fn(&RunRecord, &ResidentMoment) -> Vec<Row>,
}

impl Kind {
    const fn new(name: &'static str, note: &'static str, bytes: fn(&ResidentParts) -> u64) -> Self {
        Self { name, note, bytes, children: |_, _| Vec::new() }
    }
}

const KINDS: [Kind; 6] = [
    Kind::new("Live blocks", "as far as their pages are resident", |parts| parts.block_bytes),
    Kind {
        children: pin_rows,
        ..Kind::new("Free memory", "kept by the allocator, with its overhead", |parts| parts.free_bytes)
    },
    Kind::new("Stacks", "", |parts| parts.stack_bytes),
    Kind::new("Static data", "of the program and its libraries", |parts| parts.static_bytes),
    Kind::new("Shared memory", "", |parts| parts.shared_bytes),
    Kind {
        children: mapper_rows,
        ..Kind::new("Other mappings", "made by the program itself", |parts| parts.other_bytes)
    },
];

pub fn tabs(run: &RunRecord, _: Option<&RunRecord>) -> Vec<Tab> {
    vec![Tab { id: "resident", title: "Resident memory", parts: parts(run) }]
}

fn parts(run: &RunRecord) -> Vec<Part> {
    let Some(resident) = &run.json.resident else { return Vec::new() };
    let at_peak = Part {
        text:
            "Resident memory is the pages that the program has written to and not given back. A live block \
               pins the free memory around it when the allocator cannot give that back without it."
                .to_owned(),
        chart: Some(chart(&resident.timeline)),
        ..part(run, "at its peak", &resident.peak)
    };
    let mut parts = vec![at_peak];
    parts.extend(arena_part(run, &resident.peak));
    parts.push(part(run, end_phrase(run.json.finished), &resident.at_exit));
    parts.extend(arena_part(run, &resident.at_exit));
    parts
}

fn chart(samples: &[ResidentSample]) -> Chart {
    let series = KINDS.iter().map(|kind| Series {
        name: kind.name,
        bytes: samples.iter().map(|sample| (kind.bytes)(&sample.parts)).collect(),
    });
    Chart { times: samples.iter().map(|sample| sample.time).collect(), series: series.collect() }
}

fn part(run: &RunRecord, when: &str, moment: &ResidentMoment) -> Part {
    let rows = KINDS.iter().map(|kind| Row {
        note: kind.note.to_owned(),
        children: (kind.children)(run, moment),
        ..Row::new(kind.name, [(kind.bytes)(&moment.parts)])
    });
    Part {
        heading: format!("Resident memory {when}: {} B", with_commas(moment.parts.bytes)),
        row_title: "Part",
        columns: vec![Column::bytes("Bytes")],
        rows: rows.collect(),
        whole: Some(moment.parts.bytes),
        ..Part::default()
    }
}

fn advice(run: &RunRecord, moment: &ResidentMoment) -> Advice {
    Advice::of(moment, &|stack| run.stack(stack).unwrap_or_default())
}

fn noted_rows(amounts: Vec<(String, u64)>, note: &str) -> Vec<Row> {
    let amounts = amounts.into_iter().filter(|&(_, bytes)| bytes > 0);
    let mut rows =
        Vec::from_iter(amounts.map(|(name, bytes)| Row { note: note.to_owned(), ..Row::new(name, [bytes]) }));
    rows.sort_by_key(|row| Reverse(row.figures[0]));
    rows
}

fn pin_rows(run: &RunRecord, moment: &ResidentMoment) -> Vec<Row> {
    let Advice { tried, guessed, rest, .. } = advice(run, moment);
    let mut rows = noted_rows(tried, "goes back, as tried on a copy of the process");
    rows.extend(noted_rows(guessed, "may be pinned, as a guess from the blocks' addresses"));
    rows.extend(noted_rows(rest, ""));
    rows
}

fn arena_part(run: &RunRecord, moment: &ResidentMoment) -> Option<Part> {
    let arenas = advice(run, moment).arenas?;
    Some(Part {
        heading: "Arenas".to_owned(),
        text: format!("{}.", arenas.heading),
        row_title: "Arena",
        columns: vec![Column::bytes("Free bytes")],
        rows: noted_rows(arenas.rows, ""),
        whole: Some(moment.parts.free_bytes),
        ..Part::default()
    })
}

fn mapper_rows(run: &RunRecord, moment: &ResidentMoment) -> Vec<Row> {
    let mut stacks: Vec<(CallStack, u64)> = Vec::new();
    for mapper in &moment.mapped_by {
        stacks.push((mapper.frames.iter().flat_map(|&frame| run.calls(frame)).collect(), mapper.bytes));
    }
    holder_rows(stacks.iter().map(|(frames, bytes)| (frames, [*bytes])))
}
