//! Reads the runtime's `mspan`, whose fields have moved between releases.

use std::ops::Range;

use emumassif_syscalls::{Addr, Memory};

use crate::symbols::GoDebugInfo;

/// Spans are made of pages of this size.
pub const GO_PAGE_SIZE: u64 = 8192;
/// A larger object has a span to itself.
const LARGEST_SHARING_OBJECT: u64 = 32 << 10;
/// A span of smaller ones has fewer pages than this.
const MOST_SHARED_PAGES: u64 = 16;
/// No span is as large as the address space.
const MOST_PAGES: u64 = (1 << 47) / GO_PAGE_SIZE;

/// The offsets of `startAddr`, `npages`, `nelems`, `gcmarkBits`, `allocCount` and `elemsize`.
#[derive(Clone, Copy)]
pub struct SpanLayout {
    start: u64,
    pages: u64,
    slots: u64,
    marks: u64,
    taken: u64,
    slot_size: u64,
}

/// What stays the same for as long as a span lives.
#[derive(Clone, Copy, PartialEq)]
pub struct SpanShape {
    pub start: Addr,
    pub pages: u64,
    pub slots: u16,
    pub slot_size: u64,
}

impl SpanShape {
    pub fn is_for_one_large_object(self) -> bool {
        self.slot_size > LARGEST_SHARING_OBJECT
    }

    pub fn slot_address(self, index: usize) -> Addr {
        self.start + index as u64 * self.slot_size
    }

    fn is_possible(self) -> bool {
        let most_pages = if self.is_for_one_large_object() { MOST_PAGES } else { MOST_SHARED_PAGES };
        let bytes = self.slot_size.saturating_mul(self.slots.into());
        self.start.0.is_multiple_of(GO_PAGE_SIZE)
            && self.pages < most_pages
            && (1..=self.pages * GO_PAGE_SIZE).contains(&bytes)
    }
}

/// Reads without touching the page, so that the guest's memory stays as it was.
pub fn word(memory: &Memory, address: Addr) -> Option<u64> {
    memory.peek_in_page(address).map(u64::from_le_bytes)
}

impl SpanLayout {
    pub fn of(release: u32) -> Self {
        match release {
            ..=20 => Self { start: 24, pages: 32, slots: 56, marks: 80, taken: 96, slot_size: 104 },
            21 => Self { start: 24, pages: 32, slots: 56, marks: 80, taken: 104, slot_size: 112 },
            22.. => Self { start: 24, pages: 32, slots: 50, marks: 72, taken: 96, slot_size: 104 },
        }
    }

    /// That of a release which we do not know.
    pub fn declared(info: GoDebugInfo) -> Option<Self> {
        let offset = |field| info.offset_of("runtime.mspan", field);
        Some(Self {
            start: offset("startAddr")?,
            pages: offset("npages")?,
            slots: offset("nelems")?,
            marks: offset("gcmarkBits")?,
            taken: offset("allocCount")?,
            slot_size: offset("elemsize")?,
        })
    }

    /// The pages of any span, even one that has no slots.
    pub fn extent(self, span: Addr, memory: &Memory) -> Option<Range<Addr>> {
        let start = word(memory, span + self.start).filter(|start| start.is_multiple_of(GO_PAGE_SIZE))?;
        let pages = word(memory, span + self.pages).filter(|pages| (1..MOST_PAGES).contains(pages))?;
        Some(Addr(start)..Addr(start.checked_add(pages * GO_PAGE_SIZE)?))
    }

    /// Returns `None` if what is at `span` is no `mspan`.
    pub fn shape(self, span: Addr, memory: &Memory) -> Option<SpanShape> {
        let shape = SpanShape {
            start: Addr(word(memory, span + self.start)?),
            pages: word(memory, span + self.pages)?,
            // The field was once wider, but its value always fitted.
            slots: u16::from_le_bytes(memory.peek_in_page(span + self.slots)?),
            slot_size: word(memory, span + self.slot_size)?,
        };
        shape.is_possible().then_some(shape)
    }

    /// The address of the collector's marks, which are a bit for each slot.
    pub fn marks(self, span: Addr, memory: &Memory) -> Option<Addr> {
        word(memory, span + self.marks).map(Addr)
    }

    /// How many slots hold an object.
    pub fn taken(self, span: Addr, memory: &Memory) -> Option<u16> {
        memory.peek_in_page(span + self.taken).map(u16::from_le_bytes)
    }
}

/// Whether each of a span's slots is marked, from the first onwards.
pub fn read_marks(marks: Addr, slots: u16, memory: &Memory) -> impl Iterator<Item = bool> {
    let offsets = (0..).step_by(size_of::<u64>());
    // A page that has never been touched holds zeros.
    let words = offsets.map(move |offset| word(memory, marks + offset).unwrap_or(0));
    words.flat_map(|bits| (0..u64::BITS).map(move |bit| bits >> bit & 1 == 1)).take(slots.into())
}
