//! The calls that add, remove and change names in directories.

use super::inodes::device_parts;
use super::pipe::Pipe;
use super::{AtFlags, Location, Node, PathPtr, shown};
use crate::abi::{Errno, Fd, FileKind};
use crate::host::{self, HostPath};
use crate::{Kernel, Sys};

/// The host path of a name to change. `refusal` is the error if the name is one of our own.
fn host_name(location: &Location, refusal: Errno) -> Result<&HostPath, Errno> {
    if let Node::Host(path) = &location.node { Ok(path) } else { Err(refusal) }
}

impl Kernel {
    fn after_changing_name(&mut self, path: &HostPath) {
        if let Ok(directory) = path.parent().metadata() {
            self.files.inodes.times.modified(directory.key, self.clock.date());
        }
    }

    pub(crate) fn after_creating(&mut self, path: &HostPath) {
        self.own_new_file(path);
        if let Ok(created) = path.metadata() {
            self.files.inodes.created(created.key, self.clock.date());
            self.files.fifos.remove(&created.key);
            if created.kind == FileKind::Fifo {
                self.files.fifos.insert(created.key, Pipe::new(self.files.inodes.number(created.key)));
            }
        }
        self.after_changing_name(path);
    }

    /// Has `make` create a file. `must_be_new` says that the guest wants the name for itself alone.
    fn create(
        &mut self,
        directory: Fd,
        path: PathPtr,
        must_be_new: bool,
        make: impl FnOnce(&HostPath) -> Result<(), Errno>,
    ) -> Sys<()> {
        let location = self.locate_name(directory, path)?;
        let Node::Host(host) = location.node else { return Err(Errno::EEXIST.into()) };
        let made = host::with_umask(self.process().inherited.umask, || make(&host));
        if must_be_new {
            self.check_collision(&host, &location.path, made.err());
        }
        made?;
        self.after_creating(&host);
        Ok(())
    }
}

pub fn umask(k: &mut Kernel, mask: u32) -> Sys<u32> {
    let old = std::mem::replace(&mut k.process_mut().inherited.umask, mask & 0o777);
    k.share_fs_changes();
    Ok(old)
}

pub fn mkdir(k: &mut Kernel, path: PathPtr, permissions: u32) -> Sys<()> {
    mkdirat(k, Fd::CWD, path, permissions)
}

pub fn mkdirat(k: &mut Kernel, directory: Fd, path: PathPtr, permissions: u32) -> Sys<()> {
    const AS_MKDTEMP_DOES: u32 = 0o700;
    k.create(directory, path, permissions == AS_MKDTEMP_DOES, |path| path.make_directory(permissions))
}

pub fn mknod(k: &mut Kernel, path: PathPtr, mode: u32, device: u32) -> Sys<()> {
    mknodat(k, Fd::CWD, path, mode, device)
}

pub fn mknodat(k: &mut Kernel, directory: Fd, path: PathPtr, mode: u32, device: u32) -> Sys<()> {
    let has_no_kind = mode >> FileKind::MODE_SHIFT == 0;
    let kind = if has_no_kind { FileKind::Regular } else { FileKind::of_mode(mode) };
    k.create(directory, path, false, |path| path.make_node(kind, mode, device_parts(device.into())))
}

pub fn symlink(k: &mut Kernel, target: PathPtr, path: PathPtr) -> Sys<()> {
    symlinkat(k, target, Fd::CWD, path)
}

pub fn symlinkat(k: &mut Kernel, target: PathPtr, directory: Fd, path: PathPtr) -> Sys<()> {
    let target = target.read(k)?;
    k.create(directory, path, false, |path| path.make_symlink(&target))
}

pub fn link(k: &mut Kernel, old: PathPtr, new: PathPtr) -> Sys<()> {
    linkat(k, Fd::CWD, old, Fd::CWD, new, AtFlags::empty())
}

pub fn linkat(
    k: &mut Kernel,
    old_directory: Fd,
    old: PathPtr,
    directory: Fd,
    new: PathPtr,
    mut flags: AtFlags,
) -> Sys<()> {
    flags.set(AtFlags::SYMLINK_NOFOLLOW, !flags.contains(AtFlags::SYMLINK_FOLLOW));
    let old = k.locate_guest(old_directory, old, flags)?;
    let location = k.locate_name(directory, new)?;
    let new = host_name(&location, Errno::EEXIST)?;
    k.check_same_mount(&old, &location)?;
    new.link_to(&old.host_path().ok_or(Errno::EXDEV)?, matches!(old.node, Node::Open(_)))?;
    k.after_changing_name(new);
    Ok(())
}

pub fn unlink(k: &mut Kernel, path: PathPtr) -> Sys<()> {
    unlinkat(k, Fd::CWD, path, AtFlags::empty())
}

pub fn rmdir(k: &mut Kernel, path: PathPtr) -> Sys<()> {
    unlinkat(k, Fd::CWD, path, AtFlags::REMOVEDIR)
}

pub fn unlinkat(k: &mut Kernel, directory: Fd, path: PathPtr, flags: AtFlags) -> Sys<()> {
    if !AtFlags::REMOVEDIR.contains(flags) {
        return Err(Errno::EINVAL.into());
    }
    let location = k.locate_name(directory, path)?;
    let host = host_name(&location, Errno::EPERM)?;
    k.check_no_mount(&location.path)?;
    let was_seen_as_old = k.clock.is_virtual()
        && host.metadata().is_ok_and(|file| k.files.inodes.times.was_seen_as_old(file.key));
    k.removing(host, || host.remove(!flags.is_empty()))?;
    k.after_changing_name(host);
    if was_seen_as_old {
        k.note_removal_by_age(shown(&location.path));
    }
    Ok(())
}

pub fn rename(k: &mut Kernel, old: PathPtr, new: PathPtr) -> Sys<()> {
    renameat(k, Fd::CWD, old, Fd::CWD, new)
}

pub fn renameat(k: &mut Kernel, old_directory: Fd, old: PathPtr, directory: Fd, new: PathPtr) -> Sys<()> {
    renameat2(k, old_directory, old, directory, new, 0)
}

pub fn renameat2(
    k: &mut Kernel,
    old_directory: Fd,
    old: PathPtr,
    directory: Fd,
    new: PathPtr,
    flags: u32,
) -> Sys<()> {
    const RENAME_NOREPLACE: u32 = 1;
    const RENAME_EXCHANGE: u32 = 2;
    if !matches!(flags, 0 | RENAME_NOREPLACE | RENAME_EXCHANGE) {
        return Err(Errno::EINVAL.into());
    }
    let from = k.locate_name(old_directory, old)?;
    let to = k.locate_name(directory, new)?;
    let old = host_name(&from, Errno::EXDEV)?;
    let new = host_name(&to, Errno::EXDEV)?;
    k.check_no_mount(&from.path)?;
    k.check_no_mount(&to.path)?;
    k.check_same_mount(&from, &to)?;
    if flags == 0 {
        k.removing(new, || old.rename(new, false, false))?;
    } else {
        old.rename(new, flags == RENAME_NOREPLACE, flags == RENAME_EXCHANGE)?;
    }
    k.after_changing_name(old);
    k.after_changing_name(new);
    Ok(())
}
