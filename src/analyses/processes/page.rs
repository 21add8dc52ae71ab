//! The page's tab for `--whole-tree`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::report::html::tabs::{Column, Link, Part, Row, Tab};
use crate::report::model::{RunRecord, end_phrase};
use crate::report::with_commas;

pub fn tabs(run: &RunRecord, _: Option<&RunRecord>) -> Vec<Tab> {
    vec![Tab { id: "processes", title: "Processes", parts: parts(run) }]
}

fn parts(run: &RunRecord) -> Vec<Part> {
    let json = &run.json;
    if json.processes.is_empty() {
        return Vec::new();
    }
    let mut processes = Vec::from_iter(&json.processes);
    processes.sort_by_key(|process| Reverse((process.peak_bytes, process.own_peak_bytes)));
    let rows = processes.into_iter().map(|process| Row {
        note: format!(
            "process {}{}",
            process.number,
            process.pid.map(|pid| format!(", pid {pid}")).unwrap_or_default()
        ),
        ..Row::new(&process.command, [process.peak_bytes, process.own_peak_bytes, process.at_exit_bytes])
    });
    let verb = if json.only_now { "hold" } else { "peaked at" };
    vec![Part {
        heading: format!("All processes together {verb} {} B", with_commas(json.peak.bytes)),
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
