//! Reads the descriptors of types that the runtime keeps for `reflect` and the collector. They survive stripping, and
//! an interface names its value's type by one.

use std::ops::Range;

use emumassif_syscalls::Addr;
use rustc_hash::FxHashMap;

use super::image::Image;
use super::release::Release;
use crate::heap::graph::WORD_BYTES;
use crate::symbols::{GoField, GoKind, GoType, GoTypeId};

// These are the offsets in an `abi.Type`.
const SIZE: u64 = 0;
const POINTER_BYTES: u64 = 8;
const FLAGS: u64 = 20;
const ALIGNMENT: u64 = 21;
const KIND: u64 = 23;
const MASK: u64 = 32;
const NAME: u64 = 40;
// These are the offsets of what follows it for some kinds.
const ELEMENT: u64 = 48;
const MAP_VALUE: u64 = 56;
const MAP_GROUP: u64 = 64;
/// Only a struct with unexported fields names this.
const PACKAGE: u64 = 48;
const MEMBERS: u64 = 56;
const MEMBER_COUNT: u64 = 64;
// These are the offsets in a `StructField`, and its size.
const FIELD_NAME: u64 = 0;
const FIELD_TYPE: u64 = 8;
const FIELD_OFFSET: u64 = 16;
const FIELD_BYTES: u64 = 24;

const KIND_BITS: u8 = 31;
/// The name starts with a star that belongs to the pointer's type.
const FLAG_EXTRA_STAR: u8 = 2;
const FLAG_LAZY_MASK: u8 = 16;
/// An interface holds the value itself. This bit was the kind's until Go 1.26.
const FLAG_DIRECT: u8 = 32;

/// These limit what a damaged descriptor can cost.
const MOST_FIELDS: u64 = 1 << 16;
const LARGEST_TYPE: u64 = 1 << 32;
const LONGEST_NAME: u64 = 1 << 10;
/// A type that `reflect` has made, or a plugin's, has its name elsewhere.
const NAMELESS: &str = "(unnamed type)";

#[derive(Clone, Copy)]
pub struct Descriptor<'a> {
    pub address: Addr,
    pub image: Image<'a>,
}

/// Where the program's own descriptors lie.
pub fn section(image: Image) -> Range<Addr> {
    let linked =
        image.module.object.go_tables().and_then(|tables| tables.type_descriptors()).unwrap_or_default();
    image.module.loaded(linked.start)..image.module.loaded(linked.end)
}

/// A name is a byte of flags, its length as a varint, and its text.
fn name_at(address: Addr, image: Image) -> String {
    const CONTINUES: u64 = 0x80;
    let [low, high] = [1, 2].map(|offset| u64::from(image.byte(address + offset)));
    let (start, length) = if low < CONTINUES { (2, low) } else { (3, low - CONTINUES + high * CONTINUES) };
    let text = (0..length.min(LONGEST_NAME)).map(|offset| image.byte(address + start + offset));
    String::from_utf8_lossy(&Vec::from_iter(text)).into_owned()
}

