//! How a language runtime gives a graph its roots, edges and names. Its blocks are then read by their real layouts, and
//! the leak check and the retainers need know nothing of the language.

use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory};

use super::values::{Run, SizeClasses, Storage};
use super::{Graph, Roots};
use crate::heap::live_blocks::LiveBlocks;
use crate::profile::tasks::TaskGroup;

/// What a runtime needs to read its objects. It is kept with a moment's roots, and may be used long after.
pub trait ObjectReader {
    fn survey(&self, blocks: &LiveBlocks, roots: &Roots, memory: &Memory) -> Box<dyn Objects>;
}

/// One runtime's objects at one instant. A `block` is an index into the graph's blocks.
pub trait Objects {
    fn manages(&self, block: usize) -> bool;

    /// What it means that a word which the runtime has not reported points into one of its blocks.
    fn aim_of(&self, graph: &Graph, block: usize, pointer: Addr) -> Aim;

    /// Whether a pointer into one of its blocks only chains that into the collector's lists.
    fn is_collectors_link(&self, _: &Graph, _block: usize, _pointer: Addr) -> bool {
        false
    }

    /// Memory whose live words are all among its roots and references, so that the rest must not be scanned.
    fn own_memory(&self) -> Vec<Range<Addr>> {
        Vec::new()
    }

    /// They come in groups. All that one group surely holds is its own before the next is looked at.
    fn roots(&self, graph: &Graph) -> Vec<Vec<Root>>;

    /// Visits all that a block holds, with the steps that lead there. The block is one of its own, or one that it has
    /// given a shape. Whatever the shape, no live pointer may be left out, unless it is a root too.
    fn references(&self, graph: &Graph, block: usize, entry: Entry, visit: &mut dyn FnMut(&[Step], Target));

    /// What a row should count for a block, if anything.
    fn item(&self, graph: &Graph, block: usize, entry: Entry) -> Option<Item>;

    /// What a block holds, if that is known. Its live values are added to `runs`. `holder` is the block that led to it.
    fn storage(
        &self,
        _: &Graph,
        _block: usize,
        _: Entry,
        _holder: Option<usize>,
        _runs: &mut Vec<Run>,
    ) -> Option<Storage> {
        None
    }

    /// It has these if its blocks count as their whole slots.
    fn size_classes(&self) -> Option<SizeClasses> {
        None
    }

    /// How many bytes of such a block come before its values.
    fn header_bytes(&self, _block: usize) -> u64 {
        0
    }

    /// Whether nothing is known of what an entry leads to, so that its row is best named by its allocator.
    fn is_unexplained(&self, _: Entry) -> bool {
        false
    }

    /// The tasks that it schedules itself, if it counts those.
    fn tasks(&self, _: &Graph) -> Vec<TaskGroup> {
        Vec::new()
    }

    /// What its collector would free, given which blocks its roots lead to.
    fn garbage(&self, graph: &Graph, is_reached: &[bool]) -> Garbage;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Aim {
    /// It points to the object, as its holders do.
    Object,
    Interior,
    /// It keeps nothing alive, as a link of the collector's does not.
    Nothing,
}

/// A runtime's own note of what a pointer leads to. It is handed back unread.
#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    pub kind: u64,
    pub count: u64,
}

impl Shape {
    pub const UNKNOWN: Self = Self { kind: 0, count: 0 };
}

/// How a block was reached.
#[derive(Clone, Copy)]
pub struct Entry {
    pub pointer: Addr,
    pub shape: Shape,
}

