//! `--by=type`. One stack may allocate many types, so these rows come from what `--retainers` has stored, and not from
//! `grouping`.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::grouping::largest_first;
use super::model::{MomentChoice, StoredProfile};
use super::section::{RowLimit, share_rows};
use super::with_commas;
use crate::naming::names::shorten_all;
use crate::profile::types::HeapType;

/// A longer name loses its template arguments.
const LONGEST_NAME: usize = 60;

pub fn types_at(profile: &StoredProfile, choice: MomentChoice) -> Result<&[HeapType], String> {
    profile.run.as_ref().and_then(|run| run.types(choice)).ok_or_else(|| {
        format!(
            "cannot group by type: {} has no types for {}; a JSON profile has them for the peak and the end with \
             --retainers=yes, and a snapshot for the end with --retainers",
            profile.name,
            choice.phrase()
        )
    })
}

/// The bytes under each name, largest first.
pub fn sums(types: &[HeapType]) -> Vec<(Rc<str>, u64)> {
    let mut sums: FxHashMap<Rc<str>, u64> = FxHashMap::default();
    for heap_type in types {
        *sums.entry(heap_type.name.as_str().into()).or_default() += heap_type.bytes;
    }
    largest_first(sums)
}

fn details(heap_type: &HeapType) -> String {
    let [count, size, padding] = [heap_type.count, heap_type.size, heap_type.padding_bytes].map(with_commas);
    match heap_type {
        HeapType { unknown: true, count: 1, .. } => "1 block".to_owned(),
        HeapType { unknown: true, .. } => format!("{count} blocks, usually of {size} B"),
        HeapType { padding_bytes: 0, .. } => format!("{count} x {size} B"),
        _ => format!("{count} x {size} B, with {padding} B of padding"),
    }
}

/// `heap` is the moment's bytes, which those of the peak's types may be a little short of.
pub(super) fn rows(types: &[HeapType], heap: u64, limit: RowLimit) -> Vec<String> {
    let total = types.iter().map(|heap_type| heap_type.bytes).sum();
    let whole_names = types.iter().take(limit.count()).map(|heap_type| heap_type.name.as_str());
    let names = shorten_all(whole_names.clone()).into_iter().zip(whole_names);
    let names = Vec::from_iter(
        names.map(|(short, whole)| if whole.len() > LONGEST_NAME { short } else { whole.to_owned() }),
    );
    let labelled = names
        .iter()
        .zip(types)
        .map(|(name, heap_type)| (format!("{name}: {}", details(heap_type)), heap_type.bytes));
    let mut rows = share_rows(labelled, total, limit, " B");
    if total != heap {
        rows.push(format!("  The types are those of a moment near the peak, with {} B", with_commas(total)));
    }
    rows
}
