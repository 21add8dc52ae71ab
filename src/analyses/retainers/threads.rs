//! Names the roots that belong to a thread: its thread-local variables, its functions' locals, and the other words
//! of its stack and registers.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, PAGE_SIZE, RangeMap};
use rustc_hash::{FxHashMap, FxHashSet};

use super::globals::{DataArea, DataWord, offer_words};
use super::owners::{Owners, Source};
use super::rows::RowId;
use super::slots::Claim;
use crate::heap::graph::{Graph, ThreadRoots, WORD_BYTES, for_each_word, word_at};
use crate::naming::names::FunctionPath;
use crate::naming::own_function;
use crate::profile::FrameId;
use crate::stacks::{Activation, Frames};
use crate::symbols::{LocalVariable, TypeId, VariableValue};

/// No real local is larger, and a damaged file must not make us scan for ever.
const LARGEST_LOCAL: u64 = 1 << 30;
/// A thread's control block is no larger than this, in glibc and in musl.
const CONTROL_BLOCK_BYTES: u64 = 2304;

struct Thread<'a> {
    /// The oldest is number 1.
    number: usize,
    roots: &'a ThreadRoots,
    /// The outermost comes first.
    calls: Vec<Activation>,
}

pub struct Threads<'a> {
    graph: &'a Graph<'a>,
    frames: &'a RefCell<Frames>,
    threads: Vec<Thread<'a>>,
    /// The memory whose words are offered here.
    covered: RangeMap<()>,
}

/// A local variable that points to blocks.
struct Local {
    row: RowId,
    type_id: TypeId,
    is_rust: bool,
    value: VariableValue,
    /// Each pointer has its offset in the variable.
    pointers: Vec<(u64, Addr)>,
}

fn word_in(value: &VariableValue, offset: u64, memory: &Memory) -> u64 {
    match value {
        VariableValue::At(start) => word_at(*start + offset, memory),
        VariableValue::Bytes(bytes) => {
            let word = bytes.iter().skip(offset as usize).take(WORD_BYTES as usize);
            word.rev().fold(0, |higher, &byte| higher << u8::BITS | u64::from(byte))
        }
    }
}

impl Thread<'_> {
    /// The control block's second word points to a table of the addresses of each module's thread-local variables.
    fn table(&self, memory: &Memory) -> Addr {
        Addr(word_at(self.roots.thread.pointer + WORD_BYTES, memory))
    }

    /// That table's entries are one word in musl. glibc's are two, and the first has only a count.
    fn is_musls(&self, memory: &Memory) -> bool {
        word_at(self.table(memory) + WORD_BYTES, memory) != 0
    }

    /// Each module's thread-local variables.
    fn data_areas(&self, graph: &Graph) -> Vec<(DataArea, Range<Addr>)> {
        let table = self.table(graph.memory);
        let entry_bytes = if self.is_musls(graph.memory) { WORD_BYTES } else { 2 * WORD_BYTES };
        let mut areas = Vec::new();
        for (number, &module) in (1..).zip(graph.roots.thread_local_modules()) {
            let base = Addr(word_at(table + number * entry_bytes, graph.memory));
            if let Some(module) = module
                && let Some(size) = module.object.elf().and_then(|elf| elf.thread_local_bytes())
                && graph.memory.peek_page(base).is_some()
            {
                let area = DataArea { module, base, thread: Some(self.number) };
                areas.push((area, base..base + size.min(LARGEST_LOCAL)));
            }
        }
        areas
    }

    fn control_block(&self, memory: &Memory) -> Range<Addr> {
        let start = self.roots.thread.pointer;
        let end = start + CONTROL_BLOCK_BYTES;
        // musl's is smaller and ends its mapping, which may have one of the program's own above it.
        start..if self.is_musls(memory) { end.min(start.page_start() + PAGE_SIZE) } else { end }
    }

    /// The part of the stack that one of the calls uses.
    fn stack_of(&self, index: usize) -> Range<Addr> {
        let call = &self.calls[index];
        let start = if index + 1 == self.calls.len() { self.roots.lowest_live() } else { call.stack_pointer };
        // A signal handler or a coroutine may have its caller on another stack.
        let end = call.cfa.filter(|&cfa| cfa - start <= LARGEST_LOCAL);
        start..end.unwrap_or(start)
    }
}

impl<'a> Threads<'a> {
    pub fn new(graph: &'a Graph<'a>, frames: &'a RefCell<Frames>) -> Self {
        let mut threads = Vec::new();
        let mut covered = RangeMap::default();
        for (number, roots) in (1..).zip(&graph.roots.threads) {
            let mut calls = frames.borrow_mut().activations(graph.modules, graph.memory, &roots.regs);
            calls.reverse();
            let thread = Thread { number, roots, calls };
            let areas = thread.data_areas(graph).into_iter().map(|(_, range)| range);
            for range in areas.chain((0..thread.calls.len()).map(|index| thread.stack_of(index))) {
                if !range.is_empty() {
                    covered.remove(range.clone());
                    covered.insert(range, ());
                }
            }
            threads.push(thread);
        }
        Self { graph, frames, threads, covered }
    }

    pub fn has(&self, address: Addr) -> bool {
        self.covered.get(address).is_some()
    }

    pub fn offer_thread_locals(&self, owners: &mut Owners) {
        let mut words = Vec::new();
        for (area, range) in self.threads.iter().flat_map(|thread| thread.data_areas(self.graph)) {
            self.graph.for_each_root_word(range, |address, pointer| {
                if owners.is_to_block(pointer) {
                    words.push(DataWord { area, address, pointer });
                }
            });
        }
        offer_words(words, self.graph, owners);
    }

