//! The scopes that each thread, task and coroutine of a process was started below. It stays below them for life.

use std::collections::BTreeMap;

use emumassif_syscalls::{Addr, Pid};
use rustc_hash::FxHashMap;

use super::sets::ScopeSet;
use crate::heap::LiveBlock;
use crate::heap::tasks::{Running, TaskId};
use crate::stacks::InterpretedCall;

#[derive(Clone, Default)]
pub struct Heritage {
    threads: FxHashMap<Pid, ScopeSet>,
    tasks: FxHashMap<TaskId, ScopeSet>,
    /// The end and the scopes of each of an interpreter's live blocks that has any, by its start. One may turn out to
    /// be a coroutine, which no event loop announces.
    blocks: BTreeMap<Addr, (Addr, ScopeSet)>,
}

impl Heritage {
    pub fn thread_started(&mut self, thread: Pid, scopes: ScopeSet) {
        self.threads.insert(thread, scopes);
    }

    pub fn thread_ended(&mut self, thread: Pid) {
        self.threads.remove(&thread);
    }

    /// Only the thread that has forked goes on in a child, under a new id.
    pub fn forked(&mut self, forking_thread: Pid, child: Pid) {
        self.threads = FxHashMap::from_iter([(child, self.of(forking_thread, Running::Thread))]);
    }

    pub fn task_started(&mut self, task: TaskId, scopes: ScopeSet) {
        self.tasks.insert(task, scopes);
    }

    /// A runtime starts its threads wherever it runs short of them, so a task takes nothing from its thread.
    #[inline]
    pub fn of(&self, thread: Pid, running: Running) -> ScopeSet {
        let inherited = match running {
            Running::Thread => self.threads.get(&thread),
            Running::Task(task) => self.tasks.get(&task),
            Running::Scheduler => None,
        };
        inherited.copied().unwrap_or_default()
    }

    pub fn add_block(&mut self, block: LiveBlock, scopes: ScopeSet) {
        if scopes != ScopeSet::EMPTY {
            self.blocks.insert(block.address, (block.address + block.block.requested, scopes));
        }
    }

    #[inline]
    pub fn remove_block(&mut self, block: LiveBlock) {
        self.blocks.remove(&block.address);
    }

    /// The scopes in which the tasks among some calls were made. A task is a coroutine that no other awaits.
    pub fn of_coroutines(&self, calls: &[InterpretedCall]) -> impl Iterator<Item = ScopeSet> {
        calls.iter().enumerate().filter_map(move |(index, call)| {
            let is_awaited = calls.get(index + 1).is_some_and(|caller| !caller.coroutine.is_null());
            if call.coroutine.is_null() || is_awaited {
                return None;
            }
            let (_, &(end, scopes)) = self.blocks.range(..=call.coroutine).next_back()?;
            (call.coroutine < end).then_some(scopes)
        })
    }
}
