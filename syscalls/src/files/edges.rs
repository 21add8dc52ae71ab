//! How files tell `epoll` that they may have become ready.
//!
//! Counting those times is enough for edge-triggered interests. Some files also ring the interests that have fallen
//! asleep on them, so that a wait need not look at thousands of idle ones.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use super::epoll::Sleeper;

/// How many times a file has become ready in each direction.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Edges {
    pub input: u64,
    pub output: u64,
}

impl Edges {
    pub fn after(self, input: bool, output: bool) -> Self {
        Self { input: self.input + u64::from(input), output: self.output + u64::from(output) }
    }
}

/// The edges of a file that rings this at every change which could make it ready.
#[derive(Default)]
pub struct Bell {
    edges: Cell<Edges>,
    sleepers: RefCell<Vec<Weak<Sleeper>>>,
}

impl Bell {
    pub fn edges(&self) -> Edges {
        self.edges.get()
    }

    pub fn note_edge(&self, input: bool, output: bool) {
        self.edges.update(|edges| edges.after(input, output));
        self.ring();
    }

    /// On its own, this is for a change that is no edge.
    pub fn ring(&self) {
        for sleeper in self.sleepers.borrow_mut().drain(..).filter_map(|sleeper| sleeper.upgrade()) {
            sleeper.wake();
        }
    }

    pub(super) fn wake_at_next_ring(&self, sleeper: &Rc<Sleeper>) {
        let mut sleepers = self.sleepers.borrow_mut();
        sleepers.retain(|earlier| earlier.strong_count() > 0);
        sleepers.push(Rc::downgrade(sleeper));
    }
}
