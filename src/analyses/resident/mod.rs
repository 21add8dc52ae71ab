//! `--explain-resident`: divides resident memory into live blocks, free memory, stacks and the rest.
//!
//! It needs to know only where the blocks are, which pages are resident, and who mapped those, so it works with any
//! allocator. Each process has a census of the pages that count for it, and the account's figures are their sums.
//! What would give the free memory back does depend on the allocator, so that is tried in copies of the process.

mod advice;
mod arenas;
mod census;
mod frames;
mod kept;
mod mappers;
mod page;
mod pins;
mod remedies;
pub(super) mod summary;
mod thresholds;
mod timeline;
mod trims;

use std::ops::Range;

use arenas::Arenas;
use census::{Census, Instant, Peaks};
use emumassif_syscalls::{Addr, Memory, PAGE_SIZE, PageChange, PageFrame, Registers, SpaceId};
use frames::FrameCharges;
use kept::KeptPeak;
use mappers::{Mappers, Purpose, Release};
use pins::Explanation;
use remedies::{Remedies, Subject};
use rustc_hash::FxHashSet;
use timeline::Timeline;
use trims::Allocator;

use crate::heap::events::{
    AccountState, Analysis, BlockChange, Context, Fork, Interests, Occasion, PageUse, PerProcess,
    ProcessEvent, ProcessHeap,
};
use crate::heap::trials::{CopyOf, Trials};
use crate::heap::{BlockId, Origin};
use crate::profile::resident::{Resident, ResidentParts, ResidentSample};
use crate::profile::{Draft, Measure, SiteId};
use crate::report::{AnalysisView, Unrecorded};
use crate::symbols::Module;

pub const VIEW: AnalysisView = AnalysisView {
    sections: summary::sections,
    tabs: page::tabs,
    measures: |_| Vec::new(),
    unrecorded: |json| {
        let is_lacking = json.mode.measure == Measure::Blocks && json.resident.is_none();
        is_lacking.then_some(Unrecorded {
            question: "Why is RSS higher than the heap?",
            option: "--explain-resident=yes",
        })
    },
};

/// A time as the timeline has it, and as the summary does.
#[derive(Clone, Copy, Default)]
struct When {
    time: u64,
    instructions: u64,
}

/// A call to an allocator that was under way when a page was touched, and has not returned its block.
#[derive(Clone, Copy)]
struct OpenCall {
    caller_sp: Addr,
    since: Peaks,
}

#[derive(Clone, Default)]
struct ProcessMemory {
    census: Census,
    mappers: Mappers,
    arenas: Arenas,
    allocators: Vec<Allocator>,
    block_count: u64,
    open_calls: Vec<OpenCall>,
    /// In a whole tree, relatives may have the blocks before this one too.
    own_from: Option<BlockId>,
    /// It began after this many peaks.
    since: Peaks,
}

impl ProcessMemory {
    fn note_open_calls(&mut self, heap: &dyn ProcessHeap, peaks: Peaks) {
        let earlier = std::mem::take(&mut self.open_calls);
        for (_, caller) in heap.open_calls() {
            let known = earlier.iter().find(|call| call.caller_sp == caller.sp);
            self.open_calls.push(known.copied().unwrap_or(OpenCall { caller_sp: caller.sp, since: peaks }));
        }
    }

    /// Adds the process to the explanations of some instants.
    fn explain(&self, peaks: Peaks, explanations: &mut [(Instant, &mut Explanation)]) {
        let blocks = self.census.blocks(peaks);
        for (instant, explanation) in explanations {
            if *instant == Instant::Now || self.since < peaks {
                let live = blocks.iter().filter(|block| block.is_live_at(*instant));
                let pages = self.census.pages_at(*instant, peaks);
                explanation.add(live.clone(), &pages, &self.mappers, self.own_from);
                self.arenas.explain(live, &pages, &mut explanation.arenas);
            }
        }
    }

    fn parts(&self) -> ResidentParts {
        self.mappers.parts(self.census.resident_bytes(), self.census.bytes_outside_blocks())
    }

    /// The allocator to try. Of the C library's and another, it is the one with more free memory.
    fn main_allocator(&self) -> Option<Allocator> {
        let free_bytes = |allocator: &Allocator| {
            self.mappers.free_bytes_of(allocator.release(), self.census.bytes_outside_blocks())
        };
        let used = self.allocators.iter().filter_map(|allocator| Some((allocator, free_bytes(allocator)?)));
        used.min_by_key(|&(_, bytes)| std::cmp::Reverse(bytes)).map(|(allocator, _)| *allocator)
    }
}

