//! The options of `emumassif-report export`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use emumassif::internal::export::{Export, RetainersExport};
use emumassif::internal::grouping::Grouping;
use emumassif::internal::input::MomentChoice;

use crate::output::{read, to_stdout};

#[derive(Args)]
pub struct ExportArguments {
    file: PathBuf,
    #[arg(long)]
    format: ExportFormat,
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
    let profile = read(&given.file)?;
    if matches!(given.format, ExportFormat::Pprof) && io::stdout().is_terminal() {
        return Err("pprof's format is binary; redirect it to a file".to_owned());
    }
    if given.retainers {
        let export = RetainersExport::new(&profile, given.at)?;
        return to_stdout(|out| match given.format {
            ExportFormat::Folded => export.folded(out),
            ExportFormat::Pprof => export.pprof(out),
            ExportFormat::Csv => export.csv(out),
        });
    }
    let export = Export::new(&profile, given.at, given.by)?;
    to_stdout(|out| match given.format {
        ExportFormat::Folded => export.folded(out),
        ExportFormat::Pprof => export.pprof(out),
        ExportFormat::Csv => export.csv(out),
    })
}
