//! The JSON profile, as docs/json-format.md describes it.
//!
//! A stored profile must open in every later release. So add fields with `#[serde(default)]`, and change
//! nothing else without a new version and a migration.

use serde::{Deserialize, Serialize};

use super::{DEEPEST_TREE, Measure};

pub const FORMAT_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct JsonProfile {
    pub format_version: u64,
    pub command: Vec<String>,
    pub options: Vec<String>,
    pub mode: JsonMode,
    pub finished: bool,
    pub reproducible: bool,
    pub outside_influence: Option<String>,
    pub exit: JsonExit,
    pub instructions: u64,
    pub allocations: u64,
    pub allocated_bytes: u64,
    pub peak: JsonPeak,
    pub at_exit: JsonAtExit,
    pub objects: Vec<JsonObject>,
    pub frames: Vec<JsonFrame>,
    pub stacks: Vec<JsonStack>,
    pub time_unit: String,
    pub timeline: Vec<JsonSnapshot>,
}

#[derive(Serialize, Deserialize)]
pub struct JsonMode {
    pub measure: Measure,
    pub allocators: Vec<String>,
    pub stacks: bool,
    pub hermetic: bool,
}

#[derive(Serialize, Deserialize, PartialEq)]
pub struct JsonExit {
    pub status: Option<u8>,
    pub signal: Option<i32>,
}

#[derive(Serialize, Deserialize)]
pub struct JsonPeak {
    pub bytes: u64,
    pub extra_bytes: u64,
    pub instructions: u64,
    pub touched_anonymous_bytes: u64,
}

#[derive(Serialize, Deserialize)]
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
}

#[derive(Serialize, Deserialize)]
pub struct JsonStack {
    pub frames: Vec<usize>,
    pub peak_bytes: u64,
    pub at_exit_bytes: u64,
    pub allocations: u64,
    pub allocated_bytes: u64,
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

impl JsonProfile {
    /// A call as massif.out has it, without the address.
    pub fn label(&self, frame: &JsonFrame, call: &JsonCall) -> String {
        let function = call.function.as_deref().unwrap_or("???");
        match (call.file.as_ref().zip(call.line), frame.object) {
            (Some((file, line)), _) => format!("{function} ({file}:{line})"),
            (None, Some(object)) => format!("{function} (in {})", self.objects[object].path),
            (None, None) => function.to_owned(),
        }
    }

    /// An error reads on from the file's name.
    pub fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Version {
            format_version: u64,
        }
        let damaged = |cause: &dyn std::fmt::Display| {
            format!("is damaged or is no emumassif profile ({cause}); profile the program again")
        };
        let version = serde_json::from_str::<Version>(text).map_err(|error| damaged(&error))?.format_version;
        if version > FORMAT_VERSION {
            return Err(format!(
                "has format version {version}, and this release reads up to {FORMAT_VERSION}; upgrade emumassif"
            ));
        }
        let profile: Self = serde_json::from_str(text).map_err(|error| damaged(&error))?;
        let mut trees = profile.timeline.iter().flat_map(|snapshot| snapshot.tree.iter().flatten());
        let has_valid_indices = profile
            .frames
            .iter()
            .filter_map(|frame| frame.object)
            .all(|object| object < profile.objects.len())
            && profile
                .stacks
                .iter()
                .flat_map(|stack| &stack.frames)
                .all(|&frame| frame < profile.frames.len())
            && trees.all(|&(stack, _)| stack < profile.stacks.len());
        let sizes = profile
            .timeline
            .iter()
            .flat_map(|snapshot| [snapshot.heap_bytes, snapshot.extra_bytes, snapshot.stack_bytes]);
        if sizes.chain([profile.peak.bytes, profile.peak.extra_bytes]).any(|bytes| bytes >= 1 << 62) {
            return Err(damaged(&"a size is impossibly large"));
        }
        if !has_valid_indices {
            return Err(damaged(&"an index is out of range"));
        }
        let depth = |stack: &JsonStack| {
            stack.frames.iter().map(|&frame| profile.frames[frame].calls.len()).sum::<usize>()
        };
        if profile.stacks.iter().any(|stack| depth(stack) > DEEPEST_TREE) {
            return Err(damaged(&"a stack is more than 10,000 calls deep"));
        }
        match profile.stacks.iter().try_fold(0_u64, |sum, stack| sum.checked_add(stack.peak_bytes)) {
            Some(sum) if sum == profile.peak.bytes => Ok(profile),
            _ => Err(damaged(&"its stacks do not add up to its peak")),
        }
    }
}
