//! Pipes between guest tasks, per pipe(7). The `pipe` calls make them, and so does opening a FIFO of the run's.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::Read;
use std::rc::Rc;

use super::{Bell, Edges, File};
use crate::abi::{Errno, Events, FileKind, OpenFlags, PAGE_SIZE, Ptr, Stat};
use crate::tasks::{Probe, Wait};
use crate::{Kernel, Sys};

/// A write of up to this much is never split.
pub(super) const PIPE_BUF: usize = 4096;
const DEFAULT_CAPACITY: usize = 65536;
/// The default of /proc/sys/fs/pipe-max-size.
const LARGEST_CAPACITY: usize = 1 << 20;

pub struct Pipe {
    inode: u64,
    data: RefCell<VecDeque<u8>>,
    capacity: Cell<usize>,
    readers: PipeSide,
    writers: PipeSide,
    bell: Bell,
}

/// Counts a pipe's reading ends, or its writing ends.
#[derive(Default)]
struct PipeSide {
    open: Cell<usize>,
    ever_opened: Cell<u64>,
}

impl Pipe {
    pub fn new(inode: u64) -> Rc<Self> {
        Rc::new(Self {
            inode,
            data: RefCell::default(),
            capacity: Cell::new(DEFAULT_CAPACITY),
            readers: PipeSide::default(),
            writers: PipeSide::default(),
            bell: Bell::default(),
        })
    }

    fn room(&self) -> usize {
        self.capacity.get().saturating_sub(self.data.borrow().len())
    }
}

pub struct PipeEnd {
    pipe: Rc<Pipe>,
    flags: OpenFlags,
    /// How often the other side had been opened when this end was.
    partners_before: u64,
    name: Option<FifoName>,
}

/// The path by which a named pipe was opened, and its status at that time.
#[derive(Clone)]
pub(super) struct FifoName {
    pub path: Vec<u8>,
    pub stat: Stat,
}

impl PipeEnd {
    fn new(pipe: Rc<Pipe>, flags: OpenFlags, name: Option<FifoName>) -> Self {
        let other = if flags.readable() { &pipe.writers } else { &pipe.readers };
        let end =
            Self { partners_before: other.ever_opened.get() - other.open.get() as u64, pipe, flags, name };
        for side in end.sides() {
            side.open.update(|open| open + 1);
            side.ever_opened.update(|opened| opened + 1);
        }
        end
    }

    /// The sides that this end counts on. An end that is open for reading and writing is on both.
    fn sides(&self) -> Vec<&PipeSide> {
        let mut sides = Vec::new();
        if self.flags.readable() {
            sides.push(&self.pipe.readers);
        }
        if self.flags.writable() {
            sides.push(&self.pipe.writers);
        }
        sides
    }

    /// Whether the other side has been open at any time since this end was.
    fn has_met_partner(&self) -> bool {
        let other = if self.flags.readable() { &self.pipe.writers } else { &self.pipe.readers };
        other.ever_opened.get() > self.partners_before
    }

    pub fn reopen(&self, flags: OpenFlags) -> Self {
        let mut end = Self::new(self.pipe.clone(), flags, self.name.clone());
        end.partners_before = 0;
        end
    }

    /// How much a write could add now. A pipe with less room than `PIPE_BUF` counts as full.
    pub fn room(&self) -> usize {
        let room = self.pipe.room();
        if room < PIPE_BUF { 0 } else { room }
    }

    /// How many bytes the pipe can hold.
    pub fn capacity(&self) -> usize {
        self.pipe.capacity.get()
    }

    /// Returns the new capacity, which may be more than was wanted.
    pub fn resize(&self, wanted: usize) -> Result<usize, Errno> {
        if wanted > LARGEST_CAPACITY {
            return Err(Errno::EPERM);
        }
        if wanted < self.pipe.data.borrow().len() {
            return Err(Errno::EBUSY);
        }
        self.pipe.capacity.set(wanted.max(PAGE_SIZE as usize).next_power_of_two());
        self.pipe.bell.ring();
        Ok(self.capacity())
    }
}

impl Drop for PipeEnd {
    fn drop(&mut self) {
        for side in self.sides() {
            side.open.update(|open| open - 1);
        }
        self.pipe.bell.note_edge(true, true);
        if self.pipe.readers.open.get() + self.pipe.writers.open.get() == 0 {
            self.pipe.data.take();
        }
    }
}

