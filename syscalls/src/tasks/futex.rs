//! Futexes, per futex(2). One task runs at a time, so checking a word and parking is atomic.

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Progress, Restart, Wait};
use crate::abi::{Addr, Errno, Nanos, Pid, Ptr, Timespec, guest_struct};
use crate::memory::{Memory, SharedPages, SpaceId};
use crate::{Kernel, Sys};

const FUTEX_WAIT: u32 = 0;
const FUTEX_WAKE: u32 = 1;
const FUTEX_REQUEUE: u32 = 3;
const FUTEX_CMP_REQUEUE: u32 = 4;
const FUTEX_WAKE_OP: u32 = 5;
const FUTEX_LOCK_PI: u32 = 6;
const FUTEX_UNLOCK_PI: u32 = 7;
const FUTEX_TRYLOCK_PI: u32 = 8;
const FUTEX_WAIT_BITSET: u32 = 9;
const FUTEX_WAKE_BITSET: u32 = 10;
const FUTEX_WAIT_REQUEUE_PI: u32 = 11;
const FUTEX_CMP_REQUEUE_PI: u32 = 12;
const FUTEX_LOCK_PI2: u32 = 13;

// These flags may be added to an operation.
const FUTEX_PRIVATE_FLAG: u32 = 128;
const FUTEX_CLOCK_REALTIME: u32 = 256;

// These are the parts of a robust or priority-inheriting lock's word.
const FUTEX_WAITERS: u32 = 0x8000_0000;
const FUTEX_OWNER_DIED: u32 = 0x4000_0000;
const FUTEX_TID_MASK: u32 = 0x3fff_ffff;

const FUTEX_BITSET_MATCH_ANY: u32 = u32::MAX;

/// Tells futexes apart. A shared one is the same at whatever address a process maps it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum FutexKey {
    Private(SpaceId, Addr),
    /// A word in shared memory, by its offset there.
    Shared(*const SharedPages, u64),
}

impl FutexKey {
    fn new(memory: &Memory, word: Ptr<u32>) -> Result<Self, Errno> {
        if !word.addr.0.is_multiple_of(4) {
            return Err(Errno::EINVAL);
        }
        Ok(match memory.mapping_at(word.addr).and_then(|(_, mapping)| mapping.source.as_ref()) {
            Some(source) if source.shared => {
                Self::Shared(Rc::as_ptr(&source.pages), word.addr - source.origin)
            }
            _ => Self::Private(memory.current(), word.addr),
        })
    }
}

#[derive(Clone, Copy)]
pub struct FutexWait {
    key: FutexKey,
    bits: u32,
}

struct Waiter {
    tid: Pid,
    bits: u32,
}

/// Each futex's waiters, in order of arrival.
#[derive(Default)]
pub struct Futexes(FxHashMap<FutexKey, VecDeque<Waiter>>);

impl Futexes {
    pub(super) fn enqueue(&mut self, tid: Pid, wait: FutexWait) {
        self.0.entry(wait.key).or_default().push_back(Waiter { tid, bits: wait.bits });
    }

    pub(super) fn dequeue(&mut self, tid: Pid, wait: FutexWait) {
        let Some(queue) = self.0.get_mut(&wait.key) else { return };
        if let Some(position) = queue.iter().position(|waiter| waiter.tid == tid) {
            queue.remove(position);
        }
        if queue.is_empty() {
            self.0.remove(&wait.key);
        }
    }

    /// The first `count` waiters that share one of `bits`.
    fn first(&self, key: FutexKey, bits: u32, count: usize) -> Vec<Pid> {
        let Some(queue) = self.0.get(&key) else { return Vec::new() };
        queue.iter().filter(|waiter| waiter.bits & bits != 0).map(|waiter| waiter.tid).take(count).collect()
    }
}

impl Kernel {
    fn wake_futex(&mut self, key: FutexKey, bits: u32, count: usize) -> usize {
        let waiters = self.futexes.first(key, bits, count);
        for &tid in &waiters {
            if let Some(call) = self.tasks.get_mut(&tid).and_then(|task| task.call.as_mut()) {
                call.woken = true;
            }
            self.wake(tid);
        }
        waiters.len()
    }

