//! The profiles of one run of `--tests`, as a table of tests. `check` and `diff` pair two such tables.
//!
//! A runner may write a file for each test, so the table keeps only the figures. A file is read again when its
//! call stacks must explain a change.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;

use serde::Serialize;

use super::diff::changes::Changes;
use super::figures::{Figure, Measured};
use super::grouping::{Grouping, Groups};
use super::model::{RunRecord, StoredProfile};
use super::usable::{Warnings, usable_run};
use super::{input, pairing, with_commas};

/// How many new tests the text names, and how many that have gone. A renamed file makes hundreds of each.
pub const UNPAIRED_SHOWN: usize = 20;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct TestId {
    pub suite: String,
    pub name: String,
}

/// One figure of a test, and where its call stacks are.
#[derive(Clone, Copy)]
pub struct Reading {
    pub total: u64,
    file: usize,
    scope: usize,
}

pub struct Test {
    /// The largest of each figure, over all the times that it ran.
    readings: [Option<Reading>; Figure::ALL.len()],
    has_passed: bool,
}

impl Test {
    pub fn reading(&self, figure: Figure) -> Option<Reading> {
        self.readings[figure as usize]
    }

    /// A test that failed may have stopped early, so its repair would look like growth.
    fn is_repaired_in(&self, new: &Self) -> bool {
        !self.has_passed && new.has_passed
    }

    fn add_repeat(&mut self, repeat: &Self) {
        self.has_passed |= repeat.has_passed;
        for (known, other) in self.readings.iter_mut().zip(repeat.readings) {
            *known =
                known.zip(other).map(|(known, other)| if other.total > known.total { other } else { known });
        }
    }
}

#[derive(Default)]
pub struct TestRun {
    /// What messages call the directory or the file.
    pub name: String,
    pub tests: BTreeMap<TestId, Test>,
    /// The name of each file that cannot be judged, and why.
    pub unusable: Vec<(String, String)>,
    pub warnings: Warnings,
    /// The tests in those files, which are neither new nor gone.
    unjudged: BTreeSet<TestId>,
    /// The builds of each system library, by its path.
    libraries: BTreeMap<String, BTreeSet<Option<String>>>,
    files: Vec<PathBuf>,
    /// The usable file that was read last. So a single one is read only once, and may be a pipe.
    recent: RefCell<Option<(usize, Rc<StoredProfile>)>>,
}

impl TestRun {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    /// An error means that the profile is not one of tests.
    pub fn add(&mut self, path: PathBuf, profile: Result<StoredProfile, String>) -> Result<(), String> {
        let profile = match profile {
            Ok(profile) => profile,
            Err(message) => {
                self.unusable.push((path.display().to_string(), message));
                return Ok(());
            }
        };
        let Some((run, suite)) = profile.run.as_ref().zip(profile.suite()) else {
            return Err(pairing::mixed_kinds(&self.name, &profile.name));
        };
        let ids =
            run.json.scopes.iter().map(|scope| TestId { suite: suite.to_owned(), name: scope.name.clone() });
        if let Err(message) = usable_run(&profile, &mut self.warnings) {
            self.unusable.push((profile.name.clone(), message));
            self.unjudged.extend(ids);
            return Ok(());
        }
        let file = self.files.len();
        for (scope, id) in ids.enumerate() {
            let measured = Measured::Scope(run, &run.json.scopes[scope]);
            let readings =
                Figure::ALL.map(|figure| Some(Reading { total: measured.total(figure)?, file, scope }));
            let test = Test { readings, has_passed: !run.json.scopes[scope].failed };
            self.tests.entry(id).and_modify(|known| known.add_repeat(&test)).or_insert(test);
        }
        self.note_libraries(run);
        self.files.push(path);
        self.recent.replace(Some((file, Rc::new(profile))));
        Ok(())
    }

    fn note_libraries(&mut self, run: &RunRecord) {
        for library in run.json.objects.iter().filter(|object| object.system_library) {
            self.libraries.entry(library.path.clone()).or_default().insert(library.build_id.clone());
        }
    }

    /// The usable profiles, one at a time.
    pub fn profiles(&self) -> impl Iterator<Item = Result<Rc<StoredProfile>, String>> {
        (0..self.files.len()).map(|file| self.profile(file))
    }

    fn profile(&self, file: usize) -> Result<Rc<StoredProfile>, String> {
        if let Some((_, profile)) = self.recent.borrow().as_ref().filter(|(recent, _)| *recent == file) {
            return Ok(profile.clone());
        }
        let profile = Rc::new(input::read(&self.files[file])?);
        self.recent.replace(Some((file, profile.clone())));
        Ok(profile)
    }

