//! The directory of `--tests`, which holds the profiles of one run and nothing from another.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::files::output::write_file;

const LONGEST_STEM: usize = 150;

#[derive(Deserialize)]
struct OfSuite {
    #[serde(rename = "suite")]
    _suite: String,
    #[serde(rename = "format_version")]
    _format_version: u64,
}

fn json_files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = directory.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
    Ok(files)
}

/// The profiles that an earlier run has left. Any other JSON file is the user's, and `check` would take it for a profile.
pub fn list_old(directory: &Path) -> Result<Vec<PathBuf>, String> {
    let files = fs::create_dir_all(directory).and_then(|()| json_files(directory)).map_err(|error| {
        format!(
            "cannot use {} for the tests' profiles: {error}; name a directory that you can write",
            directory.display()
        )
    })?;
    let is_ours = |path: &Path| {
        path.is_file()
            && File::open(path)
                .is_ok_and(|file| serde_json::from_reader::<_, OfSuite>(BufReader::new(file)).is_ok())
    };
    match files.iter().find(|path| !is_ours(path)) {
        Some(other) => {
            Err(format!("{} is not from --tests; move it, or name an empty directory", other.display()))
        }
        None => Ok(files),
    }
}

pub fn remove(files: &[PathBuf]) -> io::Result<()> {
    files.iter().try_for_each(fs::remove_file)
}

/// Takes a name that no other run has, for a profile of this title.
pub fn reserve(staging: &Path, title: &str) -> io::Result<PathBuf> {
    let plain = title
        .chars()
        .map(|letter| if letter.is_ascii_alphanumeric() || letter == '_' { letter } else { '-' });
    let stem = String::from_iter(plain.take(LONGEST_STEM));
    let mut path = staging.join(format!("{stem}.json"));
    for number in 2.. {
        match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                path.set_file_name(format!("{stem}.{number}.json"))
            }
            created => return created.map(|_| path),
        }
    }
    unreachable!("some number is free")
}

/// Returns how many profiles there are.
pub fn publish(staging: &Path, directory: &Path) -> io::Result<usize> {
    let files = json_files(staging)?;
    for file in &files {
        // A run that never began has said why, and its test is missing like any that did not run.
        if file.metadata()?.len() > 0 {
            let copy = directory.join(file.file_name().unwrap_or_default());
            write_file(&copy, |out| io::copy(&mut File::open(file)?, out).map(drop))
                .map_err(io::Error::other)?;
        }
    }
    Ok(json_files(directory)?.len())
}
