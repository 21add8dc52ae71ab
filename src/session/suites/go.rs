//! `go test`, which starts each package's test binary through the program that `-exec` names.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;

use super::launcher::{become_command, profiler};
use super::plan::Plan;
use super::shell::{self, Ending};
use crate::analyses::tests::{Harness, SuitePlan};

/// When the collector runs depends on all that the program has loaded, and moves a test's peak by megabytes. So it runs
/// only when a test asks for it, or at a limit that keeps the machine alive. With several processors, each would
/// have caches of its own. A stack must be long enough to show that the harness compiles its filters.
const PINS: [&str; 5] =
    ["--go=yes", "--depth=200", "--env=GOGC=off", "--env=GOMEMLIMIT=2GiB", "--env=GOMAXPROCS=1"];
/// Parallel subtests may wait for each other, and with one processor Go would run only one at a time.
const PARALLELISM: &str = "-test.parallel=16";
/// Each of these makes one file or one figure of a whole package.
const WHOLE_PACKAGE_FLAGS: [&str; 9] = [
    "bench",
    "fuzz",
    "coverprofile",
    "gocoverdir",
    "cpuprofile",
    "memprofile",
    "blockprofile",
    "mutexprofile",
    "trace",
];
const TEST_PREFIXES: [&str; 3] = ["Test", "Fuzz", "Example"];
const NO_TESTS: &str = "testing: warning: no tests to run\n";
/// Under `go test -json`, each of the harness's own lines starts with this.
const FRAMING: char = '\u{16}';

pub fn prepare(command: &mut Command, arguments: &[OsString], plan: &Plan) -> io::Result<()> {
    if arguments
        .iter()
        .any(|word| ["-cover", "--cover"].iter().any(|flag| word.to_string_lossy().starts_with(flag)))
    {
        return Err(refusal("-cover"));
    }
    let (verb, rest) =
        arguments.split_at(arguments.iter().position(|word| word == "test").map_or(0, |index| index + 1));
    command.args(verb).arg("-exec").arg(plan.launcher()).args(rest);
    Ok(())
}

fn refusal(flag: &str) -> io::Error {
    io::Error::other(format!(
        "--tests runs each test apart, so it cannot serve {flag}; use a plain `go test` for that"
    ))
}

/// `TestMain` may print around the names, even on the first one's line. A word that only looks like a name runs nothing.
fn listed_tests(listing: &str) -> Vec<String> {
    let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    let mut tests = Vec::new();
    for line in listing.lines() {
        let word = &line[line.trim_end_matches(is_in_name).len()..];
        let is_name = |name: &&str| TEST_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let endings = word.char_indices().map(|(index, _)| &word[index..]);
        let most = if is_name(&line) && word == line { 1 } else { usize::MAX };
        for name in endings.filter(is_name).take(most) {
            if !tests.iter().any(|known| known == name) {
                tests.push(name.to_owned());
            }
        }
    }
    tests
}

/// The package's import path, from the module that the working directory lies in.
fn suite_name() -> io::Result<String> {
    let here = std::env::current_dir()?;
    let in_module = here.ancestors().find_map(|root| {
        let text = std::fs::read_to_string(root.join("go.mod")).ok()?;
        let module = text.lines().find_map(|line| line.strip_prefix("module"))?.split_whitespace().next()?;
        Some(Path::new(module.trim_matches('"')).join(here.strip_prefix(root).ok()?))
    });
    Ok(in_module.unwrap_or(here).to_string_lossy().trim_end_matches('/').to_owned())
}

/// A flag's value, which `go test` always joins to it.
fn flag<'a>(words: &'a [String], name: &str) -> Option<&'a str> {
    words.iter().rev().find_map(|word| word.strip_prefix("-test.")?.strip_prefix(name)?.strip_prefix('='))
}

pub fn launch(plan: &Plan, program: &Path, arguments: &[OsString]) -> io::Result<u8> {
    let words = shell::as_text(arguments);
    if let Some(name) = WHOLE_PACKAGE_FLAGS.iter().find(|name| flag(&words, name).is_some()) {
        return Err(refusal(&format!("-test.{name}")));
    }
    // The filter still applies in each test's process. This only spares those that it surely leaves out.
    let filter =
        flag(&words, "run").filter(|pattern| !pattern.contains('/') && !pattern.is_empty()).unwrap_or(".");
    let mut native = Command::new(program);
    native.args(arguments);
    if flag(&words, "list").is_some() {
        return become_command(&mut native);
    }
    // Its status is `TestMain`'s, which may object that no test has run.
    let listing = shell::listing(Command::new(program).args(arguments).arg(format!("-test.list={filter}")))?;
    let tests = listed_tests(&String::from_utf8_lossy(&listing.stdout));
    if tests.is_empty() {
        return become_command(&mut native);
    }

    let suite = SuitePlan { name: suite_name()?, harness: Harness::Go, program: program.to_owned() };
    let command = shell::command(program, &[&[PARALLELISM.to_owned()], &words[..]].concat())? + " 2>&1";
    let mut report = Report::default();
    let stops_at_failure = flag(&words, "failfast") == Some("true");
    shell::run_each(
        profiler(plan, &suite, &suite.name, &PINS)?,
        &command,
        &tests,
        stops_at_failure,
        |_, ending| io::stdout().write_all(report.add(&ending).as_bytes()),
    )?;
    let framing = if flag(&words, "v") == Some("test2json") { FRAMING.to_string() } else { String::new() };
    let warning = if report.has_run_any { "" } else { NO_TESTS };
    writeln!(io::stdout(), "{warning}{framing}{}", if report.status == 0 { "PASS" } else { "FAIL" })?;
    Ok(report.status)
}

#[derive(Default)]
struct Report {
    status: u8,
    has_run_any: bool,
}

impl Report {
    /// Returns a test's output without the lines that are about the whole package.
    fn add(&mut self, Ending { output, status }: &Ending) -> String {
        self.status = self.status.max(*status);
        self.has_run_any |= !output.contains(NO_TESTS);
        let mut lines = Vec::from_iter(output.split_inclusive('\n').filter(|&line| line != NO_TESTS));
        if let Some(verdict) =
            lines.iter().rposition(|line| ["PASS\n", "FAIL\n"].contains(&line.trim_start_matches(FRAMING)))
        {
            lines.remove(verdict);
        }
        lines.concat()
    }
}
