//! `--scope`: measures chosen functions, each on its own.
//!
//! A block belongs to the scopes on the stack that allocates it, and to those that its thread was started below.
//! The stack is walked to its start, since the profile's own stacks are cut short. Functions' entries are watched
//! only to see that they ran, and to follow their tail calls. Python's functions have no entries, so one is
//! known only once it allocates.

mod finder;
mod functions;
mod globs;
pub(super) mod ledger;
mod page;
pub(super) mod sets;
pub(super) mod summary;
mod tail_calls;

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, Pid, Registers};
use finder::ScopeFinder;
use functions::ScopeNames;
pub use globs::ScopeGlobs;
use ledger::ScopeLedger;
use rustc_hash::{FxHashMap, FxHashSet};
use sets::{ScopeSet, ScopeSets};

use crate::heap::events::{
    AccountState, Analysis, BlockChange, Context, Interests, PerProcess, ProcessEvent, ProcessHeap,
};
use crate::heap::{BlockId, Books, Duty, LiveBlock};
use crate::profile::{Draft, Measure};
use crate::report::{AnalysisView, Unrecorded};
use crate::stacks::{Cursor, WholeStacks};
use crate::symbols::Module;

pub const VIEW: AnalysisView = AnalysisView {
    sections: summary::sections,
    tabs: page::tabs,
    measures: page::measures,
    unrecorded: |json| {
        let is_lacking = json.mode.measure == Measure::Blocks && json.scopes.is_empty();
        is_lacking.then_some(Unrecorded {
            question: "What is the peak of each test or function?",
            option: "--scope=GLOB",
        })
    },
};

const LOST_STACK: &str = "some call stacks could not be followed to their start, so scopes may miss blocks; \
                          code that is generated at run time must keep frame pointers";

#[derive(Clone)]
pub struct Scopes {
    names: ScopeNames,
    ledger: ScopeLedger,
    processes: PerProcess<ProcessScopes>,
    /// The blocks that one process has freed, and another still holds.
    freed_by_some: FxHashSet<BlockId>,
    has_lost_a_stack: bool,
}

#[derive(Clone, Default)]
struct ProcessScopes {
    stacks: WholeStacks,
    finder: ScopeFinder,
    /// The scopes that each thread was started below, if there were any.
    inherited: FxHashMap<Pid, ScopeSet>,
}

impl ProcessScopes {
    fn inherited_by(&self, thread: Pid) -> ScopeSet {
        self.inherited.get(&thread).copied().unwrap_or_default()
    }
}

impl Scopes {
    pub(super) fn new(globs: Rc<ScopeGlobs>) -> Self {
        Self {
            names: ScopeNames { globs, sets: ScopeSets::new(), warnings: BTreeSet::new() },
            ledger: ScopeLedger::default(),
            processes: PerProcess::default(),
            freed_by_some: FxHashSet::default(),
            has_lost_a_stack: false,
        }
    }

    /// The scopes that the scene's thread is below, if its innermost frame is at `from`.
    fn current(&mut self, from: Cursor, memory: &Memory, context: &Context) -> ScopeSet {
        let scene = context.scene;
        let own = self.processes.of(context.space());
        let mut found = own.inherited_by(scene.thread.id);
        let mut callee = Addr::NULL;
        let is_whole = own.stacks.walk(from, memory, scene.modules, scene.frames, |frame, cursor| {
            own.finder.add_frame(&mut found, frame, cursor, callee, scene, &mut self.names);
            callee = cursor.at;
        });
        self.has_lost_a_stack |= !is_whole;
        for frame in context.process.interpreted_frames(memory, scene) {
            own.finder.add_own_scopes(&mut found, frame, Addr::NULL, scene, &mut self.names);
        }
        found
    }

    fn remove(&mut self, old: LiveBlock, is_freed: bool) {
        let was_freed = !self.freed_by_some.is_empty() && self.freed_by_some.remove(&old.id);
        if !old.is_ignored() {
            self.ledger.remove(old.id, old.block, !is_freed && !was_freed);
        }
    }
}

impl Analysis for Scopes {
    fn interests(&self) -> Interests {
        Interests::BLOCKS
    }

    fn duplicate(&self) -> Box<dyn Analysis> {
        Box::new(self.clone())
    }

    fn block_changed(&mut self, change: &BlockChange, context: &Context) {
        match change.old {
            Some(old) if change.is_old_kept => _ = self.freed_by_some.insert(old.id),
            Some(old) => self.remove(old, true),
            None => {}
        }
        let Some(new) = change.new.filter(|new| !new.is_ignored()) else { return };
        let mut found = self.current(change.from, change.memory, context);
        // The user's own allocator has returned by now, so it is no longer on the stack.
        if let Some(entry) = change.custom_function {
            found = self.names.sets.union(found, self.processes.of(context.space()).finder.scopes_of(entry));
        }
        self.ledger.add(new.id, new.block, found, &self.names.sets, context.scene.now);
    }

    fn code_mapped(
        &mut self,
        module: Module,
        range: &Range<Addr>,
        heap: &dyn ProcessHeap,
        context: &Context,
    ) {
        for entry in self.processes.of(context.space()).finder.code_mapped(module, range, &mut self.names) {
            // A glob such as `*alloc*` is not meant to list `malloc` itself.
            if !heap.is_known_allocator(entry) {
                context.watch(entry);
            }
        }
    }

    fn code_unmapped(&mut self, range: &Range<Addr>, context: &Context) {
        let own = self.processes.of(context.space());
        own.stacks = WholeStacks::default();
        own.finder.code_unmapped(range);
    }

    fn reached(&mut self, regs: &Registers, memory: &mut Memory, context: &Context) {
        let starting =
            self.processes.of(context.space()).finder.reached(regs, memory, context, &mut self.names);
        self.ledger.note_running(self.names.sets.members(starting));
    }

    fn process_changed(&mut self, event: ProcessEvent, _: &dyn ProcessHeap, context: &Context) {
        match event {
            ProcessEvent::Forked(fork) => {
                let own = self.processes.fork(fork, context.space());
                own.inherited = FxHashMap::from_iter([(fork.child, own.inherited_by(fork.forking_thread))]);
            }
            // The new thread stays below the scopes that its parent is below now.
            ProcessEvent::ThreadStarted(thread, from, memory) => {
                let found = self.current(from, memory, context);
                if found != ScopeSet::EMPTY {
                    self.ledger.note_running(self.names.sets.members(found));
                    self.processes.of(context.space()).inherited.insert(thread, found);
                }
            }
            ProcessEvent::Gone(released) => {
                self.processes.remove(context.space());
                released.iter().for_each(|&old| self.remove(old, false));
            }
            ProcessEvent::Started | ProcessEvent::ThreadEnded(_) | ProcessEvent::Exiting => {}
        }
    }

    fn store(&self, draft: &mut Draft, account: &AccountState) {
        let mut scopes = self.ledger.figures(&self.names.sets, |site| draft.stack_of_site(site));
        summary::add_holders(&mut scopes, draft.sites(), account);
        draft.json.scopes = scopes;
    }

    /// Tells the globs what has run, and says why any figure may be wrong.
    fn conclude(&self, _: &Books) -> Vec<Duty> {
        for scope in self.names.sets.all().filter(|&scope| self.ledger.has_run(scope)) {
            self.names.globs.note_running(self.names.sets.name(scope));
        }
        let lost_stack = self.has_lost_a_stack.then(|| LOST_STACK.to_owned());
        self.names.warnings.iter().cloned().chain(lost_stack).map(Duty::WarnOnce).collect()
    }
}
