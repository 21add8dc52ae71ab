//! Message queues, and the handlers of `msgget`, `msgsnd`, `msgrcv` and `msgctl`.

use std::collections::VecDeque;

use super::IPC_NOWAIT;
use super::registry::{
    IPC_INFO, IPC_RMID, IPC_SET, IPC_STAT, IpcCaller, IpcPermissions, MOST_OBJECTS, Right,
};
use super::waiters::{IpcWaiter, WaitingLine};
use crate::abi::{Addr, Errno, Pid, Ptr, guest_struct};
use crate::tasks::{Progress, Wait};
use crate::{Kernel, Sys};

/// Linux's default limits on the bytes in a message and in a queue.
const MSGMAX: usize = 8192;
const MSGMNB: u64 = 16384;

const MSG_NOERROR: u32 = 0o10000;
const MSG_EXCEPT: u32 = 0o20000;
const MSG_COPY: u32 = 0o40000;

const MSG_STAT: i32 = 11;
const MSG_INFO: i32 = 12;
const MSG_STAT_ANY: i32 = 13;

guest_struct! {
    /// `msqid_ds`.
    struct QueueDescription {
        permissions: IpcPermissions,
        sent: u64,
        received: u64,
        changed: u64,
        bytes: u64,
        messages: u64,
        capacity: u64,
        last_sender: i32,
        last_receiver: i32,
        unused: [u64; 2],
    }

    /// `msginfo`, with its own names.
    struct QueueLimits {
        msgpool: u32,
        msgmap: u32,
        msgmax: u32,
        msgmnb: u32,
        msgmni: u32,
        msgssz: u32,
        msgtql: u32,
        msgseg: u16,
        padding: u16,
    }
}

#[derive(Clone)]
struct TypedMessage {
    /// `mtype`, which is positive.
    kind: i64,
    text: Vec<u8>,
}

/// Which message a receiver asks for.
#[derive(Clone, Copy)]
enum Selection {
    First,
    OfKind(i64),
    NotOfKind(i64),
    /// The first of the lowest kind that is at most this.
    LowestUpTo(i64),
}

impl Selection {
    fn new(kind: i64, flags: u32) -> Self {
        match kind {
            0 => Self::First,
            ..0 => Self::LowestUpTo(kind.saturating_neg()),
            _ if flags & MSG_EXCEPT != 0 => Self::NotOfKind(kind),
            _ => Self::OfKind(kind),
        }
    }

    fn accepts(self, message: &TypedMessage) -> bool {
        match self {
            Self::First => true,
            Self::OfKind(kind) => message.kind == kind,
            Self::NotOfKind(kind) => message.kind != kind,
            Self::LowestUpTo(kind) => message.kind <= kind,
        }
    }
}

struct Receiver {
    process: Pid,
    selection: Selection,
    /// A longer message gives E2BIG, and stays for someone else.
    longest: usize,
}

/// Who last did something to a queue, and when.
#[derive(Clone, Copy, Default)]
struct LastUse {
    process: Pid,
    date: u64,
}

pub struct MessageQueue {
    messages: VecDeque<TypedMessage>,
    bytes: u64,
    /// `msg_qbytes`, which limits the number of messages as well.
    capacity: u64,
    last_send: LastUse,
    last_receive: LastUse,
    receivers: WaitingLine<Receiver, TypedMessage>,
}

impl MessageQueue {
    fn new() -> Self {
        Self {
            messages: VecDeque::new(),
            bytes: 0,
            capacity: MSGMNB,
            last_send: LastUse::default(),
            last_receive: LastUse::default(),
            receivers: WaitingLine::new(),
        }
    }

    fn has_room_for(&self, length: usize) -> bool {
        self.bytes + length as u64 <= self.capacity && (self.messages.len() as u64) < self.capacity
    }

