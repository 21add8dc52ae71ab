//! `--scope`: measures chosen functions, each on its own. A process's books keep one [`Scopes`].
//!
//! A block belongs to the scopes on the stack that allocates it, and to those that its thread was started below.
//! The stack is walked to its start, since the profile's own stacks are cut short. Functions' entries are watched
//! only to see that they ran, and to follow their tail calls. Python's functions have no entries, so one is
//! known only once it allocates.

mod finder;
mod functions;
mod globs;
mod tail_calls;

use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, Pid, Registers};
use rustc_hash::FxHashMap;

use super::books::Books;
use super::live_blocks::LiveBlock;
use super::profiler::{Origin, Profiler};
use super::recorder::{Recorder, Scene};
use crate::cpu::Reaction;
use crate::profile::json_scopes::JsonScope;
use crate::profile::{ScopeLedger, ScopeSet, ScopeSets};
use crate::stacks::{Cursor, WholeStacks};
use crate::symbols::Module;
use finder::ScopeFinder;
use functions::ScopeNames;
pub use globs::ScopeGlobs;

const LOST_STACK: &str = "some call stacks could not be followed to their start, so scopes may miss blocks; \
                          code that is generated at run time must keep frame pointers";

#[derive(Clone)]
pub struct Scopes {
    stacks: WholeStacks,
    finder: ScopeFinder,
    ledger: ScopeLedger,
    /// The scopes that each thread was started below, if there were any.
    inherited: FxHashMap<Pid, ScopeSet>,
    has_lost_a_stack: bool,
}

impl Scopes {
    fn new(globs: Rc<ScopeGlobs>) -> Self {
        Self {
            stacks: WholeStacks::new(),
            finder: ScopeFinder::new(ScopeNames { globs, sets: ScopeSets::new() }),
            ledger: ScopeLedger::default(),
            inherited: FxHashMap::default(),
            has_lost_a_stack: false,
        }
    }

    fn inherited_by(&self, thread: Pid) -> ScopeSet {
        self.inherited.get(&thread).copied().unwrap_or_default()
    }
}

impl Books {
    pub(super) fn with_scopes(self, globs: &Option<Rc<ScopeGlobs>>) -> Self {
        Self { scopes: globs.clone().map(Scopes::new).map(Box::new), ..self }
    }

    /// The scopes that the current thread is below, if its innermost frame is at `from`.
    fn current_scopes(&mut self, from: Cursor, memory: &Memory, scene: Scene) -> ScopeSet {
        let Some(scopes) = self.scopes.as_deref_mut() else { return ScopeSet::EMPTY };
        let mut found = scopes.inherited_by(scene.thread.id);
        let mut callee = Addr::NULL;
        let is_whole = scopes.stacks.walk(from, memory, scene.modules, scene.frames, |frame, cursor| {
            scopes.finder.add_frame(&mut found, frame, cursor, callee, scene);
            callee = cursor.at;
        });
        scopes.has_lost_a_stack |= !is_whole;
        let interpreted =
            self.sites.interpreted_frames(scene.thread.pointer, memory, &mut scene.frames.borrow_mut());
        for frame in interpreted {
            scopes.finder.add_own_scopes(&mut found, frame, Addr::NULL, scene);
        }
        found
    }

    /// Enters a block that the recorder's stack has allocated or resized.
    #[inline(always)]
    pub(super) fn add_to_scopes(&mut self, new: LiveBlock, recorder: &Recorder, memory: &Memory) {
        if self.scopes.is_some() {
            self.find_scopes_and_add(new, recorder.from, memory, recorder.scene);
        }
    }

    #[inline(always)]
    pub(super) fn take_from_scopes(&mut self, old: LiveBlock) {
        if let Some(scopes) = &mut self.scopes {
            scopes.ledger.remove(old.address.0, old.block);
        }
    }

    #[inline(never)]
    fn find_scopes_and_add(&mut self, new: LiveBlock, from: Cursor, memory: &Memory, scene: Scene) {
        let found = self.current_scopes(from, memory, scene);
        if let Some(scopes) = &mut self.scopes {
            scopes.ledger.add(new.address.0, new.block, found, &scopes.finder.names.sets, scene.now);
        }
    }

    /// The figures of every scope that has run, with no holders yet.
    pub fn scope_figures(&self) -> Vec<JsonScope> {
        let Some(scopes) = &self.scopes else { return Vec::new() };
        let stack_indices = self.profile.allocating_sites().zip(0..).collect();
        scopes.ledger.figures(&scopes.finder.names.sets, &stack_indices)
    }
}

impl Profiler {
    /// The addresses that the CPU must watch for scopes, in some code that has just been mapped.
    pub(super) fn scope_entries(&self, module: Module, range: &Range<Addr>) -> Vec<Addr> {
        match &mut self.books.borrow_mut().scopes {
            Some(scopes) => scopes.finder.code_mapped(module, range),
            None => Vec::new(),
        }
    }

    /// Call this when code is unmapped, since an address may then come to mean something else.
    pub(super) fn forget_scope_code(&self, range: &Range<Addr>) {
        if let Some(scopes) = &mut self.books.borrow_mut().scopes {
            scopes.stacks = WholeStacks::new();
            scopes.finder.code_unmapped(range);
        }
    }

    /// In a forked child, the forking thread goes on alone under another id.
    pub(super) fn rename_in_scopes(&self, forking_thread: Pid, child: Pid) {
        if let Some(scopes) = &mut self.books.borrow_mut().scopes {
            scopes.inherited = FxHashMap::from_iter([(child, scopes.inherited_by(forking_thread))]);
        }
    }

    /// A thread has reached a watched address that is none of an allocator's entry points.
    #[inline]
    pub(super) fn reached_in_scopes(&self, regs: &Registers, memory: &Memory, scene: Scene) -> Reaction {
        let Some(scopes) = &mut self.books.borrow_mut().scopes else { return Reaction::Proceed };
        let (reaction, starting) = scopes.finder.reached(regs, memory, scene);
        scopes.ledger.note_running(scopes.finder.names.sets.members(starting));
        reaction
    }

    /// The current thread has started `thread`, which stays below the scopes that it is below now.
    pub fn thread_started(&self, thread: Pid, origin: Origin, scene: Scene) {
        let Origin::Thread(_, from, memory) = origin else { return };
        let mut books = self.books.borrow_mut();
        let found = books.current_scopes(from, memory, scene);
        if let Some(scopes) = &mut books.scopes
            && found != ScopeSet::EMPTY
        {
            scopes.ledger.note_running(scopes.finder.names.sets.members(found));
            scopes.inherited.insert(thread, found);
        }
    }

    /// The process has ended. Tells the globs what has run, and returns why any figure may be wrong.
    pub fn close_scopes(&self) -> Vec<String> {
        let books = self.books.borrow();
        let Some(scopes) = &books.scopes else { return Vec::new() };
        let names = &scopes.finder.names;
        for scope in names.sets.all().filter(|&scope| scopes.ledger.has_run(scope)) {
            names.globs.note_running(names.sets.name(scope));
        }
        let mut warnings = Vec::from_iter(scopes.finder.warnings.iter().cloned());
        if scopes.has_lost_a_stack {
            warnings.push(LOST_STACK.to_owned());
        }
        warnings
    }
}
