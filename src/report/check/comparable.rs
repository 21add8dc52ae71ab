//! Whether a program's profile can be held to a baseline.

use std::collections::BTreeSet;

use crate::report::model::RunRecord;
use crate::report::pairing::differing_libraries;

/// Points out what may explain a change, other than the program itself.
pub fn differences(old: &RunRecord, new: &RunRecord) -> Vec<String> {
    let mut warnings = Vec::new();
    if old.json.options != new.json.options {
        warnings.push(format!(
            "the baseline's options were `{}`, and are now `{}`",
            old.json.options.join(" "),
            new.json.options.join(" ")
        ));
    }
    let mut differing = system_libraries_missing_from(old, new);
    differing.append(&mut system_libraries_missing_from(new, old));
    warnings.extend(differing_libraries(differing));
    warnings
}

/// Says why two runs cannot be compared, in words that read on from the baseline's name.
pub fn mismatch(old: &RunRecord, new: &RunRecord) -> Option<String> {
    if old.json.processes.is_empty() != new.json.processes.is_empty() {
        return Some(format!("is of {}, against {} now", describe_extent(old), describe_extent(new)));
    }
    let old_mode = describe_mode(old);
    let new_mode = describe_mode(new);
    if old_mode != new_mode {
        return Some(format!("is of another mode: {old_mode}, against {new_mode} now"));
    }
    if old.json.exit != new.json.exit {
        return Some(format!(
            "has exit status {}, against {} now, so the runs did different things",
            old.json.exit.status.unwrap_or_default(),
            new.json.exit.status.unwrap_or_default()
        ));
    }
    None
}

fn describe_extent(run: &RunRecord) -> &'static str {
    if run.json.processes.is_empty() { "one process" } else { "a whole tree of processes" }
}

fn describe_mode(run: &RunRecord) -> String {
    let stacks = if run.json.mode.stacks { " with stacks" } else { "" };
    format!("{:?}{stacks} from [{}]", run.json.mode.measure, run.json.mode.allocators.join(", "))
}

/// The paths of the system libraries that `having` loaded, and of which `lacking` loaded no identical build.
fn system_libraries_missing_from<'a>(lacking: &RunRecord, having: &'a RunRecord) -> BTreeSet<&'a str> {
    let mut missing = BTreeSet::new();
    for library in having.json.objects.iter().filter(|object| object.system_library) {
        let is_in_both = lacking
            .json
            .objects
            .iter()
            .any(|other| other.path == library.path && other.build_id == library.build_id);
        if !is_in_both {
            missing.insert(library.path.as_str());
        }
    }
    missing
}
