//! The run's own copy of an image, which is made only as far as the guest looks.
//!
//! A name appears on the host when it is first looked up or listed, and a file gets its bytes when it is first opened.
//! From then on it is an ordinary file. So the guest never touches the cache, and every call works as on any other file.
//! Owners and permissions are kept here, since the profiler need not be root.

use std::fs;
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::tree::{Contents, FileId, ImageTree, Names, Owner};
use crate::abi::{Errno, FileKind, OpenFlags, Timespec};
use crate::files::as_path;
use crate::host::{FileKey, HostPath, Metadata, Target, TimeChange};

/// What a file on the host still lacks.
enum Lack {
    Names(Names),
    Bytes(FileId),
}

/// What the guest sees of a file in place of the host's.
#[derive(Clone, Copy)]
pub(super) struct Attributes {
    pub owner: Owner,
    /// A volume's files have their own.
    pub permissions: Option<u32>,
    /// Its hard links that the guest has not met yet, less the one of ours.
    unmet_links: i64,
}

impl Attributes {
    pub fn new(owner: Owner, permissions: Option<u32>) -> Self {
        Self { owner, permissions, unmet_links: 0 }
    }
}

pub(super) struct PrivateCopy {
    tree: ImageTree,
    hard_links: FxHashMap<FileId, u64>,
    /// Each file with several names gets one more in this directory, from which the others are linked.
    link_directory: PathBuf,
    linked: FxHashMap<FileId, HostPath>,
    lacks: FxHashMap<FileKey, Lack>,
    pub attributes: FxHashMap<FileKey, Attributes>,
    /// The files that have appeared since the kernel last looked. They may have the numbers of removed ones.
    pub fresh: Vec<FileKey>,
}

/// We may always read and write the host's file, and nobody gains rights by running it.
pub(super) fn permissions_on_host(kind: FileKind, permissions: u32) -> u32 {
    const ANY_EXECUTE_BIT: u32 = 0o111;
    if kind == FileKind::Directory || permissions & ANY_EXECUTE_BIT != 0 { 0o700 } else { 0o600 }
}

fn set_time(target: Target, time: Timespec) -> Result<(), Errno> {
    target.set_times(TimeChange::To(time), TimeChange::To(time))
}

fn child(directory: &HostPath, name: &[u8]) -> HostPath {
    HostPath { start: directory.start.clone(), path: [&directory.path[..], b"/", name].concat() }
}

impl PrivateCopy {
    /// `root` and `link_directory` lie side by side, have no links, and must not exist yet.
    pub fn new(tree: ImageTree, root: &HostPath, link_directory: PathBuf) -> Result<Self, Errno> {
        fs::create_dir(&link_directory)?;
        let mut copy = Self {
            hard_links: tree.hard_links(),
            tree,
            link_directory,
            linked: FxHashMap::default(),
            lacks: FxHashMap::default(),
            attributes: FxHashMap::default(),
            fresh: Vec::new(),
        };
        copy.make(ImageTree::ROOT, root)?;
        Ok(copy)
    }

    /// Makes a file with its size and its time, and with nothing in it.
    fn make(&mut self, id: FileId, path: &HostPath) -> Result<FileKey, Errno> {
        let file = self.tree.file(id);
        let lack = match &file.contents {
            Contents::Directory(names) => {
                path.make_directory(permissions_on_host(FileKind::Directory, 0))?;
                Some(Lack::Names(names.clone()))
            }
            Contents::Link(target) => path.make_symlink(target).map(|()| None)?,
            Contents::Fifo => path
                .make_node(FileKind::Fifo, permissions_on_host(FileKind::Fifo, 0), (0, 0))
                .map(|()| None)?,
            Contents::InLayer(..) | Contents::Text(_) => {
                let flags = OpenFlags::WRONLY | OpenFlags::CREAT | OpenFlags::EXCL;
                let fd = path.open(flags, permissions_on_host(FileKind::Regular, file.permissions))?;
                fd.truncate(file.contents.size())?;
                Some(Lack::Bytes(id))
            }
        };
        set_time(Target::Path(path), Timespec { seconds: file.modified as i64, nanos: 0 })?;
        let key = path.metadata()?.key;
        let attributes = Attributes::new(file.owner, Some(file.permissions));
        self.fresh.push(key);
        self.attributes.insert(key, attributes);
        self.lacks.extend(lack.map(|lack| (key, lack)));
        Ok(key)
    }

