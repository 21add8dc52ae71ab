//! `timespec` and `timeval`, and their conversion to the nanoseconds that every clock and timeout counts.

use super::Errno;

/// A duration, or an instant on one of the guest's clocks.
pub type Nanos = u64;

const PER_SECOND: u64 = 1_000_000_000;
const PER_MICROSECOND: u64 = 1000;
/// About 146 years. A few such times can be added without overflow.
const LONGEST: Nanos = Nanos::MAX / 4;

super::guest_struct! {
    #[derive(PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
    pub struct Timespec {
        pub seconds: i64,
        pub nanos: i64,
    }

    pub struct Timeval {
        pub seconds: i64,
        pub micros: i64,
    }
}

impl Timespec {
    /// Checks a guest's value. Centuries saturate, leaving room to add them to a clock.
    pub fn to_nanos(self) -> Result<Nanos, Errno> {
        if self.seconds < 0 || !(0..PER_SECOND as i64).contains(&self.nanos) {
            return Err(Errno::EINVAL);
        }
        Ok((self.seconds as u64).saturating_mul(PER_SECOND).min(LONGEST) + self.nanos as u64)
    }
}

impl From<Nanos> for Timespec {
    fn from(nanos: Nanos) -> Self {
        Self { seconds: (nanos / PER_SECOND) as i64, nanos: (nanos % PER_SECOND) as i64 }
    }
}

impl From<Timeval> for Timespec {
    fn from(time: Timeval) -> Self {
        Self { seconds: time.seconds, nanos: time.micros.saturating_mul(PER_MICROSECOND as i64) }
    }
}

impl From<Nanos> for Timeval {
    fn from(nanos: Nanos) -> Self {
        Self { seconds: (nanos / PER_SECOND) as i64, micros: (nanos % PER_SECOND / PER_MICROSECOND) as i64 }
    }
}
