//! Where the session writes its log. A reader that is stuck must not keep the user from ending the run.

use std::io::{self, Write};
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::{PIPE_BUF, signals};

/// How long a line waits for room once a signal has asked the run to end.
const PATIENCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
const NO_WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };

/// An unbuffered stream whose writes wait for room, but fail instead after a signal to end the run.
pub struct LogStream<F> {
    file: F,
    /// Set once a write has given up, so that each further line does not wait as long.
    has_given_up: bool,
}

impl<F: AsFd> LogStream<F> {
    pub fn new(file: F) -> Self {
        Self { file, has_given_up: false }
    }
}

impl<F: AsFd> Write for LogStream<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let timeout = if self.has_given_up { NO_WAIT } else { PATIENCE };
        while rustix::event::poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], Some(&timeout))? == 0 {
            if signals::was_asked_to_end() {
                self.has_given_up = true;
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
        Ok(rustix::io::write(&self.file, &bytes[..bytes.len().min(PIPE_BUF)])?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
