//! Host pipes and terminals, whose other end is outside the run. The guest inherits them or opens them.
//!
//! A pipe acts as a file for as long as it can: it polls ready, and a read stops every task until the
//! buffer is full or the input ends. So the writer's pace cannot change the run.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::{Edges, File, shown};
use crate::Kernel;
use crate::abi::{Errno, Events, FileKind, Stat};
use crate::host::{self, HostFd, HostWait};
use crate::tasks::Probe;

/// After this much silence, the writer is probably waiting for the guest.
const PATIENCE: Duration = Duration::from_secs(2);
const ENDLESS_PATIENCE: Duration = Duration::from_hours(24);
/// A terminal's `st_blksize` in Linux, from which libc takes the size of its buffer.
pub(super) const TERMINAL_BLOCK_SIZE: u64 = 1024;

pub struct Stream {
    fd: Rc<HostFd>,
    name: Vec<u8>,
    /// This is set if nothing of the host's file shows.
    own_inode: Option<u64>,
    pub(super) is_terminal: bool,
    /// What is written to it appears on the user's screen, whatever the guest takes it for.
    is_on_screen: bool,
    /// Its host description is shared with our parent, so we cannot make it non-blocking.
    is_inherited: bool,
    acts_as_file: Cell<bool>,
    /// What was taken from the host for a peek, and has not been read yet.
    peeked: RefCell<Vec<u8>>,
    stalled_read: Cell<Option<StalledRead>>,
    edges: Cell<Edges>,
}

/// How far a read had come when it gave way to a client.
struct StalledRead {
    bytes: Vec<u8>,
    /// How much longer the writer may stay silent.
    patience: Duration,
}

impl Stream {
    pub fn named_pipe(fd: HostFd, name: Vec<u8>) -> Self {
        Self {
            is_on_screen: host::terminal::is_terminal(&fd),
            fd: Rc::new(fd),
            name,
            own_inode: None,
            is_terminal: false,
            is_inherited: false,
            acts_as_file: Cell::new(true),
            peeked: RefCell::default(),
            stalled_read: Cell::new(None),
            edges: Cell::default(),
        }
    }

    /// Any inherited file that is only to be read or written, such as a socket, can show as a pipe.
    pub fn inherited_pipe(fd: HostFd, inode: u64) -> Self {
        Self {
            own_inode: Some(inode),
            is_inherited: true,
            ..Self::named_pipe(fd, format!("pipe:[{inode}]").into_bytes())
        }
    }

    pub fn terminal(fd: HostFd, name: Vec<u8>, is_inherited: bool) -> Self {
        Self { is_terminal: true, is_inherited, acts_as_file: Cell::new(false), ..Self::named_pipe(fd, name) }
    }

    /// Stops acting as a file, so that input shows when it really arrives.
    pub(super) fn follow_writer(&self) {
        self.acts_as_file.set(false);
    }

    /// What a message calls it. An inherited pipe has no path, so it goes by the profiler's descriptor.
    pub(super) fn title(&self) -> String {
        match self.own_inode {
            Some(_) => format!("/dev/fd/{}", self.fd.number()),
            None => shown(&self.name).into_owned(),
        }
    }

    fn read_from_host(&self, k: &mut Kernel, buffer: &mut [u8]) -> Result<usize, Errno> {
        if self.acts_as_file.get() {
            return self.fill(k, buffer);
        }
        let kind = if self.is_terminal { "terminal" } else { "pipe" };
        k.note_talk(format_args!("it read from the {kind} {}", self.title()));
        if !self.becomes_ready(Events::IN, Some(Duration::ZERO)) && !host::terminal::reads_time_out(&self.fd)
        {
            return Err(Errno::EAGAIN);
        }
        self.fd.read(buffer).map_err(|errno| if errno == Errno::EINTR { Errno::EAGAIN } else { errno })
    }

    fn becomes_ready(&self, wanted: Events, timeout: Option<Duration>) -> bool {
        host::wait(&mut [HostWait::new(&self.fd, wanted)], timeout)
    }

