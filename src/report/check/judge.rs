//! Holds one profile to each budget and to its baseline.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::functions::FunctionSet;
use super::{Budgets, Finding, GateResult, Tolerance, Verdict, comparable};
use crate::glob::glob_matches;
use crate::naming::holder::call_chain;
use crate::naming::names::scope_spellings;
use crate::profile::one_line;
use crate::report::diff::BARE_NAMES;
use crate::report::diff::changes::{Change, Changes};
use crate::report::grouping::{Grouping, Groups};
use crate::report::model::{Moment, RunRecord, StoredLeakCheck, StoredProfile};
use crate::report::with_commas;

const HOLDERS_SHOWN: usize = 10;

pub struct Judge<'a> {
    profile: &'a StoredProfile,
    run: &'a RunRecord,
    groups: Groups,
    verdicts: Vec<Verdict>,
    /// It takes the warnings, and which budgets found what they name.
    result: &'a mut GateResult,
}

impl<'a> Judge<'a> {
    /// An error means that the profile or its baseline is unusable.
    pub(super) fn verdicts(
        profile: &'a StoredProfile,
        baseline: Option<&StoredProfile>,
        budgets: &Budgets,
        result: &'a mut GateResult,
    ) -> Result<Vec<Verdict>, String> {
        let run = comparable::usable_run(profile, &mut result.warnings)?;
        let groups = Groups::new(&[profile], Grouping::Function)?;
        let mut judge = Self { profile, run, groups, verdicts: Vec::new(), result };
        judge.totals(budgets)?;
        for (name, budget) in &budgets.functions {
            judge.function(name, *budget);
        }
        for (glob, budget) in &budgets.scopes {
            judge.scopes(glob, *budget);
        }
        if let Some(baseline) = baseline {
            judge.baseline(baseline, budgets.tolerance)?;
        }
        Ok(judge.verdicts)
    }

    /// Adds a verdict, and says whether the budget is exceeded.
    fn measure(&mut self, subject: &str, unit: &'static str, actual: u64, budget: u64) -> bool {
        self.verdicts.push(Verdict::new(subject, Finding::Measured { actual, budget, unit }));
        actual > budget
    }

    /// Says who exceeded the budget of the last verdict.
    fn explain(&mut self, lines: impl IntoIterator<Item = String>) {
        if let Some(verdict) = self.verdicts.last_mut() {
            verdict.details.extend(lines);
        }
    }

    /// Holds a moment to a budget, and names its largest holders if it is over.
    fn moment(&mut self, subject: &str, moment: &Moment, budget: u64) {
        if self.measure(subject, " B", moment.totals.heap, budget) {
            let holders = Changes::between(None, moment, &self.groups).list;
            self.explain(holders.iter().take(HOLDERS_SHOWN).map(Change::line));
        }
    }

    fn totals(&mut self, budgets: &Budgets) -> Result<(), String> {
        let run = self.run;
        if let Some(budget) = budgets.peak {
            self.moment("the peak", &run.exact_peak, budget);
        }
        if let Some(budget) = budgets.at_exit {
            self.moment("the heap at exit", &run.end, budget);
        }
        if let Some(budget) = budgets.leaked {
            let Some(StoredLeakCheck { lost, .. }) = &run.leak_check else {
                return Err(format!(
                    "{} has no leak check; profile with --leak-check=summary",
                    self.profile.name
                ));
            };
            if let Some(cause) = run.json.hidden_leaks {
                self.result.warnings.push(format!(
                    "{} has only a lower bound of its leaks. {}",
                    self.profile.name,
                    cause.explanation()
                ));
            }
            if self.measure("the memory lost", " B", lost.totals.heap, budget) {
                self.explain(largest_stacks(lost));
            }
        }
        if let Some(budget) = budgets.allocations {
            self.measure("the number of allocations", "", run.json.allocations, budget);
        }
        if let Some(budget) = budgets.instructions {
            self.measure("the number of instructions", "", run.json.instructions, budget);
        }
        Ok(())
    }

