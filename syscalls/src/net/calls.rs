//! The handlers of the syscalls that make and connect sockets.

use std::rc::Rc;

use super::Socket;
use super::address::write_sized;
use crate::abi::socket::{Domain, IPPROTO_TCP, IPPROTO_UDP, SocketAddress, SocketKind};
use crate::abi::{Addr, Errno, Events, Fd, OpenFlags, Ptr};
use crate::files::{File, OpenFile};
use crate::tasks::Progress;
use crate::{Kernel, Sys};

impl Kernel {
    /// The socket that the current call uses, and the open file that it belongs to.
    pub(super) fn socket_of_call(&mut self, fd: Fd) -> Result<(Rc<OpenFile>, Rc<Socket>), Errno> {
        let file = self.file_of_call(fd)?;
        let socket = file.downcast().ok_or(Errno::ENOTSOCK)?;
        Ok((file, socket))
    }
}

/// Checks `SOCK_NONBLOCK` and `SOCK_CLOEXEC`, which have the values of the flags of `open`.
fn open_flags(flags: OpenFlags) -> Result<OpenFlags, Errno> {
    if (OpenFlags::NONBLOCK | OpenFlags::CLOEXEC).contains(flags) {
        Ok(flags | OpenFlags::RDWR)
    } else {
        Err(Errno::EINVAL)
    }
}

fn decode_domain(k: &mut Kernel, number: i32) -> Result<Domain, Errno> {
    let known = [Domain::Unix, Domain::Inet, Domain::Inet6];
    let domain = known.into_iter().find(|&domain| domain as i32 == number);
    domain.ok_or_else(|| k.unsupported(format!("socket family {number}"), Errno::EAFNOSUPPORT))
}

fn decode_kind(k: &mut Kernel, domain: Domain, number: u32, protocol: i32) -> Result<SocketKind, Errno> {
    const SOCK_STREAM: u32 = SocketKind::Stream as u32;
    const SOCK_DGRAM: u32 = SocketKind::Datagram as u32;
    const SOCK_SEQPACKET: u32 = SocketKind::Packets as u32;
    const DEFAULT_PROTOCOL: i32 = 0;
    let is_inet = domain != Domain::Unix;
    match (number, protocol) {
        (SOCK_STREAM, DEFAULT_PROTOCOL) => Ok(SocketKind::Stream),
        (SOCK_STREAM, IPPROTO_TCP) if is_inet => Ok(SocketKind::Stream),
        (SOCK_DGRAM, DEFAULT_PROTOCOL) => Ok(SocketKind::Datagram),
        (SOCK_DGRAM, IPPROTO_UDP) if is_inet => Ok(SocketKind::Datagram),
        (SOCK_SEQPACKET, DEFAULT_PROTOCOL) if !is_inet => Ok(SocketKind::Packets),
        _ => {
            let what = format!("socket type {number} with protocol {protocol}");
            Err(k.unsupported(what, Errno::EPROTONOSUPPORT))
        }
    }
}

fn create(k: &mut Kernel, domain: i32, kind: u32, protocol: i32) -> Result<(Rc<Socket>, OpenFlags), Errno> {
    const SOCK_TYPE_MASK: u32 = 0xf;
    let flags = open_flags(OpenFlags::from_bits_retain(kind & !SOCK_TYPE_MASK))?;
    let domain = decode_domain(k, domain)?;
    let kind = decode_kind(k, domain, kind & SOCK_TYPE_MASK, protocol)?;
    Ok((Socket::new(k, domain, kind), flags))
}

pub fn socket(k: &mut Kernel, domain: i32, kind: u32, protocol: i32) -> Sys<Fd> {
    let (socket, flags) = create(k, domain, kind, protocol)?;
    Ok(k.install_new(socket, flags)?)
}

pub fn socketpair(k: &mut Kernel, domain: i32, kind: u32, protocol: i32, out: Ptr<[i32; 2]>) -> Sys<()> {
    let (first, flags) = create(k, domain, kind, protocol)?;
    let second = Socket::new(k, first.domain, first.kind);
    if !first.is_unix() {
        return Err(Errno::EOPNOTSUPP.into());
    }
    first.join(&second, None, SocketAddress::UNNAMED);
    second.join(&first, None, SocketAddress::UNNAMED);
    Ok(k.install_pair([first, second].map(|end| (end as Rc<dyn File>, flags)), out)?)
}

