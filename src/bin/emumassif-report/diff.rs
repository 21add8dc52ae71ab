//! The options of `emumassif-report diff`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use emumassif::internal::diff::Diff;
use emumassif::internal::input::MomentChoice;

use crate::output::{read, show, warn};

#[derive(Args)]
pub struct DiffArguments {
    old: PathBuf,
    new: PathBuf,
    #[arg(long, default_value = "text")]
    format: DiffFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum DiffFormat {
    Text,
    Markdown,
    Json,
}

pub fn run(given: &DiffArguments) -> Result<(), String> {
    let old = read(&given.old)?;
    let new = read(&given.new)?;
    if old.run.is_some() != new.run.is_some() {
        warn("a massif.out has an inexact peak and collapses small nodes, so some changes may not be real");
    }
    let diff = Diff::new(&old, &new, MomentChoice::Peak)?;
    if let Some(warning) = diff.warning {
        warn(warning);
    }
    show(&match given.format {
        DiffFormat::Text => diff.text(),
        DiffFormat::Markdown => diff.markdown(),
        DiffFormat::Json => diff.json(),
    })
}
