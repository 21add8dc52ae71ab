//! The part of a diff that compares two leak checks.

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::changes::{Bytes, Change, Changes, Rows};
use super::heading_of_changes;
use crate::profile::LeakKind;
use crate::report::figures::Unit;
use crate::report::grouping::{Grouping, Groups};
use crate::report::model::{Moment, RunRecord, end_phrase};
use crate::report::moved_lines::MovedLines;
use crate::report::with_commas;

/// The kinds of lost block, with their names in JSON. Mending the first also frees the second.
const LOST_KINDS: [(LeakKind, &str); 2] =
    [(LeakKind::Definite, "definite"), (LeakKind::Indirect, "indirect")];

/// The bytes that are definitely or indirectly lost at each end.
pub struct LostDiff {
    bytes: Bytes,
    changes: Vec<LostChange>,
    grouping: Grouping,
    is_finished: bool,
}

/// How one kind of leak changed on one line.
#[derive(serde::Serialize)]
struct LostChange {
    #[serde(flatten)]
    change: Change,
    kind: &'static str,
    #[serde(skip)]
    phrase: &'static str,
}

fn lost_as(kind: LeakKind, run: &RunRecord) -> Option<Moment> {
    let shares = run.json.stacks.iter().map(|stack| stack.leaks.map_or(0, |leaks| leaks.of(kind).bytes));
    run.end.with_shares(run.json.leaks?.of(kind).bytes, shares.enumerate().collect())
}

impl LostDiff {
    /// Returns `None` unless both runs have a leak check.
    pub fn between(old: &RunRecord, new: &RunRecord, groups: &Groups, lines: &MovedLines) -> Option<Self> {
        let mut changes = Vec::new();
        for (kind, name) in LOST_KINDS {
            let of_kind = Changes::across(
                Some(&lost_as(kind, old)?),
                &lost_as(kind, new)?,
                groups,
                Some(lines),
                Rows::ByLine,
            );
            changes.extend(of_kind.list.into_iter().map(|change| LostChange {
                change,
                kind: name,
                phrase: kind.phrase(),
            }));
        }
        Some(Self {
            bytes: Bytes { old: old.json.leaks?.lost_bytes(), new: new.json.leaks?.lost_bytes() },
            changes,
            grouping: groups.grouping,
            is_finished: new.json.finished,
        })
    }

    fn heading(&self) -> String {
        let when = end_phrase(self.is_finished);
        if self.bytes.change() == 0 {
            return format!("Lost {when}: {} B, as before", with_commas(self.bytes.new));
        }
        format!("Lost {when}: {}", self.bytes.phrase())
    }

    pub fn text(&self) -> String {
        let mut text = format!("\n{}\n", self.heading());
        for LostChange { change, phrase, .. } in &self.changes {
            text += &change.bytes.line(&format!("{}, {phrase}", change.placed_text()));
        }
        text
    }

    pub fn markdown(&self) -> String {
        let mut text = format!("\n**{}**\n", self.heading());
        if !self.changes.is_empty() {
            text += &heading_of_changes(self.grouping, Unit::Bytes);
        }
        text.extend(self.changes.iter().map(|lost| lost.change.placed_markdown_row(lost.phrase)));
        text
    }
}

impl Serialize for LostDiff {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        self.bytes.serialize_into(&mut object)?;
        object.serialize_entry("changes", &self.changes)?;
        object.end()
    }
}
