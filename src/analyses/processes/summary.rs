//! The largest processes of a whole tree, for both summaries.

use std::cmp::Reverse;

use crate::profile::json::JsonProfile;
use crate::profile::processes::JsonProcess;
use crate::report::model::MomentChoice;
use crate::report::section::{Section, SectionView, share_row};
use crate::report::with_commas;

pub fn sections(json: &JsonProfile, view: &SectionView) -> Vec<Section> {
    let (when, bytes_of): (String, fn(&JsonProcess) -> u64) = match view.moment {
        MomentChoice::End => (view.end_phrase().to_owned(), |process| process.at_exit_bytes),
        _ => ("at the peak".to_owned(), |process| process.peak_bytes),
    };
    let mut holding: Vec<&JsonProcess> =
        json.processes.iter().filter(|process| bytes_of(process) > 0).collect();
    if holding.is_empty() {
        return Vec::new();
    }
    holding.sort_by_key(|process| Reverse(bytes_of(process)));
    let total = holding.iter().map(|process| bytes_of(process)).fold(0, u64::saturating_add);
    let mut rows = Vec::new();
    for process in holding.iter().take(view.rows) {
        rows.push(share_row(bytes_of(process), total, &process.short_label()));
    }
    if let Some(others) = holding.get(view.rows..).filter(|others| !others.is_empty()) {
        let bytes = others.iter().map(|process| bytes_of(process)).fold(0, u64::saturating_add);
        rows.push(share_row(bytes, total, &format!("({} more)", with_commas(others.len() as u64))));
    }
    vec![Section::new(format!("Largest processes {when}"), rows)]
}
