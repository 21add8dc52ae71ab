//! Lets the user end work of the profiler's own, such as a scan, during which no guest could take the signal.

use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::Relaxed};

use super::real_date;
use crate::abi::{Nanos, Signal};
use crate::time::SECOND;

/// `timeout` and wrappers that pass signals on make one request arrive twice, this close together.
const ECHO: Nanos = SECOND / 5;
/// Work that ends within this long is finished, since that is quick and loses nothing.
const GRACE: Nanos = SECOND;

/// The date and the signal of the latest request to end, or 0.
static REQUESTED_AT: AtomicU64 = AtomicU64::new(0);
static REQUEST: AtomicI32 = AtomicI32::new(0);
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);

/// The signal handler calls this.
pub(super) fn note_request(signal: Signal) {
    REQUEST.store(signal.number(), Relaxed);
    REQUESTED_AT.store(real_date(), Relaxed);
}

/// Whether to stop waiting for a reader. Any request to end counts, even one that the guest has had.
pub(super) fn gives_up_waiting() -> bool {
    give_up_if(REQUESTED_AT.load(Relaxed) != 0)
}

#[inline]
fn give_up_if(is_due: bool) -> bool {
    if is_due {
        HAS_GIVEN_UP.store(true, Relaxed);
    }
    is_due
}

/// The signal for which some work was given up.
pub fn interrupting_signal() -> Option<Signal> {
    Signal::new(REQUEST.load(Relaxed)).ok().filter(|_| HAS_GIVEN_UP.load(Relaxed))
}

/// Watches for a new request to end during one piece of work. An earlier one has gone to the guest.
#[derive(Clone, Copy)]
pub struct Interruption {
    began: Nanos,
    new_after: Nanos,
}

impl Interruption {
    pub fn watch() -> Self {
        Self { began: real_date(), new_after: REQUESTED_AT.load(Relaxed) + ECHO }
    }

    /// Whether the work should be given up.
    #[inline]
    pub fn is_due(self) -> bool {
        give_up_if(REQUESTED_AT.load(Relaxed) > self.new_after && real_date() > self.began + GRACE)
    }
}
