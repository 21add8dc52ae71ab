//! Unix, TCP, UDP and netlink sockets. The syscall table calls `calls`, `messages` and `options`, and `files` reads,
//! writes and polls a socket as it does any file.
//!
//! Traffic between guests never leaves this process, so its order is ours. A socket gets a host socket as
//! well when it is bound, so that the outside can reach it, or when it addresses somebody outside.

mod address;
mod binding;
pub mod calls;
mod connection;
mod control;
mod inbox;
pub mod interfaces;
pub mod messages;
mod netlink;
pub mod options;
mod outside;
mod socket;
mod transfer;

use std::net::SocketAddr;
use std::rc::{Rc, Weak};

use socket::Socket;

use crate::abi::socket::{IPV6_V6ONLY, SocketAddress, SocketKind};
use crate::host::FileKey;

/// Linux's default `ip_local_port_range`.
const FIRST_EPHEMERAL_PORT: u16 = 32768;
const EPHEMERAL_PORTS: u16 = 28232;

/// What a socket can be found by.
#[derive(Clone, PartialEq)]
enum BoundName {
    /// A socket file, whatever path leads to it.
    File(FileKey),
    Address(SocketAddress),
}

/// The guests' sockets that have a name.
#[derive(Default)]
pub struct Network {
    bound: Vec<(BoundName, Weak<Socket>)>,
    /// Where in the ephemeral range the search for a free port goes on.
    next_port_index: u16,
}

impl Network {
    fn register(&mut self, name: BoundName, socket: Weak<Socket>) {
        self.bound.retain(|(_, socket)| socket.strong_count() > 0);
        self.bound.push((name, socket));
    }

    /// The guest socket that takes what a socket of this kind sends to `name`.
    fn find(&self, name: &BoundName, kind: SocketKind) -> Option<Rc<Socket>> {
        for (bound, socket) in self.bound.iter().rev() {
            let Some(socket) = socket.upgrade() else { continue };
            let is_open = socket.is_datagram() || socket.is_listening();
            if socket.kind != kind || !is_open {
                continue;
            }
            let matches = match (bound.as_inet(), name.as_inet()) {
                (Some(bound), Some(target)) => address::reaches(target, bound, socket.is_on(IPV6_V6ONLY)),
                _ => bound == name,
            };
            if matches {
                return Some(socket);
            }
        }
        None
    }

    /// The TCP and UDP sockets that are bound, with their addresses.
    fn inet_sockets(&self) -> impl Iterator<Item = (SocketAddr, Rc<Socket>)> {
        self.bound.iter().filter_map(|(name, socket)| Some((name.as_inet()?, socket.upgrade()?)))
    }

    /// Whether the host has no say over an address: it exists only in the virtual machine, or a guest has bound
    /// it and may yet listen.
    fn is_reserved(&self, target: SocketAddr, kind: SocketKind) -> bool {
        interfaces::is_virtual(target.ip())
            || self.inet_sockets().any(|(bound, socket)| {
                socket.kind == kind
                    && address::reaches(target, bound, socket.is_on(IPV6_V6ONLY))
                    && socket.remote().is_none()
            })
    }

    fn is_name_taken(&self, name: &BoundName) -> bool {
        self.bound.iter().any(|(bound, socket)| socket.strong_count() > 0 && bound == name)
    }

    fn is_port_taken(&self, port: u16) -> bool {
        self.bound.iter().any(|(name, socket)| {
            socket.strong_count() > 0 && name.as_inet().is_some_and(|address| address.port() == port)
        })
    }

    /// The next of Linux's ephemeral ports that no guest has bound.
    fn next_port(&mut self) -> u16 {
        let mut indices = (0..EPHEMERAL_PORTS).map(|step| (self.next_port_index + step) % EPHEMERAL_PORTS);
        let index = indices.find(|index| !self.is_port_taken(FIRST_EPHEMERAL_PORT + index)).unwrap_or(0);
        self.next_port_index = index + 1;
        FIRST_EPHEMERAL_PORT + index
    }
}

impl BoundName {
    fn as_inet(&self) -> Option<SocketAddr> {
        match self {
            Self::Address(SocketAddress::Inet(address)) => Some(*address),
            _ => None,
        }
    }
}
