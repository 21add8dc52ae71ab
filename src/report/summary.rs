//! The few lines that are printed when a profiled program ends.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::function::{Function, FunctionKey, holder};
use super::with_commas;
use crate::profile::{FrameNames, LiveProfile, Measure, one_line};
use crate::stacks::Frames;

const HOLDERS_SHOWN: usize = 5;
/// Stacks and the data of libraries take up to about this much in any program.
const UNREMARKABLE: u64 = 1 << 20;

/// A figure for each holder.
#[derive(Default)]
pub(super) struct Holders(BTreeMap<FunctionKey, (Function, u64)>);

impl Holders {
    pub fn add(&mut self, holder: &Function, amount: u64) {
        let sum = &mut self.0.entry(holder.key()).or_insert_with(|| (holder.clone(), 0)).1;
        *sum = sum.saturating_add(amount);
    }

    /// The largest, with their shares.
    pub fn lines(self, most: usize, unit: &str) -> Vec<String> {
        let mut holders: Vec<(Function, u64)> = self.0.into_values().filter(|holder| holder.1 > 0).collect();
        holders.sort_by_key(|holder| std::cmp::Reverse(holder.1));
        let total = holders.iter().map(|holder| holder.1).fold(0, u64::saturating_add);
        let width = with_commas(total).len();
        let line = |(holder, amount): &(Function, u64)| {
            format!(
                "  {:5.1}% {:>width$}{unit}  {}",
                100.0 * *amount as f64 / total as f64,
                with_commas(*amount),
                one_line(&holder.short_label())
            )
        };
        holders.iter().take(most).map(line).collect()
    }
}

/// `touched` is the peak of written anonymous memory, and `allocators` those that were found.
pub fn lines(
    profile: &LiveProfile,
    touched: u64,
    allocators: &BTreeSet<String>,
    names: &Frames,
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
fn holders(profile: &LiveProfile, names: &Frames) -> Vec<String> {
    let (peak, mut holders, mut functions) = (profile.peak(), Holders::default(), FxHashMap::default());
    for (_, stack, figures) in profile.stacks().filter(|(.., figures)| figures.bytes_at_peak > 0) {
        let calls = stack.into_iter().flat_map(|id| {
            let name = || {
                names
                    .labels(id)
                    .iter()
                    .zip(names.calls(id))
                    .map(|(label, call)| Function::new(label, names.is_library(id, call)))
                    .collect()
            };
            Vec::clone(functions.entry(id).or_insert_with(name))
        });
        holders.add(&holder(calls), figures.bytes_at_peak);
    }
    let mut lines = holders.lines(HOLDERS_SHOWN, " B");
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
