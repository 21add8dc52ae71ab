//! The standard containers of libstdc++, libc++ and Rust, whose pointers do not have their elements' types.
//!
//! Knowing them also gives their lengths, so that a stale pointer in their spare room keeps nothing. One that is not
//! known, or whose fields have other names, is followed like any other struct.

use rustc_hash::FxHashMap;

use super::slots::{Count, Slot, ValueReader};
use super::views::{Span, View};
use crate::heap::graph::WORD_BYTES;
use crate::symbols::{Record, TypeId, TypeKind, Types};

/// A container's fields lie within this many structs of it.
pub const DEEPEST_FIELD: u32 = 6;
/// libstdc++'s `deque` has chunks of this many bytes, or of one element.
const CHUNK_BYTES: u64 = 512;
/// libc++'s has chunks of this many bytes, or of the number of elements below.
const LIBCXX_CHUNK_BYTES: u64 = 4096;
const LIBCXX_LEAST_PER_CHUNK: u64 = 16;

/// The template, which of its arguments is the element, and the bytes of links at the start of a node.
const LINKED: [(&str, usize, u64); 8] = [
    ("std::_Rb_tree", 1, 32),
    ("std::_Hashtable", 1, 8),
    ("std::_List_base", 0, 16),
    ("std::_Fwd_list_base", 0, 8),
    ("std::__tree", 0, 32),
    ("std::__hash_table", 0, 16),
    ("std::__list_imp", 0, 16),
    ("std::__forward_list_base", 0, 8),
];

/// Each number is the offset of a field, unless it says otherwise.
#[derive(Clone, Copy)]
pub enum Container {
    /// C++'s `vector`. `size` is its element's.
    Vector {
        element: TypeId,
        size: u64,
        begin: u64,
        end: u64,
    },
    /// Rust's `Vec`, boxed slice and `VecDeque`.
    Ring {
        element: TypeId,
        data: u64,
        head: Option<u64>,
        length: u64,
    },
    /// The iterators `start` and `finish` are each an element, its chunk's start and end, and its chunk's slot.
    Deque {
        element: TypeId,
        size: u64,
        slots: u64,
        start: u64,
        finish: u64,
    },
    /// `begin` points to the first slot in use, and `start` is the first element's index from there.
    LibcxxDeque {
        element: TypeId,
        size: u64,
        slots: u64,
        begin: u64,
        start: u64,
        length: u64,
    },
    /// `links` is a number of bytes.
    Linked {
        element: TypeId,
        links: u64,
        buckets: Option<u64>,
        length: Option<u64>,
    },
    /// C++'s string. libc++'s is short, and has no pointer, unless its first bit is set.
    Text {
        element: TypeId,
        data: u64,
        length: u64,
        has_long_bit: bool,
    },
    /// Rust's `HashMap` and `HashSet`.
    Table {
        element: TypeId,
        control: u64,
        length: u64,
    },
    BTree {
        element: TypeId,
        length: u64,
    },
}

#[derive(Default)]
pub struct Containers(FxHashMap<TypeId, Option<Container>>);

impl Containers {
    pub fn of(&mut self, id: TypeId, record: &Record, types: &mut Types) -> Option<Container> {
        *self.0.entry(id).or_insert_with(|| recognise(record, types))
    }
}

/// The offset and the type of a field, which may lie in a base or in another field.
pub fn find_field(record: &Record, name: &str, types: &mut Types, depth: u32) -> Option<(u64, TypeId)> {
    if let Some(own) = record.members.iter().find(|member| member.name.as_deref() == Some(name)) {
        return Some((own.offset, own.type_id));
    }
    let depth = depth.checked_sub(1)?;
    record.members.iter().find_map(|member| {
        let TypeKind::Record(inner) = &types.get(member.type_id).kind else { return None };
        let (offset, type_id) = find_field(inner, name, types, depth)?;
        Some((member.offset.checked_add(offset)?, type_id))
    })
}

/// Newer maps of libc++ have only an empty tag as the argument at `index`. Their allocator, the last, has the element.
fn element_of_node(record: &Record, index: usize, types: &mut Types) -> Option<TypeId> {
    let declared = *record.arguments.get(index)?;
    if types.get(declared).size > 0 {
        return Some(declared);
    }
    let TypeKind::Record(allocator) = &types.get(*record.arguments.last()?).kind else { return None };
    allocator.arguments.first().copied()
}

