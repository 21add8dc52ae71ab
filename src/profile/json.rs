//! The JSON profile, as docs/json-format.md describes it. `session::json` fills these structs in, and
//! `report::json_reader` reads them.
//!
//! A stored profile must open in every later release. So add fields with `#[serde(default)]`, and change
//! nothing else without a new version and a migration.

use serde::{Deserialize, Serialize};

use super::failures::FailureRun;
use super::json_scopes::JsonScope;
use super::pointers::PointerHistory;
use super::processes::JsonProcess;
use super::resident::Resident;
use super::retainers::Retention;
use super::{DEEPEST_TREE, HiddenLeaks, Leaks, Measure, RealInputs};

pub const FORMAT_VERSION: u64 = 1;
/// A stored size must be below this. No process has as much, and a sum of three cannot overflow.
pub const SIZE_LIMIT: u64 = 1 << 62;

#[derive(Default, Serialize, Deserialize)]
pub struct JsonProfile {
    pub format_version: u64,
    pub command: Vec<String>,
    pub options: Vec<String>,
    pub mode: JsonMode,
    pub finished: bool,
    /// A client asked for it while the program ran, so it is whole although it is not finished.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub requested: bool,
    /// It is a snapshot of processes whose common past is unknown, so its peak stands for that instant.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_now: bool,
    pub reproducible: bool,
    pub outside_influence: Option<String>,
    #[serde(default, skip_serializing_if = "RealInputs::is_empty")]
    pub real_inputs: RealInputs,
    /// What the run has warned of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// It is present if the profile cannot have seen the heap, and says why and what to do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blind: Option<String>,
    pub exit: JsonExit,
    pub instructions: u64,
    pub allocations: u64,
    pub allocated_bytes: u64,
    /// Only a profile of blocks has this, and early ones lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub temporary_allocations: Option<u64>,
    pub peak: JsonPeak,
    pub at_exit: JsonAtExit,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaks: Option<Leaks>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hidden_leaks: Option<HiddenLeaks>,
    #[serde(flatten)]
    pub retention: Retention,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pointers: Option<Vec<PointerHistory>>,
    /// Only a whole tree's profile has these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<JsonProcess>,
    /// A snapshot of one process says which, so that it can be compared with one of several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot_of: Option<JsonProcess>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resident: Option<Resident>,
    /// The runs of `--fail-allocations=each`. The rest of the profile is of its clean run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allocation_failures: Option<Vec<FailureRun>>,
    pub objects: Vec<JsonObject>,
    pub frames: Vec<JsonFrame>,
    /// The calls have `full_name` and `defined_in` wherever those are known.
    #[serde(default)]
    pub full_names: bool,
    pub stacks: Vec<JsonStack>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<JsonScope>,
    /// Only a profile that `--tests` has made has one. Its scopes are then tests, and it has no block from outside them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suite: Option<String>,
    pub time_unit: String,
    pub timeline: Vec<JsonSnapshot>,
}

impl JsonProfile {
    /// Whether it is only what was saved of a run that never got to write its profile.
    pub fn is_cut_off(&self) -> bool {
        !self.finished && !self.requested
    }

