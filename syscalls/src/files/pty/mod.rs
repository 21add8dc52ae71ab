//! Pseudoterminals that guests open, per pty(7). The walk of a path finds their names, and `open` comes here.
//!
//! They never leave the profiler. The host's would pass data on in their own time, and could signal no guest.

mod discipline;
mod ends;
pub(super) mod requests;
mod session;

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use discipline::Discipline;
pub(super) use ends::{PtyEnd, PtySide};
use session::Control;

use super::inodes::device_number;
use super::stream::TERMINAL_BLOCK_SIZE;
use super::{Edges, File};
use crate::Kernel;
use crate::abi::terminal::WindowSize;
use crate::abi::{Errno, FileKind, OpenFlags, Stat};
use crate::tasks::OUTSIDE_PID;
use crate::tasks::capabilities::Capability;

/// Linux's default limit on their count. Ours are numbered from here on, so that no name hides one of the host's.
const PTY_MAX: u32 = 4096;
const TTYAUX_MAJOR: u32 = 5;
const UNIX98_PTY_SLAVE_MAJOR: u32 = 136;

#[derive(Default)]
pub(super) struct Ptys {
    /// Every pseudoterminal, by its number less `PTY_MAX`. A number is free again once nothing uses it.
    numbered: Vec<Weak<Pty>>,
    /// Those that sessions have as their controlling terminals.
    controlling: Vec<Rc<Pty>>,
}

pub struct Pty {
    number: u32,
    inode: u64,
    discipline: RefCell<Discipline>,
    /// The input and output speeds, which have no effect.
    speeds: Cell<[u32; 2]>,
    window: Cell<WindowSize>,
    /// The slave cannot be opened until `unlockpt`.
    is_locked: Cell<bool>,
    /// Only root can open the slave after `TIOCEXCL`.
    is_exclusive: Cell<bool>,
    has_master: Cell<bool>,
    /// How often the slave is open, or `None` until it has first been opened.
    slaves: Cell<Option<usize>>,
    /// This is set while it is the controlling terminal of a session.
    control: Cell<Option<Control>>,
    master_edges: Cell<Edges>,
    slave_edges: Cell<Edges>,
}

/// A path in /dev that leads to a pseudoterminal.
#[derive(Clone)]
pub enum TerminalName {
    /// Opening /dev/ptmx makes a new one, and gives its master.
    Multiplexer,
    Slave(Rc<Pty>),
    /// This is /dev/tty in a session that a guest has started.
    Controlling,
}

impl Pty {
    fn path(&self) -> Vec<u8> {
        format!("/dev/pts/{}", self.number).into_bytes()
    }

    fn device(&self) -> u64 {
        device_number((UNIX98_PTY_SLAVE_MAJOR, self.number))
    }
}

impl Kernel {
    /// What an absolute path without links names, if that is one of our terminals.
    pub(super) fn terminal_at(&self, path: &[u8]) -> Option<TerminalName> {
        match path.strip_prefix(b"/dev/")? {
            b"ptmx" | b"pts/ptmx" => Some(TerminalName::Multiplexer),
            b"tty" if self.process().inherited.session != OUTSIDE_PID => Some(TerminalName::Controlling),
            name => {
                let number: u32 = str::from_utf8(name.strip_prefix(b"pts/")?).ok()?.parse().ok()?;
                let pty = self.files.ptys.numbered.get(number.checked_sub(PTY_MAX)? as usize)?.upgrade()?;
                if pty.has_master.get() { Some(TerminalName::Slave(pty)) } else { None }
            }
        }
    }

    pub(super) fn terminal_stat(&mut self, name: &TerminalName) -> Stat {
        let inodes = &mut self.files.inodes;
        let (inode, permissions, device) = match name {
            TerminalName::Controlling => {
                (inodes.number_of_path(b"/dev/tty"), 0o666, device_number((TTYAUX_MAJOR, 0)))
            }
            TerminalName::Multiplexer => {
                (inodes.number_of_path(b"/dev/ptmx"), 0o666, device_number((TTYAUX_MAJOR, 2)))
            }
            TerminalName::Slave(pty) => (pty.inode, 0o620, pty.device()),
        };
        let stat = self.synthetic_stat(inode, FileKind::CharDevice.mode(permissions));
        Stat { represented_device: device, block_size: TERMINAL_BLOCK_SIZE, ..stat }
    }

    pub(super) fn open_terminal(
        &mut self,
        name: TerminalName,
        flags: OpenFlags,
    ) -> Result<Rc<dyn File>, Errno> {
        if flags.contains(OpenFlags::DIRECTORY) {
            return Err(Errno::ENOTDIR);
        }
        let pty = match name {
            TerminalName::Multiplexer => return Ok(Rc::new(PtyEnd::new(self.new_pty()?, PtySide::Master))),
            TerminalName::Slave(pty) => pty,
            TerminalName::Controlling => self.controlling_pty().ok_or(Errno::ENXIO)?,
        };
        if pty.is_locked.get() || !pty.has_master.get() {
            return Err(Errno::EIO);
        }
        if pty.is_exclusive.get() && !self.is_capable(Capability::SYS_ADMIN) {
            return Err(Errno::EBUSY);
        }
        if flags.readable() && !flags.contains(OpenFlags::NOCTTY) {
            // It is no error if the caller cannot have it.
            let _ = self.take_control(&pty);
        }
        Ok(Rc::new(PtyEnd::new(pty, PtySide::Slave)))
    }

    fn new_pty(&mut self) -> Result<Rc<Pty>, Errno> {
        let numbered = &mut self.files.ptys.numbered;
        let index = numbered.iter().position(|pty| pty.strong_count() == 0).unwrap_or(numbered.len());
        if index == PTY_MAX as usize {
            return Err(Errno::ENOSPC);
        }
        numbered.resize(numbered.len().max(index + 1), Weak::new());
        let discipline = Discipline::new();
        let pty = Rc::new(Pty {
            number: PTY_MAX + index as u32,
            inode: self.new_inode(),
            speeds: Cell::new([discipline.modes().speed().unwrap_or(0); 2]),
            discipline: RefCell::new(discipline),
            window: Cell::default(),
            is_locked: Cell::new(true),
            is_exclusive: Cell::new(false),
            has_master: Cell::new(true),
            slaves: Cell::new(None),
            control: Cell::new(None),
            master_edges: Cell::default(),
            slave_edges: Cell::default(),
        });
        self.files.ptys.numbered[index] = Rc::downgrade(&pty);
        Ok(pty)
    }
}
