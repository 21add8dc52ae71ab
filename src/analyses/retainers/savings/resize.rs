//! Lays a type out again as its compiler would, after some edits to it or to the types within it.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::batches::Allocator;
use crate::heap::graph::WORD_BYTES;
use crate::heap::graph::values::{Field, Layout, LayoutKind, LayoutRef, Variant};
use crate::profile::types::{SavingKind, SavingPart, Usually};

/// A table for the few values that need a removed field takes about this much for each, besides the field.
const SIDE_ENTRY_BYTES: u64 = 32;
const TAG_BYTES: u64 = 1;
/// These types of Rust's have spare values, in which an enum around them keeps its tag.
const TYPES_WITH_NICHES: [&str; 3] = ["RawVec", "bool", "char"];

#[derive(Clone)]
pub enum Edit {
    Reorder,
    Remove(Vec<Removed>),
    Box(Vec<Boxed>),
}

#[derive(Clone)]
pub struct Removed {
    /// An index among the struct's fields.
    pub index: usize,
    pub usually: Usually,
    /// The share of the values that hold something else there.
    pub exceptions: f64,
}

#[derive(Clone)]
pub struct Boxed {
    /// An index among the enum's variants.
    pub index: usize,
    /// The share of the values that are of this variant.
    pub share: f64,
}

