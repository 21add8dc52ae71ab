//! One run: turns of the CPU, the kernel's events, and each profile's end.

mod endings;
mod guest;
mod json;
mod last_resort;
mod log;
mod output;
mod progress;
mod running;
mod saves;
mod space;

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{
    Addr, Event, ExitStatus, Fault, Kernel, MappedFile, Pid, Program, SpaceId, StartError, Stop, Turn,
};

use crate::cpu::{self, Cpu};
use crate::glob::glob_matches;
use crate::options::Options;
use crate::profile::Measure;
use crate::stacks::{Cursor, Frames, Trimming};
use crate::symbols::{DebugPlaces, Objects};
pub use last_resort::Allocator;
use log::Log;
use progress::Progress;
use running::Running;
use saves::Saves;
use space::{Origin, Space};

/// For [`RunOutcome::Failed`], as in `env` and `timeout`.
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
    /// The first process's status.
    Ended(ExitStatus),
    /// The profiler ended the run or lost a profile, and has said why.
    Failed,
}

struct Session {
    options: Options,
    kernel: Kernel,
    cpu: Cpu,
    log: Log,
    progress: Option<Progress>,
    saves: Saves,
    objects: Objects,
    frames: Frames,
    trimming: Rc<Trimming>,
    spaces: BTreeMap<SpaceId, Space>,
    /// What `%p` is for each process.
    labels: BTreeMap<Pid, String>,
    processes_seen: u32,
    /// Instructions in programs that are profiled, and in those that are not.
    profiled_instructions: u64,
    unprofiled_instructions: u64,
    first_exec_was_untraced: bool,
    has_failed: bool,
    /// For testing the last resort.
    panics_after: u64,
}

pub fn run(options: Options) -> Result<RunOutcome, SetupError> {
    let host_pid = std::process::id().to_string();
    // Before we open anything, so that `--log-fd` can only name a descriptor that we were given.
    let log = options.log_fd.map(|_| Log::open(&options, &host_pid));
    let mut names_counted = 0;
    let patterns = options.log_file.iter().chain(options.outputs());
    let outputs: Vec<_> = patterns.map(|pattern| pattern.expand(&host_pid, &mut names_counted)).collect();
    output::hold_streams(outputs.iter().cloned());
    output::check_writable(&outputs).map_err(SetupError::Other)?;
    let sysroot = guest::sysroot(&options)?;
    let is_working_directory_hidden =
        sysroot.as_ref().zip(std::env::current_dir().ok()).is_some_and(|(sysroot, here)| sysroot.owns(&here));
    let debug_places =
        DebugPlaces { sysroot: sysroot.clone(), directories: options.debug_directories.clone() };
    // The directory is removed when the run ends.
    let (mut kernel, _temporary_directory) = guest::start(&options, sysroot)?;
    let mut session = Session {
        log: log.unwrap_or_else(|| Log::open(&options, &host_pid)).map_err(SetupError::Other)?,
        cpu: Cpu::new(kernel.memory(), options.profile.stacks, options.seed)
            .map_err(|error| SetupError::Other(format!("cannot start the CPU: {error}")))?,
        progress: Progress::new(&options),
        saves: Saves::new(),
        objects: Objects::new(debug_places),
        frames: Frames::new(options.naming.clone()),
        trimming: Rc::new(Trimming {
            depth: options.depth,
            allocation_functions: options.allocation_functions.clone(),
            ignored_functions: options.ignored_functions.clone(),
            keeps_all: false,
        }),
        spaces: BTreeMap::new(),
        labels: BTreeMap::from([(kernel.current_ids().1, host_pid)]),
        processes_seen: 1,
        profiled_instructions: 0,
        unprofiled_instructions: 0,
        first_exec_was_untraced: false,
        has_failed: false,
        panics_after: std::env::var("EMUMASSIF_PANIC_AFTER")
            .ok()
            .and_then(|count| count.parse().ok())
            .unwrap_or(u64::MAX),
        kernel,
        options,
    };
    if is_working_directory_hidden {
        session.log.warn_once(
            "the working directory is one of the system's, so the program sees the sysroot's files there"
                .to_owned(),
        );
    }
    Ok(last_resort::guard(&mut session, Session::run))
}

