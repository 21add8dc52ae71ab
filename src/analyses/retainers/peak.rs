//! Keeps an account's processes as they were at its peak, which is known only after it has passed.
//!
//! Memory is frozen by copy-on-write whenever the heap has grown by a few percent, and the blocks that go after that
//! are logged. Only the running process is frozen at once. Another stays as it was until its next turn, and is frozen
//! then. Each is scanned at its end, and the results hold unless a later moment is taken.

use emumassif_syscalls::{FreezeCost, Interruption, Memory, PAGE_SIZE, Registers, SpaceId};

use super::aftermath::Aftermath;
use super::given_back::GivenBack;
use super::inventory::untyped;
use super::orphans::Orphans;
use super::results::Results;
use super::savings::Prospects;
use super::search::{Growth, Search, SiteNames, unscanned};
use super::{exit_moment, waste};
use crate::heap::events::{BlockChange, Context, Occasion, PerProcess, ProcessEvent, ProcessHeap};
use crate::heap::graph::{Graph, Pause, Roots, ThreadRoots};
use crate::heap::{BlockId, LiveBlock, LiveBlocks};
use crate::profile::FrameId;
use crate::profile::pointers::RowMoment;
use crate::stacks::Cursor;
use crate::symbols::Modules;

/// The heap may outgrow the frozen moment by one part in this many, which keeps that within 5% of the peak.
const GROWTH_PARTS: u64 = 22;
/// Freezing only to get a better moment may take one part in this many of the run, for each occasion.
const TIME_PARTS: u64 = 16;
/// Guesses at a freeze's cost, as so many of the guest's instructions.
const COST_PER_FREEZE: u64 = 5_000;
const COST_PER_COMPARED_PAGE: u64 = 2;
const COST_PER_COPIED_PAGE: u64 = 1_500;

/// Among a runtime's objects, a later moment is as good if its heap is short of the peak by one part in this many.
const SLACK_PARTS: u64 = 100;
/// A block of one part in this many of the heap may have no variable yet when it is new.
const LARGE_BLOCK_PARTS: u64 = 50;
/// So the moment is taken again after these numbers of allocations, whatever that costs.
const RETAKES: [u64; 4] = [1, 4, 16, 64];

/// A vector that grows makes its new element before it frees its old block, so its new one is only among the latest.
const LATEST_BLOCKS: usize = 16;

/// How many moments had been taken, with the one in question.
pub type MomentNumber = u64;

/// An [`Occasion`]'s rank. The later ones show more of who holds a block.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Quality {
    AfterAllocation,
    Anywhere,
    BeforeRelease,
}

#[derive(Clone)]
struct Moment {
    bytes: u64,
    instructions: u64,
    quality: Quality,
    /// It was taken only because it was better than the last, so its cost must be afforded.
    was_optional: bool,
    /// This block and the later ones came after it.
    first_newer: BlockId,
    /// How many of those are live.
    newer_blocks: u64,
    has_lost_a_block: bool,
    /// What the processes that have been scanned held.
    results: Results,
}

/// One process at the latest moment.
#[derive(Clone)]
struct Frozen {
    roots: Roots,
    /// Until the turn ends, the roots have only the thread that was running.
    has_all_threads: bool,
    modules: Modules,
    /// If the process was about to free a block, its latest ones and the caller of `free`.
    latest: Option<(LatestBlocks, Cursor)>,
    /// Its blocks that have been freed since, in that order.
    gone: Vec<LiveBlock>,
    aftermath: Aftermath,
}

/// The blocks that were allocated last, in a ring.
#[derive(Clone, Copy, Default)]
struct LatestBlocks {
    ring: [Option<LiveBlock>; LATEST_BLOCKS],
    next: usize,
}

impl LatestBlocks {
    fn push(&mut self, live: &LiveBlock) {
        self.ring[self.next] = Some(*live);
        self.next = (self.next + 1) % LATEST_BLOCKS;
    }

