//! Holds a signal back before its handler is entered, so that a debugger can look at it and decide.

use crate::Kernel;
use crate::abi::{Pid, SigInfo};

#[derive(Default)]
pub(crate) struct SignalHold {
    process: Option<Pid>,
    /// It has been taken from those that are pending for the current thread.
    held: Option<SigInfo>,
}

impl SignalHold {
    /// Says whether the signal is now held.
    pub(super) fn offer(&mut self, process: Pid, info: SigInfo) -> bool {
        self.held = Some(info).filter(|_| self.process == Some(process));
        self.held.is_some()
    }
}

impl Kernel {
    /// From now on, a [`crate::Turn::Signal`] comes before each of this process's handlers.
    pub fn hold_signals_of(&mut self, process: Option<Pid>) {
        self.signal_hold.process = process;
    }

    pub fn held_signal(&self) -> Option<SigInfo> {
        self.signal_hold.held
    }

    /// Enters the handler of the signal that is held.
    pub fn pass_held_signal(&mut self) {
        if let Some(info) = self.signal_hold.held.take() {
            self.enter_handler(info, self.process().signals.actions[info.signal().index()]);
        }
    }

    pub fn drop_held_signal(&mut self) {
        if let Some(info) = self.signal_hold.held.take() {
            self.note_debuggers_change(format_args!("a debugger kept {:?} from it", info.signal()));
        }
    }
}
