//! The command line, which is Valgrind's: options first, then the program and its arguments.
//!
//! `emumassif` calls `parse` once, and the session reads the `Options` that come back.

mod conflicts;
mod help;
mod pattern;
mod seeds;
mod sources;
mod table;
mod tape;
mod unheeded;
mod values;

use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;

use emumassif_syscalls::container::Volume;
use emumassif_syscalls::{ClockChoice, CpuLevel, HugePages};
pub use help::{as_command, help, help_all};
pub use pattern::{Pattern, program_name};
pub use seeds::RUN_VARIABLE;
use seeds::SweepOptions;
pub use tape::PLAN_VARIABLE;
use tape::TapeOptions;
pub use values::size;

use crate::analyses::leaks::{LeakLevel, Suppressions};
use crate::analyses::tests::Suite;
use crate::analyses::{AnalysisOptions, ScopeGlobs};
use crate::heap::{AllocatorChoice, FailureChoice, Policy};
use crate::live::LiveOptions;
use crate::profile::{Measure, Settings};
use crate::runtimes::RuntimeChoice;
use crate::stacks::Naming;

/// `--tests` describes the suite to each of its runs in this variable, which the guest does not get.
pub const SUITE_VARIABLE: &str = "EMUMASSIF_SUITE";

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Verbosity {
    Quiet,
    Normal,
    Verbose,
}

pub struct Options {
    /// Under `--image` and `--replay` it may be empty, until the session has read theirs.
    pub command: Vec<OsString>,
    /// The words of the command line that come before the program.
    pub words: Vec<OsString>,
    /// Every option that has been applied, from whichever source.
    given: Vec<String>,
    /// Massif's own options as they were given, for the profile's `desc:` line.
    pub described: Vec<String>,
    /// These are said as soon as there is a log.
    pub warnings: Vec<String>,
    /// These are said too, but only under `-v`.
    pub notes: Vec<String>,
    pub profile: Settings,
    /// This is false for `--heap=no`, which also cancels `--pages-as-heap`.
    profiles_heap: bool,
    pub allocators: AllocatorChoice,
    pub runtimes: RuntimeChoice,
    pub zero_size_realloc_frees: bool,
    pub xtree_file: Pattern,
    pub xtree_compresses: bool,
    pub log_fd: Option<u16>,
    pub stack_size: Option<u64>,
    pub memory_limit: Option<u64>,
    pub huge_pages: HugePages,
    pub json_file: Option<Pattern>,
    pub html_file: Option<Pattern>,
    pub is_hermetic: bool,
    pub sysroot: Option<PathBuf>,
    /// A path, perhaps with a tag.
    pub image: Option<String>,
    pub volumes: Vec<Volume>,
    pub debug_directories: Vec<PathBuf>,
    pub asks_debuginfod: bool,
    pub analyses: AnalysisOptions,
    /// They are only read for a leak check.
    suppression_files: Vec<PathBuf>,
    /// Each `--env` has a name and a value, or a glob for names in our own environment.
    pub variables: Vec<(String, Option<String>)>,
    seed: Option<u64>,
    pub sweep: SweepOptions,
    pub failures: Option<FailureChoice>,
    pub tape: TapeOptions,
    pub streams_are_pipes: bool,
    pub cpus: u32,
    pub cpu_level: Option<CpuLevel>,
    /// `None` leaves the choice to `--hermetic`.
    clock: Option<ClockChoice>,
    pub naming: Naming,
    /// `None` leaves the choice to the runtimes.
    pub depth: Option<usize>,
    pub allocation_functions: Vec<String>,
    pub ignored_functions: Vec<String>,
    /// The globs of `--scope`.
    scopes: Vec<String>,
    /// The directory of `--tests`.
    pub tests: Option<PathBuf>,
    pub alignment: u64,
    pub out_file: Pattern,
    pub log_file: Option<Pattern>,
    pub verbosity: Verbosity,
    pub run_libc_freeres: bool,
    pub run_cxx_freeres: bool,
    /// With `None`, only the first process is followed into the programs that it becomes.
    pub trace_children: Option<bool>,
    pub profiles_whole_tree: bool,
    pub separates_threads: bool,
    pub skipped_children: Vec<String>,
    pub skipped_children_by_argument: Vec<String>,
    pub child_silent_after_fork: bool,
    pub strace: bool,
    pub live: LiveOptions,
    pub time_slice: Option<u64>,
}

/// What the command line asks for.
pub enum Request {
    Profile(Box<Options>),
    Help,
    HelpAll,
    Version,
}

