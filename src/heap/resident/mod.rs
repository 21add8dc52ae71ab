//! `--explain-resident`: divides a process's resident memory into live blocks, free memory, stacks and the rest.
//!
//! It needs to know only where the blocks are, which pages are resident, and who mapped those, so it works with any
//! allocator. The recorder tells it of blocks, and the profiler of pages.

mod census;
mod mappers;
mod pins;
mod timeline;

use emumassif_syscalls::{Addr, PageChange};

use super::books::Books;
use super::live_blocks::LiveBlock;
use super::profiler::{Origin, Profiler};
use super::recorder::{Recorder, Scene};
use crate::profile::resident::{Resident, ResidentParts, ResidentSample};
use crate::profile::{FrameId, LiveProfile, ProgramTime, Settings, SiteId};
use census::{Census, Instant};
use mappers::Mappers;
use timeline::Timeline;

/// A time as the timeline has it, and as the summary does.
#[derive(Clone, Copy, Default)]
struct When {
    time: u64,
    instructions: u64,
}

impl When {
    fn of(profile: &LiveProfile, now: ProgramTime) -> Self {
        Self { time: profile.time(now), instructions: now.instructions }
    }
}

pub struct ResidentBooks {
    census: Census,
    mappers: Mappers,
    timeline: Timeline,
    peak: When,
    /// The callers' stack pointers of the allocator calls that were under way at the peak, and have not returned.
    open_at_peak: Vec<Addr>,
    /// Once the process has ended, its files and its summary share one explanation.
    last_explanation: Option<Resident<SiteId, FrameId>>,
}

impl ResidentBooks {
    pub(super) fn if_asked(settings: &Settings) -> Option<Box<Self>> {
        if !settings.explains_resident {
            return None;
        }
        Some(Box::new(Self {
            census: Census::default(),
            mappers: Mappers::new(),
            timeline: Timeline::new(settings.max_snapshots),
            peak: When::default(),
            open_at_peak: Vec::new(),
            last_explanation: None,
        }))
    }

    /// A forked child's copy. It starts with its parent's peak, as its profile does.
    pub(super) fn fork(&self) -> Box<Self> {
        Box::new(Self {
            census: self.census.clone(),
            mappers: self.mappers.fork(),
            timeline: self.timeline.clone(),
            peak: self.peak,
            open_at_peak: Vec::new(),
            last_explanation: None,
        })
    }

    pub(super) fn forget_stacks(&mut self) {
        self.mappers.forget_stacks();
    }

    /// Call this before each change, since the samples that are due show what held until now.
    #[inline]
    fn sample_until(&mut self, time: u64) {
        if self.timeline.is_due(time) {
            self.timeline.sample_until(time, self.parts());
        }
    }

    fn parts(&self) -> ResidentParts {
        self.mappers.parts(self.census.resident_bytes(), self.census.bytes_outside_blocks())
    }

    fn change_block(&mut self, caller_sp: Addr, old: Option<LiveBlock>, new: Option<LiveBlock>) {
        let Some(new) = new else {
            if let Some(old) = old {
                self.census.remove_block(old);
            }
            return;
        };
        // `calloc` and `realloc` fill a block before they return it, and those pages are not free memory.
        let open_call = self.open_at_peak.iter().position(|&sp| sp == caller_sp);
        if let Some(index) = open_call {
            self.open_at_peak.swap_remove(index);
        }
        if let Some(mapper) = self.census.add_block(new, old, open_call.is_some()) {
            self.mappers.note_block(mapper);
        }
    }

    /// Returns whether this is a new peak.
    fn touch(&mut self, page: Addr) -> bool {
        let source = self.mappers.source_of(page);
        let touch = self.census.touch(page, source);
        if touch.holds_block {
            self.mappers.note_block(source.mapper);
        }
        touch.is_new_peak
    }

    fn explain(&self, end: When) -> Resident<SiteId, FrameId> {
        let blocks = self.census.blocks();
        let moment_at = |instant: Instant, when: When| {
            let live = blocks.iter().filter(|block| block.is_live_at(instant));
            pins::explain(live, &self.census.pages_at(instant), &self.mappers, when.instructions)
        };
        let peak = moment_at(Instant::Peak, self.peak);
        let at_exit = moment_at(Instant::Now, end);
        let timeline = self.timeline.finished(
            ResidentSample { time: self.peak.time, parts: peak.parts },
            ResidentSample { time: end.time.max(self.peak.time), parts: at_exit.parts },
        );
        Resident { peak, at_exit, timeline }
    }
}

impl Books {
    /// What `--explain-resident` has found, if it is on. `time` and `instructions` say how far a process has got
    /// that has not ended.
    pub fn explain_resident(&self, time: u64, instructions: u64) -> Option<Resident<SiteId, FrameId>> {
        let resident = self.resident.as_ref()?;
        Some(self.final_resident().cloned().unwrap_or_else(|| resident.explain(When { time, instructions })))
    }

    /// The same, for a process that has ended.
    pub fn final_resident(&self) -> Option<&Resident<SiteId, FrameId>> {
        self.resident.as_ref()?.last_explanation.as_ref()
    }

    /// The process has ended.
    pub(super) fn close_resident(&mut self, now: ProgramTime) {
        if let Some(resident) = &mut self.resident {
            resident.last_explanation = Some(resident.explain(When::of(&self.profile, now)));
        }
    }
}

impl Recorder<'_> {
    /// A block has come, gone or been resized.
    #[inline(never)]
    pub(super) fn update_resident(&self, books: &mut Books, old: Option<LiveBlock>, new: Option<LiveBlock>) {
        if let Some(resident) = &mut books.resident {
            resident.sample_until(books.profile.time(self.scene.now));
            resident.change_block(self.from.sp, old, new);
        }
    }
}

impl Profiler {
    pub(super) fn explain_page_change(&self, change: PageChange, origin: Origin, scene: Scene) {
        let Books { resident: Some(resident), profile, .. } = &mut *self.books.borrow_mut() else { return };
        let now = When::of(profile, scene.now);
        resident.sample_until(now.time);
        match change {
            PageChange::Mapped(mapping) => {
                let is_in_call =
                    matches!(origin, Origin::Thread(thread, ..) if self.observer.is_in_call(thread));
                resident.mappers.add(mapping, origin, is_in_call, scene);
            }
            PageChange::Touched(page) => {
                if let Origin::Thread(_, from, memory) = origin {
                    resident.mappers.note_stack_pointer(from.sp, memory);
                }
                if resident.touch(page) {
                    resident.peak = now;
                    resident.open_at_peak.clear();
                    resident.open_at_peak.extend(self.observer.open_callers().map(|caller| caller.sp));
                }
            }
            PageChange::Released(page) => _ = resident.census.release(page),
            PageChange::Moved { from, to } => {
                if resident.census.release(from) {
                    resident.touch(to);
                }
            }
            PageChange::Omitted { .. } | PageChange::FrameTaken { .. } | PageChange::FrameFreed(_) => {}
        }
    }
}
