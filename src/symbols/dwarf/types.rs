//! The layouts of a program's types, read from DWARF as they are needed. `--retainers` follows pointers by them.

use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::PAGE_SIZE;
use gimli::UnitOffset;
use rustc_hash::FxHashMap;

use super::entry::DebugEntry;
use super::type_names::{self, is_library_type, path_of};
use super::unit::DwarfUnit;
use crate::symbols::Object;

/// A limit on chains of typedefs and arrays, which a damaged file may make circular.
const MOST_HOPS: usize = 32;
const POINTER_BYTES: u64 = 8;
const LARGEST_NATURAL_ALIGNMENT: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TypeId(u32);

/// A type without its typedefs and qualifiers.
pub struct Type {
    /// This is 0 if it is not known, as for a flexible array.
    pub size: u64,
    pub kind: TypeKind,
}

pub enum TypeKind {
    Number,
    Pointer {
        target: Option<TypeId>,
        /// By its type, something else usually owns what it points to.
        is_borrower: bool,
    },
    /// An array of several dimensions counts as one of one.
    Array {
        element: TypeId,
    },
    Record(Record),
    Unknown,
}

/// A struct, a class, a union, or one of Rust's enums.
#[derive(Default)]
pub struct Record {
    /// Its whole name, as the compiler spells it. An unnamed one has an empty path.
    pub path: String,
    /// Its path without arguments, and without the inline namespaces that a build of C++'s library may have:
    /// `std::__1::vector<int>` has `std::vector`.
    pub template: String,
    /// Its fields are a library's business, and mean nothing to the user.
    pub is_library: bool,
    pub is_union: bool,
    pub is_rust: bool,
    /// Such a base has no fixed offset, and is not among the members.
    pub has_virtual_base: bool,
    /// Each has the offset of its first byte, and its bits from there.
    pub bit_fields: Vec<(Member, Range<u64>)>,
    /// The bases and the fields are sorted by offset.
    pub members: Vec<Member>,
    /// The field that says which variant of an enum this is.
    pub tag: Option<Member>,
    /// Each variant has its tag's value, but for the one that stands for all other values.
    pub variants: Vec<(Option<u64>, Member)>,
    /// The arguments of its template that are types.
    pub arguments: Vec<TypeId>,
}

#[derive(Clone)]
pub struct Member {
    /// A base class has none.
    pub name: Option<Rc<str>>,
    pub offset: u64,
    pub type_id: TypeId,
}

struct KnownType {
    entry: DebugEntry<'static>,
    layout: Option<Rc<Type>>,
    name: Option<Rc<str>>,
    alignment: Option<u64>,
}

/// The types of one process.
pub struct Types {
    /// A type that one of these only declares may be defined in any.
    objects: Vec<&'static Object>,
    known: Vec<KnownType>,
    ids: FxHashMap<(*const DwarfUnit, UnitOffset), TypeId>,
}

/// Steps past typedefs and qualifiers. For `void`, this gives `None`.
fn underlying(mut entry: DebugEntry) -> Option<DebugEntry> {
    for _ in 0..MOST_HOPS {
        if entry.tag() != gimli::DW_TAG_typedef && !type_names::is_qualifier(entry.tag()) {
            return Some(entry);
        }
        entry = entry.follow(gimli::DW_AT_type)?;
    }
    None
}

/// The product of an array's dimensions. It is 0 if one is not stated.
pub(super) fn length_of(array: &DebugEntry) -> u64 {
    let dimensions = array.children().into_iter().map(|range| {
        let from_bound = range.number(gimli::DW_AT_upper_bound).map(|bound| bound.wrapping_add(1));
        range.number(gimli::DW_AT_count).or(from_bound).unwrap_or(0)
    });
    dimensions.fold(1, u64::saturating_mul)
}

/// A `const char *` is mostly a view of text, and often outlives it.
fn is_constant_number(entry: DebugEntry<'static>) -> bool {
    entry.tag() == gimli::DW_TAG_const_type
        && underlying(entry).is_some_and(|plain| plain.tag() == gimli::DW_TAG_base_type)
}

fn template_of(path: &str) -> String {
    let plain = path.split('<').next().unwrap_or_default();
    match plain.rsplit_once("::") {
        Some((scope, name)) if scope.starts_with("std::__") => format!("std::{name}"),
        _ => plain.to_owned(),
    }
}

