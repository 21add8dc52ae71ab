//! A run's directory, from both sides: the run puts its files, log and report there, and the sweep takes them out.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use crate::session::log::Log;
use crate::session::output::write_file;

const LOG: &str = "log";
const REPORT: &str = "report";

/// These are static because the last resort writes files too.
static DIRECTORY: OnceLock<PathBuf> = OnceLock::new();
static FILES_STAGED: AtomicU64 = AtomicU64::new(0);

/// What a run tells its sweep, beyond its exit status.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct RunReport {
    /// The greatest peak of any of its profiles.
    pub peak_bytes: u64,
    pub has_deadlocked: bool,
    pub has_failed: bool,
}

/// The files that hold the contents of a run's Nth output, and the path that it is meant for.
fn contents_and_name(directory: &Path, number: u64) -> (PathBuf, PathBuf) {
    (directory.join(format!("{number}.contents")), directory.join(format!("{number}.name")))
}

/// From now on, this process's outputs go to `directory`.
pub fn begin(directory: &Path) {
    DIRECTORY.get_or_init(|| directory.to_owned());
}

pub fn is_active() -> bool {
    DIRECTORY.get().is_some()
}

/// Where this run's log goes, if the user has named a place for it.
pub fn log_path() -> Option<PathBuf> {
    Some(DIRECTORY.get()?.join(LOG))
}

/// A new file that stands in for `path`, if this process is one of a sweep's runs.
pub fn stand_in_for(path: &Path) -> Option<io::Result<File>> {
    let (contents, name) = contents_and_name(DIRECTORY.get()?, FILES_STAGED.fetch_add(1, Relaxed));
    Some(fs::write(name, path.as_os_str().as_encoded_bytes()).and_then(|()| File::create(contents)))
}

pub fn write_report(report: RunReport) -> io::Result<()> {
    let Some(directory) = DIRECTORY.get() else { return Ok(()) };
    fs::write(directory.join(REPORT), serde_json::to_vec(&report)?)
}

pub(super) fn read_report(directory: &Path) -> Option<RunReport> {
    serde_json::from_slice(&fs::read(directory.join(REPORT)).ok()?).ok()
}

/// Returns whether every file was written.
pub(super) fn deliver(directory: &Path, log: &Log) -> io::Result<bool> {
    if let Ok(lines) = File::open(directory.join(LOG)) {
        log.append(io::BufReader::new(lines));
    }
    let mut is_whole = true;
    for number in 0.. {
        let (contents, name) = contents_and_name(directory, number);
        if !contents.exists() {
            break;
        }
        let path = PathBuf::from(OsString::from_vec(fs::read(name)?));
        if let Err(message) = write_file(&path, |out| io::copy(&mut File::open(contents)?, out).map(drop)) {
            log.error(&message);
            is_whole = false;
        }
    }
    Ok(is_whole)
}
