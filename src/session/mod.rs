//! One run. The session asks the kernel for turns, runs them on the CPU, passes what both report to each
//! process's profiler, and writes the files. The `emumassif` command calls [`run`].

mod clients;
mod endings;
mod events;
mod given_back;
mod guest;
mod json;
mod last_resort;
mod log;
mod namesakes;
mod processes;
mod profile_files;
mod progress;
mod records;
mod running;
mod runtime_requests;
mod saves;
mod space;
mod suites;
mod summary;
mod sweep;
mod taping;
mod test_marks;
mod tracking;
mod trials;
mod warnings;
mod witness;

use std::path::Path;
use std::time::Instant;

use emumassif_syscalls::{ExitStatus, Kernel, StartError, Turn};

use crate::cpu::Cpu;
use crate::files::leftovers::PrivateDirectory;
use crate::files::{output, staged};
use crate::options::Options;
use crate::symbols::Objects;
use clients::{Attendant, Clients};
use endings::Endings;
use events::Events;
use guest::{Guest, Launch};
pub use last_resort::Allocator;
use log::Log;
use processes::Processes;
use progress::ProgressLine;
use records::Records;
pub use suites::launch_if_asked;
use sweep::staging::RunReport;
use taping::{NewRecording, Tape};
use tracking::Tracking;
use witness::Witness;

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
    /// The runs of a sweep or of `--tests` have ended, and this is the status for the command.
    Delegated(u8),
    /// The profiler ended the run or lost a profile, and has said why.
    Failed,
}

struct Session {
    kernel: Kernel,
    cpu: Cpu,
    records: &'static Records,
    objects: Objects,
    processes: Processes,
    progress: Option<ProgressLine>,
    clients: Clients,
    report: RunReport,
    /// Only a run of `--fail-allocations=each` has one.
    witness: Option<Witness>,
    tape: Option<Tape>,
    /// A test of the last resort has us panic after this many instructions.
    panics_after: u64,
    /// A hermetic run and one in an image have one, which is removed when the run ends.
    temporary_directory: Option<PrivateDirectory>,
}

pub fn run(mut options: Options) -> Result<RunOutcome, SetupError> {
    let mut replay = None;
    if let Some(path) = options.tape.replay.clone() {
        let (whole_options, launch, tape) = taping::open_replay(&path, options).map_err(SetupError::Other)?;
        options = whole_options;
        replay = Some((launch, tape));
    }
    let second_run = tracking::Replay::of_this_process()?;
    if let Some(second_run) = &second_run {
        options.only_follow(second_run.following.clone());
    }
    let image = guest::open_image(&mut options)?;
    if let Some(option) = options.sweep_option() {
        return sweep::run(&options, option);
    }
    if let Some(directory) = &options.tests {
        return suites::run(&options, directory);
    }
    let host_pid = options.run_label();
    if let Some(directory) = &options.sweep.run_directory {
        staged::begin(directory);
    }
    // This comes before we open anything, so that `--log-fd` can only name a descriptor that we were given.
    let inherited_log = options.log_fd.map(|_| Log::open(&options, &host_pid));
    // A sweep has checked for all its runs, and those side by side would fail each other's checks.
    if !staged::is_active() {
        output::prepare(&options.first_files(&host_pid)).map_err(SetupError::Other)?;
    }
    let tracking = Tracking::new(&options)?;
    let start_real_run = |launch| start_real_run(launch, &options, tracking.as_ref());
    let (launch, replayed) = replay.unzip();
    let (guest, recording) = match (launch, image) {
        (Some(launch), _) => (launch.start(&options)?, None),
        (None, Some(image)) => start_real_run(guest::launch_in_image(&options, image)?)?,
        (None, None) => start_real_run(guest::launch_on_host(&options)?)?,
    };
    let log = inherited_log.unwrap_or_else(|| Log::open(&options, &host_pid)).map_err(SetupError::Other)?;
    if let (Some(sysroot), Ok(here)) = (&guest.debug_places.sysroot, std::env::current_dir())
        && sysroot.owns(&here)
        && options.tape.replay.is_none()
    {
        log.warn(
            "the working directory is one of the system's, so the program sees the sysroot's files there",
        );
    }
    namesakes::warn_of_namesake(&options, &log);
    // They last as long as the process, because the last resort may need them at any time.
    let records = Box::leak(Box::new(Records::new(options, log, tracking)));
    let start = || {
        let mut session = Session::new(guest, records)?;
        let recorded = recording.map(NewRecording::put_in_place).transpose().map_err(SetupError::Other)?;
        session.tape = replayed.or(recorded);
        Ok::<_, SetupError>(session)
    };
    let mut session = start().inspect_err(|_| records.tracking.iter().for_each(Tracking::remove_files))?;
    let guard = last_resort::Guard::new(session.records, session.kernel.memory());
    let outcome = session.run();
    let recording = session.tape.as_ref().and_then(Tape::whole_recording);
    if let Some(second_run) = second_run.filter(|_| recording.is_some()) {
        second_run.answer()?;
    }
    let recording = recording.map(Path::to_owned);
    // The replay needs the room that the guest has had, and nobody can reach the run any more.
    drop((guard, session));
    Ok(match &records.tracking {
        Some(tracking) => tracking.finish(records, recording.as_deref(), outcome),
        None => outcome,
    })
}

