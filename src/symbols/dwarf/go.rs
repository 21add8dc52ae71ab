//! Go's variables and types, which its linker describes with attributes of its own. `--go=yes` names paths by them.

use std::ops::Range;

use gimli::{DebugInfoOffset, DwAt};

use super::VariableInfo;
use super::entry::DebugEntry;
use super::locations::Location;
use crate::symbols::{GoField, GoKind, GoType, GoTypeId, Object, Storage, go_package_of};

const KIND: DwAt = DwAt(0x2900);
const ELEMENT: DwAt = DwAt(0x2902);
/// Since Go 1.23, a captured variable says where it lies in its closure.
const CLOSURE_OFFSET: DwAt = DwAt(0x2907);

const WORD_BYTES: u64 = 8;
/// These are limits on chains of typedefs and on nested scopes, which a damaged file may make endless.
const MOST_TYPEDEFS: usize = 8;
const DEEPEST_SCOPE: usize = 500;

/// Its methods take addresses as they were linked.
#[derive(Clone, Copy)]
pub struct GoDebugInfo(&'static VariableInfo);

pub struct GoVariable {
    /// A local that has moved to the heap is a pointer, whose name starts with `&`.
    pub name: String,
    pub type_id: GoTypeId,
}

pub struct GoLocal {
    pub variable: GoVariable,
    /// This may have been inlined into the real one.
    pub function: String,
    /// Each part that lies in the frame has its offsets in the variable, and its start's from the caller's stack pointer.
    pub parts: Vec<(Range<u64>, u64)>,
}

fn id_of(entry: &DebugEntry) -> Option<GoTypeId> {
    Some(GoTypeId::Declared(entry.offset().to_debug_info_offset(&entry.unit.raw().header)?.0 as u64))
}

fn referred_to(entry: &DebugEntry, name: DwAt) -> Option<GoTypeId> {
    id_of(&entry.follow(name)?)
}

fn variable_of(entry: &DebugEntry) -> Option<GoVariable> {
    Some(GoVariable { name: entry.name()?, type_id: id_of(&entry.declared_type()?)? })
}

/// The struct that some typedefs and pointers lead to.
fn struct_behind(entry: DebugEntry<'_>) -> Option<DebugEntry<'_>> {
    let chain = std::iter::successors(Some(entry), |entry| entry.follow(gimli::DW_AT_type));
    chain.take(MOST_TYPEDEFS).find(|entry| entry.tag() == gimli::DW_TAG_structure_type)
}

fn member<'a>(record: &DebugEntry<'a>, name: &str) -> Option<DebugEntry<'a>> {
    record.children().into_iter().find(|member| member.name().as_deref() == Some(name))
}

/// The linker writes out the runtime's structs for each type of map.
fn group_of(map: &DebugEntry) -> Option<GoTypeId> {
    let path: &[&str] = match member(&struct_behind(map.clone())?, "buckets") {
        Some(_) => &["buckets"],
        None => &["dirPtr", "groups", "data"],
    };
    let last = path.iter().try_fold(map.clone(), |entry, name| member(&struct_behind(entry)?, name))?;
    id_of(&struct_behind(last)?)
}

fn fields_of(record: &DebugEntry) -> Vec<GoField> {
    let field = |member: &DebugEntry| {
        Some(GoField {
            name: member.name()?.into(),
            offset: member.number(gimli::DW_AT_data_member_location)?,
            type_id: referred_to(member, gimli::DW_AT_type)?,
        })
    };
    record.children().iter().filter_map(field).collect()
}

