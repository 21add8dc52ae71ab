//! Futexes, per futex(2). One task runs at a time, so checking a word and parking is atomic.
//!
//! `outside_futex` adds what it takes to share one with host processes.

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::outside_futex::OutsideWord;
use super::{FIRST_PID, Progress, Restart, Wait};
use crate::abi::{Addr, Errno, Nanos, Pid, Ptr, Timespec, guest_struct};
use crate::memory::{Memory, SharedPages, SpaceId};
use crate::{Event, Kernel, Sys};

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

/// A futex that a call names.
struct Futex {
    word: Ptr<u32>,
    key: FutexKey,
    outside: Option<OutsideWord>,
}

impl Futex {
    /// A call that says that its futex is private does not concern other processes, wherever the word lies.
    fn new(memory: &mut Memory, word: Ptr<u32>, is_private: bool) -> Result<Self, Errno> {
        let key = FutexKey::new(memory, word)?;
        let outside = if is_private { None } else { OutsideWord::at(memory, word) };
        Ok(Self { word, key, outside })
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
    /// Guests come first, so that the outside cannot change which of them are woken.
    fn wake_futex(&mut self, futex: &Futex, bits: u32, count: usize) -> usize {
        let waiters = self.futexes.first(futex.key, bits, count);
        for &tid in &waiters {
            if let Some(call) = self.tasks.get_mut(&tid).and_then(|task| task.call.as_mut()) {
                call.woken = true;
            }
            self.report_signalled(tid, futex);
            self.wake(tid);
        }
        waiters.len() + futex.outside.as_ref().map_or(0, |word| word.wake(self, bits, count - waiters.len()))
    }

    /// Reports that the current thread wakes `thread`, unless it only lets go of a lock or exits.
    fn report_signalled(&mut self, thread: Pid, futex: &Futex) {
        /// The mutexes of glibc and of Rust hold this while a thread waits for them, and 0 once they are free.
        const CONTENDED: u32 = 2;
        let Some(task) = self.tasks.get(&thread) else { return };
        let Some(call) = &task.call else { return };
        let [_, operation, expected, ..] = call.arguments.map(|argument| argument as u32);
        let command = operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME);
        let space = self.processes[&task.process].space;
        let is_local = space == self.memory.current();
        let is_cleared = is_local && self.memory.peek_in_page(futex.word.addr) == Some([0_u8; 4]);
        let is_released = is_cleared && [CONTENDED, self.current.0 as u32].contains(&expected);
        if matches!(command, FUTEX_WAIT | FUTEX_WAIT_BITSET) && !is_released {
            self.report(Event::ThreadWoken {
                space,
                thread,
                waker: is_local.then_some((self.current, futex.word.addr)),
            });
        }
    }

