//! What the page says of the run itself: facts, warnings, and what another run could add. A page is often read
//! by someone who never saw the command that wrote it, so it repeats that command's warnings.

use std::path::Path;

use serde::Serialize;

use super::data::subject;
use crate::profile::Measure;
use crate::report::model::StoredProfile;
use crate::report::{AnalysisView, with_commas};

/// A question that this profile cannot answer, and the option that would.
#[derive(Serialize)]
pub struct Unrecorded {
    pub question: &'static str,
    pub option: &'static str,
}

/// The directories are left out, so that the same profile gives the same page anywhere.
fn file_name(profile: &StoredProfile) -> String {
    Path::new(&profile.name).file_name().map_or(profile.name.clone(), |name| name.display().to_string())
}

pub fn facts(profile: &StoredProfile, baseline: Option<&StoredProfile>) -> Vec<String> {
    // A page that a run writes itself is of no stored profile.
    let mut facts = Vec::from_iter(Some(file_name(profile)).filter(|name| !name.is_empty()));
    facts.extend(baseline.map(|baseline| format!("baseline: {}", file_name(baseline))));
    if let Some(run) = &profile.run {
        let json = &run.json;
        facts.extend(json.requested.then(|| "a snapshot of the running program".to_owned()));
        facts.extend(json.exit.status.map(|status| format!("exit status {status}")));
        facts.push(format!("{} instructions", with_commas(json.instructions)));
        if !json.mode.allocators.is_empty() {
            facts.push(json.mode.allocators.join(", "));
        }
        if !json.options.is_empty() {
            facts.push(json.options.join(" "));
        }
    } else {
        let descriptions = profile.descriptions.iter().map(|description| description.trim());
        facts.extend(descriptions.filter(|&options| !["", "(none)"].contains(&options)).map(String::from));
    }
    facts
}

pub fn warnings(profile: &StoredProfile, baseline: Option<&StoredProfile>) -> Vec<String> {
    let mut warnings = warnings_about(profile, "This profile");
    let Some(baseline) = baseline else { return warnings };
    warnings.extend(warnings_about(baseline, "The baseline"));
    if subject(profile) != subject(baseline) {
        warnings.push(format!(
            "This profile measures {} and the baseline measures {}, so their differences mean little. Profile both \
             with the same options.",
            subject(profile),
            subject(baseline)
        ));
    }
    if profile.run.is_none() || baseline.run.is_none() {
        warnings.push(
            "A massif.out has an inexact peak, merges small call stacks and gives inlined functions no paths, so \
             some changes may not be real. Compare two profiles made with --json-out-file."
                .to_owned(),
        );
    }
    warnings
}

/// `name` starts each sentence.
fn warnings_about(profile: &StoredProfile, name: &str) -> Vec<String> {
    let mut warnings = Vec::new();
    let Some(run) = &profile.run else {
        if profile.warning.is_some() {
            warnings.push(format!(
                "{name} is cut off: its file ends early, so only its first {} snapshots are shown. The real peak may \
                 have come later.",
                profile.snapshots.len()
            ));
        }
        if !profile.snapshots.iter().any(|snapshot| snapshot.is_peak) {
            warnings.push(format!(
                "{name} marks no peak, so its largest snapshot with call stacks stands for it. A profile made with \
                 --json-out-file has the exact peak."
            ));
        }
        return warnings;
    };
    let json = &run.json;
    if json.only_now {
        warnings.push(format!(
            "{name} is one instant of several processes, and that stands for its peak. A run with --whole-tree=yes has \
             their real peak and timeline."
        ));
    } else if json.is_cut_off() {
        warnings.push(format!(
            "{name} is unfinished: it was saved while the program was still running. Its peak is the peak so far."
        ));
    }
    if let Some(signal) = json.exit.signal {
        warnings.push(format!("{name} is cut off: the program was ended by signal {signal}."));
    }
    if let Some(cause) = json.cause_of_variation() {
        warnings.push(format!("{name} is not reproducible: {cause}. Another run may give other figures."));
    }
    if json.mode.measure == Measure::Nothing {
        warnings.push(format!("{name} was made with --heap=no, so it has no heap."));
    }
    warnings.extend(json.blind.iter().map(|cause| format!("{name} cannot have seen the heap: {cause}.")));
    warnings.extend(
        json.warnings.iter().map(|warning| format!("{name} has this warning from its run: {warning}")),
    );
    warnings
}

pub fn unrecorded(profile: &StoredProfile, views: &[AnalysisView]) -> Vec<Unrecorded> {
    let Some(run) = &profile.run else {
        let question =
            "What was the exact peak, who allocates most often, and which package holds the memory?";
        return vec![Unrecorded { question, option: "--json-out-file=profile.json" }];
    };
    views.iter().filter_map(|view| (view.unrecorded)(&run.json)).collect()
}
