//! Reads Go's objects and goroutines at one instant, for a graph.
//!
//! Two questions are kept apart. The collector's own bits say which words are live pointers: `arenas` has them for the
//! heap, `globals` for the packages' data and `stacks` for goroutines. Types only name those words, in `paths`. So a
//! stripped program has the same live bytes, with fewer names.

mod arenas;
mod bookkeeping;
mod census;
mod code;
mod descriptors;
mod forms;
mod globals;
mod goroutines;
mod heap;
mod image;
mod paths;
mod pins;
mod records;
mod release;
mod roots;
mod stacks;
mod storage;
mod types;
mod unread;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use arenas::Arenas;
use census::Member;
use code::{Code, CodeCache};
use emumassif_syscalls::{Addr, Memory};
use forms::Form;
use goroutines::Goroutine;
use heap::Heap;
use image::Image;
pub use pins::TestPins;
pub use release::Release;
use roots::{Rank, RankedRoots};
use rustc_hash::FxHashSet;
use stacks::Stack;
use storage::{GoLayouts, Reached};
use types::step;
use unread::Unread;

use super::layout::SpanLayout;
use crate::heap::LiveBlocks;
use crate::heap::graph::objects::{
    Aim, Entry, Garbage, Hold, Item, ObjectReader, Objects, Root, Step, Target,
};
use crate::heap::graph::values::{Run, SizeClasses, Storage};
use crate::heap::graph::{Graph, Roots};
use crate::profile::tasks::TaskGroup;
use crate::symbols::{Module, short_go_name};

const GARBAGE: &str = "(garbage)";
const SPARE_RECORDS: &str = "(records of finished goroutines)";

/// Where the runtime keeps things. A stripped program has no symbols for them, so they are noted as it runs.
#[derive(Clone)]
pub struct Landmarks {
    module: Module,
    release: Release,
    layout: SpanLayout,
    arenas: Option<Arenas>,
    /// The records of goroutines. One may be here twice.
    pub goroutines: Vec<Addr>,
    /// The finalizers and cleanups that are due lie in these.
    pub queues: Vec<Range<Addr>>,
    /// The large objects that count already, though the allocator has not returned them.
    pub unfinished: Vec<Addr>,
}

impl Landmarks {
    pub fn new(module: Module, release: Release, layout: SpanLayout) -> Self {
        Self {
            module,
            release,
            layout,
            arenas: None,
            goroutines: Vec::new(),
            queues: Vec::new(),
            unfinished: Vec::new(),
        }
    }

    /// The `mheap` at `heap_record` has just made the span at `span_record`.
    pub fn find_arenas(&mut self, heap_record: Addr, span_record: Addr, memory: &Memory) {
        let pages = self.layout.extent(span_record, memory);
        self.arenas = pages.and_then(|pages| Arenas::find(heap_record, span_record, pages.start, memory));
    }
}

impl ObjectReader for Landmarks {
    fn survey(&self, blocks: &LiveBlocks, roots: &Roots, memory: &Memory) -> Box<dyn Objects> {
        let Some(file) = self.module.object.elf() else { return Box::new(Unread) };
        let image = Image { memory, module: self.module, file };
        let Some(heap) = Heap::new(self, blocks, image) else { return Box::new(Unread) };
        let mut own_memory = heap.arenas.extents(memory);
        own_memory.extend(globals::sections(&heap.records, image).into_iter().map(|section| section.extent));
        let current =
            roots.threads.iter().filter_map(|thread| goroutines::current(thread, &heap.records, image));
        let all =
            self.goroutines.iter().map(|&record| Goroutine::new(record, &heap.records, image)).chain(current);
        own_memory.extend(all.filter_map(|goroutine| goroutine.threads_dead_stack(&roots.threads)));
        Box::new(GoObjects { heap, own_memory, layouts: RefCell::default() })
    }
}

struct GoObjects {
    heap: Heap,
    own_memory: Vec<Range<Addr>>,
    layouts: RefCell<GoLayouts>,
}

impl GoObjects {
    fn shared_roots(&self, graph: &Graph) -> RankedRoots {
        let mut roots = globals::variables(&self.heap, graph);
        roots.extend(bookkeeping::roots(&self.heap, graph));
        roots.extend(stacks::schedulers_roots(&self.heap, graph));
        roots
    }

