//! Open host files, which stand behind the guest's files, sockets and mappings.

use std::io::SeekFrom;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU8, Ordering};

use rustix::fs::{self, FileType, OFlags};

use super::{FileBytes, reversed, tape, translate};
use crate::abi::{Errno, FileKind, OpenFlags, Timespec};

/// The unit of `st_blocks`.
const SECTOR_SIZE: u64 = 512;
const NOT_IN_REPLAY: &str = "a replay makes no call on the guest's files";

/// A replay has only its number.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct HostFd {
    number: RawFd,
    #[serde(skip)]
    real: Option<OwnedFd>,
}

impl From<OwnedFd> for HostFd {
    fn from(real: OwnedFd) -> Self {
        Self { number: real.as_raw_fd(), real: Some(real) }
    }
}

/// This identifies a host file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct FileKey {
    pub(crate) device: u64,
    pub(crate) inode: u64,
}

/// What we take from the host's `stat`.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Metadata {
    pub key: FileKey,
    pub kind: FileKind,
    pub permissions: u32,
    pub links: u64,
    pub uid: u32,
    pub gid: u32,
    /// The major and minor number of a device file.
    pub represents: (u32, u32),
    pub size: u64,
    /// It takes less space than its size, which a compressed file does too.
    pub may_have_holes: bool,
    pub accessed: Timespec,
    pub modified: Timespec,
    pub changed: Timespec,
}

impl From<fs::Stat> for Metadata {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between hosts")]
    fn from(stat: fs::Stat) -> Self {
        Self {
            key: FileKey { device: stat.st_dev as u64, inode: stat.st_ino as u64 },
            kind: kind(FileType::from_raw_mode(stat.st_mode)),
            permissions: stat.st_mode as u32 & 0o7777,
            links: stat.st_nlink as u64,
            uid: stat.st_uid,
            gid: stat.st_gid,
            represents: (fs::major(stat.st_rdev), fs::minor(stat.st_rdev)),
            size: stat.st_size as u64,
            may_have_holes: (stat.st_blocks as u64).saturating_mul(SECTOR_SIZE) < stat.st_size as u64,
            accessed: Timespec { seconds: stat.st_atime as i64, nanos: stat.st_atime_nsec as i64 },
            modified: Timespec { seconds: stat.st_mtime as i64, nanos: stat.st_mtime_nsec as i64 },
            changed: Timespec { seconds: stat.st_ctime as i64, nanos: stat.st_ctime_nsec as i64 },
        }
    }
}

/// A file's size and modification time, which change when it is written or touched.
#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct FileVersion {
    pub size: u64,
    pub(super) modified: Timespec,
}

impl From<Metadata> for FileVersion {
    fn from(metadata: Metadata) -> Self {
        Self { size: metadata.size, modified: metadata.modified }
    }
}

/// One name in a host directory.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct HostEntry {
    pub name: Vec<u8>,
    pub kind: FileKind,
    pub key: FileKey,
}

pub(super) const KINDS: [(FileKind, FileType); 7] = [
    (FileKind::Regular, FileType::RegularFile),
    (FileKind::Directory, FileType::Directory),
    (FileKind::Symlink, FileType::Symlink),
    (FileKind::Fifo, FileType::Fifo),
    (FileKind::Socket, FileType::Socket),
    (FileKind::CharDevice, FileType::CharacterDevice),
    (FileKind::BlockDevice, FileType::BlockDevice),
];

fn kind(host: FileType) -> FileKind {
    KINDS.iter().find(|(_, file_type)| *file_type == host).map_or(FileKind::Unknown, |(kind, _)| *kind)
}

/// The flags that matter to the host. Blocking and close-on-exec are the guest kernel's business.
pub(super) const OPEN_FLAGS: &[(OpenFlags, OFlags)] = &[
    (OpenFlags::WRONLY, OFlags::WRONLY),
    (OpenFlags::RDWR, OFlags::RDWR),
    (OpenFlags::CREAT, OFlags::CREATE),
    (OpenFlags::EXCL, OFlags::EXCL),
    (OpenFlags::TRUNC, OFlags::TRUNC),
    (OpenFlags::APPEND, OFlags::APPEND),
    (OpenFlags::DSYNC, OFlags::SYNC),
    (OpenFlags::DIRECTORY, OFlags::DIRECTORY),
    (OpenFlags::NOFOLLOW, OFlags::NOFOLLOW),
    #[cfg(target_os = "linux")]
    (OpenFlags::PATH, OFlags::PATH),
    #[cfg(target_os = "linux")]
    (OpenFlags::TMPFILE, OFlags::TMPFILE),
];

