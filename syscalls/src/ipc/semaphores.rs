//! Semaphore sets, and the handlers of `semget`, `semop` and `semctl`.

use std::collections::BTreeMap;

use zerocopy::IntoBytes;

use super::IPC_NOWAIT;
use super::registry::{
    IPC_INFO, IPC_RMID, IPC_SET, IPC_STAT, IpcCaller, IpcPermissions, MOST_OBJECTS, Right,
};
use super::waiters::{IpcWaiter, WaitingLine};
use crate::abi::{Addr, Errno, Pid, Ptr, Timespec, guest_struct};
use crate::time::SECOND;
use crate::{Kernel, Sys};

/// Linux's limits on the semaphores in a set, the operations in a call and a semaphore's value.
const SEMMSL: usize = 32000;
const SEMOPM: u32 = 500;
const SEMVMX: i32 = 32767;
const SEM_UNDO: u32 = 0x1000;

const GETPID: i32 = 11;
const GETVAL: i32 = 12;
const GETALL: i32 = 13;
const GETNCNT: i32 = 14;
const GETZCNT: i32 = 15;
const SETVAL: i32 = 16;
const SETALL: i32 = 17;
const SEM_STAT: i32 = 18;
const SEM_INFO: i32 = 19;
const SEM_STAT_ANY: i32 = 20;

guest_struct! {
    /// `sembuf`.
    pub struct SemaphoreOperation {
        index: u16,
        /// Zero asks to wait until the value is zero.
        change: i16,
        flags: u16,
    }

    /// `semid_ds`.
    struct SetDescription {
        permissions: IpcPermissions,
        operated: u64,
        padding: u64,
        changed: u64,
        more_padding: u64,
        count: u64,
        unused: [u64; 2],
    }

    /// `seminfo`, with its own names.
    struct SemaphoreLimits {
        semmap: u32,
        semmni: u32,
        semmns: u32,
        semmnu: u32,
        semmsl: u32,
        semopm: u32,
        semume: u32,
        semusz: u32,
        semvmx: u32,
        semaem: u32,
    }
}

impl SemaphoreOperation {
    fn has(self, flag: u32) -> bool {
        u32::from(self.flags) & flag != 0
    }
}

/// The operations of one call, which happen all together or not at all.
struct Transaction {
    process: Pid,
    operations: Vec<SemaphoreOperation>,
}

/// What a transaction would do if it ran now.
enum Prospect {
    /// The new state of each semaphore that it names.
    Completes(BTreeMap<u16, NewState>),
    WaitsAt(SemaphoreOperation),
    Fails(Errno),
}

struct NewState {
    value: i32,
    adjustment: i16,
}

pub struct SemaphoreSet {
    values: Vec<u16>,
    /// The pid of the process that last operated on each semaphore.
    last_users: Vec<i32>,
    /// What `SEM_UNDO` adds to a semaphore when a process ends.
    adjustments: BTreeMap<(Pid, u16), i16>,
    /// The date of the last `semop`.
    operated: u64,
    waiters: WaitingLine<Transaction, ()>,
}

impl SemaphoreSet {
    fn new(count: usize) -> Self {
        Self {
            values: vec![0; count],
            last_users: vec![0; count],
            adjustments: BTreeMap::new(),
            operated: 0,
            waiters: WaitingLine::new(),
        }
    }

    fn prospect(&self, transaction: &Transaction) -> Prospect {
        let mut states = BTreeMap::new();
        for &operation in &transaction.operations {
            let state = states.entry(operation.index).or_insert_with(|| NewState {
                value: self.values[usize::from(operation.index)].into(),
                adjustment: self
                    .adjustments
                    .get(&(transaction.process, operation.index))
                    .copied()
                    .unwrap_or(0),
            });
            state.value += i32::from(operation.change);
            let must_wait = if operation.change == 0 { state.value != 0 } else { state.value < 0 };
            if must_wait && operation.has(IPC_NOWAIT) {
                return Prospect::Fails(Errno::EAGAIN);
            }
            if must_wait {
                return Prospect::WaitsAt(operation);
            }
            if state.value > SEMVMX {
                return Prospect::Fails(Errno::ERANGE);
            }
            if operation.has(SEM_UNDO) {
                match state.adjustment.checked_sub(operation.change) {
                    Some(adjustment) => state.adjustment = adjustment,
                    None => return Prospect::Fails(Errno::ERANGE),
                }
            }
        }
        Prospect::Completes(states)
    }

    /// Carries out a transaction, unless it must wait.
    fn attempt(&mut self, transaction: &Transaction, date: u64) -> Option<Result<(), Errno>> {
        let states = match self.prospect(transaction) {
            Prospect::Completes(states) => states,
            Prospect::WaitsAt(_) => return None,
            Prospect::Fails(errno) => return Some(Err(errno)),
        };
        for (index, state) in states {
            self.store(index, state.value as u16, transaction.process);
            if state.adjustment == 0 {
                self.adjustments.remove(&(transaction.process, index));
            } else {
                self.adjustments.insert((transaction.process, index), state.adjustment);
            }
        }
        self.operated = date;
        Some(Ok(()))
    }