    /// The tests that this run has, and `other` does not.
    fn missing_from<'a>(&'a self, other: &Self) -> Vec<&'a TestId> {
        self.tests.keys().filter(|id| !other.tests.contains_key(id) && !other.unjudged.contains(id)).collect()
    }

    /// The tests that failed in this run, and pass in `new`.
    fn repaired_in<'a>(&'a self, new: &Self) -> Vec<&'a TestId> {
        let tests = self.tests.iter();
        let repaired =
            tests.filter(|(id, old)| new.tests.get(id).is_some_and(|test| old.is_repaired_in(test)));
        repaired.map(|(id, _)| id).collect()
    }
}

/// The tests of two runs, by their identities.
pub struct PairedTests<'a> {
    /// The old test comes before the new.
    pub pairs: Vec<(&'a TestId, &'a Test, &'a Test)>,
    pub new: Vec<&'a TestId>,
    pub gone: Vec<&'a TestId>,
}

impl<'a> PairedTests<'a> {
    pub fn of(old: &'a TestRun, new: &'a TestRun) -> Self {
        let pairs = new.tests.iter().filter_map(|(id, test)| Some((id, old.tests.get(id)?, test)));
        Self {
            pairs: pairs.filter(|(_, old, new)| !old.is_repaired_in(new)).collect(),
            new: [old.repaired_in(new), new.missing_from(old)].concat(),
            gone: old.missing_from(new),
        }
    }

    pub fn count(&self) -> TestCount {
        TestCount { compared: self.pairs.len(), new: self.new.len(), gone: self.gone.len() }
    }
}

/// The warnings of both runs, and what else may explain a change.
pub fn warnings_of_both(old: &TestRun, new: &TestRun) -> Warnings {
    let mut warnings = Warnings::default();
    warnings.add_all(&new.warnings);
    warnings.add_all(&old.warnings);
    if let [first, rest @ ..] = &old.repaired_in(new)[..] {
        let others = match rest.len() {
            0 => String::new(),
            count => format!(" (like {} more)", with_commas(count as u64)),
        };
        warnings.add(format!(
            "test {}{others} failed in {} and passes now, so it counts as new",
            first.name, old.name
        ));
    }
    // A library that only one side has may well be a new test's.
    let rebuilt = new
        .libraries
        .iter()
        .filter(|&(path, builds)| old.libraries.get(path).is_some_and(|old| old != builds));
    if let Some(warning) = pairing::differing_libraries(rebuilt.map(|(path, _)| path.as_str())) {
        warnings.add(warning);
    }
    warnings
}

#[derive(Clone, Copy, Default)]
pub struct TestCount {
    pub compared: usize,
    pub new: usize,
    pub gone: usize,
}

impl TestCount {
    /// The last line of a report.
    pub fn sentence(self) -> String {
        let [compared, new, gone] =
            [self.compared, self.new, self.gone].map(|count| with_commas(count as u64));
        format!("Tests: {compared} compared, {new} new, {gone} gone")
    }

    /// A gate that has compared nothing must not pass.
    pub fn error(self) -> Option<String> {
        let cure = if self.new > 0 && self.gone > 0 {
            "none is in both runs, so make the baseline again with the same command"
        } else if self.new > 0 {
            "all are new, so take a baseline in which some pass"
        } else {
            "see that the command runs some"
        };
        (self.compared == 0).then(|| format!("no test was compared; {cure}"))
    }
}

/// Names the functions behind the tests' figures.
pub struct Explainer {
    grouping: Grouping,
    /// The last profiles, the new one first, and their groups. Most tests share these with the one before.
    recent: Option<(Vec<Rc<StoredProfile>>, Groups)>,
}

impl Explainer {
    pub fn new(grouping: Grouping) -> Self {
        Self { grouping, recent: None }
    }

    /// Without an old reading, all of the new one is growth.
    pub fn changes(
        &mut self,
        old: Option<(&TestRun, Reading)>,
        new: (&TestRun, Reading),
        figure: Figure,
    ) -> Result<Changes, String> {
        let sides = std::iter::once(new).chain(old);
        let profiles: Vec<_> =
            sides.map(|(run, reading)| run.profile(reading.file)).collect::<Result<_, _>>()?;
        let recent = self
            .recent
            .take()
            .filter(|(known, _)| known.iter().map(Rc::as_ptr).eq(profiles.iter().map(Rc::as_ptr)));
        let groups = match recent {
            Some((_, groups)) => groups,
            None => Groups::new(&Vec::from_iter(profiles.iter().map(Rc::as_ref)), self.grouping)?,
        };
        let (profiles, groups) = self.recent.insert((profiles, groups));
        let old_test = old.map(|(_, reading)| test_in(&profiles[1], reading)).transpose()?;
        Ok(Changes::of_figure(old_test, test_in(&profiles[0], new.1)?, figure, groups))
    }
}

fn test_in(profile: &StoredProfile, reading: Reading) -> Result<Measured<'_>, String> {
    let test =
        profile.run.as_ref().and_then(|run| Some(Measured::Scope(run, run.json.scopes.get(reading.scope)?)));
    test.ok_or_else(|| format!("{} changed while it was read; wait for its run to end", profile.name))
}
