//! Finds an object's separate debug information, in the places that GDB's manual lists.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use emumassif_syscalls::Sysroot;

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

    /// The files at a relative path below each root.
    fn below_roots(&self, path: PathBuf) -> impl Iterator<Item = DebugFile> {
        let system = self.in_system(Path::new(DEBUG_ROOT).join(&path));
        self.directories.iter().map(move |directory| directory.join(&path)).chain(system).filter_map(open)
    }

    fn by_build_id(&self, id: &[u8]) -> Option<DebugFile> {
        let hex = hex(id);
        let (directory, name) = hex.split_at_checked(2)?;
        self.below_roots(format!(".build-id/{directory}/{name}.debug").into())
            .find(|file| file.elf.build_id() == Some(id))
    }

    /// The file that holds what was stripped from the object at the host's `path`.
    pub(super) fn separate(&self, object: &Elf, path: &Path) -> Option<DebugFile> {
        object.build_id().and_then(|id| self.by_build_id(id)).or_else(|| {
            let link = object.section(".gnu_debuglink");
            let (name, checksum) =
                (OsStr::from_bytes(until_nul(link)), u32::from_le_bytes(*link.last_chunk()?));
            let beside = path.parent()?;
            let installed = self.sysroot.as_ref().and_then(|sysroot| sysroot.guest_path(beside));
            let mirrored = installed.as_deref().unwrap_or(beside).strip_prefix("/").ok()?.join(name);
            [beside.join(name), beside.join(".debug").join(name)]
                .into_iter()
                .filter_map(open)
                .chain([mirrored, name.into()].into_iter().flat_map(|path| self.below_roots(path)))
                .find(|file| file.elf.checksum() == checksum)
        })
    }

    /// The file into which `dwz` moved what several objects share.
    pub(super) fn supplement(&self, debug: &Elf, path: &Path) -> Option<DebugFile> {
        let link = debug.section(".gnu_debugaltlink");
        let name = until_nul(link);
        let (id, name) = (link.get(name.len() + 1..)?, Path::new(OsStr::from_bytes(name)));
        let named = match name.is_absolute() {
            true => self.in_system(name.to_owned()),
            false => Some(path.canonicalize().ok()?.parent()?.join(name)),
        };
        let moved =
            name.strip_prefix(DEBUG_ROOT).ok().into_iter().flat_map(|rest| self.below_roots(rest.into()));
        let found =
            named.and_then(open).into_iter().chain(moved).find(|file| file.elf.build_id() == Some(id));
        found.or_else(|| self.by_build_id(id))
    }
}
