//! How every subcommand speaks: reports on standard output, and messages on standard error.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use emumassif::internal::input::{self, StoredProfile};
use emumassif::internal::one_line;

pub fn say(message: &str) {
    let _ = writeln!(io::stderr(), "emumassif-report: {}", one_line(message));
}

pub fn warn(message: &str) {
    say(&format!("warning: {message}"));
}

/// Reads a profile, and warns if it does not describe a whole run.
pub fn read(path: &Path) -> Result<StoredProfile, String> {
    let profile = input::read(path)?;
    if let Some(warning) = &profile.warning {
        warn(warning);
    }
    Ok(profile)
}

pub fn refuse_to_replace(input: &Path, output: &Path) -> Result<(), String> {
    if let (Ok(real_input), Ok(real_output)) = (input.canonicalize(), output.canonicalize())
        && real_input == real_output
    {
        return Err(format!("{} is the profile itself; give the output another name", output.display()));
    }
    Ok(())
}

pub fn to_stdout(contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), String> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match contents(&mut out).and_then(|()| out.flush()) {
        Ok(()) => Ok(()),
        // A reader that has seen enough is no failure.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        Err(error) => Err(format!("cannot write the report: {error}")),
    }
}

pub fn show(text: &str) -> Result<(), String> {
    to_stdout(|out| out.write_all(text.as_bytes()))
}
