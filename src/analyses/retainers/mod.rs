//! `--retainers`: charges each block to the one path of variables and fields that keeps it, at the peak and at the end.
//!
//! `peak` keeps the processes as they were at the peak, `search` finds the paths in one process's graph, and `results`
//! puts those of several together.

mod aftermath;
mod classes;
mod containers;
mod contents;
mod erased;
mod evidence;
mod exit_moment;
mod given_back;
mod globals;
mod goroutines;
mod inventory;
mod lost;
mod orphans;
mod owners;
mod page;
mod peak;
mod places;
mod receivers;
mod results;
mod rows;
mod samples;
mod savings;
mod search;
mod slices;
mod slots;
mod summary;
mod threads;
mod views;
mod waste;
mod waste_page;

use std::ops::Range;

use aftermath::Aftermath;
use emumassif_syscalls::{Addr, Memory, Registers, SpaceId};
use peak::PeakWatch;
use results::Results;
use rustc_hash::FxHashSet;
use search::{Search, SiteNames};
pub use slots::Layouts;

use super::pointers::plan::{Plan, PlannedRow};
use crate::heap::BlockId;
use crate::heap::events::{
    AccountState, Analysis, BlockChange, Context, Interests, Occasion, ProcessEvent, ProcessHeap, Scan,
};
use crate::heap::graph::{Graph, ThreadRoots};
use crate::profile::pointers::RowMoment;
use crate::profile::{Draft, Measure};
use crate::report::{AnalysisView, Unrecorded};

pub const VIEW: AnalysisView = AnalysisView {
    sections: summary::sections,
    tabs: |run, baseline| {
        vec![page::tab(run, baseline), inventory::page::tab(run, baseline), waste_page::tab(run)]
    },
    measures: |run| waste_page::measures(run).chain(inventory::page::measures(run)).collect(),
    unrecorded: |json| {
        let is_lacking = json.mode.measure == Measure::Blocks && json.retention.retainers_at_exit.is_none();
        is_lacking.then_some(Unrecorded { question: "Why is it still held?", option: "--retainers=yes" })
    },
};

#[derive(Clone, Default)]
pub struct Retainers {
    peak: PeakWatch,
    /// What the scans of the present have found: the last process's at its end, or every process's for a snapshot.
    present: Results,
    /// The blocks that those have counted, of the ones that relatives may have in common.
    common: FxHashSet<BlockId>,
    /// The blocks that a process of a whole tree has lost, and that its relatives may lose too.
    lost_in_common: FxHashSet<BlockId>,
    /// No moment was kept, but the present is the peak.
    is_present_the_peak: bool,
}

impl Retainers {
    pub fn new(takes_samples: bool) -> Self {
        let mut retainers = Self::default();
        retainers.peak.takes_samples = takes_samples;
        retainers
    }

    /// The blocks that `--track-pointers` should follow, once the account has ended.
    pub fn plan(&self) -> Plan {
        let at_peak = self.peak.results().into_iter().flat_map(|(results, _)| &results.plan);
        at_peak.chain(&self.present.plan).cloned().collect()
    }

    /// Chooses the lost blocks to follow, of one process of a whole tree as it ends.
    fn plan_lost(&mut self, graph: &Graph, context: &Context) {
        let is_counted =
            Vec::from_iter(graph.blocks.iter().map(|live| !self.lost_in_common.contains(&live.id)));
        let sites = &SiteNames::new(context);
        let samples_for = Some(RowMoment::Exit);
        let mut findings = Search { graph, sites, growth: None, is_counted: &is_counted, samples_for }.run();
        let lost = graph.blocks.iter().zip(&findings.inventory.blocks).filter(|(_, stock)| stock.is_lost);
        self.lost_in_common.extend(lost.map(|(live, _)| live.id).filter(|&id| context.process.may_share(id)));
        findings.planned.retain(PlannedRow::is_lost);
        self.present.add_plan(findings.planned, context.scene.now.instructions, context);
    }
}

impl Analysis for Retainers {
    fn interests(&self) -> Interests {
        Interests::BLOCKS | Interests::OCCASIONS | Interests::SCANS
    }

