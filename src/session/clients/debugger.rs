//! Halting and resuming the guest for a debugger, which follows one process.
//!
//! Threads take their turns exactly as they would without it. So a step may have to wait for other threads, and a
//! thread that gdb believes to be stopped may run, though it then passes over breakpoints.

use emumassif_syscalls::{Addr, ExitStatus, Pid, SigInfo, Signal, SpaceId, Stop, Turn};

use super::Attendant;
use super::signals::{SentSignal, SignalChoices, number_for_gdb};
use super::snapshots::SuspendedTurn;
use crate::cpu::{Trap, Traps, WatchHit, WatchedAccess};
use crate::live::packets::to_hex;
use crate::session::running::run_cpu;

/// A longer turn is suspended this often, so that clients get their answers under any `--time-slice`.
const LONGEST_STRETCH: u64 = 5_000_000;

pub struct Debugger {
    pub process: Pid,
    space: SpaceId,
    pub features: Features,
    state: State,
    /// The thread whose registers it reads and writes.
    pub selected: Pid,
    /// How the process is ending, once it is.
    ending: Option<ExitStatus>,
    /// Where glibc describes the field of a `link_map` that numbers its thread-local storage.
    pub module_id_descriptor: Option<Addr>,
    pub signals: SignalChoices,
}

/// The extensions of the protocol that the debugger has offered.
#[derive(Clone, Copy, Default)]
pub struct Features {
    pub names_processes: bool,
    pub follows_exec: bool,
    pub knows_breakpoint_stops: bool,
}

enum State {
    /// This has the stop reply that says why.
    Halted(String),
    Resumed(Resumption),
}

/// What the debugger has asked the threads to do.
#[derive(Default)]
pub struct Resumption {
    /// It wants to hear when this one has run an instruction.
    pub stepping: Option<Pid>,
    /// The threads that it believes to run. With `None`, all do.
    pub only: Option<Vec<Pid>>,
    /// The step's instruction was the last of a turn.
    pub has_stepped: bool,
    /// The step is our own, over an instruction that meets a watchpoint. The CPU too reports one afterwards.
    pub watchpoint: Option<WatchHit>,
}

impl Debugger {
    pub fn is_in_control(&self) -> bool {
        matches!(self.state, State::Halted(_))
    }

    pub fn stop_reply(&self) -> Option<&str> {
        if let State::Halted(reply) = &self.state { Some(reply) } else { None }
    }

    pub fn fatal_signal(&self) -> Option<SigInfo> {
        if let Some(ExitStatus::Killed(info)) = self.ending { Some(info) } else { None }
    }

    fn resumption(&mut self) -> Option<&mut Resumption> {
        if let State::Resumed(resumption) = &mut self.state { Some(resumption) } else { None }
    }

    /// A thread's id as the protocol writes it.
    pub fn id_of(&self, thread: Pid) -> String {
        if self.features.names_processes {
            format!("p{:x}.{:x}", self.process.0, thread.0)
        } else {
            format!("{:x}", thread.0)
        }
    }

    fn halt(&mut self, thread: Pid, signal: Signal, details: &str) -> String {
        let reply = format!("T{:02x}{details}thread:{};", number_for_gdb(signal), self.id_of(thread));
        self.selected = thread;
        self.state = State::Halted(reply.clone());
        reply
    }
}

impl Resumption {
    pub fn includes(&self, thread: Pid) -> bool {
        self.only.as_ref().is_none_or(|threads| threads.contains(&thread))
    }

    /// What the stop reply says once the step is done.
    fn step_details(&self) -> String {
        let Some(hit) = self.watchpoint else { return String::new() };
        let kind = match hit.access {
            WatchedAccess::Write => "watch",
            WatchedAccess::Read => "rwatch",
            WatchedAccess::Any => "awatch",
        };
        format!("{kind}:{:x};", hit.address.0)
    }
}

