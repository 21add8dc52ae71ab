//! Ties the guest's clock to the real one. The [`super::Clock`] has one of these unless its date is pinned.
//!
//! The clock counts instructions, so that threads keep their order, and so it may run faster or slower than the
//! real one. It may lag until the run talks to the outside. It is never seen far ahead, since the run then waits.

use std::time::{Duration, Instant};

use super::SECOND;
use crate::abi::Nanos;
use crate::host;

/// How far ahead a clock that counts instructions may be seen.
const LEAD_WHILE_COUNTING: Duration = Duration::from_secs(1);
/// One that follows the real clock is only ahead by the steps that keep its readings apart.
const LEAD_WHILE_FOLLOWING: Duration = Duration::from_millis(1);

pub struct RealPace {
    /// The guest's first date.
    pub start_date: Nanos,
    /// When the real clock shows that date.
    start: Instant,
    /// Whether the guest's clock is read off the real one, and no longer counts instructions.
    pub follows: bool,
    /// The guest has learnt the time since the real clock was last close enough.
    pub was_seen: bool,
}

impl RealPace {
    /// The date starts at the next whole second. So no fresh file lies in the future, and fractions of a second,
    /// on which programs branch, are the same in every run.
    pub fn counting() -> Self {
        let date = host::date();
        let start_date = date.next_multiple_of(SECOND);
        let start = Instant::now() + Duration::from_nanos(start_date - date);
        Self { start_date, start, follows: false, was_seen: false }
    }

    pub fn following() -> Self {
        Self { start_date: host::date(), start: Instant::now(), follows: true, was_seen: false }
    }

    /// The real time since the start date, or 0 before it.
    pub fn elapsed(&self) -> Nanos {
        self.start.elapsed().as_nanos() as Nanos
    }

    /// How long the run must wait before it goes on, when its clock is `elapsed` past the start date.
    pub fn delay(&mut self, elapsed: Nanos) -> Option<Duration> {
        if !self.was_seen {
            return None;
        }
        let lead = if self.follows { LEAD_WHILE_FOLLOWING } else { LEAD_WHILE_COUNTING };
        let shown = self.start + Duration::from_nanos(elapsed);
        let delay = shown.checked_duration_since(Instant::now() + lead);
        self.was_seen = delay.is_some();
        delay
    }
}
