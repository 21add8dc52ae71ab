//! The handlers of the syscalls that send and receive, with addresses and with ancillary data.

use std::rc::Rc;

use super::Socket;
use super::address::write_sized;
use super::control::{self, ControlData};
use super::inbox::Received;
use crate::abi::socket::{SocketAddress, SocketKind};
use crate::abi::{Access, Addr, Errno, Events, Fd, Nanos, Ptr, Signal, Timespec, guest_struct};
use crate::files::{Buffers, File, OpenFile};
use crate::tasks::{Progress, Wait};
use crate::{Halt, Kernel, Sys};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug)]
    pub struct MessageFlags: u32 {
        const OOB = 0x1;
        const PEEK = 0x2;
        const CTRUNC = 0x8;
        const TRUNC = 0x20;
        const DONTWAIT = 0x40;
        const WAITALL = 0x100;
        const ERRQUEUE = 0x2000;
        const NOSIGNAL = 0x4000;
        const WAITFORONE = 0x10000;
        const CMSG_CLOEXEC = 0x4000_0000;
    }
}

guest_struct! {
    /// `msghdr`.
    pub struct MessageHeader {
        name: Addr,
        name_length: u32,
        padding: u32,
        parts: Addr,
        part_count: u64,
        control: Addr,
        control_length: u64,
        flags: u64,
    }

    /// `mmsghdr`.
    pub struct CountedHeader {
        header: MessageHeader,
        length: u64,
    }
}

impl MessageHeader {
    fn buffers(&self, k: &mut Kernel, access: Access) -> Result<Buffers, Errno> {
        Buffers::vector(&mut k.memory, self.parts.into(), self.part_count as usize, access)
    }
}

fn send(
    k: &mut Kernel,
    fd: Fd,
    buffers: &Buffers,
    header: &MessageHeader,
    flags: MessageFlags,
) -> Sys<usize> {
    let (file, socket) = k.socket_of_call(fd)?;
    if flags.contains(MessageFlags::OOB) {
        return Err(k.unsupported("out-of-band data", Errno::EOPNOTSUPP).into());
    }
    let mut to = None;
    if socket.is_datagram() && !header.name.is_null() && header.name_length > 0 {
        to = socket.read_destination(&mut k.memory, header.name, header.name_length)?;
    }
    let mut files = Vec::new();
    if socket.is_unix() {
        files = control::read_passed_files(k, header.control, header.control_length)?;
    }
    let write = |k: &mut Kernel, bytes: &[u8], done: u64| {
        // The descriptors travel with the first byte.
        let files = if done == 0 { &files[..] } else { &[] };
        let result = socket.send(k, bytes, to.as_ref(), files);
        if result == Err(Errno::EPIPE) && !flags.contains(MessageFlags::NOSIGNAL) {
            k.raise(Signal::PIPE);
        }
        result
    };
    k.write_all(buffers, write, |k| wait_for_room(k, file, flags, to.is_some()))
}

fn wait_for_room(k: &mut Kernel, file: Rc<OpenFile>, flags: MessageFlags, has_address: bool) -> Option<Wait> {
    const RETRY_INTERVAL: Nanos = 100_000;
    if flags.contains(MessageFlags::DONTWAIT) {
        return None;
    }
    let wait = file.wait_for(k, Events::OUT)?;
    if has_address {
        // An unconnected socket always polls writable, so waiting for that would spin.
        return Some(Wait::for_time(k.clock.now() + RETRY_INTERVAL).restartable());
    }
    Some(wait)
}

pub fn sendto(
    k: &mut Kernel,
    fd: Fd,
    base: Addr,
    length: u64,
    flags: MessageFlags,
    name: Addr,
    name_length: u32,
) -> Sys<usize> {
    let buffers = Buffers::single(&k.memory, base, length, Access::Read)?;
    send(k, fd, &buffers, &MessageHeader { name, name_length, ..MessageHeader::default() }, flags)
}

pub fn sendmsg(k: &mut Kernel, fd: Fd, header: Ptr<MessageHeader>, flags: MessageFlags) -> Sys<usize> {
    let header = k.memory.read(header)?;
    let buffers = header.buffers(k, Access::Read)?;
    send(k, fd, &buffers, &header, flags)
}

