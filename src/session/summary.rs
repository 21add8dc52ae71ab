//! What is written and said when a profile is finished: at its process's end, or for a whole tree at the run's.

use std::cmp::Reverse;

use emumassif_syscalls::ExitStatus;

use super::json::Subject;
use super::profile_files::DraftFiles;
use super::records::Records;
use super::space::ProfileRecord;
use super::warnings;
use crate::analyses::VIEWS;
use crate::heap::Duty;
use crate::options::Verbosity;
use crate::profile::Draft;
use crate::profile::processes::short_command;
use crate::report::{summary, with_commas};

/// A whole tree may have had thousands of threads.
const TREES_STACKS_SHOWN: usize = 5;

pub struct FinishedProfile<'a> {
    records: &'a Records,
    profile: &'a ProfileRecord,
    /// A forked child may have been told to print no findings.
    is_silent: bool,
    /// Making it takes time, so there is none unless a file or the summary needs it.
    draft: Option<Draft>,
    /// What the analyses have to say.
    conclusions: Vec<Duty>,
    /// A line about each file that was written, and an error for each that was not.
    files: Vec<Result<String, String>>,
    draft_files: DraftFiles,
}

impl<'a> FinishedProfile<'a> {
    /// Writes its files. `pending` gives the warnings that the log has yet to say, once every frame has its name.
    pub fn write(
        records: &'a Records,
        profile: &'a ProfileRecord,
        status: ExitStatus,
        is_silent: bool,
        pending: impl FnOnce() -> Vec<String>,
    ) -> Self {
        let conclusions = profile.account.conclude();
        let mut finished = Self {
            records,
            profile,
            is_silent,
            draft: None,
            conclusions,
            files: Vec::new(),
            draft_files: DraftFiles::default(),
        };
        // The replay that follows pointers has no results but those.
        if records.options.analyses.following.is_some() {
            return finished;
        }
        if finished.is_shown() || records.options.needs_json() {
            let books = profile.books();
            let now = profile.time_at(records.now.get());
            let subject = Subject {
                status: Some(status),
                ..Subject::of(profile, &books, now, books.profile.time(now))
            };
            finished.draft = Some(records.draft(&subject, profile));
        }
        if records.options.needs_json() {
            finished.store_warnings(pending);
        }
        (finished.files, finished.draft_files) = records.write_final_files(profile, finished.draft.as_mut());
        finished
    }

    fn store_warnings(&mut self, pending: impl FnOnce() -> Vec<String>) {
        let Some(draft) = &mut self.draft else { return };
        // Only reading the names shows what is wrong with them.
        for &frame in draft.frames() {
            self.records.frames.borrow().calls(frame);
        }
        let mut pending = pending();
        pending.extend(self.conclusions.iter().filter_map(|duty| match duty {
            Duty::WarnOnce(text) => Some(text.clone()),
            _ => None,
        }));
        warnings::complete(&mut draft.json, pending, self.profile, self.records);
    }

    fn is_shown(&self) -> bool {
        !self.is_silent && self.records.options.verbosity > Verbosity::Quiet
    }

    /// Prints the findings and the summary, under the process's `title`. Returns whether every file was written.
    pub fn report(mut self, title: &str) -> bool {
        let log = &self.records.log;
        for duty in std::mem::take(&mut self.conclusions) {
            if !(self.is_silent && matches!(duty, Duty::Report { .. })) {
                self.records.perform(duty, self.profile, self.profile.time_at(self.records.now.get()));
            }
        }
        if let Some(draft) = self.draft.as_ref().filter(|_| self.is_shown()) {
            log.always(&format!("Command: {}", short_command(title)));
            self.print_summary(draft);
        }
        for file in &self.files {
            match file {
                Ok(line) if self.is_shown() => log.always(line),
                Ok(_) => {}
                Err(message) => log.error(message),
            }
        }
        let is_shown = self.is_shown();
        if let (Some(tracking), Some(draft)) = (&self.records.tracking, self.draft) {
            tracking.keep(self.profile, draft, self.draft_files, is_shown);
        }
        self.files.iter().all(Result::is_ok)
    }

    fn print_summary(&self, draft: &Draft) {
        let log = &self.records.log;
        let frames = self.records.frames.borrow();
        let books = self.profile.books();
        for line in summary::lines(&books.profile, draft, &frames, VIEWS).iter().chain(&books.hints) {
            log.always(line);
        }
        let mut stacks = Vec::from_iter(&books.thread_stacks);
        if books.processes.is_some() {
            stacks.sort_by_key(|(_, stack)| Reverse(stack.high_water));
            stacks.truncate(TREES_STACKS_SHOWN);
        }
        for (thread, stack) in stacks {
            log.always(&format!(
                "Stack of thread {thread}: at most {} B, reached",
                with_commas(stack.high_water)
            ));
            log.backtrace(&stack.deepest, &*frames);
        }
        log.detail(&format!("Instructions: {}", with_commas(self.profile.instructions)));
    }
}
