//! The kernel's side of a `NETLINK_ROUTE` socket, per rtnetlink(7): it answers questions about `interfaces`.
//! They never change, so a socket that joins a group hears nothing.

use std::net::IpAddr;

use zerocopy::{FromBytes, IntoBytes};

use super::BoundName;
use super::inbox::Envelope;
use super::interfaces::{IFA_F_PERMANENT, INTERFACES, Interface, TRANSMIT_QUEUE_LENGTH};
use super::socket::Socket;
use crate::Kernel;
use crate::abi::socket::{Domain, SocketAddress};
use crate::abi::{Errno, guest_struct, until_nul};

/// Messages and attributes start at multiples of this.
const ALIGNMENT: usize = 4;
const KERNEL_PORT: u32 = 0;
pub(super) const KERNEL_ADDRESS: SocketAddress = SocketAddress::Netlink { port: KERNEL_PORT, groups: 0 };

const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const RTM_NEWLINK: u16 = 16;
const RTM_GETLINK: u16 = 18;
const RTM_NEWADDR: u16 = 20;
const RTM_GETADDR: u16 = 22;

const NLM_F_REQUEST: u16 = 0x1;
const NLM_F_MULTI: u16 = 0x2;
const NLM_F_ACK: u16 = 0x4;
const NLM_F_DUMP: u16 = 0x300;

const IFLA_IFNAME: u16 = 3;

guest_struct! {
    /// `nlmsghdr`.
    struct NetlinkHeader {
        length: u32,
        kind: u16,
        flags: u16,
        sequence: u32,
        port: u32,
    }

    /// `rtattr`.
    struct AttributeHeader {
        length: u16,
        kind: u16,
    }

    /// `ifinfomsg`.
    struct LinkHeader {
        family: u16,
        hardware_kind: u16,
        index: u32,
        flags: u32,
        changed_flags: u32,
    }

    /// `ifaddrmsg`.
    struct AddressHeader {
        family: u8,
        prefix: u8,
        flags: u8,
        scope: u8,
        index: u32,
    }
}

/// One message from the guest.
struct NetlinkRequest<'a> {
    header: NetlinkHeader,
    body: &'a [u8],
    /// The port of the socket that sent it.
    sender: u32,
}

impl Socket {
    /// Port 0 asks for the process's pid, or else for a free negative number.
    pub fn bind_netlink(&self, k: &mut Kernel, wanted: u32, groups: u32) -> Result<u32, Errno> {
        const FIRST_SPARE_PORT: i32 = -4097;
        let name = |port| BoundName::Address(SocketAddress::Netlink { port, groups: 0 });
        let is_free = |port: &u32| !k.network.is_name_taken(&name(*port));
        let port = match self.local() {
            // Binding again may change only the groups.
            Some(SocketAddress::Netlink { port, .. }) if port == wanted => port,
            Some(_) => return Err(Errno::EINVAL),
            None if wanted == 0 => {
                let candidates = [k.task().process.0].into_iter().chain((i32::MIN..=FIRST_SPARE_PORT).rev());
                candidates.map(i32::cast_unsigned).find(is_free).ok_or(Errno::EADDRINUSE)?
            }
            None if is_free(&wanted) => wanted,
            None => return Err(Errno::EADDRINUSE),
        };
        self.register(k, name(port), SocketAddress::Netlink { port, groups });
        Ok(port)
    }

    /// Its own port, for talking to `address`. That must be the kernel's.
    fn port_towards(&self, k: &mut Kernel, address: &SocketAddress) -> Result<u32, Errno> {
        if !matches!(address, SocketAddress::Netlink { port: KERNEL_PORT, .. }) {
            return Err(k.unsupported("a netlink message from one process to another", Errno::EPERM));
        }
        match self.local() {
            Some(SocketAddress::Netlink { port, .. }) => Ok(port),
            _ => self.bind_netlink(k, 0, 0),
        }
    }

    /// A netlink socket talks to the kernel anyway, so this only binds it.
    pub fn connect_netlink(&self, k: &mut Kernel, address: &SocketAddress) -> Result<(), Errno> {
        self.port_towards(k, address).map(drop)
    }