    fn duplicate(&self) -> Box<dyn Analysis> {
        Box::new(self.clone())
    }

    fn block_changed(&mut self, change: &BlockChange, context: &Context) {
        self.peak.note_change(change, context);
    }

    fn giving_back(&mut self, pages: &Range<Addr>, memory: &Memory, context: &Context) {
        self.peak.given_back(context).note(pages, context.process.next_id(), memory);
    }

    fn occasion(
        &mut self,
        occasion: Occasion,
        regs: &Registers,
        memory: &mut Memory,
        heap: &dyn ProcessHeap,
        context: &Context,
    ) {
        self.peak.consider(occasion, regs, memory, heap, context);
    }

    fn wants_threads(&self, space: SpaceId) -> bool {
        self.peak.lacks_threads(space)
    }

    fn note_threads(
        &mut self,
        threads: &[ThreadRoots],
        memory: &mut Memory,
        heap: &dyn ProcessHeap,
        context: &Context,
    ) {
        self.peak.note_threads(threads, memory, heap, context);
    }

    fn process_changed(&mut self, event: ProcessEvent, heap: &dyn ProcessHeap, context: &Context) {
        self.peak.process_changed(event, heap, context);
    }

    fn before_scan(&mut self, scan: Scan, memory: &mut Memory, heap: &dyn ProcessHeap, context: &Context) {
        self.peak.scan(scan.interruption, memory, heap, context);
        if !scan.is_snapshot {
            memory.thaw();
        }
    }

    fn scan(&mut self, scan: Scan, graph: &Graph, _: &dyn ProcessHeap, context: &Context) {
        self.peak.scan_if_unchanged(graph, context);
        let plans_each_process =
            self.peak.takes_samples && !scan.is_snapshot && context.books.processes.is_some();
        if plans_each_process {
            self.plan_lost(graph, context);
        }
        if !scan.is_snapshot && !context.books.is_last(context.space()) {
            return;
        }
        // A snapshot scans the oldest process first, so an inherited block counts for its oldest holder.
        let is_new = |id| !scan.is_snapshot || !context.process.may_share(id) || self.common.insert(id);
        let is_counted = Vec::from_iter(graph.blocks.iter().map(|live| live.id).map(is_new));
        let samples_for = (self.peak.takes_samples && !scan.is_snapshot).then_some(RowMoment::Exit);
        let search = Search {
            graph,
            sites: &SiteNames::new(context),
            growth: None,
            is_counted: &is_counted,
            samples_for,
        };
        let mut findings = search.run();
        findings.planned.retain(|row| !(plans_each_process && row.is_lost()));
        self.present.add_roots(findings.roots, context);
        self.present.add_plan(findings.planned, context.scene.now.instructions, context);
        self.present.add_types(findings.inventory.types(&search));
        self.present
            .add_tasks(graph.runtimes.iter().flat_map(|objects| objects.tasks(graph)).collect(), context);

        let profile = &context.books.profile;
        self.is_present_the_peak =
            self.peak.results().is_none() && profile.totals().heap == profile.peak().totals.heap;
        if self.is_present_the_peak {
            let unwritten =
                self.peak.given_back(context).unwritten_by_block(graph.blocks.iter(), graph.memory);
            let (waste, prospects) = waste::find(
                &search,
                findings.unreferred,
                findings.inventory,
                &Aftermath::unchanged(unwritten),
            );
            self.present.add_waste(waste);
            self.present.add_savings(prospects.into_savings());
        }
    }

    fn store(&self, draft: &mut Draft, account: &AccountState) {
        let present_as_peak = self.is_present_the_peak.then_some((&self.present, account.now.instructions));
        if let Some((results, instructions)) = self.peak.results().or(present_as_peak) {
            draft.json.retention = results.as_peak(instructions, draft, &account.books.profile);
        }
        draft.json.retention.retainers_at_exit = Some(self.present.roots(draft));
        draft.json.retention.types_at_exit = Some(self.present.types(draft));
        draft.json.retention.goroutines = self.present.tasks();
    }
}
