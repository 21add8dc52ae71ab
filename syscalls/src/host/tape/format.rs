//! A recording's file. Its writer and its reader stand side by side, so that they change together.
//!
//! After a preamble come chunks, which are only ever added, so a file that was cut off has whole ones up to its last.
//! A run that gets no news adds none, and only notes its progress in place.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::abi::{text_field, until_nul};

const MAGIC: &[u8] = b"emumassif recording\n";
/// Raise this with any change to the file, to a question or an answer, or to what a guest executes.
const VERSION: u32 = 1;
const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// A fuzzer would never get past the checks.
const HEEDS_CHECKS: bool = !cfg!(fuzzing);
/// Larger contents are written from where they lie.
const LARGEST_COPIED: usize = 64 << 10;

pub(super) fn digest(bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot(bytes)
}

pub(super) fn encoded(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("whatever goes on the tape can be encoded")
}

/// Every version starts with this, so that any release can name the one that it takes.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Preamble {
    magic: [u8; MAGIC.len()],
    version: U32,
    release: [u8; 24],
}

/// The end of a turn, up to which the answers are all there.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub turns: u64,
    pub trail: u64,
}

/// This follows the preamble, and holds for a file that has at least its length.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Progress {
    length: U64,
    turns: U64,
    trail: U64,
    is_finished: U64,
}

/// This comes before each chunk's label and contents.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct ChunkHeader {
    length: U64,
    check: U64,
}

/// A struct with a check of its own, or a damaged length would pass for a cut.
fn sealed(value: &(impl IntoBytes + Immutable)) -> Vec<u8> {
    [value.as_bytes(), &digest(value.as_bytes()).to_le_bytes()].concat()
}

/// Takes what [`sealed`] has made off the front of `rest`. It is `None` if that has been cut.
fn unsealed<T: FromBytes + IntoBytes + Immutable>(rest: &mut &[u8]) -> Result<Option<T>, Damage> {
    let Ok((value, after)) = T::read_from_prefix(rest) else { return Ok(None) };
    let Ok((check, after)) = U64::read_from_prefix(after) else { return Ok(None) };
    if check.get() != digest(value.as_bytes()) && HEEDS_CHECKS {
        return Err(Damage);
    }
    *rest = after;
    Ok(Some(value))
}

fn check_of(label: &[u8], contents: &[u8]) -> u64 {
    XxHash3_64::oneshot_with_seed(digest(contents), label)
}

/// What a fact says of its file.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Part {
    Version,
    Path,
    Whole,
    Page(u64),
    /// Whether a shared mapping can reach this page.
    HasPage(u64),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Label {
    Answers(Mark),
    Fact { file: u64, part: Part, position: u64 },
}

pub(super) struct FileWriter {
    file: File,
    length: u64,
    pending: Vec<u8>,
}

impl FileWriter {
    pub fn new(file: File) -> io::Result<Self> {
        let magic = MAGIC.try_into().expect("the field is made for it");
        let preamble = Preamble { magic, version: VERSION.into(), release: text_field(RELEASE.as_bytes()) };
        let mut writer = Self { file, length: 0, pending: Vec::new() };
        writer.append(preamble.as_bytes())?;
        writer.length += writer.write_progress(Mark::default(), false)?;
        Ok(writer)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.length)?;
        self.length += bytes.len() as u64;
        Ok(())
    }

    fn append_pending(&mut self) -> io::Result<()> {
        let mut pending = std::mem::take(&mut self.pending);
        self.append(&pending)?;
        pending.clear();
        self.pending = pending;
        Ok(())
    }

    pub fn add(&mut self, label: Label, contents: &[u8]) -> io::Result<()> {
        let label = encoded(&label);
        let length = (label.len() + contents.len()) as u64;
        self.pending
            .extend(sealed(&ChunkHeader { length: length.into(), check: check_of(&label, contents).into() }));
        self.pending.extend(label);
        if contents.len() <= LARGEST_COPIED {
            self.pending.extend(contents);
            return Ok(());
        }
        self.append_pending()?;
        self.append(contents)
    }

    /// Returns the size of what it has written.
    fn write_progress(&self, mark: Mark, is_finished: bool) -> io::Result<u64> {
        let progress = sealed(&Progress {
            length: self.length.into(),
            turns: mark.turns.into(),
            trail: mark.trail.into(),
            is_finished: u64::from(is_finished).into(),
        });
        self.file.write_all_at(&progress, size_of::<Preamble>() as u64)?;
        Ok(progress.len() as u64)
    }

    pub fn flush(&mut self, mark: Mark, is_finished: bool) -> io::Result<()> {
        self.append_pending()?;
        self.write_progress(mark, is_finished).map(drop)
    }
}

