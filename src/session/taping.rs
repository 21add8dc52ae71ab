//! `--record` and `--replay`: the recording's file, and what the user is told of it. The kernel's `tape` does the rest.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use emumassif_syscalls::tape::{self, FormatError, State};
use emumassif_syscalls::{ExitStatus, Kernel, SigInfo, Signal, catch_endings, ending_signal};
use tempfile::NamedTempFile;

use super::RunOutcome;
use super::guest::Launch;
use super::log::Log;
use super::records::Records;
use crate::files::leftovers;
use crate::files::output::{Destination, cannot_write};
use crate::options::Options;
use crate::report::with_commas;

/// A recording holds whatever secrets the program has read.
const OWNER_ONLY: u32 = 0o600;

/// The first answer on a tape.
#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Setup {
    words: Vec<String>,
    command: Vec<OsString>,
    launch: Launch,
}

fn through_tape(real: impl FnOnce() -> Setup) -> Setup {
    tape::ask("setup", real)
}

/// A recording that does not have its name yet, so that a program which cannot start replaces no older one.
pub struct NewRecording {
    file: NamedTempFile,
    path: PathBuf,
    real_path: PathBuf,
}

impl NewRecording {
    pub fn begin(path: PathBuf, options: &Options, launch: Launch) -> Result<(Self, Launch), String> {
        let Destination::File(real_path) = Destination::of(&path) else {
            return Err(format!(
                "a recording must be a regular file, and {} is none; name another",
                path.display()
            ));
        };
        let failed = |error| cannot_write(&path, &error);
        let file =
            leftovers::new_file(real_path.parent().unwrap_or(&real_path), OWNER_ONLY).map_err(failed)?;
        file.as_file().try_clone().and_then(tape::record).map_err(failed)?;
        let setup = through_tape(|| Setup {
            words: options.recorded_words(),
            command: options.command.clone(),
            launch,
        });
        Ok((Self { file, path, real_path }, setup.launch))
    }

    pub fn put_in_place(self) -> Result<Tape, String> {
        self.file.persist(self.real_path).map_err(|refused| cannot_write(&self.path, &refused.error))?;
        Ok(Tape::Recording { path: self.path, has_failed: false, is_whole: false })
    }
}

#[allow(unsafe_code)]
fn map(path: &Path) -> Result<&'static [u8], String> {
    let cannot_read =
        |error| format!("cannot read the recording {}: {error}; check the path", path.display());
    // Opening a pipe would wait for its writer.
    if !path.metadata().map_err(cannot_read)?.is_file() {
        return Err(format!("{} {}", path.display(), FormatError::Foreign));
    }
    let file = File::open(path).map_err(cannot_read)?;
    // SAFETY: a recording only grows, and a new one replaces it whole. So only somebody's truncating it could make a read fault.
    let bytes = unsafe { memmap2::Mmap::map(&file) }.map_err(cannot_read)?;
    Ok(Box::leak(Box::new(bytes)))
}

/// Begins a replay, and returns the options with the recording's.
pub fn open_replay(path: &Path, options: Options) -> Result<(Options, Launch, Tape), String> {
    let release = tape::replay(map(path)?).map_err(|error| format!("{} {error}", path.display()))?;
    let Setup { words, command, launch } = through_tape(Setup::default);
    if command.is_empty() {
        return Err(format!(
            "{} cannot be read by this build; replay it with emumassif {release}",
            path.display()
        ));
    }
    let options = options.for_replay(&words, command)?;
    let is_recording = |output: &PathBuf| output.canonicalize().ok() == path.canonicalize().ok();
    if options.first_files(&options.run_label()).iter().any(is_recording) {
        return Err(format!(
            "{} is named for the recording and for an output; give each a file of its own",
            path.display()
        ));
    }
    catch_endings();
    Ok((options, launch, Tape::Replay { path: path.to_owned(), release, stop: None }))
}

pub enum Tape {
    Recording { path: PathBuf, has_failed: bool, is_whole: bool },
    Replay { path: PathBuf, release: String, stop: Option<EarlyStop> },
}

