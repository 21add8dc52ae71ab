//! `--leak-check`: sorts the live blocks into Memcheck's kinds, by scanning memory for pointers.
//!
//! Memcheck skips words that were never initialised, and we do not know which those are. A stale pointer in one would
//! hide a leak, so while the check is on, new blocks and the dead part of the stack at `exit` are cleared.

mod scan;
mod suppressions;

use rustc_hash::FxHashMap;

use super::graph::Graph;
use crate::profile::{Amount, LeakKind, Leaks, LiveProfile, SiteId};
use crate::stacks::Frames;
pub use suppressions::Suppressions;

/// What a check has found.
#[derive(Clone, Default)]
pub struct LeakReport {
    pub totals: Leaks,
    pub by_site: FxHashMap<SiteId, Leaks>,
}

pub(super) fn check(
    graph: &Graph,
    suppressions: &Suppressions,
    profile: &LiveProfile,
    frames: &Frames,
) -> LeakReport {
    let mut report = LeakReport::default();
    for (live, kind) in graph.blocks.iter().zip(scan::classify(graph)) {
        if !live.is_ignored() {
            let leaks = report.by_site.entry(live.block.site).or_default();
            leaks.of_mut(kind).add(Amount { bytes: live.block.requested, blocks: 1 });
        }
    }
    for (&site, leaks) in &mut report.by_site {
        let suppressed = suppressions.kinds_for(&profile.stack_of(site), frames);
        for kind in LeakKind::ALL.into_iter().filter(|kind| suppressed.contains(kind)) {
            let amount = std::mem::take(leaks.of_mut(kind));
            leaks.suppressed.add(amount);
        }
        report.totals.add(leaks);
    }
    report
}
