//! The scopes of a profile: their holders for the JSON, and their table for both summaries.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::heap::events::AccountState;
use crate::naming::FrameCache;
use crate::naming::names::{shorten, shorten_all};
use crate::naming::paths::PathEnds;
use crate::profile::SiteId;
use crate::profile::json::JsonProfile;
use crate::profile::json_scopes::{JsonScope, JsonScopeHolder};
use crate::report::holder_table;
use crate::report::section::{Section, SectionView};
use crate::report::with_commas;

const HOLDERS_STORED: usize = 5;
/// The user asked for these by name, so the table is longer than the others.
const LEAST_ROWS: usize = 20;
const HEADINGS: [&str; 3] = ["Peak", "Allocations", "Never freed"];

/// Gives each scope the largest holders of its tree. `sites` has each stack's.
pub fn add_holders(scopes: &mut [JsonScope], sites: &[SiteId], account: &AccountState) {
    let cache = FrameCache::default();
    let mut holders = FxHashMap::default();
    for scope in scopes {
        let mut held: BTreeMap<_, u64> = BTreeMap::new();
        for &(stack, bytes) in &scope.tree {
            let holder = holders.entry(stack).or_insert_with(|| {
                cache.holder(account.books.profile.stack_of(sites[stack]), account.frames)
            });
            let file = holder.frame.defined_in().map(String::from);
            *held.entry((holder.frame.name.clone(), holder.via.clone(), file)).or_default() += bytes;
        }
        let mut largest = Vec::from_iter(held);
        largest.sort_by_key(|&(_, bytes)| Reverse(bytes));
        for ((function, via, path), bytes) in largest.iter().take(HOLDERS_STORED) {
            let namesakes = largest.iter().filter(|((name, ..), _)| name == function);
            let paths = namesakes.filter_map(|((.., path), _)| path.as_deref()).collect();
            scope.holders.push(JsonScopeHolder {
                function: function.to_string(),
                file: path.as_deref().and_then(|path| telling_end(path, paths)),
                via: via.as_deref().map(String::from),
                bytes: *bytes,
            });
        }
    }
}

/// As much of a path as tells it from the others in `paths`, if there are any.
fn telling_end(path: &str, paths: BTreeSet<&str>) -> Option<String> {
    let mut ends = PathEnds::default();
    ends.tell_apart(paths.iter().copied());
    (paths.len() > 1).then(|| ends.end_of(path))
}

/// The table of the largest scopes, if there are any.
pub fn sections(json: &JsonProfile, view: &SectionView) -> Vec<Section> {
    let scopes = &json.scopes;
    if scopes.is_empty() {
        return Vec::new();
    }
    let mut shown = Vec::from_iter(scopes);
    shown.sort_by_key(|scope| Reverse(scope.peak_bytes));
    shown.truncate(view.rows.max(LEAST_ROWS));

    let mut table = vec![(HEADINGS.map(String::from), "Function".to_owned())];
    let names = shorten_all(shown.iter().map(|scope| scope.name.as_str()));
    table.extend(shown.iter().zip(names).map(|(scope, name)| (figures(scope), with_holder(name, scope))));
    let width = |column: usize| table.iter().map(|(cells, _)| cells[column].len()).max().unwrap_or(0);
    let widths = [0, 1, 2].map(width);
    let mut lines = Vec::new();
    for (cells, label) in &table {
        let aligned: String =
            cells.iter().zip(widths).map(|(cell, width)| format!("  {cell:>width$}")).collect();
        lines.push(format!("{aligned}  {label}"));
    }
    if scopes.len() > shown.len() {
        lines.push(format!(
            "  and {} more; `emumassif-report summary --top={}` lists all from a JSON profile",
            with_commas((scopes.len() - shown.len()) as u64),
            scopes.len()
        ));
    }
    vec![Section::new("Scopes, each at its own peak:", lines)]
}

fn figures(scope: &JsonScope) -> [String; 3] {
    let bytes = |count| format!("{} B", with_commas(count));
    [bytes(scope.peak_bytes), with_commas(scope.allocations), bytes(scope.at_exit_bytes)]
}

/// Adds a scope's largest holder to its label, if that is another function.
fn with_holder(mut label: String, scope: &JsonScope) -> String {
    if let Some(holder) = scope.holders.first().filter(|holder| holder.function != scope.name) {
        let percent = 100.0 * holder.bytes as f64 / scope.peak_bytes.max(1) as f64;
        let file = holder.file.as_deref().unwrap_or_default();
        let name = holder_table::label(&shorten(&holder.function), holder.via.as_deref(), file);
        label += &format!(" ({percent:.0}% in {name})");
    }
    label
}
