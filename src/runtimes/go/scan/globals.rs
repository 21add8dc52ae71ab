//! The roots in the packages' data, by the collector's masks for it.

use std::collections::BTreeMap;
use std::ops::Range;

use emumassif_syscalls::Addr;

use super::heap::{Evidence, Heap};
use super::image::Image;
use super::records::Records;
use super::roots::{Area, Rank, RankedRoots, Variable, Word};
use super::types::step;
use crate::heap::graph::{Graph, WORD_BYTES, for_each_word};
use crate::naming::names::object_name;
use crate::symbols::{Module, Storage, go_package_of};

/// Some of the data of the program or of a plugin.
pub struct Section {
    pub extent: Range<Addr>,
    /// It has a bit for each of this many words.
    mask: Addr,
    masked_words: u64,
}

pub fn sections(records: &Records, image: Image) -> Vec<Section> {
    let Some(tables) = image.module.object.go_tables() else { return Vec::new() };
    let mut sections = Vec::new();
    for record in image.list(image.module.loaded(tables.module_address), records.module.next) {
        for fields in &records.module.sections {
            let extent = image.pointer(record + fields.start)..image.pointer(record + fields.end);
            let (bits, mask) = fields.mask.map_or((0, Addr::NULL), |(bits, mask)| {
                (image.half_word(record + bits).into(), image.pointer(record + mask))
            });
            if !extent.is_empty() {
                let masked_words = ((extent.end - extent.start) / WORD_BYTES).min(bits);
                sections.push(Section { extent, mask, masked_words });
            }
        }
    }
    sections
}

fn rank_of(name: &str, module: Module) -> Rank {
    match go_package_of(name) {
        "runtime" => Rank::RuntimesGlobal,
        package if module.object.go_tables().is_some_and(|tables| tables.is_users_package(package)) => {
            Rank::UsersGlobal
        }
        _ => Rank::LibrarysGlobal,
    }
}

fn module_at(address: Addr, image: Image, graph: &Graph) -> Option<Module> {
    if image.is_static(address) {
        return Some(image.module);
    }
    graph.modules.iter().find(|module| module.extent().contains(&address))
}

fn variable_at(address: Addr, heap: &Heap, graph: &Graph) -> Option<Variable> {
    let paths = heap.paths(graph);
    let module = module_at(address, paths.image, graph)?;
    let linked = module.linked(address);
    let debug_info = paths.types.debug_info.filter(|_| module == paths.image.module);
    let declared = debug_info.and_then(|info| info.global_before(linked)).and_then(|(start, variable)| {
        let size = paths.get(variable.type_id).size;
        (linked - start < size).then_some((variable.name, start, size, Some(variable.type_id)))
    });
    let (name, start, size, type_id) = declared.or_else(|| {
        let symbol = module.object.variable_at(Storage::Static, linked)?;
        Some((String::from_utf8_lossy(symbol.name()).into_owned(), symbol.address, symbol.size, None))
    })?;
    // The compiler's own names have a second dot, as in `main..stmp_0`.
    (!name.contains("..")).then(|| Variable {
        rank: rank_of(&name, module),
        step: step(name, type_id.map(|id| paths.get(id).name.clone())),
        type_id,
        parts: vec![(0..size, module.loaded(start))],
    })
}

fn live_words(heap: &Heap, graph: &Graph) -> BTreeMap<Addr, Word> {
    let image = heap.paths(graph).image;
    let sections = sections(&heap.records, image);
    let mut words = BTreeMap::new();
    for section in &sections {
        if heap.has_foreign_blocks {
            for_each_word(section.extent.clone(), graph.memory, |address, pointer| {
                if heap.is_to_foreign_block(graph, pointer) {
                    words.insert(address, Word { pointer, evidence: Evidence::Number });
                }
            });
        }
        // The runtime has written all of a real mask.
        let is_written =
            |index: &u64| graph.memory.peek_page(section.mask + index / u64::from(u8::BITS)).is_some();
        for index in
            (0..section.masked_words).take_while(is_written).filter(|&index| image.bit(section.mask, index))
        {
            let address = section.extent.start + index * WORD_BYTES;
            let pointer = image.pointer(address);
            let is_to_data =
                sections.iter().any(|other| other.masked_words > 0 && other.extent.contains(&pointer));
            if is_to_data || graph.blocks.index_containing(pointer).is_some() {
                words.insert(address, Word { pointer, evidence: Evidence::Pointer });
            }
        }
    }
    words
}

pub fn variables(heap: &Heap, graph: &Graph) -> RankedRoots {
    let words = live_words(heap, graph);
    let mut variables: Vec<Variable> = Vec::new();
    for &address in words.keys() {
        let mut last_parts = variables.last().into_iter().flat_map(|variable| &variable.parts);
        if !last_parts.any(|(part, start)| address - *start < part.end) {
            variables.extend(variable_at(address, heap, graph));
        }
    }
    let image = heap.paths(graph).image;
    let unnamed = |address| {
        let path = module_at(address, image, graph).unwrap_or(image.module).object.path().to_string_lossy();
        (Rank::UnnamedGlobal, step(format!("(unnamed global in {})", object_name(&path)), None))
    };
    Area { heap, graph, words }.into_roots(&variables, unnamed)
}
