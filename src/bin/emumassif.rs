//! The `emumassif` command: it profiles a program, and ends as that program did.

use std::io::Write;
use std::process::ExitCode;

use emumassif::internal::{
    Allocator, FAILURE_STATUS, Request, RunOutcome, SetupError, help, help_all, launch_if_asked, one_line,
    parse, run,
};
use emumassif_syscalls::{ExitStatus, StartError, die_by, interrupting_signal};

/// The status for a bad command line is Valgrind's. The other two are those of `env` and `timeout`.
const BAD_USAGE: u8 = 1;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> ExitCode {
    match launch_if_asked() {
        Some(Ok(status)) => return status.into(),
        Some(Err(error)) => return fail(&error.to_string(), FAILURE_STATUS),
        None => {}
    }
    let options = match parse(std::env::args_os().skip(1)) {
        Ok(Request::Profile(options)) => options,
        Ok(Request::Help) => return print(&help()),
        Ok(Request::HelpAll) => return print(&help_all()),
        Ok(Request::Version) => return print(concat!("emumassif ", env!("CARGO_PKG_VERSION"), "\n")),
        Err(message) => return fail(&message, BAD_USAGE),
    };
    match run(*options) {
        Ok(RunOutcome::Ended(ExitStatus::Exited(code))) => code.into(),
        Ok(RunOutcome::Ended(ExitStatus::Killed(info))) => die_by(info.signal()),
        Ok(RunOutcome::Delegated(status)) => status.into(),
        Ok(RunOutcome::Failed) => match interrupting_signal() {
            Some(signal) => die_by(signal),
            None => FAILURE_STATUS.into(),
        },
        Err(error) => {
            let status = match error {
                SetupError::Program(StartError::NotFound(_)) => NOT_FOUND,
                SetupError::Program(StartError::NotExecutable(_)) => NOT_EXECUTABLE,
                _ => BAD_USAGE,
            };
            fail(&error.to_string(), status)
        }
    }
}

fn print(text: &str) -> ExitCode {
    // A reader that has seen enough is no failure.
    let _ = std::io::stdout().write_all(text.as_bytes());
    ExitCode::SUCCESS
}

fn fail(message: &str, status: u8) -> ExitCode {
    let _ = writeln!(std::io::stderr(), "emumassif: {}", one_line(message));
    status.into()
}
