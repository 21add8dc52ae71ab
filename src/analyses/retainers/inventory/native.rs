//! Describes the blocks of C, C++ and Rust by their debug information.

use emumassif_syscalls::{Addr, Memory};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analyses::retainers::containers::{DEEPEST_FIELD, find_field};
use crate::analyses::retainers::contents::Contents;
use crate::analyses::retainers::slots::{EMPLACER, STORAGES};
use crate::analyses::retainers::views::{Span, VACANT, View};
use crate::heap::graph::values::{
    DEEPEST_LAYOUT, Field, Layout, LayoutKind, LayoutPool, LayoutRef, Length, Need, Run, Storage, Variant,
};
use crate::heap::graph::{WORD_BYTES, word_at};
use crate::heap::{LARGEST_BLOCK, LiveBlock};
use crate::profile::SiteId;
use crate::symbols::{Member, Record, TypeId, TypeKind, Types};

const ANONYMOUS: &str = "(anonymous)";
const VTABLE_POINTER: &str = "_vptr";
/// A library's struct with one of these fields is empty when that is zero.
const COUNT_FIELDS: [&str; 10] = [
    "_M_string_length",
    "_M_node_count",
    "_M_element_count",
    "_M_size",
    "_M_engaged",
    "__engaged_",
    "len",
    "length",
    "items",
    "__size_",
];
const KEY_FIELDS: [&str; 2] = ["first", "__0"];
const BOUND_FIELDS: [(&str, &str); 2] = [("_M_start", "_M_finish"), ("__begin_", "__end_")];
/// Rust's hash table repeats this many control bytes at its end.
const REPEATED_CONTROL_BYTES: u64 = 16;
/// It fills at most seven in this many of its buckets.
const LOAD_PARTS: u64 = 8;
const FEWEST_BUCKETS: u64 = 4;

/// A slot's layout, and the part of it that the user thinks of, with its offset.
#[derive(Clone)]
struct Element {
    slot: LayoutRef,
    value: LayoutRef,
    offset: u64,
}

#[derive(Default)]
pub struct NativeLayouts {
    pool: LayoutPool,
    layouts: FxHashMap<TypeId, LayoutRef>,
    elements: FxHashMap<TypeId, Element>,
    /// These put other bytes after a struct, so a block with room for two still has one.
    sites_with_tails: FxHashSet<SiteId>,
}

/// The largest of the user's types within a library's wrapper, such as a pair or what an `Arc` points to.
fn users_part(layout: &LayoutRef) -> Option<(LayoutRef, u64)> {
    match layout.kind {
        LayoutKind::Struct { .. } if !layout.is_users => {
            // A map's entries count for their values, and a set's for their keys.
            let sized = layout.fields.iter().filter(|field| field.size() > 0);
            let is_alone = sized.clone().count() == 1;
            let parts =
                sized.filter(|field| is_alone || !KEY_FIELDS.contains(&&*field.name)).filter_map(|field| {
                    users_part(&field.layout).map(|(part, offset)| (part, field.offset + offset))
                });
            parts.max_by_key(|(part, _)| part.size)
        }
        LayoutKind::Struct { .. } if layout.fields.is_empty() => None,
        _ => layout.is_users.then(|| (layout.clone(), 0)),
    }
}

fn length_of(record: &Record, types: &mut Types) -> Option<Length> {
    let mut field = |name| find_field(record, name, types, DEEPEST_FIELD);
    // A wrapper of several values, such as a pair, is not empty because one of them is.
    let is_wrapper = record.path.starts_with('(')
        || record.members.iter().any(|member| member.name.as_deref() == Some("second"));
    if !record.is_library || is_wrapper || record.template.contains("deque") {
        return None;
    }
    let bounds = BOUND_FIELDS.into_iter().find_map(|(begin, end)| Some((field(begin)?.0, field(end)?.0)));
    let (offset, type_id) = match bounds {
        Some((begin, end)) => return Some(Length::Between(begin, end)),
        None => COUNT_FIELDS.into_iter().find_map(field)?,
    };
    let count = types.get(type_id);
    // libc++'s short string has its length in its first byte, where a long one has a bit set.
    if record.template == "std::basic_string" && record.path.contains("std::__1::") {
        return Some(Length::Count(0..1));
    }
    matches!(count.kind, TypeKind::Number).then_some(Length::Count(offset..offset.checked_add(count.size)?))
}

/// The buckets that Rust's hash table has for so many entries.
fn buckets_for(entries: u64) -> u64 {
    match entries {
        0 => 0,
        1..FEWEST_BUCKETS => FEWEST_BUCKETS,
        FEWEST_BUCKETS..LOAD_PARTS => LOAD_PARTS,
        _ => (entries * LOAD_PARTS / (LOAD_PARTS - 1)).next_power_of_two(),
    }
}