fn receive(k: &mut Kernel, fd: Fd, buffers: &Buffers, flags: MessageFlags) -> Sys<Received> {
    let (file, socket) = k.socket_of_call(fd)?;
    if flags.contains(MessageFlags::OOB) {
        return Err(Errno::EINVAL.into());
    }
    if flags.contains(MessageFlags::ERRQUEUE) {
        return Err(Errno::EAGAIN.into());
    }
    let wants_all = socket.kind == SocketKind::Stream && flags.contains(MessageFlags::WAITALL);
    if wants_all && flags.contains(MessageFlags::PEEK) {
        if let Some(wait) = wait_to_peek_at_all(k, &file, &socket, buffers.len(), flags)? {
            return Err(wait.into());
        }
        return receive(k, fd, buffers, flags - MessageFlags::WAITALL);
    }
    loop {
        let done = k.call().progress.bytes_transferred().min(buffers.len());
        let step = k.with_scratch(buffers.len() - done, |k, chunk| {
            let received = socket.receive(k, chunk, flags)?;
            buffers.scatter(&mut k.memory, done, &chunk[..received.copied])?;
            Ok(received)
        });
        let received = match step {
            Ok(received) => received,
            Err(errno) => match halt_of_receive(k, &file, errno, flags) {
                halt if done == 0 => return Err(halt),
                Halt::Wait(wait) if !k.has_signal() => return Err(wait.into()),
                // The bytes that have arrived are the result.
                _ => Received::default(),
            },
        };
        let total = done + received.copied;
        let is_complete = total == buffers.len() || received.copied == 0;
        if !wants_all || is_complete || !received.envelope.files.is_empty() {
            return Ok(Received { copied: total, size: done + received.size, ..received });
        }
        k.call().progress = Progress::Transferred(total);
    }
}

/// How `MSG_PEEK | MSG_WAITALL` waits while TCP holds some of the `wanted` bytes, and more may come.
/// Unix sockets do not wait for the rest.
fn wait_to_peek_at_all(
    k: &mut Kernel,
    file: &Rc<OpenFile>,
    socket: &Rc<Socket>,
    wanted: usize,
    flags: MessageFlags,
) -> Result<Option<Wait>, Errno> {
    let may_wait = !flags.contains(MessageFlags::DONTWAIT) && !file.is_nonblocking();
    if !may_wait || !socket.is_tcp() || socket.remote().is_none() || k.has_signal() {
        return Ok(None);
    }
    let held = socket.bytes_waiting()?;
    let has_ended = !k.probe(|probe| file.ready(k, Events::RDHUP, probe)).is_empty();
    let deadline = k.deadline_after(socket.timeout(Events::IN));
    if held == 0 || held >= wanted as u64 || has_ended || k.has_passed(deadline) {
        return Ok(None);
    }
    if socket.leads_outside() {
        // The host socket polls as readable already, so it gives no notice of more.
        return Ok(Some(Wait::to_retry_outside(k)));
    }
    let socket = socket.clone();
    let edges = socket.edges(k);
    Ok(Some(Wait::until(move |k, _| socket.edges(k) != edges).or_until(deadline)))
}

/// What becomes of a receive that got `errno` from its socket.
fn halt_of_receive(k: &mut Kernel, file: &Rc<OpenFile>, errno: Errno, flags: MessageFlags) -> Halt {
    if flags.contains(MessageFlags::DONTWAIT) {
        return errno.into();
    }
    file.clone().wait_or_fail(k, errno, Events::IN)
}

impl Received {
    /// What the syscall returns.
    fn result(&self, flags: MessageFlags) -> usize {
        if flags.contains(MessageFlags::TRUNC) { self.size } else { self.copied }
    }

    /// The sender's encoded address, which is empty if it has none.
    fn source(&self) -> Vec<u8> {
        match &self.envelope.from {
            Some(from) if *from != SocketAddress::UNNAMED => from.encode(),
            _ => Vec::new(),
        }
    }
}

pub fn recvfrom(
    k: &mut Kernel,
    fd: Fd,
    base: Addr,
    length: u64,
    flags: MessageFlags,
    from: Addr,
    from_length: Ptr<i32>,
) -> Sys<usize> {
    let buffers = Buffers::single(&k.memory, base, length, Access::Write)?;
    let received = receive(k, fd, &buffers, flags)?;
    if !from.is_null() {
        write_sized(&mut k.memory, &received.source(), from, from_length)?;
    }
    Ok(received.result(flags))
}

pub fn recvmsg(k: &mut Kernel, fd: Fd, pointer: Ptr<MessageHeader>, flags: MessageFlags) -> Sys<usize> {
    let mut header = k.memory.read(pointer)?;
    let buffers = header.buffers(k, Access::Write)?;
    let received = receive(k, fd, &buffers, flags)?;

    let source = if header.name.is_null() { Vec::new() } else { received.source() };
    k.memory.write_bytes(header.name, &source[..source.len().min(header.name_length as usize)])?;
    header.name_length = source.len() as u32;

    let (_, socket) = k.socket_of_call(fd)?;
    let close_on_exec = flags.contains(MessageFlags::CMSG_CLOEXEC);
    let room = header.control_length as usize;
    let control = ControlData::unpack(k, &socket, &received.envelope, room, close_on_exec);
    k.memory.write_bytes(header.control, &control.bytes)?;
    header.control_length = control.bytes.len() as u64;

    let mut reported = flags & MessageFlags::CMSG_CLOEXEC;
    reported.set(MessageFlags::CTRUNC, control.was_cut);
    reported.set(MessageFlags::TRUNC, received.size > received.copied);
    header.flags = reported.bits().into();
    k.memory.write(pointer, header)?;
    Ok(received.result(flags))
}

