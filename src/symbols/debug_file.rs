//! Finds the files that hold an `Object`'s debug information.
//!
//! It looks in the places that GDB's manual lists, then at every file in each `--debug-dir`, and last asks
//! debuginfod. A file is used only if it belongs to the very same build.

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use emumassif_syscalls::container::Container;
use emumassif_syscalls::{Sysroot, tape};

use super::elf::{self, until_nul};
use super::{ElfFile, debuginfod};

const DEBUG_ROOT: &str = "/usr/lib/debug";

pub struct DebugFile {
    pub elf: ElfFile,
    pub path: PathBuf,
}

#[allow(unsafe_code)]
fn map(path: &Path) -> Option<memmap2::Mmap> {
    // Opening a FIFO would wait for a writer.
    if !path.is_file() {
        return None;
    }
    let file = std::fs::File::open(path).ok()?;
    // SAFETY: only somebody's truncating a debug file during the run could make a read fault.
    unsafe { memmap2::Mmap::map(&file) }.ok()
}

pub(super) fn open(path: PathBuf) -> Option<DebugFile> {
    Some(DebugFile { elf: ElfFile::parse(map(&path)?)?, path })
}

/// A recording keeps the file that `find` gives, under this name, so that a replay has it on any machine.
pub(super) fn recorded(
    name: impl serde::Serialize,
    find: impl FnOnce() -> Option<DebugFile>,
) -> Option<DebugFile> {
    if let Some((path, bytes)) = tape::attachment(&name) {
        return Some(DebugFile { elf: ElfFile::parse(bytes)?, path });
    }
    find().inspect(|file| tape::attach(&name, &file.path, file.elf.bytes()))
}

pub fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

#[derive(Default)]
pub struct DebugPlaces {
    pub sysroot: Option<Sysroot>,
    pub container: Option<Rc<Container>>,
    /// Host directories, which are searched before the system's.
    pub directories: Vec<PathBuf>,
}

impl DebugPlaces {
    /// The host's path to a file of the guest's system.
    fn in_system(&self, path: PathBuf) -> Option<PathBuf> {
        match (&self.container, &self.sysroot) {
            (Some(container), _) => container.resolve(&path),
            (None, Some(sysroot)) if sysroot.owns(&path) => sysroot.resolve(&path),
            _ => Some(path),
        }
    }

    /// Readies a host path that was made from an object's. An image's files are there only once they are asked for.
    fn near_object(&self, path: PathBuf) -> PathBuf {
        let in_image =
            self.container.as_ref().and_then(|container| container.resolve(&container.guest_path(&path)?));
        in_image.unwrap_or(path)
    }

    /// The host's paths to a relative path below each root.
    fn below_roots(&self, path: &Path) -> Vec<PathBuf> {
        let mut paths: Vec<PathBuf> = self.directories.iter().map(|directory| directory.join(path)).collect();
        paths.extend(self.in_system(Path::new(DEBUG_ROOT).join(path)));
        paths
    }

    fn for_build_id(&self, id: &[u8]) -> Vec<PathBuf> {
        let Some((first, rest)) = id.split_at_checked(1) else { return Vec::new() };
        self.below_roots(format!(".build-id/{}/{}.debug", hex(first), hex(rest)).as_ref())
    }

    /// Where the file may be that the object at the host's `path` names in its `.gnu_debuglink`.
    fn for_debug_link(&self, name: &Path, path: &Path) -> Vec<PathBuf> {
        let Some(beside) = path.parent() else { return Vec::new() };
        let mut paths = Vec::from(
            [beside.join(name), beside.join(".debug").join(name)].map(|path| self.near_object(path)),
        );
        let in_sysroot = self.sysroot.as_ref().and_then(|sysroot| sysroot.guest_path(beside));
        let installed = in_sysroot.or_else(|| self.container.as_ref()?.guest_path(beside));
        if let Ok(mirrored) = installed.as_deref().unwrap_or(beside).strip_prefix("/") {
            paths.extend(self.below_roots(&mirrored.join(name)));
        }
        paths.extend(self.below_roots(name));
        paths
    }

    /// Where the supplement may be that the file at the host's `path` names.
    fn for_supplement(&self, name: &Path, path: &Path) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        if name.is_absolute() {
            paths.extend(self.in_system(name.to_owned()));
        } else if let Ok(real) = path.canonicalize() {
            paths.extend(real.parent().map(|beside| self.near_object(beside.join(name))));
        }
        if let Ok(below_root) = name.strip_prefix(DEBUG_ROOT) {
            paths.extend(self.below_roots(below_root));
        }
        paths
    }
}

