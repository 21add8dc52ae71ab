//! `emumassif-report check`, the CI gate: holds JSON profiles to budgets, or to their baselines.
//!
//! `judge` gives one program's profile its verdicts, `tests_judge` does so for a run of `--tests`, and `formats` writes
//! them out. This module chooses between them, and knows which budgets named nothing.

mod comparable;
mod formats;
mod functions;
mod judge;
mod tests_judge;

use std::collections::BTreeSet;
use std::path::Path;

pub use self::formats::CheckFormat;
use self::judge::Judge;
use self::tests_judge::check_tests;
use super::figures::Figure;
use super::model::StoredProfile;
use super::pairing::{self, Input, Inputs, Listing};
use super::test_run::TestCount;
use super::usable::Warnings;

#[derive(Clone, Copy)]
pub enum Tolerance {
    Bytes(u64),
    Percent(f64),
}

impl Tolerance {
    fn added_to(self, baseline: u64) -> u64 {
        baseline.saturating_add(match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => (baseline as f64 * percent / 100.0) as u64,
        })
    }
}

pub struct Budgets {
    pub peak: Option<u64>,
    pub at_exit: Option<u64>,
    pub leaked: Option<u64>,
    pub allocations: Option<u64>,
    pub instructions: Option<u64>,
    /// Each limits the peak's bytes in the stacks that pass through a function.
    pub functions: Vec<(String, u64)>,
    /// Each limits the own peak of every scope that a glob matches.
    pub scopes: Vec<(String, u64)>,
    /// How far a baseline may be exceeded.
    pub tolerance: Tolerance,
    /// The figures that are held to a baseline.
    pub compared: Vec<Figure>,
}

impl Budgets {
    /// Those that hold a whole program, or else each test.
    fn totals(&self) -> Vec<(Figure, u64)> {
        let budgets = [
            (Figure::Peak, self.peak),
            (Figure::AtExit, self.at_exit),
            (Figure::Allocations, self.allocations),
            (Figure::Instructions, self.instructions),
        ];
        budgets.into_iter().filter_map(|(figure, budget)| Some((figure, budget?))).collect()
    }

    /// A tolerance of 64K that is meant for bytes would let any number of allocations pass.
    fn has_ambiguous_tolerance(&self) -> bool {
        matches!(self.tolerance, Tolerance::Bytes(1..))
            && self.compared.windows(2).any(|pair| pair[0].unit() != pair[1].unit())
    }
}

/// What the gate says about one figure, scope or profile.
struct Verdict {
    subject: String,
    finding: Finding,
    /// The lines that say who exceeded a budget.
    details: String,
}

enum Finding {
    Measured {
        actual: u64,
        budget: u64,
        unit: &'static str,
    },
    /// The baseline lacks it, so there is nothing to hold it to.
    New,
    /// Only the baseline has it.
    Vanished,
    /// This message says why a profile cannot be judged.
    Unusable(String),
}

impl Verdict {
    fn new(subject: impl Into<String>, finding: Finding) -> Self {
        Self { subject: subject.into(), finding, details: String::new() }
    }

    fn measured(subject: String, figure: Figure, actual: u64, budget: u64) -> Self {
        Self::new(subject, Finding::Measured { actual, budget, unit: figure.unit().suffix() })
    }

    fn against_baseline(subject: &str, figure: Figure, actual: u64, budget: u64) -> Self {
        Self::measured(format!("against the baseline, {subject}"), figure, actual, budget)
    }

    fn unusable(message: String) -> Self {
        Self::new("the profile", Finding::Unusable(message))
    }

    fn is_exceeded(&self) -> bool {
        matches!(self.finding, Finding::Measured { actual, budget, .. } if actual > budget)
    }
}

/// Those of one program, or of one suite of tests.
struct ProfileVerdicts {
    name: String,
    verdicts: Vec<Verdict>,
}

#[derive(Clone, Copy, Default)]
enum InputKind {
    #[default]
    Profile,
    Programs,
    Tests(TestCount),
}

#[derive(Default)]
pub struct GateResult {
    profiles: Vec<ProfileVerdicts>,
    kind: InputKind,
    /// The names in `Budgets::functions` that some profile has.
    found_functions: BTreeSet<String>,
    /// The globs in `Budgets::scopes` that matched in some profile.
    found_scopes: BTreeSet<String>,
    pub warnings: Warnings,
}

