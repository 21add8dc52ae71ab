//! One executable or library, and everything that is known about its addresses.
//!
//! `Objects` opens each once, and `stacks` and `heap` reach it through a `Module`.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use emumassif_syscalls::MappedFile;

use super::debug_file::{self, DebugFile, DebugPlaces};
use super::dwarf::{Dwarf, InlinedCall};
use super::functions::FunctionIndex;
use super::go::GoTables;
use super::{ElfFile, SourceLine, Symbol};

/// Its methods take addresses as they were linked.
pub struct Object {
    file: Rc<MappedFile>,
    elf: ElfFile,
    host_path: PathBuf,
    pub build_id: Option<String>,
    debug_places: Rc<DebugPlaces>,
    debug_file: OnceCell<Option<DebugFile>>,
    functions: OnceCell<FunctionIndex>,
    dwarf: OnceCell<Dwarf>,
    go_tables: Option<GoTables>,
}

impl Object {
    pub(super) fn open(file: Rc<MappedFile>, debug_places: Rc<DebugPlaces>) -> Option<&'static Self> {
        let elf = ElfFile::parse(file.map().ok()?)?;
        let object = Self {
            host_path: OsStr::from_bytes(&file.host_path()).into(),
            build_id: elf.build_id().map(debug_file::hex),
            go_tables: GoTables::find(&elf),
            file,
            elf,
            debug_places,
            debug_file: OnceCell::new(),
            functions: OnceCell::new(),
            dwarf: OnceCell::new(),
        };
        Some(Box::leak(Box::new(object)))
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

    /// Its path as the guest knows it.
    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.file.path()))
    }

    /// Returns `None` once the file has been overwritten in place. Nothing read from it may be used then.
    pub fn elf(&self) -> Option<&ElfFile> {
        self.file.is_intact().then_some(&self.elf)
    }

    fn debug_file(&self) -> Option<&DebugFile> {
        self.debug_file.get_or_init(|| self.debug_places.separate(&self.elf, &self.host_path)).as_ref()
    }

    /// The file that holds a debug section: the object itself, or its separate debug file.
    pub fn file_with(&self, section: &str) -> Option<(&ElfFile, &Path)> {
        let own = self.elf()?;
        if own.has_section(section) {
            return Some((own, &self.host_path));
        }
        let separate = self.debug_file()?;
        Some((&separate.elf, &separate.path))
    }

    /// Its own functions, then those that only its debug file names.
    pub fn all_functions(&self) -> impl Iterator<Item = Symbol> {
        let separate = self.debug_file().map(|file| &file.elf);
        [self.elf(), separate].into_iter().flatten().flat_map(ElfFile::functions)
    }

    pub fn go_tables(&self) -> Option<&GoTables> {
        let tables = self.go_tables.as_ref()?;
        self.elf()?;
        Some(tables)
    }

    /// The symbol that covers `address`.
    pub fn symbol_at(&self, address: u64) -> Option<&Symbol> {
        self.elf()?;
        self.functions.get_or_init(|| FunctionIndex::new(self.all_functions())).at(address)
    }

    /// The name of the real function at `address`, still mangled.
    pub fn function_at(&self, address: u64) -> Option<String> {
        let name = match self.symbol_at(address) {
            Some(symbol) => symbol.name(),
            None => self.go_tables()?.function_at(address)?,
        };
        Some(String::from_utf8_lossy(name).into_owned())
    }

    fn dwarf(&self) -> Option<&Dwarf> {
        let (elf, path) = self.file_with(".debug_info")?;
        Some(self.dwarf.get_or_init(|| {
            let supplement = self.debug_places.supplement(elf, path);
            Dwarf::new(elf, supplement.as_ref().map(|file| &file.elf))
        }))
    }

    pub fn line_at(&self, address: u64) -> Option<SourceLine> {
        let from_dwarf = self.dwarf().and_then(|dwarf| dwarf.line_at(address));
        from_dwarf.or_else(|| self.go_tables()?.line_at(address))
    }

    /// The inlined calls that `address` lies in, innermost first.
    pub fn inlined_at(&self, address: u64) -> Vec<InlinedCall> {
        self.dwarf().map(|dwarf| dwarf.inlined_at(address)).unwrap_or_default()
    }
}
