//! The options of `emumassif-report html`.

use std::path::PathBuf;

use clap::Args;
use emumassif::internal::{VIEWS, html, write_file};

use crate::output::{read, refuse_to_replace};

#[derive(Args)]
pub struct HtmlArguments {
    /// A JSON profile, or a massif.out
    file: PathBuf,
    /// The page to write
    #[arg(short, long, value_name = "PAGE")]
    output: PathBuf,
    /// An earlier profile. The page opens on what has changed since
    #[arg(long, value_name = "OLD")]
    baseline: Option<PathBuf>,
}

pub fn run(given: &HtmlArguments) -> Result<(), String> {
    let HtmlArguments { file, output, baseline } = given;
    for input in std::iter::once(file).chain(baseline) {
        refuse_to_replace(input, output)?;
    }
    let profile = read(file)?;
    let baseline = baseline.as_deref().map(read).transpose()?;
    let page = html::page(&profile, baseline.as_ref(), VIEWS)?;
    write_file(output, |out| out.write_all(page.as_bytes()))
}
