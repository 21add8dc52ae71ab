//! Follows pointers from the roots, and then among the lost blocks. It keeps a list and does not recurse, since a
//! linked list may have millions of nodes.

use std::ops::Range;

use emumassif_syscalls::{Addr, Memory, PAGE_SIZE};

use super::WORD_BYTES;
use super::interior::{counts_as_start, is_next_chunk};
use super::roots::Roots;
use crate::heap::live_blocks::LiveBlocks;
use crate::profile::LeakKind;
use crate::symbols::Modules;

/// Returns each block's kind, in the order of `blocks`.
pub fn classify(blocks: &LiveBlocks, roots: &Roots, memory: &Memory, modules: &Modules) -> Vec<LeakKind> {
    let kinds = vec![LeakKind::Definite; blocks.count()];
    let mut scan = Scan { blocks, memory, modules, kinds, pending: Vec::new() };
    for &pointer in &roots.registers {
        scan.reach(pointer, LeakKind::Reachable);
    }
    for stretch in roots.stretches(memory) {
        for part in blocks.parts_between(stretch, None) {
            for_each_word(part, memory, |pointer| {
                let is_allocators = roots.has_libc_allocator
                    && blocks.containing(pointer).is_some_and(|live| is_next_chunk(pointer, live));
                if !is_allocators {
                    scan.reach(pointer, LeakKind::Reachable);
                }
            });
        }
    }
    while let Some(index) = scan.pending.pop() {
        let kind = scan.kinds[index];
        for_each_word_of(index, blocks, memory, |pointer| scan.reach(pointer, kind));
    }
    for index in 0..blocks.count() {
        if scan.kinds[index] == LeakKind::Definite {
            scan.mark_indirect_from(index);
        }
    }
    scan.kinds
}

struct Scan<'a> {
    blocks: &'a LiveBlocks,
    memory: &'a Memory,
    modules: &'a Modules,
    /// A block is definitely lost until something is found to point to it.
    kinds: Vec<LeakKind>,
    /// The blocks whose own words are still to be followed.
    pending: Vec<usize>,
}

impl Scan<'_> {
    /// A word that is in a root, or in a block of the kind `from`, may point to a block.
    fn reach(&mut self, pointer: Addr, from: LeakKind) {
        let Some(index) = self.blocks.index_containing(pointer) else { return };
        if self.kinds[index] >= from {
            return;
        }
        let is_start = counts_as_start(pointer, self.blocks.get(index), self.memory, self.modules);
        let kind = if is_start { from } else { LeakKind::Possible };
        // A pool that was taken from `malloc` is in use as long as a block in it is.
        let mut next = Some(index);
        while let Some(index) = next
            && self.kinds[index] < kind
        {
            self.kinds[index] = kind;
            self.pending.push(index);
            next = self.blocks.enclosing(index);
        }
    }

    /// Every lost block that `leader` leads to is lost because of it. So of a cycle, the first block stays definite.
    fn mark_indirect_from(&mut self, leader: usize) {
        self.pending.push(leader);
        while let Some(source) = self.pending.pop() {
            for_each_word_of(source, self.blocks, self.memory, |pointer| {
                if let Some(index) = self.blocks.index_containing(pointer)
                    && index != leader
                    && self.kinds[index] == LeakKind::Definite
                {
                    self.kinds[index] = LeakKind::Indirect;
                    // An earlier leader has had its own turn.
                    if index > leader {
                        self.pending.push(index);
                    }
                }
            });
        }
    }
}

/// Visits a block's words, but for those of the blocks inside it.
fn for_each_word_of(index: usize, blocks: &LiveBlocks, memory: &Memory, mut visit: impl FnMut(Addr)) {
    let live = blocks.get(index);
    for part in blocks.parts_between(live.address..live.address + live.block.requested, Some(index)) {
        for_each_word(part, memory, &mut visit);
    }
}

/// Visits the aligned words in `range` that are not zero. A page that was never touched has none.
fn for_each_word(range: Range<Addr>, memory: &Memory, mut visit: impl FnMut(Addr)) {
    let Some(mut next) = range.start.0.checked_next_multiple_of(WORD_BYTES).map(Addr) else { return };
    while next < range.end {
        let length = (range.end - next).min(PAGE_SIZE - next.page_offset() as u64);
        if let Some(page) = memory.peek_page(next) {
            let (words, _) = page[next.page_offset()..][..length as usize].as_chunks();
            for word in words.iter().map(|&word| Addr(u64::from_le_bytes(word))) {
                if !word.is_null() {
                    visit(word);
                }
            }
        }
        next = next + length;
    }
}
