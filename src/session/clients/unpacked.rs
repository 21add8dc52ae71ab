//! A replay's executables and libraries as files, for gdb. The host's may have gone, or be of another build.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use emumassif_syscalls::{Pid, tape};

use super::Attendant;
use crate::files::leftovers::PrivateDirectory;
use crate::symbols::Object;

/// gdb looks here, by its last name, for a library whose path has links or is relative.
pub const LIBRARIES: &str = "libraries";

pub struct Unpacked {
    directory: PrivateDirectory,
    written: BTreeSet<*const Object>,
}

/// Only plain names count, so that nothing leads out of the root.
fn below(root: &Path, path: &Path) -> PathBuf {
    root.components().chain(path.components().filter(|part| matches!(part, Component::Normal(_)))).collect()
}

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    // An earlier build at this path keeps its other names.
    let _ = fs::remove_file(path);
    fs::write(path, bytes)
}

impl Unpacked {
    fn add(&mut self, object: &'static Object) -> io::Result<()> {
        let Some(elf) = object.elf().filter(|_| self.written.insert(object)) else { return Ok(()) };
        let root = self.directory.path();
        let path = below(&root, object.path());
        write(&path, elf.bytes())?;
        fs::create_dir_all(root.join(LIBRARIES))?;
        for name in [object.path().file_name(), elf.soname().map(OsStr::from_bytes)].into_iter().flatten() {
            // The two names may be one, and of two libraries with one name the first stays.
            let _ = fs::hard_link(&path, below(&root.join(LIBRARIES), name.as_ref()));
        }
        if let (Some((debug, _)), Some(id)) = (object.file_with(".debug_info"), &object.build_id)
            && !std::ptr::eq(debug, elf)
        {
            let (first, rest) = id.split_at(2);
            write(&root.join(format!("usr/lib/debug/.build-id/{first}/{rest}.debug")), debug.bytes())?;
        }
        Ok(())
    }
}

impl Attendant<'_> {
    /// In a replay, writes out what a process has mapped so far, and returns the root that it lies below.
    pub(super) fn unpack_files_of(&mut self, process: Pid) -> Option<PathBuf> {
        if !tape::is_replaying() {
            return None;
        }
        let unpacked = self.try_to_unpack(process);
        let warn = |error: &io::Error| {
            self.records.log.warn_once_of_host(format!(
                "cannot give gdb the recorded programs: {error}; make room in TMPDIR"
            ))
        };
        unpacked.inspect_err(warn).ok()
    }

    fn try_to_unpack(&mut self, process: Pid) -> io::Result<PathBuf> {
        let unpacked = match &mut self.clients.unpacked {
            Some(unpacked) => unpacked,
            none => none.insert(Unpacked {
                directory: PrivateDirectory::new_in(&std::env::temp_dir())?,
                written: BTreeSet::new(),
            }),
        };
        if let Some(id) = self.kernel.space_of(process) {
            self.records.space(id).modules.iter().try_for_each(|module| unpacked.add(module.object))?;
        }
        Ok(unpacked.directory.path())
    }

    /// Where gdb finds a process's executable.
    pub(super) fn executable_of(&mut self, process: Pid) -> Option<PathBuf> {
        match self.unpack_files_of(process) {
            Some(root) => Some(below(&root, self.kernel.guest_executable_of(process)?)),
            None => self.kernel.executable_of(process),
        }
    }
}
