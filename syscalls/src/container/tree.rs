//! An image's files, in memory. The session lays the layers over each other here, and a [`super::Container`] reads it.
//!
//! No name in a layer ever becomes a path on the host as it stands, so none can lead out of the image.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::rc::Rc;

use crate::files::LINK_LIMIT;

/// Names that are hard links of each other have one of these.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileId(usize);

#[derive(Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

pub(super) type Names = BTreeMap<Vec<u8>, FileId>;

pub enum Contents {
    Directory(Names),
    /// These bytes of an unpacked layer.
    InLayer(Rc<File>, Range<u64>),
    Text(Vec<u8>),
    Link(Vec<u8>),
    Fifo,
}

impl Contents {
    pub(super) fn size(&self) -> u64 {
        match self {
            Self::InLayer(_, range) => range.end - range.start,
            Self::Text(text) => text.len() as u64,
            Self::Directory(_) | Self::Link(_) | Self::Fifo => 0,
        }
    }

    pub(super) fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::InLayer(layer, range) => {
                let mut layer: &File = layer;
                layer.seek(SeekFrom::Start(range.start))?;
                let copied = io::copy(&mut layer.take(self.size()), out)?;
                if copied == self.size() { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
            }
            Self::Text(text) => out.write_all(text),
            Self::Directory(_) | Self::Link(_) | Self::Fifo => Ok(()),
        }
    }
}

pub struct ImageFile {
    pub contents: Contents,
    pub owner: Owner,
    pub permissions: u32,
    /// In seconds since 1970.
    pub modified: u64,
}

impl ImageFile {
    /// A file of root's that no layer describes.
    pub fn implied(contents: Contents, permissions: u32) -> Self {
        Self { contents, owner: Owner::default(), permissions, modified: 0 }
    }

    pub fn implied_directory() -> Self {
        Self::implied(Contents::Directory(Names::new()), 0o755)
    }
}

pub struct ImageTree {
    files: Vec<ImageFile>,
}

impl Default for ImageTree {
    fn default() -> Self {
        Self { files: vec![ImageFile::implied_directory()] }
    }
}

/// Where a walk has ended.
struct Reached {
    /// The absolute path, without links.
    path: Vec<u8>,
    file: FileId,
}

impl ImageTree {
    pub const ROOT: FileId = FileId(0);

    /// It counts those that have been removed or replaced too.
    pub fn file_count(&self) -> usize {
        self.files.len()
    }

    pub fn file(&self, id: FileId) -> &ImageFile {
        &self.files[id.0]
    }

    fn names(&self, directory: FileId) -> Option<&Names> {
        if let Contents::Directory(names) = &self.file(directory).contents { Some(names) } else { None }
    }

    fn names_mut(&mut self, directory: FileId) -> Option<&mut Names> {
        if let Contents::Directory(names) = &mut self.files[directory.0].contents {
            Some(names)
        } else {
            None
        }
    }

    pub fn child(&self, directory: FileId, name: &[u8]) -> Option<FileId> {
        self.names(directory)?.get(name).copied()
    }

    pub fn is_directory(&self, id: FileId) -> bool {
        self.names(id).is_some()
    }

    /// Follows all links as if the tree were the root. `on_missing` may make a file that is not there.
    fn walk(
        &mut self,
        path: &[u8],
        mut on_missing: impl FnMut(&mut Self, FileId, &[u8], bool) -> Option<FileId>,
    ) -> Option<Reached> {
        let last_first = |path: &[u8]| {
            let names = path.rsplit(|&byte| byte == b'/').filter(|&name| !name.is_empty() && name != b".");
            Vec::from_iter(names.map(<[u8]>::to_vec))
        };
        let mut ahead = last_first(path);
        let mut behind: Vec<(Vec<u8>, FileId)> = Vec::new();
        let mut links = 0;
        while let Some(name) = ahead.pop() {
            if name == b".." {
                behind.pop();
                continue;
            }
            let directory = behind.last().map_or(Self::ROOT, |&(_, id)| id);
            let known = self.names(directory)?.get(&name).copied();
            let file = known.or_else(|| on_missing(self, directory, &name, ahead.is_empty()))?;
            let Contents::Link(target) = &self.file(file).contents else {
                behind.push((name, file));
                continue;
            };
            links += 1;
            if links > LINK_LIMIT {
                return None;
            }
            if target.starts_with(b"/") {
                behind.clear();
            }
            ahead.extend(last_first(target));
        }
        let path = behind.iter().flat_map(|(name, _)| [b"/", &name[..]].concat()).collect();
        Some(Reached { path, file: behind.last().map_or(Self::ROOT, |&(_, id)| id) })
    }

