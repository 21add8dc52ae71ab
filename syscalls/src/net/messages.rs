//! Sending and receiving, with addresses and with descriptors.

use std::rc::Rc;

use zerocopy::{FromBytes, IntoBytes};

use super::address::write_sized;
use super::socket::{Envelope, Received};
use super::{Address, Domain, Kind, options};
use crate::abi::{Access, Addr, Errno, Events, Fd, Nanos, Ptr, Signal, guest_struct};
use crate::files::{Buffers, OpenFile};
use crate::tasks::Progress;
use crate::tasks::Wait;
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
        const CMSG_CLOEXEC = 0x4000_0000;
    }
}

guest_struct! {
    /// `msghdr`.
    pub struct Header {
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
        header: Header,
        length: u64,
    }

    /// `cmsghdr`.
    struct ControlHeader {
        length: u64,
        level: i32,
        kind: i32,
    }
}

const SOCKET_LEVEL: i32 = 1;
const RIGHTS: i32 = 1;
const CREDENTIALS: i32 = 2;
const CONTROL_HEADER: usize = size_of::<ControlHeader>();

fn send(k: &mut Kernel, fd: Fd, buffers: &Buffers, header: &Header, flags: MessageFlags) -> Sys<usize> {
    let (file, socket) = k.socket_of_call(fd)?;
    if flags.contains(MessageFlags::OOB) {
        return Err(k.unsupported("out-of-band data", Errno::EOPNOTSUPP).into());
    }
    let has_name = !header.name.is_null() && header.name_length > 0 && socket.kind == Kind::Datagram;
    let to = has_name
        .then(|| Address::read(&mut k.memory, header.name, header.name_length, socket.domain))
        .transpose()?
        .flatten();
    let files = if socket.domain == Domain::Unix { read_passed_files(k, header)? } else { Vec::new() };
    let write = |k: &mut Kernel, bytes: &[u8], done: u64| {
        let result = socket.send(k, bytes, to.as_ref(), if done == 0 { &files } else { &[] });
        if result == Err(Errno::EPIPE) && !flags.contains(MessageFlags::NOSIGNAL) {
            k.raise(Signal::PIPE);
        }
        result
    };
    const RETRY_INTERVAL: Nanos = 100_000;
    // An unconnected socket always polls writable, so waiting for that would spin.
    let wait = |k: &mut Kernel| match file
        .wait_for(k, Events::OUT)
        .filter(|_| !flags.contains(MessageFlags::DONTWAIT))
    {
        Some(_) if to.is_some() => Some(Wait::for_time(k.clock.now() + RETRY_INTERVAL).restartable()),
        wait => wait,
    };
    k.write_all(buffers, write, wait)
}

fn read_passed_files(k: &mut Kernel, header: &Header) -> Result<Vec<Rc<OpenFile>>, Errno> {
    const LONGEST_CONTROL: u64 = 20480;
    if header.control_length > LONGEST_CONTROL {
        return Err(Errno::ENOBUFS);
    }
    let control: Vec<u8> = k.memory.read_array(header.control.into(), header.control_length as usize)?;
    let (mut files, mut rest) = (Vec::new(), &control[..]);
    while let Ok((item, _)) = ControlHeader::read_from_prefix(rest) {
        let data = rest.get(CONTROL_HEADER..item.length as usize).ok_or(Errno::EINVAL)?;
        for number in data.as_chunks().0.iter().filter(|_| (item.level, item.kind) == (SOCKET_LEVEL, RIGHTS))
        {
            files.push(k.file_or_path(Fd(i32::from_le_bytes(*number)))?);
        }
        rest = rest.get((item.length as usize).next_multiple_of(8)..).unwrap_or_default();
    }
    Ok(files)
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
    send(k, fd, &buffers, &Header { name, name_length, ..Header::default() }, flags)
}

pub fn sendmsg(k: &mut Kernel, fd: Fd, header: Ptr<Header>, flags: MessageFlags) -> Sys<usize> {
    let header = k.memory.read(header)?;
    let buffers =
        Buffers::vector(&mut k.memory, header.parts.into(), header.part_count as usize, Access::Read)?;
    send(k, fd, &buffers, &header, flags)
}

fn receive(k: &mut Kernel, fd: Fd, buffers: &Buffers, flags: MessageFlags) -> Sys<Received> {
    let (file, socket) = k.socket_of_call(fd)?;
    if flags.intersects(MessageFlags::OOB | MessageFlags::ERRQUEUE) {
        return Err(if flags.contains(MessageFlags::OOB) { Errno::EINVAL } else { Errno::EAGAIN }.into());
    }
    let wants_all = socket.kind == Kind::Stream
        && flags.contains(MessageFlags::WAITALL)
        && !flags.contains(MessageFlags::PEEK);
    loop {
        let done = k.call().progress.bytes_transferred().min(buffers.len());
        let step = k.with_scratch(buffers.len() - done, |k, chunk| {
            let received = socket.receive(k, chunk, flags)?;
            buffers.scatter(&mut k.memory, done, &chunk[..received.copied]).map(|()| received)
        });
        let received = match step {
            Ok(received) => received,
            Err(errno) if flags.contains(MessageFlags::DONTWAIT) && done == 0 => return Err(errno.into()),
            Err(errno) => match file.clone().wait_or_fail(k, errno, Events::IN) {
                halt if done == 0 => return Err(halt),
                wait @ Halt::Wait(_) if !k.has_signal() && !flags.contains(MessageFlags::DONTWAIT) => {
                    return Err(wait);
                }
                _ => Received { copied: 0, size: 0, envelope: Envelope::default() },
            },
        };
        let total = done + received.copied;
        if !wants_all || received.copied == 0 || total == buffers.len() || !received.envelope.files.is_empty()
        {
            return Ok(Received { copied: total, size: done + received.size, ..received });
        }
        k.call().progress = Progress::Transferred(total);
    }
}

