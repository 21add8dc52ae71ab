//! Warns when `%e` gives two of Cargo's binaries one file, as a package's library and its program do.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::log::Log;
use crate::options::{Options, program_name};

#[derive(Deserialize)]
struct Profiled {
    command: Vec<PathBuf>,
}

/// The file name of the program whose JSON profile is at `path`.
fn profiled_in(path: &Path) -> Option<PathBuf> {
    // Opening a pipe would wait for its writer.
    let file = File::open(Some(path).filter(|path| path.is_file())?).ok()?;
    let profiled: Profiled = serde_json::from_reader(BufReader::new(file)).ok()?;
    profiled.command.first()?.file_name().map(PathBuf::from)
}

pub fn warn_of_namesake(options: &Options, log: &Log) {
    let Some(pattern) = options.json_file.as_ref().filter(|pattern| pattern.names_program()) else { return };
    let program = Path::new(&options.command[0]);
    let path = pattern.expand(&options.run_label(), options.program(), &mut log.names_counted());
    if let Some(other) = profiled_in(&path)
        && program.file_name() != Some(other.as_os_str())
        && program_name(other.as_os_str().as_encoded_bytes()) == program_name(options.program())
        && program.with_file_name(&other).exists()
    {
        log.warn(&format!(
            "the profile of {} is about to be replaced in {}; if that is another test binary and not an \
             older build, give each a name of its own",
            other.display(),
            path.display()
        ));
    }
}
