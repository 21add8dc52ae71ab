//! Directories of profiles, one for each program of a test suite. `check` and `diff` pair them by name.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

/// Profiles' paths, by the names of their files.
pub type Listing = BTreeMap<String, PathBuf>;

/// Whether the paths are directories. It is an error if only one of two is.
pub fn are_directories(new: &Path, old: Option<&Path>) -> Result<bool, String> {
    let Some(old) = old.filter(|old| old.is_dir() != new.is_dir()) else { return Ok(new.is_dir()) };
    let (directory, other) = if old.is_dir() { (old, new) } else { (new, old) };
    if let Err(error) = other.metadata() {
        return Err(format!("cannot read {}: {error}; check the path", other.display()));
    }
    Err(format!(
        "{} is a directory and {} is not; give two profiles, or two directories of them",
        directory.display(),
        other.display()
    ))
}

/// A directory's `*.json` files or, if it has none, those with `massif` in their names.
pub fn list(directory: &Path) -> Result<Listing, String> {
    let name = directory.display();
    let mut files =
        files_in(directory).map_err(|error| format!("cannot read {name}: {error}; check the path"))?;
    if files.keys().any(|file| file.ends_with(".json")) {
        files.retain(|file, _| file.ends_with(".json"));
    } else {
        files.retain(|file, _| file.contains("massif"));
    }
    if files.is_empty() {
        return Err(format!("{name} has no profile; write them with --json-out-file={name}/%e.json"));
    }
    Ok(files)
}

/// Hidden files are left out: a profile that is being written is one.
fn files_in(directory: &Path) -> io::Result<Listing> {
    let mut files = Listing::new();
    for entry in directory.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') && !entry.path().is_dir() {
            files.insert(name, entry.path());
        }
    }
    Ok(files)
}

/// Lists both directories, old and then new. With no name in common, nothing would be compared.
pub fn list_both(old: &Path, new: &Path) -> Result<(Listing, Listing), String> {
    let old_files = list(old)?;
    let new_files = list(new)?;
    if !new_files.keys().any(|name| old_files.contains_key(name)) {
        return Err(format!(
            "no profile in {} has the name of one in {}; name them with %e rather than %p",
            new.display(),
            old.display()
        ));
    }
    Ok((old_files, new_files))
}

/// The names that `having` has and `lacking` does not.
pub fn missing_from<'a>(lacking: &'a Listing, having: &'a Listing) -> impl Iterator<Item = &'a String> {
    having.keys().filter(|name| !lacking.contains_key(*name))
}
