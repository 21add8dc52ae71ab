//! Finds an object's separate debug information, in the places that GDB's manual lists.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Elf;
use super::elf::until_nul;

const DEBUG_ROOT: &str = "/usr/lib/debug";

pub struct DebugFile {
    pub elf: Elf,
    pub path: PathBuf,
}

#[allow(unsafe_code)]
fn open(path: PathBuf) -> Option<DebugFile> {
    let file = std::fs::File::open(Some(&path).filter(|path| path.is_file())?).ok()?;
    // SAFETY: only somebody's truncating a debug file during the run could make a read fault.
    Some(DebugFile { elf: Elf::parse(unsafe { memmap2::Mmap::map(&file) }.ok()?)?, path })
}

pub fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn by_build_id(id: &[u8]) -> Option<DebugFile> {
    let hex = hex(id);
    let (directory, name) = hex.split_at_checked(2)?;
    open(format!("{DEBUG_ROOT}/.build-id/{directory}/{name}.debug").into())
        .filter(|file| file.elf.build_id() == Some(id))
}

/// The file that holds what was stripped from the object at `path`.
pub fn separate(object: &Elf, path: &Path) -> Option<DebugFile> {
    object.build_id().and_then(by_build_id).or_else(|| {
        let link = object.section(".gnu_debuglink");
        let (name, checksum) = (OsStr::from_bytes(until_nul(link)), u32::from_le_bytes(*link.last_chunk()?));
        let beside = path.parent()?;
        let places = [
            beside.to_owned(),
            beside.join(".debug"),
            Path::new(DEBUG_ROOT).join(beside.strip_prefix("/").ok()?),
        ];
        places
            .into_iter()
            .filter_map(|place| open(place.join(name)))
            .find(|file| file.elf.checksum() == checksum)
    })
}

/// The file into which `dwz` moved what several objects share.
pub fn supplement(debug: &Elf, path: &Path) -> Option<DebugFile> {
    let link = debug.section(".gnu_debugaltlink");
    let name = until_nul(link);
    let id = link.get(name.len() + 1..)?;
    let named = open(path.canonicalize().ok()?.parent()?.join(OsStr::from_bytes(name)));
    named.filter(|file| file.elf.build_id() == Some(id)).or_else(|| by_build_id(id))
}