    /// The newest block that may be taking the place of `old`: it is larger, and comes from the line that frees that.
    fn growth_from(&self, old: &LiveBlock, freeing: &[FrameId], sites: &SiteNames) -> Option<Growth> {
        let (newer, older) = self.ring.split_at(self.next);
        let is_next = |new: &&LiveBlock| {
            new.block.requested > old.block.requested && sites.is_same_line(new.block.site, freeing)
        };
        let new = older.iter().chain(newer).flatten().rfind(is_next)?;
        Some(Growth { old: old.address, new: new.address })
    }
}

#[derive(Clone, Default)]
struct ProcessWatch {
    /// If this is not the latest moment, the process has not run since that.
    moment: MomentNumber,
    /// It is `None` if the process began after that moment, or has been scanned.
    frozen: Option<Frozen>,
    latest: LatestBlocks,
    given_back: GivenBack,
    /// Once `main` has returned, or a runtime has begun to unbind its variables, the last moment that has them.
    last_whole_moment: Option<MomentNumber>,
}

#[derive(Clone, Default)]
pub struct PeakWatch {
    /// Each search chooses blocks for `--track-pointers`.
    pub takes_samples: bool,
    moment: Option<Moment>,
    number: MomentNumber,
    processes: PerProcess<ProcessWatch>,
    orphans: Orphans,
    /// For each quality, the count of instructions from which a better moment can be afforded.
    next_affordable: [u64; 3],
    /// How many blocks have been allocated since the last large one.
    since_large_block: u64,
    /// What has brought a new block since the last occasion.
    last_change: Option<Change>,
}

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Allocation,
    Resize,
}

#[derive(PartialEq)]
enum Need {
    None,
    Better,
    Required,
}

fn in_instructions(cost: &FreezeCost) -> u64 {
    COST_PER_FREEZE + cost.pages_compared * COST_PER_COMPARED_PAGE + cost.pages_copied * COST_PER_COPIED_PAGE
}

impl PeakWatch {
    /// The results for the latest moment, and its count of instructions.
    pub fn results(&self) -> Option<(&Results, u64)> {
        self.moment.as_ref().map(|moment| (&moment.results, moment.instructions))
    }

    pub fn note_change(&mut self, change: &BlockChange, context: &Context) {
        let own = self.processes.of(context.space());
        if let Some(new) = &change.new {
            own.latest.push(new);
            let grown = new.block.requested.saturating_sub(change.old.map_or(0, |old| old.block.requested));
            let is_large = grown > context.books.profile.totals().heap / LARGE_BLOCK_PARTS;
            self.since_large_block = if is_large { 0 } else { self.since_large_block + 1 };
            self.last_change = Some(if change.old.is_some() { Change::Resize } else { Change::Allocation });
        }
        if let Some(old) = change.old.filter(|old| context.process.may_share(old.id)) {
            self.orphans.note_release(old.id, change.is_old_kept, self.number, context);
        }
        let Some(moment) = &mut self.moment else { return };
        moment.newer_blocks += u64::from(change.new.is_some());
        let Some(old) = change.old else { return };
        if old.id >= moment.first_newer {
            moment.newer_blocks -= u64::from(!change.is_old_kept);
        } else if let Some(frozen) = &mut own.frozen {
            frozen.gone.push(old);
            frozen.aftermath.note_last_state(&old, change.memory);
            moment.has_lost_a_block = true;
        }
    }

    fn is_outgrown(&self, heap: u64) -> bool {
        heap > self.moment.as_ref().map_or(0, |moment| moment.bytes + moment.bytes / GROWTH_PARTS)
    }

    /// Whether a later moment would lack the variables of a process that has begun to exit since this one.
    fn is_last_view(&self) -> bool {
        self.processes.iter().any(|process| process.last_whole_moment == Some(self.number))
    }

