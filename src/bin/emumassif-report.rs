use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgGroup, Args, Parser, ValueEnum};
use emumassif::internal::check::{Budgets, Tolerance, check};
use emumassif::internal::diff::Diff;
use emumassif::internal::input::Input;
use emumassif::internal::{one_line, size};

const EXCEEDED: u8 = 1;
/// Also clap's status for a bad command line.
const UNUSABLE: u8 = 2;

/// Reads the profiles that emumassif writes.
#[derive(Parser)]
#[command(name = "emumassif-report", version)]
enum Command {
    /// Shows what grew and shrank between two peaks, by function. Reads JSON profiles and massif.out
    Diff {
        old: PathBuf,
        new: PathBuf,
        #[arg(long, default_value = "text")]
        format: Format,
    },
    /// Holds a JSON profile to budgets. Exits with 0 if they hold, 1 if not, and 2 for unusable input
    Check(Check),
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Markdown,
    Json,
}

#[derive(Args)]
#[command(group(ArgGroup::new("budget").required(true).multiple(true)))]
struct Check {
    file: PathBuf,
    /// The most bytes at the peak, as in 65536 or 1.5M
    #[arg(long, value_name = "SIZE", value_parser = size, group = "budget")]
    max_peak: Option<u64>,
    /// The most bytes still allocated at exit
    #[arg(long, value_name = "SIZE", value_parser = size, group = "budget")]
    max_at_exit: Option<u64>,
    /// The most allocations, counting each realloc as one
    #[arg(long, value_name = "N", group = "budget")]
    max_allocations: Option<u64>,
    /// The most instructions
    #[arg(long, value_name = "N", group = "budget")]
    max_instructions: Option<u64>,
    /// The most bytes that a function and those it calls hold at the peak; repeatable
    #[arg(long, value_name = "NAME=SIZE", value_parser = function_budget, group = "budget")]
    max_function: Vec<(String, u64)>,
    /// An earlier JSON profile, whose peak must not be exceeded
    #[arg(long, value_name = "OLD", group = "budget")]
    baseline: Option<PathBuf>,
    /// How far it may be exceeded, as in 2% or 4K [default: not at all]
    #[arg(long, value_name = "PERCENT|SIZE", value_parser = tolerance, requires = "baseline")]
    tolerance: Option<Tolerance>,
}

fn function_budget(text: &str) -> Result<(String, u64), String> {
    let (name, budget) = text.rsplit_once('=').ok_or("write it as NAME=SIZE")?;
    Ok((name.to_owned(), size(budget)?))
}

fn tolerance(text: &str) -> Result<Tolerance, String> {
    let Some(percent) = text.strip_suffix('%') else { return size(text).map(Tolerance::Bytes) };
    let percent = percent.parse().ok().filter(|percent: &f64| percent.is_finite() && *percent >= 0.0);
    percent.map(Tolerance::Percent).ok_or_else(|| "it must be a percentage, such as 2.5%".to_owned())
}

fn say(message: &str) {
    let _ = writeln!(std::io::stderr(), "emumassif-report: {}", one_line(message));
}

/// What to print, and the status.
fn run(command: Command) -> Result<(String, u8), String> {
    match command {
        Command::Diff { old, new, format } => {
            let (old, new) = (Input::read(&old)?, Input::read(&new)?);
            if old.json.is_some() != new.json.is_some() {
                say(
                    "warning: a massif.out has an inexact peak and collapses small nodes, so some changes may not be real",
                );
            }
            let render = match format {
                Format::Text => Diff::text,
                Format::Markdown => Diff::markdown,
                Format::Json => Diff::json,
            };
            Ok((render(&Diff::new(&old, &new)), 0))
        }
        Command::Check(given) => {
            let baseline = given.baseline.as_deref().map(Input::read).transpose()?;
            let budgets = Budgets {
                peak: given.max_peak,
                at_exit: given.max_at_exit,
                allocations: given.max_allocations,
                instructions: given.max_instructions,
                functions: given.max_function,
                baseline: baseline.map(|baseline| (baseline, given.tolerance.unwrap_or(Tolerance::Bytes(0)))),
            };
            let verdict = check(&Input::read(&given.file)?, &budgets)?;
            verdict.warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
            Ok((verdict.report, if verdict.is_exceeded { EXCEEDED } else { 0 }))
        }
    }
}

fn main() -> ExitCode {
    let printed =
        run(Command::parse()).and_then(|(text, status)| match std::io::stdout().write_all(text.as_bytes()) {
            // A reader that has seen enough is no failure.
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
                Err(format!("cannot write the report: {error}"))
            }
            _ => Ok(status),
        });
    printed.inspect_err(|message| say(message)).unwrap_or(UNUSABLE).into()
}
