//! The tape: whatever the kernel learns from the host passes through here, so that a run can be recorded and replayed.
//!
//! A host call states its question, and gives the real call as a closure. With no tape that just runs. A recording
//! keeps its result, and a replay returns that and never runs it. So each call is written once, for all three.
//!
//! What the profiler asks for itself stays outside, since it depends on the options: see [`aside`], and `facts`.

mod answers;
mod ends;
pub(super) mod facts;
mod format;

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use answers::Mismatch;
use ends::{Recording, Replay};
pub use facts::{attach, attachment};
pub use format::FormatError;
use format::{digest, encoded};

use crate::abi::Errno;

/// Checkpoints thin out as a run goes on, each this fraction of its turns after the last.
const CHECKPOINT_SPACING: u64 = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Off,
    Recording,
    Replaying,
    /// The replay goes no further, and each call fails until its processes have been ended.
    Stopped,
    /// The replay has left its recording, so nothing that it has found may be used.
    Departed,
}

thread_local! {
    static STATE: Cell<State> = const { Cell::new(State::Off) };
    static RECORDING: RefCell<Option<Recording>> = const { RefCell::new(None) };
    static REPLAY: RefCell<Option<Replay>> = const { RefCell::new(None) };
    static NEXT_CHECKPOINT: Cell<u64> = const { Cell::new(0) };
}

#[inline]
pub fn state() -> State {
    STATE.get()
}

#[inline]
pub fn is_on() -> bool {
    state() != State::Off
}

/// Whether the host must be left alone.
#[inline]
pub fn is_replaying() -> bool {
    !matches!(state(), State::Off | State::Recording)
}

fn with_recording<T>(action: impl FnOnce(&mut Recording) -> T) -> Option<T> {
    RECORDING.with_borrow_mut(|recording| recording.as_mut().map(action))
}

fn with_replay<T>(action: impl FnOnce(&mut Replay) -> T) -> Option<T> {
    REPLAY.with_borrow_mut(|replay| replay.as_mut().map(action))
}

/// Takes one step of a replay, unless that has stopped or departs with this one.
fn follow<T>(step: impl FnOnce(&mut Replay) -> Result<T, Mismatch>) -> Option<T> {
    if state() != State::Replaying {
        return None;
    }
    let outcome = with_replay(step)?;
    if outcome.is_err() {
        STATE.set(State::Departed);
    }
    outcome.ok()
}

/// From now on, the answers go to this empty file.
pub fn record(file: File) -> io::Result<()> {
    RECORDING.set(Some(Recording::new(file)?));
    STATE.set(State::Recording);
    Ok(())
}

/// From now on, the answers come from this file's bytes. Returns the release that has made them.
pub fn replay(bytes: &'static [u8]) -> Result<String, FormatError> {
    let contents = format::read(bytes)?;
    REPLAY.set(Some(Replay::new(&contents)));
    NEXT_CHECKPOINT.set(0);
    STATE.set(State::Replaying);
    Ok(contents.release)
}

/// Writes what is left. The recording of a run that is not finished replays up to the end of its last turn.
pub fn stop_recording(is_finished: bool) -> io::Result<()> {
    let Some(mut recording) = RECORDING.take() else { return Ok(()) };
    STATE.set(State::Off);
    recording.flush(is_finished);
    recording.failure.map_or(Ok(()), Err)
}

/// Whether the file has refused a write. [`stop_recording`] then says why.
pub fn has_recording_failed() -> bool {
    state() == State::Recording && with_recording(|recording| recording.failure.is_some()) == Some(true)
}

pub(crate) fn stop_replay() {
    if state() == State::Replaying {
        STATE.set(State::Stopped);
    }
}

/// The instructions of all processes when a replay last agreed with its recording, and now.
pub fn replayed_instructions() -> (u64, u64) {
    with_replay(|replay| (replay.agreed_until, replay.course.instructions)).unwrap_or_default()
}

/// Makes host calls that are not recorded. A replay has no host files to make them on.
pub(crate) fn aside<T>(action: impl FnOnce() -> T) -> T {
    let before = STATE.replace(State::Off);
    let result = action();
    STATE.set(before);
    result
}

#[cold]
fn record_answer(question: &impl Serialize, answer: &impl Serialize, data: &[u8]) {
    let mut bytes = encoded(answer);
    bytes.extend(data);
    with_recording(|recording| recording.answer(digest(&encoded(question)), &bytes));
}

#[cold]
fn replay_answer<T: DeserializeOwned>(question: &impl Serialize, buffer: &mut [u8]) -> Option<T> {
    follow(|replay| {
        let bytes = replay.answer(digest(&encoded(question)))?;
        let (answer, data) = postcard::take_from_bytes(bytes).or(Err(Mismatch))?;
        buffer.get_mut(..data.len()).ok_or(Mismatch)?.copy_from_slice(data);
        Ok(answer)
    })
}

