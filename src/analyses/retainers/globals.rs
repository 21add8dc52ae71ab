//! Names the roots that lie in a module's data, or among a thread's copies of its thread-local variables.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use emumassif_syscalls::{Addr, RangeMap};

use super::owners::{Owners, Source};
use super::slots::Claim;
use super::threads::Threads;
use crate::heap::graph::{Graph, word_at};
use crate::naming::names::{as_written, object_name, variable_name};
use crate::symbols::{Module, Modules, Storage, TypeId, Types};

pub fn module_extents(modules: &Modules) -> RangeMap<Module> {
    let mut extents = RangeMap::default();
    for module in modules.iter() {
        let extent = module.extent();
        if !extent.is_empty() {
            extents.remove(extent.clone());
            extents.insert(extent, module);
        }
    }
    extents
}

/// The variables of one module, or one thread's copy of its thread-local ones.
#[derive(Clone, Copy)]
pub struct DataArea {
    pub module: Module,
    /// What is added to a variable's linked address or offset.
    pub base: Addr,
    /// The thread's number, if the variables are thread-local.
    pub thread: Option<usize>,
}

/// A word of an area that points to a block.
pub struct DataWord {
    pub area: DataArea,
    pub address: Addr,
    pub pointer: Addr,
}

struct Variable {
    /// Data without a symbol has none.
    name: Option<String>,
    start: Addr,
    size: u64,
    type_id: Option<TypeId>,
}

impl DataArea {
    fn variable_at(self, address: Addr, types: &mut Types) -> Variable {
        let object = self.module.object;
        let storage = if self.thread.is_some() { Storage::ThreadLocal } else { Storage::Static };
        if let Some(global) = types.global_at(object, storage, address - self.base) {
            let size = types.get(global.type_id).size;
            let name = Some(as_written(&global.name));
            return Variable { name, start: self.base + global.address, size, type_id: Some(global.type_id) };
        }
        let Some(symbol) = object.variable_at(storage, address - self.base) else {
            return Variable { name: None, start: address, size: 0, type_id: None };
        };
        let name = variable_name(symbol.name());
        Variable { name: Some(name), start: self.base + symbol.address, size: symbol.size, type_id: None }
    }

    fn row_name(self, variable: Option<&str>) -> String {
        let path = self.module.object.path().to_string_lossy();
        let object = object_name(&path);
        let place = if self.module.object.is_program() { String::new() } else { format!(" in {object}") };
        match (variable, self.thread) {
            (Some(name), None) => format!("{name} (global{place})"),
            (Some(name), Some(thread)) => format!("{name} (thread-local{place}, thread {thread})"),
            (None, None) => format!("(unnamed global in {object})"),
            (None, Some(thread)) => format!("(unnamed thread-local in {object}, thread {thread})"),
        }
    }
}

/// Offers the words, and hands out what they own. A larger variable is more likely a container, so it goes first.
pub fn offer_words(words: Vec<DataWord>, graph: &Graph, owners: &mut Owners) {
    let mut variables: Vec<(DataArea, Variable, Vec<DataWord>)> = Vec::new();
    for word in words {
        match variables.last_mut() {
            Some((_, variable, own)) if word.address - variable.start < variable.size => own.push(word),
            _ => variables.push((word.area, word.area.variable_at(word.address, owners.types()), vec![word])),
        }
    }
    variables.sort_by_key(|(_, variable, _)| Reverse(variable.size));
    // Two files may each have a static variable of one name.
    let mut namesakes: BTreeMap<String, u32> = BTreeMap::new();
    for (area, variable, words) in variables {
        let mut name = area.row_name(variable.name.as_deref());
        if let Some(own_name) = &variable.name {
            let count = namesakes.entry(name.clone()).or_default();
            *count += 1;
            if *count > 1 {
                name = area.row_name(Some(&format!("{own_name} #{count}")));
            }
        }
        let row = owners.root(&name, variable.type_id);
        let read = |offset| word_at(variable.start + offset, graph.memory);
        for DataWord { address, pointer, .. } in words {
            match (variable.type_id, &variable.name) {
                (Some(type_id), _) => owners.offer_typed(
                    Source::Variable(row),
                    type_id,
                    address - variable.start,
                    pointer,
                    &read,
                ),
                (None, Some(_)) => owners.offer_word(Source::Variable(row), pointer),
                (None, None) => owners.offer_word(Source::Unnamed(row), pointer),
            }
        }
    }
    owners.settle(Claim::Owning);
}

pub struct Globals<'a> {
    graph: &'a Graph<'a>,
    extents: RangeMap<Module>,
}

impl<'a> Globals<'a> {
    pub fn new(graph: &'a Graph<'a>) -> Self {
        Self { graph, extents: module_extents(graph.modules) }
    }

    pub fn has(&self, address: Addr) -> bool {
        self.extents.get(address).is_some()
    }

    /// Offers either the system libraries' globals or the rest. A thread's own memory may lie among them, as the
    /// first thread's does with musl.
    pub fn offer(&self, owners: &mut Owners, threads: &Threads, of_system_libraries: bool) {
        let mut words = Vec::new();
        for stretch in &self.graph.root_stretches {
            for (part, &module) in self.extents.within(stretch.clone()) {
                if module.object.is_system_library() != of_system_libraries {
                    continue;
                }
                let area = DataArea { module, base: module.loaded(0), thread: None };
                self.graph.for_each_root_word(part, |address, pointer| {
                    if owners.is_to_block(pointer) && !threads.has(address) {
                        words.push(DataWord { area, address, pointer });
                    }
                });
            }
        }
        offer_words(words, self.graph, owners);
    }
}
