//! The Linux that a guest sees: memory, files, tasks, signals and time, all inside one host process.
//!
//! There is no CPU here and no profiling. The caller asks [`Kernel::next_turn`] what to do, runs the
//! thread that it names, says why that stopped with [`Kernel::stopped`], and reads the [`Event`]s.
//! An internal crate of emumassif, with no stable API.

mod abi;
pub mod container;
mod cpu_model;
mod files;
pub mod hermetic;
mod host;
mod inputs;
mod ipc;
mod machine;
mod memory;
mod net;
mod procfs;
mod random;
mod range_map;
mod signals;
mod sysroot;
mod table;
mod tasks;
mod time;
mod trial;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

pub use abi::{
    Access, Addr, Context, Errno, FpuState, PAGE_SIZE, Pid, Prot, Ptr, RED_ZONE, Registers, SigInfo, Signal,
    XsaveArea,
};
pub use cpu_model::{CpuLevel, cpuid};
pub use files::OwnFiles;
pub use host::{
    FileBytes, FileVersion, Interruption, OutputStream, address_space_limit, borrow_inherited, catch_endings,
    die_by, end_with_parent, end_with_this_process, ending_signal, fifo, identity, interrupting_signal,
    is_asked_to_end, open_for_output, set_engine_rescue, signal_child, status_line, tape,
};
pub use inputs::InputRequest;
pub use memory::{
    Backing, FreezeCost, Grant, HugePages, MappedFile, MappingKind, Memory, NewMapping, PageChange,
    PageFault, PageFrame, SpaceId, Stale,
};
pub use random::{Random, RandomSource};
pub use range_map::RangeMap;
pub use signals::Fault;
pub use sysroot::Sysroot;
pub use table::support_page;
pub use tasks::{ExitStatus, Program, StartError, Stop, Turn};
pub use time::ClockChoice;
pub use trial::{Trial, TrialAnswer, TrialStart};

use tasks::{Process, Task, Wait};

/// How the guest's machine is set up. It does not change during a run.
pub struct Config {
    /// Instructions that a thread runs before the next one's turn.
    pub time_slice: u64,
    /// Whether to report each syscall as an [`Event::Trace`].
    pub trace: bool,
    pub own_files: Vec<OwnFiles>,
    /// The limit on the main stack, in place of the host's.
    pub stack_size: Option<u64>,
    /// The limit on the anonymous memory that all processes together have written.
    pub memory_limit: Option<u64>,
    /// Whether to collect the changes that [`Memory::take_page_changes`] returns.
    pub report_page_changes: bool,
    /// Pins the guest's secure random bytes and, unless it is 0, varies the time slices.
    pub seed: Option<u64>,
    /// How many CPUs the guest is told of, from 1 to 64.
    pub cpus: u32,
    /// What CPUID describes. With `None`, each program gets the level that it was built for.
    pub cpu_level: Option<CpuLevel>,
    pub huge_pages: HugePages,
    pub clock: ClockChoice,
    /// Whether the standard streams show as pipes, whatever they are, even in a run that is not hermetic.
    pub streams_are_pipes: bool,
    /// The writer of an inherited pipe is part of the run, so its pauses are no influence from the outside.
    pub waits_for_input: bool,
    pub hermetic: Option<hermetic::Hermetic>,
    pub sysroot: Option<Sysroot>,
    /// With one, the guest has no sysroot, and a hermetic run no aliases.
    pub container: Option<Rc<container::Container>>,
}

impl Config {
    /// Whether the guest gets the host's own inode numbers, device numbers and free space, which a pinned run makes up.
    fn shows_host_disks(&self) -> bool {
        self.clock != ClockChoice::Virtual && self.hermetic.is_none()
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            time_slice: 100_000,
            trace: false,
            own_files: Vec::new(),
            stack_size: None,
            memory_limit: None,
            report_page_changes: false,
            seed: None,
            cpus: 2,
            cpu_level: None,
            huge_pages: HugePages::default(),
            clock: ClockChoice::default(),
            streams_are_pipes: false,
            waits_for_input: false,
            hermetic: None,
            sysroot: None,
            container: None,
        }
    }
}

