//! `--leak-check`: sorts the live blocks into Memcheck's kinds, by scanning memory for pointers.
//!
//! Memcheck skips words that were never initialised, and we do not know which those are. A stale pointer in one would
//! hide a leak, so while the check is on, new blocks and the dead part of the stack at `exit` are cleared, and `heap`
//! keeps freed blocks out of use.
//!
//! Each process of an account is scanned at its own end. A block that several hold counts once, with the worst of
//! their verdicts.

mod kinds;
mod options;
mod page;
mod pools;
mod requests;
mod summary;
mod suppressions;
mod verdicts;

use std::collections::BTreeSet;

use emumassif_syscalls::Memory;
pub use options::{LeakLevel, LeakOptions};
use pools::Pools;
use rustc_hash::{FxHashMap, FxHashSet};
pub use suppressions::Suppressions;
use verdicts::{Allocation, Record, Verdict, Verdicts};

use crate::heap::events::{
    AccountState, Analysis, Answer, BlockChange, Context, Interests, PerProcess, ProcessEvent, ProcessHeap,
    Request, Scan,
};
use crate::heap::graph::Graph;
use crate::heap::{BlockId, Books, Duty, LiveBlock, LiveBlocks};
use crate::profile::json::JsonStack;
use crate::profile::{CallTree, Draft, FrameId, HiddenLeaks, LeakKind, Leaks, Measure, SiteId};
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
    verdicts: Verdicts,
    has_scanned: bool,
    hidden_leaks: Option<HiddenLeaks>,
    /// What the checks that the program asked for have printed.
    reported_on_request: Leaks,
    /// The kinds that suppressions hide, for each call stack that a scan has met.
    suppressed: FxHashMap<Allocation, BTreeSet<LeakKind>>,
    /// It has the stacks of pieces, and those in `native_sites`.
    own_sites: CallTree,
    /// In a process with an interpreter, each block's stack as Memcheck would see it, which suppressions are written for.
    native_sites: FxHashMap<BlockId, SiteId>,
    processes: PerProcess<ProcessLeaks>,
}

#[derive(Clone, Default)]
struct ProcessLeaks {
    pools: Pools,
    /// The last that the program asked for.
    last_check: Verdicts,
}

/// Whether a client request made the block, rather than an allocator.
fn is_announced(live: &LiveBlock, heap: &dyn ProcessHeap) -> bool {
    heap.block_at(live.address).is_none_or(|own| own.id != live.id)
}

impl LeakCheck {
    pub(super) fn new(options: LeakOptions) -> Self {
        Self {
            options,
            verdicts: Verdicts::default(),
            has_scanned: false,
            hidden_leaks: None,
            reported_on_request: Leaks::default(),
            suppressed: FxHashMap::default(),
            own_sites: CallTree::new(),
            native_sites: FxHashMap::default(),
            processes: PerProcess::default(),
        }
    }

    pub(super) fn without_results(&self) -> Self {
        Self {
            own_sites: self.own_sites.clone(),
            native_sites: self.native_sites.clone(),
            processes: self.processes.clone(),
            ..Self::new(self.options.clone())
        }
    }

    /// The leaks that may count as errors: those at the end, and those that were printed on request.
    pub fn errors(&self) -> Leaks {
        let mut errors = self.verdicts.totals();
        errors.add(&self.reported_on_request);
        errors
    }

    /// The blocks of each call stack at the end.
    pub fn by_stack(&self, books: &Books) -> Vec<(Vec<FrameId>, Leaks)> {
        let all = self.verdicts.by_allocation().into_iter();
        all.map(|(allocation, leaks)| (self.stack_of(allocation, books), leaks)).collect()
    }

    fn stack_of(&self, allocation: Allocation, books: &Books) -> Vec<FrameId> {
        match allocation {
            Allocation::Block(site) => books.profile.stack_of(site),
            Allocation::Piece(site) => self.own_sites.stack_of(site),
        }
    }

    fn is_suppressed(
        &mut self,
        (allocation, live): (Allocation, &LiveBlock),
        kind: LeakKind,
        heap: &dyn ProcessHeap,
        context: &Context,
    ) -> bool {
        if self.options.suppressions.is_empty() {
            return false;
        }
        let allocation = self.native_sites.get(&live.id).map_or(allocation, |&site| Allocation::Piece(site));
        if !self.suppressed.contains_key(&allocation) {
            let stack = self.stack_of(allocation, context.books);
            self.suppressed.insert(
                allocation,
                self.options.suppressions.kinds_for(
                    &stack,
                    is_announced(live, heap),
                    &context.scene.frames.borrow(),
                ),
            );
        }
        self.suppressed[&allocation].contains(&kind)
    }

    /// Gives `found` the verdict on each of a process's blocks and pieces.
    fn judge(
        &mut self,
        graph: &Graph,
        heap: &dyn ProcessHeap,
        context: &Context,
        found: impl FnMut(BlockId, Verdict),
    ) {
        let pools = &self.processes.of(context.space()).pools;
        if !pools.have_changed_the_heap() {
            return self.judge_graph(graph, &FxHashSet::default(), heap, context, found);
        }
        let kept = graph.blocks.iter().filter(|live| !(pools.has_freed(live) && is_announced(live, heap)));
        let blocks = LiveBlocks::new(kept.chain(pools.pieces()).copied().collect());
        let pieces = pools.pieces().map(|piece| piece.id).collect();
        self.judge_graph(
            &Graph::new(
                blocks,
                graph.roots,
                graph.memory,
                graph.modules,
                context.scene.frames,
                graph.interruption,
            ),
            &pieces,
            heap,
            context,
            found,
        );
    }