    fn need(&self, quality: Quality, context: &Context) -> Need {
        let heap = context.books.profile.totals().heap;
        if self.is_outgrown(heap) {
            return Need::Required;
        }
        let Some(moment) = &self.moment else { return Need::None };
        if heap < moment.bytes || self.is_last_view() {
            return Need::None;
        }
        if quality > moment.quality {
            return Need::Required;
        }
        let is_better = match quality {
            Quality::AfterAllocation => false,
            // The program has had more time to fill its newest blocks, and to store their addresses.
            Quality::Anywhere => moment.newer_blocks == 0 && !moment.has_lost_a_block,
            Quality::BeforeRelease => heap > moment.bytes,
        };
        if is_better && context.scene.now.instructions >= self.next_affordable[quality as usize] {
            Need::Better
        } else {
            Need::None
        }
    }

    /// A runtime unbinds a variable before it frees what that held. So the best moment is the last allocation near the peak.
    fn need_among_objects(&mut self, memory: &Memory, heap: &dyn ProcessHeap, context: &Context) -> Need {
        let change = self.last_change.take();
        // Until `realloc` has returned, the holder still points to the old block.
        if change == Some(Change::Resize) {
            return Need::None;
        }
        let profile = &context.books.profile;
        let peak = profile.peak().totals.heap;
        if self.is_outgrown(profile.totals().heap) {
            return Need::Required;
        }
        let is_near_peak = profile.totals().heap >= peak - peak / SLACK_PARTS;
        let is_first_sign =
            self.processes.of(context.space()).last_whole_moment.is_none() && heap.is_tearing_down(memory);
        // At the first sign of a runtime's end, every variable is still there.
        if is_first_sign {
            let is_taken = is_near_peak && !self.is_last_view();
            self.processes.of(context.space()).last_whole_moment = Some(self.number + u64::from(is_taken));
            return if is_taken { Need::Required } else { Need::None };
        }
        let is_affordable =
            context.scene.now.instructions >= self.next_affordable[Quality::AfterAllocation as usize];
        let is_retake = RETAKES.contains(&self.since_large_block);
        let is_wanted = is_near_peak && change.is_some() && (is_retake || is_affordable);
        if !is_wanted || self.is_last_view() {
            return Need::None;
        }
        if is_retake { Need::Required } else { Need::Better }
    }

    fn need_at_exit(
        &self,
        regs: &Registers,
        memory: &Memory,
        heap: &dyn ProcessHeap,
        context: &Context,
    ) -> Need {
        let bytes = context.books.profile.totals().heap;
        let is_later = |moment: &Moment| {
            bytes > moment.bytes || (bytes == moment.bytes && moment.quality != Quality::BeforeRelease)
        };
        let running = ThreadRoots::new(context.scene.thread, regs, Pause::Exiting);
        let is_better = !heap.has_objects()
            && self.moment.as_ref().is_some_and(is_later)
            && !self.is_last_view()
            && exit_moment::shows_the_owners(running, memory, heap, context);
        if is_better { Need::Required } else { Need::None }
    }

    /// Takes a new moment if this may be the peak.
    pub fn consider(
        &mut self,
        occasion: Occasion,
        regs: &Registers,
        memory: &mut Memory,
        heap: &dyn ProcessHeap,
        context: &Context,
    ) {
        let (quality, pause) = match occasion {
            Occasion::AfterAllocation => (Quality::AfterAllocation, Pause::AtCall),
            Occasion::Anywhere => (Quality::Anywhere, Pause::Anywhere),
            Occasion::BeforeRelease(_) => (Quality::BeforeRelease, Pause::AtCall),
            Occasion::Exit => (Quality::Anywhere, Pause::Exiting),
        };
        let need = if matches!(occasion, Occasion::Exit) {
            self.need_at_exit(regs, memory, heap, context)
        } else if heap.has_objects() {
            self.need_among_objects(memory, heap, context)
        } else {
            self.need(quality, context)
        };
        if need != Need::None {
            self.take_moment(quality, need == Need::Better, context);
            let running = ThreadRoots::new(context.scene.thread, regs, pause);
            let latest = self.processes.of(context.space()).latest;
            let caller = Cursor::caller_at_entry(regs, memory).filter(|_| quality == Quality::BeforeRelease);
            let frozen = self.freeze(vec![running], memory, heap, context);
            frozen.latest = caller.map(|caller| (latest, caller));
        }
        if let Occasion::BeforeRelease(address) = occasion
            && let Some(live) = heap.block_at(address).filter(|live| live.block.requested >= PAGE_SIZE)
            && self.moment.as_ref().is_some_and(|moment| live.id < moment.first_newer)
            && let ProcessWatch { frozen: Some(frozen), given_back, .. } = self.processes.of(context.space())
        {
            frozen.aftermath.left_unwritten.insert(address, given_back.unwritten_bytes(&live, memory));
        }
    }

