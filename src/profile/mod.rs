//! The profile itself: accounting, the choice of snapshots, and Massif's file. It knows nothing of the guest.
//!
//! The heap profiler tells a [`LiveProfile`] of each change, and the session has it written.

mod at_peak;
mod draft;
pub mod failures;
mod frame_kind;
pub mod json;
pub mod json_scopes;
mod leaks;
mod ledger;
mod massif_file;
pub mod numbers;
pub mod pointers;
pub mod processes;
mod real_inputs;
pub mod resident;
pub mod retainers;
mod schedule;
pub mod tasks;
mod tree;
pub mod types;

pub use at_peak::AtPeak;
pub use draft::Draft;
pub use frame_kind::FrameKind;
pub use leaks::{Amount, HiddenLeaks, LeakKind, Leaks};
pub use ledger::SiteFigures;
use ledger::{ExactPeak, Ledger, SiteBytes};
pub use massif_file::{Header, TreeWriter, one_line, write_figures};
pub use real_inputs::RealInputs;
use schedule::SnapshotSchedule;
pub use tree::{CallTree, FrameId, FrameNames, FramePosition, SiteId};

/// The most levels that a stored tree may have: 200 frames, with 50 inlined calls in each.
pub const DEEPEST_TREE: usize = 10_000;

const NANOSECONDS_PER_MILLISECOND: u64 = 1_000_000;
/// With `--time-unit=ms` a snapshot is always due until the first thinning, yet a turn must get work done.
const SHORTEST_TIMED_TURN: u64 = 100_000;
/// This is a guess at how far ordinary code moves the stack pointer.
const STACK_BYTES_PER_INSTRUCTION: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimeUnit {
    Instructions,
    Milliseconds,
    Bytes,
}

impl TimeUnit {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Instructions => "i",
            Self::Milliseconds => "ms",
            Self::Bytes => "B",
        }
    }
}

/// What counts as the heap.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Nothing,
    #[default]
    Blocks,
    MappedPages,
    ResidentPages,
}

impl Measure {
    /// What Massif calls the root of a tree.
    pub fn root_label(self) -> &'static str {
        match self {
            Self::Nothing | Self::Blocks => "(heap allocation functions) malloc/new/new[], --alloc-fns, etc.",
            Self::MappedPages | Self::ResidentPages => {
                "(page allocation syscalls) mmap/mremap/brk, --alloc-fns, etc."
            }
        }
    }
}

#[derive(Clone)]
pub struct Settings {
    pub measure: Measure,
    pub stacks: bool,
    pub admin_bytes: u64,
    pub time_unit: TimeUnit,
    /// A tree's nodes below this percentage of the total are collapsed.
    pub threshold: f64,
    /// A new peak must beat the last by this percentage.
    pub peak_inaccuracy: f64,
    pub detailed_frequency: u32,
    pub max_snapshots: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            measure: Measure::Blocks,
            stacks: false,
            admin_bytes: 8,
            time_unit: TimeUnit::Instructions,
            threshold: 1.0,
            peak_inaccuracy: 1.0,
            detailed_frequency: 10,
            max_snapshots: 100,
        }
    }
}

/// When something happened, counted from the start of the program.
#[derive(Clone, Copy, Default)]
pub struct ProgramTime {
    pub instructions: u64,
    pub nanoseconds: u64,
}

impl ProgramTime {
    /// An instruction takes a nanosecond.
    pub fn after(self, instructions: u64) -> Self {
        Self { instructions: self.instructions + instructions, nanoseconds: self.nanoseconds + instructions }
    }

    pub fn milliseconds(self) -> u64 {
        self.nanoseconds / NANOSECONDS_PER_MILLISECOND
    }
}

/// A live block, as the profile counts it.
#[derive(Clone, Copy)]
pub struct Block {
    pub site: SiteId,
    pub requested: u64,
    pub usable: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub heap: u64,
    pub extra: u64,
    pub stacks: u64,
}

impl Totals {
    pub fn sum(self) -> u64 {
        self.heap + self.extra + self.stacks
    }
}

