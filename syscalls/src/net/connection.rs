//! Listening, connecting and accepting, for `calls`. Here it is decided whether a peer is a guest.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;

use super::BoundName;
use super::address::concrete;
use super::socket::{Connection, Socket, SocketState};
use crate::Kernel;
use crate::abi::socket::{Domain, SocketAddress};
use crate::abi::{Errno, Fd, FileKind};
use crate::files::AtFlags;

/// Linux's default `somaxconn`.
const LONGEST_BACKLOG: usize = 4096;

/// Who is at an address.
pub(super) enum Route {
    Guest(Rc<Socket>),
    /// No guest is. This is the address as the host knows it.
    Outside(SocketAddress),
    /// The address is the guests', and none of them takes anything there.
    Nobody,
}

impl Socket {
    pub fn listen(&self, k: &mut Kernel) -> Result<(), Errno> {
        if self.is_datagram() {
            return Err(Errno::EOPNOTSUPP);
        }
        let is_bound = self.local().is_some();
        if self.remote().is_some() || (self.is_unix() && !is_bound) {
            return Err(Errno::EINVAL);
        }
        if !is_bound {
            self.bind(k, SocketAddress::unspecified(self.domain))?;
        }
        if let Some(host) = self.host_side() {
            host.listen(LONGEST_BACKLOG as i32)?;
        }
        if !self.is_listening() {
            self.state.borrow_mut().connection = Connection::Listening { backlog: VecDeque::new() };
        }
        Ok(())
    }

    /// Finds who is at an address.
    pub fn route(&self, k: &mut Kernel, address: &SocketAddress) -> Result<Route, Errno> {
        let (name, host_address) = match address.as_path() {
            Some(path) => find_socket_file(k, path)?,
            None => (BoundName::Address(address.as_destination()), address.clone()),
        };
        let guest = k.network.find(&name, self.kind);
        // The host gives a port to a TCP connection that goes outside.
        if guest.is_some() || self.is_udp() {
            self.ensure_port(k, address);
        }
        Ok(match (guest, address) {
            (Some(guest), _) => Route::Guest(guest),
            (None, SocketAddress::Inet(inet)) if k.network.is_reserved(concrete(*inet), self.kind) => {
                Route::Nobody
            }
            (None, _) => Route::Outside(host_address),
        })
    }

    /// Its own address, as whoever is at `destination` sees it.
    pub fn source_address(&self, destination: &SocketAddress) -> Option<SocketAddress> {
        match (self.local()?, destination) {
            (SocketAddress::Inet(local), SocketAddress::Inet(to)) if local.ip().is_unspecified() => {
                Some(SocketAddress::Inet(SocketAddr::new(concrete(*to).ip(), local.port())))
            }
            (local, _) => Some(local),
        }
    }

    /// EINPROGRESS and EALREADY say to wait until it is writable, and then to call this again.
    pub fn connect(&self, k: &mut Kernel, address: &SocketAddress) -> Result<(), Errno> {
        if self.domain == Domain::Netlink {
            return self.connect_netlink(k, address);
        }
        let address = address.as_destination();
        if self.is_datagram() {
            return self.aim_at(k, address);
        }
        if let Some(remote) = self.pending_remote() {
            return self.continue_connecting(remote);
        }
        if !matches!(self.state.borrow().connection, Connection::Unconnected) {
            return Err(Errno::EISCONN);
        }
        match self.route(k, &address)? {
            Route::Guest(listener) => self.connect_to_listener(
                k,
                &listener,
                self.source_address(&address),
                listener.known_as(address),
            ),
            Route::Outside(host_address) => self.connect_outside(k, address, &host_address),
            Route::Nobody => Err(Errno::ECONNREFUSED),
        }
    }

    /// The address of a socket that was found at `address`. A Unix socket goes by the name that it was bound
    /// to, whatever path led to it.
    fn known_as(&self, address: SocketAddress) -> SocketAddress {
        match self.local() {
            Some(name) if self.is_unix() => name,
            _ => address,
        }
    }

