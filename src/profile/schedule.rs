//! Which snapshots a `LiveProfile` takes, and which survive.
//!
//! The rules are Massif's, so that our files equal its.

use super::{LiveSnapshot, Settings};

#[derive(Clone)]
pub(super) struct SnapshotSchedule {
    snapshots: Vec<LiveSnapshot>,
    capacity: usize,
    detailed_frequency: u32,
    peak_inaccuracy: f64,
    plain_in_a_row: u32,
    /// The least time between ordinary snapshots, which grows with each thinning.
    gap: u64,
    next_due: u64,
    /// A total above this is a new peak.
    peak_to_beat: u64,
}

impl SnapshotSchedule {
    pub fn new(settings: &Settings) -> Self {
        Self {
            snapshots: Vec::new(),
            capacity: settings.max_snapshots,
            detailed_frequency: settings.detailed_frequency,
            peak_inaccuracy: settings.peak_inaccuracy,
            plain_in_a_row: 0,
            gap: 0,
            next_due: 0,
            peak_to_beat: 0,
        }
    }

    pub fn snapshots(&self) -> &[LiveSnapshot] {
        &self.snapshots
    }

    pub fn next_due(&self) -> u64 {
        self.next_due
    }

    pub fn peak_to_beat(&self) -> u64 {
        self.peak_to_beat
    }

    pub fn is_due(&self, time: u64) -> bool {
        time >= self.next_due
    }

    pub fn is_new_peak(&self, total: u64) -> bool {
        total > self.peak_to_beat
    }

    pub fn wants_detail(&self) -> bool {
        self.plain_in_a_row + 1 == self.detailed_frequency
    }

    pub fn add(&mut self, snapshot: LiveSnapshot) {
        self.plain_in_a_row = if snapshot.detail.is_some() { 0 } else { self.plain_in_a_row.wrapping_add(1) };
        if snapshot.is_peak {
            let total = snapshot.totals.sum();
            self.peak_to_beat = total.saturating_add((total as f64 * self.peak_inaccuracy / 100.0) as u64);
            for earlier in &mut self.snapshots {
                earlier.is_peak = false;
            }
        }
        let time = snapshot.time;
        self.snapshots.push(snapshot);
        if self.snapshots.len() == self.capacity {
            self.thin();
        }
        self.next_due = time.saturating_add(self.gap);
    }

    fn is_protected(&self, index: usize) -> bool {
        index == 0 || index + 1 == self.snapshots.len() || self.snapshots[index].is_peak
    }

    /// Halves the list, each time dropping the snapshot whose neighbours are closest in time.
    fn thin(&mut self) {
        for _ in 0..self.capacity / 2 {
            let candidates = (0..self.snapshots.len()).filter(|&index| !self.is_protected(index));
            let victim = candidates
                .min_by_key(|&index| self.snapshots[index + 1].time - self.snapshots[index - 1].time);
            self.snapshots.remove(victim.expect("at most three of ten or more are protected"));
        }
        let pairs = (1..self.snapshots.len())
            .filter(|&index| !(self.is_protected(index - 1) && self.is_protected(index)));
        self.gap =
            pairs.map(|index| self.snapshots[index].time - self.snapshots[index - 1].time).min().unwrap_or(0);
    }
}