    fn function(&mut self, name: &str, budget: u64) {
        let Some(functions) = FunctionSet::named(name, self.profile) else { return };
        self.result.found_functions.push(name.to_owned());
        let bytes = functions.bytes_at(&self.run.exact_peak);
        self.measure(&format!("{name} at the peak"), " B", bytes, budget);
        let allocated = functions.allocated_bytes(self.run);
        if bytes == 0 && allocated > 0 {
            self.result.warnings.push(format!(
                "in {}, {name} allocated {} B but held nothing at the program's peak, which is all that \
                 --max-function looks at; profile with --scope='{name}' and use --max-scope",
                self.profile.name,
                with_commas(allocated)
            ));
        }
    }

    fn scopes(&mut self, glob: &str, budget: u64) {
        let is_match = |name: &str| glob_matches(glob.as_bytes(), name.as_bytes());
        // Scopes that share a function's name have their files after it, and the name stands for them all.
        let functions =
            BTreeMap::from_iter(self.run.json.scopes.iter().map(|scope| (&scope.name, scope.function())));
        let scopes = self.run.scopes.iter();
        let matching = Vec::from_iter(scopes.filter(|&(title, _)| {
            is_match(title)
                || functions
                    .get(title)
                    .into_iter()
                    .flat_map(|name| scope_spellings(name))
                    .any(|spelling| is_match(&spelling))
        }));
        if !matching.is_empty() {
            self.result.found_scopes.push(glob.to_owned());
        }
        for (name, peak) in matching {
            self.moment(&format!("scope {name}"), peak, budget);
        }
    }

    fn baseline(&mut self, baseline: &StoredProfile, tolerance: Tolerance) -> Result<(), String> {
        let new = self.run;
        let old = comparable::usable_run(baseline, &mut self.result.warnings)?;
        if let Some(mismatch) = comparable::mismatch(old, new) {
            return Err(format!("{} {mismatch}; make the baseline again", baseline.name));
        }
        for difference in comparable::differences(old, new) {
            // The profiles of one suite differ from their baselines in the same ways.
            self.warn_once(difference);
        }
        self.groups = Groups::new(&[baseline, self.profile], Grouping::Function)?;
        self.growth("the peak", &old.exact_peak, &new.exact_peak, tolerance);
        for (name, peak) in &new.scopes {
            let subject = format!("scope {name}");
            match old.scopes.get(name) {
                Some(old_peak) => self.growth(&subject, old_peak, peak, tolerance),
                None => self.verdicts.push(Verdict::new(subject, Finding::New)),
            }
        }
        for name in old.scopes.keys().filter(|&name| !new.scopes.contains_key(name)) {
            self.verdicts.push(Verdict::new(format!("scope {name}"), Finding::Vanished));
        }
        Ok(())
    }

    /// Holds a moment to its like in the baseline, and names what grew if it is over.
    fn growth(&mut self, subject: &str, old: &Moment, new: &Moment, tolerance: Tolerance) {
        let budget = tolerance.added_to(old.totals.heap);
        if self.measure(&format!("against the baseline, {subject}"), " B", new.totals.heap, budget) {
            let changes = Changes::between(Some(old), new, &self.groups);
            if changes.may_hide_some {
                self.warn_once(BARE_NAMES.to_owned());
            }
            self.explain(changes.growth().map(Change::line));
        }
    }

    fn warn_once(&mut self, warning: String) {
        if !self.result.warnings.contains(&warning) {
            self.result.warnings.push(warning);
        }
    }
}

/// A line for each of the stacks that hold most, from its holder outwards.
fn largest_stacks(moment: &Moment) -> Vec<String> {
    let mut stacks = moment.stacks_in_tree_order();
    stacks.sort_by_key(|stack| Reverse(stack.bytes));
    let largest = stacks.iter().take(HOLDERS_SHOWN);
    let lines = largest.map(|stack| {
        format!("{:>14} B  {}\n", with_commas(stack.bytes), one_line(&call_chain(&stack.frames)))
    });
    lines.collect()
}
