//! What a run takes from the real world, and so why another run may differ: the date, secure random bytes, and the
//! doings of processes outside.
//!
//! Every area reports here. The session reads the verdict, and says which requests are a runtime's own.

use std::fmt::Display;

use crate::Kernel;
use crate::abi::Addr;
use crate::random::GRND_NONBLOCK;
use crate::time::{CLOCK_REALTIME, ClockChoice};

const GETTIMEOFDAY: u64 = 96;
const TIME: u64 = 201;
const CLOCK_GETTIME: u64 = 228;
const GETRANDOM: u64 = 318;

#[derive(Default)]
pub struct Inputs {
    /// The first thing from outside that may have changed the run.
    outside_influence: Option<String>,
    has_taken_date: bool,
    has_real_bytes_from_cpu: bool,
    has_talked: bool,
    has_removed_by_age: bool,
    /// The call that is being made is a runtime's own.
    pub is_for_runtime: bool,
}

impl Inputs {
    pub fn new(clock: ClockChoice) -> Self {
        let cause = (clock == ClockChoice::Host).then(|| "it ran on the host's clock".to_owned());
        Self { outside_influence: cause, ..Self::default() }
    }
}

/// A call that a C library or a language's runtime may be making for itself. Only its caller tells.
#[derive(Clone, Copy)]
pub enum InputRequest {
    /// `getrandom` with `GRND_NONBLOCK`.
    RandomBytes { buffer: Addr, length: u64 },
    /// `time`.
    Seconds,
    /// `clock_gettime` or `gettimeofday`.
    Date,
}

impl Kernel {
    /// The syscall that the current thread has stopped at, if it matters who makes it.
    #[inline]
    pub fn input_request(&self) -> Option<InputRequest> {
        let regs = &self.task().context.regs;
        let is_date_untaken = !self.inputs.has_taken_date && !self.clock.is_virtual();
        match regs.rax {
            GETRANDOM if regs.rdx as u32 == GRND_NONBLOCK && self.config.seed.is_none() => {
                Some(InputRequest::RandomBytes { buffer: Addr(regs.rdi), length: regs.rsi })
            }
            TIME if is_date_untaken => Some(InputRequest::Seconds),
            GETTIMEOFDAY if is_date_untaken => Some(InputRequest::Date),
            CLOCK_GETTIME if is_date_untaken && regs.rdi as i32 == CLOCK_REALTIME => Some(InputRequest::Date),
            _ => None,
        }
    }

    /// Says that a runtime makes that call for itself. It gets a hash seed, or a date that does not mark the run.
    pub fn serve_for_runtime(&mut self) {
        self.inputs.is_for_runtime = true;
    }

    pub fn outside_influence(&self) -> Option<&str> {
        self.inputs.outside_influence.as_deref()
    }

    pub fn has_given_real_date(&self) -> bool {
        self.inputs.has_taken_date
    }

    pub fn has_given_real_bytes(&self) -> bool {
        self.random.has_given_real_bytes() || self.inputs.has_real_bytes_from_cpu
    }

    pub fn note_real_bytes_from_cpu(&mut self) {
        self.inputs.has_real_bytes_from_cpu = true;
    }

    pub(crate) fn note_date_taken(&mut self) {
        self.inputs.has_taken_date = true;
    }

    /// Marks the run as not reproducible, and keeps the first cause. Its clock then has no reason left to lag.
    pub(crate) fn note_outside(&mut self, cause: impl Display) {
        if self.inputs.outside_influence.is_some() {
            return;
        }
        self.inputs.outside_influence = Some(cause.to_string());
        self.clock.follow_host();
        self.follow_host_file_times();
    }

    /// Does the same when the guest deals with a process outside, which may be harmed by what is pinned.
    pub(crate) fn note_talk(&mut self, cause: impl Display) {
        self.warn_of_pinned_talk(&cause);
        self.note_outside(cause);
    }

    /// The guest has sent a datagram, which gets no answer that could change a run with a virtual clock.
    pub(crate) fn note_message_sent(&mut self) {
        const CAUSE: &str = "it sent a message to a socket outside";
        self.warn_of_pinned_talk(&CAUSE);
        if !self.clock.is_virtual() {
            self.note_outside(CAUSE);
        }
    }

    fn warn_of_pinned_talk(&mut self, cause: &dyn Display) {
        if std::mem::replace(&mut self.inputs.has_talked, true) {
            return;
        }
        let (pinned, options) = match (self.clock.is_virtual(), self.config.seed.is_some()) {
            (true, true) => ("the date is 2036 and keys are predictable", "--clock=virtual and --seed"),
            (true, false) => ("the date is 2036", "--clock=virtual"),
            (false, true) => ("keys are predictable", "--seed"),
            (false, false) => return,
        };
        let options = if self.config.hermetic.is_some() { "--hermetic" } else { options };
        self.warn(format!(
            "the program talks to the outside while {pinned}: {cause}; against a real service, drop {options}"
        ));
    }

    /// The guest has removed a file from before the run, after a look at its times.
    pub(crate) fn note_removal_by_age(&mut self, path: impl Display) {
        if !std::mem::replace(&mut self.inputs.has_removed_by_age, true) {
            self.warn(format!(
                "the program read the time of {path} and removed it; the date is pinned to 2036, so every file \
                 looks years old; to keep real files safe, drop --hermetic and --clock=virtual"
            ));
        }
    }
}