#[derive(Clone)]
pub struct LiveSnapshot {
    pub time: u64,
    pub totals: Totals,
    /// Only a detailed snapshot has this.
    detail: Option<SiteBytes>,
    pub is_peak: bool,
}

impl LiveSnapshot {
    /// Returns `None` unless the snapshot is detailed.
    pub fn bytes_of(&self, site: SiteId) -> Option<u64> {
        self.detail.as_ref().map(|detail| detail.get(site.index()))
    }
}

#[derive(Clone)]
pub struct LiveProfile {
    settings: Settings,
    pub tree: CallTree,
    ledger: Ledger,
    schedule: SnapshotSchedule,
    /// The clock of `--time-unit=B`.
    bytes_moved: u64,
}

impl LiveProfile {
    pub fn new(settings: Settings) -> Self {
        let schedule = SnapshotSchedule::new(&settings);
        let mut profile =
            Self { settings, tree: CallTree::new(), ledger: Ledger::default(), schedule, bytes_moved: 0 };
        profile.snapshot_if_due(ProgramTime::default());
        profile
    }

    pub fn allocate(&mut self, now: ProgramTime, block: Block) {
        self.change(now, None, Some(block));
        self.snapshot_if_due(now);
    }

    pub fn release(&mut self, now: ProgramTime, block: Block) {
        self.before_shrinking(now);
        self.change(now, Some(block), None);
        self.snapshot_if_due(now);
    }

    /// Allocates with no chance of a snapshot.
    pub fn allocate_quietly(&mut self, now: ProgramTime, block: Block) {
        self.change(now, None, Some(block));
    }

    /// Releases with no chance of a snapshot, as Massif releases all but the first page of a range.
    pub fn release_quietly(&mut self, block: Block) {
        self.change(ProgramTime::default(), Some(block), None);
    }

    /// For a smaller block, call [`Self::before_shrinking`] first, before its new site is in the tree.
    pub fn resize(&mut self, now: ProgramTime, old: Block, new: Block) {
        self.change(now, Some(old), Some(new));
        self.snapshot_if_due(now);
    }

    /// `travel` is how far stack pointers have moved since the last call, which may be more than the change.
    pub fn set_stacks(&mut self, now: ProgramTime, bytes: u64, travel: u64) {
        let before = self.ledger.totals().stacks;
        if bytes < before {
            self.before_shrinking(now);
        }
        self.ledger.set_stacks(bytes);
        self.bytes_moved = self.bytes_moved.saturating_add(travel.max(bytes.abs_diff(before)));
        if travel > 0 || bytes != before {
            self.snapshot_if_due(now);
        }
    }

    /// How much the total can grow without being a new peak.
    pub fn headroom(&self) -> u64 {
        self.schedule.peak_to_beat().saturating_sub(self.ledger.totals().sum())
    }

    /// About how many instructions can run before a snapshot may be due.
    pub fn instructions_until_due(&self, now: ProgramTime) -> u64 {
        let time_left = self.schedule.next_due().saturating_sub(self.time(now));
        match self.settings.time_unit {
            TimeUnit::Milliseconds => {
                time_left.saturating_mul(NANOSECONDS_PER_MILLISECOND).max(SHORTEST_TIMED_TURN)
            }
            TimeUnit::Bytes => time_left / STACK_BYTES_PER_INSTRUCTION,
            TimeUnit::Instructions => time_left,
        }
    }

    /// Ends the timeline with a tree of this very moment.
    pub fn mark_moment(&mut self, now: ProgramTime) {
        self.schedule.add(self.closing_snapshot(now));
    }

    fn closing_snapshot(&self, now: ProgramTime) -> LiveSnapshot {
        LiveSnapshot {
            is_peak: self.schedule.is_new_peak(self.ledger.totals().sum()),
            ..self.snapshot(now, true)
        }
    }

