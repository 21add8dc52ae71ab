//! What the profiler says while it runs. Lines start with `==PID== `, as Valgrind's do.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io::{self, BufRead, ErrorKind, Write};
use std::rc::Rc;

use emumassif_syscalls::{OutputStream, borrow_inherited, status_line};

use super::output;
use super::sweep::staging;
use crate::options::{Options, Verbosity};
use crate::profile::{FrameId, FrameNames, one_line};

/// A program may cause a warning for each of thousands of files.
const MOST_KEPT_WARNINGS: usize = 100;

/// Nothing is allocated while `out` or `label` is borrowed, so the last resort can always write.
pub struct Log {
    out: RefCell<Box<dyn Write>>,
    /// It goes to a place that the user named, and not to standard error.
    has_own_place: bool,
    /// That place could not be written, so the rest goes to standard error.
    has_failed: Cell<bool>,
    verbosity: Verbosity,
    host_pid: String,
    /// The process that the next lines are about.
    label: RefCell<Rc<str>>,
    already_said: RefCell<BTreeSet<String>>,
    /// The warnings about the program, which its JSON profiles keep.
    kept: RefCell<Vec<String>>,
    names_counted: u32,
}

impl Log {
    pub fn open(options: &Options, host_pid: &str) -> Result<Self, String> {
        let mut names_counted = 0;
        let inherited = options.log_fd.and_then(borrow_inherited);
        let is_closed = options.log_fd.is_some() && inherited.is_none();
        let path = options
            .log_file
            .as_ref()
            .map(|pattern| pattern.expand(host_pid, options.program(), &mut names_counted));
        let has_own_place = path.is_some() || inherited.is_some();
        let staged = staging::log_path().filter(|_| has_own_place);
        let out: Box<dyn Write> = match (staged.or(path), inherited) {
            (Some(path), _) => output::open_log(&path)?,
            (None, Some(descriptor)) => Box::new(OutputStream::new(descriptor)),
            (None, None) => Box::new(OutputStream::new(io::stderr())),
        };
        let log = Self {
            out: RefCell::new(out),
            has_own_place,
            has_failed: Cell::new(false),
            verbosity: options.verbosity,
            host_pid: host_pid.to_owned(),
            label: RefCell::new(host_pid.into()),
            already_said: RefCell::default(),
            kept: RefCell::default(),
            names_counted,
        };
        // The run that a sweep keeps says the rest.
        if options.sweep_option().is_some() {
            return Ok(log);
        }
        if is_closed {
            log.warn("the descriptor given to --log-fd is not open, so the log goes to standard error");
        }
        for warning in &options.warnings {
            log.warn_once_of_host(warning.clone());
        }
        for note in &options.notes {
            log.detail(note);
        }
        Ok(log)
    }

    /// How far the log's own name has advanced `%n`.
    pub fn names_counted(&self) -> u32 {
        self.names_counted
    }

    pub fn speak_for(&self, label: &str) {
        self.label.replace(label.into());
    }

    pub fn speak_for_run(&self) {
        self.speak_for(&self.host_pid);
    }

    fn write_line(&self, fence: &str, text: &str) {
        let label = self.label.borrow().clone();
        let line = format!("{fence}{label}{fence} {}\n", one_line(text));
        status_line::clear();
        self.write(line.as_bytes());
    }

    fn write(&self, line: &[u8]) {
        let Err(error) = self.out.borrow_mut().write_all(line) else { return };
        // A reader that has gone or is stuck must not end the run.
        let is_readers_doing = matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::TimedOut);
        if self.has_own_place && !is_readers_doing && !self.has_failed.replace(true) {
            self.out.replace(Box::new(OutputStream::new(io::stderr())));
            self.error(&format!(
                "cannot write the log: {error}; make room for it. The rest of it follows here"
            ));
            self.write(line);
        }
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.get()
    }

    /// Copies another run's log into this one.
    pub fn append(&self, lines: impl BufRead) -> io::Result<()> {
        for line in lines.split(b'\n') {
            self.write(&[&line?[..], b"\n"].concat());
        }
        Ok(())
    }

    /// Prints a line that not even `-q` hides.
    pub fn always(&self, text: &str) {
        self.write_line("==", text);
    }

    /// Prints a line that the guest asked us to.
    pub fn for_guest(&self, text: &str) {
        self.write_line("**", text);
    }

    pub fn normal(&self, text: &str) {
        if self.verbosity >= Verbosity::Normal {
            self.always(text);
        }
    }

    pub fn detail(&self, text: &str) {
        if self.verbosity == Verbosity::Verbose {
            self.always(text);
        }
    }

    pub fn error(&self, text: &str) {
        self.always(&format!("Error: {text}"));
    }

    pub fn warn(&self, text: &str) {
        self.always(&format!("Warning: {text}"));
    }

    fn is_first_time(&self, subject: String) -> bool {
        self.already_said.borrow_mut().insert(subject)
    }

    /// A warning about the program, which is the same in every run.
    pub fn warn_once(&self, text: String) {
        self.keep(&text);
        self.warn_once_of_host(text);
    }

    fn keep(&self, warning: &str) {
        let mut kept = self.kept.borrow_mut();
        if kept.len() < MOST_KEPT_WARNINGS && !kept.iter().any(|known| known == warning) {
            kept.push(warning.to_owned());
        }
    }

    /// The last resort may have interrupted a change to them, and then gets none.
    pub fn kept_warnings(&self) -> Vec<String> {
        self.kept.try_borrow().map(|kept| kept.clone()).unwrap_or_default()
    }

    /// A warning about this machine or this command, which would make two runs' profiles differ if they kept it.
    pub fn warn_once_of_host(&self, text: String) {
        if self.is_first_time(text.clone()) {
            self.warn(&text);
        }
    }

    /// Warns with a backtrace, unless its innermost function and that one's caller have had a warning.
    pub fn warn_once_at(&self, text: &str, stack: &[FrameId], names: &dyn FrameNames) {
        let place = &stack[..stack.len().min(2)];
        if self.is_first_time(format!("{place:?}")) {
            self.keep(text);
            self.warn(text);
            self.backtrace(stack, names);
        }
    }

    pub fn backtrace(&self, stack: &[FrameId], names: &dyn FrameNames) {
        let mut preposition = "at";
        for &frame in stack {
            for label in names.labels(frame) {
                // A thread's, a process's or an interpreted frame has no address.
                let address =
                    Some(names.address(frame)).filter(|&address| address != 0 || preposition == "at");
                let place = address.map(|address| format!("0x{address:X}: ")).unwrap_or_default();
                self.always(&format!("   {preposition} {place}{label}"));
                preposition = "by";
            }
        }
    }
}
