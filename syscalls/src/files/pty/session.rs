//! A pseudoterminal as a session's controlling terminal: who has it, who may use it, and the signals that it sends.
//!
//! The rules are those of credentials(7) and ioctl_tty(2). The ends and the requests call these.

use std::rc::Rc;

use super::Pty;
use crate::Kernel;
use crate::abi::{Errno, Pid, SigAction, SigInfo, Signal};

#[derive(Clone, Copy)]
pub(super) struct Control {
    /// This is also the id of the session's leader.
    pub session: Pid,
    pub foreground: Pid,
    /// The master has been closed, and the leader told. The foreground is told when the leader ends.
    pub has_hung_up: bool,
}

/// Why a process in the background may not use its terminal now.
pub(super) enum Intrusion {
    /// Its group has been sent the signal that stops it.
    Signalled,
    /// That signal would not stop it, or nobody would be left to continue it.
    Refused,
}

impl Pty {
    /// Its session and foreground, unless it has none or has hung up.
    pub(super) fn live_control(&self) -> Option<Control> {
        self.control.get().filter(|control| !control.has_hung_up)
    }

    pub(super) fn controls(&self, session: Pid) -> bool {
        self.live_control().is_some_and(|control| control.session == session)
    }
}

impl Kernel {
    /// The current process's controlling terminal, if that is a pseudoterminal of ours.
    pub(super) fn controlling_pty(&self) -> Option<Rc<Pty>> {
        let session = self.process().inherited.session;
        self.files.ptys.controlling.iter().find(|pty| pty.controls(session)).cloned()
    }

    /// The device number and the foreground group of a session's pseudoterminal, for /proc.
    pub(crate) fn terminal_of_session(&self, session: Pid) -> Option<(u64, Pid)> {
        let pty = self.files.ptys.controlling.iter().find(|pty| pty.controls(session))?;
        Some((pty.device(), pty.live_control()?.foreground))
    }

    /// Makes it the current process's controlling terminal. Only a session's leader that has none can take a free one.
    pub(super) fn take_control(&mut self, pty: &Rc<Pty>) -> Result<(), Errno> {
        let process = self.process();
        let session = process.inherited.session;
        if process.pid == session && pty.controls(session) {
            return Ok(());
        }
        if process.pid != session || self.controlling_pty().is_some() || pty.control.get().is_some() {
            return Err(Errno::EPERM);
        }
        pty.control.set(Some(Control { session, foreground: process.inherited.group, has_hung_up: false }));
        self.files.ptys.controlling.push(pty.clone());
        Ok(())
    }

    pub(super) fn signal_foreground(&mut self, pty: &Pty, signal: Signal) {
        if let Some(control) = pty.control.get() {
            self.send_to_group(control.foreground, SigInfo::new(signal, SigInfo::KERNEL));
        }
    }

    /// Lets the current process use the terminal, unless it does so from the background.
    ///
    /// `signal` is SIGTTIN for a read, and SIGTTOU for a write or a change.
    pub(super) fn check_foreground(&mut self, pty: &Pty, signal: Signal) -> Result<(), Intrusion> {
        let process = self.process();
        let group = process.inherited.group;
        let Some(control) = pty.live_control() else { return Ok(()) };
        if control.session != process.inherited.session || control.foreground == group {
            return Ok(());
        }
        if process.signals.actions[signal.index()].handler == SigAction::IGNORE
            || self.task().signals.mask.contains(signal)
        {
            return if signal == Signal::TTIN { Err(Intrusion::Refused) } else { Ok(()) };
        }
        if self.is_orphaned(group) {
            return Err(Intrusion::Refused);
        }
        self.send_to_group(group, SigInfo::new(signal, SigInfo::KERNEL));
        Err(Intrusion::Signalled)
    }

    /// Acts on each master that has been closed and each leader that has ended.
    pub(in crate::files) fn hang_up_ptys(&mut self) {
        for pty in self.files.ptys.controlling.clone() {
            let Some(control) = pty.control.get() else { continue };
            if !self.processes.get(&control.session).is_some_and(|leader| leader.is_alive()) {
                self.signal_foreground(&pty, Signal::HUP);
                if control.has_hung_up {
                    self.signal_foreground(&pty, Signal::CONT);
                }
                pty.control.set(None);
            } else if !pty.has_master.get() && !control.has_hung_up {
                pty.control.set(Some(Control { has_hung_up: true, ..control }));
                for signal in [Signal::HUP, Signal::CONT] {
                    self.send_to_process(control.session, SigInfo::new(signal, SigInfo::KERNEL));
                }
            }
        }
        self.files.ptys.controlling.retain(|pty| pty.control.get().is_some());
    }
}
