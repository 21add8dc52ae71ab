//! `--stacks=yes`: how much stack each thread uses, and the most that it has.
//!
//! On the stack that a thread started on, its *home*, usage is the distance from where it started, so a
//! frame of any size counts. On others, such as a coroutine's, it is the sum of the movements there.

use std::collections::BTreeMap;

use emumassif_syscalls::{Addr, Memory, Pid};

use crate::cpu::StackMovement;
use crate::profile::{FrameId, ProgramTime};

/// While the stacks stand still, a turn is at least the time for which they have done so, divided by this.
const STILLNESS_PER_TURN: u64 = 64;

/// This is more than any stack holds, and small enough for sums.
const MOST_USAGE: u64 = 1 << 40;

#[derive(Clone)]
pub struct ThreadStack {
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

impl ThreadStack {
    fn new(top: Addr) -> Self {
        Self { top, last: top, is_home: true, at_home: 0, away: 0, high_water: 0, deepest: Vec::new() }
    }

    fn usage(&self) -> u64 {
        self.at_home + self.away
    }

    fn follow(&mut self, pointer: Addr, movement: StackMovement, memory: &Memory) {
        if movement.may_have_switched {
            let home = memory.extent_of(self.top - 1);
            self.is_home = home.is_some_and(|home| (home.start..=home.end).contains(&pointer));
            self.last = pointer;
        }
        let lowest = pointer - movement.dip;
        if self.is_home {
            self.at_home = self.top.0.saturating_sub(lowest.0).min(MOST_USAGE);
        } else {
            let growth = (self.last - lowest) as i64;
            self.away = self.away.saturating_add_signed(growth).min(MOST_USAGE);
        }
        self.last = lowest;
    }
}

/// What a thread still has in use when it exits stays counted, as in Massif.
#[derive(Clone, Default)]
pub struct StackUsage {
    pub threads: BTreeMap<Pid, ThreadStack>,
    pub total: u64,
    /// The count of instructions at which the total was last seen to change.
    changed_at: u64,
}

impl StackUsage {
    /// Returns the thread's stack if it has just set a new high-water mark.
    pub fn update(
        &mut self,
        thread: Pid,
        pointer: Addr,
        movement: StackMovement,
        now: ProgramTime,
        memory: &Memory,
    ) -> Option<&mut ThreadStack> {
        let stack = self.threads.entry(thread).or_insert_with(|| ThreadStack::new(pointer));
        let before = stack.usage();
        stack.follow(pointer, movement, memory);
        if stack.usage() != before {
            self.changed_at = now.instructions;
        }
        self.total -= before;
        self.total += stack.usage();
        if stack.usage() <= stack.high_water {
            return None;
        }
        stack.high_water = stack.usage();
        Some(stack)
    }

    /// How long a turn may be, if a snapshot is due after `until_due` instructions. A snapshot waits for a change, so the
    /// turns grow while there is none.
    pub fn turn_length(&self, until_due: u64, now: ProgramTime, budget: u64) -> u64 {
        let stillness = now.instructions.saturating_sub(self.changed_at);
        until_due.max(stillness / STILLNESS_PER_TURN).clamp(1, budget)
    }

    /// How low a thread's stack pointer can go without a new high-water mark, or using more than `headroom`.
    pub fn floor(&self, thread: Pid, headroom: u64) -> Addr {
        // A thread that has not been seen must report wherever its stack is.
        let Some(stack) = self.threads.get(&thread) else { return Addr(u64::MAX) };
        let room = headroom.min(stack.high_water - stack.usage());
        Addr(stack.last.0.saturating_sub(room))
    }

    /// In a forked child, the thread that forked has a new id.
    pub fn rename(&mut self, old: Pid, new: Pid) {
        if let Some(stack) = self.threads.remove(&old) {
            self.threads.insert(new, stack);
        }
    }
}
