//! A run's directory, from both sides: the run puts its files, log and report there, and the sweep takes them out.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::files::output::write_file;
use crate::files::staged;
use crate::profile::json::JsonProfile;
use crate::session::log::Log;
use crate::session::witness::{Evidence, Length};

const LOG: &str = "log";
const REPORT: &str = "report";
const BOUND: &str = "bound";
const EVIDENCE: &str = "evidence";

/// What a run tells its sweep, beyond its exit status.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct RunReport {
    /// The greatest peak of any of its profiles.
    pub peak_bytes: u64,
    pub has_deadlocked: bool,
    pub has_failed: bool,
}

/// Where this run's log goes, if the user has named a place for it.
pub fn log_path() -> Option<PathBuf> {
    Some(staged::directory()?.join(LOG))
}

fn write(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let mut text = serde_json::to_vec(value)?;
    text.push(b'\n');
    fs::write(path, text)
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

pub fn write_report(report: RunReport, evidence: Option<Evidence>) -> io::Result<()> {
    let Some(directory) = staged::directory() else { return Ok(()) };
    if let Some(evidence) = evidence {
        write(&directory.join(EVIDENCE), &evidence)?;
    }
    write(&directory.join(REPORT), &report)
}

pub(super) fn read_report(directory: &Path) -> Option<RunReport> {
    read(&directory.join(REPORT))
}

pub(super) fn read_evidence(directory: &Path) -> Option<Evidence> {
    read(&directory.join(EVIDENCE))
}

pub(super) fn write_bound(directory: &Path, bound: Length) -> io::Result<()> {
    write(&directory.join(BOUND), &bound)
}

/// How long this run may go on, if its sweep has said so.
pub fn read_bound() -> Option<Length> {
    read(&staged::directory()?.join(BOUND))
}

/// Changes each JSON profile among a run's files.
pub(super) fn change_json(directory: &Path, change: impl Fn(&mut JsonProfile)) -> io::Result<()> {
    for (contents, _) in staged::list(directory)? {
        if let Some(mut json) = read(&contents) {
            change(&mut json);
            write(&contents, &json)?;
        }
    }
    Ok(())
}

/// Returns whether every file was written.
pub(super) fn deliver(directory: &Path, log: &Log) -> io::Result<bool> {
    if let Ok(lines) = File::open(directory.join(LOG)) {
        log.append(io::BufReader::new(lines))?;
    }
    let mut is_whole = true;
    for (contents, path) in staged::list(directory)? {
        if let Err(message) = write_file(&path, |out| io::copy(&mut File::open(contents)?, out).map(drop)) {
            log.error(&message);
            is_whole = false;
        }
    }
    Ok(is_whole)
}
