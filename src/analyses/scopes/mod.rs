//! `--scope`: measures chosen functions, each on its own.
//!
//! A block belongs to the scopes on the stack that allocates it, and to those that its thread or task was started below.
//! The stack is walked to its start, since the profile's own stacks are cut short. Functions' entries are watched
//! to see that they ran, to follow their tail calls and to count instructions. Python's functions have no entries, so
//! one is known only once it allocates.

mod checkpoints;
mod finder;
mod functions;
mod globs;
mod heritage;
mod instructions;
pub(super) mod ledger;
mod page;
pub(super) mod sets;
pub(super) mod summary;
mod tail_calls;

use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};
use std::rc::Rc;

use checkpoints::Checkpoints;
use emumassif_syscalls::{Addr, Memory, Registers};
use finder::ScopeFinder;
use functions::ScopeNames;
pub use globs::ScopeGlobs;
use heritage::Heritage;
use instructions::{InstructionCounts, OpenScopes};
use ledger::ScopeLedger;
use rustc_hash::{FxHashMap, FxHashSet};
use sets::{ScopeSet, ScopeSets};

use crate::heap::events::{
    AccountState, Analysis, BlockChange, Context, Interests, PerProcess, ProcessEvent, ProcessHeap,
};
use crate::heap::tasks::{Starter, TaskId};
use crate::heap::{BlockId, Books, Duty, LiveBlock};
use crate::profile::{Draft, Measure};
use crate::report::{AnalysisView, Unrecorded};
use crate::stacks::{Cursor, Trail, WholeStacks};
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
    instructions: InstructionCounts,
    processes: PerProcess<ProcessScopes>,
    /// The blocks that one process has freed, and another still holds.
    freed_by_some: FxHashSet<BlockId>,
    has_lost_a_stack: bool,
}

#[derive(Clone, Default)]
struct ProcessScopes {
    stacks: WholeStacks,
    finder: ScopeFinder,
    checkpoints: Checkpoints,
    heritage: Heritage,
    open: OpenScopes,
}

impl Scopes {
    pub(super) fn new(globs: Rc<ScopeGlobs>) -> Self {
        Self {
            names: ScopeNames { globs, sets: ScopeSets::new(), warnings: BTreeSet::new() },
            ledger: ScopeLedger::default(),
            instructions: InstructionCounts::default(),
            processes: PerProcess::default(),
            freed_by_some: FxHashSet::default(),
            has_lost_a_stack: false,
        }
    }

    /// The scopes that the scene's thread is below, if its innermost frame is at `from`.
    fn current(&mut self, from: Cursor, memory: &Memory, context: &Context) -> ScopeSet {
        let scene = context.scene;
        let running = context.process.running_on(scene.thread.id);
        context.process.with_whole_stack(from, memory, scene, |stack| {
            let native = match stack.native {
                Some(trail) => self.on_trail(trail, context),
                None => self.on_native_stack(from, memory, context),
            };
            let own = self.processes.of(context.space());
            let mut found = self.names.sets.union(native, own.heritage.of(scene.thread.id, running));
            for call in stack.calls {
                own.finder.add_own_scopes(&mut found, call.frame, Addr::NULL, scene, &mut self.names);
            }
            let of_tasks = own.heritage.of_coroutines(stack.calls);
            of_tasks.fold(found, |found, scopes| self.names.sets.union(found, scopes))
        })
    }

    fn on_trail(&mut self, trail: &Trail, context: &Context) -> ScopeSet {
        let finder = &mut self.processes.of(context.space()).finder;
        let mut found = ScopeSet::EMPTY;
        let mut callee = Addr::NULL;
        for native in trail.frames() {
            finder.add_frame(
                &mut found,
                native.step.frame,
                native.cursor,
                callee,
                context.scene,
                &mut self.names,
            );
            callee = native.cursor.at;
        }
        found
    }

    #[inline(always)]
    fn on_native_stack(&mut self, from: Cursor, memory: &Memory, context: &Context) -> ScopeSet {
        let scene = context.scene;
        let own = self.processes.of(context.space());
        let mut found = ScopeSet::EMPTY;
        let mut callee = Addr::NULL;
        let mut depth = 0;
        let mut stretches = Vec::new();
        let is_whole = own.stacks.walk(from, memory, scene.modules, scene.frames, |frame, cursor| {
            own.finder.add_frame(&mut found, frame, cursor, callee, scene, &mut self.names);
            callee = cursor.at;
            depth += 1;
            if depth < checkpoints::SPACING {
                return ControlFlow::Continue(());
            }
            if let Some(outside) = own.checkpoints.outside(cursor) {
                found = self.names.sets.union(found, outside);
                return ControlFlow::Break(());
            }
            if depth % checkpoints::SPACING == 0 {
                stretches.push((cursor, std::mem::take(&mut found)));
            }
            ControlFlow::Continue(())
        });
        self.has_lost_a_stack |= !is_whole;
        if stretches.is_empty() {
            found
        } else {
            own.checkpoints.add(&stretches, found, &mut self.names.sets, context)
        }
    }

    /// The scene's thread has been `found` below these scopes. Where its entries and returns say otherwise, the
    /// counts of instructions are wrong.
    fn confirm(&mut self, found: ScopeSet, context: &Context) {
        let open = self.processes.of(context.space()).open.of(context.scene.thread.id);
        self.instructions.require_equal(found, open);
    }

