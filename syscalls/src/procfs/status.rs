//! The files in /proc/PID that sum up a process or a thread: `stat`, `statm` and `status`.

use super::process::Described;
use super::{Entry, cpu_ranges};
use crate::abi::{PAGE_SIZE, Pid, Prot, SigAction, SigSet, Signal};
use crate::memory::{Label, Layout};
use crate::tasks::identity::Ids;
use crate::tasks::{Life, Process};
use crate::time::calls::TICK;
use crate::{Kernel, machine};

/// The state's letter, and its name.
fn state(k: &Kernel, of: Described) -> (char, &'static str) {
    match of.process(k).life {
        Life::Stopped => ('T', "stopped"),
        Life::Zombie(_) => ('Z', "zombie"),
        _ if of.task(k).is_some_and(|task| task.wait.is_some()) => ('S', "sleeping"),
        _ => ('R', "running"),
    }
}

fn signals_where(process: &Process, test: fn(&SigAction) -> bool) -> SigSet {
    Signal::all().filter(|signal| test(&process.signals.actions[signal.index()])).collect()
}

fn ignored_signals(process: &Process) -> SigSet {
    signals_where(process, |action| action.handler == SigAction::IGNORE)
}

fn caught_signals(process: &Process) -> SigSet {
    signals_where(process, SigAction::is_handler)
}

/// The numbers in `stat` that we know, with their names and positions in proc(5). The others are zero.
#[derive(Clone, Copy)]
enum StatField {
    Ppid = 4,
    Pgrp = 5,
    Session = 6,
    TtyNr = 7,
    Tpgid = 8,
    Utime = 14,
    Cutime = 16,
    Priority = 18,
    Nice = 19,
    NumThreads = 20,
    StartTime = 22,
    Vsize = 23,
    Rss = 24,
    RssLim = 25,
    StartStack = 28,
    SigIgnore = 33,
    SigCatch = 34,
    ExitSignal = 38,
    StartBrk = 47,
    ArgStart = 48,
    ArgEnd = 49,
    EnvStart = 50,
    EnvEnd = 51,
}

const STAT_FIELDS: usize = 52;
/// `stat` shows only the 31 signals that are not real-time ones.
const STANDARD_SIGNALS: u64 = 0x7fff_ffff;
/// The priority of a thread whose nice value is 0.
const NORMAL_PRIORITY: i64 = 20;

pub(super) fn stat(k: &mut Kernel, of: Described) -> Entry {
    let layout = k.memory.layout().clone();
    let process = of.process(k);
    let nice = of.task(k).map_or(0, |task| i64::from(task.priority.nice));
    let cpu_time =
        if of.id == of.pid { process.cpu_time } else { of.task(k).map_or(0, |task| task.cpu_time) };
    let (terminal, foreground) = k.terminal_of_session(process.inherited.session).unwrap_or((0, Pid(-1)));
    let known = [
        (StatField::Ppid, process.parent.0.into()),
        (StatField::Pgrp, process.inherited.group.0.into()),
        (StatField::Session, process.inherited.session.0.into()),
        (StatField::TtyNr, terminal as i64),
        (StatField::Tpgid, foreground.0.into()),
        (StatField::Utime, (cpu_time / TICK) as i64),
        (StatField::Cutime, (process.children_usage.cpu_time / TICK) as i64),
        (StatField::Priority, NORMAL_PRIORITY + nice),
        (StatField::Nice, nice),
        (StatField::NumThreads, process.threads.len() as i64),
        (StatField::StartTime, (process.started / TICK) as i64),
        (StatField::Vsize, k.memory.mapped_bytes() as i64),
        (StatField::Rss, (k.memory.resident_bytes(k.memory.current()) / PAGE_SIZE) as i64),
        (StatField::RssLim, i64::MAX),
        (StatField::StartStack, layout.stack_pointer.0 as i64),
        (StatField::SigIgnore, (ignored_signals(process).0 & STANDARD_SIGNALS) as i64),
        (StatField::SigCatch, (caught_signals(process).0 & STANDARD_SIGNALS) as i64),
        (StatField::ExitSignal, process.exit_signal.map_or(0, Signal::number).into()),
        (StatField::StartBrk, Layout::HEAP_START.0 as i64),
        (StatField::ArgStart, layout.arguments.start.0 as i64),
        (StatField::ArgEnd, layout.arguments.end.0 as i64),
        (StatField::EnvStart, layout.environment.start.0 as i64),
        (StatField::EnvEnd, layout.environment.end.0 as i64),
    ];
    let mut by_position = [0; STAT_FIELDS + 1];
    for (field, value) in known {
        by_position[field as usize] = value;
    }
    let (state_letter, _) = state(k, of);
    let mut text = format!("{} ({}) {state_letter}", of.id, of.name(k));
    for value in &by_position[StatField::Ppid as usize..] {
        text += &format!(" {value}");
    }
    Entry::text(text + "\n")
}

/// The mapped bytes of a process, by their use.
#[derive(Default)]
struct MappedSizes {
    data: u64,
    stack: u64,
    program_code: u64,
    library_code: u64,
}

fn mapped_sizes(k: &Kernel, of: Described) -> MappedSizes {
    let executable = &of.process(k).inherited.executable;
    let mut sizes = MappedSizes::default();
    for (range, mapping) in k.memory.mappings() {
        let bytes = range.end - range.start;
        if mapping.label == Label::Stack {
            sizes.stack += bytes;
        } else if mapping.prot.contains(Prot::WRITE) {
            if !mapping.is_shared() {
                sizes.data += bytes;
            }
        } else if mapping.prot.contains(Prot::EXEC) {
            let file = mapping.source.as_ref().and_then(|source| source.pages.file());
            if file.is_some_and(|file| file.path() == executable) {
                sizes.program_code += bytes;
            } else {
                sizes.library_code += bytes;
            }
        }
    }
    sizes
}

