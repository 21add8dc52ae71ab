//! A diff of two directories: one for each pair of profiles with the same name.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Diff, DiffFormat, DiffRequest, as_json};
use crate::profile::one_line;
use crate::report::figures::Figure;
use crate::report::markdown;
use crate::report::pairing::{self, Listing};

#[derive(Serialize)]
pub struct SuiteDiff {
    profiles: BTreeMap<String, Diff>,
    /// The names that only the new directory has.
    new: Vec<String>,
    /// The names that only the old one has.
    vanished: Vec<String>,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

impl SuiteDiff {
    /// Only one pair of profiles is in memory at a time.
    pub fn new(
        old_files: &Listing,
        new_files: &Listing,
        request: DiffRequest,
        figures: &[Figure],
    ) -> Result<Self, String> {
        let mut suite = Self {
            profiles: BTreeMap::new(),
            new: pairing::missing_from(old_files, new_files).cloned().collect(),
            vanished: pairing::missing_from(new_files, old_files).cloned().collect(),
            warnings: Vec::new(),
        };
        for (name, new_path) in new_files {
            let Some(old_path) = old_files.get(name) else { continue };
            let old = pairing::read_program(old_path)?;
            let new = pairing::read_program(new_path)?;
            let diff = Diff::new(&old, &new, request, figures)?;
            suite.warnings.extend(old.warning.into_iter().chain(new.warning));
            suite.warnings.extend(diff.warnings.iter().map(|warning| format!("{name}: {warning}")));
            suite.profiles.insert(name.clone(), diff);
        }
        Ok(suite)
    }

    pub fn report(&self, format: DiffFormat) -> String {
        match format {
            DiffFormat::Text => self.parts(|name| format!("{}:", one_line(name)), Diff::text),
            DiffFormat::Markdown => {
                let parts = self.parts(|name| format!("### {}\n", markdown::code(name)), Diff::markdown);
                markdown::within_limit(&parts, "")
            }
            DiffFormat::Json => as_json(self),
        }
    }

    /// Each profile's heading and then its body, with blank lines between profiles.
    fn parts(&self, heading: impl Fn(&str) -> String, body: impl Fn(&Diff) -> String) -> String {
        let paired = self.profiles.iter().map(|(name, diff)| (name, body(diff)));
        let new =
            self.new.iter().map(|name| (name, "New: there is no old profile of this name\n".to_owned()));
        let vanished = self
            .vanished
            .iter()
            .map(|name| (name, "Vanished: there is no new profile of this name\n".to_owned()));
        let parts =
            paired.chain(new).chain(vanished).map(|(name, body)| format!("{}\n{body}", heading(name)));
        Vec::from_iter(parts).join("\n")
    }
}
