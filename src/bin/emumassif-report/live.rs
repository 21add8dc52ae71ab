//! The options of `emumassif-report snapshot` and `relay`, which reach a running profiler.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use emumassif::internal::client::{Connection, connect};

use crate::UNUSABLE;
use crate::output::say;

#[derive(Args)]
pub struct ProcessArguments {
    /// One process: as in its profile's file name, 1234 or 1234-2, or by the pid that the program logs. 1234-all is a whole run [default: the only run]
    pid: Option<String>,
    /// The same as the run's, if it was given one [default: $TMPDIR/vgdb-pipe]
    #[arg(long, value_name = "PREFIX")]
    vgdb_prefix: Option<PathBuf>,
}

#[derive(Args)]
pub struct SnapshotArguments {
    #[command(flatten)]
    process: ProcessArguments,
    /// The JSON profile to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Also scan the program's memory, for what is lost and which variables hold the rest
    #[arg(long)]
    retainers: bool,
}

impl ProcessArguments {
    fn connect(&self) -> Result<Connection, String> {
        connect(self.vgdb_prefix.as_deref(), self.pid.as_deref())
    }
}

/// Says the first line as a message. The rest is a list of processes.
fn say_with_list(text: &str) {
    let (message, list) = text.split_once('\n').unwrap_or((text, ""));
    say(message);
    let _ = io::stderr().write_all(list.as_bytes());
}

fn conclude(result: Result<(), String>) -> ExitCode {
    let Err(text) = result else { return ExitCode::SUCCESS };
    say_with_list(&text);
    ExitCode::from(UNUSABLE)
}

pub fn snapshot(given: &SnapshotArguments) -> ExitCode {
    let said = given.process.connect().and_then(|mut run| run.snapshot(&given.output, given.retainers));
    conclude(said.map(|text| say_with_list(&text)))
}

pub fn relay(given: &ProcessArguments) -> ExitCode {
    let relay = |run: Connection| run.relay().map_err(|error| format!("cannot reach gdb: {error}"));
    conclude(given.connect().and_then(relay))
}
