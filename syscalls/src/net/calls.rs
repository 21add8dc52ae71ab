//! The handlers of the syscalls that make and connect sockets.

use std::rc::Rc;

use super::Socket;
use super::address::write_sized;
use super::netlink::KERNEL_ADDRESS;
use crate::abi::socket::{Domain, IPPROTO_TCP, IPPROTO_UDP, SocketAddress, SocketKind};
use crate::abi::{Addr, Errno, Events, Fd, OpenFlags, Ptr};
use crate::files::{File, OpenFile};
use crate::tasks::{Progress, Wait};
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

/// Linux's address families, in the order of their numbers.
const FAMILY_NAMES: &str = "UNSPEC UNIX INET AX25 IPX APPLETALK NETROM BRIDGE ATMPVC X25 INET6 ROSE DECnet \
    NETBEUI SECURITY KEY NETLINK PACKET ASH ECONET ATMSVC RDS SNA IRDA PPPOX WANPIPE LLC IB MPLS CAN TIPC \
    BLUETOOTH IUCV RXRPC ISDN PHONET IEEE802154 CAIF ALG NFC VSOCK KCM QIPCRTR SMC XDP MCTP";

fn decode_domain(k: &mut Kernel, number: i32) -> Result<Domain, Errno> {
    let known = [Domain::Unix, Domain::Inet, Domain::Inet6, Domain::Netlink];
    if let Some(domain) = known.into_iter().find(|&domain| domain as i32 == number) {
        return Ok(domain);
    }
    Err(match FAMILY_NAMES.split(' ').nth(number as usize) {
        Some(name) if number > 0 => {
            k.unsupported(format!("the socket family AF_{name}"), Errno::EAFNOSUPPORT)
        }
        _ => Errno::EAFNOSUPPORT,
    })
}

fn decode_kind(k: &mut Kernel, domain: Domain, number: u32, protocol: i32) -> Result<SocketKind, Errno> {
    const SOCK_STREAM: u32 = SocketKind::Stream as u32;
    const SOCK_DGRAM: u32 = SocketKind::Datagram as u32;
    const SOCK_RAW: u32 = SocketKind::Raw as u32;
    const SOCK_SEQPACKET: u32 = SocketKind::Packets as u32;
    const SOCK_PACKET: u32 = 10;
    const DEFAULT_PROTOCOL: i32 = 0;
    const PF_UNIX: i32 = Domain::Unix as i32;
    const NETLINK_ROUTE: i32 = 0;
    const IPPROTO_MAX: i32 = 263;
    const NETLINK_PROTOCOLS: i32 = 32;
    if number > SOCK_PACKET {
        return Err(Errno::EINVAL);
    }
    match domain {
        Domain::Unix => match number {
            _ if !matches!(protocol, DEFAULT_PROTOCOL | PF_UNIX) => Err(Errno::EPROTONOSUPPORT),
            SOCK_STREAM => Ok(SocketKind::Stream),
            SOCK_DGRAM | SOCK_RAW => Ok(SocketKind::Datagram),
            SOCK_SEQPACKET => Ok(SocketKind::Packets),
            _ => Err(Errno::ESOCKTNOSUPPORT),
        },
        Domain::Inet | Domain::Inet6 => match (number, protocol) {
            (_, ..0 | IPPROTO_MAX..) => Err(Errno::EINVAL),
            (SOCK_STREAM, DEFAULT_PROTOCOL | IPPROTO_TCP) => Ok(SocketKind::Stream),
            (SOCK_DGRAM, DEFAULT_PROTOCOL | IPPROTO_UDP) => Ok(SocketKind::Datagram),
            (SOCK_STREAM, IPPROTO_UDP) | (SOCK_DGRAM, IPPROTO_TCP) => Err(Errno::EPROTONOSUPPORT),
            (SOCK_RAW, _) => Err(k.unsupported("a socket of type SOCK_RAW", Errno::EPERM)),
            (_, DEFAULT_PROTOCOL) => Err(Errno::ESOCKTNOSUPPORT),
            _ => Err(unsupported_protocol(k, domain, protocol)),
        },
        Domain::Netlink => match (number, protocol) {
            (SOCK_DGRAM, NETLINK_ROUTE) => Ok(SocketKind::Datagram),
            (SOCK_RAW, NETLINK_ROUTE) => Ok(SocketKind::Raw),
            (_, ..0 | NETLINK_PROTOCOLS..) => Err(Errno::EPROTONOSUPPORT),
            (SOCK_DGRAM | SOCK_RAW, _) => Err(unsupported_protocol(k, domain, protocol)),
            _ => Err(Errno::ESOCKTNOSUPPORT),
        },
    }
}

