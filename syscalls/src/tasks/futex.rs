//! Futexes, per futex(2). One task runs at a time, so checking a word and parking is atomic.

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Progress, Restart, Wait};
use crate::abi::{Addr, Errno, Nanos, Pid, Ptr, Timespec, guest_struct};
use crate::memory::{Memory, SharedPages, SpaceId};
use crate::{Kernel, Sys};

/// The parts of a robust or priority-inheriting lock's word.
const WAITERS: u32 = 0x8000_0000;
const OWNER_DIED: u32 = 0x4000_0000;
const OWNER: u32 = 0x3fff_ffff;
const ANY_BITS: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Private(SpaceId, Addr),
    /// A word in shared memory, by its offset there.
    Shared(*const SharedPages, u64),
}

impl Key {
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
    key: Key,
    bits: u32,
}

/// Waiters in order of arrival, with their bit sets.
#[derive(Default)]
pub struct Futexes(FxHashMap<Key, VecDeque<(Pid, u32)>>);

impl Futexes {
    pub(super) fn enqueue(&mut self, tid: Pid, wait: FutexWait) {
        self.0.entry(wait.key).or_default().push_back((tid, wait.bits));
    }

    pub(super) fn dequeue(&mut self, tid: Pid, wait: FutexWait) {
        let Some(queue) = self.0.get_mut(&wait.key) else { return };
        if let Some(position) = queue.iter().position(|waiter| waiter.0 == tid) {
            queue.remove(position);
        }
        if queue.is_empty() {
            self.0.remove(&wait.key);
        }
    }

    fn first(&self, key: Key, bits: u32, count: usize) -> Vec<Pid> {
        let waiters = self.0.get(&key).into_iter().flatten().filter(|waiter| waiter.1 & bits != 0);
        waiters.map(|waiter| waiter.0).take(count).collect()
    }
}

impl Kernel {
    fn wake_futex(&mut self, key: Key, bits: u32, count: usize) -> usize {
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
        let (clear_tid, robust_list) = (task.clear_tid, task.robust_list);
        let keys = self.memory.within(self.processes[&task.process].space, |memory| {
            let mut words = abandon_robust_locks(memory, tid, robust_list.into());
            if !clear_tid.is_null() && memory.write(clear_tid.into(), 0_u32).is_ok() {
                words.push(clear_tid.into());
            }
            words.into_iter().filter_map(|word| Key::new(memory, word).ok()).collect::<Vec<_>>()
        });
        for key in keys {
            self.wake_futex(key, ANY_BITS, 1);
        }
    }
}

guest_struct! {
    struct RobustList {
        first: Addr,
        word_offset: u64,
        being_changed: Addr,
    }
}

/// Returns the words whose waiters must be woken.
fn abandon_robust_locks(memory: &mut Memory, tid: Pid, head: Ptr<RobustList>) -> Vec<Ptr<u32>> {
    // Linux's bound, against circular lists.
    const LIMIT: usize = 2048;
    let Ok(Some(list)) = memory.read_optional(head) else { return Vec::new() };
    // The lowest bit of a link marks a priority-inheriting lock.
    let untagged = |link: Addr| Addr(link.0 & !1);
    let links = std::iter::successors(Some(untagged(list.first)), |&link| {
        memory.read(link.into()).ok().map(untagged)
    });
    let mut locks: Vec<Addr> = links.take_while(|&link| link != head.addr).take(LIMIT).collect();
    locks.extend(Some(untagged(list.being_changed)).filter(|link| !link.is_null()));
    let mut abandon = |word: Ptr<u32>| {
        let value = memory.read(word).ok().filter(|value| value & OWNER == tid.0 as u32)?;
        memory.write(word, value & WAITERS | OWNER_DIED).ok().map(|()| word)
    };
    locks.into_iter().filter_map(|lock| abandon((lock + list.word_offset).into())).collect()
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
    const PRIVATE: u32 = 128;
    const REALTIME: u32 = 256;
    let key = Key::new(&k.memory, word)?;
    // Linux wakes one waiter even when it is asked for none.
    let (count, count2) = ((value as i32).max(1) as usize, timeout.addr.0 as u32 as usize);
    let time = |k: &mut Kernel| k.memory.read_optional(timeout)?.map(Timespec::to_nanos).transpose();
    let instant = |k: &mut Kernel, is_date: bool| {
        time(k).map(|time| time.map(|time| if is_date { k.clock.instant_of(time) } else { time }))
    };
    match operation & !(PRIVATE | REALTIME) {
        0 => {
            let timeout = time(k)?;
            let deadline = k.deadline_after(timeout);
            wait(k, word, FutexWait { key, bits: ANY_BITS }, value, deadline)
        }
        1 => Ok(k.wake_futex(key, ANY_BITS, count)),
        4 if k.memory.read(word)? != value3 => Err(Errno::EAGAIN.into()),
        3 | 4 => requeue(k, key, value as usize, word2, count2),
        5 => wake_and_change(k, key, count, word2, count2.max(1), value3),
        command @ (6 | 13) => {
            let deadline = instant(k, command == 6 || operation & REALTIME != 0)?;
            lock(k, word, key, deadline, true)
        }
        7 => unlock(k, word, key),
        8 => lock(k, word, key, None, false),
        9 | 10 if value3 == 0 => Err(Errno::EINVAL.into()),
        9 => {
            let deadline = instant(k, operation & REALTIME != 0)?;
            wait(k, word, FutexWait { key, bits: value3 }, value, deadline)
        }
        10 => Ok(k.wake_futex(key, value3, count)),
        other => Err(k.unsupported(format!("futex operation {other}"), Errno::ENOSYS).into()),
    }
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
        Ok(0)
    } else if !(is_retry && (k.has_passed(deadline) || k.has_signal())) && k.memory.read(word)? != expected {
        Err(Errno::EAGAIN.into())
    } else {
        park(k, futex, deadline, if deadline.is_none() { Restart::IfAsked } else { Restart::Never })
    }
}