    /// The timeline as [`Self::mark_moment`] would leave it, without changing the schedule.
    pub fn snapshots_until(&self, now: ProgramTime) -> Vec<LiveSnapshot> {
        let mut last = self.closing_snapshot(now);
        let mut all = self.snapshots().to_vec();
        for earlier in &mut all {
            if last.is_peak {
                earlier.is_peak = false;
            }
            // A turn that was broken off has taken snapshots after `now`.
            last.time = last.time.max(earlier.time);
        }
        all.push(last);
        all
    }

    /// The present state, outside the schedule.
    pub fn snapshot(&self, now: ProgramTime, wants_detail: bool) -> LiveSnapshot {
        let is_detailed = wants_detail && self.settings.measure != Measure::Nothing;
        let detail = is_detailed.then(|| self.ledger.site_bytes(self.tree.node_count()));
        LiveSnapshot { time: self.time(now), totals: self.ledger.totals(), detail, is_peak: false }
    }

    /// The nodes of the call tree, and how many snapshots have a figure for each.
    pub fn extent(&self) -> (usize, usize) {
        let detailed = self.snapshots().iter().filter(|snapshot| snapshot.detail.is_some());
        (self.tree.node_count(), detailed.count())
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    #[inline]
    fn change(&mut self, now: ProgramTime, old: Option<Block>, new: Option<Block>) {
        let before = self.ledger.totals().sum();
        if let Some(block) = old {
            self.ledger.remove(block, self.settings.admin_bytes);
        }
        if let Some(block) = new {
            self.ledger.add(block, self.settings.admin_bytes, now);
        }
        self.bytes_moved = self.bytes_moved.saturating_add(self.ledger.totals().sum().abs_diff(before));
    }

    /// The time in the profile's unit.
    pub fn time(&self, now: ProgramTime) -> u64 {
        match self.settings.time_unit {
            TimeUnit::Instructions => now.instructions,
            TimeUnit::Milliseconds => now.milliseconds(),
            TimeUnit::Bytes => self.bytes_moved,
        }
    }

    pub fn snapshot_if_due(&mut self, now: ProgramTime) {
        if self.schedule.is_due(self.time(now)) {
            self.take_snapshot(now, false);
        }
    }

    /// Call this before the total falls, which is the only moment at which Massif looks for a peak.
    pub fn before_shrinking(&mut self, now: ProgramTime) {
        if self.schedule.is_new_peak(self.ledger.totals().sum()) {
            self.take_snapshot(now, true);
        }
    }

    #[cold]
    fn take_snapshot(&mut self, now: ProgramTime, is_peak: bool) {
        let snapshot = self.snapshot(now, is_peak || self.schedule.wants_detail());
        self.schedule.add(LiveSnapshot { is_peak, ..snapshot });
    }

    pub fn snapshots(&self) -> &[LiveSnapshot] {
        self.schedule.snapshots()
    }

    /// The exact maximum of requested bytes.
    pub fn peak(&self) -> ExactPeak {
        self.ledger.peak()
    }

    /// Every site that has allocated. These are the JSON profile's `stacks`.
    pub fn allocating_sites(&self) -> impl Iterator<Item = SiteId> {
        self.tree.sites().filter(|&site| self.ledger.figures(site).allocations > 0)
    }

    /// The same, with their frames from the innermost outwards.
    pub fn stacks(&self) -> impl Iterator<Item = (SiteId, Vec<FrameId>, SiteFigures)> {
        self.allocating_sites().map(|site| (site, self.stack_of(site), self.ledger.figures(site)))
    }

    pub fn figures(&self, site: SiteId) -> SiteFigures {
        self.ledger.figures(site)
    }

    /// For a profile that is put together from others, and has not seen their past.
    pub fn set_history(&mut self, site: SiteId, allocations: u64, allocated_bytes: u64) {
        self.ledger.set_history(site, allocations, allocated_bytes);
    }

    /// A site's frames, from the innermost outwards.
    pub fn stack_of(&self, site: SiteId) -> Vec<FrameId> {
        self.tree.stack_of(site)
    }

    pub fn totals(&self) -> Totals {
        self.ledger.totals()
    }
}

#[cfg(test)]
pub mod tests;
