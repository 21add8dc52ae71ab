//! What `stat` shows in place of the host's inode numbers, device numbers, block counts and recent times.
//!
//! Those would differ from run to run. Every call that changes a host file records the change here.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::abi::{FileKind, Nanos, PAGE_SIZE, Stat, Timespec};
use crate::host::{FileKey, HostPath, Metadata};
use crate::{Config, Kernel, hermetic};

/// The device of everything that is not a host file.
const OWN_DEVICE: u64 = 1;
const FIRST_HOST_DEVICE: u64 = 2;
/// The unit of `st_blocks`.
const SECTOR_SIZE: u64 = 512;

/// Files that the profiler writes. One run's must not change the next run, so listings omit them.
#[derive(Clone)]
pub struct OwnFiles {
    pub directory: PathBuf,
    pub matches: NameTest,
}

type NameTest = Rc<dyn Fn(&[u8]) -> bool>;

#[derive(Clone, Copy)]
pub(super) struct Times {
    pub accessed: Timespec,
    pub modified: Timespec,
    pub changed: Timespec,
}

impl Times {
    fn all(time: Timespec) -> Self {
        Self { accessed: time, modified: time, changed: time }
    }
}

#[derive(Default)]
pub(super) struct Inodes {
    /// Host files are numbered in the order in which the guest meets them.
    numbers: FxHashMap<FileKey, u64>,
    /// The numbers of our own files, by path.
    named: FxHashMap<Vec<u8>, u64>,
    /// The host's device numbers, in the order in which the guest has met them.
    devices: Vec<u64>,
    last_number: u64,
    /// In a hermetic run all files show one owner and one device.
    is_hermetic: bool,
    /// The times of the files that were changed in this run.
    times: FxHashMap<FileKey, Times>,
    /// The date of the latest of those changes.
    last_change: Nanos,
    own_files: Vec<(FileKey, NameTest)>,
    /// The status of the pipes, sockets and terminals whose attributes were changed, by number.
    pub altered: FxHashMap<u64, Stat>,
}

impl Inodes {
    pub fn new(config: &Config, start_date: Nanos) -> Self {
        let mut inodes = Self { last_number: 100, is_hermetic: config.hermetic.is_some(), ..Self::default() };
        for own in &config.own_files {
            let directory = own.directory.join(".").into_os_string().into_encoded_bytes();
            if let Ok(Metadata { key, .. }) = HostPath::absolute(directory).metadata() {
                inodes.own_files.push((key, own.matches.clone()));
                inodes.times.insert(key, Times::all((start_date - 1).into()));
            }
        }
        inodes
    }

    pub fn is_own_file(&self, directory: FileKey, name: &[u8]) -> bool {
        self.own_files.iter().any(|(key, matches)| *key == directory && matches(name))
    }

    pub fn fresh_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn number(&mut self, key: FileKey) -> u64 {
        *self.numbers.entry(key).or_insert_with(|| {
            self.last_number += 1;
            self.last_number
        })
    }

    /// The number of a file in /proc, /sys or /dev.
    pub fn number_of_path(&mut self, path: &[u8]) -> u64 {
        *self.named.entry(path.to_vec()).or_insert_with(|| {
            self.last_number += 1;
            self.last_number
        })
    }

    /// A new file gets a new number, whether or not the host has reused one.
    pub fn created(&mut self, key: FileKey, date: Nanos) {
        self.numbers.remove(&key);
        self.last_change = date;
        self.times.insert(key, Times::all(date.into()));
    }

    pub fn was_changed(&self, key: FileKey) -> bool {
        self.times.contains_key(&key)
    }

    /// Whether a guest changed this file at `date`. The clock stands still during a syscall.
    pub fn was_changed_at(&self, key: FileKey, date: Nanos) -> bool {
        self.times.get(&key).is_some_and(|times| times.changed == date.into())
    }

    pub fn was_any_changed_at(&self, date: Nanos) -> bool {
        self.last_change == date
    }