impl Options {
    fn new() -> Result<Self, String> {
        let guest = emumassif_syscalls::Config::default();
        Ok(Self {
            command: Vec::new(),
            words: Vec::new(),
            given: Vec::new(),
            described: Vec::new(),
            warnings: Vec::new(),
            notes: Vec::new(),
            profile: Settings::default(),
            profiles_heap: true,
            allocators: AllocatorChoice { policy: Policy::Auto, sonames: None, custom: Vec::new() },
            runtimes: RuntimeChoice::default(),
            zero_size_realloc_frees: true,
            xtree_file: Pattern::new("xtmemory.kcg.%p")?,
            xtree_compresses: true,
            log_fd: None,
            stack_size: None,
            memory_limit: None,
            huge_pages: guest.huge_pages,
            json_file: None,
            html_file: None,
            is_hermetic: false,
            sysroot: None,
            image: None,
            volumes: Vec::new(),
            debug_directories: Vec::new(),
            asks_debuginfod: true,
            analyses: AnalysisOptions::default(),
            suppression_files: Vec::new(),
            variables: Vec::new(),
            seed: None,
            sweep: SweepOptions::new(),
            failures: None,
            tape: TapeOptions::default(),
            streams_are_pipes: false,
            cpus: guest.cpus,
            cpu_level: None,
            clock: None,
            naming: Naming::default(),
            depth: None,
            allocation_functions: Vec::new(),
            ignored_functions: Vec::new(),
            scopes: Vec::new(),
            tests: None,
            alignment: 16,
            out_file: Pattern::new("massif.out.%p")?,
            log_file: None,
            verbosity: Verbosity::Normal,
            run_libc_freeres: true,
            run_cxx_freeres: true,
            trace_children: None,
            profiles_whole_tree: false,
            separates_threads: false,
            skipped_children: Vec::new(),
            skipped_children_by_argument: Vec::new(),
            child_silent_after_fork: false,
            strace: false,
            live: LiveOptions::default(),
            time_slice: None,
        })
    }

    /// The first program, as the user named it.
    pub fn program(&self) -> &[u8] {
        self.command[0].as_encoded_bytes()
    }

    pub fn clock(&self) -> ClockChoice {
        self.clock.unwrap_or(if self.is_hermetic { ClockChoice::Virtual } else { ClockChoice::Real })
    }

    /// Without one, secure random bytes are real.
    pub fn seed(&self) -> Option<u64> {
        self.seed.or(self.is_hermetic.then_some(0))
    }

    /// Whether an option, as it was given, only says where output goes.
    pub fn names_a_file(option: &str) -> bool {
        option.split('=').next().is_some_and(|name| name.ends_with("-file"))
    }

    fn prepare_leak_check(&mut self) -> Result<(), String> {
        // A job that was Memcheck's must not seem to pass its checks.
        if self.analyses.leaks.exit_code != 0 {
            let leaks = if self.analyses.leaks.level == LeakLevel::Full {
                "leaks"
            } else {
                "leaks only with --leak-check=full"
            };
            self.warnings.push(format!(
                "--error-exitcode counts {leaks}, and emumassif looks for no bad reads or writes"
            ));
        }
        if !self.analyses.leaks.is_on() {
            for path in &self.suppression_files {
                self.notes
                    .push(format!("--suppressions={} has no effect without --leak-check", path.display()));
            }
            return Ok(());
        }
        let mut suppressions = Suppressions::default();
        for path in &self.suppression_files {
            suppressions.read(path)?;
        }
        self.analyses.leaks.suppressions = Rc::new(suppressions);
        Ok(())
    }

    /// Whether the profiler must hear of each page that becomes resident, and of each that goes.
    pub fn follows_pages(&self) -> bool {
        match self.profile.measure {
            Measure::ResidentPages => true,
            // A page that several processes map counts again once one of them has written to it.
            Measure::MappedPages => self.profiles_whole_tree,
            Measure::Blocks | Measure::Nothing => self.analyses.explains_resident,
        }
    }

    /// Whether an output is made from the JSON profile.
    pub fn needs_json(&self) -> bool {
        self.json_file.is_some() || self.html_file.is_some()
    }

    /// The files that each profiled process writes.
    pub fn outputs(&self) -> impl Iterator<Item = &Pattern> {
        let mut outputs = vec![&self.out_file];
        outputs.extend(&self.json_file);
        outputs.extend(&self.html_file);
        if self.analyses.xtree.is_some() {
            outputs.push(&self.xtree_file);
        }
        outputs.into_iter()
    }

