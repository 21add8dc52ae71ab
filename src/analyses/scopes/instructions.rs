//! Counts the instructions that threads run below each scope: from a call's entry to its return, and all through the
//! life of a thread that was started below it.
//!
//! A scope has no count if it ever ran without an entry and a return that we saw.

use emumassif_syscalls::{Addr, Pid};
use rustc_hash::{FxHashMap, FxHashSet};

use super::sets::{ScopeId, ScopeSet, ScopeSets};
use crate::stacks::Cursor;

#[derive(Clone, Copy)]
struct Call {
    caller: Cursor,
    /// The scopes that the thread is below during the call.
    scopes: ScopeSet,
}

#[derive(Clone, Default)]
struct ThreadCalls {
    inherited: ScopeSet,
    /// The outermost comes first.
    calls: Vec<Call>,
}

impl ThreadCalls {
    fn scopes(&self) -> ScopeSet {
        self.calls.last().map_or(self.inherited, |call| call.scopes)
    }
}

/// The calls of scopes that each of a process's threads is in.
#[derive(Clone, Default)]
pub struct OpenScopes(FxHashMap<Pid, ThreadCalls>);

impl OpenScopes {
    pub fn of(&self, thread: Pid) -> ScopeSet {
        self.0.get(&thread).map_or(ScopeSet::EMPTY, ThreadCalls::scopes)
    }

    pub fn thread_started(&mut self, thread: Pid, inherited: ScopeSet) {
        self.0.insert(thread, ThreadCalls { inherited, calls: Vec::new() });
    }

    pub fn thread_ended(&mut self, thread: Pid) {
        self.0.remove(&thread);
    }

    pub fn forked(&mut self, forking_thread: Pid, child: Pid) {
        let calls = self.0.remove(&forking_thread).unwrap_or_default();
        self.0 = FxHashMap::from_iter([(child, calls)]);
    }

    pub fn enter(&mut self, thread: Pid, entered: ScopeSet, caller: Cursor, sets: &mut ScopeSets) {
        let own = self.0.entry(thread).or_default();
        let scopes = sets.union(own.scopes(), entered);
        // A recursive call adds nothing, and neither does a loop that starts at the entry.
        if scopes != own.scopes() {
            own.calls.push(Call { caller, scopes });
        }
    }

    /// Ends the calls whose frames have gone, now that a thread is `here`. Returns whether each of them has
    /// returned to this very place.
    pub fn leave(&mut self, thread: Pid, here: Cursor) -> bool {
        let Some(own) = self.0.get_mut(&thread) else { return true };
        let mut have_returned = true;
        while let Some(Call { caller, .. }) = own.calls.pop_if(|call| call.caller.sp <= here.sp) {
            have_returned &= return_place(caller) == (here.sp, here.at);
        }
        have_returned
    }
}

fn return_place(caller: Cursor) -> (Addr, Addr) {
    (caller.sp, caller.at + 1)
}

#[derive(Clone, Default)]
pub struct InstructionCounts {
    /// The instructions that were run below exactly each set of scopes.
    by_set: FxHashMap<ScopeSet, u64>,
    /// The account's instructions up to here have been counted.
    counted_until: u64,
    /// A scope that is in only one set of any of these pairs has no count.
    mismatches: FxHashSet<(ScopeSet, ScopeSet)>,
}

impl InstructionCounts {
    /// The instructions before `now` were not those of the thread that is about to run.
    pub fn skip_to(&mut self, now: u64) {
        self.counted_until = now;
    }

    pub fn count_to(&mut self, now: u64, scopes: ScopeSet) {
        if scopes != ScopeSet::EMPTY {
            *self.by_set.entry(scopes).or_default() += now.saturating_sub(self.counted_until);
        }
        self.counted_until = now;
    }

    pub fn give_up(&mut self, scopes: ScopeSet) {
        self.require_equal(scopes, ScopeSet::EMPTY);
    }

    /// Gives up on the scopes that only one of two sets has.
    #[inline]
    pub fn require_equal(&mut self, first: ScopeSet, second: ScopeSet) {
        if first != second {
            self.mismatches.insert((first, second));
        }
    }

    /// The count of each scope that has one.
    pub fn totals(&self, sets: &ScopeSets) -> FxHashMap<ScopeId, u64> {
        let mut totals: FxHashMap<ScopeId, u64> = FxHashMap::default();
        for (&set, &count) in &self.by_set {
            for &scope in sets.members(set) {
                *totals.entry(scope).or_default() += count;
            }
        }
        for &(first, second) in &self.mismatches {
            let (first, second) = (sets.members(first), sets.members(second));
            for scope in
                first.iter().chain(second).filter(|scope| first.contains(scope) != second.contains(scope))
            {
                totals.remove(scope);
            }
        }
        totals
    }
}
