//! The options as text, by the user's questions: a few for `--help`, and all for `--help-all`, man pages and completions.

use super::table::{MASSIF, Spec, all_specs};

const PURPOSE: &str = "Says what holds the memory of an x86-64 Linux program, and writes Massif's profile";
const USAGE: &str = "Usage: emumassif [OPTIONS] PROGRAM [ARGUMENTS]";

struct Question {
    text: &'static str,
    /// The options that most people need, as they would type them, each with what it gives.
    answers: &'static [(&'static str, &'static str)],
    /// The names of the options that only `--help-all` has.
    others: &'static str,
}

const QUESTIONS: &[Question] = &[
    Question {
        text: "What holds the peak? With no option, the summary says",
        answers: &[
            ("--html-out-file=page.html", "a page to explore in a browser"),
            ("--json-out-file=p.json", "a profile for emumassif-report"),
        ],
        others: "--massif-out-file --separate-threads",
    },
    Question {
        text: "Why is it still held, what was lost, and what should I change?",
        answers: &[
            ("--retainers=yes", "the variables and types, and what to cut"),
            ("--leak-check=full", "the lost blocks, by where they were allocated"),
            ("--track-pointers=yes", "the line that stored them, or lost them"),
        ],
        others: "--show-leak-kinds --show-reachable --show-possibly-lost --errors-for-leak-kinds --error-exitcode \
                 --suppressions",
    },
    Question {
        text: "Why does my server grow? Ask it with `emumassif-report snapshot`, or:",
        answers: &[
            ("--record=run.rec", "keep the run, with all its input"),
            ("--replay=run.rec", "run it again with any analysis, and no program"),
            ("--stop-after=COUNT", "wait for gdb after so many instructions"),
        ],
        others: "--stop-in --vgdb --vgdb-prefix --vgdb-error",
    },
    Question {
        text: "Why is RSS higher than the heap?",
        answers: &[("--explain-resident=yes", "its parts, and what would give memory back")],
        others: "--pages-as-heap --stacks --memory-limit --huge-pages",
    },
    Question {
        text: "What does the whole job need?",
        answers: &[
            ("--whole-tree=yes", "one profile for all its processes"),
            ("--image=app.tar", "run it in a saved container image"),
        ],
        others: "--volume --trace-children --trace-children-skip --trace-children-skip-by-arg --child-silent-after-fork",
    },
    Question {
        text: "Has it grown? Compare two runs with `emumassif-report check`",
        answers: &[
            ("--hermetic", "the same bytes on every run"),
            ("--tests=DIRECTORY", "each test of cargo test, go test, pytest or ctest"),
            ("--scope=GLOB", "the peak below each function that matches"),
        ],
        others: "--env --seed --clock",
    },
    Question {
        text: "What if things go badly?",
        answers: &[
            ("--fail-allocations=each", "leaks, crashes and hangs when malloc fails"),
            ("--seeds=1-8", "the worst peak over many orders of threads"),
        ],
        others: "--jobs --time-slice",
    },
    Question {
        text: "What about Python, Go, or an allocator of my own?",
        answers: &[
            ("--python=yes", "Python's lines, objects and variables"),
            ("--go=yes", "Go's objects, variables and goroutines"),
            ("--custom-alloc=NAME:1", "count a function's blocks; argument 1 is the size"),
        ],
        others: "--custom-realloc --custom-free --allocator",
    },
];

impl Question {
    fn option_names(&self) -> impl Iterator<Item = &'static str> {
        let first = self.answers.iter().filter_map(|(example, _)| example.split('=').next());
        first.chain(self.others.split(' '))
    }
}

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
    let mut text = format!("{USAGE}\n\nSays what holds the memory of an x86-64 Linux program.\n");
    for question in QUESTIONS {
        text += &format!("\n{}\n", question.text);
        text.extend(question.answers.iter().map(|(example, gain)| format!("  {example:27} {gain}\n")));
    }
    text + "\nMassif's own options work too. --help-all lists them all.\n"
}

pub fn help_all() -> String {
    let mut text = format!("{PURPOSE}.\n\n{USAGE}\n\nDefaults are in [brackets].\n");
    let mut rest: Vec<&Spec> = all_specs().collect();
    for question in QUESTIONS {
        let take = |name| {
            let place = rest.iter().position(|spec| spec.name() == name);
            rest.remove(place.expect("each option answers one question at most"))
        };
        text += &section(question.text, question.option_names().map(take));
    }
    let is_massifs = |spec: &&Spec| MASSIF.iter().any(|own| own.name() == spec.name());
    text += &section("Massif's other options:", rest.iter().copied().filter(is_massifs));
    text +=
        &section("Names, messages and the machine:", rest.iter().copied().filter(|spec| !is_massifs(spec)));
    text += &format!(
        "  {:38} print the main options, this, or the version\n\n",
        "-h, --help, --help-all, --version"
    );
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