fn recognise(record: &Record, types: &mut Types) -> Option<Container> {
    let is = |template: &str| record.template == template;
    let argument = |index: usize| record.arguments.get(index).copied();
    let size = argument(0).map(|element| types.get(element).size).filter(|&size| size > 0);
    if record.path.starts_with("alloc::boxed::Box<[") {
        let (data, pointer) = find_field(record, "data_ptr", types, 0)?;
        let TypeKind::Pointer { target, .. } = types.get(pointer).kind else { return None };
        let (length, _) = find_field(record, "length", types, 0)?;
        return Some(Container::Ring { element: target?, data, head: None, length });
    }
    let mut field = |name| find_field(record, name, types, DEEPEST_FIELD).map(|(offset, _)| offset);
    if let Some(&(_, index, links)) = LINKED.iter().find(|(template, ..)| is(template)) {
        let buckets = field("_M_buckets").or_else(|| field("__bucket_list_"));
        let length = field("_M_element_count").or_else(|| field("__size_")).or_else(|| field("__p2_"));
        let element = element_of_node(record, index, types)?;
        return Some(Container::Linked {
            element,
            links: links.next_multiple_of(types.alignment(element)),
            buckets,
            length,
        });
    }
    let element = argument(0)?;
    // libstdc++'s `vector` and `deque` lack the fields of libc++'s, and are known by their bases.
    Some(if is("std::_Vector_base") {
        Container::Vector { element, size: size?, begin: field("_M_start")?, end: field("_M_finish")? }
    } else if is("std::vector") {
        Container::Vector { element, size: size?, begin: field("__begin_")?, end: field("__end_")? }
    } else if is("std::basic_string") {
        match field("_M_string_length") {
            Some(length) => Container::Text { element, data: field("_M_p")?, length, has_long_bit: false },
            None => {
                let data = field("__l")? + 2 * WORD_BYTES;
                Container::Text { element, data, length: WORD_BYTES, has_long_bit: true }
            }
        }
    } else if is("std::_Deque_base") {
        let slots = field("_M_map")?;
        Container::Deque {
            element,
            size: size?,
            slots,
            start: field("_M_start")?,
            finish: field("_M_finish")?,
        }
    } else if is("std::deque") {
        Container::LibcxxDeque {
            element,
            size: size?,
            slots: field("__map_")?,
            begin: field("__begin_")?,
            start: field("__start_")?,
            length: field("__size_")?,
        }
    } else if is("alloc::vec::Vec") || is("alloc::collections::vec_deque::VecDeque") {
        Container::Ring { element, data: field("ptr")?, head: field("head"), length: field("len")? }
    } else if is("hashbrown::raw::RawTable") {
        Container::Table { element, control: field("ctrl")?, length: field("items")? }
    } else if is("alloc::collections::btree::map::BTreeMap") {
        let length = field("length")?;
        // A set is a map whose values have no size.
        let value = argument(1).filter(|&value| types.get(value).size > 0);
        Container::BTree { element: value.unwrap_or(element), length }
    } else {
        return None;
    })
}

impl Container {
    /// Returns `None` if the word's declared type is what counts.
    pub fn slot_at(self, offset: u64, read: ValueReader) -> Option<Slot> {
        let holding = |view, type_id, count| Slot::holding(view, Some(Count { type_id, count }));
        Some(match self {
            Self::Vector { element, size, begin, end } if offset == begin => {
                let count = read(end).saturating_sub(read(begin)) / size;
                holding(View::Array { element, live: Span { first: 0, count } }, element, count)
            }
            Self::Ring { element, data, head, length } if offset == data => {
                let live = Span { first: head.map_or(0, read), count: read(length) };
                holding(View::Array { element, live }, element, live.count)
            }
            Self::Deque { element, size, slots, start, finish } if offset == slots => {
                let per_chunk = (CHUNK_BYTES / size).max(1);
                let index_of = |iterator: u64| {
                    let [current, chunk, _, slot] =
                        [0, 1, 2, 3].map(|word| read(iterator + word * WORD_BYTES));
                    let chunks_before = slot.saturating_sub(read(slots)) / WORD_BYTES;
                    chunks_before
                        .saturating_mul(per_chunk)
                        .saturating_add(current.saturating_sub(chunk) / size)
                };
                let live =
                    Span { first: index_of(start), count: index_of(finish).saturating_sub(index_of(start)) };
                holding(View::Chunks { element, per_chunk, live }, element, live.count)
            }
            Self::LibcxxDeque { element, size, slots, begin, start, length } if offset == slots => {
                let per_chunk = (LIBCXX_CHUNK_BYTES / size).max(LIBCXX_LEAST_PER_CHUNK);
                let chunks_before = read(begin).saturating_sub(read(slots)) / WORD_BYTES;
                let first = chunks_before.saturating_mul(per_chunk).saturating_add(read(start));
                let live = Span { first, count: read(length) };
                holding(View::Chunks { element, per_chunk, live }, element, live.count)
            }
            Self::Linked { element, links, buckets, length } if Some(offset) == buckets => {
                Slot::holding(View::Buckets { element, links, entries: length.map(read) }, None)
            }
            Self::Text { element, data, length, has_long_bit }
                if offset == data && (!has_long_bit || read(0) & 1 == 1) =>
            {
                // A zero ends the text.
                let count = read(length).saturating_add(1);
                holding(View::Array { element, live: Span { first: 0, count } }, element, count)
            }
            Self::Linked { element, links, .. } => View::link(element, links),
            Self::Table { element, control, length } if offset == control => {
                holding(View::Table(element), element, read(length))
            }
            Self::BTree { .. } => return None,
            _ => Slot::DOUBTFUL,
        })
    }
}
