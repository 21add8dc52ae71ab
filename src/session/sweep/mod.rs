//! A sweep runs the program many times, for `--seeds` or for `--fail-allocations=each`.
//!
//! A kernel takes its process's descriptors and signals over, so each run is this command started again. It leaves
//! its files and output in a directory, and the sweep delivers those of the run that it keeps.

mod failures;
mod losses;
mod results;
mod run;
mod seeds;
pub(super) mod staging;
mod streams;

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::time::Duration;

use emumassif_syscalls::{Signal, catch_endings, ending_signal, status_line};

use super::log::Log;
use super::{FAILURE_STATUS, RunOutcome, SetupError, output};
use crate::files::leftovers::PrivateDirectory;
use crate::options::{Options, Verbosity};
use run::{Launcher, Order, Run};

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

/// `option` is the one that asks for the sweep.
pub fn run(options: &Options, option: &str) -> Result<RunOutcome, SetupError> {
    let label = options.run_label();
    let inherited_log = options.log_fd.map(|_| Log::open(options, &label));
    output::prepare(&options.first_files(&label)).map_err(SetupError::Other)?;
    streams::refuse_pipes_in(&options.command, option).map_err(SetupError::Other)?;
    let log = inherited_log.unwrap_or_else(|| Log::open(options, &label)).map_err(SetupError::Other)?;
    catch_endings();
    match sweep(options, &log) {
        Ok(status) => Ok(RunOutcome::Delegated(status)),
        Err(error) => {
            status_line::clear();
            log.error(&format!("the sweep failed: {error}; check that TMPDIR has room for two runs' files"));
            Ok(RunOutcome::Failed)
        }
    }
}

/// Returns the command's exit status.
fn sweep(options: &Options, log: &Log) -> io::Result<u8> {
    let directory = PrivateDirectory::new_in(&std::env::temp_dir())?;
    let launcher = Launcher::new(options, directory.path())?;
    let (mut status, ending) = match options.sweep.seeds.clone() {
        Some(seeds) => seeds::sweep(&launcher, seeds, log)?,
        None => failures::sweep(&launcher, log)?,
    };
    if let Ending::Refused(run) = &ending {
        run.deliver(log)?;
        return Ok(run.exit_code().unwrap_or(FAILURE_STATUS));
    }
    if log.has_failed() {
        status = FAILURE_STATUS;
    }
    if let Ending::Interrupted(signal, run_options) = ending {
        let run = if run_options.is_empty() {
            "its first run".to_owned()
        } else {
            format!("the run with {run_options}")
        };
        log.error(&format!("the sweep was interrupted, during {run}"));
        status = SIGNAL_STATUS_BASE + signal.number() as u8;
    }
    Ok(status)
}

/// `judge` gets the runs in their order, so the result does not depend on `--jobs`. It returns the progress to show.
fn run_all(
    launcher: &Launcher,
    mut orders: impl Iterator<Item = Order>,
    mut judge: impl FnMut(Run) -> Option<String>,
) -> io::Result<Ending> {
    let jobs = launcher.options.sweep.jobs;
    let shows_progress = launcher.options.verbosity > Verbosity::Quiet && io::stderr().is_terminal();
    let mut is_first = true;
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
            status_line::clear();
            return Ok(Ending::Interrupted(signal, run.options.join(" ")));
        }
        while let Some(run) = queue.pop_front_if(|run| run.is_finished()) {
            if std::mem::take(&mut is_first) && run.was_refused() {
                return Ok(Ending::Refused(run));
            }
            if let Some(progress) = judge(run).filter(|_| shows_progress) {
                status_line::show(&format!("emumassif: {progress}"));
            }
        }
        while running < jobs
            && queue.len() < jobs * RUNS_AHEAD_PER_JOB
            && let Some(order) = orders.next()
        {
            queue.push_back(launcher.start(order)?);
            running += 1;
        }
        if queue.is_empty() {
            status_line::clear();
            return Ok(Ending::Complete);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}
