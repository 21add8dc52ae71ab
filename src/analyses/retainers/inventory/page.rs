//! The page's tab for the heap by type.

use rustc_hash::FxHashMap;

use crate::profile::types::{HeapField, HeapType};
use crate::report::by_type;
use crate::report::html::data::{SiteMeasure, Unit};
use crate::report::html::tabs::{Column, Link, Part, Row, Tab};
use crate::report::model::{MomentChoice, RunRecord, end_phrase};
use crate::report::with_commas;

/// This many of the largest types lead to their call stacks.
const MOST_LINKED: usize = 50;

fn moments(run: &RunRecord) -> impl Iterator<Item = (MomentChoice, &'static str, &[HeapType])> {
    let phrases = [(MomentChoice::Peak, "near the peak"), (MomentChoice::End, end_phrase(run.json.finished))];
    phrases.into_iter().filter_map(|(choice, when)| Some((choice, when, run.types(choice)?)))
}

fn measure_id(choice: MomentChoice, heap_type: &HeapType) -> String {
    format!("type:{choice}:{}", heap_type.name)
}

pub fn tab(run: &RunRecord, baseline: Option<&RunRecord>) -> Tab {
    let parts = moments(run)
        .filter(|(.., types)| !types.is_empty())
        .map(|(choice, when, types)| part(choice, when, types, baseline.and_then(|old| old.types(choice))));
    Tab { id: "types", title: "Types", parts: parts.collect() }
}

fn part(choice: MomentChoice, when: &str, types: &[HeapType], old: Option<&[HeapType]>) -> Part {
    let bytes = types.iter().map(|heap_type| heap_type.bytes).sum();
    let old = old.map(|old| FxHashMap::from_iter(by_type::sums(old)));
    let mut columns = vec![
        Column::bytes("Bytes"),
        Column::count("Values"),
        Column::bytes("Size"),
        Column::bytes("Padding"),
    ];
    columns.extend(old.is_some().then(|| Column::bytes("In the baseline")));
    let rows = types.iter().enumerate().map(|(rank, heap_type)| {
        let HeapType { name, bytes, count, size, padding_bytes, .. } = heap_type;
        let mut row = Row::new(name, [*bytes, *count, *size, *padding_bytes]);
        row.figures.extend(old.as_ref().map(|old| Some(old.get(name.as_str()).copied().unwrap_or(0))));
        if heap_type.unknown {
            row.note = "blocks of no known type, and their usual size".to_owned();
        }
        row.children = heap_type.fields.iter().map(|field| field_row(field, *count)).collect();
        row.starts_open = Some(rank == 0);
        row.link = (rank < MOST_LINKED).then(|| Link::to_measure(&measure_id(choice, heap_type)));
        row
    });
    Part {
        heading: format!("The types of the {} B held {when}", with_commas(bytes)),
        text: "A type has the whole blocks that hold its values, with their containers' links and spare capacity."
            .to_owned(),
        row_title: "Type or field",
        columns,
        rows: rows.collect(),
        whole: Some(bytes),
        ..Part::default()
    }
}

fn field_row(field: &HeapField, count: u64) -> Row {
    let mut row = Row::new(&field.name, [field.size.saturating_mul(count), count, field.size]);
    row.note = format!("at offset {}{}", field.offset, if field.always_zero { ", always zero" } else { "" });
    row
}

pub fn measures(run: &RunRecord) -> impl Iterator<Item = SiteMeasure> {
    moments(run).flat_map(|(choice, when, types)| {
        types.iter().take(MOST_LINKED).map(move |heap_type| {
            let amounts = heap_type.stacks.iter().map(|held| (held.stack, held.bytes));
            let title = format!("Bytes of {}", heap_type.name);
            let mut measure =
                SiteMeasure::new(&measure_id(choice, heap_type), &title, when, Unit::Bytes, amounts);
            measure.name.is_in_menu = false;
            measure
        })
    })
}