    /// Reads until the buffer is full, the input ends, or the writer has been silent for too long.
    fn fill(&self, k: &mut Kernel, buffer: &mut [u8]) -> Result<usize, Errno> {
        let mut filled = 0;
        let whole_patience = if k.config.waits_for_input { ENDLESS_PATIENCE } else { PATIENCE };
        let mut patience = whole_patience;
        if let Some(earlier) = self.stalled_read.take() {
            // The buffer is only smaller than before if a signal has ended that reader, and its bytes with it.
            filled = earlier.bytes.len().min(buffer.len());
            buffer[..filled].copy_from_slice(&earlier.bytes[..filled]);
            patience = earlier.patience;
        }
        while filled < buffer.len() {
            if host::has_knock() {
                self.stalled_read.set(Some(StalledRead { bytes: buffer[..filled].to_vec(), patience }));
                return Err(k.stall());
            }
            let began = Instant::now();
            if !self.becomes_ready(Events::IN, Some(patience)) {
                if host::has_knock() && !host::signal_arrived() {
                    patience = patience.saturating_sub(began.elapsed());
                    continue;
                }
                self.follow_writer();
                k.note_talk(format_args!(
                    "input through a pipe paused for 2 s or was interrupted: {}",
                    self.title()
                ));
                return if filled > 0 { Ok(filled) } else { Err(Errno::EAGAIN) };
            }
            patience = whole_patience;
            match self.fd.read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(Errno::EINTR | Errno::EAGAIN) => {}
                Err(errno) => return if filled > 0 { Ok(filled) } else { Err(errno) },
            }
        }
        Ok(filled)
    }
}

impl File for Stream {
    fn stat(&self, k: &mut Kernel) -> Result<Stat, Errno> {
        if let Some(inode) = self.own_inode {
            return Ok(k.synthetic_stat(inode, FileKind::Fifo.mode(0o600)));
        }
        let stat = k.files.inodes.present(self.fd.metadata()?);
        // The host's times for a stream change with every use.
        let time = k.clock.start_date().into();
        let block_size = if self.is_terminal { TERMINAL_BLOCK_SIZE } else { stat.block_size };
        Ok(Stat { accessed: time, modified: time, changed: time, block_size, ..stat })
    }

    fn name(&self) -> Vec<u8> {
        self.name.clone()
    }

    fn read(&self, k: &mut Kernel, buffer: &mut [u8]) -> Result<usize, Errno> {
        self.edges.update(|edges| edges.after(true, false));
        if self.peeked.borrow().is_empty() {
            return self.read_from_host(k, buffer);
        }
        let count = self.peek(k, buffer)?;
        self.peeked.borrow_mut().drain(..count);
        Ok(count)
    }

    fn peek(&self, k: &mut Kernel, buffer: &mut [u8]) -> Result<usize, Errno> {
        let mut peeked = self.peeked.borrow_mut();
        if peeked.is_empty() {
            let count = self.read_from_host(k, buffer)?;
            peeked.extend(&buffer[..count]);
        }
        let count = buffer.len().min(peeked.len());
        buffer[..count].copy_from_slice(&peeked[..count]);
        Ok(count)
    }

    fn write(&self, k: &mut Kernel, bytes: &[u8]) -> Result<usize, Errno> {
        if self.is_on_screen {
            host::status_line::before_guest_writes(bytes);
        }
        self.edges.update(|edges| edges.after(false, true));
        if self.is_inherited { k.write_to_inherited(&self.fd, bytes) } else { self.fd.write(bytes) }
    }

    fn poll(&self, k: &Kernel, wanted: Events, probe: &mut Probe) -> Events {
        let has_input = self.acts_as_file.get() || !self.peeked.borrow().is_empty();
        let always = Events::READABLE.when(has_input) | Events::WRITABLE.when(self.is_inherited);
        // In a marked run a write can find no room, so there the host says when it has some.
        if k.outside_influence().is_some() && wanted.intersects(Events::WRITABLE) {
            return (always - Events::WRITABLE) | probe.host(&self.fd, wanted);
        }
        // A pipe that acts as a file must not show a hang-up early.
        if always.intersects(wanted) || (self.acts_as_file.get() && self.is_inherited) {
            return always;
        }
        probe.host(&self.fd, wanted)
    }

    fn edges(&self, _: &Kernel) -> Option<Edges> {
        Some(self.edges.get())
    }

    fn bytes_waiting(&self) -> Result<u64, Errno> {
        let on_host = if self.acts_as_file.get() { 0 } else { self.fd.bytes_waiting()? };
        Ok(self.peeked.borrow().len() as u64 + on_host)
    }

    fn host(&self) -> Option<&HostFd> {
        if self.own_inode.is_some() { None } else { Some(&self.fd) }
    }
}
