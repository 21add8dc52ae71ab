//! The end of a process, a deadlock, and the end of the run.

use emumassif_syscalls::{Addr, ExitStatus, Pid, SigInfo, Signal};

use super::records::real_inputs;
use super::space::SpaceRecord;
use super::sweep::staging;
use super::{RunOutcome, Session, leak_summary, resident};
use crate::options::{LeakCheck, Verbosity};
use crate::report::section::SectionView;
use crate::report::{processes, retainers, scope_table, summary, with_commas};
use crate::stacks::Cursor;

impl Session {
    pub(super) fn on_ending(&mut self, status: ExitStatus) {
        let (thread, pid) = self.kernel.current_ids();
        let space = self.records.space(self.kernel.current_space());
        let is_out_of_memory = self.kernel.memory().is_over_limit();
        if is_out_of_memory {
            self.report_out_of_memory(pid);
        }
        match self.profilers.get_mut(&space.id) {
            // A child that only borrows its parent's memory must leave that, and its profile, alone.
            Some(profiler) if space.owner == pid => {
                let has_exited = matches!(status, ExitStatus::Exited(_));
                let other_threads = self.kernel.take_final_contexts();
                let (context, memory) = self.kernel.running();
                profiler.note_final_threads((thread, context), has_exited, &other_threads, memory);
                if has_exited && let Some(function) = profiler.next_cleanup() {
                    return self.kernel.call_before_exit(function);
                }
                let scene = self.records.scene(&space, self.kernel.now());
                profiler.ended(scene.now, is_out_of_memory);
                profiler.note_last_title(self.kernel.memory());
                if profiler.checks_leaks() {
                    self.scan_at_end(&space);
                }
                self.finish_profile(&space, status);
            }
            _ => self.kernel.finish_exit(),
        }
        self.labels.remove(&pid);
    }

    fn scan_at_end(&mut self, space: &SpaceRecord) {
        self.save_before_scan(space);
        let scene = self.records.scene(space, self.kernel.now());
        let Some(profiler) = self.profilers.get_mut(&space.id) else { return };
        if profiler.scan_at_end(self.kernel.memory(), scene).is_err() {
            self.report.has_failed = true;
            self.records.log.error(&format!(
                "a signal has interrupted the scan of process {}, so its profile has no leaks or retainers",
                space.label
            ));
        }
    }