impl Entry {
    pub fn untyped(pointer: Addr) -> Self {
        Self { pointer, shape: Shape::UNKNOWN }
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Hold {
    /// The word may be stale, or a number.
    Guess,
    /// It keeps the block alive, but any sure holder is a better answer, and it is no second owner worth naming.
    Incidental,
    /// It points to one field, so a holder of the whole is a better answer. It is a second owner all the same.
    Partial,
    Sure,
}

/// Where a root or a reference leads. One that points to no block is passed over.
#[derive(Clone, Copy)]
pub struct Target {
    pub entry: Entry,
    pub hold: Hold,
    /// The block holds nothing, or its holder has reported all that it does.
    pub is_leaf: bool,
    /// It is a slice, through which only this many bytes are in use.
    pub length: Option<u64>,
}

/// A variable or a field, as a row names it.
#[derive(Clone)]
pub struct Step {
    pub name: Rc<str>,
    pub type_name: Option<Rc<str>>,
    /// The path starts afresh here, as it does at a suspended function's local.
    pub is_root: bool,
}

pub struct Root {
    /// The first names the variable.
    pub steps: Vec<Step>,
    pub target: Target,
}

/// Some values, as a row counts them.
pub struct Item {
    pub type_name: Rc<str>,
    /// It is a struct or a class, rather than a number or one of the language's own types.
    pub is_users: bool,
    pub count: u64,
}

pub struct Garbage {
    pub row_name: &'static str,
    pub blocks: Vec<usize>,
    /// Other blocks that only these lead to will be freed with them, and so are not lost.
    pub frees_others: bool,
}

impl Graph<'_> {
    /// The runtime whose object a block is, with its index.
    #[inline]
    pub fn manager_of(&self, block: usize) -> Option<(usize, &dyn Objects)> {
        self.runtimes.iter().map(Box::as_ref).enumerate().find(|(_, objects)| objects.manages(block))
    }

    /// The block that a word without a type may keep alive.
    #[inline]
    pub fn block_behind(&self, pointer: Addr) -> Option<usize> {
        self.blocks.index_containing(pointer).filter(|&block| {
            self.manager_of(block)
                .is_none_or(|(_, objects)| objects.aim_of(self, block, pointer) != Aim::Nothing)
        })
    }

    /// Gives `visit` each block that this one may keep alive, with the pointer to it. A runtime's has its target too.
    #[inline]
    pub fn for_each_successor(&self, block: usize, mut visit: impl FnMut(usize, Addr, Option<Target>)) {
        let Some((_, objects)) = self.manager_of(block) else {
            return self.for_each_word_of(block, |_, pointer| {
                if let Some(next) = self.block_behind(pointer) {
                    visit(next, pointer, None);
                }
            });
        };
        if self.interruption.is_due() {
            return;
        }
        objects.references(self, block, Entry::untyped(self.blocks.get(block).address), &mut |_, target| {
            if let Some(next) = self.blocks.index_containing(target.entry.pointer) {
                visit(next, target.entry.pointer, Some(target));
            }
        });
    }

    /// Each runtime's groups of roots.
    pub fn runtime_roots(&self) -> &[Vec<Vec<Root>>] {
        self.runtime_roots.get_or_init(|| self.runtimes.iter().map(|objects| objects.roots(self)).collect())
    }

    /// The blocks that the runtimes' roots point to.
    pub fn runtime_targets(&self) -> impl Iterator<Item = (usize, Target)> {
        let targets = self.runtime_roots().iter().flatten().flatten().map(|root| root.target);
        targets.filter_map(|target| Some((self.blocks.index_containing(target.entry.pointer)?, target)))
    }

    /// Each runtime's garbage.
    pub fn garbage(&self) -> &[Garbage] {
        self.garbage.get_or_init(|| {
            if self.runtimes.is_empty() {
                return Vec::new();
            }
            let is_reached = self.reached_by_runtimes();
            self.runtimes.iter().map(|objects| objects.garbage(self, &is_reached)).collect()
        })
    }

    fn reached_by_runtimes(&self) -> Vec<bool> {
        let mut is_reached = vec![false; self.blocks.count()];
        let mut starts = Vec::new();
        for (block, target) in self.runtime_targets() {
            if !std::mem::replace(&mut is_reached[block], true) && !target.is_leaf {
                starts.push(block);
            }
        }
        self.mark_from(starts, &mut is_reached, |_, _, _| {});
        is_reached
    }

    /// Marks some distinct blocks, and all that they lead to past unmarked ones. `crossed` hears of each pointer on the way,
    /// with its block and, if a runtime has reported it, its hold.
    pub fn mark_from(
        &self,
        mut pending: Vec<usize>,
        is_marked: &mut [bool],
        mut crossed: impl FnMut(usize, Addr, Option<Hold>),
    ) {
        pending.iter().for_each(|&block| is_marked[block] = true);
        while let Some(block) = pending.pop() {
            self.for_each_successor(block, |next, pointer, target| {
                crossed(next, pointer, target.map(|target| target.hold));
                if !std::mem::replace(&mut is_marked[next], true)
                    && target.is_none_or(|target| !target.is_leaf)
                {
                    pending.push(next);
                }
            });
        }
    }
}
