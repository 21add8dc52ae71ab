//! Sockets' families, types, addresses and options, which `net` and the host layer share.

use std::net::SocketAddr;

/// An address family: `AF_UNIX`, `AF_INET` or `AF_INET6`.
#[derive(Clone, Copy, PartialEq)]
pub enum Domain {
    Unix = 1,
    Inet = 2,
    Inet6 = 10,
}

/// `SOCK_STREAM`, `SOCK_DGRAM` or `SOCK_SEQPACKET`.
#[derive(Clone, Copy, PartialEq)]
pub enum SocketKind {
    Stream = 1,
    Datagram = 2,
    Packets = 5,
}

#[derive(Clone, PartialEq)]
pub enum SocketAddress {
    /// A path, or an abstract name that starts with a NUL.
    Unix(Vec<u8>),
    Inet(SocketAddr),
}

impl SocketAddress {
    pub const UNNAMED: Self = Self::Unix(Vec::new());
}

pub const SOL_SOCKET: i32 = 1;
pub const IPPROTO_IP: i32 = 0;
pub const IPPROTO_TCP: i32 = 6;
pub const IPPROTO_UDP: i32 = 17;
pub const IPPROTO_IPV6: i32 = 41;

/// What `setsockopt` and `getsockopt` call an option.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SocketOption {
    pub level: i32,
    pub number: i32,
}

macro_rules! socket_options {
    ($($level:ident { $($name:ident = $number:literal,)* })*) => {
        $($(pub const $name: SocketOption = SocketOption { level: $level, number: $number };)*)*
    };
}

socket_options! {
    SOL_SOCKET {
        SO_REUSEADDR = 2, SO_TYPE = 3, SO_ERROR = 4, SO_BROADCAST = 6, SO_SNDBUF = 7, SO_RCVBUF = 8,
        SO_KEEPALIVE = 9, SO_PRIORITY = 12, SO_LINGER = 13, SO_REUSEPORT = 15, SO_PASSCRED = 16,
        SO_PEERCRED = 17, SO_RCVTIMEO = 20, SO_SNDTIMEO = 21, SO_ACCEPTCONN = 30, SO_PROTOCOL = 38,
        SO_DOMAIN = 39,
    }
    IPPROTO_IP {
        IP_TOS = 1, IP_TTL = 2, IP_MTU_DISCOVER = 10, IP_RECVERR = 11,
    }
    IPPROTO_TCP {
        TCP_NODELAY = 1, TCP_MAXSEG = 2, TCP_CORK = 3, TCP_KEEPIDLE = 4, TCP_KEEPINTVL = 5, TCP_KEEPCNT = 6,
        TCP_DEFER_ACCEPT = 9, TCP_QUICKACK = 12, TCP_USER_TIMEOUT = 18, TCP_NOTSENT_LOWAT = 25,
    }
    IPPROTO_IPV6 {
        IPV6_UNICAST_HOPS = 16, IPV6_RECVERR = 25, IPV6_V6ONLY = 26, IPV6_TCLASS = 67,
    }
}

super::guest_struct! {
    /// `struct ucred`: who is at the other end of a Unix socket.
    pub struct PeerCredentials {
        pub pid: i32,
        pub user: u32,
        pub group: u32,
    }
}
