//! Ties the guest's clock to the real one. The [`super::Clock`] has one of these unless its date is pinned.
//!
//! The clock counts instructions, so that threads keep their order, and so it may run faster or slower than the
//! real one. It may lag until the run talks to the outside. It is never seen far ahead, since the run then waits.

use std::time::Duration;

use crate::abi::Nanos;
use crate::host::Stopwatch;

/// How far ahead a clock that counts instructions may be seen by a guest that only measures time.
const LOOSE_LEAD: Duration = Duration::from_secs(1);
/// How far ahead a time may be that could be compared with a file's, or with another process's.
const TIGHT_LEAD: Duration = Duration::from_millis(1);

pub struct RealPace {
    /// It began when the real clock showed the guest's first date.
    pub stopwatch: Stopwatch,
    /// Whether the guest's clock is read off the real one, and no longer counts instructions.
    pub follows: bool,
    /// The lead that the clock may have, if the guest has learnt the time since it was last within that.
    allowed_lead: Option<Duration>,
}

impl RealPace {
    pub fn new(follows: bool) -> Self {
        Self { stopwatch: Stopwatch::start(), follows, allowed_lead: None }
    }

    pub fn note_reading(&mut self) {
        self.allowed_lead.get_or_insert(if self.follows { TIGHT_LEAD } else { LOOSE_LEAD });
    }

    pub fn note_date_taken(&mut self) {
        self.allowed_lead = Some(TIGHT_LEAD);
    }

    /// How long the run must wait before it goes on, when its date is `elapsed` past the start date.
    pub fn delay(&mut self, elapsed: Nanos) -> Option<Duration> {
        let lead = self.allowed_lead?;
        let delay = self.stopwatch.time_until(elapsed.saturating_sub(lead.as_nanos() as Nanos));
        if delay.is_none() {
            self.allowed_lead = None;
        }
        delay
    }
}
