//! The standard streams of a sweep's runs: the same input for each, and output that is held back.
//!
//! Programs buffer by the kind of a stream, so each run gets the kinds that the sweep has. Then a single run in its
//! place repeats it. A terminal or a socket cannot be copied, so there the runs need `--streams=pipes`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, IsTerminal, PipeWriter, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

const CHUNK_BYTES: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    File,
    Pipe,
    Socket,
    Terminal,
    /// Such as `/dev/null`, which the runs share.
    Device,
}

fn own_copy(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

fn kind_of(stream: &File) -> io::Result<Kind> {
    let file_type = stream.metadata()?.file_type();
    Ok(if file_type.is_file() {
        Kind::File
    } else if file_type.is_fifo() {
        Kind::Pipe
    } else if file_type.is_socket() {
        Kind::Socket
    } else if stream.is_terminal() {
        Kind::Terminal
    } else {
        Kind::Device
    })
}

/// The first run would drain a pipe such as bash's `<(command)`, and leave nothing for the others.
pub fn refuse_pipes_in(command: &[OsString], option: &str) -> Result<(), String> {
    let is_inherited_pipe = |path: &&Path| {
        let is_descriptor = path.starts_with("/dev/fd") || path.starts_with("/proc/self/fd");
        is_descriptor && fs::metadata(path).is_ok_and(|found| found.file_type().is_fifo())
    };
    match command.iter().map(Path::new).find(is_inherited_pipe) {
        Some(pipe) => Err(format!(
            "{option} cannot give each run what the pipe {} holds; use a file, or standard input",
            pipe.display()
        )),
        None => Ok(()),
    }
}

/// Standard input, read only as far as some run has wanted it, since it may never end.
struct Recording {
    source: Mutex<File>,
    copy: File,
}

impl Recording {
    fn read_at(&self, chunk: &mut [u8], offset: u64) -> io::Result<usize> {
        if offset >= self.copy.metadata()?.len() {
            let mut source = self.source.lock().expect("no feeder panics");
            // Another run's feeder may have read on while this one waited for the lock.
            if offset >= self.copy.metadata()?.len() {
                let length = source.read(chunk)?;
                self.copy.write_all_at(&chunk[..length], offset)?;
            }
        }
        self.copy.read_at(chunk, offset)
    }

    /// This ends with the input, or with an error once the run has gone.
    fn feed(&self, mut run: PipeWriter) -> io::Result<()> {
        let mut chunk = vec![0; CHUNK_BYTES];
        let mut offset = 0;
        while let length @ 1.. = self.read_at(&mut chunk, offset)? {
            run.write_all(&chunk[..length])?;
            offset += length as u64;
        }
        Ok(())
    }
}

enum Input {
    FileFrom(u64),
    Recorded(Arc<Recording>),
    /// Nobody could answer a prompt that is held back, so a terminal's input ends at once.
    Empty,
    Shared,
}

pub struct Streams {
    input: Input,
    /// Standard input's, output's and error's.
    kinds: [Kind; 3],
    /// Output and errors go to one place, so they are captured together to keep their order.
    outputs_are_one: bool,
}

impl Streams {
    pub fn new(directory: &Path) -> io::Result<Self> {
        let mut stdin = own_copy(io::stdin())?;
        let stdout = own_copy(io::stdout())?;
        let stderr = own_copy(io::stderr())?;
        let kinds = [kind_of(&stdin)?, kind_of(&stdout)?, kind_of(&stderr)?];
        let input = match kinds[0] {
            Kind::File => Input::FileFrom(stdin.stream_position()?),
            Kind::Pipe | Kind::Socket => {
                let copy = tempfile::tempfile_in(directory)?;
                Input::Recorded(Arc::new(Recording { source: Mutex::new(stdin), copy }))
            }
            Kind::Terminal => Input::Empty,
            Kind::Device => Input::Shared,
        };
        let identity = |stream: &File| stream.metadata().map(|found| (found.dev(), found.ino()));
        Ok(Self { input, kinds, outputs_are_one: identity(&stdout)? == identity(&stderr)? })
    }

    /// Whether a run gets a pipe for a stream of another kind.
    pub fn need_disguise(&self) -> bool {
        self.kinds.iter().any(|kind| matches!(kind, Kind::Socket | Kind::Terminal))
    }

    fn new_input(&self) -> io::Result<Stdio> {
        Ok(match &self.input {
            Input::FileFrom(offset) => {
                let mut file = File::open("/dev/stdin")?;
                file.seek(SeekFrom::Start(*offset))?;
                file.into()
            }
            Input::Recorded(recording) => {
                let (reader, writer) = io::pipe()?;
                let recording = recording.clone();
                thread::spawn(move || recording.feed(writer));
                reader.into()
            }
            Input::Empty => io::pipe()?.0.into(),
            Input::Shared => Stdio::inherit(),
        })
    }

    pub fn connect(&self, command: &mut Command, directory: &Path) -> io::Result<Capture> {
        let mut capture = Capture::default();
        let [_, stdout_kind, stderr_kind] = self.kinds;
        let stdout = capture.hold(own_copy(io::stdout())?, stdout_kind, directory.join("stdout"))?;
        let stderr = if self.outputs_are_one {
            stdout.try_clone()?
        } else {
            capture.hold(own_copy(io::stderr())?, stderr_kind, directory.join("stderr"))?
        };
        command.stdin(self.new_input()?).stdout(stdout).stderr(stderr);
        Ok(capture)
    }
}

/// One run's output.
#[derive(Default)]
pub struct Capture {
    /// Each file, and the stream that it is meant for.
    held: Vec<(PathBuf, File)>,
    copiers: Vec<JoinHandle<io::Result<u64>>>,
}

impl Capture {
    /// Returns what the run writes to in place of `stream`.
    fn hold(&mut self, stream: File, kind: Kind, path: PathBuf) -> io::Result<File> {
        if kind == Kind::Device {
            return Ok(stream);
        }
        let mut file = File::create(&path)?;
        self.held.push((path, stream));
        if kind == Kind::File {
            return Ok(file);
        }
        let (mut reader, writer) = io::pipe()?;
        self.copiers.push(thread::spawn(move || io::copy(&mut reader, &mut file)));
        own_copy(writer)
    }

    /// Call this once the run has ended.
    pub fn finish(&mut self) -> io::Result<()> {
        for copier in self.copiers.drain(..) {
            copier.join().expect("no copier panics")?;
        }
        Ok(())
    }

    pub fn replay(&self) -> io::Result<()> {
        for (path, stream) in &self.held {
            match io::copy(&mut File::open(path)?, &mut &*stream) {
                // A reader that has seen enough must not cost the profile.
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}