    fn store(&mut self, index: u16, value: u16, process: Pid) {
        self.values[usize::from(index)] = value;
        self.last_users[usize::from(index)] = process.0;
    }

    /// Carries out every waiting transaction that can now go ahead. Each may make room for an earlier one.
    fn serve_waiters(&mut self, date: u64) {
        let mut waiters = self.waiters.unanswered();
        // Those that only wait for zero go first, so that none misses it.
        waiters.sort_by_key(|waiter| alters(&waiter.request.operations));
        let mut position = 0;
        while let Some(waiter) = waiters.get(position) {
            match self.attempt(&waiter.request, date) {
                Some(reply) => {
                    waiters.remove(position).answer(reply);
                    position = 0;
                }
                None => position += 1,
            }
        }
    }

    /// How many calls wait for one semaphore to be zero, or else to grow.
    fn count_waiters(&self, index: u16, for_zero: bool) -> u32 {
        let mut count = 0;
        for waiter in self.waiters.unanswered() {
            if let Prospect::WaitsAt(operation) = self.prospect(&waiter.request) {
                count += u32::from(operation.index == index && (operation.change == 0) == for_zero);
            }
        }
        count
    }

    fn checked_index(&self, index: i32) -> Result<u16, Errno> {
        if (0..self.values.len() as i32).contains(&index) { Ok(index as u16) } else { Err(Errno::EINVAL) }
    }

    fn undo(&mut self, process: Pid, date: u64) {
        let own = (process, 0)..=(process, u16::MAX);
        let adjustments: Vec<_> = self.adjustments.extract_if(own, |_, _| true).collect();
        for &((_, index), adjustment) in &adjustments {
            // An ending process cannot wait, so the value stops at its limits.
            let value = i32::from(self.values[usize::from(index)]) + i32::from(adjustment);
            self.store(index, value.clamp(0, SEMVMX) as u16, process);
        }
        if !adjustments.is_empty() {
            self.operated = date;
            self.serve_waiters(date);
        }
    }
}

fn alters(operations: &[SemaphoreOperation]) -> bool {
    operations.iter().any(|operation| operation.change != 0)
}

impl Kernel {
    /// Reverses an ended process's operations with `SEM_UNDO`. They survive `execve`, and a child has none.
    pub(crate) fn undo_semaphores(&mut self, process: Pid) {
        let date = self.clock.date() / SECOND;
        for set in self.ipc.semaphore_sets.by_id.values_mut() {
            set.object.undo(process, date);
        }
    }
}

pub fn semget(k: &mut Kernel, key: i32, count: u32, flags: u32) -> Sys<u32> {
    let count = count as usize;
    if count > SEMMSL {
        return Err(Errno::EINVAL.into());
    }
    let caller = IpcCaller::of(k);
    let suits = |set: &SemaphoreSet| count <= set.values.len();
    let create = || if count == 0 { Err(Errno::EINVAL) } else { Ok(SemaphoreSet::new(count)) };
    Ok(k.ipc.semaphore_sets.find_or_create(&caller, key, flags, suits, create)?)
}

pub fn semop(k: &mut Kernel, id: i32, operations: Ptr<SemaphoreOperation>, count: u32) -> Sys<()> {
    semtimedop(k, id, operations, count, Addr::NULL.into())
}

pub fn semtimedop(
    k: &mut Kernel,
    id: i32,
    operations: Ptr<SemaphoreOperation>,
    count: u32,
    timeout: Ptr<Timespec>,
) -> Sys<()> {
    if let Some(waiter) = IpcWaiter::<Transaction, ()>::of_call(k) {
        let deadline = k.call().deadline;
        return waiter.reply_or_wait(k, deadline);
    }
    let timeout = k.memory.read_optional(timeout)?;
    if count > SEMOPM {
        return Err(Errno::E2BIG.into());
    }
    if count == 0 {
        return Err(Errno::EINVAL.into());
    }
    let operations = k.memory.read_array(operations, count as usize)?;
    let deadline = k.deadline_after(timeout.map(Timespec::to_nanos).transpose()?);

    let caller = IpcCaller::of(k);
    let entry = k.ipc.semaphore_sets.get(&caller, id, Right::Nothing)?;
    let set = &mut entry.object;
    if operations.iter().any(|operation| usize::from(operation.index) >= set.values.len()) {
        return Err(Errno::EFBIG.into());
    }
    entry.permissions.check(&caller, if alters(&operations) { Right::Write } else { Right::Read })?;
    let transaction = Transaction { process: caller.pid, operations };
    match set.attempt(&transaction, caller.date) {
        Some(result) => {
            set.serve_waiters(caller.date);
            Ok(result?)
        }
        None => set.waiters.join(transaction).reply_or_wait(k, deadline),
    }
}

