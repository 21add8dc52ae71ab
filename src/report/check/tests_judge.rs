//! Holds each test of a `--tests` run to the budgets and to its baseline. The profiles' own figures are mostly the
//! harness's, and count for nothing.

use std::collections::BTreeMap;

use super::judge::{HOLDERS_SHOWN, leak_verdict};
use super::{Budgets, Finding, GateResult, InputKind, ProfileVerdicts, Verdict};
use crate::glob::glob_matches;
use crate::report::diff::changes::Change;
use crate::report::figures::{Figure, Uncounted};
use crate::report::grouping::Grouping;
use crate::report::test_run::{self, Explainer, PairedTests, Reading, Test, TestCount, TestId, TestRun};

struct TestsJudge<'a> {
    run: &'a TestRun,
    budgets: &'a Budgets,
    explainer: Explainer,
    uncounted: Uncounted,
    /// The verdicts of each suite, by its name.
    suites: BTreeMap<String, Vec<Verdict>>,
    result: GateResult,
}

/// An error means that the input as a whole is unusable.
pub fn check_tests(
    run: &TestRun,
    baseline: Option<&TestRun>,
    budgets: &Budgets,
) -> Result<GateResult, String> {
    if !budgets.functions.is_empty() {
        return Err(format!(
            "{} holds tests, and --max-function looks at a program's peak; use --max-scope",
            run.name
        ));
    }
    let mut judge = TestsJudge {
        run,
        budgets,
        explainer: Explainer::new(Grouping::Function),
        uncounted: Uncounted::default(),
        suites: BTreeMap::new(),
        result: GateResult::default(),
    };
    let mut budgeted = 0;
    for (id, test) in &run.tests {
        budgeted += usize::from(judge.budgets(id, test)? || budgets.leaked.is_some());
    }
    judge.leaks()?;
    let count = match baseline {
        Some(baseline) => judge.baseline(baseline)?,
        None => {
            judge.result.warnings.add_all(&run.warnings);
            TestCount { compared: budgeted, ..TestCount::default() }
        }
    };
    for (file, message) in run.unusable.iter().chain(baseline.iter().flat_map(|old| &old.unusable)) {
        judge.add(file, Verdict::unusable(message.clone()));
    }
    judge.finish(count)
}

fn subject(id: &TestId) -> String {
    format!("test {}", id.name)
}

impl TestsJudge<'_> {
    fn add(&mut self, suite: &str, verdict: Verdict) {
        self.suites.entry(suite.to_owned()).or_default().push(verdict);
    }

    /// Returns whether any budget applies to the test.
    fn budgets(&mut self, id: &TestId, test: &Test) -> Result<bool, String> {
        let mut limits = self.budgets.totals();
        for (glob, budget) in &self.budgets.scopes {
            if glob_matches(glob.as_bytes(), id.name.as_bytes()) {
                self.result.found_scopes.insert(glob.clone());
                limits.push((Figure::Peak, *budget));
            }
        }
        for &(figure, budget) in &limits {
            let Some(reading) = self.reading(self.run, id, test, figure) else { continue };
            let verdict = Verdict::measured(figure.phrase_for(&subject(id)), figure, reading.total, budget);
            self.explain_and_add(id, verdict, None, reading, figure)?;
        }
        Ok(!limits.is_empty())
    }

    fn reading(&mut self, run: &TestRun, id: &TestId, test: &Test, figure: Figure) -> Option<Reading> {
        let reading = test.reading(figure);
        if reading.is_none() {
            self.uncounted.add(&subject(id), &run.name);
        }
        reading
    }

    fn explain_and_add(
        &mut self,
        id: &TestId,
        mut verdict: Verdict,
        old: Option<(&TestRun, Reading)>,
        new: Reading,
        figure: Figure,
    ) -> Result<(), String> {
        if verdict.is_exceeded() {
            let changes = self.explainer.changes(old, (self.run, new), figure)?;
            verdict.details.extend(changes.growth().take(HOLDERS_SHOWN).map(Change::line));
        }
        self.add(&id.suite, verdict);
        Ok(())
    }

    /// A leak check is of a process, so its budget holds each file.
    fn leaks(&mut self) -> Result<(), String> {
        let Some(budget) = self.budgets.leaked else { return Ok(()) };
        for profile in self.run.profiles() {
            let profile = profile?;
            let subject = format!("the memory lost in {}", profile.name);
            let verdict = leak_verdict(subject, &profile, budget, &mut self.result.warnings)?;
            self.add(profile.suite().unwrap_or_default(), verdict);
        }
        Ok(())
    }

    fn baseline(&mut self, baseline: &TestRun) -> Result<TestCount, String> {
        self.result.warnings.add_all(&test_run::warnings_of_both(baseline, self.run));
        let paired = PairedTests::of(baseline, self.run);
        for &(id, old_test, new_test) in &paired.pairs {
            for &figure in &self.budgets.compared {
                let Some(old) = self.reading(baseline, id, old_test, figure) else { continue };
                let Some(new) = self.reading(self.run, id, new_test, figure) else { continue };
                let verdict = Verdict::against_baseline(
                    &figure.phrase_for(&subject(id)),
                    figure,
                    new.total,
                    self.budgets.tolerance.added_to(old.total),
                );
                self.explain_and_add(id, verdict, Some((baseline, old)), new, figure)?;
            }
        }
        for id in &paired.new {
            self.add(&id.suite, Verdict::new(subject(id), Finding::New));
        }
        for id in &paired.gone {
            self.add(&id.suite, Verdict::new(subject(id), Finding::Vanished));
        }
        Ok(paired.count())
    }

    fn finish(mut self, count: TestCount) -> Result<GateResult, String> {
        let name = &self.run.name;
        let idle = self.budgets.scopes.iter().find(|(glob, _)| !self.result.found_scopes.contains(glob));
        // What a budget names may be in a profile that could not be judged.
        if let Some((glob, _)) = idle.filter(|_| self.run.unusable.is_empty()) {
            return Err(format!("no test in {name} matches {glob}; a glob must match a test's whole name"));
        }
        for message in self.uncounted.error().into_iter().chain(count.error()) {
            self.add(name, Verdict::new("the run", Finding::Unusable(message)));
        }
        let profiles = self.suites.into_iter().map(|(name, verdicts)| ProfileVerdicts { name, verdicts });
        Ok(GateResult { profiles: profiles.collect(), kind: InputKind::Tests(count), ..self.result })
    }
}
