//! Which memory is a thread's own stack. Only that is dead below the stack pointer, and all of it once the thread has
//! ended. Any other mapping that a thread runs on may hold many fibers' stacks, or Go's heap.

use std::collections::BTreeMap;
use std::ops::Range;

use emumassif_syscalls::{Addr, Memory, PAGE_SIZE, Pid};
use iced_x86::{Decoder, DecoderOptions, Mnemonic};

use super::{ThreadRoots, Unwinder, peek};

/// A C library puts a thread's control block this near the end of the mapping that it makes for the stack.
const CONTROL_BLOCK_REACH: u64 = 2 * PAGE_SIZE;

/// Start-up code that cannot be unwound uses no more of a stack than this.
const STARTUP_BYTES: u64 = 160;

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

/// A fiber's first frame and a signal's have a return address that no call left, and an unwinder may pass over that.
fn follows_call(return_address: Addr, memory: &Memory) -> bool {
    const LONGEST_CALL: usize = 7;
    let mut bytes = [0; LONGEST_CALL];
    peek(return_address - LONGEST_CALL as u64, &mut bytes, memory);
    (0..LONGEST_CALL).any(|start| {
        let instruction = Decoder::new(u64::BITS, &bytes[start..], DecoderOptions::NONE).decode();
        instruction.mnemonic() == Mnemonic::Call && start + instruction.len() == LONGEST_CALL
    })
}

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

    /// A new thread runs in a mapping, so the stacks of those that ended there are no longer dead.
    pub fn reuse(&mut self, mapping: &Range<Addr>) {
        self.0.extract_if(mapping.clone(), |_, stack| stack.thread.is_none()).for_each(drop);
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

    /// The part of a thread's own stack that no call uses. A fiber's or a signal's stack may be a local array, with live
    /// frames below it, so this is known only if the thread's calls lead back to the top.
    pub fn below(&self, thread: &ThreadRoots, unwinder: &Unwinder) -> Option<Range<Addr>> {
        let Unwinder { memory, modules, frames } = *unwinder;
        let calls = frames.borrow_mut().activations(modules, memory, &thread.regs);
        let outermost = calls.last()?;
        let (&top, &stack) = self.0.range(outermost.stack_pointer..).next()?;
        if top.0.saturating_sub(outermost.cfa.unwrap_or(outermost.stack_pointer).0) > STARTUP_BYTES {
            return None;
        }
        let extent = Self::extent(top, stack, memory);
        let is_unbroken = calls.iter().skip(1).all(|caller| follows_call(caller.at + 1, memory));
        (is_unbroken && extent.contains(&thread.lowest_live())).then(|| extent.start..thread.lowest_live())
    }

    /// The part of a thread's own stack that is in use.
    pub fn above(&self, lowest_live: Addr) -> Range<Addr> {
        let around = self.0.range(lowest_live..).next().filter(|(_, stack)| stack.lowest <= lowest_live);
        lowest_live..around.map_or(lowest_live, |(&top, _)| top)
    }

    pub fn dead_parts(&self, threads: &[ThreadRoots], unwinder: &Unwinder) -> Vec<Range<Addr>> {
        let memory = unwinder.memory;
        let mut parts = Vec::from_iter(threads.iter().filter_map(|thread| self.below(thread, unwinder)));
        // The child of a `vfork` runs further down its parent's stack.
        parts.sort_by_key(|part| (part.start, part.end));
        parts.dedup_by_key(|part| part.start);
        let ended = self.0.iter().filter(|(_, stack)| stack.thread.is_none());
        parts.extend(ended.map(|(&top, &stack)| Self::extent(top, stack, memory)));
        parts
    }
}
