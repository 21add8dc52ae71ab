//! The part of `--tests` that lies within a profiled run: it makes each test a scope. `session/suites` starts those runs.
//!
//! Outside a test nothing is counted, so the profile has none of the harness's blocks.

mod hooks;
mod python;
mod stacks;
mod suite;

use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, Pid, Registers, SpaceId};
use hooks::Hook;
pub use hooks::{GOOGLE_TEST, calls_rust_test};
use rustc_hash::{FxHashMap, FxHashSet};
pub use stacks::cut_for;
pub use suite::{Harness, Suite, SuitePlan};

use super::scopes::ledger::ScopeLedger;
use super::scopes::sets::{ScopeSet, ScopeSets};
use super::scopes::summary::add_holders;
use crate::heap::events::{
    AccountState, Analysis, BlockChange, Context, Interests, ProcessEvent, ProcessHeap,
};
use crate::heap::graph::word_at;
use crate::heap::tasks::{Running, Starter, TaskId};
use crate::heap::{BlockId, LiveBlock};
use crate::profile::{Draft, ProgramTime};
use crate::stacks::Cursor;
use crate::symbols::Module;

#[derive(Clone)]
pub struct Tests {
    suite: Rc<Suite>,
    sets: ScopeSets,
    ledger: ScopeLedger,
    /// The last test that has allocated, with its scope.
    recent: Option<(Rc<str>, ScopeSet)>,
    hooks: FxHashMap<(SpaceId, Addr), Hook>,
    /// The process and the thread in which the harness has begun the open test.
    runner: Option<(SpaceId, Pid)>,
    has_allocated: bool,
    /// The subtest that each of Go's goroutines runs or was started by, if that is not the test itself.
    subtests: FxHashMap<(SpaceId, TaskId), ScopeSet>,
    /// Python's latest block. Only the next event tells what it is.
    undecided: Option<NewBlock>,
    /// The live blocks that are not in the ledger.
    excused: FxHashSet<BlockId>,
    names: python::Names,
}

#[derive(Clone, Copy)]
struct NewBlock {
    live: LiveBlock,
    scope: ScopeSet,
    space: SpaceId,
    time: ProgramTime,
}

impl Tests {
    pub(super) fn new(suite: Rc<Suite>) -> Self {
        Self {
            suite,
            sets: ScopeSets::new(),
            ledger: ScopeLedger::default(),
            recent: None,
            hooks: FxHashMap::default(),
            runner: None,
            has_allocated: false,
            subtests: FxHashMap::default(),
            undecided: None,
            excused: FxHashSet::default(),
            names: python::Names::default(),
        }
    }

    fn current_subtest(&self, context: &Context) -> Option<ScopeSet> {
        let Running::Task(task) = context.process.running_on(context.scene.thread.id) else { return None };
        self.subtests.get(&(context.space(), task)).copied()
    }

    fn begin_subtest(&mut self, name: &str, context: &Context) {
        if let Running::Task(task) = context.process.running_on(context.scene.thread.id) {
            let scope = self.sets.named(name, None);
            self.ledger.note_running(self.sets.members(scope));
            self.subtests.insert((context.space(), task), scope);
        }
    }

    fn current_scope(&mut self, context: &Context) -> ScopeSet {
        if let Some(subtest) = self.current_subtest(context) {
            return subtest;
        }
        let Some(name) = self.suite.current() else { return ScopeSet::EMPTY };
        match &self.recent {
            Some((recent, scope)) if Rc::ptr_eq(recent, &name) => *scope,
            _ => {
                self.names = python::Names::default();
                self.recent.insert((name.clone(), self.sets.named(&name, None))).1
            }
        }
    }

    fn enter_undecided(&mut self) {
        if let Some(NewBlock { live, scope, time, .. }) = self.undecided.take() {
            self.ledger.add(live.id, live.block, scope, &self.sets, time);
        }
    }

    /// `next` is the event after the undecided block came.
    fn decide(&mut self, next: &BlockChange, space: SpaceId) {
        let Some(NewBlock { live, space: own_space, .. }) = self.undecided else { return };
        let frees_older_table = next.new.is_none()
            && next.old.is_some_and(|old| old.is_ignored() && python::is_table_size(old.block.requested));
        if frees_older_table && python::is_table_size(live.block.requested) {
            self.undecided = None;
            self.excused.insert(live.id);
            return;
        }
        self.enter_undecided();
        if own_space == space
            && self.excused.len() < python::MOST_CACHED_NAMES
            && self.names.admit(&live, next.memory)
        {
            self.ledger.remove(live.id, live.block, false);
            self.excused.insert(live.id);
        }
    }

    fn remove(&mut self, old: LiveBlock, is_abandoned: bool) {
        if !old.is_ignored() && !self.excused.remove(&old.id) {
            self.ledger.remove(old.id, old.block, is_abandoned);
        }
    }

    fn begin(&mut self, context: &Context) {
        self.runner = Some((context.space(), context.scene.thread.id));
        self.suite.open(context.scene.now.instructions);
    }

