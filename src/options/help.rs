//! The table of options as text: for `--help`, by the user's questions, and for man pages and completions.

use super::table::{MASSIF, Spec, all_specs};

const PURPOSE: &str = "Says what holds the memory of an x86-64 Linux program, and writes Massif's profile";

/// Each question, and the names of the options that answer it.
const QUESTIONS: [(&str, &str); 10] = [
    (
        "What holds the peak? With no option, the summary says",
        "--massif-out-file --html-out-file --json-out-file --separate-threads",
    ),
    (
        "Why is it still held, and what was lost?",
        "--retainers --leak-check --show-leak-kinds --show-reachable --show-possibly-lost \
         --errors-for-leak-kinds --error-exitcode --suppressions",
    ),
    (
        "Why does my server grow? Ask it with `emumassif-report snapshot`, or attach gdb",
        "--vgdb --vgdb-prefix --vgdb-error --stop-after --stop-in",
    ),
    ("How do I ask again, without running the program again?", "--record --replay"),
    ("Why is RSS higher than the heap?", "--explain-resident --pages-as-heap --stacks --memory-limit --huge-pages"),
    (
        "What do all the processes hold?",
        "--whole-tree --trace-children --trace-children-skip --trace-children-skip-by-arg --child-silent-after-fork",
    ),
    (
        "Which test grew, and what is the worst schedule?",
        "--tests --hermetic --env --scope --seeds --jobs --seed --clock --time-slice",
    ),
    ("What happens when malloc fails?", "--fail-allocations"),
    ("What does my container hold?", "--image --volume"),
    (
        "What about Python, Go, or an allocator of my own?",
        "--python --go --allocator --custom-alloc --custom-realloc --custom-free",
    ),
];

const EXAMPLES: &str = "Examples:
  emumassif ./prog input                              what holds the peak; writes massif.out.PID
  emumassif --html-out-file=page.html ./prog          the same, as a page to explore
  emumassif --retainers=yes ./prog                    which variables keep it
  emumassif --whole-tree=yes make -j2                 one profile for every process
  emumassif --hermetic --json-out-file=p.json ./prog  a profile for `emumassif-report check`
  emumassif --tests=new cargo test                    one for each test, also with go test, pytest and ctest
";

fn section<'a>(heading: &str, specs: impl Iterator<Item = &'a Spec>) -> String {
    let rows: String = specs.map(|spec| format!("  {:38} {}\n", spec.usage, spec.help)).collect();
    format!("\n{heading}\n{rows}")
}

pub fn help() -> String {
    let mut text = format!(
        "{PURPOSE}.\n\nUsage: emumassif [OPTIONS] PROGRAM [ARGUMENTS]\n\nDefaults are in [brackets].\n"
    );
    let mut rest: Vec<&Spec> = all_specs().collect();
    for (question, names) in QUESTIONS {
        let take = |name| {
            let place = rest.iter().position(|spec| spec.name() == name);
            rest.remove(place.expect("each option answers one question at most"))
        };
        text += &section(question, names.split(' ').map(take));
    }
    let is_massifs = |spec: &&Spec| MASSIF.iter().any(|own| own.name() == spec.name());
    text += &section("Massif's other options:", rest.iter().copied().filter(is_massifs));
    text +=
        &section("Names, messages and the machine:", rest.iter().copied().filter(|spec| !is_massifs(spec)));
    text += &format!("  {:38} print this, or the version\n\n", "-h, --help, --version");
    text + "Options are also read from ~/.valgrindrc, $VALGRIND_OPTS and ./.valgrindrc.\n\n" + EXAMPLES
}

/// The same table as clap describes commands, for man pages and completions only.
pub fn as_command() -> clap::Command {
    let arguments = all_specs().map(|spec| {
        let argument = clap::Arg::new(spec.name()).help(spec.help);
        let argument = match spec.name().strip_prefix("--") {
            Some(long) => argument.long(long),
            None => argument.short(spec.name().chars().last()),
        };
        match spec.usage.split_once('=') {
            Some((_, values)) if values.contains('|') || !values.contains(char::is_uppercase) => argument
                .require_equals(true)
                .value_name("VALUE")
                .value_parser(Vec::from_iter(values.split('|'))),
            Some((_, value)) => argument.require_equals(true).value_name(value),
            None => argument.action(clap::ArgAction::SetTrue),
        }
    });
    let program = clap::Arg::new("PROGRAM")
        .help("the program and its arguments")
        .required(true)
        .num_args(1..)
        .trailing_var_arg(true);
    let command = clap::Command::new("emumassif")
        .version(env!("CARGO_PKG_VERSION"))
        .about(PURPOSE)
        .after_help(EXAMPLES);
    command.args(arguments).arg(program.value_hint(clap::ValueHint::CommandWithArguments))
}
