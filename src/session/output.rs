//! The files that the profiler writes. Its working directory never changes, whatever the guest's does.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::rc::Rc;

use emumassif_syscalls::OwnFiles;

use crate::options::Options;

fn cannot_write(path: &Path, error: &io::Error) -> String {
    let cure =
        if error.kind() == io::ErrorKind::NotFound { "create its directory" } else { "choose another place" };
    format!("cannot write {}: {error}; {cure}", path.display())
}

/// Finds out before the run rather than after it, and changes nothing.
pub fn check_writable(path: &Path) -> Result<(), String> {
    let checked = match fs::metadata(path) {
        // Opening a pipe would wait for its reader, and closing it again would end that reader.
        Ok(existing) if !existing.is_file() && !existing.is_dir() => Ok(()),
        Ok(_) => File::options().write(true).open(path).map(drop),
        Err(_) if path.is_symlink() => Ok(()),
        Err(_) => File::create_new(path).and_then(|_| fs::remove_file(path)),
    };
    checked.map_err(|error| cannot_write(path, &error))
}

pub fn create(path: &Path) -> Result<File, String> {
    File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o644)
        .open(path)
        .map_err(|error| cannot_write(path, &error))
}

pub fn write(path: &Path, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), String> {
    let mut out = BufWriter::new(create(path)?);
    contents(&mut out).and_then(|()| out.flush()).map_err(|error| cannot_write(path, &error))
}

pub fn own_files(options: &Options) -> Vec<OwnFiles> {
    let patterns = [&options.out_file].into_iter().chain(&options.log_file);
    patterns
        .map(|pattern| pattern.directory_and_names())
        .map(|(directory, matches)| OwnFiles { directory, matches: Rc::new(matches) })
        .collect()
}
