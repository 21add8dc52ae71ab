//! The other end of the pipes, for `emumassif-report`'s `snapshot` and `relay`. An error is text for the user.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use emumassif_syscalls::fifo;

use super::commands::{FAILURE, JSON_SNAPSHOT, LIST_PROCESSES, RETAINERS_SNAPSHOT, SELECT_PROCESS};
use super::files::{self, Prefix, RunFiles};
use super::packets::{INTERRUPT, Message, PacketReader, framed, from_hex, to_hex};
use crate::files::output::write_file;

/// How long to wait for another client to finish. A debugger never does.
const WAIT_FOR_OTHER_CLIENT: Duration = Duration::from_secs(10);
/// How long one run may hold up the list of all.
const WAIT_IN_LISTING: Duration = Duration::from_secs(2);
/// How long a run may take to show that it listens. It may be in the middle of saving a large profile.
const WAIT_FOR_GREETING: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
const READ_BYTES: usize = 1 << 16;

/// A conversation with one run, about one of its processes.
pub struct Connection {
    pid: u32,
    requests: File,
    replies: File,
    /// Other clients stay away while this is open.
    _status: File,
}

/// Connects to the process with this label, such as `1234` or `1234-2`, or with this pid of the guest's, or else to the
/// user's only run.
pub fn connect(prefix: Option<&Path>, label: Option<&str>) -> Result<Connection, String> {
    let prefix = Prefix::new(prefix);
    let mut runs = prefix.sweep(usize::MAX);
    runs.retain(|run| !run.is_deserted() && files::is_emumassif(run));
    if runs.is_empty() {
        return Err(format!(
            "no run of yours listens at {}; unless it has ended, give it and this command the same TMPDIR or \
             --vgdb-prefix, and do not give it --vgdb=no",
            prefix.path().display()
        ));
    }
    let named = |label: &str| {
        let run_pid = label.split('-').next().and_then(|pid| pid.parse().ok());
        runs.iter().find(|run| Some(run.pid) == run_pid)
    };
    let run = match (label, runs.as_slice()) {
        (_, [only]) => only,
        (None, _) => {
            return Err(format!(
                "there are several runs, so name a process, or all of one run as in PID-all:\n{}",
                listing(&runs)
            ));
        }
        (Some(label), _) => named(label).map_or_else(|| run_with_guest_pid(&runs, label), Ok)?,
    };
    Connection::open(run, WAIT_FOR_OTHER_CLIENT)?.choose(label.unwrap_or_default(), WAIT_FOR_GREETING)
}

/// Each run numbers its processes alike, so a pid may be that of several.
fn run_with_guest_pid<'a>(runs: &'a [RunFiles], pid: &str) -> Result<&'a RunFiles, String> {
    let has_it = |run: &&RunFiles| {
        Connection::open(run, WAIT_IN_LISTING).and_then(|open| open.choose(pid, WAIT_IN_LISTING)).is_ok()
    };
    match Vec::from_iter(runs.iter().filter(has_it))[..] {
        [only] => Ok(only),
        [] => Err(format!("there is no process {pid}; these are running:\n{}", listing(runs))),
        _ => Err(format!(
            "several runs have a pid {pid}, so name the process by the first column:\n{}",
            listing(runs)
        )),
    }
}

fn listing(runs: &[RunFiles]) -> String {
    let mut lines = String::new();
    for run in runs {
        let processes = Connection::open(run, WAIT_IN_LISTING)
            .and_then(|mut connection| connection.ask(LIST_PROCESSES.as_bytes(), Some(WAIT_IN_LISTING)));
        lines += &processes.unwrap_or_else(|reason| format!("  {}  ({reason})\n", run.pid));
    }
    lines
}

