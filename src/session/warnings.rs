//! What a finished JSON profile says of its own blind spots, so that the gate can repeat it.

use std::collections::BTreeSet;
use std::path::Path;

use super::records::Records;
use super::space::ProfileRecord;
use crate::analyses;
use crate::profile::json::JsonProfile;

/// These only start other programs, so nobody means to gate their own heaps.
const LAUNCHERS: [&str; 17] = [
    "sh", "ash", "dash", "bash", "ksh", "zsh", "busybox", "timeout", "time", "env", "flock", "setsid",
    "sudo", "xargs", "make", "cargo", "tini",
];
const PROGRAMS_NAMED: usize = 3;

/// The file names of the programs that a profiled process has started, and that only ran.
#[derive(Default)]
pub struct UnprofiledPrograms(BTreeSet<String>);

impl UnprofiledPrograms {
    pub fn add(&mut self, name: String) {
        self.0.insert(name);
    }

    fn phrase(&self) -> Option<String> {
        let named = Vec::from_iter(self.0.iter().take(PROGRAMS_NAMED).map(String::as_str)).join(", ");
        let others = if self.0.len() > PROGRAMS_NAMED { " and others" } else { "" };
        (!self.0.is_empty()).then(|| format!("{named}{others}"))
    }
}

fn launcher_of(profile: &ProfileRecord) -> Option<&'static str> {
    let is_loaded =
        |name: &str| profile.objects.iter().any(|object| object.path().ends_with(Path::new(name)));
    LAUNCHERS.into_iter().find(|name| is_loaded(name))
}

/// Completes the warnings of a finished profile. `pending` are those that the log has yet to say.
pub fn complete(json: &mut JsonProfile, pending: Vec<String>, profile: &ProfileRecord, records: &Records) {
    let mut warnings = records.log.kept_warnings();
    warnings.extend(pending);
    warnings.extend(profile.books().hints.iter().cloned());
    warnings.extend(analyses::warning_of(json));
    if let Some(programs) = records.unprofiled_programs.borrow().phrase() {
        // Whoever has set --trace-children has chosen what to leave out.
        let is_by_default = records.options.trace_children.is_none();
        match launcher_of(profile).filter(|_| is_by_default) {
            Some(launcher) => {
                json.blind.get_or_insert(format!(
                    "only {launcher} was profiled, and not {programs}, which it started; \
                     profile that directly, or use --whole-tree=yes"
                ));
            }
            None => warnings.push(format!(
                "the profile leaves out programs that were started: {programs}; \
                 --whole-tree=yes includes all that are not skipped"
            )),
        }
    }
    // A launcher ends last, so its profile replaces that of its child if the two have one name.
    if let Some(launcher) = launcher_of(profile)
        && records.options.trace_children == Some(true)
        && records.whole_tree().is_none()
    {
        warnings.push(format!(
            "this is the profile of {launcher} alone, and of no program that it started; \
             give each a file with %e, or use --whole-tree=yes"
        ));
    }
    let mut seen = BTreeSet::new();
    warnings.retain(|warning| seen.insert(warning.clone()));
    json.warnings = warnings;
}