    pub fn find(&mut self, path: &[u8]) -> Option<FileId> {
        Some(self.walk(path, |_, _, _, _| None)?.file)
    }

    /// Makes the directories that are missing. Returns `None` if another kind of file is in the way.
    pub fn make_directories(&mut self, path: &[u8]) -> Option<FileId> {
        let make = |tree: &mut Self, directory, name: &[u8], _| {
            Some(tree.put(directory, name, ImageFile::implied_directory()))
        };
        Some(self.walk(path, make)?.file).filter(|&id| self.is_directory(id))
    }

    /// Makes room for a volume, and returns its path without links.
    pub(super) fn make_mount_point(&mut self, path: &[u8], is_directory: bool) -> Option<Vec<u8>> {
        let make = |tree: &mut Self, directory, name: &[u8], is_last: bool| {
            let file = if is_last && !is_directory {
                ImageFile::implied(Contents::Text(Vec::new()), 0o644)
            } else {
                ImageFile::implied_directory()
            };
            Some(tree.put(directory, name, file))
        };
        let reached = self.walk(path, make)?;
        (self.is_directory(reached.file) == is_directory).then_some(reached.path)
    }

    /// The file takes the place of any other. Only a directory keeps what the one before it had.
    pub fn put(&mut self, directory: FileId, name: &[u8], file: ImageFile) -> FileId {
        let is_directory = matches!(file.contents, Contents::Directory(_));
        if let Some(old) = self.child(directory, name).filter(|&old| is_directory && self.is_directory(old)) {
            self.describe(old, &file);
            return old;
        }
        let id = FileId(self.files.len());
        self.files.push(file);
        self.link(directory, name, id);
        id
    }

    /// Gives a file the owner, the permissions and the time of another.
    pub fn describe(&mut self, id: FileId, like: &ImageFile) {
        let file = &mut self.files[id.0];
        file.owner = like.owner;
        file.permissions = like.permissions;
        file.modified = like.modified;
    }

    pub fn link(&mut self, directory: FileId, name: &[u8], id: FileId) {
        if let Some(names) = self.names_mut(directory) {
            names.insert(name.to_vec(), id);
        }
    }

    pub fn remove(&mut self, directory: FileId, name: &[u8]) {
        if let Some(names) = self.names_mut(directory) {
            names.remove(name);
        }
    }

    pub fn empty(&mut self, directory: FileId) {
        if let Some(names) = self.names_mut(directory) {
            names.clear();
        }
    }

    /// The contents of a small file, or nothing if it is missing.
    pub fn read(&mut self, path: &[u8]) -> io::Result<Vec<u8>> {
        const LARGEST: u64 = 16 << 20;
        let mut bytes = Vec::new();
        if let Some(id) = self.find(path).filter(|&id| self.file(id).contents.size() <= LARGEST) {
            self.file(id).contents.write_to(&mut bytes)?;
        }
        Ok(bytes)
    }

    /// How many names each file has that has several.
    pub(super) fn hard_links(&self) -> rustc_hash::FxHashMap<FileId, u64> {
        let mut counts = vec![0; self.files.len()];
        let mut ahead = vec![Self::ROOT];
        while let Some(id) = ahead.pop() {
            counts[id.0] += 1;
            ahead.extend(self.names(id).into_iter().flat_map(Names::values));
        }
        let counted = counts.into_iter().enumerate().map(|(index, count)| (FileId(index), count));
        counted.filter(|&(_, count)| count > 1).collect()
    }
}
