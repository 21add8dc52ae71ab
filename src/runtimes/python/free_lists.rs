//! Keeps dead objects off the interpreter's free lists. One that is taken from there would stay charged to the line that
//! first allocated it, and the taking is inlined everywhere, so it cannot be watched.
//!
//! A deallocator keeps only objects of its exact type. So as one begins, its object gets a copy of that type, and is
//! freed as an instance of a subclass would be. Numbers also die in inlined code, so their lists are made to seem full.

use emumassif_syscalls::{Addr, Errno, Memory, PAGE_SIZE};

use super::build::Build;
use super::layout::{OBJECT_REFERENCES, OBJECT_TYPE, TYPE_DEALLOCATOR};
use super::objects::layout::{
    DICT_KEYS, DICT_VALUES, DICT_WATCHERS, KEYS_SIZE_LOG, TYPE_BASE, TYPE_DICT, TYPE_FREE,
};
use super::reader::Reader;
use crate::heap::graph::{WORD_BYTES, for_each_word};

/// A copy of a type has this much room.
const COPY_BYTES: u64 = 512;
/// A list of numbers takes no more than this many.
const LONGEST_LIST: usize = 100;
/// A count that is this large stays too large, whatever is still taken from its list.
const FULL: i32 = 1 << 20;
/// A build may have no list for a type, and the search for one is slow.
const MOST_SEARCHES: u32 = 1000;
/// Only tables of keys of this size are kept.
const SMALLEST_KEYS_LOG: u8 = 3;

#[derive(Clone, Copy, PartialEq)]
enum Treatment {
    Disguise,
    DisguiseDict,
    Fill,
}

#[derive(Clone)]
struct Kind {
    deallocator: Addr,
    treatment: Treatment,
    /// The type that has been copied, and the copy.
    copy: Option<(Addr, Addr)>,
    /// While its list has not been found, the number that died last.
    last_dead: Option<Addr>,
    /// The address of the list's count.
    count: Option<Addr>,
}

#[derive(Clone, Default)]
pub struct FreeLists {
    kinds: Vec<Kind>,
    /// The page that holds the copies.
    page: Option<Addr>,
    searches: u32,
}

impl FreeLists {
    /// Call this once the interpreter's types have been relocated.
    pub fn new(build: &Build, memory: &Memory) -> Self {
        let mut types = vec![
            ("PyTuple_Type", Treatment::Disguise),
            ("PyList_Type", Treatment::Disguise),
            ("PyDict_Type", Treatment::DisguiseDict),
            ("PyFloat_Type", if build.minor == 10 { Treatment::Disguise } else { Treatment::Fill }),
        ];
        if build.minor >= 14 {
            types.push(("PyLong_Type", Treatment::Fill));
            if checks_counts(build) {
                types.retain(|&(_, treatment)| treatment != Treatment::Fill);
            }
        }
        let kinds = types.into_iter().filter_map(|(name, treatment)| {
            let class = build.module.loaded(build.module.object.elf()?.address_of(name)?);
            let deallocator = Reader::new(memory, build).link(class + TYPE_DEALLOCATOR)?;
            Some(Kind { deallocator, treatment, copy: None, last_dead: None, count: None })
        });
        Self { kinds: kinds.collect(), ..Self::default() }
    }

    pub fn watched(&self) -> impl Iterator<Item = Addr> {
        self.kinds.iter().map(|kind| kind.deallocator)
    }

    /// A thread has called the function at `address` with `object`. If that is no object, the guest will find out itself.
    pub fn reached(&mut self, address: Addr, object: Addr, build: &Build, memory: &mut Memory) {
        let Some(index) = self.kinds.iter().position(|kind| kind.deallocator == address) else { return };
        let kind = &mut self.kinds[index];
        if kind.treatment != Treatment::Fill {
            let _ = self.disguise(index, object, build, memory);
        } else if kind.count.is_none() && self.searches < MOST_SEARCHES {
            kind.last_dead = Some(object);
        }
    }

