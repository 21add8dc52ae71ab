//! Passes the signals that the profiler gets on to the guest. The scheduler calls this between turns.
//!
//! The profiler is one host process, so it cannot tell a signal for its pid from one for its process group,
//! such as `timeout` sends. It gives both to the first process, and to the rest of the group if that ends.

use crate::abi::{Pid, SigInfo, SigSet, Signal};
use crate::tasks::{ExitStatus, FIRST_PID, OUTSIDE_PID};
use crate::{Kernel, host};

/// A program that handles one of these and then exits has been ended by it. Others often mean "reload".
const REQUESTS_TO_END: SigSet = SigSet::of(&[Signal::INT, Signal::TERM]);

fn from_outside(signal: Signal) -> SigInfo {
    SigInfo::from_process(signal, SigInfo::USER, OUTSIDE_PID, 0)
}

impl Kernel {
    pub(crate) fn forward_host_signals(&mut self) {
        let arrived = host::take_signals();
        for signal in arrived.all.signals() {
            let first = self.processes.get(&FIRST_PID).filter(|first| first.is_alive());
            if arrived.from_terminal.contains(signal) {
                let foreground = self.group_members(self.files.foreground_group);
                self.forward(SigInfo::new(signal, SigInfo::KERNEL), foreground);
            } else if let Some(first) = first
                // SIGCONT goes to every process, since the profiler stops only when all of them have.
                && signal != Signal::CONT
            {
                if !first.signals.ignores(signal) {
                    self.sent_to_first_alone = self.sent_to_first_alone | signal.into();
                }
                self.forward(from_outside(signal), vec![FIRST_PID]);
            } else {
                self.forward(from_outside(signal), Vec::new());
            }
        }
    }

    /// Sends a signal to `targets`, or to every process if there are none.
    fn forward(&mut self, info: SigInfo, mut targets: Vec<Pid>) {
        // The user must be able to end children that outlive the first process.
        if targets.is_empty() {
            targets = self.processes.keys().copied().collect();
        }
        let signal = info.signal();
        for pid in targets {
            if self.would_notice(pid, signal) {
                self.note_outside(format_args!("{signal:?} arrived from outside"));
            }
            self.send_to_process(pid, info);
        }
    }

    /// SIGCONT ends a stop even when it is ignored.
    fn would_notice(&self, pid: Pid, signal: Signal) -> bool {
        let Some(process) = self.processes.get(&pid) else { return false };
        !process.signals.ignores(signal) || (signal == Signal::CONT && process.is_stopped())
    }

    /// Call when the first process has ended. If a signal from outside did that, its group gets the signal too.
    pub(crate) fn pass_on_ending_signal(&mut self, status: ExitStatus) {
        let received = self.sent_to_first_alone;
        let signal = match status {
            ExitStatus::Killed(info) if received.contains(info.signal()) => Some(info.signal()),
            // A shell's background jobs ignore SIGINT, so of the two SIGTERM is better.
            _ => (received & REQUESTS_TO_END).signals().last(),
        };
        if let Some(signal) = signal {
            self.send_to_group(self.processes[&FIRST_PID].inherited.group, from_outside(signal));
        }
    }
}
