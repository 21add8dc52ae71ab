//! Completions for bash, for `manuals`. Those of clap_complete know nothing of `--name=value`, and lose the subcommands
//! of a command that has a hyphen in its name.

use clap::{Arg, Command};

const TEMPLATE: &str = include_str!("completions.bash");

pub fn completions(mut command: Command) -> String {
    command.build();
    let case =
        |word: &str, command| format!("        '{word}') choices='{}' ;;\n", choices(command).join(" "));
    let mut cases = case("", &command);
    cases.extend(command.get_subcommands().map(|subcommand| case(subcommand.get_name(), subcommand)));
    TEMPLATE
        .replace("        # CASES\n", &cases)
        .replace("TAKES_PROGRAM", &(!command.has_subcommands()).to_string())
        .replace("FUNCTION", &command.get_name().replace('-', "_"))
        .replace("COMMAND", command.get_name())
}

/// Every word that may follow a command, such as `check`, `--hermetic`, `--depth=` and `--python=yes`.
fn choices(command: &Command) -> Vec<String> {
    let subcommands = command.get_subcommands().map(|subcommand| subcommand.get_name().to_owned());
    subcommands.chain(command.get_arguments().flat_map(spellings)).collect()
}

fn spellings(argument: &Arg) -> Vec<String> {
    let mut words = Vec::from_iter(argument.get_short().map(|letter| format!("-{letter}")));
    if let Some(long) = argument.get_long() {
        let sign = if argument.get_action().takes_values() { "=" } else { "" };
        words.push(format!("--{long}{sign}"));
        words.extend(
            argument.get_possible_values().iter().map(|value| format!("--{long}={}", value.get_name())),
        );
    }
    words
}
