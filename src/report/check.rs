//! `emumassif-report check`, the CI gate: holds a JSON profile to budgets, or to a baseline.

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::diff::{Diff, HolderChange, signed};
use super::frame::ReportFrame;
use super::holder::call_chain;
use super::model::{Moment, MomentChoice, RunRecord, StoredLeakCheck, StoredProfile};
use super::names::FunctionPath;
use super::with_commas;
use crate::profile::one_line;

const HOLDERS_SHOWN: usize = 10;

#[derive(Clone, Copy)]
pub enum Tolerance {
    Bytes(u64),
    Percent(f64),
}

pub struct Budgets {
    /// The moment that `bytes`, `functions` and `baseline` are about.
    pub moment: MomentChoice,
    pub bytes: Option<u64>,
    /// Each limits the bytes in the stacks that pass through a function.
    pub functions: Vec<(String, u64)>,
    pub baseline: Option<(StoredProfile, Tolerance)>,
    pub at_exit: Option<u64>,
    pub leaked: Option<u64>,
    pub allocations: Option<u64>,
    pub instructions: Option<u64>,
}

#[derive(Default)]
pub struct GateResult {
    pub is_exceeded: bool,
    pub report: String,
    pub warnings: Vec<String>,
}

/// An error means that the input is unusable.
pub fn check(profile: &StoredProfile, budgets: &Budgets) -> Result<GateResult, String> {
    let mut result = GateResult::default();
    let run = result.usable_run(profile)?;
    let moment = profile.moment(budgets.moment)?;
    let when = budgets.moment.phrase();
    if let Some(budget) = budgets.bytes {
        let is_exceeded = result.judge(&when, " B", moment.totals.heap, budget);
        if is_exceeded {
            let holders = Diff::from_nothing(profile, budgets.moment)?.changes;
            result.report.extend(holders.iter().take(HOLDERS_SHOWN).map(HolderChange::line));
        }
    }
    if let Some(budget) = budgets.at_exit {
        result.judge("the heap at exit", " B", run.end.totals.heap, budget);
    }
    if let Some(budget) = budgets.leaked {
        let Some(StoredLeakCheck { lost, .. }) = &run.leak_check else {
            return Err(format!("{} has no leak check; profile with --leak-check=summary", profile.name));
        };
        if result.judge("the memory lost", " B", lost.totals.heap, budget) {
            result.report.extend(largest_stacks(lost));
        }
    }
    if let Some(budget) = budgets.allocations {
        result.judge("the number of allocations", "", run.json.allocations, budget);
    }
    if let Some(budget) = budgets.instructions {
        result.judge("the number of instructions", "", run.json.instructions, budget);
    }
    for (function, budget) in &budgets.functions {
        let Some(functions) = FunctionSet::named(function, profile) else {
            return Err(format!(
                "no call stack in {} passes through {function}; check the name, or drop its budget",
                profile.name
            ));
        };
        result.judge(&format!("{function} at {when}"), " B", functions.bytes_at(moment), *budget);
    }
    if let Some((baseline, tolerance)) = &budgets.baseline {
        let old_run = result.usable_run(baseline)?;
        if let Some(mismatch) = mismatch(old_run, run) {
            return Err(format!("{} {mismatch}; make the baseline again", baseline.name));
        }
        result.warn_of_differences(old_run, run);
        let budget = tolerance.added_to(baseline.moment(budgets.moment)?.totals.heap);
        let subject = format!("against the baseline, {when}");
        let is_exceeded = result.judge(&subject, " B", moment.totals.heap, budget);
        if is_exceeded {
            let diff = Diff::new(baseline, profile, budgets.moment)?;
            result.warnings.extend(diff.warning.map(String::from));
            let growth = diff.changes.iter().filter(|change| change.change_bytes > 0);
            result.report.extend(growth.map(HolderChange::line));
        }
    }
    Ok(result)
}

