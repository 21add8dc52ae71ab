//! Where the session writes its log and its profiles. A reader that is stuck or missing must not keep the user from ending the run.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::PIPE_BUF;
use super::interruption::gives_up_waiting;

/// How long to wait for a reader once a signal has asked the run to end.
const PATIENCE: Duration = Duration::from_secs(1);
/// Nothing tells a writer that a named pipe has got a reader.
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

fn given_up() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "a signal ended the wait for its reader")
}

/// Opens a file for an [`OutputStream`]. A named pipe is waited for as its writes are.
pub fn open_for_output(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let is_pipe = path.metadata().is_ok_and(|file| file.file_type().is_fifo());
    if !is_pipe {
        return options.open(path);
    }
    let began = Instant::now();
    loop {
        match options.custom_flags(libc::O_NONBLOCK).open(path) {
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => std::thread::sleep(RETRY_INTERVAL),
            result => return result,
        }
        if began.elapsed() > PATIENCE && gives_up_waiting() {
            return Err(given_up());
        }
    }
}

/// An unbuffered stream whose writes wait for room, but fail instead after a signal to end the run.
pub struct OutputStream<F> {
    file: F,
    /// Set once a write has given up, so that each further line does not wait as long.
    has_given_up: bool,
}

impl<F: AsFd> OutputStream<F> {
    pub fn new(file: F) -> Self {
        Self { file, has_given_up: false }
    }
}

impl<F: AsFd> Write for OutputStream<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let timeout = if self.has_given_up { Duration::ZERO } else { PATIENCE };
        let timeout = Timespec::try_from(timeout).ok();
        while rustix::event::poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], timeout.as_ref())? == 0 {
            if gives_up_waiting() {
                self.has_given_up = true;
                return Err(given_up());
            }
        }
        match rustix::io::write(&self.file, &bytes[..bytes.len().min(PIPE_BUF)]) {
            // Another writer has taken the room, and the caller tries again.
            Err(rustix::io::Errno::AGAIN) => Err(io::ErrorKind::Interrupted.into()),
            result => Ok(result?),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
