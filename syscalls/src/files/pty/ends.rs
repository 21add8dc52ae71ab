//! The two ends of a pseudoterminal as files. A terminal emulator holds the master, and its programs the slave.

use std::io::Read;
use std::rc::Rc;

use super::discipline::PacketStatus;
use super::session::Intrusion;
use super::{Pty, TerminalName};
use crate::Kernel;
use crate::abi::terminal::{ICANON, TOSTOP, VMIN, VTIME};
use crate::abi::{Errno, Events, Nanos, Signal, Stat};
use crate::files::{Edges, File};
use crate::tasks::Probe;
use crate::time::SECOND;

#[derive(Clone, Copy, PartialEq)]
pub enum PtySide {
    Master,
    Slave,
}

pub struct PtyEnd {
    pub(super) pty: Rc<Pty>,
    pub(super) side: PtySide,
}

impl Pty {
    /// Counts an edge for input at one end.
    pub(super) fn note_input(&self, side: PtySide) {
        let edges = if side == PtySide::Master { &self.master_edges } else { &self.slave_edges };
        edges.update(|edges| edges.after(true, false));
    }

    /// Counts an edge for room to write at one end.
    pub(super) fn note_room(&self, side: PtySide) {
        let edges = if side == PtySide::Master { &self.master_edges } else { &self.slave_edges };
        edges.update(|edges| edges.after(false, true));
    }

    fn has_lost_slaves(&self) -> bool {
        self.slaves.get() == Some(0)
    }

    fn read_output(&self, buffer: &mut [u8]) -> Result<usize, Errno> {
        let mut discipline = self.discipline.borrow_mut();
        if discipline.output.is_empty() && !discipline.has_status() {
            return Err(if self.has_lost_slaves() { Errno::EIO } else { Errno::EAGAIN });
        }
        // In packet mode a read gives either a status alone, or an empty status and then the output.
        let mut start = 0;
        if let Some(status) = &mut discipline.packet_status
            && let Some(first) = buffer.first_mut()
        {
            *first = std::mem::replace(status, PacketStatus::empty()).bits();
            start = 1;
            if *first != 0 {
                return Ok(start);
            }
        }
        if !discipline.takes_output() {
            self.note_room(PtySide::Slave);
        }
        let end = buffer.len().min(start + discipline.output.len());
        discipline.output.read_exact(&mut buffer[start..end])?;
        Ok(end)
    }

    fn write_input(&self, k: &mut Kernel, bytes: &[u8]) -> Result<usize, Errno> {
        let mut discipline = self.discipline.borrow_mut();
        let output_before = discipline.output.len();
        let was_stopped = discipline.is_stopped;
        let mut count = 0;
        while count < bytes.len() && discipline.takes_input() {
            if let Some(signal) = discipline.receive(bytes[count]) {
                k.signal_foreground(self, signal);
            }
            count += 1;
        }
        if count == 0 && !bytes.is_empty() {
            return Err(Errno::EAGAIN);
        }
        self.note_input(PtySide::Slave);
        if discipline.output.len() > output_before || discipline.has_status() {
            self.note_input(PtySide::Master);
        }
        if was_stopped && !discipline.is_stopped {
            self.note_room(PtySide::Slave);
        }
        Ok(count)
    }

    fn read_input(&self, k: &mut Kernel, buffer: &mut [u8]) -> Result<usize, Errno> {
        if !self.has_master.get() {
            return Ok(0);
        }
        refuse_intrusion(k.check_foreground(self, Signal::TTIN))?;
        if !self.can_end_read(k, buffer.len()) {
            return Err(Errno::EAGAIN);
        }
        let mut discipline = self.discipline.borrow_mut();
        if !discipline.takes_input() {
            self.note_room(PtySide::Master);
        }
        Ok(discipline.take_input(buffer))
    }

    /// Whether a read of `length` bytes may return with the input that there is now.
    fn can_end_read(&self, k: &mut Kernel, length: usize) -> bool {
        let discipline = self.discipline.borrow();
        if discipline.has(ICANON) {
            return discipline.has_input();
        }
        let characters = discipline.modes().characters;
        let size = discipline.input_size();
        let deadline = k.call().deadline;
        if k.has_passed(deadline) || (characters[VMIN] == 0 && characters[VTIME] == 0) {
            return true;
        }
        size > 0 && (size >= length.min(characters[VMIN].into()) || k.is_call_nonblocking())
    }

