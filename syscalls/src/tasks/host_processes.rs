//! Processes on the host, which a guest knows of by a pid file or the like. It cannot act on them, but it must not
//! take a live one for gone.

use super::{INIT_PID, OUTSIDE_PID};
use crate::abi::{Errno, Pid};
use crate::{Kernel, host};

impl Kernel {
    /// Answers as `kill(id, 0)` does on the host. Whatever finds a process marks the run.
    pub(crate) fn test_host_process(&mut self, id: Pid) -> Result<(), Errno> {
        // The guest's machine has an init of its own.
        if !(INIT_PID.0 + 1..OUTSIDE_PID.0).contains(&id.0.wrapping_abs()) {
            return Err(Errno::ESRCH);
        }
        let answer = host::test_process(id.0);
        if answer != Err(Errno::ESRCH) {
            self.note_talk(format_args!("it found that process {id} outside is alive"));
        }
        answer
    }

    pub(crate) fn is_host_process(&mut self, pid: Pid) -> bool {
        pid.0 > 0 && self.test_host_process(pid) != Err(Errno::ESRCH)
    }

    /// The error for a call on a thread or a process that the run does not have.
    pub(crate) fn no_such_process(&mut self, pid: Pid) -> Errno {
        if self.is_host_process(pid) {
            self.unsupported("acting on a process outside the profiled run", Errno::EPERM)
        } else {
            Errno::ESRCH
        }
    }
}
