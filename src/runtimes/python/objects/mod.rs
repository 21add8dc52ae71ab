//! Python's part in a scan: which blocks are objects, what each holds, and which variables lead to them.
//!
//! `census` finds the objects, `roots` and `references` give the paths, and `garbage` the cycles that nothing holds.

mod census;
mod classes;
mod dicts;
mod frames;
mod garbage;
pub(super) mod layout;
mod namespaces;
mod references;
mod roles;
mod roots;
mod storage;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use census::{Census, Heap};
use classes::Kind;
use emumassif_syscalls::{Addr, Memory};
use namespaces::Namespaces;
use references::References;
use roles::Role;
use roots::{Call, RootList};
use storage::ClassLayouts;

use super::build::Build;
use crate::heap::LiveBlocks;
use crate::heap::graph::objects::{Aim, Entry, Garbage, Item, ObjectReader, Objects, Root, Step, Target};
use crate::heap::graph::values::{Run, Storage};
use crate::heap::graph::{Graph, Roots};

const GARBAGE: &str = "(cycles that await collection)";

pub struct PythonReader(pub Rc<Build>);

impl ObjectReader for PythonReader {
    fn survey(&self, blocks: &LiveBlocks, roots: &Roots, memory: &Memory) -> Box<dyn Objects> {
        let census = Census::take(self.0.clone(), blocks, memory);
        let heap = Heap { census: &census, blocks, memory };
        let calls = roots::calls(heap, &roots.threads);
        let running = calls.iter().filter_map(|call| Some(heap.frame(call.frame, true)?.globals()));
        let namespaces = Namespaces::find(heap, running);
        let mut own_memory = roots::cached_functions(heap);
        own_memory.extend(roots::frame_chunks(heap, &calls));
        Box::new(PythonObjects { census, namespaces, calls, own_memory, layouts: RefCell::default() })
    }
}

struct PythonObjects {
    census: Census,
    namespaces: Namespaces,
    calls: Vec<Call>,
    own_memory: Vec<Range<Addr>>,
    layouts: RefCell<ClassLayouts>,
}

impl PythonObjects {
    fn heap<'a>(&'a self, graph: &'a Graph) -> Heap<'a> {
        Heap { census: &self.census, blocks: &graph.blocks, memory: graph.memory }
    }
}

impl Objects for PythonObjects {
    fn manages(&self, block: usize) -> bool {
        self.census.is_object(block)
    }

    fn aim_of(&self, graph: &Graph, block: usize, pointer: Addr) -> Aim {
        self.heap(graph).object_in(block).map_or(Aim::Interior, |object| object.aim_of(pointer))
    }

    fn is_collectors_link(&self, graph: &Graph, block: usize, pointer: Addr) -> bool {
        self.aim_of(graph, block, pointer) == Aim::Nothing
    }

    fn own_memory(&self) -> Vec<Range<Addr>> {
        self.own_memory.clone()
    }

    fn roots(&self, graph: &Graph) -> Vec<Vec<Root>> {
        RootList { heap: self.heap(graph), namespaces: &self.namespaces }.groups(&self.calls)
    }

    fn references(&self, graph: &Graph, block: usize, entry: Entry, visit: &mut dyn FnMut(&[Step], Target)) {
        let heap = self.heap(graph);
        let mut references = References { heap, namespaces: &self.namespaces, visit };
        match heap.object_in(block) {
            Some(object) => references.of_object(object, Role::of(entry.shape)),
            None => references.of_pointers(block),
        }
    }

    fn item(&self, graph: &Graph, block: usize, entry: Entry) -> Option<Item> {
        let class = self.heap(graph).object_in(block)?.class;
        let is_instance = class.is_written_in_python() && class.kind != Kind::Type;
        let is_users = is_instance && self.namespaces.is_users(class);
        let is_element =
            matches!(Role::of(entry.shape), Role::Element | Role::Unknown) && class.kind != Kind::CacheEntry;
        (is_instance || is_element).then(|| Item { type_name: class.name.clone(), is_users, count: 1 })
    }

    fn storage(
        &self,
        graph: &Graph,
        block: usize,
        _: Entry,
        holder: Option<usize>,
        runs: &mut Vec<Run>,
    ) -> Option<Storage> {
        self.layouts.borrow_mut().storage(self.heap(graph), block, holder, runs)
    }

    fn garbage(&self, graph: &Graph, is_reached: &[bool]) -> Garbage {
        Garbage {
            row_name: GARBAGE,
            blocks: garbage::find(self.heap(graph), graph, is_reached),
            frees_others: true,
        }
    }
}
