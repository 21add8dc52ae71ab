//! Pipes between guest tasks, per pipe(7).

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::Read;
use std::rc::Rc;

use super::{Edges, File};
use crate::abi::{Errno, Events, FileKind, OpenFlags, PAGE_SIZE, Ptr, Stat};
use crate::tasks::{Probe, Wait};
use crate::{Kernel, Sys};

/// `PIPE_BUF`: a write of up to this much is never split.
const ATOMIC_SIZE: usize = 4096;

pub struct Pipe {
    inode: u64,
    data: RefCell<VecDeque<u8>>,
    capacity: Cell<usize>,
    readers: Side,
    writers: Side,
    edges: Cell<Edges>,
}

#[derive(Default)]
struct Side {
    open: Cell<usize>,
    ever_opened: Cell<u64>,
}

impl Pipe {
    pub fn new(inode: u64) -> Rc<Self> {
        let (readers, writers) = Default::default();
        let (data, edges) = Default::default();
        Rc::new(Self { inode, data, capacity: Cell::new(65536), readers, writers, edges })
    }

    fn room(&self) -> usize {
        self.capacity.get().saturating_sub(self.data.borrow().len())
    }

    fn note_edge(&self, input: bool, output: bool) {
        self.edges.update(|edges| edges.after(input, output));
    }
}

pub struct PipeEnd {
    pipe: Rc<Pipe>,
    flags: OpenFlags,
    /// How often the other side had been opened when this end was.
    partners_before: u64,
}

impl PipeEnd {
    fn new(pipe: Rc<Pipe>, flags: OpenFlags) -> Self {
        let other = if flags.readable() { &pipe.writers } else { &pipe.readers };
        let end = Self { partners_before: other.ever_opened.get() - other.open.get() as u64, pipe, flags };
        for side in end.sides() {
            side.open.update(|open| open + 1);
            side.ever_opened.update(|opened| opened + 1);
        }
        end
    }

    fn sides(&self) -> impl Iterator<Item = &Side> {
        let (readers, writers) = (&self.pipe.readers, &self.pipe.writers);
        self.flags.readable().then_some(readers).into_iter().chain(self.flags.writable().then_some(writers))
    }

    /// Whether the other side has been open at any time since this end was.
    fn has_met_partner(&self) -> bool {
        let other = if self.flags.readable() { &self.pipe.writers } else { &self.pipe.readers };
        other.ever_opened.get() > self.partners_before
    }

    pub fn reopen(&self, flags: OpenFlags) -> Self {
        let mut end = Self::new(self.pipe.clone(), flags);
        end.partners_before = 0;
        end
    }

    /// Returns the capacity, after changing it if asked.
    pub fn resize(&self, wanted: Option<usize>) -> Result<usize, Errno> {
        const LARGEST: usize = 1 << 20;
        match wanted {
            Some(wanted) if wanted > LARGEST => return Err(Errno::EPERM),
            Some(wanted) if wanted < self.pipe.data.borrow().len() => return Err(Errno::EBUSY),
            Some(wanted) => self.pipe.capacity.set(wanted.max(PAGE_SIZE as usize).next_power_of_two()),
            None => {}
        }
        Ok(self.pipe.capacity.get())
    }
}

impl Drop for PipeEnd {
    fn drop(&mut self) {
        self.sides().for_each(|side| side.open.update(|open| open - 1));
        self.pipe.note_edge(true, true);
        if self.pipe.readers.open.get() + self.pipe.writers.open.get() == 0 {
            self.pipe.data.take();
        }
    }
}

impl File for PipeEnd {
    fn stat(&self, k: &mut Kernel) -> Result<Stat, Errno> {
        Ok(k.synthetic_stat(self.pipe.inode, FileKind::Fifo.mode(0o600)))
    }

    fn name(&self) -> Vec<u8> {
        format!("pipe:[{}]", self.pipe.inode).into_bytes()
    }

    fn read(&self, _: &mut Kernel, buffer: &mut [u8]) -> Result<usize, Errno> {
        self.pipe.note_edge(false, self.pipe.room() < ATOMIC_SIZE);
        let mut data = self.pipe.data.borrow_mut();
        if data.is_empty() && self.pipe.writers.open.get() > 0 {
            return Err(Errno::EAGAIN);
        }
        let count = buffer.len().min(data.len());
        data.read_exact(&mut buffer[..count])?;
        Ok(count)
    }

    fn write(&self, _: &mut Kernel, bytes: &[u8]) -> Result<usize, Errno> {
        if self.pipe.readers.open.get() == 0 {
            return Err(Errno::EPIPE);
        }
        let count = bytes.len().min(self.pipe.room());
        if count < bytes.len().min(ATOMIC_SIZE) {
            return Err(Errno::EAGAIN);
        }
        self.pipe.data.borrow_mut().extend(&bytes[..count]);
        self.pipe.note_edge(true, false);
        Ok(count)
    }

    fn poll(&self, _: &Kernel, _: Events, _: &mut Probe) -> Events {
        let pipe = &self.pipe;
        let hung_up = pipe.writers.open.get() == 0 && self.has_met_partner();
        let reading = Events::READABLE.when(!pipe.data.borrow().is_empty()) | Events::HUP.when(hung_up);
        let writing = Events::WRITABLE.when(pipe.room() >= ATOMIC_SIZE)
            | Events::ERR.when(pipe.readers.open.get() == 0);
        reading.when(self.flags.readable()) | writing.when(self.flags.writable())
    }

    fn edges(&self, _: &Kernel) -> Option<Edges> {
        Some(self.pipe.edges.get())
    }

    fn bytes_waiting(&self) -> Result<u64, Errno> {
        Ok(self.pipe.data.borrow().len() as u64)
    }
}

/// Opens a named pipe, waiting for its other side as fifo(7) says.
pub(super) fn open_fifo(k: &mut Kernel, pipe: Rc<Pipe>, flags: OpenFlags) -> Sys<Rc<PipeEnd>> {
    let waiting = k.call().held.take().and_then(|end| end.downcast().ok());
    let end = waiting.unwrap_or_else(|| Rc::new(PipeEnd::new(pipe, flags)));
    match (end.has_met_partner(), flags.contains(OpenFlags::NONBLOCK)) {
        (false, true) if !flags.readable() => Err(Errno::ENXIO.into()),
        (false, false) => {
            // It counts as open while it waits, or the other side would wait too.
            k.call().held = Some(end.clone());
            Err(Wait::until(move |_, _| end.has_met_partner()).restartable().into())
        }
        _ => Ok(end),
    }
}

pub fn pipe(k: &mut Kernel, out: Ptr<[i32; 2]>) -> Sys<()> {
    pipe2(k, out, OpenFlags::empty())
}

pub fn pipe2(k: &mut Kernel, out: Ptr<[i32; 2]>, flags: OpenFlags) -> Sys<()> {
    if flags.contains(OpenFlags::DIRECT) {
        return Err(k.unsupported("a packet-mode pipe", Errno::EINVAL).into());
    }
    if !(OpenFlags::CLOEXEC | OpenFlags::NONBLOCK).contains(flags) {
        return Err(Errno::EINVAL.into());
    }
    let pipe = Pipe::new(k.new_inode());
    let end = |flags| (Rc::new(PipeEnd::new(pipe.clone(), flags)) as Rc<dyn File>, flags);
    Ok(k.install_pair([end(flags), end(flags | OpenFlags::WRONLY)], out)?)
}