impl Connection {
    fn open(run: &RunFiles, patience: Duration) -> Result<Self, String> {
        let cannot_reach = |error: io::Error| format!("cannot reach run {}: {error}", run.pid);
        let status =
            files::open(&run.status, File::options().read(true).write(true)).map_err(cannot_reach)?;
        let deadline = Instant::now() + patience;
        while !fifo::try_lock_as_client(&status) {
            if Instant::now() >= deadline {
                return Err(format!(
                    "run {} is busy with the client {}; if that serves gdb, detach, or use `monitor {JSON_SNAPSHOT} FILE`",
                    run.pid,
                    files::latest_client(&status)
                ));
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
        files::sign_as_client(&status).map_err(cannot_reach)?;
        let mut replies = files::open(&run.replies, File::options().read(true)).map_err(cannot_reach)?;
        // An earlier client may have left some unread.
        let _ = io::copy(&mut replies, &mut io::sink());
        let requests = files::open(&run.requests, File::options().write(true)).map_err(cannot_reach)?;
        write_patiently(&requests, &[INTERRUPT]).map_err(cannot_reach)?;
        Ok(Self { pid: run.pid, requests, replies, _status: status })
    }

    /// With an empty name, the run chooses.
    fn choose(mut self, process: &str, patience: Duration) -> Result<Self, String> {
        self.ask(format!("{SELECT_PROCESS} {process}").as_bytes(), Some(patience))?;
        Ok(self)
    }

    /// Sends a monitor command, and returns what it prints.
    fn ask(&mut self, command: &[u8], patience: Option<Duration>) -> Result<String, String> {
        let has_ended = || format!("run {} ended before it answered", self.pid);
        let request = framed(format!("qRcmd,{}", to_hex(command)).as_bytes());
        write_patiently(&self.requests, &request).map_err(|_| has_ended())?;
        let began = Instant::now();
        let mut reader = PacketReader::default();
        let mut printed = Vec::new();
        let mut buffer = vec![0; READ_BYTES];
        while patience.is_none_or(|patience| began.elapsed() < patience) {
            let Some(count) = self.read_replies(&mut buffer) else { return Err(has_ended()) };
            for message in buffer[..count].iter().filter_map(|&byte| reader.take(byte)) {
                match message {
                    Message::Packet(body) if body == b"OK" => return outcome(&printed),
                    Message::Packet(body) => {
                        printed.extend(body.strip_prefix(b"O").and_then(from_hex).unwrap_or_default())
                    }
                    Message::Garbled | Message::Interrupt => {}
                }
            }
        }
        Err(format!("run {} does not answer; if it is stopped, continue it", self.pid))
    }

    /// Waits briefly for replies. Returns how many bytes came, or `None` if the run has ended.
    fn read_replies(&self, buffer: &mut [u8]) -> Option<usize> {
        fifo::wait_for_input(&self.replies, RETRY_INTERVAL);
        match (&self.replies).read(buffer) {
            Ok(0) => None,
            Ok(count) => Some(count),
            Err(_) => Some(0),
        }
    }

    /// Has the run write a JSON profile of now, and returns what it says of that.
    pub fn snapshot(&mut self, output: &Path, with_retainers: bool) -> Result<String, String> {
        let cannot_write = |error: io::Error| format!("cannot write {}: {error}", output.display());
        let command = if with_retainers { RETAINERS_SNAPSHOT } else { JSON_SNAPSHOT };
        let mut write_to = |path: &Path| {
            let path = std::path::absolute(path).map_err(cannot_write)?;
            self.ask(&[command.as_bytes(), path.as_os_str().as_bytes()].join(&b' '), None)
        };
        // A name such as /dev/stdout means something else to the run, and a pipe could keep it waiting.
        let is_plain =
            output.symlink_metadata().map_or(true, |existing| existing.is_file() || existing.is_dir());
        if is_plain && !output.starts_with("/dev/fd") {
            return write_to(output);
        }
        let scratch = tempfile::NamedTempFile::new().map_err(cannot_write)?;
        let said = write_to(scratch.path())?;
        write_file(output, |out| io::copy(&mut File::open(scratch.path())?, out).map(drop))?;
        Ok(said)
    }

    /// Passes bytes between gdb, on the standard streams, and the run, until either has gone.
    pub fn relay(self) -> io::Result<()> {
        let requests = self.requests.try_clone()?;
        let from_gdb = std::thread::spawn(move || {
            let mut buffer = vec![0; READ_BYTES];
            while let Ok(count @ 1..) = io::stdin().read(&mut buffer)
                && write_patiently(&requests, &buffer[..count]).is_ok()
            {}
        });
        let mut buffer = vec![0; READ_BYTES];
        let mut to_gdb = io::stdout().lock();
        while let Some(count) = self.read_replies(&mut buffer) {
            if count == 0 && from_gdb.is_finished() {
                break;
            }
            to_gdb.write_all(&buffer[..count])?;
            to_gdb.flush()?;
        }
        Ok(())
    }
}

fn outcome(printed: &[u8]) -> Result<String, String> {
    let text = String::from_utf8_lossy(printed);
    match text.strip_prefix(FAILURE) {
        Some(reason) => Err(reason.to_owned()),
        None => Ok(text.into_owned()),
    }
}

fn write_patiently(mut pipe: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match pipe.write(bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                fifo::wait_for_room(pipe, RETRY_INTERVAL);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