    /// Answers each request in a datagram at once.
    pub fn send_netlink(
        &self,
        k: &mut Kernel,
        bytes: &[u8],
        to: Option<&SocketAddress>,
    ) -> Result<usize, Errno> {
        const HEADER_SIZE: usize = size_of::<NetlinkHeader>();
        let sender = self.port_towards(k, to.unwrap_or(&KERNEL_ADDRESS))?;
        let mut rest = bytes;
        while let Ok((header, _)) = NetlinkHeader::read_from_prefix(rest)
            && let Some(body) = rest.get(HEADER_SIZE..header.length as usize)
        {
            let request = NetlinkRequest { header, body, sender };
            for datagram in request.answer(k) {
                self.deliver_from_kernel(&datagram);
            }
            rest = rest.get((header.length as usize).next_multiple_of(ALIGNMENT)..).unwrap_or_default();
        }
        Ok(bytes.len())
    }

    fn deliver_from_kernel(&self, datagram: &[u8]) {
        if self.room() == 0 {
            self.state.borrow_mut().error = Some(Errno::ENOBUFS);
        } else {
            self.inbox
                .borrow_mut()
                .push(datagram, Envelope { from: Some(KERNEL_ADDRESS), ..Envelope::default() });
        }
        self.note_edge(true, false);
    }
}

impl NetlinkRequest<'_> {
    /// The datagrams that the kernel sends back.
    fn answer(&self, k: &mut Kernel) -> Vec<Vec<u8>> {
        let NetlinkHeader { kind, flags, .. } = self.header;
        let is_dump = flags & NLM_F_DUMP != 0;
        let mut datagrams = Vec::new();
        let result = match kind {
            // Linux does nothing for control messages, which are numbered below its own kinds.
            _ if flags & NLM_F_REQUEST == 0 || kind < RTM_NEWLINK => Ok(()),
            RTM_GETLINK if is_dump => {
                return self.dump(RTM_NEWLINK, INTERFACES.iter().map(describe_link).collect());
            }
            RTM_GETADDR if is_dump => return self.dump(RTM_NEWADDR, self.addresses()),
            RTM_GETLINK => self.find_link().map(|interface| {
                datagrams.push(self.reply(RTM_NEWLINK, 0, &describe_link(interface)));
            }),
            _ => Err(k.unsupported(format!("the netlink request {}", name_of(kind)), Errno::EOPNOTSUPP)),
        };
        if result.is_err() || flags & NLM_F_ACK != 0 {
            datagrams.push(self.acknowledgement(result));
        }
        datagrams
    }

    fn reply(&self, kind: u16, flags: u16, body: &[u8]) -> Vec<u8> {
        let length = (size_of::<NetlinkHeader>() + body.len()) as u32;
        let header = NetlinkHeader { length, kind, flags, sequence: self.header.sequence, port: self.sender };
        [header.as_bytes(), body].concat()
    }

    /// One datagram with a message for each body, and another that ends the list.
    fn dump(&self, kind: u16, bodies: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
        let list = bodies.iter().flat_map(|body| self.reply(kind, NLM_F_MULTI, body)).collect();
        vec![list, self.reply(NLMSG_DONE, NLM_F_MULTI, 0_i32.as_bytes())]
    }

    /// `nlmsgerr`, which quotes a failed request in full.
    fn acknowledgement(&self, result: Result<(), Errno>) -> Vec<u8> {
        const NLM_F_CAPPED: u16 = 0x100;
        let (code, flags, quoted) = match result {
            Ok(()) => (0, NLM_F_CAPPED, &[][..]),
            Err(errno) => (-i32::from(errno.0), 0, self.body),
        };
        let mut body = [code.as_bytes(), self.header.as_bytes(), quoted].concat();
        body.resize(body.len().next_multiple_of(ALIGNMENT), 0);
        self.reply(NLMSG_ERROR, flags, &body)
    }

    /// The addresses of the family that it asks for. Any other family gets them all.
    fn addresses(&self) -> Vec<Vec<u8>> {
        let asks_for = |domain: Domain| self.body.first() == Some(&(domain as u8));
        let mut bodies = Vec::new();
        if !asks_for(Domain::Inet6) {
            bodies.extend(
                INTERFACES.iter().map(|interface| describe_address(interface, interface.ipv4.into())),
            );
        }
        if !asks_for(Domain::Inet) {
            bodies.extend(
                INTERFACES.iter().map(|interface| describe_address(interface, interface.ipv6.into())),
            );
        }
        bodies
    }

    /// The interface that it names, by index or else by name.
    fn find_link(&self) -> Result<&'static Interface, Errno> {
        let (link, mut attributes) = LinkHeader::read_from_prefix(self.body).or(Err(Errno::EINVAL))?;
        if link.index != 0 {
            return Interface::with_index(link.index);
        }
        while let Ok((attribute, _)) = AttributeHeader::read_from_prefix(attributes)
            && let Some(value) = attributes.get(size_of::<AttributeHeader>()..attribute.length.into())
        {
            if attribute.kind == IFLA_IFNAME {
                return Interface::named(until_nul(value));
            }
            let size = usize::from(attribute.length).next_multiple_of(ALIGNMENT);
            attributes = attributes.get(size..).unwrap_or_default();
        }
        Err(Errno::EINVAL)
    }
}

