//! Whether a profile can be judged at all, and what a reader of the verdict must be warned of. `check` asks this of
//! every profile, and `diff` of those of tests.

use rustc_hash::FxHashMap;

use super::model::{RunRecord, StoredProfile};
use super::with_commas;

/// Each is said once, since the profiles of one suite have the same ones.
#[derive(Default)]
pub struct Warnings {
    list: Vec<Warning>,
    indices: FxHashMap<String, usize>,
}

struct Warning {
    /// The names of the profiles that it is about, if it reads on from one.
    profiles: Vec<String>,
    text: String,
}

impl Warnings {
    pub fn add(&mut self, text: String) {
        self.entry(text);
    }

    /// `text` reads on from the profile's name.
    pub fn add_about(&mut self, profile: &str, text: String) {
        let profiles = &mut self.entry(text).profiles;
        if profiles.last().is_none_or(|last| last != profile) {
            profiles.push(profile.to_owned());
        }
    }

    pub fn add_all(&mut self, others: &Self) {
        for other in &others.list {
            self.entry(other.text.clone()).profiles.extend_from_slice(&other.profiles);
        }
    }

    fn entry(&mut self, text: String) -> &mut Warning {
        let index = *self.indices.entry(text.clone()).or_insert(self.list.len());
        if index == self.list.len() {
            self.list.push(Warning { profiles: Vec::new(), text });
        }
        &mut self.list[index]
    }

    pub fn sentences(&self) -> impl Iterator<Item = String> {
        self.list.iter().map(|Warning { profiles, text }| match profiles.as_slice() {
            [] => text.clone(),
            [only] => format!("{only} {text}"),
            [first, rest @ ..] => format!("{first} (like {} more) {text}", with_commas(rest.len() as u64)),
        })
    }
}

/// Refuses a profile that says nothing about a whole, healthy run, since that must not pass.
pub fn usable_run<'a>(profile: &'a StoredProfile, warnings: &mut Warnings) -> Result<&'a RunRecord, String> {
    let name = &profile.name;
    let Some(run) = &profile.run else {
        return Err(format!("{name} is a massif.out, whose peak is not exact; profile with --json-out-file"));
    };
    if !run.json.finished {
        return Err(format!("{name} is from a run that did not finish; profile the program again"));
    }
    if let Some(signal) = run.json.exit.signal {
        return Err(format!("{name} is from a program that died by signal {signal}; mend that first"));
    }
    if let Some(cause) = &run.json.blind {
        return Err(format!("{name} cannot have seen the heap: {cause}"));
    }
    // A test may well allocate nothing.
    if run.json.allocations == 0 && run.json.suite.is_none() {
        return Err(format!(
            "{name} is empty: no allocation was seen; if the program has its own allocator, \
             use --pages-as-heap=resident"
        ));
    }
    if let Some(cause) = run.json.cause_of_variation() {
        warnings.add_about(name, format!("is not reproducible, so its figures may vary: {cause}"));
    }
    for warning in &run.json.warnings {
        warnings.add_about(name, format!("has this warning from its run: {warning}"));
    }
    Ok(run)
}