fn unsupported_protocol(k: &mut Kernel, domain: Domain, protocol: i32) -> Errno {
    let name = match (domain == Domain::Netlink, protocol) {
        (true, 4) => "NETLINK_SOCK_DIAG",
        (true, 9) => "NETLINK_AUDIT",
        (true, 11) => "NETLINK_CONNECTOR",
        (true, 12) => "NETLINK_NETFILTER",
        (true, 15) => "NETLINK_KOBJECT_UEVENT",
        (true, 16) => "NETLINK_GENERIC",
        (false, 1) => "IPPROTO_ICMP",
        (false, 33) => "IPPROTO_DCCP",
        (false, 58) => "IPPROTO_ICMPV6",
        (false, 132) => "IPPROTO_SCTP",
        (false, 136) => "IPPROTO_UDPLITE",
        (false, 262) => "IPPROTO_MPTCP",
        _ => &protocol.to_string(),
    };
    k.unsupported(format!("the socket protocol {name}"), Errno::EPROTONOSUPPORT)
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
    let address = match socket.pending_remote() {
        // While the call waited, the guest may have changed the memory that held the address.
        Some(remote) if k.call().progress == Progress::Begun => Some(remote),
        _ => socket.read_destination(&mut k.memory, address, length)?,
    };
    let result = match address {
        Some(address) => socket.connect(k, &address),
        None => socket.disconnect(),
    };
    let Err(errno) = result else { return Ok(()) };
    // A Unix socket outside gives no notice when its backlog has room again.
    if errno == Errno::EAGAIN && !file.is_nonblocking() {
        return Err(Wait::to_retry_outside(k).restartable().into());
    }
    if !matches!(errno, Errno::EINPROGRESS | Errno::EALREADY) {
        return Err(errno.into());
    }
    let has_waited = std::mem::replace(&mut k.call().progress, Progress::Begun) == Progress::Begun;
    match file.wait_for(k, Events::OUT) {
        Some(wait) => Err(wait.into()),
        None if has_waited => Err(Errno::EINPROGRESS.into()),
        None => Err(errno.into()),
    }
}

pub fn accept(k: &mut Kernel, fd: Fd, peer: Addr, length: Ptr<i32>) -> Sys<Fd> {
    accept4(k, fd, peer, length, OpenFlags::empty())
}

pub fn accept4(k: &mut Kernel, fd: Fd, peer: Addr, length: Ptr<i32>, flags: OpenFlags) -> Sys<Fd> {
    let (file, socket) = k.socket_of_call(fd)?;
    let flags = open_flags(flags)?;
    if socket.is_datagram() {
        return Err(Errno::EOPNOTSUPP.into());
    }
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
    write_sized(&mut k.memory, &socket.own_address().encode(), out, length)?;
    Ok(())
}

pub fn getpeername(k: &mut Kernel, fd: Fd, out: Addr, length: Ptr<i32>) -> Sys<()> {
    let (_, socket) = k.socket_of_call(fd)?;
    let address = match socket.domain {
        Domain::Netlink => KERNEL_ADDRESS,
        _ => socket.established_remote().ok_or(Errno::ENOTCONN)?,
    };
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
