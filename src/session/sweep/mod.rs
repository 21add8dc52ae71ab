//! `--seeds`: runs the program once for each seed, and keeps the run with the greatest peak.
//!
//! A kernel takes its process's descriptors and signals over, so each run is this command started again. It leaves
//! its files and output in a directory, and the sweep delivers those of the run that it keeps.

mod results;
mod run;
pub(super) mod staging;
mod streams;

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::ops::RangeInclusive;
use std::time::Duration;

use emumassif_syscalls::{Signal, catch_endings, ending_signal, status_line};

use super::log::Log;
use super::{FAILURE_STATUS, RunOutcome, SetupError, output};
use crate::files::leftovers::PrivateDirectory;
use crate::options::{Options, Verbosity};
use crate::report::with_commas;
use results::Results;
use run::{Launcher, Run};

const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// While one run is slow, each job may finish so many later ones, which wait on disk for their turn.
const RUNS_AHEAD_PER_JOB: usize = 4;
/// A shell reports a death by signal as this plus the signal's number.
pub(super) const SIGNAL_STATUS_BASE: u8 = 128;

/// Why a sweep has ended.
enum Ending {
    Complete,
    /// It has the options of the earliest run that was cut short.
    Interrupted(Signal, String),
    /// This run never started the program, and has said why.
    Refused(Run),
}

pub fn run(options: &Options, seeds: RangeInclusive<u64>) -> Result<RunOutcome, SetupError> {
    let label = options.run_label();
    let inherited_log = options.log_fd.map(|_| Log::open(options, &label));
    output::prepare(&options.first_files(&label)).map_err(SetupError::Other)?;
    streams::refuse_pipes_in(&options.command).map_err(SetupError::Other)?;
    let log = inherited_log.unwrap_or_else(|| Log::open(options, &label)).map_err(SetupError::Other)?;
    catch_endings();
    match sweep(options, seeds, &log) {
        Ok(status) => Ok(RunOutcome::Delegated(status)),
        Err(error) => {
            status_line::clear();
            log.error(&format!("the sweep failed: {error}; check that TMPDIR has room for two runs' files"));
            Ok(RunOutcome::Failed)
        }
    }
}

/// Returns the command's exit status.
fn sweep(options: &Options, seeds: RangeInclusive<u64>, log: &Log) -> io::Result<u8> {
    let directory = PrivateDirectory::new_in(&std::env::temp_dir())?;
    let launcher = Launcher::new(options, directory.path())?;
    let mut results = Results::default();
    let ending = run_all(&launcher, seeds, &mut results)?;
    status_line::clear();

    if let Ending::Refused(run) = &ending {
        run.deliver(log)?;
        return Ok(run.exit_code().unwrap_or(FAILURE_STATUS));
    }
    let mut status = results.status();
    if let Some(worst) = results.worst_run()
        && !worst.deliver(log)?
    {
        status = FAILURE_STATUS;
    }
    results.report(log);
    if log.has_failed() {
        status = FAILURE_STATUS;
    }
    if let Ending::Interrupted(signal, run_options) = ending {
        log.error(&format!("the sweep was interrupted, during the run with {run_options}"));
        status = SIGNAL_STATUS_BASE + signal.number() as u8;
    }
    Ok(status)
}

/// Runs are judged in the order of their seeds, so the result does not depend on `--jobs`.
fn run_all(launcher: &Launcher, mut seeds: RangeInclusive<u64>, results: &mut Results) -> io::Result<Ending> {
    let jobs = launcher.options.sweep.jobs;
    let shows_progress = launcher.options.verbosity > Verbosity::Quiet && io::stderr().is_terminal();
    let total = with_commas((seeds.end() - seeds.start()).saturating_add(1));
    let mut queue: VecDeque<Run> = VecDeque::new();
    loop {
        let mut running = 0;
        for run in &mut queue {
            running += usize::from(!run.poll()?);
        }
        // The terminal's signals reach the runs too, and such a death is no crash of theirs.
        if let Some(signal) = ending_signal()
            && let Some(run) = queue.front()
        {
            return Ok(Ending::Interrupted(signal, run.options.join(" ")));
        }
        while let Some(run) = queue.pop_front_if(|run| run.is_finished()) {
            if results.count() == 0 && run.was_refused() {
                return Ok(Ending::Refused(run));
            }
            results.add(run);
            if shows_progress {
                let (done, peak) = (with_commas(results.count()), with_commas(results.greatest_peak()));
                status_line::show(&format!("emumassif: {done} of {total} runs, greatest peak {peak} B"));
            }
        }
        while running < jobs
            && queue.len() < jobs * RUNS_AHEAD_PER_JOB
            && let Some(seed) = seeds.next()
        {
            queue.push_back(launcher.start(seed)?);
            running += 1;
        }
        if queue.is_empty() {
            return Ok(Ending::Complete);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}
