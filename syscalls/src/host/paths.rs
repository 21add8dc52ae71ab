//! Host files by name. The walk of a guest's path ends in one of these, and the calls in `files` act on it.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::time::SystemTime;

use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Uid};

use super::files::{KINDS, OPEN_FLAGS};
use super::{HostFd, Metadata, tape, translate};
use crate::abi::{Errno, FileKind, Nanos, OpenFlags, Timespec};

/// A path whose links the guest's kernel has already followed, so the last one is not followed again.
#[derive(Clone, serde::Serialize)]
pub struct HostPath {
    /// Where a relative path starts.
    pub start: Option<Rc<HostFd>>,
    pub path: Vec<u8>,
}

const NOFOLLOW: AtFlags = AtFlags::SYMLINK_NOFOLLOW;

fn mode(permissions: u32) -> Mode {
    Mode::from_bits_truncate(permissions as fs::RawMode)
}

impl HostPath {
    /// The kinds of access to check, which have the bits of a permission digit.
    pub const R_OK: u32 = 4;
    pub const W_OK: u32 = 2;
    pub const X_OK: u32 = 1;

    pub fn absolute(path: impl Into<Vec<u8>>) -> Self {
        Self { start: None, path: path.into() }
    }

    /// A path to an open file. It ends in a link of the host's, which `open` and `link` follow.
    pub fn of_open(file: &HostFd) -> Self {
        Self::absolute(file.own_link())
    }

    /// The directory that holds this file.
    pub fn parent(&self) -> Self {
        let end = self.path.iter().rposition(|&byte| byte != b'/').unwrap_or(0);
        let slash = self.path[..end].iter().rposition(|&byte| byte == b'/');
        let path = slash.map_or(b".".to_vec(), |slash| self.path[..=slash].to_vec());
        Self { start: self.start.clone(), path }
    }

