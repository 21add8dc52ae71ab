use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{ArgGroup, Args, CommandFactory, Parser, ValueEnum, value_parser};
use clap_complete::Shell;
use emumassif::internal::check::{Budgets, Tolerance, check};
use emumassif::internal::diff::Diff;
use emumassif::internal::input::Input;
use emumassif::internal::{as_command, export, html, one_line, overview, print, size};

const EXAMPLES: &str = "Examples:
  emumassif-report summary massif.out.4711
  emumassif-report html profile.json -o profile.html
  emumassif-report print --peak massif.out.4711
  emumassif-report export profile.json --format=pprof > heap.pb.gz
  emumassif-report check new.json --baseline=old.json";

const EXCEEDED: u8 = 1;
/// Also clap's status for a bad command line.
const UNUSABLE: u8 = 2;

/// Reads emumassif's JSON profiles, and any massif.out.
#[derive(Parser)]
#[command(name = "emumassif-report", version, after_help = EXAMPLES)]
enum Command {
    /// Shows the timeline, the peak and who holds it, on one screen
    Summary { file: PathBuf },
    /// Writes an interactive page that needs no other file
    Html {
        file: PathBuf,
        /// The page to write
        #[arg(short, long, value_name = "PAGE")]
        output: PathBuf,
    },
    /// Prints what Valgrind's ms_print does
    Print(Print),
    /// Writes the peak's call stacks to standard output, for other tools
    Export {
        file: PathBuf,
        #[arg(long)]
        format: Export,
    },
    /// Writes both commands' man pages, and their completions for bash, zsh and fish
    Manuals { directory: PathBuf },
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

#[derive(Clone, Copy, ValueEnum)]
enum Export {
    Folded,
    Pprof,
    Csv,
}

#[derive(Args)]
struct Print {
    file: PathBuf,
    /// Hide nodes below this percentage
    #[arg(long, default_value = "1.0", value_parser = threshold)]
    threshold: f64,
    /// The graph's width
    #[arg(long, default_value_t = 72, value_parser = value_parser!(u16).range(4..=1000))]
    x: u16,
    /// The graph's height
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u16).range(4..=1000))]
    y: u16,
    /// Only the peak snapshot
    #[arg(long, conflicts_with = "snapshot")]
    peak: bool,
    /// Only this snapshot
    #[arg(long, value_name = "N")]
    snapshot: Option<usize>,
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

fn threshold(text: &str) -> Result<f64, String> {
    let percent = text.trim_end_matches('%').parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    percent.ok_or_else(|| "it must be a number from 0 to 100".to_owned())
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

fn read(path: &Path) -> Result<Input, String> {
    let input = Input::read(path)?;
    input.warning.iter().for_each(|warning| say(&format!("warning: {warning}")));
    Ok(input)
}

fn print(given: &Print, out: &mut dyn Write) -> Result<io::Result<()>, String> {
    let (input, layout) = (
        read(&given.file)?,
        print::Layout { threshold: given.threshold, width: given.x.into(), height: given.y.into() },
    );
    let (name, snapshots) = (&input.name, &input.timeline.snapshots);
    let number = match given.snapshot {
        Some(number) if number < snapshots.len() => number,
        Some(_) => return Err(format!("{name} has only {} snapshots, numbered from 0", snapshots.len())),
        None if given.peak => snapshots.iter().position(|snapshot| snapshot.is_peak).ok_or_else(|| {
            format!("{name} marks no peak, since nothing was freed; use `summary`, or --snapshot")
        })?,
        None => {
            let arguments: Vec<String> =
                std::env::args_os().skip(2).map(|word| word.to_string_lossy().into_owned()).collect();
            return Ok(print::whole(out, &input.timeline, &layout, &arguments));
        }
    };
    Ok(print::table(out, &input.timeline, &layout, [(number, &snapshots[number])].into_iter()))
}

fn write_manuals(directory: &Path) -> io::Result<()> {
    std::fs::create_dir_all(directory)?;
    for (name, mut command) in [("emumassif", as_command()), ("emumassif-report", Command::command())] {
        clap_mangen::generate_to(command.clone(), directory)?;
        for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
            clap_complete::generate_to(shell, &mut command, name, directory)?;
        }
    }
    Ok(())
}

/// How writing to `out` went, and the status.
fn run(command: Command, out: &mut dyn Write) -> Result<(io::Result<()>, u8), String> {
    let cannot_write =
        |path: &Path, error| format!("cannot write {}: {error}; choose another place", path.display());
    match command {
        Command::Summary { file } => {
            let has_colour = io::stdout().is_terminal()
                && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
            Ok((out.write_all(overview::overview(&read(&file)?, has_colour)?.as_bytes()), 0))
        }
        Command::Html { file, output } => {
            if output.canonicalize().is_ok_and(|output| file.canonicalize().is_ok_and(|file| file == output))
            {
                return Err(format!(
                    "{} is the profile itself; give the page another name",
                    output.display()
                ));
            }
            std::fs::write(&output, html::page(&read(&file)?)?)
                .map_err(|error| cannot_write(&output, error))?;
            Ok((Ok(()), 0))
        }
        Command::Print(given) => Ok((print(&given, out)?, 0)),
        Command::Export { file, format } => {
            let input = read(&file)?;
            let write = match format {
                Export::Pprof if io::stdout().is_terminal() => {
                    return Err("pprof's format is binary; redirect it to a file".to_owned());
                }
                Export::Pprof => export::pprof,
                Export::Folded => export::folded,
                Export::Csv => export::csv,
            };
            Ok((write(out, &input, input.peak()?), 0))
        }
        Command::Manuals { directory } => {
            write_manuals(&directory).map(|()| (Ok(()), 0)).map_err(|error| cannot_write(&directory, error))
        }
        Command::Diff { old, new, format } => {
            let (old, new) = (read(&old)?, read(&new)?);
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
            Ok((out.write_all(render(&Diff::new(&old, &new)?).as_bytes()), 0))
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
            Ok((out.write_all(verdict.report.as_bytes()), if verdict.is_exceeded { EXCEEDED } else { 0 }))
        }
    }
}

fn main() -> ExitCode {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let printed = run(Command::parse(), &mut out).and_then(|(written, status)| {
        match written.and_then(|()| out.flush()) {
            // A reader that has seen enough is no failure.
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
                Err(format!("cannot write the report: {error}"))
            }
            _ => Ok(status),
        }
    });
    printed.inspect_err(|message| say(message)).unwrap_or(UNUSABLE).into()
}
