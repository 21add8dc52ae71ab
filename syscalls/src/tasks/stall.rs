//! Writes to a pipe or a terminal that the profiler inherited, whose reader may be slow or stuck.
//!
//! The reader's pace must not change the run, so a write that finds no room stops every task and the clock.
//! It gives way only for the session's saves, its clients and signals from outside. The call is then *stalled*:
//! it stays open, and the scheduler makes it again before anything else runs. A read that waits for its writer
//! stalls in the same way when a client knocks.
//!
//! A run that is marked as not reproducible has nothing to lose, so there only the writing thread waits.

use std::rc::Rc;
use std::time::Duration;

use crate::Kernel;
use crate::abi::{Errno, Events};
use crate::host::{self, HostFd, HostWait};

/// In a marked run, a reader that makes room this quickly does not cost a change of task.
const BRIEF_WAIT: Duration = Duration::from_millis(10);

impl Kernel {
    /// Writes `bytes`, and returns EAGAIN or a short count only if the run is marked or the call is stalled.
    ///
    /// The result of a stalled call is dropped, and its next attempt must offer the same bytes.
    pub(crate) fn write_to_inherited(&mut self, fd: &Rc<HostFd>, bytes: &[u8]) -> Result<usize, Errno> {
        let mut written = std::mem::take(&mut self.call().written_before_stall);
        while written < bytes.len() {
            match self.write_piece(fd, &bytes[written..]) {
                Ok(count) => written += count,
                Err(Errno::EAGAIN) if self.outside_influence().is_none() => {
                    self.call().written_before_stall = written;
                    return Err(self.stall());
                }
                Err(_) if written > 0 => break,
                Err(errno) => return Err(errno),
            }
        }
        Ok(written)
    }

    /// Waits for room, and writes as much as that room is sure to take.
    ///
    /// Our parent shares the host's description, so we cannot make it non-blocking instead.
    fn write_piece(&self, fd: &Rc<HostFd>, bytes: &[u8]) -> Result<usize, Errno> {
        let longest_wait = match self.outside_influence() {
            Some(_) => Some(BRIEF_WAIT),
            None => self.until_pause(),
        };
        if !host::wait(&mut [HostWait::new(fd, Events::OUT)], longest_wait) {
            return Err(Errno::EAGAIN);
        }
        match fd.write(&bytes[..bytes.len().min(host::PIPE_BUF)]) {
            Err(Errno::EINTR) => Err(Errno::EAGAIN),
            result => result,
        }
    }

    /// Stalls the current call. Its result is dropped, so the error that this returns only serves to leave it.
    pub(crate) fn stall(&mut self) -> Errno {
        self.scheduler.stalled = Some(self.current);
        Errno::EAGAIN
    }

    /// Whether the last attempt at a call has stalled.
    pub(crate) fn is_stalled(&self) -> bool {
        self.scheduler.stalled.is_some()
    }

    /// Makes the stalled call again, unless a signal has ended its process meanwhile.
    pub(super) fn resume_stalled_call(&mut self) {
        if let Some(tid) = self.scheduler.stalled.take()
            && self.tasks.get(&tid).is_some_and(|task| task.call.is_some())
        {
            self.enter(tid);
            self.attempt_call();
        }
    }
}