pub(super) fn statm(k: &mut Kernel, of: Described) -> Entry {
    let space = k.memory.current();
    let sizes = mapped_sizes(k, of);
    let size = k.memory.mapped_bytes() / PAGE_SIZE;
    let resident = k.memory.resident_bytes(space) / PAGE_SIZE;
    let shared = k.memory.resident_shared_bytes(space) / PAGE_SIZE;
    let text = sizes.program_code / PAGE_SIZE;
    let data = (sizes.data + sizes.stack) / PAGE_SIZE;
    Entry::text(format!("{size} {resident} {shared} {text} 0 {data} 0\n"))
}

/// The names and values of some lines of `status`.
type StatusLines = Vec<(&'static str, String)>;

pub(super) fn status(k: &mut Kernel, of: Described) -> Entry {
    let parts = [
        identity_lines(k, of),
        memory_lines(k, of),
        signal_lines(k, of),
        capability_lines(k, of),
        scheduling_lines(k, of),
    ];
    let mut text = String::new();
    for (name, value) in parts.into_iter().flatten() {
        text += &format!("{name}:\t{value}\n");
    }
    Entry::text(text)
}

fn identity_lines(k: &Kernel, of: Described) -> StatusLines {
    let process = of.process(k);
    let credentials = &process.inherited.credentials;
    let (state_letter, state_name) = state(k, of);
    // The fourth id, for file access, is always the effective one.
    let ids = |ids: Ids| format!("{}\t{}\t{}\t{}", ids.real, ids.effective, ids.saved, ids.effective);
    vec![
        ("Name", of.name(k)),
        ("Umask", format!("{:04o}", process.inherited.umask)),
        ("State", format!("{state_letter} ({state_name})")),
        ("Tgid", of.pid.to_string()),
        ("Pid", of.id.to_string()),
        ("PPid", process.parent.to_string()),
        ("TracerPid", "0".to_owned()),
        ("Uid", ids(credentials.user)),
        ("Gid", ids(credentials.group)),
        ("Groups", credentials.groups.iter().map(|group| format!("{group} ")).collect()),
    ]
}

fn memory_lines(k: &Kernel, of: Described) -> StatusLines {
    // A zombie has no memory to describe.
    if of.process(k).threads.is_empty() {
        return Vec::new();
    }
    let space = k.memory.current();
    let mapped = mapped_sizes(k, of);
    let resident = k.memory.resident_bytes(space);
    let shared = k.memory.resident_shared_bytes(space);
    let sizes = [
        ("VmPeak", k.memory.peak_mapped_bytes()),
        ("VmSize", k.memory.mapped_bytes()),
        ("VmLck", k.memory.locked_bytes()),
        ("VmPin", 0),
        ("VmHWM", k.memory.max_rss(space)),
        ("VmRSS", resident),
        ("RssAnon", resident - shared),
        ("RssFile", 0),
        ("RssShmem", shared),
        ("VmData", mapped.data),
        ("VmStk", mapped.stack),
        ("VmExe", mapped.program_code),
        ("VmLib", mapped.library_code),
        ("VmPTE", 0),
        ("VmSwap", 0),
        ("HugetlbPages", 0),
    ];
    sizes.into_iter().map(|(name, bytes)| (name, format!("{:8} kB", bytes / 1024))).collect()
}

fn signal_lines(k: &Kernel, of: Described) -> StatusLines {
    let process = of.process(k);
    let task = of.task(k);
    let set = |set: SigSet| format!("{:016x}", set.0);
    vec![
        ("Threads", process.threads.len().to_string()),
        ("SigPnd", set(task.map_or(SigSet::EMPTY, |task| task.signals.pending.set))),
        ("ShdPnd", set(process.signals.pending.set)),
        ("SigBlk", set(task.map_or(SigSet::EMPTY, |task| task.signals.mask))),
        ("SigIgn", set(ignored_signals(process))),
        ("SigCgt", set(caught_signals(process))),
    ]
}

fn capability_lines(k: &Kernel, of: Described) -> StatusLines {
    let capabilities = &of.process(k).inherited.credentials.capabilities;
    let sets = [
        ("CapInh", capabilities.inheritable),
        ("CapPrm", capabilities.permitted),
        ("CapEff", capabilities.effective),
        ("CapBnd", capabilities.bounding),
        ("CapAmb", 0),
    ];
    sets.into_iter().map(|(name, set)| (name, format!("{set:016x}"))).collect()
}

fn scheduling_lines(k: &Kernel, of: Described) -> StatusLines {
    let task = of.task(k);
    let allowed_cpus = task.map_or(0, |task| task.cpus & machine::all_cpus(k));
    vec![
        ("Cpus_allowed", format!("{allowed_cpus:x}")),
        ("Cpus_allowed_list", cpu_ranges(allowed_cpus)),
        ("Mems_allowed", "1".to_owned()),
        ("Mems_allowed_list", "0".to_owned()),
        ("voluntary_ctxt_switches", task.map_or(0, |task| task.switches.voluntary).to_string()),
        ("nonvoluntary_ctxt_switches", task.map_or(0, |task| task.switches.involuntary).to_string()),
    ]
}
