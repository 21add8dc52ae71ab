//! `memfd_create`, and the seals that `fcntl` puts on its files. The contents live in a nameless host file.

use std::cell::Cell;
use std::ops::Range;
use std::rc::{Rc, Weak};

use super::regular::Regular;
use super::{File, OpenFile};
use crate::abi::{Addr, Errno, Fd, OpenFlags};
use crate::host::{FileKey, HostFd, Target};
use crate::memory::MemoryFile;
use crate::{Kernel, Sys};

bitflags::bitflags! {
    /// The `F_SEAL_` flags.
    #[derive(Clone, Copy)]
    struct Seals: u32 {
        const SEAL = 0x1;
        const SHRINK = 0x2;
        const GROW = 0x4;
        const WRITE = 0x8;
        /// This is as `WRITE`, except that mappings which exist already may go on writing.
        const FUTURE_WRITE = 0x10;
        const EXEC = 0x20;
    }
}

/// The bits of a mode that let somebody execute the file.
const EXECUTABLE: u32 = 0o111;

/// What every open file of one memfd shares.
pub(super) struct Memfd {
    seals: Cell<Seals>,
    /// The file's pages count as memory for as long as this is held.
    _pages: Rc<MemoryFile>,
}

impl Memfd {
    pub fn is_write_sealed(&self) -> bool {
        self.seals.get().intersects(Seals::WRITE | Seals::FUTURE_WRITE)
    }

    pub fn check_resize(&self, from: u64, to: u64) -> Result<(), Errno> {
        let seals = self.seals.get();
        let is_forbidden =
            (to < from && seals.contains(Seals::SHRINK)) || (to > from && seals.contains(Seals::GROW));
        if is_forbidden { Err(Errno::EPERM) } else { Ok(()) }
    }

    pub fn check_write(&self, size: u64, bytes: Range<u64>) -> Result<(), Errno> {
        if self.is_write_sealed() {
            return Err(Errno::EPERM);
        }
        self.check_resize(size, size.max(bytes.end))
    }

    pub fn check_permissions(&self, from: u32, to: u32) -> Result<(), Errno> {
        let is_forbidden = self.seals.get().contains(Seals::EXEC) && (from ^ to) & EXECUTABLE != 0;
        if is_forbidden { Err(Errno::EPERM) } else { Ok(()) }
    }
}

impl Kernel {
    /// The memfd that a host file stands behind, if it does.
    pub(super) fn memfd(&self, key: FileKey) -> Option<Rc<Memfd>> {
        self.files.memfds.get(&key).and_then(Weak::upgrade)
    }
}

pub fn memfd_create(k: &mut Kernel, name: Addr, flags: u32) -> Sys<Fd> {
    const MFD_CLOEXEC: u32 = 0x1;
    const MFD_ALLOW_SEALING: u32 = 0x2;
    const MFD_HUGETLB: u32 = 0x4;
    const MFD_NOEXEC_SEAL: u32 = 0x8;
    const MFD_EXEC: u32 = 0x10;
    const MFD_NAME_MAX_LEN: usize = 249;
    if flags & MFD_HUGETLB != 0 {
        return Err(k.unsupported("memfd_create with MFD_HUGETLB", Errno::EINVAL).into());
    }
    let (seals, permissions) = match flags & !(MFD_CLOEXEC | MFD_ALLOW_SEALING) {
        MFD_NOEXEC_SEAL => (Seals::EXEC, 0o666),
        0 | MFD_EXEC if flags & MFD_ALLOW_SEALING != 0 => (Seals::empty(), 0o777),
        0 | MFD_EXEC => (Seals::SEAL, 0o777),
        _ => return Err(Errno::EINVAL.into()),
    };
    let name = match k.memory.read_string(name, MFD_NAME_MAX_LEN + 1) {
        Err(Errno::ENAMETOOLONG) => Err(Errno::EINVAL),
        result => result,
    }?;

    let fd = HostFd::anonymous()?;
    Target::Open(&fd).set_permissions(permissions)?;
    let metadata = fd.metadata()?;
    k.files.inodes.created(metadata.key, k.clock.date());
    let memfd = Rc::new(Memfd { seals: Cell::new(seals), _pages: k.memory.add_memory_file(metadata.key) });
    k.files.memfds.retain(|_, memfd| memfd.strong_count() > 0);
    k.files.memfds.insert(metadata.key, Rc::downgrade(&memfd));

    let file = Regular::new(fd, metadata, [b"/memfd:", &name[..], b" (deleted)"].concat(), Some(memfd));
    let mut open_flags = OpenFlags::RDWR | OpenFlags::LARGEFILE;
    open_flags.set(OpenFlags::CLOEXEC, flags & MFD_CLOEXEC != 0);
    Ok(k.install_new(Rc::new(file), open_flags)?)
}

/// Serves `F_GET_SEALS`.
pub(super) fn seals(file: &OpenFile) -> Result<u32, Errno> {
    let regular = file.downcast::<Regular>().ok_or(Errno::EINVAL)?;
    Ok(regular.memfd.as_ref().ok_or(Errno::EINVAL)?.seals.get().bits())
}

/// Serves `F_ADD_SEALS`.
pub(super) fn add_seals(k: &mut Kernel, file: &OpenFile, added: u32) -> Result<(), Errno> {
    if !file.flags().writable() {
        return Err(Errno::EPERM);
    }
    let mut added = Seals::from_bits(added).ok_or(Errno::EINVAL)?;
    let regular = file.downcast::<Regular>().ok_or(Errno::EINVAL)?;
    let memfd = regular.memfd.as_ref().ok_or(Errno::EINVAL)?;
    let seals = memfd.seals.get();
    if seals.contains(Seals::SEAL) {
        return Err(Errno::EPERM);
    }
    // A file that stays executable for good must not be changed either.
    if added.contains(Seals::EXEC) && regular.stat(k)?.mode & EXECUTABLE != 0 {
        added |= Seals::SHRINK | Seals::GROW | Seals::WRITE | Seals::FUTURE_WRITE;
    }
    if (added - seals).contains(Seals::WRITE) && k.memory.is_mapped_for_writing(regular.key) {
        return Err(Errno::EBUSY);
    }
    memfd.seals.set(seals | added);
    Ok(())
}
