//! Indexes all of an object's debug information in one pass: its variables by address, and its types by name.
//!
//! A unit often only declares a type that another defines, and a vtable's symbol gives only its class's name.

use std::cell::OnceCell;

use gimli::{AttributeValue, Operation, UnitOffset};
use rustc_hash::FxHashMap;

use super::entry::DebugEntry;
use super::scopes::is_composite_type;
use super::type_names::{ANONYMOUS_NAMESPACE, path_of};
use super::unit::DwarfUnit;
use super::{Dwarf, SplitFiles, TypeId, Types};
use crate::symbols::{ElfFile, Object, SectionReader, Storage, Symbol};

/// An object's debug information, as far as it is about data.
pub struct VariableInfo {
    pub(super) dwarf: Dwarf,
    pub(super) split_files: &'static SplitFiles,
    index: OnceCell<Index>,
}

#[derive(Clone, Copy)]
struct EntryPlace {
    dwarf: &'static Dwarf,
    unit: &'static DwarfUnit,
    offset: UnitOffset,
}

#[derive(Default)]
struct Index {
    /// These are sorted by storage and address.
    variables: Vec<(Storage, u64, EntryPlace)>,
    definitions: FxHashMap<PathHash, EntryPlace>,
}

/// A variable that is no function's local.
pub struct GlobalVariable {
    /// It has its namespaces and classes, as in `Registry::instance`.
    pub name: String,
    pub address: u64,
    pub type_id: TypeId,
}

/// FNV-1a of a type's path without its spaces, which compilers and the demangler place differently.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PathHash(u64);

impl PathHash {
    const EMPTY: Self = Self(0xcbf2_9ce4_8422_2325);

    fn followed_by(self, text: &[u8]) -> Self {
        const PRIME: u64 = 0x100_0000_01b3;
        let bytes = text.iter().filter(|&&byte| byte != b' ');
        Self(bytes.fold(self.0, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(PRIME)))
    }
}

impl EntryPlace {
    fn entry(self) -> Option<DebugEntry<'static>> {
        DebugEntry::at(self.dwarf, self.unit, self.offset)
    }
}

impl VariableInfo {
    pub(in crate::symbols) fn new(
        elf: &ElfFile,
        supplement: Option<&ElfFile>,
        split_files: &'static SplitFiles,
    ) -> Self {
        Self { dwarf: Dwarf::with_locations(elf, supplement), split_files, index: OnceCell::new() }
    }

