//! The virtual machine's network interfaces, which `netlink`, the `SIOCGIF*` requests and /proc describe.
//!
//! Guests can reach the outside, so there is an Ethernet interface: with loopback alone, `getaddrinfo` with
//! `AI_ADDRCONFIG` finds nothing. Its addresses are reserved for documentation, so they hide no real peer.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use zerocopy::IntoBytes;

use crate::abi::socket::SocketAddress;
use crate::abi::{Addr, Errno, Ptr, guest_struct, text_field, until_nul};
use crate::memory::Memory;

const IFF_UP: u32 = 0x1;
const IFF_BROADCAST: u32 = 0x2;
const IFF_LOOPBACK: u32 = 0x8;
const IFF_RUNNING: u32 = 0x40;
const IFF_LOWER_UP: u32 = 0x10000;
const ARPHRD_ETHER: u16 = 1;
const ARPHRD_LOOPBACK: u16 = 772;
const IFNAMSIZ: usize = 16;
pub(super) const IFA_F_PERMANENT: u8 = 0x80;
pub(super) const TRANSMIT_QUEUE_LENGTH: u32 = 1000;

pub(super) struct Interface {
    pub index: u32,
    pub name: &'static str,
    pub flags: u32,
    pub mtu: u32,
    pub hardware_kind: u16,
    pub hardware_address: [u8; 6],
    pub ipv4: Ipv4Addr,
    pub ipv4_prefix: u8,
    pub ipv6: Ipv6Addr,
    pub ipv6_prefix: u8,
}

pub(super) static INTERFACES: [Interface; 2] = [
    Interface {
        index: 1,
        name: "lo",
        flags: IFF_UP | IFF_LOOPBACK | IFF_RUNNING | IFF_LOWER_UP,
        mtu: 65536,
        hardware_kind: ARPHRD_LOOPBACK,
        hardware_address: [0; 6],
        ipv4: Ipv4Addr::LOCALHOST,
        ipv4_prefix: 8,
        ipv6: Ipv6Addr::LOCALHOST,
        ipv6_prefix: 128,
    },
    Interface {
        index: 2,
        name: "eth0",
        flags: IFF_UP | IFF_BROADCAST | IFF_RUNNING | IFF_LOWER_UP,
        mtu: 1500,
        hardware_kind: ARPHRD_ETHER,
        hardware_address: [2, 0, 0, 0, 0, 2],
        ipv4: Ipv4Addr::new(203, 0, 113, 2),
        ipv4_prefix: 24,
        ipv6: Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2),
        ipv6_prefix: 64,
    },
];

impl Interface {
    pub fn with_index(index: u32) -> Result<&'static Self, Errno> {
        INTERFACES.iter().find(|interface| interface.index == index).ok_or(Errno::ENODEV)
    }

    pub fn named(name: &[u8]) -> Result<&'static Self, Errno> {
        INTERFACES.iter().find(|interface| interface.name.as_bytes() == name).ok_or(Errno::ENODEV)
    }

    pub fn is_loopback(&self) -> bool {
        self.flags & IFF_LOOPBACK != 0
    }

    fn netmask(&self) -> Ipv4Addr {
        Ipv4Addr::from(u32::MAX << (32 - self.ipv4_prefix))
    }

    pub fn broadcast(&self) -> Option<Ipv4Addr> {
        (self.flags & IFF_BROADCAST != 0).then(|| self.ipv4 | !self.netmask())
    }
}

/// Whether an address is one of the virtual machine's that the host does not have.
pub(super) fn is_virtual(ip: IpAddr) -> bool {
    let ip = ip.to_canonical();
    !ip.is_loopback() && INTERFACES.iter().any(|interface| ip == interface.ipv4 || ip == interface.ipv6)
}

/// The text of /proc/net/if_inet6.
pub fn ipv6_address_list() -> String {
    const IPV6_ADDR_LOOPBACK: u8 = 0x10;
    let mut text = String::new();
    for interface in &INTERFACES {
        let Interface { index, name, ipv6_prefix, .. } = interface;
        let address = interface.ipv6.to_bits();
        let scope = if interface.is_loopback() { IPV6_ADDR_LOOPBACK } else { 0 };
        text += &format!(
            "{address:032x} {index:02x} {ipv6_prefix:02x} {scope:02x} {IFA_F_PERMANENT:02x} {name:>8}\n"
        );
    }
    text
}