    fn start(&self) -> BorrowedFd<'_> {
        self.start.as_ref().map_or(fs::CWD, |start| start.as_fd())
    }

    /// The whole path, for the calls that take no starting directory.
    pub fn whole(&self) -> Result<Vec<u8>, Errno> {
        match &self.start {
            Some(start) => Ok([&start.path()?[..], b"/", &self.path].concat()),
            None => Ok(self.path.clone()),
        }
    }

    /// The result never blocks: only the scheduler may wait for the host.
    pub fn open(&self, flags: OpenFlags, permissions: u32) -> Result<HostFd, Errno> {
        tape::attempt(("open", self, flags.bits(), permissions), || {
            let flags = translate(flags, OPEN_FLAGS.iter().copied());
            let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            Ok(fs::openat(self.start(), &self.path[..], flags, mode(permissions))?.into())
        })
    }

    pub fn metadata(&self) -> Result<Metadata, Errno> {
        tape::attempt(("status", self), || Ok(fs::statat(self.start(), &self.path[..], NOFOLLOW)?.into()))
    }

    /// The status of what `open` would reach.
    pub fn metadata_of_target(&self) -> Result<Metadata, Errno> {
        tape::attempt(("status of target", self), || {
            Ok(fs::statat(self.start(), &self.path[..], AtFlags::empty())?.into())
        })
    }

    /// When the file was made or, if its file system does not record that, when it was last modified.
    pub fn born(&self) -> Option<Nanos> {
        tape::ask(("born", self), || {
            let metadata = std::fs::symlink_metadata(OsStr::from_bytes(&self.whole().ok()?)).ok()?;
            let born = metadata.created().or_else(|_| metadata.modified()).ok()?;
            Some(born.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as Nanos)
        })
    }

    pub fn read_all(&self) -> Result<Vec<u8>, Errno> {
        tape::attempt(("read all", self), || Ok(std::fs::read(OsStr::from_bytes(&self.whole()?))?))
    }

    pub fn read_link(&self) -> Result<Vec<u8>, Errno> {
        tape::attempt(("link target", self), || {
            Ok(fs::readlinkat(self.start(), &self.path[..], Vec::new())?.into_bytes())
        })
    }

    /// Whether the host is sure that it meets no link on this path, as far as the path leads anywhere.
    pub fn is_free_of_links(&self, follow_last: bool) -> bool {
        tape::ask(("free of links", self, follow_last), || {
            #[cfg(target_os = "linux")]
            {
                use rustix::io::Errno as HostErrno;
                // Nothing can be opened as a directory for writing, so this only walks, and leaves nothing to close.
                let mut flags = OFlags::DIRECTORY | OFlags::WRONLY;
                flags.set(OFlags::NOFOLLOW, !follow_last);
                let opened = fs::openat2(
                    self.start(),
                    &self.path[..],
                    flags,
                    Mode::empty(),
                    fs::ResolveFlags::NO_SYMLINKS,
                );
                matches!(opened, Err(HostErrno::ISDIR | HostErrno::NOTDIR | HostErrno::NOENT))
            }
            #[cfg(not(target_os = "linux"))]
            {
                let _ = follow_last;
                false
            }
        })
    }

    /// `wanted` is any of [`Self::R_OK`], [`Self::W_OK`] and [`Self::X_OK`].
    pub fn check_access(&self, wanted: u32) -> Result<(), Errno> {
        tape::attempt(("access", self, wanted), || {
            let mut access = fs::Access::empty();
            access.set(fs::Access::READ_OK, wanted & Self::R_OK != 0);
            access.set(fs::Access::WRITE_OK, wanted & Self::W_OK != 0);
            access.set(fs::Access::EXEC_OK, wanted & Self::X_OK != 0);
            Ok(fs::accessat(self.start(), &self.path[..], access, AtFlags::empty())?)
        })
    }

    pub fn make_directory(&self, permissions: u32) -> Result<(), Errno> {
        tape::attempt(("make directory", self), || {
            Ok(fs::mkdirat(self.start(), &self.path[..], mode(permissions))?)
        })
    }

    pub fn make_node(&self, kind: FileKind, permissions: u32, device: (u32, u32)) -> Result<(), Errno> {
        tape::attempt(("make node", self), || {
            let (_, file_type) = KINDS.into_iter().find(|(known, _)| *known == kind).ok_or(Errno::EINVAL)?;
            #[cfg(target_os = "linux")]
            {
                let device = fs::makedev(device.0, device.1);
                Ok(fs::mknodat(self.start(), &self.path[..], file_type, mode(permissions), device)?)
            }
            #[cfg(not(target_os = "linux"))]
            {
                let _ = (file_type, permissions, device);
                Err(Errno::EPERM)
            }
        })
    }

    pub fn make_symlink(&self, target: &[u8]) -> Result<(), Errno> {
        tape::attempt(("make link", self, target), || {
            Ok(fs::symlinkat(target, self.start(), &self.path[..])?)
        })
    }

    pub fn link_to(&self, existing: &Self, follow: bool) -> Result<(), Errno> {
        tape::attempt(("link", self, existing), || {
            let flags = if follow { AtFlags::SYMLINK_FOLLOW } else { AtFlags::empty() };
            Ok(fs::linkat(existing.start(), &existing.path[..], self.start(), &self.path[..], flags)?)
        })
    }

    pub fn remove(&self, directory: bool) -> Result<(), Errno> {
        tape::attempt(("remove", self), || {
            let flags = if directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            Ok(fs::unlinkat(self.start(), &self.path[..], flags)?)
        })
    }

    pub fn rename(&self, to: &Self, no_replace: bool, exchange: bool) -> Result<(), Errno> {
        tape::attempt(("rename", self, to), || {
            let mut flags = fs::RenameFlags::empty();
            flags.set(fs::RenameFlags::NOREPLACE, no_replace);
            flags.set(fs::RenameFlags::EXCHANGE, exchange);
            Ok(fs::renameat_with(self.start(), &self.path[..], to.start(), &to.path[..], flags)?)
        })
    }
}

