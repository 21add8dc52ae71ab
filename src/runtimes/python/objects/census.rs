//! Tells which blocks are objects, and of what class. `Heap` then reads them.

use std::cell::RefCell;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory};
use rustc_hash::FxHashMap;

use super::classes::{Class, Kind};
use super::frames::Code;
use super::layout::{
    CELL_CONTENTS, COLLECTOR_LINKS_SIZE, MANAGED_PART_BEFORE, ObjectLayout, STRING_IS_INTERNED,
};
use crate::heap::graph::objects::Aim;
use crate::heap::graph::{WORD_BYTES, word_at};
use crate::heap::{LiveBlock, LiveBlocks};
use crate::runtimes::python::build::Build;
use crate::runtimes::python::layout::{
    OBJECT_LENGTH, OBJECT_REFERENCES, OBJECT_TYPE, STRING_IS_ASCII, STRING_IS_COMPACT, STRING_STATE,
};
use crate::runtimes::python::reader::Reader;

const HEADER_SIZES: [u64; 3] = [0, COLLECTOR_LINKS_SIZE, MANAGED_PART_BEFORE];
/// An ASCII string has its text here, from 3.12 and before.
const TEXT_OFFSETS: [u64; 2] = [40, 48];
/// Under `-X dev`, a block starts with its size, a letter and these bytes.
const DEBUG_MARK: [u8; 7] = [0xfd; 7];
const DEBUG_HEADER_SIZE: u64 = 2 * WORD_BYTES;
/// From 3.14, the top of the word that counts references has flags. These bits between them are always clear.
const UNUSED_COUNT_BITS: u64 = 0xffff << 32;
/// No memory is mapped below this, so a smaller count cannot be a pointer.
const LOWEST_ADDRESS: u64 = 1 << 16;

/// What is known of a block that is an object.
#[derive(Clone, Copy)]
struct Found {
    class: u32,
    offset: u8,
    is_leaf: bool,
    is_interned: bool,
    is_dead: bool,
}

pub struct Census {
    pub build: Rc<Build>,
    pub layout: ObjectLayout,
    pub classes: Vec<Class>,
    /// They are in the order of the blocks.
    found: Vec<Option<Found>>,
    names: RefCell<FxHashMap<Addr, Option<Rc<str>>>>,
    pub codes: RefCell<FxHashMap<Addr, Option<Rc<Code>>>>,
}

#[derive(Clone, Copy)]
pub struct Object<'a> {
    pub block: usize,
    pub address: Addr,
    pub class: &'a Class,
    /// It points to no block.
    pub is_leaf: bool,
    pub is_interned: bool,
    /// It is being freed, or waits on a free list, so its words may be stale.
    pub is_dead: bool,
}

impl Object<'_> {
    /// `pointer` lies in its block.
    pub fn aim_of(self, pointer: Addr) -> Aim {
        match self.address - pointer {
            0 => Aim::Object,
            1..=COLLECTOR_LINKS_SIZE if self.class.is_collected() => Aim::Nothing,
            // Extensions keep a string for good and hold only its text, as numpy does with docstrings.
            _ if self.class.kind == Kind::Text && TEXT_OFFSETS.contains(&(pointer - self.address)) => {
                Aim::Object
            }
            _ => Aim::Interior,
        }
    }
}

struct Survey<'a> {
    reader: Reader<'a>,
    build: &'a Build,
    classes: Vec<Class>,
    indices: FxHashMap<Addr, u32>,
}

/// How many bytes of a block come before what the interpreter asked for, given its second word.
fn lead_before(second_word: Addr) -> u64 {
    if second_word.0.to_le_bytes().ends_with(&DEBUG_MARK) { DEBUG_HEADER_SIZE } else { 0 }
}

impl Survey<'_> {
    fn class_at(&mut self, address: Addr, may_be_new: bool) -> Option<u32> {
        if let Some(&known) = self.indices.get(&address) {
            return Some(known);
        }
        if !may_be_new {
            return None;
        }
        self.classes.push(Class::read(address, &mut self.reader)?);
        Some(*self.indices.entry(address).or_insert(self.classes.len() as u32 - 1))
    }

    /// The known classes are tried first, since a look at what any other word points to misses the cache.
    fn identify(&mut self, live: &LiveBlock) -> Option<Found> {
        let lead = lead_before(self.reader.pointer(live.address + WORD_BYTES)?);
        [false, true].into_iter().find_map(|may_be_new| {
            HEADER_SIZES.into_iter().find_map(|header| self.object_after(live, lead, header, may_be_new))
        })
    }

    /// Whether the collector's list runs through the words before an object.
    fn is_tracked(&mut self, object: Addr) -> bool {
        const FLAGS: u64 = 3;
        let links = object - COLLECTOR_LINKS_SIZE;
        let next = self.reader.link(links).map(|next| Addr(next.0 & !FLAGS));
        next.and_then(|next| self.reader.link(next + WORD_BYTES))
            .is_some_and(|back| back.0 & !FLAGS == links.0)
    }

    fn object_after(&mut self, live: &LiveBlock, lead: u64, header: u64, may_be_new: bool) -> Option<Found> {
        let offset = lead + header;
        let room = live.block.requested.checked_sub(offset).filter(|&room| room >= OBJECT_LENGTH)?;
        let object = live.address + offset;
        let count = self.reader.pointer(object + OBJECT_REFERENCES)?;
        let own_class = self.reader.link(object + OBJECT_TYPE)?;
        let index = self.class_at(own_class, may_be_new)?;
        // From 3.14, a free list is linked through its objects' counts. Any other pointer there shows an array of objects.
        let may_be_pointer = count.0 >= LOWEST_ADDRESS && !self.is_tracked(object);
        let linked = may_be_pointer.then(|| self.reader.link(count + OBJECT_TYPE)).flatten();
        let is_dead = count.is_null() || linked == Some(own_class);
        if !is_dead
            && (count.0 & UNUSED_COUNT_BITS != 0
                || linked.is_some_and(|class| self.class_at(class, true).is_some()))
        {
            return None;
        }
        let class = &self.classes[index as usize];
        // A compact string is smaller than its type says, and so is a zero.
        if class.header_size() != header
            || (room < class.basic_size && !matches!(class.kind, Kind::Text | Kind::Plain))
        {
            return None;
        }
        let mut found =
            Found { class: index, offset: offset as u8, is_leaf: false, is_interned: false, is_dead };
        if is_dead {
            // Without the collector's links before it, it is already held by the start of its block.
            return class.is_collected().then_some(found);
        }
        if class.is_exact && class.kind == Kind::Text {
            const IS_SIMPLE: u32 = STRING_IS_COMPACT | STRING_IS_ASCII;
            let state = self.reader.integer(object + STRING_STATE)? as u32;
            // Before 3.12, the word after the state may point to a copy in wide characters.
            let has_copy =
                self.build.minor < 12 && self.reader.link(object + STRING_STATE + WORD_BYTES).is_some();
            found.is_leaf = state & IS_SIMPLE == IS_SIMPLE && !has_copy;
            found.is_interned = state & STRING_IS_INTERNED != 0;
        } else {
            found.is_leaf = class.is_exact && class.kind == Kind::Plain;
        }
        Some(found)
    }
}

