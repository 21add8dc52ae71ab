//! The gate's verdicts as text, as Markdown for a job's summary, and as JUnit's XML for a CI system's list of tests.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::judge::HOLDERS_SHOWN;
use super::{Finding, GateResult, InputKind, ProfileVerdicts, Verdict};
use crate::profile::one_line;
use crate::report::diff::changes::signed;
use crate::report::markdown::{self, FOLD_END, FOLD_START};
use crate::report::test_run::{TestCount, UNPAIRED_SHOWN};
use crate::report::with_commas;

/// Standard error has them all, and a job's summary has little room.
const MARKDOWN_WARNINGS: usize = 20;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum CheckFormat {
    Text,
    Markdown,
    Junit,
}

impl Verdict {
    /// What its line starts with.
    fn word(&self) -> &'static str {
        match self.finding {
            Finding::Measured { .. } if self.is_exceeded() => "FAIL",
            Finding::Measured { .. } => "ok",
            Finding::New => "new",
            Finding::Vanished => "gone",
            Finding::Unusable(_) => "ERROR",
        }
    }

    fn sentence(&self) -> String {
        let subject = &self.subject;
        let sentence = match self.finding {
            Finding::Measured { actual, budget, unit } => {
                let figures = format!(
                    "{subject} is {}{unit}, and may be {}{unit}",
                    with_commas(actual),
                    with_commas(budget)
                );
                if actual <= budget {
                    figures
                } else {
                    format!("{figures} ({}{unit})", signed((actual - budget).into()))
                }
            }
            Finding::New => format!("{subject} is new: the baseline does not have it"),
            Finding::Vanished => format!("{subject} has vanished: only the baseline has it"),
            Finding::Unusable(ref message) => message.clone(),
        };
        one_line(&sentence).into_owned()
    }

    fn fails(&self) -> bool {
        self.is_exceeded() || matches!(self.finding, Finding::Unusable(_))
    }

    fn is_new(&self) -> bool {
        matches!(self.finding, Finding::New)
    }

    fn has_vanished(&self) -> bool {
        matches!(self.finding, Finding::Vanished)
    }

    fn lines(&self) -> String {
        format!("{:<5} {}\n{}", self.word(), self.sentence(), self.details)
    }

    fn holds(&self) -> bool {
        matches!(self.finding, Finding::Measured { .. }) && !self.is_exceeded()
    }
}

/// How many verdicts there are of each kind.
#[derive(Default)]
struct Tally {
    held: u64,
    exceeded: u64,
    /// These are new or have vanished.
    unpaired: u64,
    unusable: u64,
}

impl Tally {
    fn of<'a>(verdicts: impl IntoIterator<Item = &'a Verdict>) -> Self {
        let mut tally = Self::default();
        for verdict in verdicts {
            match verdict.finding {
                Finding::Measured { .. } if verdict.is_exceeded() => tally.exceeded += 1,
                Finding::Measured { .. } => tally.held += 1,
                Finding::New | Finding::Vanished => tally.unpaired += 1,
                Finding::Unusable(_) => tally.unusable += 1,
            }
        }
        tally
    }

    fn sentence(&self) -> String {
        let mut text =
            format!("Budgets: {} exceeded, {} held", with_commas(self.exceeded), with_commas(self.held));
        if self.unusable > 0 {
            text += &format!(". Unusable profiles: {}", with_commas(self.unusable));
        }
        text
    }

    fn junit_attributes(&self) -> String {
        let Self { held, exceeded, unpaired, unusable } = self;
        let tests = held + exceeded + unpaired + unusable;
        format!(r#"tests="{tests}" failures="{exceeded}" errors="{unusable}" skipped="{unpaired}""#)
    }
}

impl GateResult {
    pub fn report(&self, format: CheckFormat) -> String {
        match format {
            CheckFormat::Text => self.text(),
            CheckFormat::Markdown => self.markdown(),
            CheckFormat::Junit => self.junit(),
        }
    }

    /// The chosen verdicts, each with the name of its profile or suite.
    fn chosen(&self, is_chosen: fn(&Verdict) -> bool) -> impl Iterator<Item = (&str, &Verdict)> {
        self.profiles.iter().flat_map(move |profile| {
            let verdicts = profile.verdicts.iter().filter(move |verdict| is_chosen(verdict));
            verdicts.map(|verdict| (profile.name.as_str(), verdict))
        })
    }

    fn text(&self) -> String {
        let tally = Tally::of(self.verdicts()).sentence();
        match self.kind {
            InputKind::Profile => self.verdicts().map(Verdict::lines).collect(),
            InputKind::Programs => format!("{}{tally}\n", under_headings(self.chosen(|_| true))),
            InputKind::Tests(count) => format!("{}{tally}\n{}\n", self.tests_text(count), count.sentence()),
        }
    }

    /// A suite has thousands of tests, so those that pass get no line.
    fn tests_text(&self, count: TestCount) -> String {
        let new = self.chosen(Verdict::is_new).take(UNPAIRED_SHOWN);
        let gone = self.chosen(Verdict::has_vanished).take(UNPAIRED_SHOWN);
        let mut text = under_headings(self.chosen(Verdict::fails)) + &under_headings(new.chain(gone));
        if count.new.max(count.gone) > UNPAIRED_SHOWN {
            text += "Not every new or vanished test is named here; --format=junit has them all\n";
        }
        text
    }