    pub fn given_back(&mut self, context: &Context) -> &mut GivenBack {
        &mut self.processes.of(context.space()).given_back
    }

    fn take_moment(&mut self, quality: Quality, was_optional: bool, context: &Context) {
        let instructions = context.scene.now.instructions;
        self.number += 1;
        self.orphans.note_new_moment();
        if was_optional {
            self.next_affordable[quality as usize] = instructions;
        }
        self.moment = Some(Moment {
            bytes: context.books.profile.totals().heap,
            instructions,
            quality,
            was_optional,
            first_newer: context.process.next_id(),
            newer_blocks: 0,
            has_lost_a_block: false,
            results: Results::default(),
        });
    }

    fn freeze(
        &mut self,
        threads: Vec<ThreadRoots>,
        memory: &mut Memory,
        heap: &dyn ProcessHeap,
        context: &Context,
    ) -> &mut Frozen {
        let cost = memory.freeze();
        if let Some(moment) = self.moment.as_ref().filter(|moment| moment.was_optional) {
            self.next_affordable[moment.quality as usize] += TIME_PARTS * in_instructions(&cost);
        }
        let own = self.processes.of(context.space());
        own.moment = self.number;
        own.frozen.insert(Frozen {
            roots: heap.roots(threads),
            has_all_threads: false,
            modules: context.scene.modules.clone(),
            latest: None,
            gone: Vec::new(),
            aftermath: Aftermath::default(),
        })
    }

    pub fn lacks_threads(&self, space: SpaceId) -> bool {
        self.processes.get(space).is_some_and(|own| {
            own.moment != self.number || own.frozen.as_ref().is_some_and(|frozen| !frozen.has_all_threads)
        })
    }

    /// The threads that the process lacks have not run since the moment, so they are still as they were then.
    pub fn note_threads(
        &mut self,
        threads: &[ThreadRoots],
        memory: &mut Memory,
        heap: &dyn ProcessHeap,
        context: &Context,
    ) {
        if self.processes.of(context.space()).moment != self.number {
            self.freeze(Vec::new(), memory, heap, context);
        }
        if let Some(frozen) = &mut self.processes.of(context.space()).frozen {
            frozen.roots.add_threads(threads.iter().cloned());
            frozen.has_all_threads = true;
        }
    }

    pub fn process_changed(&mut self, event: ProcessEvent, heap: &dyn ProcessHeap, context: &Context) {
        let space = context.space();
        match event {
            ProcessEvent::Forked(fork) if !fork.shares_account => _ = self.processes.fork(fork, space),
            ProcessEvent::Started | ProcessEvent::Forked(_) => self.processes.of(space).moment = self.number,
            ProcessEvent::Exiting => self.processes.of(space).last_whole_moment = Some(self.number),
            ProcessEvent::Gone(released) => {
                self.count_unscanned(heap, context);
                for old in released.iter().filter(|old| context.process.may_share(old.id)) {
                    self.orphans.note_gone(old.id, self.number);
                }
                self.processes.remove(space);
                self.orphans.note_departure(space, self.number);
                if let Some(moment) = &mut self.moment {
                    moment.has_lost_a_block = true;
                }
            }
            ProcessEvent::ThreadStarted(..) | ProcessEvent::ThreadEnded(_) => {}
        }
    }

