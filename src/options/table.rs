//! One table of options, for parsing and for `--help`.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::{Options, Pattern, Verbosity};
use crate::profile::TimeUnit;

struct Spec {
    /// As the help shows it: the name, then `=` and the values if it takes any.
    usage: &'static str,
    help: &'static str,
    apply: fn(&mut Options, &str) -> Result<(), String>,
}

impl Spec {
    fn name(&self) -> &'static str {
        self.usage.split('=').next().unwrap_or(self.usage)
    }
}

/// Each line is a usage, a help text, and a statement that applies the value.
macro_rules! specs {
    (|$options:ident, $value:ident| $($usage:literal $help:literal => $apply:expr;)*) => {
        &[$(Spec { usage: $usage, help: $help, apply: |$options, $value| {
            let _ = (&$options, $value);
            $apply;
            Ok(())
        } }),*]
    };
}

/// Massif's own options, which a profile's `desc:` line lists.
const MASSIF: &[Spec] = specs! { |o, value|
    "--heap=yes|no" "profile heap blocks [yes]" => o.profile.heap = boolean(value)?;
    "--heap-admin=BYTES" "extra bytes charged to each block [8]" => o.profile.admin_bytes = integer(value, 0..=1024)?;
    "--depth=N" "most frames kept of each call stack [30]" => o.depth = integer(value, 1..=200)?;
    "--alloc-fn=NAME" "treat this function as an allocator; repeatable" => o.allocation_functions.push(value.into());
    "--ignore-fn=NAME" "ignore what this function allocates; repeatable" => o.ignored_functions.push(value.into());
    "--threshold=PERCENT" "collapse smaller tree nodes [1.0]" => o.profile.threshold = percentage(value, 100.0)?;
    "--peak-inaccuracy=PERCENT" "growth that makes a new peak snapshot [1.0]" =>
        o.profile.peak_inaccuracy = percentage(value, f64::INFINITY)?;
    "--time-unit=i|ms|B" "instructions, virtual milliseconds, or bytes allocated and freed [i]" =>
        o.profile.time_unit = choice(value, &[("i", TimeUnit::Instructions), ("ms", TimeUnit::Milliseconds), ("B", TimeUnit::Bytes)])?;
    "--detailed-freq=N" "give every Nth snapshot a tree [10]" => o.profile.detailed_frequency = integer(value, 1..=1_000_000)?;
    "--max-snapshots=N" "most snapshots kept [100]" => o.profile.max_snapshots = integer(value, 10..=1000)?;
    "--massif-out-file=PATTERN" "where the profile goes; %p is the pid, %q{VAR} a variable [massif.out.%p]" =>
        o.out_file = Pattern::new(value)?;
    "--alignment=BYTES" "least alignment of blocks [16]" => o.alignment = alignment(value)?;
};

const GENERAL: &[Spec] = specs! { |o, value|
    "--tool=massif" "accepted, so that a Valgrind command works unchanged" => choice(value, &[("massif", ())])?;
    "-q" "print only errors and warnings" => o.verbosity = Verbosity::Quiet;
    "--quiet" "" => o.verbosity = Verbosity::Quiet;
    "-v" "print more" => o.verbosity = Verbosity::Verbose;
    "--verbose" "" => o.verbosity = Verbosity::Verbose;
    "--log-file=PATTERN" "print to this file, not to standard error" => o.log_file = Some(Pattern::new(value)?);
    "--read-inline-info=yes|no" "show inlined calls [yes]" => o.naming.inlined_calls = boolean(value)?;
    "--run-libc-freeres=yes|no" "have glibc free its own blocks at exit [yes]" => o.run_libc_freeres = boolean(value)?;
    "--run-cxx-freeres=yes|no" "have libstdc++ free its own blocks at exit [yes]" => o.run_cxx_freeres = boolean(value)?;
    "--trace-children=yes|no" "go on profiling after exec [no]" => o.trace_children = boolean(value)?;
    "--trace-children-skip=GLOB,..." "but not programs whose path matches" => o.skipped_children = list(value);
    "--trace-children-skip-by-arg=GLOB,..." "nor those with an argument that matches" =>
        o.skipped_children_by_argument = list(value);
    "--child-silent-after-fork=yes|no" "print no summary for a forked child [no]" => o.child_silent_after_fork = boolean(value)?;
    "--strace" "print each syscall" => o.strace = true;
    "--time-slice=N" "instructions that a thread runs before the next one's turn [100000]" =>
        o.time_slice = integer(value, 1..=1_000_000_000)?;
};

pub(super) fn apply(options: &mut Options, argument: &str) -> Result<(), String> {
    let unprefixed =
        argument.strip_prefix("--massif:").map_or_else(|| argument.to_owned(), |rest| format!("--{rest}"));
    let (name, value) =
        unprefixed.split_once('=').map_or((&*unprefixed, None), |(name, value)| (name, Some(value)));
    let Some(spec) = MASSIF.iter().chain(GENERAL).find(|spec| spec.name() == name) else {
        return Err(format!("unknown option {argument}; --help lists the options"));
    };
    let applied = match (value, spec.usage.contains('=')) {
        (Some(value), true) => (spec.apply)(options, value),
        (None, false) => (spec.apply)(options, ""),
        _ => Err(format!("write it as {}", spec.usage)),
    };
    if MASSIF.iter().any(|spec| spec.name() == name) {
        options.described.push(unprefixed.clone());
    }
    applied.map_err(|reason| format!("bad option {argument}: {reason}"))
}

pub fn help() -> String {
    let describe = |specs: &[Spec]| -> String {
        specs
            .iter()
            .filter(|spec| !spec.help.is_empty())
            .map(|spec| format!("  {:38} {}\n", spec.usage, spec.help))
            .collect()
    };
    format!(
        "Profiles the heap of an x86-64 Linux program, and writes Massif's profile.\n\n\
         Usage: emumassif [OPTIONS] PROGRAM [ARGUMENTS]\n\n\
         Profile options, with [defaults]:\n{}\nGeneral options:\n{}  {:38} print this, or the version\n",
        describe(MASSIF),
        describe(GENERAL),
        "-h, --help, --version"
    )
}

fn choice<T: Copy>(value: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let names = || choices.iter().map(|choice| choice.0).collect::<Vec<_>>().join(" or ");
    choices
        .iter()
        .find(|choice| choice.0 == value)
        .map(|choice| choice.1)
        .ok_or_else(|| format!("it must be {}", names()))
}

fn boolean(value: &str) -> Result<bool, String> {
    choice(value, &[("yes", true), ("no", false)])
}

fn integer<T: FromStr + PartialOrd + Display>(value: &str, range: RangeInclusive<T>) -> Result<T, String> {
    let number = value.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("it must be a whole number from {} to {}", range.start(), range.end()))
}

fn percentage(value: &str, most: f64) -> Result<f64, String> {
    let number =
        value.parse().ok().filter(|number: &f64| number.is_finite() && (0.0..=most).contains(number));
    number.ok_or_else(|| "it must be a number from 0 to 100, without a % sign".to_owned())
}

fn alignment(value: &str) -> Result<u64, String> {
    let bytes = integer(value, 16..=4096).ok().filter(|bytes: &u64| bytes.is_power_of_two());
    bytes.ok_or_else(|| "it must be a power of two from 16 to 4096".to_owned())
}

fn list(value: &str) -> Vec<String> {
    value.split(',').map(String::from).collect()
}
