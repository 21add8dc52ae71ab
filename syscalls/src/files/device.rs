//! Files whose contents we make up: the memory devices, and the text files of /proc and /sys.
//!
//! `procfs` says which of them a path names, and `open` makes them.

use std::cell::{Cell, RefCell};
use std::io::SeekFrom;
use std::rc::Rc;

use super::{File, seek_within};
use crate::Kernel;
use crate::abi::{Errno, Stat};
use crate::memory::{FileUse, SharedPages};
use crate::procfs::{Entry, ProcSetting};

/// The major device number of the memory devices.
pub(super) const MEM_MAJOR: u32 = 1;

/// A memory device. The value is its minor device number.
#[derive(Clone, Copy, PartialEq)]
pub enum Device {
    Null = 3,
    Zero = 5,
    Full = 7,
    Random = 8,
    Urandom = 9,
}

impl Device {
    pub const NAMES: [(&str, Self); 5] = [
        ("null", Self::Null),
        ("zero", Self::Zero),
        ("full", Self::Full),
        ("random", Self::Random),
        ("urandom", Self::Urandom),
    ];

    pub(super) fn open(self, stat: Stat) -> OpenDevice {
        OpenDevice { device: self, stat }
    }
}

pub(super) struct OpenDevice {
    device: Device,
    stat: Stat,
}

impl File for OpenDevice {
    fn stat(&self, _: &mut Kernel) -> Result<Stat, Errno> {
        Ok(self.stat)
    }

    fn name(&self) -> Vec<u8> {
        let name =
            Device::NAMES.iter().find(|(_, device)| *device == self.device).map_or("", |(name, _)| name);
        format!("/dev/{name}").into_bytes()
    }

    fn read(&self, k: &mut Kernel, buffer: &mut [u8]) -> Result<usize, Errno> {
        match self.device {
            Device::Null => return Ok(0),
            Device::Zero | Device::Full => buffer.fill(0),
            Device::Random | Device::Urandom => k.random.fill_securely(buffer)?,
        }
        Ok(buffer.len())
    }

    fn write(&self, _: &mut Kernel, bytes: &[u8]) -> Result<usize, Errno> {
        if self.device == Device::Full { Err(Errno::ENOSPC) } else { Ok(bytes.len()) }
    }

    fn read_at(&self, k: &mut Kernel, buffer: &mut [u8], _: u64) -> Result<usize, Errno> {
        self.read(k, buffer)
    }

    fn write_at(&self, k: &mut Kernel, bytes: &[u8], _: u64) -> Result<usize, Errno> {
        self.write(k, bytes)
    }

    fn seek(&self, _: SeekFrom) -> Result<u64, Errno> {
        Ok(0)
    }

    fn pages(&self, _: &mut Kernel, _: FileUse) -> Result<Option<Rc<SharedPages>>, Errno> {
        if self.device == Device::Zero { Ok(None) } else { Err(Errno::ENODEV) }
    }
}

/// An open text file of /proc or /sys.
pub(super) struct Generated {
    path: Vec<u8>,
    stat: Stat,
    text: RefCell<Vec<u8>>,
    was_read: Cell<bool>,
    position: Cell<u64>,
    /// What a write changes.
    setting: Option<ProcSetting>,
}

impl Generated {
    pub fn new(path: Vec<u8>, stat: Stat, text: Vec<u8>, setting: Option<ProcSetting>) -> Self {
        Self {
            path,
            stat,
            text: RefCell::new(text),
            was_read: Cell::new(false),
            position: Cell::new(0),
            setting,
        }
    }
}

impl File for Generated {
    fn stat(&self, _: &mut Kernel) -> Result<Stat, Errno> {
        Ok(self.stat)
    }

    fn name(&self) -> Vec<u8> {
        self.path.clone()
    }

    fn read(&self, k: &mut Kernel, buffer: &mut [u8]) -> Result<usize, Errno> {
        let count = self.read_at(k, buffer, self.position.get())?;
        self.position.update(|position| position + count as u64);
        Ok(count)
    }

    fn read_at(&self, k: &mut Kernel, buffer: &mut [u8], offset: u64) -> Result<usize, Errno> {
        // Monitors keep the file open, and read it from the start for fresh figures.
        if self.was_read.replace(true)
            && offset == 0
            && let Entry::Text(text) | Entry::Writable(_, text) =
                k.own_entry(&self.path).or(Err(Errno::ESRCH))?
        {
            self.text.replace(text);
        }
        let text = self.text.borrow();
        std::io::Read::read(&mut text.get(offset as usize..).unwrap_or_default(), buffer).map_err(Errno::from)
    }

    fn write(&self, k: &mut Kernel, bytes: &[u8]) -> Result<usize, Errno> {
        self.setting.ok_or(Errno::EINVAL)?.store(k, bytes)?;
        Ok(bytes.len())
    }

    fn seek(&self, to: SeekFrom) -> Result<u64, Errno> {
        seek_within(&self.position, 0, to)
    }
}