/// The results of the trials at the end of the account's last process.
#[derive(Clone, Default)]
struct Tried {
    /// There had been this many peaks then. Its cleanup may make another.
    peaks: Peaks,
    at_peak: Option<Remedies>,
    at_end: Option<Remedies>,
}

#[derive(Clone)]
pub struct ResidentMemory {
    processes: PerProcess<ProcessMemory>,
    /// Only a whole tree uses these.
    frames: FrameCharges,
    resident_pages: u32,
    peaks: Peaks,
    /// The time of the latest event.
    now: When,
    peak: When,
    unheld_at_peak: ResidentParts,
    /// What the processes that have gone since the peak had then.
    departed: Option<Explanation>,
    timeline: Timeline,
    /// The call stacks with blocks that no known allocator has given.
    foreign_sites: FxHashSet<SiteId>,
    /// There is none if the account had several processes at its peak, whose pages a trial in one says little of.
    kept: Option<KeptPeak>,
    /// The latest peak that `kept` has been brought up to.
    kept_for: Peaks,
    tried: Option<Tried>,
}

impl ResidentMemory {
    pub(super) fn new(most_samples: usize) -> Self {
        Self {
            processes: PerProcess::default(),
            frames: FrameCharges::default(),
            resident_pages: 0,
            peaks: 0,
            now: When::default(),
            peak: When::default(),
            unheld_at_peak: ResidentParts::default(),
            departed: None,
            timeline: Timeline::new(most_samples),
            foreign_sites: FxHashSet::default(),
            kept: None,
            kept_for: 0,
            tried: None,
        }
    }

    /// Call this before each change, since the samples that are due show what held until now.
    #[inline]
    fn advance(&mut self, context: &Context) {
        let now = context.scene.now;
        self.now = When { time: context.books.profile.time(now), instructions: now.instructions };
        if self.timeline.is_due(self.now.time) {
            let mut parts = self.unheld_parts();
            for own in self.processes.iter() {
                parts += own.parts();
            }
            self.timeline.sample_until(self.now.time, parts);
        }
    }

    #[inline]
    fn process(&mut self, space: SpaceId) -> &mut ProcessMemory {
        let own = self.processes.of(space);
        own.census.catch_up(self.peaks);
        own
    }

    fn touch(&mut self, space: SpaceId, page: Addr) {
        let own = self.process(space);
        own.arenas.touch(page);
        let source = own.mappers.source_of(page);
        if own.census.touch(page, source) {
            own.mappers.note_block(source.mapper);
        }
        self.resident_pages += 1;
        self.look_for_peak();
    }

    fn unheld_parts(&self) -> ResidentParts {
        let bytes = u64::from(self.frames.unheld_count()) * PAGE_SIZE;
        ResidentParts { bytes, shared_bytes: bytes, ..ResidentParts::default() }
    }

    fn look_for_peak(&mut self) {
        let pages = self.resident_pages + self.frames.unheld_count();
        if pages > self.peaks {
            self.peaks = pages;
            self.unheld_at_peak = self.unheld_parts();
            self.peak = self.now;
            self.departed = None;
            if !self.has_one_process() {
                self.kept = None;
                self.kept_for = pages;
            }
        }
    }

    fn has_one_process(&self) -> bool {
        self.processes.iter().nth(1).is_none()
    }

    /// The scene's thread is just outside its allocator, for the first time since the latest peak.
    #[cold]
    fn keep_peak(&mut self, memory: &mut Memory, context: &Context) {
        self.kept_for = self.peaks;
        let space = context.space();
        let own = self.processes.of(space);
        let parts = own.parts();
        let is_current = self
            .kept
            .as_ref()
            .is_some_and(|kept| kept.space == space && kept.stands_for(parts, own.block_count));
        if !is_current && own.main_allocator().is_some() {
            memory.keep_instant(context.scene.thread.pointer);
            self.kept = Some(KeptPeak::new(space, parts, context.process.next_id(), own.block_count));
        }
    }

    fn try_both_instants(&self, trials: &mut dyn Trials, context: &Context) -> Option<Tried> {
        let own = self.processes.get(context.space())?;
        let allocator = own.main_allocator()?;
        let mut try_remedies = |instant, blocks: &[_], pages: &[_]| {
            let foreign_sites = &self.foreign_sites;
            Subject { instant, blocks, pages, mappers: &own.mappers, allocator, foreign_sites }
                .try_remedies(trials, context)
        };
        let mut blocks = own.census.blocks(self.peaks);
        blocks.retain(|block| block.is_live_at(Instant::Now));
        let at_end = try_remedies(CopyOf::End, &blocks, &own.census.pages_at(Instant::Now, self.peaks));
        // If the allocator has not been called since the peak, it is as it was then.
        let at_peak = if self.kept_for < self.peaks {
            at_end.clone()
        } else {
            self.kept.as_ref().filter(|kept| kept.space == context.space()).and_then(|kept| {
                let pages = own.census.pages_at(Instant::Peak, self.peaks);
                try_remedies(CopyOf::KeptInstant, &kept.blocks(&own.census, self.peaks), &pages)
            })
        };
        Some(Tried { peaks: self.peaks, at_peak, at_end })
    }

