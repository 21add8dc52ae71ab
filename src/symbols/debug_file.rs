//! Finds separate debug information for an `Object`, in the places that GDB's manual lists.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use emumassif_syscalls::Sysroot;

use super::ElfFile;
use super::elf::until_nul;

const DEBUG_ROOT: &str = "/usr/lib/debug";

pub struct DebugFile {
    pub elf: ElfFile,
    pub path: PathBuf,
}

#[allow(unsafe_code)]
fn open(path: PathBuf) -> Option<DebugFile> {
    // Opening a FIFO would wait for a writer.
    if !path.is_file() {
        return None;
    }
    let file = std::fs::File::open(&path).ok()?;
    // SAFETY: only somebody's truncating a debug file during the run could make a read fault.
    let bytes = unsafe { memmap2::Mmap::map(&file) }.ok()?;
    Some(DebugFile { elf: ElfFile::parse(bytes)?, path })
}

pub fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub struct DebugPlaces {
    pub sysroot: Option<Sysroot>,
    /// Host directories, searched before the system's and laid out like it, or flat.
    pub directories: Vec<PathBuf>,
}

impl DebugPlaces {
    /// The host's path to a file of the guest's system.
    fn in_system(&self, path: PathBuf) -> Option<PathBuf> {
        match &self.sysroot {
            Some(sysroot) if sysroot.owns(&path) => sysroot.resolve(&path),
            _ => Some(path),
        }
    }

    /// The host's paths to a relative path below each root.
    fn below_roots(&self, path: &Path) -> Vec<PathBuf> {
        let mut paths: Vec<PathBuf> = self.directories.iter().map(|directory| directory.join(path)).collect();
        paths.extend(self.in_system(Path::new(DEBUG_ROOT).join(path)));
        paths
    }

    fn by_build_id(&self, id: &[u8]) -> Option<DebugFile> {
        let hex = hex(id);
        let (directory, name) = hex.split_at_checked(2)?;
        let candidates = self.below_roots(format!(".build-id/{directory}/{name}.debug").as_ref());
        first_with_id(candidates, id)
    }

    /// Follows `.gnu_debuglink`, which holds a file's name and ends with that file's checksum.
    fn by_debug_link(&self, object: &ElfFile, path: &Path) -> Option<DebugFile> {
        let link = object.section(".gnu_debuglink");
        let checksum = u32::from_le_bytes(*link.last_chunk()?);
        let name = Path::new(OsStr::from_bytes(until_nul(link)));
        let beside = path.parent()?;
        let installed = self.sysroot.as_ref().and_then(|sysroot| sysroot.guest_path(beside));
        let mirrored = installed.as_deref().unwrap_or(beside).strip_prefix("/").ok()?.join(name);

        let mut candidates = vec![beside.join(name), beside.join(".debug").join(name)];
        candidates.extend(self.below_roots(&mirrored));
        candidates.extend(self.below_roots(name));
        candidates.into_iter().filter_map(open).find(|file| file.elf.checksum() == checksum)
    }

    /// The file that holds what was stripped from the object at the host's `path`.
    pub(super) fn separate(&self, object: &ElfFile, path: &Path) -> Option<DebugFile> {
        let by_build_id = object.build_id().and_then(|id| self.by_build_id(id));
        by_build_id.or_else(|| self.by_debug_link(object, path))
    }

    /// The file into which `dwz` moved what several objects share.
    pub(super) fn supplement(&self, debug: &ElfFile, path: &Path) -> Option<DebugFile> {
        // The section holds the file's name and then its build id.
        let link = debug.section(".gnu_debugaltlink");
        let name = until_nul(link);
        let id = link.get(name.len() + 1..)?;
        let name = Path::new(OsStr::from_bytes(name));

        let mut candidates = Vec::new();
        if name.is_absolute() {
            candidates.extend(self.in_system(name.to_owned()));
        } else {
            candidates.push(path.canonicalize().ok()?.parent()?.join(name));
        }
        if let Ok(below_root) = name.strip_prefix(DEBUG_ROOT) {
            candidates.extend(self.below_roots(below_root));
        }
        first_with_id(candidates, id).or_else(|| self.by_build_id(id))
    }
}

fn first_with_id(candidates: Vec<PathBuf>, id: &[u8]) -> Option<DebugFile> {
    candidates.into_iter().filter_map(open).find(|file| file.elf.build_id() == Some(id))
}
