//! `--record` and `--replay`: which options belong to a recording, and which a replay may choose anew.

use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;

use super::{Options, Pattern, Verbosity, table};
use crate::analyses::AnalysisOptions;
use crate::analyses::pointers::Following;
use crate::heap::Policy;
use crate::live::LiveOptions;

/// `--track-pointers` names the directory of its plan in this variable, for the replay that it starts.
pub const PLAN_VARIABLE: &str = "EMUMASSIF_POINTER_PLAN";

/// These only say what to make of a run. A replay starts with the recording's, and may change them.
#[rustfmt::skip]
const OF_PROFILE: &[&str] = &[
    "--alloc-fn", "--child-silent-after-fork", "--demangle", "--depth", "--detailed-freq", "--error-exitcode",
    "--errors-for-leak-kinds", "--explain-resident", "--fullpath-after", "--heap-admin", "--ignore-fn", "--leak-check",
    "--max-snapshots", "--peak-inaccuracy", "--read-inline-info", "--retainers", "--scope", "--separate-threads",
    "--show-below-main", "--show-leak-kinds", "--show-possibly-lost", "--show-reachable", "--stacks", "--threshold",
    "--time-unit", "--trace-children", "--track-pointers", "--whole-tree", "--xtree-compress-strings", "--xtree-memory",
];

/// These name this machine's files, or are about this one command, so a recording does not keep them.
#[rustfmt::skip]
const OF_COMMAND: &[&str] = &[
    "--debug-dir", "--enable-debuginfod", "--extra-debuginfo-path", "--html-out-file", "--json-out-file", "--log-fd",
    "--log-file", "--massif-out-file", "--quiet", "--record", "--replay", "--stop-after", "--stop-in", "--strace",
    "--suppressions", "--tool", "--verbose", "--vgdb", "--vgdb-error", "--vgdb-prefix", "--xtree-memory-file", "-q", "-v",
];

/// A recording has what came of these, and a replay must not look for their files.
const OF_LAUNCH: &[&str] = &["--env", "--image", "--sysroot", "--volume"];

#[derive(Default)]
pub struct TapeOptions {
    pub record: Option<Pattern>,
    pub replay: Option<PathBuf>,
    /// A replay may ask for the profiles of programs that the recorded run has started. So they all get their blocks from
    /// us, as if they were profiled, unless the recording has ruled that out.
    pub serves_children: bool,
    /// `--track-pointers` needs a recording even if the user has named none.
    pub is_needed: bool,
}

impl TapeOptions {
    pub fn is_on(&self) -> bool {
        self.is_needed || self.is_users()
    }

    /// Whether the user has a recording, and so can repeat the run.
    pub fn is_users(&self) -> bool {
        self.record.is_some() || self.replay.is_some()
    }
}

fn name_of(word: &str) -> &str {
    word.split('=').next().unwrap_or(word)
}

fn is_among(names: &[&str], word: &str) -> bool {
    names.contains(&name_of(word))
}

fn refusal(option: &str, cure: &str) -> String {
    format!(
        "{option} cannot be used with this --replay, since it would change what the program executes; {cure}"
    )
}

impl Options {
    /// The options that a recording keeps.
    pub fn recorded_words(&self) -> Vec<String> {
        self.given.iter().filter(|word| !is_among(OF_COMMAND, word)).cloned().collect()
    }

    /// These options on top of those of a recording of `command`.
    pub fn for_replay(self, recorded: &[String], command: Vec<OsString>) -> Result<Self, String> {
        let mut options =
            Self { command, words: self.words, warnings: self.warnings, notes: self.notes, ..Self::new()? };
        for word in recorded.iter().filter(|word| !is_among(OF_COMMAND, word) && !is_among(OF_LAUNCH, word)) {
            table::apply(&mut options, word).map_err(|error| format!("the recording has an {error}"))?;
        }
        options.settle_policy();
        let policy = options.allocators.policy;
        let serves_children = options.may_follow_children();

        for word in &self.given {
            // Scopes decide which allocation fails.
            let steers_failure = options.failures.is_some() && name_of(word) == "--scope";
            let is_free = (is_among(OF_PROFILE, word) && !steers_failure) || is_among(OF_COMMAND, word);
            // Files of options are read for both runs.
            let is_repeated = recorded.iter().rfind(|old| name_of(old) == name_of(word)) == Some(word);
            if is_free && !is_repeated {
                table::apply(&mut options, word)?;
            } else if word == "--fail-allocations=each" || ["--seeds", "--tests"].contains(&name_of(word)) {
                return Err(refusal(word, "give it the program instead"));
            } else if !recorded.contains(word) {
                return Err(refusal(word, "give it to --record"));
            }
        }
        if options.analyses.explains_resident && policy != Policy::Observe {
            return Err(refusal("--explain-resident", "give it, or --allocator=observe, to --record"));
        }
        if !serves_children && options.may_follow_children() {
            let option = if options.profiles_whole_tree { "--whole-tree" } else { "--trace-children" };
            return Err(refusal(option, "record without --trace-children=no"));
        }
        // The second run of `--track-pointers` gets the first one's words.
        if std::env::var_os(PLAN_VARIABLE).is_some() {
            options.tape.record = None;
            options.suppression_files.clear();
        }
        options.complete()?;
        options.tape.serves_children = serves_children;
        Ok(options)
    }

    /// Makes this replay the second run of `--track-pointers`, which has one analysis, writes no file and waits for nobody.
    pub fn only_follow(&mut self, following: Rc<Following>) {
        self.analyses = AnalysisOptions { following: Some(following), ..AnalysisOptions::default() };
        self.live = LiveOptions { is_refused: true, ..LiveOptions::default() };
        self.profile.stacks = false;
        self.verbosity = Verbosity::Quiet;
        self.strace = false;
        (self.json_file, self.html_file, self.log_file, self.log_fd) = (None, None, None, None);
    }

    pub(super) fn may_follow_children(&self) -> bool {
        self.profiles_whole_tree || self.trace_children != Some(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_option_exists_once() {
        let mut listed = [OF_PROFILE, OF_COMMAND, OF_LAUNCH].concat();
        assert!(listed.iter().all(|name| table::all_specs().any(|spec| spec.name() == *name)));
        let count = listed.len();
        listed.sort_unstable();
        listed.dedup();
        assert_eq!(listed.len(), count);
    }
}
