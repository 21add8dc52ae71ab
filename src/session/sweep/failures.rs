//! `--fail-allocations=each`: a clean run finds the call stacks that allocate, and one run for each fails its first allocation.

use std::io;

use super::losses::new_losses;
use super::run::{Launcher, Order, Run};
use super::{Ending, FAILURE_STATUS, run_all};
use crate::analyses::failures::sections;
use crate::profile::failures::{self, FailureRun, Outcome};
use crate::session::log::Log;
use crate::session::witness::{Evidence, Length};

/// A run has hung once it has taken this many times as long as the clean one,
const HANG_FACTOR: u64 = 10;
/// and this much more. An error path may well load a library or print a backtrace.
const HANG_MARGIN: Length = Length { instructions: 500_000_000, nanoseconds: 10_000_000_000 };
/// A program that dies of one of these has overrun a limit of its own.
const TIME_LIMITS: [&str; 3] = ["SIGALRM", "SIGVTALRM", "SIGXCPU"];

/// Returns the command's status, unless the ending overrides that.
pub(super) fn sweep(launcher: &Launcher, log: &Log) -> io::Result<(u8, Ending)> {
    let mut first = None;
    let order = Order { number: 0, options: Vec::new(), bound: None };
    let ending = run_all(launcher, [order].into_iter(), |run| {
        first = Some(run);
        None
    })?;
    let Some(clean_run) = first else { return Ok((FAILURE_STATUS, ending)) };
    let has_ended_well = clean_run.report.is_some_and(|report| !report.has_failed);
    let (Some(status), Some(clean), true) = (clean_run.exit_code(), clean_run.evidence(), has_ended_well)
    else {
        clean_run.deliver(log)?;
        log.error(
            "the program does not reach its end even with no failure, so none was tried; mend that first",
        );
        return Ok((FAILURE_STATUS, ending));
    };

    let longer = |own: u64, margin: u64| own.saturating_mul(HANG_FACTOR).saturating_add(margin);
    let bound = Some(Length {
        instructions: longer(clean.length.instructions, HANG_MARGIN.instructions),
        nanoseconds: longer(clean.length.nanoseconds, HANG_MARGIN.nanoseconds),
    });
    let orders = clean.firsts.iter().map(|&number| Order {
        number,
        options: vec![format!("--fail-allocations={number}")],
        bound,
    });
    let mut runs: Vec<FailureRun> = Vec::new();
    let ending = run_all(launcher, orders, |run| {
        runs.push(judge(&run, &clean));
        let faults = runs.iter().filter(|run| run.outcome.is_fault()).count();
        Some(format!(
            "{} of {} failures tried, {faults} leaked, crashed or hung",
            runs.len(),
            clean.firsts.len()
        ))
    })?;

    clean_run.change_json(|json| json.allocation_failures = Some(runs.clone()))?;
    let is_delivered = clean_run.deliver(log)?;
    report(&runs, log);
    let is_sound = is_delivered && runs.iter().all(|run| !run.outcome.is_fault());
    Ok((if is_sound { status } else { FAILURE_STATUS }, ending))
}

fn report(runs: &[FailureRun], log: &Log) {
    let has_faults = runs.iter().any(|run| run.outcome.is_fault());
    for line in sections(runs).iter().flat_map(|section| section.lines()) {
        if has_faults {
            log.always(&line);
        } else {
            log.normal(&line);
        }
    }
    if let Some(run) = runs.iter().find(|run| run.outcome == Outcome::Unknown) {
        log.warn(&format!(
            "some runs could not be judged, since they never reached their allocation or the profiler ended them; \
             try {}, and add --hermetic if the program does not repeat",
            run.options.join(" ")
        ));
    }
}

fn judge(run: &Run, clean: &Evidence) -> FailureRun {
    let evidence = run.evidence().unwrap_or_default();
    let new_among = |endings: &[failures::Ending], usual: &[failures::Ending]| {
        let is_usual = |ending: &failures::Ending| {
            usual.iter().any(|old| old.cause == ending.cause && old.stack == ending.stack)
        };
        endings.iter().find(|ending| !is_usual(ending)).cloned()
    };
    let mut options = run.options.clone();
    let mut ending = None;
    let mut lost = Vec::new();
    let outcome = if evidence.failed.is_none() {
        Outcome::Unknown
    } else if let Some(crash) = new_among(&evidence.crashes, &clean.crashes) {
        ending = Some(crash);
        Outcome::Crashed
    } else if evidence.hang.is_some() {
        ending = evidence.hang.clone();
        Outcome::Hung
    } else if run.report.is_none_or(|report| report.has_failed) {
        Outcome::Unknown
    } else if let Some(stop) = new_among(&evidence.stops, &clean.stops) {
        // What the abandoned functions held may look lost.
        ending = TIME_LIMITS.contains(&stop.cause.as_str()).then_some(stop);
        if ending.is_some() { Outcome::Hung } else { Outcome::Stopped }
    } else {
        lost = new_losses(&evidence, clean);
        if lost.is_empty() { Outcome::Handled } else { Outcome::Leaked }
    };
    if outcome == Outcome::Leaked {
        options.push("--leak-check=full".to_owned());
    }
    FailureRun {
        allocation: run.number,
        options,
        outcome,
        failed: evidence.failed.unwrap_or_default(),
        ending,
        lost,
    }
}
