//! The CI gate: holds a JSON profile to budgets, or to a baseline.

use super::diff::{Change, Diff, signed};
use super::input::Input;
use super::with_commas;
use crate::profile::json::{JsonObject, JsonProfile};
use crate::profile::one_line;

#[derive(Clone, Copy)]
pub enum Tolerance {
    Bytes(u64),
    Percent(f64),
}

pub struct Budgets {
    pub peak: Option<u64>,
    pub at_exit: Option<u64>,
    pub allocations: Option<u64>,
    pub instructions: Option<u64>,
    /// On the bytes at the peak in stacks that pass through a function.
    pub functions: Vec<(String, u64)>,
    pub baseline: Option<(Input, Tolerance)>,
}

#[derive(Default)]
pub struct Verdict {
    pub is_exceeded: bool,
    pub report: String,
    pub warnings: Vec<String>,
}

impl Verdict {
    /// Says whether it is exceeded.
    fn judge(&mut self, subject: &str, unit: &str, actual: u64, budget: u64) -> bool {
        let figures = format!(
            "{} is {}{unit}, and may be {}{unit}",
            one_line(subject),
            with_commas(actual),
            with_commas(budget)
        );
        self.is_exceeded |= actual > budget;
        self.report += &match actual > budget {
            true => format!("FAIL  {figures} ({}{unit})\n", signed((actual - budget).into())),
            false => format!("ok    {figures}\n"),
        };
        actual > budget
    }
}

/// A profile that says nothing about a whole, healthy run must not pass.
fn usable<'a>(input: &'a Input, verdict: &mut Verdict) -> Result<&'a JsonProfile, String> {
    let name = &input.name;
    let (profile, _) = input.json.as_ref().ok_or_else(|| {
        format!("{name} is a massif.out, whose peak is not exact; profile with --json-out-file")
    })?;
    if !profile.finished {
        return Err(format!("{name} is from a run that did not finish; profile the program again"));
    }
    if let Some(signal) = profile.exit.signal {
        return Err(format!("{name} is from a program that died by signal {signal}; mend that first"));
    }
    if profile.allocations == 0 {
        return Err(format!(
            "{name} is empty: no allocation was seen; if the program has its own allocator, use --pages-as-heap=resident"
        ));
    }
    if !profile.reproducible {
        let cause = profile.outside_influence.as_deref().unwrap_or("the outside may have changed it");
        verdict.warnings.push(format!("{name} is not reproducible, so its figures may vary: {cause}"));
    }
    Ok(profile)
}

/// An error means that the input is unusable.
pub fn check(input: &Input, budgets: &Budgets) -> Result<Verdict, String> {
    const HOLDERS_SHOWN: usize = 10;
    let mut verdict = Verdict::default();
    let profile = usable(input, &mut verdict)?;
    if budgets.peak.is_some_and(|budget| verdict.judge("the peak", " B", profile.peak.bytes, budget)) {
        verdict
            .report
            .extend(Diff::from_nothing(input)?.changes.iter().take(HOLDERS_SHOWN).map(Change::line));
    }
    for (subject, unit, actual, budget) in [
        ("the heap at exit", " B", profile.at_exit.bytes, budgets.at_exit),
        ("the number of allocations", "", profile.allocations, budgets.allocations),
        ("the number of instructions", "", profile.instructions, budgets.instructions),
    ] {
        budget.into_iter().for_each(|budget| _ = verdict.judge(subject, unit, actual, budget));
    }
    for (name, budget) in &budgets.functions {
        let is_it = |full: &str| {
            full.strip_prefix(name.as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
        };
        let through =
            input.json_stacks().filter(|(stack, _)| stack.iter().any(|function| is_it(&function.name)));
        let bytes = through.map(|(_, figures)| figures.peak_bytes).reduce(u64::saturating_add);
        let bytes = bytes.ok_or_else(|| {
            format!(
                "no call stack in {} passes through {name}; check the name, or drop its budget",
                input.name
            )
        })?;
        verdict.judge(&format!("{name} at the peak"), " B", bytes, *budget);
    }
    if let Some((baseline, tolerance)) = &budgets.baseline {
        let old = usable(baseline, &mut verdict)?;
        compare_circumstances(old, profile, &mut verdict)
            .map_err(|reason| format!("{} {reason}; make the baseline again", baseline.name))?;
        let allowance = match *tolerance {
            Tolerance::Bytes(bytes) => bytes,
            Tolerance::Percent(percent) => (old.peak.bytes as f64 * percent / 100.0) as u64,
        };
        if verdict.judge(
            "against the baseline, the peak",
            " B",
            profile.peak.bytes,
            old.peak.bytes.saturating_add(allowance),
        ) {
            verdict.report.extend(
                Diff::new(baseline, input)?
                    .changes
                    .iter()
                    .filter(|change| change.change_bytes > 0)
                    .map(Change::line),
            );
        }
    }
    Ok(verdict)
}

/// An error reads on from the baseline's name.
fn compare_circumstances(old: &JsonProfile, new: &JsonProfile, verdict: &mut Verdict) -> Result<(), String> {
    let mode = |profile: &JsonProfile| {
        let stacks = if profile.mode.stacks { " with stacks" } else { "" };
        format!("{:?}{stacks} from [{}]", profile.mode.measure, profile.mode.allocators.join(", "))
    };
    if mode(old) != mode(new) {
        return Err(format!("is of another mode: {}, against {} now", mode(old), mode(new)));
    }
    if old.exit != new.exit {
        let [old, new] = [old, new].map(|profile| profile.exit.status.unwrap_or_default());
        return Err(format!("has exit status {old}, against {new} now, so the runs did different things"));
    }
    if old.options != new.options {
        verdict.warnings.push(format!(
            "the baseline's options were `{}`, and are now `{}`",
            old.options.join(" "),
            new.options.join(" ")
        ));
    }
    let is_in = |object: &JsonObject, profile: &JsonProfile| {
        profile.objects.iter().any(|other| (&other.path, &other.build_id) == (&object.path, &object.build_id))
    };
    let sides = [(old, new), (new, old)].into_iter();
    let differing = sides.flat_map(|(this, other)| {
        this.objects.iter().filter(move |object| object.system_library && !is_in(object, other))
    });
    let differing: std::collections::BTreeSet<&str> = differing.map(|object| object.path.as_str()).collect();
    if !differing.is_empty() {
        verdict.warnings.push(format!(
            "these system libraries differ from the baseline's: {}",
            Vec::from_iter(differing).join(", ")
        ));
    }
    Ok(())
}
