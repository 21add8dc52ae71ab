//! Holds one profile to each budget and to its baseline.

use std::cmp::Reverse;

use super::functions::FunctionSet;
use super::{Budgets, Finding, GateResult, Verdict, comparable};
use crate::glob::glob_matches;
use crate::naming::holder::call_chain;
use crate::naming::names::scope_spellings;
use crate::profile::one_line;
use crate::report::diff::BARE_NAMES;
use crate::report::diff::changes::{Change, Changes};
use crate::report::figures::{Figure, Measured, Uncounted};
use crate::report::grouping::{Grouping, Groups};
use crate::report::model::{Moment, RunRecord, StoredLeakCheck, StoredProfile};
use crate::report::usable::{Warnings, usable_run};
use crate::report::with_commas;

pub const HOLDERS_SHOWN: usize = 10;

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
        let run = usable_run(profile, &mut result.warnings)?;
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
            judge.baseline(baseline, budgets)?;
        }
        Ok(judge.verdicts)
    }

    /// Holds a figure to a budget, and names those with the largest shares if it is over.
    fn limit(&mut self, subject: String, measured: Measured, figure: Figure, budget: u64) {
        let Some(total) = measured.total(figure) else { return };
        let mut verdict = Verdict::measured(subject, figure, total, budget);
        if verdict.is_exceeded() {
            let holders = Changes::of_figure(None, measured, figure, &self.groups).list;
            verdict.details.extend(holders.iter().take(HOLDERS_SHOWN).map(Change::line));
        }
        self.verdicts.push(verdict);
    }

    fn totals(&mut self, budgets: &Budgets) -> Result<(), String> {
        for (figure, budget) in budgets.totals() {
            self.limit(figure.phrase().to_owned(), Measured::Program(self.run), figure, budget);
        }
        if let Some(budget) = budgets.leaked {
            let subject = "the memory lost".to_owned();
            self.verdicts.push(leak_verdict(subject, self.profile, budget, &mut self.result.warnings)?);
        }
        Ok(())
    }

    fn function(&mut self, name: &str, budget: u64) {
        let Some(functions) = FunctionSet::named(name, self.profile) else { return };
        self.result.found_functions.insert(name.to_owned());
        let bytes = functions.bytes_at(&self.run.exact_peak);
        self.verdicts.push(Verdict::measured(format!("{name} at the peak"), Figure::Peak, bytes, budget));
        let allocated = functions.allocated_bytes(self.run);
        if bytes == 0 && allocated > 0 {
            self.result.warnings.add(format!(
                "in {}, {name} allocated {} B but held nothing at the program's peak, which is all that \
                 --max-function looks at; profile with --scope='{name}' and use --max-scope",
                self.profile.name,
                with_commas(allocated)
            ));
        }
    }

    fn scopes(&mut self, glob: &str, budget: u64) {
        let is_match = |name: &str| glob_matches(glob.as_bytes(), name.as_bytes());
        for (title, scope) in self.run.scopes_by_name() {
            // Scopes that share a function's name have their files after it, and the name stands for them all.
            if is_match(title) || scope_spellings(scope.function()).any(|spelling| is_match(&spelling)) {
                self.result.found_scopes.insert(glob.to_owned());
                self.limit(format!("scope {title}"), Measured::Scope(self.run, scope), Figure::Peak, budget);
            }
        }
    }

    fn baseline(&mut self, baseline: &StoredProfile, budgets: &Budgets) -> Result<(), String> {
        let new = self.run;
        let old = usable_run(baseline, &mut self.result.warnings)?;
        if let Some(mismatch) = comparable::mismatch(old, new) {
            return Err(format!("{} {mismatch}; make the baseline again", baseline.name));
        }
        for difference in comparable::differences(old, new) {
            self.result.warnings.add(difference);
        }
        self.groups = Groups::new(&[baseline, self.profile], Grouping::Function)?;
        for &figure in &budgets.compared {
            self.growth(figure.phrase(), Measured::Program(old), Measured::Program(new), figure, budgets);
        }
        let (old_scopes, new_scopes) = (old.scopes_by_name(), new.scopes_by_name());
        let mut uncounted = Uncounted::default();
        for (name, scope) in &new_scopes {
            let owner = format!("scope {name}");
            let Some(old_scope) = old_scopes.get(name) else {
                self.verdicts.push(Verdict::new(owner, Finding::New));
                continue;
            };
            let (before, after) = (Measured::Scope(old, old_scope), Measured::Scope(new, scope));
            for &figure in &budgets.compared {
                match (before.total(figure), after.total(figure)) {
                    (None, _) => uncounted.add(&owner, &baseline.name),
                    (_, None) => uncounted.add(&owner, &self.profile.name),
                    _ => self.growth(&figure.phrase_for(&owner), before, after, figure, budgets),
                }
            }
        }
        for name in old_scopes.keys().filter(|&name| !new_scopes.contains_key(name)) {
            self.verdicts.push(Verdict::new(format!("scope {name}"), Finding::Vanished));
        }
        self.verdicts.extend(uncounted.error().map(Verdict::unusable));
        Ok(())
    }

    /// Holds a figure to its like in the baseline, and names what grew if it is over.
    fn growth(&mut self, subject: &str, old: Measured, new: Measured, figure: Figure, budgets: &Budgets) {
        let Some((before, after)) = old.total(figure).zip(new.total(figure)) else { return };
        let mut verdict =
            Verdict::against_baseline(subject, figure, after, budgets.tolerance.added_to(before));
        if verdict.is_exceeded() {
            let changes = Changes::of_figure(Some(old), new, figure, &self.groups);
            if changes.may_hide_some {
                self.result.warnings.add(BARE_NAMES.to_owned());
            }
            verdict.details.extend(changes.growth().map(Change::line));
        }
        self.verdicts.push(verdict);
    }
}

/// An error means that the profile has no leak check.
pub(super) fn leak_verdict(
    subject: String,
    profile: &StoredProfile,
    budget: u64,
    warnings: &mut Warnings,
) -> Result<Verdict, String> {
    let Some(RunRecord { leak_check: Some(StoredLeakCheck { lost, .. }), json, .. }) = &profile.run else {
        return Err(format!("{} has no leak check; profile with --leak-check=summary", profile.name));
    };
    if let Some(cause) = json.hidden_leaks {
        warnings.add_about(
            &profile.name,
            format!("has only a lower bound of its leaks. {}", cause.explanation()),
        );
    }
    let mut verdict = Verdict::measured(subject, Figure::AtExit, lost.totals.heap, budget);
    if verdict.is_exceeded() {
        verdict.details.extend(largest_stacks(lost));
    }
    Ok(verdict)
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
