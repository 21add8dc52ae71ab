//! What this program does when a runner starts it in a test's place.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::plan::{LAUNCHER, Plan, Runner};
use super::{cargo, ctest, directory, go, pytest};
use crate::analyses::tests::SuitePlan;
use crate::options::SUITE_VARIABLE;

/// Returns `None` unless this process is a launcher, and otherwise its exit status.
pub fn launch_if_asked() -> Option<io::Result<u8>> {
    let mut words = std::env::args_os();
    let own_path = PathBuf::from(words.next()?);
    if own_path.file_name()? != LAUNCHER {
        return None;
    }
    Some(launch(&own_path, &Vec::from_iter(words)))
}

fn launch(own_path: &Path, words: &[OsString]) -> io::Result<u8> {
    let plan = Plan::beside(own_path)?;
    let (first, rest) =
        words.split_first().ok_or_else(|| io::Error::other("the launcher was given no program"))?;
    match plan.runner {
        Runner::Cargo | Runner::Nextest => cargo::launch(&plan, first.as_ref(), rest),
        Runner::Go => go::launch(&plan, first.as_ref(), rest),
        Runner::Pytest => pytest::launch(&plan, first.as_ref(), rest),
        Runner::Ctest => ctest::launch(&plan, &first.to_string_lossy(), rest),
    }
}

/// The profiler's command, up to the program. `title` names its file, and the user's options override `defaults`.
pub fn profiler(plan: &Plan, suite: &SuitePlan, title: &str, defaults: &[&str]) -> io::Result<Command> {
    let file = directory::reserve(&plan.staging(), title)?;
    let mut command = Command::new(std::env::current_exe()?);
    command.env(SUITE_VARIABLE, serde_json::to_string(suite)?);
    // A timeline of tests in a row says little, and its trees would be most of the file.
    command.args(["-q", "--vgdb=no", "--max-snapshots=10", "--detailed-freq=1000000"]).args(defaults);
    command.args(plan.runners_variables().iter().map(|name| format!("--env={name}")));
    command.args(&plan.options);
    command.args(["--hermetic", "--whole-tree=yes", "--time-unit=i", "--massif-out-file=/dev/null"]);
    command.arg(format!("--json-out-file={}", file.to_string_lossy().replace('%', "%%")));
    Ok(command)
}

/// The command takes this process's place, so the runner gets its status and can signal it.
pub fn become_command(command: &mut Command) -> io::Result<u8> {
    Err(command.exec())
}
