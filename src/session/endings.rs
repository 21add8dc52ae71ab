//! The end of a process, a deadlock, and the end of the run.

use emumassif_syscalls::{Addr, ExitStatus, SigInfo, Signal};

use super::{Outcome, Session, output};
use crate::options::Verbosity;
use crate::profile::Header;
use crate::report::{summary, with_commas};
use crate::stacks::Cursor;

impl Session {
    pub(super) fn on_ending(&mut self, status: ExitStatus) {
        let (pid, id) = (self.kernel.current_ids().1, self.kernel.current_space());
        // A child that shares its parent's memory must leave that, and its profile, alone.
        if let Some(space) =
            self.spaces.get_mut(&id).filter(|space| space.owner == pid && space.profiler.is_some())
        {
            let is_silent = space.is_forked && self.options.child_silent_after_fork;
            if let ExitStatus::Exited(_) = status
                && let Some(function) = space.next_cleanup()
            {
                return self.kernel.call_before_exit(function);
            }
            self.log.speak_for(&space.label);
            if let (ExitStatus::Killed(info), false) = (status, is_silent || self.has_failed) {
                self.report_signal(info);
            }
            self.write_profile(is_silent);
            self.log.speak_for_run();
        }
        self.labels.remove(&pid);
        self.kernel.finish_exit();
    }

    fn report_signal(&mut self, info: SigInfo) {
        let (signal, is_fault) = (info.signal(), info.is_fault());
        // A shell says nothing of a broken pipe either.
        if !is_fault && (self.options.verbosity == Verbosity::Quiet || signal == Signal::PIPE) {
            return;
        }
        let address = Addr(info.fields[0]);
        let cause = match (signal, info.code) {
            (Signal::SEGV, 1) => format!(": nothing is mapped at {address}"),
            (Signal::SEGV, 2) => format!(": the page at {address} forbids this access"),
            (Signal::BUS, 2) => format!(": {address} lies past the end of a mapped file"),
            _ => String::new(),
        };
        self.log.always(&format!(
            "Process terminating with default action of signal {} ({signal:?}){cause}",
            signal.number()
        ));
        self.print_backtrace();
    }

    fn print_backtrace(&mut self) {
        let modules = &self.spaces[&self.kernel.current_space()].modules;
        let (context, memory) = self.kernel.running();
        let stack = self.frames.backtrace(modules, memory, Cursor::new(&context.regs));
        self.log.backtrace(&stack, &self.frames);
    }

    fn write_profile(&mut self, is_silent: bool) {
        let space = &self.spaces[&self.kernel.current_space()];
        let Some(profiler) = &space.profiler else { return };
        let path = self.options.out_file.expand(&space.label, &mut self.log.names_counted());
        let header = Header { options: &self.options.described, command: &space.command() };
        let written = output::write(&path, |out| profiler.profile.write_massif(out, &header, &self.frames));

        if self.options.profile.heap && !profiler.heap.entry_points.found_any {
            let cause = if space.program.is_static {
                "is statically linked"
            } else {
                "loaded no library that defines malloc"
            };
            self.log.always(&format!(
                "Warning: the program {cause}, so its allocations were not seen and its profile is empty"
            ));
        }
        if !is_silent && self.options.verbosity > Verbosity::Quiet {
            let lines = if self.options.profile.heap {
                summary::peak(&profiler.profile, &self.frames)
            } else {
                vec!["The heap was not profiled, because of --heap=no".to_owned()]
            };
            lines.iter().for_each(|line| self.log.always(line));
            self.log.detail(&format!("Instructions: {}", with_commas(space.instructions)));
            if written.is_ok() {
                self.log.always(&format!(
                    "Profile of {}: {}",
                    String::from_utf8_lossy(&space.program.path),
                    path.display()
                ));
            }
        }
        if let Err(message) = written {
            self.log.always(&format!("Error: {message}"));
            self.has_failed = true;
        }
    }

    pub(super) fn on_deadlock(&mut self, has_handlers: bool) {
        self.log.always(if has_handlers {
            "Warning: every thread is blocked. This is a deadlock, unless the program awaits a signal from you"
        } else {
            "Error: deadlock: every thread is blocked, and nothing can wake any of them"
        });
        for tid in self.kernel.threads() {
            self.kernel.enter(tid);
            let (pid, call) =
                (self.kernel.current_ids().1, self.kernel.current_call_name().unwrap_or("no syscall"));
            self.log.always(&format!("Thread {tid} of process {pid}, in {call}:"));
            self.print_backtrace();
        }
        if !has_handlers {
            self.has_failed = true;
            self.kernel.kill_all();
        }
    }

    pub(super) fn on_finished(&mut self, status: ExitStatus) -> Outcome {
        let (profiled, unprofiled) = (self.profiled_instructions, self.unprofiled_instructions);
        if unprofiled > profiled && !self.options.trace_children && !self.first_exec_was_untraced {
            let share = 100 * u128::from(unprofiled) / u128::from(profiled + unprofiled);
            self.log.normal(&format!("Programs that it started ran {share}% of the instructions; --trace-children=yes profiles them too"));
        }
        if let Some(cause) = self.kernel.outside_influence() {
            self.log.normal(&format!("This run is not reproducible: {cause}"));
        }
        if self.has_failed { Outcome::Failed } else { Outcome::Ended(status) }
    }
}
