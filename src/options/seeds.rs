//! `--seeds`, `--fail-allocations` and `--jobs`: what a sweep is asked for, and how one of its runs knows that it is one.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::{Options, Verbosity};
use crate::heap::FailureChoice;

/// A sweep names each run's directory in this variable, which the guest does not get.
pub const RUN_VARIABLE: &str = "EMUMASSIF_SWEEP_RUN";

pub struct SweepOptions {
    pub seeds: Option<RangeInclusive<u64>>,
    pub jobs: usize,
    /// `--fail-allocations=each` was given, though in one of its runs a number may have overridden it.
    pub judges_failures: bool,
    /// In one of a sweep's runs, the directory that takes its files until the sweep has chosen a run.
    pub run_directory: Option<PathBuf>,
}

impl SweepOptions {
    pub fn new() -> Self {
        Self {
            seeds: None,
            jobs: 1,
            judges_failures: false,
            run_directory: std::env::var_os(RUN_VARIABLE).map(PathBuf::from),
        }
    }
}

/// Parses `FIRST-LAST`.
pub fn range(value: &str) -> Result<RangeInclusive<u64>, String> {
    let ends = value.split_once('-').map(|(first, last)| (first.parse(), last.parse()));
    match ends {
        Some((Ok(first), Ok(last))) if first <= last => Ok(first..=last),
        _ => Err("give two whole numbers, the smaller first, as in 1-32".to_owned()),
    }
}

/// Parses the value of `--fail-allocations`.
pub fn failure_choice(value: &str) -> Result<Option<FailureChoice>, String> {
    match (value, value.replace(',', "").parse()) {
        ("no", _) => Ok(None),
        ("each", _) => Ok(Some(FailureChoice::Each)),
        (_, Ok(number @ 1..)) => Ok(Some(FailureChoice::Number(number))),
        _ => Err("give each, or the number of one allocation, from 1".to_owned()),
    }
}

impl Options {
    /// The option, if any, that makes this command a sweep. Under `--tests`, each test program gets a sweep of its own.
    pub fn sweep_option(&self) -> Option<&'static str> {
        let is_outermost = self.sweep.run_directory.is_none() && self.tests.is_none();
        if self.sweep.seeds.is_some() {
            Some("--seeds")
        } else {
            (is_outermost && self.failures == Some(FailureChoice::Each)).then_some("--fail-allocations=each")
        }
    }

    /// What `%p` and the log call the first process. A sweep's runs all stand for the sweep.
    pub fn run_label(&self) -> String {
        match self.sweep.run_directory {
            Some(_) => std::os::unix::process::parent_id().to_string(),
            None => std::process::id().to_string(),
        }
    }

    /// Whether this is one of the runs of `--fail-allocations=each`.
    pub fn is_judged_run(&self) -> bool {
        self.sweep.judges_failures && self.failures.is_some() && self.sweep.run_directory.is_some()
    }

    pub(super) fn reconcile_sweep(&mut self) {
        if self.sweep.run_directory.is_some() {
            // A run reads the same files of options as its sweep.
            self.sweep.seeds = None;
            self.live.is_refused = true;
        }
        // A sweep of only a wrapper would pass without having tried the program.
        if self.failures.is_some() {
            self.trace_children.get_or_insert(true);
        }
        // Nobody reads the summary of a run that fails an allocation for its sweep.
        if self.is_judged_run() && self.failures != Some(FailureChoice::Each) {
            self.verbosity = Verbosity::Quiet;
        }
    }
}
