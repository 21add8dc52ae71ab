//! One attempt to move bytes into or out of a socket. `messages`, `read` and `write` do the waiting.

use std::rc::Rc;

use super::connection::Route;
use super::inbox::{Envelope, Received};
use super::messages::MessageFlags;
use super::socket::{BUFFER_SIZE, Connection, Socket};
use crate::Kernel;
use crate::abi::Errno;
use crate::abi::socket::{SocketAddress, SocketKind};
use crate::files::OpenFile;

/// An IPv4 packet's 65,535 bytes, less the IP and UDP headers.
const LARGEST_UDP: usize = 65507;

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
        if self.is_datagram() {
            self.send_datagram(k, bytes, to, files)
        } else {
            self.send_on_connection(k, bytes, files)
        }
    }

    fn send_datagram(
        &self,
        k: &mut Kernel,
        bytes: &[u8],
        to: Option<&SocketAddress>,
        files: &[Rc<OpenFile>],
    ) -> Result<usize, Errno> {
        let largest = if self.is_unix() { BUFFER_SIZE } else { LARGEST_UDP };
        if bytes.len() > largest {
            return Err(Errno::EMSGSIZE);
        }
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
        if matches!(self.state.borrow().connection, Connection::ToOutside { .. }) {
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

    fn send_outside(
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
        let result = self.open_host_side()?.send(bytes, to);
        self.note_edge(false, result != Ok(bytes.len()));
        result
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
        self.receive_from_outside(k, buffer, peek)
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

    fn receive_from_outside(&self, k: &mut Kernel, buffer: &mut [u8], peek: bool) -> Result<Received, Errno> {
        let host = self.host_side().ok_or(Errno::EAGAIN)?;
        self.note_edge(true, false);
        let arrival = host.receive(buffer, peek)?;
        k.note_outside("it received data from the network");
        let from = self.is_datagram().then_some(arrival.from);
        Ok(Received {
            copied: arrival.copied,
            size: arrival.copied + usize::from(arrival.was_cut),
            envelope: Envelope { from, ..Envelope::default() },
        })
    }
}