/// Each kind of object has four kinds of request, numbered from `RTM_NEWLINK`.
fn name_of(kind: u16) -> String {
    const VERBS: [&str; 4] = ["NEW", "DEL", "GET", "SET"];
    const OBJECTS: [&str; 8] = ["LINK", "ADDR", "ROUTE", "NEIGH", "RULE", "QDISC", "TCLASS", "TFILTER"];
    let number = usize::from(kind - RTM_NEWLINK);
    match OBJECTS.get(number / VERBS.len()) {
        Some(object) => format!("RTM_{}{object}", VERBS[number % VERBS.len()]),
        None => kind.to_string(),
    }
}

fn append_attribute(body: &mut Vec<u8>, kind: u16, value: &[u8]) {
    let length = (size_of::<AttributeHeader>() + value.len()) as u16;
    body.extend(AttributeHeader { length, kind }.as_bytes());
    body.extend(value);
    body.resize(body.len().next_multiple_of(ALIGNMENT), 0);
}

fn describe_link(interface: &Interface) -> Vec<u8> {
    const IFLA_ADDRESS: u16 = 1;
    const IFLA_BROADCAST: u16 = 2;
    const IFLA_MTU: u16 = 4;
    const IFLA_TXQLEN: u16 = 13;
    const IFLA_OPERSTATE: u16 = 16;
    const IF_OPER_UNKNOWN: u8 = 0;
    const IF_OPER_UP: u8 = 6;
    let header = LinkHeader {
        hardware_kind: interface.hardware_kind,
        index: interface.index,
        flags: interface.flags,
        ..LinkHeader::default()
    };
    let broadcast = if interface.is_loopback() { [0; 6] } else { [0xff; 6] };
    let state = if interface.is_loopback() { IF_OPER_UNKNOWN } else { IF_OPER_UP };
    let mut body = header.as_bytes().to_vec();
    append_attribute(&mut body, IFLA_IFNAME, format!("{}\0", interface.name).as_bytes());
    append_attribute(&mut body, IFLA_TXQLEN, TRANSMIT_QUEUE_LENGTH.as_bytes());
    append_attribute(&mut body, IFLA_OPERSTATE, &[state]);
    append_attribute(&mut body, IFLA_MTU, interface.mtu.as_bytes());
    append_attribute(&mut body, IFLA_ADDRESS, &interface.hardware_address);
    append_attribute(&mut body, IFLA_BROADCAST, &broadcast);
    body
}

fn describe_address(interface: &Interface, ip: IpAddr) -> Vec<u8> {
    const IFA_ADDRESS: u16 = 1;
    const IFA_LOCAL: u16 = 2;
    const IFA_LABEL: u16 = 3;
    const IFA_BROADCAST: u16 = 4;
    const IFA_CACHEINFO: u16 = 6;
    const RT_SCOPE_UNIVERSE: u8 = 0;
    const RT_SCOPE_HOST: u8 = 254;
    /// `ifa_cacheinfo` for an address that was made at boot, and is preferred and valid for ever.
    const LIFETIMES: [u32; 4] = [u32::MAX, u32::MAX, 0, 0];
    let header = AddressHeader {
        family: if ip.is_ipv4() { Domain::Inet } else { Domain::Inet6 } as u8,
        prefix: if ip.is_ipv4() { interface.ipv4_prefix } else { interface.ipv6_prefix },
        flags: IFA_F_PERMANENT,
        scope: if interface.is_loopback() { RT_SCOPE_HOST } else { RT_SCOPE_UNIVERSE },
        index: interface.index,
    };
    let mut body = header.as_bytes().to_vec();
    match ip {
        IpAddr::V4(ip) => {
            append_attribute(&mut body, IFA_ADDRESS, &ip.octets());
            append_attribute(&mut body, IFA_LOCAL, &ip.octets());
            if let Some(broadcast) = interface.broadcast() {
                append_attribute(&mut body, IFA_BROADCAST, &broadcast.octets());
            }
            append_attribute(&mut body, IFA_LABEL, format!("{}\0", interface.name).as_bytes());
        }
        IpAddr::V6(ip) => append_attribute(&mut body, IFA_ADDRESS, &ip.octets()),
    }
    append_attribute(&mut body, IFA_CACHEINFO, LIFETIMES.as_bytes());
    body
}
