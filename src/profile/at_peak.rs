//! A figure's value at the latest peak, which is known only after it has passed. The ledger keeps one for each call
//! stack, a whole tree for each process, and a scope for each of its stacks.

/// A figure is noted just before it first changes after a peak. So one with an older note still holds what it held then.
///
/// A peak is known by its bytes, since each is higher than the last.
#[derive(Clone, Copy, Default)]
pub struct AtPeak {
    noted: u64,
    peak: u64,
}

impl AtPeak {
    #[inline]
    pub fn before_change(&mut self, present: u64, peak: u64) {
        if self.peak != peak {
            *self = Self { noted: present, peak };
        }
    }

    pub fn value(self, present: u64, peak: u64) -> u64 {
        if self.peak == peak { self.noted } else { present }
    }
}
