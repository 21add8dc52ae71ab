//! Whether a profile can be judged at all, and whether it can be held to a baseline.

use std::collections::BTreeSet;

use crate::report::model::{RunRecord, StoredProfile};

/// Refuses a profile that says nothing about a whole, healthy run, since that must not pass.
pub fn usable_run<'a>(
    profile: &'a StoredProfile,
    warnings: &mut Vec<String>,
) -> Result<&'a RunRecord, String> {
    let name = &profile.name;
    let Some(run) = &profile.run else {
        return Err(format!("{name} is a massif.out, whose peak is not exact; profile with --json-out-file"));
    };
    if !run.json.finished {
        return Err(format!("{name} is from a run that did not finish; profile the program again"));
    }
    if let Some(signal) = run.json.exit.signal {
        return Err(format!("{name} is from a program that died by signal {signal}; mend that first"));
    }
    if run.json.allocations == 0 {
        return Err(format!(
            "{name} is empty: no allocation was seen; if the program has its own allocator, \
             use --pages-as-heap=resident"
        ));
    }
    if let Some(cause) = run.json.cause_of_variation() {
        warnings.push(format!("{name} is not reproducible, so its figures may vary: {cause}"));
    }
    Ok(run)
}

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
    if !differing.is_empty() {
        let paths = Vec::from_iter(differing).join(", ");
        warnings.push(format!("these system libraries differ from the baseline's: {paths}"));
    }
    warnings
}

/// Says why two runs cannot be compared, in words that read on from the baseline's name.
pub fn mismatch(old: &RunRecord, new: &RunRecord) -> Option<String> {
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
