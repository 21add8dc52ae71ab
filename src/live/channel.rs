//! The profiler's end of the pipes. It never waits long for a client, and nothing that one does is an error.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::rc::Rc;
use std::sync::OnceLock;
use std::time::Duration;

use emumassif_syscalls::fifo;

use super::files::{self, Prefix, RunFiles};
use super::packets::{INTERRUPT, Message, PacketReader};

const OWNER_ONLY: u32 = 0o600;
/// A run looks no further for the files of killed runs, so that a huge `/tmp` cannot slow its start.
/// `emumassif-report snapshot` looks through all.
const MOST_ENTRIES_SWEPT: usize = 1000;
/// As much as a pipe holds.
const READ_BYTES: usize = 1 << 16;
/// A client that leaves its replies unread for this long gets no more of them.
const PATIENCE: Duration = Duration::from_millis(500);

static OWN_FILES: OnceLock<RunFiles> = OnceLock::new();

/// Dropping the channel does this. It is for a process that ends without dropping anything.
pub fn remove_own_files() {
    if let Some(files) = OWN_FILES.get() {
        files.remove();
    }
}

pub enum Arrival {
    Message(Message),
    /// The client so far has gone. Any later message is another's.
    HangUp,
}

pub struct Channel {
    files: RunFiles,
    requests: Rc<File>,
    /// It is open for reading too, so that we need not wait for a client, and can take back what one has left.
    replies: File,
    status: File,
    client: Option<Client>,
    buffer: Vec<u8>,
}

struct Client {
    pid: u32,
    reader: PacketReader,
    is_deaf: bool,
}

/// The user's umask must not keep them from their own run.
fn open_up(path: &Path) -> io::Result<()> {
    if std::fs::symlink_metadata(path)?.permissions().mode() & OWNER_ONLY != OWNER_ONLY {
        std::fs::set_permissions(path, Permissions::from_mode(OWNER_ONLY))?;
    }
    Ok(())
}

impl Channel {
    /// Makes this process's files.
    pub fn open(prefix: &Prefix) -> io::Result<Self> {
        prefix.sweep(MOST_ENTRIES_SWEPT);
        let files = prefix.files_of_this_run();
        // The pid may once have been that of a run that was killed.
        if files.is_deserted() {
            files.remove();
        }
        fifo::create(&files.requests, OWNER_ONLY)?;
        let channel = Self::complete(&files).inspect_err(|_| files.remove())?;
        fifo::listen_to(Some(channel.requests.clone()));
        OWN_FILES.get_or_init(|| files);
        Ok(channel)
    }

    fn complete(files: &RunFiles) -> io::Result<Self> {
        open_up(&files.requests)?;
        let requests = Rc::new(files::open(&files.requests, File::options().read(true))?);
        fifo::create(&files.replies, OWNER_ONLY)?;
        open_up(&files.replies)?;
        let replies = files::open(&files.replies, File::options().read(true).write(true))?;
        let mut status =
            File::options().read(true).write(true).create_new(true).mode(OWNER_ONLY).open(&files.status)?;
        open_up(&files.status)?;
        status.write_all(&files::initial_status())?;
        Ok(Self { files: files.clone(), requests, replies, status, client: None, buffer: Vec::new() })
    }

    pub fn wait_for_client(&self, longest: Duration) {
        fifo::wait_for_input(&*self.requests, longest);
    }

    /// What has arrived since the last call. It does not wait.
    pub fn receive(&mut self) -> Vec<Arrival> {
        fifo::take_knock();
        if !fifo::wait_for_input(&*self.requests, Duration::ZERO) {
            return Vec::new();
        }
        self.buffer.resize(READ_BYTES, 0);
        let count = match (&*self.requests).read(&mut self.buffer) {
            Ok(0) => return self.on_hang_up(),
            Ok(count) => count,
            Err(_) => return Vec::new(),
        };
        let mut arrivals = Vec::new();
        let mut start = 0;
        let pid = files::latest_client(&self.status);
        // One client can follow another so closely that we never see the pipe without a writer.
        if self.client.as_ref().is_none_or(|client| client.pid != pid) {
            arrivals.push(Arrival::HangUp);
            self.discard_replies();
            self.client = None;
            start = self.buffer[..count].iter().rposition(|&byte| byte == INTERRUPT).map_or(0, |at| at + 1);
        }
        let client =
            self.client.get_or_insert(Client { pid, reader: PacketReader::default(), is_deaf: false });
        let messages = self.buffer[start..count].iter().filter_map(|&byte| client.reader.take(byte));
        arrivals.extend(messages.map(Arrival::Message));
        arrivals
    }

    fn on_hang_up(&mut self) -> Vec<Arrival> {
        self.client = None;
        self.discard_replies();
        // A pipe goes on showing a hang-up until it is opened anew. If it has been removed, no client can come.
        let reopened = files::open(&self.files.requests, File::options().read(true)).map(Rc::new);
        fifo::listen_to(reopened.as_ref().ok().cloned());
        if let Ok(requests) = reopened {
            self.requests = requests;
        }
        vec![Arrival::HangUp]
    }

    fn discard_replies(&self) {
        let _ = io::copy(&mut &self.replies, &mut io::sink());
    }

    /// Sends bytes to the client whose messages came last, if it still listens.
    pub fn send(&mut self, mut bytes: &[u8]) {
        let Some(client) = &mut self.client else { return };
        if client.pid != files::latest_client(&self.status) {
            return;
        }
        while !bytes.is_empty() && !client.is_deaf {
            match self.replies.write(bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    client.is_deaf = !fifo::wait_for_room(&self.replies, PATIENCE);
                }
                Err(_) => client.is_deaf = true,
            }
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        fifo::listen_to(None);
        self.files.remove();
    }
}
