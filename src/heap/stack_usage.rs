//! `--stacks=yes`: how much stack each thread uses, and the most that it has.
//!
//! On the stack that a thread started on, its *home*, usage is the distance from where it started, so a
//! frame of any size counts. On others, such as a coroutine's, it is the sum of the movements there.

use std::collections::BTreeMap;

use emumassif_syscalls::{Addr, Memory, Pid};

use crate::cpu::StackMovement;
use crate::profile::FrameId;

#[derive(Clone)]
pub struct Thread {
    top: Addr,
    /// Where its stack pointer was last seen, or about to be.
    last: Addr,
    is_home: bool,
    at_home: u64,
    away: u64,
    pub high_water: u64,
    /// Its call stack at the high-water mark.
    pub deepest: Vec<FrameId>,
}

impl Thread {
    fn usage(&self) -> u64 {
        self.at_home + self.away
    }
}

/// What a thread still has in use when it exits stays counted, as in Massif.
#[derive(Clone, Default)]
pub struct StackUsage {
    pub threads: BTreeMap<Pid, Thread>,
    pub total: u64,
}

impl StackUsage {
    /// Returns the thread if it has just set a new high-water mark.
    pub fn update(
        &mut self,
        tid: Pid,
        pointer: Addr,
        movement: StackMovement,
        memory: &Memory,
    ) -> Option<&mut Thread> {
        // More than any stack holds, and small enough for sums.
        const MOST: u64 = 1 << 40;
        let new = || Thread {
            top: pointer,
            last: pointer,
            is_home: true,
            at_home: 0,
            away: 0,
            high_water: 0,
            deepest: Vec::new(),
        };
        let thread = self.threads.entry(tid).or_insert_with(new);
        let (before, lowest) = (thread.usage(), pointer - movement.dip);
        if movement.may_have_switched {
            thread.is_home = memory
                .extent_of(thread.top - 1)
                .is_some_and(|home| (home.start..=home.end).contains(&pointer));
            thread.last = pointer;
        }
        if thread.is_home {
            thread.at_home = thread.top.0.saturating_sub(lowest.0).min(MOST);
        } else {
            thread.away = thread.away.saturating_add_signed((thread.last - lowest) as i64).min(MOST);
        }
        thread.last = lowest;
        self.total = self.total - before + thread.usage();
        (thread.usage() > thread.high_water).then(|| {
            thread.high_water = thread.usage();
            thread
        })
    }

    /// How low a thread's stack pointer can go without a new high-water mark, or using more than `headroom`.
    pub fn floor(&self, tid: Pid, headroom: u64) -> Addr {
        let floor =
            |thread: &Thread| thread.last.0.saturating_sub(headroom.min(thread.high_water - thread.usage()));
        Addr(self.threads.get(&tid).map_or(u64::MAX, floor))
    }

    /// In a forked child, the thread that forked has a new id.
    pub fn rename(&mut self, old: Pid, new: Pid) {
        let thread = self.threads.remove(&old);
        self.threads.extend(thread.map(|thread| (new, thread)));
    }
}
