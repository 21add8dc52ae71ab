//! Prints the result of `--leak-check` when a process ends.

use std::cmp::Reverse;

use super::log::Log;
use crate::heap::LeakReport;
use crate::options::LeakCheck;
use crate::profile::{Amount, LeakKind, LiveProfile};
use crate::report::with_commas;
use crate::stacks::Frames;

fn describe(amount: Amount) -> String {
    let noun = if amount.blocks == 1 { "block" } else { "blocks" };
    format!("{} B in {} {noun}", with_commas(amount.bytes), with_commas(amount.blocks))
}

/// Prints the call stacks of the blocks of some kinds, largest first. Like an error, they are printed under `-q` too.
pub fn print_stacks(
    log: &Log,
    report: &LeakReport,
    kinds: &[LeakKind],
    profile: &LiveProfile,
    frames: &Frames,
) {
    let mut records = Vec::new();
    for (&site, leaks) in &report.by_site {
        for kind in LeakKind::ALL.into_iter().filter(|kind| kinds.contains(kind)) {
            if leaks.of(kind).blocks > 0 {
                records.push((leaks.of(kind), kind, site));
            }
        }
    }
    records.sort_by_key(|&(amount, kind, site)| (Reverse(amount.bytes), kind, site.index()));
    for (amount, kind, site) in records {
        log.always(&format!("{} {}, allocated", describe(amount), kind.phrase()));
        log.backtrace(&profile.stack_of(site), frames);
    }
}

pub fn print_totals(log: &Log, report: &LeakReport, level: LeakCheck) {
    let totals = &report.totals;
    log.always("Still allocated at exit:");
    for kind in LeakKind::ALL {
        log.always(&format!("   {}: {}", kind.phrase(), describe(totals.of(kind))));
    }
    if totals.suppressed.blocks > 0 {
        log.always(&format!("        suppressed: {}", describe(totals.suppressed)));
    }
    if level == LeakCheck::Summary && totals.definite.blocks + totals.possible.blocks > 0 {
        log.always("--leak-check=full shows where the lost blocks were allocated");
    }
}
