//! One socket: its queue of messages, and what it is ready for.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};

use super::messages::MessageFlags;
use super::{Address, Domain, Kind, options};
use crate::Kernel;
use crate::abi::{Errno, Events, FileKind, Nanos, Stat};
use crate::files::{Edges, File, OpenFile};
use crate::host::HostFd;
use crate::tasks::Probe;

/// Linux's default socket buffer, and about what a loopback TCP connection's buffers grow to.
pub(super) const BUFFER_SIZE: usize = 212_992;
const TCP_BUFFER_SIZE: usize = 4 << 20;
/// Each message also takes this much room, as its bookkeeping does in Linux.
const MESSAGE_OVERHEAD: usize = 256;
const LARGEST_UDP: usize = 65507;

/// `struct ucred`: a pid, a user and a group.
pub(super) type Credentials = [u32; 3];

/// What comes with some bytes.
#[derive(Clone, Default)]
pub(super) struct Envelope {
    pub from: Option<Address>,
    pub files: Vec<Rc<OpenFile>>,
    pub sender: Credentials,
}

pub(super) struct Received {
    pub copied: usize,
    /// A datagram's full size.
    pub size: usize,
    pub envelope: Envelope,
}

struct Message {
    bytes: Vec<u8>,
    /// How much of a stream's piece has been read.
    taken: usize,
    envelope: Envelope,
}

pub(super) struct Socket {
    pub domain: Domain,
    pub kind: Kind,
    pub owner: Credentials,
    pub state: RefCell<State>,
    pub this: Weak<Self>,
    inode: u64,
    inbox: RefCell<VecDeque<Message>>,
    queued: Cell<usize>,
    edges: Cell<Edges>,
}

#[derive(Default)]
pub(super) struct State {
    pub local: Option<Address>,
    pub remote: Option<Address>,
    /// The guest socket that it is connected to, which may have been closed.
    pub peer: Option<Weak<Socket>>,
    pub peer_owner: Credentials,
    pub host: Option<Rc<HostFd>>,
    /// Guest connections that wait to be accepted, once it listens.
    pub backlog: Option<VecDeque<Rc<Socket>>>,
    pub input_ended: bool,
    pub output_ended: bool,
    pub error: Option<Errno>,
    pub options: BTreeMap<options::OptionId, Vec<u8>>,
}

impl Kernel {
    pub(super) fn socket_credentials(&self) -> Credentials {
        let credentials = &self.process().inherited.credentials;
        [self.task().process.0 as u32, credentials.user.effective, credentials.group.effective]
    }
}

impl Socket {
    pub fn new(k: &mut Kernel, domain: Domain, kind: Kind) -> Rc<Self> {
        let (inode, owner, (state, inbox, queued, edges)) =
            (k.new_inode(), k.socket_credentials(), Default::default());
        Rc::new_cyclic(|this| Self {
            domain,
            kind,
            owner,
            state,
            this: this.clone(),
            inode,
            inbox,
            queued,
            edges,
        })
    }

    pub fn is_listening(&self) -> bool {
        self.state.borrow().backlog.is_some()
    }

    fn is_tcp(&self) -> bool {
        self.domain != Domain::Unix && self.kind == Kind::Stream
    }

    pub fn peer(&self) -> Option<Rc<Self>> {
        self.state.borrow().peer.as_ref()?.upgrade()
    }

    pub fn host_side(&self) -> Option<Rc<HostFd>> {
        self.state.borrow().host.clone()
    }

    pub fn note_edge(&self, input: bool, output: bool) {
        self.edges.update(|edges| edges.after(input, output));
    }

    fn room(&self) -> usize {
        (if self.is_tcp() { TCP_BUFFER_SIZE } else { BUFFER_SIZE }).saturating_sub(self.queued.get())
    }