    /// For a thread that exits or execs: marks the robust locks that it held, and wakes whoever joins it.
    pub(super) fn release_futexes(&mut self, tid: Pid) {
        let task = &self.tasks[&tid];
        let clear_tid = task.clear_tid;
        let robust_list = task.robust_list;
        self.scheduler.activity += 1;
        let futexes = self.memory.within(self.processes[&task.process].space, |memory| {
            let mut words = abandon_robust_locks(memory, tid, robust_list.into());
            if !clear_tid.is_null() && memory.write(clear_tid.into(), 0_u32).is_ok() {
                words.push(clear_tid.into());
            }
            words.into_iter().filter_map(|word| Futex::new(memory, word, false).ok()).collect::<Vec<_>>()
        });
        for futex in futexes {
            self.wake_futex(&futex, FUTEX_BITSET_MATCH_ANY, 1);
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
            && memory.update_word(word, |value| value & FUTEX_WAITERS | FUTEX_OWNER_DIED).is_ok()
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
    let is_private = operation & FUTEX_PRIVATE_FLAG != 0;
    let futex = Futex::new(&mut k.memory, word, is_private)?;
    let is_date = operation & FUTEX_CLOCK_REALTIME != 0;
    // Linux wakes one waiter even when it is asked for none.
    let count = (value as i32).max(1) as usize;
    let count2 = timeout.addr.0 as u32 as usize;
    match operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME) {
        FUTEX_WAIT => {
            let timeout = k.memory.read_optional(timeout)?.map(Timespec::to_nanos).transpose()?;
            let deadline = k.deadline_after(timeout);
            wait(k, futex, FUTEX_BITSET_MATCH_ANY, value, deadline)
        }
        FUTEX_WAKE => Ok(k.wake_futex(&futex, FUTEX_BITSET_MATCH_ANY, count)),
        FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET if value3 == 0 => Err(Errno::EINVAL.into()),
        FUTEX_WAIT_BITSET => {
            let deadline = read_deadline(k, timeout, is_date)?;
            wait(k, futex, value3, value, deadline)
        }
        FUTEX_WAKE_BITSET => Ok(k.wake_futex(&futex, value3, count)),
        FUTEX_CMP_REQUEUE if k.memory.read(word)? != value3 => Err(Errno::EAGAIN.into()),
        FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => {
            let target = Futex::new(&mut k.memory, word2, is_private)?;
            Ok(requeue(k, &futex, value as usize, &target, count2))
        }
        FUTEX_WAKE_OP => {
            let changed = Futex::new(&mut k.memory, word2, is_private)?;
            wake_and_change(k, &futex, count, &changed, count2.max(1), value3)
        }
        command @ (FUTEX_LOCK_PI | FUTEX_LOCK_PI2) => {
            let deadline = read_deadline(k, timeout, is_date || command == FUTEX_LOCK_PI)?;
            lock(k, &futex, deadline, true)
        }
        FUTEX_TRYLOCK_PI => lock(k, &futex, None, false),
        FUTEX_UNLOCK_PI => unlock(k, &futex),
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

fn wait(k: &mut Kernel, futex: Futex, bits: u32, expected: u32, deadline: Option<Nanos>) -> Sys<usize> {
    let is_retry = k.call().progress == Progress::Begun;
    k.call().progress = Progress::Begun;
    if k.call().woken {
        return Ok(0);
    }
    // A wait that its timeout or a signal has ended says so, even if the word has changed meanwhile.
    let has_ended = is_retry && (k.has_passed(deadline) || k.has_signal());
    if !has_ended && k.memory.read(futex.word)? != expected {
        return Err(Errno::EAGAIN.into());
    }
    let restart = if deadline.is_none() { Restart::IfAsked } else { Restart::Never };
    let watch = futex.outside.map(|word| word.wait_for_change(k, expected)).unwrap_or_default();
    park(k, Wait { futex: Some(FutexWait { key: futex.key, bits }), deadline, restart, ..watch })
}

fn park(k: &Kernel, wait: Wait) -> Sys<usize> {
    if k.has_passed(wait.deadline) { Err(Errno::ETIMEDOUT.into()) } else { Err(wait.into()) }
}

fn requeue(k: &mut Kernel, from: &Futex, to_wake: usize, to: &Futex, to_move: usize) -> usize {
    // A waiter cannot move between the host's queues and ours, and a futex's user must allow for an early wake.
    if from.outside.is_some() || to.outside.is_some() {
        return k.wake_futex(from, FUTEX_BITSET_MATCH_ANY, to_wake + to_move);
    }
    let woken = k.wake_futex(from, FUTEX_BITSET_MATCH_ANY, to_wake);
    let moved = k.futexes.first(from.key, FUTEX_BITSET_MATCH_ANY, to_move);
    for &tid in &moved {
        if let Some(futex) = k.tasks.get_mut(&tid).and_then(|task| task.wait.as_mut()?.futex.as_mut()) {
            k.futexes.dequeue(tid, *futex);
            futex.key = to.key;
            k.futexes.enqueue(tid, *futex);
        }
    }
    woken + moved.len()
}

/// `FUTEX_WAKE_OP` wakes waiters on `futex`, changes another, and wakes waiters there if it passed a test.
fn wake_and_change(
    k: &mut Kernel,
    futex: &Futex,
    count: usize,
    changed: &Futex,
    count2: usize,
    encoded: u32,
) -> Sys<usize> {
    let operation = WakeOperation(encoded);
    // An unknown change or test fails whatever the word holds, and must leave it alone.
    let sample = k.memory.read(changed.word)? as i32;
    operation.change(sample)?;
    operation.test(sample)?;
    let old = k
        .memory
        .update_word(changed.word, |old| operation.change(old as i32).map_or(old, |new| new as u32))?;
    let mut woken = k.wake_futex(futex, FUTEX_BITSET_MATCH_ANY, count);
    if operation.test(old as i32)? {
        woken += k.wake_futex(changed, FUTEX_BITSET_MATCH_ANY, count2);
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
fn lock(k: &mut Kernel, futex: &Futex, deadline: Option<Nanos>, may_wait: bool) -> Sys<usize> {
    if futex.outside.is_some() {
        k.warn("a process outside cannot wait for a priority-inheriting lock that the program holds");
    }
    let waiters = if k.futexes.0.contains_key(&futex.key) { FUTEX_WAITERS } else { 0 };
    let mine = waiters | k.current.0 as u32;
    let take_if_free =
        |value| if value & FUTEX_TID_MASK == 0 { value & FUTEX_OWNER_DIED | mine } else { value };
    let owner = Pid((k.memory.update_word(futex.word, take_if_free)? & FUTEX_TID_MASK) as i32);
    if owner == Pid(0) {
        return Ok(0);
    }
    if owner == k.current {
        return if k.call().woken { Ok(0) } else { Err(Errno::EDEADLK.into()) };
    }
    let is_held_outside = futex.outside.is_some() && owner < FIRST_PID;
    if is_held_outside {
        let name = k.memory.name_of_file_at(futex.word.addr);
        k.note_talk(format_args!("a process outside held a lock in {name}"));
    } else if !k.tasks.contains_key(&owner) {
        return Err(Errno::ESRCH.into());
    }
    if !may_wait {
        return Err(Errno::EAGAIN.into());
    }
    if is_held_outside {
        if k.has_passed(deadline) {
            return Err(Errno::ETIMEDOUT.into());
        }
        // The host would hand the lock only to a waiter of its own.
        return Err(Wait { restart: Restart::Always, ..Wait::to_retry_outside(k) }.into());
    }
    k.memory.update_word(futex.word, |value| value | FUTEX_WAITERS)?;
    let futex = Some(FutexWait { key: futex.key, bits: FUTEX_BITSET_MATCH_ANY });
    park(k, Wait { futex, deadline, restart: Restart::Always, ..Wait::default() })
}

fn unlock(k: &mut Kernel, futex: &Futex) -> Sys<usize> {
    if k.memory.read(futex.word)? & FUTEX_TID_MASK != k.current.0 as u32 {
        return Err(Errno::EPERM.into());
    }
    let heir = k.futexes.first(futex.key, FUTEX_BITSET_MATCH_ANY, 1).pop();
    k.memory.write(futex.word, heir.map_or(0, |heir| FUTEX_WAITERS | heir.0 as u32))?;
    k.wake_futex(futex, FUTEX_BITSET_MATCH_ANY, 1);
    Ok(0)
}
