//! The part of a diff that compares two leak checks.

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::changes::{Bytes, Change, Changes};
use super::markdown_table;
use crate::report::figures::Unit;
use crate::report::grouping::{Grouping, Groups};
use crate::report::model::{RunRecord, end_phrase};
use crate::report::with_commas;

/// The bytes that are definitely or indirectly lost at each end.
pub struct LostDiff {
    bytes: Bytes,
    changes: Vec<Change>,
    grouping: Grouping,
    is_finished: bool,
}

impl LostDiff {
    /// Returns `None` unless both runs have a leak check.
    pub fn between(old: &RunRecord, new: &RunRecord, groups: &Groups) -> Option<Self> {
        let old_lost = &old.leak_check.as_ref()?.lost;
        let new_lost = &new.leak_check.as_ref()?.lost;
        Some(Self {
            bytes: Bytes { old: old_lost.totals.heap, new: new_lost.totals.heap },
            changes: Changes::between(Some(old_lost), new_lost, groups).list,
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
        text.extend(self.changes.iter().map(Change::placed_line));
        text
    }

    pub fn markdown(&self) -> String {
        format!("\n**{}**\n{}", self.heading(), markdown_table(&self.changes, self.grouping, Unit::Bytes))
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