    fn end(&mut self, context: &Context) {
        self.runner = None;
        // A case that really runs allocates its fixture.
        if !std::mem::take(&mut self.has_allocated) && self.suite.plan.harness == Harness::GoogleTest {
            self.suite.cancel();
        }
        self.suite.close(context.scene.now.instructions);
    }

    fn watch_return(&mut self, regs: &Registers, memory: &Memory, context: &Context) {
        let address = Addr(word_at(Addr(regs.rsp), memory));
        self.hooks.insert((context.space(), address), Hook::End);
        context.watch(address);
    }
}

impl Analysis for Tests {
    fn interests(&self) -> Interests {
        Interests::BLOCKS | Interests::TASKS
    }

    fn duplicate(&self) -> Box<dyn Analysis> {
        Box::new(self.clone())
    }

    fn block_changed(&mut self, change: &BlockChange, context: &Context) {
        self.decide(change, context.space());
        if let Some(old) = change.released() {
            self.remove(old, false);
        }
        let Some(new) = change.new.filter(|new| !new.is_ignored()) else { return };
        self.has_allocated = true;
        self.undecided = Some(NewBlock {
            live: new,
            scope: self.current_scope(context),
            space: context.space(),
            time: context.scene.now,
        });
        if self.suite.plan.harness != Harness::Pytest {
            self.enter_undecided();
        }
    }

    fn code_mapped(&mut self, module: Module, range: &Range<Addr>, _: &dyn ProcessHeap, context: &Context) {
        // A test may start its own program again, as a helper.
        if self.runner.is_some() {
            return;
        }
        for (address, hook) in hooks::find(self.suite.plan.harness, module) {
            if range.contains(&address) {
                self.hooks.insert((context.space(), address), hook);
                context.watch(address);
            }
        }
    }

    fn reached(&mut self, regs: &Registers, memory: &mut Memory, context: &Context) {
        let (Some(&hook), Some(name)) =
            (self.hooks.get(&(context.space(), Addr(regs.rip))), self.suite.current())
        else {
            return;
        };
        // Go's first argument is in RAX.
        let argument = Addr(regs.rax);
        match hook {
            Hook::Test if self.runner.is_some() => {}
            Hook::Test => {
                self.watch_return(regs, memory, context);
                self.begin(context);
            }
            Hook::GoMain => {
                hooks::keep_only_go_test(argument, &name, memory);
                self.watch_return(regs, memory, context);
            }
            Hook::GoTest => match hooks::name_of_go_test(argument, &name, memory) {
                Some(own) if *own == *name => self.begin(context),
                Some(subtest) => self.begin_subtest(&subtest, context),
                None => {}
            },
            Hook::GoExample => self.begin(context),
            Hook::End => self.end(context),
        }
    }

    fn task_started(&mut self, task: TaskId, _: Starter, _: Cursor, _: &Memory, context: &Context) {
        match self.current_subtest(context) {
            Some(subtest) => self.subtests.insert((context.space(), task), subtest),
            None => self.subtests.remove(&(context.space(), task)),
        };
    }

    fn process_changed(&mut self, event: ProcessEvent, _: &dyn ProcessHeap, context: &Context) {
        let space = context.space();
        match event {
            ProcessEvent::Started if self.suite.plan.harness == Harness::None => {
                self.suite.open(context.scene.now.instructions);
            }
            // A test that panics never returns.
            ProcessEvent::ThreadEnded(thread)
                if self.suite.plan.harness == Harness::Rust && self.runner == Some((space, thread)) =>
            {
                self.end(context);
            }
            ProcessEvent::Gone(released) => {
                self.enter_undecided();
                released.iter().for_each(|&old| self.remove(old, true));
                self.hooks.retain(|&(own, _), _| own != space);
                self.subtests.retain(|&(own, _), _| own != space);
                if self.runner.is_some_and(|(own, _)| own == space) {
                    self.end(context);
                }
            }
            _ => {}
        }
    }

    fn store(&self, draft: &mut Draft, account: &AccountState) {
        let mut all = self.clone();
        all.enter_undecided();
        let instructions = self.suite.instructions(account.now.instructions);
        for name in instructions.keys() {
            let scope = all.sets.named(name, None);
            all.ledger.note_running(all.sets.members(scope));
        }
        let mut scopes = all.ledger.figures(&all.sets, |site| draft.stack_of_site(site));
        add_holders(&mut scopes, draft.sites(), account);
        // A run of a single test ends with that test's status. One of several ends with 0.
        let has_run_failed = draft.json.exit.status.is_some_and(|status| status != 0);
        for scope in &mut scopes {
            scope.failed = has_run_failed || self.suite.has_failed(&scope.name);
            // A subtest's instructions count for its test.
            scope.instructions = Some(instructions.get(scope.name.as_str()).copied().unwrap_or(0));
        }
        let json = &mut draft.json;
        json.scopes = scopes;
        json.suite = Some(self.suite.plan.name.clone());
        // The command and the processes are only our way to start the tests.
        json.command = vec![self.suite.plan.name.clone()];
        json.processes.clear();
    }
}
