//! The command `emumassif-report`: its subcommands, and its exit status. Each subcommand's options are in a
//! file of its own here, and the reports are in `src/report/`.

mod bash;
mod check;
mod diff;
mod export;
mod html;
mod live;
mod manuals;
mod output;
mod print;
mod summary;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

const EXAMPLES: &str = "Examples:
  emumassif-report summary massif.out.4711
  emumassif-report summary profile.json --at=end --by=package
  emumassif-report html profile.json -o profile.html
  emumassif-report print --peak massif.out.4711
  emumassif-report export profile.json --format=pprof -o heap.pb.gz
  emumassif-report diff profile.json --from=peak --to=end
  emumassif-report snapshot 4711 -o now.json --retainers
  emumassif-report check new.json --baseline=old.json";

/// The exit status for every error. clap uses it too, for a bad command line.
const UNUSABLE: u8 = 2;

/// Reads emumassif's JSON profiles, and any massif.out.
#[derive(Parser)]
#[command(name = "emumassif-report", version, after_help = EXAMPLES)]
enum ReportCommand {
    /// Shows the timeline, the peak and who holds it, on one screen
    Summary(summary::SummaryArguments),
    /// Writes an interactive page that needs no other file
    Html(html::HtmlArguments),
    /// Prints what Valgrind's ms_print does
    Print(print::PrintArguments),
    /// Writes one moment's call stacks, for other tools
    Export(export::ExportArguments),
    /// Writes both commands' man pages, and their completions for bash, zsh and fish
    Manuals {
        /// Where to write them
        directory: PathBuf,
    },
    /// Shows what grew and shrank between two profiles, or between two moments of one
    Diff(diff::DiffArguments),
    /// Holds JSON profiles to budgets. Exits with 0 if they hold, 1 if not, and 2 for unusable input
    Check(check::CheckArguments),
    /// Has a running emumassif write a JSON profile of this moment
    Snapshot(live::SnapshotArguments),
    /// Connects gdb to a running emumassif, as in `target remote | emumassif-report relay`
    Relay(live::ProcessArguments),
}

fn run(command: ReportCommand) -> Result<ExitCode, String> {
    match command {
        ReportCommand::Summary(given) => summary::run(&given)?,
        ReportCommand::Html(given) => html::run(&given)?,
        ReportCommand::Print(given) => print::run(&given)?,
        ReportCommand::Export(given) => export::run(&given)?,
        ReportCommand::Manuals { directory } => manuals::run(&directory)?,
        ReportCommand::Diff(given) => return diff::run(&given),
        ReportCommand::Check(given) => return check::run(given),
        ReportCommand::Snapshot(given) => return Ok(live::snapshot(&given)),
        ReportCommand::Relay(given) => return Ok(live::relay(&given)),
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    run(ReportCommand::parse()).unwrap_or_else(|message| {
        output::say(&message);
        ExitCode::from(UNUSABLE)
    })
}