/// Why a file cannot be replayed. Each reads on from its name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FormatError {
    #[error("is no recording; make one with --record=FILE")]
    Foreign,
    #[error(
        "has version {version} of the format, and this emumassif reads {VERSION}; replay it with emumassif {release}"
    )]
    OtherVersion { version: u32, release: String },
    #[error("is damaged after its first {0} bytes; copy it again as a binary file, or record again")]
    Damaged(usize),
    #[error("was cut off before the program began; make room on its disk, and record again")]
    Empty,
}

struct Damage;

/// A file that has passed every check.
pub(super) struct Contents<'a> {
    pub release: String,
    pub chunks: Vec<(Label, &'a [u8])>,
    pub end: Mark,
    pub is_finished: bool,
}

fn next_chunk<'a>(rest: &mut &'a [u8]) -> Result<Option<(Label, &'a [u8])>, Damage> {
    let Some(header) = unsealed::<ChunkHeader>(rest)? else { return Ok(None) };
    let Some((body, after)) = rest.split_at_checked(header.length.get() as usize) else { return Ok(None) };
    let (label, contents) = postcard::take_from_bytes(body).or(Err(Damage))?;
    if check_of(&body[..body.len() - contents.len()], contents) != header.check.get() && HEEDS_CHECKS {
        return Err(Damage);
    }
    *rest = after;
    Ok(Some((label, contents)))
}

pub(super) fn read(bytes: &[u8]) -> Result<Contents<'_>, FormatError> {
    if !bytes.starts_with(MAGIC) {
        return Err(FormatError::Foreign);
    }
    let (preamble, mut rest) = Preamble::read_from_prefix(bytes).or(Err(FormatError::Empty))?;
    let release = String::from_utf8_lossy(until_nul(&preamble.release)).into_owned();
    if preamble.version.get() != VERSION {
        return Err(FormatError::OtherVersion { version: preamble.version.get(), release });
    }
    let damaged = |rest: &[u8]| FormatError::Damaged(bytes.len() - rest.len());
    let progress: Progress =
        unsealed(&mut rest).map_err(|Damage| damaged(rest))?.ok_or(FormatError::Empty)?;

    let mut contents = Contents { release, chunks: Vec::new(), end: Mark::default(), is_finished: false };
    while let Some((label, chunk)) = next_chunk(&mut rest).map_err(|Damage| damaged(rest))? {
        if let Label::Answers(mark) = label {
            contents.end = mark;
        }
        contents.chunks.push((label, chunk));
    }
    if progress.length.get() <= bytes.len() as u64 && progress.turns.get() >= contents.end.turns {
        contents.end = Mark { turns: progress.turns.get(), trail: progress.trail.get() };
        contents.is_finished = progress.is_finished.get() != 0;
    }
    if contents.end.turns == 0 { Err(FormatError::Empty) } else { Ok(contents) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::HostFd;

    /// It has three chunks of answers, a fact before each, and progress beyond them.
    fn sample() -> Vec<u8> {
        let file = HostFd::anonymous().unwrap().into_file();
        let mut writer = FileWriter::new(file.try_clone().unwrap()).unwrap();
        for turns in 1..=3 {
            writer.add(Label::Fact { file: 7, part: Part::Page(turns), position: turns }, b"a page").unwrap();
            writer.add(Label::Answers(Mark { turns, trail: 1 }), b"some answers").unwrap();
        }
        writer.flush(Mark { turns: 9, trail: 2 }, true).unwrap();
        let mut bytes = vec![0; writer.length as usize];
        file.read_exact_at(&mut bytes, 0).unwrap();
        bytes
    }

    #[test]
    fn a_cut_anywhere_leaves_the_whole_chunks_before_it() {
        let bytes = sample();
        let whole = read(&bytes).unwrap();
        assert!(whole.is_finished && whole.end.turns == 9 && whole.chunks.len() == 6);
        let mut turns = Vec::new();
        for length in MAGIC.len()..bytes.len() {
            match read(&bytes[..length]) {
                Ok(cut) => {
                    assert!(!cut.is_finished && cut.end.turns == cut.chunks.len() as u64 / 2);
                    turns.push(cut.end.turns);
                }
                Err(error) => assert_eq!(error, FormatError::Empty),
            }
        }
        turns.dedup();
        assert_eq!(turns, [1, 2]);
    }

    #[test]
    fn a_change_to_any_bit_after_the_preamble_is_damage() {
        let bytes = sample();
        for bit in size_of::<Preamble>() * 8..bytes.len() * 8 {
            let mut damaged = bytes.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(read(&damaged), Err(FormatError::Damaged(_))), "bit {bit}");
        }
    }
}
