//! Valgrind's and Memcheck's options that people keep in their commands, and that we accept without acting on them.

use super::Options;

/// These tune Valgrind's own workings or the form of its messages, so nothing is lost.
#[rustfmt::skip]
const WITHOUT_EFFECT: &[&str] = &[
    "--allow-mismatched-debuginfo", "--aspace-minaddr", "--avg-transtab-entry-size", "--command-line-only",
    "--default-suppressions", "--dsymutil", "--error-limit", "--fair-sched", "--input-fd", "--keep-debuginfo",
    "--kernel-variant", "--max-stackframe", "--max-threads", "--num-callers", "--num-transtab-sectors",
    "--px-default", "--px-file-backed", "--read-var-info", "--resync-filter", "--scheduling-quantum",
    "--show-emwarns", "--show-error-list", "--sigill-diagnostics", "--sim-hints", "--smc-check", "--stats",
    "--time-stamp", "--unw-stack-scan-frames", "--unw-stack-scan-thresh", "--valgrind-stacksize",
    "--vex-guest-chase", "--vex-iropt-register-updates", "--vgdb-poll", "--vgdb-shadow-registers", "-s",
];

/// These tune Memcheck's checks or its reports, and ask for none.
#[rustfmt::skip]
const MEMCHECK_TUNING: &[&str] = &[
    "--expensive-definedness-checks", "--freelist-big-blocks", "--freelist-vol", "--ignore-range-below-sp",
    "--ignore-ranges", "--keep-stacktraces", "--leak-resolution", "--workaround-gcc296-bugs", "--xtree-leak-file",
];

/// An option that asks for something on which a verdict may rest.
struct Unmet {
    name: &'static str,
    /// The value with which it asks for nothing.
    off: &'static str,
    /// What we do not do.
    lack: &'static str,
}

const NO_FILLING: &str = "does not fill blocks; use Memcheck for that";
const NO_UNDEFINED_VALUES: &str = "does not look for undefined values; use Memcheck for that";
const NO_OVERRUNS: &str = "does not look for overruns; use Memcheck for that";

#[rustfmt::skip]
const UNMET: &[Unmet] = &[
    Unmet { name: "--error-markers", off: "", lack: "marks no errors in its log; use --error-exitcode" },
    Unmet { name: "--exit-on-first-error", off: "no", lack: "lets the program go on after an error" },
    Unmet { name: "--free-fill", off: "", lack: NO_FILLING },
    Unmet { name: "--gen-suppressions", off: "no", lack: "writes no suppressions; use Memcheck for that" },
    Unmet { name: "--leak-check-heuristics", off: "all", lack: "always uses all of the heuristics" },
    Unmet { name: "--malloc-fill", off: "", lack: NO_FILLING },
    Unmet { name: "--partial-loads-ok", off: "yes", lack: NO_OVERRUNS },
    Unmet { name: "--redzone-size", off: "0", lack: NO_OVERRUNS },
    Unmet { name: "--show-mismatched-frees", off: "no", lack: "does not look for mismatched frees; use Memcheck for that" },
    Unmet { name: "--show-realloc-size-zero", off: "no", lack: "does not report a realloc to size 0; use Memcheck for that" },
    Unmet { name: "--track-fds", off: "no", lack: "does not look for open descriptors; use Memcheck for that" },
    Unmet { name: "--track-origins", off: "no", lack: NO_UNDEFINED_VALUES },
    Unmet { name: "--undef-value-errors", off: "no", lack: NO_UNDEFINED_VALUES },
    Unmet { name: "--vgdb-stop-at", off: "none", lack: "does not stop there; use --vgdb-error=0 or --stop-after" },
    Unmet { name: "--xtree-leak", off: "no", lack: "writes no tree of leaks; use --json-out-file" },
];

pub fn names() -> impl Iterator<Item = &'static str> {
    WITHOUT_EFFECT.iter().chain(MEMCHECK_TUNING).copied().chain(UNMET.iter().map(|unmet| unmet.name))
}

/// Returns false if `argument`, which has this name and value, is none of these options.
pub fn accept(options: &mut Options, argument: &str, name: &str, value: Option<&str>) -> bool {
    let is_for_another_tool = name.starts_with("--") && name.contains(':');
    if let Some(unmet) = UNMET.iter().find(|unmet| unmet.name == name && value != Some(unmet.off)) {
        options.warnings.push(format!("{argument} has no effect: emumassif {}", unmet.lack));
    } else if is_for_another_tool || names().any(|known| known == name) {
        options.notes.push(format!("{argument} has no effect in emumassif"));
    } else {
        return false;
    }
    true
}
