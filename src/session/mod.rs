//! One run. The session asks the kernel for turns, runs them on the CPU, passes what both report to each
//! process's profiler, and writes the files. The `emumassif` command calls [`run`].

mod clients;
mod endings;
mod events;
mod guest;
mod json;
mod last_resort;
mod leak_summary;
mod leftovers;
mod log;
mod namesakes;
mod output;
mod profile_files;
mod progress;
mod records;
mod resident;
mod running;
mod runtime_requests;
mod saves;
mod space;
mod sweep;
mod whole_tree;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Instant;

use emumassif_syscalls::{ExitStatus, Kernel, Pid, SpaceId, StartError, Sysroot, Turn};

use crate::cpu::Cpu;
use crate::heap::{Profiler, ProfilerSettings, ScopeGlobs};
use crate::options::Options;
use crate::stacks::Trimming;
use crate::symbols::{DebugPlaces, Objects};
use clients::Clients;
pub use last_resort::Allocator;
use log::Log;
pub use output::write_file;
use progress::ProgressLine;
use records::Records;
use sweep::staging::{self, RunReport};

/// The status for [`RunOutcome::Failed`], as in `env` and `timeout`.
pub const FAILURE_STATUS: u8 = 125;

/// Why the program was never started.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Program(#[from] StartError),
    #[error("{0}")]
    Other(String),
}

pub enum RunOutcome {
    /// The first process ended with this status.
    Ended(ExitStatus),
    /// A sweep over seeds has ended, and this is the status for the command.
    Swept(u8),
    /// The profiler ended the run or lost a profile, and has said why.
    Failed,
}

struct Session {
    kernel: Kernel,
    cpu: Cpu,
    records: &'static Records,
    objects: Objects,
    profiler_settings: Rc<ProfilerSettings>,
    /// A program that only runs has none.
    profilers: BTreeMap<SpaceId, Box<Profiler>>,
    progress: Option<ProgressLine>,
    clients: Clients,
    /// What `%p` is for each process.
    labels: BTreeMap<Pid, String>,
    /// How many processes there have been beside the first.
    later_processes: u32,
    profiled_instructions: u64,
    unprofiled_instructions: u64,
    first_exec_was_untraced: bool,
    programs_seen: BTreeSet<Vec<u8>>,
    report: RunReport,
    /// A test of the last resort has us panic after this many instructions.
    panics_after: u64,
}

pub fn run(options: Options) -> Result<RunOutcome, SetupError> {
    if let Some(seeds) = options.sweep.seeds.clone() {
        return sweep::run(&options, seeds);
    }
    let host_pid = options.run_label();
    if let Some(directory) = &options.sweep.run_directory {
        staging::begin(directory);
    }
    // This comes before we open anything, so that `--log-fd` can only name a descriptor that we were given.
    let inherited_log = options.log_fd.map(|_| Log::open(&options, &host_pid));
    // A sweep has checked for all its runs, and those side by side would fail each other's checks.
    if !staging::is_active() {
        output::prepare(&options, &host_pid).map_err(SetupError::Other)?;
    }
    let sysroot = guest::sysroot(&options)?;
    // The directory is removed when the run ends.
    let (kernel, _temporary_directory) = guest::start(&options, sysroot.clone())?;
    let log = inherited_log.unwrap_or_else(|| Log::open(&options, &host_pid)).map_err(SetupError::Other)?;
    if let (Some(sysroot), Ok(here)) = (&sysroot, std::env::current_dir())
        && sysroot.owns(&here)
    {
        log.warn(
            "the working directory is one of the system's, so the program sees the sysroot's files there",
        );
    }
    namesakes::warn_of_namesake(&options, &log);
    // They last as long as the process, because the last resort may need them at any time.
    let records = Box::leak(Box::new(Records::new(options, log)));
    let mut session = Session::new(kernel, records, sysroot)?;
    let _guard = last_resort::Guard::new(session.records, session.kernel.memory());
    Ok(session.run())
}

fn profiler_settings(options: &Options) -> ProfilerSettings {
    let trimming = Trimming {
        depth: options.depth.unwrap_or(options.runtimes.default_depth()),
        allocation_functions: options.allocation_functions.clone(),
        ignored_functions: options.ignored_functions.clone(),
        keeps_all: false,
    };
    ProfilerSettings {
        profile: options.profile.clone(),
        trimming: Rc::new(trimming),
        xtree: options.xtree,
        allocators: options.allocators.clone(),
        runtimes: options.runtimes,
        scopes: (!options.scopes.is_empty()).then(|| Rc::new(ScopeGlobs::new(&options.scopes))),
        alignment: options.alignment,
        zero_size_realloc_frees: options.zero_size_realloc_frees,
        run_libc_freeres: options.run_libc_freeres,
        run_cxx_freeres: options.run_cxx_freeres,
        leak_suppressions: options.leak_suppressions.clone(),
        finds_retainers: options.finds_retainers,
    }
}

impl Session {
    fn new(
        mut kernel: Kernel,
        records: &'static Records,
        sysroot: Option<Sysroot>,
    ) -> Result<Self, SetupError> {
        let options = &records.options;
        let cpu = Cpu::new(kernel.memory(), options.profile.stacks, options.seed())
            .map_err(|error| SetupError::Other(format!("cannot start the CPU: {error}")))?;
        let mut objects =
            Objects::new(DebugPlaces { sysroot, directories: options.debug_directories.clone() });
        if options.asks_debuginfod && !options.is_hermetic {
            objects.ask_debuginfod();
        }
        let (_, first_process) = kernel.current_ids();
        let panics_after = std::env::var("EMUMASSIF_PANIC_AFTER").ok().and_then(|count| count.parse().ok());
        Ok(Self {
            kernel,
            cpu,
            records,
            objects,
            profiler_settings: Rc::new(profiler_settings(options)),
            profilers: BTreeMap::new(),
            progress: ProgressLine::new(options),
            clients: Clients::new(records).map_err(SetupError::Other)?,
            labels: BTreeMap::from([(first_process, options.run_label())]),
            later_processes: 0,
            profiled_instructions: 0,
            unprofiled_instructions: 0,
            first_exec_was_untraced: false,
            programs_seen: BTreeSet::new(),
            report: RunReport::default(),
            panics_after: panics_after.unwrap_or(u64::MAX),
        })
    }

    fn run(&mut self) -> RunOutcome {
        loop {
            self.handle_events();
            let now = Instant::now();
            self.save_if_due(now);
            self.answer_clients(now);
            let next_save = self.records.saves.borrow().due;
            let turn = self.kernel.next_turn(Some(next_save));
            self.handle_events();
            self.show_to_debugger(&turn);
            match turn {
                Turn::Run { budget } => self.run_thread(budget),
                Turn::Pause => {}
                Turn::Ending(status) => self.on_ending(status),
                Turn::Deadlock { has_handlers } => self.on_deadlock(has_handlers),
                Turn::Finished(status) => return self.on_finished(status),
            }
        }
    }
}
