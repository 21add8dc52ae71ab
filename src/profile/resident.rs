//! What `--explain-resident` finds, as the JSON profile stores it. `analyses::resident` fills these structs in
//! and shows them.

use serde::{Deserialize, Serialize};

use super::{Draft, FrameId, SiteId};

/// Resident memory at one instant, and its six parts, which add up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResidentParts {
    pub bytes: u64,
    /// The requested bytes of live blocks that lie on resident pages.
    pub block_bytes: u64,
    /// The rest of the allocator's pages: free memory that it keeps, and its overhead.
    pub free_bytes: u64,
    pub stack_bytes: u64,
    /// The data of the program and of its libraries.
    pub static_bytes: u64,
    pub shared_bytes: u64,
    /// What the program has mapped for itself.
    pub other_bytes: u64,
}

impl std::ops::AddAssign for ResidentParts {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.block_bytes += other.block_bytes;
        self.free_bytes += other.free_bytes;
        self.stack_bytes += other.stack_bytes;
        self.static_bytes += other.static_bytes;
        self.shared_bytes += other.shared_bytes;
        self.other_bytes += other.other_bytes;
    }
}

impl ResidentParts {
    fn adds_up(&self) -> bool {
        let parts = [
            self.block_bytes,
            self.free_bytes,
            self.stack_bytes,
            self.static_bytes,
            self.shared_bytes,
            self.other_bytes,
        ];
        parts.into_iter().try_fold(0, u64::checked_add) == Some(self.bytes)
    }
}

/// The JSON profile's `resident`. The peak's fields are its own.
///
/// In a file, a stack and a frame are indices into the profile's `stacks` and `frames`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Resident<Stack = usize, Frame = usize> {
    #[serde(flatten)]
    pub peak: ResidentMoment<Stack, Frame>,
    /// The exit, or the instant of an unfinished save.
    pub at_exit: ResidentMoment<Stack, Frame>,
    /// Evenly spaced samples, with the peak and the end among them.
    pub timeline: Vec<ResidentSample>,
}

/// The parts at one instant, and who is behind two of them.
#[derive(Clone, Serialize, Deserialize)]
pub struct ResidentMoment<Stack = usize, Frame = usize> {
    #[serde(flatten)]
    pub parts: ResidentParts,
    pub instructions: u64,
    /// The free bytes in gaps that are small enough to be blocks' headers and rounding.
    pub padding_bytes: u64,
    /// The free bytes that no live block keeps from going back. With the padding and the pins, they add up to
    /// `free_bytes`.
    pub unpinned_bytes: u64,
    /// What a call to `trim` gives back with no other change. It is `None` if that could not be tried.
    #[serde(default)]
    pub trimmable_bytes: Option<u64>,
    /// The call that asks the allocator to give its free memory back, as C writes it.
    #[serde(default)]
    pub trim: Option<String>,
    /// The largest comes first.
    pub pinned_by: Vec<ResidentPin<Stack>>,
    /// glibc's arenas, if there are several. The one with the most free memory comes first.
    #[serde(default = "Vec::new")]
    pub arenas: Vec<ResidentArena<Stack>>,
    /// An estimate of what `MALLOC_ARENA_MAX=1` saves.
    #[serde(default)]
    pub one_arena_saving_bytes: u64,
    /// How much glibc lets lie free at the top of an arena, if it has raised that by itself.
    #[serde(default)]
    pub raised_trim_threshold: u64,
    /// An estimate of what lies free for that reason at the tops of threads' arenas, which no trim reaches.
    #[serde(default)]
    pub arena_top_bytes: u64,
    /// These add up to `other_bytes`. The largest comes first.
    pub mapped_by: Vec<ResidentMapper<Frame>>,
}