/// `.gnu_debuglink`, which names the file that an object's debug information was moved to.
struct DebugLink {
    name: &'static Path,
    checksum: u32,
}

impl DebugLink {
    fn of(object: &ElfFile) -> Option<Self> {
        let section = object.section(".gnu_debuglink");
        Some(Self { checksum: u32::from_le_bytes(*section.last_chunk()?), name: as_path(until_nul(section)) })
    }
}

/// The name and the identity of the file into which `dwz` moved what several objects share.
struct SupplementLink {
    name: &'static Path,
    id: &'static [u8],
}

impl SupplementLink {
    /// Reads `.gnu_debugaltlink`, which holds a name and a build id.
    fn gnu(elf: &ElfFile) -> Option<Self> {
        let section = elf.section(".gnu_debugaltlink");
        let name = until_nul(section);
        Some(Self { name: as_path(name), id: section.get(name.len() + 1..)? })
    }

    /// Reads DWARF 5's `.debug_sup`, in which a supplement also states its own identity.
    fn standard(elf: &ElfFile) -> Option<Self> {
        const VERSION_AND_FLAG: usize = 3;
        let section = elf.section(".debug_sup").get(VERSION_AND_FLAG..)?;
        let name = until_nul(section);
        let mut rest = gimli::EndianSlice::new(section.get(name.len() + 1..)?, gimli::LittleEndian);
        let length = gimli::leb128::read::unsigned(&mut rest).ok()?;
        Some(Self { name: as_path(name), id: rest.slice().get(..length as usize)? })
    }

    fn leads_to(&self, elf: &ElfFile) -> bool {
        let stated = Self::standard(elf).filter(|own| own.name.as_os_str().is_empty());
        elf.build_id() == Some(self.id) || stated.is_some_and(|own| own.id == self.id)
    }
}

/// A file somewhere below a `--debug-dir`.
struct ListedFile {
    path: PathBuf,
    /// This is read when a file is first wanted by its id.
    build_id: OnceCell<Option<Vec<u8>>>,
}

impl ListedFile {
    fn build_id(&self) -> Option<&[u8]> {
        self.build_id.get_or_init(|| elf::build_id_of(&map(&self.path)?).map(Vec::from)).as_deref()
    }
}

/// Lists a tree in a fixed order. Links to directories are not followed, since they may form a circle.
fn list_files(directory: &Path, files: &mut Vec<ListedFile>) {
    let Ok(entries) = std::fs::read_dir(directory) else { return };
    let mut entries: Vec<_> = entries.flatten().collect();
    entries.sort_by_key(std::fs::DirEntry::file_name);
    for entry in entries {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            list_files(&entry.path(), files);
        } else {
            files.push(ListedFile { path: entry.path(), build_id: OnceCell::new() });
        }
    }
}

/// The search that all objects share, and what it has to tell the user.
pub(super) struct DebugSearch {
    places: DebugPlaces,
    listing: OnceCell<Vec<ListedFile>>,
    pub asks_debuginfod: Cell<bool>,
    warnings: RefCell<Vec<String>>,
}

impl DebugSearch {
    pub fn new(places: DebugPlaces) -> Self {
        Self {
            places,
            listing: OnceCell::new(),
            asks_debuginfod: Cell::new(false),
            warnings: RefCell::default(),
        }
    }

    /// The host's path to a file that the compiler has named.
    pub fn as_compiled(&self, path: &Path) -> Option<PathBuf> {
        self.places.container.as_ref().map_or(Some(path.to_owned()), |container| container.resolve(path))
    }

    pub fn near_object(&self, path: PathBuf) -> PathBuf {
        self.places.near_object(path)
    }

    pub fn warn(&self, warning: String) {
        self.warnings.borrow_mut().push(warning);
    }

    pub fn take_warnings(&self) -> Vec<String> {
        self.warnings.take()
    }

    fn listing(&self) -> &[ListedFile] {
        self.listing.get_or_init(|| {
            let mut files = Vec::new();
            for directory in &self.places.directories {
                list_files(directory, &mut files);
            }
            files
        })
    }

    fn listed_with_id(&self, id: &[u8]) -> impl Iterator<Item = DebugFile> {
        let listed = self.listing().iter().filter(move |file| file.build_id() == Some(id));
        listed.filter_map(|file| open(file.path.clone()))
    }

