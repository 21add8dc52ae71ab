//! Binding, listening, connecting and accepting: where it is decided whether a peer is a guest.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use super::address::concrete;
use super::socket::State;
use super::{Address, Domain, Kind, Name, Socket};
use crate::Kernel;
use crate::abi::{Errno, Events, Fd, FileKind};
use crate::files::{AtFlags, Node};
use crate::host::{self, HostFd, HostWait};

/// Linux's default `somaxconn`.
const LONGEST_BACKLOG: usize = 4096;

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
        Ok(self.state.borrow_mut().host.insert(host).clone())
    }

    fn register(&self, k: &mut Kernel, name: Name, address: Address) {
        self.this.upgrade().into_iter().for_each(|this| k.network.register(name.clone(), &this));
        self.state.borrow_mut().local = Some(address);
    }

    pub fn bind(&self, k: &mut Kernel, address: Address) -> Result<(), Errno> {
        if self.state.borrow().local.is_some() {
            return Err(Errno::EINVAL);
        }
        let result = self.bind_both_sides(k, address);
        if result.is_err() {
            self.state.borrow_mut().host = None;
        }
        result
    }

    fn bind_both_sides(&self, k: &mut Kernel, mut address: Address) -> Result<(), Errno> {
        match &mut address {
            Address::Unix(name) if name.is_empty() => {
                *name = format!("\0{:05x}", k.network.next_port()).into_bytes()
            }
            Address::Unix(path) if path[0] != 0 => {
                let Node::Host(file) = k.locate(Fd::CWD, path, AtFlags::SYMLINK_NOFOLLOW)?.node else {
                    return Err(Errno::EADDRINUSE);
                };
                host::with_umask(k.process().inherited.umask, || {
                    self.open_host_side()?.bind(&file.as_address()?)
                })?;
                k.after_creating(&file);
                self.register(k, Name::File(file.metadata()?.key), address);
                return Ok(());
            }
            Address::Inet(inet) if inet.port() == 0 => {
                inet.set_port(k.network.next_port());
                // The guest's port must not depend on what the host has free.
                match self.open_host_side()?.bind(&Address::Inet(*inet)) {
                    Err(Errno::EADDRINUSE) => {
                        self.state.borrow_mut().host = None;
                        k.warn(format!(
                            "port {} is taken on this machine, so only profiled processes can reach it",
                            inet.port()
                        ));
                    }
                    result => result?,
                }
            }
            _ => self.open_host_side()?.bind(&address)?,
        }
        self.register(k, Name::Address(address.clone()), address);
        Ok(())
    }

    pub fn listen(&self, k: &mut Kernel) -> Result<(), Errno> {
        let (is_bound, is_connected) =
            (self.state.borrow().local.is_some(), self.state.borrow().remote.is_some());
        match self.kind {
            Kind::Datagram => return Err(Errno::EOPNOTSUPP),
            _ if is_connected || (!is_bound && self.domain == Domain::Unix) => return Err(Errno::EINVAL),
            _ if !is_bound => self.bind(k, Address::unspecified(self.domain))?,
            _ => {}
        }
        self.host_side().map_or(Ok(()), |host| host.listen(LONGEST_BACKLOG as i32))?;
        self.state.borrow_mut().backlog.get_or_insert_with(VecDeque::new);
        Ok(())
    }

    /// The guest socket at an address, or else that address as the host knows it.
    pub fn route(&self, k: &mut Kernel, address: &Address) -> Result<Result<Rc<Self>, Address>, Errno> {
        let (name, outside) = match address {
            Address::Unix(path) if path.first().is_some_and(|&first| first != 0) => {
                let file =
                    k.locate(Fd::CWD, path, AtFlags::empty())?.host_path().ok_or(Errno::ECONNREFUSED)?;
                let metadata = Some(file.metadata()?).filter(|file| file.kind == FileKind::Socket);
                (Name::File(metadata.ok_or(Errno::ECONNREFUSED)?.key), file.as_address()?)
            }
            Address::Inet(inet) => (Name::Address(Address::Inet(concrete(*inet))), address.clone()),
            Address::Unix(_) => (Name::Address(address.clone()), address.clone()),
        };
        let guest = k.network.find(&name, self.kind);
        // A guest must be able to answer, so an unbound sender gets a port.
        if guest.is_some()
            && self.state.borrow().local.is_none()
            && let Address::Inet(any) = Address::unspecified(self.domain)
        {
            let local = Address::Inet(SocketAddr::new(any.ip(), k.network.next_port()));
            self.register(k, Name::Address(local.clone()), local);
        }
        Ok(guest.ok_or(outside))
    }

    /// Its own address, as whoever is at `destination` sees it.
    pub fn source_address(&self, destination: Option<&Address>) -> Option<Address> {
        match (self.state.borrow().local.clone()?, destination) {
            (Address::Inet(local), Some(Address::Inet(to))) if local.ip().is_unspecified() => {
                Some(Address::Inet(SocketAddr::new(concrete(*to).ip(), local.port())))
            }
            (local, _) => Some(local),
        }
    }

    /// EINPROGRESS says to wait until it is writable, and then to take its error.
    pub fn connect(&self, k: &mut Kernel, address: Address) -> Result<(), Errno> {
        if self.kind != Kind::Datagram && (self.is_listening() || self.state.borrow().remote.is_some()) {
            return Err(Errno::EISCONN);
        }
        let address = if let Address::Inet(inet) = address { Address::Inet(concrete(inet)) } else { address };
        let guest = match self.route(k, &address)? {
            Ok(guest) => guest,
            Err(outside) => return self.connect_outside(k, address, &outside),
        };
        let local = self.source_address(Some(&address));
        let remote =
            if self.domain == Domain::Unix { guest.state.borrow().local.clone() } else { Some(address) };
        if self.kind == Kind::Datagram {
            let mut state = self.state.borrow_mut();
            (state.local, state.remote) = (local, remote);
            state.peer = (self.domain == Domain::Unix).then(|| Rc::downgrade(&guest));
            return Ok(());
        }
        if guest.state.borrow().backlog.as_ref().is_none_or(|backlog| backlog.len() >= LONGEST_BACKLOG) {
            return Err(Errno::ECONNREFUSED);
        }
        let accepted = Self::new(k, guest.domain, guest.kind);
        accepted.state.borrow_mut().options = guest.state.borrow().options.clone();
        let seen = |address: &Option<Address>| address.as_ref().map(|address| address.seen_in(guest.domain));
        accepted.join(self, seen(&remote), seen(&local));
        self.join(&accepted, local, remote);
        self.state.borrow_mut().peer_owner = guest.owner;
        guest.state.borrow_mut().backlog.get_or_insert_default().push_back(accepted);
        guest.note_edge(true, false);
        Ok(())
    }

    /// Makes this one end of a connection between guests.
    pub fn join(&self, peer: &Self, local: Option<Address>, remote: Option<Address>) {
        let mut state = self.state.borrow_mut();
        (state.local, state.remote) = (local, Some(remote.unwrap_or(Address::UNNAMED)));
        (state.peer, state.peer_owner, state.host) = (Some(peer.this.clone()), peer.owner, None);
        self.note_edge(true, true);
    }

    fn connect_outside(&self, k: &mut Kernel, address: Address, outside: &Address) -> Result<(), Errno> {
        let host = self.open_host_side()?;
        let mut result = host.connect(outside);
        // A refusal from this machine comes at once. A client that polls for its server must not see real time.
        if result == Err(Errno::EINPROGRESS)
            && host::wait(&mut [HostWait::new(&host, Events::OUT)], Some(Duration::ZERO))
        {
            result = host.take_error().map_or(Ok(()), Err);
        }
        let mut state = self.state.borrow_mut();
        if matches!(result, Ok(()) | Err(Errno::EINPROGRESS)) {
            (state.remote, state.peer) = (Some(address), None);
            if self.domain != Domain::Unix {
                state.local = Some(host.local_address()?);
            }
            if self.kind != Kind::Datagram {
                k.note_outside("it connected to a socket outside");
            }
            self.note_edge(true, true);
        } else if state.local.is_none() {
            state.host = None;
        }
        result
    }

    pub fn accept(&self, k: &mut Kernel) -> Result<Rc<Self>, Errno> {
        let mut state = self.state.borrow_mut();
        let is_shut = state.input_ended;
        if let Some(guest) = state.backlog.as_mut().filter(|_| !is_shut).ok_or(Errno::EINVAL)?.pop_front() {
            return Ok(guest);
        }
        self.note_edge(state.host.is_some(), false);
        let (host, remote) = state.host.as_ref().ok_or(Errno::EAGAIN)?.accept()?;
        k.note_outside("it accepted a connection from outside");
        let accepted = Self::new(k, self.domain, self.kind);
        let local =
            if self.domain == Domain::Unix { state.local.clone() } else { Some(host.local_address()?) };
        let (options, host) = (state.options.clone(), Some(Rc::new(host)));
        accepted.state.replace(State { local, remote: Some(remote), host, options, ..Default::default() });
        Ok(accepted)
    }

    pub fn shut_down(&self, input: bool, output: bool) -> Result<(), Errno> {
        let (peer, mut state) = (self.peer(), self.state.borrow_mut());
        match (&state.remote, &state.host) {
            (None, _) if state.backlog.is_none() && self.domain != Domain::Unix => {
                return Err(Errno::ENOTCONN);
            }
            (Some(_), Some(host)) if state.peer.is_none() && self.kind != Kind::Datagram => {
                return host.shut_down(input, output);
            }
            _ => {}
        }
        (state.input_ended, state.output_ended) = (state.input_ended | input, state.output_ended | output);
        self.note_edge(true, true);
        if let Some(peer) = peer.filter(|_| self.kind != Kind::Datagram) {
            let mut theirs = peer.state.borrow_mut();
            theirs.input_ended |= output;
            theirs.output_ended |= input && self.domain == Domain::Unix;
            peer.note_edge(true, true);
        }
        Ok(())
    }
}