impl Census {
    pub fn take(build: Rc<Build>, blocks: &LiveBlocks, memory: &Memory) -> Self {
        let reader = Reader::new(memory, &build);
        let mut survey = Survey { reader, build: &build, classes: Vec::new(), indices: FxHashMap::default() };
        let found = blocks.iter().map(|live| survey.identify(live)).collect();
        Self {
            layout: ObjectLayout::of(build.minor),
            classes: survey.classes,
            found,
            names: RefCell::default(),
            codes: RefCell::default(),
            build,
        }
    }

    #[inline]
    pub fn is_object(&self, block: usize) -> bool {
        self.found[block].is_some()
    }
}

/// The objects, with the memory that they lie in.
#[derive(Clone, Copy)]
pub struct Heap<'a> {
    pub census: &'a Census,
    pub blocks: &'a LiveBlocks,
    pub memory: &'a Memory,
}

impl<'a> Heap<'a> {
    pub fn reader(self) -> Reader<'a> {
        Reader::new(self.memory, &self.census.build)
    }

    #[inline]
    pub fn pointer(self, address: Addr) -> Addr {
        Addr(word_at(address, self.memory))
    }

    #[inline]
    pub fn object_in(self, block: usize) -> Option<Object<'a>> {
        let Found { class, offset, is_leaf, is_interned, is_dead } = self.census.found[block]?;
        let address = self.blocks.get(block).address + u64::from(offset);
        Some(Object {
            block,
            address,
            class: &self.census.classes[class as usize],
            is_leaf,
            is_interned,
            is_dead,
        })
    }

    /// A static object lies in no block, and so is none.
    #[inline]
    pub fn object_at(self, pointer: Addr) -> Option<Object<'a>> {
        self.object_in(self.blocks.index_containing(pointer)?).filter(|object| object.address == pointer)
    }

    pub fn of_kind(self, pointer: Addr, kind: Kind) -> Option<Object<'a>> {
        self.object_at(pointer).filter(|object| object.class.kind == kind && !object.is_dead)
    }

    pub fn live_objects(self) -> impl Iterator<Item = Object<'a>> {
        (0..self.blocks.count())
            .filter_map(move |block| self.object_in(block))
            .filter(|object| !object.is_dead)
    }

    /// Whether a pointer is the one that an allocator returned for a block.
    pub fn is_start_of(self, block: usize, pointer: Addr) -> bool {
        let start = self.blocks.get(block).address;
        pointer == start || pointer == start + lead_before(self.pointer(start + WORD_BYTES))
    }

    /// Where the block ends that `address` lies in. It bounds any count that the guest gives for that block.
    pub fn end_of_block(self, address: Addr) -> Option<Addr> {
        self.blocks.containing(address).map(|live| live.address + live.block.requested)
    }

    /// It is `None` for an immortal object, which a number that is negative in 32 bits marks.
    pub fn count_of_references(self, object: Object) -> Option<u32> {
        u32::try_from(self.pointer(object.address + OBJECT_REFERENCES).0 as i32).ok()
    }

    /// A cell stands for what it holds.
    pub fn type_name(self, object: Object) -> Rc<str> {
        let is_cell = object.class.kind == Kind::Cell;
        let contents =
            is_cell.then(|| self.object_at(self.pointer(object.address + CELL_CONTENTS))).flatten();
        contents.unwrap_or(object).class.name.clone()
    }

    /// The text of a `str` that names a variable or an attribute.
    pub fn name(self, string: Addr) -> Option<Rc<str>> {
        let read = || {
            let is_other_object =
                self.object_at(string).is_some_and(|object| object.class.kind != Kind::Text);
            if is_other_object { None } else { self.reader().string(string).map(Rc::from) }
        };
        self.census.names.borrow_mut().entry(string).or_insert_with(read).clone()
    }
}