pub fn semctl(k: &mut Kernel, id: i32, index: i32, command: i32, argument: Addr) -> Sys<u32> {
    if id < 0 {
        return Err(Errno::EINVAL.into());
    }
    let caller = IpcCaller::of(k);
    match command {
        IPC_INFO | SEM_INFO => return Ok(report_limits(k, command, argument.into())?),
        GETPID | GETVAL | GETNCNT | GETZCNT => return Ok(query(k, &caller, id, index, command)?),
        SEM_STAT | SEM_STAT_ANY => {
            let right = if command == SEM_STAT { Right::Read } else { Right::Nothing };
            describe(k, &caller, id, right, argument.into())?;
            return Ok(id as u32);
        }
        IPC_STAT => describe(k, &caller, id, Right::Read, argument.into())?,
        IPC_RMID => k.ipc.semaphore_sets.remove(&caller, id)?.waiters.dismiss(),
        IPC_SET => {
            let new: SetDescription = k.memory.read(argument.into())?;
            k.ipc
                .semaphore_sets
                .get(&caller, id, Right::Control)?
                .set_permissions(&caller, new.permissions)?;
        }
        GETALL => {
            let set = &k.ipc.semaphore_sets.get(&caller, id, Right::Read)?.object;
            k.memory.write_bytes(argument, set.values.as_bytes())?;
        }
        SETVAL => {
            let value = u16::try_from(argument.0 as i32).or(Err(Errno::ERANGE))?;
            let first = k.ipc.semaphore_sets.get(&caller, id, Right::Nothing)?.object.checked_index(index)?;
            set_values(k, &caller, id, first, &[value])?;
        }
        SETALL => {
            let count = k.ipc.semaphore_sets.get(&caller, id, Right::Write)?.object.values.len();
            let values = k.memory.read_array(argument.into(), count)?;
            set_values(k, &caller, id, 0, &values)?;
        }
        _ => return Err(Errno::EINVAL.into()),
    }
    Ok(0)
}

/// Answers one of the commands that ask about a single semaphore.
fn query(k: &mut Kernel, caller: &IpcCaller, id: i32, index: i32, command: i32) -> Result<u32, Errno> {
    let set = &k.ipc.semaphore_sets.get(caller, id, Right::Read)?.object;
    let index = set.checked_index(index)?;
    Ok(match command {
        GETPID => set.last_users[usize::from(index)] as u32,
        GETVAL => set.values[usize::from(index)].into(),
        _ => set.count_waiters(index, command == GETZCNT),
    })
}

/// Sets the semaphores from `first` on, and forgets what any process would have undone in them.
fn set_values(k: &mut Kernel, caller: &IpcCaller, id: i32, first: u16, values: &[u16]) -> Result<(), Errno> {
    if values.iter().any(|&value| i32::from(value) > SEMVMX) {
        return Err(Errno::ERANGE);
    }
    let entry = k.ipc.semaphore_sets.get(caller, id, Right::Write)?;
    entry.changed = caller.date;
    let set = &mut entry.object;
    let indices = first..first + values.len() as u16;
    set.adjustments.retain(|(_, index), _| !indices.contains(index));
    for (index, &value) in indices.zip(values) {
        set.store(index, value, caller.pid);
    }
    set.serve_waiters(caller.date);
    Ok(())
}

fn describe(
    k: &mut Kernel,
    caller: &IpcCaller,
    id: i32,
    right: Right,
    out: Ptr<SetDescription>,
) -> Result<(), Errno> {
    let entry = k.ipc.semaphore_sets.get(caller, id, right)?;
    let description = SetDescription {
        permissions: entry.permissions,
        operated: entry.object.operated,
        changed: entry.changed,
        count: entry.object.values.len() as u64,
        ..SetDescription::default()
    };
    k.memory.write(out, description)
}

fn report_limits(k: &mut Kernel, command: i32, out: Ptr<SemaphoreLimits>) -> Result<u32, Errno> {
    const SEMMNS: u32 = (MOST_OBJECTS * SEMMSL) as u32;
    const SEMUSZ: u32 = 20;
    let mut limits = SemaphoreLimits {
        semmap: SEMMNS,
        semmni: MOST_OBJECTS as u32,
        semmns: SEMMNS,
        semmnu: SEMMNS,
        semmsl: SEMMSL as u32,
        semopm: SEMOPM,
        semume: SEMOPM,
        semusz: SEMUSZ,
        semvmx: SEMVMX as u32,
        semaem: SEMVMX as u32,
    };
    let sets = &k.ipc.semaphore_sets;
    if command == SEM_INFO {
        // This command reports what is in use, in two of the same fields.
        limits.semusz = sets.by_id.len() as u32;
        limits.semaem = sets.objects().map(|set| set.values.len() as u32).sum();
    }
    k.memory.write(out, limits)?;
    Ok(sets.highest_id())
}
