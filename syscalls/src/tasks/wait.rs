//! What a parked task waits for.
//!
//! Most waits are a condition that the scheduler checks whenever it changes tasks, so the code that makes
//! one true has nobody to wake. Futexes and deadlines, of which there can be thousands, are indexed.

use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::futex::FutexWait;
use crate::Kernel;
use crate::abi::{Events, Nanos, Pid};
use crate::host::{self, HostFd, HostWait};

type Condition = Box<dyn Fn(&Kernel, &mut Probe) -> bool>;

/// What becomes of a call that a signal handler interrupts.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Restart {
    /// It fails with EINTR.
    #[default]
    Never,
    /// It starts again if the handler has `SA_RESTART`.
    IfAsked,
    Always,
}

#[derive(Default)]
pub struct Wait {
    pub(super) condition: Option<Condition>,
    pub(super) futex: Option<FutexWait>,
    pub(super) deadline: Option<Nanos>,
    pub(super) restart: Restart,
    /// Only a signal that kills the process ends it.
    pub(super) uninterruptible: bool,
    /// It asked to be woken by a signal, which the user may send: so it is no deadlock.
    pub(super) expects_signal: bool,
    /// It polls something outside, so its deadline passes in real time.
    pub(super) on_outside: bool,
}

impl Wait {
    pub fn until(condition: impl Fn(&Kernel, &mut Probe) -> bool + 'static) -> Self {
        Self { condition: Some(Box::new(condition)), ..Self::default() }
    }

    pub fn for_time(deadline: Nanos) -> Self {
        Self::default().or_until(Some(deadline))
    }

    pub fn for_signal() -> Self {
        Self::default().expecting_signal()
    }

    /// Tries again shortly, for something outside that gives no notice.
    pub fn to_retry_outside(k: &Kernel) -> Self {
        const INTERVAL: Nanos = 10_000_000;
        Self { on_outside: true, ..Self::for_time(k.clock.now() + INTERVAL) }
    }

    pub fn or_until(self, deadline: Option<Nanos>) -> Self {
        Self { deadline, ..self }
    }

    pub fn expecting_signal(self) -> Self {
        Self { expects_signal: true, ..self }
    }

    pub fn restartable(self) -> Self {
        Self { restart: Restart::IfAsked, ..self }
    }

    pub fn uninterruptible(self) -> Self {
        Self { uninterruptible: true, ..self }
    }
}

/// Passed to whoever checks readiness. It gathers their questions for the host into one call.
pub struct Probe {
    /// The thread on whose behalf the check is made.
    pub task: Pid,
    /// Set when a signal would make something ready.
    pub expects_signal: bool,
    /// Set when a host process's store to a mapped file would, which nothing announces.
    pub(super) watches_memory: bool,
    questions: Vec<HostWait>,
    answers: FxHashMap<*const HostFd, Events>,
    deadline: Option<Nanos>,
}

impl Probe {
    pub(crate) fn new(task: Pid) -> Self {
        Self {
            task,
            expects_signal: false,
            watches_memory: false,
            questions: Vec::new(),
            answers: FxHashMap::default(),
            deadline: None,
        }
    }

    /// What a host descriptor is ready for. That is nothing, until the host has been asked.
    pub fn host(&mut self, fd: &Rc<HostFd>, wanted: Events) -> Events {
        self.questions.push(HostWait::new(fd, wanted));
        self.answers.get(&Rc::as_ptr(fd)).map_or(Events::empty(), |&ready| ready & (wanted | Events::ALWAYS))
    }

    /// Says that the answer will change by itself at `time`.
    pub fn changes_at(&mut self, time: Nanos) {
        self.deadline = Some(self.deadline.map_or(time, |earlier| earlier.min(time)));
    }

    pub(super) fn deadline(&self) -> Option<Nanos> {
        self.deadline
    }

    pub(super) fn involves_host(&self) -> bool {
        !self.questions.is_empty()
    }

    /// Says whether anything is ready, and so whether to check again.
    pub(super) fn ask_host(&mut self, timeout: Option<Duration>) -> bool {
        self.sleep(timeout);
        self.take_answers()
    }

    /// The first half of [`Self::ask_host`], which may be done again. Says whether the host has news.
    pub(super) fn sleep(&mut self, timeout: Option<Duration>) -> bool {
        host::sleep(&mut self.questions, timeout)
    }

    pub(super) fn take_answers(&mut self) -> bool {
        let any = host::tell_readiness(&mut self.questions);
        for question in self.questions.drain(..).filter(|question| !question.ready.is_empty()) {
            *self.answers.entry(Rc::as_ptr(&question.fd)).or_insert(Events::empty()) |= question.ready;
        }
        any
    }
}

impl Kernel {
    /// Checks readiness for the current task, asking the host too if need be.
    pub(crate) fn probe<T>(&self, check: impl Fn(&mut Probe) -> T) -> T {
        let mut probe = Probe::new(self.current);
        let first = check(&mut probe);
        if probe.involves_host() && probe.ask_host(Some(Duration::ZERO)) { check(&mut probe) } else { first }
    }

    /// When the current call's timeout ends. Its first attempt decides.
    pub(crate) fn deadline_after(&mut self, timeout: Option<Nanos>) -> Option<Nanos> {
        let deadline = self.clock.now().saturating_add(timeout?);
        Some(*self.call().deadline.get_or_insert(deadline))
    }

    pub(crate) fn has_passed(&self, deadline: Option<Nanos>) -> bool {
        deadline.is_some_and(|deadline| deadline <= self.clock.now())
    }
}
