//! Has a shell within the profiled run start a program once for each test. The processes of one run share their
//! translated code and their symbols, so each start costs little.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use emumassif_syscalls::end_with_this_process;
use emumassif_syscalls::hermetic::TEMPORARY_DIRECTORY;

use super::launcher::become_command;
use crate::session::test_marks::{MARK, TEST_DIRECTORY};

const SHELL: &str = "/bin/sh";

/// The part of a script that tells the session that the test in `$test` comes next.
fn announcement() -> String {
    format!(
        "printf '{MARK}name %s' \"$test\" >/dev/null; export TMPDIR={TEMPORARY_DIRECTORY}/{TEST_DIRECTORY}"
    )
}

/// Runs one test, in this process's place.
pub fn become_test(
    mut profiler: Command,
    name: &str,
    program: impl Into<OsString>,
    arguments: &[OsString],
) -> io::Result<u8> {
    let script = format!("test=$1; shift; {}; exec \"$@\"", announcement());
    become_command(profiler.args([SHELL, "-c", &script, SHELL, name]).arg(program.into()).args(arguments))
}

/// How one test's process has ended.
pub struct Ending {
    pub output: String,
    pub status: u8,
}

/// Runs the shell's words `command` for each test, whose name is in `$test`.
pub fn run_each(
    mut profiler: Command,
    command: &str,
    tests: &[String],
    stops_at_failure: bool,
    mut ended: impl FnMut(&str, Ending) -> io::Result<()>,
) -> io::Result<()> {
    let stop = if stops_at_failure { "break" } else { ":" };
    let script = format!(
        "for test do {}; {command}; status=$?; printf '{MARK}%s\\n' $status; \
         [ $status = 0 ] || {{ printf '{MARK}failed' >/dev/null; {stop}; }}; done",
        announcement()
    );
    profiler.args([SHELL, "-c", &script, SHELL]).args(tests).stdout(Stdio::piped());
    end_with_this_process(&mut profiler);
    let mut child = profiler.spawn()?;
    let mut names = tests.iter();
    let mut output = String::new();
    for line in child.stdout.take().map(BufReader::new).into_iter().flat_map(|reader| reader.split(b'\n')) {
        let line = String::from_utf8_lossy(&line?).into_owned();
        if let Some((before, status)) = line.rsplit_once(MARK)
            && let Ok(status) = status.parse()
            && let Some(name) = names.next()
        {
            ended(name, Ending { output: std::mem::take(&mut output) + before, status })?;
        } else {
            output += &line;
            output.push('\n');
        }
    }
    match child.wait()? {
        status if status.success() => Ok(()),
        status => {
            Err(io::Error::other(format!("the profiled tests ended with {status}, for the reason above")))
        }
    }
}

pub fn quoted<'a>(words: impl IntoIterator<Item = &'a str>) -> io::Result<String> {
    shlex::try_join(words).map_err(io::Error::other)
}

pub fn command(program: &Path, arguments: &[impl AsRef<str>]) -> io::Result<String> {
    quoted([&*program.to_string_lossy()].into_iter().chain(arguments.iter().map(AsRef::as_ref)))
}

/// The words of a test's command, which Cargo and Go only ever give as text.
pub fn as_text(words: &[OsString]) -> Vec<String> {
    words.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}

/// Asks a harness for its tests. It runs none, so it needs no profiler.
pub fn listing(command: &mut Command) -> io::Result<Output> {
    command.stdin(Stdio::null()).output()
}
