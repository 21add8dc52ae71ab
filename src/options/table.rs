//! One table of options, for parsing and for `--help-all`.

use emumassif_syscalls::{ClockChoice, CpuLevel, HugePages};

use super::values::{
    alignment, boolean, choice, custom_function, directory, integer, list, malloc_sonames, percentage, size,
    variable,
};
use super::{Options, Pattern, Verbosity, unheeded};
use crate::analyses::leaks::LeakLevel;
use crate::analyses::xtree::XTreeKind;
use crate::heap::{FailureChoice, Policy, Signature};
use crate::profile::{LeakKind, Measure, TimeUnit};

const SMALLEST_STACK: u64 = 1 << 20;

pub(super) struct Spec {
    /// As the help shows it: the name, then `=` and the values if it takes any.
    pub usage: &'static str,
    pub help: &'static str,
    apply: fn(&mut Options, &str) -> Result<(), String>,
}

impl Spec {
    pub fn name(&self) -> &'static str {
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
pub(super) const MASSIF: &[Spec] = specs! { |o, value|
    "--heap=yes|no" "profile heap blocks [yes]" => o.profiles_heap = boolean(value)?;
    "--pages-as-heap=no|yes|resident" "profile mapped pages, or written ones, instead of blocks [no]" => o.profile.measure =
        choice(value, &[("no", Measure::Blocks), ("yes", Measure::MappedPages), ("resident", Measure::ResidentPages)])?;
    "--stacks=no|yes" "profile stacks too [no]" => o.profile.stacks = boolean(value)?;
    "--heap-admin=BYTES" "extra bytes charged to each block [8]" => o.profile.admin_bytes = integer(value, 0..=1024)?;
    "--depth=N" "most frames kept of each call stack [30, or 200 for Python and Go]" => o.depth = Some(integer(value, 1..=200)?);
    "--alloc-fn=NAME" "treat this function as an allocator; repeatable" => o.allocation_functions.push(value.into());
    "--ignore-fn=NAME" "ignore what this function allocates; repeatable" => o.ignored_functions.push(value.into());
    "--threshold=PERCENT" "collapse smaller tree nodes [1.0]" => o.profile.threshold = percentage(value, 100.0)?;
    "--peak-inaccuracy=PERCENT" "growth that makes a new peak snapshot [1.0]" =>
        o.profile.peak_inaccuracy = percentage(value, f64::INFINITY)?;
    "--time-unit=i|ms|B" "instructions, the program's milliseconds, or bytes allocated and freed [i]" =>
        o.profile.time_unit = choice(value, &[("i", TimeUnit::Instructions), ("ms", TimeUnit::Milliseconds), ("B", TimeUnit::Bytes)])?;
    "--detailed-freq=N" "give every Nth snapshot a tree [10]" => o.profile.detailed_frequency = integer(value, 1..=1_000_000)?;
    "--max-snapshots=N" "most snapshots kept [100]" => o.profile.max_snapshots = integer(value, 10..=1000)?;
    "--massif-out-file=PATTERN" "where the profile goes; %p is the pid, %e the program, %q{VAR} a variable [massif.out.%p]" =>
        o.out_file = Pattern::new(value)?;
    "--alignment=BYTES" "least alignment of blocks [16]" => o.alignment = alignment(value)?;
    "--realloc-zero-bytes-frees=yes|no" "whether realloc(p, 0) frees [yes]" => o.zero_size_realloc_frees = boolean(value)?;
    "--xtree-memory=none|allocs|full" "also report live blocks at exit, or all traffic, by stack [none]" =>
        o.analyses.xtree = choice(value, &[("none", None), ("allocs", Some(XTreeKind::Live)), ("full", Some(XTreeKind::Full))])?;
    "--xtree-memory-file=PATTERN" "where that report goes; in Massif's format if it ends in .ms [xtmemory.kcg.%p]" =>
        o.xtree_file = Pattern::new(value)?;
    "--xtree-compress-strings=yes|no" "number the names in that report [yes]" => o.xtree_compresses = boolean(value)?;
};

/// These are ours, but they change a profile's meaning, so `desc:` lists them too.
const BEYOND_MASSIF: &[Spec] = specs! { |o, value|
    "--allocator=auto|replace|observe" "serve allocator calls as Massif does, or watch the real ones [auto]" =>
        o.allocators.policy = choice(value, &[("auto", Policy::Auto), ("replace", Policy::Replace), ("observe", Policy::Observe)])?;
    "--custom-alloc=NAME:SIZE[,COUNT]" "observe a function that returns a block; give argument numbers" =>
        o.allocators.custom.push(custom_function(value, |numbers| match *numbers {
            [size] => Some(Signature::allocates(size, None)),
            [size, count] => Some(Signature::allocates(size, Some(count))),
            _ => None,
        })?);
    "--custom-realloc=NAME:BLOCK,SIZE" "observe a function that resizes one" =>
        o.allocators.custom.push(custom_function(value, |numbers| {
            if let [block, size] = *numbers { Some(Signature::resizes(block, size, None)) } else { None }
        })?);
    "--custom-free=NAME:BLOCK" "observe a function that frees one" =>
        o.allocators.custom.push(custom_function(value, |numbers| {
            if let [block] = *numbers { Some(Signature::frees(block)) } else { None }
        })?);
    "--python=no|yes" "show Python's functions and lines, and count every object [no]" => o.runtimes.python = boolean(value)?;
    "--go=no|yes" "count Go's heap objects, under their goroutines' stacks [no]" => o.runtimes.go = boolean(value)?;
    "--whole-tree=no|yes" "write one profile for all processes, through fork and exec [no]" => o.profiles_whole_tree = boolean(value)?;
    "--separate-threads=no|yes" "make the allocating thread's name a frame [no]" => o.separates_threads = boolean(value)?;
    "--explain-resident=no|yes" "run the real allocator, and divide resident memory into blocks, free memory and the rest [no]" =>
        o.analyses.explains_resident = boolean(value)?;
    "--memory-limit=SIZE" "run the real allocator, and kill the program when it has written more memory, as in 512M" => o.memory_limit = Some(size(value)?);
    "--huge-pages=never|madvise|always" "where the kernel gives transparent huge pages, of 2 MiB [madvise]" => o.huge_pages =
        choice(value, &[("never", HugePages::Never), ("madvise", HugePages::Madvise), ("always", HugePages::Always)])?;
    "--hermetic" "pin the date, randomness, environment, user, paths and streams, so that every run is the same" => o.is_hermetic = true;
    "--seed=N" "pin the random bytes, keys too; any N but 0 also gives another thread order" => o.seed = Some(integer(value, 0..=u64::MAX)?);
    "--cpus=N" "how many CPUs the program sees [2]" => o.cpus = integer(value, 1..=64)?;
    "--cpu=x86-64-v2|x86-64-v3" "what CPUID offers [v2, unless the program's notes require v3]" =>
        o.cpu_level = Some(choice(value, &[("x86-64-v2", CpuLevel::V2), ("x86-64-v3", CpuLevel::V3)])?);
    "--clock=virtual|host" "pin the date, inode numbers and free space, and skip sleeps; or never lag behind the host [the real date, counted on by instructions]" =>
        o.clock = Some(choice(value, &[("virtual", ClockChoice::Virtual), ("host", ClockChoice::Host)])?);
};

const GENERAL: &[Spec] = specs! { |o, value|
    "--tool=massif" "accepted, so that a Valgrind command works unchanged" => choice(value, &[("massif", ())])?;
    "-q" "print only errors and warnings" => o.verbosity = Verbosity::Quiet;
    "--quiet" "the same as -q" => o.verbosity = Verbosity::Quiet;
    "-v" "print more" => o.verbosity = Verbosity::Verbose;
    "--verbose" "the same as -v" => o.verbosity = Verbosity::Verbose;
    "--json-out-file=PATTERN" "also write a JSON profile, for emumassif-report" => o.json_file = Some(Pattern::new(value)?);
    "--html-out-file=PATTERN" "also write a page to explore in a browser" => o.html_file = Some(Pattern::new(value)?);
    "--tests=DIRECTORY" "run cargo test, cargo nextest, go test, pytest or ctest, and profile each test there, for a gate" =>
        o.tests = Some(Some(value).filter(|path| !path.is_empty()).ok_or("name a directory")?.into());
    "--record=PATTERN" "keep all that the run takes from the outside, for --replay" => o.tape.record = Some(Pattern::new(value)?);
    "--replay=FILE" "run a recording again, touching nothing, with any analysis added; it takes no program" =>
        o.tape.replay = Some(Some(value).filter(|path| !path.is_empty()).ok_or("name a recording")?.into());
    "--scope=GLOB" "measure the peak below each function whose whole name matches; repeatable" =>
        o.scopes.push(super::values::function_glob(value)?);
    "--leak-check=no|summary|full|yes" "say at exit what is lost; full and yes add its call stacks [no]" => o.analyses.leaks.level = choice(
        value,
        &[("no", LeakLevel::No), ("summary", LeakLevel::Summary), ("full", LeakLevel::Full), ("yes", LeakLevel::Full)],
    )?;
    "--show-leak-kinds=KIND,..." "whose call stacks a full check prints: definite, indirect, possible, reachable, all or none [definite,possible]" =>
        o.analyses.leaks.shown_kinds = LeakKind::parse_list(value)?;
    "--show-reachable=yes|no" "add indirect and reachable to --show-leak-kinds, or take them out" => o.analyses.leaks.show(&[LeakKind::Indirect, LeakKind::Reachable], boolean(value)?);
    "--show-possibly-lost=yes|no" "add possible to --show-leak-kinds, or take it out" => o.analyses.leaks.show(&[LeakKind::Possible], boolean(value)?);
    "--errors-for-leak-kinds=KIND,..." "the kinds that a full check counts as errors [definite,possible]" =>
        o.analyses.leaks.failing_kinds = LeakKind::parse_list(value)?;
    "--error-exitcode=N" "the status of a process with such a leak, or a bad free; 0 keeps its own [0]" =>
        o.analyses.leaks.exit_code = integer(value, 0..=u8::MAX)?;
    "--retainers=no|yes" "say which variables keep the heap at its peak and at exit, its types, and what to cut [no]" =>
        o.analyses.finds_retainers = boolean(value)?;
    "--suppressions=FILE" "leave out the leaks that match its Memcheck entries; repeatable" =>
        o.suppression_files.push(value.into());
    "--track-pointers=no|yes" "add to --retainers the line that stored or lost each large row's blocks, by a replay [no]" =>
        o.analyses.tracks_pointers = boolean(value)?;
    "--sysroot=DIR" "take the system's files from this x86-64 tree [$EMUMASSIF_SYSROOT]" => o.sysroot = Some(value.into());
    "--image=PATH[:TAG]" "run in this saved container image; with no program, run its own command" =>
        o.image = Some(Some(value).filter(|path| !path.is_empty()).ok_or("name an archive or a directory")?.into());
    "--volume=HOST:GUEST" "show a file or a directory of yours within the image; repeatable" =>
        o.volumes.push(super::values::volume(value)?);
    "--debug-dir=DIR" "also look for debug files here; repeatable" => o.debug_directories.push(directory(value)?);
    "--enable-debuginfod=yes|no" "ask the servers in $DEBUGINFOD_URLS for debug files [yes]" => o.asks_debuginfod = boolean(value)?;
    "--extra-debuginfo-path=DIR" "Valgrind's name for --debug-dir" => o.debug_directories.push(directory(value)?);
    "--env=NAME[=VALUE]" "set a variable for the program, or pass those that match a glob through --hermetic" => o.variables.push(variable(value)?);
    "--log-file=PATTERN" "print to this file, not to standard error" => {
        o.log_file = Some(Pattern::new(value)?);
        o.log_fd = None;
    };
    "--log-fd=N" "print to this descriptor" => {
        o.log_fd = Some(integer(value, 0..=u16::MAX)?);
        o.log_file = None;
    };
    "--demangle=yes|no" "show C++ and Rust names as they are written [yes]" => o.naming.demangles = boolean(value)?;
    "--show-below-main=no|yes" "keep the frames that call main [no]" => o.naming.shows_below_main = boolean(value)?;
    "--fullpath-after=TEXT" "show source paths, from after this text; repeatable" => o.naming.path_cuts.push(value.into());
    "--soname-synonyms=somalloc=GLOB" "beside libc's, see only these libraries' malloc; NONE is the program" =>
        o.allocators.sonames = Some(malloc_sonames(value)?);
    "--main-stacksize=SIZE" "the main thread's stack [ulimit -s]" => o.stack_size = Some(size(value)?.max(SMALLEST_STACK));
    "--read-inline-info=yes|no" "show inlined calls [yes]" => o.naming.inlined_calls = boolean(value)?;
    "--run-libc-freeres=yes|no" "have glibc free its own blocks at exit [yes]" => o.run_libc_freeres = boolean(value)?;
    "--run-cxx-freeres=yes|no" "have libstdc++ free its own blocks at exit [yes]" => o.run_cxx_freeres = boolean(value)?;
    "--trace-children=yes|no" "go on profiling after exec [only in the first process]" => o.trace_children = Some(boolean(value)?);
    "--trace-children-skip=GLOB,..." "do not profile programs whose path matches" => o.skipped_children = list(value);
    "--trace-children-skip-by-arg=GLOB,..." "do not profile programs with an argument that matches" =>
        o.skipped_children_by_argument = list(value);
    "--child-silent-after-fork=yes|no" "print no summary for a forked child [no]" => o.child_silent_after_fork = boolean(value)?;
    "--vgdb=yes|no|full" "answer `emumassif-report snapshot`, vgdb and gdb [yes]" =>
        o.live.is_refused = choice(value, &[("yes", false), ("no", true), ("full", false)])?;
    "--vgdb-prefix=PREFIX" "the start of the paths of the pipes that they use [$TMPDIR/vgdb-pipe]" => o.live.prefix = Some(value.into());
    "--vgdb-error=N" "with 0, wait for gdb at the start" => o.live.waits_at_start = integer(value, 0..=u64::MAX)? == 0;
    "--stop-after=INSTRUCTIONS" "wait for gdb at this count, such as the peak's" =>
        o.live.stop_after = Some(integer(&value.replace(',', ""), 0..=u64::MAX)?);
    "--stop-in=N" "count those in the process PID-N, not in the first" => o.live.stop_in = integer(value, 0..=u32::MAX)?;
    "--strace" "print each syscall" => o.strace = true;
    "--time-slice=N" "instructions that a thread runs before the next one's turn [100000]" =>
        o.time_slice = Some(integer(value, 1..=1_000_000_000)?);
    "--seeds=FIRST-LAST" "run once for each seed, and keep the profile with the greatest peak" =>
        o.sweep.seeds = Some(super::seeds::range(value)?);
    "--fail-allocations=no|each|N" "fail an allocation of each call stack in turn, and report leaks, crashes and hangs; or fail the Nth [no]" => {
        o.failures = super::seeds::failure_choice(value)?;
        o.sweep.judges_failures |= o.failures == Some(FailureChoice::Each);
    };
    "--jobs=N" "make so many runs of --seeds or --fail-allocations=each at once [1]" => o.sweep.jobs = integer(value, 1..=256)?;
    "--streams=real|pipes" "show the program its standard streams as pipes, as --hermetic does [real]" =>
        o.streams_are_pipes = choice(value, &[("real", false), ("pipes", true)])?;
};

pub(super) fn all_specs() -> impl Iterator<Item = &'static Spec> {
    MASSIF.iter().chain(BEYOND_MASSIF).chain(GENERAL)
}

