//! Says which values an object holds, and what size class a smaller one would get.

use emumassif_syscalls::Addr;
use rustc_hash::FxHashMap;

use super::forms::Form;
use super::paths::{AFTER_ENTRIES, COUNT, ENTRIES, Paths};
use crate::heap::graph::WORD_BYTES;
use crate::heap::graph::values::{
    DEEPEST_LAYOUT, Field, Layout, LayoutKind, LayoutPool, LayoutRef, Length, Need, Run, SizeClasses, Storage,
};
use crate::heap::{LARGEST_BLOCK, LiveBlock};
use crate::runtimes::go::layout::GO_PAGE_SIZE;
use crate::symbols::{GoKind, GoTypeId};

/// They have been the same since Go 1.16.
#[rustfmt::skip]
const SMALL_CLASSES: [u64; 67] = [
    8, 16, 24, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256, 288, 320, 352, 384, 416, 448, 480,
    512, 576, 640, 704, 768, 896, 1024, 1152, 1280, 1408, 1536, 1792, 2048, 2304, 2688, 3072, 3200, 3456, 4096, 4864,
    5376, 6144, 6528, 6784, 6912, 8192, 9472, 9728, 10240, 10880, 12288, 13568, 14336, 16384, 18432, 19072, 20480,
    21760, 24576, 27264, 28672, 32768,
];
pub const SIZE_CLASSES: SizeClasses = SizeClasses { small: &SMALL_CLASSES, page: GO_PAGE_SIZE };
/// Smaller objects without pointers share a slot of this size.
const SHARED_SLOT: u64 = 16;
const TEXT: &str = "(bytes of strings)";
const GROUP_ENTRIES: u64 = 8;
/// A bucket's byte for an entry in use is at least this.
const LEAST_TOP_HASH: u8 = 5;
/// A Swiss table's byte for an entry in use is below this.
const VACANT: u8 = 0x80;
/// A map of buckets grows at this many entries for two buckets, and a Swiss table a little later.
const ENTRIES_PER_TWO_GROUPS: u64 = 13;
/// A Swiss table that has just been split is under half full, so only one that is this many times too large counts.
const SPARSE_FACTOR: u64 = 4;

/// An object, and how it was reached.
pub struct Reached<'a> {
    pub live: &'a LiveBlock,
    pub header_bytes: u64,
    pub form: Form,
    pub pointer: Addr,
    /// The object that points to it.
    pub holder: Option<Addr>,
}

#[derive(Default)]
pub struct GoLayouts {
    pool: LayoutPool,
    known: FxHashMap<GoTypeId, LayoutRef>,
    text: Option<LayoutRef>,
}

fn field_named<'a>(layout: &'a Layout, names: &[&str]) -> Option<&'a Field> {
    layout.fields.iter().find(|field| names.contains(&&*field.name))
}

fn element_of(field: &Field) -> Option<&LayoutRef> {
    if let LayoutKind::Array(element) = &field.layout.kind { Some(element) } else { None }
}

/// The type that a map's entries count for, the offset of the first in a group, and the distance to the next.
fn entries_of(group: &Layout) -> Option<(LayoutRef, u64, u64)> {
    let parts = match field_named(group, &["slots"]) {
        Some(slots) => {
            let slot = element_of(slots)?;
            Vec::from_iter(
                slot.fields.iter().map(|part| (part.layout.clone(), slots.offset + part.offset, slot.size)),
            )
        }
        None => {
            let arrays = [field_named(group, &["keys"])?, field_named(group, &["values", "elems"])?];
            let part = |array| element_of(array).map(|element| (element.clone(), array.offset, element.size));
            arrays.into_iter().filter_map(part).collect()
        }
    };
    // A set's values have no size.
    parts.into_iter().rfind(|(layout, ..)| layout.size > 0)
}

impl GoLayouts {
    fn layout(&mut self, id: GoTypeId, paths: Paths, depth: usize) -> LayoutRef {
        if let Some(known) = self.known.get(&id) {
            return known.clone();
        }
        let declared = paths.get(id);
        let mut layout = Layout::opaque(
            declared.name.clone(),
            declared.size.min(LARGEST_BLOCK),
            declared.size.clamp(1, WORD_BYTES),
        );
        // This stands while it is worked out, since a damaged descriptor may make a type contain itself.
        self.known.insert(id, self.pool.intern(layout.clone()));
        match &declared.kind {
            _ if depth == DEEPEST_LAYOUT => {}
            GoKind::Scalar if &*declared.name == "complex64" => layout.alignment /= 2,
            GoKind::String | GoKind::Slice(_) => {
                layout.length = Some(Length::Count(WORD_BYTES..2 * WORD_BYTES))
            }
            &GoKind::Array(element) => {
                let element = self.layout(element, paths, depth + 1);
                layout.alignment = element.alignment;
                layout.kind = LayoutKind::Array(element);
            }
            GoKind::Struct { fields, .. } => {
                let fields = fields.iter().map(|field| {
                    Field::new(field.name.clone(), field.offset, self.layout(field.type_id, paths, depth + 1))
                });
                layout.fields = fields.filter(|field| field.fits_in(layout.size)).collect();
                layout.alignment = layout.fields.iter().map(|field| field.layout.alignment).fold(1, u64::max);
                layout.kind = LayoutKind::Struct { is_ordered_by_compiler: false };
                // The compiler has made the structs for a map's entries, which have no package.
                let is_compilers =
                    ["bucket<", "noalg.", "map."].iter().any(|start| declared.name.starts_with(start));
                layout.is_users = !declared.is_standard && !is_compilers;
            }
            _ => {}
        }
        let layout = self.pool.intern(layout);
        self.known.insert(id, layout.clone());
        layout
    }