    /// The status that `--error-exitcode` gives a process in place of its own, if it does.
    fn error_status(&self, space: &SpaceRecord, status: ExitStatus) -> Option<(u8, String)> {
        let profiler = &self.profilers[&space.id];
        let books = profiler.books().borrow();
        let leaks = books.findings.leaks.as_ref().map(|report| &report.totals);
        let options = &self.records.options;
        let leaks = leaks.filter(|_| options.leak_check == LeakCheck::Full);
        options.errors.verdict(leaks, profiler.bad_frees).filter(|_| matches!(status, ExitStatus::Exited(_)))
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

    /// Lets a profiled process go, writes its files, and says what they hold.
    fn finish_profile(&mut self, space: &SpaceRecord, status: ExitStatus) {
        let records = self.records;
        let is_silent = space.is_forked && records.options.child_silent_after_fork;
        let is_shown = !is_silent && space.books.is_some() && records.options.verbosity > Verbosity::Quiet;
        records.log.speak_for(&space.label);
        if let ExitStatus::Killed(info) = status
            && !is_silent
            && !self.report.has_failed
        {
            self.report_signal(info);
        }
        records.catch_up(&mut self.kernel, space);
        let title = self.kernel.memory().title_of(space.id).unwrap_or_else(|| space.command());
        let error_status = self.error_status(space, status);
        if let Some((code, _)) = error_status {
            self.kernel.change_exit_code(code);
        }
        // This comes first, so that reading debug information finds room where the program's memory was.
        self.kernel.finish_exit();

        let files = self.write_final_files(space, status);
        let mut blind_spots = self.profilers[&space.id].blind_spots(&space.program_path());
        blind_spots.extend(self.profilers[&space.id].runtimes.blind_spots());
        blind_spots.extend(self.profilers[&space.id].close_scopes());
        // Names are read as the files are written, so only now is it known what is wrong with them.
        for warning in self.objects.take_warnings().into_iter().chain(blind_spots) {
            records.log.warn_once(warning);
        }
        if !is_silent
            && records.options.leak_check == LeakCheck::Full
            && let Some(books) = space.books()
            && let Some(report) = &books.findings.leaks
        {
            let kinds = &records.options.errors.shown_kinds;
            leak_summary::print_stacks(&records.log, report, kinds, &books.profile, &records.frames.borrow());
        }
        if is_shown {
            records.log.always(&format!("Command: {}", processes::short_command(&title)));
            self.print_summary(space);
        }
        self.report_files(files, is_shown);
        if let Some((code, cause)) = error_status {
            records.log.error(&format!("{cause}, so --error-exitcode makes its exit status {code}"));
        }
        records.log.speak_for_run();
    }

    pub(super) fn write_final_files(
        &mut self,
        space: &SpaceRecord,
        status: ExitStatus,
    ) -> Vec<Result<String, String>> {
        if let Some(books) = space.books() {
            self.report.peak_bytes = self.report.peak_bytes.max(books.profile.peak().totals.heap);
        }
        self.records.write_final_files(space, status)
    }

    /// `files` has a line about each file that was written, and an error for each that was not.
    pub(super) fn report_files(&mut self, files: Vec<Result<String, String>>, is_shown: bool) {
        let records = self.records;
        for file in files {
            match file {
                Ok(line) if is_shown => records.log.always(&line),
                Ok(_) => {}
                Err(message) => {
                    self.report.has_failed = true;
                    records.log.error(&message);
                }
            }
        }
    }

    fn report_signal(&mut self, info: SigInfo) {
        let signal = info.signal();
        // A shell says nothing of a broken pipe either.
        if !info.is_fault() && (self.records.options.verbosity == Verbosity::Quiet || signal == Signal::PIPE)
        {
            return;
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

    fn print_backtrace(&mut self) {
        let space = self.records.space(self.kernel.current_space());
        let (context, memory) = self.kernel.running();
        let stack =
            self.records.frames.borrow_mut().backtrace(&space.modules, memory, Cursor::new(&context.regs));
        self.records.log.backtrace(&stack, &*self.records.frames.borrow());
    }

    fn print_summary(&self, space: &SpaceRecord) {
        let log = &self.records.log;
        let frames = self.records.frames.borrow();
        let profiler = &self.profilers[&space.id];
        let books = profiler.books().borrow();
        for line in summary::lines(
            &books.profile,
            space.touched_peak.get(),
            &books.allocators,
            self.records.whole_tree.is_some(),
            &frames,
        ) {
            log.always(&line);
        }
        for line in scope_table::lines(books.scope_figures(), &books.profile, &frames) {
            log.always(&line);
        }
        for hint in profiler.runtimes.hints() {
            log.always(hint);
        }
        for line in resident::summary_lines(&books, &frames) {
            log.always(&line);
        }
        let peak = books.profile.peak().totals.heap;
        let retained = |view: &SectionView| retainers::sections(&books.findings.retention, peak, view);
        for line in summary::section_lines(&books.profile, &frames, retained) {
            log.always(&line);
        }
        if let Some(report) = &books.findings.leaks {
            leak_summary::print_totals(log, report, self.records.options.leak_check);
        }
        for (thread, stack) in profiler.thread_stacks() {
            log.always(&format!(
                "Stack of thread {thread}: at most {} B, reached",
                with_commas(stack.high_water)
            ));
            log.backtrace(&stack.deepest, &*frames);
        }
        log.detail(&format!("Instructions: {}", with_commas(space.instructions)));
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
            self.kernel.kill_all();
        }
    }

    pub(super) fn on_finished(&mut self, status: ExitStatus) -> RunOutcome {
        emumassif_syscalls::status_line::clear();
        self.handle_events();
        self.finish_tree(status);
        let mut unmatched = self.profiler_settings.trimming.unmatched(&self.records.frames.borrow());
        unmatched.extend(self.profiler_settings.scopes.iter().flat_map(|globs| globs.unmatched()));
        for warning in self.objects.take_warnings().into_iter().chain(unmatched) {
            self.records.log.warn_once(warning);
        }
        self.point_out_unprofiled_work();
        self.point_out_whole_tree();
        let causes = [self.kernel.outside_influence(), real_inputs(&self.kernel).explanation()];
        for cause in causes.into_iter().flatten() {
            self.records.log.normal(&format!("This run is not reproducible: {cause}"));
        }
        self.report.has_failed |= self.records.log.has_failed();
        if let Err(error) = staging::write_report(self.report) {
            self.records.log.error(&format!("cannot report to the sweep: {error}; make room in TMPDIR"));
        }
        if self.report.has_failed { RunOutcome::Failed } else { RunOutcome::Ended(status) }
    }

    fn point_out_unprofiled_work(&self) {
        let profiled = u128::from(self.profiled_instructions);
        let unprofiled = u128::from(self.unprofiled_instructions);
        if unprofiled > profiled && !self.records.options.trace_children && !self.first_exec_was_untraced {
            let percent = 100 * unprofiled / (profiled + unprofiled);
            self.records.log.normal(&format!(
                "Programs that it started ran {percent}% of the instructions; --trace-children=yes profiles them too"
            ));
        }
    }
}