impl Received {
    fn result(&self, flags: MessageFlags) -> usize {
        if flags.contains(MessageFlags::TRUNC) { self.size } else { self.copied }
    }

    fn source(&self) -> Vec<u8> {
        self.envelope
            .from
            .as_ref()
            .filter(|from| **from != Address::UNNAMED)
            .map(Address::encode)
            .unwrap_or_default()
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
    let received = receive(k, fd, &Buffers::single(&k.memory, base, length, Access::Write)?, flags)?;
    if !from.is_null() {
        write_sized(&mut k.memory, &received.source(), from, from_length)?;
    }
    Ok(received.result(flags))
}

pub fn recvmsg(k: &mut Kernel, fd: Fd, pointer: Ptr<Header>, flags: MessageFlags) -> Sys<usize> {
    let mut header = k.memory.read(pointer)?;
    let buffers =
        Buffers::vector(&mut k.memory, header.parts.into(), header.part_count as usize, Access::Write)?;
    let received = receive(k, fd, &buffers, flags)?;
    let source = if header.name.is_null() { Vec::new() } else { received.source() };
    k.memory.write_bytes(header.name, &source[..source.len().min(header.name_length as usize)])?;

    let (mut control, room) = (Vec::new(), header.control_length as usize);
    let (mut outcome, Envelope { files, sender, .. }) =
        (flags & MessageFlags::CMSG_CLOEXEC, &received.envelope);
    if k.socket_of_call(fd)?.1.option(options::PASS_CREDENTIALS) != 0 {
        append_control(&mut control, CREDENTIALS, sender.as_bytes());
    }
    let fitting = files.iter().take(room.saturating_sub(control.len() + CONTROL_HEADER) / 4);
    let close_on_exec = flags.contains(MessageFlags::CMSG_CLOEXEC);
    let numbers: Vec<i32> =
        fitting.map_while(|file| Some(k.install(file.clone(), Fd(0), close_on_exec).ok()?.0)).collect();
    outcome.set(MessageFlags::CTRUNC, numbers.len() < files.len() || control.len() > room);
    outcome.set(MessageFlags::TRUNC, received.size > received.copied);
    if !numbers.is_empty() {
        append_control(&mut control, RIGHTS, numbers.as_bytes());
    }
    control.truncate(room);
    k.memory.write_bytes(header.control, &control)?;

    (header.name_length, header.control_length, header.flags) =
        (source.len() as u32, control.len() as u64, outcome.bits().into());
    k.memory.write(pointer, header)?;
    Ok(received.result(flags))
}

fn append_control(control: &mut Vec<u8>, kind: i32, data: &[u8]) {
    control.extend(
        ControlHeader { length: (CONTROL_HEADER + data.len()) as u64, level: SOCKET_LEVEL, kind }.as_bytes(),
    );
    control.extend(data);
    control.resize(control.len().next_multiple_of(8), 0);
}

type OneMessage = fn(&mut Kernel, Fd, Ptr<Header>, MessageFlags) -> Sys<usize>;

/// Only the first message may wait. An error after it ends the batch, and the guest meets it next time.
fn each_message(
    k: &mut Kernel,
    fd: Fd,
    list: Ptr<CountedHeader>,
    count: u32,
    flags: MessageFlags,
    one: OneMessage,
) -> Sys<usize> {
    for index in 0..count.min(1024) as usize {
        let (header, flags) =
            (list.at(index).addr, if index == 0 { flags } else { flags | MessageFlags::DONTWAIT });
        match one(k, fd, header.into(), flags) {
            Ok(length) => k.memory.write((header + size_of::<Header>() as u64).into(), length as u32)?,
            Err(halt) => return if index == 0 { Err(halt) } else { Ok(index) },
        }
        k.call().progress = Progress::Nothing;
    }
    Ok(count.min(1024) as usize)
}

pub fn sendmmsg(
    k: &mut Kernel,
    fd: Fd,
    list: Ptr<CountedHeader>,
    count: u32,
    flags: MessageFlags,
) -> Sys<usize> {
    each_message(k, fd, list, count, flags, sendmsg)
}

pub fn recvmmsg(
    k: &mut Kernel,
    fd: Fd,
    list: Ptr<CountedHeader>,
    count: u32,
    flags: MessageFlags,
) -> Sys<usize> {
    each_message(k, fd, list, count, flags, recvmsg)
}