    /// Counts the instructions of the scene's thread so far, and returns the scopes that they were below.
    fn count_instructions(&mut self, context: &Context) -> ScopeSet {
        let open = self.processes.of(context.space()).open.of(context.scene.thread.id);
        self.instructions.count_to(context.scene.now.instructions, open);
        open
    }

    /// A thread is at a watched address, where calls may begin or end.
    fn follow_calls(&mut self, regs: &Registers, memory: &Memory, context: &Context) {
        let before = self.count_instructions(context);
        let (here, thread) = (Cursor::new(regs), context.scene.thread.id);
        let own = self.processes.of(context.space());
        let is_landing = own.finder.is_landing(here.at);
        if is_landing {
            own.checkpoints.forget();
        }
        own.checkpoints.reached(here);
        if !own.open.leave(thread, here) && !is_landing {
            self.instructions.require_equal(before, own.open.of(thread));
        }
        let Some(function) = own.finder.function_at(here.at) else { return };
        self.instructions.give_up(function.inlined);
        if function.is_switch {
            self.instructions.give_up(before);
            own.checkpoints.forget();
        }
        if function.own != ScopeSet::EMPTY
            && function.has_plain_calls()
            && let Some(caller) = Cursor::caller_at_entry(regs, memory)
        {
            own.open.enter(thread, function.own, caller, &mut self.names.sets);
            context.watch(caller.at + 1);
        }
    }

    /// The scopes of a thread or a task that the scene's thread is starting.
    fn bequest(&mut self, from: Cursor, memory: &Memory, context: &Context) -> ScopeSet {
        let found = self.current(from, memory, context);
        self.ledger.note_running(self.names.sets.members(found));
        self.confirm(found, context);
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
        Interests::BLOCKS | Interests::TASKS | Interests::TURNS
    }

    fn duplicate(&self) -> Box<dyn Analysis> {
        Box::new(self.clone())
    }

    fn block_changed(&mut self, change: &BlockChange, context: &Context) {
        let has_interpreter = context.process.has_interpreter();
        if let Some(old) = change.old.filter(|_| has_interpreter) {
            self.processes.of(context.space()).heritage.remove_block(old);
        }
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
        if has_interpreter {
            self.processes.of(context.space()).heritage.add_block(new, found);
        }
        self.confirm(found, context);
        self.ledger.add(new.id, new.block, found, &self.names.sets, context.scene.now);
    }

    fn is_in_scope(&mut self, from: Cursor, memory: &Memory, context: &Context) -> bool {
        self.current(from, memory, context) != ScopeSet::EMPTY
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
        own.checkpoints.forget();
        own.finder.code_unmapped(range);
    }

    fn reached(&mut self, regs: &Registers, memory: &mut Memory, context: &Context) {
        let starting =
            self.processes.of(context.space()).finder.reached(regs, memory, context, &mut self.names);
        self.ledger.note_running(self.names.sets.members(starting));
        self.follow_calls(regs, memory, context);
    }

    fn task_started(
        &mut self,
        task: TaskId,
        starter: Starter,
        from: Cursor,
        memory: &Memory,
        context: &Context,
    ) {
        let found =
            if starter == Starter::Program { self.bequest(from, memory, context) } else { ScopeSet::EMPTY };
        // A task's instructions are not counted.
        self.instructions.give_up(found);
        self.processes.of(context.space()).heritage.task_started(task, found);
    }

    fn turn_began(&mut self, context: &Context) {
        self.instructions.skip_to(context.scene.now.instructions);
    }

    fn turn_ended(&mut self, context: &Context) {
        self.count_instructions(context);
    }

    fn process_changed(&mut self, event: ProcessEvent, _: &dyn ProcessHeap, context: &Context) {
        match event {
            ProcessEvent::Forked(fork) => {
                let own = self.processes.fork(fork, context.space());
                own.heritage.forked(fork.forking_thread, fork.child);
                own.open.forked(fork.forking_thread, fork.child);
                own.checkpoints.forget();
            }
            ProcessEvent::ThreadStarted(thread, from, memory) => {
                let found = self.bequest(from, memory, context);
                let own = self.processes.of(context.space());
                own.heritage.thread_started(thread, found);
                own.open.thread_started(thread, found);
                // Between turns, the CPU cannot be told to watch a new checkpoint's return.
                own.checkpoints.forget();
            }
            ProcessEvent::ThreadEnded(thread) => {
                let own = self.processes.of(context.space());
                own.heritage.thread_ended(thread);
                own.open.thread_ended(thread);
                own.checkpoints.forget();
            }
            ProcessEvent::Gone(released) => {
                self.processes.remove(context.space());
                released.iter().for_each(|&old| self.remove(old, false));
            }
            ProcessEvent::Started | ProcessEvent::Exiting => {}
        }
    }

    fn store(&self, draft: &mut Draft, account: &AccountState) {
        let mut scopes = self.ledger.figures(&self.names.sets, |site| draft.stack_of_site(site));
        summary::add_holders(&mut scopes, draft.sites(), account);
        let titles = self.names.sets.titles();
        let totals = self.instructions.totals(&self.names.sets).into_iter();
        let counts: FxHashMap<_, _> = totals.map(|(scope, count)| (&titles[scope.index()], count)).collect();
        for scope in &mut scopes {
            scope.instructions = counts.get(&scope.name).copied();
        }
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
