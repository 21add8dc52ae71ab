//! `--leak-check`: sorts the live blocks into Memcheck's kinds, by scanning memory for pointers.
//!
//! Memcheck skips words that were never initialised, and we do not know which those are. A stale pointer in one would
//! hide a leak, so while the check is on, new blocks and the dead part of the stack at `exit` are cleared.
//!
//! Each process of an account is scanned at its own end. A block that several hold counts once, with the worst of
//! their verdicts.

mod kinds;
mod options;
mod page;
mod summary;
mod suppressions;

use std::cmp::Reverse;
use std::collections::BTreeSet;

pub use options::{LeakLevel, LeakOptions};
use rustc_hash::FxHashMap;
pub use suppressions::Suppressions;

use crate::heap::events::{AccountState, Analysis, Context, Interests, Scan};
use crate::heap::graph::Graph;
use crate::heap::{BlockId, Books, Duty};
use crate::profile::{Amount, Block, Draft, LeakKind, Leaks, Measure, SiteId};
use crate::report::{AnalysisView, Unrecorded};

pub const VIEW: AnalysisView = AnalysisView {
    sections: summary::sections,
    tabs: page::tabs,
    measures: page::measures,
    unrecorded: |json| {
        let is_lacking = json.mode.measure == Measure::Blocks && json.leaks.is_none();
        is_lacking.then_some(Unrecorded { question: "What was lost?", option: "--leak-check=full" })
    },
};

#[derive(Clone)]
pub struct LeakCheck {
    options: LeakOptions,
    /// The verdicts that no later scan can change. Suppressions have yet to be applied.
    settled: FxHashMap<SiteId, Leaks>,
    /// The worst verdict so far on each block that another process may also hold.
    shared: FxHashMap<BlockId, (Block, LeakKind)>,
    /// The kinds that suppressions hide, for each site that a scan has met.
    suppressed: FxHashMap<SiteId, BTreeSet<LeakKind>>,
}

fn count(by_site: &mut FxHashMap<SiteId, Leaks>, block: Block, kind: LeakKind) {
    by_site.entry(block.site).or_default().of_mut(kind).add(Amount { bytes: block.requested, blocks: 1 });
}

fn sum(by_site: &FxHashMap<SiteId, Leaks>) -> Leaks {
    let mut totals = Leaks::default();
    by_site.values().for_each(|leaks| totals.add(leaks));
    totals
}

impl LeakCheck {
    pub(super) fn new(options: LeakOptions) -> Self {
        Self {
            options,
            settled: FxHashMap::default(),
            shared: FxHashMap::default(),
            suppressed: FxHashMap::default(),
        }
    }

    pub fn totals(&self) -> Leaks {
        sum(&self.by_site())
    }

    fn by_site(&self) -> FxHashMap<SiteId, Leaks> {
        let mut by_site = self.settled.clone();
        for &(block, kind) in self.shared.values() {
            count(&mut by_site, block, kind);
        }
        for (site, leaks) in &mut by_site {
            for kind in LeakKind::ALL.into_iter().filter(|kind| self.suppressed[site].contains(kind)) {
                let amount = std::mem::take(leaks.of_mut(kind));
                leaks.suppressed.add(amount);
            }
        }
        by_site
    }
}

impl Analysis for LeakCheck {
    fn interests(&self) -> Interests {
        Interests::SCANS
    }

    fn duplicate(&self) -> Box<dyn Analysis> {
        Box::new(self.clone())
    }

    fn scan(&mut self, scan: Scan, graph: &Graph, context: &Context) {
        let process = context.process;
        for (live, kind) in
            graph.blocks.iter().zip(kinds::classify(graph)).filter(|(live, _)| !live.is_ignored())
        {
            let is_held_on = !scan.is_snapshot && process.shares(live.id);
            // Its last holder may yet free it.
            if is_held_on && kind == LeakKind::Reachable {
                continue;
            }
            self.suppressed.entry(live.block.site).or_insert_with(|| {
                let stack = context.books.profile.stack_of(live.block.site);
                self.options.suppressions.kinds_for(&stack, &context.scene.frames.borrow())
            });
            if let Some((_, worst)) = self.shared.get_mut(&live.id) {
                *worst = kind.min(*worst);
            } else if is_held_on || (scan.is_snapshot && process.may_share(live.id)) {
                self.shared.insert(live.id, (live.block, kind));
            } else {
                count(&mut self.settled, live.block, kind);
            }
        }
    }

    fn store(&self, draft: &mut Draft, _: &AccountState) {
        let by_site = self.by_site();
        let totals = sum(&by_site);
        draft.json.leaks = Some(totals);
        for (site, leaks) in by_site {
            if let Some(index) = draft.stack_of_site(site) {
                draft.json.stacks[index].leaks = Some(leaks);
            }
        }
        if self.options.level == LeakLevel::Summary && totals.definite.blocks + totals.possible.blocks > 0 {
            draft.hints.push("--leak-check=full shows where the lost blocks were allocated".to_owned());
        }
    }

    /// A full check prints the call stacks of some kinds, largest first.
    fn conclude(&self, books: &Books) -> Vec<Duty> {
        if self.options.level != LeakLevel::Full {
            return Vec::new();
        }
        let mut records = Vec::new();
        for (site, leaks) in self.by_site() {
            for kind in LeakKind::ALL.into_iter().filter(|kind| self.options.shown_kinds.contains(kind)) {
                if leaks.of(kind).blocks > 0 {
                    records.push((leaks.of(kind), kind, site));
                }
            }
        }
        records.sort_by_key(|&(amount, kind, site)| (Reverse(amount.bytes), kind, site.index()));
        let report = |(amount, kind, site): (Amount, LeakKind, SiteId)| Duty::Report {
            text: format!("{} {}, allocated", summary::describe(amount), kind.phrase()),
            stack: books.profile.stack_of(site),
        };
        records.into_iter().map(report).collect()
    }
}