    fn make_or_link(&mut self, id: FileId, path: &HostPath) -> Result<(), Errno> {
        let Some(&names) = self.hard_links.get(&id) else { return self.make(id, path).map(drop) };
        if !self.linked.contains_key(&id) {
            let own = self.link_directory.join(self.linked.len().to_string());
            let own = HostPath::absolute(own.into_os_string().into_encoded_bytes());
            let key = self.make(id, &own)?;
            self.attributes.entry(key).and_modify(|attributes| attributes.unmet_links = names as i64 - 1);
            self.linked.insert(id, own);
        }
        path.link_to(&self.linked[&id], false)?;
        self.attributes.entry(path.metadata()?.key).and_modify(|attributes| attributes.unmet_links -= 1);
        Ok(())
    }

    /// Call this when a file loses its last name. The host may then give its number to any file, even one in a volume.
    pub fn forget(&mut self, key: FileKey) {
        self.lacks.remove(&key);
        self.attributes.remove(&key);
    }

    /// Somebody may have deleted our files, and then a number that we know may be one of the user's.
    fn holds(&self, file: &HostPath) -> Result<bool, Errno> {
        let path = file.open(OpenFlags::PATH, 0)?.path()?;
        Ok(self.link_directory.parent().is_some_and(|ours| as_path(&path).starts_with(ours)))
    }

    /// Makes the image's file of this name appear, or with `None` all of a directory's, unless they have before.
    pub fn reveal(&mut self, directory: &HostPath, name: Option<&[u8]>) -> Result<(), Errno> {
        // The walk meets the same error next.
        let Ok(before) = directory.metadata() else { return Ok(()) };
        let Some(Lack::Names(names)) = self.lacks.get(&before.key) else { return Ok(()) };
        let wanted: Vec<(Vec<u8>, FileId)> = match name {
            Some(name) => names.get(name).map(|&id| (name.to_vec(), id)).into_iter().collect(),
            None => names.clone().into_iter().collect(),
        };
        if wanted.is_empty() || !self.holds(directory)? {
            return Ok(());
        }
        for (name, id) in &wanted {
            self.make_or_link(*id, &child(directory, name))?;
            if let Some(Lack::Names(names)) = self.lacks.get_mut(&before.key) {
                names.remove(name);
            }
        }
        set_time(Target::Path(directory), before.modified)
    }

    /// Gives a file its bytes, if it lacks them. The path may be a link to an open file.
    pub fn fill(&mut self, path: &HostPath) -> Result<(), Errno> {
        let Ok(before) = path.metadata_of_target() else { return Ok(()) };
        let Some(&Lack::Bytes(id)) = self.lacks.get(&before.key) else { return Ok(()) };
        if !self.holds(path)? {
            return Ok(());
        }
        let fd = path.open(OpenFlags::WRONLY, 0)?;
        self.tree.file(id).contents.write_to(&mut fd.duplicate()?.into_file())?;
        self.lacks.remove(&before.key);
        set_time(Target::Open(&fd), before.modified)
    }

    /// Changes a file's status to what the guest should see, and returns whether it knows the file's owner.
    pub fn disguise(&self, file: &mut Metadata, was_changed: bool) -> bool {
        let Some(attributes) = self.attributes.get(&file.key) else { return false };
        file.uid = attributes.owner.uid;
        file.gid = attributes.owner.gid;
        file.links = file.links.saturating_add_signed(attributes.unmet_links);
        if let Some(permissions) = attributes.permissions {
            file.permissions = permissions;
            if !was_changed {
                file.accessed = file.modified;
                file.changed = file.modified;
            }
        }
        true
    }

    pub fn is_unfilled(&self, key: FileKey) -> bool {
        self.lacks.contains_key(&key)
    }
}
