//! A run's directory, from both sides: the run puts its files, log and report there, and the sweep takes them out.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files::output::write_file;
use crate::files::staged;
use crate::session::log::Log;

const LOG: &str = "log";
const REPORT: &str = "report";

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

pub fn write_report(report: RunReport) -> io::Result<()> {
    let Some(directory) = staged::directory() else { return Ok(()) };
    fs::write(directory.join(REPORT), serde_json::to_vec(&report)?)
}

pub(super) fn read_report(directory: &Path) -> Option<RunReport> {
    serde_json::from_slice(&fs::read(directory.join(REPORT)).ok()?).ok()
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