/// The current thread's stack, if it is that thread's syscall which has just changed `space`.
fn origin<'a>(kernel: &'a mut Kernel, id: SpaceId, space: &Space) -> Origin<'a> {
    (kernel.has_current_thread() && kernel.current_space() == id && space.instructions > 0).then(|| {
        let (context, memory) = kernel.running();
        (Cursor::new(&context.regs), &*memory)
    })
}

impl Session {
    fn run(&mut self) -> RunOutcome {
        loop {
            self.handle_events();
            self.save_if_due();
            let turn = self.kernel.next_turn(Some(self.saves.due));
            self.handle_events();
            match turn {
                Turn::Run { budget } => self.run_thread(budget),
                Turn::Pause => {}
                Turn::Ending(status) => self.on_ending(status),
                Turn::Deadlock { has_handlers } => self.on_deadlock(has_handlers),
                Turn::Finished(status) => return self.on_finished(status),
            }
        }
    }

    fn run_thread(&mut self, budget: u64) {
        let now = self.kernel.now();
        let space = self.spaces.get_mut(&self.kernel.current_space()).expect("every space is announced");
        let (start, thread) = (space.time_at(now), self.kernel.current_ids().0);
        // Stacks move all the time, and are looked at when a turn ends: so it ends when a snapshot is due.
        let watched = space.profiler.as_ref().filter(|_| self.options.profile.stacks);
        let budget = watched
            .map_or(budget, |profiler| profiler.books.profile.instructions_until_due(start).clamp(1, budget));
        let mut running = Running {
            space,
            thread,
            start,
            frames: &mut self.frames,
            log: &mut self.log,
            options: &self.options,
        };
        let turn = cpu::TurnLimits { budget, now, level: self.kernel.cpu_level() };
        let (executed, stop) = self.cpu.run(self.kernel.running(), turn, &mut running);
        space.instructions += executed;
        *if space.profiler.is_some() {
            &mut self.profiled_instructions
        } else {
            &mut self.unprofiled_instructions
        } += executed;
        if let Some(progress) = &mut self.progress {
            progress.update(
                self.profiled_instructions + self.unprofiled_instructions,
                space.profiler.as_ref().map(|profiler| &profiler.books.profile),
            );
        }
        assert!(self.profiled_instructions < self.panics_after, "EMUMASSIF_PANIC_AFTER asked for this");
        if let Some(warning) = self.cpu.take_warning() {
            self.log.warn_once(warning.to_owned());
        }
        if let Stop::Fault(fault) = stop {
            self.explain_fault(fault);
        }
        self.kernel.stopped(executed, stop);
    }

    /// Warns of a fault that is due to our CPU rather than to the program.
    fn explain_fault(&mut self, fault: Fault) {
        const OLD_SYSCALL: Fault = Fault::Exception(0x80);
        let (context, memory) = self.kernel.running();
        let at = Addr(context.regs.rip);
        let what = match fault {
            Fault::INVALID_OPCODE => match cpu::unsupported_instruction(memory, at) {
                Some((instruction, extension)) => format!("the {extension} instruction `{instruction}`"),
                None => return,
            },
            OLD_SYSCALL => "the 32-bit syscall instruction `int 0x80`".to_owned(),
            _ => return,
        };
        let space = &self.spaces[&self.kernel.current_space()];
        let frame = self.frames.intern(&space.modules, at);
        let function = self.frames.function(frame).unwrap_or("an unnamed function");
        let signal = if fault == OLD_SYSCALL { "SIGSEGV" } else { "SIGILL" };
        self.log.warn_once(format!(
            "{what} at {at} in {function} is not supported, so the program gets {signal}; \
             build it for x86-64-v3 or lower, as with -march=x86-64-v3"
        ));
    }

