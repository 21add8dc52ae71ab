//! Which memory is a thread's own stack. Only that is dead below the stack pointer, and all of it once the thread has
//! ended. Any other mapping that a thread runs on may hold many fibers' stacks, or Go's heap.

use std::collections::BTreeMap;
use std::ops::Range;

use emumassif_syscalls::{Addr, Memory, PAGE_SIZE, Pid};

/// A C library puts a thread's control block this near the end of the mapping that it makes for the stack.
const CONTROL_BLOCK_REACH: u64 = 2 * PAGE_SIZE;

#[derive(Clone, Copy)]
struct OwnStack {
    /// The first thread's stack may grow, so its mapping says where it starts.
    lowest: Addr,
    /// It is `None` once the thread has ended.
    thread: Option<Pid>,
}

/// They are keyed by the stack pointer that their threads began with.
#[derive(Clone, Default)]
pub struct OwnStacks(BTreeMap<Addr, OwnStack>);

impl OwnStacks {
    pub fn add_first(&mut self, thread: Pid, top: Addr) {
        self.0.insert(top, OwnStack { lowest: Addr::NULL, thread: Some(thread) });
    }

    /// `mapping` is what one call of `mmap` gave. A stack of its own has a guard page below and its control block above.
    pub fn add(
        &mut self,
        thread: Pid,
        top: Addr,
        control_block: Addr,
        mapping: Range<Addr>,
        memory: &Memory,
    ) {
        let has_control_block =
            (top..mapping.end).contains(&control_block) && mapping.end - control_block <= CONTROL_BLOCK_REACH;
        let is_shared = self.0.range(mapping.start..top).any(|(_, other)| other.thread.is_some());
        if has_control_block && !is_shared && !memory.is_writable(mapping.start) {
            self.unmapped(&mapping);
            self.0.insert(top, OwnStack { lowest: mapping.start, thread: Some(thread) });
        }
    }

    /// With `None`, the thread has ended.
    pub fn pass_on(&mut self, thread: Pid, heir: Option<Pid>) {
        if let Some(stack) = self.0.values_mut().find(|stack| stack.thread == Some(thread)) {
            stack.thread = heir;
        }
    }

    pub fn unmapped(&mut self, range: &Range<Addr>) {
        self.0.extract_if(range.clone(), |_, _| true).for_each(drop);
    }

    fn extent(top: Addr, stack: OwnStack, memory: &Memory) -> Range<Addr> {
        memory.extent_of(top - 1).map_or(top, |mapping| mapping.start.max(stack.lowest))..top
    }

    /// The part of a stack below `lowest_live`. It is empty if that lies in no thread's own stack.
    pub fn below(&self, lowest_live: Addr, memory: &Memory) -> Range<Addr> {
        let around =
            self.0.range(lowest_live..).next().map(|(&top, &stack)| Self::extent(top, stack, memory));
        around.map_or(lowest_live, |stack| stack.start.min(lowest_live))..lowest_live
    }

    /// The part of a thread's own stack that is in use.
    pub fn above(&self, lowest_live: Addr) -> Range<Addr> {
        let around = self.0.range(lowest_live..).next().filter(|(_, stack)| stack.lowest <= lowest_live);
        lowest_live..around.map_or(lowest_live, |(&top, _)| top)
    }

    /// The dead parts of all the stacks, given the lowest live address of each thread.
    pub fn dead_parts(&self, lowest_live: impl Iterator<Item = Addr>, memory: &Memory) -> Vec<Range<Addr>> {
        let mut parts = Vec::from_iter(lowest_live.map(|lowest| self.below(lowest, memory)));
        // The child of a `vfork` runs further down its parent's stack.
        parts.sort_by_key(|part| (part.start, part.end));
        parts.dedup_by_key(|part| part.start);
        let ended = self.0.iter().filter(|(_, stack)| stack.thread.is_none());
        parts.extend(ended.map(|(&top, &stack)| Self::extent(top, stack, memory)));
        parts
    }
}
