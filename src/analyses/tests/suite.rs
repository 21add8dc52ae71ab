//! Which test is running, and whether its own code is. The session and the harnesses' hooks both move this on.
//!
//! A suite's tests run one after the other, each in a process of its own. So whatever any process allocates while a test
//! is open is that test's.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;

use emumassif_syscalls::Pid;
use serde::{Deserialize, Serialize};

use crate::heap::CountingSwitch;

/// What runs the tests within a program.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Harness {
    /// The whole program is one test.
    None,
    Rust,
    Go,
    GoogleTest,
    /// Our plugin opens and closes the tests itself.
    Pytest,
}

/// What `--tests` tells each of the runs that it starts.
#[derive(Serialize, Deserialize)]
pub struct SuitePlan {
    pub name: String,
    pub harness: Harness,
    /// The file of the tests, which a shell starts.
    pub program: PathBuf,
}

#[derive(Default)]
struct Progress {
    current: Option<Rc<str>>,
    /// The count of instructions at which it was last opened.
    opened_at: u64,
    /// It has each test that has been open.
    instructions: BTreeMap<Rc<str>, u64>,
    failed: BTreeSet<Rc<str>>,
}

pub struct Suite {
    pub plan: SuitePlan,
    pub switch: CountingSwitch,
    /// The processes that were there when the latest test was announced.
    pub older_processes: Cell<Option<Vec<Pid>>>,
    progress: RefCell<Progress>,
}

impl Suite {
    pub fn new(plan: SuitePlan) -> Self {
        Self {
            plan,
            switch: CountingSwitch::default(),
            older_processes: Cell::default(),
            progress: RefCell::default(),
        }
    }

    /// This test comes next.
    pub fn announce(&self, name: &str, instructions: u64) {
        self.close(instructions);
        self.progress.borrow_mut().current = Some(name.into());
    }

    pub(super) fn current(&self) -> Option<Rc<str>> {
        self.progress.borrow().current.clone()
    }

    pub fn open(&self, instructions: u64) {
        let progress = &mut *self.progress.borrow_mut();
        if let Some(name) = &progress.current
            && !self.switch.replace(true)
        {
            progress.opened_at = instructions;
            progress.instructions.entry(name.clone()).or_default();
        }
    }

    pub fn close(&self, instructions: u64) {
        let progress = &mut *self.progress.borrow_mut();
        if self.switch.replace(false)
            && let Some(total) =
                progress.current.as_ref().and_then(|name| progress.instructions.get_mut(name))
        {
            *total += instructions.saturating_sub(progress.opened_at);
        }
    }

    /// The latest test has failed.
    pub fn note_failure(&self) {
        let progress = &mut *self.progress.borrow_mut();
        progress.failed.extend(progress.current.clone());
    }

    /// Go's subtests share their test's process, and so its outcome.
    pub(super) fn has_failed(&self, name: &str) -> bool {
        let test =
            name.split_once('/').filter(|_| self.plan.harness == Harness::Go).map_or(name, |(test, _)| test);
        self.progress.borrow().failed.contains(test)
    }

    /// The instructions since it was opened were not the test's after all.
    pub(super) fn cancel(&self) {
        self.switch.set(false);
    }

    /// The instructions of each test that has been open, up to `now`.
    pub(super) fn instructions(&self, now: u64) -> BTreeMap<Rc<str>, u64> {
        let progress = self.progress.borrow();
        let mut totals = progress.instructions.clone();
        if self.switch.get()
            && let Some(total) = progress.current.as_ref().and_then(|name| totals.get_mut(name))
        {
            *total += now.saturating_sub(progress.opened_at);
        }
        totals
    }
}