pub fn bind(k: &mut Kernel, fd: Fd, address: Addr, length: u32) -> Sys<()> {
    let (_, socket) = k.socket_of_call(fd)?;
    let address = SocketAddress::read(&mut k.memory, address, length, socket.domain)?;
    Ok(socket.bind(k, address.ok_or(Errno::EAFNOSUPPORT)?)?)
}

pub fn listen(k: &mut Kernel, fd: Fd, _backlog: i32) -> Sys<()> {
    let (_, socket) = k.socket_of_call(fd)?;
    Ok(socket.listen(k)?)
}

pub fn connect(k: &mut Kernel, fd: Fd, address: Addr, length: u32) -> Sys<()> {
    let (file, socket) = k.socket_of_call(fd)?;
    if k.call().progress == Progress::Nothing {
        k.call().progress = Progress::Begun;
        let result = match SocketAddress::read(&mut k.memory, address, length, socket.domain)? {
            Some(address) => socket.connect(k, &address),
            None => socket.disconnect(),
        };
        if result != Err(Errno::EINPROGRESS) {
            return Ok(result?);
        }
    } else if !k.probe(|probe| file.ready(k, Events::OUT, probe)).is_empty() {
        return match socket.take_error() {
            Some(error) => Err(error.into()),
            None => Ok(()),
        };
    }
    match file.wait_for(k, Events::OUT) {
        Some(wait) => Err(wait.into()),
        None => Err(Errno::EINPROGRESS.into()),
    }
}

pub fn accept(k: &mut Kernel, fd: Fd, peer: Addr, length: Ptr<i32>) -> Sys<Fd> {
    accept4(k, fd, peer, length, OpenFlags::empty())
}

pub fn accept4(k: &mut Kernel, fd: Fd, peer: Addr, length: Ptr<i32>, flags: OpenFlags) -> Sys<Fd> {
    let (file, socket) = k.socket_of_call(fd)?;
    let flags = open_flags(flags)?;
    // A connection must not be taken and then dropped for want of a descriptor.
    k.free_descriptor(Fd(0))?;
    let accepted = socket.accept(k).map_err(|errno| file.wait_or_fail(k, errno, Events::IN))?;
    if !peer.is_null()
        && let Some(remote) = accepted.remote()
    {
        write_sized(&mut k.memory, &remote.encode(), peer, length)?;
    }
    Ok(k.install_new(accepted, flags)?)
}

pub fn getsockname(k: &mut Kernel, fd: Fd, out: Addr, length: Ptr<i32>) -> Sys<()> {
    let (_, socket) = k.socket_of_call(fd)?;
    // The host binds a socket by itself when that first sends to the outside.
    let from_host = || socket.host_side()?.local_address().ok();
    let address = socket.local().or_else(from_host).unwrap_or(SocketAddress::unspecified(socket.domain));
    write_sized(&mut k.memory, &address.encode(), out, length)?;
    Ok(())
}

pub fn getpeername(k: &mut Kernel, fd: Fd, out: Addr, length: Ptr<i32>) -> Sys<()> {
    let (_, socket) = k.socket_of_call(fd)?;
    let address = socket.remote().ok_or(Errno::ENOTCONN)?;
    write_sized(&mut k.memory, &address.encode(), out, length)?;
    Ok(())
}

pub fn shutdown(k: &mut Kernel, fd: Fd, how: u32) -> Sys<()> {
    const SHUT_RD: u32 = 0;
    const SHUT_WR: u32 = 1;
    const SHUT_RDWR: u32 = 2;
    let (_, socket) = k.socket_of_call(fd)?;
    if how > SHUT_RDWR {
        return Err(Errno::EINVAL.into());
    }
    let ends_input = how != SHUT_WR;
    let ends_output = how != SHUT_RD;
    Ok(socket.shut_down(ends_input, ends_output)?)
}
