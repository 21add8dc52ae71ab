//! The page's tab for `--explain-resident`.

use std::cmp::Reverse;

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
    vec![at_peak, part(run, end_phrase(run.json.finished), &resident.at_exit)]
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

fn pin_rows(run: &RunRecord, moment: &ResidentMoment) -> Vec<Row> {
    let mut stacks = Vec::new();
    let mut pinned_by_ignored: u64 = 0;
    for pin in &moment.pinned_by {
        match pin.stack {
            Some(stack) => stacks.push((&run.sites[stack], [pin.pinned_bytes, pin.held_bytes])),
            None => pinned_by_ignored = pinned_by_ignored.saturating_add(pin.pinned_bytes),
        }
    }
    let mut rows = holder_rows(stacks);
    for row in &mut rows {
        row.name.insert_str(0, "pinned by ");
        let held = row.figures.pop().flatten().unwrap_or_default();
        row.note = format!("whose blocks hold {} B", with_commas(held));
    }
    let others = [
        ("pinned by the functions that --ignore-fn names", pinned_by_ignored),
        ("whole pages kept for reuse or for the allocator's records", moment.unpinned_bytes),
        ("blocks' headers and rounding", moment.padding_bytes),
    ];
    rows.extend(
        others.into_iter().filter(|&(_, bytes)| bytes > 0).map(|(name, bytes)| Row::new(name, [bytes])),
    );
    rows.sort_by_key(|row| Reverse(row.figures[0]));
    rows
}

fn mapper_rows(run: &RunRecord, moment: &ResidentMoment) -> Vec<Row> {
    let mut stacks: Vec<(CallStack, u64)> = Vec::new();
    for mapper in &moment.mapped_by {
        stacks.push((mapper.frames.iter().flat_map(|&frame| run.calls(frame)).collect(), mapper.bytes));
    }
    holder_rows(stacks.iter().map(|(frames, bytes)| (frames, [*bytes])))
}