impl File for PipeEnd {
    fn stat(&self, k: &mut Kernel) -> Result<Stat, Errno> {
        Ok(match &self.name {
            Some(name) => name.stat,
            None => k.synthetic_stat(self.pipe.inode, FileKind::Fifo.mode(0o600)),
        })
    }

    fn name(&self) -> Vec<u8> {
        match &self.name {
            Some(name) => name.path.clone(),
            None => format!("pipe:[{}]", self.pipe.inode).into_bytes(),
        }
    }

    fn read(&self, k: &mut Kernel, buffer: &mut [u8]) -> Result<usize, Errno> {
        self.pipe.bell.note_edge(false, self.pipe.room() < PIPE_BUF);
        let count = self.peek(k, buffer)?;
        self.pipe.data.borrow_mut().drain(..count);
        Ok(count)
    }

    fn peek(&self, _: &mut Kernel, buffer: &mut [u8]) -> Result<usize, Errno> {
        let data = self.pipe.data.borrow();
        if data.is_empty() && self.pipe.writers.open.get() > 0 {
            return Err(Errno::EAGAIN);
        }
        let count = buffer.len().min(data.len());
        let (front, back) = data.as_slices();
        front.chain(back).read_exact(&mut buffer[..count])?;
        Ok(count)
    }

    fn write(&self, _: &mut Kernel, bytes: &[u8]) -> Result<usize, Errno> {
        if self.pipe.readers.open.get() == 0 {
            return Err(Errno::EPIPE);
        }
        let count = bytes.len().min(self.pipe.room());
        if count < bytes.len().min(PIPE_BUF) {
            return Err(Errno::EAGAIN);
        }
        self.pipe.data.borrow_mut().extend(&bytes[..count]);
        self.pipe.bell.note_edge(true, false);
        Ok(count)
    }

    fn poll(&self, _: &Kernel, _: Events, _: &mut Probe) -> Events {
        let pipe = &self.pipe;
        let hung_up = pipe.writers.open.get() == 0 && self.has_met_partner();
        let reading = Events::READABLE.when(!pipe.data.borrow().is_empty()) | Events::HUP.when(hung_up);
        let writing =
            Events::WRITABLE.when(pipe.room() >= PIPE_BUF) | Events::ERR.when(pipe.readers.open.get() == 0);
        reading.when(self.flags.readable()) | writing.when(self.flags.writable())
    }

    fn edges(&self, _: &Kernel) -> Option<Edges> {
        Some(self.pipe.bell.edges())
    }

    fn bell(&self) -> Option<&Bell> {
        Some(&self.pipe.bell)
    }

    fn bytes_waiting(&self) -> Result<u64, Errno> {
        Ok(self.pipe.data.borrow().len() as u64)
    }
}

/// Opens a named pipe, waiting for its other side as fifo(7) says.
pub(super) fn open_fifo(
    k: &mut Kernel,
    pipe: Rc<Pipe>,
    name: FifoName,
    flags: OpenFlags,
) -> Sys<Rc<PipeEnd>> {
    let waiting = k.call().held.take().and_then(|end| end.downcast().ok());
    let end = waiting.unwrap_or_else(|| Rc::new(PipeEnd::new(pipe, flags, Some(name))));
    if end.has_met_partner() {
        return Ok(end);
    }
    if flags.contains(OpenFlags::NONBLOCK) {
        return if flags.readable() { Ok(end) } else { Err(Errno::ENXIO.into()) };
    }
    // This end counts as open while it waits, or the other side would wait too.
    k.call().held = Some(end.clone());
    Err(Wait::until(move |_, _| end.has_met_partner()).restartable().into())
}

pub fn pipe(k: &mut Kernel, out: Ptr<[i32; 2]>) -> Sys<()> {
    pipe2(k, out, OpenFlags::empty())
}

pub fn pipe2(k: &mut Kernel, out: Ptr<[i32; 2]>, flags: OpenFlags) -> Sys<()> {
    if flags.contains(OpenFlags::DIRECT) {
        return Err(k.unsupported("pipe2 with O_DIRECT", Errno::EINVAL).into());
    }
    if !(OpenFlags::CLOEXEC | OpenFlags::NONBLOCK).contains(flags) {
        return Err(Errno::EINVAL.into());
    }
    let pipe = Pipe::new(k.new_inode());
    let end = |flags| (Rc::new(PipeEnd::new(pipe.clone(), flags, None)) as Rc<dyn File>, flags);
    Ok(k.install_pair([end(flags), end(flags | OpenFlags::WRONLY)], out)?)
}
