//! `emumassif-report manuals`: man pages and completions, made from both commands' options.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::roff::{Roff, roman};
use emumassif::internal::as_command;

use crate::{ReportCommand, bash};

pub fn run(directory: &Path) -> Result<(), String> {
    write_manuals(directory)
        .map_err(|error| format!("cannot write {}: {error}; choose another place", directory.display()))
}

fn write_manuals(directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    for (name, mut command) in [("emumassif", as_command()), ("emumassif-report", ReportCommand::command())] {
        write_man_pages(&command, directory)?;
        fs::write(directory.join(format!("{name}.bash")), bash::completions(command.clone()))?;
        for shell in [Shell::Zsh, Shell::Fish] {
            clap_complete::generate_to(shell, &mut command, name, directory)?;
        }
    }
    Ok(())
}

/// clap_mangen would put the examples under the heading EXTRA, and fill their lines as if they were prose.
fn write_man_pages(command: &Command, directory: &Path) -> io::Result<()> {
    clap_mangen::generate_to(command.clone().after_help(None::<&str>), directory)?;
    let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let mut section = Roff::new();
    section.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in examples.lines().skip(1) {
        section.text([roman(line.trim_start())]);
    }
    let page = directory.join(command.get_name()).with_extension("1");
    section.control("fi", []).to_writer(&mut File::options().append(true).open(page)?)
}
