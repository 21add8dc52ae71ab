//! Unix, TCP and UDP sockets.
//!
//! Traffic between guests never leaves this process, so its order is ours. A socket gets a host socket as
//! well when it is bound, so that the outside can reach it, or when it addresses somebody outside.

mod address;
pub mod calls;
mod connection;
pub mod messages;
pub mod options;
mod socket;

use std::rc::{Rc, Weak};

pub use address::Address;
use socket::Socket;

use crate::host::FileKey;

#[derive(Clone, Copy, PartialEq)]
pub enum Domain {
    Unix = 1,
    Inet = 2,
    Inet6 = 10,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Stream = 1,
    Datagram = 2,
    /// `SOCK_SEQPACKET`.
    Packets = 5,
}

/// What a socket can be found by.
#[derive(Clone, PartialEq)]
enum Name {
    /// A socket file, whatever path leads to it.
    File(FileKey),
    Address(Address),
}

#[derive(Default)]
pub struct Network {
    bound: Vec<(Name, Weak<Socket>)>,
    names_given: u32,
}

impl Network {
    fn register(&mut self, name: Name, socket: &Rc<Socket>) {
        self.bound.retain(|(_, socket)| socket.strong_count() > 0);
        self.bound.push((name, Rc::downgrade(socket)));
    }

    /// The guest socket that takes what a socket of this kind sends to `name`.
    fn find(&self, name: &Name, kind: Kind) -> Option<Rc<Socket>> {
        self.bound.iter().rev().find_map(|(bound, socket)| {
            let socket = socket
                .upgrade()
                .filter(|socket| socket.kind == kind && (kind == Kind::Datagram || socket.is_listening()))?;
            let matches = match (bound, name) {
                (Name::Address(Address::Inet(bound)), Name::Address(Address::Inet(target))) => {
                    address::reaches(*target, *bound, socket.option(options::IPV6_ONLY) != 0)
                }
                _ => bound == name,
            };
            matches.then_some(socket)
        })
    }

    /// The next of Linux's ephemeral ports that no guest has bound.
    fn next_port(&mut self) -> u16 {
        const FIRST: u32 = 32768;
        const COUNT: u32 = 28232;
        let is_taken = |port| {
            let mut live = self.bound.iter().filter(|(_, socket)| socket.strong_count() > 0);
            live.any(
                |(name, _)| matches!(name, Name::Address(Address::Inet(address)) if address.port() == port),
            )
        };
        let ports =
            (self.names_given..).take(COUNT as usize).map(|index| (index, (FIRST + index % COUNT) as u16));
        let (index, port) = ports.into_iter().find(|&(_, port)| !is_taken(port)).unwrap_or((0, FIRST as u16));
        self.names_given = index % COUNT + 1;
        port
    }
}