    /// The times of a file that is being changed.
    pub fn touch(&mut self, key: FileKey, modified_before: Timespec, date: Nanos) -> &mut Times {
        self.last_change = date;
        let times = self.times.entry(key).or_insert(Times::all(modified_before));
        times.changed = date.into();
        times
    }

    pub fn modified(&mut self, key: FileKey, date: Nanos) {
        self.touch(key, date.into(), date).modified = date.into();
    }

    fn device(&mut self, key: FileKey) -> u64 {
        if self.is_hermetic {
            return FIRST_HOST_DEVICE;
        }
        let known = self.devices.iter().position(|&device| device == key.device);
        let index = known.unwrap_or(self.devices.len());
        if known.is_none() {
            self.devices.push(key.device);
        }
        FIRST_HOST_DEVICE + index as u64
    }

    /// A host file's status as the guest sees it, counting blocks as if it had no holes.
    pub fn present(&mut self, host: Metadata) -> Stat {
        let times = self.times.get(&host.key).copied().unwrap_or(Times::all(host.modified));
        let (size, links) = match host.kind {
            // One link says that subdirectories are not counted, as on btrfs.
            FileKind::Directory => (PAGE_SIZE, host.links.min(1)),
            FileKind::Regular | FileKind::Symlink => (host.size, host.links),
            _ => (0, host.links),
        };
        Stat {
            device: self.device(host.key),
            inode: self.number(host.key),
            links,
            mode: host.kind.mode(host.permissions),
            uid: if self.is_hermetic { hermetic::USER_ID } else { host.uid },
            gid: if self.is_hermetic { hermetic::USER_ID } else { host.gid },
            represented_device: device_number(host.represents),
            size,
            block_size: PAGE_SIZE,
            blocks: blocks_for(size),
            accessed: times.accessed,
            modified: times.modified,
            changed: times.changed,
            ..Stat::default()
        }
    }
}

/// `st_blocks` for so many bytes, which take whole pages.
pub(super) fn blocks_for(bytes: u64) -> u64 {
    bytes.div_ceil(PAGE_SIZE) * (PAGE_SIZE / SECTOR_SIZE)
}

/// Packs a major and a minor number as makedev(3) does, for the values that Linux uses.
pub fn device_number((major, minor): (u32, u32)) -> u64 {
    u64::from(minor & 0xff) | u64::from(major & 0xfff) << 8 | u64::from(minor & !0xff) << 12
}

/// Unpacks what [`device_number`] has packed.
pub fn device_parts(number: u64) -> (u32, u32) {
    ((number >> 8 & 0xfff) as u32, (number & 0xff | number >> 12 & 0xfff00) as u32)
}

impl Kernel {
    /// Keeps a file that the profiler is about to create out of the guest's listings, and its directory's times as
    /// they are.
    pub fn hide_new_file(&mut self, directory: &Path, matches: impl Fn(&[u8]) -> bool + 'static) {
        let directory = directory.join(".").into_os_string().into_encoded_bytes();
        if let Ok(Metadata { key, modified, .. }) = HostPath::absolute(directory).metadata() {
            self.files.inodes.own_files.push((key, Rc::new(matches)));
            self.files.inodes.times.entry(key).or_insert(Times::all(modified));
        }
    }

    pub(crate) fn new_inode(&mut self) -> u64 {
        self.files.inodes.fresh_number()
    }

    /// A host file's device and inode numbers, as the guest knows them.
    pub(crate) fn file_numbers(&mut self, key: FileKey) -> (u64, u64) {
        (self.files.inodes.device(key), self.files.inodes.number(key))
    }

    /// The status of a file that exists only in the guest's kernel.
    pub(crate) fn synthetic_stat(&self, inode: u64, mode: u32) -> Stat {
        if let Some(altered) = self.files.inodes.altered.get(&inode) {
            return *altered;
        }
        let credentials = &self.process().inherited.credentials;
        let time = self.clock.start_date().into();
        Stat {
            device: OWN_DEVICE,
            inode,
            links: 1,
            mode,
            uid: credentials.user.effective,
            gid: credentials.group.effective,
            block_size: PAGE_SIZE,
            accessed: time,
            modified: time,
            changed: time,
            ..Stat::default()
        }
    }
}
