//! Finds the scopes that a call stack is below: those of its frames, and those that have left it by a tail call.

use std::ops::Range;

use emumassif_syscalls::{Addr, Memory, Registers};
use rustc_hash::FxHashMap;

use super::functions::{ScopeNames, WatchedFunction, name_of};
use super::sets::ScopeSet;
use super::tail_calls::{OpenCalls, ReturnKind, tail_jumps};
use crate::heap::Scene;
use crate::heap::events::Context;
use crate::profile::FrameId;
use crate::stacks::Cursor;
use crate::symbols::Module;

#[derive(Clone, Copy, Default)]
struct FrameNote {
    /// This is `None` until a stack has held the frame.
    scopes: Option<ScopeSet>,
    /// It has called a scope that may make a tail call.
    may_have_open_calls: bool,
}

#[derive(Clone, Default)]
pub struct ScopeFinder {
    functions: FxHashMap<Addr, WatchedFunction>,
    open_calls: OpenCalls,
    /// These are indexed by frame.
    notes: Vec<FrameNote>,
    /// The scopes of an open call, by the function's entry and the address in the frame that has its place.
    open_scopes: FxHashMap<(Addr, Addr), ScopeSet>,
}

impl ScopeFinder {
    /// The scopes of the names of the function at `entry`.
    pub fn scopes_of(&self, entry: Addr) -> ScopeSet {
        self.functions.get(&entry).map_or(ScopeSet::EMPTY, |function| function.own)
    }

    pub fn function_at(&self, entry: Addr) -> Option<&WatchedFunction> {
        self.functions.get(&entry)
    }

    /// Whether a `longjmp` or an exception may just have brought a thread to `address`.
    pub fn is_landing(&self, address: Addr) -> bool {
        self.open_calls.is_landing(address)
            || self.function_at(address).is_some_and(|function| function.is_landing)
    }

    /// Returns the addresses that the CPU must now watch.
    pub fn code_mapped(&mut self, module: Module, range: &Range<Addr>, names: &mut ScopeNames) -> Vec<Addr> {
        let functions = names.survey(module, range);
        let entries = functions.keys().copied().collect();
        self.functions.extend(functions);
        entries
    }

    pub fn code_unmapped(&mut self, range: &Range<Addr>) {
        self.functions.retain(|entry, _| !range.contains(entry));
        self.open_calls.forget_returns_in(range);
        self.open_scopes.clear();
    }

    /// A thread has reached a watched address. Returns the scopes that may be running for the first time.
    #[inline(never)]
    pub fn reached(
        &mut self,
        regs: &Registers,
        memory: &Memory,
        context: &Context,
        names: &mut ScopeNames,
    ) -> ScopeSet {
        let scene = context.scene;
        let here = Cursor::new(regs);
        self.open_calls.close(here, memory);
        let mut starting = ScopeSet::EMPTY;
        let Some(function) = self.functions.get_mut(&here.at) else { return starting };
        if function.tail_jumps.is_none() {
            function.tail_jumps = Some(tail_jumps(function, names).into());
            starting = names.sets.union(function.own, function.inlined);
        }
        let may_jump = function.tail_jumps.as_ref().is_some_and(|jumps| !jumps.is_empty());
        let kind = if function.is_landing { ReturnKind::Landing } else { ReturnKind::Plain };
        if (may_jump || kind == ReturnKind::Landing)
            && let Some(caller) = Cursor::caller_at_entry(regs, memory)
        {
            if may_jump {
                self.open_calls.open(here.at, caller);
            }
            let return_address = caller.at + 1;
            if self.open_calls.expect_return(return_address, kind) {
                let frame = scene.frames.borrow_mut().intern(scene.modules, caller.at);
                self.note_mut(frame).may_have_open_calls = true;
                context.watch(return_address);
            }
        }
        starting
    }

    fn note_mut(&mut self, frame: FrameId) -> &mut FrameNote {
        if frame.index() >= self.notes.len() {
            self.notes.resize(frame.index() + 1, FrameNote::default());
        }
        &mut self.notes[frame.index()]
    }