    fn write_output(&self, k: &mut Kernel, bytes: &[u8]) -> Result<usize, Errno> {
        if !self.has_master.get() {
            return Err(Errno::EIO);
        }
        if self.discipline.borrow().has(TOSTOP) {
            refuse_intrusion(k.check_foreground(self, Signal::TTOU))?;
        }
        let mut discipline = self.discipline.borrow_mut();
        let mut count = 0;
        while count < bytes.len() && discipline.takes_output() {
            discipline.send(bytes[count]);
            count += 1;
        }
        if count == 0 && !bytes.is_empty() {
            return Err(Errno::EAGAIN);
        }
        self.note_input(PtySide::Master);
        Ok(count)
    }
}

/// A read or a write that has stopped its process waits, and so is tried again when the process continues.
fn refuse_intrusion(check: Result<(), Intrusion>) -> Result<(), Errno> {
    match check {
        Ok(()) => Ok(()),
        Err(Intrusion::Signalled) => Err(Errno::EAGAIN),
        Err(Intrusion::Refused) => Err(Errno::EIO),
    }
}

impl PtyEnd {
    pub(super) fn new(pty: Rc<Pty>, side: PtySide) -> Self {
        if side == PtySide::Slave {
            pty.slaves.update(|slaves| Some(slaves.unwrap_or(0) + 1));
        }
        Self { pty, side }
    }

    /// The name by which it was opened, or could be.
    pub fn terminal_name(&self) -> TerminalName {
        match self.side {
            PtySide::Master => TerminalName::Multiplexer,
            PtySide::Slave => TerminalName::Slave(self.pty.clone()),
        }
    }
}

impl Drop for PtyEnd {
    fn drop(&mut self) {
        let other = match self.side {
            PtySide::Master => {
                self.pty.has_master.set(false);
                PtySide::Slave
            }
            PtySide::Slave => {
                self.pty.slaves.update(|slaves| slaves.map(|slaves| slaves - 1));
                PtySide::Master
            }
        };
        self.pty.note_input(other);
    }
}

impl File for PtyEnd {
    fn stat(&self, k: &mut Kernel) -> Result<Stat, Errno> {
        Ok(k.terminal_stat(&self.terminal_name()))
    }

    fn name(&self) -> Vec<u8> {
        match self.side {
            PtySide::Master => b"/dev/ptmx".to_vec(),
            PtySide::Slave => self.pty.path(),
        }
    }

    fn read(&self, k: &mut Kernel, buffer: &mut [u8]) -> Result<usize, Errno> {
        match self.side {
            PtySide::Master => self.pty.read_output(buffer),
            PtySide::Slave => self.pty.read_input(k, buffer),
        }
    }

    fn write(&self, k: &mut Kernel, bytes: &[u8]) -> Result<usize, Errno> {
        match self.side {
            PtySide::Master => self.pty.write_input(k, bytes),
            PtySide::Slave => self.pty.write_output(k, bytes),
        }
    }

    fn poll(&self, _: &Kernel, _: Events, _: &mut Probe) -> Events {
        let discipline = self.pty.discipline.borrow();
        match self.side {
            PtySide::Master => {
                Events::READABLE.when(!discipline.output.is_empty())
                    | (Events::READABLE | Events::PRI).when(discipline.has_status())
                    | Events::WRITABLE.when(discipline.takes_input())
                    | Events::HUP.when(self.pty.has_lost_slaves())
            }
            PtySide::Slave if !self.pty.has_master.get() => {
                Events::READABLE | Events::WRITABLE | Events::ALWAYS
            }
            PtySide::Slave => {
                Events::READABLE.when(discipline.has_input())
                    | Events::WRITABLE.when(discipline.takes_output())
            }
        }
    }

    fn edges(&self, _: &Kernel) -> Option<Edges> {
        Some(if self.side == PtySide::Master {
            self.pty.master_edges.get()
        } else {
            self.pty.slave_edges.get()
        })
    }

    /// `VTIME` is in tenths of a second. With a `VMIN`, it only starts to run at the first byte.
    fn timeout(&self, wanted: Events) -> Option<Nanos> {
        let discipline = self.pty.discipline.borrow();
        let characters = discipline.modes().characters;
        let is_raw_read = self.side == PtySide::Slave && wanted == Events::IN && !discipline.has(ICANON);
        let is_running = characters[VTIME] > 0 && (characters[VMIN] == 0 || discipline.input_size() > 0);
        (is_raw_read && is_running).then_some(Nanos::from(characters[VTIME]) * SECOND / 10)
    }

    fn bytes_waiting(&self) -> Result<u64, Errno> {
        let discipline = self.pty.discipline.borrow();
        Ok(if self.side == PtySide::Master { discipline.output.len() } else { discipline.input_size() }
            as u64)
    }
}