fn start_real_run(
    launch: Launch,
    options: &Options,
    tracking: Option<&Tracking>,
) -> Result<(Guest, Option<NewRecording>), SetupError> {
    let named = options
        .tape
        .record
        .as_ref()
        .map(|pattern| pattern.expand(&options.run_label(), options.program(), &mut 0));
    let Some(path) = named.or(tracking.map(Tracking::own_recording)) else {
        return Ok((launch.start(options)?, None));
    };
    let (recording, launch) = NewRecording::begin(path, options, launch).map_err(SetupError::Other)?;
    Ok((launch.start(options)?, Some(recording)))
}

impl Session {
    fn new(guest: Guest, records: &'static Records) -> Result<Self, SetupError> {
        let Guest { mut kernel, debug_places, temporary_directory } = guest;
        let options = &records.options;
        let mut cpu = Cpu::new(kernel.memory(), options.profile.stacks, options.seed())
            .map_err(|error| SetupError::Other(format!("cannot start the CPU: {error}")))?;
        if let Some(following) = &options.analyses.following {
            cpu.trace(following.filter.clone());
        }
        let mut objects = Objects::new(debug_places);
        if options.asks_debuginfod && !options.is_hermetic {
            objects.ask_debuginfod();
        }
        let (_, first_process) = kernel.current_ids();
        let panics_after = std::env::var("EMUMASSIF_PANIC_AFTER").ok().and_then(|count| count.parse().ok());
        let processes = Processes::new(records, first_process);
        let plan = processes.settings.failures.clone().filter(|_| options.is_judged_run());
        let witness = plan.map(|plan| Witness::new(plan, sweep::staging::read_bound(), kernel.now()));
        Ok(Self {
            kernel,
            cpu,
            records,
            objects,
            processes,
            witness,
            progress: ProgressLine::new(options),
            clients: Clients::new(records).map_err(SetupError::Other)?,
            report: RunReport::default(),
            tape: None,
            panics_after: panics_after.unwrap_or(u64::MAX),
            temporary_directory,
        })
    }

    fn events(&mut self) -> Events<'_> {
        let Self { kernel, cpu, processes, objects, records, .. } = self;
        Events { kernel, cpu, processes, objects, records }
    }

    fn attendant(&mut self) -> Attendant<'_> {
        let Self { clients, kernel, cpu, processes, records, .. } = self;
        Attendant { clients, kernel, cpu, processes, records }
    }

    fn endings(&mut self) -> Endings<'_> {
        let Self { kernel, cpu, processes, objects, report, witness, records, .. } = self;
        Endings { kernel, cpu, processes, objects, report, witness, records }
    }

    fn run(&mut self) -> RunOutcome {
        loop {
            self.events().handle();
            let now = Instant::now();
            self.records.save_if_due(&mut self.kernel, now);
            self.attendant().answer_clients(now);
            if let Some(tape) = &mut self.tape {
                tape.attend(&mut self.kernel, &self.records.log, self.clients.has_killed_replay);
            }
            self.endings().end_if_hung();
            let next_save = self.records.saves.borrow().due;
            let turn = self.kernel.next_turn(Some(next_save));
            self.events().handle();
            self.attendant().show_to_debugger(&turn);
            match turn {
                Turn::Run { budget } => self.run_thread(budget),
                Turn::Pause => {}
                Turn::Signal(signal) => self.attendant().show_signal(signal),
                Turn::Ending(status) => self.endings().on_ending(status),
                Turn::Deadlock { has_handlers } => self.endings().on_deadlock(has_handlers),
                Turn::Finished(status) => {
                    self.events().handle();
                    let outcome = self.endings().on_finished(status);
                    return match &mut self.tape {
                        Some(tape) => tape.finish(outcome, self.records),
                        None => outcome,
                    };
                }
                Turn::Departed => {
                    self.tape.iter().for_each(|tape| tape.explain_departure(&self.records.log));
                    self.endings().say_where();
                    return RunOutcome::Failed;
                }
            }
        }
    }
}
