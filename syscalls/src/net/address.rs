//! Socket addresses, and their layouts in guest memory.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use super::Domain;
use crate::abi::{Addr, Errno, Ptr, until_nul};
use crate::memory::Memory;

#[derive(Clone, PartialEq)]
pub enum Address {
    /// A path, or an abstract name that starts with a NUL.
    Unix(Vec<u8>),
    Inet(SocketAddr),
}

impl Address {
    pub const UNNAMED: Self = Self::Unix(Vec::new());

    /// What an unbound socket reports.
    pub(super) fn unspecified(domain: Domain) -> Self {
        match domain {
            Domain::Unix => Self::UNNAMED,
            Domain::Inet => Self::Inet((Ipv4Addr::UNSPECIFIED, 0).into()),
            Domain::Inet6 => Self::Inet((Ipv6Addr::UNSPECIFIED, 0).into()),
        }
    }

    /// `None` for `AF_UNSPEC`.
    pub(super) fn read(
        memory: &mut Memory,
        start: Addr,
        length: u32,
        domain: Domain,
    ) -> Result<Option<Self>, Errno> {
        const LONGEST_UNIX: u32 = 110;
        if !(2..=if domain == Domain::Unix { LONGEST_UNIX } else { 128 }).contains(&length) {
            return Err(Errno::EINVAL);
        }
        let mut bytes: Vec<u8> = memory.read_array(start.into(), length as usize)?;
        let family = u16::from_le_bytes([bytes[0], bytes[1]]);
        let shortest = if domain == Domain::Inet { 16 } else { 24 };
        Ok(Some(match domain {
            _ if family == 0 => return Ok(None),
            Domain::Unix if family != domain as u16 => return Err(Errno::EINVAL),
            Domain::Unix if bytes.get(2) == Some(&0) => Self::Unix(bytes.split_off(2)),
            Domain::Unix => Self::Unix(until_nul(&bytes[2..]).to_vec()),
            _ if length < shortest => return Err(Errno::EINVAL),
            _ if family != domain as u16 => return Err(Errno::EAFNOSUPPORT),
            _ => {
                bytes.resize(28, 0);
                let (port, words) = (u16::from_be_bytes([bytes[2], bytes[3]]), bytes.as_chunks::<4>().0);
                let ip6: [u8; 16] = std::array::from_fn(|index| bytes[8 + index]);
                let v6 = SocketAddrV6::new(
                    ip6.into(),
                    port,
                    u32::from_be_bytes(words[1]),
                    u32::from_le_bytes(words[6]),
                );
                Self::Inet(if domain == Domain::Inet { (words[1], port).into() } else { v6.into() })
            }
        }))
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let family = |domain: Domain| (domain as u16).to_le_bytes();
        match self {
            Self::Unix(name) => {
                let terminator: &[u8] =
                    if name.first().is_some_and(|&first| first != 0) { &[0] } else { &[] };
                [&family(Domain::Unix), &name[..], terminator].concat()
            }
            Self::Inet(SocketAddr::V4(v4)) => {
                [&family(Domain::Inet)[..], &v4.port().to_be_bytes(), &v4.ip().octets(), &[0; 8]].concat()
            }
            Self::Inet(SocketAddr::V6(v6)) => {
                let (flow, scope) = (v6.flowinfo().to_be_bytes(), v6.scope_id().to_le_bytes());
                [&family(Domain::Inet6)[..], &v6.port().to_be_bytes(), &flow, &v6.ip().octets(), &scope]
                    .concat()
            }
        }
    }

    /// As a socket of `domain` sees it: IPv6 sockets see IPv4 peers at mapped addresses.
    pub(super) fn seen_in(&self, domain: Domain) -> Self {
        let Self::Inet(address) = self else { return self.clone() };
        let ip = match (address.ip().to_canonical(), domain) {
            (IpAddr::V4(ip), Domain::Inet6) => ip.to_ipv6_mapped().into(),
            (ip, _) => ip,
        };
        Self::Inet((ip, address.port()).into())
    }
}

/// Writes as much of a value as fits, and its whole length, as the calls that take a `socklen_t *` do.
pub(super) fn write_sized(
    memory: &mut Memory,
    bytes: &[u8],
    out: Addr,
    length: Ptr<i32>,
) -> Result<usize, Errno> {
    let room = usize::try_from(memory.read(length)?).or(Err(Errno::EINVAL))?.min(bytes.len());
    memory.write_bytes(out, &bytes[..room])?;
    memory.write(length, bytes.len() as i32).map(|()| room)
}

/// Sending to "any" address means sending to this machine.
pub(super) fn concrete(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}

/// Whether a socket at `bound` takes what is sent to `target`.
pub(super) fn reaches(target: SocketAddr, bound: SocketAddr, is_ipv6_only: bool) -> bool {
    let (target_ip, bound_ip) = (target.ip().to_canonical(), bound.ip().to_canonical());
    let family_fits = target_ip.is_ipv4() == bound_ip.is_ipv4() || (bound_ip.is_ipv6() && !is_ipv6_only);
    target.port() == bound.port()
        && (target_ip == bound_ip || (bound_ip.is_unspecified() && target_ip.is_loopback() && family_fits))
}
