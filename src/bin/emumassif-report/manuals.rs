//! `emumassif-report manuals`: man pages and completions, made from both commands' options.

use std::io;
use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use emumassif::internal::as_command;

use crate::ReportCommand;

pub fn run(directory: &Path) -> Result<(), String> {
    write_manuals(directory)
        .map_err(|error| format!("cannot write {}: {error}; choose another place", directory.display()))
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