    /// The failures come first, since the end may be cut off. The budgets that hold are folded away.
    fn markdown(&self) -> String {
        let mut text = format!("**{}**\n", Tally::of(self.verdicts()).sentence());
        let unpaired = self.chosen(|verdict| verdict.is_new() || verdict.has_vanished());
        text.extend(markdown_table(self.chosen(Verdict::fails).chain(unpaired)));
        if let Some(table) = markdown_table(self.chosen(Verdict::holds)) {
            text += &format!("\n{FOLD_START}<summary>The budgets that hold</summary>\n{table}\n{FOLD_END}\n");
        }
        let mut ending = String::new();
        for warning in self.warnings.sentences().take(MARKDOWN_WARNINGS) {
            ending += &format!("\nWarning: {}\n", markdown::escaped(&warning));
        }
        if let InputKind::Tests(count) = self.kind {
            ending += &format!("\n**{}**\n", count.sentence());
        }
        markdown::within_limit(&text, &ending)
    }

    /// Each profile is a suite, and each verdict a test.
    fn junit(&self) -> String {
        let attributes = Tally::of(self.verdicts()).junit_attributes();
        let mut text = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n".to_owned();
        text += &format!("<testsuites name=\"emumassif\" {attributes}>\n");
        text.extend(self.profiles.iter().map(junit_suite));
        text + "</testsuites>\n"
    }
}

/// The verdicts' lines, with a heading before each profile's or suite's and a blank line after them.
fn under_headings<'a>(verdicts: impl Iterator<Item = (&'a str, &'a Verdict)>) -> String {
    let mut text = String::new();
    for group in Vec::from_iter(verdicts).chunk_by(|first, second| first.0 == second.0) {
        text += &format!("{}:\n", one_line(group[0].0));
        text.extend(group.iter().map(|(_, verdict)| verdict.lines()));
        text.push('\n');
    }
    text
}

/// Returns `None` rather than a table with no rows.
fn markdown_table<'a>(verdicts: impl Iterator<Item = (&'a str, &'a Verdict)>) -> Option<String> {
    const HEADING: &str =
        "\n| Result | Profile | What | Actual | Budget | Why |\n|---|---|---|---:|---:|---|\n";
    let rows: String = verdicts.map(|(profile, verdict)| markdown_row(profile, verdict)).collect();
    (!rows.is_empty()).then(|| format!("{HEADING}{rows}"))
}

fn markdown_row(profile: &str, verdict: &Verdict) -> String {
    let mut figures = [String::new(), String::new()];
    let why = match &verdict.finding {
        Finding::Measured { actual, budget, unit } => {
            figures = [actual, budget].map(|&figure| format!("{}{unit}", with_commas(figure)));
            Vec::from_iter(
                verdict.details.lines().take(HOLDERS_SHOWN).map(|line| markdown::code(line.trim())),
            )
            .join("<br>")
        }
        Finding::New => "the baseline does not have it".to_owned(),
        Finding::Vanished => "vanished: only the baseline has it".to_owned(),
        Finding::Unusable(message) => markdown::escaped(message),
    };
    let [actual, budget] = figures;
    let subject = markdown::escaped(&verdict.subject);
    markdown::row(&[verdict.word(), &markdown::code(profile), &subject, &actual, &budget, &why])
}

fn junit_suite(profile: &ProfileVerdicts) -> String {
    let name = xml_text(&profile.name);
    let mut text =
        format!("  <testsuite name=\"{name}\" {}>\n", Tally::of(&profile.verdicts).junit_attributes());
    for (verdict, case) in profile.verdicts.iter().zip(case_names(&profile.verdicts)) {
        let message = xml_text(&verdict.sentence());
        let body = match verdict.finding {
            Finding::Measured { .. } if verdict.is_exceeded() => {
                let details: String = verdict.details.lines().map(|line| xml_text(line) + "\n").collect();
                format!("<failure message=\"{message}\">{message}\n{details}</failure>")
            }
            Finding::Measured { .. } => format!("<system-out>{message}</system-out>"),
            Finding::New | Finding::Vanished => format!("<skipped message=\"{message}\"/>"),
            Finding::Unusable(_) => format!("<error message=\"{message}\"/>"),
        };
        text += &format!("    <testcase classname=\"{name}\" name=\"{case}\">{body}</testcase>\n");
    }
    text + "  </testsuite>\n"
}

/// A name for each verdict, as XML. Some CI systems show only the first case of a name, so several budgets for one
/// subject are told apart by their sizes, and failing that by numbers.
fn case_names(verdicts: &[Verdict]) -> Vec<String> {
    let mut names = Vec::from_iter(verdicts.iter().map(|verdict| xml_text(&verdict.subject)));
    let mut uses: FxHashMap<String, usize> = FxHashMap::default();
    for name in &names {
        *uses.entry(name.clone()).or_default() += 1;
    }
    let mut taken = BTreeSet::new();
    for (name, verdict) in names.iter_mut().zip(verdicts) {
        if let Finding::Measured { budget, unit, .. } = verdict.finding
            && uses[name] > 1
        {
            *name += &format!(" (at most {}{unit})", with_commas(budget));
        }
        let stem = name.clone();
        for number in 2.. {
            if taken.insert(name.clone()) {
                break;
            }
            *name = format!("{stem} #{number}");
        }
    }
    names
}

/// One line, for an element or for an attribute in double quotes.
fn xml_text(text: &str) -> String {
    let mut escaped = String::new();
    for character in one_line(text).chars() {
        match character {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '"' => escaped += "&quot;",
            // XML has no way to write these two.
            '\u{fffe}' | '\u{ffff}' => escaped.push(char::REPLACEMENT_CHARACTER),
            _ => escaped.push(character),
        }
    }
    escaped
}