/// `filled` says how much of the buffer belongs to an answer. A replay that has stopped has none.
#[inline]
fn exchange<T: Serialize + DeserializeOwned>(
    question: impl Serialize,
    buffer: &mut [u8],
    real: impl FnOnce(&mut [u8]) -> T,
    filled: impl FnOnce(&T) -> usize,
) -> Option<T> {
    if is_replaying() {
        return replay_answer(&question, buffer);
    }
    let answer = aside(|| real(buffer));
    if is_on() {
        record_answer(&question, &answer, &buffer[..filled(&answer)]);
    }
    Some(answer)
}

/// A call that cannot fail. Its question is its name, with whatever arguments must be the same in a replay.
pub fn ask<T: Serialize + DeserializeOwned + Default>(
    question: impl Serialize,
    real: impl FnOnce() -> T,
) -> T {
    exchange(question, &mut [], |_| real(), |_| 0).unwrap_or_default()
}

/// A call that may fail.
pub(crate) fn attempt<T: Serialize + DeserializeOwned>(
    question: impl Serialize,
    real: impl FnOnce() -> Result<T, Errno>,
) -> Result<T, Errno> {
    fill(question, &mut [], |_| real(), |_| 0)
}

/// A call that fills the start of a buffer. `filled` reads from its result how far.
pub(crate) fn fill<T: Serialize + DeserializeOwned>(
    question: impl Serialize,
    buffer: &mut [u8],
    real: impl FnOnce(&mut [u8]) -> Result<T, Errno>,
    filled: impl FnOnce(&T) -> usize,
) -> Result<T, Errno> {
    let question = (question, buffer.len());
    exchange(question, buffer, real, |result| result.as_ref().map_or(0, filled)).unwrap_or(Err(Errno::EIO))
}

/// A call that gives bytes to the host. They are not kept, but a replay must give the same.
pub(crate) fn give(
    question: impl Serialize,
    bytes: &[u8],
    real: impl FnOnce() -> Result<usize, Errno>,
) -> Result<usize, Errno> {
    if is_on() {
        let contents = digest(bytes);
        with_recording(|recording| recording.course.fold(contents));
        with_replay(|replay| replay.course.fold(contents));
    }
    attempt((question, bytes.len()), real)
}

/// A look for something that is seldom there.
#[inline]
pub(crate) fn news<T: Serialize + DeserializeOwned>(
    topic: &str,
    real: impl FnOnce() -> Option<T>,
) -> Option<T> {
    if is_replaying() {
        let decoded = |bytes| postcard::from_bytes(bytes).or(Err(Mismatch));
        return follow(|replay| replay.news(digest(topic.as_bytes()))?.map(decoded).transpose())?;
    }
    let news = real();
    if is_on() {
        let bytes = news.as_ref().map(encoded);
        with_recording(|recording| recording.news(digest(topic.as_bytes()), bytes.as_deref()));
    }
    news
}

/// A number that grows whenever a recording does, for an answer.
pub(super) fn surprises() -> u64 {
    with_recording(|recording| recording.surprises).unwrap_or(0)
}

/// Makes sure that a replay has agreed with its recording so far.
pub(crate) fn checkpoint() {
    with_recording(Recording::checkpoint);
    follow(Replay::checkpoint);
}

/// A thread has run so many instructions, and has these registers. A recording that was cut off stops at such a point.
pub(crate) fn end_turn(instructions: u64, registers: &[u8]) {
    let recorded = with_recording(|recording| {
        recording.course.end_turn(instructions, digest(registers));
        if recording.time_until_flush() == Some(Duration::ZERO) {
            recording.flush(false);
        }
        recording.course.last_turn.turns
    });
    let replayed = follow(|replay| {
        replay.course.end_turn(instructions, digest(registers));
        if replay.is_at_cut()? {
            stop_replay();
        }
        Ok(replay.course.last_turn.turns)
    });
    if let Some(turns) = recorded.or(replayed).filter(|&turns| turns >= NEXT_CHECKPOINT.get()) {
        NEXT_CHECKPOINT.set(turns + 1 + turns / CHECKPOINT_SPACING);
        checkpoint();
    }
}

/// How long the profiler may sleep before it must [`flush`], if it must at all.
pub(super) fn time_until_flush() -> Option<Duration> {
    with_recording(|recording| recording.time_until_flush())?
}

pub(super) fn flush() {
    with_recording(|recording| recording.flush(false));
}

/// Encodes a path that need not be UTF-8, for `#[serde(with)]`.
pub(crate) mod any_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(out)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(input).map(PathBuf::from)
    }
}
