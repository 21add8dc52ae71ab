//! One socket: its state, and the file that `read`, `write` and `poll` see.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};

use super::inbox::Inbox;
use super::interfaces;
use super::messages::MessageFlags;
use crate::Kernel;
use crate::abi::socket::{
    Domain, PeerCredentials, SO_RCVTIMEO, SO_SNDTIMEO, SocketAddress, SocketKind, SocketOption,
};
use crate::abi::{Addr, Errno, Events, FileKind, Nanos, Stat};
use crate::files::{Bell, Edges, File};
use crate::host::HostFd;
use crate::tasks::Probe;

/// Linux's default socket buffer.
pub(super) const BUFFER_SIZE: usize = 212_992;
/// About what a loopback TCP connection's buffers grow to.
const TCP_BUFFER_SIZE: usize = 4 << 20;

pub(super) struct Socket {
    pub domain: Domain,
    pub kind: SocketKind,
    /// Who made it.
    pub owner: PeerCredentials,
    pub state: RefCell<SocketState>,
    pub inbox: RefCell<Inbox>,
    pub this: Weak<Self>,
    pub bell: Bell,
    inode: u64,
}

/// Whom a socket talks to.
#[derive(Default)]
pub(super) enum Connection {
    #[default]
    Unconnected,
    /// `backlog` holds the connections from guests that wait to be accepted.
    Listening { backlog: VecDeque<Rc<Socket>> },
    /// It is joined to another guest socket, which may have been closed since.
    ToGuest { remote: SocketAddress, peer: Weak<Socket> },
    /// Its host socket has begun to connect, and no `connect` has reported how that ended.
    Connecting { remote: SocketAddress },
    /// Its host socket is connected, and carries everything.
    ToOutside { remote: SocketAddress },
    /// Each datagram goes to whoever is at `remote` when it is sent. `source` is what `getsockname` shows.
    ToAddress { remote: SocketAddress, source: Option<SocketAddress> },
}

#[derive(Default)]
pub(super) struct SocketState {
    pub connection: Connection,
    /// Its own address, once it is bound.
    pub local: Option<SocketAddress>,
    /// The socket that stands for it outside, once it needs one.
    pub host: Option<Rc<HostFd>>,
    /// What `SO_PEERCRED` reports.
    pub peer_owner: PeerCredentials,
    pub input_ended: bool,
    pub output_ended: bool,
    /// The next call that uses the socket fails with this.
    pub error: Option<Errno>,
    /// The values that the guest has set.
    pub options: BTreeMap<SocketOption, Vec<u8>>,
}

impl Connection {
    pub fn remote(&self) -> Option<&SocketAddress> {
        match self {
            Self::Unconnected | Self::Listening { .. } => None,
            Self::ToGuest { remote, .. }
            | Self::Connecting { remote }
            | Self::ToOutside { remote }
            | Self::ToAddress { remote, .. } => Some(remote),
        }
    }
}

impl Kernel {
    pub(super) fn socket_credentials(&self) -> PeerCredentials {
        let credentials = &self.process().inherited.credentials;
        PeerCredentials {
            pid: self.task().process.0,
            user: credentials.user.effective,
            group: credentials.group.effective,
        }
    }
}

impl Socket {
    pub fn new(k: &mut Kernel, domain: Domain, kind: SocketKind) -> Rc<Self> {
        let is_stream = kind == SocketKind::Stream;
        let capacity = if is_stream && domain != Domain::Unix { TCP_BUFFER_SIZE } else { BUFFER_SIZE };
        Rc::new_cyclic(|this| Self {
            domain,
            kind,
            owner: k.socket_credentials(),
            state: RefCell::default(),
            inbox: RefCell::new(Inbox::new(is_stream, capacity)),
            this: this.clone(),
            inode: k.new_inode(),
            bell: Bell::default(),
        })
    }

    pub fn is_unix(&self) -> bool {
        self.domain == Domain::Unix
    }