    /// The log and the first process's files, in a run with this label.
    pub fn first_files(&self, label: &str) -> Vec<PathBuf> {
        let mut names_counted = 0;
        let patterns = self.log_file.iter().chain(self.outputs()).chain(&self.tape.record);
        patterns.map(|pattern| pattern.expand(label, self.program(), &mut names_counted)).collect()
    }

    /// Call this once all have been given.
    fn complete(&mut self) -> Result<(), String> {
        self.reconcile();
        self.refuse_conflicts()?;
        self.prepare_leak_check()
    }

    /// Resident memory is the program's own only if its own allocator runs.
    fn settle_policy(&mut self) {
        let needs_real_allocator = self.analyses.explains_resident || self.memory_limit.is_some();
        if needs_real_allocator && self.allocators.policy == Policy::Auto {
            self.allocators.policy = Policy::Observe;
        }
    }

    /// Settles the options that depend on each other.
    fn reconcile(&mut self) {
        self.tape.is_needed = self.analyses.tracks_pointers;
        self.analyses.finds_retainers |= self.analyses.tracks_pointers;
        self.tape.serves_children = self.tape.is_on() && self.may_follow_children();
        if self.is_hermetic || self.tape.is_on() {
            self.described.retain(|option| !Self::names_a_file(option));
        }
        let settings = &mut self.profile;
        if !self.profiles_heap {
            settings.measure = Measure::Nothing;
        }
        if matches!(settings.measure, Measure::MappedPages | Measure::ResidentPages) {
            settings.admin_bytes = 0;
        }
        self.settle_policy();
        if self.image.is_none() && self.sysroot.is_none() {
            self.sysroot = std::env::var_os("EMUMASSIF_SYSROOT").map(PathBuf::from);
        }
        // An empty one turns the variable's off.
        self.sysroot.take_if(|path| path.as_os_str().is_empty());
        self.reconcile_sweep();
        if let Some(plan) =
            std::env::var(SUITE_VARIABLE).ok().and_then(|text| serde_json::from_str(&text).ok())
        {
            // It reads the same files of options as the command that started it.
            self.tests = None;
            self.analyses.suite = Some(Rc::new(Suite::new(plan)));
        }
        if self.profiles_whole_tree {
            self.trace_children = Some(true);
        }
        if (self.analyses.finds_retainers || self.is_judged_run()) && !self.analyses.leaks.is_on() {
            self.analyses.leaks.level = LeakLevel::Summary;
        }
        self.analyses.scopes = (!self.scopes.is_empty()).then(|| Rc::new(ScopeGlobs::new(&self.scopes)));
    }
}

/// Applies the options in a file's or a variable's text.
pub fn parse_words(options: &mut Options, source: &str, text: &str) -> Result<(), String> {
    const BYTE_ORDER_MARK: char = '\u{feff}';
    let text = text.trim_start_matches(BYTE_ORDER_MARK).replace('\r', "\n");
    let Some(words) = shlex::split(&text) else {
        return Err(format!("{source} has a quote that is not closed"));
    };
    for word in &words {
        table::apply(options, word).map_err(|error| format!("{source}: {error}"))?;
    }
    Ok(())
}

/// Reads the options in Valgrind's files and variable, and then `arguments`. An error is one line for the user.
pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Request, String> {
    let mut options = Options::new()?;
    for source in sources::read(&mut options.warnings)? {
        parse_words(&mut options, &source.name, &source.text)?;
    }
    let mut arguments = arguments.into_iter().peekable();
    while let Some(argument) = arguments.next_if(|argument| argument.as_encoded_bytes().starts_with(b"-")) {
        options.words.push(argument.clone());
        let Some(argument) = argument.to_str() else {
            return Err(format!("bad option {}: it is not UTF-8", argument.display()));
        };
        match argument {
            "--" => break,
            "-h" | "--help" => return Ok(Request::Help),
            "--help-all" => return Ok(Request::HelpAll),
            "--version" => return Ok(Request::Version),
            option => table::apply(&mut options, option)?,
        }
    }
    options.command = arguments.collect();
    if options.tape.replay.is_some() {
        // The session completes them with the recording's.
        return match options.command.first() {
            None => Ok(Request::Profile(Box::new(options))),
            Some(program) => {
                Err(format!("--replay runs the program that was recorded; drop {}", program.display()))
            }
        };
    }
    if options.image.is_none() && !options.volumes.is_empty() {
        return Err("--volume needs --image; without one, the program sees all your files".to_owned());
    }
    if options.command.is_empty() && options.image.is_none() {
        return Err("no program given; usage: emumassif [OPTIONS] PROGRAM [ARGUMENTS]".to_owned());
    }
    options.complete()?;
    Ok(Request::Profile(Box::new(options)))
}
