//! One executable or library, and everything that is known about its addresses.
//!
//! `Objects` opens each once, and `stacks` and `heap` reach it through a `Module`.

use std::cell::{Cell, OnceCell};
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use emumassif_syscalls::MappedFile;

use super::debug_file::{self, DebugFile, DebugSearch};
use super::dwarf::{Dwarf, FunctionNest, GoDebugInfo, SplitFiles, VariableInfo};
use super::functions::FunctionIndex;
use super::go::GoTables;
use super::integrity::Integrity;
use super::variables::VariableSymbols;
use super::{ElfFile, SourceLine, Storage, Symbol};

const SYSTEM_DIRECTORIES: [&str; 4] = ["/usr/lib", "/usr/lib64", "/lib", "/lib64"];

/// Its methods take addresses as they were linked.
pub struct Object {
    file: Rc<MappedFile>,
    elf: ElfFile,
    host_path: PathBuf,
    pub build_id: Option<String>,
    is_program: bool,
    integrity: Integrity,
    has_warned_of_change: Cell<bool>,
    search: Rc<DebugSearch>,
    debug_file: OnceCell<Option<DebugFile>>,
    embedded_symbols: OnceCell<Option<ElfFile>>,
    split_files: SplitFiles,
    functions: OnceCell<FunctionIndex>,
    dwarf: OnceCell<Dwarf>,
    variable_symbols: OnceCell<VariableSymbols>,
    variable_info: OnceCell<VariableInfo>,
    go_tables: Option<GoTables>,
}

