//! `--tests`: runs a test command as it is, and has each of its tests profiled in a process of its own.
//!
//! The command runs natively. Its runner is told to start the tests through a *launcher*, which is this program under
//! another name. That starts a hermetic run of the whole tree, in which `analyses/tests` makes each test a scope.

mod cargo;
mod ctest;
mod directory;
mod go;
mod googletest;
mod launcher;
mod plan;
mod pytest;
mod shell;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use emumassif_syscalls::{Signal, catch_endings, end_with_this_process, ending_signal, signal_child};
pub use launcher::launch_if_asked;
use plan::{Plan, Runner};

use super::log::Log;
use super::sweep::SIGNAL_STATUS_BASE;
use super::{RunOutcome, SetupError};
use crate::files::leftovers::PrivateDirectory;
use crate::options::Options;

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// These run the command that follows them in a project's environment.
const PYTHON_TOOLS: [&str; 5] = ["uv", "poetry", "pdm", "hatch", "pipenv"];

fn runner_of(command: &[OsString]) -> Option<Runner> {
    let program = Path::new(&command[0]).file_name()?.to_str()?;
    let words = Vec::from_iter(command[1..].iter().filter_map(|word| word.to_str()));
    let verb = words.iter().copied().find(|word| !word.starts_with(['-', '+']));
    match (program, verb) {
        ("cargo", Some("test" | "t")) => Some(Runner::Cargo),
        ("cargo" | "cargo-nextest", Some("nextest")) => Some(Runner::Nextest),
        ("go", Some("test")) => Some(Runner::Go),
        ("ctest", _) => Some(Runner::Ctest),
        ("pytest" | "py.test" | "pytest-3", _) => Some(Runner::Pytest),
        _ if program.starts_with("python") && words.windows(2).any(|pair| pair == ["-m", "pytest"]) => {
            Some(Runner::Pytest)
        }
        _ => (PYTHON_TOOLS.contains(&program) && words.contains(&"pytest")).then_some(Runner::Pytest),
    }
}

pub fn run(options: &Options, target: &Path) -> Result<RunOutcome, SetupError> {
    let Some(runner) = runner_of(&options.command) else {
        return Err(SetupError::Other(format!(
            "--tests knows cargo test, cargo nextest run, go test, pytest, python -m pytest and ctest, and not `{}`; \
             for other tests, name their functions, as in `emumassif --hermetic --scope='test_*' --json-out-file=new.json PROGRAM`",
            options.command.join(" ".as_ref()).display()
        )));
    };
    let log = Log::open(options, &options.run_label()).map_err(SetupError::Other)?;
    let old_files = directory::list_old(target).map_err(SetupError::Other)?;
    catch_endings();
    // Cargo and Go divide their launcher's path at white space.
    let parent =
        Some(std::env::temp_dir()).filter(|path| !path.to_string_lossy().contains(char::is_whitespace));
    let private =
        PrivateDirectory::new_in(parent.as_deref().unwrap_or("/tmp".as_ref())).map_err(|error| {
            SetupError::Other(format!("cannot make a temporary directory: {error}; check TMPDIR"))
        })?;
    let mut plan = Plan::new(runner, options, private.path());
    let mut child =
        start(&mut plan, &options.command).map_err(|error| SetupError::Other(error.to_string()))?;

    let mut finish = || -> io::Result<ExitStatus> {
        // A gate must never pass on what an earlier run has left.
        directory::remove(&old_files)?;
        if !old_files.is_empty() {
            log.normal(&format!("The earlier profiles in {} are replaced", target.display()));
        }
        let relays = ctest::relay(&mut child, &plan);
        let status = wait(&mut child)?;
        for relay in relays {
            let _ = relay.join();
        }
        if ending_signal().is_some() || status.signal().is_some() {
            log.warn(&format!("the tests were cut short, so {} has no profiles", target.display()));
        } else if directory::publish(&plan.staging(), target)? == 0 {
            log.warn(&format!("no test was profiled, so {} has no profiles", target.display()));
        } else {
            log.normal(&format!("Profiles of the tests: {}", target.display()));
        }
        Ok(status)
    };
    match finish() {
        Ok(status) => Ok(RunOutcome::Delegated(shell_status(status))),
        Err(error) => {
            log.error(&format!(
                "cannot keep the tests' profiles in {}: {error}; check it and TMPDIR",
                target.display()
            ));
            Ok(RunOutcome::Failed)
        }
    }
}

fn start(plan: &mut Plan, words: &[OsString]) -> io::Result<Child> {
    let mut command = Command::new(&words[0]);
    let arguments = &words[1..];
    match plan.runner {
        Runner::Cargo | Runner::Nextest => cargo::prepare(&mut command, arguments, plan),
        Runner::Go => go::prepare(&mut command, arguments, plan)?,
        Runner::Pytest => pytest::prepare(&mut command, arguments, plan)?,
        Runner::Ctest => ctest::prepare(&mut command, arguments, plan)?,
    }
    plan.save(&command)?;
    end_with_this_process(&mut command);
    command
        .spawn()
        .map_err(|error| io::Error::other(format!("cannot run {}: {error}; check PATH", words[0].display())))
}

/// A terminal's Ctrl-C reaches the command itself, which then ends in its own way.
fn wait(child: &mut Child) -> io::Result<ExitStatus> {
    let mut is_told = false;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if let Some(signal) = ending_signal().filter(|&signal| signal != Signal::INT && !is_told) {
            signal_child(child, signal);
            is_told = true;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn shell_status(status: ExitStatus) -> u8 {
    status.code().map_or_else(|| SIGNAL_STATUS_BASE + status.signal().unwrap_or(0) as u8, |code| code as u8)
}
