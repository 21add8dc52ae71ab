//! `--seeds`: runs the program once for each seed, and keeps the run with the greatest peak.

use std::io;
use std::ops::RangeInclusive;

use super::results::Results;
use super::run::{Launcher, Order};
use super::{Ending, FAILURE_STATUS, run_all};
use crate::report::with_commas;
use crate::session::log::Log;

/// Seeds take these in turn. A seed alone spreads slices over two orders of magnitude, which misses short races.
const TIME_SLICES: [u64; 8] = [100_000, 500, 10_000, 2_000, 1_000_000, 200, 30_000, 1_000];

/// Returns the command's status, unless the ending overrides that.
pub(super) fn sweep(launcher: &Launcher, seeds: RangeInclusive<u64>, log: &Log) -> io::Result<(u8, Ending)> {
    let total = with_commas((seeds.end() - seeds.start()).saturating_add(1));
    let orders = seeds.map(|seed| {
        let varied_slice = TIME_SLICES[(seed % TIME_SLICES.len() as u64) as usize];
        let time_slice = launcher.options.time_slice.unwrap_or(varied_slice);
        Order {
            number: seed,
            options: vec![format!("--seed={seed}"), format!("--time-slice={time_slice}")],
            bound: None,
        }
    });
    let mut results = Results::default();
    let ending = run_all(launcher, orders, |run| {
        results.add(run);
        let (done, peak) = (with_commas(results.count()), with_commas(results.greatest_peak()));
        Some(format!("{done} of {total} runs, greatest peak {peak} B"))
    })?;
    let mut status = results.status();
    if let Some(worst) = results.worst_run()
        && !worst.deliver(log)?
    {
        status = FAILURE_STATUS;
    }
    results.report(log);
    Ok((status, ending))
}