/// A host file whose attributes are read or changed.
#[derive(Clone, Copy, serde::Serialize)]
pub enum Target<'a> {
    Path(&'a HostPath),
    Open(&'a HostFd),
}

#[derive(Clone, Copy, PartialEq)]
pub enum TimeChange {
    Keep,
    Now,
    To(Timespec),
}

impl From<TimeChange> for fs::Timespec {
    fn from(change: TimeChange) -> Self {
        match change {
            TimeChange::Keep => Self { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
            TimeChange::Now => Self { tv_sec: 0, tv_nsec: fs::UTIME_NOW },
            TimeChange::To(time) => Self { tv_sec: time.seconds, tv_nsec: time.nanos as _ },
        }
    }
}

/// Linux's limit on an extended attribute's value, and on a list of names.
const ATTRIBUTE_LIMIT: usize = 65536;

impl Target<'_> {
    pub fn metadata(self) -> Result<Metadata, Errno> {
        match self {
            Self::Path(path) => path.metadata(),
            Self::Open(file) => file.metadata(),
        }
    }

    /// Opens the file anew for reading, so that seeking in it moves nobody's position.
    pub fn open_to_read(self) -> Result<HostFd, Errno> {
        match self {
            Self::Path(path) => path.open(OpenFlags::RDONLY, 0),
            Self::Open(file) => HostPath::of_open(file).open(OpenFlags::RDONLY, 0),
        }
    }

    pub fn set_permissions(self, permissions: u32) -> Result<(), Errno> {
        tape::attempt(("set permissions", self, permissions), || {
            Ok(match self {
                Self::Path(at) => fs::chmodat(at.start(), &at.path[..], mode(permissions), AtFlags::empty()),
                // We go through the link, because `fchmod` refuses an O_PATH descriptor.
                Self::Open(file) => fs::chmod(file.own_link(), mode(permissions)),
            }?)
        })
    }

    pub fn set_owner(self, uid: Option<u32>, gid: Option<u32>) -> Result<(), Errno> {
        tape::attempt(("set owner", self, uid, gid), || {
            let uid = uid.map(Uid::from_raw);
            let gid = gid.map(Gid::from_raw);
            Ok(match self {
                Self::Path(at) => fs::chownat(at.start(), &at.path[..], uid, gid, NOFOLLOW),
                Self::Open(file) => fs::fchown(file, uid, gid),
            }?)
        })
    }

    pub fn set_times(self, accessed: TimeChange, modified: TimeChange) -> Result<(), Errno> {
        tape::attempt(("set times", self), || {
            let times = fs::Timestamps { last_access: accessed.into(), last_modification: modified.into() };
            Ok(match self {
                Self::Path(at) => fs::utimensat(at.start(), &at.path[..], &times, NOFOLLOW),
                Self::Open(file) => fs::futimens(file, &times),
            }?)
        })
    }

    pub fn attribute(self, name: &[u8]) -> Result<Vec<u8>, Errno> {
        tape::attempt(("attribute", self, name), || {
            let mut value = vec![0; ATTRIBUTE_LIMIT];
            let length = match self {
                Self::Path(at) => fs::lgetxattr(at.whole()?, name, &mut value[..]),
                Self::Open(file) => fs::fgetxattr(file, name, &mut value[..]),
            }?;
            value.truncate(length);
            Ok(value)
        })
    }

    /// The names of the extended attributes, each of which ends in a NUL.
    pub fn attribute_names(self) -> Result<Vec<u8>, Errno> {
        tape::attempt(("attribute names", self), || {
            let mut names = vec![0; ATTRIBUTE_LIMIT];
            let length = match self {
                Self::Path(at) => fs::llistxattr(at.whole()?, &mut names[..]),
                Self::Open(file) => fs::flistxattr(file, &mut names[..]),
            }?;
            names.truncate(length);
            Ok(names)
        })
    }

    pub fn set_attribute(self, name: &[u8], value: &[u8], create: bool, replace: bool) -> Result<(), Errno> {
        tape::attempt(("set attribute", self, name), || {
            let mut flags = fs::XattrFlags::empty();
            flags.set(fs::XattrFlags::CREATE, create);
            flags.set(fs::XattrFlags::REPLACE, replace);
            Ok(match self {
                Self::Path(at) => fs::lsetxattr(at.whole()?, name, value, flags),
                Self::Open(file) => fs::fsetxattr(file, name, value, flags),
            }?)
        })
    }

    pub fn remove_attribute(self, name: &[u8]) -> Result<(), Errno> {
        tape::attempt(("remove attribute", self, name), || {
            Ok(match self {
                Self::Path(at) => fs::lremovexattr(at.whole()?, name),
                Self::Open(file) => fs::fremovexattr(file, name),
            }?)
        })
    }
}
