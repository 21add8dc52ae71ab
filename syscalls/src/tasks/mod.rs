//! Threads and processes, and the order in which they run.
//!
//! This file holds their state, which every other area reads through the [`Kernel`].

pub mod attributes;
pub mod capabilities;
pub mod children;
pub mod clone;
pub mod exec;
pub mod exit;
pub mod futex;
mod host_processes;
pub mod identity;
mod image;
mod inspection;
pub mod limits;
mod outside_futex;
pub mod pidfd;
pub mod priority;
mod scheduler;
mod sharing;
mod stall;
pub mod usage;
mod wait;

use std::any::Any;
use std::collections::BTreeSet;
use std::rc::Rc;

pub use exec::{Program, StartError};
pub use exit::ExitStatus;
pub use futex::Futexes;
pub use limits::{Limits, Resource};
pub use scheduler::{Scheduler, Stop, Turn};
pub use wait::{Probe, Restart, Wait};

use crate::Kernel;
use crate::abi::{Addr, Context, Errno, Nanos, Pid, SigAction, Signal};
use crate::container::ContainerStart;
use crate::files::{Descriptors, Place};
use crate::memory::SpaceId;
use crate::signals::{ProcessSignals, TaskSignals};
use crate::time::Timers;
use crate::{CpuLevel, hermetic, host, procfs};

/// Above any pid that Linux hands out, so that a guest's pid never names a host process.
pub const FIRST_PID: Pid = Pid(5_000_000);
/// Stands for whatever started the profiler, and leads the first process's session.
pub const OUTSIDE_PID: Pid = Pid(FIRST_PID.0 - 1);
/// The parent of orphans, unless a subreaper adopts them.
pub const INIT_PID: Pid = Pid(1);
/// The most bytes in a thread's name: Linux's `TASK_COMM_LEN`, without the NUL.
const NAME_LIMIT: usize = 15;

/// A thread.
pub struct Task {
    pub process: Pid,
    pub context: Context,
    /// The syscall that it is in.
    pub call: Option<OpenSyscall>,
    call_set_aside: Option<inspection::CallSetAside>,
    /// What it is parked on, if it cannot run.
    pub wait: Option<Wait>,
    pub signals: TaskSignals,
    pub name: Vec<u8>,
    /// Its affinity, which may name CPUs that do not exist.
    pub cpus: u64,
    pub priority: priority::Priority,
    pub cpu_time: Nanos,
    pub switches: usage::Switches,
    /// The word that is cleared when it exits, which is how `pthread_join` learns of that.
    pub clear_tid: Addr,
    pub robust_list: Addr,
}

/// A syscall that has begun and not returned, with what it remembers from one attempt to the next.
#[derive(Default)]
pub struct OpenSyscall {
    pub number: u64,
    pub arguments: [u64; 6],
    pub deadline: Option<Nanos>,
    pub progress: Progress,
    /// Something that must outlive an attempt.
    pub held: Option<Rc<dyn Any>>,
    /// A futex wake-up was meant for it.
    pub woken: bool,
    pub restart: Restart,
    /// How many of the bytes that it last offered to an inherited stream had gone out when it stalled.
    written_before_stall: usize,
}

/// What the earlier attempts at a syscall have done, so that the next one does not do it again.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Progress {
    #[default]
    Nothing,
    /// It has read or written this many bytes.
    Transferred(usize),
    /// It has received this many of a batch of messages.
    Messages(usize),
    /// It has made this child, and waits until the child gives its memory back.
    Created(Pid),
    /// It has started something that takes time, such as a connection or a wait on a futex.
    Begun,
}