    /// Visits each goroutine's roots, with a member of the census unless it has finished.
    fn for_each_goroutine(&self, graph: &Graph, mut visit: impl FnMut(RankedRoots, Option<Member>)) {
        let heap = &self.heap;
        let paths = heap.paths(graph);
        let mut code = CodeCache::new(graph.modules, paths);
        let mut seen = FxHashSet::default();
        for &record in heap.landmarks.goroutines.iter().filter(|&&record| seen.insert(record)) {
            if graph.interruption.is_due() {
                return;
            }
            let own_root = |name: &str| {
                let entry =
                    Entry { pointer: record, shape: Form::Value(heap.records.goroutine.type_id).into() };
                let target = Target { entry, hold: Hold::Incidental, is_leaf: false, length: None };
                (Rank::Bookkeeping, Root { steps: vec![step(name, None)], target })
            };
            let goroutine = Goroutine::new(record, &heap.records, paths.image);
            if !goroutine.is_alive() {
                visit(vec![own_root(SPARE_RECORDS)], None);
                continue;
            }
            let thread = goroutine.thread(&graph.roots.threads);
            let stack = Stack::unwind(goroutine.stack(), &goroutine.stop(thread), &mut code, graph);
            let mut roots = stack.roots(goroutine, thread, heap, graph);
            let started_at = code.at(goroutine.started_at() - 1);
            let starter = started_at.as_deref().and_then(Code::as_starter);
            let function = short_go_name(starter.map_or("the runtime", |call| &call.place.function));
            roots.push(own_root(&format!("(goroutines started by {function})")));
            let member = Member::new(goroutine, &stack, starter, pointers_of(&roots));
            visit(roots, Some(member));
        }
    }
}

fn pointers_of(roots: &RankedRoots) -> Vec<Addr> {
    roots.iter().map(|(_, root)| root.target.entry.pointer).collect()
}

impl Objects for GoObjects {
    fn manages(&self, block: usize) -> bool {
        self.heap.manages(block)
    }

    /// The collector knows nothing of C's words.
    fn aim_of(&self, _: &Graph, _: usize, _: Addr) -> Aim {
        Aim::Nothing
    }

    fn own_memory(&self) -> Vec<Range<Addr>> {
        self.own_memory.clone()
    }

    fn roots(&self, graph: &Graph) -> Vec<Vec<Root>> {
        let mut all = self.shared_roots(graph);
        self.for_each_goroutine(graph, |roots, _| all.extend(roots));
        let mut groups: BTreeMap<Rank, Vec<Root>> = BTreeMap::new();
        for (rank, root) in all {
            groups.entry(rank).or_default().push(root);
        }
        groups.into_values().collect()
    }

    fn references(&self, graph: &Graph, block: usize, entry: Entry, visit: &mut dyn FnMut(&[Step], Target)) {
        self.heap.references(graph, block, entry, visit);
    }

    fn item(&self, graph: &Graph, _: usize, entry: Entry) -> Option<Item> {
        self.heap.paths(graph).item(entry.shape.into(), entry.pointer)
    }

    fn storage(
        &self,
        graph: &Graph,
        block: usize,
        entry: Entry,
        holder: Option<usize>,
        runs: &mut Vec<Run>,
    ) -> Option<Storage> {
        let object = Reached {
            live: graph.blocks.get(block),
            header_bytes: self.header_bytes(block),
            form: entry.shape.into(),
            pointer: entry.pointer,
            holder: holder.map(|holder| graph.blocks.get(holder).address),
        };
        self.layouts.borrow_mut().storage(&object, self.heap.paths(graph), runs)
    }

    fn size_classes(&self) -> Option<SizeClasses> {
        Some(storage::SIZE_CLASSES)
    }

    fn header_bytes(&self, block: usize) -> u64 {
        self.heap.header_bytes(block)
    }

    fn is_unexplained(&self, entry: Entry) -> bool {
        Form::from(entry.shape) == Form::Untyped
    }

    fn garbage(&self, _: &Graph, is_reached: &[bool]) -> Garbage {
        let blocks = (0..is_reached.len()).filter(|&block| self.manages(block) && !is_reached[block]);
        Garbage { row_name: GARBAGE, blocks: blocks.collect(), frees_others: false }
    }

    fn tasks(&self, graph: &Graph) -> Vec<TaskGroup> {
        let mut shared = pointers_of(&self.shared_roots(graph));
        // A waiter keeps its own channel alive, so a weak pointer to what holds that will still lead there.
        shared.extend(bookkeeping::weakly_held(&self.heap, graph));
        let mut members = Vec::new();
        self.for_each_goroutine(graph, |roots, member| match member {
            Some(member) => members.push(member),
            None => shared.extend(pointers_of(&roots)),
        });
        census::count(members, &shared, graph)
    }
}
