//! What a finished profile could not see. One that misses what the user asked for must not pass for a small one.

use super::entry_points::{AllocatorChoice, Policy};
use super::owners::BlockOwners;

/// Returns a warning for each allocator of `program` that its profile may have missed.
pub fn of_allocators(
    owners: &BlockOwners,
    choice: &AllocatorChoice,
    program: &str,
    has_seen_nothing: bool,
) -> Vec<String> {
    let entry_points = &owners.entry_points;
    let mut warnings = Vec::new();
    for family in &entry_points.unseen {
        warnings
            .push(format!("{}'s own entry points were not seen; drop --allocator=replace", family.name()));
    }
    if let Some(path) = entry_points.nameless_allocator {
        warnings.push(format!(
            "{} has a malloc of its own but no symbols, so we see no other way into its allocator; \
             if it has one, keep its symbols or give --debug-dir",
            path.display()
        ));
    }
    for custom in &choice.custom {
        if !entry_points.custom_found.contains(&custom.name) {
            warnings.push(format!(
                "{program} has no function {}; check the name, and that it is neither inlined nor stripped",
                custom.name
            ));
        }
    }
    // A runtime's own warning says more.
    if has_seen_nothing && owners.runtimes.blind_spots().is_empty() {
        warnings.push(format!("{program} {}", why_empty(owners, choice.policy)));
    }
    warnings
}

/// Why the profile cannot have seen the heap of `program` at all, if it cannot.
pub fn blindness(
    owners: &BlockOwners,
    policy: Policy,
    program: &str,
    has_seen_nothing: bool,
) -> Option<String> {
    let of_runtime = owners.runtimes.blindness().cloned();
    of_runtime.or_else(|| has_seen_nothing.then(|| format!("{program} {}", why_empty(owners, policy))))
}

/// Continues a sentence that starts with the program's name.
fn why_empty(owners: &BlockOwners, policy: Policy) -> String {
    if owners.entry_points.is_static && policy == Policy::Replace {
        return "is static, so its allocator cannot be replaced; \
                drop --allocator=replace, or use --pages-as-heap=resident"
            .to_owned();
    }
    match owners.runtimes.hints().first() {
        Some(hint) => format!("has no malloc that we can see, so its profile is empty. {hint}"),
        None => "has no allocator that we know by name, as when it is static and stripped; \
                 so its profile is empty: use --pages-as-heap=resident"
            .to_owned(),
    }
}
