//! What the calls on files must do first in a container. Outside one, these do nothing.

use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use super::private::{Attributes, permissions_on_host};
use super::{Container, Owner, as_path};
use crate::Kernel;
use crate::abi::{Errno, FileKind, OpenFlags};
use crate::files::Location;
use crate::host::{self, FileKey, HostFd, HostPath, Metadata, Target};

impl Container {
    /// Where the guest finds an open file now.
    pub(crate) fn path_of(&self, fd: &HostFd) -> Result<Vec<u8>, Errno> {
        Ok(self.guest_path(as_path(&fd.path()?)).ok_or(Errno::ENOENT)?.into_os_string().into_vec())
    }

    /// The user's own files belong to the image's user, and in a hermetic run all of a volume's do.
    pub(crate) fn disguise(&self, file: &mut Metadata, was_changed: bool, is_hermetic: bool) {
        if !self.copy.borrow().disguise(file, was_changed) && (is_hermetic || file.uid == host::user_id()) {
            file.uid = self.start.user.uid;
            file.gid = self.start.user.gid;
        }
    }

    fn is_private(&self, key: FileKey) -> bool {
        self.copy.borrow().attributes.get(&key).is_some_and(|attributes| attributes.permissions.is_some())
    }
}

impl Kernel {
    fn container(&self) -> Option<&Container> {
        self.config.container.as_deref()
    }

    /// The host has the files here that the guest has opened, as gdb wants them.
    pub fn container_root(&self) -> Option<&Path> {
        self.container().map(|container| &*container.root)
    }

    /// Call this before a file is opened.
    pub(crate) fn fill_file(&self, path: &HostPath) -> Result<(), Errno> {
        self.container().map_or(Ok(()), |container| container.copy.borrow_mut().fill(path))
    }

    /// Its holes are not the image's.
    pub(crate) fn is_unfilled(&self, key: FileKey) -> bool {
        self.container().is_some_and(|container| container.copy.borrow().is_unfilled(key))
    }

    /// Call this before a directory is listed, removed or replaced.
    pub(crate) fn fill_directory(&self, path: &HostPath) -> Result<(), Errno> {
        self.container().map_or(Ok(()), |container| container.copy.borrow_mut().reveal(path, None))
    }

    /// Our own writes must be over before the guest watches for any.
    pub(crate) fn fill_for_watch(&self, path: &HostPath) -> Result<(), Errno> {
        if self.container().is_none() {
            return Ok(());
        }
        self.fill_directory(path)?;
        let Ok(directory) = path.open(OpenFlags::RDONLY | OpenFlags::DIRECTORY, 0) else {
            return self.fill_file(path);
        };
        let entries = directory.list()?;
        let start = Some(directory.into());
        for entry in entries.into_iter().filter(|entry| entry.kind == FileKind::Regular) {
            self.fill_file(&HostPath { start: start.clone(), path: entry.name })?;
        }
        Ok(())
    }

    /// The guest has made a file in `directory`.
    pub(crate) fn own_new_file(&self, target: Target, directory: &HostPath) {
        let (Some(container), Ok(file)) = (self.container(), target.metadata()) else { return };
        let is_private = directory.metadata().is_ok_and(|directory| container.is_private(directory.key));
        if is_private && matches!(file.kind, FileKind::Regular | FileKind::Directory) {
            // It is ours, so this cannot fail.
            let _ = target.set_permissions(permissions_on_host(file.kind, file.permissions));
        }
        let credentials = &self.process().inherited.credentials;
        let owner = Owner { uid: credentials.user.effective, gid: credentials.group.effective };
        let copy = &mut *container.copy.borrow_mut();
        copy.forget(file.key);
        copy.attributes.insert(file.key, Attributes::new(owner, is_private.then_some(file.permissions)));
    }

    /// Notes a file's new permissions, and returns those that the host's file must get.
    pub(crate) fn keep_permissions(&self, file: Metadata, permissions: u32) -> u32 {
        let Some(container) = self.container().filter(|container| container.is_private(file.key)) else {
            return permissions;
        };
        let attributes = &mut container.copy.borrow_mut().attributes;
        attributes.entry(file.key).and_modify(|attributes| attributes.permissions = Some(permissions));
        permissions_on_host(file.kind, permissions)
    }

    /// No file of the host's changes hands, not even in a volume.
    pub(crate) fn keep_owner(&self, key: FileKey, owner: Owner) {
        if let Some(container) = self.container() {
            container.copy.borrow_mut().attributes.entry(key).or_insert(Attributes::new(owner, None)).owner =
                owner;
        }
    }

    /// A name cannot pass into or out of a volume, as between any two mounts.
    pub(crate) fn check_same_mount(&self, first: &Location, second: &Location) -> Result<(), Errno> {
        let Some(container) = self.container() else { return Ok(()) };
        let mount =
            |location: &Location| container.volume_at(as_path(&location.path)).map(|volume| &volume.guest);
        if mount(first) == mount(second) { Ok(()) } else { Err(Errno::EXDEV) }
    }

    /// A volume, and the directories that lead to it, can be neither moved nor removed.
    pub(crate) fn check_no_mount(&self, path: &[u8]) -> Result<(), Errno> {
        let mut volumes = self.container().into_iter().flat_map(|container| &container.volumes);
        let is_busy = volumes.any(|volume| volume.guest.starts_with(as_path(path)));
        if is_busy { Err(Errno::EBUSY) } else { Ok(()) }
    }
}
