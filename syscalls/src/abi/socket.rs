//! Sockets' families, types, addresses and options, which `net` and the host layer share.

use std::fmt;
use std::net::SocketAddr;

/// An address family: `AF_UNIX`, `AF_INET`, `AF_INET6` or `AF_NETLINK`.
#[derive(Clone, Copy, PartialEq)]
pub enum Domain {
    Unix = 1,
    Inet = 2,
    Inet6 = 10,
    Netlink = 16,
}

/// `SOCK_STREAM`, `SOCK_DGRAM`, `SOCK_RAW` or `SOCK_SEQPACKET`.
#[derive(Clone, Copy, PartialEq)]
pub enum SocketKind {
    Stream = 1,
    Datagram = 2,
    /// Only netlink has these, and they carry datagrams too.
    Raw = 3,
    Packets = 5,
}

#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum SocketAddress {
    /// A path, or an abstract name that starts with a NUL.
    Unix(Vec<u8>),
    Inet(SocketAddr),
    Netlink {
        port: u32,
        groups: u32,
    },
}

impl SocketAddress {
    pub const UNNAMED: Self = Self::Unix(Vec::new());
}

impl fmt::Display for SocketAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(name) => match name.as_slice() {
                [] => out.write_str("an unnamed socket"),
                [0, name @ ..] => write!(out, "@{}", name.escape_ascii()),
                path => write!(out, "{}", String::from_utf8_lossy(path)),
            },
            Self::Inet(address) => address.fmt(out),
            Self::Netlink { port, .. } => write!(out, "netlink port {port}"),
        }
    }
}

pub const SOL_SOCKET: i32 = 1;
pub const IPPROTO_IP: i32 = 0;
pub const IPPROTO_TCP: i32 = 6;
pub const IPPROTO_UDP: i32 = 17;
pub const IPPROTO_IPV6: i32 = 41;
pub const SOL_NETLINK: i32 = 270;

/// What `setsockopt` and `getsockopt` call an option.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SocketOption {
    pub level: i32,
    pub number: i32,
}

/// Defines a constant for each option that we provide. The rest have a name only, for the warning.
macro_rules! socket_options {
    ($($level:ident { $($name:ident = $number:literal,)* } unsupported { $($other:ident = $code:literal,)* })*) => {
        $($(pub const $name: SocketOption = SocketOption { level: $level, number: $number };)*)*

        impl fmt::Display for SocketOption {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                match (self.level, self.number) {
                    $(
                        $(($level, $number) => out.write_str(stringify!($name)),)*
                        $(($level, $code) => out.write_str(stringify!($other)),)*
                    )*
                    (level, number) => write!(out, "{number} of level {level}"),
                }
            }
        }
    };
}