fn is_pointer(tag: gimli::DwTag) -> bool {
    [gimli::DW_TAG_pointer_type, gimli::DW_TAG_reference_type, gimli::DW_TAG_rvalue_reference_type]
        .contains(&tag)
}

impl Types {
    pub fn new(objects: Vec<&'static Object>) -> Self {
        Self { objects, known: Vec::new(), ids: FxHashMap::default() }
    }

    pub(super) fn intern(&mut self, entry: DebugEntry<'static>) -> TypeId {
        *self.ids.entry((std::ptr::from_ref(entry.unit), entry.offset())).or_insert_with(|| {
            self.known.push(KnownType { entry, layout: None, name: None, alignment: None });
            TypeId(self.known.len() as u32 - 1)
        })
    }

    /// The struct or class with this whole name.
    pub fn named(&mut self, path: &str) -> Option<TypeId> {
        let entry = self.definition(path)?;
        Some(self.intern(entry))
    }

    /// The name as a programmer would write it.
    pub fn name(&mut self, id: TypeId) -> Rc<str> {
        let known = &mut self.known[id.0 as usize];
        known.name.get_or_insert_with(|| type_names::as_written(&known.entry).into()).clone()
    }

    /// The name behind a type's typedefs, if there is one.
    pub fn plain_name(&mut self, id: TypeId) -> Rc<str> {
        let entry = underlying(self.known[id.0 as usize].entry.clone());
        let named = entry.filter(|entry| entry.name().is_some()).map(|entry| self.intern(entry));
        self.name(named.unwrap_or(id))
    }

    pub fn get(&mut self, id: TypeId) -> Rc<Type> {
        let known = &self.known[id.0 as usize];
        if let Some(layout) = &known.layout {
            return layout.clone();
        }
        let layout = Rc::new(match self.resolve(known.entry.clone()) {
            Some(entry) => {
                Type { size: self.size_of(entry.clone()).unwrap_or(0), kind: self.kind_of(&entry) }
            }
            None => Type { size: 0, kind: TypeKind::Unknown },
        });
        self.known[id.0 as usize].layout = Some(layout.clone());
        layout
    }

    /// The number of bytes that a value's address is a multiple of.
    pub fn alignment(&mut self, id: TypeId) -> u64 {
        self.alignment_within(id, MOST_HOPS)
    }

    fn alignment_within(&mut self, id: TypeId, depth: usize) -> u64 {
        let Some(depth) = depth.checked_sub(1) else { return 1 };
        if let Some(known) = self.known[id.0 as usize].alignment {
            return known;
        }
        // This stands while it is worked out, since a damaged file may make a type contain itself.
        self.known[id.0 as usize].alignment = Some(1);
        let entry = self.resolve(self.known[id.0 as usize].entry.clone());
        let parts =
            entry.iter().flat_map(DebugEntry::children).filter(|child| child.tag() == gimli::DW_TAG_member);
        let stated =
            entry.iter().cloned().chain(parts).filter_map(|entry| entry.number(gimli::DW_AT_alignment)).max();
        let layout = self.get(id);
        let natural = match &layout.kind {
            TypeKind::Record(record) => record
                .members
                .iter()
                .map(|member| self.alignment_within(member.type_id, depth))
                .max()
                .unwrap_or(1),
            &TypeKind::Array { element } => self.alignment_within(element, depth),
            _ => layout.size.min(LARGEST_NATURAL_ALIGNMENT),
        };
        let alignment = natural.max(stated.unwrap_or(1)).clamp(1, PAGE_SIZE);
        self.known[id.0 as usize].alignment = Some(alignment);
        alignment
    }

