//! The profiler's temporary files and directories.
//!
//! A run that is killed cannot remove its own. So each run holds a lock on them, which the host releases however
//! the run ends, and a later run removes those that nobody has locked.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// The start of the name under which a file is written, before it takes its own.
pub const FILE_PREFIX: &str = ".emumassif-";
pub const DIRECTORY_PREFIX: &str = "emumassif-hermetic.";
/// So many random letters and digits follow the prefix.
const RANDOM_LETTERS: usize = 6;
const OWNER_ONLY: u32 = 0o700;

fn builder(prefix: &'static str) -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(prefix).rand_bytes(RANDOM_LETTERS);
    builder
}

/// Locks something that we have just made. Returns false if another run took it for abandoned first.
fn claim(new: &File) -> io::Result<bool> {
    // Where the file system has no locks, no run can take anything for abandoned either.
    let _ = new.lock();
    Ok(new.metadata()?.nlink() > 0)
}

pub fn new_file(directory: &Path, mode: u32) -> io::Result<NamedTempFile> {
    loop {
        let create = |name: &Path| File::options().write(true).create_new(true).mode(mode).open(name);
        let file = builder(FILE_PREFIX).make_in(directory, create)?;
        if claim(file.as_file())? {
            return Ok(file);
        }
    }
}

/// Removes the half-written files that killed runs have left in a directory.
pub fn remove_abandoned_files(directory: &Path) {
    for_each_abandoned(directory, FILE_PREFIX, |path| _ = fs::remove_file(path));
}

fn for_each_abandoned(directory: &Path, prefix: &str, remove: impl Fn(&Path)) {
    let Ok(entries) = directory.read_dir() else { return };
    for entry in entries.flatten() {
        let name = entry.file_name();
        let Some(letters) = name.as_encoded_bytes().strip_prefix(prefix.as_bytes()) else { continue };
        let has_our_name = letters.len() == RANDOM_LETTERS && letters.iter().all(u8::is_ascii_alphanumeric);
        // Nothing of another user's is touched, and opening a pipe or following a link could do harm.
        let is_ours = |found: fs::Metadata| {
            found.uid() == emumassif_syscalls::identity().uid && (found.is_file() || found.is_dir())
        };
        if has_our_name
            && entry.metadata().is_ok_and(is_ours)
            && let Ok(lock) = File::open(entry.path())
            && lock.try_lock().is_ok()
        {
            remove(&entry.path());
        }
    }
}

/// A hermetic run's `HOME` and `TMPDIR`, or the place for a sweep's runs. It is removed when this is dropped.
pub struct PrivateDirectory {
    /// The guest's directory lies within this one, so that the guest is free to lock its own.
    outer: PathBuf,
    _lock: File,
}

impl PrivateDirectory {
    pub fn new_in(parent: &Path) -> io::Result<Self> {
        for_each_abandoned(parent, DIRECTORY_PREFIX, remove_tree);
        loop {
            // It may hold the environment, with its secrets.
            let owner_only = Permissions::from_mode(OWNER_ONLY);
            let outer = builder(DIRECTORY_PREFIX).permissions(owner_only).tempdir_in(parent)?.keep();
            match File::open(&outer) {
                Ok(lock) if claim(&lock)? => {
                    let directory = Self { outer, _lock: lock };
                    fs::create_dir(directory.path())?;
                    return Ok(directory);
                }
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
    }

    pub fn path(&self) -> PathBuf {
        self.outer.join("tmp")
    }
}

impl Drop for PrivateDirectory {
    fn drop(&mut self) {
        remove_tree(&self.outer);
    }
}

pub fn remove_tree(directory: &Path) {
    if fs::remove_dir_all(directory).is_err() {
        // Go's module cache, for one, has directories that even their owner cannot change.
        make_writable(directory);
        let _ = fs::remove_dir_all(directory);
    }
}

fn make_writable(directory: &Path) {
    let _ = fs::set_permissions(directory, Permissions::from_mode(OWNER_ONLY));
    let Ok(entries) = directory.read_dir() else { return };
    for entry in entries.flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            make_writable(&entry.path());
        }
    }
}
