//! The part of a diff that compares each scope's own peak.

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::changes::{Bytes, Change, Changes, markdown_heading};
use crate::report::grouping::Groups;
use crate::report::model::RunRecord;
use crate::report::{markdown, with_commas};

/// How many of a scope's groups the text names.
const GROUPS_SHOWN: usize = 3;

pub struct ScopesDiff {
    /// From the largest growth to the largest shrinkage.
    pub changes: Vec<ScopeChange>,
    unchanged: usize,
}

pub struct ScopeChange {
    name: String,
    status: Status,
    peaks: Bytes,
    /// What changed at its peak. What moved the peak most comes first.
    changes: Vec<Change>,
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Changed,
    New,
    Vanished,
}

impl Status {
    fn word(self) -> &'static str {
        match self {
            Self::Changed => "changed",
            Self::New => "new",
            Self::Vanished => "vanished",
        }
    }
}

impl ScopesDiff {
    /// Returns `None` if neither run has a scope.
    pub fn between(old: &RunRecord, new: &RunRecord, groups: &Groups) -> Option<Self> {
        if old.scopes.is_empty() && new.scopes.is_empty() {
            return None;
        }
        let mut diff = Self { changes: Vec::new(), unchanged: 0 };
        for (name, peak) in &new.scopes {
            let old_peak = old.scopes.get(name);
            let peaks = Bytes { old: old_peak.map_or(0, |peak| peak.totals.heap), new: peak.totals.heap };
            if old_peak.is_some() && peaks.change() == 0 {
                diff.unchanged += 1;
                continue;
            }
            let mut changes = Changes::between(old_peak, peak, groups).list;
            if peaks.change() < 0 {
                changes.reverse();
            }
            let status = if old_peak.is_some() { Status::Changed } else { Status::New };
            diff.changes.push(ScopeChange { name: name.clone(), status, peaks, changes });
        }
        for (name, peak) in old.scopes.iter().filter(|(name, _)| !new.scopes.contains_key(*name)) {
            let peaks = Bytes::before(peak.totals.heap);
            diff.changes.push(ScopeChange {
                name: name.clone(),
                status: Status::Vanished,
                peaks,
                changes: Vec::new(),
            });
        }
        diff.changes.sort_by_key(|scope| -scope.peaks.change());
        Some(diff)
    }

    fn heading(&self) -> String {
        let mut counts = Vec::new();
        for status in [Status::Changed, Status::New, Status::Vanished] {
            let count = self.changes.iter().filter(|scope| scope.status == status).count();
            if count > 0 {
                counts.push(format!("{} {}", with_commas(count as u64), status.word()));
            }
        }
        counts.push(format!("{} unchanged", with_commas(self.unchanged as u64)));
        format!("Scopes, each at its own peak: {}", counts.join(", "))
    }

    pub fn text(&self) -> String {
        let mut text = format!("\n{}\n", self.heading());
        for scope in &self.changes {
            let note = match scope.status {
                Status::Changed => format!("now {} B", with_commas(scope.peaks.new)),
                status => status.word().to_owned(),
            };
            text += &scope.peaks.line(&format!("{} ({note})", scope.name));
            text.extend(
                scope.changes.iter().take(GROUPS_SHOWN).map(|change| format!("      {}", change.line())),
            );
        }
        text
    }

    pub fn markdown(&self) -> String {
        let mut text = format!("\n**{}**\n", self.heading());
        if !self.changes.is_empty() {
            text += &markdown_heading("Scope", "Mostly in");
        }
        for scope in &self.changes {
            let mut subject = markdown::code(&scope.name);
            if scope.status != Status::Changed {
                subject += &format!(" ({})", scope.status.word());
            }
            let cause = scope.changes.first().map(|change| markdown::code(&change.subject()));
            text += &scope.peaks.markdown_row(&subject, &cause.unwrap_or_default());
        }
        text
    }
}

impl Serialize for ScopeChange {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("name", &self.name)?;
        object.serialize_entry("status", self.status.word())?;
        self.peaks.serialize_into(&mut object)?;
        object.serialize_entry("changes", &self.changes)?;
        object.end()
    }
}
