//! Go's own tables of functions, lines and inlined calls, which survive stripping. This is the layout since
//! Go 1.18, as `pcHeader` and `_func` in Go's runtime declare it. `Object`, the unwinder and `--go=yes` consult it.

mod build;
mod function;
mod module_data;
mod names;
mod sources;
mod stack_maps;
mod types;

use std::cell::OnceCell;
use std::ops::Range;

use super::ElfFile;
use super::elf::until_nul;
pub use build::GoBuild;
pub use function::{GoFrame, GoFunction};
use module_data::{ModuleData, ModuleFields, ModuleParts};
pub use names::{go_package_of, short_go_name};
use sources::Sources;
pub use stack_maps::{GoPointerMap, GoStackMaps};
pub use types::{GoField, GoKind, GoType, GoTypeId};

// These are the offsets of the 64-bit fields of `pcHeader`.
const HEADER_FUNCTION_COUNT: usize = 8;
const HEADER_NAMES: usize = 32;
const HEADER_UNIT_FILES: usize = 40;
const HEADER_FILE_NAMES: usize = 48;
const HEADER_RUNS: usize = 56;
const HEADER_FUNCTIONS: usize = 64;

// These are the offsets in an entry of the index.
const INDEX_START: usize = 0;
const INDEX_RECORD: usize = 4;

/// What differs between the versions of the tables.
struct Format {
    /// The tables start with this number.
    magic: u32,
    /// The offset of the flags in a function's record. Three bytes later its arrays of tables begin.
    flags: usize,
    /// The size of an `inlinedCall`, and the offsets of two of its fields.
    inlined_size: usize,
    inlined_name: usize,
    inlined_parent: usize,
}

const GO_1_18: Format =
    Format { magic: 0xffff_fff0, flags: 37, inlined_size: 20, inlined_name: 12, inlined_parent: 16 };
const GO_1_20: Format =
    Format { magic: 0xffff_fff1, flags: 41, inlined_size: 16, inlined_name: 4, inlined_parent: 8 };

/// Its methods take addresses as they were linked.
pub struct GoTables {
    /// A plugin does not say how it was built.
    pub build: Option<GoBuild>,
    /// Whether they are an executable's, rather than a library's.
    pub is_program: bool,
    format: &'static Format,
    text_start: u64,
    names: &'static [u8],
    /// For each compilation unit, offsets into `file_names`.
    unit_files: &'static [u8],
    file_names: &'static [u8],
    /// Values by address, run-length encoded.
    runs: &'static [u8],
    /// Each function's start and the offset of its record, and then the end of the last.
    index: &'static [[u8; 8]],
    records: &'static [u8],
    /// Where its `moduledata` is.
    pub module_address: u64,
    module_words: Vec<u64>,
    /// A newer Go than we know has these only if its debug information says where they are.
    parts: OnceCell<ModuleParts>,
    sources: Option<Sources>,
}

/// The 32-bit number at `offset`.
fn word(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}

/// The 64-bit number at `offset`.
fn long_word(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

impl GoTables {
    pub(super) fn find(elf: &ElfFile) -> Option<Self> {
        let ModuleData { format, tables, text_start, address, words } = ModuleData::find(elf)?;
        let build = GoBuild::of(elf);
        let part = |offset| tables.get(long_word(tables, offset)? as usize..);
        let records = part(HEADER_FUNCTIONS)?;
        let (index, _) = records.as_chunks();
        let mut found = Self {
            build,
            is_program: elf.is_program(),
            format,
            text_start,
            names: part(HEADER_NAMES)?,
            unit_files: part(HEADER_UNIT_FILES)?,
            file_names: part(HEADER_FILE_NAMES)?,
            runs: part(HEADER_RUNS)?,
            index: index.get(..=long_word(tables, HEADER_FUNCTION_COUNT)? as usize)?,
            records,
            module_address: address,
            module_words: words,
            parts: OnceCell::new(),
            sources: None,
        };
        found.sources = Sources::of(&found);
        Some(found)
    }

    /// Finds the parts that `moduledata` leads to. Debug information is slow to read, so `offset_of` is asked for the
    /// fields only of a release that we do not know, or of a plugin, which does not name its release.
    pub(super) fn locate_parts(&self, elf: &ElfFile, offset_of: impl Fn(&str, &str) -> Option<u64>) {
        let fields = match self.build.as_ref().map(GoBuild::known_release) {
            Some(Some(release)) => Some(ModuleFields::of(release)),
            Some(None) => ModuleFields::declared(offset_of),
            None => ModuleFields::declared(offset_of).or_else(|| ModuleFields::likeliest(&self.module_words)),
        };
        if let Some(parts) = fields.and_then(|fields| fields.parts(&self.module_words, elf)) {
            self.parts.get_or_init(|| parts);
        }
    }

    /// Where the descriptors of its types lie.
    pub fn type_descriptors(&self) -> Option<Range<u64>> {
        Some(self.parts.get()?.types.clone())
    }

    fn function_data(&self) -> Option<&'static [u8]> {
        Some(self.parts.get()?.function_data)
    }

    fn function(&self, position: usize) -> Option<GoFunction<'_>> {
        let entry = self.index.get(position)?;
        let next = self.index.get(position + 1)?;
        let start_of = |entry: &[u8; 8]| self.text_start.checked_add(word(entry, INDEX_START)? as u64);
        let record = self.records.get(word(entry, INDEX_RECORD)?..)?;
        Some(GoFunction::new(self, record, start_of(entry)?..start_of(next)?))
    }

    pub fn functions(&self) -> impl Iterator<Item = GoFunction<'_>> {
        (0..self.index.len()).filter_map(|position| self.function(position))
    }

    /// The real function that holds `address`.
    pub fn function_at(&self, address: u64) -> Option<GoFunction<'_>> {
        let offset = address.checked_sub(self.text_start)? as usize;
        let next = self.index.partition_point(|entry| word(entry, INDEX_START) <= Some(offset));
        self.function(next.checked_sub(1)?).filter(|function| function.code.contains(&address))
    }

    fn name(&self, offset: usize) -> Option<&'static [u8]> {
        self.names.get(offset..).map(until_nul)
    }

    /// Whether a package is `main`, or another of the main module's.
    pub fn is_users_package(&self, path: &str) -> bool {
        let module = self.build.as_ref().and_then(|build| build.main_module.as_deref());
        let within = module.and_then(|module| path.strip_prefix(module));
        path == "main" || within.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// Whether a package is the standard library's. Other modules' paths start with a domain.
    pub fn is_standard_package(&self, path: &str) -> bool {
        let first = path.split('/').next().unwrap_or(path);
        !first.is_empty() && !first.contains('.') && first != "cmd" && !self.is_users_package(path)
    }

    /// Whether a source file is not the user's own. Returns `None` for one that Go's tools do not answer for.
    pub fn is_library_source(&self, path: &str) -> Option<bool> {
        self.sources.as_ref()?.is_library(path)
    }
}
