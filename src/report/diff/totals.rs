//! The part of a diff that compares a figure of the whole run, such as its number of allocations.

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::changes::{Bytes, Change, Changes};
use super::markdown_table;
use super::scopes::ScopesDiff;
use crate::report::figures::{Figure, Measured};
use crate::report::grouping::{Grouping, Groups};
use crate::report::model::{RunRecord, StoredProfile};
use crate::report::with_commas;

pub struct TotalDiff {
    pub figure: Figure,
    grouping: Grouping,
    totals: Bytes,
    changes: Vec<Change>,
    scopes: Option<ScopesDiff>,
}

fn run_of(profile: &StoredProfile, figure: Figure) -> Result<&RunRecord, String> {
    profile.run.as_ref().ok_or_else(|| {
        format!(
            "{} is a massif.out, which lacks {}; profile with --json-out-file",
            profile.name,
            figure.phrase()
        )
    })
}

impl TotalDiff {
    pub fn between(
        old: &StoredProfile,
        new: &StoredProfile,
        figure: Figure,
        groups: &Groups,
    ) -> Result<Self, String> {
        if std::ptr::eq(old, new) {
            return Err(format!("a moment has no figure for --compare={}; give two profiles", figure.key()));
        }
        let before = Measured::Program(run_of(old, figure)?);
        let after = Measured::Program(run_of(new, figure)?);
        Ok(Self {
            figure,
            grouping: groups.grouping,
            totals: Bytes { old: before.total(figure).unwrap_or(0), new: after.total(figure).unwrap_or(0) },
            changes: Changes::of_figure(Some(before), after, figure, groups).list,
            scopes: ScopesDiff::between(old, new, figure, groups)?,
        })
    }

    fn headline(&self) -> String {
        let suffix = self.figure.unit().suffix();
        if self.totals.change() == 0 && self.changes.is_empty() {
            return format!(
                "No change: {} is {}{suffix}",
                self.figure.phrase(),
                with_commas(self.totals.new)
            );
        }
        let (initial, rest) = self.figure.key().split_at(1);
        format!("{}{rest}: {}", initial.to_uppercase(), self.totals.phrase_with(suffix))
    }

    pub fn text(&self) -> String {
        let mut text = format!("{}\n", self.headline());
        text.extend(self.changes.iter().map(Change::line));
        text.extend(self.scopes.as_ref().map(ScopesDiff::text));
        text
    }

    pub fn markdown(&self) -> String {
        let mut text = format!("**{}**\n", self.headline());
        text += &markdown_table(&self.changes, self.grouping, self.figure.unit());
        text.extend(self.scopes.as_ref().map(ScopesDiff::markdown));
        text
    }
}

impl Serialize for TotalDiff {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        self.totals.serialize_in(self.figure.unit(), &mut object)?;
        object.serialize_entry("changes", &self.changes)?;
        if let Some(scopes) = &self.scopes {
            object.serialize_entry("scopes", &scopes.changes)?;
        }
        object.end()
    }
}