impl HostFd {
    /// A regular file with no name.
    pub fn anonymous() -> Result<Self, Errno> {
        tape::attempt("anonymous", || {
            #[cfg(target_os = "linux")]
            return Ok(fs::memfd_create("guest", fs::MemfdFlags::CLOEXEC)?.into());
            #[cfg(not(target_os = "linux"))]
            {
                let path = std::env::temp_dir().join(format!("emumassif.{}", std::process::id()));
                let file = fs::open(&path, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL, fs::Mode::RWXU)?;
                fs::unlink(&path)?;
                Ok(file.into())
            }
        })
    }

    pub fn duplicate(&self) -> Result<Self, Errno> {
        tape::attempt(("duplicate", self), || Ok(self.as_fd().try_clone_to_owned()?.into()))
    }

    pub fn number(&self) -> RawFd {
        self.number
    }

    pub fn into_file(self) -> std::fs::File {
        self.real.expect(NOT_IN_REPLAY).into()
    }

    pub fn metadata(&self) -> Result<Metadata, Errno> {
        tape::attempt(("metadata", self), || Ok(fs::fstat(self)?.into()))
    }

    /// The access mode and `O_APPEND`.
    pub fn flags(&self) -> Result<OpenFlags, Errno> {
        let bits = tape::attempt(("flags", self), || {
            Ok(translate(fs::fcntl_getfl(self)?, reversed(OPEN_FLAGS.iter().copied())).bits())
        });
        let flags = OpenFlags::from_bits_retain(bits?);
        Ok(flags & (OpenFlags::WRONLY | OpenFlags::RDWR | OpenFlags::APPEND | OpenFlags::PATH))
    }

    pub fn set_append(&self, append: bool) -> Result<(), Errno> {
        tape::attempt(("set append", self, append), || {
            let mut flags = fs::fcntl_getfl(self)?;
            flags.set(OFlags::APPEND, append);
            Ok(fs::fcntl_setfl(self, flags)?)
        })
    }

    pub fn read(&self, buffer: &mut [u8]) -> Result<usize, Errno> {
        tape::fill(("read", self), buffer, |buffer| Ok(rustix::io::read(self, buffer)?), |&count| count)
    }

    pub fn write(&self, bytes: &[u8]) -> Result<usize, Errno> {
        tape::give(("write", self), bytes, || Ok(rustix::io::write(self, bytes)?))
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize, Errno> {
        let read = |buffer: &mut [u8]| {
            Ok(rustix::io::retry_on_intr(|| rustix::io::pread(self, &mut *buffer, offset))?)
        };
        tape::fill(("read at", self, offset), buffer, read, |&count| count)
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<usize, Errno> {
        let write = || Ok(rustix::io::retry_on_intr(|| rustix::io::pwrite(self, bytes, offset))?);
        tape::give(("write at", self, offset), bytes, write)
    }

    pub fn seek(&self, to: SeekFrom) -> Result<u64, Errno> {
        let to = match to {
            SeekFrom::Start(offset) => fs::SeekFrom::Start(offset),
            SeekFrom::Current(offset) => fs::SeekFrom::Current(offset),
            SeekFrom::End(offset) => fs::SeekFrom::End(offset),
        };
        tape::attempt(("seek", self), || Ok(fs::seek(self, to)?))
    }

    /// Moves to the first byte from `offset` on that is not in a hole.
    pub fn seek_data(&self, offset: u64) -> Result<u64, Errno> {
        tape::attempt(("seek data", self, offset), || Ok(fs::seek(self, fs::SeekFrom::Data(offset))?))
    }

    /// Moves to the first hole from `offset` on. The end of the file counts as one.
    pub fn seek_hole(&self, offset: u64) -> Result<u64, Errno> {
        tape::attempt(("seek hole", self, offset), || Ok(fs::seek(self, fs::SeekFrom::Hole(offset))?))
    }

    /// Sets disk space aside for some bytes, and grows the file to hold them.
    pub fn allocate(&self, bytes: &Range<u64>) -> Result<(), Errno> {
        tape::attempt(("allocate", self, bytes), || {
            let length = bytes.end - bytes.start;
            // The host would fill the disk before it failed, and so fail everybody else's writes too.
            let disk = fs::fstatvfs(self)?;
            let held = (fs::fstat(self)?.st_blocks as u64).saturating_mul(SECTOR_SIZE);
            if disk.f_blocks > 0 && length.saturating_sub(held) > disk.f_bfree.saturating_mul(disk.f_frsize) {
                return Err(Errno::ENOSPC);
            }
            Ok(fs::fallocate(self, fs::FallocateFlags::empty(), bytes.start, length)?)
        })
    }

    /// Frees the space of some bytes, which then read as zeros. It gives EOPNOTSUPP where the host cannot.
    pub fn punch_hole(&self, bytes: &Range<u64>) -> Result<(), Errno> {
        tape::attempt(("punch hole", self, bytes), || {
            #[cfg(target_os = "linux")]
            {
                let mode = fs::FallocateFlags::PUNCH_HOLE | fs::FallocateFlags::KEEP_SIZE;
                Ok(fs::fallocate(self, mode, bytes.start, bytes.end - bytes.start)?)
            }
            #[cfg(not(target_os = "linux"))]
            {
                let _ = bytes;
                Err(Errno::EOPNOTSUPP)
            }
        })
    }

    /// The target of the link that this `O_PATH` descriptor names.
    pub fn read_link(&self) -> Result<Vec<u8>, Errno> {
        tape::attempt(("read link", self), || Ok(fs::readlinkat(self, "", Vec::new())?.into_bytes()))
    }

    pub fn truncate(&self, size: u64) -> Result<(), Errno> {
        tape::attempt(("truncate", self, size), || Ok(fs::ftruncate(self, size)?))
    }

    pub fn sync(&self) -> Result<(), Errno> {
        tape::attempt(("sync", self), || Ok(fs::fsync(self)?))
    }

    pub fn bytes_waiting(&self) -> Result<u64, Errno> {
        tape::attempt(("bytes waiting", self), || Ok(rustix::io::ioctl_fionread(self)?))
    }

    /// Every entry of a directory, in the host's order.
    pub fn list(&self) -> Result<Vec<HostEntry>, Errno> {
        tape::attempt(("list", self), || {
            let device = self.metadata()?.key.device;
            let mut entries = Vec::new();
            for entry in fs::Dir::read_from(self)? {
                let entry = entry?;
                // Only some file systems report types, and the guest must not notice which.
                let file_type = match entry.file_type() {
                    FileType::Unknown => fs::statat(self, entry.file_name(), fs::AtFlags::SYMLINK_NOFOLLOW)
                        .map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode)),
                    known => known,
                };
                entries.push(HostEntry {
                    name: entry.file_name().to_bytes().to_vec(),
                    kind: kind(file_type),
                    key: FileKey { device, inode: entry.ino() },
                });
            }
            Ok(entries)
        })
    }

