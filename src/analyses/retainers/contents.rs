//! Works out what a block holds: from the pointer that leads to it, or from the block itself.

use std::rc::Rc;

use emumassif_syscalls::Addr;
use rustc_hash::FxHashMap;

use super::classes::Classes;
use super::erased::{Concrete, boxed_type};
use super::receivers::received_types;
use super::search::Search;
use super::slots::{Count, Layouts, Slot, Target};
use super::views::View;
use crate::heap::graph::word_at;
use crate::profile::{Block, FrameNames, SiteId};
use crate::symbols::{TypeId, TypeKind, Types};

const FUNCTION_BASE: &str = "std::__base";

#[derive(Clone, Copy)]
pub struct Contents {
    pub view: View,
    /// The offset in the block at which the view starts.
    pub start: u64,
    pub count: Option<Count>,
}

impl Contents {
    pub const UNTYPED: Self = Self { view: View::Untyped, start: 0, count: None };

    pub fn single(type_id: TypeId, start: u64) -> Self {
        Self { view: View::Single(type_id), start, count: Some(Count { type_id, count: 1 }) }
    }
}

pub struct BlockTypes<'a> {
    search: &'a Search<'a>,
    classes: Classes,
    /// The type that each site has boxed, if it has.
    boxed: FxHashMap<SiteId, Option<TypeId>>,
    /// The types that each site's code takes its blocks for.
    received: FxHashMap<SiteId, Vec<TypeId>>,
}

impl<'a> BlockTypes<'a> {
    pub fn new(search: &'a Search<'a>) -> Self {
        Self {
            search,
            classes: Classes::new(search.graph),
            boxed: FxHashMap::default(),
            received: FxHashMap::default(),
        }
    }

    /// The type that a block has of itself: by its vtable, its first word or the call that allocated it.
    pub fn own_type(&mut self, block: usize, Layouts { types, erased, .. }: &mut Layouts) -> Option<TypeId> {
        let Search { graph, sites, .. } = *self.search;
        let live = graph.blocks.get(block);
        if let Some(class) = self.classes.of(live.address, graph, types) {
            return class.type_id;
        }
        let site = live.block.site;
        let boxed = *self
            .boxed
            .entry(site)
            .or_insert_with(|| sites.with_stack(site, |stack, frames| boxed_type(stack, frames, types)));
        let found = boxed.or_else(|| erased.coroutine(Addr(word_at(live.address, graph.memory)), types));
        found.filter(|&found| types.get(found).size == live.block.requested)
    }

    /// The type of a block that no pointer leads to, if its own is not known.
    pub fn received_type(&mut self, block: usize, types: &mut Types) -> Option<TypeId> {
        let Search { graph, sites, .. } = *self.search;
        let Block { site, requested, .. } = graph.blocks.get(block).block;
        let candidates = self.received.entry(site).or_insert_with(|| {
            let call = sites.with_stack(site, |stack, frames| {
                let &caller = stack.first()?;
                let address = Addr(frames.address(caller));
                // Other code may have been mapped there since.
                let module = graph.modules.find(address)?;
                std::ptr::eq(module.object, frames.object(caller)?).then_some((module, address))
            });
            call.map_or_else(Vec::new, |(module, address)| received_types(module, address + 1, types))
        });
        candidates.iter().copied().find(|&candidate| types.get(candidate).size == requested)
    }

    /// Puts the closure in place of the base class by which libc++'s `std::function` points to it.
    pub fn see_through(&mut self, slot: Slot, pointer: Addr, types: &mut Types) -> Slot {
        let Target::Value(declared) = slot.target else { return slot };
        if !slot.is_librarys
            || !matches!(&types.get(declared).kind, TypeKind::Record(base) if base.template == FUNCTION_BASE)
        {
            return slot;
        }
        let closure = self.classes.of(pointer, self.search.graph, types).and_then(|class| class.closure);
        Slot { target: closure.map_or(Target::Opaque, Target::Concrete), ..slot }
    }

    pub fn behind(&mut self, block: usize, pointer: Addr, slot: Slot, layouts: &mut Layouts) -> Contents {
        let graph = self.search.graph;
        let live = graph.blocks.get(block);
        let start = pointer - live.address;
        let declared = match slot.target {
            Target::Contents(view, count) => return Contents { view, start, count },
            Target::Concrete(Concrete { type_id, offset, .. }) => {
                return Contents::single(type_id, start.saturating_add(offset));
            }
            Target::Value(declared) => Some(declared),
            Target::Opaque | Target::Unexplained => None,
        };
        let declared_size = declared.map_or(0, |declared| layouts.types.get(declared).size);
        if let Some(class) = self.classes.of(pointer, graph, &mut layouts.types)
            && let Some(real) = class.type_id
            && let Some(start) = start.checked_sub(class.base_offset)
            && layouts.types.get(real).size > declared_size
        {
            return Contents::single(real, start);
        }
        // A runtime points to a task by its header, or by a timer within it.
        if declared_size < live.block.requested
            && let Some(real) = self.own_type(block, layouts)
            && layouts.types.get(real).size > declared_size
        {
            // A library's container counts its elements, and not the parts that it keeps them in.
            let counted = match slot.target {
                Target::Value(declared) if slot.is_librarys => Some(declared),
                Target::Opaque => None,
                _ => Some(real),
            };
            return Contents {
                count: counted.map(|type_id| Count { type_id, count: 1 }),
                ..Contents::single(real, 0)
            };
        }
        let Some(declared) = declared else { return Contents::UNTYPED };
        match View::through_pointer(declared, live.block.requested.saturating_sub(start), layouts) {
            (View::Untyped, _) => Contents::UNTYPED,
            (view, count) => Contents { view, start, count },
        }
    }

    /// The name of a row for a block whose field is not known.
    pub fn label(&mut self, block: usize, types: &mut Types) -> Rc<str> {
        let live = self.search.graph.blocks.get(block);
        match self.classes.of(live.address, self.search.graph, types) {
            Some(class) => class.label.clone(),
            None => self.search.sites.label(live.block.site),
        }
    }
}
