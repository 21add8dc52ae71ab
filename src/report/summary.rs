//! The few lines that are printed when a profiled program ends.

use super::with_commas;
use crate::profile::{FrameNames, Profile};

const HOLDERS_SHOWN: usize = 5;

/// The exact peak, its largest holders, and how the file's peak snapshot differs from it.
pub fn peak(profile: &Profile, names: &dyn FrameNames) -> Vec<String> {
    let peak = profile.peak();
    let mut lines = vec![format!(
        "Peak heap: {} B in {} block{}, plus {} B of allocator overhead, after {} instructions",
        with_commas(peak.totals.heap),
        with_commas(peak.blocks),
        if peak.blocks == 1 { "" } else { "s" },
        with_commas(peak.totals.extra),
        with_commas(peak.when.instructions),
    )];
    let width = with_commas(peak.totals.heap).len();
    for (frame, bytes) in profile.holders_at_peak(names).into_iter().take(HOLDERS_SHOWN) {
        let share = 100.0 * bytes as f64 / peak.totals.heap as f64;
        // The real function says more than an allocation helper that was inlined into it.
        let label = names.labels(frame).pop().unwrap_or_default();
        lines.push(format!("  {share:5.1}% {:>width$} B  {label}", with_commas(bytes)));
    }
    match profile.snapshots().iter().find(|snapshot| snapshot.is_peak) {
        Some(marked) if marked.totals.heap != peak.totals.heap => lines.push(format!(
            "The file's peak snapshot has {} B: like Massif's, it is taken before a free, counts overhead, \
             and allows --peak-inaccuracy",
            with_commas(marked.totals.heap)
        )),
        None if peak.totals.heap > 0 => {
            lines.push(
                "The file marks no peak: like Massif, it takes one before a free, and nothing was freed"
                    .to_owned(),
            );
        }
        _ => {}
    }
    lines
}