socket_options! {
    SOL_SOCKET {
        SO_DEBUG = 1, SO_REUSEADDR = 2, SO_TYPE = 3, SO_ERROR = 4, SO_DONTROUTE = 5, SO_BROADCAST = 6,
        SO_SNDBUF = 7, SO_RCVBUF = 8, SO_KEEPALIVE = 9, SO_OOBINLINE = 10, SO_NO_CHECK = 11, SO_PRIORITY = 12,
        SO_LINGER = 13, SO_REUSEPORT = 15, SO_PASSCRED = 16, SO_PEERCRED = 17, SO_RCVLOWAT = 18,
        SO_SNDLOWAT = 19, SO_RCVTIMEO = 20, SO_SNDTIMEO = 21, SO_BINDTODEVICE = 25, SO_ACCEPTCONN = 30,
        SO_PEERSEC = 31, SO_MARK = 36, SO_PROTOCOL = 38, SO_DOMAIN = 39, SO_BUSY_POLL = 46,
        SO_INCOMING_CPU = 49,
    } unsupported {
        SO_BSDCOMPAT = 14, SO_ATTACH_FILTER = 26, SO_DETACH_FILTER = 27, SO_PEERNAME = 28, SO_TIMESTAMP = 29,
        SO_SNDBUFFORCE = 32, SO_RCVBUFFORCE = 33, SO_PASSSEC = 34, SO_TIMESTAMPNS = 35, SO_TIMESTAMPING = 37,
        SO_RXQ_OVFL = 40, SO_PEEK_OFF = 42, SO_LOCK_FILTER = 44, SO_SELECT_ERR_QUEUE = 45,
        SO_MAX_PACING_RATE = 47, SO_ATTACH_BPF = 50, SO_ATTACH_REUSEPORT_CBPF = 51,
        SO_ATTACH_REUSEPORT_EBPF = 52, SO_MEMINFO = 55, SO_INCOMING_NAPI_ID = 56, SO_COOKIE = 57,
        SO_PEERGROUPS = 59, SO_ZEROCOPY = 60, SO_TXTIME = 61, SO_BINDTOIFINDEX = 62,
    }
    IPPROTO_IP {
        IP_TOS = 1, IP_TTL = 2, IP_OPTIONS = 4, IP_MTU_DISCOVER = 10, IP_RECVERR = 11,
        IP_BIND_ADDRESS_NO_PORT = 24, IP_MULTICAST_TTL = 33, IP_MULTICAST_LOOP = 34, IP_MULTICAST_ALL = 49,
    } unsupported {
        IP_HDRINCL = 3, IP_ROUTER_ALERT = 5, IP_RECVOPTS = 6, IP_RETOPTS = 7, IP_PKTINFO = 8,
        IP_PKTOPTIONS = 9, IP_RECVTTL = 12, IP_RECVTOS = 13, IP_MTU = 14, IP_FREEBIND = 15, IP_PASSSEC = 18,
        IP_TRANSPARENT = 19, IP_RECVORIGDSTADDR = 20, IP_MINTTL = 21, IP_NODEFRAG = 22, IP_MULTICAST_IF = 32,
        IP_ADD_MEMBERSHIP = 35, IP_DROP_MEMBERSHIP = 36, IP_ADD_SOURCE_MEMBERSHIP = 39,
        IP_DROP_SOURCE_MEMBERSHIP = 40, MCAST_JOIN_GROUP = 42, MCAST_LEAVE_GROUP = 45, IP_UNICAST_IF = 50,
    }
    IPPROTO_TCP {
        TCP_NODELAY = 1, TCP_MAXSEG = 2, TCP_CORK = 3, TCP_KEEPIDLE = 4, TCP_KEEPINTVL = 5, TCP_KEEPCNT = 6,
        TCP_SYNCNT = 7, TCP_LINGER2 = 8, TCP_DEFER_ACCEPT = 9, TCP_WINDOW_CLAMP = 10, TCP_INFO = 11,
        TCP_QUICKACK = 12, TCP_CONGESTION = 13, TCP_THIN_LINEAR_TIMEOUTS = 16, TCP_USER_TIMEOUT = 18,
        TCP_FASTOPEN = 23, TCP_NOTSENT_LOWAT = 25,
    } unsupported {
        TCP_MD5SIG = 14, TCP_THIN_DUPACK = 17, TCP_REPAIR = 19, TCP_TIMESTAMP = 24, TCP_CC_INFO = 26,
        TCP_SAVE_SYN = 27, TCP_FASTOPEN_CONNECT = 30, TCP_ULP = 31, TCP_ZEROCOPY_RECEIVE = 35, TCP_INQ = 36,
    }
    IPPROTO_UDP {} unsupported {
        UDP_CORK = 1, UDP_ENCAP = 100, UDP_NO_CHECK6_TX = 101, UDP_NO_CHECK6_RX = 102, UDP_SEGMENT = 103,
        UDP_GRO = 104,
    }
    IPPROTO_IPV6 {
        IPV6_UNICAST_HOPS = 16, IPV6_MULTICAST_HOPS = 18, IPV6_MULTICAST_LOOP = 19, IPV6_MTU_DISCOVER = 23,
        IPV6_RECVERR = 25, IPV6_V6ONLY = 26, IPV6_MULTICAST_ALL = 29, IPV6_DONTFRAG = 62, IPV6_TCLASS = 67,
    } unsupported {
        IPV6_ADDRFORM = 1, IPV6_CHECKSUM = 7, IPV6_MULTICAST_IF = 17, IPV6_JOIN_GROUP = 20,
        IPV6_LEAVE_GROUP = 21, IPV6_MTU = 24, IPV6_FLOWINFO_SEND = 33, IPV6_RECVPKTINFO = 49,
        IPV6_PKTINFO = 50, IPV6_RECVHOPLIMIT = 51, IPV6_RECVTCLASS = 66, IPV6_ADDR_PREFERENCES = 72,
        IPV6_TRANSPARENT = 75, IPV6_FREEBIND = 78,
    }
    SOL_NETLINK {
        NETLINK_ADD_MEMBERSHIP = 1, NETLINK_DROP_MEMBERSHIP = 2, NETLINK_NO_ENOBUFS = 5, NETLINK_EXT_ACK = 11,
        NETLINK_GET_STRICT_CHK = 12,
    } unsupported {
        NETLINK_PKTINFO = 3, NETLINK_BROADCAST_ERROR = 4, NETLINK_LISTEN_ALL_NSID = 8,
        NETLINK_LIST_MEMBERSHIPS = 9, NETLINK_CAP_ACK = 10,
    }
}

/// `struct ucred`: who is at the other end of a Unix socket.
#[derive(Clone, Copy, zerocopy::IntoBytes, zerocopy::Immutable)]
#[repr(C)]
pub struct PeerCredentials {
    pub pid: i32,
    pub user: u32,
    pub group: u32,
}

impl PeerCredentials {
    pub const NOBODY: Self = Self { pid: 0, user: u32::MAX, group: u32::MAX };
}

/// An unknown peer must not pass for root, as zeros would.
impl Default for PeerCredentials {
    fn default() -> Self {
        Self::NOBODY
    }
}
