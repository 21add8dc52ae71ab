//! The gate's verdicts as text, as Markdown for a job's summary, and as JUnit's XML for a CI system's list of tests.

use super::{Finding, GateResult, ProfileVerdicts, Verdict};
use crate::profile::one_line;
use crate::report::diff::changes::signed;
use crate::report::{markdown, with_commas};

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

    fn text(&self) -> String {
        let mut text = String::new();
        for profile in self.profiles.iter().filter(|profile| !profile.verdicts.is_empty()) {
            if self.is_of_directory {
                text += &format!("{}:\n", one_line(&profile.name));
            }
            for verdict in &profile.verdicts {
                text += &format!("{:<5} {}\n{}", verdict.word(), verdict.sentence(), verdict.details);
            }
            if self.is_of_directory {
                text.push('\n');
            }
        }
        if self.is_of_directory {
            text += &format!("{}\n", Tally::of(self.verdicts()).sentence());
        }
        text
    }

    /// The budgets that hold are folded away, since a suite has thousands.
    fn markdown(&self) -> String {
        let mut text = format!("**{}**\n", Tally::of(self.verdicts()).sentence());
        text.extend(self.markdown_table(|verdict| !verdict.holds()));
        if let Some(table) = self.markdown_table(Verdict::holds) {
            text += &format!("\n<details><summary>The budgets that hold</summary>\n{table}\n</details>\n");
        }
        for warning in &self.warnings {
            text += &format!("\nWarning: {}\n", markdown::escaped(warning));
        }
        text
    }

    /// Returns `None` rather than a table with no rows.
    fn markdown_table(&self, is_shown: impl Fn(&Verdict) -> bool) -> Option<String> {
        const HEADING: &str =
            "\n| Result | Profile | What | Actual | Budget | Why |\n|---|---|---|---:|---:|---|\n";
        let mut rows = String::new();
        for profile in &self.profiles {
            let shown = profile.verdicts.iter().filter(|verdict| is_shown(verdict));
            rows.extend(shown.map(|verdict| markdown_row(&profile.name, verdict)));
        }
        (!rows.is_empty()).then(|| format!("{HEADING}{rows}"))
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

fn markdown_row(profile: &str, verdict: &Verdict) -> String {
    let mut figures = [String::new(), String::new()];
    let why = match &verdict.finding {
        Finding::Measured { actual, budget, unit } => {
            figures = [actual, budget].map(|&figure| format!("{}{unit}", with_commas(figure)));
            Vec::from_iter(verdict.details.lines().map(|line| markdown::code(line.trim()))).join("<br>")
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
    for verdict in &profile.verdicts {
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
        let subject = xml_text(&verdict.subject);
        text += &format!("    <testcase classname=\"{name}\" name=\"{subject}\">{body}</testcase>\n");
    }
    text + "  </testsuite>\n"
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
