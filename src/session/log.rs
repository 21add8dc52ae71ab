//! What the profiler says while it runs. Lines start with `==PID== `, as Valgrind's do.

use std::collections::BTreeSet;
use std::io::Write;

use super::output;
use crate::options::{Options, Verbosity};
use crate::profile::{FrameId, FrameNames, one_line};

pub struct Log {
    out: Box<dyn Write>,
    verbosity: Verbosity,
    host_pid: String,
    /// The process that the next lines are about.
    label: String,
    already_said: BTreeSet<String>,
    names_counted: u32,
}

impl Log {
    pub fn open(options: &Options, host_pid: &str) -> Result<Self, String> {
        let mut names_counted = 0;
        let inherited = options.log_fd.map(emumassif_syscalls::borrow_inherited);
        let is_closed = matches!(inherited, Some(None));
        let out: Box<dyn Write> = match (&options.log_file, inherited.flatten()) {
            (Some(pattern), _) => output::open_log(&pattern.expand(host_pid, &mut names_counted))?,
            (None, Some(fd)) => Box::new(std::fs::File::from(fd)),
            (None, None) => Box::new(std::io::stderr()),
        };
        let (host_pid, label) = (host_pid.to_owned(), host_pid.to_owned());
        let mut log = Self {
            out,
            verbosity: options.verbosity,
            host_pid,
            label,
            already_said: BTreeSet::new(),
            names_counted,
        };
        if is_closed {
            log.warn_once(
                "the descriptor given to --log-fd is not open, so the log goes to standard error".to_owned(),
            );
        }
        options.warnings.iter().for_each(|warning| log.warn_once(warning.clone()));
        options.notes.iter().for_each(|note| log.detail(note));
        Ok(log)
    }

    /// How far the log's own name has advanced `%n`.
    pub fn names_counted(&self) -> u32 {
        self.names_counted
    }

    pub fn speak_for(&mut self, label: &str) {
        label.clone_into(&mut self.label);
    }

    pub fn speak_for_run(&mut self) {
        self.label.clone_from(&self.host_pid);
    }

    /// Not even `-q` hides it.
    pub fn always(&mut self, text: &str) {
        emumassif_syscalls::status_line::clear();
        // A closed log must not end the run.
        let _ = self.out.write_all(format!("=={}== {}\n", self.label, one_line(text)).as_bytes());
    }

    /// A line that the guest asked us to print.
    pub fn for_guest(&mut self, text: &str) {
        emumassif_syscalls::status_line::clear();
        let _ = self.out.write_all(format!("**{}** {}\n", self.label, one_line(text)).as_bytes());
    }

    pub fn normal(&mut self, text: &str) {
        if self.verbosity >= Verbosity::Normal {
            self.always(text);
        }
    }

    pub fn detail(&mut self, text: &str) {
        if self.verbosity == Verbosity::Verbose {
            self.always(text);
        }
    }

    pub fn is_first_time(&mut self, subject: String) -> bool {
        self.already_said.insert(subject)
    }

    pub fn warn_once(&mut self, text: String) {
        if self.is_first_time(text.clone()) {
            self.always(&format!("Warning: {text}"));
        }
    }

    pub fn backtrace(&mut self, stack: &[FrameId], names: &dyn FrameNames) {
        let lines =
            stack.iter().flat_map(|&frame| names.labels(frame).into_iter().map(move |label| (frame, label)));
        for (index, (frame, label)) in lines.enumerate() {
            self.always(&format!(
                "   {} 0x{:X}: {label}",
                if index == 0 { "at" } else { "by" },
                names.address(frame)
            ));
        }
    }
}
