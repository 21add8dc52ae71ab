//! The options of `emumassif-report html`.

use std::path::PathBuf;

use clap::Args;
use emumassif::internal::{html, write_file};

use crate::output::read;

#[derive(Args)]
pub struct HtmlArguments {
    file: PathBuf,
    /// The page to write
    #[arg(short, long, value_name = "PAGE")]
    output: PathBuf,
}

pub fn run(given: &HtmlArguments) -> Result<(), String> {
    let HtmlArguments { file, output } = given;
    if let (Ok(real_file), Ok(real_output)) = (file.canonicalize(), output.canonicalize())
        && real_file == real_output
    {
        return Err(format!("{} is the profile itself; give the page another name", output.display()));
    }
    let page = html::page(&read(file)?)?;
    write_file(output, |out| out.write_all(page.as_bytes()))
}
