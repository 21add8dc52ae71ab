//! The part of a diff that compares one figure of each scope, or of each test.

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::changes::{Bytes, Change, Changes, markdown_heading_in};
use crate::report::figures::{Figure, Measured, Uncounted, Unit};
use crate::report::grouping::Groups;
use crate::report::model::StoredProfile;
use crate::report::test_run::TestId;
use crate::report::{markdown, with_commas};

/// How many of a scope's groups the text names.
const GROUPS_SHOWN: usize = 3;

/// What the rows are.
#[derive(Clone, Copy)]
pub enum Owners {
    Scopes,
    Tests,
}

impl Owners {
    fn title(self) -> &'static str {
        match self {
            Self::Scopes => "Scope",
            Self::Tests => "Test",
        }
    }
}

pub struct ScopesDiff {
    owners: Owners,
    pub figure: Figure,
    /// From the largest growth to the largest shrinkage.
    pub changes: Vec<ScopeChange>,
    pub unchanged: usize,
}

pub struct ScopeChange {
    name: String,
    /// Only a test has one.
    suite: Option<String>,
    status: Status,
    totals: Bytes,
    unit: Unit,
    /// What moved the figure most comes first.
    changes: Vec<Change>,
}

impl ScopeChange {
    fn new(name: &str, status: Status, figure: Figure, totals: Bytes, mut changes: Vec<Change>) -> Self {
        if totals.change() < 0 {
            changes.reverse();
        }
        Self { name: name.to_owned(), suite: None, status, totals, unit: figure.unit(), changes }
    }

    pub fn of_test(id: &TestId, figure: Figure, totals: Bytes, changes: Changes) -> Self {
        Self {
            suite: Some(id.suite.clone()),
            ..Self::new(&id.name, Status::Changed, figure, totals, changes.list)
        }
    }

    fn title(&self) -> String {
        self.suite.as_ref().map_or_else(|| self.name.clone(), |suite| format!("{} in {suite}", self.name))
    }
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
    pub fn new(owners: Owners, figure: Figure) -> Self {
        Self { owners, figure, changes: Vec::new(), unchanged: 0 }
    }

    /// Returns `None` unless both are JSON profiles, and one has a scope. An error means that one lacks the figure.
    pub fn between(
        old: &StoredProfile,
        new: &StoredProfile,
        figure: Figure,
        groups: &Groups,
    ) -> Result<Option<Self>, String> {
        let Some((old_run, new_run)) = old.run.as_ref().zip(new.run.as_ref()) else { return Ok(None) };
        let (old_scopes, new_scopes) = (old_run.scopes_by_name(), new_run.scopes_by_name());
        if old_scopes.is_empty() && new_scopes.is_empty() {
            return Ok(None);
        }
        let mut uncounted = Uncounted::default();
        let mut total_of = |scope: Measured, name: &str, profile: &StoredProfile| {
            scope.total(figure).unwrap_or_else(|| {
                uncounted.add(&format!("scope {name}"), &profile.name);
                0
            })
        };
        let mut diff = Self::new(Owners::Scopes, figure);
        for (name, scope) in &new_scopes {
            let before = old_scopes.get(name).map(|scope| Measured::Scope(old_run, scope));
            let after = Measured::Scope(new_run, scope);
            let totals = Bytes {
                old: before.map_or(0, |before| total_of(before, name, old)),
                new: total_of(after, name, new),
            };
            if before.is_some() && totals.change() == 0 {
                diff.unchanged += 1;
                continue;
            }
            let status = if before.is_some() { Status::Changed } else { Status::New };
            let changes = Changes::of_figure(before, after, figure, groups).list;
            diff.changes.push(ScopeChange::new(name, status, figure, totals, changes));
        }
        for (name, scope) in old_scopes.iter().filter(|(name, _)| !new_scopes.contains_key(*name)) {
            let totals = Bytes::before(total_of(Measured::Scope(old_run, scope), name, old));
            diff.changes.push(ScopeChange::new(name, Status::Vanished, figure, totals, Vec::new()));
        }
        uncounted.error().map_or(Ok(Some(diff.sorted())), Err)
    }

    pub fn sorted(mut self) -> Self {
        self.changes.sort_by_key(|scope| -scope.totals.change());
        self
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
        let measure = match self.figure {
            Figure::Peak => "each at its own peak".to_owned(),
            figure => format!("by {}", figure.phrase()),
        };
        format!("{}s, {measure}: {}", self.owners.title(), counts.join(", "))
    }

    pub fn text(&self) -> String {
        let mut text = format!("\n{}\n", self.heading());
        for scope in &self.changes {
            let note = match scope.status {
                Status::Changed => format!("now {}{}", with_commas(scope.totals.new), scope.unit.suffix()),
                status => status.word().to_owned(),
            };
            text += &scope.totals.line_in(scope.unit, &format!("{} ({note})", scope.title()));
            text.extend(
                scope.changes.iter().take(GROUPS_SHOWN).map(|change| format!("      {}", change.line())),
            );
        }
        text
    }

    pub fn markdown(&self) -> String {
        let mut text = format!("\n**{}**\n", self.heading());
        if !self.changes.is_empty() {
            text += &markdown_heading_in(self.figure.unit(), self.owners.title(), "Mostly in");
        }
        for scope in &self.changes {
            let mut subject = markdown::code(&scope.title());
            if scope.status != Status::Changed {
                subject += &format!(" ({})", scope.status.word());
            }
            let cause = scope.changes.first().map(|change| markdown::code(&change.subject()));
            text += &scope.totals.markdown_row(&subject, &cause.unwrap_or_default());
        }
        text
    }
}

impl Serialize for ScopeChange {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("name", &self.name)?;
        if let Some(suite) = &self.suite {
            object.serialize_entry("suite", suite)?;
        }
        object.serialize_entry("status", self.status.word())?;
        self.totals.serialize_in(self.unit, &mut object)?;
        object.serialize_entry("changes", &self.changes)?;
        object.end()
    }
}