impl Edit {
    pub fn kind(&self) -> SavingKind {
        match self {
            Self::Reorder => SavingKind::Padding,
            Self::Remove(_) => SavingKind::Fields,
            Self::Box(_) => SavingKind::Variants,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Resized {
    pub size: u64,
    alignment: u64,
    /// The mean of what a value now has elsewhere on the heap.
    pub moved_out: f64,
}

/// A field, or several that share bytes and so move together.
#[derive(Clone)]
struct Piece {
    fields: Vec<usize>,
    offset: u64,
    size: u64,
    alignment: u64,
    is_fixed: bool,
}

/// A packed struct's fields are aligned only as far as their offsets and its size show.
fn pieces(layout: &Layout) -> Vec<Piece> {
    let mut pieces: Vec<Piece> = Vec::new();
    for (index, field) in layout.fields.iter().enumerate() {
        let shown = 1 << (field.offset | layout.size | 1 << u32::BITS).trailing_zeros();
        // A run of bit fields keeps its inner layout only at a multiple of its widest type.
        let alignment = field.layout.alignment.clamp(1, if field.bits.is_some() { u64::MAX } else { shown });
        let end = field.offset + field.size();
        let follows_bits = field.bits.is_some() && index > 0 && layout.fields[index - 1].bits.is_some();
        match pieces.last_mut() {
            Some(last) if field.offset < last.offset + last.size || follows_bits => {
                last.size = last.size.max(end - last.offset);
                last.alignment = last.alignment.max(alignment);
                last.fields.push(index);
            }
            _ => {
                let Field { offset, is_fixed, .. } = *field;
                pieces.push(Piece { fields: vec![index], offset, size: field.size(), alignment, is_fixed });
            }
        }
    }
    pieces
}

/// A flexible array stays last.
fn reorder(pieces: &mut [Piece]) {
    pieces.sort_by_key(|piece| {
        (!piece.is_fixed, piece.size == 0, Reverse(piece.alignment * u64::from(!piece.is_fixed)))
    });
}

fn size_of(pieces: &[Piece], alignment: u64) -> u64 {
    let end = pieces.iter().fold(0, |end: u64, piece| end.next_multiple_of(piece.alignment) + piece.size);
    end.next_multiple_of(alignment)
}

fn has_niche(layout: &Layout) -> bool {
    matches!(layout.kind, LayoutKind::Enum { .. })
        || TYPES_WITH_NICHES.iter().any(|name| layout.name.starts_with(name))
        || layout.fields.iter().any(|field| has_niche(&field.layout))
}

/// What a variant holds.
#[derive(Clone, Copy)]
struct Payload {
    size: u64,
    alignment: u64,
    has_niche: bool,
}

/// rustc needs no tag if the other variants fit beside a niche of the largest.
fn size_of_enum(mut payloads: Vec<Payload>) -> (u64, u64) {
    payloads.sort_by_key(|payload| Reverse(payload.size));
    let alignment = payloads.iter().map(|payload| payload.alignment).fold(1, u64::max);
    let size = match payloads[..] {
        [largest, next, ..]
            if largest.has_niche && (next.size == 0 || next.size + WORD_BYTES <= largest.size) =>
        {
            largest.size
        }
        [largest, ..] => largest.size + TAG_BYTES,
        [] => 0,
    };
    (size.next_multiple_of(alignment), alignment)
}

pub struct Resizer<'a> {
    edits: &'a [(LayoutRef, Edit)],
    allocator: Allocator,
    known: FxHashMap<LayoutRef, Resized>,
}

impl<'a> Resizer<'a> {
    pub fn new(edits: &'a [(LayoutRef, Edit)], allocator: Allocator) -> Self {
        Self { edits, allocator, known: FxHashMap::default() }
    }

    fn edits_of(&self, layout: &LayoutRef) -> Vec<&'a Edit> {
        self.edits.iter().filter(|(edited, _)| edited == layout).map(|(_, edit)| edit).collect()
    }

    pub fn resized(&mut self, layout: &LayoutRef) -> Resized {
        let unchanged = Resized { size: layout.size, alignment: layout.alignment, moved_out: 0.0 };
        if self.edits.is_empty() {
            return unchanged;
        }
        if let Some(&known) = self.known.get(layout) {
            return known;
        }
        let resized = match &layout.kind {
            LayoutKind::Opaque => None,
            LayoutKind::Struct { is_ordered_by_compiler } => self.of_struct(layout, *is_ordered_by_compiler),
            LayoutKind::Array(element) => layout.size.checked_div(element.size).map(|count| {
                let each = self.resized(element);
                Resized { size: each.size * count, moved_out: each.moved_out * count as f64, ..each }
            }),
            LayoutKind::Enum { variants, .. } => Some(self.of_enum(layout, variants)),
        };
        let resized = resized.filter(|resized| resized.size < layout.size).unwrap_or(unchanged);
        self.known.insert(layout.clone(), resized);
        resized
    }

    /// The pieces that remain, in their old order, and the bytes that have moved out.
    fn remaining_pieces(&mut self, layout: &LayoutRef) -> (Vec<Piece>, f64) {
        let edits = self.edits_of(layout);
        let removed =
            edits.iter().flat_map(|edit| if let Edit::Remove(fields) = edit { &fields[..] } else { &[] });
        let mut moved_out = 0.0;
        let mut pieces = pieces(layout);
        pieces.retain_mut(|piece| {
            let [index] = piece.fields[..] else { return true };
            if let Some(removed) = removed.clone().find(|removed| removed.index == index) {
                moved_out += removed.exceptions * (piece.size + SIDE_ENTRY_BYTES) as f64;
                return false;
            }
            if layout.fields[index].bits.is_none() {
                let inner = self.resized(&layout.fields[index].layout);
                piece.size = inner.size;
                piece.alignment = piece.alignment.min(inner.alignment.max(1));
                moved_out += inner.moved_out;
            }
            true
        });
        (pieces, moved_out)
    }

    /// Returns `None` if our rules do not give the size that the compiler has, since they would then promise too much.
    fn of_struct(&mut self, layout: &LayoutRef, is_ordered_by_compiler: bool) -> Option<Resized> {
        let mut old = pieces(layout);
        let natural = |pieces: &[Piece]| pieces.iter().map(|piece| piece.alignment).fold(1, u64::max);
        // An alignment that no field accounts for was asked for, and stays.
        let is_stated = layout.alignment > natural(&old) && layout.size.is_multiple_of(layout.alignment);
        let least_alignment = if is_stated { layout.alignment } else { 1 };
        let old_alignment = natural(&old).max(least_alignment);
        let is_aligned = old.iter().all(|piece| piece.offset.is_multiple_of(piece.alignment));
        if old.is_empty() || !is_aligned || size_of(&old, old_alignment) != layout.size {
            return None;
        }
        // A struct of Rust's that could be smaller has `repr(C)`.
        reorder(&mut old);
        let is_reordered = (is_ordered_by_compiler && size_of(&old, old_alignment) == layout.size)
            || self.edits_of(layout).iter().any(|edit| matches!(edit, Edit::Reorder));
        let (mut new, moved_out) = self.remaining_pieces(layout);
        if is_reordered {
            reorder(&mut new);
        }
        let alignment = natural(&new).max(least_alignment);
        Some(Resized { size: size_of(&new, alignment), alignment, moved_out })
    }

    fn of_enum(&mut self, layout: &LayoutRef, variants: &[Variant]) -> Resized {
        let payload = |variant: &Variant, size_of: &mut dyn FnMut(&LayoutRef) -> u64| Payload {
            size: variant.fields.iter().map(|field| size_of(&field.layout)).sum(),
            alignment: variant.fields.iter().map(|field| field.layout.alignment).fold(1, u64::max),
            has_niche: variant.fields.iter().any(|field| has_niche(&field.layout)),
        };
        let old = Vec::from_iter(variants.iter().map(|variant| payload(variant, &mut |field| field.size)));
        let mut new = Vec::from_iter(
            variants.iter().map(|variant| payload(variant, &mut |field| self.resized(field).size)),
        );
        let fields = variants.iter().flat_map(|variant| &variant.fields);
        let mut moved_out = fields.map(|field| self.resized(&field.layout).moved_out).fold(0.0, f64::max);
        for edit in self.edits_of(layout) {
            let Edit::Box(boxed) = edit else { continue };
            for &Boxed { index, share } in boxed {
                moved_out += share * self.allocator.cost(new[index].size, None) as f64;
                // A box has one spare value, which is enough only for an enum like `Option`.
                new[index] =
                    Payload { size: WORD_BYTES, alignment: WORD_BYTES, has_niche: variants.len() == 2 };
            }
        }
        let (old_size, _) = size_of_enum(old);
        let (new_size, alignment) = size_of_enum(new);
        let size = if new_size < old_size { new_size } else { layout.size };
        Resized { size, alignment, moved_out }
    }

    /// What the advice for an edit names.
    pub fn parts(&mut self, layout: &LayoutRef, edit: &Edit) -> Vec<SavingPart> {
        let part = |name: &str, usually| SavingPart { name: name.to_owned(), usually };
        match (edit, &layout.kind) {
            (Edit::Reorder, _) => {
                let (mut pieces, _) = self.remaining_pieces(layout);
                reorder(&mut pieces);
                let fields =
                    pieces.iter().flat_map(|piece| &piece.fields).map(|&index| &layout.fields[index]);
                fields.filter(|field| !field.is_fixed).map(|field| part(&field.name, None)).collect()
            }
            (Edit::Remove(fields), _) => fields
                .iter()
                .map(|removed| part(&layout.fields[removed.index].name, Some(removed.usually)))
                .collect(),
            (Edit::Box(boxed), LayoutKind::Enum { variants, .. }) => {
                boxed.iter().map(|boxed| part(&variants[boxed.index].name, None)).collect()
            }
            (Edit::Box(_), _) => Vec::new(),
        }
    }
}
