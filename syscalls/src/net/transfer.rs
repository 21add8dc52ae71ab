//! One attempt to move bytes into or out of a socket. `messages`, `read` and `write` do the waiting.

use std::rc::Rc;

use super::connection::Route;
use super::inbox::{Envelope, Received};
use super::messages::MessageFlags;
use super::socket::{Connection, Socket};
use crate::Kernel;
use crate::abi::Errno;
use crate::abi::socket::{Domain, SocketAddress, SocketKind};
use crate::files::OpenFile;

/// A packet's 65,535 bytes, less the UDP header. For IPv4, the IP header counts too.
const LARGEST_UDP_OVER_IPV6: usize = 65527;
const LARGEST_UDP_OVER_IPV4: usize = 65507;
/// What Linux keeps back from the send buffer, when it sees whether a message fits.
const SEND_BUFFER_RESERVE: usize = 32;

impl Socket {
    /// Sends to the peer, or a datagram `to` an address.
    pub fn send(
        &self,
        k: &mut Kernel,
        bytes: &[u8],
        to: Option<&SocketAddress>,
        files: &[Rc<OpenFile>],
    ) -> Result<usize, Errno> {
        if let Some(error) = self.state.borrow_mut().error.take() {
            return Err(error);
        }
        if self.state.borrow().output_ended {
            return Err(Errno::EPIPE);
        }
        if bytes.len() > self.largest_message() {
            return Err(Errno::EMSGSIZE);
        }
        if self.domain == Domain::Netlink {
            self.send_netlink(k, bytes, to)
        } else if self.is_datagram() {
            self.send_datagram(k, bytes, to, files)
        } else {
            self.send_on_connection(k, bytes, files)
        }
    }

    fn largest_message(&self) -> usize {
        match self.domain {
            _ if self.kind == SocketKind::Stream => usize::MAX,
            Domain::Inet => LARGEST_UDP_OVER_IPV4,
            Domain::Inet6 => LARGEST_UDP_OVER_IPV6,
            Domain::Unix | Domain::Netlink => self.send_buffer_size() - SEND_BUFFER_RESERVE,
        }
    }

    fn send_datagram(
        &self,
        k: &mut Kernel,
        bytes: &[u8],
        to: Option<&SocketAddress>,
        files: &[Rc<OpenFile>],
    ) -> Result<usize, Errno> {
        let remote = self.remote();
        let Some(destination) = to.or(remote.as_ref()) else {
            return Err(if self.is_unix() { Errno::ENOTCONN } else { Errno::EDESTADDRREQ });
        };
        let is_joined = matches!(self.state.borrow().connection, Connection::ToGuest { .. });
        let route = if to.is_none() && is_joined {
            Route::Guest(self.peer().ok_or(Errno::ECONNREFUSED)?)
        } else {
            self.route(k, destination)?
        };
        match route {
            Route::Guest(target) => self.send_to_guest(k, &target, destination, bytes, files),
            Route::Outside(address) if to.is_some() => self.send_outside(k, bytes, Some(&address), files),
            Route::Outside(_) => self.send_outside(k, bytes, None, files),
            Route::Nobody => {
                // Only a connected socket hears that the port was unreachable.
                if remote.is_some() {
                    self.state.borrow_mut().error = Some(Errno::ECONNREFUSED);
                    self.note_edge(true, true);
                }
                Ok(bytes.len())
            }
        }
    }

    fn send_on_connection(
        &self,
        k: &mut Kernel,
        bytes: &[u8],
        files: &[Rc<OpenFile>],
    ) -> Result<usize, Errno> {
        let Some(remote) = self.remote() else {
            return Err(if self.is_tcp() { Errno::EPIPE } else { Errno::ENOTCONN });
        };
        if self.leads_outside() {
            return self.send_outside(k, bytes, None, files);
        }
        if let Some(peer) = self.peer() {
            return self.send_to_guest(k, &peer, &remote, bytes, files);
        }
        // TCP learns that its peer has gone from the answer to a write, so that write succeeds.
        self.state.borrow_mut().output_ended = true;
        self.note_edge(true, true);
        Ok(bytes.len())
    }

    fn send_to_guest(
        &self,
        k: &Kernel,
        target: &Self,
        destination: &SocketAddress,
        bytes: &[u8],
        files: &[Rc<OpenFile>],
    ) -> Result<usize, Errno> {
        let from = self.source_address(destination).map(|from| from.seen_in(target.domain));
        target.deliver(bytes, Envelope { from, files: files.to_vec(), sender: k.socket_credentials() })
    }

    /// Takes what a guest sends to this socket, and says how much of it.
    fn deliver(&self, bytes: &[u8], envelope: Envelope) -> Result<usize, Errno> {
        let is_stream = self.kind == SocketKind::Stream;
        let room = self.room();
        if is_stream && bytes.is_empty() {
            return Ok(0);
        }
        if self.is_udp() {
            // UDP drops what it cannot take, and the sender never knows.
            let is_from_stranger = self.remote().is_some_and(|remote| Some(remote) != envelope.from);
            if is_from_stranger || room == 0 {
                return Ok(bytes.len());
            }
        }
        if room == 0 {
            return Err(Errno::EAGAIN);
        }
        let count = if is_stream { bytes.len().min(room) } else { bytes.len() };
        self.inbox.borrow_mut().push(&bytes[..count], envelope);
        self.note_edge(true, false);
        Ok(count)
    }

    pub fn receive(&self, k: &mut Kernel, buffer: &mut [u8], flags: MessageFlags) -> Result<Received, Errno> {
        let peek = flags.contains(MessageFlags::PEEK);
        if let Some(received) = self.receive_from_guests(buffer, peek) {
            return Ok(received);
        }
        if let Some(error) = self.state.borrow_mut().error.take() {
            return Err(error);
        }
        if self.state.borrow().input_ended {
            return Ok(Received::default());
        }
        if !self.is_datagram() && self.state.borrow().connection.remote().is_none() {
            return Err(if self.is_tcp() { Errno::ENOTCONN } else { Errno::EINVAL });
        }
        self.receive_from_outside(k, buffer, flags)
    }

    fn receive_from_guests(&self, buffer: &mut [u8], peek: bool) -> Option<Received> {
        let was_full = self.room() == 0;
        let mut received = self.inbox.borrow_mut().read(buffer, peek)?;
        if let Some(peer) = self.peer() {
            peer.note_edge(false, was_full);
        }
        if self.is_tcp() {
            received.envelope.from = None;
        }
        Some(received)
    }
}
