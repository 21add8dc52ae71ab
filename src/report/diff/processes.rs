//! The part of a diff that says which processes grew.

use std::collections::BTreeMap;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::changes::{Bytes, markdown_heading};
use crate::profile::processes::JsonProcess;
use crate::report::model::{MomentChoice, RunRecord};
use crate::report::{markdown, with_commas};

const HEADING: &str = "By process:";
/// A build has thousands, and `--by=process` lists them all.
const PROCESSES_SHOWN: usize = 10;

/// From the largest growth to the largest shrinkage.
#[derive(serde::Serialize)]
pub struct ProcessesDiff(Vec<ProcessChange>);

struct ProcessChange {
    /// It is the new side's, if that has it.
    process: JsonProcess,
    bytes: Bytes,
}

/// Each process and its bytes, if the run has them for that moment.
fn shares(run: &RunRecord, choice: MomentChoice) -> Option<impl Iterator<Item = (&JsonProcess, u64)>> {
    let json = &run.json;
    let processes = if json.processes.is_empty() { json.snapshot_of.as_slice() } else { &json.processes };
    let is_known = !processes.is_empty() && !matches!(choice, MomentChoice::Snapshot(_));
    let bytes = move |process: &JsonProcess| {
        if choice == MomentChoice::Peak { process.peak_bytes } else { process.at_exit_bytes }
    };
    is_known.then(|| processes.iter().map(move |process| (process, bytes(process))))
}

impl ProcessesDiff {
    /// Returns `None` unless a side has several processes, and one has changed.
    pub fn between(old: (&RunRecord, MomentChoice), new: (&RunRecord, MomentChoice)) -> Option<Self> {
        if old.0.json.processes.is_empty() && new.0.json.processes.is_empty() {
            return None;
        }
        let before = shares(old.0, old.1)?.map(|(process, bytes)| (process, Bytes::before(bytes)));
        let after = shares(new.0, new.1)?.map(|(process, bytes)| (process, Bytes::after(bytes)));
        // A process may change its title, so that cannot match it.
        let mut matched: BTreeMap<(u32, &str), (&JsonProcess, Bytes)> = BTreeMap::new();
        for (process, bytes) in before.chain(after) {
            let (latest, sum) =
                matched.entry((process.number, &process.program)).or_insert((process, Bytes::default()));
            *latest = process;
            sum.add(bytes);
        }
        let changed = matched.into_values().filter(|(_, bytes)| bytes.change() != 0);
        let mut changes =
            Vec::from_iter(changed.map(|(process, bytes)| ProcessChange { process: process.clone(), bytes }));
        changes.sort_by_key(|change| -change.bytes.change());
        (!changes.is_empty()).then_some(Self(changes))
    }

    /// The largest changes in either direction, in order, and a line for the rest.
    fn shown(&self) -> (Vec<&ProcessChange>, Option<String>) {
        let mut shown = Vec::from_iter(&self.0);
        shown.sort_by_key(|change| -change.bytes.change().abs());
        shown.truncate(PROCESSES_SHOWN);
        shown.sort_by_key(|change| -change.bytes.change());
        let others = (self.0.len() - shown.len()) as u64;
        (
            shown,
            (others > 0)
                .then(|| format!("{} more have changed; --by=process lists all\n", with_commas(others))),
        )
    }

    pub fn text(&self) -> String {
        let (shown, rest) = self.shown();
        let mut text = format!("\n{HEADING}\n");
        text.extend(shown.iter().map(|change| change.bytes.line(&change.process.short_label())));
        text.extend(rest);
        text
    }

    pub fn markdown(&self) -> String {
        let (shown, rest) = self.shown();
        let mut text = format!("\n**{HEADING}**\n{}", markdown_heading("Process", "Program"));
        for ProcessChange { process, bytes } in shown {
            text += &bytes
                .markdown_row(&markdown::code(&process.short_label()), &markdown::code(&process.program));
        }
        text.extend(rest.map(|rest| format!("\n{rest}")));
        text
    }
}

impl Serialize for ProcessChange {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("number", &self.process.number)?;
        object.serialize_entry("pid", &self.process.pid)?;
        object.serialize_entry("command", &self.process.command)?;
        self.bytes.serialize_into(&mut object)?;
        object.end()
    }
}