impl NativeLayouts {
    fn layout(&mut self, id: TypeId, types: &mut Types, depth: usize) -> LayoutRef {
        if let Some(known) = self.layouts.get(&id) {
            return known.clone();
        }
        let declared = types.get(id);
        let mut layout =
            Layout::opaque(types.plain_name(id), declared.size.min(LARGEST_BLOCK), types.alignment(id));
        // This stands while it is worked out, since a damaged file may make a type contain itself.
        self.layouts.insert(id, self.pool.intern(layout.clone()));
        match &declared.kind {
            _ if depth == DEEPEST_LAYOUT => {}
            &TypeKind::Array { element } => {
                layout.kind = LayoutKind::Array(self.layout(element, types, depth + 1))
            }
            TypeKind::Record(record) => self.add_record(&mut layout, record, types, depth + 1),
            _ => {}
        }
        let layout = self.pool.intern(layout);
        self.layouts.insert(id, layout.clone());
        layout
    }

    fn add_record(&mut self, layout: &mut Layout, record: &Record, types: &mut Types, depth: usize) {
        layout.is_users = !record.is_library;
        layout.fields = self.fields(record, layout.size, types, depth);
        if let Some(tag) = &record.tag {
            let variants = record.variants.iter().map(|(tag, member)| Variant {
                name: member.name.clone().unwrap_or_else(|| ANONYMOUS.into()),
                tag: *tag,
                fields: self.layout(member.type_id, types, depth).fields.clone(),
            });
            let variants = variants.collect();
            let tag = tag.offset..tag.offset.saturating_add(types.get(tag.type_id).size.clamp(1, WORD_BYTES));
            layout.kind = LayoutKind::Enum { tag, variants };
        } else if !record.is_union && !record.has_virtual_base && record.variants.is_empty() {
            layout.kind = LayoutKind::Struct { is_ordered_by_compiler: record.is_rust };
            // A wrapper of the user's struct may have that one's fields within reach.
            let wraps_users = layout.fields.iter().any(|field| users_part(&field.layout).is_some());
            layout.length = length_of(record, types).filter(|_| !wraps_users);
        }
    }

    fn fields(&mut self, record: &Record, size: u64, types: &mut Types, depth: usize) -> Vec<Field> {
        let mut members = record.members.clone();
        // These declare the value of their argument as bytes.
        if (STORAGES.contains(&record.template.as_str()) || record.template == EMPLACER)
            && let (Some(storage), Some(&stored)) = (members.last_mut(), record.arguments.first())
        {
            storage.type_id = stored;
        }
        let mut fields = Vec::from_iter(members.iter().filter_map(|member| self.field(member, types, depth)));
        for (member, bits) in &record.bit_fields {
            let field = self.field(member, types, depth);
            fields.retain(|whole| Some(&whole.name) != member.name.as_ref());
            fields.extend(field.map(|field| Field { bits: Some(bits.clone()), ..field }));
        }
        fields.retain(|field| field.fits_in(size));
        fields.sort_by_key(|field| (field.offset, field.bits.as_ref().map(|bits| bits.start)));
        fields
    }

    /// An empty base class takes no room, and gives `None`.
    fn field(&mut self, member: &Member, types: &mut Types, depth: usize) -> Option<Field> {
        let layout = self.layout(member.type_id, types, depth);
        let is_named_type =
            matches!(&types.get(member.type_id).kind, TypeKind::Record(base) if !base.path.is_empty());
        let (name, is_fixed) = match &member.name {
            Some(name) => (name.clone(), name.starts_with(VTABLE_POINTER)),
            None if is_named_type && layout.fields.is_empty() => return None,
            None if is_named_type => (layout.name.clone(), true),
            None => (ANONYMOUS.into(), false),
        };
        Some(Field { is_fixed, ..Field::new(name, member.offset, layout) })
    }

    fn element(&mut self, id: TypeId, types: &mut Types) -> Option<Element> {
        if !self.elements.contains_key(&id) {
            let slot = self.layout(id, types, 0);
            let (value, offset) = users_part(&slot).unwrap_or_else(|| (slot.clone(), 0));
            self.elements.insert(id, Element { slot, value, offset });
        }
        self.elements.get(&id).filter(|element| element.slot.size > 0).cloned()
    }