    /// Connects a datagram socket, which only says where its datagrams go.
    fn aim_at(&self, k: &mut Kernel, remote: SocketAddress) -> Result<(), Errno> {
        let connection = match self.route(k, &remote)? {
            Route::Guest(guest) if self.is_unix() => {
                Connection::ToGuest { remote: guest.known_as(remote), peer: guest.this.clone() }
            }
            Route::Guest(_) | Route::Nobody => {
                Connection::ToAddress { source: self.source_address(&remote), remote }
            }
            Route::Outside(host_address) => {
                Connection::ToAddress { source: self.aim_outside(k, &remote, &host_address)?, remote }
            }
        };
        self.state.borrow_mut().connection = connection;
        Ok(())
    }

    /// Makes the socket that `accept` will return, and joins this one to it.
    fn connect_to_listener(
        &self,
        k: &mut Kernel,
        listener: &Self,
        local: Option<SocketAddress>,
        remote: SocketAddress,
    ) -> Result<(), Errno> {
        let SocketState { connection, options, .. } = &mut *listener.state.borrow_mut();
        let Connection::Listening { backlog } = connection else { return Err(Errno::ECONNREFUSED) };
        if backlog.len() >= LONGEST_BACKLOG {
            return Err(Errno::ECONNREFUSED);
        }
        let accepted = Self::new(k, listener.domain, listener.kind);
        accepted.state.borrow_mut().options = options.clone();
        let client = local.as_ref().map_or(SocketAddress::UNNAMED, |local| local.seen_in(listener.domain));
        accepted.join(self, Some(remote.seen_in(listener.domain)), client);
        self.join(&accepted, local, remote);
        self.state.borrow_mut().peer_owner = listener.owner;
        backlog.push_back(accepted);
        listener.note_edge(true, false);
        Ok(())
    }

    /// Makes this one end of a connection between guests.
    pub fn join(&self, peer: &Self, local: Option<SocketAddress>, remote: SocketAddress) {
        let mut state = self.state.borrow_mut();
        state.connection = Connection::ToGuest { remote, peer: peer.this.clone() };
        state.local = local;
        state.peer_owner = peer.owner;
        state.host = None;
        self.note_edge(true, true);
    }

    /// What `connect` does with `AF_UNSPEC`.
    pub fn disconnect(&self) -> Result<(), Errno> {
        if !self.is_datagram() {
            return Err(Errno::EINVAL);
        }
        let connection = std::mem::take(&mut self.state.borrow_mut().connection);
        match (connection, self.host_side()) {
            (Connection::ToAddress { .. }, Some(host)) => host.disconnect(),
            _ => Ok(()),
        }
    }

    pub fn accept(&self, k: &mut Kernel) -> Result<Rc<Self>, Errno> {
        match self.next_from_backlog()? {
            Some(guest) => Ok(guest),
            None => self.accept_from_outside(k),
        }
    }

    fn next_from_backlog(&self) -> Result<Option<Rc<Self>>, Errno> {
        let state = &mut *self.state.borrow_mut();
        match &mut state.connection {
            Connection::Listening { backlog } if !state.input_ended => Ok(backlog.pop_front()),
            _ => Err(Errno::EINVAL),
        }
    }

    pub fn shut_down(&self, input: bool, output: bool) -> Result<(), Errno> {
        let peer = self.peer();
        let mut state = self.state.borrow_mut();
        match (&state.connection, &state.host) {
            _ if self.domain == Domain::Netlink => return Err(Errno::EOPNOTSUPP),
            (Connection::Unconnected, _) if !self.is_unix() => return Err(Errno::ENOTCONN),
            (Connection::Connecting { .. } | Connection::ToOutside { .. }, Some(host)) => {
                return host.shut_down(input, output);
            }
            _ => {}
        }
        state.input_ended |= input;
        state.output_ended |= output;
        self.note_edge(true, true);
        if let Some(peer) = peer
            && !self.is_datagram()
        {
            let mut theirs = peer.state.borrow_mut();
            theirs.input_ended |= output;
            theirs.output_ended |= input && self.is_unix();
            peer.note_edge(true, true);
        }
        Ok(())
    }
}

/// The name of the socket file at `path`, and its address on the host.
fn find_socket_file(k: &mut Kernel, path: &[u8]) -> Result<(BoundName, SocketAddress), Errno> {
    let file = k.locate(Fd::CWD, path, AtFlags::empty())?.host_path().ok_or(Errno::ECONNREFUSED)?;
    let metadata = file.metadata()?;
    if metadata.kind != FileKind::Socket {
        return Err(Errno::ECONNREFUSED);
    }
    Ok((BoundName::File(metadata.key), file.as_address()?))
}
