//! Passes the signals that the profiler gets on to the guest. The scheduler calls this between turns.

use crate::abi::{Pid, SigInfo, Signal};
use crate::tasks::{FIRST_PID, OUTSIDE_PID, Process};
use crate::{Kernel, host};

impl Kernel {
    pub(crate) fn forward_host_signals(&mut self) {
        let arrived = host::take_signals();
        for signal in arrived.all.signals() {
            if arrived.from_terminal.contains(signal) {
                let foreground = self.group_members(self.files.foreground_group);
                self.forward(SigInfo::new(signal, SigInfo::KERNEL), foreground);
            } else {
                let first_is_alive = self.processes.get(&FIRST_PID).is_some_and(Process::is_alive);
                // SIGCONT goes to every process, since the profiler stops only when all of them have.
                let targets = if first_is_alive && signal != Signal::CONT { vec![FIRST_PID] } else { vec![] };
                self.forward(SigInfo::from_process(signal, SigInfo::USER, OUTSIDE_PID, 0), targets);
            }
        }
    }

    /// Sends a signal to `targets`, or to every process if there are none.
    fn forward(&mut self, info: SigInfo, mut targets: Vec<Pid>) {
        // The user must be able to end children that outlive the first process.
        if targets.is_empty() {
            targets = self.processes.keys().copied().collect();
        }
        if targets.iter().any(|pid| !self.processes[pid].signals.ignores(info.signal())) {
            self.note_outside("a signal arrived from outside");
        }
        for pid in targets {
            self.send_to_process(pid, info);
        }
    }
}