    /// Where the file is now, whatever was renamed since it was opened.
    pub fn path(&self) -> Result<Vec<u8>, Errno> {
        tape::attempt(("path", self), || {
            #[cfg(target_os = "linux")]
            return Ok(fs::readlink(self.own_link(), Vec::new())?.into_bytes());
            #[cfg(not(target_os = "linux"))]
            Ok(fs::getpath(self)?.into_bytes())
        })
    }

    /// A path that leads to this very file, even if it has no name.
    pub(super) fn own_link(&self) -> String {
        let directory = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
        format!("{directory}/{}", self.number)
    }

    /// The whole file, read lazily.
    ///
    /// Reading bytes that were since cut off the file raises SIGBUS. So use the map at once, or check
    /// before each use that [`HostFd::metadata`] is unchanged.
    pub fn map(&self) -> Result<FileBytes, Errno> {
        let file = self.metadata()?;
        tape::facts::whole(file.key, || Ok((self.map_really()?, file.into())))
    }

    #[allow(unsafe_code)]
    pub(super) fn map_really(&self) -> Result<memmap2::Mmap, Errno> {
        // SAFETY: the guest cannot run during a use, and callers follow the rule of `map`.
        Ok(unsafe { memmap2::Mmap::map(&self.as_fd()) }?)
    }
}

/// A bit for each of the three standard streams that was closed when this process started.
static CLOSED_AT_START: AtomicU8 = AtomicU8::new(0);

/// Rust's runtime opens /dev/null in place of a closed standard stream before `main`, so we look earlier still.
#[allow(unsafe_code)]
#[used]
// SAFETY: the loader calls each pointer in this section as a C function, which this is.
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
static NOTE_CLOSED_STREAMS: extern "C" fn() = {
    extern "C" fn note() {
        for number in 0..3 {
            // SAFETY: `F_GETFD` takes no argument, and on a closed descriptor it just fails.
            if unsafe { libc::fcntl(number, libc::F_GETFD) } == -1 {
                CLOSED_AT_START.fetch_or(1 << number, Ordering::Relaxed);
            }
        }
    }
    note
};

impl HostFd {
    /// Whether this inherited descriptor is only the stand-in for a standard stream that was closed.
    pub fn was_closed_at_start(number: i32) -> bool {
        tape::ask(("was closed", number), || {
            (0..3).contains(&number) && CLOSED_AT_START.load(Ordering::Relaxed) & 1 << number != 0
        })
    }
}

impl AsFd for HostFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.real.as_ref().expect(NOT_IN_REPLAY).as_fd()
    }
}
