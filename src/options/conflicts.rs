//! The options that cannot be used together, which are refused before the run.

use super::{LeakCheck, Options};
use crate::heap::Policy;
use crate::profile::Measure;

impl Options {
    /// Call this once the measure is settled.
    pub(super) fn refuse_conflicts(&self) -> Result<(), String> {
        let counts_pages = matches!(self.profile.measure, Measure::MappedPages | Measure::ResidentPages);
        if counts_pages && self.profile.stacks {
            return Err("--pages-as-heap cannot be used together with --stacks=yes; drop one".to_owned());
        }
        if counts_pages && self.runtimes.go {
            return Err("--go=yes counts objects, not pages; drop it, or --pages-as-heap".to_owned());
        }
        if self.profile.measure != Measure::Blocks
            && let Some(option) = self.block_analysis()
        {
            return Err(format!("{option} is about heap blocks; drop it, or --pages-as-heap and --heap=no"));
        }
        if self.profiles_whole_tree
            && let Some(option) = self.block_analysis().or(self.profile.stacks.then_some("--stacks"))
        {
            return Err(format!(
                "{option} looks into one process, and --whole-tree makes one profile of all; \
                 drop one, or use --trace-children=yes for a profile of each"
            ));
        }
        if self.runtimes.go && self.leak_check != LeakCheck::No {
            let option = if self.finds_retainers { "--retainers" } else { "--leak-check" };
            return Err(format!("{option} would call Go's garbage lost; drop --go=yes to check C's blocks"));
        }
        if self.profile.explains_resident && self.allocators.policy == Policy::Replace {
            return Err(
                "--explain-resident runs the program's own allocator; drop --allocator=replace".to_owned()
            );
        }
        let has_whole_names = self.naming.inlined_calls && self.naming.demangles;
        if !self.scopes.is_empty() && !has_whole_names {
            return Err("--scope needs functions' whole names; drop --read-inline-info=no and --demangle=no"
                .to_owned());
        }
        self.refuse_conflicts_of_sweep()
    }

    /// The option, if any, that keeps a snapshot from having leaks and retainers.
    pub fn obstacle_to_scans(&self) -> Option<&'static str> {
        match self.profile.measure {
            Measure::Nothing => Some("--heap=no"),
            Measure::MappedPages | Measure::ResidentPages => Some("--pages-as-heap"),
            Measure::Blocks if self.profiles_whole_tree => Some("--whole-tree"),
            Measure::Blocks => self.runtimes.go.then_some("--go"),
        }
    }

    /// The first option that was given of those that look into one process's blocks.
    fn block_analysis(&self) -> Option<&'static str> {
        let analyses = [
            ("--retainers", self.finds_retainers),
            ("--leak-check", self.leak_check != LeakCheck::No),
            ("--explain-resident", self.profile.explains_resident),
            ("--scope", !self.scopes.is_empty()),
            ("--xtree-memory", self.xtree.is_some()),
        ];
        analyses.into_iter().find_map(|(option, is_given)| is_given.then_some(option))
    }
}
