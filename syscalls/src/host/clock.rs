//! The host's time, as the guest's clock reads it.

use std::time::{Duration, Instant, SystemTime};

use super::tape;
use crate::abi::Nanos;

/// While nothing comes from the outside, a recorded clock may lag by this much.
const QUIET_LAG: Nanos = 10_000_000;

/// The date, for the profiler's own use.
pub(super) fn real_date() -> Nanos {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as Nanos
}

pub fn date() -> Nanos {
    tape::ask("date", real_date)
}

pub struct Stopwatch {
    start: Instant,
    /// The tape's surprises at the last exact reading.
    surprises: u64,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { start: Instant::now(), surprises: 0 }
    }

    /// Use this only for how long to wait, since a replay gets another answer.
    pub fn unrecorded(&self) -> Nanos {
        self.start.elapsed().as_nanos() as Nanos
    }

    pub fn read(&self) -> Nanos {
        tape::ask("time", || self.unrecorded())
    }

    /// On a tape, a reading that is only a little past `estimate` is taken for that, so that it needs no space. After any
    /// input it is exact, since the input may be a time.
    #[inline]
    pub fn read_near(&mut self, estimate: Nanos) -> Nanos {
        if !tape::is_on() {
            return self.unrecorded();
        }
        let lag = tape::news("lag", || {
            let allowed = if tape::surprises() == self.surprises { QUIET_LAG } else { 0 };
            Some(self.unrecorded().saturating_sub(estimate)).filter(|&lag| lag > allowed)
        });
        self.surprises = tape::surprises();
        estimate.saturating_add(lag.unwrap_or(0))
    }

    /// How long it will be until it shows `reading`. A replay waits for nothing.
    pub fn time_until(&self, reading: Nanos) -> Option<Duration> {
        let mut left = Duration::ZERO;
        let is_early = tape::news("early", || {
            left = Duration::from_nanos(reading.checked_sub(self.unrecorded())?);
            Some(())
        });
        is_early.map(|()| left)
    }
}
