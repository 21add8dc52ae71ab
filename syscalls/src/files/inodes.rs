//! What `stat` shows of a file. Block counts are our own, since the host's would differ from run to run. So are inode
//! and device numbers in a pinned run.

use std::path::PathBuf;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::times::FileTimes;
use crate::abi::{FileKind, Nanos, PAGE_SIZE, Stat};
use crate::container::Container;
use crate::host::{FileKey, HostPath, Metadata, tape};
use crate::{Config, Kernel, hermetic};

/// The device of everything that is not a host file. Linux would give it to the last of a million mounts.
const OWN_DEVICE: (u32, u32) = (0, 0xf_ffff);
/// The same in a pinned run, where the host's devices are numbered after it.
const PINNED_OWN_DEVICE: u64 = 1;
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

pub(super) struct Inodes {
    /// Backups, caches and git's index store the host's numbers, and know a file by them in a later run.
    shows_host_numbers: bool,
    /// Otherwise host files are numbered in the order in which the guest meets them.
    numbers: FxHashMap<FileKey, u64>,
    /// The numbers of our own files, by path.
    named: FxHashMap<Vec<u8>, u64>,
    /// The host's device numbers, in the order in which the guest has met them.
    devices: Vec<u64>,
    last_number: u64,
    /// In a hermetic run all files show one owner and one device.
    is_hermetic: bool,
    container: Option<Rc<Container>>,
    pub times: FileTimes,
    own_files: Vec<(FileKey, NameTest)>,
    /// The status of the pipes, sockets and terminals whose attributes were changed, by number.
    pub altered: FxHashMap<u64, Stat>,
}

impl Inodes {
    pub fn new(config: &Config, start_date: Nanos) -> Self {
        let mut inodes = Self {
            shows_host_numbers: config.shows_host_disks(),
            numbers: FxHashMap::default(),
            named: FxHashMap::default(),
            devices: Vec::new(),
            last_number: 100,
            is_hermetic: config.hermetic.is_some(),
            container: config.container.clone(),
            times: FileTimes::new(config.clock),
            own_files: Vec::new(),
            altered: FxHashMap::default(),
        };
        for directory in inodes.hide(&config.own_files) {
            inodes.times.hold(directory.key, (start_date - 1).into());
        }
        inodes
    }

    /// Returns the directories that the files are in. For a replay those are the recorded run's.
    fn hide(&mut self, files: &[OwnFiles]) -> Vec<Metadata> {
        tape::ask("own directories", || {
            let mut directories = Vec::new();
            for own in files {
                let path = own.directory.join(".").into_os_string().into_encoded_bytes();
                if let Ok(directory) = HostPath::absolute(path).metadata() {
                    self.own_files.push((directory.key, own.matches.clone()));
                    directories.push(directory);
                }
            }
            directories
        })
    }

    pub fn is_own_file(&self, directory: FileKey, name: &[u8]) -> bool {
        self.own_files.iter().any(|(key, matches)| *key == directory && matches(name))
    }

    pub fn fresh_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn number(&mut self, key: FileKey) -> u64 {
        if self.shows_host_numbers {
            return key.inode;
        }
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

    /// In a pinned run a new file gets a new number, whether or not the host has reused one.
    pub fn created(&mut self, key: FileKey, date: Nanos) {
        self.numbers.remove(&key);
        self.times.created(key, date);
    }

    fn own_device(&self) -> u64 {
        if self.shows_host_numbers { device_number(OWN_DEVICE) } else { PINNED_OWN_DEVICE }
    }

    fn device(&mut self, key: FileKey) -> u64 {
        if self.shows_host_numbers {
            return key.device;
        }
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
    pub fn present(&mut self, mut host: Metadata) -> Stat {
        if let Some(container) = &self.container {
            let was_changed = self.times.was_changed(host.key);
            container.disguise(&mut host, was_changed, self.is_hermetic);
        } else if self.is_hermetic {
            host.uid = hermetic::USER_ID;
            host.gid = hermetic::USER_ID;
        }
        let times = self.times.show(host);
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
            uid: host.uid,
            gid: host.gid,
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
    /// Keeps files that the profiler is about to create out of the guest's listings, and their directories' times as
    /// they are.
    pub fn hide_new_files(&mut self, files: &[OwnFiles]) {
        for directory in self.files.inodes.hide(files) {
            self.files.inodes.times.hold(directory.key, directory.modified);
        }
    }

    /// The same at a client's request. A replay has no such client, so on a tape only listings are changed, which it keeps.
    pub fn hide_clients_file(&mut self, file: OwnFiles) {
        if tape::is_on() {
            tape::aside(|| self.files.inodes.hide(&[file]));
        } else {
            self.hide_new_files(&[file]);
        }
    }

    pub(crate) fn follow_host_file_times(&mut self) {
        self.files.inodes.times.follow_host();
    }

    /// Whether the guest has seen or changed a file whose real time is later than `date`.
    pub(crate) fn knows_file_time_after(&self, date: Nanos) -> bool {
        self.files.inodes.times.knows_time_after(date)
    }

    /// The host has given a removed file's number to one that the guest has not made.
    pub(crate) fn forget_file(&mut self, key: FileKey) {
        self.files.inodes.numbers.remove(&key);
        self.files.inodes.times.forget(key);
        self.files.fifos.remove(&key);
    }

    pub(crate) fn new_inode(&mut self) -> u64 {
        self.files.inodes.fresh_number()
    }

    /// A host file's major and minor device numbers and its inode number, as the guest knows them.
    pub(crate) fn file_numbers(&mut self, key: FileKey) -> ((u32, u32), u64) {
        (device_parts(self.files.inodes.device(key)), self.files.inodes.number(key))
    }

    /// The status of a file that exists only in the guest's kernel.
    pub(crate) fn synthetic_stat(&self, inode: u64, mode: u32) -> Stat {
        if let Some(altered) = self.files.inodes.altered.get(&inode) {
            return *altered;
        }
        let credentials = &self.process().inherited.credentials;
        let time = self.clock.start_date().into();
        Stat {
            device: self.files.inodes.own_device(),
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