impl Object {
    pub(super) fn open(file: Rc<MappedFile>, search: Rc<DebugSearch>) -> Option<&'static Self> {
        let elf = ElfFile::parse(file.map().ok()?)?;
        let host_path = PathBuf::from(OsStr::from_bytes(&file.host_path()));
        let object = Self {
            build_id: elf.build_id().map(debug_file::hex),
            is_program: elf.is_program(),
            integrity: Integrity::new(&file, &elf),
            has_warned_of_change: Cell::new(false),
            go_tables: GoTables::find(&elf),
            split_files: SplitFiles::new(host_path.clone(), search.clone()),
            file,
            elf,
            host_path,
            search,
            debug_file: OnceCell::new(),
            embedded_symbols: OnceCell::new(),
            functions: OnceCell::new(),
            dwarf: OnceCell::new(),
            variable_symbols: OnceCell::new(),
            variable_info: OnceCell::new(),
        };
        let object: &'static Self = Box::leak(Box::new(object));
        if let Some(tables) = &object.go_tables {
            tables
                .locate_parts(&object.elf, |record, field| GoDebugInfo::of(object)?.offset_of(record, field));
        }
        Some(object)
    }

    pub(super) fn is_for(&self, file: &MappedFile) -> bool {
        self.file.is_same_as(file)
    }

    pub fn is_program(&self) -> bool {
        self.is_program
    }

    /// Whether it is a library of the distribution's. A program never is, wherever it lies.
    pub fn is_system_library(&self) -> bool {
        !self.is_program && SYSTEM_DIRECTORIES.iter().any(|directory| self.path().starts_with(directory))
    }

    /// Its path as the guest knows it.
    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.file.path()))
    }

    /// Returns `None` once the file has been overwritten in place. Nothing read from it may be used then.
    pub fn elf(&self) -> Option<&ElfFile> {
        if self.integrity.is_intact(&self.file, &self.elf) {
            return Some(&self.elf);
        }
        if !self.has_warned_of_change.replace(true) {
            self.search.warn(format!(
                "{} was overwritten during the run, so some of its frames have no names; \
                 replace it by renaming a new file over it, or profile a copy",
                self.path().display()
            ));
        }
        None
    }

    fn debug_file(&self) -> Option<&DebugFile> {
        self.debug_file.get_or_init(|| self.search.separate(self.elf()?, &self.host_path)).as_ref()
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

    /// Its own functions, then those that its debug file or its `.gnu_debugdata` names.
    ///
    /// The first call looks for the debug file, and may wait for debuginfod.
    pub fn all_functions(&self) -> impl Iterator<Item = Symbol> {
        [self.elf(), self.stripped_symbols()].into_iter().flatten().flat_map(ElfFile::functions)
    }

    fn stripped_symbols(&self) -> Option<&ElfFile> {
        if let Some(separate) = self.debug_file() {
            return Some(&separate.elf);
        }
        let elf = self.elf()?;
        self.embedded_symbols.get_or_init(|| elf.embedded_symbols()).as_ref()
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

    /// The code of the function that a symbol belongs to, starting with the part that is called.
    ///
    /// Compilers move unlikely paths out of a function, and name them after it, as in `parse.cold`.
    pub fn parts_of(&self, symbol: &Symbol) -> Vec<Range<u64>> {
        let Some(function) = symbol.function_of_cold_part() else { return vec![symbol.range()] };
        // Files may have static functions of one name, but a part's symbol is next to its function's.
        let symbols: Vec<Symbol> = self.all_functions().collect();
        let own_index = symbols.iter().position(|other| other.address == symbol.address).unwrap_or(0);
        let namesakes = symbols.iter().enumerate().filter(|(_, other)| other.name() == function);
        match namesakes.min_by_key(|(index, _)| index.abs_diff(own_index)) {
            Some((_, entered)) => vec![entered.range(), symbol.range()],
            None => Vec::new(),
        }
    }

    /// The name of the real function at `address`, still mangled.
    pub fn function_at(&self, address: u64) -> Option<String> {
        let name = match self.symbol_at(address) {
            Some(symbol) => symbol.name(),
            None => self.go_tables()?.function_at(address)?.name(),
        };
        Some(String::from_utf8_lossy(name).into_owned())
    }

    fn dwarf(&self) -> Option<&Dwarf> {
        let (elf, path) = self.file_with(".debug_info")?;
        Some(self.dwarf.get_or_init(|| {
            let supplement = self.search.supplement(elf, path);
            let dwarf = Dwarf::new(elf, supplement.as_ref().map(|file| &file.elf));
            if dwarf.is_empty() && elf.has_section(".debug_info") {
                self.search.warn(format!(
                    "the debug information in {} is damaged or in an unknown format, so its frames have no lines",
                    path.display()
                ));
            }
            dwarf
        }))
    }

    /// The symbol of the variable that covers `address`.
    pub fn variable_at(&self, storage: Storage, address: u64) -> Option<&Symbol> {
        let files = [self.elf()?].into_iter();
        let index = || VariableSymbols::new(files.chain(self.stripped_symbols()));
        self.variable_symbols.get_or_init(index).at(storage, address)
    }

    /// The debug information on variables and types. A system library's would be slow to read, and is not the
    /// user's to change.
    pub(super) fn variable_info(&'static self) -> Option<&'static VariableInfo> {
        if self.is_system_library() {
            return None;
        }
        let (elf, path) = self.file_with(".debug_info")?;
        Some(self.variable_info.get_or_init(|| {
            let supplement = self.search.supplement(elf, path);
            VariableInfo::new(elf, supplement.as_ref().map(|file| &file.elf), &self.split_files)
        }))
    }

    pub fn line_at(&self, address: u64) -> Option<SourceLine> {
        let from_go = self.go_tables().and_then(|tables| tables.function_at(address)?.line_at(address));
        from_go.or_else(|| self.dwarf()?.line_at(address))
    }

    /// What the debug information says of the functions that `address` lies in.
    pub fn functions_at(&self, address: u64) -> FunctionNest {
        let from_go = self.go_tables().and_then(|tables| tables.function_at(address)?.nest_at(address));
        let described = from_go.or_else(|| self.dwarf()?.functions_at(address, &self.split_files));
        let mut functions = described.unwrap_or_default();
        if functions.real.file.is_none() {
            functions.real.file = self.opening_line(address).map(|line| line.path().into());
        }
        functions
    }

    /// Gives each inlined function's name and file to `choose`. For each call that it chooses, returns an address in
    /// the real function, and its answer. This reads all of the debug information.
    pub fn inlined_calls<T: Copy>(
        &self,
        choose: &mut dyn FnMut(&str, Option<&str>) -> Option<T>,
    ) -> Vec<(u64, T)> {
        self.dwarf().map(|dwarf| dwarf.inlined_calls(&self.split_files, choose)).unwrap_or_default()
    }

    /// The first line of the real function at `address`, which needs only a line table.
    fn opening_line(&self, address: u64) -> Option<SourceLine> {
        if let Some(line) = self.go_tables().and_then(|tables| tables.function_at(address)?.opening_line()) {
            return Some(line);
        }
        let dwarf = self.dwarf()?;
        dwarf.opening_line(self.parts_of(self.symbol_at(address)?).first()?.start)
    }
}
