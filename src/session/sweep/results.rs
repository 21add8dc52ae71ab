//! What a sweep's finished runs have shown: their peaks, the worst of them, and those that went wrong.

use std::os::unix::process::ExitStatusExt;

use super::run::Run;
use crate::profile::numbers::counted;
use crate::report::with_commas;
use crate::session::FAILURE_STATUS;
use crate::session::log::Log;

/// One way in which runs went wrong.
struct Mishap {
    what: String,
    /// The options of the first such run.
    options: String,
    runs: u64,
}

#[derive(Default)]
pub struct Results {
    count: u64,
    peaks: Vec<u64>,
    /// The first run with the greatest peak.
    worst: Option<Run>,
    /// The status of the first run that exited.
    usual_status: Option<u8>,
    mishaps: Vec<Mishap>,
}

fn peak_of(run: &Run) -> Option<u64> {
    run.report.map(|report| report.peak_bytes)
}

impl Results {
    pub fn add(&mut self, run: Run) {
        self.count += 1;
        if let Some(what) = self.mishap_of(&run) {
            match self.mishaps.iter_mut().find(|mishap| mishap.what == what) {
                Some(mishap) => mishap.runs += 1,
                None => self.mishaps.push(Mishap { what, options: run.options.join(" "), runs: 1 }),
            }
        }
        self.peaks.extend(peak_of(&run));
        if self.worst.as_ref().is_none_or(|worst| peak_of(&run) > peak_of(worst)) {
            self.worst = Some(run);
        }
    }

    fn mishap_of(&mut self, run: &Run) -> Option<String> {
        if run.report.is_some_and(|report| report.has_deadlocked) {
            return Some("deadlocked".to_owned());
        }
        if let Some(signal) = run.status?.signal() {
            return Some(format!("crashed, by signal {signal}"));
        }
        if run.report.is_none_or(|report| report.has_failed) {
            return Some("was ended by the profiler".to_owned());
        }
        let status = run.exit_code()?;
        let usual = *self.usual_status.get_or_insert(status);
        (status != usual).then(|| format!("exited with status {status}, and the first with {usual}"))
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn worst_run(&self) -> Option<&Run> {
        self.worst.as_ref()
    }

    pub fn greatest_peak(&self) -> u64 {
        self.worst.as_ref().and_then(peak_of).unwrap_or(0)
    }

    pub fn status(&self) -> u8 {
        self.usual_status.filter(|_| self.mishaps.is_empty()).unwrap_or(FAILURE_STATUS)
    }

    pub fn report(&mut self, log: &Log) {
        self.peaks.sort_unstable();
        if let (Some(worst), Some(&least)) = (&self.worst, self.peaks.first()) {
            let measured = self.peaks.len();
            log.normal(&format!(
                "Peaks of {}: least {} B, median {} B, greatest {} B",
                counted(measured as u64, "run"),
                with_commas(least),
                with_commas(self.peaks[(measured - 1) / 2]),
                with_commas(self.greatest_peak()),
            ));
            log.normal(&format!(
                "The worst run's profile is kept. To repeat it, replace --seeds with {}",
                worst.options.join(" ")
            ));
        }
        for Mishap { what, options, runs } in &self.mishaps {
            let others =
                if *runs > 1 { format!(" ({} runs did)", with_commas(*runs)) } else { String::new() };
            log.error(&format!("a run {what}{others}. To repeat it, replace --seeds with {options}"));
        }
    }
}