    fn disguise(
        &mut self,
        index: usize,
        object: Addr,
        build: &Build,
        memory: &mut Memory,
    ) -> Result<(), Errno> {
        let class: Addr = Addr(memory.read((object + OBJECT_TYPE).into())?);
        if self.kinds[index].copy.is_none() {
            // A program that embeds Python may have its own copy of the type, so it is known by its base, `object`.
            let mut reader = Reader::new(memory, build);
            if reader.link(class + TYPE_BASE).and_then(|base| reader.link(base + TYPE_BASE)).is_some() {
                return Ok(());
            }
            let page = match self.page {
                Some(page) => page,
                None => *self.page.insert(memory.map_anonymous(PAGE_SIZE)?),
            };
            let copy = page + index as u64 * COPY_BYTES;
            let mut bytes = [0; (TYPE_FREE + WORD_BYTES) as usize];
            memory.read_bytes(class, &mut bytes)?;
            memory.write_bytes(copy, &bytes)?;
            // A scan must not take the copy for a holder.
            memory.write((copy + TYPE_DICT).into(), 0_u64)?;
            self.kinds[index].copy = Some((class, copy));
        }
        let kind = &self.kinds[index];
        let Some((_, copy)) = kind.copy.filter(|&(original, _)| original == class) else { return Ok(()) };
        if kind.treatment == Treatment::DisguiseDict {
            // A dict's watcher is called first, and may bring it back to life.
            if build.minor >= 12 && memory.read::<u8>((object + DICT_WATCHERS).into())? != 0 {
                return Ok(());
            }
            if build.minor >= 11 {
                disguise_keys(object, memory)?;
            }
        }
        memory.write((object + OBJECT_TYPE).into(), copy.0)
    }

    /// Call this at each call to an allocator, since before 3.14 a full collection sets the counts back.
    #[inline]
    pub fn keep_full(&mut self, build: &Build, memory: &mut Memory) {
        for kind in &mut self.kinds {
            if let Some(dead) = kind.last_dead.take() {
                self.searches += 1;
                kind.count = find_count(dead, build, memory);
            }
            // A negative count has closed its list already.
            if let Some(count) = kind.count
                && memory
                    .peek_in_page(count)
                    .is_some_and(|bytes| (0..FULL / 2).contains(&i32::from_le_bytes(bytes)))
            {
                let _ = memory.write(count.into(), FULL);
            }
        }
    }
}

/// A dead dict's own table of keys is made to seem too large to keep. Nothing else reads that size any more.
fn disguise_keys(dict: Addr, memory: &mut Memory) -> Result<(), Errno> {
    let keys = Addr(memory.read((dict + DICT_KEYS).into())?);
    let is_own =
        memory.read::<u64>((dict + DICT_VALUES).into())? == 0 && memory.read::<u64>(keys.into())? == 1;
    if is_own && memory.read::<u8>((keys + KEYS_SIZE_LOG).into())? == SMALLEST_KEYS_LOG {
        memory.write((keys + KEYS_SIZE_LOG).into(), SMALLEST_KEYS_LOG + 1)?;
    }
    Ok(())
}

/// A build with assertions stops if an emptied list has a count. It has that assertion's text.
fn checks_counts(build: &Build) -> bool {
    const ASSERTION: &[u8] = b"freelist->size == 0";
    let constants = build.module.object.elf().map_or(&[][..], |elf| elf.section(".rodata"));
    constants.windows(ASSERTION.len()).any(|text| text == ASSERTION)
}

/// A list's place in the interpreter's state moves even between patch releases. So we look for the word there that points
/// to the number which died last, with the length of that number's chain beside it.
#[cold]
fn find_count(dead: Addr, build: &Build, memory: &Memory) -> Option<Addr> {
    let is_count_after = build.minor >= 14;
    let link = if is_count_after { OBJECT_REFERENCES } else { OBJECT_TYPE };
    let mut reader = Reader::new(memory, build);
    let length = std::iter::successors(Some(dead), |&number| reader.link(number + link))
        .take(LONGEST_LIST + 1)
        .count();
    let mut found = Vec::new();
    for_each_word(build.runtime_state(), memory, |head, word| {
        let count = if is_count_after { head + WORD_BYTES } else { head - WORD_BYTES };
        if word == dead && reader.integer(count) == Some(length as i32) {
            found.push(count);
        }
    });
    // From 3.14, a number that lives again seems to be a chain of one or two, which chance might match.
    found.pop().filter(|_| found.is_empty() && (3..=LONGEST_LIST).contains(&length))
}
