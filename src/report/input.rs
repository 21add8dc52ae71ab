//! Reads a stored profile of either kind.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use super::function::Function;
use super::massif_reader;
use super::timeline::{Snapshot, Timeline};
use crate::profile::json::{JsonProfile, JsonStack};

const LARGEST_FILE: u64 = 4 << 30;

#[derive(Default)]
pub struct Input {
    pub name: String,
    pub timeline: Timeline,
    /// With its exact peak. `None` for a massif.out.
    pub json: Option<(JsonProfile, Snapshot)>,
    pub warning: Option<String>,
}

impl Input {
    pub fn read(path: &Path) -> Result<Self, String> {
        let name = path.display().to_string();
        // A device could go on for ever.
        if path.metadata().is_ok_and(|file| file.file_type().is_char_device()) {
            return Err(format!("{name} is a device; give the path of a profile"));
        }
        let cannot_read = |error| format!("cannot read {name}: {error}; check the path");
        let (file, mut bytes) = (File::open(path).map_err(cannot_read)?, Vec::new());
        let too_large =
            || format!("{name} is larger than 4 GiB; profile again with fewer detailed snapshots");
        let size = Some(file.metadata().map_err(cannot_read)?.len())
            .filter(|&size| size <= LARGEST_FILE)
            .ok_or_else(too_large)?;
        bytes
            .try_reserve_exact(size as usize)
            .map_err(|_| format!("{name} does not fit in memory; raise `ulimit -v`"))?;
        // A pipe has no size, and is found out by reading.
        if file.take(LARGEST_FILE + 1).read_to_end(&mut bytes).map_err(cannot_read)? as u64 > LARGEST_FILE {
            return Err(too_large());
        }
        Self::parse(name, bytes)
    }

    pub fn parse(name: String, bytes: Vec<u8>) -> Result<Self, String> {
        let text = String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        let text = text.trim_start_matches('\u{feff}');
        let parsed = match text.trim_start() {
            "" => Err("is empty; profile the program again".to_owned()),
            text if text.contains('\0') => {
                Err("is not UTF-8 text; if it was saved as UTF-16 or compressed, convert it back".to_owned())
            }
            text if text.starts_with('{') => JsonProfile::parse(text).map(|json| {
                let (timeline, peak) = Timeline::from_json(&json);
                let warning = (!json.finished).then(|| format!("{name} was saved before its program ended"));
                Self { timeline, json: Some((json, peak)), warning, ..Self::default() }
            }),
            _ => massif_reader::read(text).map(|(timeline, is_truncated)| {
                let warning = format!(
                    "{name} is cut short, so only its {} complete snapshots are used",
                    timeline.snapshots.len()
                );
                Self { timeline, warning: is_truncated.then_some(warning), ..Self::default() }
            }),
        };
        parsed.map_err(|reason| format!("{name} {reason}")).map(|input| Self { name, ..input })
    }

    /// The exact peak, or Massif's, or else the largest detailed snapshot.
    pub fn peak(&self) -> Result<&Snapshot, String> {
        let detailed = self.timeline.snapshots.iter().filter(|snapshot| !snapshot.tree.is_empty());
        let peak = self
            .json
            .as_ref()
            .map(|json| &json.1)
            .or(detailed.max_by_key(|snapshot| (snapshot.is_peak, snapshot.totals.heap)));
        peak.ok_or_else(|| {
            format!(
                "{} has no detailed snapshot; profile the program again with --detailed-freq=1",
                self.name
            )
        })
    }

    /// Each of a JSON profile's stacks, innermost frame first, even those that hold nothing at the peak.
    pub fn json_stacks(&self) -> impl Iterator<Item = (Vec<Function>, &JsonStack)> {
        self.json.iter().flat_map(|(profile, _)| {
            let frames = profile.frames.iter().map(|frame| {
                frame
                    .calls
                    .iter()
                    .map(|call| Function::new(&profile.label(frame, call), call.library))
                    .collect()
            });
            let frames: Vec<Vec<Function>> = frames.collect();
            profile.stacks.iter().map(move |stack| {
                (stack.frames.iter().flat_map(|&frame| frames[frame].clone()).collect(), stack)
            })
        })
    }
}