    /// Hands a message to the first waiting receiver that takes it, or else queues it.
    fn send(&mut self, message: TypedMessage, caller: &IpcCaller) {
        self.last_send = LastUse { process: caller.pid, date: caller.date };
        for waiter in self.receivers.unanswered() {
            let receiver = &waiter.request;
            if !receiver.selection.accepts(&message) {
                continue;
            }
            if message.text.len() <= receiver.longest {
                self.last_receive = LastUse { process: receiver.process, date: caller.date };
                return waiter.answer(Ok(message));
            }
            waiter.answer(Err(Errno::E2BIG));
        }
        self.bytes += message.text.len() as u64;
        self.messages.push_back(message);
    }

    /// Takes the message that a receiver asks for, if there is one.
    fn take(&mut self, receiver: &Receiver, date: u64) -> Result<Option<TypedMessage>, Errno> {
        let mut acceptable =
            self.messages.iter().enumerate().filter(|(_, message)| receiver.selection.accepts(message));
        let chosen = match receiver.selection {
            Selection::LowestUpTo(_) => acceptable.min_by_key(|(_, message)| message.kind),
            _ => acceptable.next(),
        };
        let Some((position, message)) = chosen else { return Ok(None) };
        if message.text.len() > receiver.longest {
            return Err(Errno::E2BIG);
        }
        self.bytes -= message.text.len() as u64;
        self.last_receive = LastUse { process: receiver.process, date };
        Ok(self.messages.remove(position))
    }
}

/// Where the text of a `msgbuf` starts, after its type.
fn text_of(buffer: Ptr<i64>) -> Addr {
    buffer.at(1).addr
}

pub fn msgget(k: &mut Kernel, key: i32, flags: u32) -> Sys<u32> {
    let caller = IpcCaller::of(k);
    Ok(k.ipc.queues.find_or_create(&caller, key, flags, |_| true, || Ok(MessageQueue::new()))?)
}

pub fn msgsnd(k: &mut Kernel, id: i32, buffer: Ptr<i64>, length: usize, flags: u32) -> Sys<()> {
    if k.call().progress == Progress::Begun && !k.ipc.queues.by_id.contains_key(&id) {
        return Err(Errno::EIDRM.into());
    }
    let kind = k.memory.read(buffer)?;
    if length > MSGMAX || kind < 1 {
        return Err(Errno::EINVAL.into());
    }
    let text = k.memory.read_array(text_of(buffer).into(), length)?;
    let caller = IpcCaller::of(k);
    let queue = &mut k.ipc.queues.get(&caller, id, Right::Write)?.object;
    if queue.has_room_for(length) {
        queue.send(TypedMessage { kind, text }, &caller);
        return Ok(());
    }
    if flags & IPC_NOWAIT != 0 {
        return Err(Errno::EAGAIN.into());
    }
    k.call().progress = Progress::Begun;
    let wait = Wait::until(move |k, _| {
        k.ipc.queues.by_id.get(&id).is_none_or(|entry| entry.object.has_room_for(length))
    });
    Err(wait.into())
}

pub fn msgrcv(k: &mut Kernel, id: i32, buffer: Ptr<i64>, room: i64, kind: i64, flags: u32) -> Sys<usize> {
    let room = usize::try_from(room).or(Err(Errno::EINVAL))?;
    let message = if let Some(waiter) = IpcWaiter::<Receiver, TypedMessage>::of_call(k) {
        waiter.reply_or_wait(k, None)?
    } else if flags & MSG_COPY != 0 {
        copy_message(k, id, room, kind, flags)?
    } else {
        receive(k, id, room, kind, flags)?
    };
    let length = message.text.len().min(room);
    k.memory.write(buffer, message.kind)?;
    k.memory.write_bytes(text_of(buffer), &message.text[..length])?;
    Ok(length)
}

fn receive(k: &mut Kernel, id: i32, room: usize, kind: i64, flags: u32) -> Sys<TypedMessage> {
    let caller = IpcCaller::of(k);
    let receiver = Receiver {
        process: caller.pid,
        selection: Selection::new(kind, flags),
        longest: if flags & MSG_NOERROR != 0 { MSGMAX } else { room },
    };
    let queue = &mut k.ipc.queues.get(&caller, id, Right::Read)?.object;
    match queue.take(&receiver, caller.date)? {
        Some(message) => Ok(message),
        None if flags & IPC_NOWAIT != 0 => Err(Errno::ENOMSG.into()),
        None => queue.receivers.join(receiver).reply_or_wait(k, None),
    }
}

