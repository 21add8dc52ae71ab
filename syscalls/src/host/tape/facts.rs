//! What mapped files and debug files hold.
//!
//! The profiler and gdb read these too, and what they read depends on the options. So these are no answers in an
//! order, but *facts*: each says what a part of a file was from some position on, and a replay may ask at any time.

use std::ffi::OsStr;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::format::{Label, Part, digest, encoded};
use super::{State, state, with_recording, with_replay};
use crate::abi::{Errno, PAGE_SIZE};
use crate::host::{FileKey, FileVersion, real_date};
use crate::time::SECOND;

const PAGE_BYTES: usize = PAGE_SIZE as usize;

/// All of a file.
pub enum FileBytes {
    Mapped(Mmap),
    Recorded(&'static [u8]),
}

impl Deref for FileBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(bytes) => bytes,
            Self::Recorded(bytes) => bytes,
        }
    }
}

/// What a recording has of one file.
#[derive(Default)]
struct StoredFile {
    digests: FxHashMap<Part, u64>,
    /// The version that is stored whole, if it was too old for a change to leave its time as it is.
    settled: Option<FileVersion>,
}

#[derive(Default)]
pub(super) struct StoredFacts(FxHashMap<u64, StoredFile>);

impl StoredFacts {
    /// Says whether this differs from what is stored, and takes it for stored from now on.
    pub fn is_new(&mut self, file: u64, part: Part, bytes: &[u8]) -> bool {
        let digests = &mut self.0.entry(file).or_default().digests;
        let new = digest(bytes);
        if digests.insert(part, new) == Some(new) {
            return false;
        }
        if part == Part::Whole {
            digests.retain(|part, _| !matches!(part, Part::Page(_)));
            digests.extend((0..).map(Part::Page).zip(bytes.chunks(PAGE_BYTES).map(digest)));
        }
        true
    }

    /// Spares a program that is run a thousand times from being read through as often.
    fn may_have_changed(&mut self, file: u64, version: FileVersion) -> bool {
        let is_settled = version.modified < (real_date() - SECOND).into();
        let settled = &mut self.0.entry(file).or_default().settled;
        std::mem::replace(settled, is_settled.then_some(version)) != Some(version)
    }
}

#[derive(Clone, Copy)]
struct Fact {
    position: u64,
    /// Its place in the recording.
    order: usize,
    bytes: &'static [u8],
}

pub(super) struct KnownFacts(FxHashMap<(u64, Part), Vec<Fact>>);

impl KnownFacts {
    pub fn new(chunks: &[(Label, &'static [u8])]) -> Self {
        let mut known: FxHashMap<_, Vec<Fact>> = FxHashMap::default();
        for (order, &(label, bytes)) in chunks.iter().enumerate() {
            if let Label::Fact { file, part, position } = label {
                known.entry((file, part)).or_default().push(Fact { position, order, bytes });
            }
        }
        Self(known)
    }

    /// The last fact up to `position`, or else the first after it.
    fn nearest(&self, file: u64, part: Part, position: u64) -> Option<Fact> {
        let facts = self.0.get(&(file, part))?;
        facts.get(facts.partition_point(|fact| fact.position <= position).saturating_sub(1)).copied()
    }

    fn at(&self, file: u64, part: Part, position: u64) -> Option<&'static [u8]> {
        let mut candidates = Vec::from_iter(self.nearest(file, part, position));
        if let Part::Page(page) = part
            && let Some(whole) = self.nearest(file, Part::Whole, position)
        {
            let bytes = whole.bytes.chunks(PAGE_BYTES).nth(page as usize).unwrap_or_default();
            candidates.push(Fact { bytes, ..whole });
        }
        candidates.sort_by_key(|fact| fact.order);
        let past = candidates.iter().rfind(|fact| fact.position <= position);
        Some(past.or(candidates.first())?.bytes)
    }
}

fn name_of(file: &impl Serialize) -> u64 {
    digest(&encoded(file))
}

fn store(file: u64, part: Part, bytes: &[u8]) {
    with_recording(|recording| recording.add_fact(file, part, bytes));
}

fn recall(file: u64, part: Part) -> Option<&'static [u8]> {
    with_replay(|replay| replay.facts.at(file, part, replay.course.position))?
}

fn fact<T: Serialize + DeserializeOwned>(
    key: FileKey,
    part: Part,
    real: impl FnOnce() -> Option<T>,
) -> Option<T> {
    match state() {
        State::Off => real(),
        State::Recording => {
            let value = super::aside(real);
            store(name_of(&key), part, &encoded(&value));
            value
        }
        _ => postcard::from_bytes(recall(name_of(&key), part)?).ok()?,
    }
}

pub(in crate::host) fn version(
    key: FileKey,
    real: impl FnOnce() -> Option<FileVersion>,
) -> Option<FileVersion> {
    fact(key, Part::Version, real)
}

pub(in crate::host) fn path(key: FileKey, real: impl FnOnce() -> Option<Vec<u8>>) -> Option<Vec<u8>> {
    fact(key, Part::Path, real)
}

pub(in crate::host) fn has_page(key: FileKey, page: u64, real: impl FnOnce() -> bool) -> bool {
    fact(key, Part::HasPage(page), || real().then_some(())).is_some()
}

/// Reads the start of a page, or all of it, and returns how much of that the file has.
pub(in crate::host) fn page(
    key: FileKey,
    page: u64,
    buffer: &mut [u8],
    real: impl FnOnce(&mut [u8]) -> Result<usize, Errno>,
) -> Result<usize, Errno> {
    if state() == State::Off {
        return real(buffer);
    }
    let mut whole_page = [0; PAGE_BYTES];
    let mut bytes = if state() == State::Recording {
        // Every caller takes an error for the end of the file.
        let length = super::aside(|| real(&mut whole_page)).unwrap_or(0);
        store(name_of(&key), Part::Page(page), &whole_page[..length]);
        &whole_page[..length]
    } else {
        recall(name_of(&key), Part::Page(page)).unwrap_or_default()
    };
    Ok(std::io::Read::read(&mut bytes, buffer)?)
}

/// `real` maps the file, and says which version that is.
pub(in crate::host) fn whole(
    key: FileKey,
    real: impl FnOnce() -> Result<(Mmap, FileVersion), Errno>,
) -> Result<FileBytes, Errno> {
    let file = name_of(&key);
    if super::is_replaying() {
        return recall(file, Part::Whole).map(FileBytes::Recorded).ok_or(Errno::EIO);
    }
    let (bytes, version) = super::aside(real)?;
    if with_recording(|recording| recording.facts.may_have_changed(file, version)) == Some(true) {
        store(file, Part::Whole, &bytes);
    }
    Ok(FileBytes::Mapped(bytes))
}

/// Puts a file that only the profiler reads into the recording, if one is being made.
pub fn attach(name: impl Serialize, path: &Path, bytes: &[u8]) {
    let file = name_of(&name);
    store(file, Part::Path, path.as_os_str().as_bytes());
    store(file, Part::Whole, bytes);
}

/// In a replay, the path and the bytes that were given to [`attach`] under this name.
pub fn attachment(name: impl Serialize) -> Option<(PathBuf, &'static [u8])> {
    let file = name_of(&name);
    Some((OsStr::from_bytes(recall(file, Part::Path)?).into(), recall(file, Part::Whole)?))
}
