//! The end of a process, a deadlock, and the end of the run.

use emumassif_syscalls::{Addr, ExitStatus, SigInfo, Signal, SpaceId};

use super::{RunOutcome, Session, json, output};
use crate::heap::Policy;
use crate::options::Verbosity;
use crate::profile::Measure;
use crate::report::{summary, with_commas};
use crate::stacks::Cursor;

impl Session {
    pub(super) fn on_ending(&mut self, status: ExitStatus) {
        let (pid, id) = (self.kernel.current_ids().1, self.kernel.current_space());
        if self.kernel.memory().is_over_limit() {
            let limit =
                self.options.memory_limit.map_or("this machine or `ulimit -v` allows".to_owned(), |bytes| {
                    format!("the --memory-limit of {} B", with_commas(bytes))
                });
            self.log.always(&format!(
                "Out of memory: process {pid} is killed, because the program has written more than {limit}"
            ));
        }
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
            // Few programs give pages back before they exit, so without this most would have no peak.
            if self.kernel.memory().is_over_limit() || self.options.profile.measure == Measure::ResidentPages
            {
                let now = space.time_at(self.kernel.now());
                space.profiler.iter_mut().for_each(|profiler| profiler.books.profile.mark_moment(now));
            }
            if let (ExitStatus::Killed(info), false) = (status, is_silent || self.has_failed) {
                self.report_signal(info);
            }
            let ending = json::Ending {
                status: Some(status),
                touched_peak: self.kernel.memory().peak_resident_bytes(id),
                outside_influence: self.kernel.outside_influence().map(String::from),
            };
            // First, so that reading debug information finds room where the program's memory was.
            self.kernel.finish_exit();
            self.write_profile(id, &ending, is_silent);
            self.log.speak_for_run();
        } else {
            self.kernel.finish_exit();
        }
        self.labels.remove(&pid);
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

    fn write_profile(&mut self, id: SpaceId, ending: &json::Ending, is_silent: bool) {
        let Some(space) = self.spaces.get_mut(&id) else { return };
        let path = self.options.out_file.expand(&space.label, &mut space.names_counted);
        let program = String::from_utf8_lossy(&space.program.path).into_owned();
        let profile = output::write_profile(&path, space, None, &self.options, &self.frames);
        let mut files = vec![profile.map(|()| format!("Profile of {program}: {}", path.display()))];
        let mut paths = vec![path];
        if let (Some(pattern), Some(profiler)) = (&self.options.json_file, &space.profiler) {
            let (path, snapshots) =
                (pattern.expand(&space.label, &mut space.names_counted), profiler.books.profile.snapshots());
            let written = output::write(&path, |out| {
                json::write(out, space, snapshots, ending, &self.options, &self.frames)
            });
            files.push(written.map(|()| format!("JSON profile: {}", path.display())));
            paths.push(path);
        }
        self.saves.withdraw(id, &paths);
        if self.options.xtree.is_some() {
            let xtree = output::write_xtree(
                &self.options.xtree_file,
                space,
                space.time_at(self.kernel.now()),
                &self.options,
                &self.frames,
            );
            files.push(xtree.map(|path| format!("xtree memory report: {}", path.display())));
        }
        self.warn_of_blind_spots(id);
        let is_shown = !is_silent && self.options.verbosity > Verbosity::Quiet;
        if is_shown {
            self.print_summary(id, ending.touched_peak);
        }
        for file in files {
            self.has_failed |= file.is_err();
            match file {
                Ok(line) if is_shown => self.log.always(&line),
                Ok(_) => {}
                Err(message) => self.log.always(&format!("Error: {message}")),
            }
        }
    }

    /// A profile that cannot show what the user asked for must not pass for a small one.
    fn warn_of_blind_spots(&mut self, id: SpaceId) {
        let space = &self.spaces[&id];
        let Some(profiler) =
            space.profiler.as_ref().filter(|_| self.options.profile.measure == Measure::Blocks)
        else {
            return;
        };
        let (found, program) = (&profiler.entry_points, String::from_utf8_lossy(&space.program.path));
        for family in &found.unseen {
            self.log
                .warn_once(format!("{family}'s own entry points were not seen; drop --allocator=replace"));
        }
        for custom in
            self.options.allocators.custom.iter().filter(|custom| !found.custom_found.contains(&custom.name))
        {
            self.log.warn_once(format!(
                "{program} has no function {}; check the name, and that it is neither inlined nor stripped",
                custom.name
            ));
        }
        if found.allocators.is_empty() && profiler.books.profile.peak().totals.heap == 0 {
            let cause = match self.options.allocators.policy {
                Policy::Replace if space.program.is_static => {
                    "is static, so its allocator cannot be replaced; drop --allocator=replace, or"
                }
                _ => {
                    "has no allocator that we know by name, as when it is Go, or static and stripped; so its profile is empty:"
                }
            };
            self.log.warn_once(format!("{program} {cause} use --pages-as-heap=resident"));
        }
    }

    fn print_summary(&mut self, id: SpaceId, touched: u64) {
        let space = &self.spaces[&id];
        let Some(profiler) = &space.profiler else { return };
        let lines =
            summary::lines(&profiler.books.profile, touched, &profiler.entry_points.allocators, &self.frames);
        lines.iter().for_each(|line| self.log.always(line));
        for (tid, thread) in &profiler.stack_usage.threads {
            self.log.always(&format!(
                "Stack of thread {tid}: at most {} B, reached",
                with_commas(thread.high_water)
            ));
            self.log.backtrace(&thread.deepest, &self.frames);
        }
        self.log.detail(&format!("Instructions: {}", with_commas(space.instructions)));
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

    pub(super) fn on_finished(&mut self, status: ExitStatus) -> RunOutcome {
        emumassif_syscalls::status_line::clear();
        let (profiled, unprofiled) = (self.profiled_instructions, self.unprofiled_instructions);
        if unprofiled > profiled && !self.options.trace_children && !self.first_exec_was_untraced {
            let share = 100 * u128::from(unprofiled) / u128::from(profiled + unprofiled);
            self.log.normal(&format!("Programs that it started ran {share}% of the instructions; --trace-children=yes profiles them too"));
        }
        if let Some(cause) = self.kernel.outside_influence() {
            self.log.normal(&format!("This run is not reproducible: {cause}"));
        }
        if self.has_failed { RunOutcome::Failed } else { RunOutcome::Ended(status) }
    }
}
