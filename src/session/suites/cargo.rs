//! `cargo test` and `cargo nextest run`, which start each test binary through the target's *runner*.

mod report;

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;

use report::Report;

use super::launcher::{become_command, profiler};
use super::plan::{Plan, Runner};
use super::shell;
use crate::analyses::tests::{Harness, SuitePlan, calls_rust_test};

const RUNNER_VARIABLES: [&str; 2] =
    ["CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", "CARGO_TARGET_X86_64_UNKNOWN_LINUX_MUSL_RUNNER"];
/// The standard harness takes a value after each of these.
const OPTIONS_WITH_VALUES: [&str; 7] =
    ["--skip", "--test-threads", "--format", "--color", "--logfile", "--shuffle-seed", "-Z"];
/// Only the standard harness has this text, which stripping leaves.
const HARNESS_TEXT: &str = "RUST_TEST_NOCAPTURE";
/// The name that rustdoc gives to each doctest's program.
const DOCTEST: &str = "rust_out";
/// With more threads, the harness's own would wake up to warn of a slow test. Cargo sets the other variables, even if the
/// user's shell has the same values.
const PINS: [&str; 6] = [
    "--env=RUST_TEST_THREADS=1",
    "--env=CARGO",
    "--env=CARGO_MANIFEST_*",
    "--env=CARGO_PKG_*",
    "--env=CARGO_BIN_EXE_*",
    "--env=OUT_DIR",
];

pub fn prepare(command: &mut Command, arguments: &[OsString], plan: &Plan) {
    command.args(arguments).envs(RUNNER_VARIABLES.map(|name| (name, plan.launcher())));
}

/// A package's library and its program may have one name, so a suite is named by its package and its first source file.
fn suite_name(program: &Path) -> Option<String> {
    let dependencies = fs::read_to_string(program.with_extension("d")).ok()?;
    let rule = dependencies.lines().find(|line| !line.starts_with('#'))?;
    let source = shlex::Shlex::new(rule.split_once(": ")?.1).next()?;
    Some(format!("{} {source}", std::env::var("CARGO_PKG_NAME").ok()?))
}

/// An archive of nextest's has the programs alone.
fn name_without_hash(program: &Path) -> String {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    name.rsplit_once('-').map_or(&*name, |(target, _)| target).to_owned()
}

fn harness_of(program: &Path) -> io::Result<Harness> {
    let bytes = fs::read(program)?;
    let elf = goblin::elf::Elf::parse(&bytes).map_err(io::Error::other)?;
    let mut names = elf.syms.iter().filter_map(|symbol| elf.strtab.get_at(symbol.st_name));
    if names.any(|name| calls_rust_test(name.as_bytes())) {
        Ok(Harness::Rust)
    } else if elf.syms.is_empty()
        && bytes.windows(HARNESS_TEXT.len()).any(|text| text == HARNESS_TEXT.as_bytes())
    {
        Err(io::Error::other(format!(
            "{} is stripped; build the tests with `strip = false`",
            program.display()
        )))
    } else {
        Ok(Harness::None)
    }
}

/// Divides the harness's arguments into its filters, and the options that still hold when one test is named.
fn split_arguments(arguments: &[String]) -> (Vec<&str>, Vec<&str>) {
    let mut filters = Vec::new();
    let mut options = Vec::new();
    let mut words = arguments.iter().map(String::as_str);
    while let Some(word) = words.next() {
        let value = OPTIONS_WITH_VALUES.contains(&word).then(|| words.next()).flatten();
        if !word.starts_with('-') {
            filters.push(word);
        } else if !word.starts_with("--skip") && word != "--exact" {
            options.extend([word].into_iter().chain(value));
        }
    }
    (filters, options)
}

pub fn launch(plan: &Plan, program: &Path, arguments: &[OsString]) -> io::Result<u8> {
    let words = shell::as_text(arguments);
    let mut native = Command::new(program);
    native.args(arguments);
    let runs_nothing = words.iter().any(|word| ["--list", "--help", "-h"].contains(&word.as_str()));
    // A doctest's name would change with every line that is added above it.
    if runs_nothing || program.file_name() == Some(DOCTEST.as_ref()) {
        return become_command(&mut native);
    }
    let name = suite_name(program).unwrap_or_else(|| name_without_hash(program));
    let suite = SuitePlan { name, harness: harness_of(program)?, program: program.to_owned() };
    let profiler = |title: &str| profiler(plan, &suite, title, &PINS);
    let (filters, options) = split_arguments(&words);
    if plan.runner == Runner::Nextest || suite.harness == Harness::None {
        let test = filters.first().copied().filter(|_| plan.runner == Runner::Nextest).unwrap_or("main");
        return shell::become_test(profiler(&format!("{} {test}", suite.name))?, test, program, arguments);
    }
    if let Some(option) =
        options.iter().find(|word| ["json", "junit", "--logfile"].iter().any(|part| word.contains(part)))
    {
        return Err(io::Error::other(format!(
            "--tests cannot join the harness's reports for {option}; use cargo nextest"
        )));
    }

    let listing = shell::listing(Command::new(program).args(arguments).arg("--list"))?;
    if !listing.status.success() {
        io::stderr().write_all(&listing.stderr)?;
        return Err(io::Error::other(format!(
            "{} could not list its tests, for the reason above",
            suite.name
        )));
    }
    let listing = String::from_utf8_lossy(&listing.stdout);
    let names = listing
        .lines()
        .filter_map(|line| line.strip_suffix(": test").or_else(|| line.strip_suffix(": benchmark")));
    let tests = Vec::from_iter(names.map(String::from));
    if tests.is_empty() {
        return become_command(&mut native);
    }
    let command = shell::command(program, &options)? + " --exact \"$test\"";
    let mut out = io::stdout();
    let mut report = Report::begin(tests.len(), &mut out)?;
    shell::run_each(profiler(&suite.name)?, &command, &tests, false, |name, ending| {
        out.write_all(report.add(name, &ending).as_bytes())?;
        out.flush()
    })?;
    report.finish(&mut out)
}