    /// Why another run may give other figures, if it may.
    pub fn cause_of_variation(&self) -> Option<&str> {
        let cause = self.outside_influence.as_deref().or(self.real_inputs.explanation());
        (!self.reproducible).then(|| cause.unwrap_or("the outside may have changed it"))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct JsonMode {
    pub measure: Measure,
    pub allocators: Vec<String>,
    pub stacks: bool,
    pub hermetic: bool,
}

impl JsonMode {
    /// Whether we placed some of the blocks, so that the program's own allocator did not.
    pub fn replaces_allocator(&self) -> bool {
        self.allocators.iter().any(|allocator| allocator.ends_with("(replaced)"))
    }
}

#[derive(Default, Serialize, Deserialize, PartialEq)]
pub struct JsonExit {
    pub status: Option<u8>,
    pub signal: Option<i32>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct JsonPeak {
    pub bytes: u64,
    pub extra_bytes: u64,
    pub instructions: u64,
    pub touched_anonymous_bytes: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct JsonAtExit {
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct JsonObject {
    pub path: String,
    pub build_id: Option<String>,
    pub system_library: bool,
}

#[derive(Serialize, Deserialize)]
pub struct JsonFrame {
    /// A frame that is not code has the address `0x0`, no object and one call.
    #[serde(default, skip_serializing_if = "super::FrameKind::is_code")]
    pub kind: super::FrameKind,
    pub address: String,
    pub object: Option<usize>,
    pub calls: Vec<JsonCall>,
}

#[derive(Serialize, Deserialize)]
pub struct JsonCall {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u64>,
    pub library: bool,
    #[serde(default)]
    pub full_name: Option<String>,
    #[serde(default)]
    pub defined_in: Option<String>,
    /// The directory that `file` lies in, or is relative to.
    #[serde(default)]
    pub directory: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct JsonStack {
    pub frames: Vec<usize>,
    pub peak_bytes: u64,
    /// Only a profile of blocks has this, and early ones lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_blocks: Option<u64>,
    pub at_exit_bytes: u64,
    pub allocations: u64,
    pub allocated_bytes: u64,
    #[serde(default)]
    pub temporary_allocations: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaks: Option<Leaks>,
}

#[derive(Serialize, Deserialize)]
pub struct JsonSnapshot {
    pub time: u64,
    pub heap_bytes: u64,
    pub extra_bytes: u64,
    pub stack_bytes: u64,
    pub massif_peak: bool,
    pub tree: Option<Vec<(usize, u64)>>,
}

/// The one field that every version of the format has.
#[derive(Deserialize)]
struct JsonVersion {
    format_version: u64,
}

fn damaged(cause: impl std::fmt::Display) -> String {
    format!("is damaged or is no emumassif profile ({cause}); profile the program again")
}

impl JsonProfile {
    /// An error reads on from the file's name.
    pub fn parse(text: &str) -> Result<Self, String> {
        let version = serde_json::from_str::<JsonVersion>(text).map_err(damaged)?.format_version;
        if version > FORMAT_VERSION {
            return Err(format!(
                "has format version {version}, and this release reads up to {FORMAT_VERSION}; upgrade emumassif"
            ));
        }
        let profile: Self = serde_json::from_str(text).map_err(damaged)?;
        if !profile.has_possible_sizes() {
            return Err(damaged("a size is impossibly large"));
        }
        if !profile.has_valid_indices() {
            return Err(damaged("an index is out of range"));
        }
        if profile.stacks.iter().any(|stack| profile.depth_of(stack) > DEEPEST_TREE) {
            return Err(damaged("a stack is more than 10,000 calls deep"));
        }
        if !profile.scopes.iter().all(|scope| scope.is_consistent(profile.stacks.len())) {
            return Err(damaged("a scope's stacks do not add up to its peak"));
        }
        if !profile.retention.is_sound(profile.stacks.len()) {
            return Err(damaged("its retainers do not add up"));
        }
        if let Some(resident) = &profile.resident
            && !resident.is_valid(profile.stacks.len(), profile.frames.len())
        {
            return Err(damaged("the parts of its resident memory do not fit together"));
        }
        let sum = profile.stacks.iter().map(|stack| u128::from(stack.peak_bytes)).sum::<u128>();
        if sum != u128::from(profile.peak.bytes) {
            return Err(damaged("its stacks do not add up to its peak"));
        }
        Ok(profile)
    }

    fn has_possible_sizes(&self) -> bool {
        let mut sizes = vec![self.peak.bytes, self.peak.extra_bytes];
        for snapshot in &self.timeline {
            sizes.extend([snapshot.heap_bytes, snapshot.extra_bytes, snapshot.stack_bytes]);
        }
        sizes.into_iter().all(|bytes| bytes < SIZE_LIMIT)
    }

    fn has_valid_indices(&self) -> bool {
        let mut objects = self.frames.iter().filter_map(|frame| frame.object);
        let mut frames = self.stacks.iter().flat_map(|stack| &stack.frames);
        let mut held = self.timeline.iter().filter_map(|snapshot| snapshot.tree.as_ref()).flatten();
        objects.all(|object| object < self.objects.len())
            && frames.all(|&frame| frame < self.frames.len())
            && held.all(|&(stack, _)| stack < self.stacks.len())
    }

    /// Inlined calls count too.
    fn depth_of(&self, stack: &JsonStack) -> usize {
        stack.frames.iter().map(|&frame| self.frames[frame].calls.len()).sum()
    }
}
