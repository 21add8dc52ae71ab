//! One of a sweep's runs keeps its files in a directory of its own, until the sweep knows which run it wants.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// These are static because the last resort writes files too.
static DIRECTORY: OnceLock<PathBuf> = OnceLock::new();
static FILES_STAGED: AtomicU64 = AtomicU64::new(0);

/// The files that hold the contents of a run's Nth output, and the path that it is meant for.
fn contents_and_name(directory: &Path, number: u64) -> (PathBuf, PathBuf) {
    (directory.join(format!("{number}.contents")), directory.join(format!("{number}.name")))
}

/// From now on, this process's outputs go to `directory`.
pub fn begin(directory: &Path) {
    DIRECTORY.get_or_init(|| directory.to_owned());
}

/// Only one of a sweep's runs has one.
pub fn directory() -> Option<&'static Path> {
    DIRECTORY.get().map(PathBuf::as_path)
}

pub fn is_active() -> bool {
    directory().is_some()
}

/// A new file that stands in for `path`, if this process is one of a sweep's runs.
pub(super) fn stand_in_for(path: &Path) -> Option<io::Result<File>> {
    let (contents, name) = contents_and_name(directory()?, FILES_STAGED.fetch_add(1, Relaxed));
    Some(fs::write(name, path.as_os_str().as_encoded_bytes()).and_then(|()| File::create(contents)))
}

/// Each file that a run has left in its directory, and the path that it is meant for.
pub fn list(directory: &Path) -> io::Result<Vec<(PathBuf, PathBuf)>> {
    let files = (0..)
        .map(|number| contents_and_name(directory, number))
        .take_while(|(contents, _)| contents.exists());
    files.map(|(contents, name)| Ok((contents, OsString::from_vec(fs::read(name)?).into()))).collect()
}