impl Progress {
    pub fn bytes_transferred(self) -> usize {
        match self {
            Self::Transferred(bytes) => bytes,
            _ => 0,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Life {
    Running,
    Stopped,
    /// One thread is left, and its memory is intact, until the profiler has had its look.
    Ending(ExitStatus),
    Zombie(ExitStatus),
}

pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub life: Life,
    pub space: SpaceId,
    pub threads: BTreeSet<Pid>,
    pub children: BTreeSet<Pid>,
    pub descriptors: Descriptors,
    pub signals: ProcessSignals,
    pub timers: Timers,
    pub inherited: Inherited,
    pub exit_signal: Option<Signal>,
    /// A stop or a continuation that its parent has not collected.
    pub unreported: Option<Signal>,
    /// Counts its children's changes of state, so that `wait` knows when to look again.
    pub child_changes: u64,
    /// Its parent is suspended in `vfork` until this is false.
    pub borrows_memory: bool,
    pub has_executed: bool,
    pub adopts_orphans: bool,
    pub parent_death_signal: Option<Signal>,
    pub started: Nanos,
    pub cpu_time: Nanos,
    switches_of_ended_threads: usage::Switches,
    /// The registers of the other threads that it had when it began to end.
    final_contexts: Vec<(Pid, Context)>,
    /// Its largest resident size in the memory that it has left, in bytes.
    earlier_max_rss: u64,
    /// What the children that it has waited for used, with their own children.
    pub children_usage: usage::Usage,
    sharing: sharing::Sharing,
}

/// What a child takes from its parent unchanged.
#[derive(Clone)]
pub struct Inherited {
    pub group: Pid,
    pub session: Pid,
    pub directory: Place,
    pub umask: u32,
    pub limits: Limits,
    pub credentials: identity::Credentials,
    pub executable: Vec<u8>,
    /// The dynamic linker's path, which is empty for a static program.
    pub linker: Vec<u8>,
    pub cpu_level: CpuLevel,
    pub settings: attributes::ProcessSettings,
    pub proc_settings: procfs::WrittenSettings,
}

impl Task {
    fn new(process: Pid, context: Context) -> Self {
        Self {
            process,
            context,
            call: None,
            call_set_aside: None,
            wait: None,
            signals: TaskSignals::default(),
            name: Vec::new(),
            cpus: u64::MAX,
            priority: priority::Priority::default(),
            cpu_time: 0,
            switches: usage::Switches::default(),
            clear_tid: Addr::NULL,
            robust_list: Addr::NULL,
        }
    }
}

impl Process {
    fn new(pid: Pid, parent: Pid, space: SpaceId, inherited: Inherited, started: Nanos) -> Self {
        Self {
            pid,
            parent,
            life: Life::Running,
            space,
            threads: BTreeSet::new(),
            children: BTreeSet::new(),
            descriptors: Descriptors::default(),
            signals: ProcessSignals::default(),
            timers: Timers::default(),
            inherited,
            exit_signal: Some(Signal::CHLD),
            unreported: None,
            child_changes: 0,
            borrows_memory: false,
            has_executed: false,
            adopts_orphans: false,
            parent_death_signal: None,
            started,
            cpu_time: 0,
            switches_of_ended_threads: usage::Switches::default(),
            final_contexts: Vec::new(),
            earlier_max_rss: 0,
            children_usage: usage::Usage::default(),
            sharing: sharing::Sharing::default(),
        }
    }

    pub fn is_stopped(&self) -> bool {
        matches!(self.life, Life::Stopped)
    }

    pub fn is_alive(&self) -> bool {
        matches!(self.life, Life::Running | Life::Stopped)
    }
}

impl Kernel {
    pub(crate) fn create_first_process(&mut self, arguments: &[Vec<u8>]) {
        let descriptors = self.inherit_descriptors(arguments);
        let inherited = self.inherit_from_host();
        let mut process =
            Process::new(FIRST_PID, OUTSIDE_PID, self.memory.current(), inherited, self.clock.now());
        process.descriptors = descriptors;
        let ignored = host::catch_signals();
        if self.config.hermetic.is_none() {
            for signal in ignored.signals() {
                process.signals.actions[signal.index()].handler = SigAction::IGNORE;
            }
        }
        self.processes.insert(FIRST_PID, process);
        self.add_task(FIRST_PID, Task::new(FIRST_PID, Context::default()));
    }

    fn inherit_from_host(&self) -> Inherited {
        let mut inherited = Inherited {
            group: FIRST_PID,
            session: OUTSIDE_PID,
            directory: Place::of_host_process(),
            umask: host::umask(),
            limits: Limits::at_start(&self.config),
            credentials: host::inherited_identity().into(),
            executable: Vec::new(),
            linker: Vec::new(),
            cpu_level: CpuLevel::V2,
            settings: attributes::ProcessSettings::default(),
            proc_settings: procfs::WrittenSettings::default(),
        };
        if self.config.hermetic.is_some() {
            let id = hermetic::USER_ID;
            inherited.credentials =
                host::Identity { uid: id, gid: id, groups: vec![id], host_name: Vec::new() }.into();
            inherited.umask = hermetic::UMASK;
            inherited.directory.path = hermetic::Hermetic::working_directory();
        }
        inherited
    }

    /// Gives the first process the image's user and working directory.
    pub(crate) fn enter_container(&mut self) -> Result<(), StartError> {
        let Some(container) = self.config.container.clone() else { return Ok(()) };
        let ContainerStart { user, groups, directory } = &container.start;
        let identity =
            host::Identity { uid: user.uid, gid: user.gid, groups: groups.clone(), host_name: Vec::new() };
        let inherited = &mut self.process_mut().inherited;
        inherited.credentials = identity.into();
        inherited.umask = hermetic::UMASK;
        self.change_directory(directory).map_err(|_| {
            StartError::NotFound(format!(
                "the image's working directory {} is no directory; check the volumes that hide it",
                directory.escape_ascii()
            ))
        })
    }

    fn add_task(&mut self, tid: Pid, task: Task) {
        self.process_with(task.process).threads.insert(tid);
        self.tasks.insert(tid, Box::new(task));
        self.scheduler.enqueue(tid);
    }

    /// A process that is known to exist.
    pub(crate) fn process_with(&mut self, pid: Pid) -> &mut Process {
        self.processes.get_mut(&pid).expect("the caller has just seen this process")
    }

    /// The thread that a guest names, where 0 means the caller.
    pub(crate) fn task_or_self(&mut self, tid: Pid) -> Result<&mut Task, Errno> {
        let tid = if tid == Pid(0) { self.current } else { tid };
        if !self.tasks.contains_key(&tid) {
            return Err(self.no_such_process(tid));
        }
        self.tasks.get_mut(&tid).map(Box::as_mut).ok_or(Errno::ESRCH)
    }

    /// The process that a guest names by its own id or a thread's, where 0 means the caller.
    pub(crate) fn process_or_self(&mut self, id: Pid) -> Result<&mut Process, Errno> {
        let pid = if self.processes.contains_key(&id) { id } else { self.task_or_self(id)?.process };
        Ok(self.process_with(pid))
    }

    pub(crate) fn group_members(&self, group: Pid) -> Vec<Pid> {
        let members = self.processes.values().filter(|process| process.inherited.group == group);
        members.map(|process| process.pid).collect()
    }

    /// Whether no member of a group has a parent elsewhere in its session, which could continue it after a stop.
    pub(crate) fn is_orphaned(&self, group: Pid) -> bool {
        let mut members = self.processes.values().filter(|process| process.inherited.group == group);
        !members.any(|member| member.is_alive() && self.is_job_of_parent(member))
    }

    /// Whether a process's parent is in the same session and another group, as a shell is to its jobs.
    fn is_job_of_parent(&self, process: &Process) -> bool {
        let Inherited { group, session, .. } = process.inherited;
        match self.processes.get(&process.parent) {
            Some(parent) => parent.inherited.session == session && parent.inherited.group != group,
            None => process.parent == OUTSIDE_PID && session == OUTSIDE_PID,
        }
    }

    /// The current task's syscall.
    pub(crate) fn call(&mut self) -> &mut OpenSyscall {
        self.task_mut().call.get_or_insert_default()
    }

    /// The current process's soft limit.
    pub(crate) fn limit(&self, resource: Resource) -> u64 {
        self.process().inherited.limits.soft(resource)
    }
}
