//! What a block holds, as the pointer that led to it says.

use super::slots::{Claim, Count, Layouts, Position, Slot, ValueReader};
use crate::heap::graph::WORD_BYTES;
use crate::heap::graph::objects::Entry;
use crate::symbols::{TypeId, TypeKind};

/// This bit is set in the control byte of a hash table's bucket that is empty or deleted.
pub const VACANT: u64 = 0x80;

/// The elements that are in use.
#[derive(Clone, Copy)]
pub struct Span {
    pub first: u64,
    pub count: u64,
}

/// Each starts where the pointer points.
#[derive(Clone, Copy)]
pub enum View {
    Untyped,
    /// One value, with anything before and after it.
    Single(TypeId),
    /// The live elements may wrap round.
    Array {
        element: TypeId,
        live: Span,
    },
    /// A struct of Rust's that ends in a slice, as what an `Arc<[T]>` points to does. `slice` is the offset of that.
    WithSlice {
        head: TypeId,
        element: TypeId,
        slice: u64,
    },
    /// A node of a list, a tree or a hash table: this many bytes of links, and an element.
    Node {
        element: TypeId,
        links: u64,
    },
    /// Pointers to such nodes.
    Buckets {
        element: TypeId,
        links: u64,
        /// How many nodes the table has.
        entries: Option<u64>,
    },
    /// Pointers to arrays, whose elements are numbered through.
    Chunks {
        element: TypeId,
        per_chunk: u64,
        live: Span,
    },
    /// A control byte for each bucket. The buckets go downwards from there.
    Table(TypeId),
    /// A leaf of this type. An inner node has pointers to its children after that.
    BTreeNode(TypeId),
    Object(Object),
}

/// A block that a language runtime reads.
#[derive(Clone, Copy)]
pub struct Object {
    /// The runtime's index in the graph.
    pub runtime: usize,
    pub entry: Entry,
    pub is_leaf: bool,
}

/// The word that is asked about, and the block that it lies in. All are offsets in the block.
pub struct BlockWord<'a> {
    pub offset: u64,
    /// Where the view starts.
    pub start: u64,
    pub end: u64,
    pub read: ValueReader<'a>,
}

impl View {
    /// A word that may point to a node. It may also be a count, so only a node's start will do.
    pub fn link(element: TypeId, links: u64) -> Slot {
        let count = Count { type_id: element, count: 1 };
        Slot { is_librarys: false, ..Slot::holding(Self::Node { element, links }, Some(count)) }
    }

    /// The view through a plain pointer, which has `room` bytes of its block from there on.
    pub fn through_pointer(target: TypeId, room: u64, layouts: &mut Layouts) -> (Self, Option<Count>) {
        let layout = layouts.types.get(target);
        let is_flexible = matches!(&layout.kind, TypeKind::Record(record)
            if record.members.last().is_some_and(|last| layouts.is_flexible(last)));
        if layout.size <= 1 || (layout.size > room && !is_flexible) {
            return (Self::Untyped, None);
        }
        // rustc gives a last field of unknown size no room in its struct, and a slice the type of its element.
        if let TypeKind::Record(record) = &layout.kind
            && let Some(last) =
                record.members.last().filter(|last| !is_flexible && last.offset >= layout.size)
        {
            let element = last.type_id;
            return match room.saturating_sub(last.offset).checked_div(layouts.types.get(element).size) {
                Some(count) => (
                    Self::WithSlice { head: target, element, slice: last.offset },
                    Some(Count { type_id: element, count }),
                ),
                None => (Self::Single(target), Some(Count { type_id: target, count: 1 })),
            };
        }
        if is_flexible || !room.is_multiple_of(layout.size) {
            return (Self::Single(target), Some(Count { type_id: target, count: 1 }));
        }
        let count = room / layout.size;
        (
            Self::Array { element: target, live: Span { first: 0, count } },
            Some(Count { type_id: target, count }),
        )
    }

    pub fn slot_at(self, word: &BlockWord, layouts: &mut Layouts) -> Slot {
        if let Self::Table(element) = self {
            return in_table(element, word, layouts);
        }
        let Some(offset) = word.offset.checked_sub(word.start) else {
            // A pointer to a part of a block says little of the rest, which may be a tree's links.
            return Slot { claim: Claim::Stray, ..Slot::UNTYPED };
        };
        let position = |type_id| Position { type_id, start: word.start, offset };
        match self {
            Self::Untyped | Self::Table(_) | Self::Object(_) => Slot::UNTYPED,
            Self::Single(value) => layouts.slot_at(position(value), word.read),
            Self::Array { element, live } => {
                let size = layouts.types.get(element).size;
                if size <= 1 {
                    return Slot::DOUBTFUL;
                }
                let capacity = (word.end - word.start).div_ceil(size);
                if (offset / size + capacity - live.first % capacity) % capacity >= live.count {
                    return Slot::DOUBTFUL;
                }
                layouts.slot_at(position(element).in_element(element, size), word.read)
            }
            Self::WithSlice { head, slice, .. } if offset < slice => {
                layouts.slot_at(position(head), word.read)
            }
            Self::WithSlice { element, slice, .. } => {
                let all = Self::Array { element, live: Span { first: 0, count: u64::MAX } };
                all.slot_at(&BlockWord { start: word.start + slice, ..*word }, layouts)
            }
            Self::Node { element, links } => match offset.checked_sub(links) {
                Some(offset) if offset < layouts.types.get(element).size => layouts
                    .slot_at(Position { type_id: element, start: word.start + links, offset }, word.read),
                Some(_) => Slot::DOUBTFUL,
                None => Self::link(element, links),
            },
            Self::Buckets { element, links, .. } => Self::link(element, links),
            Self::Chunks { element, per_chunk, live } => {
                in_chunks(element, per_chunk, live, offset / WORD_BYTES)
            }
            Self::BTreeNode(leaf) if offset >= layouts.types.get(leaf).size => Slot::holding(self, None),
            Self::BTreeNode(leaf) => layouts.slot_at(position(leaf), word.read),
        }
    }
}

/// The chunk after the last element is in use too. The other slots still point to chunks that were freed.
fn in_chunks(element: TypeId, per_chunk: u64, live: Span, chunk: u64) -> Slot {
    let end = live.first.saturating_add(live.count);
    if !(live.first / per_chunk..=end / per_chunk).contains(&chunk) {
        return Slot::DOUBTFUL;
    }
    let first = live.first.saturating_sub(chunk * per_chunk);
    let count = (end - chunk * per_chunk).min(per_chunk) - first;
    Slot::holding(View::Array { element, live: Span { first, count } }, None)
}

fn in_table(element: TypeId, word: &BlockWord, layouts: &mut Layouts) -> Slot {
    let size = layouts.types.get(element).size;
    if word.offset >= word.start || size == 0 {
        return Slot::DOUBTFUL;
    }
    let bucket = (word.start - word.offset - 1) / size;
    match word.start.checked_sub((bucket + 1) * size) {
        Some(start) if (word.read)(word.start + bucket) & VACANT == 0 => {
            layouts.slot_at(Position { type_id: element, start, offset: word.offset - start }, word.read)
        }
        _ => Slot::DOUBTFUL,
    }
}