    fn handle_events(&mut self) {
        for event in self.kernel.take_events() {
            match event {
                Event::Started { space, pid, program, previous } => {
                    self.on_started(space, pid, program, previous)
                }
                Event::Forked { parent, space, pid } => {
                    let label = self.label(pid);
                    let child = self.spaces[&parent].fork(self.kernel.current_ids().0, pid, label);
                    self.spaces.insert(space, child);
                }
                Event::Dropped { space } => {
                    self.saves.withdraw(space, &[]);
                    self.spaces.remove(&space);
                }
                Event::Mapped { space, range, code } => self.on_mapped(space, range, code),
                Event::Unmapped { space, range } => {
                    self.spaces
                        .get_mut(&space)
                        .into_iter()
                        .for_each(|space| space.unmap(&range, space.time_at(self.kernel.now())));
                }
                Event::Warning(text) => self.log.warn_once(text),
                Event::Note(text) => self.log.detail(&text),
                Event::Trace(text) => self.log.always(&text),
            }
        }
        for (id, change) in self.kernel.memory().take_page_changes() {
            let time = self.kernel.now();
            if let Some(space) = self.spaces.get_mut(&id) {
                let origin = origin(&mut self.kernel, id, space);
                space.count_page_change(change, origin, space.time_at(time), &mut self.frames);
            }
        }
    }

    fn on_mapped(&mut self, id: SpaceId, range: Range<Addr>, code: Option<(Rc<MappedFile>, u64)>) {
        let Some(space) = self.spaces.get_mut(&id) else { return };
        if let Some(module) = code.and_then(|(file, offset)| self.objects.module(file, offset, range.start)) {
            for entry_point in space.add_code(range.clone(), module, &self.options) {
                self.cpu.watch(self.kernel.memory(), entry_point);
            }
        }
        if self.options.profile.measure == Measure::MappedPages {
            let now = space.time_at(self.kernel.now());
            space.count_mapping(range, origin(&mut self.kernel, id, space), now, &mut self.frames);
        }
    }

    /// The host's pid for the first process, and that with `-N` for the Nth after it.
    fn label(&mut self, pid: Pid) -> String {
        let next = || {
            self.processes_seen += 1;
            format!("{}-{}", std::process::id(), self.processes_seen - 1)
        };
        self.labels.entry(pid).or_insert_with(next).clone()
    }

    fn on_started(&mut self, id: SpaceId, pid: Pid, program: Program, previous: Option<SpaceId>) {
        let previous = previous.and_then(|previous| self.spaces.get(&previous));
        let is_profiled =
            previous.is_none_or(|previous| previous.profiler.is_some() && self.follows(&program));
        if previous.is_some_and(|previous| {
            previous.profiler.is_some() && previous.owner == pid && !previous.is_forked
        }) && !self.options.trace_children
        {
            self.first_exec_was_untraced = true;
            self.log.warn_once(format!(
                "the program replaced itself with {}, so there is no profile; use --trace-children=yes to profile that",
                String::from_utf8_lossy(&program.path)
            ));
        }
        let mut space = Space::new(pid, self.label(pid), program, self.kernel.now());
        space.names_counted = self.log.names_counted();
        if is_profiled {
            self.log.detail(&format!("Profiling process {}: {}", space.label, space.command()));
            space.start_profiling(&self.options, self.trimming.clone());
        }
        self.spaces.insert(id, space);
    }

    /// Whether profiling goes on into a program that a profiled one execs.
    fn follows(&self, program: &Program) -> bool {
        let any_match =
            |globs: &[String], text: &[u8]| globs.iter().any(|glob| glob_matches(glob.as_bytes(), text));
        self.options.trace_children
            && !any_match(&self.options.skipped_children, &program.path)
            && !program
                .arguments
                .iter()
                .skip(1)
                .any(|argument| any_match(&self.options.skipped_children_by_argument, argument))
    }
}