    pub fn is_inet(&self) -> bool {
        matches!(self.domain, Domain::Inet | Domain::Inet6)
    }

    pub fn is_datagram(&self) -> bool {
        matches!(self.kind, SocketKind::Datagram | SocketKind::Raw)
    }

    pub fn is_tcp(&self) -> bool {
        self.is_inet() && self.kind == SocketKind::Stream
    }

    pub fn is_udp(&self) -> bool {
        self.is_inet() && self.is_datagram()
    }

    pub fn is_listening(&self) -> bool {
        matches!(self.state.borrow().connection, Connection::Listening { .. })
    }

    pub fn local(&self) -> Option<SocketAddress> {
        self.state.borrow().local.clone()
    }

    pub fn remote(&self) -> Option<SocketAddress> {
        self.state.borrow().connection.remote().cloned()
    }

    /// Where a `connect` that is still pending goes.
    pub fn pending_remote(&self) -> Option<SocketAddress> {
        match &self.state.borrow().connection {
            Connection::Connecting { remote } => Some(remote.clone()),
            _ => None,
        }
    }

    /// Whether its host socket carries everything.
    pub fn leads_outside(&self) -> bool {
        matches!(self.state.borrow().connection, Connection::Connecting { .. } | Connection::ToOutside { .. })
    }

    /// What `getpeername` shows: TCP has no peer before a connection is made, or after both ends have finished.
    pub fn established_remote(&self) -> Option<SocketAddress> {
        let state = self.state.borrow();
        let is_established = match &state.host {
            _ if !self.is_tcp() => true,
            Some(host) => host.is_connected(),
            None => !(state.input_ended && state.output_ended),
        };
        if is_established { self.remote() } else { None }
    }

    /// What `getsockname` shows.
    pub fn own_address(&self) -> SocketAddress {
        let state = self.state.borrow();
        let address = match &state.connection {
            Connection::ToAddress { source: Some(source), .. } => Some(source.clone()),
            _ => state.local.clone(),
        };
        address.unwrap_or(SocketAddress::unspecified(self.domain))
    }

    /// The guest socket that it is joined to, unless that has been closed.
    pub fn peer(&self) -> Option<Rc<Self>> {
        match &self.state.borrow().connection {
            Connection::ToGuest { peer, .. } => peer.upgrade(),
            _ => None,
        }
    }

    pub fn host_side(&self) -> Option<Rc<HostFd>> {
        self.state.borrow().host.clone()
    }

    /// Tells edge-triggered `epoll` that there may be news in these directions.
    pub fn note_edge(&self, input: bool, output: bool) {
        self.bell.note_edge(input, output);
    }

    pub fn room(&self) -> usize {
        self.inbox.borrow().room()
    }

    /// What it is ready for, as far as other guests decide that.
    fn events_from_guests(&self) -> Events {
        let state = self.state.borrow();
        let is_unconnected = match &state.connection {
            Connection::Listening { backlog } => {
                return Events::READABLE.when(!backlog.is_empty() || state.input_ended);
            }
            Connection::Connecting { .. } | Connection::ToOutside { .. } => return Events::empty(),
            Connection::Unconnected => true,
            Connection::ToGuest { .. } | Connection::ToAddress { .. } => false,
        };
        let has_input = state.input_ended || !self.inbox.borrow().is_empty();
        let has_room = state.output_ended || self.peer().is_none_or(|peer| peer.room() > 0);
        let is_hung_up = (state.input_ended && state.output_ended) || (is_unconnected && !self.is_datagram());
        Events::READABLE.when(has_input)
            | Events::WRITABLE.when(has_room)
            | Events::RDHUP.when(state.input_ended)
            | Events::HUP.when(is_hung_up)
            | Events::ERR.when(state.error.is_some())
    }
}