/// The error for an option that we do not have, with the nearest that we do if it may be a typing slip.
fn unknown_option(argument: &str, name: &str) -> String {
    const LETTERS_PER_SLIP: usize = 4;
    let distance = |known: &str| strsim::damerau_levenshtein(known, name);
    let known_names = all_specs().map(Spec::name).chain(unheeded::names());
    match known_names.min_by_key(|known| distance(known)) {
        Some(nearest) if distance(nearest) <= name.len() / LETTERS_PER_SLIP => {
            format!("unknown option {argument}; did you mean {nearest}?")
        }
        _ => format!("unknown option {argument}; --help-all lists the options"),
    }
}

pub(super) fn apply(options: &mut Options, argument: &str) -> Result<(), String> {
    let unprefixed = match argument.strip_prefix("--massif:") {
        Some(rest) => format!("--{rest}"),
        None => argument.to_owned(),
    };
    let (name, value) = match unprefixed.split_once('=') {
        Some((name, value)) => (name, Some(value)),
        None => (unprefixed.as_str(), None),
    };
    if unheeded::accept(options, argument, name, value) {
        return Ok(());
    }
    let Some(spec) = all_specs().find(|spec| spec.name() == name) else {
        return Err(unknown_option(argument, name));
    };
    if (name, value) == ("--xtree-memory", Some("yes")) {
        return Err(format!(
            "bad option {argument}; did you mean --xtree-memory=full, or =allocs for live blocks only?"
        ));
    }
    let applied = match (value, spec.usage.contains('=')) {
        (Some(value), true) => (spec.apply)(options, value),
        (None, false) => (spec.apply)(options, ""),
        _ => Err(format!("write it as {}", spec.usage)),
    };
    if MASSIF.iter().chain(BEYOND_MASSIF).any(|spec| spec.name() == name) {
        options.described.push(unprefixed.clone());
    }
    options.given.push(unprefixed);
    applied.map_err(|reason| format!("bad option {argument}: {reason}"))
}
