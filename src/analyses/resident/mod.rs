//! `--explain-resident`: divides resident memory into live blocks, free memory, stacks and the rest.
//!
//! It needs to know only where the blocks are, which pages are resident, and who mapped those, so it works with any
//! allocator. Each process has a census of the pages that count for it, and the account's figures are their sums.

mod census;
mod frames;
mod mappers;
mod page;
mod pins;
pub(super) mod summary;
mod timeline;

use std::ops::Range;

use census::{Census, Instant, Peaks};
use emumassif_syscalls::{Addr, Memory, PAGE_SIZE, PageChange, PageFrame, SpaceId};
use frames::FrameCharges;
use mappers::Mappers;
use pins::Explanation;
use timeline::Timeline;

use crate::heap::events::{
    AccountState, Analysis, BlockChange, Context, Fork, Interests, PageUse, PerProcess, ProcessEvent,
    ProcessHeap,
};
use crate::heap::{BlockId, Origin};
use crate::profile::resident::{Resident, ResidentParts, ResidentSample};
use crate::profile::{Draft, Measure};
use crate::report::{AnalysisView, Unrecorded};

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
                explanation.add(live, &self.census.pages_at(*instant, peaks), &self.mappers, self.own_from);
            }
        }
    }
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
                parts += own.mappers.parts(own.census.resident_bytes(), own.census.bytes_outside_blocks());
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
        }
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
        }
    }

    fn depart(&mut self, space: SpaceId) {
        let Some(own) = self.processes.remove(space) else { return };
        if own.since < self.peaks {
            own.explain(self.peaks, &mut [(Instant::Peak, self.departed.get_or_insert_default())]);
        }
        self.resident_pages -= (own.census.resident_bytes() / PAGE_SIZE) as u32;
        self.frames.release_all(space);
    }
}

impl Analysis for ResidentMemory {
    fn interests(&self) -> Interests {
        Interests::BLOCKS | Interests::PAGES
    }

    fn duplicate(&self) -> Box<dyn Analysis> {
        Box::new(self.clone())
    }

    fn block_changed(&mut self, change: &BlockChange, context: &Context) {
        self.advance(context);
        let peaks = self.peaks;
        let own = self.process(context.space());
        let Some(new) = change.new else {
            return change.old.into_iter().for_each(|old| own.census.remove_block(old));
        };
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
                own.mappers.add(
                    mapping,
                    origin,
                    matches!(origin, Origin::Thread(thread, ..) if is_in_call(thread)),
                    context,
                );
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
        let peak = at_peak.finish(self.unheld_at_peak, self.peak.instructions);
        let at_exit = at_end.finish(self.unheld_parts(), account.now.instructions);
        let timeline = self.timeline.finished(
            ResidentSample { time: self.peak.time, parts: peak.parts },
            ResidentSample { time: account.end_time.max(self.peak.time), parts: at_exit.parts },
        );
        draft.json.resident = Some(Resident { peak, at_exit, timeline }.numbered(draft));
    }
}