    /// An outer function's variables outlive an inner one's, so they go first.
    pub fn offer_named_locals(&self, owners: &mut Owners) {
        let mut declared = FxHashMap::default();
        let mut locals_by_call = Vec::new();
        for thread in &self.threads {
            for (index, call) in thread.calls.iter().enumerate() {
                let callee = thread.calls.get(index + 1).map(|callee| callee.frame);
                let variables = declared
                    .entry((call.frame, callee))
                    .or_insert_with(|| self.declared_in(call, callee, owners));
                let locals =
                    variables.iter().filter_map(|variable| self.local(variable, call, thread.number, owners));
                locals_by_call.push(Vec::from_iter(locals));
            }
        }
        let shared = self.also_held_by_blocks(&locals_by_call);
        for locals in &locals_by_call {
            // A variable that points into a structure is a cursor, or has been moved there.
            for offers_shared in [false, true] {
                for local in locals {
                    let read = |offset| word_in(&local.value, offset, self.graph.memory);
                    for &(offset, pointer) in &local.pointers {
                        if shared.contains(&pointer) == offers_shared {
                            owners.offer_typed(
                                Source::Local(local.row),
                                local.type_id,
                                offset,
                                pointer,
                                &read,
                            );
                        }
                    }
                    // A value that has moved into a task leaves a copy, which the larger runtime must come before.
                    if offers_shared && local.is_rust {
                        owners.settle(Claim::Owning);
                    }
                }
                owners.settle(Claim::Owning);
            }
            // An inner function's cursor must not take what an outer one's handle leads to.
            if !locals.is_empty() {
                owners.settle(Claim::Embedded);
            }
        }
    }

    /// A call's variables, with the likeliest owners first.
    fn declared_in(
        &self,
        call: &Activation,
        callee: Option<FrameId>,
        owners: &mut Owners,
    ) -> Vec<LocalVariable> {
        let Some(module) = self.graph.modules.find(call.at) else { return Vec::new() };
        let frames = self.frames.borrow();
        let callee = callee.and_then(|callee| frames.function(callee)).unwrap_or_default();
        let types = owners.types();
        let mut variables = types.locals_at(module.object, module.linked(call.at), callee);
        if variables.iter().any(|variable| variable.is_rust) {
            variables.reverse();
        }
        variables
            .sort_by_cached_key(|variable| (variable.inlining, Reverse(types.get(variable.type_id).size)));
        variables
    }

    fn local(
        &self,
        variable: &LocalVariable,
        call: &Activation,
        thread: usize,
        owners: &mut Owners,
    ) -> Option<Local> {
        let memory = self.graph.memory;
        let size = owners.types().get(variable.type_id).size.min(LARGEST_LOCAL);
        let value = variable.value(size, &call.values(memory))?;
        let mut pointers = Vec::new();
        match &value {
            &VariableValue::At(start) => {
                for_each_word(start..start + size, memory, |address, pointer| {
                    pointers.push((address - start, pointer))
                });
            }
            VariableValue::Bytes(bytes) => {
                let offsets = (0..bytes.len() as u64).step_by(WORD_BYTES as usize);
                pointers.extend(offsets.map(|offset| (offset, Addr(word_in(&value, offset, memory)))));
            }
        }
        pointers.retain(|&(_, pointer)| owners.is_to_block(pointer));
        if pointers.is_empty() {
            return None;
        }
        let function = FunctionPath::of(&variable.function).path;
        let name = format!("{} (local in {function}, thread {thread})", variable.name);
        let row = owners.root(&name, Some(variable.type_id));
        if let VariableValue::At(start) = value {
            pointers
                .iter()
                .for_each(|&(offset, pointer)| owners.note_local_word(row, start + offset, pointer));
        }
        Some(Local { row, type_id: variable.type_id, is_rust: variable.is_rust, value, pointers })
    }

    /// The locals' pointers that some block has too. That matters only where a call has several.
    fn also_held_by_blocks(&self, locals_by_call: &[Vec<Local>]) -> FxHashSet<Addr> {
        let rivals = locals_by_call.iter().filter(|locals| locals.len() > 1).flatten();
        let pointers: FxHashSet<Addr> =
            rivals.flat_map(|local| &local.pointers).map(|&(_, pointer)| pointer).collect();
        let mut shared = FxHashSet::default();
        if !pointers.is_empty() {
            for block in 0..self.graph.blocks.count() {
                self.graph
                    .for_each_word_of(block, |_, pointer| shared.extend(pointers.get(&pointer).copied()));
            }
        }
        shared
    }

    /// A library function's words count as those of the user's function that called it.
    pub fn offer_unnamed_words(&self, owners: &mut Owners) {
        let mut functions: FxHashMap<FrameId, Option<Rc<str>>> = FxHashMap::default();
        for thread in &self.threads {
            let number = thread.number;
            let mut row = owners.root(&format!("(stack of thread {number})"), None);
            for (index, call) in thread.calls.iter().enumerate() {
                let function = functions
                    .entry(call.frame)
                    .or_insert_with(|| own_function(call.frame, &self.frames.borrow()));
                if let Some(function) = function {
                    row = owners.root(&format!("(unnamed local in {function}, thread {number})"), None);
                }
                let offer = |_, pointer| owners.offer_word(Source::Unnamed(row), pointer);
                self.graph.for_each_root_word(thread.stack_of(index), offer);
                owners.settle(Claim::Untyped);
            }
            for pointer in thread.roots.registers() {
                owners.offer_word(Source::Unnamed(row), pointer);
            }
            let row = owners.root(&format!("(control block of thread {number})"), None);
            let offer = |_, pointer| owners.offer_word(Source::Unnamed(row), pointer);
            self.graph.for_each_root_word(thread.control_block(self.graph.memory), offer);
        }
        owners.settle(Claim::Stray);
    }
}