/// Something that the profiler or its user should know.
pub enum Event {
    /// A process called `execve`, or is the first. Its mappings follow.
    Started {
        space: SpaceId,
        pid: Pid,
        program: Program,
        previous: Option<SpaceId>,
    },
    /// A new process has a copy of `parent`'s memory.
    Forked {
        parent: SpaceId,
        space: SpaceId,
        pid: Pid,
    },
    /// The current thread has started another in its own memory: a thread, or the child of a `vfork`.
    ThreadStarted {
        thread: Pid,
        is_own_process: bool,
    },
    /// A thread's wait has ended. If a thread of its process signalled it, `waker` has that one and the futex.
    /// A thread that only gets a lock, or sees another exit, goes on with what it was doing, and has no such event.
    ThreadWoken {
        space: SpaceId,
        thread: Pid,
        waker: Option<(Pid, Addr)>,
    },
    /// The current thread has called `sched_yield`.
    ThreadYielded,
    /// A thread has exited, and its process goes on.
    ThreadEnded {
        space: SpaceId,
        thread: Pid,
    },
    /// No process uses this memory any more.
    Dropped {
        space: SpaceId,
    },
    /// `code` is the file and the offset in it, when the mapping is executable.
    Mapped {
        space: SpaceId,
        range: Range<Addr>,
        backing: Option<Backing>,
        code: Option<(Rc<MappedFile>, u64)>,
    },
    Unmapped {
        space: SpaceId,
        range: Range<Addr>,
    },
    /// The guest met a gap in our Linux. Each text is reported once.
    Warning(String),
    /// The same for an obstacle on this machine, which another run may not meet.
    HostWarning(String),
    /// A gap that programs probe for and do without.
    Note(String),
    Trace(String),
}

/// Why an attempt at a syscall has no result.
enum Halt {
    Failed(Errno),
    /// The call is tried again from its start when the wait ends.
    Wait(Wait),
}

/// What a syscall's handler returns.
type Sys<T> = Result<T, Halt>;

impl From<Errno> for Halt {
    fn from(errno: Errno) -> Self {
        Self::Failed(errno)
    }
}

impl From<Wait> for Halt {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait)
    }
}

/// All of the guest's Linux. Each area adds its own methods, in its own folder.
pub struct Kernel {
    config: Config,
    memory: Memory,
    tasks: BTreeMap<Pid, Box<Task>>,
    processes: BTreeMap<Pid, Process>,
    /// The thread whose turn it is, and whose memory is current.
    current: Pid,
    scheduler: tasks::Scheduler,
    signal_hold: signals::SignalHold,
    futexes: tasks::Futexes,
    clock: time::Clock,
    files: files::Files,
    network: net::Network,
    ipc: ipc::Ipc,
    segments: memory::segments::Segments,
    random: RandomSource,
    host_name: Vec<u8>,
    events: Vec<Event>,
    already_said: BTreeSet<String>,
    inputs: inputs::Inputs,
    /// The signals from outside that went to the first process, and not to the rest of its group.
    sent_to_first_alone: abi::SigSet,
}

