//! The options that have no meaning together, which are refused before the run. The manual's table is made from these.

use super::Options;
use crate::heap::{FailureChoice, Policy};
use crate::profile::Measure;

/// An option as the user would write it, and whether a run has it.
type Given = (&'static str, fn(&Options) -> bool);

/// None of `these` goes with any of `those`.
struct Conflict {
    these: &'static [Given],
    those: &'static [Given],
    reason: &'static str,
}

const PAGES: Given =
    ("--pages-as-heap", |o| matches!(o.profile.measure, Measure::MappedPages | Measure::ResidentPages));
const NO_HEAP: Given = ("--heap=no", |o| !o.profiles_heap);
const GO: Given = ("--go=yes", |o| o.runtimes.go);
const RETAINERS: Given = ("--retainers", |o| o.analyses.finds_retainers);
const POINTERS: Given = ("--track-pointers", |o| o.analyses.tracks_pointers);
const LEAKS: Given = ("--leak-check", |o| o.analyses.leaks.is_on());
const RESIDENT: Given = ("--explain-resident", |o| o.analyses.explains_resident);
const SCOPES: Given = ("--scope", |o| o.analyses.scopes.is_some());
const XTREE: Given = ("--xtree-memory", |o| o.analyses.xtree.is_some());
const SEEDS: Given = ("--seeds", |o| o.sweep.seeds.is_some());
const FAILURES: Given = ("--fail-allocations", |o| o.failures.is_some());
const EACH_FAILURE: Given = ("--fail-allocations=each", |o| o.failures == Some(FailureChoice::Each));

const CONFLICTS: &[Conflict] = &[
    Conflict {
        these: &[PAGES],
        those: &[("--stacks=yes", |o| o.profile.stacks)],
        reason: "the pages include the stacks",
    },
    Conflict { these: &[GO], those: &[PAGES], reason: "it counts objects, not pages" },
    Conflict {
        these: &[POINTERS, RETAINERS, LEAKS, RESIDENT, SCOPES, XTREE, FAILURES],
        those: &[PAGES, NO_HEAP],
        reason: "it is about heap blocks",
    },
    Conflict {
        these: &[RESIDENT],
        those: &[("--allocator=replace", |o| o.allocators.policy == Policy::Replace)],
        reason: "it runs the program's own allocator",
    },
    Conflict {
        these: &[SCOPES],
        those: &[
            ("--read-inline-info=no", |o| !o.naming.inlined_calls),
            ("--demangle=no", |o| !o.naming.demangles),
        ],
        reason: "it needs functions' whole names",
    },
    Conflict {
        these: &[SEEDS],
        those: &[("--seed", |o| o.seed.is_some())],
        reason: "it gives each run its own seed",
    },
    Conflict {
        these: &[SEEDS, EACH_FAILURE],
        those: &[
            ("--stop-after", |o| o.live.stop_after.is_some()),
            ("--vgdb-error=0", |o| o.live.waits_at_start),
        ],
        reason: "it makes many runs, and a debugger needs one, which --seed or --fail-allocations=N repeats",
    },
    Conflict {
        these: &[("--tests", |o| o.tests.is_some())],
        those: &[
            SCOPES,
            SEEDS,
            PAGES,
            NO_HEAP,
            RESIDENT,
            XTREE,
            ("--json-out-file", |o| o.json_file.is_some()),
            ("--html-out-file", |o| o.html_file.is_some()),
        ],
        reason: "it makes each test's blocks a scope, in profiles of its own",
    },
    Conflict {
        these: &[("--image", |o| o.image.is_some())],
        those: &[("--sysroot", |o| o.sysroot.is_some()), ("--tests", |o| o.tests.is_some())],
        reason: "the image has all the files and programs",
    },
    Conflict {
        these: &[("--record", |o| o.tape.record.is_some())],
        those: &[
            SEEDS,
            EACH_FAILURE,
            ("--tests", |o| o.tests.is_some()),
            ("--replay", |o| o.tape.replay.is_some()),
        ],
        reason: "it keeps one real run",
    },
    Conflict {
        these: &[POINTERS],
        those: &[SEEDS, EACH_FAILURE, ("--tests", |o| o.tests.is_some())],
        reason: "it records one run, and replays that",
    },
    Conflict { these: &[SEEDS], those: &[EACH_FAILURE], reason: "each makes runs of its own" },
    Conflict { these: &[SEEDS], those: &[NO_HEAP], reason: "it compares the heap's peaks" },
    Conflict {
        these: &[("--stop-after", |o| o.live.stop_after.is_some())],
        those: &[("--vgdb=no", |o| o.live.is_refused)],
        reason: "it waits for gdb",
    },
];

impl Options {
    fn first_given(&self, options: &[Given]) -> Option<&'static str> {
        options.iter().find(|(_, is_given)| is_given(self)).map(|&(name, _)| name)
    }

    /// Call this once the measure is settled.
    pub(super) fn refuse_conflicts(&self) -> Result<(), String> {
        for Conflict { these, those, reason } in CONFLICTS {
            if let (Some(this), Some(that)) = (self.first_given(these), self.first_given(those)) {
                return Err(format!("{this} cannot be used together with {that}, since {reason}; drop one"));
            }
        }
        Ok(())
    }

    /// The option, if any, that keeps a snapshot from having leaks and retainers.
    pub fn obstacle_to_scans(&self) -> Option<&'static str> {
        let conflicts =
            CONFLICTS.iter().filter(|conflict| conflict.these.iter().any(|&(name, _)| name == RETAINERS.0));
        conflicts.filter_map(|conflict| self.first_given(conflict.those)).next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table() -> String {
        let list = |options: &[Given]| {
            Vec::from_iter(options.iter().map(|(name, _)| format!("`{name}`"))).join(", ")
        };
        let rows = CONFLICTS.iter().map(|conflict| {
            format!("| {} | {} | {} |\n", list(conflict.these), list(conflict.those), conflict.reason)
        });
        format!("| This | Does not go with | Since |\n|---|---|---|\n{}\n", String::from_iter(rows))
    }

    #[test]
    fn the_manual_has_the_table_of_conflicts() {
        assert!(
            include_str!("../../docs/usage.md").contains(&table()),
            "put this in docs/usage.md:\n\n{}",
            table()
        );
    }
}