    /// For a thread that exits or execs: marks the robust locks that it held, and wakes whoever joins it.
    pub(super) fn release_futexes(&mut self, tid: Pid) {
        let task = &self.tasks[&tid];
        let clear_tid = task.clear_tid;
        let robust_list = task.robust_list;
        let keys = self.memory.within(self.processes[&task.process].space, |memory| {
            let mut words = abandon_robust_locks(memory, tid, robust_list.into());
            if !clear_tid.is_null() && memory.write(clear_tid.into(), 0_u32).is_ok() {
                words.push(clear_tid.into());
            }
            words.into_iter().filter_map(|word| FutexKey::new(memory, word).ok()).collect::<Vec<_>>()
        });
        for key in keys {
            self.wake_futex(key, FUTEX_BITSET_MATCH_ANY, 1);
        }
    }
}

guest_struct! {
    /// `robust_list_head`.
    struct RobustList {
        first: Addr,
        word_offset: u64,
        being_changed: Addr,
    }
}

/// Returns the words whose waiters must be woken.
fn abandon_robust_locks(memory: &mut Memory, tid: Pid, head: Ptr<RobustList>) -> Vec<Ptr<u32>> {
    let mut abandoned = Vec::new();
    let Ok(Some(list)) = memory.read_optional(head) else { return abandoned };
    for lock in robust_locks(memory, head.addr, list) {
        let word: Ptr<u32> = (lock + list.word_offset).into();
        if let Ok(value) = memory.read(word)
            && value & FUTEX_TID_MASK == tid.0 as u32
            && memory.write(word, value & FUTEX_WAITERS | FUTEX_OWNER_DIED).is_ok()
        {
            abandoned.push(word);
        }
    }
    abandoned
}

/// The entries of a thread's robust list, and the one that it was adding or removing.
fn robust_locks(memory: &mut Memory, head: Addr, list: RobustList) -> Vec<Addr> {
    // Linux stops here too, since a damaged list may never lead back to its head.
    const ROBUST_LIST_LIMIT: usize = 2048;
    // The lowest bit of a link marks a priority-inheriting lock.
    let untagged = |link: Addr| Addr(link.0 & !1);
    let mut locks = Vec::new();
    let mut lock = untagged(list.first);
    while lock != head && locks.len() < ROBUST_LIST_LIMIT {
        locks.push(lock);
        let Ok(next) = memory.read(lock.into()) else { break };
        lock = untagged(next);
    }
    if !untagged(list.being_changed).is_null() {
        locks.push(untagged(list.being_changed));
    }
    locks
}

pub fn set_robust_list(k: &mut Kernel, head: Addr, size: usize) -> Sys<()> {
    if size != size_of::<RobustList>() {
        return Err(Errno::EINVAL.into());
    }
    k.task_mut().robust_list = head;
    Ok(())
}

pub fn get_robust_list(k: &mut Kernel, tid: Pid, head: Ptr<Addr>, size: Ptr<usize>) -> Sys<()> {
    let list = k.task_or_self(tid)?.robust_list;
    k.memory.write(head, list)?;
    Ok(k.memory.write(size, size_of::<RobustList>())?)
}

