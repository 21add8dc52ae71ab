//! Futexes in a mapped file, which host processes may wait on and wake too. `futex` calls this.
//!
//! A guest's wake is passed on to the host. The host's wake cannot reach a guest, which waits in our own queue.
//! So the scheduler watches the word instead, since whoever releases a futex changes it first.

use std::cell::Cell;

use zerocopy::IntoBytes;

use super::{Probe, Wait};
use crate::Kernel;
use crate::abi::{Nanos, Ptr};
use crate::host::HostPage;
use crate::memory::Memory;
use crate::time::SECOND;

/// A change that a guest may have made ends a wait only after this long, since a guest's wake would come sooner.
const GRACE: Nanos = SECOND;

/// A futex's word in the host's memory.
pub(super) struct OutsideWord {
    page: HostPage,
    offset: usize,
    file_name: String,
}

impl OutsideWord {
    /// The word, if host processes can reach it.
    pub fn at(memory: &mut Memory, word: Ptr<u32>) -> Option<Self> {
        let page = memory.page_open_to_host(word.addr)?;
        Some(Self { page, offset: word.addr.page_offset(), file_name: memory.name_of_file_at(word.addr) })
    }

    /// Wakes up to `count` host threads, and says how many there were.
    pub fn wake(&self, k: &Kernel, bits: u32, count: usize) -> usize {
        let woken = if count == 0 { 0 } else { self.page.wake(self.offset, bits, count) };
        if woken > 0 {
            self.note_outside(k);
        }
        woken
    }

    /// A wait that ends when the word stops being `expected`, as it is now.
    pub fn wait_for_change(self, k: &Kernel, expected: u32) -> Wait {
        let watch = Watch {
            word: self,
            last_value: Cell::new(Some(expected)),
            last_activity: Cell::new(k.scheduler.activity),
            expected,
            gives_up_at: Cell::new(None),
        };
        Wait::until(move |k, probe| watch.has_ended(k, probe))
    }

    /// A word in a lost page has no value.
    fn value(&self) -> Option<u32> {
        let mut value = 0_u32;
        self.page.read(self.offset, value.as_mut_bytes()).ok()?;
        Some(value)
    }

    fn note_outside(&self, k: &Kernel) {
        k.memory.note_outside(format_args!("it shared a futex in {} with a process outside", self.file_name));
    }
}

struct Watch {
    word: OutsideWord,
    expected: u32,
    /// The word and the scheduler's activity at the last look.
    last_value: Cell<Option<u32>>,
    last_activity: Cell<u64>,
    gives_up_at: Cell<Option<Nanos>>,
}

impl Watch {
    fn has_ended(&self, k: &Kernel, probe: &mut Probe) -> bool {
        probe.watches_memory = true;
        let value = self.word.value();
        let has_changed = self.last_value.replace(value) != value;
        let has_guest_run = self.last_activity.replace(k.scheduler.activity) != k.scheduler.activity;
        if has_changed && !has_guest_run {
            self.word.note_outside(k);
            return true;
        }
        if value == Some(self.expected) {
            self.gives_up_at.set(None);
            return false;
        }
        // Waking too early is allowed, and only a run that is reproducible has something to lose by it.
        if k.outside_influence().is_some() {
            return true;
        }
        let deadline = self.gives_up_at.get().unwrap_or(k.clock.now() + GRACE);
        self.gives_up_at.set(Some(deadline));
        probe.changes_at(deadline);
        k.has_passed(Some(deadline))
    }
}
