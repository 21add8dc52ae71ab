//! The files that the profiler writes. Its working directory never changes, whatever the guest's does.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::OnceLock;

use emumassif_syscalls::{OwnFiles, borrow_inherited};
use tempfile::NamedTempFile;

use super::space::Space;
use crate::options::{Options, Pattern};
use crate::profile::{Header, LiveSnapshot, ProgramTime};
use crate::stacks::Frames;

fn cannot_write(path: &Path, error: &io::Error) -> String {
    let cure = match error.kind() {
        io::ErrorKind::NotFound => "create its directory",
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "make room, or choose another place",
        _ => "choose another place",
    };
    format!("cannot write {}: {error}; {cure}", path.display())
}

/// Finds out before the run rather than after it, and changes nothing.
pub fn check_writable(paths: &[PathBuf]) -> Result<(), String> {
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
                match real.exists() {
                    true => File::options().write(true).open(real).map(drop),
                    false => File::create_new(&real).and_then(|_| fs::remove_file(real)),
                }
            }
        };
        checked.map_err(|error| cannot_write(path, &error))?;
    }
    Ok(())
}

pub fn open_log(path: &Path) -> Result<Box<dyn Write>, String> {
    Ok(if let Destination::Stream(stream) = Destination::of(path) {
        Box::new(stream)
    } else {
        Box::new(create(path)?)
    })
}

fn create(path: &Path) -> Result<File, String> {
    File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o644)
        .open(path)
        .map_err(|error| cannot_write(path, &error))
}

/// The start of the name under which a file is written, before it takes its own.
const TEMPORARY: &str = ".emumassif-";

/// As in Linux.
const LINK_LIMIT: usize = 40;

/// Our own copies of the descriptors that outputs name, since the guest may close the originals.
static STREAMS: OnceLock<Vec<(PathBuf, File)>> = OnceLock::new();

/// Call before the guest takes the inherited descriptors over.
pub fn hold_streams(paths: impl Iterator<Item = PathBuf>) {
    let descriptors = Path::new("/dev/fd").canonicalize().ok();
    let hold = |path: PathBuf| {
        let follow = |link: &PathBuf| Some(link.with_file_name(link.read_link().ok()?));
        let mut chain = std::iter::successors(Some(Path::new(".").join(&path)), follow).take(LINK_LIMIT);
        let last =
            chain.find(|link| link.parent().and_then(|parent| parent.canonicalize().ok()) == descriptors)?;
        Some((path, borrow_inherited(last.file_name()?.to_str()?.parse().ok()?)?.into()))
    };
    STREAMS.get_or_init(|| paths.filter_map(hold).collect());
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

/// A regular file is replaced in one step, so a failure leaves the old one.
pub fn write(path: &Path, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), String> {
    let fill = |file: &File| {
        let mut out = BufWriter::with_capacity(1 << 16, file);
        contents(&mut out).and_then(|()| out.flush())
    };
    let written = match Destination::of(path) {
        Destination::Stream(stream) => fill(stream),
        Destination::Other => fill(&create(path)?),
        Destination::File(real) => match temporary_beside(&real) {
            Ok(new) => fill(new.as_file()).and_then(|()| put_in_place(new, &real)),
            // The file may be ours though its directory is not.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => fill(&create(path)?),
            Err(error) => Err(error),
        },
    };
    written.map_err(|error| cannot_write(path, &error))
}

fn put_in_place(new: NamedTempFile, path: &Path) -> io::Result<()> {
    // A file that is mounted into a container can be written but not replaced.
    new.persist(path)
        .map(drop)
        .or_else(|refused| io::copy(&mut refused.file.reopen()?, &mut File::create(path)?).map(drop))
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let directory = path.parent().unwrap_or(path);
    let new = tempfile::Builder::new()
        .prefix(TEMPORARY)
        .make_in(directory, |name| File::options().write(true).create_new(true).mode(0o644).open(name))?;
    if let Ok(old) = fs::metadata(path) {
        new.as_file().set_permissions(old.permissions())?;
    }
    Ok(new)
}

pub fn own_files(options: &Options) -> Vec<OwnFiles> {
    let patterns = options.outputs().chain(&options.log_file);
    patterns
        .map(|pattern| pattern.directory_and_names())
        .map(|(directory, matches)| OwnFiles {
            directory,
            matches: Rc::new(move |name| matches(name) || name.starts_with(TEMPORARY.as_bytes())),
        })
        .collect()
}

/// Writes the given snapshots, or else all of the profile's.
pub fn write_profile(
    path: &Path,
    space: &Space,
    snapshots: Option<&[LiveSnapshot]>,
    options: &Options,
    frames: &Frames,
) -> Result<(), String> {
    let Some(profile) = space.profiler.as_ref().map(|profiler| &profiler.books.profile) else {
        return Ok(());
    };
    let header = Header { options: &options.described, command: &space.command() };
    write(path, |out| profile.write_massif(out, &header, snapshots.unwrap_or(profile.snapshots()), frames))
}

pub fn write_xtree(
    pattern: &Pattern,
    space: &mut Space,
    now: ProgramTime,
    options: &Options,
    frames: &Frames,
) -> Result<PathBuf, String> {
    let (path, command) = (pattern.expand(&space.label, &mut space.names_counted), space.command());
    let xtree = space.profiler.as_ref().and_then(|profiler| profiler.books.xtree.as_ref());
    let (xtree, _) = xtree.ok_or("an xtree report needs --xtree-memory=allocs or =full")?;
    let is_massif = path.extension().is_some_and(|extension| extension == "ms");
    let contents = |out: &mut dyn Write| match is_massif {
        true => xtree.write_massif(out, &command, now, frames),
        false => xtree.write_callgrind(out, space.owner.0, &command, options.xtree_compresses, frames),
    };
    write(&path, contents).map(|()| path)
}

/// Carries out one of Massif's monitor commands, each of which writes a file. Any clear prefix will do.
pub fn monitor_command(
    line: &str,
    space: &mut Space,
    now: ProgramTime,
    options: &Options,
    frames: &Frames,
) -> Result<(), String> {
    const COMMANDS: [&str; 4] = ["snapshot", "detailed_snapshot", "all_snapshots", "xtmemory"];
    let mut words = line.split_whitespace();
    let command =
        words.next().and_then(|word| COMMANDS.into_iter().find(|command| command.starts_with(word)));
    let (file, profile) = (words.next(), space.profiler.as_ref().map(|profiler| &profiler.books.profile));
    let snapshot = match command {
        None => {
            return Err(format!(
                "unknown monitor command `{line}`; the commands are {}",
                COMMANDS.join(", ")
            ));
        }
        Some("xtmemory") => {
            return write_xtree(
                &Pattern::new(file.unwrap_or("xtmemory.kcg.%p.%n"))?,
                space,
                now,
                options,
                frames,
            )
            .map(drop);
        }
        Some("all_snapshots") => None,
        Some(single) => profile.map(|profile| profile.snapshot(now, single == "detailed_snapshot")),
    };
    write_profile(
        Path::new(file.unwrap_or("massif.vgdb.out")),
        space,
        snapshot.as_ref().map(std::slice::from_ref),
        options,
        frames,
    )
}