/// `timeout` is a second count for the operations that take no time.
pub fn futex(
    k: &mut Kernel,
    word: Ptr<u32>,
    operation: u32,
    value: u32,
    timeout: Ptr<Timespec>,
    word2: Ptr<u32>,
    value3: u32,
) -> Sys<usize> {
    let key = FutexKey::new(&k.memory, word)?;
    let is_date = operation & FUTEX_CLOCK_REALTIME != 0;
    // Linux wakes one waiter even when it is asked for none.
    let count = (value as i32).max(1) as usize;
    let count2 = timeout.addr.0 as u32 as usize;
    match operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME) {
        FUTEX_WAIT => {
            let timeout = k.memory.read_optional(timeout)?.map(Timespec::to_nanos).transpose()?;
            let deadline = k.deadline_after(timeout);
            wait(k, word, FutexWait { key, bits: FUTEX_BITSET_MATCH_ANY }, value, deadline)
        }
        FUTEX_WAKE => Ok(k.wake_futex(key, FUTEX_BITSET_MATCH_ANY, count)),
        FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET if value3 == 0 => Err(Errno::EINVAL.into()),
        FUTEX_WAIT_BITSET => {
            let deadline = read_deadline(k, timeout, is_date)?;
            wait(k, word, FutexWait { key, bits: value3 }, value, deadline)
        }
        FUTEX_WAKE_BITSET => Ok(k.wake_futex(key, value3, count)),
        FUTEX_CMP_REQUEUE if k.memory.read(word)? != value3 => Err(Errno::EAGAIN.into()),
        FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => requeue(k, key, value as usize, word2, count2),
        FUTEX_WAKE_OP => wake_and_change(k, key, count, word2, count2.max(1), value3),
        command @ (FUTEX_LOCK_PI | FUTEX_LOCK_PI2) => {
            let deadline = read_deadline(k, timeout, is_date || command == FUTEX_LOCK_PI)?;
            lock(k, word, key, deadline, true)
        }
        FUTEX_TRYLOCK_PI => lock(k, word, key, None, false),
        FUTEX_UNLOCK_PI => unlock(k, word, key),
        FUTEX_WAIT_REQUEUE_PI => Err(k.unsupported("futex FUTEX_WAIT_REQUEUE_PI", Errno::ENOSYS).into()),
        FUTEX_CMP_REQUEUE_PI => Err(k.unsupported("futex FUTEX_CMP_REQUEUE_PI", Errno::ENOSYS).into()),
        // Linux has no others.
        _ => Err(Errno::ENOSYS.into()),
    }
}

/// Reads an absolute timeout, which is a date or else a time since boot.
fn read_deadline(k: &mut Kernel, timeout: Ptr<Timespec>, is_date: bool) -> Result<Option<Nanos>, Errno> {
    let Some(time) = k.memory.read_optional(timeout)? else { return Ok(None) };
    let time = time.to_nanos()?;
    Ok(Some(if is_date { k.clock.instant_of(time) } else { time }))
}

fn wait(
    k: &mut Kernel,
    word: Ptr<u32>,
    futex: FutexWait,
    expected: u32,
    deadline: Option<Nanos>,
) -> Sys<usize> {
    let is_retry = k.call().progress == Progress::Begun;
    k.call().progress = Progress::Begun;
    if k.call().woken {
        return Ok(0);
    }
    // A wait that its timeout or a signal has ended says so, even if the word has changed meanwhile.
    let has_ended = is_retry && (k.has_passed(deadline) || k.has_signal());
    if !has_ended && k.memory.read(word)? != expected {
        return Err(Errno::EAGAIN.into());
    }
    let restart = if deadline.is_none() { Restart::IfAsked } else { Restart::Never };
    park(k, futex, deadline, restart)
}

fn park(k: &Kernel, futex: FutexWait, deadline: Option<Nanos>, restart: Restart) -> Sys<usize> {
    if k.has_passed(deadline) {
        return Err(Errno::ETIMEDOUT.into());
    }
    Err(Wait { futex: Some(futex), deadline, restart, ..Wait::default() }.into())
}

fn requeue(k: &mut Kernel, from: FutexKey, to_wake: usize, to: Ptr<u32>, to_move: usize) -> Sys<usize> {
    let to = FutexKey::new(&k.memory, to)?;
    let woken = k.wake_futex(from, FUTEX_BITSET_MATCH_ANY, to_wake);
    let moved = k.futexes.first(from, FUTEX_BITSET_MATCH_ANY, to_move);
    for &tid in &moved {
        if let Some(futex) = k.tasks.get_mut(&tid).and_then(|task| task.wait.as_mut()?.futex.as_mut()) {
            k.futexes.dequeue(tid, *futex);
            futex.key = to;
            k.futexes.enqueue(tid, *futex);
        }
    }
    Ok(woken + moved.len())
}

/// `FUTEX_WAKE_OP` wakes waiters on `key`, changes `word`, and wakes waiters there if it passed a test.
fn wake_and_change(
    k: &mut Kernel,
    key: FutexKey,
    count: usize,
    word: Ptr<u32>,
    count2: usize,
    encoded: u32,
) -> Sys<usize> {
    let key2 = FutexKey::new(&k.memory, word)?;
    let old = k.memory.read(word)? as i32;
    let operation = WakeOperation(encoded);
    let new = operation.change(old)?;
    let passes = operation.test(old)?;
    k.memory.write(word, new as u32)?;
    let mut woken = k.wake_futex(key, FUTEX_BITSET_MATCH_ANY, count);
    if passes {
        woken += k.wake_futex(key2, FUTEX_BITSET_MATCH_ANY, count2);
    }
    Ok(woken)
}

