//! Finds a C++ object's real class from the symbol of its vtable.

use std::rc::Rc;

use emumassif_syscalls::{Addr, RangeMap};
use rustc_hash::FxHashMap;

use super::erased::Concrete;
use super::globals::module_extents;
use crate::heap::graph::{Graph, WORD_BYTES, word_at};
use crate::symbols::{Module, Storage, TypeId, TypeKind, Types, demangle, tidy};

/// The Itanium ABI has a vtable's "offset to top" this far before its functions.
const OFFSET_TO_TOP: u64 = 2 * WORD_BYTES;
/// libc++ keeps a `std::function`'s closure in an object of this template.
const CLOSURE_BOX: &str = "::__function::__func<";
/// Its `__clone` comes after two destructors. No other class can share that function, since it names the vtable.
const CLONE_SLOT: u64 = 2 * WORD_BYTES;

#[derive(Clone)]
pub struct Class {
    /// The name of a row for such objects.
    pub label: Rc<str>,
    pub type_id: Option<TypeId>,
    /// How far the base that has this vtable lies within the whole object.
    pub base_offset: u64,
    /// What it holds, if it is the box of one of libc++'s `std::function`s.
    pub closure: Option<Concrete>,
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
        self.by_vtable.entry(vtable).or_insert_with(|| identify(module, vtable, graph, types)).as_ref()
    }
}

fn identify(module: Module, vtable: Addr, graph: &Graph, types: &mut Types) -> Option<Class> {
    let linked = module.linked(vtable);
    let symbol = module.object.variable_at(Storage::Static, linked)?.name();
    if !symbol.starts_with(b"_ZTV") {
        return None;
    }
    let demangled = demangle(String::from_utf8_lossy(symbol).split('@').next()?);
    let path = demangled.strip_prefix("vtable for ")?;
    // It is read from the file, since the program need not have touched that page.
    let offset_to_top = module.object.elf()?.bytes_at(linked.wrapping_sub(OFFSET_TO_TOP)).first_chunk();
    let is_closure_box = path.starts_with("std::") && path.contains(CLOSURE_BOX);
    Some(Class {
        closure: is_closure_box.then(|| boxed_closure(module, vtable, graph, types)).flatten(),
        label: format!("(objects of class {})", tidy(path)).into(),
        type_id: types.named(path),
        base_offset: offset_to_top.map_or(0, |&bytes| u64::from_le_bytes(bytes).wrapping_neg()),
    })
}

/// A lambda's name in a symbol is not the one in debug information, so its box is found through a method.
fn boxed_closure(module: Module, vtable: Addr, graph: &Graph, types: &mut Types) -> Option<Concrete> {
    let slot = vtable + CLONE_SLOT;
    // A vtable that needs no relocation may lie in a page that the program has not touched.
    let method = match word_at(slot, graph.memory) {
        0 => u64::from_le_bytes(*module.object.elf()?.bytes_at(module.linked(slot)).first_chunk()?),
        relocated => module.linked(Addr(relocated)),
    };
    let class = types.class_of_method(module.object, method)?;
    let TypeKind::Record(record) = &types.get(class).kind else { return None };
    let field = record.members.iter().find(|member| member.name.is_some())?;
    Some(Concrete { type_id: *record.arguments.first()?, offset: field.offset, must_fill_block: false })
}
