//! The page's tab for the waste that `--retainers` finds.

use super::savings;
use crate::profile::retainers::WastedBytes;
use crate::report::html::data::{SiteMeasure, Unit};
use crate::report::html::tabs::{Column, Link, Part, Tab, holder_rows};
use crate::report::model::RunRecord;
use crate::report::with_commas;

const WHEN: &str = "near the peak";

struct WasteKind<'a> {
    id: &'static str,
    title: &'static str,
    explanation: &'static str,
    wasted: &'a WastedBytes,
}

fn kinds(run: &RunRecord) -> Vec<WasteKind<'_>> {
    let Some(waste) = &run.json.retention.waste else { return Vec::new() };
    vec![
        WasteKind {
            id: "spare",
            title: "Spare capacity",
            explanation: "Vectors, strings and hash tables could hold their elements without these bytes.",
            wasted: &waste.spare,
        },
        WasteKind {
            id: "unwritten",
            title: "Bytes never written",
            explanation: "These parts of blocks lie in pages that the program had not yet written to, such as a \
                          buffer's spare capacity.",
            wasted: &waste.unwritten,
        },
        WasteKind {
            id: "duplicate",
            title: "Duplicate bytes",
            explanation: "These blocks have the same contents as another block. Sharing one copy would save \
                          this much.",
            wasted: &waste.duplicate,
        },
        WasteKind {
            id: "unreferred",
            title: "Bytes outside slices",
            explanation: "Only small slices keep these blocks. Copying the slices would save this much.",
            wasted: &waste.unreferred,
        },
    ]
}

pub fn tab(run: &RunRecord) -> Tab {
    Tab { id: "waste", title: "Waste", parts: parts(run) }
}

fn parts(run: &RunRecord) -> Vec<Part> {
    let part = |WasteKind { id, title, explanation, wasted }| Part {
        heading: format!("{title} {WHEN}: {} B", with_commas(wasted.bytes)),
        text: explanation.to_owned(),
        row_title: "Holder",
        columns: vec![Column::bytes("Bytes")],
        rows: holder_rows(wasted.stacks.iter().map(|held| (&run.sites[held.stack], [held.bytes]))),
        whole: Some(wasted.bytes),
        link: (wasted.bytes > 0).then(|| Link::to_measure(id)),
        ..Part::default()
    };
    savings::wording::part(run).into_iter().chain(kinds(run).into_iter().map(part)).collect()
}

pub fn measures(run: &RunRecord) -> impl Iterator<Item = SiteMeasure> {
    kinds(run).into_iter().map(|kind| {
        let amounts = kind.wasted.stacks.iter().map(|held| (held.stack, held.bytes));
        SiteMeasure::new(kind.id, kind.title, WHEN, Unit::Bytes, amounts)
    })
}
