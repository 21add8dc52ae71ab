//! The few lines that are printed when a profiled program ends.

use std::collections::BTreeSet;

use super::with_commas;
use crate::profile::{FrameNames, Measure, Profile};

const HOLDERS_SHOWN: usize = 5;
/// Stacks and the data of libraries take up to about this much in any program.
const UNREMARKABLE: u64 = 1 << 20;

/// `touched` is the peak of written anonymous memory, and `allocators` those that were found.
pub fn lines(
    profile: &Profile,
    touched: u64,
    allocators: &BTreeSet<String>,
    names: &dyn FrameNames,
) -> Vec<String> {
    let (peak, measure) = (profile.peak(), profile.settings().measure);
    let [bytes, blocks, extra, when] =
        [peak.totals.heap, peak.blocks, peak.totals.extra, peak.when.instructions].map(with_commas);
    let plural = if peak.blocks == 1 { "" } else { "s" };
    let mut lines = vec![match measure {
        Measure::Nothing => "The heap was not profiled, because of --heap=no".to_owned(),
        Measure::Blocks if peak.totals.heap == 0 => {
            "Peak heap: 0 B, since no allocation was seen that was not ignored".to_owned()
        }
        Measure::Blocks => format!(
            "Peak heap: {bytes} B in {blocks} block{plural}, plus {extra} B of allocator overhead, after {when} instructions"
        ),
        Measure::MappedPages => format!("Peak of mapped pages: {bytes} B, after {when} instructions"),
        Measure::ResidentPages => format!("Peak of resident pages: {bytes} B, after {when} instructions"),
    }];
    lines.extend(holders(profile, names));
    let allocators = allocators.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
    let allocators = if allocators.is_empty() { allocators } else { format!("; allocator: {allocators}") };
    lines.push(format!("Peak of touched anonymous memory: {} B{allocators}", with_commas(touched)));

    let explained = peak.totals.heap + peak.totals.extra;
    if measure == Measure::Blocks && touched > 2 * explained + UNREMARKABLE {
        lines.push(format!(
            "The heap explains only {}% of that. The rest is stacks, static data, or memory that the program \
             manages itself: --pages-as-heap=resident shows it",
            100 * explained / touched
        ));
    }
    lines
}

/// The exact peak's largest holders, and how the file's peak snapshot differs from it.
fn holders(profile: &Profile, names: &dyn FrameNames) -> Vec<String> {
    let (peak, mut lines) = (profile.peak(), Vec::new());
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
