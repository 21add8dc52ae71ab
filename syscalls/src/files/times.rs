//! The times that `stat` shows. `inodes` asks for them, and every call that changes a host file records that here.
//!
//! They are the host's, since programs store them and compare them with what native runs see. Under a virtual clock,
//! a file that the guest has changed shows the guest's own date instead, so that runs repeat.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::abi::{Nanos, Timespec};
use crate::host::{self, FileKey, Metadata};
use crate::time::ClockChoice;

#[derive(Clone, Copy)]
pub(super) struct Times {
    pub accessed: Timespec,
    pub modified: Timespec,
    pub changed: Timespec,
}

impl Times {
    fn all(time: Timespec) -> Self {
        Self { accessed: time, modified: time, changed: time }
    }
}

pub(super) struct FileTimes {
    /// A real clock counts as the host's once it follows that.
    clock: ClockChoice,
    /// The times of the guest's changes, by its own clock. inotify knows those changes by them.
    own: FxHashMap<FileKey, Times>,
    /// The date of the guest's latest change.
    last_change: Nanos,
    /// Under a virtual clock, the files from before the run whose times the guest has seen.
    seen_as_old: FxHashSet<FileKey>,
    /// Under a real clock, the profiler's output directories. Each keeps the times that it first showed, until the
    /// guest changes it.
    held: FxHashMap<FileKey, Option<Times>>,
    /// The latest real time that the guest has seen on a file, or has given one by changing it.
    latest_known: Timespec,
}

impl FileTimes {
    pub fn new(clock: ClockChoice) -> Self {
        Self {
            clock,
            own: FxHashMap::default(),
            last_change: 0,
            seen_as_old: FxHashSet::default(),
            held: FxHashMap::default(),
            latest_known: Timespec::default(),
        }
    }

    /// The run has talked to the outside, whose changes to the profiler's directories must show from now on.
    pub fn follow_host(&mut self) {
        if self.clock == ClockChoice::Real {
            self.clock = ClockChoice::Host;
            self.held.clear();
        }
    }

    /// Keeps a directory's times from showing the changes that the profiler makes.
    pub fn hold(&mut self, key: FileKey, virtual_time: Timespec) {
        if self.clock == ClockChoice::Virtual {
            self.own.entry(key).or_insert(Times::all(virtual_time));
        } else if self.clock == ClockChoice::Real {
            self.held.entry(key).or_default();
        }
    }

    pub fn created(&mut self, key: FileKey, date: Nanos) {
        self.seen_as_old.remove(&key);
        *self.change(key, date) = Times::all(date.into());
    }

    pub fn forget(&mut self, key: FileKey) {
        self.own.remove(&key);
        self.seen_as_old.remove(&key);
    }

    /// The virtual times of a file whose attributes have just been changed. `before` is how it was.
    pub fn touch(&mut self, before: Metadata, date: Nanos) -> &mut Times {
        self.own.entry(before.key).or_insert(Times::all(before.modified));
        self.change(before.key, date)
    }

    pub fn modified(&mut self, key: FileKey, date: Nanos) {
        self.change(key, date).modified = date.into();
    }

    fn change(&mut self, key: FileKey, date: Nanos) -> &mut Times {
        self.last_change = date;
        if self.clock == ClockChoice::Real {
            self.latest_known = host::date().into();
            self.held.entry(key).and_modify(|times| *times = None);
        }
        let times = self.own.entry(key).or_insert(Times::all(date.into()));
        times.changed = date.into();
        times
    }

    pub fn was_changed(&self, key: FileKey) -> bool {
        self.own.contains_key(&key)
    }

    /// Whether a guest changed this file at `date`. The clock stands still during a syscall.
    pub fn was_changed_at(&self, key: FileKey, date: Nanos) -> bool {
        self.own.get(&key).is_some_and(|times| times.changed == date.into())
    }

    pub fn was_any_changed_at(&self, date: Nanos) -> bool {
        self.last_change == date
    }

    pub fn show(&mut self, file: Metadata) -> Times {
        if self.clock == ClockChoice::Virtual {
            // Reading a file moves its access time, so one run would change the next.
            return self.own.get(&file.key).copied().unwrap_or(Times::all(file.modified));
        }
        let mut times = Times { accessed: file.accessed, modified: file.modified, changed: file.changed };
        if let Some(held) = self.held.get_mut(&file.key) {
            times = *held.get_or_insert(times);
        }
        for time in [times.accessed, times.modified, times.changed] {
            // A file that is dated in the real future lies in a native program's future too.
            if time > self.latest_known && time <= host::date().into() {
                self.latest_known = time;
            }
        }
        times
    }

    pub fn knows_time_after(&self, date: Nanos) -> bool {
        self.latest_known > date.into()
    }

    /// The guest has asked for a file's status.
    pub fn note_seen(&mut self, key: FileKey) {
        if self.clock == ClockChoice::Virtual && !self.was_changed(key) {
            self.seen_as_old.insert(key);
        }
    }

    /// Whether the guest may take a file for years older than it is.
    pub fn was_seen_as_old(&self, key: FileKey) -> bool {
        self.seen_as_old.contains(&key)
    }
}