    /// A process that has left by `exec` has lost its memory before it could be scanned.
    fn count_unscanned(&mut self, heap: &dyn ProcessHeap, context: &Context) {
        let own = self.processes.of(context.space());
        let Some(moment) = &mut self.moment else { return };
        let mut blocks = match own.frozen.take() {
            _ if own.moment != self.number => Vec::new(),
            Some(frozen) => frozen.gone,
            None => return,
        };
        blocks.extend(heap.list_blocks().into_iter().filter(|live| live.id < moment.first_newer));
        blocks.retain(|live| self.orphans.claim(live.id, self.number, context));
        let sites = SiteNames::new(context);
        moment.results.add_roots(unscanned(&blocks, &sites), context);
        moment.results.add_types(untyped(blocks.iter().map(|live| (live, false)), &sites));
    }

    /// Scans the process as it was at the latest moment, if it was there.
    pub fn scan(
        &mut self,
        interruption: Interruption,
        memory: &mut Memory,
        heap: &dyn ProcessHeap,
        context: &Context,
    ) {
        let own = self.processes.of(context.space());
        let frozen = own.frozen.take_if(|_| own.moment == self.number);
        let (Some(moment), Some(frozen)) = (&self.moment, frozen) else { return };
        let Frozen { roots, modules, latest, gone, mut aftermath, .. } = frozen;
        let released = gone.first().copied();
        let mut blocks = heap.list_blocks();
        blocks.retain(|live| live.id < moment.first_newer);
        blocks.iter().for_each(|live| aftermath.note_last_state(live, memory));
        aftermath.close();
        aftermath.left_unwritten.extend(own.given_back.unwritten_by_block(blocks.iter(), memory));
        aftermath.freed = Vec::from_iter(gone.iter().map(|live| live.id));
        blocks.extend(gone);
        let blocks = LiveBlocks::new(blocks);
        let mut prospects = memory.with_frozen(|memory| {
            let growth = latest.zip(released).and_then(|((latest, caller), old)| {
                let freeing = context.scene.frames.borrow_mut().backtrace(&modules, memory, caller);
                latest.growth_from(&old, &freeing, &SiteNames::new(context))
            });
            self.search(
                &Graph::new(blocks, &roots, memory, &modules, context.scene.frames, interruption),
                growth,
                &aftermath,
                context,
            )
        });
        if let Some(prospects) = &mut prospects {
            prospects.check_against_end(&aftermath.freed, memory);
        }
        self.add_savings(prospects);
    }

    /// A process that has not run since the moment was never frozen for it, and its present graph is the moment's.
    pub fn scan_if_unchanged(&mut self, graph: &Graph, context: &Context) {
        if std::mem::replace(&mut self.processes.of(context.space()).moment, self.number) != self.number {
            self.processes.of(context.space()).frozen = None;
            let unwritten = self.given_back(context).unwritten_by_block(graph.blocks.iter(), graph.memory);
            let prospects = self.search(graph, None, &Aftermath::unchanged(unwritten), context);
            self.add_savings(prospects);
        }
    }

    fn add_savings(&mut self, prospects: Option<Prospects>) {
        if let (Some(moment), Some(prospects)) = (&mut self.moment, prospects) {
            moment.results.add_savings(prospects.into_savings());
        }
    }

    fn search(
        &mut self,
        graph: &Graph,
        growth: Option<Growth>,
        aftermath: &Aftermath,
        context: &Context,
    ) -> Option<Prospects> {
        let moment = self.moment.as_mut()?;
        let is_counted =
            Vec::from_iter(graph.blocks.iter().map(|live| self.orphans.claim(live.id, self.number, context)));
        let samples_for = self.takes_samples.then_some(RowMoment::Peak);
        let search =
            Search { graph, sites: &SiteNames::new(context), growth, is_counted: &is_counted, samples_for };
        let mut findings = search.run();
        findings.inventory.note_freed_later(&aftermath.freed, graph);
        moment.results.add_roots(findings.roots, context);
        moment.results.add_plan(findings.planned, moment.instructions, context);
        moment.results.add_types(findings.inventory.types(&search));
        let (waste, prospects) = waste::find(&search, findings.unreferred, findings.inventory, aftermath);
        moment.results.add_waste(waste);
        Some(prospects)
    }
}