impl Descriptor<'_> {
    pub fn id(self) -> GoTypeId {
        GoTypeId::Described(self.address.0)
    }

    pub fn size(self) -> u64 {
        self.image.word(self.address + SIZE)
    }

    /// A value has no pointers after this many bytes.
    pub fn pointer_bytes(self) -> u64 {
        self.image.word(self.address + POINTER_BYTES)
    }

    fn has_flag(self, flag: u8) -> bool {
        self.image.byte(self.address + FLAGS) & flag != 0
    }

    pub fn is_direct(self) -> bool {
        self.has_flag(FLAG_DIRECT) || self.image.byte(self.address + KIND) & FLAG_DIRECT != 0
    }

    /// It has a bit for each word. Returns `None` if it has not been made yet.
    pub fn mask(self, release: Release) -> Option<Addr> {
        let mask = self.image.pointer(self.address + MASK);
        if !release.has_lazy_masks || !self.has_flag(FLAG_LAZY_MASK) {
            return Some(mask);
        }
        // One that is being made is a variable's address, and a finished one lies outside the program's file.
        let made = self.image.pointer(mask);
        (!made.is_null() && !self.image.is_static(made)).then_some(made)
    }

    fn name(self, section: &Range<Addr>) -> Option<String> {
        let place = section.start + self.image.half_word(self.address + NAME).into();
        if !section.contains(&self.address) || !section.contains(&place) {
            return None;
        }
        let name = name_at(place, self.image);
        Some(name.strip_prefix('*').filter(|_| self.has_flag(FLAG_EXTRA_STAR)).unwrap_or(&name).to_owned())
    }

    /// Whether what lies at its address looks like one of the program's own descriptors.
    pub fn is_plausible(self, section: &Range<Addr>) -> bool {
        section.contains(&self.address)
            && self.address.0.is_multiple_of(WORD_BYTES)
            && (1..=GoType::UNSAFE_POINTER).contains(&(self.image.byte(self.address + KIND) & KIND_BITS))
            && [1, 2, 4, 8].contains(&self.image.byte(self.address + ALIGNMENT))
            && self.pointer_bytes() <= self.size()
            && self.size() < LARGEST_TYPE
    }

    fn fields(self) -> Vec<GoField> {
        let Self { address, image } = self;
        let first = image.pointer(address + MEMBERS);
        let records =
            (0..image.word(address + MEMBER_COUNT).min(MOST_FIELDS)).map(|index| first + index * FIELD_BYTES);
        let field = |record: Addr| GoField {
            name: name_at(image.pointer(record + FIELD_NAME), image).into(),
            offset: image.word(record + FIELD_OFFSET),
            type_id: GoTypeId::Described(image.word(record + FIELD_TYPE)),
        };
        records.map(field).collect()
    }

    pub fn read(self) -> GoType {
        let word = |offset| self.image.word(self.address + offset);
        let type_at = |offset| GoTypeId::Described(word(offset));
        let kind = match self.image.byte(self.address + KIND) & KIND_BITS {
            GoType::ARRAY => GoKind::Array(type_at(ELEMENT)),
            GoType::CHANNEL => GoKind::Channel(type_at(ELEMENT)),
            GoType::FUNCTION => GoKind::Function,
            GoType::INTERFACE => GoKind::Interface { has_methods: word(MEMBER_COUNT) > 0 },
            GoType::MAP => GoKind::Map { value: type_at(MAP_VALUE), group: type_at(MAP_GROUP) },
            GoType::POINTER => GoKind::Pointer(type_at(ELEMENT)),
            GoType::SLICE => GoKind::Slice(type_at(ELEMENT)),
            GoType::STRING => GoKind::String,
            GoType::STRUCT => {
                GoKind::Struct { fields: self.fields(), package: name_at(Addr(word(PACKAGE)), self.image) }
            }
            GoType::UNSAFE_POINTER => GoKind::UnsafePointer,
            _ => GoKind::Scalar,
        };
        GoType::new(self.name(&section(self.image)).as_deref().unwrap_or(NAMELESS), self.size(), kind)
    }
}

/// The program's structs by their names. No table lists them all, so they are known by their looks.
pub fn find_structs(image: Image) -> FxHashMap<String, GoTypeId> {
    let section = section(image);
    let bytes = image.file.bytes_at(image.module.linked(section.start));
    let kinds = bytes.iter().take((section.end - section.start) as usize).skip(KIND as usize);
    let mut structs = FxHashMap::default();
    for (index, kind) in (0..).zip(kinds.step_by(WORD_BYTES as usize)) {
        let descriptor = Descriptor { address: section.start + index * WORD_BYTES, image };
        if kind & KIND_BITS == GoType::STRUCT
            && section.contains(&image.pointer(descriptor.address + MEMBERS))
            && let Some(name) = descriptor.name(&section)
        {
            structs.entry(name).or_insert(descriptor.id());
        }
    }
    structs
}
