//! The three files through which a run is reached: their names, which are `vgdb`'s, and finding them.
//!
//! They usually lie in a directory that all users share. So nothing here follows a link, and nothing of another
//! user's is used or removed.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use emumassif_syscalls::{fifo, identity};

/// What follows the prefix in each file's name, before the pid.
const REQUESTS: &str = "-from-vgdb-to-";
const REPLIES: &str = "-to-vgdb-from-";
const STATUS: &str = "-shared-mem-vgdb-";

/// The status file, which `vgdb` maps, has the size that it has for a 64-bit Valgrind.
const STATUS_BYTES: usize = 48;
/// Here it counts the bytes that the profiler has seen of those that `vgdb` has written.
const BYTES_SEEN_OFFSET: usize = 4;
/// Here a client stores its pid, once it has locked the file.
const CLIENT_OFFSET: u64 = 40;

/// The start of the paths, as in `/tmp/vgdb-pipe`.
#[derive(Clone)]
pub struct Prefix {
    directory: PathBuf,
    name: Vec<u8>,
}

impl Prefix {
    pub fn new(given: Option<&Path>) -> Self {
        let temporary = std::env::var_os("TMPDIR").filter(|path| !path.is_empty()).unwrap_or("/tmp".into());
        let default = Path::new(&temporary).join("vgdb-pipe");
        let text = given.unwrap_or(&default).as_os_str().as_bytes();
        let name_start = text.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let (directory, name) = text.split_at(name_start);
        let directory = Path::new(".").join(OsStr::from_bytes(directory));
        Self { directory: std::path::absolute(&directory).unwrap_or(directory), name: name.to_vec() }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn path(&self) -> PathBuf {
        self.directory.join(OsStr::from_bytes(&self.name))
    }

    /// Whether a name in the directory is that of some run's file.
    pub fn names(&self, name: &[u8]) -> bool {
        let Some(rest) = name.strip_prefix(self.name.as_slice()) else { return false };
        [REQUESTS, REPLIES, STATUS].iter().any(|kind| rest.starts_with(kind.as_bytes()))
    }

    pub(super) fn files_of_this_run(&self) -> RunFiles {
        let pid = std::process::id();
        let user = part_of_name(["LOGNAME", "USER"]);
        let host = part_of_name(["HOST", "HOSTNAME"]);
        self.files(pid, &[format!("{pid}-by-").as_bytes(), &user, b"-on-", &host].concat())
    }

    fn files(&self, pid: u32, ending: &[u8]) -> RunFiles {
        let path = |kind: &str| {
            self.directory.join(OsStr::from_bytes(&[&self.name, kind.as_bytes(), ending].concat()))
        };
        RunFiles { pid, requests: path(REQUESTS), replies: path(REPLIES), status: path(STATUS) }
    }

    /// The user's runs among the directory's first `most_entries` entries. Those that were killed have left their
    /// files, which this removes.
    pub(super) fn sweep(&self, most_entries: usize) -> Vec<RunFiles> {
        let Ok(entries) = self.directory.read_dir() else { return Vec::new() };
        let mut runs = Vec::new();
        for entry in entries.flatten().take(most_entries) {
            let Some(files) = self.run_with_request_pipe(entry.file_name().as_bytes()) else { continue };
            if !is_ours(&files.requests) {
                continue;
            }
            // A run in another container has a pid that means nothing here, and a new one has yet to listen.
            if fifo::process_exists(files.pid) || !files.is_deserted() {
                runs.push(files);
            } else {
                files.remove();
            }
        }
        runs.sort_by_key(|run| run.pid);
        runs
    }

    fn run_with_request_pipe(&self, name: &[u8]) -> Option<RunFiles> {
        let ending = name.strip_prefix(self.name.as_slice())?.strip_prefix(REQUESTS.as_bytes())?;
        let digits = ending.split(|&byte| byte == b'-').next()?;
        Some(self.files(str::from_utf8(digits).ok()?.parse().ok()?, ending))
    }
}

/// The first of two variables that is set, as `vgdb` puts it into a name.
fn part_of_name(variables: [&str; 2]) -> Vec<u8> {
    match variables.into_iter().find_map(std::env::var_os) {
        Some(value) if !value.as_bytes().contains(&b'/') => value.as_bytes().to_vec(),
        _ => b"???".to_vec(),
    }
}

fn is_ours(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.uid() == identity().uid)
}

/// Opens one of the files without waiting for a pipe's other end, if it is the user's own.
pub(super) fn open(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path)?;
    if file.metadata()?.uid() != identity().uid {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(file)
}

#[derive(Clone)]
pub(super) struct RunFiles {
    pub pid: u32,
    pub requests: PathBuf,
    pub replies: PathBuf,
    pub status: PathBuf,
}

impl RunFiles {
    /// Whether nobody reads the requests.
    pub fn is_deserted(&self) -> bool {
        let opened = open(&self.requests, File::options().write(true));
        opened.is_err_and(|error| matches!(error.raw_os_error(), Some(libc::ENXIO | libc::ENOENT)))
    }

    pub fn remove(&self) {
        // A run is found by its request pipe, so that one goes last.
        for path in [&self.status, &self.replies, &self.requests] {
            if is_ours(path) {
                let _ = fs::remove_file(path);
            }
        }
    }
}

/// When the bytes seen lag behind those that it has written, `vgdb` attaches with ptrace and calls a function that
/// only Valgrind has. Claiming to have seen them all in advance rules that out, however busy or stopped we are.
pub(super) fn initial_status() -> [u8; STATUS_BYTES] {
    let mut status = [0; STATUS_BYTES];
    status[BYTES_SEEN_OFFSET..][..size_of::<i32>()].copy_from_slice(&i32::MAX.to_ne_bytes());
    status
}

/// Valgrind's runs have the same files, but do not know our commands.
pub(super) fn is_emumassif(run: &RunFiles) -> bool {
    let mut seen = [0; size_of::<i32>()];
    let status = open(&run.status, File::options().read(true));
    let read = status.and_then(|status| status.read_exact_at(&mut seen, BYTES_SEEN_OFFSET as u64));
    read.is_ok() && i32::from_ne_bytes(seen) == i32::MAX
}

/// The pid of the client that locked the status file last.
pub(super) fn latest_client(status: &File) -> u32 {
    let mut pid = [0; size_of::<u32>()];
    let _ = status.read_exact_at(&mut pid, CLIENT_OFFSET);
    u32::from_ne_bytes(pid)
}

pub(super) fn sign_as_client(status: &File) -> io::Result<()> {
    status.write_all_at(&std::process::id().to_ne_bytes(), CLIENT_OFFSET)
}