/// A call stack whose live blocks keep free memory from going back to the system.
#[derive(Clone, Serialize, Deserialize)]
pub struct ResidentPin<Stack> {
    /// It is `None` for the blocks that `--ignore-fn` leaves out.
    pub stack: Option<Stack>,
    /// The requested bytes of all its live blocks.
    pub held_bytes: u64,
    /// The free memory that goes back once they have gone, beyond `trimmable_bytes`.
    pub pinned_bytes: u64,
    /// Without one, `pinned_bytes` is a guess from the blocks' addresses.
    #[serde(default)]
    pub trial: Option<PinTrial>,
}

/// A trial in which blocks were freed in a copy of the process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PinTrial {
    /// The stacks with one number were freed together, and only the sum of their `pinned_bytes` was measured.
    pub number: usize,
    /// The free memory that went back before the call to `trim`. Some of it may be trimmable anyway.
    pub untrimmed_bytes: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ResidentArena<Stack> {
    /// The ids of the threads that have allocated from it.
    pub threads: Vec<i32>,
    pub free_bytes: u64,
    /// The call stack that has added most to it.
    pub filled_by: Option<Stack>,
}

/// A call stack that mapped some of `other_bytes`.
#[derive(Clone, Serialize, Deserialize)]
pub struct ResidentMapper<Frame> {
    /// The innermost comes first.
    pub frames: Vec<Frame>,
    pub bytes: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ResidentSample {
    /// It is in the profile's `time_unit`.
    pub time: u64,
    #[serde(flatten)]
    pub parts: ResidentParts,
}

impl Resident<SiteId, FrameId> {
    /// The form that files and reports take.
    pub fn numbered(self, draft: &mut Draft) -> Resident {
        Resident {
            peak: self.peak.numbered(draft),
            at_exit: self.at_exit.numbered(draft),
            timeline: self.timeline,
        }
    }
}

impl ResidentMoment<SiteId, FrameId> {
    fn numbered(self, draft: &mut Draft) -> ResidentMoment {
        let pinned_by = self.pinned_by.into_iter().map(|pin| ResidentPin {
            stack: pin.stack.and_then(|site| draft.stack_of_site(site)),
            held_bytes: pin.held_bytes,
            pinned_bytes: pin.pinned_bytes,
            trial: pin.trial,
        });
        let pinned_by = pinned_by.collect();
        let arenas = self.arenas.into_iter().map(|arena| ResidentArena {
            threads: arena.threads,
            free_bytes: arena.free_bytes,
            filled_by: arena.filled_by.and_then(|site| draft.stack_of_site(site)),
        });
        let arenas = arenas.collect();
        let mapped_by = self.mapped_by.into_iter().map(|mapper| ResidentMapper {
            frames: mapper.frames.into_iter().map(|id| draft.number_of_frame(id)).collect(),
            bytes: mapper.bytes,
        });
        ResidentMoment {
            parts: self.parts,
            instructions: self.instructions,
            padding_bytes: self.padding_bytes,
            unpinned_bytes: self.unpinned_bytes,
            trimmable_bytes: self.trimmable_bytes,
            trim: self.trim,
            pinned_by,
            arenas,
            one_arena_saving_bytes: self.one_arena_saving_bytes,
            raised_trim_threshold: self.raised_trim_threshold,
            arena_top_bytes: self.arena_top_bytes,
            mapped_by: mapped_by.collect(),
        }
    }
}

impl Resident {
    /// Whether its parts add up, and its indices fit a profile with this many stacks and frames.
    pub(super) fn is_valid(&self, stacks: usize, frames: usize) -> bool {
        self.peak.is_valid(stacks, frames)
            && self.at_exit.is_valid(stacks, frames)
            && self.timeline.iter().all(|sample| sample.parts.adds_up())
    }
}

impl ResidentMoment {
    fn is_valid(&self, stacks: usize, frames: usize) -> bool {
        let filling = self.arenas.iter().filter_map(|arena| arena.filled_by);
        let mut named = self.pinned_by.iter().filter_map(|pin| pin.stack).chain(filling);
        let mut mapping = self.mapped_by.iter().flat_map(|mapper| &mapper.frames);
        self.parts.adds_up() && named.all(|stack| stack < stacks) && mapping.all(|&frame| frame < frames)
    }
}
