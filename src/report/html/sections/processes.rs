//! The page's tab for `--whole-tree`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Column, Link, Part, Row};
use crate::report::model::{RunRecord, end_phrase};
use crate::report::with_commas;

pub fn parts(run: &RunRecord) -> Vec<Part> {
    let json = &run.json;
    if json.processes.is_empty() {
        return Vec::new();
    }
    let mut processes = Vec::from_iter(&json.processes);
    processes.sort_by_key(|process| Reverse((process.peak_bytes, process.own_peak_bytes)));
    let rows = processes.into_iter().map(|process| Row {
        note: format!("process {}", process.number),
        ..Row::new(&process.command, [process.peak_bytes, process.own_peak_bytes, process.at_exit_bytes])
    });
    vec![Part {
        heading: format!("All processes together peaked at {} B", with_commas(json.peak.bytes)),
        text: "Memory that a child inherits counts once, for the process that allocated it. A process that runs \
               several programs has a row for each."
            .to_owned(),
        row_title: "Command",
        columns: vec![
            Column::bytes("At the peak"),
            Column::bytes("Its own peak"),
            Column::bytes(format!("Held {}", end_phrase(json.finished))),
        ],
        rows: rows.collect(),
        whole: Some(json.peak.bytes),
        link: Some(Link { text: "See the totals by program", view: BTreeMap::from([("by", "program".to_owned())]) }),
        ..Part::default()
    }]
}