/// From the top, this holds 4 bits for a change, 4 for a test, and a signed 12-bit operand for each.
#[derive(Clone, Copy)]
struct WakeOperation(u32);

impl WakeOperation {
    fn change(self, old: i32) -> Result<i32, Errno> {
        const FUTEX_OP_SET: u32 = 0;
        const FUTEX_OP_ADD: u32 = 1;
        const FUTEX_OP_OR: u32 = 2;
        const FUTEX_OP_ANDN: u32 = 3;
        const FUTEX_OP_XOR: u32 = 4;
        const FUTEX_OP_OPARG_SHIFT: u32 = 8;
        let change = self.0 >> 28;
        let mut operand = (self.0 << 8) as i32 >> 20;
        if change & FUTEX_OP_OPARG_SHIFT != 0 {
            operand = 1 << (operand & 31);
        }
        match change & !FUTEX_OP_OPARG_SHIFT {
            FUTEX_OP_SET => Ok(operand),
            FUTEX_OP_ADD => Ok(old.wrapping_add(operand)),
            FUTEX_OP_OR => Ok(old | operand),
            FUTEX_OP_ANDN => Ok(old & !operand),
            FUTEX_OP_XOR => Ok(old ^ operand),
            _ => Err(Errno::ENOSYS),
        }
    }

    fn test(self, old: i32) -> Result<bool, Errno> {
        const FUTEX_OP_CMP_EQ: u32 = 0;
        const FUTEX_OP_CMP_NE: u32 = 1;
        const FUTEX_OP_CMP_LT: u32 = 2;
        const FUTEX_OP_CMP_LE: u32 = 3;
        const FUTEX_OP_CMP_GT: u32 = 4;
        const FUTEX_OP_CMP_GE: u32 = 5;
        let operand = (self.0 << 20) as i32 >> 20;
        match self.0 >> 24 & 0xf {
            FUTEX_OP_CMP_EQ => Ok(old == operand),
            FUTEX_OP_CMP_NE => Ok(old != operand),
            FUTEX_OP_CMP_LT => Ok(old < operand),
            FUTEX_OP_CMP_LE => Ok(old <= operand),
            FUTEX_OP_CMP_GT => Ok(old > operand),
            FUTEX_OP_CMP_GE => Ok(old >= operand),
            _ => Err(Errno::ENOSYS),
        }
    }
}

/// Takes a priority-inheriting lock. There are no priorities, so it is only a lock that knows its owner.
fn lock(
    k: &mut Kernel,
    word: Ptr<u32>,
    key: FutexKey,
    deadline: Option<Nanos>,
    may_wait: bool,
) -> Sys<usize> {
    let value = k.memory.read(word)?;
    let owner = Pid((value & FUTEX_TID_MASK) as i32);
    if owner == k.current {
        return if k.call().woken { Ok(0) } else { Err(Errno::EDEADLK.into()) };
    }
    if owner == Pid(0) {
        let waiters = if k.futexes.0.contains_key(&key) { FUTEX_WAITERS } else { 0 };
        k.memory.write(word, value & FUTEX_OWNER_DIED | waiters | k.current.0 as u32)?;
        return Ok(0);
    }
    if !k.tasks.contains_key(&owner) {
        return Err(Errno::ESRCH.into());
    }
    if !may_wait {
        return Err(Errno::EAGAIN.into());
    }
    k.memory.write(word, value | FUTEX_WAITERS)?;
    park(k, FutexWait { key, bits: FUTEX_BITSET_MATCH_ANY }, deadline, Restart::Always)
}

fn unlock(k: &mut Kernel, word: Ptr<u32>, key: FutexKey) -> Sys<usize> {
    if k.memory.read(word)? & FUTEX_TID_MASK != k.current.0 as u32 {
        return Err(Errno::EPERM.into());
    }
    let heir = k.futexes.first(key, FUTEX_BITSET_MATCH_ANY, 1).pop();
    k.memory.write(word, heir.map_or(0, |heir| FUTEX_WAITERS | heir.0 as u32))?;
    k.wake_futex(key, FUTEX_BITSET_MATCH_ANY, 1);
    Ok(0)
}
