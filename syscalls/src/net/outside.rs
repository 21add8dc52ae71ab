//! A socket's dealings with processes outside the run, through its host socket. `connection` and `transfer`
//! call this when no guest is at the other end. Whatever may change the run marks it as not reproducible.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use super::inbox::{Envelope, Received};
use super::messages::MessageFlags;
use super::socket::{Connection, Socket, SocketState};
use crate::Kernel;
use crate::abi::socket::{SO_PASSCRED, SocketAddress, SocketKind};
use crate::abi::{Errno, Events};
use crate::files::OpenFile;
use crate::host::{self, HostWait};

/// More than any message that a host process can send with the usual limits.
const LARGEST_MESSAGE: usize = 1 << 20;

impl Socket {
    /// EINPROGRESS says to wait until it is writable, and then to call `continue_connecting`.
    pub fn connect_outside(
        &self,
        k: &mut Kernel,
        remote: SocketAddress,
        host_address: &SocketAddress,
    ) -> Result<(), Errno> {
        let host = self.open_host_side()?;
        let mut result = host.connect(host_address);
        // A refusal from this machine comes at once. A client that polls for its server must not see real time.
        if result == Err(Errno::EINPROGRESS)
            && host::wait(&mut [HostWait::new(&host, Events::OUT)], Some(Duration::ZERO))
        {
            result = host.take_error().map_or(Ok(()), Err);
        }
        let connection = match result {
            Ok(()) => Connection::ToOutside { remote: remote.clone() },
            Err(Errno::EINPROGRESS) => Connection::Connecting { remote: remote.clone() },
            Err(errno) => {
                if self.local().is_none() {
                    self.close_host_side();
                }
                return Err(errno);
            }
        };
        k.note_talk(format_args!("it connected to a socket outside, at {remote}"));
        let mut state = self.state.borrow_mut();
        state.connection = connection;
        if self.is_inet() {
            state.local = Some(host.local_address()?);
        }
        self.note_edge(true, true);
        result
    }

    /// Another `connect` while one is pending gives EALREADY, or else how the first has ended.
    pub fn continue_connecting(&self, remote: SocketAddress) -> Result<(), Errno> {
        let result = self.open_host_side()?.connect(&remote);
        let mut state = self.state.borrow_mut();
        match result {
            Err(Errno::EALREADY) => return result,
            // The BSDs report success as EISCONN.
            Ok(()) | Err(Errno::EISCONN) => state.connection = Connection::ToOutside { remote },
            Err(errno) => {
                state.connection = Connection::Unconnected;
                return Err(errno);
            }
        }
        Ok(())
    }

    /// Aims its datagrams at the outside. Returns the address that they come from.
    pub fn aim_outside(
        &self,
        k: &mut Kernel,
        remote: &SocketAddress,
        host_address: &SocketAddress,
    ) -> Result<Option<SocketAddress>, Errno> {
        let is_routed =
            matches!(remote, SocketAddress::Inet(inet) if !inet.ip().to_canonical().is_loopback());
        if is_routed {
            k.note_outside(format_args!("it looked up the host's route to {remote}"));
        }
        let host = self.open_host_side_to_send()?;
        host.connect(host_address)?;
        self.note_edge(true, true);
        Ok(match (self.local(), host.local_address()?) {
            (Some(SocketAddress::Inet(local)), SocketAddress::Inet(routed)) if is_routed => {
                Some(SocketAddress::Inet(SocketAddr::new(routed.ip(), local.port())))
            }
            _ => self.source_address(remote),
        })
    }

    pub fn accept_from_outside(&self, k: &mut Kernel) -> Result<Rc<Self>, Errno> {
        let listener = self.host_side().ok_or(Errno::EAGAIN)?;
        self.note_edge(true, false);
        let (host, remote) = listener.accept()?;
        let local = match self.local() {
            Some(name @ SocketAddress::Unix(_)) => name,
            _ => host.local_address()?,
        };
        k.note_talk(format_args!("it accepted a connection from outside, at {local}"));
        let accepted = Self::new(k, self.domain, self.kind);
        accepted.state.replace(SocketState {
            connection: Connection::ToOutside { remote },
            local: Some(local),
            host: Some(Rc::new(host)),
            options: self.state.borrow().options.clone(),
            ..SocketState::default()
        });
        Ok(accepted)
    }

    pub fn send_outside(
        &self,
        k: &mut Kernel,
        bytes: &[u8],
        to: Option<&SocketAddress>,
        files: &[Rc<OpenFile>],
    ) -> Result<usize, Errno> {
        if !files.is_empty() {
            let what = "passing descriptors to a process outside the profiled run";
            return Err(k.unsupported(what, Errno::EOPNOTSUPP));
        }
        let result = self.open_host_side_to_send()?.send(bytes, to);
        self.note_edge(false, result != Ok(bytes.len()));
        if result.is_ok() {
            k.note_message_sent();
        }
        result
    }

    pub fn receive_from_outside(
        &self,
        k: &mut Kernel,
        buffer: &mut [u8],
        flags: MessageFlags,
    ) -> Result<Received, Errno> {
        let host = self.host_side().ok_or(Errno::EAGAIN)?;
        self.note_edge(true, false);
        let peek = flags.contains(MessageFlags::PEEK);
        let mut received = Received::default();
        let from = if flags.contains(MessageFlags::TRUNC) && self.kind != SocketKind::Stream {
            // Not every host tells a message's size, so read all of it.
            let mut whole = vec![0; LARGEST_MESSAGE];
            let arrival = host.receive(&mut whole, peek)?;
            received.size = arrival.copied;
            received.copied = arrival.copied.min(buffer.len());
            buffer[..received.copied].copy_from_slice(&whole[..received.copied]);
            arrival.from
        } else {
            let arrival = host.receive(buffer, peek)?;
            // The guest learns only that the message was longer.
            received.size = arrival.copied + usize::from(arrival.was_cut);
            received.copied = arrival.copied;
            arrival.from
        };
        if self.is_datagram() {
            match (&from, self.local()) {
                (SocketAddress::Unix(_), Some(local)) => {
                    k.note_talk(format_args!("it received data from outside, at {local}"));
                }
                _ => k.note_talk(format_args!("it received data from the network, sent by {from}")),
            }
            received.envelope = Envelope { from: Some(from), ..Envelope::default() };
        } else if self.is_on(SO_PASSCRED) {
            received.envelope.sender = self.peer_credentials(k);
        }
        Ok(received)
    }
}
