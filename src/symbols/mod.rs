//! From addresses to objects, functions, lines and inlined calls.
//!
//! Everything is read when it is first needed. What has been read stays for the whole run, so that a
//! library which the guest unloads loses no names.

mod debug_file;
mod demangle;
mod dwarf;
mod elf;
mod functions;
mod go;
mod object;

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

pub use debug_file::DebugPlaces;
pub use demangle::demangle;
pub use dwarf::SourceLine;
pub use elf::{Elf, Reader, Symbol};
use emumassif_syscalls::{Addr, MappedFile};
pub use object::Object;

/// An object at the address where a process has it.
#[derive(Clone, Copy)]
pub struct Module {
    pub object: &'static Object,
    bias: u64,
}

impl Module {
    /// An address as the object's own tables have it.
    pub fn linked(self, address: Addr) -> u64 {
        (address - self.bias).0
    }

    pub fn loaded(self, linked: u64) -> Addr {
        Addr(linked) + self.bias
    }
}

/// Every object that any process has mapped.
pub struct Objects {
    known: Vec<&'static Object>,
    debug_places: Rc<DebugPlaces>,
}

impl Objects {
    pub fn new(debug_places: DebugPlaces) -> Self {
        Self { known: Vec::new(), debug_places: Rc::new(debug_places) }
    }

    /// The module that an executable mapping of `file` at `start` belongs to, if the file is ELF.
    pub fn module(&mut self, file: Rc<MappedFile>, offset: u64, start: Addr) -> Option<Module> {
        let object = match self.known.iter().find(|object| object.is_for(&file)) {
            Some(&known) => known,
            None => {
                Object::open(file, self.debug_places.clone()).inspect(|&object| self.known.push(object))?
            }
        };
        Some(Module { object, bias: (start - object.elf()?.address_of_code(offset)?).0 })
    }
}

/// The code in one address space.
#[derive(Clone, Default)]
pub struct Modules(BTreeMap<Addr, (Addr, Module)>);

impl Modules {
    pub fn insert(&mut self, range: Range<Addr>, module: Module) {
        self.0.insert(range.start, (range.end, module));
    }

    /// Says whether there was any code in `range`.
    pub fn remove(&mut self, range: &Range<Addr>) -> bool {
        let overlapping = self.0.range(..range.end).rev().take_while(|(_, (end, _))| *end > range.start);
        let overlapping: Vec<_> = overlapping.map(|(&start, &(end, module))| (start..end, module)).collect();
        for (whole, module) in &overlapping {
            self.0.remove(&whole.start);
            for rest in
                [whole.start..range.start, range.end..whole.end].into_iter().filter(|rest| !rest.is_empty())
            {
                self.insert(rest, *module);
            }
        }
        !overlapping.is_empty()
    }

    pub fn find(&self, address: Addr) -> Option<Module> {
        self.0
            .range(..=address)
            .next_back()
            .filter(|(_, (end, _))| address < *end)
            .map(|(_, &(_, module))| module)
    }
}

/// Ranges of addresses with a value each, which may nest or overlap.
pub struct RangeIndex<T> {
    /// Sorted by start, each with the furthest end among it and those before it.
    entries: Vec<(Range<u64>, u64, T)>,
}

impl<T> RangeIndex<T> {
    pub fn new(ranges: impl IntoIterator<Item = (Range<u64>, T)>) -> Self {
        // The linker leaves the tables of discarded code in place, at address zero.
        let real = ranges.into_iter().filter(|(range, _)| range.start != 0 && !range.is_empty());
        let mut entries: Vec<_> = real.map(|(range, value)| (range, 0, value)).collect();
        entries.sort_by_key(|entry| entry.0.start);
        let mut furthest = 0;
        for (range, reach, _) in &mut entries {
            furthest = range.end.max(furthest);
            *reach = furthest;
        }
        Self { entries }
    }

    /// The ranges that hold `address`, from the one that starts last.
    pub fn containing(&self, address: u64) -> impl Iterator<Item = (&Range<u64>, &T)> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.0.start <= address)];
        let reaching = before.iter().rev().take_while(move |entry| entry.1 > address);
        reaching.filter(move |entry| entry.0.end > address).map(|(range, _, value)| (range, value))
    }
}