    /// Returns whether the page counted for the process.
    fn release(&mut self, space: SpaceId, page: Addr) -> bool {
        let was_counted = self.process(space).census.release(page);
        self.resident_pages -= u32::from(was_counted);
        was_counted
    }

    fn change_own_page(&mut self, space: SpaceId, change: PageChange) {
        match change {
            PageChange::Touched(page) => self.touch(space, page),
            PageChange::Released(page) => _ = self.release(space, page),
            PageChange::Moved { from, to } if self.release(space, from) => self.touch(space, to),
            _ => {}
        }
    }

    fn change_tree_page(&mut self, space: SpaceId, change: PageChange) {
        if let PageChange::Released(page)
        | PageChange::Moved { from: page, .. }
        | PageChange::FrameTaken { page, .. } = change
        {
            self.release(space, page);
            self.frames.release(space, page);
        }
        match change {
            PageChange::FrameTaken { page, frame } => {
                self.frames.charge(space, page, frame);
                self.touch(space, page);
            }
            PageChange::Touched(page) | PageChange::Moved { to: page, .. } => {
                self.frames.note_page(space, page)
            }
            _ => {}
        }
    }

    /// A child with an account of its own starts with its parent's peak, as its profile does.
    fn fork(&mut self, fork: Fork, context: &Context) {
        if fork.shares_account {
            self.process(fork.parent).own_from = Some(context.process.next_id());
        }
        let child = self.processes.fork(fork, context.space());
        child.open_calls.clear();
        if fork.shares_account {
            child.census.forget_pages();
            child.since = self.peaks;
        } else if let Some(kept) = &mut self.kept {
            kept.space = context.space();
        }
    }

    fn depart(&mut self, space: SpaceId) {
        let Some(own) = self.processes.remove(space) else { return };
        if self.kept_for < self.peaks || self.kept.as_ref().is_some_and(|kept| kept.space == space) {
            self.kept = None;
            self.kept_for = self.peaks;
        }
        if own.since < self.peaks {
            own.explain(self.peaks, &mut [(Instant::Peak, self.departed.get_or_insert_default())]);
        }
        self.resident_pages -= (own.census.resident_bytes() / PAGE_SIZE) as u32;
        self.frames.release_all(space);
    }
}

impl Analysis for ResidentMemory {
    fn interests(&self) -> Interests {
        Interests::BLOCKS | Interests::PAGES | Interests::OCCASIONS
    }

    fn duplicate(&self) -> Box<dyn Analysis> {
        Box::new(self.clone())
    }

    fn block_changed(&mut self, change: &BlockChange, context: &Context) {
        self.advance(context);
        let peaks = self.peaks;
        if let (Some(kept), Some(old)) = (&mut self.kept, change.old)
            && kept.space == context.space()
        {
            kept.note_release(old);
        }
        if let Some(new) = change.new.filter(|new| !change.is_from_known_allocator || new.is_ignored()) {
            self.foreign_sites.insert(new.block.site);
        }
        let own = self.process(context.space());
        let is_foreign = change.new.is_some() && !change.is_from_known_allocator;
        if !is_foreign && !context.process.fixes_malloc_thresholds {
            own.arenas.follow_thresholds(change.old, change.new);
        }
        if let Some(old) = change.old {
            own.arenas.remove_block(old);
            own.block_count = own.block_count.saturating_sub(1);
        }
        own.block_count += u64::from(change.new.is_some());
        let Some(new) = change.new else {
            return change.old.into_iter().for_each(|old| own.census.remove_block(old));
        };
        own.arenas.add_block(new, context.scene.thread.id, &own.census, change.memory);
        // `calloc` and `realloc` fill a block before they return it, and those pages are not free memory.
        let open_call = own.open_calls.iter().position(|call| call.caller_sp == change.from.sp);
        let counts_at_peak = open_call.is_some_and(|index| own.open_calls.swap_remove(index).since < peaks);
        if let Some(mapper) = own.census.add_block(new, change.old, counts_at_peak) {
            own.mappers.note_block(mapper);
        }
    }

