//! Binding, listening, connecting and accepting, for `calls`. Here it is decided whether a peer is a guest.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use super::BoundName;
use super::address::concrete;
use super::socket::{Connection, Socket, SocketState};
use crate::Kernel;
use crate::abi::socket::SocketAddress;
use crate::abi::{Errno, Events, Fd, FileKind};
use crate::files::{AtFlags, Node};
use crate::host::{self, HostFd, HostWait};

/// Linux's default `somaxconn`.
const LONGEST_BACKLOG: usize = 4096;

/// Who is at an address.
pub(super) enum Route {
    Guest(Rc<Socket>),
    /// No guest is. This is the address as the host knows it.
    Outside(SocketAddress),
}

impl Socket {
    /// Its host socket, made now if it has none.
    pub fn open_host_side(&self) -> Result<Rc<HostFd>, Errno> {
        if let Some(host) = self.host_side() {
            return Ok(host);
        }
        let host = Rc::new(HostFd::socket(self.domain, self.kind)?);
        for &option in self.state.borrow().options.keys() {
            host.set_option(option, self.option(option));
        }
        self.state.borrow_mut().host = Some(host.clone());
        Ok(host)
    }

    fn close_host_side(&self) {
        self.state.borrow_mut().host = None;
    }

    /// Gives it an address, and lets other guests find it by `name`.
    fn register(&self, k: &mut Kernel, name: BoundName, address: SocketAddress) {
        k.network.register(name, self.this.clone());
        self.state.borrow_mut().local = Some(address);
    }

    fn register_address(&self, k: &mut Kernel, address: SocketAddress) {
        self.register(k, BoundName::Address(address.clone()), address);
    }

    pub fn bind(&self, k: &mut Kernel, address: SocketAddress) -> Result<(), Errno> {
        if self.local().is_some() {
            return Err(Errno::EINVAL);
        }
        let result = self.bind_both_sides(k, address);
        if result.is_err() {
            self.close_host_side();
        }
        result
    }

    fn bind_both_sides(&self, k: &mut Kernel, address: SocketAddress) -> Result<(), Errno> {
        if let Some(path) = address.as_path() {
            return self.bind_to_path(k, path);
        }
        let address = match address {
            // Linux's "autobind" makes up an abstract name of five hexadecimal digits.
            SocketAddress::Unix(name) if name.is_empty() => {
                SocketAddress::Unix(format!("\0{:05x}", k.network.next_port()).into_bytes())
            }
            SocketAddress::Inet(inet) if inet.port() == 0 => self.bind_to_ephemeral_port(k, inet)?,
            _ => {
                self.open_host_side()?.bind(&address)?;
                address
            }
        };
        self.register_address(k, address);
        Ok(())
    }

    fn bind_to_path(&self, k: &mut Kernel, path: &[u8]) -> Result<(), Errno> {
        let Node::Host(file) = k.locate(Fd::CWD, path, AtFlags::SYMLINK_NOFOLLOW)?.node else {
            return Err(Errno::EADDRINUSE);
        };
        let host = self.open_host_side()?;
        let host_address = file.as_address()?;
        host::with_umask(k.process().inherited.umask, || host.bind(&host_address))?;
        k.after_creating(&file);
        self.register(k, BoundName::File(file.metadata()?.key), SocketAddress::Unix(path.to_vec()));
        Ok(())
    }

    /// We choose the port, because it must not depend on what the host has free.
    fn bind_to_ephemeral_port(&self, k: &mut Kernel, mut inet: SocketAddr) -> Result<SocketAddress, Errno> {
        let port = k.network.next_port();
        inet.set_port(port);
        let address = SocketAddress::Inet(inet);
        match self.open_host_side()?.bind(&address) {
            Err(Errno::EADDRINUSE) => {
                self.close_host_side();
                k.warn(format!(
                    "port {port} is taken on this machine, so only profiled processes can reach it"
                ));
            }
            result => result?,
        }
        Ok(address)
    }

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
        let Some(guest) = k.network.find(&name, self.kind) else {
            return Ok(Route::Outside(host_address));
        };
        // A guest must be able to answer, so an unbound sender gets a port.
        if self.state.borrow().local.is_none()
            && let SocketAddress::Inet(mut local) = SocketAddress::unspecified(self.domain)
        {
            local.set_port(k.network.next_port());
            self.register_address(k, SocketAddress::Inet(local));
        }
        Ok(Route::Guest(guest))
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

    /// EINPROGRESS says to wait until it is writable, and then to take its error.
    pub fn connect(&self, k: &mut Kernel, address: &SocketAddress) -> Result<(), Errno> {
        if !self.is_datagram() && !matches!(self.state.borrow().connection, Connection::Unconnected) {
            return Err(Errno::EISCONN);
        }
        let address = address.as_destination();
        let guest = match self.route(k, &address)? {
            Route::Guest(guest) => guest,
            Route::Outside(host_address) => return self.connect_outside(k, address, &host_address),
        };
        let local = self.source_address(&address);
        // A Unix peer goes by the name that it was bound to, whatever path led to it.
        let remote = if self.is_unix() { guest.local().unwrap_or(SocketAddress::UNNAMED) } else { address };
        if !self.is_datagram() {
            return self.connect_to_listener(k, &guest, local, remote);
        }
        let mut state = self.state.borrow_mut();
        state.local = local;
        state.connection = if self.is_unix() {
            Connection::ToGuest { remote, peer: guest.this.clone() }
        } else {
            Connection::ToAddress { remote }
        };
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

    fn connect_outside(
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
        if !matches!(result, Ok(()) | Err(Errno::EINPROGRESS)) {
            if self.local().is_none() {
                self.close_host_side();
            }
            return result;
        }
        let mut state = self.state.borrow_mut();
        if self.is_datagram() {
            state.connection = Connection::ToAddress { remote };
        } else {
            state.connection = Connection::ToOutside { remote };
            k.note_outside("it connected to a socket outside");
        }
        if !self.is_unix() {
            state.local = Some(host.local_address()?);
        }
        self.note_edge(true, true);
        result
    }

    /// What `connect` does with `AF_UNSPEC`.
    pub fn disconnect(&self) -> Result<(), Errno> {
        if !self.is_datagram() {
            return Err(Errno::EINVAL);
        }
        self.state.borrow_mut().connection = Connection::Unconnected;
        Ok(())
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

    fn accept_from_outside(&self, k: &mut Kernel) -> Result<Rc<Self>, Errno> {
        let listener = self.host_side().ok_or(Errno::EAGAIN)?;
        self.note_edge(true, false);
        let (host, remote) = listener.accept()?;
        k.note_outside("it accepted a connection from outside");
        let accepted = Self::new(k, self.domain, self.kind);
        accepted.state.replace(SocketState {
            connection: Connection::ToOutside { remote },
            local: if self.is_unix() { self.local() } else { Some(host.local_address()?) },
            host: Some(Rc::new(host)),
            options: self.state.borrow().options.clone(),
            ..SocketState::default()
        });
        Ok(accepted)
    }

    pub fn shut_down(&self, input: bool, output: bool) -> Result<(), Errno> {
        let peer = self.peer();
        let mut state = self.state.borrow_mut();
        match (&state.connection, &state.host) {
            (Connection::Unconnected, _) if !self.is_unix() => return Err(Errno::ENOTCONN),
            (Connection::ToOutside { .. }, Some(host)) => return host.shut_down(input, output),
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