    fn definition(&self, path: &str) -> Option<DebugEntry<'static>> {
        self.objects.iter().find_map(|object| object.variable_info()?.definition(path))
    }

    /// The entry that has a type's layout.
    fn resolve(&self, entry: DebugEntry<'static>) -> Option<DebugEntry<'static>> {
        let entry = underlying(entry)?;
        if entry.is(gimli::DW_AT_declaration) { self.definition(&path_of(&entry)?) } else { Some(entry) }
    }

    fn size_of(&self, mut entry: DebugEntry<'static>) -> Option<u64> {
        let mut count: u64 = 1;
        for _ in 0..MOST_HOPS {
            if is_pointer(entry.tag()) {
                return count.checked_mul(POINTER_BYTES);
            }
            if entry.tag() != gimli::DW_TAG_array_type {
                return count.checked_mul(entry.number(gimli::DW_AT_byte_size)?);
            }
            count = count.checked_mul(length_of(&entry))?;
            entry = self.resolve(entry.follow(gimli::DW_AT_type)?)?;
        }
        None
    }

    fn type_in(&mut self, entry: &DebugEntry<'static>) -> Option<TypeId> {
        entry.follow(gimli::DW_AT_type).map(|target| self.intern(target))
    }

    fn kind_of(&mut self, entry: &DebugEntry<'static>) -> TypeKind {
        match entry.tag() {
            gimli::DW_TAG_base_type | gimli::DW_TAG_enumeration_type => TypeKind::Number,
            gimli::DW_TAG_array_type => {
                self.type_in(entry).map_or(TypeKind::Unknown, |element| TypeKind::Array { element })
            }
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                TypeKind::Record(self.record(entry))
            }
            tag if is_pointer(tag) => {
                let is_rusts_reference = entry.name().is_some_and(|name| name.starts_with('&'));
                let is_reference = is_rusts_reference || tag != gimli::DW_TAG_pointer_type;
                let is_borrower =
                    is_reference || entry.follow(gimli::DW_AT_type).is_some_and(is_constant_number);
                TypeKind::Pointer { target: self.type_in(entry), is_borrower }
            }
            _ => TypeKind::Unknown,
        }
    }

    fn record(&mut self, entry: &DebugEntry<'static>) -> Record {
        let path = path_of(entry).unwrap_or_default();
        let is_union = entry.tag() == gimli::DW_TAG_union_type;
        let template = template_of(&path);
        let mut record =
            Record { is_library: is_library_type(entry), path, template, is_union, ..Record::default() };
        record.is_rust = type_names::is_rust(entry);
        for child in entry.children() {
            match child.tag() {
                gimli::DW_TAG_member | gimli::DW_TAG_inheritance => {
                    record.members.extend(self.member(&child, is_union));
                    record.bit_fields.extend(self.bit_field(&child));
                    record.has_virtual_base |= child.value(gimli::DW_AT_virtuality).is_some();
                }
                gimli::DW_TAG_template_type_parameter => record.arguments.extend(self.type_in(&child)),
                gimli::DW_TAG_variant_part => self.add_variants(&child, &mut record),
                _ => {}
            }
        }
        record.members.sort_by_key(|member| member.offset);
        record
    }

    /// A static member, a bit field and a virtual base have no fixed offset in bytes, and give `None`.
    fn member(&mut self, entry: &DebugEntry<'static>, is_in_union: bool) -> Option<Member> {
        let is_overlaid = is_in_union && !entry.is(gimli::DW_AT_declaration);
        let offset = entry.number(gimli::DW_AT_data_member_location).or(is_overlaid.then_some(0))?;
        Some(Member { name: entry.name().map(Rc::from), offset, type_id: self.type_in(entry)? })
    }

    fn bit_field(&mut self, entry: &DebugEntry<'static>) -> Option<(Member, Range<u64>)> {
        const BYTE_BITS: u64 = u8::BITS as u64;
        let width = entry.number(gimli::DW_AT_bit_size)?;
        // Before DWARF 5, a field's bits are counted from the top of the word that holds it.
        let first = entry.number(gimli::DW_AT_data_bit_offset).or_else(|| {
            let start = entry.number(gimli::DW_AT_data_member_location).unwrap_or(0);
            let top = start.checked_add(entry.number(gimli::DW_AT_byte_size)?)?.checked_mul(BYTE_BITS)?;
            top.checked_sub(entry.number(gimli::DW_AT_bit_offset)?)?.checked_sub(width)
        })?;
        let member = Member {
            name: Some(entry.name()?.into()),
            offset: first / BYTE_BITS,
            type_id: self.type_in(entry)?,
        };
        Some((member, first % BYTE_BITS..width.checked_add(first % BYTE_BITS)?))
    }

    fn add_variants(&mut self, part: &DebugEntry<'static>, record: &mut Record) {
        record.tag = part.follow(gimli::DW_AT_discr).and_then(|tag| self.member(&tag, false));
        for variant in part.children().into_iter().filter(|child| child.tag() == gimli::DW_TAG_variant) {
            if let Some(member) = variant.children().first().and_then(|only| self.member(only, false)) {
                record.variants.push((variant.number(gimli::DW_AT_discr_value), member));
            }
        }
    }
}
