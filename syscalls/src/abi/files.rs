//! The guest's flags and structs for files, which `files`, `net` and the host layer share.

use super::{Addr, Timespec};

/// A guest file descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fd(pub i32);

impl Fd {
    /// `AT_FDCWD`: relative paths start at the working directory.
    pub const CWD: Self = Self(-100);
    pub const STDIN: Self = Self(0);
    pub const STDOUT: Self = Self(1);
    pub const STDERR: Self = Self(2);
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct OpenFlags: u32 {
        const WRONLY = 0o1;
        const RDWR = 0o2;
        const CREAT = 0o100;
        const EXCL = 0o200;
        const NOCTTY = 0o400;
        const TRUNC = 0o1000;
        const APPEND = 0o2000;
        const NONBLOCK = 0o4000;
        const DSYNC = 0o10000;
        const ASYNC = 0o20000;
        const DIRECT = 0o40000;
        const LARGEFILE = 0o100000;
        const DIRECTORY = 0o200000;
        const NOFOLLOW = 0o400000;
        const NOATIME = 0o1000000;
        const CLOEXEC = 0o2000000;
        const SYNC = 0o4000000;
        const PATH = 0o10000000;
        const TMPFILE = 0o20000000;
    }

    /// What `inotify` watches for and reports, and the options of a watch.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
    #[serde(from = "u32", into = "u32")]
    pub struct WatchMask: u32 {
        const ACCESS = 0x1;
        const MODIFY = 0x2;
        const ATTRIB = 0x4;
        const CLOSE_WRITE = 0x8;
        const CLOSE_NOWRITE = 0x10;
        const OPEN = 0x20;
        const MOVED_FROM = 0x40;
        const MOVED_TO = 0x80;
        const CREATE = 0x100;
        const DELETE = 0x200;
        const DELETE_SELF = 0x400;
        const MOVE_SELF = 0x800;
        const UNMOUNT = 0x2000;
        const Q_OVERFLOW = 0x4000;
        const IGNORED = 0x8000;
        const ONLYDIR = 0x0100_0000;
        const DONT_FOLLOW = 0x0200_0000;
        const EXCL_UNLINK = 0x0400_0000;
        const MASK_CREATE = 0x1000_0000;
        const MASK_ADD = 0x2000_0000;
        const ISDIR = 0x4000_0000;
        const ONESHOT = 0x8000_0000;
    }

    /// What `poll` and `epoll` wait for and report.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Events: u32 {
        const IN = 0x1;
        const PRI = 0x2;
        const OUT = 0x4;
        const ERR = 0x8;
        const HUP = 0x10;
        const NVAL = 0x20;
        const RDNORM = 0x40;
        const WRNORM = 0x100;
        const RDHUP = 0x2000;
    }
}

impl OpenFlags {
    pub const RDONLY: Self = Self::empty();

    pub fn readable(self) -> bool {
        !self.intersects(Self::WRONLY | Self::PATH)
    }

    pub fn writable(self) -> bool {
        self.intersects(Self::WRONLY | Self::RDWR) && !self.contains(Self::PATH)
    }
}

impl Events {
    pub const READABLE: Self = Self::IN.union(Self::RDNORM);
    pub const WRITABLE: Self = Self::OUT.union(Self::WRNORM);
    /// These are reported whether or not they were asked for.
    pub const ALWAYS: Self = Self::ERR.union(Self::HUP);

    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::empty() }
    }
}

impl From<u32> for WatchMask {
    fn from(bits: u32) -> Self {
        Self::from_bits_retain(bits)
    }
}

impl From<WatchMask> for u32 {
    fn from(mask: WatchMask) -> Self {
        mask.bits()
    }
}

/// The top four bits of a mode, which are also a directory entry's `d_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum FileKind {
    Unknown = 0,
    Fifo = 1,
    CharDevice = 2,
    Directory = 4,
    BlockDevice = 6,
    Regular = 8,
    Symlink = 10,
    Socket = 12,
}

impl FileKind {
    /// The kind lies above this many bits of permissions.
    pub const MODE_SHIFT: u32 = 12;

    pub fn of_mode(mode: u32) -> Self {
        use FileKind::*;
        const S_IFMT: u32 = 0o170000;
        let kinds = [Fifo, CharDevice, Directory, BlockDevice, Regular, Symlink, Socket];
        kinds.into_iter().find(|&kind| kind.mode(0) == mode & S_IFMT).unwrap_or(Unknown)
    }

    pub fn mode(self, permissions: u32) -> u32 {
        (self as u32) << Self::MODE_SHIFT | permissions
    }
}

super::guest_struct! {
    pub struct Stat {
        pub device: u64,
        pub inode: u64,
        pub links: u64,
        pub mode: u32,
        pub uid: u32,
        pub gid: u32,
        pub padding: u32,
        pub represented_device: u64,
        pub size: u64,
        pub block_size: u64,
        pub blocks: u64,
        pub accessed: Timespec,
        pub modified: Timespec,
        pub changed: Timespec,
        pub unused: [u64; 3],
    }

    pub struct IoVec {
        pub base: Addr,
        pub length: u64,
    }
}

impl Stat {
    pub fn kind(&self) -> FileKind {
        FileKind::of_mode(self.mode)
    }
}
