//! The end of a process, a deadlock, and the end of the run.

use emumassif_syscalls::{Addr, ExitStatus, Kernel, Pid, SigInfo, Signal, tape};

use super::RunOutcome;
use super::events::acting_thread;
use super::processes::Processes;
use super::records::{Records, real_inputs};
use super::space::{ProfileRecord, SpaceRecord};
use super::summary::FinishedProfile;
use super::sweep::staging::{self, RunReport};
use super::trials::EndingProcess;
use super::witness::Witness;
use crate::analyses::leaks::LeakCheck;
use crate::cpu::Cpu;
use crate::heap::graph::{Pause, ThreadRoots};
use crate::heap::{FailureChoice, Scene};
use crate::options::Verbosity;
use crate::profile::{FrameId, LeakKind};
use crate::report::with_commas;
use crate::stacks::Cursor;
use crate::symbols::Objects;

pub struct Endings<'a> {
    pub kernel: &'a mut Kernel,
    pub cpu: &'a mut Cpu,
    pub processes: &'a mut Processes,
    pub objects: &'a mut Objects,
    pub report: &'a mut RunReport,
    pub witness: &'a mut Option<Witness>,
    pub records: &'static Records,
}

impl Endings<'_> {
    pub(super) fn on_ending(&mut self, status: ExitStatus) {
        let records = self.records;
        let (_, pid) = self.kernel.current_ids();
        let space = records.space(self.kernel.current_space());
        let is_out_of_memory = self.kernel.memory().is_over_limit();
        if is_out_of_memory {
            self.report_out_of_memory(pid);
        }
        self.show_ending_to_witness(&space, status);
        match (self.processes.profilers.get_mut(&space.id), space.profile) {
            // A child that only borrows its parent's memory must leave that, and its profile, alone.
            (Some(profiler), Some(profile)) if space.owner.pid == pid => {
                let has_exited = matches!(status, ExitStatus::Exited(_));
                let scene =
                    Scene { thread: acting_thread(self.kernel), ..records.scene(&space, self.kernel.now()) };
                let other_threads = self.kernel.take_final_contexts();
                let (context, _) = self.kernel.running();
                let pause = if has_exited { Pause::Exiting } else { Pause::Anywhere };
                profiler.note_final_threads(context, pause, &other_threads, scene);
                let other_threads = other_threads.into_iter().map(|(_, context)| context).collect();
                profiler.offer_trials(
                    &mut EndingProcess { kernel: self.kernel, cpu: self.cpu, other_threads },
                    scene,
                );
                if has_exited && let Some(function) = profiler.next_cleanup() {
                    return self.kernel.call_before_exit(function);
                }
                let profile = records.profile(profile);
                if is_out_of_memory {
                    profile.account.note_out_of_memory(scene.now);
                } else if records.whole_tree().is_none() {
                    profile.account.close(scene.now);
                }
                if let Some(threads) = profiler.ended(self.kernel.memory().title_of(space.id)) {
                    self.scan_at_end(&space, &profile, threads);
                }
                self.finish_process(&space, &profile, status);
            }
            _ => self.kernel.finish_exit(),
        }
        self.processes.forget(pid);
        // A runner does not wait for a daemon that its last test has left.
        if records.options.analyses.suite.is_some() && self.kernel.has_first_process_ended() {
            self.kernel.kill_all(&[]);
        }
    }

    /// An ending comes again after each function of the cleanup, but only the first has the program's own stack.
    fn show_ending_to_witness(&mut self, space: &SpaceRecord, status: ExitStatus) {
        let Some(profiler) = self.processes.profilers.get(&space.id) else { return };
        if self.witness.is_none() || profiler.has_begun_to_end() {
            return;
        }
        let bad_free = profiler.first_bad_free.clone();
        let stack = self.backtrace();
        let frames = self.records.frames.borrow();
        if let Some(witness) = self.witness {
            if let Some(stack) = bad_free {
                witness.note_bad_free(&stack, &frames);
            }
            witness.note_ending(status, &stack, &frames);
        }
    }

    /// Ends a run of a sweep of failures once it has gone on for much longer than the clean one.
    #[inline]
    pub(super) fn end_if_hung(&mut self) {
        let instructions = self.processes.profiled_instructions + self.processes.unprofiled_instructions;
        let now = || self.kernel.now() + self.kernel.time_in_wait();
        if self.witness.as_mut().is_some_and(|witness| witness.note_progress(instructions, now())) {
            self.end_as_hung("it went on far longer than the clean run");
        }
    }

    fn end_as_hung(&mut self, cause: &str) {
        if !self.kernel.has_current_thread()
            && let Some(&thread) = self.kernel.threads().first()
        {
            self.kernel.enter(thread);
        }
        let stack = if self.kernel.has_current_thread() { self.backtrace() } else { Vec::new() };
        if let Some(witness) = self.witness {
            witness.note_hang(cause, &stack, &self.records.frames.borrow());
        }
        self.kernel.kill_all(&[]);
        self.kernel.disturb_wait();
    }

    fn scan_at_end(&mut self, space: &SpaceRecord, profile: &ProfileRecord, threads: Vec<ThreadRoots>) {
        // A whole tree may have thousands of processes, and its periodic saves go on between their scans.
        if profile.books().is_last(space.id) {
            self.records.save_before_scan(self.kernel, profile);
        }
        let scene = self.records.scene(space, self.kernel.now());
        let scanner = self.processes.profilers[&space.id].scanner();
        if scanner.scan_at_end(&profile.account, threads, self.kernel.memory(), scene).is_err() {
            self.report.has_failed = true;
            self.records.log.error(&format!(
                "a signal has interrupted the scan of process {}, so its profile has no leaks or retainers",
                space.owner.label
            ));
        }
    }

    /// The worst kind of leak in a finished profile that `--error-exitcode` counts.
    fn failing_leaks(&self, profile: &ProfileRecord) -> Option<LeakKind> {
        self.records.options.analyses.leaks.failing_kind(&profile.account.analysis::<LeakCheck>()?.errors())
    }

    /// The status that `--error-exitcode` gives in place of `status`, if there is a cause, and a line that says so.
    fn error_status(&self, status: ExitStatus, cause: Option<String>) -> Option<(u8, String)> {
        let code = self.records.options.analyses.leaks.exit_code;
        let cause = cause.filter(|_| code != 0 && matches!(status, ExitStatus::Exited(_)))?;
        Some((code, format!("{cause}, so --error-exitcode makes its exit status {code}")))
    }

    fn report_out_of_memory(&self, pid: Pid) {
        let limit = match self.records.options.memory_limit {
            Some(bytes) => format!("the --memory-limit of {} B", with_commas(bytes)),
            None => "this machine or `ulimit -v` allows".to_owned(),
        };
        self.records.log.always(&format!(
            "Out of memory: process {pid} is killed, because the program has written more than {limit}"
        ));
    }

    /// Lets a profiled process go. If its profile is its own, writes its files and says what they hold.
    fn finish_process(&mut self, space: &SpaceRecord, profile: &ProfileRecord, status: ExitStatus) {
        if profile.is_muted {
            self.change_exit_code(space, None);
            return self.kernel.finish_exit();
        }
        let records = self.records;
        let has_own_profile = records.whole_tree().is_none();
        let is_silent = space.is_forked && records.options.child_silent_after_fork;
        records.log.speak_for(&space.owner.label);
        if let ExitStatus::Killed(info) = status
            && !is_silent
            && !self.report.has_failed
        {
            self.report_signal(info);
        }
        records.note_turn(self.kernel, Some(profile));
        let title = self.kernel.memory().title_of(space.id).unwrap_or_else(|| space.owner.command());
        let profiler = &self.processes.profilers[&space.id];
        let leaks = if has_own_profile { self.failing_leaks(profile) } else { None };
        let cause = match leaks {
            Some(kind) => Some(format!("the process has blocks that are {}", kind.phrase())),
            None => (has_own_profile && profiler.bad_frees > 0)
                .then(|| "the process has freed what was no live block".to_owned()),
        };
        let error_status = self.error_status(status, cause);
        let code = self.change_exit_code(space, error_status.as_ref().map(|&(code, _)| code));
        let error_status = error_status.filter(|_| code.is_some());
        let profiler = &self.processes.profilers[&space.id];
        // This comes first, so that reading debug information finds room where the program's memory was.
        self.kernel.finish_exit();

        profiler.note_blindness(&space.owner.program_path());
        self.warn_of_objects();
        for warning in profiler.blind_spots(&space.owner.program_path()) {
            records.log.warn_once(warning);
        }
        let finished = has_own_profile.then(|| self.write_profile(profile, status, is_silent));
        if let Some(finished) = finished {
            self.report_profile(finished, profile, &title);
        }
        if let Some((_, line)) = error_status {
            records.log.error(&line);
        }
        records.log.speak_for_run();
    }

    /// Returns the code that the process gets. A child's is seen by its parent, so in a replay it is the recorded one.
    fn change_exit_code(&mut self, space: &SpaceRecord, wanted: Option<u8>) -> Option<u8> {
        let code = if space.owner.number == 0 { wanted } else { tape::ask("exit code", || wanted) };
        code.inspect(|&code| self.kernel.change_exit_code(code))
    }

    fn write_profile<'p>(
        &self,
        profile: &'p ProfileRecord,
        status: ExitStatus,
        is_silent: bool,
    ) -> FinishedProfile<'p> {
        let finished = FinishedProfile::write(self.records, profile, status, is_silent, || {
            self.warn_of_objects();
            // What holds for the whole run is known once no other profiled process is left.
            let is_last =
                self.records.profiles.borrow().values().filter(|other| !other.is_muted).count() <= 1;
            if is_last { self.final_warnings(profile.books().profile.peak().totals.heap) } else { Vec::new() }
        });
        // Names are read as the files are written, so only now is all known that is wrong with them.
        self.warn_of_objects();
        finished
    }

    fn warn_of_objects(&self) {
        for warning in self.objects.take_warnings() {
            self.records.log.warn_once(warning);
        }
    }

    /// The warnings about the run as a whole. `peak_bytes` is that of a profile which has not been reported yet.
    fn final_warnings(&self, peak_bytes: u64) -> Vec<String> {
        let mut warnings = self.processes.settings.trimming.unmatched(&self.records.frames.borrow());
        warnings.extend(self.records.options.analyses.final_warnings());
        warnings.extend(self.unmade_failure());
        warnings.extend(self.discarded_profile(self.report.peak_bytes.max(peak_bytes)));
        warnings
    }

    fn unmade_failure(&self) -> Option<String> {
        let plan = self.processes.settings.failures.as_ref().filter(|plan| plan.failed.get().is_none())?;
        let count = plan.count.get();
        match plan.choice {
            FailureChoice::Number(number) => {
                Some(format!("--fail-allocations={number} failed nothing, since only {count} allocations could have failed"))
            }
            FailureChoice::Each => (count == 0).then(|| {
                "no allocation was seen that can be made to fail; only those of malloc, new and their relatives can".to_owned()
            }),
        }
    }

    fn report_profile(&mut self, finished: FinishedProfile, profile: &ProfileRecord, title: &str) {
        self.report.peak_bytes = self.report.peak_bytes.max(profile.books().profile.peak().totals.heap);
        if let (Some(witness), Some(check)) = (&mut *self.witness, profile.account.analysis::<LeakCheck>()) {
            for (stack, leaks) in check.by_stack(&profile.books()) {
                witness.note_leaks(&stack, leaks, &self.records.frames.borrow());
            }
        }
        self.report.has_failed |= !finished.report(title);
    }

    /// Writes the tree's files, and says what they hold. `status` is the first process's, and the result the run's.
    fn finish_tree(&mut self, tree: &ProfileRecord, status: ExitStatus) -> ExitStatus {
        let records = self.records;
        records.catch_up(self.kernel, tree);
        tree.account.close(tree.time_at(self.kernel.now()));
        let finished = self.write_profile(tree, status, false);
        self.report_profile(finished, tree, &tree.owner.command());
        let cause =
            self.failing_leaks(tree).map(|kind| format!("the run has blocks that are {}", kind.phrase()));
        let cause = cause
            .or(self.processes.has_bad_free.then(|| "the run has freed what was no live block".to_owned()));
        let Some((code, line)) = self.error_status(status, cause) else { return status };
        records.log.error(&line);
        ExitStatus::Exited(code)
    }

    fn report_signal(&mut self, info: SigInfo) {
        let signal = info.signal();
        // A shell says nothing of a broken pipe either.
        if !info.is_fault() && (self.records.options.verbosity == Verbosity::Quiet || signal == Signal::PIPE)
        {
            return;
        }
        if tape::state() == tape::State::Stopped {
            return self.say_where();
        }
        let address = Addr(info.fields[0]);
        let cause = match (signal, info.code) {
            (Signal::SEGV, SigInfo::SEGV_MAPERR) => format!(": nothing is mapped at {address}"),
            (Signal::SEGV, SigInfo::SEGV_ACCERR) => format!(": the page at {address} forbids this access"),
            (Signal::BUS, SigInfo::BUS_ADRERR) => format!(": {address} lies past the end of a mapped file"),
            _ => String::new(),
        };
        self.records.log.always(&format!(
            "Process terminating with default action of signal {} ({signal:?}){cause}",
            signal.number()
        ));
        self.print_backtrace();
    }

    pub(super) fn say_where(&mut self) {
        if self.kernel.has_current_thread() {
            let (thread, _) = self.kernel.current_ids();
            let label = self.records.space(self.kernel.current_space()).owner.label.clone();
            self.records.log.always(&format!("Thread {thread} of process {label} was then:"));
            self.print_backtrace();
        }
    }

    fn print_backtrace(&mut self) {
        let stack = self.backtrace();
        self.records.log.backtrace(&stack, &*self.records.frames.borrow());
    }

    fn backtrace(&mut self) -> Vec<FrameId> {
        let space = self.records.space(self.kernel.current_space());
        let scene =
            Scene { thread: acting_thread(self.kernel), ..self.records.scene(&space, self.kernel.now()) };
        let (context, memory) = self.kernel.running();
        let innermost = Cursor::new(&context.regs);
        match self.processes.profilers.get(&space.id) {
            Some(profiler) => profiler.backtrace(innermost, memory, scene),
            None => scene.backtrace(memory, innermost),
        }
    }

    pub(super) fn on_deadlock(&mut self, has_handlers: bool) {
        let log = &self.records.log;
        if has_handlers {
            log.warn(
                "every thread is blocked. This is a deadlock, unless the program awaits a signal from you",
            );
        } else {
            log.error("deadlock: every thread is blocked, and nothing can wake any of them");
        }
        for thread in self.kernel.threads() {
            self.kernel.enter(thread);
            let (_, pid) = self.kernel.current_ids();
            let call = self.kernel.current_call_name().unwrap_or("no syscall");
            log.always(&format!("Thread {thread} of process {pid}, in {call}:"));
            self.print_backtrace();
        }
        if !has_handlers {
            self.report.has_deadlocked = true;
            self.report.has_failed = true;
            self.end_as_hung("a deadlock");
        }
    }

    pub(super) fn on_finished(&mut self, status: ExitStatus) -> RunOutcome {
        emumassif_syscalls::status_line::clear();
        let records = self.records;
        let status =
            records.whole_tree().map_or(status, |tree| self.finish_tree(&records.profile(tree), status));
        let warnings = self.final_warnings(0);
        self.warn_of_objects();
        for warning in warnings {
            self.records.log.warn_once(warning);
        }
        self.point_out_unprofiled_work();
        self.point_out_whole_tree();
        let causes = [self.kernel.outside_influence(), real_inputs(self.kernel).explanation()];
        for cause in causes.into_iter().flatten().filter(|_| !records.options.tape.is_users()) {
            self.records.log.normal(&format!("This run is not reproducible: {cause}"));
        }
        self.report.has_failed |= self.records.log.has_failed();
        let evidence = self.witness.take().map(|witness| witness.finish(&records.frames.borrow()));
        if let Err(error) = staging::write_report(*self.report, evidence) {
            self.records.log.error(&format!("cannot report to the sweep: {error}; make room in TMPDIR"));
        }
        if self.report.has_failed { RunOutcome::Failed } else { RunOutcome::Ended(status) }
    }

    /// Several processes' peaks do not add up, and a container is killed for their sum.
    fn point_out_whole_tree(&mut self) {
        if self.processes.later_count > 0 && self.records.whole_tree().is_none() {
            let count = with_commas(u64::from(self.processes.later_count) + 1);
            let touched = with_commas(self.kernel.memory().tree_peak_resident_bytes());
            self.records.log.normal(&format!(
                "The {count} processes together had at most {touched} B of touched anonymous memory; \
                 --whole-tree=yes gives one profile for them all"
            ));
        }
    }

    /// Points out a program that needed more than the largest profile shows, before it replaced itself.
    fn discarded_profile(&self, largest_peak: u64) -> Option<String> {
        /// A shell that only sets things up stays well under this.
        const NOTABLE_BYTES: u64 = 1 << 20;
        let (program, peak) = self.processes.discarded.as_ref()?;
        (*peak > largest_peak.max(NOTABLE_BYTES)).then(|| {
            format!(
                "{program} peaked at {} B before it replaced itself, which is more than any profile shows; \
                 --whole-tree=yes includes it",
                with_commas(*peak)
            )
        })
    }

    fn point_out_unprofiled_work(&self) {
        let profiled = u128::from(self.processes.profiled_instructions);
        let unprofiled = u128::from(self.processes.unprofiled_instructions);
        if unprofiled > profiled
            && self.records.options.trace_children != Some(true)
            && !self.processes.first_exec_was_untraced
        {
            let percent = 100 * unprofiled / (profiled + unprofiled);
            self.records.log.normal(&format!(
                "Programs that it started ran {percent}% of the instructions; --trace-children=yes profiles them too"
            ));
        }
    }
}
