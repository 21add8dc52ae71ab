//! Options from outside the command line, in the order in which Valgrind reads them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const LARGEST_FILE: u64 = 1 << 20;

/// Each source's name and its text. A file that cannot be trusted adds to `warnings` instead.
pub(super) fn read(warnings: &mut Vec<String>) -> Result<Vec<(String, String)>, String> {
    let home = std::env::var_os("HOME").map(|home| Path::new(&home).join(".valgrindrc"));
    let is_at_home = home.as_ref().and_then(|home| home.canonicalize().ok())
        == Path::new(".valgrindrc").canonicalize().ok();
    let here = (!is_at_home).then(|| PathBuf::from("./.valgrindrc"));
    let variable = std::env::var_os("VALGRIND_OPTS")
        .map(|text| ("VALGRIND_OPTS".to_owned(), text.to_string_lossy().into_owned()));
    let sources = [file(home, warnings)?, variable, file(here, warnings)?];
    Ok(sources.into_iter().flatten().collect())
}

fn file(path: Option<PathBuf>, warnings: &mut Vec<String>) -> Result<Option<(String, String)>, String> {
    let Some((metadata, path)) = path.and_then(|path| Some((path.metadata().ok()?, path))) else {
        return Ok(None);
    };
    let name = path.display().to_string();
    // Whoever can write it can choose the files that we overwrite.
    if !metadata.is_file()
        || metadata.mode() & 0o002 != 0
        || metadata.uid() != emumassif_syscalls::identity().uid
    {
        warnings.push(format!(
            "{name} was not read: it must be a regular file of yours that others cannot write"
        ));
        return Ok(None);
    }
    if metadata.len() > LARGEST_FILE {
        return Err(format!("{name} is larger than 1 MiB, so it is no list of options; remove it"));
    }
    let text = std::fs::read_to_string(&path)
        .map_err(|error| format!("cannot read {name}: {error}; save it as UTF-8 text"))?;
    Ok(Some((name, text)))
}
