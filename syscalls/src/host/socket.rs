//! Host sockets, through which guests reach the outside and are reached from it. None of them blocks.

use std::io::IoSliceMut;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrAny, SocketAddrUnix, SocketType};

use super::{HostFd, HostPath};
use crate::abi::Errno;
use crate::net::options::OptionId;
use crate::net::{Address, Domain, Kind};

/// The integer options that we know: the guest's level and number, then the host's.
#[rustfmt::skip]
const OPTIONS: &[(OptionId, (i32, i32))] = &[
    ((1, 2), (libc::SOL_SOCKET, libc::SO_REUSEADDR)), ((1, 6), (libc::SOL_SOCKET, libc::SO_BROADCAST)),
    ((1, 7), (libc::SOL_SOCKET, libc::SO_SNDBUF)), ((1, 8), (libc::SOL_SOCKET, libc::SO_RCVBUF)),
    ((1, 9), (libc::SOL_SOCKET, libc::SO_KEEPALIVE)), ((1, 15), (libc::SOL_SOCKET, libc::SO_REUSEPORT)),
    ((0, 1), (libc::IPPROTO_IP, libc::IP_TOS)), ((0, 2), (libc::IPPROTO_IP, libc::IP_TTL)),
    ((6, 1), (libc::IPPROTO_TCP, libc::TCP_NODELAY)), ((6, 5), (libc::IPPROTO_TCP, libc::TCP_KEEPINTVL)),
    ((6, 6), (libc::IPPROTO_TCP, libc::TCP_KEEPCNT)), ((41, 26), (libc::IPPROTO_IPV6, libc::IPV6_V6ONLY)),
];

fn to_host(address: &Address) -> Result<SocketAddrAny, Errno> {
    Ok(match address {
        Address::Inet(address) => (*address).into(),
        #[cfg(target_os = "linux")]
        Address::Unix(name) if name.starts_with(&[0]) => {
            SocketAddrUnix::new_abstract_name(&name[1..])?.into()
        }
        Address::Unix(path) => SocketAddrUnix::new(&path[..])?.into(),
    })
}

/// A Unix peer's name would be a host path, so it shows as unnamed.
fn from_host(address: Option<SocketAddrAny>) -> Address {
    address.and_then(|address| SocketAddr::try_from(address).ok()).map_or(Address::UNNAMED, Address::Inet)
}

fn adopt(socket: OwnedFd) -> Result<HostFd, Errno> {
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    rustix::fs::fcntl_setfl(&socket, OFlags::NONBLOCK)?;
    Ok(HostFd(socket))
}

impl HostPath {
    /// As a socket address, which has room for only about a hundred bytes.
    pub fn as_address(&self) -> Result<Address, Errno> {
        Ok(Address::Unix(match &self.start {
            Some(start) if cfg!(target_os = "linux") && self.whole()?.len() > 100 => {
                [start.own_link().as_bytes(), b"/", &self.path].concat()
            }
            _ => self.whole()?,
        }))
    }
}

impl HostFd {
    pub fn socket(domain: Domain, kind: Kind) -> Result<Self, Errno> {
        let family = match domain {
            Domain::Unix => AddressFamily::UNIX,
            Domain::Inet => AddressFamily::INET,
            Domain::Inet6 => AddressFamily::INET6,
        };
        let kind = match kind {
            Kind::Stream => SocketType::STREAM,
            Kind::Datagram => SocketType::DGRAM,
            Kind::Packets => SocketType::SEQPACKET,
        };
        adopt(net::socket(family, kind, None)?)
    }

    pub fn bind(&self, address: &Address) -> Result<(), Errno> {
        Ok(net::bind(self, &to_host(address)?)?)
    }

    pub fn listen(&self, backlog: i32) -> Result<(), Errno> {
        Ok(net::listen(self, backlog)?)
    }

    pub fn connect(&self, address: &Address) -> Result<(), Errno> {
        Ok(net::connect(self, &to_host(address)?)?)
    }

    pub fn accept(&self) -> Result<(Self, Address), Errno> {
        let (socket, peer) = net::acceptfrom(self)?;
        Ok((adopt(socket)?, from_host(peer)))
    }

    pub fn local_address(&self) -> Result<Address, Errno> {
        Ok(from_host(Some(net::getsockname(self)?)))
    }

    pub fn shut_down(&self, input: bool, output: bool) -> Result<(), Errno> {
        let how = match (input, output) {
            (true, true) => net::Shutdown::Both,
            (true, false) => net::Shutdown::Read,
            (false, _) => net::Shutdown::Write,
        };
        Ok(net::shutdown(self, how)?)
    }

    pub fn send(&self, bytes: &[u8], to: Option<&Address>) -> Result<usize, Errno> {
        Ok(match to {
            Some(to) => net::sendto(self, bytes, SendFlags::empty(), &to_host(to)?),
            None => net::send(self, bytes, SendFlags::empty()),
        }?)
    }

    /// The number of bytes, whether a longer message was cut, and the sender.
    pub fn receive(&self, buffer: &mut [u8], peek: bool) -> Result<(usize, bool, Address), Errno> {
        let flags = if peek { RecvFlags::PEEK } else { RecvFlags::empty() };
        let message = net::recvmsg(self, &mut [IoSliceMut::new(buffer)], &mut Default::default(), flags)?;
        Ok((message.bytes, message.flags.contains(net::ReturnFlags::TRUNC), from_host(message.address)))
    }

    /// Takes the socket's pending error.
    pub fn take_error(&self) -> Option<Errno> {
        net::sockopt::socket_error(self).flatten().err().map(Errno::from)
    }

    /// Passes an integer option on, if it is one that matters to the host. A refusal changes only tuning.
    #[allow(unsafe_code)]
    pub fn set_option(&self, option: OptionId, value: i32) {
        if let Some(&(_, (level, name))) = OPTIONS.iter().find(|known| known.0 == option) {
            // SAFETY: the pointer and the length describe `value`.
            unsafe {
                libc::setsockopt(
                    self.0.as_raw_fd(),
                    level,
                    name,
                    (&raw const value).cast(),
                    size_of::<i32>() as _,
                )
            };
        }
    }
}