/// Why a replay has ended before its program did.
#[derive(Clone, Copy)]
pub enum EarlyStop {
    CutOff,
    Signal(Signal),
}

fn finish_recording(path: &Path, is_finished: bool, log: &Log) -> bool {
    let result = tape::stop_recording(is_finished);
    if let Err(error) = &result {
        log.error(&format!("{}. The recording ends here, and replays up to here", cannot_write(path, error)));
    }
    result.is_ok()
}

impl Tape {
    /// Call this between turns. `is_killed` says that a debugger wants the program ended.
    pub fn attend(&mut self, kernel: &mut Kernel, log: &Log, is_killed: bool) {
        match self {
            Self::Recording { path, has_failed, .. } if tape::has_recording_failed() => {
                *has_failed = !finish_recording(path, false, log);
            }
            Self::Replay { stop: stop @ None, .. } => {
                let signal = if is_killed { Some(Signal::KILL) } else { ending_signal() };
                let (cause, reason) = match signal {
                    _ if tape::state() == State::Stopped => {
                        (EarlyStop::CutOff, "its recording was cut off there".to_owned())
                    }
                    Some(signal) => (EarlyStop::Signal(signal), format!("it was sent {signal:?}")),
                    None => return,
                };
                *stop = Some(cause);
                kernel.stop_replay();
                let (_, instructions) = tape::replayed_instructions();
                log.warn_once(format!(
                    "the replay ends after {} instructions of the run, since {reason}; \
                     the program is profiled as if it were killed then",
                    with_commas(instructions)
                ));
            }
            _ => {}
        }
    }

    /// The file that has all of this run, once that has ended.
    pub fn whole_recording(&self) -> Option<&Path> {
        match self {
            Self::Recording { path, is_whole, .. } => is_whole.then_some(path),
            Self::Replay { stop: Some(EarlyStop::Signal(_)), .. } => None,
            Self::Replay { path, .. } => (tape::state() != State::Departed).then_some(path),
        }
    }

    /// The lines before the stack at which a replay has departed.
    pub fn explain_departure(&self, log: &Log) {
        let (agreed, now) = tape::replayed_instructions();
        let cause = match self {
            Self::Replay { release, .. } if release != env!("CARGO_PKG_VERSION") => {
                format!("It was recorded by emumassif {release}; replay it with that")
            }
            _ => "That happens if another process stored into a file that the program had mapped shared, or if the program asks for \
                  leak counts that the recorded run did not make. Otherwise it is a bug; please report it"
                .to_owned(),
        };
        log.error(&format!(
            "the replay has departed from its recording between {} and {} instructions of the run, so it writes no more profiles",
            with_commas(agreed),
            with_commas(now)
        ));
        log.always(&cause);
    }

    /// Call this when the run has ended with `outcome`, and its files are written.
    pub fn finish(&mut self, outcome: RunOutcome, records: &Records) -> RunOutcome {
        let log = &records.log;
        match (self, outcome) {
            (Self::Recording { path, has_failed, is_whole }, outcome) => {
                // A debugger's change has ended it already.
                let has_lasted = tape::state() == State::Recording;
                if *has_failed || !finish_recording(path, true, log) {
                    return RunOutcome::Failed;
                }
                *is_whole = has_lasted;
                if records.options.tape.record.is_some() {
                    log.normal(&format!("Recording: {}; --replay runs it again", path.display()));
                }
                outcome
            }
            (Self::Replay { stop: Some(EarlyStop::Signal(signal)), .. }, RunOutcome::Ended(_)) => {
                RunOutcome::Ended(ExitStatus::Killed(SigInfo::new(*signal, SigInfo::KERNEL)))
            }
            // The recording does not know how the program ended, and the replay has done all that it can.
            (
                Self::Replay { stop: Some(EarlyStop::CutOff), .. },
                RunOutcome::Ended(ExitStatus::Killed(info)),
            ) if info.signal() == Signal::KILL => RunOutcome::Ended(ExitStatus::Exited(0)),
            (_, outcome) => outcome,
        }
    }
}
