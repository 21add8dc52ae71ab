//! What the calls on files must do first in a container. Outside one, these do nothing.

use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use super::private::{Attributes, PrivateCopy, permissions_on_host};
use super::{Container, Owner, joined};
use crate::Kernel;
use crate::abi::{Errno, FileKind, OpenFlags};
use crate::files::{Location, as_path};
use crate::host::{self, FileKey, HostFd, HostPath, Metadata, Target, tape};

const SET_USER: u32 = 0o4000;
const SET_GROUP: u32 = 0o2000;
const GROUP_EXECUTES: u32 = 0o010;

impl Container {
    /// Where the guest finds an open directory now. It is still in the volume, or outside all, as it was at `opened_as`.
    pub(crate) fn path_of(&self, fd: &HostFd, opened_as: &[u8]) -> Result<Vec<u8>, Errno> {
        let (on_host, in_guest) = match self.volume_at(as_path(opened_as)) {
            Some(volume) => (&*volume.host, &*volume.guest),
            None => (&*self.root, Path::new("/")),
        };
        let path = fd.path()?;
        let rest = as_path(&path).strip_prefix(on_host).or(Err(Errno::ENOENT))?;
        Ok(joined(in_guest, rest).into_os_string().into_vec())
    }

    /// The user's own files belong to the image's user, and in a hermetic run all of a volume's do.
    pub(crate) fn disguise(&self, file: &mut Metadata, was_changed: bool, is_hermetic: bool) {
        let disguised = tape::attempt(("disguise", file.key), || {
            let mut file = *file;
            if !self.copy().disguise(&mut file, was_changed) && (is_hermetic || file.uid == host::user_id()) {
                file.uid = self.start.user.uid;
                file.gid = self.start.user.gid;
            }
            Ok(file)
        });
        *file = disguised.unwrap_or(*file);
    }

    fn is_private(&self, key: FileKey) -> bool {
        tape::ask(("is private", key), || {
            self.copy().attributes.get(&key).is_some_and(|attributes| attributes.permissions.is_some())
        })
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
        self.container().map_or(Ok(()), |container| container.fill(path))
    }

    /// Its holes are not the image's.
    pub(crate) fn is_unfilled(&self, key: FileKey) -> bool {
        self.container()
            .is_some_and(|container| tape::ask(("is unfilled", key), || container.copy().is_unfilled(key)))
    }

    /// Call this before a directory is listed.
    pub(crate) fn fill_directory(&self, path: &HostPath) -> Result<(), Errno> {
        self.container().map_or(Ok(()), |container| container.reveal(path, None))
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

    /// Call this before the guest sees a file that has just appeared.
    pub(crate) fn notice_fresh_files(&mut self) {
        let Some(container) = self.container() else { return };
        let fresh = tape::ask("fresh files", || std::mem::take(&mut container.copy().fresh));
        fresh.into_iter().for_each(|key| self.forget_file(key));
    }

    /// Runs `remove`, which takes the name `path` away from its file.
    pub(crate) fn removing(
        &self,
        path: &HostPath,
        remove: impl FnOnce() -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        let Some(container) = self.container() else { return remove() };
        let Ok(before) = path.metadata() else { return remove() };
        // A directory must have all its names, or it would seem empty.
        container.reveal(path, None)?;
        remove()?;
        let was_last = before.kind == FileKind::Directory || before.links == 1;
        // Renaming a file to its own name removes nothing.
        if was_last && !path.metadata().is_ok_and(|after| after.key == before.key) {
            tape::ask("forget", || container.copy().forget(before.key));
        }
        Ok(())
    }

    /// The guest has made a file.
    pub(crate) fn own_new_file(&self, path: &HostPath) {
        if let Some(container) = self.container() {
            tape::ask("own new file", || self.give_attributes(path, &mut container.copy()));
        }
    }

    fn give_attributes(&self, path: &HostPath, copy: &mut PrivateCopy) {
        let (Ok(file), Ok(directory)) = (path.metadata(), path.parent().metadata()) else { return };
        let credentials = &self.process().inherited.credentials;
        let mut owner = Owner { uid: credentials.user.effective, gid: credentials.group.effective };
        let mut permissions = None;
        if let Some(&Attributes { owner: directorys, permissions: Some(shown), .. }) =
            copy.attributes.get(&directory.key)
        {
            let passes_group_on = shown & SET_GROUP != 0;
            if passes_group_on {
                owner.gid = directorys.gid;
            }
            let inherited = if passes_group_on && file.kind == FileKind::Directory { SET_GROUP } else { 0 };
            permissions = Some(file.permissions | inherited);
            if matches!(file.kind, FileKind::Regular | FileKind::Directory) {
                // It is ours, so this cannot fail.
                let _ = Target::Path(path).set_permissions(permissions_on_host(file.kind, file.permissions));
            }
        }
        copy.attributes.insert(file.key, Attributes::new(owner, permissions));
    }

    /// An access list would change the host's permissions behind ours. Without any, programs call `chmod`.
    pub(crate) fn check_attribute(&self, file: Option<Target>, name: &[u8]) -> Result<(), Errno> {
        match (self.container(), file) {
            (Some(container), Some(file))
                if name.starts_with(b"system.posix_acl_") && container.is_private(file.metadata()?.key) =>
            {
                Err(Errno::EOPNOTSUPP)
            }
            _ => Ok(()),
        }
    }

    /// Notes a file's new permissions, and returns those that the host's file must get.
    pub(crate) fn keep_permissions(&self, file: Metadata, permissions: u32) -> u32 {
        let Some(container) = self.container().filter(|container| container.is_private(file.key)) else {
            return permissions;
        };
        tape::ask("keep permissions", || {
            let attributes = &mut container.copy().attributes;
            attributes.entry(file.key).and_modify(|attributes| attributes.permissions = Some(permissions));
        });
        permissions_on_host(file.kind, permissions)
    }

    /// No file of the host's changes hands, not even in a volume.
    pub(crate) fn keep_owner(&self, file: Metadata, owner: Owner) {
        let Some(container) = self.container() else { return };
        tape::ask("keep owner", || {
            let all = &mut container.copy().attributes;
            let attributes = all.entry(file.key).or_insert(Attributes::new(owner, None));
            attributes.owner = owner;
            // chown(2) takes a program's special rights away.
            if let Some(permissions) =
                attributes.permissions.as_mut().filter(|_| file.kind != FileKind::Directory)
            {
                *permissions &=
                    !if *permissions & GROUP_EXECUTES != 0 { SET_USER | SET_GROUP } else { SET_USER };
            }
        });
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
