//! Joins what Rust's harness prints for one test at a time into what it would have printed for them all.

use std::io::{self, Write};
use std::time::Instant;

use crate::session::suites::shell::Ending;

const HEADING: &str = "\nrunning 1 test\n";
const RESULT: &str = "\ntest result: ";
const NOTHING_RAN: &str = "ok. 0 passed; 0 failed; 0 ignored; 0 measured";
const FIGURES: [&str; 5] = ["passed", "failed", "ignored", "measured", "filtered out"];
const FAILED: usize = 1;
const FILTERED_OUT: usize = 4;
const FAILURE_STATUS: u8 = 101;

/// The harness prints what such tests wrote under a heading, and then their names under the same one.
struct Section {
    heading: &'static str,
    is_shown: bool,
    outputs: String,
    names: Vec<String>,
}

impl Section {
    fn new(heading: &'static str) -> Self {
        Self { heading, is_shown: false, outputs: String::new(), names: Vec::new() }
    }

    /// Takes this section off the end of one test's report.
    fn take<'a>(&mut self, report: &'a str, name: &str) -> &'a str {
        let Some((rest, names)) = report.rsplit_once(self.heading) else { return report };
        let is_listed = names == format!("    {name}\n");
        let Some((before, output)) = rest.split_once(self.heading).filter(|_| is_listed || names.is_empty())
        else {
            return report;
        };
        self.is_shown = true;
        self.outputs += output.strip_prefix('\n').unwrap_or(output);
        self.names.extend(is_listed.then(|| name.to_owned()));
        before
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        if !self.is_shown {
            return Ok(());
        }
        let gap = if self.outputs.is_empty() { "" } else { "\n" };
        write!(out, "{0}{gap}{1}{0}", self.heading, self.outputs)?;
        self.names.iter().try_for_each(|name| writeln!(out, "    {name}"))
    }
}

pub struct Report {
    began: Instant,
    tests: usize,
    figures: [usize; FIGURES.len()],
    successes: Section,
    failures: Section,
}

impl Report {
    pub fn begin(tests: usize, out: &mut dyn Write) -> io::Result<Self> {
        writeln!(out, "\nrunning {tests} test{}", if tests == 1 { "" } else { "s" })?;
        Ok(Self {
            began: Instant::now(),
            tests,
            figures: [0; FIGURES.len()],
            successes: Section::new("\nsuccesses:\n"),
            failures: Section::new("\nfailures:\n"),
        })
    }

    /// Returns what is to be printed at once.
    pub fn add(&mut self, name: &str, Ending { output, status }: &Ending) -> String {
        let output = output.replacen(HEADING, "", 1);
        // A process may still crash after its result, and a name that it does not know runs nothing.
        let is_whole = |&(_, result): &(&str, &str)| {
            (*status == 0 || result.starts_with("FAILED")) && !result.starts_with(NOTHING_RAN)
        };
        let Some((report, result)) = output.rsplit_once(RESULT).filter(is_whole) else {
            self.figures[FAILED] += 1;
            self.failures.is_shown = true;
            self.failures.names.push(name.to_owned());
            return format!("{output}FAILED: its process ended with status {status}\n");
        };
        let numbers = result.split([' ', ';']).filter_map(|word| word.parse::<usize>().ok());
        for (index, number) in numbers.take(FIGURES.len()).enumerate() {
            match index {
                // Each run leaves out the others too.
                FILTERED_OUT => self.figures[index] = (number + 1).saturating_sub(self.tests),
                _ => self.figures[index] += number,
            }
        }
        let report = self.failures.take(report, name);
        self.successes.take(report, name).to_owned()
    }

    /// Returns the harness's exit status.
    pub fn finish(self, out: &mut dyn Write) -> io::Result<u8> {
        self.successes.write(out)?;
        self.failures.write(out)?;
        let has_failed = self.figures[FAILED] > 0;
        write!(out, "{RESULT}{}. ", if has_failed { "FAILED" } else { "ok" })?;
        for (number, figure) in self.figures.iter().zip(FIGURES) {
            write!(out, "{number} {figure}; ")?;
        }
        writeln!(out, "finished in {:.2}s\n", self.began.elapsed().as_secs_f64())?;
        Ok(if has_failed { FAILURE_STATUS } else { 0 })
    }
}
