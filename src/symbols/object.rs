//! One executable or library, and everything that is known about its addresses.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use emumassif_syscalls::MappedFile;

use super::debug_file::{self, DebugFile, DebugPlaces};
use super::dwarf::{Dwarf, InlinedCall};
use super::functions::Functions;
use super::go::GoTables;
use super::{Elf, SourceLine, Symbol};

/// Addresses here are as linked.
pub struct Object {
    file: Rc<MappedFile>,
    elf: Elf,
    host_path: PathBuf,
    pub build_id: Option<String>,
    debug_places: Rc<DebugPlaces>,
    debug_file: OnceCell<Option<DebugFile>>,
    functions: OnceCell<Functions>,
    dwarf: OnceCell<Dwarf>,
    go_tables: Option<GoTables>,
}

impl Object {
    pub(super) fn open(file: Rc<MappedFile>, debug_places: Rc<DebugPlaces>) -> Option<&'static Self> {
        let elf = Elf::parse(file.map().ok()?)?;
        let (host_path, build_id) =
            (OsStr::from_bytes(&file.host_path()).into(), elf.build_id().map(debug_file::hex));
        let (debug_file, functions, dwarf) = Default::default();
        Some(Box::leak(Box::new(Self {
            file,
            go_tables: GoTables::find(&elf),
            elf,
            host_path,
            build_id,
            debug_places,
            debug_file,
            functions,
            dwarf,
        })))
    }

    pub(super) fn is_for(&self, file: &MappedFile) -> bool {
        self.file.is_same_as(file)
    }

    /// Whether it is a library of the distribution's.
    pub fn is_system_library(&self) -> bool {
        ["/usr/lib", "/usr/lib64", "/lib", "/lib64"]
            .iter()
            .any(|directory| self.path().starts_with(directory))
    }

    /// As the guest knows it.
    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.file.path()))
    }

    /// `None` once the file has been overwritten in place. Nothing that was read from it may be used then.
    pub fn elf(&self) -> Option<&Elf> {
        self.file.is_intact().then_some(&self.elf)
    }

    fn debug_file(&self) -> Option<&DebugFile> {
        self.debug_file.get_or_init(|| self.debug_places.separate(&self.elf, &self.host_path)).as_ref()
    }

    /// The file that holds a debug section: the object itself, or its separate debug file.
    pub fn holder_of(&self, section: &str) -> Option<(&Elf, &Path)> {
        let own = Some((self.elf()?, self.host_path.as_path()))
            .filter(|(elf, _)| elf.section_address(section).is_some());
        own.or_else(|| self.debug_file().map(|file| (&file.elf, file.path.as_path())))
    }

    /// Its own functions, then those that only its debug file names.
    pub fn all_functions(&self) -> impl Iterator<Item = Symbol> {
        self.elf().into_iter().chain(self.debug_file().map(|file| &file.elf)).flat_map(Elf::functions)
    }

    pub fn go_tables(&self) -> Option<&GoTables> {
        self.go_tables.as_ref().filter(|_| self.elf().is_some())
    }

    /// The symbol that covers `address`.
    pub fn symbol_at(&self, address: u64) -> Option<&Symbol> {
        self.elf()?;
        self.functions.get_or_init(|| Functions::new(self.all_functions())).at(address)
    }

    /// Still mangled.
    pub fn function_at(&self, address: u64) -> Option<String> {
        let name =
            self.symbol_at(address).map(Symbol::name).or_else(|| self.go_tables()?.function_at(address));
        name.map(|name| String::from_utf8_lossy(name).into_owned())
    }

    fn dwarf(&self) -> Option<&Dwarf> {
        let (elf, path) = self.holder_of(".debug_info")?;
        Some(self.dwarf.get_or_init(|| {
            Dwarf::new(elf, self.debug_places.supplement(elf, path).as_ref().map(|file| &file.elf))
        }))
    }

    pub fn line_at(&self, address: u64) -> Option<SourceLine> {
        self.dwarf().and_then(|dwarf| dwarf.line_at(address)).or_else(|| self.go_tables()?.line_at(address))
    }

    /// Innermost first.
    pub fn inlined_at(&self, address: u64) -> Vec<InlinedCall> {
        self.dwarf().map(|dwarf| dwarf.inlined_at(address)).unwrap_or_default()
    }
}