    /// Adds the block's live values to `runs`.
    pub fn storage(
        &mut self,
        live: &LiveBlock,
        contents: Contents,
        types: &mut Types,
        memory: &Memory,
        runs: &mut Vec<Run>,
    ) -> Option<Storage> {
        let start = live.address + contents.start;
        let room = live.block.requested.checked_sub(contents.start)?;
        match contents.view {
            View::Untyped | View::Object(_) => None,
            View::Single(id) => {
                let element = self.element(id, types)?;
                if room > element.slot.size {
                    self.sites_with_tails.insert(live.block.site);
                }
                Some(element.single(start, room, runs))
            }
            View::Node { element, links } => {
                Some(self.element(element, types)?.single(start + links, room.checked_sub(links)?, runs))
            }
            View::Array { element, live: span } => {
                let element = self.element(element, types)?;
                let is_full = span.count == room / element.slot.size;
                if is_full && element.slot.is_users && self.sites_with_tails.contains(&live.block.site) {
                    return Some(element.single(start, room, runs));
                }
                // A deque's chunk has no count of its own, and cannot be smaller.
                Some(element.array(start, room, span, contents.count.is_some(), runs))
            }
            View::WithSlice { element, slice, .. } => {
                let all = Span { first: 0, count: contents.count?.count };
                Some(self.element(element, types)?.array(
                    start + slice,
                    room.checked_sub(slice)?,
                    all,
                    false,
                    runs,
                ))
            }
            View::Buckets { element, entries, .. } => {
                let slots = room / WORD_BYTES;
                let buckets = Storage::full(self.pool.intern(Layout::pointer()), slots);
                let need = Need::Slots(entries.unwrap_or(slots).min(slots));
                Some(Storage { value: self.element(element, types)?.value, need, ..buckets })
            }
            View::Chunks { element, .. } => Some(Storage::full(self.element(element, types)?.value, 0)),
            View::Table(element) => {
                let buckets = room.checked_sub(REPEATED_CONTROL_BYTES)?;
                let element = self.element(element, types)?;
                (buckets <= contents.start / element.slot.size)
                    .then(|| element.table(start, buckets, memory, runs))
            }
            View::BTreeNode(leaf) => self.tree_node(leaf, start, room, types, memory, runs),
        }
    }

    /// A node of Rust's `BTreeMap` has an array of keys and one of values.
    fn tree_node(
        &mut self,
        leaf: TypeId,
        start: Addr,
        room: u64,
        types: &mut Types,
        memory: &Memory,
        runs: &mut Vec<Run>,
    ) -> Option<Storage> {
        let TypeKind::Record(record) = &types.get(leaf).kind else { return None };
        let arrays = ["keys", "vals"].into_iter().zip(&record.arguments);
        let arrays = arrays.filter_map(|(name, &id)| Some((name, self.element(id, types)?)));
        let (name, element) = arrays.max_by_key(|(_, element)| element.value.is_users)?;
        let (offset, array) = find_field(record, name, types, 0)?;
        let (length, _) = find_field(record, "len", types, 0)?;
        let span = Span { first: 0, count: u64::from(word_at(start + length, memory) as u16) };
        Some(element.array(start + offset, types.get(array).size.min(room), span, false, runs))
    }
}

impl Element {
    fn storage(self, slots: u64, needed: u64) -> Storage {
        Storage { value: self.value, slot: self.slot, slots, need: Need::Slots(needed), bytes_beside_slot: 0 }
    }

    fn single(self, start: Addr, room: u64, runs: &mut Vec<Run>) -> Storage {
        runs.push(Run::one(start + self.offset));
        let slots = u64::from(self.slot.size <= room);
        self.storage(slots, slots)
    }

    fn array(self, start: Addr, room: u64, live: Span, can_shrink: bool, runs: &mut Vec<Run>) -> Storage {
        let stride = self.slot.size;
        let slots = room / stride;
        // A container that is moving has its values in its other block.
        if live.count > slots || slots == 0 {
            return self.storage(slots, slots);
        }
        let first = live.first % slots;
        let before_end = live.count.min(slots - first);
        runs.push(Run { first: start + first * stride + self.offset, count: before_end, stride });
        runs.push(Run { first: start + self.offset, count: live.count - before_end, stride });
        self.storage(slots, if can_shrink { live.count } else { slots })
    }

    /// The buckets go downwards from the control bytes.
    fn table(self, control: Addr, buckets: u64, memory: &Memory, runs: &mut Vec<Run>) -> Storage {
        let full = (0..buckets).filter(|&bucket| word_at(control + bucket, memory) & VACANT == 0);
        runs.extend(full.map(|bucket| Run::one(control - (bucket + 1) * self.slot.size + self.offset)));
        let needed = buckets_for(runs.len() as u64).min(buckets);
        Storage { bytes_beside_slot: 1, ..self.storage(buckets, needed) }
    }
}