/// A line for each of the stacks that hold most, from its holder outwards.
fn largest_stacks(moment: &Moment) -> Vec<String> {
    let mut stacks: Vec<_> = moment.stacks().collect();
    stacks.sort_by_key(|stack| std::cmp::Reverse(stack.bytes));
    let mut lines = Vec::new();
    for stack in stacks.iter().take(HOLDERS_SHOWN) {
        let text = call_chain(&stack.frames);
        lines.push(format!("{:>14} B  {}\n", with_commas(stack.bytes), one_line(&text)));
    }
    lines
}

impl Tolerance {
    fn added_to(self, baseline: u64) -> u64 {
        baseline.saturating_add(match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => (baseline as f64 * percent / 100.0) as u64,
        })
    }
}

/// The frames that a name in `--max-function` stands for.
struct FunctionSet(FxHashSet<*const ReportFrame>);

impl FunctionSet {
    /// The name is a function's whole name or the one in massif.out, with or without C++'s parameters. Only if no
    /// function has such a name is it the end of a path, as `Cache::new` is of `app::Cache<T>::new`.
    fn named(name: &str, profile: &StoredProfile) -> Option<Self> {
        let is_spelt_so = |spelling: &str| {
            spelling.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
        };
        Self::of(profile, |frame| is_spelt_so(&frame.name) || is_spelt_so(&frame.massif_name))
            .or_else(|| Self::of(profile, |frame| FunctionPath::of(&frame.name).ends_with(name)))
    }

    /// Returns `None` rather than an empty set.
    fn of(profile: &StoredProfile, is_member: impl Fn(&ReportFrame) -> bool) -> Option<Self> {
        let members: FxHashSet<_> =
            profile.frames.iter().filter(|frame| is_member(frame)).map(Rc::as_ptr).collect();
        if members.is_empty() { None } else { Some(Self(members)) }
    }

    /// The bytes in the stacks that pass through any of the functions.
    fn bytes_at(&self, moment: &Moment) -> u64 {
        let mut sum: u64 = 0;
        for stack in moment.stacks() {
            if stack.frames.iter().any(|frame| self.0.contains(&Rc::as_ptr(frame))) {
                sum = sum.saturating_add(stack.bytes);
            }
        }
        sum
    }
}

impl GateResult {
    /// Adds a line to the report, and says whether the budget is exceeded.
    fn judge(&mut self, subject: &str, unit: &str, actual: u64, budget: u64) -> bool {
        let figures = format!(
            "{} is {}{unit}, and may be {}{unit}",
            one_line(subject),
            with_commas(actual),
            with_commas(budget)
        );
        if actual <= budget {
            self.report += &format!("ok    {figures}\n");
            return false;
        }
        self.report += &format!("FAIL  {figures} ({}{unit})\n", signed((actual - budget).into()));
        self.is_exceeded = true;
        true
    }

    /// Refuses a profile that says nothing about a whole, healthy run, since that must not pass.
    fn usable_run<'a>(&mut self, profile: &'a StoredProfile) -> Result<&'a RunRecord, String> {
        let name = &profile.name;
        let Some(run) = &profile.run else {
            return Err(format!(
                "{name} is a massif.out, whose peak is not exact; profile with --json-out-file"
            ));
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
        if !run.json.reproducible {
            let cause = run.json.outside_influence.as_deref().unwrap_or("the outside may have changed it");
            self.warnings.push(format!("{name} is not reproducible, so its figures may vary: {cause}"));
        }
        Ok(run)
    }

    /// Points out what may explain a change, other than the program itself.
    fn warn_of_differences(&mut self, old: &RunRecord, new: &RunRecord) {
        if old.json.options != new.json.options {
            self.warnings.push(format!(
                "the baseline's options were `{}`, and are now `{}`",
                old.json.options.join(" "),
                new.json.options.join(" ")
            ));
        }
        let mut differing = system_libraries_missing_from(old, new);
        differing.append(&mut system_libraries_missing_from(new, old));
        if !differing.is_empty() {
            let paths = Vec::from_iter(differing).join(", ");
            self.warnings.push(format!("these system libraries differ from the baseline's: {paths}"));
        }
    }
}

/// Says why two runs cannot be compared, in words that read on from the baseline's name.
fn mismatch(old: &RunRecord, new: &RunRecord) -> Option<String> {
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
