//! Host sockets, through which guests reach the outside and are reached from it. Only `net` uses them,
//! and none of them blocks.

use std::io::IoSliceMut;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrAny, SocketAddrUnix, SocketType};

use super::{HostFd, HostPath, tape};
use crate::abi::Errno;
use crate::abi::socket::{self as guest, Domain, SocketAddress, SocketKind, SocketOption};

/// The longest path that fits a `sockaddr_un` on every host.
const LONGEST_SOCKET_PATH: usize = 100;

/// The host's level and number for an integer option that matters to it.
fn host_option(option: SocketOption) -> Option<(i32, i32)> {
    Some(match option {
        guest::SO_REUSEADDR => (libc::SOL_SOCKET, libc::SO_REUSEADDR),
        guest::SO_BROADCAST => (libc::SOL_SOCKET, libc::SO_BROADCAST),
        guest::SO_SNDBUF => (libc::SOL_SOCKET, libc::SO_SNDBUF),
        guest::SO_RCVBUF => (libc::SOL_SOCKET, libc::SO_RCVBUF),
        guest::SO_KEEPALIVE => (libc::SOL_SOCKET, libc::SO_KEEPALIVE),
        guest::SO_REUSEPORT => (libc::SOL_SOCKET, libc::SO_REUSEPORT),
        guest::IP_TOS => (libc::IPPROTO_IP, libc::IP_TOS),
        guest::IP_TTL => (libc::IPPROTO_IP, libc::IP_TTL),
        guest::TCP_NODELAY => (libc::IPPROTO_TCP, libc::TCP_NODELAY),
        guest::TCP_KEEPINTVL => (libc::IPPROTO_TCP, libc::TCP_KEEPINTVL),
        guest::TCP_KEEPCNT => (libc::IPPROTO_TCP, libc::TCP_KEEPCNT),
        #[cfg(target_os = "linux")]
        guest::TCP_KEEPIDLE => (libc::IPPROTO_TCP, libc::TCP_KEEPIDLE),
        #[cfg(target_os = "linux")]
        guest::TCP_USER_TIMEOUT => (libc::IPPROTO_TCP, libc::TCP_USER_TIMEOUT),
        guest::IP_MULTICAST_TTL => (libc::IPPROTO_IP, libc::IP_MULTICAST_TTL),
        guest::IP_MULTICAST_LOOP => (libc::IPPROTO_IP, libc::IP_MULTICAST_LOOP),
        guest::IPV6_MULTICAST_HOPS => (libc::IPPROTO_IPV6, libc::IPV6_MULTICAST_HOPS),
        guest::IPV6_MULTICAST_LOOP => (libc::IPPROTO_IPV6, libc::IPV6_MULTICAST_LOOP),
        guest::IPV6_UNICAST_HOPS => (libc::IPPROTO_IPV6, libc::IPV6_UNICAST_HOPS),
        guest::IPV6_V6ONLY => (libc::IPPROTO_IPV6, libc::IPV6_V6ONLY),
        _ => return None,
    })
}

/// What one read of a host socket gave.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Arrival {
    pub copied: usize,
    /// Whether a longer message was cut short.
    pub was_cut: bool,
    pub from: SocketAddress,
}

fn to_host(address: &SocketAddress) -> Result<SocketAddrAny, Errno> {
    Ok(match address {
        SocketAddress::Inet(address) => (*address).into(),
        #[cfg(target_os = "linux")]
        SocketAddress::Unix(name) if name.starts_with(&[0]) => {
            SocketAddrUnix::new_abstract_name(&name[1..])?.into()
        }
        SocketAddress::Unix(path) => SocketAddrUnix::new(&path[..])?.into(),
        SocketAddress::Netlink { .. } => return Err(Errno::EAFNOSUPPORT),
    })
}

/// A Unix peer's name would be a host path, so it shows as unnamed.
fn from_host(address: Option<SocketAddrAny>) -> SocketAddress {
    match address.map(SocketAddr::try_from) {
        Some(Ok(inet)) => SocketAddress::Inet(inet),
        _ => SocketAddress::UNNAMED,
    }
}

/// Makes a new socket non-blocking, and keeps it from any program that we start.
fn adopt(socket: OwnedFd) -> Result<HostFd, Errno> {
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    rustix::fs::fcntl_setfl(&socket, OFlags::NONBLOCK)?;
    Ok(socket.into())
}

impl HostPath {
    /// The path as a socket address. One that is too long goes through its directory's link in /proc.
    pub fn as_address(&self) -> Result<SocketAddress, Errno> {
        let mut path = self.whole()?;
        if cfg!(target_os = "linux")
            && path.len() > LONGEST_SOCKET_PATH
            && let Some(start) = &self.start
        {
            path = [start.own_link().as_bytes(), b"/", &self.path].concat();
        }
        Ok(SocketAddress::Unix(path))
    }
}

