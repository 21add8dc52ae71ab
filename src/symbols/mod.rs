//! From addresses to objects, functions, lines and inlined calls.
//!
//! The session adds each mapping of code. `stacks` asks for names and unwind tables, and `heap` for symbols.
//! Everything is read when it is first needed. What has been read stays for the whole run, so that a
//! library which the guest unloads loses no names.

mod compression;
mod debug_file;
mod debuginfod;
mod demangle;
mod dwarf;
mod elf;
mod functions;
mod go;
mod integrity;
mod object;
mod range_index;
mod source;
mod variables;

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{Addr, MappedFile, RangeMap};

use debug_file::DebugSearch;
pub use debug_file::{DebugPlaces, hex};
pub use demangle::{UNNUMBERED_CLOSURE, demangle};
pub use dwarf::{
    FrameValues, GoDebugInfo, GoLocal, LocalVariable, Member, Record, TypeId, TypeKind, Types, VariableValue,
    tidy,
};
pub use elf::{ElfFile, SectionReader, Storage, Symbol};
pub use go::{
    GoBuild, GoField, GoFrame, GoFunction, GoKind, GoPointerMap, GoStackMaps, GoType, GoTypeId,
    go_package_of, short_go_name,
};
pub use object::Object;
pub use range_index::RangeIndex;
pub use source::{SourceLine, is_library_source};

/// An object at the address where a process has it.
#[derive(Clone, Copy)]
pub struct Module {
    pub object: &'static Object,
    /// What was added to its addresses when it was loaded.
    bias: u64,
}

impl Module {
    /// An address as the object's own tables have it.
    pub fn linked(self, address: Addr) -> u64 {
        (address - self.bias).0
    }

    pub fn loaded(self, linked: u64) -> Addr {
        Addr(linked) + self.bias
    }

    /// Its code and its data.
    pub fn extent(self) -> Range<Addr> {
        let linked = self.object.elf().map(ElfFile::extent).unwrap_or_default();
        self.loaded(linked.start)..self.loaded(linked.end)
    }
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.object, other.object) && self.bias == other.bias
    }
}

impl Eq for Module {}

impl Hash for Module {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.object, state);
        self.bias.hash(state);
    }
}

/// Every object that any process has mapped.
pub struct Objects {
    known: Vec<&'static Object>,
    search: Rc<DebugSearch>,
}

impl Objects {
    pub fn new(debug_places: DebugPlaces) -> Self {
        Self { known: Vec::new(), search: Rc::new(DebugSearch::new(debug_places)) }
    }

    /// Lets debug files come from the servers in `DEBUGINFOD_URLS`, if that names any.
    pub fn ask_debuginfod(&mut self) {
        self.search.asks_debuginfod.set(debuginfod::has_servers());
    }

    /// What has gone wrong with names since the last call. They are read as late as a profile is written.
    pub fn take_warnings(&self) -> Vec<String> {
        self.search.take_warnings()
    }

    /// The module that an executable mapping of `file` at `start` belongs to, if the file is ELF.
    pub fn module(&mut self, file: Rc<MappedFile>, offset: u64, start: Addr) -> Option<Module> {
        let object = self.object(file)?;
        let linked_start = object.elf()?.address_of_code(offset)?;
        Some(Module { object, bias: (start - linked_start).0 })
    }

    fn object(&mut self, file: Rc<MappedFile>) -> Option<&'static Object> {
        if let Some(&known) = self.known.iter().find(|object| object.is_for(&file)) {
            return Some(known);
        }
        let object = Object::open(file, self.search.clone())?;
        self.known.push(object);
        Some(object)
    }
}

/// The code in one address space.
#[derive(Clone, Default)]
pub struct Modules(RangeMap<Module>);

impl Modules {
    /// Replaces whatever was in `range`.
    pub fn insert(&mut self, range: Range<Addr>, module: Module) {
        self.remove(&range);
        self.0.insert(range, module);
    }

    /// Says whether there was any code in `range`.
    pub fn remove(&mut self, range: &Range<Addr>) -> bool {
        !self.0.remove(range.clone()).is_empty()
    }

    /// They come in order of address. A module with several mappings of code comes once for each.
    pub fn iter(&self) -> impl Iterator<Item = Module> {
        self.0.onwards_from(Addr::NULL).map(|(_, &module)| module)
    }

    pub fn find(&self, address: Addr) -> Option<Module> {
        self.0.get(address).map(|(_, &module)| module)
    }
}