    fn page_changed(
        &mut self,
        change: PageChange,
        origin: Origin,
        heap: &dyn ProcessHeap,
        context: &Context,
    ) {
        self.advance(context);
        let own = self.processes.of(context.space());
        match (change, origin) {
            (PageChange::Mapped(mapping), _) => {
                let is_in_call = |thread| heap.open_calls().iter().any(|&(caller, _)| caller == thread);
                let purpose = own.mappers.add(
                    mapping,
                    origin,
                    matches!(origin, Origin::Thread(thread, ..) if is_in_call(thread)),
                    context,
                );
                own.arenas.note_mapping(mapping, purpose == Purpose::Allocator(Release::FromTop));
            }
            (PageChange::Touched(_), Origin::Thread(_, from, memory)) => {
                own.mappers.note_stack_pointer(from.sp, memory)
            }
            _ => {}
        }
        if matches!(change, PageChange::Touched(_) | PageChange::FrameTaken { .. }) {
            own.note_open_calls(heap, self.peaks);
        }
        if context.books.processes.is_some() {
            self.change_tree_page(context.space(), change);
        } else {
            self.change_own_page(context.space(), change);
        }
    }

    fn pages_repurposed(&mut self, pages: &Range<Addr>, usage: PageUse, context: &Context) {
        self.advance(context);
        let space = context.space();
        self.process(space).mappers.repurpose(pages.clone(), usage);
        // A resident page comes anew, so that the peak keeps it as it was then.
        for page in self.process(space).census.resident_within(pages) {
            self.release(space, page);
            self.touch(space, page);
        }
    }

    fn code_mapped(&mut self, module: Module, range: &Range<Addr>, _: &dyn ProcessHeap, context: &Context) {
        self.processes.of(context.space()).allocators.extend(Allocator::all_in(module, range));
    }

    fn code_unmapped(&mut self, range: &Range<Addr>, context: &Context) {
        self.processes.of(context.space()).allocators.retain(|allocator| !allocator.lies_in(range));
    }

    fn occasion(
        &mut self,
        occasion: Occasion,
        _: &Registers,
        memory: &mut Memory,
        _: &dyn ProcessHeap,
        context: &Context,
    ) {
        if self.kept_for < self.peaks && !matches!(occasion, Occasion::Anywhere) && self.tried.is_none() {
            self.keep_peak(memory, context);
        }
    }

    fn run_trials(&mut self, trials: &mut dyn Trials, context: &Context) {
        if self.tried.is_none() && self.has_one_process() {
            self.tried = Some(self.try_both_instants(trials, context).unwrap_or_default());
        }
    }

    fn frame_freed(&mut self, frame: PageFrame) {
        self.frames.forget(frame);
    }

    fn pages_settled(&mut self, memory: &Memory) {
        if !self.frames.is_settled() {
            for (space, page) in self.frames.settle(&self.processes.spaces(), memory) {
                self.touch(space, page);
            }
            self.look_for_peak();
        }
    }

    fn process_changed(&mut self, event: ProcessEvent, _: &dyn ProcessHeap, context: &Context) {
        match event {
            ProcessEvent::Started => self.processes.of(context.space()).since = self.peaks,
            ProcessEvent::Forked(fork) => self.fork(fork, context),
            ProcessEvent::Gone(_) => {
                self.advance(context);
                self.depart(context.space());
            }
            ProcessEvent::ThreadStarted(..) | ProcessEvent::ThreadEnded(_) | ProcessEvent::Exiting => {}
        }
    }

    fn store(&self, draft: &mut Draft, account: &AccountState) {
        let mut at_peak = self.departed.clone().unwrap_or_default();
        let mut at_end = Explanation::default();
        for own in self.processes.spaces().into_iter().filter_map(|space| self.processes.get(space)) {
            own.explain(self.peaks, &mut [(Instant::Peak, &mut at_peak), (Instant::Now, &mut at_end)]);
        }
        let end_remedies = self.tried.as_ref().and_then(|tried| tried.at_end.as_ref());
        let peak_remedies = match &self.tried {
            Some(tried) if tried.peaks == self.peaks => tried.at_peak.as_ref(),
            _ => end_remedies,
        };
        let peak = at_peak.finish(self.unheld_at_peak, self.peak.instructions, peak_remedies);
        let at_exit = at_end.finish(self.unheld_parts(), account.now.instructions, end_remedies);
        let timeline = self.timeline.finished(
            ResidentSample { time: self.peak.time, parts: peak.parts },
            ResidentSample { time: account.end_time.max(self.peak.time), parts: at_exit.parts },
        );
        draft.json.resident = Some(Resident { peak, at_exit, timeline }.numbered(draft));
    }
}
