//! What `check` and `diff` are given: a profile, a directory of programs' profiles, which they pair by name, or a
//! run of `--tests`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::input;
use super::model::StoredProfile;
use super::test_run::TestRun;

/// Profiles' paths, by the names of their files.
pub type Listing = BTreeMap<String, PathBuf>;

pub enum Input {
    Profile(Box<StoredProfile>),
    Programs(Listing),
    Tests(Box<TestRun>),
}

/// Two inputs of one kind, the old one first.
pub enum Inputs {
    Profiles(Box<StoredProfile>, Box<StoredProfile>),
    Programs(Listing, Listing),
    Tests(Box<TestRun>, Box<TestRun>),
}

impl Input {
    pub fn open(path: &Path) -> Result<Self, String> {
        let mut tests = Box::new(TestRun::new(path.display().to_string()));
        if !path.is_dir() {
            let profile = input::read(path)?;
            if profile.suite().is_none() {
                return Ok(Self::Profile(Box::new(profile)));
            }
            tests.add(path.to_owned(), Ok(profile))?;
            return Ok(Self::Tests(tests));
        }
        let files = list(path)?;
        // The first profile decides, and one of the other kind is an error when its turn comes.
        let first = files.values().find_map(|file| input::read(file).ok());
        if first.is_none_or(|profile| profile.suite().is_none()) {
            return Ok(Self::Programs(files));
        }
        for file in files.into_values() {
            let profile = input::read(&file);
            tests.add(file, profile)?;
        }
        Ok(Self::Tests(tests))
    }
}

impl Inputs {
    pub fn open(old_path: &Path, new_path: &Path) -> Result<Self, String> {
        let [old_name, new_name] = [old_path, new_path].map(|path| path.display().to_string());
        let only_one_directory = |directory: &str, other: &str| {
            format!(
                "{directory} is a directory and {other} is not; give two profiles, or two directories of them"
            )
        };
        match (Input::open(old_path)?, Input::open(new_path)?) {
            (Input::Profile(old), Input::Profile(new)) => Ok(Self::Profiles(old, new)),
            (Input::Tests(old), Input::Tests(new)) => Ok(Self::Tests(old, new)),
            (Input::Programs(old), Input::Programs(new)) if new.keys().any(|name| old.contains_key(name)) => {
                Ok(Self::Programs(old, new))
            }
            (Input::Programs(_), Input::Programs(_)) => Err(format!(
                "no profile in {new_name} has the name of one in {old_name}; name them with %e rather than %p"
            )),
            (Input::Tests(_), _) => Err(mixed_kinds(&old_name, &new_name)),
            (_, Input::Tests(_)) => Err(mixed_kinds(&new_name, &old_name)),
            (Input::Programs(_), _) => Err(only_one_directory(&old_name, &new_name)),
            (_, Input::Programs(_)) => Err(only_one_directory(&new_name, &old_name)),
        }
    }
}

pub fn mixed_kinds(of_tests: &str, ordinary: &str) -> String {
    format!(
        "{of_tests} is from --tests and {ordinary} is not; make both in the same way, and keep the two kinds in \
         separate directories"
    )
}

/// Reads one of the files of [`Input::Programs`].
pub fn read_program(path: &Path) -> Result<StoredProfile, String> {
    let profile = input::read(path)?;
    match profile.suite() {
        Some(_) => Err(mixed_kinds(&profile.name, "another profile in its directory")),
        None => Ok(profile),
    }
}

/// The warning for the system libraries at these paths, if there are any.
pub fn differing_libraries<'a>(paths: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let paths = Vec::from_iter(paths);
    (!paths.is_empty())
        .then(|| format!("these system libraries differ from the baseline's: {}", paths.join(", ")))
}

/// A directory's `*.json` files or, if it has none, those with `massif` in their names.
fn list(directory: &Path) -> Result<Listing, String> {
    let name = directory.display();
    let mut files =
        files_in(directory).map_err(|error| format!("cannot read {name}: {error}; check the path"))?;
    if files.keys().any(|file| file.ends_with(".json")) {
        files.retain(|file, _| file.ends_with(".json"));
    } else {
        files.retain(|file, _| file.contains("massif"));
    }
    if files.is_empty() {
        return Err(format!(
            "{name} has no profile; write them with --tests={name} or --json-out-file={name}/%e.json"
        ));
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

/// The names that `having` has and `lacking` does not.
pub fn missing_from<'a>(lacking: &'a Listing, having: &'a Listing) -> impl Iterator<Item = &'a String> {
    having.keys().filter(|name| !lacking.contains_key(*name))
}
