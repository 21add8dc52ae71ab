//! The values that a block holds, in terms that suit every language. Debug information and the runtimes describe them,
//! and the retainers count them by type and look for savings in them.

use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::rc::Rc;

use emumassif_syscalls::Addr;
use rustc_hash::FxHashMap;

use super::WORD_BYTES;

/// A type within this many others has no parts, which bounds every recursion over a damaged one.
pub const DEEPEST_LAYOUT: usize = 24;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Layout {
    pub name: Rc<str>,
    pub size: u64,
    pub alignment: u64,
    pub kind: LayoutKind,
    /// They are sorted by offset.
    pub fields: Vec<Field>,
    /// It is a container, and this tells whether it is empty.
    pub length: Option<Length>,
    /// The user can change its definition.
    pub is_users: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum LayoutKind {
    /// Its fields, if it has any, do not account for its bytes one by one.
    Opaque,
    Struct {
        is_ordered_by_compiler: bool,
    },
    Array(LayoutRef),
    /// The tag is a range of its bytes.
    Enum {
        tag: Range<u64>,
        variants: Vec<Variant>,
    },
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Field {
    pub name: Rc<str>,
    pub offset: u64,
    pub layout: LayoutRef,
    /// A bit field has these bits, counted from its offset.
    pub bits: Option<Range<u64>>,
    /// It is a base class or a vtable's pointer, which the user can neither move nor remove.
    pub is_fixed: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Variant {
    pub name: Rc<str>,
    /// One variant may stand for all other values of the tag.
    pub tag: Option<u64>,
    /// Their offsets are from the enum's start.
    pub fields: Vec<Field>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Length {
    /// These bytes are zero in an empty one.
    Count(Range<u64>),
    /// The words at these offsets are equal in an empty one.
    Between(u64, u64),
}

impl Layout {
    pub fn opaque(name: Rc<str>, size: u64, alignment: u64) -> Self {
        let kind = LayoutKind::Opaque;
        Self { name, size, alignment, kind, fields: Vec::new(), length: None, is_users: false }
    }

    pub fn pointer() -> Self {
        Self::opaque("void*".into(), WORD_BYTES, WORD_BYTES)
    }

    /// The bytes between and after its own fields.
    pub fn padding(&self) -> u64 {
        if !matches!(self.kind, LayoutKind::Struct { .. }) || self.fields.is_empty() {
            return 0;
        }
        let mut padding = 0;
        let mut end = 0;
        for field in &self.fields {
            padding += field.offset.saturating_sub(end);
            end = end.max(field.offset + field.size());
        }
        padding + self.size.saturating_sub(end)
    }
}

impl Field {
    pub fn new(name: Rc<str>, offset: u64, layout: LayoutRef) -> Self {
        Self { name, offset, layout, bits: None, is_fixed: false }
    }

    /// A bit field has each byte that it touches.
    pub fn size(&self) -> u64 {
        self.bits.as_ref().map_or(self.layout.size, |bits| bits.end.div_ceil(u8::BITS.into()))
    }

    /// Only a damaged file has a field that does not.
    pub fn fits_in(&self, size: u64) -> bool {
        self.offset.checked_add(self.size()).is_some_and(|end| end <= size)
    }
}

/// Two from one [`LayoutPool`] are equal if their layouts are, and are compared by their addresses.
#[derive(Clone)]
pub struct LayoutRef(Rc<Layout>);

impl Deref for LayoutRef {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.0
    }
}

impl PartialEq for LayoutRef {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for LayoutRef {}

impl Hash for LayoutRef {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Rc::as_ptr(&self.0).hash(state);
    }
}

/// Makes one layout of the copies that each unit of debug information has.
#[derive(Default)]
pub struct LayoutPool(FxHashMap<Layout, LayoutRef>);

impl LayoutPool {
    pub fn intern(&mut self, layout: Layout) -> LayoutRef {
        self.0.entry(layout).or_insert_with_key(|layout| LayoutRef(Rc::new(layout.clone()))).clone()
    }
}

/// How a block's size comes about: it has so many slots, and whatever remains does not depend on them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Storage {
    /// The type that the block counts for. It is the slot's, or that of the part of a slot which the user thinks of.
    pub value: LayoutRef,
    pub slot: LayoutRef,
    pub slots: u64,
    pub need: Need,
    /// A hash table has a control byte for each slot.
    pub bytes_beside_slot: u64,
}

/// How many slots a container would have without its spare capacity.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Need {
    Slots(u64),
    /// It needs those up to the end of the furthest slice. The first slot has this offset in the block.
    Referred {
        start: u64,
    },
}

impl Storage {
    /// It has no spare capacity.
    pub fn full(value: LayoutRef, slots: u64) -> Self {
        Self { slot: value.clone(), value, slots, need: Need::Slots(slots), bytes_beside_slot: 0 }
    }
}

/// The sizes that a runtime rounds its blocks up to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SizeClasses {
    /// They rise.
    pub small: &'static [u64],
    /// A larger block has a multiple of this.
    pub page: u64,
}

impl SizeClasses {
    pub fn slot_for(self, bytes: u64) -> u64 {
        let class = self.small.get(self.small.partition_point(|&class| class < bytes));
        class.copied().unwrap_or_else(|| bytes.next_multiple_of(self.page))
    }
}

/// It is hashed for every block, so the table is left out.
impl Hash for SizeClasses {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.page.hash(state);
    }
}

/// Values that follow each other at a distance of `stride`.
#[derive(Clone, Copy)]
pub struct Run {
    pub first: Addr,
    pub count: u64,
    pub stride: u64,
}

impl Run {
    pub fn one(first: Addr) -> Self {
        Self { first, count: 1, stride: 1 }
    }
}