/// Checks a file, or each profile of a directory. An error means that the input as a whole is unusable.
pub fn check_path(path: &Path, baseline: Option<&Path>, budgets: &Budgets) -> Result<GateResult, String> {
    if budgets.has_ambiguous_tolerance() {
        return Err(
            "the figures of --compare have different units, so one amount cannot be the tolerance of all; \
                    give a percentage, or check each on its own"
                .to_owned(),
        );
    }
    let Some(baseline) = baseline else {
        return match Input::open(path)? {
            Input::Profile(profile) => check(&profile, None, budgets),
            Input::Programs(files) => check_directory(path, &files, None, budgets),
            Input::Tests(tests) => check_tests(&tests, None, budgets),
        };
    };
    match Inputs::open(baseline, path)? {
        Inputs::Profiles(old, new) => check(&new, Some(&old), budgets),
        Inputs::Programs(old, new) => check_directory(path, &new, Some(&old), budgets),
        Inputs::Tests(old, new) => check_tests(&new, Some(&old), budgets),
    }
}

/// An error means that the input is unusable.
pub fn check(
    profile: &StoredProfile,
    baseline: Option<&StoredProfile>,
    budgets: &Budgets,
) -> Result<GateResult, String> {
    let mut result = GateResult::default();
    let verdicts = Judge::verdicts(profile, baseline, budgets, &mut result)?;
    result.profiles.push(ProfileVerdicts { name: profile.name.clone(), verdicts });
    match result.idle_budget(budgets, &profile.name) {
        Some(message) => Err(message),
        None => Ok(result),
    }
}

/// One unusable profile does not hide the verdicts on the others.
fn check_directory(
    directory: &Path,
    new_files: &Listing,
    baseline: Option<&Listing>,
    budgets: &Budgets,
) -> Result<GateResult, String> {
    let mut result = GateResult { kind: InputKind::Programs, ..GateResult::default() };
    for (name, path) in new_files {
        let old_path = baseline.and_then(|old_files| old_files.get(name)).map(AsRef::as_ref);
        let mut verdicts = result
            .judge_file(path, old_path, budgets)
            .unwrap_or_else(|message| vec![Verdict::unusable(message)]);
        if baseline.is_some() && old_path.is_none() {
            verdicts.push(Verdict::new("the profile", Finding::New));
        }
        result.profiles.push(ProfileVerdicts { name: name.clone(), verdicts });
    }
    for name in baseline.iter().flat_map(|old_files| pairing::missing_from(new_files, old_files)) {
        let verdicts = vec![Verdict::new("the profile", Finding::Vanished)];
        result.profiles.push(ProfileVerdicts { name: name.clone(), verdicts });
    }
    // What a budget names may be in a profile that could not be judged.
    if result.errors().next().is_none()
        && let Some(message) = result.idle_budget(budgets, &directory.display().to_string())
    {
        return Err(message);
    }
    Ok(result)
}

impl GateResult {
    pub fn is_exceeded(&self) -> bool {
        self.verdicts().any(Verdict::is_exceeded)
    }

    /// Why some profiles or figures could not be judged.
    pub fn errors(&self) -> impl Iterator<Item = &str> {
        self.verdicts().filter_map(|verdict| match &verdict.finding {
            Finding::Unusable(message) => Some(message.as_str()),
            _ => None,
        })
    }

    fn verdicts(&self) -> impl Iterator<Item = &Verdict> {
        self.profiles.iter().flat_map(|profile| &profile.verdicts)
    }

    fn judge_file(
        &mut self,
        path: &Path,
        baseline: Option<&Path>,
        budgets: &Budgets,
    ) -> Result<Vec<Verdict>, String> {
        let baseline = baseline.map(pairing::read_program).transpose()?;
        Judge::verdicts(&pairing::read_program(path)?, baseline.as_ref(), budgets, self)
    }

    /// Complains of a budget that names nothing in `input`, since such a budget could never fail.
    fn idle_budget(&self, budgets: &Budgets, input: &str) -> Option<String> {
        if let Some((name, _)) =
            budgets.functions.iter().find(|(name, _)| !self.found_functions.contains(name))
        {
            return Some(format!(
                "no call stack in {input} passes through {name}; check the name, or drop its budget"
            ));
        }
        let (glob, _) = budgets.scopes.iter().find(|(glob, _)| !self.found_scopes.contains(glob))?;
        Some(format!(
            "no scope in {input} matches {glob}; profile with --scope='{glob}', or see the scopes' names in `summary`"
        ))
    }
}
