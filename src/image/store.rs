//! The files that an image is saved as: a directory, or a tar file of one.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use serde::de::DeserializeOwned;

use super::Fault;
use super::cache::Cache;
use super::compression::Compression;
use super::digest::{Digest, Hashing};
use super::entries::Room;

const LARGEST_JSON: u64 = 16 << 20;
pub const HOW_TO_SAVE: &str = "make one with `docker save -o FILE IMAGE` or `podman save -o FILE IMAGE`";

pub enum Store {
    Directory(PathBuf),
    Archive { file: File, parts: BTreeMap<PathBuf, Range<u64>> },
}

/// A relative path without dots, which cannot lead above its start.
fn plain(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => drop(plain.pop()),
            _ => {}
        }
    }
    plain
}

impl Store {
    pub fn open(path: &Path, cache: &Cache) -> Result<Self, Fault> {
        let metadata = path.metadata().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Fault::Refused(format!(
                "does not exist; --image takes a file or a directory, so {HOW_TO_SAVE}"
            )),
            _ => Fault::Unreadable(error),
        })?;
        if metadata.is_dir() {
            return Ok(Self::Directory(path.to_owned()));
        }
        let mut source = BufReader::new(File::open(path).map_err(Fault::Unreadable)?);
        let compression = Compression::of(&mut source).map_err(Fault::Unreadable)?;
        let file = if compression == Compression::None && metadata.is_file() {
            source.into_inner()
        } else {
            let copy = cache.copy_tar(compression.reader(source), Room::default())?;
            File::open(copy.path()).map_err(Fault::Unreadable)?
        };
        let parts = list(&file)?;
        Ok(Self::Archive { file, parts })
    }

    pub fn has(&self, name: &Path) -> bool {
        match self {
            Self::Directory(directory) => directory.join(plain(name)).is_file(),
            Self::Archive { parts, .. } => parts.contains_key(&plain(name)),
        }
    }

    /// Read one part before asking for the next, since an archive has one position.
    pub fn part(&self, name: &Path) -> Result<impl Read + use<>, Fault> {
        if !self.has(name) {
            return Err(Fault::Damaged(format!("it lacks {}", name.display())));
        }
        let opened = match self {
            Self::Directory(directory) => {
                File::open(directory.join(plain(name))).map(|file| file.take(u64::MAX))
            }
            Self::Archive { file, parts } => file.try_clone().and_then(|mut file| {
                let place = &parts[&plain(name)];
                file.seek(SeekFrom::Start(place.start))?;
                Ok(file.take(place.end - place.start))
            }),
        };
        opened.map_err(Fault::Unreadable)
    }

    pub fn json<T: DeserializeOwned>(&self, name: &Path, digest: Option<&Digest>) -> Result<T, Fault> {
        let mut bytes = Vec::new();
        self.part(name)?.take(LARGEST_JSON + 1).read_to_end(&mut bytes).map_err(Fault::Unreadable)?;
        if bytes.len() as u64 > LARGEST_JSON {
            return Err(Fault::Damaged(format!(
                "{} has more than {} MiB",
                name.display(),
                LARGEST_JSON >> 20
            )));
        }
        if let Some(digest) = digest {
            Hashing::new(&bytes[..]).check(digest)?;
        }
        let text = String::from_utf8_lossy(&bytes);
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| Fault::Damaged(format!("{}: {error}", name.display())))
    }
}

fn list(file: &File) -> Result<BTreeMap<PathBuf, Range<u64>>, Fault> {
    let length = file.metadata().map_err(Fault::Unreadable)?.len();
    let mut parts = BTreeMap::new();
    let mut links = Vec::new();
    let mut has_entries = false;
    let listed = Room::default().visit(file, |entry| {
        has_entries = true;
        let name = plain(&entry.path().map_err(Fault::damaged)?);
        let start = entry.raw_file_position();
        if entry.size() > length.saturating_sub(start) {
            return Err(Fault::Damaged(format!("it ends within {}", name.display())));
        }
        // Docker saves a layer once, and links to it.
        match (entry.header().entry_type(), entry.link_name().map_err(Fault::damaged)?) {
            (tar::EntryType::Symlink, Some(target)) => {
                links.push((plain(&name.with_file_name(&*target)), name))
            }
            (tar::EntryType::Link, Some(target)) => links.push((plain(&target), name)),
            _ => drop(parts.insert(name, start..start + entry.size())),
        }
        Ok(())
    });
    if !has_entries {
        return Err(Fault::Refused(format!("is no tar file, whether plain, gzip or zstd; {HOW_TO_SAVE}")));
    }
    listed?;
    for (target, name) in links {
        parts.extend(parts.get(&target).cloned().map(|place| (name, place)));
    }
    Ok(parts)
}
