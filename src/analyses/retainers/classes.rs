//! Finds a C++ object's real class from the symbol of its vtable.

use std::rc::Rc;

use emumassif_syscalls::{Addr, RangeMap};
use rustc_hash::FxHashMap;

use super::globals::module_extents;
use crate::heap::graph::{Graph, WORD_BYTES, word_at};
use crate::symbols::{Module, Storage, TypeId, Types, demangle, tidy};

/// The Itanium ABI has a vtable's "offset to top" this far before its functions.
const OFFSET_TO_TOP: u64 = 2 * WORD_BYTES;

#[derive(Clone)]
pub struct Class {
    /// The name of a row for such objects.
    pub label: Rc<str>,
    pub type_id: Option<TypeId>,
    /// How far the base that has this vtable lies within the whole object.
    pub base_offset: u64,
}

pub struct Classes {
    modules: RangeMap<Module>,
    by_vtable: FxHashMap<Addr, Option<Class>>,
}

impl Classes {
    pub fn new(graph: &Graph) -> Self {
        Self { modules: module_extents(graph.modules), by_vtable: FxHashMap::default() }
    }

    pub fn of(&mut self, object: Addr, graph: &Graph, types: &mut Types) -> Option<&Class> {
        let vtable = Addr(word_at(object, graph.memory));
        let (_, &module) = self.modules.get(vtable)?;
        self.by_vtable.entry(vtable).or_insert_with(|| identify(module, vtable, types)).as_ref()
    }
}

fn identify(module: Module, vtable: Addr, types: &mut Types) -> Option<Class> {
    let linked = module.linked(vtable);
    let symbol = module.object.variable_at(Storage::Static, linked)?.name();
    if !symbol.starts_with(b"_ZTV") {
        return None;
    }
    let demangled = demangle(String::from_utf8_lossy(symbol).split('@').next()?);
    let path = demangled.strip_prefix("vtable for ")?;
    // It is read from the file, since the program need not have touched that page.
    let offset_to_top = module.object.elf()?.bytes_at(linked.wrapping_sub(OFFSET_TO_TOP)).first_chunk();
    Some(Class {
        label: format!("(objects of class {})", tidy(path)).into(),
        type_id: types.named(path),
        base_offset: offset_to_top.map_or(0, |&bytes| u64::from_le_bytes(bytes).wrapping_neg()),
    })
}
