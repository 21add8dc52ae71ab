//! The library's public face: a thin view of the reports' model of a stored profile.

use std::cmp::Reverse;
use std::path::Path;

use crate::report::input::{self, MomentChoice, StoredProfile};

/// A stored profile: one of emumassif's JSON profiles, or any massif.out.
pub struct Profile(StoredProfile);

/// Why a profile cannot be read. It displays as one line, with the file's name, the cause and the cure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// The size of the heap at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// In the profile's [time unit](Profile::time_unit).
    pub time: u64,
    /// What the program asked for.
    pub heap_bytes: u64,
    /// The allocator's overhead.
    pub extra_bytes: u64,
    /// Zero unless stacks were profiled.
    pub stack_bytes: u64,
}

/// The greatest size of the heap, and who held it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peak {
    /// Exact in a JSON profile. In a massif.out, that of the peak snapshot or else of the largest detailed one.
    pub heap_bytes: u64,
    /// Each call stack's functions, innermost first, with its bytes. The largest comes first.
    pub stacks: Vec<(Vec<String>, u64)>,
}

impl Profile {
    /// Reads either kind of file, telling them apart by their contents.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        input::read(path.as_ref()).map(Self).map_err(Error)
    }

    /// The program and its arguments, joined by spaces.
    pub fn command(&self) -> &str {
        &self.0.command
    }

    /// `i` for instructions, `ms` for virtual milliseconds, or `B` for bytes allocated and freed.
    pub fn time_unit(&self) -> &str {
        &self.0.time_unit
    }

    /// Says so if the file was cut short, or is a JSON profile that was saved before its program ended.
    pub fn warning(&self) -> Option<&str> {
        self.0.warning.as_deref()
    }

    /// In order of time.
    pub fn snapshots(&self) -> impl Iterator<Item = Snapshot> {
        self.0.snapshots.iter().map(|snapshot| Snapshot {
            time: snapshot.time,
            heap_bytes: snapshot.totals.heap,
            extra_bytes: snapshot.totals.extra,
            stack_bytes: snapshot.totals.stacks,
        })
    }

    /// Fails for a massif.out that has no detailed snapshot.
    pub fn peak(&self) -> Result<Peak, Error> {
        let peak = self.0.moment(MomentChoice::Peak).map_err(Error)?;
        let mut stacks = Vec::new();
        for stack in peak.stacks_in_tree_order() {
            let functions = stack.frames.iter().map(|frame| frame.name.to_string()).collect();
            stacks.push((functions, stack.bytes));
        }
        stacks.sort_by_key(|&(_, bytes)| Reverse(bytes));
        Ok(Peak { heap_bytes: peak.totals.heap, stacks })
    }
}
