//! Looks through a sample of each type's values for fields that nearly never differ, and for large variants that are rare.

use std::cmp::Reverse;
use std::hash::Hasher;
use std::ops::Range;

use emumassif_syscalls::{Addr, Memory};
use rustc_hash::{FxHashMap, FxHashSet, FxHasher};

use super::resize::{Boxed, Edit, Removed};
use crate::analyses::retainers::inventory::{Census, is_zero};
use crate::heap::BlockId;
use crate::heap::graph::values::{Field, Layout, LayoutKind, LayoutRef, Length, Variant};
use crate::heap::graph::{Graph, WORD_BYTES, word_at};
use crate::profile::types::Usually;

/// Fewer values show no habit.
const FEWEST_VALUES: usize = 32;
/// A field may differ in this share of the values.
const MOST_EXCEPTIONS: f64 = 0.05;
/// The variants to box may have this share of the values together.
const RARE_SHARE: f64 = 0.2;
/// This many of an array's elements stand for all.
const ELEMENTS_SAMPLED: u64 = 4;
/// A larger field is only checked for being zero.
const LARGEST_COMPARED: u64 = 4096;
/// Types with these in their names rest at one value, and are needed all the same.
const SYNCHRONISERS: [&str; 8] = ["mutex", "Mutex", "lock_", "Lock", "atomic", "Atomic", "cond", "sync."];

/// A value, and how many it stands for.
type Sampled = (Addr, f64);

/// The samples of the types and of all that lie within them, in the order in which they were met.
#[derive(Default)]
struct Samples {
    lists: Vec<(LayoutRef, Vec<Sampled>)>,
    indices: FxHashMap<LayoutRef, usize>,
}

fn number_at(value: Addr, bytes: &Range<u64>, memory: &Memory) -> u64 {
    let unused_bits = u64::from(u8::BITS) * (WORD_BYTES - (bytes.end - bytes.start).clamp(1, WORD_BYTES));
    word_at(value + bytes.start, memory) & (u64::MAX >> unused_bits)
}

fn variant_of(value: Addr, tag: &Range<u64>, variants: &[Variant], memory: &Memory) -> Option<usize> {
    let with_tag = |wanted| variants.iter().position(|variant| variant.tag == wanted);
    with_tag(Some(number_at(value, tag, memory))).or_else(|| with_tag(None))
}

/// The fields that a value has in use. An enum's come with the number of its variant.
fn live_fields<'a>(layout: &'a Layout, value: Addr, memory: &Memory) -> Option<(usize, &'a [Field])> {
    match &layout.kind {
        LayoutKind::Struct { .. } if !layout.fields.is_empty() => Some((0, &layout.fields)),
        LayoutKind::Enum { tag, variants } => {
            variant_of(value, tag, variants, memory).map(|index| (index, &variants[index].fields[..]))
        }
        _ => None,
    }
}

impl Samples {
    fn add(&mut self, layout: &LayoutRef, (value, weight): Sampled, memory: &Memory) {
        if let LayoutKind::Array(element) = &layout.kind {
            let count = layout.size.checked_div(element.size).unwrap_or(0);
            let taken = count.min(ELEMENTS_SAMPLED);
            // Each array starts its turn elsewhere, so that every index is seen.
            for index in (0..taken).map(|turn| (value.0 / layout.size + turn * count / taken) % count) {
                self.add(
                    element,
                    (value + index * element.size, weight * count as f64 / taken as f64),
                    memory,
                );
            }
        }
        let Some((_, fields)) = live_fields(layout, value, memory).filter(|_| layout.length.is_none()) else {
            return;
        };
        let is_enum = matches!(layout.kind, LayoutKind::Enum { .. });
        // The compiler has made the types whose names have braces, such as closures and futures.
        if (layout.is_users || is_enum) && !layout.name.contains('{') {
            let index = *self.indices.entry(layout.clone()).or_insert_with(|| {
                self.lists.push((layout.clone(), Vec::new()));
                self.lists.len() - 1
            });
            self.lists[index].1.push((value, weight));
        }
        for field in fields.iter().filter(|field| field.size() > 0) {
            self.add(&field.layout, (value + field.offset, weight), memory);
        }
    }
}

