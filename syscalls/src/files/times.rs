//! The times that `stat` shows. `inodes` asks for them, and every call that changes a host file records that here.
//!
//! A file that the guest has changed shows the guest's own date, so that runs repeat and no file lies in the
//! guest's future. Any other shows the host's times.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::abi::{FileKind, Nanos, Timespec};
use crate::host::{self, FileKey, Metadata};
use crate::time::ClockChoice;

const FOR_EVER: Timespec = Timespec { seconds: i64::MAX, nanos: 0 };
const NEVER: Timespec = Timespec { seconds: i64::MIN, nanos: 0 };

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

/// The times that a change in this run gave a file.
struct OwnTimes {
    times: Times,
    /// A later modification time on the host is somebody else's doing, and then the host's times show again.
    hold_until: Timespec,
}

pub(super) struct FileTimes {
    /// A real clock counts as the host's once it follows that.
    clock: ClockChoice,
    /// The host's date when the run began.
    began: Timespec,
    own: FxHashMap<FileKey, OwnTimes>,
    /// The date of the guest's latest change.
    last_change: Nanos,
    /// Under a virtual clock, the files from before the run whose times the guest has seen.
    seen_as_old: FxHashSet<FileKey>,
}

impl FileTimes {
    pub fn new(clock: ClockChoice) -> Self {
        Self {
            clock,
            began: host::date().into(),
            own: FxHashMap::default(),
            last_change: 0,
            seen_as_old: FxHashSet::default(),
        }
    }

    /// The guest's clock has begun to follow the host's, so the host's times will do from now on.
    pub fn follow_host(&mut self, fixed: impl Iterator<Item = FileKey>) {
        if self.clock == ClockChoice::Real {
            self.clock = ClockChoice::Host;
            for key in fixed {
                self.own.entry(key).and_modify(|own| own.hold_until = NEVER);
            }
        }
    }

    /// How long the times of a change that has just been made will hold.
    fn new_hold(&self) -> Timespec {
        match self.clock {
            ClockChoice::Virtual => FOR_EVER,
            ClockChoice::Real => host::date().into(),
            ClockChoice::Host => NEVER,
        }
    }

    /// Keeps a file's times from showing changes that the profiler makes, or stores through a mapping.
    pub fn fix(&mut self, key: FileKey, time: Timespec) {
        if self.clock != ClockChoice::Host {
            let own =
                self.own.entry(key).or_insert(OwnTimes { times: Times::all(time), hold_until: FOR_EVER });
            own.hold_until = FOR_EVER;
        }
    }

    pub fn created(&mut self, key: FileKey, date: Nanos) {
        self.last_change = date;
        self.seen_as_old.remove(&key);
        self.own.insert(key, OwnTimes { times: Times::all(date.into()), hold_until: self.new_hold() });
    }

    /// The times of a file whose attributes have just been changed. `before` is how it was.
    pub fn touch(&mut self, before: Metadata, date: Nanos) -> &mut Times {
        let shown = self.of(before);
        let times = self.change(before.key, date);
        *times = Times { changed: date.into(), ..shown };
        times
    }

    pub fn modified(&mut self, key: FileKey, date: Nanos) {
        self.change(key, date).modified = date.into();
    }

    fn change(&mut self, key: FileKey, date: Nanos) -> &mut Times {
        self.last_change = date;
        let hold_until = self.new_hold();
        let own = self.own.entry(key).or_insert(OwnTimes { times: Times::all(date.into()), hold_until });
        if own.hold_until != FOR_EVER || hold_until == NEVER {
            own.hold_until = hold_until;
        }
        own.times.changed = date.into();
        &mut own.times
    }

    pub fn was_changed(&self, key: FileKey) -> bool {
        self.own.contains_key(&key)
    }

    /// Whether a guest changed this file at `date`. The clock stands still during a syscall.
    pub fn was_changed_at(&self, key: FileKey, date: Nanos) -> bool {
        self.own.get(&key).is_some_and(|own| own.times.changed == date.into())
    }

    pub fn was_any_changed_at(&self, date: Nanos) -> bool {
        self.last_change == date
    }

    fn own_times(&self, host: Metadata) -> Option<Times> {
        let own = self.own.get(&host.key)?;
        // The guest may have set a time in the future.
        let is_as_set = own.hold_until != NEVER && host.modified == own.times.modified;
        (host.modified <= own.hold_until || is_as_set).then_some(own.times)
    }

    pub fn of(&self, host: Metadata) -> Times {
        match self.own_times(host) {
            Some(times) => times,
            // Reading a file moves its access time, so one run would change the next.
            None if self.clock == ClockChoice::Virtual => Times::all(host.modified),
            None => Times { accessed: host.accessed, modified: host.modified, changed: host.changed },
        }
    }

    /// Whether a process outside has written to a file while the guest's clock may lag behind its time.
    pub fn is_fresh_from_outside(&self, host: Metadata) -> bool {
        self.clock == ClockChoice::Real
            && host.kind == FileKind::Regular
            && host.modified > self.began
            && self.own_times(host).is_none()
            && host.modified <= host::date().into()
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
