//! The command `emumassif-report`: its command line, and its exit status. The reports are in `src/report/`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{ArgGroup, Args, CommandFactory, Parser, ValueEnum, value_parser};
use clap_complete::Shell;
use emumassif::internal::check::{Budgets, Tolerance, check};
use emumassif::internal::diff::Diff;
use emumassif::internal::input::{self, MomentChoice, StoredProfile};
use emumassif::internal::print::PrintLayout;
use emumassif::internal::{as_command, export, html, one_line, overview, print, size, write_file};

const EXAMPLES: &str = "Examples:
  emumassif-report summary massif.out.4711
  emumassif-report html profile.json -o profile.html
  emumassif-report print --peak massif.out.4711
  emumassif-report export profile.json --format=pprof > heap.pb.gz
  emumassif-report check new.json --baseline=old.json";

/// The exit status when a budget does not hold.
const EXCEEDED: u8 = 1;
/// The exit status for every error. clap uses it too, for a bad command line.
const UNUSABLE: u8 = 2;

/// Reads emumassif's JSON profiles, and any massif.out.
#[derive(Parser)]
#[command(name = "emumassif-report", version, after_help = EXAMPLES)]
enum ReportCommand {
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
    Print(PrintArguments),
    /// Writes the peak's call stacks to standard output, for other tools
    Export {
        file: PathBuf,
        #[arg(long)]
        format: ExportFormat,
    },
    /// Writes both commands' man pages, and their completions for bash, zsh and fish
    Manuals { directory: PathBuf },
    /// Shows what grew and shrank between two peaks, by function. Reads JSON profiles and massif.out
    Diff {
        old: PathBuf,
        new: PathBuf,
        #[arg(long, default_value = "text")]
        format: DiffFormat,
    },
    /// Holds a JSON profile to budgets. Exits with 0 if they hold, 1 if not, and 2 for unusable input
    Check(CheckArguments),
}

#[derive(Clone, Copy, ValueEnum)]
enum DiffFormat {
    Text,
    Markdown,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
enum ExportFormat {
    Folded,
    Pprof,
    Csv,
}

#[derive(Args)]
struct PrintArguments {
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
struct CheckArguments {
    file: PathBuf,
    /// The most bytes at the peak, as in 65536 or 1.5M
    #[arg(long, value_name = "SIZE", value_parser = size, group = "budget")]
    max_peak: Option<u64>,
    /// The most bytes still allocated at exit
    #[arg(long, value_name = "SIZE", value_parser = size, group = "budget")]
    max_at_exit: Option<u64>,
    /// The most bytes definitely or indirectly lost, in a profile made with --leak-check
    #[arg(long, value_name = "SIZE", value_parser = size, group = "budget")]
    max_leaked: Option<u64>,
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
    match text.trim_end_matches('%').parse() {
        Ok(percent) if (0.0..=100.0).contains(&percent) => Ok(percent),
        _ => Err("it must be a number from 0 to 100".to_owned()),
    }
}

fn function_budget(text: &str) -> Result<(String, u64), String> {
    let (name, budget) = text.rsplit_once('=').ok_or("write it as NAME=SIZE")?;
    Ok((name.to_owned(), size(budget)?))
}

fn tolerance(text: &str) -> Result<Tolerance, String> {
    let Some(percent) = text.strip_suffix('%') else { return size(text).map(Tolerance::Bytes) };
    match percent.parse::<f64>() {
        Ok(percent) if percent.is_finite() && percent >= 0.0 => Ok(Tolerance::Percent(percent)),
        _ => Err("it must be a percentage, such as 2.5%".to_owned()),
    }
}

fn say(message: &str) {
    let _ = writeln!(io::stderr(), "emumassif-report: {}", one_line(message));
}

fn warn(message: &str) {
    say(&format!("warning: {message}"));
}

fn read(path: &Path) -> Result<StoredProfile, String> {
    let profile = input::read(path)?;
    if let Some(warning) = &profile.warning {
        warn(warning);
    }
    Ok(profile)
}

fn to_stdout(contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), String> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match contents(&mut out).and_then(|()| out.flush()) {
        Ok(()) => Ok(()),
        // A reader that has seen enough is no failure.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        Err(error) => Err(format!("cannot write the report: {error}")),
    }
}

fn show(text: &str) -> Result<(), String> {
    to_stdout(|out| out.write_all(text.as_bytes()))
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}; choose another place", path.display())
}

fn run_summary(file: &Path) -> Result<(), String> {
    let refuses_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let has_colour = io::stdout().is_terminal() && !refuses_colour;
    show(&overview::overview(&read(file)?, MomentChoice::Peak, has_colour)?)
}

