//! What `clone` lets processes share although they are not threads of one: `CLONE_FS` and `CLONE_SIGHAND`.
//!
//! That is rare, so each process keeps a copy of its own, and a change is copied to the others at once.

use super::Process;
use crate::Kernel;
use crate::abi::{Pid, SigAction, Signal};

/// Processes with the same value in a field share that thing. The value is the first child that joined.
#[derive(Clone, Copy, Default)]
pub struct Sharing {
    /// The working directory and the umask.
    pub(super) fs: Option<Pid>,
    pub(super) handlers: Option<Pid>,
}

impl Kernel {
    /// Call after a change to the current process's working directory or umask.
    pub(crate) fn share_fs_changes(&mut self) {
        let Process { sharing: Sharing { fs: Some(fs), .. }, ref inherited, .. } = *self.process() else {
            return;
        };
        let directory = inherited.directory.clone();
        let umask = inherited.umask;
        for process in self.processes.values_mut().filter(|process| process.sharing.fs == Some(fs)) {
            process.inherited.directory = directory.clone();
            process.inherited.umask = umask;
        }
    }

    /// Changes what the current process does with a signal.
    pub(crate) fn set_action(&mut self, signal: Signal, action: SigAction) {
        let own = self.process_mut();
        own.signals.actions[signal.index()] = action;
        let Some(handlers) = own.sharing.handlers else { return };
        for process in
            self.processes.values_mut().filter(|process| process.sharing.handlers == Some(handlers))
        {
            process.signals.actions[signal.index()] = action;
        }
    }
}