    /// Sends to the peer, or else `to` an address.
    pub fn send(
        &self,
        k: &mut Kernel,
        bytes: &[u8],
        to: Option<&Address>,
        files: &[Rc<OpenFile>],
    ) -> Result<usize, Errno> {
        if let Some(error) = self.state.borrow_mut().error.take() {
            return Err(error);
        }
        if self.state.borrow().output_ended {
            return Err(Errno::EPIPE);
        }
        let (remote, has_peer) = (self.state.borrow().remote.clone(), self.state.borrow().peer.is_some());
        let target = match (self.kind, to.or(remote.as_ref())) {
            (Kind::Datagram, _)
                if bytes.len() > if self.domain == Domain::Unix { BUFFER_SIZE } else { LARGEST_UDP } =>
            {
                return Err(Errno::EMSGSIZE);
            }
            (Kind::Datagram, _) if to.is_none() && has_peer => Some(self.peer().ok_or(Errno::ECONNREFUSED)?),
            (Kind::Datagram, None) => {
                return Err(if self.domain == Domain::Unix { Errno::ENOTCONN } else { Errno::EDESTADDRREQ });
            }
            (Kind::Datagram, Some(address)) => match self.route(k, address)? {
                Ok(guest) => Some(guest),
                Err(outside) => return self.send_outside(k, bytes, to.and(Some(&outside)), files),
            },
            _ if remote.is_none() => return Err(if self.is_tcp() { Errno::EPIPE } else { Errno::ENOTCONN }),
            _ if has_peer => self.peer(),
            _ => return self.send_outside(k, bytes, None, files),
        };
        let Some(target) = target else {
            // TCP learns that its peer has gone from the answer to a write, so that write succeeds.
            self.state.borrow_mut().output_ended = true;
            self.note_edge(true, true);
            return Ok(bytes.len());
        };
        let from = self.source_address(to.or(remote.as_ref())).map(|from| from.seen_in(target.domain));
        target.deliver(bytes, Envelope { from, files: files.to_vec(), sender: k.socket_credentials() })
    }

    fn send_outside(
        &self,
        k: &mut Kernel,
        bytes: &[u8],
        to: Option<&Address>,
        files: &[Rc<OpenFile>],
    ) -> Result<usize, Errno> {
        if !files.is_empty() {
            return Err(k.unsupported(
                "passing descriptors to a process outside the profiled run",
                Errno::EOPNOTSUPP,
            ));
        }
        let result = self.open_host_side()?.send(bytes, to);
        self.note_edge(false, result != Ok(bytes.len()));
        result
    }

    fn deliver(&self, bytes: &[u8], envelope: Envelope) -> Result<usize, Errno> {
        let count = if self.kind == Kind::Stream { bytes.len().min(self.room()) } else { bytes.len() };
        let is_udp = self.kind == Kind::Datagram && self.domain != Domain::Unix;
        let is_unwanted = is_udp
            && self
                .state
                .borrow()
                .remote
                .as_ref()
                .is_some_and(|remote| Some(remote) != envelope.from.as_ref());
        if (self.kind == Kind::Stream && bytes.is_empty()) || is_unwanted || (is_udp && self.room() == 0) {
            return Ok(count);
        }
        if self.room() == 0 {
            return Err(Errno::EAGAIN);
        }
        self.inbox.borrow_mut().push_back(Message { bytes: bytes[..count].to_vec(), taken: 0, envelope });
        self.queued.update(|queued| queued + count + MESSAGE_OVERHEAD);
        self.note_edge(true, false);
        Ok(count)
    }

    pub fn receive(&self, k: &mut Kernel, buffer: &mut [u8], flags: MessageFlags) -> Result<Received, Errno> {
        let peek = flags.contains(MessageFlags::PEEK);
        if let Some(received) = self.take_from_inbox(buffer, peek) {
            return Ok(received);
        }
        let mut state = self.state.borrow_mut();
        match (state.error.take(), &state.host) {
            (Some(error), _) => Err(error),
            _ if state.input_ended => Ok(Received { copied: 0, size: 0, envelope: Envelope::default() }),
            _ if self.kind != Kind::Datagram && state.remote.is_none() => {
                Err(if self.is_tcp() { Errno::ENOTCONN } else { Errno::EINVAL })
            }
            (None, None) => Err(Errno::EAGAIN),
            (None, Some(host)) => {
                self.note_edge(true, false);
                let (copied, was_cut, from) = host.receive(buffer, peek)?;
                k.note_outside("it received data from the network");
                let envelope =
                    Envelope { from: (self.kind == Kind::Datagram).then_some(from), ..Envelope::default() };
                Ok(Received { copied, size: copied + usize::from(was_cut), envelope })
            }
        }
    }

