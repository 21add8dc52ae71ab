//! `--seeds` and `--jobs`: what a sweep is asked for, and how one of its runs knows that it is one.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::Options;

/// A sweep names each run's directory in this variable, which the guest does not get.
pub const RUN_VARIABLE: &str = "EMUMASSIF_SWEEP_RUN";

pub struct SweepOptions {
    pub seeds: Option<RangeInclusive<u64>>,
    pub jobs: usize,
    /// In one of a sweep's runs, the directory that takes its files until the sweep has chosen a run.
    pub run_directory: Option<PathBuf>,
}

impl SweepOptions {
    pub fn new() -> Self {
        Self { seeds: None, jobs: 1, run_directory: std::env::var_os(RUN_VARIABLE).map(PathBuf::from) }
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

impl Options {
    /// What `%p` and the log call the first process. A sweep's runs all stand for the sweep.
    pub fn run_label(&self) -> String {
        match self.sweep.run_directory {
            Some(_) => std::os::unix::process::parent_id().to_string(),
            None => std::process::id().to_string(),
        }
    }

    pub(super) fn reconcile_sweep(&mut self) {
        if self.sweep.run_directory.is_some() {
            // A run reads the same files of options as its sweep.
            self.sweep.seeds = None;
            self.live.is_refused = true;
        }
    }
}
