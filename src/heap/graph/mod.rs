//! The heap at one instant as a graph, which the analyses search. Its nodes are the live blocks, and an
//! edge is any aligned word that points at or into one, or a reference that a language runtime reports.

mod interior;
pub mod objects;
mod roots;
mod stacks;
pub mod values;

use std::cell::{OnceCell, RefCell};
use std::ops::Range;

use emumassif_syscalls::{Addr, Interruption, Memory, PAGE_SIZE};

use super::live_blocks::LiveBlocks;
use crate::stacks::Frames;
use crate::symbols::Modules;
use objects::{Aim, Garbage, Objects, Root};
pub use roots::{Pause, RootWatch, Roots, ThreadRoots, resting_threads};

pub const WORD_BYTES: u64 = 8;

/// What it takes to follow a thread's calls.
#[derive(Clone, Copy)]
pub struct Unwinder<'a> {
    pub memory: &'a Memory,
    pub modules: &'a Modules,
    pub frames: &'a RefCell<Frames>,
}

pub struct Graph<'a> {
    pub blocks: LiveBlocks,
    pub roots: &'a Roots,
    pub memory: &'a Memory,
    pub modules: &'a Modules,
    /// The memory that is scanned and lies in no block, in order. Each stretch is within one page.
    pub root_stretches: Vec<Range<Addr>>,
    /// Once this is due the graph has no edges, so every search ends soon, with results that must be dropped.
    pub interruption: Interruption,
    pub runtimes: Vec<Box<dyn Objects>>,
    runtime_roots: OnceCell<Vec<Vec<Vec<Root>>>>,
    garbage: OnceCell<Vec<Garbage>>,
}

impl<'a> Graph<'a> {
    pub fn new(
        blocks: LiveBlocks,
        roots: &'a Roots,
        memory: &'a Memory,
        modules: &'a Modules,
        frames: &RefCell<Frames>,
        interruption: Interruption,
    ) -> Self {
        let runtimes =
            Vec::from_iter(roots.readers.iter().map(|reader| reader.survey(&blocks, roots, memory)));
        let managed = runtimes.iter().flat_map(|objects| objects.own_memory()).collect();
        let stretches = roots.stretches(managed, &Unwinder { memory, modules, frames }).into_iter();
        let root_stretches = stretches.flat_map(|stretch| blocks.parts_between(stretch, None)).collect();
        Self {
            blocks,
            roots,
            memory,
            modules,
            root_stretches,
            interruption,
            runtimes,
            runtime_roots: OnceCell::new(),
            garbage: OnceCell::new(),
        }
    }

    /// Gives `visit` the address and the value of each word of a root that may be a pointer of the program's.
    pub fn for_each_root_word(&self, range: Range<Addr>, mut visit: impl FnMut(Addr, Addr)) {
        if self.interruption.is_due() {
            return;
        }
        for_each_word(range, self.memory, |address, pointer| {
            let is_allocators = self.roots.has_libc_allocator
                && self.blocks.containing(pointer).is_some_and(|live| interior::is_next_chunk(pointer, live));
            if !is_allocators {
                visit(address, pointer);
            }
        });
    }

    /// The same for a block's words, but for those of the blocks inside it.
    pub fn for_each_word_of(&self, index: usize, mut visit: impl FnMut(Addr, Addr)) {
        if self.interruption.is_due() {
            return;
        }
        let live = self.blocks.get(index);
        for part in self.blocks.parts_between(live.address..live.address + live.block.requested, Some(index))
        {
            for_each_word(part, self.memory, &mut visit);
        }
    }

    /// Whether a pointer to a block is one that its owner would hold.
    pub fn counts_as_start(&self, pointer: Addr, index: usize) -> bool {
        match self.manager_of(index) {
            Some((_, objects)) => objects.aim_of(self, index, pointer) == Aim::Object,
            None => interior::counts_as_start(pointer, self.blocks.get(index), self.memory, self.modules),
        }
    }
}

/// Visits the aligned words in `range` that are not zero. A page that was never touched has none.
pub fn for_each_word(range: Range<Addr>, memory: &Memory, mut visit: impl FnMut(Addr, Addr)) {
    let Some(start) = range.start.0.checked_next_multiple_of(WORD_BYTES).map(Addr) else { return };
    for part in memory.touched_parts(start..range.end) {
        let Some(page) = memory.peek_page(part.start) else { continue };
        let (words, _) = page[part.start.page_offset()..][..(part.end - part.start) as usize].as_chunks();
        for (index, &word) in (0..).zip(words) {
            let value = Addr(u64::from_le_bytes(word));
            if !value.is_null() {
                visit(part.start + index * WORD_BYTES, value);
            }
        }
    }
}

/// Fills a buffer from memory. What cannot be read is zeros.
pub fn peek(start: Addr, mut buffer: &mut [u8], memory: &Memory) {
    let mut next = start;
    while !buffer.is_empty() {
        let length = buffer.len().min(PAGE_SIZE as usize - next.page_offset());
        let (part, rest) = buffer.split_at_mut(length);
        match memory.peek_page(next) {
            Some(page) => part.copy_from_slice(&page[next.page_offset()..][..length]),
            None => part.fill(0),
        }
        buffer = rest;
        next = next + length as u64;
    }
}

pub fn word_at(address: Addr, memory: &Memory) -> u64 {
    if let Some(bytes) = memory.peek_in_page(address) {
        return u64::from_le_bytes(bytes);
    }
    let mut bytes = [0; WORD_BYTES as usize];
    peek(address, &mut bytes, memory);
    u64::from_le_bytes(bytes)
}
