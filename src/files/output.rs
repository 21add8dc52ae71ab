//! Where the profiler's output goes, and how a file is replaced without loss.
//!
//! The profiler's working directory never changes, whatever the guest's does.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use emumassif_syscalls::{OutputStream, borrow_inherited, open_for_output};
use tempfile::NamedTempFile;

use super::{leftovers, staged};

/// As many links as Linux follows in one path.
const LINK_LIMIT: usize = 40;
const NEW_FILE_MODE: u32 = 0o644;
const BUFFER_BYTES: usize = 1 << 16;

/// Our own copies of the descriptors that outputs name, since the guest may close the originals.
static STREAMS: OnceLock<Vec<(PathBuf, File)>> = OnceLock::new();

pub fn cannot_write(path: &Path, error: &io::Error) -> String {
    let cure = match error.kind() {
        io::ErrorKind::NotFound => "create its directory",
        io::ErrorKind::TimedOut => "start the reader first, or choose another place",
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "make room, or choose another place",
        _ => "choose another place",
    };
    format!("cannot write {}: {error}; {cure}", path.display())
}

/// Makes sure that these files can be written, before the run rather than after it.
///
/// Call this before the guest takes the inherited descriptors over.
pub fn prepare(paths: &[PathBuf]) -> Result<(), String> {
    hold_streams(paths);
    check_writable(paths)?;
    let mut directories = BTreeSet::new();
    for path in paths {
        if let Destination::File(real) = Destination::of(path) {
            directories.extend(real.parent().map(Path::to_owned));
        }
    }
    for directory in directories {
        leftovers::remove_abandoned_files(&directory);
    }
    Ok(())
}

/// This changes no file.
fn check_writable(paths: &[PathBuf]) -> Result<(), String> {
    let mut taken = Vec::new();
    for path in paths {
        let checked = match Destination::of(path) {
            Destination::Stream(_) => Ok(()),
            // Opening a pipe would wait for its reader, and closing it again would end that reader.
            Destination::Other if fs::metadata(path).is_ok_and(|existing| !existing.is_dir()) => Ok(()),
            Destination::Other => File::options().write(true).open(path).map(drop),
            Destination::File(real) if taken.contains(&real) => {
                return Err(format!(
                    "{} is named for two outputs; give each a file of its own",
                    path.display()
                ));
            }
            Destination::File(real) => {
                taken.push(real.clone());
                if real.exists() {
                    File::options().write(true).open(real).map(drop)
                } else {
                    File::create_new(&real).and_then(|_| fs::remove_file(real))
                }
            }
        };
        checked.map_err(|error| cannot_write(path, &error))?;
    }
    Ok(())
}

pub fn open_log(path: &Path) -> Result<Box<dyn Write>, String> {
    Ok(if let Destination::Stream(stream) = Destination::of(path) {
        Box::new(OutputStream::new(stream))
    } else {
        Box::new(OutputStream::new(create(path)?))
    })
}

fn create(path: &Path) -> Result<File, String> {
    open_for_output(path, File::options().write(true).create(true).truncate(true).mode(NEW_FILE_MODE))
        .map_err(|error| cannot_write(path, &error))
}

/// Only the first call does anything.
fn hold_streams(paths: &[PathBuf]) {
    STREAMS
        .get_or_init(|| paths.iter().filter_map(|path| Some((path.clone(), stream_named(path)?))).collect());
}

/// A copy of the inherited descriptor that a path such as `/dev/stdout` leads to.
fn stream_named(path: &Path) -> Option<File> {
    let descriptors = Path::new("/dev/fd").canonicalize().ok()?;
    let mut link = Path::new(".").join(path);
    for _ in 0..LINK_LIMIT {
        if link.parent()?.canonicalize().ok()? == descriptors {
            let number = link.file_name()?.to_str()?.parse().ok()?;
            return borrow_inherited(number).map(File::from);
        }
        link = link.with_file_name(link.read_link().ok()?);
    }
    None
}

pub enum Destination {
    /// A regular file, or none yet, with links followed.
    File(PathBuf),
    Stream(&'static File),
    /// A named pipe or a device.
    Other,
}

impl Destination {
    pub fn of(path: &Path) -> Self {
        if let Some((_, stream)) = STREAMS.get().into_iter().flatten().find(|stream| stream.0 == path) {
            return Self::Stream(stream);
        }
        match fs::metadata(path) {
            Ok(existing) if existing.is_file() => path.canonicalize().map_or(Self::Other, Self::File),
            Err(error) if error.kind() == io::ErrorKind::NotFound => match path.read_link() {
                Ok(target) => Self::of(&path.with_file_name(target)),
                Err(_) => std::path::absolute(path).map_or(Self::Other, Self::File),
            },
            _ => Self::Other,
        }
    }
}

/// Writes a file. A regular one is replaced in one step, so a failure leaves the old one.
pub fn write_file(
    path: &Path,
    contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), String> {
    // A session has held its streams already. `emumassif-report` has just this one output.
    hold_streams(&[path.to_owned()]);
    let fill = |file: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, file);
        contents(&mut out).and_then(|()| out.flush())
    };
    if let Some(stand_in) = staged::stand_in_for(path) {
        return stand_in.and_then(|mut file| fill(&mut file)).map_err(|error| cannot_write(path, &error));
    }
    let written = match Destination::of(path) {
        Destination::Stream(stream) => fill(&mut OutputStream::new(stream)),
        Destination::Other => fill(&mut OutputStream::new(create(path)?)),
        Destination::File(real) => match temporary_beside(&real) {
            Ok(new) => fill(&mut new.as_file()).and_then(|()| put_in_place(new, &real)),
            // The file may be ours though its directory is not.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => fill(&mut create(path)?),
            Err(error) => Err(error),
        },
    };
    written.map_err(|error| cannot_write(path, &error))
}

fn put_in_place(new: NamedTempFile, path: &Path) -> io::Result<()> {
    // A file that is mounted into a container can be written but not replaced.
    if let Err(refused) = new.persist(path) {
        io::copy(&mut refused.file.reopen()?, &mut File::create(path)?)?;
    }
    Ok(())
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let directory = path.parent().unwrap_or(path);
    let new = leftovers::new_file(directory, NEW_FILE_MODE)?;
    if let Ok(old) = fs::metadata(path) {
        new.as_file().set_permissions(old.permissions())?;
    }
    Ok(new)
}
