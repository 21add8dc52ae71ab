//! What other guests have sent to one socket, until it is read. `transfer` fills and empties it.

use std::collections::VecDeque;
use std::rc::Rc;

use crate::abi::socket::{PeerCredentials, SocketAddress};
use crate::files::OpenFile;

/// Each message also takes this much room, as its bookkeeping does in Linux.
const MESSAGE_OVERHEAD: usize = 256;

/// What comes with some bytes.
#[derive(Clone, Default)]
pub(super) struct Envelope {
    pub from: Option<SocketAddress>,
    pub files: Vec<Rc<OpenFile>>,
    pub sender: PeerCredentials,
}

/// The result of one read. The default is the end of the input.
#[derive(Default)]
pub(super) struct Received {
    pub copied: usize,
    /// A datagram's full size.
    pub size: usize,
    pub envelope: Envelope,
}

struct QueuedMessage {
    bytes: Vec<u8>,
    /// How much of a stream's piece has been read.
    taken: usize,
    envelope: Envelope,
}

impl QueuedMessage {
    fn unread(&self) -> &[u8] {
        &self.bytes[self.taken..]
    }
}

pub(super) struct Inbox {
    messages: VecDeque<QueuedMessage>,
    /// Whether a read may join messages, and leave the rest of one for later.
    is_stream: bool,
    capacity: usize,
    used: usize,
}

impl Inbox {
    pub fn new(is_stream: bool, capacity: usize) -> Self {
        Self { messages: VecDeque::new(), is_stream, capacity, used: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn room(&self) -> usize {
        self.capacity.saturating_sub(self.used)
    }

    /// The unread bytes of each message, oldest first.
    pub fn sizes(&self) -> impl Iterator<Item = usize> {
        self.messages.iter().map(|message| message.unread().len())
    }

    pub fn push(&mut self, bytes: &[u8], envelope: Envelope) {
        self.messages.push_back(QueuedMessage { bytes: bytes.to_vec(), taken: 0, envelope });
        self.used += bytes.len() + MESSAGE_OVERHEAD;
    }

    /// Copies out what one read gets, and leaves it queued if `peek` is set.
    pub fn read(&mut self, buffer: &mut [u8], peek: bool) -> Option<Received> {
        let first = &self.messages.front()?.envelope;
        let mut received = Received::default();
        received.envelope.from = first.from.clone();
        received.envelope.sender = first.sender;
        let mut finished = 0;
        for message in &mut self.messages {
            let unread = message.unread();
            let count = unread.len().min(buffer.len() - received.copied);
            buffer[received.copied..][..count].copy_from_slice(&unread[..count]);
            let consumed = if self.is_stream { count } else { unread.len() };
            received.copied += count;
            received.size += consumed;
            if peek {
                received.envelope.files = message.envelope.files.clone();
            } else {
                received.envelope.files = std::mem::take(&mut message.envelope.files);
                message.taken += consumed;
                self.used -= consumed;
                finished += usize::from(message.unread().is_empty());
            }
            // Descriptors end a read, so that two sets never arrive together.
            if !self.is_stream || received.copied == buffer.len() || !received.envelope.files.is_empty() {
                break;
            }
        }
        self.messages.drain(..finished);
        self.used -= finished * MESSAGE_OVERHEAD;
        Some(received)
    }
}
