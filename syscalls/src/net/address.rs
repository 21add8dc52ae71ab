//! Socket addresses in guest memory, and which of them lead to one another. The rest of `net` calls this.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use zerocopy::{FromBytes, IntoBytes};

use super::netlink::KERNEL_ADDRESS;
use super::{Socket, interfaces};
use crate::abi::socket::{Domain, SocketAddress};
use crate::abi::{Addr, Errno, Ptr, guest_struct, until_nul};
use crate::memory::Memory;

const AF_UNSPEC: u16 = 0;
const FAMILY_SIZE: usize = size_of::<u16>();
const SOCKADDR_UN_SIZE: usize = 110;
const SOCKADDR_STORAGE_SIZE: usize = 128;
/// A `sockaddr_in6` may leave out its scope, as in RFC 2133.
const SHORTEST_SOCKADDR_IN6: usize = 24;

guest_struct! {
    /// `sockaddr_in`. The arrays are in network byte order.
    struct SockaddrIn {
        family: u16,
        port: [u8; 2],
        ip: [u8; 4],
        zeros: [u8; 8],
    }

    /// `sockaddr_in6`. The arrays are in network byte order.
    struct SockaddrIn6 {
        family: u16,
        port: [u8; 2],
        flow: [u8; 4],
        ip: [u8; 16],
        scope: u32,
    }

    /// `sockaddr_nl`.
    struct SockaddrNl {
        family: u16,
        padding: u16,
        port: u32,
        groups: u32,
    }
}

impl SocketAddress {
    /// What an unbound socket reports.
    pub(super) fn unspecified(domain: Domain) -> Self {
        match domain {
            Domain::Unix => Self::UNNAMED,
            Domain::Inet => Self::Inet((Ipv4Addr::UNSPECIFIED, 0).into()),
            Domain::Inet6 => Self::Inet((Ipv6Addr::UNSPECIFIED, 0).into()),
            Domain::Netlink => KERNEL_ADDRESS,
        }
    }

    /// Reads an address that is meant for a socket of `domain`. `None` stands for `AF_UNSPEC`.
    pub(super) fn read(
        memory: &mut Memory,
        start: Addr,
        length: u32,
        domain: Domain,
    ) -> Result<Option<Self>, Errno> {
        let length = length as usize;
        let longest = if domain == Domain::Unix { SOCKADDR_UN_SIZE } else { SOCKADDR_STORAGE_SIZE };
        if !(FAMILY_SIZE..=longest).contains(&length) {
            return Err(Errno::EINVAL);
        }
        let bytes: Vec<u8> = memory.read_array(start.into(), length)?;
        let family = u16::from_le_bytes([bytes[0], bytes[1]]);
        if family == AF_UNSPEC {
            return Ok(None);
        }
        let address = match domain {
            Domain::Unix | Domain::Netlink if family != domain as u16 => return Err(Errno::EINVAL),
            Domain::Unix => decode_unix(&bytes[FAMILY_SIZE..]),
            Domain::Inet => decode_inet(&bytes)?,
            Domain::Inet6 => decode_inet6(bytes)?,
            Domain::Netlink => decode_netlink(&bytes)?,
        };
        if family != domain as u16 {
            return Err(Errno::EAFNOSUPPORT);
        }
        Ok(Some(address))
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        match self {
            Self::Unix(name) => {
                let mut bytes = (Domain::Unix as u16).to_le_bytes().to_vec();
                bytes.extend(name);
                if self.as_path().is_some() {
                    bytes.push(0);
                }
                bytes
            }
            Self::Inet(SocketAddr::V4(address)) => {
                let encoded = SockaddrIn {
                    family: Domain::Inet as u16,
                    port: address.port().to_be_bytes(),
                    ip: address.ip().octets(),
                    zeros: [0; 8],
                };
                encoded.as_bytes().to_vec()
            }
            Self::Inet(SocketAddr::V6(address)) => {
                let encoded = SockaddrIn6 {
                    family: Domain::Inet6 as u16,
                    port: address.port().to_be_bytes(),
                    flow: address.flowinfo().to_be_bytes(),
                    ip: address.ip().octets(),
                    scope: address.scope_id(),
                };
                encoded.as_bytes().to_vec()
            }
            &Self::Netlink { port, groups } => {
                SockaddrNl { family: Domain::Netlink as u16, padding: 0, port, groups }.as_bytes().to_vec()
            }
        }
    }