    fn take_from_inbox(&self, buffer: &mut [u8], peek: bool) -> Option<Received> {
        let (mut inbox, was_full) = (self.inbox.borrow_mut(), self.room() == 0);
        let mut envelope = Envelope { files: Vec::new(), ..inbox.front()?.envelope.clone() };
        let (mut copied, mut size, mut finished, mut freed) = (0, 0, 0, 0);
        for message in inbox.iter_mut() {
            let rest = &message.bytes[message.taken..];
            let count = rest.len().min(buffer.len() - copied);
            buffer[copied..][..count].copy_from_slice(&rest[..count]);
            let consumed = if self.kind == Kind::Stream { count } else { rest.len() };
            (copied, size) = (copied + count, size + consumed);
            envelope.files = if peek {
                message.envelope.files.clone()
            } else {
                std::mem::take(&mut message.envelope.files)
            };
            if !peek {
                message.taken += consumed;
                finished += usize::from(message.taken == message.bytes.len());
                freed += consumed;
            }
            // Descriptors end a read, so that two sets never arrive together.
            if self.kind != Kind::Stream || copied == buffer.len() || !envelope.files.is_empty() {
                break;
            }
        }
        inbox.drain(..finished);
        self.queued.update(|queued| queued - freed - finished * MESSAGE_OVERHEAD);
        self.peer().into_iter().for_each(|peer| peer.note_edge(false, was_full));
        if self.is_tcp() {
            envelope.from = None;
        }
        Some(Received { copied, size, envelope })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let Some(peer) = self.peer().filter(|_| self.kind != Kind::Datagram) else { return };
        let (mut state, loses_data) = (peer.state.borrow_mut(), !self.inbox.get_mut().is_empty());
        state.input_ended = true;
        state.output_ended |= loses_data || !self.is_tcp();
        state.error = loses_data.then_some(Errno::ECONNRESET);
        peer.note_edge(true, true);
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
        self.receive(k, buffer, MessageFlags::empty()).map(|received| received.copied)
    }

    fn write(&self, k: &mut Kernel, bytes: &[u8]) -> Result<usize, Errno> {
        self.send(k, bytes, None, &[])
    }

    fn poll(&self, _: &Kernel, wanted: Events, probe: &mut Probe) -> Events {
        let state = self.state.borrow();
        let from_host = state.host.as_ref().map_or(Events::empty(), |host| probe.host(host, wanted));
        if let Some(backlog) = &state.backlog {
            return Events::READABLE.when(!backlog.is_empty() || state.input_ended) | from_host;
        }
        let is_stream = self.kind != Kind::Datagram;
        if is_stream && state.remote.is_some() && state.peer.is_none() {
            return from_host;
        }
        let has_room = state.output_ended || self.peer().is_none_or(|peer| peer.room() > 0);
        Events::READABLE.when(state.input_ended || !self.inbox.borrow().is_empty())
            | Events::RDHUP.when(state.input_ended)
            | Events::HUP
                .when((state.input_ended && state.output_ended) || (is_stream && state.remote.is_none()))
            | Events::ERR.when(state.error.is_some())
            | Events::WRITABLE.when(has_room)
            | from_host
    }

    fn edges(&self, _: &Kernel) -> Option<Edges> {
        Some(self.edges.get())
    }

    fn timeout(&self, wanted: Events) -> Option<Nanos> {
        self.time_option(if wanted == Events::IN { options::RECEIVE_TIMEOUT } else { options::SEND_TIMEOUT })
    }

    fn bytes_waiting(&self) -> Result<u64, Errno> {
        let inbox = self.inbox.borrow();
        let messages = inbox.iter().take(if self.kind == Kind::Datagram { 1 } else { usize::MAX });
        match (messages.map(|message| (message.bytes.len() - message.taken) as u64).sum(), self.host_side()) {
            (0, Some(host)) => host.bytes_waiting(),
            (queued, _) => Ok(queued),
        }
    }
}
