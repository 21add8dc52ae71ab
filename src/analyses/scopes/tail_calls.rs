//! Keeps a scope open while a function runs that it has jumped to, which leaves no frame of the scope's own.
//!
//! A call of a scope that has such a jump is noted at its entry, and forgotten at its return, or where a
//! `longjmp` or an exception lands.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use emumassif_syscalls::{Addr, Memory};
use iced_x86::{Decoder, DecoderOptions, FlowControl};
use rustc_hash::FxHashMap;

use super::functions::{ScopeNames, WatchedFunction};
use super::sets::ScopeSet;
use crate::stacks::Cursor;
use crate::symbols::Symbol;

/// An instruction that may leave its function by a jump.
pub struct TailJump {
    /// An indirect jump has none.
    pub target: Option<Addr>,
    /// The scopes that are inlined around it.
    pub inlined: ScopeSet,
}

/// Whether it is the unlikely code that a compiler has moved out of a function.
fn is_cold_part(symbol: &Symbol) -> bool {
    symbol.function_of_cold_part().is_some()
}

/// The jumps by which a scope may go on outside `function`.
pub fn tail_jumps(function: &WatchedFunction, names: &mut ScopeNames) -> Vec<TailJump> {
    let module = function.module;
    let object = module.object;
    let mut jumps = Vec::new();
    let Some(elf) = object.elf() else { return jumps };
    // Go makes no tail calls, and moves its stacks. A cold part is never called.
    if !function.has_plain_calls() {
        return jumps;
    }
    let mut parts = vec![function.symbol.range()];
    let mut parts_read = 0;
    while let Some(part) = parts.get(parts_read).cloned() {
        parts_read += 1;
        let decoder = Decoder::with_ip(64, elf.bytes_at(part.start), part.start, DecoderOptions::NONE);
        for instruction in decoder.into_iter().take_while(|instruction| part.contains(&instruction.ip())) {
            let target = match instruction.flow_control() {
                FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                    Some(instruction.near_branch_target())
                }
                FlowControl::IndirectBranch => None,
                _ => continue,
            };
            if let Some(target) = target {
                if parts.iter().any(|part| part.contains(&target)) {
                    continue;
                }
                if let Some(cold) = object.symbol_at(target).filter(|symbol| is_cold_part(symbol)) {
                    parts.push(cold.range());
                    continue;
                }
            }
            let inlined = inlined_scopes(function, instruction.ip(), names);
            jumps.push(TailJump { target: target.map(|target| module.loaded(target)), inlined });
        }
    }
    if function.own == ScopeSet::EMPTY && jumps.iter().all(|jump| jump.inlined == ScopeSet::EMPTY) {
        jumps.clear();
    }
    jumps
}

fn inlined_scopes(function: &WatchedFunction, address: u64, names: &mut ScopeNames) -> ScopeSet {
    let object = function.module.object;
    let mut scopes = ScopeSet::EMPTY;
    if function.inlined == ScopeSet::EMPTY {
        return scopes;
    }
    for call in object.functions_at(address).inlined {
        if let Some(name) = call.function.whole_name.or(call.function.name) {
            let scope = names.of_function(&name, object, || call.function.file);
            scopes = names.sets.union(scopes, scope);
        }
    }
    scopes
}

/// What it means when a thread gets to a return address.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum ReturnKind {
    /// The call that was made there is over.
    Plain,
    /// So is every call further down the same stack.
    Landing,
}

/// The calls that have not returned. No thread is named, since no two stacks share an address.
#[derive(Clone, Default)]
pub struct OpenCalls {
    /// The caller's address, by its stack pointer and the entry of the function. A chain of tail calls has one caller.
    calls: BTreeMap<(Addr, Addr), Addr>,
    returns: FxHashMap<Addr, ReturnKind>,
}

/// The keys of the calls that were made with these stack pointers.
fn keys(lowest: Addr, highest: Addr) -> RangeInclusive<(Addr, Addr)> {
    (lowest, Addr::NULL)..=(highest, Addr(u64::MAX))
}

impl OpenCalls {
    pub fn open(&mut self, entry: Addr, caller: Cursor) {
        self.calls.insert((caller.sp, entry), caller.at);
    }

    /// Returns true if the CPU has yet to be told to watch the address.
    pub fn expect_return(&mut self, address: Addr, kind: ReturnKind) -> bool {
        if self.returns.get(&address).is_some_and(|&known| known >= kind) {
            return false;
        }
        self.returns.insert(address, kind);
        true
    }

    pub fn is_landing(&self, address: Addr) -> bool {
        self.returns.get(&address) == Some(&ReturnKind::Landing)
    }

    /// Closes the calls that are over, now that a thread is `here`.
    pub fn close(&mut self, here: Cursor, memory: &Memory) {
        if self.calls.is_empty() {
            return;
        }
        let lowest = match self.returns.get(&here.at) {
            Some(ReturnKind::Plain) => here.sp,
            Some(ReturnKind::Landing) => memory.extent_of(here.sp).map_or(here.sp, |stack| stack.start),
            None => return,
        };
        self.calls.extract_if(keys(lowest, here.sp), |_, _| true).for_each(drop);
    }

    /// The entries of the functions that a frame has called, and that have not returned.
    pub fn made_by(&self, caller: Cursor) -> impl Iterator<Item = Addr> {
        let calls = self.calls.range(keys(caller.sp, caller.sp));
        calls.filter(move |&(_, &at)| at == caller.at).map(|(&(_, entry), _)| entry)
    }

    /// Call this when code is unmapped: other code at the same address has yet to be watched.
    pub fn forget_returns_in(&mut self, range: &Range<Addr>) {
        self.returns.retain(|address, _| !range.contains(address));
    }
}
