//! The layers that have been unpacked and checked, by the digests of their plain bytes.
//!
//! Each is one tar file, so no name within a layer is ever used here. It gets its own name only once it is whole, and
//! never changes. So runs side by side need no lock.

use std::fs::{DirBuilder, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::Fault;
use super::compression::Compression;
use super::digest::Hashing;
use super::entries::Room;
use super::manifest::Layer;
use super::store::Store;
use crate::files::leftovers::{self, PrivateDirectory};

/// An image may hold secrets.
const OWNER_ONLY_DIRECTORY: u32 = 0o700;
const OWNER_ONLY_FILE: u32 = 0o600;
const BUFFER_BYTES: usize = 1 << 18;
/// A tar file is padded to whole records. This is more than any has after its last entry.
const MOST_PADDING: u64 = 1 << 24;

pub struct Cache {
    directory: PathBuf,
}

impl Cache {
    pub fn open() -> Result<Self, Fault> {
        let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        // Without HOME, `home_dir` would load the host's NSS modules, which crashes a static program.
        let home = std::env::var_os("HOME").filter(|home| !home.is_empty());
        let Some(base) = chosen.or_else(|| Some(Path::new(&home?).join(".cache"))) else {
            return Err(Fault::Refused("needs a cache; set HOME or XDG_CACHE_HOME".to_owned()));
        };
        let cache = Self { directory: base.join("emumassif/images") };
        let made = DirBuilder::new().recursive(true).mode(OWNER_ONLY_DIRECTORY).create(&cache.directory);
        made.map_err(|error| cache.fault(error))?;
        leftovers::remove_abandoned_files(&cache.directory);
        Ok(cache)
    }

    fn fault(&self, cause: io::Error) -> Fault {
        Fault::Cache { directory: self.directory.clone(), cause }
    }

    /// A place for one run's own files. `TMPDIR` is often small, or forbids programs.
    pub fn new_run(&self) -> Result<PrivateDirectory, Fault> {
        PrivateDirectory::new_in(&self.directory).map_err(|error| self.fault(error))
    }

    /// Copies a tar file into one that is removed when it is dropped. One too large is refused at its headers.
    pub fn copy_tar(&self, source: impl Read, room: Room) -> Result<NamedTempFile, Fault> {
        let file =
            leftovers::new_file(&self.directory, OWNER_ONLY_FILE).map_err(|error| self.fault(error))?;
        let copy = BufWriter::with_capacity(BUFFER_BYTES, file.as_file());
        let mut copying = Copying { source, copy, failure: None };
        let read = read_tar(&mut copying, room);
        let written = copying.failure.take().map_or_else(|| copying.copy.flush(), Err);
        drop(copying);
        written.map_err(|error| self.fault(error))?;
        read.map(|()| file)
    }

    pub fn unpacked(&self, layer: &Layer, store: &Store, room: Room) -> Result<File, Fault> {
        let path = self.directory.join(layer.plain_digest.digits()).with_extension("tar");
        let packed = store.part(&layer.name)?;
        if let Ok(file) = File::open(&path) {
            return Ok(file);
        }
        let mut packed = BufReader::with_capacity(BUFFER_BYTES, Hashing::new(packed));
        let compression = Compression::of(&mut packed).map_err(Fault::damaged)?;
        let mut plain = Hashing::new(compression.reader(&mut packed));
        let file = self.copy_tar(&mut plain, room)?;
        plain.check(&layer.plain_digest)?;
        if let Some(digest) = &layer.digest {
            packed.into_inner().check(digest)?;
        }
        keep(file, &path).map_err(|error| self.fault(error))
    }
}

fn keep(file: NamedTempFile, path: &Path) -> io::Result<File> {
    // After a crash, the name must not stand for bytes that never reached the disk.
    file.as_file().sync_data()?;
    file.persist(path)?;
    File::open(path)
}

fn read_tar(mut source: impl Read, room: Room) -> Result<(), Fault> {
    room.read_through(&mut source)?;
    let rest = io::copy(&mut source.take(MOST_PADDING), &mut io::sink()).map_err(Fault::damaged)?;
    if rest < MOST_PADDING { Ok(()) } else { Err(Fault::damaged("a tar file in it goes on after its end")) }
}

/// Writes all that is read through it.
struct Copying<R, W> {
    source: R,
    copy: W,
    /// A full disk must not pass for a damaged image.
    failure: Option<io::Error>,
}

impl<R: Read, W: Write> Read for Copying<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        if let Err(error) = self.copy.write_all(&buffer[..length]) {
            return Err(self.failure.insert(error).kind().into());
        }
        Ok(length)
    }
}
