//! A GoogleTest program that CTest runs as one test. Each of its cases then gets a process of its own.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;

use serde::Deserialize;

use super::shell;
use crate::analyses::tests::GOOGLE_TEST;

const FILTER: &str = "--gtest_filter=";

#[derive(Deserialize)]
struct Listing {
    testsuites: Vec<ListedSuite>,
}

#[derive(Deserialize)]
struct ListedSuite {
    name: String,
    testsuite: Vec<ListedCase>,
}

#[derive(Deserialize)]
struct ListedCase {
    name: String,
}

pub fn is_linked_into(program: &Path) -> bool {
    let bytes = std::fs::read(program).unwrap_or_default();
    goblin::elf::Elf::parse(&bytes).is_ok_and(|elf| {
        elf.libraries.iter().any(|name| name.starts_with("libgtest"))
            || elf.syms.iter().any(|symbol| elf.strtab.get_at(symbol.st_name) == Some(GOOGLE_TEST))
    })
}

/// Returns `None` if the program must run as it is: its arguments name one case, or it writes one report of all.
/// The list goes through a file in `directory`.
pub fn cases(program: &Path, arguments: &[OsString], directory: &Path) -> io::Result<Option<Vec<String>>> {
    let words = shell::as_text(arguments);
    let filter = words.iter().rev().find_map(|word| word.strip_prefix(FILTER));
    let has_report = words.iter().any(|word| word.starts_with("--gtest_output"))
        || std::env::var_os("GTEST_OUTPUT").is_some();
    if has_report || filter.is_some_and(|filter| !filter.contains(['*', '?', ':', '-'])) {
        return Ok(None);
    }
    // The program may print anything around the list that it prints.
    let file = tempfile::Builder::new().suffix(".json").tempfile_in(directory)?;
    let output = format!("--gtest_output=json:{}", file.path().display());
    shell::listing(Command::new(program).args(arguments).args(["--gtest_list_tests", &output]))?;
    let Ok(listing) = serde_json::from_slice::<Listing>(&std::fs::read(&file)?) else { return Ok(None) };
    let mut cases = Vec::new();
    for suite in &listing.testsuites {
        cases.extend(suite.testsuite.iter().map(|case| format!("{}.{}", suite.name, case.name)));
    }
    Ok((!cases.is_empty()).then_some(cases))
}

/// Each case's name follows that of CTest's test, after a slash.
pub fn run_each(
    profiler: Command,
    test: &str,
    cases: &[String],
    program: &Path,
    arguments: &[OsString],
) -> io::Result<u8> {
    let prefix = format!("{test}/");
    let names = Vec::from_iter(cases.iter().map(|case| format!("{prefix}{case}")));
    let command = format!(
        "prefix={}; {} {FILTER}\"${{test#\"$prefix\"}}\"",
        shell::quoted([prefix.as_str()])?,
        shell::command(program, &shell::as_text(arguments))?
    );
    let mut status = 0;
    shell::run_each(profiler, &command, &names, false, |_, ending| {
        status = status.max(ending.status);
        io::stdout().write_all(ending.output.as_bytes())
    })?;
    Ok(status)
}