    /// The path of a Unix address that is neither abstract nor unnamed.
    pub(super) fn as_path(&self) -> Option<&[u8]> {
        match self {
            Self::Unix(name) if name.first().is_some_and(|&first| first != 0) => Some(name),
            _ => None,
        }
    }

    /// The address as a socket of `domain` sees it: IPv6 sockets see IPv4 peers at mapped addresses.
    pub(super) fn seen_in(&self, domain: Domain) -> Self {
        let Self::Inet(address) = self else { return self.clone() };
        let ip = match address.ip().to_canonical() {
            IpAddr::V4(ip) if domain == Domain::Inet6 => ip.to_ipv6_mapped().into(),
            ip => ip,
        };
        Self::Inet((ip, address.port()).into())
    }

    /// Where something that is sent here goes: "any" address means this machine.
    pub(super) fn as_destination(&self) -> Self {
        let Self::Inet(address) = self else { return self.clone() };
        Self::Inet(concrete(*address))
    }
}

fn decode_unix(name: &[u8]) -> SocketAddress {
    let is_abstract = name.starts_with(&[0]);
    SocketAddress::Unix(if is_abstract { name } else { until_nul(name) }.to_vec())
}

fn decode_inet(bytes: &[u8]) -> Result<SocketAddress, Errno> {
    let (address, _) = SockaddrIn::read_from_prefix(bytes).or(Err(Errno::EINVAL))?;
    Ok(SocketAddress::Inet((address.ip, u16::from_be_bytes(address.port)).into()))
}

fn decode_inet6(mut bytes: Vec<u8>) -> Result<SocketAddress, Errno> {
    if bytes.len() < SHORTEST_SOCKADDR_IN6 {
        return Err(Errno::EINVAL);
    }
    bytes.resize(size_of::<SockaddrIn6>(), 0);
    let address = SockaddrIn6::read_from_bytes(&bytes).or(Err(Errno::EINVAL))?;
    let port = u16::from_be_bytes(address.port);
    let flow = u32::from_be_bytes(address.flow);
    Ok(SocketAddress::Inet(SocketAddrV6::new(address.ip.into(), port, flow, address.scope).into()))
}

fn decode_netlink(bytes: &[u8]) -> Result<SocketAddress, Errno> {
    let (address, _) = SockaddrNl::read_from_prefix(bytes).or(Err(Errno::EINVAL))?;
    Ok(SocketAddress::Netlink { port: address.port, groups: address.groups })
}

impl Socket {
    /// Reads the address that it is to connect or send to. For UDP over IPv6, that may be an IPv4 one.
    pub fn read_destination(
        &self,
        memory: &mut Memory,
        start: Addr,
        length: u32,
    ) -> Result<Option<SocketAddress>, Errno> {
        if self.domain == Domain::Inet6
            && self.is_udp()
            && let Ok(Some(ipv4)) = SocketAddress::read(memory, start, length, Domain::Inet)
        {
            return Ok(Some(ipv4.as_destination().seen_in(Domain::Inet6)));
        }
        SocketAddress::read(memory, start, length, self.domain)
    }
}

/// Writes as much of a value as fits, and its whole length, as the calls that take a `socklen_t *` do.
/// Returns how much fitted.
pub(super) fn write_sized(
    memory: &mut Memory,
    bytes: &[u8],
    out: Addr,
    length: Ptr<i32>,
) -> Result<usize, Errno> {
    let room = usize::try_from(memory.read(length)?).or(Err(Errno::EINVAL))?;
    let fitting = room.min(bytes.len());
    memory.write_bytes(out, &bytes[..fitting])?;
    memory.write(length, bytes.len() as i32)?;
    Ok(fitting)
}

/// Replaces "any" address with this machine's.
pub(super) fn concrete(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}

/// Whether binding to `bound` takes in the address `ip`.
pub(super) fn covers(bound: IpAddr, ip: IpAddr, is_ipv6_only: bool) -> bool {
    let bound = bound.to_canonical();
    let ip = ip.to_canonical();
    let family_fits = ip.is_ipv4() == bound.is_ipv4() || (bound.is_ipv6() && !is_ipv6_only);
    ip == bound || (bound.is_unspecified() && family_fits)
}

/// Whether a socket at `bound` takes what is sent to `target`.
pub(super) fn reaches(target: SocketAddr, bound: SocketAddr, is_ipv6_only: bool) -> bool {
    let ip = target.ip().to_canonical();
    let is_here = ip == bound.ip().to_canonical() || ip.is_loopback() || interfaces::is_virtual(ip);
    target.port() == bound.port() && is_here && covers(bound.ip(), ip, is_ipv6_only)
}
