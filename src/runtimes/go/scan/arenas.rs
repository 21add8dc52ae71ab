//! Go's map from addresses to spans, and the bits by which its collector knows an object's pointers.

use std::ops::Range;

use emumassif_syscalls::{Addr, Memory};

use super::descriptors::Descriptor;
use super::image::Image;
use super::records::SpanFields;
use super::release::Release;
use crate::heap::graph::{WORD_BYTES, for_each_word, word_at};
use crate::runtimes::go::layout::{GO_PAGE_SIZE, SpanLayout, SpanShape};

const ARENA_BYTES: u64 = 64 << 20;
const ARENA_WORDS: u64 = ARENA_BYTES / WORD_BYTES;
/// The table has an entry for each arena in 48 bits, and starts with the negative addresses.
const ARENA_COUNT: u64 = (1 << 48) / ARENA_BYTES;
const ARENA_AT_ZERO: u64 = ARENA_COUNT / 2;
/// No `mheap` is as large.
const HEAP_RECORD_BYTES: u64 = 1 << 20;

const BYTE_BITS: u64 = u8::BITS as u64;
const WORD_BITS: u64 = u64::BITS as u64;
/// The lowest bit of a span's class says that its objects have no pointers.
const CLASS_WITHOUT_POINTERS: u8 = 1;
/// A larger object with pointers starts with its type, unless it has a span to itself.
const LARGEST_WITHOUT_HEADER: u64 = WORD_BITS * WORD_BYTES;
/// Green Tea's marks take this much of a span whose slots are at least two words.
const MARKS_IN_SPAN_BYTES: u64 = 128;

/// Where the pointer bits are kept.
#[derive(Clone, Copy)]
enum Bitmaps {
    /// Go 1.19's arena has a byte for four words. Its high half says which of them come before the last pointer.
    TwoBitsInArena,
    /// That of Go 1.20 and 1.21 has a bit for each word, and then one for each 64 that ends an object's pointers.
    OneBitInArena,
    /// Since then, small objects have theirs in their span, and larger ones go by their types.
    InSpans,
}