    fn index(&'static self) -> &'static Index {
        self.index.get_or_init(|| {
            let mut index = Index::default();
            for dwarf in [Some(&self.dwarf), self.dwarf.supplement.as_deref()].into_iter().flatten() {
                for number in 0..dwarf.units.len() {
                    if let Some(unit) =
                        dwarf.unit(number).and_then(|unit| unit.with_entries(self.split_files))
                    {
                        // What comes before any damage is still of use.
                        let _ = index.add_unit(dwarf, unit);
                    }
                }
            }
            index.variables.sort_by_key(|&(storage, address, _)| (storage, address));
            index
        })
    }

    /// The last variable that starts no later than a linked address, with its start.
    pub(super) fn variable_before(
        &'static self,
        storage: Storage,
        address: u64,
    ) -> Option<(u64, DebugEntry<'static>)> {
        let variables = &self.index().variables;
        let started = variables.partition_point(|&(kind, start, _)| (kind, start) <= (storage, address));
        let &(_, start, place) = variables[..started].last().filter(|&&(kind, ..)| kind == storage)?;
        Some((start, place.entry()?))
    }

    /// The thread-local variable at offset 0. Those that the linker has discarded are there too, so its symbol decides.
    fn first_thread_local(&'static self, symbol: Option<&Symbol>) -> Option<DebugEntry<'static>> {
        let variables = &self.index().variables;
        let first = (Storage::ThreadLocal, 0);
        let before = variables.partition_point(|&(kind, start, _)| (kind, start) < first);
        let there = variables[before..].iter().take_while(|&&(kind, start, _)| (kind, start) == first);
        let mut entries = there.filter_map(|&(.., place)| place.entry());
        let Some(symbol) = symbol else { return entries.next().filter(|_| entries.next().is_none()) };
        let symbol = String::from_utf8_lossy(symbol.name());
        entries.find(|entry| {
            let mangled = entry.lineage().find_map(|entry| entry.string(gimli::DW_AT_linkage_name));
            mangled.or_else(|| entry.name()).is_some_and(|name| symbol.contains(&name))
        })
    }

    /// The real function at a linked address.
    pub(super) fn function_at(&'static self, address: u64) -> Option<DebugEntry<'static>> {
        self.dwarf.units_at(address).find_map(|unit| {
            let unit = unit.with_entries(self.split_files)?;
            DebugEntry::at(&self.dwarf, unit, unit.scopes().functions_at(address)?.0)
        })
    }

    /// The struct, class or union with this whole name.
    pub(super) fn definition(&'static self, path: &str) -> Option<DebugEntry<'static>> {
        self.index().definitions.get(&PathHash::EMPTY.followed_by(path.as_bytes()))?.entry()
    }
}

impl Types {
    /// The variable that covers a linked address, or an offset among an object's thread-local variables.
    pub fn global_at(
        &mut self,
        object: &'static Object,
        storage: Storage,
        address: u64,
    ) -> Option<GlobalVariable> {
        let info = object.variable_info()?;
        let (start, mut entry) = info.variable_before(storage, address)?;
        if (storage, start) == (Storage::ThreadLocal, 0) {
            entry = info.first_thread_local(object.variable_at(storage, start))?;
        }
        let type_id = self.intern(entry.declared_type()?);
        if address - start >= self.get(type_id).size {
            return None;
        }
        Some(GlobalVariable { name: path_of(&entry)?, address: start, type_id })
    }
}

impl Index {
    fn add_unit(&mut self, dwarf: &'static Dwarf, unit: &'static DwarfUnit) -> gimli::Result<()> {
        let raw = unit.raw();
        // The path of each namespace and type around the current entry, with its depth.
        let mut scopes: Vec<(isize, PathHash)> = Vec::new();
        let mut entries = raw.unit.entries_raw(None)?;
        while !entries.is_empty() {
            let place = EntryPlace { dwarf, unit, offset: entries.next_offset() };
            let depth = entries.next_depth();
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            while scopes.pop_if(|(outer_depth, _)| *outer_depth >= depth).is_some() {}
            let tag = abbreviation.tag();
            let is_scope = tag == gimli::DW_TAG_namespace || is_composite_type(tag);
            if !is_scope && tag != gimli::DW_TAG_variable {
                entries.skip_attributes(abbreviation.attributes())?;
                continue;
            }
            let mut name = None;
            let mut has_size = false;
            let mut is_declared_elsewhere = false;
            for &specification in abbreviation.attributes() {
                let attribute = entries.read_attribute(specification)?;
                match attribute.name() {
                    gimli::DW_AT_name if is_scope => name = raw.attr_string(attribute.value()).ok(),
                    gimli::DW_AT_byte_size => has_size = true,
                    gimli::DW_AT_specification => is_declared_elsewhere = true,
                    gimli::DW_AT_location => {
                        if let Some((storage, address)) = fixed_location(unit, attribute.value()) {
                            self.variables.push((storage, address, place));
                        }
                    }
                    _ => {}
                }
            }
            if is_scope {
                let around = scopes.last().map_or(PathHash::EMPTY, |(_, path)| path.followed_by(b"::"));
                let mut path =
                    around.followed_by(name.map_or(ANONYMOUS_NAMESPACE.as_bytes(), |name| name.slice()));
                // In a unit of types, GCC defines a type outside the namespace that declares it.
                if is_declared_elsewhere && let Some(whole) = place.entry().as_ref().and_then(path_of) {
                    path = PathHash::EMPTY.followed_by(whole.as_bytes());
                }
                if has_size && name.is_some() {
                    self.definitions.entry(path).or_insert(place);
                }
                scopes.push((depth, path));
            }
        }
        Ok(())
    }
}

/// Where a variable is, if that does not depend on a frame.
fn fixed_location(unit: &DwarfUnit, location: AttributeValue<SectionReader>) -> Option<(Storage, u64)> {
    let raw = unit.raw();
    let mut operations = location.exprloc_value()?.operations(raw.encoding());
    let first = operations.next().ok()??;
    let number = match first {
        Operation::Address { address } => address,
        Operation::UnsignedConstant { value } => value,
        Operation::AddressIndex { index } | Operation::ConstantIndex { index } => raw.address(index).ok()?,
        _ => return None,
    };
    match operations.next().ok()? {
        Some(Operation::TLS) => Some((Storage::ThreadLocal, number)),
        // A variable that the linker has discarded is at zero.
        None if number != 0 => Some((Storage::Static, number)),
        _ => None,
    }
}
