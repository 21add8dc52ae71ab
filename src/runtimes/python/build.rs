//! Tells from an executable or a library whether it is a Python interpreter, and whether we can read it.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use emumassif_syscalls::Addr;

use super::layout::{self, Layout, TYPE_BASIC_SIZE};
use crate::symbols::{ElfFile, Module};

/// Every CPython that we can read keeps its state in this section, which `strip` leaves.
pub const RUNTIME_SECTION: &str = ".PyRuntime";

/// The public ways to start an interpreter. Each calls the last, but a compiler may have inlined that.
const START_FUNCTIONS: [&str; 6] = [
    "Py_BytesMain",
    "Py_Main",
    "Py_Initialize",
    "Py_InitializeEx",
    "Py_InitializeFromInitConfig",
    "Py_InitializeFromConfig",
];

/// Releases before a version's first candidate may have other layouts.
const RELEASE_CANDIDATE: u8 = 0xc0;

/// One readable interpreter, at the addresses where a process has it.
pub struct Build {
    pub module: Module,
    /// It is Python 3.`minor`.
    pub minor: u8,
    pub layout: Layout,
    /// `_PyRuntime`.
    pub runtime: Addr,
    /// `PyCode_Type`.
    pub code_type: Addr,
    pub get_allocator: Addr,
    pub set_allocator: Addr,
    pub start_functions: Vec<Addr>,
}

struct Version {
    major: u8,
    minor: u8,
    is_early: bool,
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "CPython {}.{}", self.major, self.minor)
    }
}

impl Version {
    /// Returns `None` before 3.10.
    fn of(elf: &ElfFile) -> Option<Self> {
        let Some(address) = elf.address_of("Py_Version") else {
            // That constant came with 3.11, and this function with 3.10.
            return elf.address_of("Py_NewRef").map(|_| Self { major: 3, minor: 10, is_early: false });
        };
        let &[release, _, minor, major] = elf.bytes_at(address).first_chunk()?;
        Some(Self { major, minor, is_early: release < RELEASE_CANDIDATE })
    }
}

impl Build {
    /// Returns `None` if the module is no Python interpreter, and else the build or a name for what it is.
    pub fn of(module: Module, elf: &ElfFile) -> Option<Result<Self, String>> {
        if elf.address_of("PyEval_EvalCode").is_some() {
            Some(Self::of_cpython(module, elf))
        } else if elf.section_address(RUNTIME_SECTION).is_some() {
            Some(Err("a CPython that neither exports its functions nor has symbols".to_owned()))
        } else if elf.address_of("PyPyEval_EvalCode").is_some() {
            Some(Err("PyPy".to_owned()))
        } else {
            None
        }
    }

    fn of_cpython(module: Module, elf: &ElfFile) -> Result<Self, String> {
        let version = Version::of(elf).ok_or("a CPython older than 3.10")?;
        let find =
            |name| elf.address_of(name).ok_or_else(|| format!("a {version} without the symbol {name}"));
        let runtime = find("_PyRuntime")?;
        if layout::is_free_threaded(elf.bytes_at(runtime)) {
            return Err(format!("a free-threaded build of {version}"));
        }
        if version.is_early {
            return Err(format!("an alpha or beta release of {version}"));
        }
        let layout = Layout::of(version.minor, elf.bytes_at(runtime));
        let Some(layout) = layout.filter(|_| version.major == 3) else { return Err(version.to_string()) };
        let code_type = find("PyCode_Type")?;
        // This catches forks of CPython, and builds that add fields to every object.
        if !elf.bytes_at(code_type.wrapping_add(TYPE_BASIC_SIZE)).starts_with(&layout.code_size.to_le_bytes())
        {
            return Err(format!("a build of {version} whose objects have another layout"));
        }
        let start_functions = START_FUNCTIONS.iter().filter_map(|name| elf.address_of(name));
        Ok(Self {
            module,
            minor: version.minor,
            layout,
            runtime: module.loaded(runtime),
            code_type: module.loaded(code_type),
            get_allocator: module.loaded(find("PyMem_GetAllocator")?),
            set_allocator: module.loaded(find("PyMem_SetAllocator")?),
            start_functions: start_functions.map(|address| module.loaded(address)).collect(),
        })
    }

    /// From 3.11, this has the main interpreter's state in it.
    pub fn runtime_state(&self) -> Range<Addr> {
        let size = self.module.object.elf().map_or(0, |elf| elf.section(RUNTIME_SECTION).len());
        self.runtime..self.runtime + size as u64
    }

    pub fn path(&self) -> &'static Path {
        self.module.object.path()
    }
}