    /// Adds the object's live values to `runs`.
    pub fn storage(&mut self, object: &Reached, paths: Paths, runs: &mut Vec<Run>) -> Option<Storage> {
        let Reached { live, header_bytes, pointer, .. } = *object;
        let slot = live.block.requested;
        let room = slot.checked_sub(header_bytes)?;
        match object.form {
            Form::Value(id) => {
                let layout = self.layout(id, paths, 0);
                // A pointer to a field or to an element says nothing of the whole.
                let is_whole = layout.size <= room
                    && SIZE_CLASSES.slot_for(layout.size + header_bytes).max(SHARED_SLOT) >= slot;
                runs.push(Run::one(pointer));
                (is_whole && layout.size > 0).then(|| Storage::full(layout, 1))
            }
            Form::Elements(id, count) => {
                let layout = self.layout(id, paths, 0);
                elements(layout, object, count, runs)
            }
            Form::Text(length) => {
                let text =
                    self.text.get_or_insert_with(|| self.pool.intern(Layout::opaque(TEXT.into(), 1, 1)));
                elements(text.clone(), object, Some(length), runs)
            }
            Form::MapGroups(group) => groups(self.layout(group, paths, 0), object, paths, runs),
            Form::Map(id) | Form::MapDirectory(id) | Form::MapTable(id) => {
                runs.extend(matches!(object.form, Form::Map(_)).then(|| Run::one(pointer)));
                Some(Storage::full(self.layout(id, paths, 0), 0))
            }
            Form::Unasked | Form::Untyped | Form::Plain | Form::Closure | Form::Channel(_) => None,
        }
    }
}

fn elements(layout: LayoutRef, object: &Reached, count: Option<u64>, runs: &mut Vec<Run>) -> Option<Storage> {
    let Reached { live, header_bytes, pointer, .. } = *object;
    let stride = layout.size;
    let slots = (live.block.requested - header_bytes).checked_div(stride)?;
    let ahead = (live.address + live.block.requested - pointer) / stride;
    runs.push(Run { first: pointer, count: count.unwrap_or(ahead).min(ahead), stride });
    let may_be_shared = live.block.requested <= SHARED_SLOT;
    let need = if may_be_shared { Need::Slots(slots) } else { Need::Referred { start: header_bytes } };
    Some(Storage { need, ..Storage::full(layout, slots) })
}

fn groups(group: LayoutRef, object: &Reached, paths: Paths, runs: &mut Vec<Run>) -> Option<Storage> {
    let Reached { live, header_bytes, pointer, holder, .. } = *object;
    let (value, offset, stride) = entries_of(&group)?;
    let is_swiss = field_named(&group, &["ctrl"]).is_some();
    let slots = (live.block.requested - header_bytes).checked_div(group.size)?;
    for start in (0..slots).map(|index| live.address + header_bytes + index * group.size) {
        let control = paths.image.word(start).to_le_bytes();
        let is_used = |&entry: &u64| match control[entry as usize] {
            // The rest of a size class is zeros, which no group of a Swiss table is.
            byte if is_swiss => byte < VACANT && control != [0; GROUP_ENTRIES as usize],
            byte => byte >= LEAST_TOP_HASH,
        };
        runs.extend(
            (0..GROUP_ENTRIES).filter(is_used).map(|entry| Run::one(start + offset + entry * stride)),
        );
    }
    let groups_for = |entries: u64| {
        entries.saturating_mul(2).div_ceil(ENTRIES_PER_TWO_GROUPS).min(slots).next_power_of_two()
    };
    // The block may have spare buckets for overflow, and they come in proportion.
    let whole = 1 << slots.checked_ilog2()?;
    let needed = if is_swiss {
        Some(groups_for(runs.len() as u64)).filter(|&needed| needed * SPARSE_FACTOR <= whole)
    } else {
        let is_settled = |&map: &Addr| {
            paths.image.pointer(map + ENTRIES) == pointer && paths.image.word(map + AFTER_ENTRIES) == 0
        };
        holder.filter(is_settled).map(|map| groups_for(paths.image.word(map + COUNT)))
    };
    let need = Need::Slots(needed.map_or(slots, |needed| slots * needed.min(whole) / whole));
    Some(Storage { value, need, ..Storage::full(group, slots) })
}