    fn judge_graph(
        &mut self,
        graph: &Graph,
        pieces: &FxHashSet<BlockId>,
        heap: &dyn ProcessHeap,
        context: &Context,
        mut found: impl FnMut(BlockId, Verdict),
    ) {
        let blocks = &graph.blocks;
        let allocation_of = |live: &LiveBlock| {
            if pieces.contains(&live.id) {
                Allocation::Piece(live.block.site)
            } else {
                Allocation::Block(live.block.site)
            }
        };
        // As in Memcheck, only a pool's innermost parts count, and not the memory that they are cut from.
        let mut is_pool = vec![false; blocks.count()];
        for (index, live) in blocks.iter().enumerate() {
            if let Some(outer) = blocks.enclosing(index) {
                is_pool[outer] |= pieces.contains(&live.id) || pieces.contains(&blocks.get(outer).id);
            }
        }
        let classes = kinds::classify(graph);
        for (index, live) in
            blocks.iter().enumerate().filter(|&(index, live)| !live.is_ignored() && !is_pool[index])
        {
            let allocation = allocation_of(live);
            let kind = classes.kinds[index];
            // To excuse a leak is to excuse what is lost only because of it.
            let is_suppressed = self.is_suppressed((allocation, live), kind, heap, context)
                || classes.leader_of(index).is_some_and(|leader| {
                    self.is_suppressed(
                        (allocation_of(blocks.get(leader)), blocks.get(leader)),
                        LeakKind::Definite,
                        heap,
                        context,
                    )
                });
            found(live.id, Verdict { kind, is_suppressed, allocation, bytes: live.block.requested });
        }
    }

    /// Those of the kinds that the user wants to see.
    fn reports(&self, records: Vec<Record>, books: &Books) -> Vec<Duty> {
        let report = |Record { allocation, kind, amount }| Duty::Report {
            text: format!("{} {}, allocated", amount.phrase(), kind.phrase()),
            stack: self.stack_of(allocation, books),
        };
        records
            .into_iter()
            .filter(|record| self.options.shown_kinds.contains(&record.kind))
            .map(report)
            .collect()
    }
}

impl Analysis for LeakCheck {
    fn interests(&self) -> Interests {
        if self.options.suppressions.is_empty() {
            Interests::SCANS
        } else {
            Interests::SCANS | Interests::BLOCKS
        }
    }

    fn duplicate(&self) -> Box<dyn Analysis> {
        Box::new(self.clone())
    }

    fn block_changed(&mut self, change: &BlockChange, context: &Context) {
        if let Some(old) = change.released() {
            self.native_sites.remove(&old.id);
        }
        if let Some(new) = change.new.filter(|new| !new.is_ignored() && context.process.has_interpreter())
            && let Some(site) = context.native_site(change.from, change.memory, &mut self.own_sites)
        {
            self.native_sites.insert(new.id, site);
        }
    }

    fn requested(
        &mut self,
        request: &Request,
        memory: &mut Memory,
        heap: &dyn ProcessHeap,
        context: &Context,
    ) -> Option<Answer> {
        self.answer(request, memory, heap, context)
    }

    fn process_changed(&mut self, event: ProcessEvent, _: &dyn ProcessHeap, context: &Context) {
        match event {
            ProcessEvent::Forked(fork) => _ = self.processes.fork(fork, context.space()),
            ProcessEvent::Gone(released) => {
                self.processes.remove(context.space());
                for live in released {
                    self.native_sites.remove(&live.id);
                }
            }
            _ => {}
        }
    }

    fn scan(&mut self, scan: Scan, graph: &Graph, heap: &dyn ProcessHeap, context: &Context) {
        self.has_scanned = true;
        // No dangling pointer can claim a runtime's object.
        let is_managed = |block| graph.manager_of(block).is_some();
        if graph.runtimes.is_empty() || !(0..graph.blocks.count()).all(is_managed) {
            self.hidden_leaks = self.hidden_leaks.max(graph.roots.hidden_leaks);
        }
        let mut verdicts = std::mem::take(&mut self.verdicts);
        self.judge(graph, heap, context, |id, verdict| {
            if scan.is_snapshot {
                verdicts.add(id, verdict, context.process.may_share(id));
            } else if !context.process.shares(id) {
                verdicts.add(id, verdict, false);
            } else if verdict.kind != LeakKind::Reachable {
                // A reachable one is left to its last holder, which may yet free it.
                verdicts.add(id, verdict, true);
            }
        });
        self.verdicts = verdicts;
    }

    fn store(&self, draft: &mut Draft, _: &AccountState) {
        if !self.has_scanned {
            return;
        }
        let totals = self.verdicts.totals();
        draft.json.leaks = Some(totals);
        draft.json.hidden_leaks = self.hidden_leaks;
        for (allocation, leaks) in self.verdicts.by_allocation() {
            match allocation {
                Allocation::Block(site) => {
                    if let Some(index) = draft.stack_of_site(site) {
                        draft.json.stacks[index].leaks = Some(leaks);
                    }
                }
                Allocation::Piece(site) => {
                    draft.add_other_stack(
                        self.own_sites.stack_of(site),
                        JsonStack { leaks: Some(leaks), ..JsonStack::default() },
                    );
                }
            }
        }
        if self.options.level == LeakLevel::Summary && totals.definite.blocks + totals.possible.blocks > 0 {
            draft.hints.push("--leak-check=full shows where the lost blocks were allocated".to_owned());
        }
    }

    fn conclude(&self, books: &Books) -> Vec<Duty> {
        if !self.has_scanned {
            return vec![Duty::WarnOnce("there is no leak check, since every profiled process went on to run a program that is skipped".to_owned())];
        }
        if self.options.level != LeakLevel::Full {
            return Vec::new();
        }
        self.reports(self.verdicts.records(&LeakKind::ALL), books)
    }
}