/// `MSG_COPY` reads the message at a position, and leaves it in the queue.
fn copy_message(
    k: &mut Kernel,
    id: i32,
    room: usize,
    position: i64,
    flags: u32,
) -> Result<TypedMessage, Errno> {
    if flags & MSG_EXCEPT != 0 || flags & IPC_NOWAIT == 0 {
        return Err(Errno::EINVAL);
    }
    let caller = IpcCaller::of(k);
    let queue = &k.ipc.queues.get(&caller, id, Right::Read)?.object;
    let message = queue.messages.get(position as usize).ok_or(Errno::ENOMSG)?;
    if message.text.len() > room {
        return Err(if flags & MSG_NOERROR == 0 { Errno::E2BIG } else { Errno::EINVAL });
    }
    Ok(message.clone())
}

pub fn msgctl(k: &mut Kernel, id: i32, command: i32, argument: Addr) -> Sys<u32> {
    if id < 0 {
        return Err(Errno::EINVAL.into());
    }
    let caller = IpcCaller::of(k);
    match command {
        IPC_INFO | MSG_INFO => return Ok(report_limits(k, command, argument.into())?),
        MSG_STAT | MSG_STAT_ANY => {
            let right = if command == MSG_STAT { Right::Read } else { Right::Nothing };
            describe(k, &caller, id, right, argument.into())?;
            return Ok(id as u32);
        }
        IPC_STAT => describe(k, &caller, id, Right::Read, argument.into())?,
        IPC_RMID => k.ipc.queues.remove(&caller, id)?.receivers.dismiss(),
        IPC_SET => {
            let new: QueueDescription = k.memory.read(argument.into())?;
            let entry = k.ipc.queues.get(&caller, id, Right::Control)?;
            if new.capacity > MSGMNB && !caller.is_root() {
                return Err(Errno::EPERM.into());
            }
            entry.set_permissions(&caller, new.permissions)?;
            entry.object.capacity = new.capacity;
        }
        _ => return Err(Errno::EINVAL.into()),
    }
    Ok(0)
}

fn describe(
    k: &mut Kernel,
    caller: &IpcCaller,
    id: i32,
    right: Right,
    out: Ptr<QueueDescription>,
) -> Result<(), Errno> {
    let entry = k.ipc.queues.get(caller, id, right)?;
    let queue = &entry.object;
    let description = QueueDescription {
        permissions: entry.permissions,
        sent: queue.last_send.date,
        received: queue.last_receive.date,
        changed: entry.changed,
        bytes: queue.bytes,
        messages: queue.messages.len() as u64,
        capacity: queue.capacity,
        last_sender: queue.last_send.process.0,
        last_receiver: queue.last_receive.process.0,
        unused: [0; 2],
    };
    k.memory.write(out, description)
}

fn report_limits(k: &mut Kernel, command: i32, out: Ptr<QueueLimits>) -> Result<u32, Errno> {
    const MSGSSZ: u32 = 16;
    let mut limits = QueueLimits {
        msgpool: MOST_OBJECTS as u32 * (MSGMNB as u32 / 1024),
        msgmap: MSGMNB as u32,
        msgmax: MSGMAX as u32,
        msgmnb: MSGMNB as u32,
        msgmni: MOST_OBJECTS as u32,
        msgssz: MSGSSZ,
        msgtql: MSGMNB as u32,
        msgseg: u16::MAX,
        padding: 0,
    };
    let queues = &k.ipc.queues;
    if command == MSG_INFO {
        // This command reports what is in use, in three of the same fields.
        limits.msgpool = queues.by_id.len() as u32;
        limits.msgmap = queues.objects().map(|queue| queue.messages.len()).sum::<usize>() as u32;
        limits.msgtql = queues.objects().map(|queue| queue.bytes).sum::<u64>() as u32;
    }
    k.memory.write(out, limits)?;
    Ok(queues.highest_id())
}