    /// Adds a frame's scopes to `scopes`. `callee` is the address in the frame within it, or null.
    #[inline(always)]
    pub fn add_frame(
        &mut self,
        scopes: &mut ScopeSet,
        frame: FrameId,
        cursor: Cursor,
        callee: Addr,
        scene: Scene,
        names: &mut ScopeNames,
    ) {
        self.add_own_scopes(scopes, frame, cursor.at, scene, names);
        if self.notes[frame.index()].may_have_open_calls {
            *scopes = self.with_open_calls(*scopes, cursor, callee, scene, names);
        }
    }

    /// Adds only the scopes that a frame's code lies in. `at` is its address, or null in an interpreted function.
    #[inline(always)]
    pub fn add_own_scopes(
        &mut self,
        scopes: &mut ScopeSet,
        frame: FrameId,
        at: Addr,
        scene: Scene,
        names: &mut ScopeNames,
    ) {
        let known = self.notes.get(frame.index()).and_then(|note| note.scopes);
        let own = known.unwrap_or_else(|| self.learn_frame(frame, at, scene, names));
        *scopes = names.sets.union(*scopes, own);
    }

    #[cold]
    fn learn_frame(&mut self, frame: FrameId, at: Addr, scene: Scene, names: &mut ScopeNames) -> ScopeSet {
        let mut scopes = names.of_frame(frame, &scene.frames.borrow());
        // A frame has only one of its function's names.
        if let Some(function) = entry_of(at, scene).and_then(|entry| self.functions.get(&entry)) {
            scopes = names.sets.union(scopes, function.own);
            if let Some(other) = &function.merged_with {
                names.warnings.insert(format!(
                    "{} and {other} were given the same code, so --scope measures them as one; \
                     build without optimisation to tell them apart",
                    name_of(&function.symbol, function.module)
                ));
            }
        }
        self.note_mut(frame).scopes = Some(scopes);
        scopes
    }

    #[inline(never)]
    fn with_open_calls(
        &mut self,
        mut scopes: ScopeSet,
        caller: Cursor,
        callee: Addr,
        scene: Scene,
        names: &mut ScopeNames,
    ) -> ScopeSet {
        for entry in self.open_calls.made_by(caller) {
            let Some(function) = self.functions.get(&entry) else { continue };
            let mut open = function.own;
            if function.inlined != ScopeSet::EMPTY {
                open = *self.open_scopes.entry((entry, callee)).or_insert_with(|| {
                    let inlined = scopes_that_jumped(function, callee, scene, names);
                    names.sets.union(function.own, inlined)
                });
            }
            scopes = names.sets.union(scopes, open);
        }
        scopes
    }
}

/// The entry of the real function at an address.
fn entry_of(address: Addr, scene: Scene) -> Option<Addr> {
    let module = scene.modules.find(address)?;
    Some(module.loaded(module.object.symbol_at(module.linked(address))?.address))
}

/// The inlined scopes from within which `function` has jumped, given that `callee` now has its place on the stack.
fn scopes_that_jumped(
    function: &WatchedFunction,
    callee: Addr,
    scene: Scene,
    names: &mut ScopeNames,
) -> ScopeSet {
    let module = function.module;
    let name = name_of(&function.symbol, module);
    let callee_symbol = module.object.symbol_at(module.linked(callee));
    if scene.modules.find(callee) == Some(module)
        && callee_symbol.is_some_and(|symbol| {
            let is_own_cold_part = symbol.function_of_cold_part() == Some(function.symbol.name());
            symbol.address == function.symbol.address || is_own_cold_part
        })
    {
        return ScopeSet::EMPTY;
    }
    let jumps = function.tail_jumps.as_deref().unwrap_or_default();
    let callee_entry = entry_of(callee, scene);
    let mut possible =
        Vec::from_iter(jumps.iter().filter(|jump| jump.target.is_some() && jump.target == callee_entry));
    if possible.is_empty() {
        possible.extend(jumps);
    }
    let mut certain = possible.first().map_or(ScopeSet::EMPTY, |jump| jump.inlined);
    if possible.iter().any(|jump| jump.inlined != certain) {
        names.warnings.insert(format!(
            "a scope that is inlined into {name} ends in one of several tail calls that look alike, so it may miss \
             blocks; build with -fno-optimize-sibling-calls, or without optimisation"
        ));
    }
    for jump in possible {
        certain = names.sets.intersection(certain, jump.inlined);
    }
    certain
}
