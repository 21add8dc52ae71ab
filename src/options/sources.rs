//! Options from outside the command line, in the order in which Valgrind reads them. `parse` applies these first.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

const LARGEST_FILE: u64 = 1 << 20;
/// The bit of a file's mode that lets anyone write it.
const S_IWOTH: u32 = 0o002;

/// A file or a variable that holds options.
pub(super) struct OptionSource {
    pub name: String,
    pub text: String,
}

/// Reads each source that exists. A file that cannot be trusted adds to `warnings` instead.
pub(super) fn read(warnings: &mut Vec<String>) -> Result<Vec<OptionSource>, String> {
    let mut sources = Vec::new();
    let mut real_home_file = None;
    if let Some(home) = std::env::var_os("HOME") {
        let home_file = Path::new(&home).join(".valgrindrc");
        sources.extend(read_file(&home_file, warnings)?);
        real_home_file = home_file.canonicalize().ok();
    }
    if let Some(text) = std::env::var_os("VALGRIND_OPTS") {
        let text = text.to_string_lossy().into_owned();
        sources.push(OptionSource { name: "VALGRIND_OPTS".to_owned(), text });
    }
    // In the home directory the two files are one, which is read only once.
    let local_file = Path::new("./.valgrindrc");
    if local_file.canonicalize().ok() != real_home_file {
        sources.extend(read_file(local_file, warnings)?);
    }
    Ok(sources)
}

fn read_file(path: &Path, warnings: &mut Vec<String>) -> Result<Option<OptionSource>, String> {
    let Ok(metadata) = path.metadata() else { return Ok(None) };
    let name = path.display().to_string();
    // Whoever can write the file can choose the files that we overwrite.
    let is_ours = metadata.uid() == emumassif_syscalls::identity().uid;
    let others_can_write = metadata.mode() & S_IWOTH != 0;
    if !metadata.is_file() || !is_ours || others_can_write {
        warnings.push(format!(
            "{name} was not read: it must be a regular file of yours that others cannot write"
        ));
        return Ok(None);
    }
    if metadata.len() > LARGEST_FILE {
        return Err(format!("{name} is larger than 1 MiB, so it is no list of options; remove it"));
    }
    let text = std::fs::read_to_string(path)
        .map_err(|error| format!("cannot read {name}: {error}; save it as UTF-8 text"))?;
    Ok(Some(OptionSource { name, text }))
}
