//! The parts of resident memory over time. Pages come and go when no block does, so it has samples of its own.

use crate::profile::resident::{ResidentParts, ResidentSample};

/// The peak and the end are added to the evenly spaced samples.
const ADDED_SAMPLES: usize = 2;

#[derive(Clone)]
pub(super) struct Timeline {
    /// Sample N is of the time N × `gap`.
    samples: Vec<ResidentParts>,
    gap: u64,
    capacity: usize,
}

impl Timeline {
    pub fn new(most_samples: usize) -> Self {
        Self { samples: Vec::new(), gap: 1, capacity: most_samples - ADDED_SAMPLES }
    }

    #[inline]
    pub fn is_due(&self, time: u64) -> bool {
        time > self.gap.saturating_mul(self.samples.len() as u64)
    }

    /// Takes every sample that is due before `time`. `parts` has held since the last call to this or to `is_due`.
    #[cold]
    pub fn sample_until(&mut self, time: u64, parts: ResidentParts) {
        while self.is_due(time) {
            self.samples.push(parts);
            if self.samples.len() > self.capacity {
                self.samples = self.samples.iter().copied().step_by(2).collect();
                self.gap = self.gap.saturating_mul(2);
            }
        }
    }

    /// The samples in order of time, with these two among them.
    pub fn finished(&self, peak: ResidentSample, end: ResidentSample) -> Vec<ResidentSample> {
        let mut whole = self.clone();
        whole.sample_until(end.time, end.parts);
        let mut samples = Vec::new();
        for (index, &parts) in (0..).zip(&whole.samples) {
            samples.push(ResidentSample { time: index * whole.gap, parts });
        }
        // A sample shows the last state of its time, so it follows a peak of the same time.
        samples.insert(samples.partition_point(|sample| sample.time < peak.time), peak);
        // A turn that was broken off for a save has taken samples after the end's time.
        let latest = samples.last().map_or(0, |sample| sample.time);
        samples.push(ResidentSample { time: end.time.max(latest), ..end });
        samples
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(time: u64, bytes: u64) -> ResidentSample {
        ResidentSample { time, parts: ResidentParts { bytes, ..ResidentParts::default() } }
    }

    #[test]
    fn each_sample_shows_what_held_at_its_time() {
        let mut timeline = Timeline::new(10);
        timeline.sample_until(100, sample(0, 1).parts);
        timeline.sample_until(300, sample(0, 9).parts);
        let samples = timeline.finished(sample(100, 9), sample(1000, 2));
        let shown: Vec<_> = samples.iter().map(|sample| (sample.time, sample.parts.bytes)).collect();
        assert_eq!(
            shown,
            [
                (0, 1),
                (100, 9),
                (128, 9),
                (256, 9),
                (384, 2),
                (512, 2),
                (640, 2),
                (768, 2),
                (896, 2),
                (1000, 2)
            ]
        );
    }
}
