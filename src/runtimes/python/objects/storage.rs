//! Says which class a block counts for: an object's own, or that of the object whose part it is.

use emumassif_syscalls::Addr;
use rustc_hash::FxHashMap;

use super::census::Heap;
use super::classes::{Class, Kind};
use super::layout::LIST_ITEMS;
use crate::heap::graph::WORD_BYTES;
use crate::heap::graph::values::{Field, Layout, LayoutPool, LayoutRef, Need, Run, Storage};
use crate::runtimes::python::layout::OBJECT_LENGTH;

#[derive(Default)]
pub struct ClassLayouts {
    pool: LayoutPool,
    by_class: FxHashMap<Addr, LayoutRef>,
}

impl ClassLayouts {
    /// Its fields are the class's slots.
    fn layout(&mut self, class: &Class) -> LayoutRef {
        let known = self.by_class.entry(class.address).or_insert_with(|| {
            let pointer = self.pool.intern(Layout::pointer());
            let fields = class
                .members
                .iter()
                .map(|(offset, name)| Field::new(name.clone(), *offset as u64, pointer.clone()));
            let fields = fields.filter(|field| field.fits_in(class.basic_size)).collect();
            self.pool
                .intern(Layout { fields, ..Layout::opaque(class.name.clone(), class.basic_size, WORD_BYTES) })
        });
        known.clone()
    }

    pub fn storage(
        &mut self,
        heap: Heap,
        block: usize,
        holder: Option<usize>,
        runs: &mut Vec<Run>,
    ) -> Option<Storage> {
        if let Some(object) = heap.object_in(block) {
            runs.push(Run::one(object.address));
            return Some(Storage::full(self.layout(object.class), 0));
        }
        let holder = heap.object_in(holder?)?;
        let value = self.layout(holder.class);
        let live = heap.blocks.get(block);
        if holder.class.kind != Kind::List || heap.pointer(holder.address + LIST_ITEMS) != live.address {
            return Some(Storage::full(value, 0));
        }
        let need = Need::Slots(heap.pointer(holder.address + OBJECT_LENGTH).0);
        let items = Storage::full(self.pool.intern(Layout::pointer()), live.block.requested / WORD_BYTES);
        Some(Storage { value, need, ..items })
    }
}