fn run_html(file: &Path, output: &Path) -> Result<(), String> {
    if let (Ok(real_file), Ok(real_output)) = (file.canonicalize(), output.canonicalize())
        && real_file == real_output
    {
        return Err(format!("{} is the profile itself; give the page another name", output.display()));
    }
    let page = html::page(&read(file)?)?;
    write_file(output, |out| out.write_all(page.as_bytes()))
}

fn run_print(given: &PrintArguments) -> Result<(), String> {
    let profile = read(&given.file)?;
    let layout = PrintLayout { threshold: given.threshold, width: given.x.into(), height: given.y.into() };
    let only = if given.peak { Some(marked_peak(&profile)?) } else { given.snapshot };
    if let Some(number) = only {
        let snapshot = profile.snapshot(number)?;
        return to_stdout(|out| print::table(out, &profile, &layout, [(number, snapshot)]));
    }
    // The first two words are the command and the subcommand.
    let words = std::env::args_os().skip(2);
    let arguments: Vec<String> = words.map(|word| word.to_string_lossy().into_owned()).collect();
    to_stdout(|out| print::whole(out, &profile, &layout, &arguments))
}

/// The number of the snapshot that Massif calls the peak.
fn marked_peak(profile: &StoredProfile) -> Result<usize, String> {
    profile.snapshots.iter().position(|snapshot| snapshot.is_peak).ok_or_else(|| {
        format!("{} marks no peak, since nothing was freed; use `summary`, or --snapshot", profile.name)
    })
}

fn run_export(file: &Path, format: ExportFormat) -> Result<(), String> {
    let profile = read(file)?;
    if matches!(format, ExportFormat::Pprof) && io::stdout().is_terminal() {
        return Err("pprof's format is binary; redirect it to a file".to_owned());
    }
    let moment = profile.moment(MomentChoice::Peak)?;
    to_stdout(|out| match format {
        ExportFormat::Folded => export::folded(out, moment),
        ExportFormat::Pprof => export::pprof(out, &profile, moment),
        ExportFormat::Csv => export::csv(out, moment),
    })
}

fn write_manuals(directory: &Path) -> io::Result<()> {
    std::fs::create_dir_all(directory)?;
    for (name, mut command) in [("emumassif", as_command()), ("emumassif-report", ReportCommand::command())] {
        clap_mangen::generate_to(command.clone(), directory)?;
        for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
            clap_complete::generate_to(shell, &mut command, name, directory)?;
        }
    }
    Ok(())
}

fn run_diff(old: &Path, new: &Path, format: DiffFormat) -> Result<(), String> {
    let old = read(old)?;
    let new = read(new)?;
    if old.run.is_some() != new.run.is_some() {
        warn("a massif.out has an inexact peak and collapses small nodes, so some changes may not be real");
    }
    let diff = Diff::new(&old, &new, MomentChoice::Peak)?;
    if let Some(warning) = diff.warning {
        warn(warning);
    }
    show(&match format {
        DiffFormat::Text => diff.text(),
        DiffFormat::Markdown => diff.markdown(),
        DiffFormat::Json => diff.json(),
    })
}

/// What is only a warning about a profile elsewhere is an error here, so this does not call [`read`].
fn run_check(given: CheckArguments) -> Result<ExitCode, String> {
    let baseline = match &given.baseline {
        Some(path) => Some((input::read(path)?, given.tolerance.unwrap_or(Tolerance::Bytes(0)))),
        None => None,
    };
    let budgets = Budgets {
        moment: MomentChoice::Peak,
        bytes: given.max_peak,
        functions: given.max_function,
        baseline,
        at_exit: given.max_at_exit,
        leaked: given.max_leaked,
        allocations: given.max_allocations,
        instructions: given.max_instructions,
    };
    let result = check(&input::read(&given.file)?, &budgets)?;
    for warning in &result.warnings {
        warn(warning);
    }
    show(&result.report)?;
    Ok(if result.is_exceeded { ExitCode::from(EXCEEDED) } else { ExitCode::SUCCESS })
}

fn run(command: ReportCommand) -> Result<ExitCode, String> {
    match command {
        ReportCommand::Summary { file } => run_summary(&file)?,
        ReportCommand::Html { file, output } => run_html(&file, &output)?,
        ReportCommand::Print(given) => run_print(&given)?,
        ReportCommand::Export { file, format } => run_export(&file, format)?,
        ReportCommand::Manuals { directory } => {
            write_manuals(&directory).map_err(|error| cannot_write(&directory, &error))?;
        }
        ReportCommand::Diff { old, new, format } => run_diff(&old, &new, format)?,
        ReportCommand::Check(given) => return run_check(given),
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    run(ReportCommand::parse()).unwrap_or_else(|message| {
        say(&message);
        ExitCode::from(UNUSABLE)
    })
}