impl HostFd {
    pub fn socket(domain: Domain, kind: SocketKind) -> Result<Self, Errno> {
        tape::attempt("socket", || {
            let family = match domain {
                Domain::Unix => AddressFamily::UNIX,
                Domain::Inet => AddressFamily::INET,
                Domain::Inet6 => AddressFamily::INET6,
                Domain::Netlink => return Err(Errno::EAFNOSUPPORT),
            };
            let kind = match kind {
                SocketKind::Stream => SocketType::STREAM,
                SocketKind::Datagram => SocketType::DGRAM,
                SocketKind::Packets => SocketType::SEQPACKET,
                SocketKind::Raw => return Err(Errno::EPROTONOSUPPORT),
            };
            adopt(net::socket(family, kind, None)?)
        })
    }

    pub fn bind(&self, address: &SocketAddress) -> Result<(), Errno> {
        tape::attempt(("bind", self, address), || Ok(net::bind(self, &to_host(address)?)?))
    }

    pub fn listen(&self, backlog: i32) -> Result<(), Errno> {
        tape::attempt(("listen", self), || Ok(net::listen(self, backlog)?))
    }

    pub fn connect(&self, address: &SocketAddress) -> Result<(), Errno> {
        tape::attempt(("connect", self, address), || Ok(net::connect(self, &to_host(address)?)?))
    }

    pub fn accept(&self) -> Result<(Self, SocketAddress), Errno> {
        tape::attempt(("accept", self), || {
            let (socket, peer) = net::acceptfrom(self)?;
            Ok((adopt(socket)?, from_host(peer)))
        })
    }

    pub fn local_address(&self) -> Result<SocketAddress, Errno> {
        tape::attempt(("local address", self), || Ok(from_host(Some(net::getsockname(self)?))))
    }

    pub fn is_connected(&self) -> bool {
        tape::ask(("is connected", self), || net::getpeername(self).is_ok())
    }

    /// The user and the group of the process at the other end of a Unix socket.
    #[cfg(target_os = "linux")]
    pub fn peer_ids(&self) -> Option<(u32, u32)> {
        tape::ask(("peer", self), || {
            let peer = net::sockopt::socket_peercred(self).ok()?;
            Some((peer.uid.as_raw(), peer.gid.as_raw()))
        })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn peer_ids(&self) -> Option<(u32, u32)> {
        None
    }

    /// Lets a datagram socket hear from anyone again.
    pub fn disconnect(&self) -> Result<(), Errno> {
        tape::attempt(("disconnect", self), || {
            #[cfg(target_os = "linux")]
            net::connect_unspec(self)?;
            Ok(())
        })
    }

    /// Makes closing it reset its connection.
    pub fn abort_on_close(&self) {
        tape::ask(("abort on close", self), || {
            // This fails only if the connection has already gone.
            let _ = net::sockopt::set_socket_linger(self, Some(std::time::Duration::ZERO));
        })
    }

    pub fn shut_down(&self, input: bool, output: bool) -> Result<(), Errno> {
        tape::attempt(("shut down", self), || {
            let how = match (input, output) {
                (true, true) => net::Shutdown::Both,
                (true, false) => net::Shutdown::Read,
                (false, _) => net::Shutdown::Write,
            };
            Ok(net::shutdown(self, how)?)
        })
    }

    pub fn send(&self, bytes: &[u8], to: Option<&SocketAddress>) -> Result<usize, Errno> {
        tape::give(("send", self, to), bytes, || {
            Ok(match to {
                Some(to) => net::sendto(self, bytes, SendFlags::empty(), &to_host(to)?),
                None => net::send(self, bytes, SendFlags::empty()),
            }?)
        })
    }

    pub fn receive(&self, buffer: &mut [u8], peek: bool) -> Result<Arrival, Errno> {
        let flags = if peek { RecvFlags::PEEK } else { RecvFlags::empty() };
        let receive = |buffer: &mut [u8]| {
            let message = net::recvmsg(self, &mut [IoSliceMut::new(buffer)], &mut Default::default(), flags)?;
            Ok(Arrival {
                copied: message.bytes,
                was_cut: message.flags.contains(net::ReturnFlags::TRUNC),
                from: from_host(message.address),
            })
        };
        tape::fill(("receive", self, peek), buffer, receive, |arrival| arrival.copied)
    }

    /// Takes the socket's pending error.
    pub fn take_error(&self) -> Option<Errno> {
        tape::ask(("error", self), || net::sockopt::socket_error(self).flatten().err().map(Errno::from))
    }

    /// Passes an integer option on, if it is one that matters to the host. A refusal changes only tuning.
    #[allow(unsafe_code)]
    pub fn set_option(&self, option: SocketOption, value: i32) {
        tape::ask(("set option", self, value), || {
            let Some((level, number)) = host_option(option) else { return };
            let length = size_of::<i32>() as libc::socklen_t;
            // SAFETY: the pointer and the length describe `value`.
            unsafe {
                libc::setsockopt(self.as_fd().as_raw_fd(), level, number, (&raw const value).cast(), length)
            };
        })
    }
}