impl Kernel {
    /// Loads the first program, looking `name` up as a shell would.
    ///
    /// The guest takes over this process's inherited descriptors and signals, so call it only once.
    pub fn start(
        config: Config,
        name: &[u8],
        arguments: Vec<Vec<u8>>,
        environment: Vec<Vec<u8>>,
    ) -> Result<Self, StartError> {
        let clock = time::Clock::new(config.clock);
        let host_name = match config.hermetic {
            _ if config.container.is_some() => container::HOST_NAME.into(),
            Some(_) => hermetic::HOST_NAME.into(),
            None => host::inherited_identity().host_name,
        };
        let mut kernel = Self {
            memory: Memory::new().map_err(StartError::NoMemory)?,
            tasks: BTreeMap::new(),
            processes: BTreeMap::new(),
            current: tasks::FIRST_PID,
            scheduler: tasks::Scheduler::default(),
            signal_hold: signals::SignalHold::default(),
            futexes: tasks::Futexes::default(),
            files: files::Files::new(&config, clock.start_date()),
            clock,
            network: net::Network::default(),
            ipc: ipc::Ipc::default(),
            segments: memory::segments::Segments::default(),
            random: RandomSource::new(config.seed),
            host_name,
            events: Vec::new(),
            already_said: BTreeSet::new(),
            inputs: inputs::Inputs::new(config.clock),
            sent_to_first_alone: abi::SigSet::EMPTY,
            config,
        };
        kernel.memory.configure(&kernel.config);
        kernel.create_first_process(&arguments);
        kernel.enter_container()?;
        kernel.execute_first(name, arguments, environment)?;
        Ok(kernel)
    }

    /// The current thread's registers and memory.
    pub fn running(&mut self) -> (&mut Context, &mut Memory) {
        self.memory.set_address_space_limit(self.limit(tasks::Resource::ADDRESS_SPACE));
        self.memory.set_huge_pages(self.huge_pages());
        let task = self.tasks.get_mut(&self.current).expect("the current task is alive during its turn");
        (&mut task.context, &mut self.memory)
    }

    pub fn memory(&mut self) -> &mut Memory {
        &mut self.memory
    }

    /// False once the current thread has exited, until the next turn.
    pub fn has_current_thread(&self) -> bool {
        self.tasks.contains_key(&self.current)
    }

    /// The current thread and its process.
    pub fn current_ids(&self) -> (Pid, Pid) {
        (self.current, self.task().process)
    }

    /// A living thread's name, as in `/proc/TID/comm`.
    pub fn thread_name(&self, thread: Pid) -> Option<&[u8]> {
        self.tasks.get(&thread).map(|task| task.name.as_slice())
    }

    /// What CPUID tells the current thread.
    pub fn cpu_level(&self) -> CpuLevel {
        self.process().inherited.cpu_level
    }

    pub fn current_space(&self) -> SpaceId {
        self.memory.current()
    }

    /// Nanoseconds since the guest's machine booted.
    pub fn now(&self) -> u64 {
        self.clock.now() + self.scheduler.unspent_time()
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        for warning in self.memory.take_warnings() {
            self.warn(warning);
        }
        if let Some(cause) = self.memory.take_outside_influence() {
            if tape::state() == tape::State::Recording {
                self.warn_of_host(format!("a replay may stop here, since a recording lacks what others store in a mapped file: {cause}"));
            }
            self.note_talk(cause);
        }
        std::mem::take(&mut self.events)
    }

    fn report(&mut self, event: Event) {
        self.events.push(event);
    }

    fn say_once(&mut self, kind: fn(String) -> Event, text: String) {
        if self.already_said.insert(text.clone()) {
            self.report(kind(text));
        }
    }

    fn warn(&mut self, text: impl Into<String>) {
        self.say_once(Event::Warning, text.into());
    }

    fn warn_of_host(&mut self, text: String) {
        self.say_once(Event::HostWarning, text);
    }

    /// Warns of a gap, and returns the error that the guest gets for it.
    fn unsupported(&mut self, what: impl std::fmt::Display, errno: Errno) -> Errno {
        self.warn(format!("{what} is not supported; the program gets {errno:?}"));
        errno
    }

    fn task(&self) -> &Task {
        &self.tasks[&self.current]
    }

    fn task_mut(&mut self) -> &mut Task {
        self.tasks.get_mut(&self.current).expect("the current task is alive during its turn")
    }

    fn process(&self) -> &Process {
        &self.processes[&self.task().process]
    }

    fn process_mut(&mut self) -> &mut Process {
        let pid = self.task().process;
        self.processes.get_mut(&pid).expect("a process outlives its tasks")
    }
}