impl Bitmaps {
    /// The offset in a `heapArena` of its table of spans, which follows the bits.
    fn spans_offset(self) -> u64 {
        match self {
            Self::TwoBitsInArena => 2 * ARENA_WORDS / BYTE_BITS,
            Self::OneBitInArena => (ARENA_WORDS + ARENA_WORDS / WORD_BITS) / BYTE_BITS,
            Self::InSpans => 0,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Arenas {
    table: Addr,
    bitmaps: Bitmaps,
}

#[derive(Clone, Copy)]
pub struct Span {
    pub record: Addr,
    pub shape: SpanShape,
    pub has_pointers: bool,
}

/// Which of an object's words the collector follows.
pub enum Pointers<'a> {
    None,
    /// It has a bit for each word.
    Mask(u64),
    /// The arena's bits hold for the words before this address.
    InArenaBefore(Addr),
    /// Values of this type follow each other from this address.
    Typed(Descriptor<'a>, Addr),
}

fn index_in_arena(address: Addr) -> u64 {
    address.0 / WORD_BYTES % ARENA_WORDS
}

impl Arenas {
    /// The table's place in `mheap` changes with every release. It is the one word there that leads from a span's
    /// address back to its record.
    pub fn find(heap_record: Addr, span_record: Addr, span_start: Addr, memory: &Memory) -> Option<Self> {
        let mut found = None;
        for_each_word(heap_record..heap_record + HEAP_RECORD_BYTES, memory, |_, table| {
            let all = [Bitmaps::InSpans, Bitmaps::OneBitInArena, Bitmaps::TwoBitsInArena];
            let mut candidates = all.into_iter().map(|bitmaps| Self { table, bitmaps });
            found = found.or_else(|| {
                candidates.find(|arenas| arenas.record_at(span_start, memory) == Some(span_record))
            });
        });
        found
    }

    pub fn extents(self, memory: &Memory) -> Vec<Range<Addr>> {
        let first = self.table + ARENA_AT_ZERO * WORD_BYTES;
        let mut extents = Vec::new();
        for_each_word(first..self.table + ARENA_COUNT * WORD_BYTES, memory, |entry, _| {
            let start = Addr((entry - first) / WORD_BYTES * ARENA_BYTES);
            extents.push(start..start + ARENA_BYTES);
        });
        extents
    }

    fn arena_at(self, address: Addr, memory: &Memory) -> Option<Addr> {
        let index = ARENA_AT_ZERO + address.0 / ARENA_BYTES;
        Some(Addr(word_at(self.table + index * WORD_BYTES, memory))).filter(|arena| !arena.is_null())
    }

    fn record_at(self, address: Addr, memory: &Memory) -> Option<Addr> {
        let spans = self.arena_at(address, memory)? + self.bitmaps.spans_offset();
        Some(Addr(word_at(spans + address.0 % ARENA_BYTES / GO_PAGE_SIZE * WORD_BYTES, memory)))
    }

    pub fn span_at(
        self,
        address: Addr,
        layout: SpanLayout,
        fields: &SpanFields,
        image: Image,
    ) -> Option<Span> {
        let record = self.record_at(address, image.memory)?;
        let shape = layout.shape(record, image.memory)?;
        let has_pointers = image.byte(record + fields.class) & CLASS_WITHOUT_POINTERS == 0;
        Some(Span { record, shape, has_pointers }).filter(|span| span.contains(address))
    }

    /// How many of a slot's bytes come before its object.
    pub fn header_bytes(self, span: &Span) -> u64 {
        let is_medium =
            span.shape.slot_size > LARGEST_WITHOUT_HEADER && !span.shape.is_for_one_large_object();
        if matches!(self.bitmaps, Bitmaps::InSpans) && span.has_pointers && is_medium {
            WORD_BYTES
        } else {
            0
        }
    }

    pub fn pointers_of<'a>(
        self,
        slot: Addr,
        span: &Span,
        fields: &SpanFields,
        release: Release,
        image: Image<'a>,
    ) -> Pointers<'a> {
        let size = span.shape.slot_size;
        let typed = |place: Addr, start| match (Descriptor { address: image.pointer(place), image }) {
            descriptor if descriptor.address.is_null() || descriptor.size() == 0 => Pointers::None,
            descriptor => Pointers::Typed(descriptor, start),
        };
        match self.bitmaps {
            _ if !span.has_pointers => Pointers::None,
            Bitmaps::TwoBitsInArena | Bitmaps::OneBitInArena => {
                Pointers::InArenaBefore(self.end_of_pointers(slot..slot + size, image))
            }
            Bitmaps::InSpans if size <= LARGEST_WITHOUT_HEADER => {
                Pointers::Mask(span.mask_of(slot, release, image))
            }
            Bitmaps::InSpans if self.header_bytes(span) > 0 => typed(slot, slot + WORD_BYTES),
            Bitmaps::InSpans => {
                fields.large_type.map_or(Pointers::None, |field| typed(span.record + field, slot))
            }
        }
    }

    /// The bits after an object's last pointer are those of an earlier object.
    fn end_of_pointers(self, object: Range<Addr>, image: Image) -> Addr {
        let mut address = object.start;
        while address < object.end {
            let Some(arena) = self.arena_at(address, image.memory) else { break };
            let index = index_in_arena(address);
            if let Bitmaps::TwoBitsInArena = self.bitmaps {
                if !image.bit(arena, two_bit_index(index) + BYTE_BITS / 2) {
                    break;
                }
                address = address + WORD_BYTES;
            } else {
                address = address + (WORD_BITS - index % WORD_BITS) * WORD_BYTES;
                if image.bit(arena + ARENA_WORDS / BYTE_BITS, index / WORD_BITS) {
                    break;
                }
            }
        }
        address
    }

    /// This is for a word within [`Pointers::InArenaBefore`].
    pub fn has_pointer_bit(self, address: Addr, image: Image) -> bool {
        let index = index_in_arena(address);
        let bit = if let Bitmaps::TwoBitsInArena = self.bitmaps { two_bit_index(index) } else { index };
        self.arena_at(address, image.memory).is_some_and(|arena| image.bit(arena, bit))
    }
}

fn two_bit_index(word: u64) -> u64 {
    const WORDS_PER_BYTE: u64 = BYTE_BITS / 2;
    word / WORDS_PER_BYTE * BYTE_BITS + word % WORDS_PER_BYTE
}

impl Span {
    pub fn contains(&self, address: Addr) -> bool {
        address - self.shape.start < self.shape.pages * GO_PAGE_SIZE
    }

    /// The bits of a small object's words, with those of later objects above them.
    fn mask_of(&self, slot: Addr, release: Release, image: Image) -> u64 {
        let bytes = self.shape.pages * GO_PAGE_SIZE;
        let has_marks = release.has_marks_in_spans && self.shape.slot_size > WORD_BYTES;
        let end = self.shape.start + bytes - if has_marks { MARKS_IN_SPAN_BYTES } else { 0 };
        let index = (slot - self.shape.start) / WORD_BYTES;
        let first = end - bytes / WORD_BYTES / BYTE_BITS + index / WORD_BITS * WORD_BYTES;
        let [low, high] =
            [first, first + WORD_BYTES].map(|address| u128::from(word_at(address, image.memory)));
        ((high << WORD_BITS | low) >> (index % WORD_BITS)) as u64
    }
}