    /// The files below a `--debug-dir` that have the same last component as `name`.
    pub fn listed_with_name(&self, name: &Path) -> impl Iterator<Item = PathBuf> {
        let listed = self.listing().iter().filter(move |file| file.path.file_name() == name.file_name());
        listed.map(|file| file.path.clone())
    }

    fn fetch(&self, id: &[u8]) -> Option<DebugFile> {
        if !self.asks_debuginfod.get() {
            return None;
        }
        match debuginfod::fetch(&hex(id)) {
            Ok(path) => open(path?),
            Err(warning) => {
                // Each further object would wait for the same timeout.
                self.asks_debuginfod.set(false);
                self.warn(warning);
                None
            }
        }
    }

    /// The file that holds what was stripped from the object at the host's `path`.
    pub fn separate(&self, object: &ElfFile, path: &Path) -> Option<DebugFile> {
        recorded(("debug file", path.as_os_str(), object.build_id()), || self.find_separate(object, path))
    }

    fn find_separate(&self, object: &ElfFile, path: &Path) -> Option<DebugFile> {
        let id = object.build_id();
        let link = DebugLink::of(object);
        let is_of_this_build = |file: &DebugFile| {
            (id.is_some() && file.elf.build_id() == id)
                || link.as_ref().is_some_and(|link| link.checksum == file.elf.checksum())
        };

        let mut usual_paths = id.map(|id| self.places.for_build_id(id)).unwrap_or_default();
        if let Some(link) = &link {
            usual_paths.extend(self.places.for_debug_link(link.name, path));
        }
        // A debug file may have the same name as its object.
        usual_paths.retain(|candidate| candidate != path);
        if let Some(file) = usual_paths.iter().cloned().filter_map(open).find(is_of_this_build) {
            return Some(file);
        }
        if object.has_section(".debug_info") {
            return None;
        }

        let alike = self.named_like(path, link.as_ref());
        let mut listed: Vec<DebugFile> = match id {
            Some(id) => self.listed_with_id(id).collect(),
            None => alike.iter().cloned().filter_map(open).filter(is_of_this_build).collect(),
        };
        // Copies of the object itself have its build id too, stripped or not.
        listed.retain(|file| file.path != path);
        if let Some(index) = listed.iter().position(|file| file.elf.has_section(".debug_info")) {
            return Some(listed.swap_remove(index));
        }
        let fetched = id.and_then(|id| self.fetch(id)).filter(is_of_this_build);
        let found = fetched.or_else(|| listed.into_iter().find(|file| file.elf.has_section(".symtab")));
        if found.is_none() {
            let mut rejected = usual_paths.into_iter().chain(alike).filter_map(open);
            if let Some(other) = rejected.find(|file| file.elf.is_linked_with_debug_information()) {
                self.warn(format!(
                    "{} is not from the same build as {}, so it gives no names; make both from one build",
                    other.path.display(),
                    path.display()
                ));
            }
        }
        found
    }

    /// The files below a `--debug-dir` whose names suggest that they are meant for the object at `path`.
    fn named_like(&self, path: &Path, link: Option<&DebugLink>) -> Vec<PathBuf> {
        let listed = self.listing().iter().map(|file| &file.path);
        let alike = listed.filter(|listed| {
            listed.file_name() == path.file_name()
                || listed.file_stem() == path.file_name()
                || link.is_some_and(|link| listed.file_name() == link.name.file_name())
        });
        alike.cloned().collect()
    }

    /// The supplement that the debug information in the file at the host's `path` needs, if it needs one.
    pub fn supplement(&self, debug: &ElfFile, path: &Path) -> Option<DebugFile> {
        let link = SupplementLink::gnu(debug).or_else(|| SupplementLink::standard(debug))?;
        recorded(("supplement", link.id), || self.find_supplement(&link, path))
    }

    fn find_supplement(&self, link: &SupplementLink, path: &Path) -> Option<DebugFile> {
        let mut usual_paths = self.places.for_supplement(link.name, path);
        usual_paths.extend(self.places.for_build_id(link.id));
        let is_it = |file: &DebugFile| link.leads_to(&file.elf);
        let found = (usual_paths.into_iter().filter_map(open).find(is_it))
            .or_else(|| self.listed_with_name(link.name).filter_map(open).find(is_it))
            .or_else(|| self.listed_with_id(link.id).next())
            .or_else(|| self.fetch(link.id).filter(is_it));
        if found.is_none() {
            self.warn(format!(
                "{} needs {}, which is missing or from another build, so names may be missing; \
                 give its directory with --debug-dir",
                path.display(),
                link.name.display()
            ));
        }
        found
    }
}
