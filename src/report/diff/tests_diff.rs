//! A diff of two runs of `--tests`, which compares their tests and nothing else.

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::changes::Bytes;
use super::scopes::{Owners, ScopeChange, ScopesDiff};
use super::{DiffFormat, DiffRequest, as_json};
use crate::profile::one_line;
use crate::report::figures::{Figure, Uncounted};
use crate::report::model::MomentChoice;
use crate::report::test_run::{self, Explainer, PairedTests, TestId, TestRun, UNPAIRED_SHOWN};
use crate::report::usable::Warnings;
use crate::report::{markdown, with_commas};

pub struct TestsDiff<'a> {
    paired: PairedTests<'a>,
    figures: Vec<ScopesDiff>,
    pub warnings: Warnings,
    /// Each says why some tests were not compared.
    pub errors: Vec<String>,
}

impl<'a> TestsDiff<'a> {
    pub fn new(
        old: &'a TestRun,
        new: &'a TestRun,
        request: DiffRequest,
        figures: &[Figure],
    ) -> Result<Self, String> {
        if request.from != MomentChoice::Peak || request.to != MomentChoice::Peak {
            return Err(format!(
                "{} holds tests, each with only its peak; drop --at, --from and --to",
                new.name
            ));
        }
        let paired = PairedTests::of(old, new);
        let mut explainer = Explainer::new(request.grouping);
        let mut uncounted = Uncounted::default();
        let mut diffs = Vec::new();
        for &figure in figures {
            let mut diff = ScopesDiff::new(Owners::Tests, figure);
            for &(id, old_test, new_test) in &paired.pairs {
                let (before, after) = match (old_test.reading(figure), new_test.reading(figure)) {
                    (Some(before), Some(after)) => (before, after),
                    (before, _) => {
                        let lacking = if before.is_none() { old } else { new };
                        uncounted.add(&format!("test {}", id.name), &lacking.name);
                        continue;
                    }
                };
                if before.total == after.total {
                    diff.unchanged += 1;
                    continue;
                }
                let changes = explainer.changes(Some((old, before)), (new, after), figure)?;
                let totals = Bytes { old: before.total, new: after.total };
                diff.changes.push(ScopeChange::of_test(id, figure, totals, changes));
            }
            diffs.push(diff.sorted());
        }
        let unusable = new.unusable.iter().chain(&old.unusable).map(|(_, message)| message.clone());
        let errors = unusable.chain(uncounted.error()).chain(paired.count().error()).collect();
        Ok(Self { paired, figures: diffs, warnings: test_run::warnings_of_both(old, new), errors })
    }

    pub fn report(&self, format: DiffFormat) -> String {
        let count = self.paired.count().sentence();
        match format {
            DiffFormat::Text => {
                let mut text: String = self.figures.iter().map(ScopesDiff::text).collect();
                text += &self.unpaired("", |name| one_line(name).into_owned());
                format!("{}\n{count}\n", text.trim_start_matches('\n'))
            }
            DiffFormat::Markdown => {
                let mut text: String = self.figures.iter().map(ScopesDiff::markdown).collect();
                text += &self.unpaired("- ", markdown::code);
                markdown::within_limit(text.trim_start(), &format!("\n**{count}**\n"))
            }
            DiffFormat::Json => as_json(self),
        }
    }

    /// A line for each of the first tests that only one side has.
    fn unpaired(&self, bullet: &str, as_text: impl Fn(&str) -> String) -> String {
        let mut text = String::new();
        for (word, ids) in [("new", &self.paired.new), ("gone", &self.paired.gone)] {
            for TestId { suite, name } in ids.iter().take(UNPAIRED_SHOWN) {
                text += &format!("{bullet}{word:<5} {} in {}\n", as_text(name), as_text(suite));
            }
            if ids.len() > UNPAIRED_SHOWN {
                let more = with_commas((ids.len() - UNPAIRED_SHOWN) as u64);
                text += &format!("{bullet}{word:<5} {more} more, which --format=json lists\n");
            }
        }
        if text.is_empty() { text } else { format!("\n{text}") }
    }
}

impl Serialize for TestsDiff<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        for diff in &self.figures {
            object.serialize_entry(diff.figure.key(), &diff.changes)?;
        }
        object.serialize_entry("compared", &self.paired.pairs.len())?;
        object.serialize_entry("new", &self.paired.new)?;
        object.serialize_entry("vanished", &self.paired.gone)?;
        object.end()
    }
}