fn park(k: &Kernel, futex: FutexWait, deadline: Option<Nanos>, restart: Restart) -> Sys<usize> {
    if k.has_passed(deadline) {
        return Err(Errno::ETIMEDOUT.into());
    }
    Err(Wait { futex: Some(futex), deadline, restart, ..Wait::default() }.into())
}

fn requeue(k: &mut Kernel, from: Key, to_wake: usize, to: Ptr<u32>, to_move: usize) -> Sys<usize> {
    let to = Key::new(&k.memory, to)?;
    let woken = k.wake_futex(from, ANY_BITS, to_wake);
    let moved = k.futexes.first(from, ANY_BITS, to_move);
    for &tid in &moved {
        if let Some(futex) = k.tasks.get_mut(&tid).and_then(|task| task.wait.as_mut()?.futex.as_mut()) {
            k.futexes.dequeue(tid, *futex);
            futex.key = to;
            k.futexes.enqueue(tid, *futex);
        }
    }
    Ok(woken + moved.len())
}

/// `FUTEX_WAKE_OP`.
fn wake_and_change(
    k: &mut Kernel,
    key: Key,
    count: usize,
    word: Ptr<u32>,
    count2: usize,
    encoded: u32,
) -> Sys<usize> {
    let (key2, old) = (Key::new(&k.memory, word)?, k.memory.read(word)? as i32);
    let (mut operand, compared) = ((encoded << 8) as i32 >> 20, (encoded << 20) as i32 >> 20);
    if encoded >> 31 == 1 {
        operand = 1 << (operand & 31);
    }
    let results = [operand, old.wrapping_add(operand), old | operand, old & !operand, old ^ operand];
    let tests =
        [old == compared, old != compared, old < compared, old <= compared, old > compared, old >= compared];
    let new = *results.get(encoded as usize >> 28 & 7).ok_or(Errno::ENOSYS)?;
    let holds = *tests.get(encoded as usize >> 24 & 15).ok_or(Errno::ENOSYS)?;
    k.memory.write(word, new as u32)?;
    Ok(k.wake_futex(key, ANY_BITS, count) + k.wake_futex(key2, ANY_BITS, if holds { count2 } else { 0 }))
}

/// Takes a priority-inheriting lock. There are no priorities, so it is only a lock that knows its owner.
fn lock(k: &mut Kernel, word: Ptr<u32>, key: Key, deadline: Option<Nanos>, may_wait: bool) -> Sys<usize> {
    let value = k.memory.read(word)?;
    let owner = Pid((value & OWNER) as i32);
    if owner == k.current {
        return if k.call().woken { Ok(0) } else { Err(Errno::EDEADLK.into()) };
    }
    if owner == Pid(0) {
        let waiters = if k.futexes.0.contains_key(&key) { WAITERS } else { 0 };
        k.memory.write(word, value & OWNER_DIED | waiters | k.current.0 as u32)?;
        return Ok(0);
    }
    if !k.tasks.contains_key(&owner) {
        return Err(Errno::ESRCH.into());
    }
    if !may_wait {
        return Err(Errno::EAGAIN.into());
    }
    k.memory.write(word, value | WAITERS)?;
    park(k, FutexWait { key, bits: ANY_BITS }, deadline, Restart::Always)
}

fn unlock(k: &mut Kernel, word: Ptr<u32>, key: Key) -> Sys<usize> {
    if k.memory.read(word)? & OWNER != k.current.0 as u32 {
        return Err(Errno::EPERM.into());
    }
    let heir = k.futexes.first(key, ANY_BITS, 1).pop();
    k.memory.write(word, heir.map_or(0, |heir| WAITERS | heir.0 as u32))?;
    k.wake_futex(key, ANY_BITS, 1);
    Ok(0)
}
