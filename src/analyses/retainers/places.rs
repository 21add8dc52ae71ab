//! Finds the words by which a search has reached some blocks. It keeps only which block led to which.

use std::collections::BTreeMap;

use emumassif_syscalls::Addr;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::heap::graph::{Graph, for_each_word};
use crate::naming::names::variable_name;
use crate::symbols::Storage;

/// A runtime's object of up to this size may keep its references in a block of their own, as a Python `dict` does.
const LARGEST_HEADER: u64 = 512;

/// The word that keeps a block.
#[derive(Clone, Copy)]
pub struct Place {
    pub address: Addr,
    pub pointer: Addr,
    /// The block that it lies in, if that is not the parent but a part of it.
    pub part: Option<usize>,
}

pub type Places = FxHashMap<usize, Place>;

/// `wanted` has blocks with their parents. `root_name` names the variable of one that has none.
pub fn find<Name: AsRef<str>>(
    graph: &Graph,
    wanted: impl Iterator<Item = (usize, Option<usize>)>,
    root_name: impl Fn(usize) -> Name,
) -> Places {
    let mut by_parent: BTreeMap<Option<usize>, FxHashSet<usize>> = BTreeMap::new();
    for (block, parent) in wanted {
        by_parent.entry(parent).or_default().insert(block);
    }
    let mut places = Places::default();
    for (parent, mut children) in by_parent {
        let Some(parent) = parent else {
            find_in_globals(graph, &children, &root_name, &mut places);
            continue;
        };
        find_in_block(graph, parent, None, &children, &mut places);
        children.retain(|child| !places.contains_key(child));
        if children.is_empty() || graph.blocks.get(parent).block.requested > LARGEST_HEADER {
            continue;
        }
        graph.for_each_word_of(parent, |address, pointer| {
            if let Some(part) = target_of(pointer, graph)
                && find_in_block(graph, part, Some(part), &children, &mut places)
            {
                note(&mut places, part, Place { address, pointer, part: None });
            }
        });
    }
    places
}

fn target_of(pointer: Addr, graph: &Graph) -> Option<usize> {
    let block = graph.blocks.index_containing(pointer)?;
    let is_link =
        graph.manager_of(block).is_some_and(|(_, objects)| objects.is_collectors_link(graph, block, pointer));
    (!is_link).then_some(block)
}

/// A container may have several pointers into its block, of which the lowest owns it.
pub fn note(places: &mut Places, block: usize, place: Place) {
    let known = places.entry(block).or_insert(place);
    if place.pointer < known.pointer {
        *known = place;
    }
}

/// Returns whether the holder has any of them.
fn find_in_block(
    graph: &Graph,
    holder: usize,
    part: Option<usize>,
    children: &FxHashSet<usize>,
    places: &mut Places,
) -> bool {
    let mut has_any = false;
    graph.for_each_word_of(holder, |address, pointer| {
        if let Some(block) = target_of(pointer, graph).filter(|block| children.contains(block)) {
            note(places, block, Place { address, pointer, part });
            has_any = true;
        }
    });
    has_any
}

fn find_in_globals<Name: AsRef<str>>(
    graph: &Graph,
    children: &FxHashSet<usize>,
    root_name: &impl Fn(usize) -> Name,
    places: &mut Places,
) {
    for module in graph.modules.iter() {
        for_each_word(module.extent(), graph.memory, |place, pointer| {
            let Some(block) = target_of(pointer, graph).filter(|block| children.contains(block)) else {
                return;
            };
            let Some(symbol) = module.object.variable_at(Storage::Static, module.linked(place)) else {
                return;
            };
            let root = root_name(block);
            let variable = root.as_ref().split(" (global").next().unwrap_or_default();
            // Debug information and symbols differ in how much of its path a name has.
            let last_word = |name: &str| name.rsplit([':', '.']).next().map(String::from);
            let raw_name = String::from_utf8_lossy(symbol.name());
            if [&variable_name(symbol.name()), &*raw_name]
                .iter()
                .any(|name| last_word(name) == last_word(variable))
            {
                note(places, block, Place { address: place, pointer, part: None });
            }
        });
    }
}
