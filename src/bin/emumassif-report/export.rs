//! The options of `emumassif-report export`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use emumassif::internal::export::{Export, RetainersExport, StacksExport, TypesExport};
use emumassif::internal::grouping::Grouping;
use emumassif::internal::input::MomentChoice;
use emumassif::internal::write_file;

use crate::output::{read, refuse_to_replace, to_stdout};

#[derive(Args)]
pub struct ExportArguments {
    /// A JSON profile, or a massif.out
    file: PathBuf,
    /// The form of the file
    #[arg(long)]
    format: ExportFormat,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The moment to export: the peak, the end, or a detailed snapshot by its number
    #[arg(long, value_name = "peak|end|N", default_value = "peak")]
    at: MomentChoice,
    /// Make the stacks of these, rather than of every call
    #[arg(long)]
    by: Option<Grouping>,
    /// Export the variables and fields that keep the blocks, rather than the calls that allocated them
    #[arg(long, conflicts_with = "by")]
    retainers: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum ExportFormat {
    Folded,
    Pprof,
    Csv,
}

pub fn run(given: &ExportArguments) -> Result<(), String> {
    if let Some(output) = &given.output {
        refuse_to_replace(&given.file, output)?;
    } else if matches!(given.format, ExportFormat::Pprof) && io::stdout().is_terminal() {
        return Err("pprof's format is binary; name a file with -o".to_owned());
    }
    let profile = read(&given.file)?;
    let export: &dyn Export = if given.retainers {
        &RetainersExport::new(&profile, given.at)?
    } else if given.by == Some(Grouping::Type) {
        &TypesExport::new(&profile, given.at)?
    } else {
        &StacksExport::new(&profile, given.at, given.by)?
    };
    let contents = |out: &mut dyn Write| match given.format {
        ExportFormat::Folded => export.folded(out),
        ExportFormat::Pprof => export.pprof(out),
        ExportFormat::Csv => export.csv(out),
    };
    match &given.output {
        Some(path) => write_file(path, contents),
        None => to_stdout(contents),
    }
}
