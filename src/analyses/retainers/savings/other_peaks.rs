//! A saving lowers the peak only until another moment is the highest. This finds that limit from the detailed snapshots.

use crate::profile::types::Saving;
use crate::profile::{LiveProfile, SiteId};

/// A fall of this share of the saving keeps the promise.
const KEPT_SHARE: f64 = 0.8;
/// The savings are of a moment near the peak, so a stack may have next to nothing at the peak itself.
const MOST_GROWTH: f64 = 2.0;

/// Each stack is taken to shrink by the same share at every moment. The savings' stacks still have their sites' indices.
pub fn limit(savings: &mut [Saving], profile: &LiveProfile) {
    let detailed = profile.snapshots().iter().filter(|snapshot| snapshot.bytes_of(SiteId::ROOT).is_some());
    let mut moments = Vec::from_iter(
        detailed.map(|snapshot| (snapshot, (snapshot.totals.heap + snapshot.totals.extra) as f64)),
    );
    let totals = profile.peak().totals;
    let mut at_peak = (totals.heap + totals.extra) as f64;
    let mut highest = at_peak;
    for saving in savings {
        at_peak -= saving.bytes as f64;
        for held in &saving.stacks {
            let site = SiteId::from_index(held.stack);
            let own_at_peak = profile.figures(site).bytes_at_peak;
            for (snapshot, total) in &mut moments {
                let then = snapshot.bytes_of(site).unwrap_or(0);
                let growth = (then as f64 / own_at_peak.max(1) as f64).min(MOST_GROWTH);
                *total -= growth * held.bytes as f64;
            }
        }
        let next = moments.iter().map(|&(_, total)| total).fold(at_peak, f64::max);
        let fall = std::mem::replace(&mut highest, next) - next;
        saving.peak_falls_by = (fall < KEPT_SHARE * saving.bytes as f64).then_some(fall as u64);
    }
}
