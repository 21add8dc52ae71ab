//! `emumassif-report check`, the CI gate: holds JSON profiles to budgets, or to their baselines.
//!
//! `judge` gives one profile its verdicts, and `formats` writes them out. This module does so for a file or for a
//! directory, and knows which budgets named nothing.

mod comparable;
mod formats;
mod functions;
mod judge;

use std::path::Path;

pub use self::formats::CheckFormat;
use self::judge::Judge;
use super::model::StoredProfile;
use super::{input, pairing};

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

    fn is_exceeded(&self) -> bool {
        matches!(self.finding, Finding::Measured { actual, budget, .. } if actual > budget)
    }
}

struct ProfileVerdicts {
    name: String,
    verdicts: Vec<Verdict>,
}

#[derive(Default)]
pub struct GateResult {
    profiles: Vec<ProfileVerdicts>,
    is_of_directory: bool,
    /// The names in `Budgets::functions` that some profile has.
    found_functions: Vec<String>,
    /// The globs in `Budgets::scopes` that matched in some profile.
    found_scopes: Vec<String>,
    pub warnings: Vec<String>,
}

/// Checks a file, or each profile of a directory. An error means that the input as a whole is unusable.
pub fn check_path(path: &Path, baseline: Option<&Path>, budgets: &Budgets) -> Result<GateResult, String> {
    if pairing::are_directories(path, baseline)? {
        return check_directory(path, baseline, budgets);
    }
    let baseline = baseline.map(input::read).transpose()?;
    check(&input::read(path)?, baseline.as_ref(), budgets)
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
    baseline: Option<&Path>,
    budgets: &Budgets,
) -> Result<GateResult, String> {
    let (old_files, new_files) = match baseline {
        Some(baseline) => pairing::list_both(baseline, directory)?,
        None => (pairing::Listing::new(), pairing::list(directory)?),
    };
    let mut result = GateResult { is_of_directory: true, ..GateResult::default() };
    for (name, path) in &new_files {
        let old_path = old_files.get(name).map(AsRef::as_ref);
        let mut verdicts = result
            .judge_file(path, old_path, budgets)
            .unwrap_or_else(|message| vec![Verdict::new("the profile", Finding::Unusable(message))]);
        if baseline.is_some() && old_path.is_none() {
            verdicts.push(Verdict::new("the profile", Finding::New));
        }
        result.profiles.push(ProfileVerdicts { name: name.clone(), verdicts });
    }
    for name in pairing::missing_from(&new_files, &old_files) {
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

    /// Why some of a directory's profiles are unusable.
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
        let baseline = baseline.map(input::read).transpose()?;
        Judge::verdicts(&input::read(path)?, baseline.as_ref(), budgets, self)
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