fn size_and_kind(entry: &DebugEntry) -> Option<(u64, GoKind)> {
    let size = entry.number(gimli::DW_AT_byte_size).unwrap_or(WORD_BYTES);
    let target = || referred_to(entry, gimli::DW_AT_type);
    let element = || referred_to(entry, ELEMENT);
    let kind = match (entry.tag(), entry.number(KIND).unwrap_or(0) as u8) {
        (_, GoType::INTERFACE) => {
            let has_methods = member(&struct_behind(entry.clone())?, "tab").is_some();
            return Some((2 * WORD_BYTES, GoKind::Interface { has_methods }));
        }
        (_, GoType::MAP) => GoKind::Map { value: element()?, group: group_of(entry)? },
        (_, GoType::CHANNEL) => GoKind::Channel(element()?),
        (_, GoType::SLICE) => GoKind::Slice(element()?),
        (_, GoType::STRING) => GoKind::String,
        (gimli::DW_TAG_subroutine_type, _) => GoKind::Function,
        (gimli::DW_TAG_pointer_type, _) => target().map_or(GoKind::UnsafePointer, GoKind::Pointer),
        (gimli::DW_TAG_array_type, _) => GoKind::Array(target()?),
        (gimli::DW_TAG_structure_type, _) => {
            // A struct without a name is spelt out, with spaces.
            let name = entry.name()?;
            let package =
                Some(go_package_of(&name)).filter(|package| *package != name && !package.contains(' '));
            GoKind::Struct { fields: fields_of(entry), package: package.unwrap_or_default().to_owned() }
        }
        _ => GoKind::Scalar,
    };
    Some((size, kind))
}

impl GoDebugInfo {
    pub fn of(object: &'static Object) -> Option<Self> {
        object.variable_info().map(Self)
    }

    pub fn struct_named(self, name: &str) -> Option<GoTypeId> {
        id_of(&self.0.definition(name)?)
    }

    pub fn offset_of(self, record: &str, field: &str) -> Option<u64> {
        member(&self.0.definition(record)?, field)?.number(gimli::DW_AT_data_member_location)
    }

    /// `offset` is that of a [`GoTypeId::Declared`].
    pub fn type_at(self, offset: u64) -> Option<GoType> {
        let dwarf = &self.0.dwarf;
        let offset = DebugInfoOffset(offset as usize);
        let unit = dwarf.unit(dwarf.unit_holding(offset)?)?;
        let entry = DebugEntry::at(dwarf, unit, offset.to_unit_offset(&unit.raw().header)?)?;
        // Maps, channels and interfaces are typedefs too, but have a kind.
        let mut chain =
            std::iter::successors(Some(entry), |entry| entry.follow(gimli::DW_AT_type)).take(MOST_TYPEDEFS);
        let entry =
            chain.find(|entry| entry.tag() != gimli::DW_TAG_typedef || entry.number(KIND).is_some())?;
        let (size, kind) = size_and_kind(&entry)?;
        Some(GoType::new(&entry.name()?, size, kind))
    }

    /// The last of the packages' variables that starts no later than `address`, with its start.
    pub fn global_before(self, address: u64) -> Option<(u64, GoVariable)> {
        let (start, entry) = self.0.variable_before(Storage::Static, address)?;
        Some((start, variable_of(&entry)?))
    }

    /// What the closures of the function at `entry` have captured, each with its offset.
    pub fn captures(self, entry: u64) -> Vec<(u64, GoVariable)> {
        let children = self.0.function_at(entry).map(|function| function.children()).unwrap_or_default();
        children
            .iter()
            .filter_map(|child| Some((child.number(CLOSURE_OFFSET)?, variable_of(child)?)))
            .collect()
    }

    /// The variables that lie in the frame at `address`, from the outermost scope inwards.
    pub fn locals_at(self, address: u64) -> Vec<GoLocal> {
        let mut locals = Vec::new();
        let Some(real) = self.0.function_at(address) else { return locals };
        let mut scope = real.clone();
        let mut function = String::new();
        for _ in 0..DEEPEST_SCOPE {
            if scope.tag() != gimli::DW_TAG_lexical_block {
                function = scope.name().unwrap_or_default();
            }
            let children = scope.children();
            locals.extend(children.iter().filter_map(|child| {
                let parts = Location::of(child, &real, address)?.parts_in_frame()?;
                Some(GoLocal { variable: variable_of(child)?, function: function.clone(), parts })
            }));
            let Some(inner) = children.into_iter().find(|child| child.covers(address) == Some(true)) else {
                break;
            };
            scope = inner;
        }
        locals
    }
}