guest_struct! {
    /// `ifreq`.
    struct InterfaceRequest {
        name: [u8; IFNAMSIZ],
        /// A union, whose member depends on the request.
        value: [u8; 24],
    }

    /// `ifconf`.
    struct InterfaceList {
        length: i32,
        padding: u32,
        start: Addr,
    }
}

/// Answers a request of netdevice(7) that reads something. `None` says that it is no such request.
pub(super) fn ioctl(memory: &mut Memory, request: u32, argument: Addr) -> Option<Result<(), Errno>> {
    const SIOCGIFNAME: u32 = 0x8910;
    const SIOCGIFCONF: u32 = 0x8912;
    const SIOCGIFFLAGS: u32 = 0x8913;
    const SIOCGIFADDR: u32 = 0x8915;
    const SIOCGIFDSTADDR: u32 = 0x8917;
    const SIOCGIFBRDADDR: u32 = 0x8919;
    const SIOCGIFNETMASK: u32 = 0x891b;
    const SIOCGIFMETRIC: u32 = 0x891d;
    const SIOCGIFMTU: u32 = 0x8921;
    const SIOCGIFHWADDR: u32 = 0x8927;
    const SIOCGIFINDEX: u32 = 0x8933;
    const SIOCGIFTXQLEN: u32 = 0x8942;
    const SIOCGIFMAP: u32 = 0x8970;
    let property: fn(&Interface) -> Vec<u8> = match request {
        SIOCGIFNAME => return Some(name_of_index(memory, argument.into())),
        SIOCGIFCONF => return Some(list_addresses(memory, argument.into())),
        SIOCGIFFLAGS => |interface| (interface.flags as u16).as_bytes().to_vec(),
        SIOCGIFADDR | SIOCGIFDSTADDR => |interface| encode(interface.ipv4),
        SIOCGIFBRDADDR => |interface| encode(interface.broadcast().unwrap_or(Ipv4Addr::UNSPECIFIED)),
        SIOCGIFNETMASK => |interface| encode(interface.netmask()),
        SIOCGIFMETRIC => |_| 0_u32.as_bytes().to_vec(),
        SIOCGIFMTU => |interface| interface.mtu.as_bytes().to_vec(),
        SIOCGIFHWADDR => {
            |interface| [interface.hardware_kind.as_bytes(), &interface.hardware_address].concat()
        }
        SIOCGIFINDEX => |interface| interface.index.as_bytes().to_vec(),
        SIOCGIFTXQLEN => |_| TRANSMIT_QUEUE_LENGTH.as_bytes().to_vec(),
        // No interface has an interrupt, a port or memory of its own.
        SIOCGIFMAP => |_| InterfaceRequest::default().value.to_vec(),
        _ => return None,
    };
    Some(report_property(memory, argument.into(), property))
}

fn encode(ip: Ipv4Addr) -> Vec<u8> {
    SocketAddress::Inet((ip, 0).into()).encode()
}

fn report_property(
    memory: &mut Memory,
    pointer: Ptr<InterfaceRequest>,
    property: fn(&Interface) -> Vec<u8>,
) -> Result<(), Errno> {
    let request = memory.read(pointer)?;
    let interface = Interface::named(until_nul(&request.name))?;
    memory.write_bytes(pointer.addr + IFNAMSIZ as u64, &property(interface))
}

fn name_of_index(memory: &mut Memory, pointer: Ptr<InterfaceRequest>) -> Result<(), Errno> {
    let index = memory.read((pointer.addr + IFNAMSIZ as u64).into())?;
    memory.write_bytes(pointer.addr, &text_field::<IFNAMSIZ>(Interface::with_index(index)?.name.as_bytes()))
}

/// Lists as many IPv4 addresses as fit. With no buffer, it reports the room that all would need.
fn list_addresses(memory: &mut Memory, pointer: Ptr<InterfaceList>) -> Result<(), Errno> {
    const ENTRY_SIZE: usize = size_of::<InterfaceRequest>();
    let mut list = memory.read(pointer)?;
    let mut entries = Vec::new();
    for interface in &INTERFACES {
        entries.extend(text_field::<IFNAMSIZ>(interface.name.as_bytes()));
        entries.extend(encode(interface.ipv4));
        entries.resize(entries.len().next_multiple_of(ENTRY_SIZE), 0);
    }
    if !list.start.is_null() {
        entries.truncate(list.length.max(0) as usize / ENTRY_SIZE * ENTRY_SIZE);
        memory.write_bytes(list.start, &entries)?;
    }
    list.length = entries.len() as i32;
    memory.write(pointer, list)
}