/// The most messages that one `sendmmsg` or `recvmmsg` takes.
const UIO_MAXIOV: u32 = 1024;

/// Fills in `msg_len`.
fn report_length(k: &mut Kernel, entry: Ptr<CountedHeader>, length: usize) -> Result<(), Errno> {
    k.memory.write((entry.addr + size_of::<MessageHeader>() as u64).into(), length as u32)
}

/// Only the first message may wait. An error after it ends the batch, and the guest meets it next time.
pub fn sendmmsg(
    k: &mut Kernel,
    fd: Fd,
    list: Ptr<CountedHeader>,
    count: u32,
    mut flags: MessageFlags,
) -> Sys<usize> {
    k.socket_of_call(fd)?;
    let count = count.min(UIO_MAXIOV) as usize;
    for index in 0..count {
        match send_entry(k, fd, list.at(index), flags) {
            Ok(true) => {}
            // The next message must not follow a part of this one into a stream.
            Ok(false) => return Ok(index + 1),
            Err(halt) if index == 0 => return Err(halt),
            Err(_) => return Ok(index),
        }
        k.call().progress = Progress::Nothing;
        flags |= MessageFlags::DONTWAIT;
    }
    Ok(count)
}

/// Sends one message of a batch, and says whether all of it went.
fn send_entry(k: &mut Kernel, fd: Fd, entry: Ptr<CountedHeader>, flags: MessageFlags) -> Sys<bool> {
    let header: MessageHeader = k.memory.read(entry.addr.into())?;
    let buffers = header.buffers(k, Access::Read)?;
    let length = send(k, fd, &buffers, &header, flags)?;
    report_length(k, entry, length)?;
    Ok(length == buffers.len())
}

/// As on Linux, the timeout is looked at only after each message, so it does not end a wait for one.
pub fn recvmmsg(
    k: &mut Kernel,
    fd: Fd,
    list: Ptr<CountedHeader>,
    count: u32,
    flags: MessageFlags,
    timeout: Ptr<Timespec>,
) -> Sys<usize> {
    let duration = k.memory.read_optional(timeout)?.map(Timespec::to_nanos).transpose()?;
    let deadline = k.deadline_after(duration);
    k.socket_of_call(fd)?;
    let mut received = match k.call().progress {
        Progress::Messages(received) => received,
        _ => 0,
    };
    while received < count.min(UIO_MAXIOV) as usize {
        let entry = list.at(received);
        let length = if received == 0 {
            recvmsg(k, fd, entry.addr.into(), flags)?
        } else {
            let Some(length) = receive_later_entry(k, fd, entry, flags, received)? else { break };
            length
        };
        report_length(k, entry, length)?;
        received += 1;
        if k.has_passed(deadline) {
            break;
        }
    }
    if let Some(deadline) = deadline {
        k.memory.write(timeout, deadline.saturating_sub(k.clock.now()).into())?;
    }
    Ok(received)
}

/// Receives a message after `received` others, which no failure may lose. `None` ends the batch.
fn receive_later_entry(
    k: &mut Kernel,
    fd: Fd,
    entry: Ptr<CountedHeader>,
    flags: MessageFlags,
    received: usize,
) -> Sys<Option<usize>> {
    let (file, socket) = k.socket_of_call(fd)?;
    k.call().progress = Progress::Nothing;
    let result = recvmsg(k, fd, entry.addr.into(), flags | MessageFlags::DONTWAIT);
    k.call().progress = Progress::Messages(received);
    let may_wait = !flags.intersects(MessageFlags::DONTWAIT | MessageFlags::WAITFORONE) && !k.has_signal();
    match result {
        Ok(length) => return Ok(Some(length)),
        Err(Halt::Failed(Errno::EAGAIN)) if may_wait => {
            if let Some(wait) = file.wait_for(k, Events::IN) {
                return Err(wait.into());
            }
        }
        Err(Halt::Failed(Errno::EAGAIN) | Halt::Wait(_)) => {}
        Err(Halt::Failed(errno)) => {
            socket.state.borrow_mut().error = Some(errno);
            socket.bell.ring();
        }
    }
    Ok(None)
}