impl Socket {
    /// Takes the news that the guest at the other end has closed, which may have `reset` the connection.
    fn lose_peer(&self, reset: bool) {
        let mut state = self.state.borrow_mut();
        state.input_ended = true;
        state.output_ended |= reset || !self.is_tcp();
        if reset {
            state.error = Some(Errno::ECONNRESET);
        }
        self.note_edge(true, true);
    }

    /// `SIOCOUTQ`. Only a Unix socket's data counts as its own until the peer has read it.
    fn bytes_unsent(&self) -> usize {
        match self.peer() {
            Some(peer) if self.is_unix() => peer.inbox.borrow().sizes().sum(),
            _ => 0,
        }
    }
}

impl Drop for Socket {
    /// Tells the other ends of its connections that it has closed.
    fn drop(&mut self) {
        if self.is_datagram() {
            return;
        }
        let is_abortive = self.closes_abortively();
        if let Some(peer) = self.peer() {
            peer.lose_peer(is_abortive || !self.inbox.get_mut().is_empty());
        }
        let state = self.state.get_mut();
        if is_abortive && let Some(host) = &state.host {
            host.abort_on_close();
        }
        if let Connection::Listening { backlog } = &state.connection {
            for client in backlog.iter().filter_map(|accepted| accepted.peer()) {
                client.lose_peer(true);
            }
        }
    }
}

impl File for Socket {
    fn stat(&self, k: &mut Kernel) -> Result<Stat, Errno> {
        Ok(k.synthetic_stat(self.inode, FileKind::Socket.mode(0o777)))
    }

    fn name(&self) -> Vec<u8> {
        format!("socket:[{}]", self.inode).into_bytes()
    }

    fn read(&self, k: &mut Kernel, buffer: &mut [u8]) -> Result<usize, Errno> {
        Ok(self.receive(k, buffer, MessageFlags::empty())?.copied)
    }

    fn write(&self, k: &mut Kernel, bytes: &[u8]) -> Result<usize, Errno> {
        self.send(k, bytes, None, &[])
    }

    fn poll(&self, _: &Kernel, wanted: Events, probe: &mut Probe) -> Events {
        let mut events = self.events_from_guests();
        if let Some(host) = &self.state.borrow().host {
            events |= probe.host(host, wanted);
        }
        events
    }

    fn edges(&self, _: &Kernel) -> Option<Edges> {
        Some(self.bell.edges())
    }

    fn bell(&self) -> Option<&Bell> {
        // The host gives no notice, and neither does a reader who makes room for another's datagrams.
        if self.is_datagram() || self.state.borrow().host.is_some() { None } else { Some(&self.bell) }
    }

    fn timeout(&self, wanted: Events) -> Option<Nanos> {
        self.time_option(if wanted == Events::IN { SO_RCVTIMEO } else { SO_SNDTIMEO })
    }

    fn ioctl(&self, k: &mut Kernel, request: u32, argument: Addr) -> Option<Result<(), Errno>> {
        const SIOCOUTQ: u32 = 0x5411;
        const SIOCATMARK: u32 = 0x8905;
        const SIOCOUTQNSD: u32 = 0x894b;
        match request {
            SIOCOUTQ => Some(k.memory.write(argument.into(), self.bytes_unsent() as i32)),
            // Nothing is urgent, and TCP sends everything at once.
            SIOCATMARK | SIOCOUTQNSD => Some(k.memory.write(argument.into(), 0_i32)),
            _ => interfaces::ioctl(&mut k.memory, request, argument),
        }
    }

    fn bytes_waiting(&self) -> Result<u64, Errno> {
        if self.is_listening() {
            return Err(Errno::EINVAL);
        }
        let inbox = self.inbox.borrow();
        let queued = if self.is_datagram() { inbox.sizes().next().unwrap_or(0) } else { inbox.sizes().sum() };
        match self.host_side() {
            Some(host) if queued == 0 => host.bytes_waiting(),
            _ => Ok(queued as u64),
        }
    }
}