impl Attendant<'_> {
    /// Halts the guest, unless the client's process is gone.
    pub(super) fn attach_debugger(&mut self, features: Features) {
        let Ok((process, space)) = self.chosen_process() else { return };
        let planned = self.clients.stops.reached.take_if(|stop| stop.process == process);
        let Some(thread) = planned.map(|stop| stop.thread).or_else(|| self.likeliest_thread(process, None))
        else {
            return;
        };
        let mut debugger = Debugger {
            process,
            space,
            features,
            state: State::Resumed(Resumption::default()),
            selected: thread,
            ending: None,
            module_id_descriptor: None,
            signals: SignalChoices::default(),
        };
        self.kernel.hold_signals_of(Some(process));
        debugger.halt(thread, Signal::TRAP, "");
        self.clients.debugger = Some(debugger);
    }

    pub(super) fn detach_debugger(&mut self) {
        if let Some(debugger) = self.clients.debugger.take()
            && self.kernel.held_signal().is_some_and(|held| !debugger.signals.lets_through(held.signal()))
            && self.may_change_guest()
        {
            self.kernel.drop_held_signal();
        }
        self.kernel.hold_signals_of(None);
        self.cpu.remove_all_stops();
    }

    /// The thread that the user most likely wants to see: one that is at work, or else the oldest.
    fn likeliest_thread(&self, process: Pid, among: Option<&[Pid]>) -> Option<Pid> {
        let mut threads = self.kernel.threads_of(process);
        threads.retain(|thread| among.is_none_or(|among| among.contains(thread)));
        threads.into_iter().min_by_key(|&thread| self.kernel.call_of_thread(thread).is_some())
    }

    /// Tells a debugger that waits for a stop of this one. The caller must then [`Self::serve`] it.
    pub(super) fn halt(&mut self, thread: Pid, signal: Signal, details: &str) {
        if let Some(debugger) = &mut self.clients.debugger
            && !debugger.is_in_control()
        {
            let reply = debugger.halt(thread, signal, details);
            let process = debugger.process;
            // It may have loaded libraries since the last halt.
            self.unpack_files_of(process);
            self.clients.reply(reply);
        }
    }

    pub(super) fn halt_at_planned_stop(&mut self, thread: Pid) {
        self.halt(thread, Signal::TRAP, "");
    }

    fn halt_anywhere(&mut self, signal: Signal) {
        let Some(debugger) = &mut self.clients.debugger else { return };
        let process = debugger.process;
        let resumed = debugger.resumption().and_then(|resumption| resumption.only.clone());
        if let Some(thread) = self.likeliest_thread(process, resumed.as_deref()) {
            self.halt(thread, signal, "");
        }
    }

    pub(super) fn interrupt_for_debugger(&mut self) {
        self.halt_anywhere(Signal::INT);
    }

    pub(super) fn resume_for_debugger(&mut self, resumption: Resumption, signal: Option<SentSignal>) {
        if let Some(debugger) = &mut self.clients.debugger {
            debugger.state = State::Resumed(resumption);
            self.clients.sent_signal = signal;
        }
    }

    /// Reports what a syscall or the end of a turn has brought: the process's end, an `execve` or a finished step.
    pub(super) fn tell_debugger_of_changes(&mut self) {
        let Some(debugger) = &mut self.clients.debugger else { return };
        let process = debugger.process;
        let Some(space) = self.kernel.space_of(process) else {
            let reply = match debugger.ending {
                Some(ExitStatus::Killed(info)) => format!("X{:02x}", number_for_gdb(info.signal())),
                Some(ExitStatus::Exited(status)) => format!("W{status:02x}"),
                None => "W00".to_owned(),
            };
            self.clients.reply(reply);
            return self.detach_debugger();
        };
        let threads = self.kernel.threads_of(process);
        let has_executed = std::mem::replace(&mut debugger.space, space) != space;
        let follows_exec = debugger.features.follows_exec;
        if has_executed {
            debugger.module_id_descriptor = None;
        }
        let Some(resumption) = debugger.resumption() else { return };
        if has_executed {
            self.cpu.remove_all_stops();
            let path = self.executable_of(process).unwrap_or_default();
            let details = format!("exec:{};", to_hex(path.as_os_str().as_encoded_bytes()));
            self.halt(threads[0], Signal::TRAP, if follows_exec { &details } else { "" });
        } else if !self.kernel.is_alive(process) {
            return;
        } else if !threads.iter().any(|&thread| resumption.includes(thread)) {
            // Every thread that it resumed has exited.
            debugger.halt(threads[0], Signal::TRAP, "");
            self.clients.reply("N");
        } else if let Some(thread) = resumption.stepping
            && resumption.has_stepped
            && threads.contains(&thread)
        {
            let details = resumption.step_details();
            self.halt(thread, Signal::TRAP, &details);
        } else {
            return;
        }
        self.serve(None);
    }

    /// Lets a debugger look at a process that a signal or a deadlock is about to end.
    #[inline]
    pub(in crate::session) fn show_to_debugger(&mut self, turn: &Turn) {
        match *turn {
            Turn::Finished(_) => self.warn_of_missed_stop(),
            _ if self.clients.debugger.is_none() => {}
            Turn::Ending(status) => self.show_ending(status),
            Turn::Deadlock { .. } => {
                self.clients.reply(format!("O{}", to_hex(b"Every thread is blocked.\n")));
                self.halt_anywhere(Signal::TRAP);
                self.serve(None);
            }
            Turn::Run { .. } | Turn::Pause | Turn::Signal(_) | Turn::Departed => {}
        }
    }

    fn show_ending(&mut self, status: ExitStatus) {
        let (thread, process) = self.kernel.current_ids();
        if let Some(debugger) = &mut self.clients.debugger
            && debugger.process == process
            && debugger.ending.replace(status).is_none()
            && let ExitStatus::Killed(info) = status
            && info.signal() != Signal::KILL
        {
            self.halt(thread, info.signal(), "");
            self.serve(None);
        }
    }

    /// Runs the current thread's turn, with whatever stops the user wants in it.
    #[inline]
    pub(in crate::session) fn run_attended(&mut self, budget: u64) -> (u64, Stop) {
        if self.clients.debugger.is_none() && self.clients.stops.is_empty() && budget <= LONGEST_STRETCH {
            return run_cpu(self.kernel, self.cpu, self.processes, budget);
        }
        self.run_with_traps(budget)
    }

    #[cold]
    fn run_with_traps(&mut self, budget: u64) -> (u64, Stop) {
        let (thread, process) = self.kernel.current_ids();
        let mut position = 0;
        loop {
            let planned_stop = self.instructions_until_stop();
            let resumption = self.resumption_of(process);
            let is_stepping = resumption.as_ref().is_some_and(|resumed| resumed.stepping == Some(thread));
            let is_debugged =
                resumption.is_some_and(|resumed| resumed.includes(thread) && resumed.watchpoint.is_none());
            let stretch = if is_stepping { 1 } else { LONGEST_STRETCH };
            let limit = planned_stop.unwrap_or(u64::MAX).min(position + stretch);
            self.cpu.set_traps(Traps { limit, is_debugged });
            let (executed, stop) = run_cpu(self.kernel, self.cpu, self.processes, budget);
            let has_stepped = is_stepping && executed > position;
            position = executed;
            let Some(trap) = self.cpu.trap() else {
                if has_stepped && let Some(resumption) = self.resumption_of(process) {
                    resumption.has_stepped = true;
                }
                return (executed, stop);
            };
            let is_planned = planned_stop.is_some_and(|planned| planned <= position);
            if !self.pause_turn(position, trap, has_stepped, is_planned) {
                self.cpu.abandon_turn();
                return (position, Stop::OutOfBudget);
            }
        }
    }

    pub(super) fn resumption_of(&mut self, process: Pid) -> Option<&mut Resumption> {
        self.clients.debugger.as_mut().filter(|debugger| debugger.process == process)?.resumption()
    }

    /// Serves clients `position` instructions into a turn. Says whether that turn can go on afterwards.
    fn pause_turn(&mut self, position: u64, trap: Trap, has_stepped: bool, is_planned: bool) -> bool {
        let (thread, process) = self.kernel.current_ids();
        let rip = self.kernel.running().0.regs.rip;
        let turn = SuspendedTurn { space: self.kernel.current_space(), instructions: position };
        if let Trap::Watchpoint(hit) = trap
            && let Some(resumption) = self.resumption_of(process)
        {
            resumption.stepping = Some(thread);
            resumption.watchpoint = Some(hit);
            return true;
        }
        if trap == Trap::Breakpoint {
            let features =
                self.clients.debugger.as_ref().map(|debugger| debugger.features).unwrap_or_default();
            self.halt(thread, Signal::TRAP, if features.knows_breakpoint_stops { "swbreak:;" } else { "" });
        } else if has_stepped && let Some(resumption) = self.resumption_of(process) {
            let details = resumption.step_details();
            self.halt(thread, Signal::TRAP, &details);
        }
        if is_planned {
            self.on_planned_stop(position);
        }
        self.serve(Some(turn));
        if self.clients.sent_signal.is_some_and(|sent| sent.signal != Signal::KILL)
            && !self.may_change_guest()
        {
            self.clients.sent_signal = None;
        }
        self.kernel.running().0.regs.rip == rip && self.clients.sent_signal.is_none()
    }
}