/// The sampled values of the types that have idle fields, each with its block.
#[derive(Default)]
pub struct Witnesses(FxHashMap<LayoutRef, Vec<(Sampled, BlockId)>>);

impl Witnesses {
    pub fn dismiss(&mut self, gone: &[BlockId]) {
        let mut live = FxHashSet::from_iter(self.0.values().flatten().map(|&(_, block)| block));
        for block in gone {
            live.remove(block);
        }
        for values in self.0.values_mut() {
            values.retain(|(_, block)| live.contains(block));
        }
    }

    /// It is, unless enough values remain to show otherwise.
    pub fn is_still_idle(&self, layout: &LayoutRef, field: usize, memory: &Memory) -> bool {
        let sample = Vec::from_iter(self.0.get(layout).into_iter().flatten().map(|&(value, _)| value));
        sample.len() < FEWEST_VALUES || usual_content(&layout.fields[field], &sample, memory).is_some()
    }
}

pub fn edits<'a>(
    censuses: impl Iterator<Item = &'a Census>,
    graph: &Graph,
) -> (Vec<(LayoutRef, Edit)>, Witnesses) {
    let memory = graph.memory;
    let mut witnesses = Witnesses::default();
    let mut samples = Samples::default();
    for Census { layout, sample, count, .. } in censuses {
        let is_struct = matches!(layout.kind, LayoutKind::Struct { .. });
        // A struct of nothing but zeros is most likely the unused end of an array.
        for &value in
            sample.iter().filter(|&&value| !is_struct || !is_zero(value..value + layout.size, memory))
        {
            samples.add(layout, (value, *count as f64 / sample.len() as f64), memory);
        }
    }
    let mut edits = Vec::new();
    for (layout, sample) in samples.lists.into_iter().filter(|(_, sample)| sample.len() >= FEWEST_VALUES) {
        let found = match &layout.kind {
            LayoutKind::Enum { tag, variants } => rare_variants(tag, variants, &sample, memory),
            _ => idle_fields(&layout, &sample, memory),
        };
        if matches!(found, Some(Edit::Remove(_))) {
            let with_block = |value: Sampled| Some((value, graph.blocks.containing(value.0)?.id));
            witnesses.0.insert(layout.clone(), sample.into_iter().filter_map(with_block).collect());
        }
        edits.extend(found.map(|edit| (layout, edit)));
    }
    (edits, witnesses)
}

/// Boxes the largest variants, as far as that saves most.
fn rare_variants(
    tag: &Range<u64>,
    variants: &[Variant],
    sample: &[Sampled],
    memory: &Memory,
) -> Option<Edit> {
    let total: f64 = sample.iter().map(|&(_, weight)| weight).sum();
    let mut shares = vec![0.0; variants.len()];
    for &(value, weight) in sample {
        if let Some(index) = variant_of(value, tag, variants, memory) {
            shares[index] += weight / total;
        }
    }
    let size_of = |index: usize| variants[index].fields.iter().map(Field::size).sum::<u64>();
    let mut by_size = Vec::from_iter(0..variants.len());
    by_size.sort_by_key(|&index| Reverse(size_of(index)));
    let mut share = 0.0;
    let mut boxes = 0.0;
    let mut best = (size_of(*by_size.first()?) as f64, 0);
    for (position, pair) in by_size.windows(2).enumerate() {
        share += shares[pair[0]];
        boxes += shares[pair[0]] * (size_of(pair[0]) + 2 * WORD_BYTES) as f64;
        if share > RARE_SHARE {
            break;
        }
        let mean_size = size_of(pair[1]).max(WORD_BYTES).next_multiple_of(WORD_BYTES) as f64 + boxes;
        if mean_size < best.0 {
            best = (mean_size, position + 1);
        }
    }
    let boxed = Vec::from_iter(by_size[..best.1].iter().map(|&index| Boxed { index, share: shares[index] }));
    (!boxed.is_empty()).then_some(Edit::Box(boxed))
}

/// What nearly every value has in a field, and the share of those that differ.
fn usual_content(field: &Field, sample: &[Sampled], memory: &Memory) -> Option<(Content, f64)> {
    let total: f64 = sample.iter().map(|&(_, weight)| weight).sum();
    let mut weights: FxHashMap<Content, f64> = FxHashMap::default();
    for &(value, weight) in sample {
        *weights.entry(content(&field.layout, value + field.offset, memory)).or_default() += weight;
    }
    let mut contents =
        weights.into_iter().map(|(content, weight)| (content, (1.0 - weight / total).max(0.0)));
    contents.find(|&(_, exceptions)| exceptions <= MOST_EXCEPTIONS)
}

fn idle_fields(layout: &Layout, sample: &[Sampled], memory: &Memory) -> Option<Edit> {
    let mut removed = Vec::new();
    let mut has_telling_field = false;
    for (index, field) in layout.fields.iter().enumerate() {
        let is_synchroniser = SYNCHRONISERS.iter().any(|part| field.layout.name.contains(part));
        if field.is_fixed || field.bits.is_some() || field.size() == 0 || is_synchroniser {
            has_telling_field |= field.size() > 0;
            continue;
        }
        match usual_content(field, sample, memory) {
            Some((content, exceptions)) => {
                let usually = match content {
                    Content::Zero => Usually::Zero,
                    Content::Empty => Usually::Empty,
                    Content::Other(_) => Usually::Same,
                };
                removed.push(Removed { index, usually, exceptions });
            }
            None => has_telling_field = true,
        }
    }
    // Values that are alike in all their fields are copies, or have yet to be filled.
    (has_telling_field && !removed.is_empty()).then_some(Edit::Remove(removed))
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Content {
    Zero,
    Empty,
    /// This is a hash.
    Other(u64),
}

/// Padding, and what an empty container or another variant has left behind, make no difference.
fn content(layout: &Layout, value: Addr, memory: &Memory) -> Content {
    let is_empty = match &layout.length {
        Some(Length::Count(bytes)) => number_at(value, bytes, memory) == 0,
        Some(Length::Between(begin, end)) => word_at(value + *begin, memory) == word_at(value + *end, memory),
        None => false,
    };
    if is_empty {
        return Content::Empty;
    }
    let mut hasher = FxHasher::default();
    if let Some((variant, fields)) = live_fields(layout, value, memory) {
        let is_enum = matches!(layout.kind, LayoutKind::Enum { .. });
        if is_enum && fields.is_empty() && layout.name.starts_with("Option<") {
            return Content::Empty;
        }
        hasher.write_usize(variant);
        let mut blank = (!is_enum).then_some(Content::Zero);
        for field in fields.iter().filter(|field| field.size() > 0) {
            match content(&field.layout, value + field.offset, memory) {
                Content::Zero => hasher.write_u8(0),
                Content::Empty => blank = blank.and(Some(Content::Empty)),
                Content::Other(hash) => {
                    hasher.write_u64(hash);
                    blank = None;
                }
            }
        }
        return blank.unwrap_or(Content::Other(hasher.finish()));
    }
    if is_zero(value..value + layout.size, memory) {
        return Content::Zero;
    }
    if layout.size > LARGEST_COMPARED {
        return Content::Other(value.0);
    }
    for start in (0..layout.size).step_by(WORD_BYTES as usize) {
        hasher.write_u64(number_at(value, &(start..layout.size), memory));
    }
    Content::Other(hasher.finish())
}
