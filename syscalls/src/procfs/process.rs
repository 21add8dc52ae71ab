//! /proc/PID, per proc(5).

use std::ops::Range;

use super::{Entry, system};
use crate::abi::{Addr, Errno, Fd, PAGE_SIZE, Pid, Prot, SigAction, SigSet, Signal};
use crate::memory::{Label, Layout, Mapping, SpaceId};
use crate::tasks::identity::Ids;
use crate::tasks::limits::UNLIMITED;
use crate::tasks::{Life, Process, Task};
use crate::time::calls::TICK;
use crate::{Kernel, machine};

/// Whose files these are. A zombie, or a process whose first thread has gone, is described by what is left.
#[derive(Clone, Copy)]
struct Subject {
    pid: Pid,
    id: Pid,
}

impl Subject {
    fn process(self, k: &Kernel) -> &Process {
        &k.processes[&self.pid]
    }

    fn task(self, k: &Kernel) -> Option<&Task> {
        k.tasks.get(&self.id).or_else(|| k.tasks.get(self.process(k).threads.first()?)).map(Box::as_ref)
    }

    fn name(self, k: &Kernel) -> String {
        self.task(k).map(|task| String::from_utf8_lossy(&task.name).into_owned()).unwrap_or_default()
    }

    fn state(self, k: &Kernel) -> &'static str {
        match self.process(k).life {
            Life::Stopped => "T (stopped)",
            Life::Zombie(_) => "Z (zombie)",
            _ if self.task(k).is_some_and(|task| task.wait.is_some()) => "S (sleeping)",
            _ => "R (running)",
        }
    }
}

/// Each is made with the subject's memory current.
type Make = fn(&mut Kernel, Subject) -> Entry;

const FILES: &[(&str, Make)] = &[
    ("auxv", |k, _| Entry::Text(k.memory.layout().auxv.clone())),
    ("cgroup", |_, _| text("0::/\n")),
    ("cmdline", |k, _| strings(k, |layout| layout.arguments.clone())),
    ("comm", |k, of| Entry::ThreadName(of.id, (of.name(k) + "\n").into_bytes())),
    ("cwd", |k, of| Entry::Link(of.process(k).inherited.directory.current_path(k).unwrap_or_default())),
    ("environ", |k, _| strings(k, |layout| layout.environment.clone())),
    ("exe", |k, of| Entry::Link(of.process(k).inherited.executable.clone())),
    ("fd", |k, of| {
        Entry::Directory(of.process(k).descriptors.numbers().iter().map(|fd| fd.0.to_string()).collect())
    }),
    ("limits", limits),
    ("maps", |k, _| maps(k, false)),
    ("mountinfo", |_, _| {
        mounts(|id, (source, point, kind)| format!("{id} 1 0:{id} / {point} rw - {kind} {source} rw\n"))
    }),
    ("mounts", |_, _| mounts(|_, (source, point, kind)| format!("{source} {point} {kind} rw 0 0\n"))),
    ("oom_score_adj", |_, _| text("0\n")),
    ("root", |_, _| Entry::Link(b"/".to_vec())),
    ("smaps", |k, _| maps(k, true)),
    ("stat", stat),
    ("statm", statm),
    ("status", status),
    ("task", |k, of| Entry::Directory(of.process(k).threads.iter().map(Pid::to_string).collect())),
];

fn text(text: impl Into<Vec<u8>>) -> Entry {
    Entry::Text(text.into())
}

pub(super) fn entry(k: &mut Kernel, id: Pid, path: &[&str]) -> Result<Entry, Errno> {
    let pid = k.tasks.get(&id).map_or(id, |task| task.process);
    let process = k.processes.get(&pid).ok_or(Errno::ENOENT)?;
    let number = |name: &str| name.parse().or(Err(Errno::ENOENT));
    match *path {
        [] => Ok(Entry::Directory(FILES.iter().map(|file| file.0.to_owned()).collect())),
        ["fd", fd] => {
            process.descriptors.get(Fd(number(fd)?)).cloned().map(Entry::Descriptor).or(Err(Errno::ENOENT))
        }
        ["task", tid, ref rest @ ..] if process.threads.contains(&Pid(number(tid)?)) => {
            entry(k, Pid(number(tid)?), rest)
        }
        [name] => {
            let Some((_, make)) = FILES.iter().find(|file| file.0 == name) else {
                return Err(k.lacks(&format!("/proc/self/{name}")));
            };
            let (space, own_space) = (process.space, k.memory.current());
            if process.threads.is_empty() && !matches!(name, "stat" | "status") {
                return Ok(text(""));
            }
            k.memory.switch_to(if process.threads.is_empty() { SpaceId::EMPTY } else { space });
            let entry = make(k, Subject { pid, id });
            k.memory.switch_to(own_space);
            Ok(entry)
        }
        _ => Err(Errno::ENOENT),
    }
}

fn strings(k: &mut Kernel, which: fn(&Layout) -> Range<Addr>) -> Entry {
    let range = which(k.memory.layout());
    text(k.memory.read_array(range.start.into(), (range.end - range.start) as usize).unwrap_or_default())
}

fn mounts(line: fn(usize, (&str, &str, &str)) -> String) -> Entry {
    let table = [
        ("/dev/root", "/", "ext4"),
        ("proc", "/proc", "proc"),
        ("sysfs", "/sys", "sysfs"),
        ("cgroup2", "/sys/fs/cgroup", "cgroup2"),
    ];
    text((2..).zip(table).map(|(id, mount)| line(id, mount)).collect::<String>())
}

fn maps(k: &mut Kernel, with_sizes: bool) -> Entry {
    let mappings: Vec<(Range<Addr>, Mapping)> =
        k.memory.mappings().map(|(range, mapping)| (range, mapping.clone())).collect();
    let mut out = Vec::new();
    for (range, mapping) in mappings {
        let file = mapping
            .source
            .as_ref()
            .and_then(|source| Some((source.pages.file()?, range.start - source.origin)));
        let (device, inode) = file.as_ref().map_or((0, 0), |(file, _)| k.file_numbers(file.key()));
        let flag = |prot, letter| if mapping.prot.contains(prot) { letter } else { '-' };
        let sharing = if mapping.is_shared() { 's' } else { 'p' };
        let flags = String::from_iter([
            flag(Prot::READ, 'r'),
            flag(Prot::WRITE, 'w'),
            flag(Prot::EXEC, 'x'),
            sharing,
        ]);
        let offset = file.as_ref().map_or(0, |file| file.1);
        let line = format!(
            "{:08x}-{:08x} {flags} {offset:08x} 00:{device:02x} {inode} ",
            range.start.0, range.end.0
        );
        let name = match (&file, mapping.label) {
            (Some((file, _)), _) => file.path(),
            (None, Label::Heap) => b"[heap]",
            (None, Label::Stack) => b"[stack]",
            (None, Label::None) => b"",
        };
        out.extend(format!("{line:0$}", if name.is_empty() { 0 } else { 73 }).bytes());
        out.extend(
            name.iter()
                .flat_map(|byte| if *byte == b'\n' { b"\\012" } else { std::slice::from_ref(byte) })
                .chain(b"\n"),
        );
        if with_sizes {
            let (size, (resident, private)) = (range.end - range.start, k.memory.resident_in(range));
            let sizes = [
                ("Size:", size),
                ("Rss:", resident),
                ("Shared_Dirty:", resident - private),
                ("Private_Dirty:", private),
            ];
            out.extend(
                sizes
                    .iter()
                    .flat_map(|(name, bytes)| format!("{name:16}{:8} kB\n", bytes >> 10).into_bytes()),
            );
        }
    }
    text(out)
}

/// The signals that are ignored, and those that are caught.
fn dispositions(process: &Process) -> (SigSet, SigSet) {
    let set = |test: fn(&SigAction) -> bool| {
        Signal::all().filter(|signal| test(&process.signals.actions[signal.index()])).collect()
    };
    (set(|action| action.handler == SigAction::IGNORE), set(SigAction::is_handler))
}

fn stat(k: &mut Kernel, of: Subject) -> Entry {
    let layout = k.memory.layout().clone();
    let (process, (ignored, caught)) = (of.process(k), dispositions(of.process(k)));
    let cpu_time =
        if of.id == of.pid { process.cpu_time } else { of.task(k).map_or(0, |task| task.cpu_time) };
    // By the field numbers in proc(5); the others are zero.
    let known = [
        (4, process.parent.0.into()),
        (5, process.inherited.group.0.into()),
        (6, process.inherited.session.0.into()),
        (8, -1),
        (14, (cpu_time / TICK) as i64),
        (16, (process.children_cpu_time / TICK) as i64),
        (18, (20 + process.inherited.settings.nice).into()),
        (19, process.inherited.settings.nice.into()),
        (20, process.threads.len() as i64),
        (22, (process.started / TICK) as i64),
        (23, k.memory.mapped_bytes() as i64),
        (24, (k.memory.resident_bytes().0 / PAGE_SIZE) as i64),
        (25, i64::MAX),
        (28, layout.stack_pointer.0 as i64),
        (33, ignored.0 as i64 & 0x7fff_ffff),
        (34, caught.0 as i64 & 0x7fff_ffff),
        (38, process.exit_signal.map_or(0, Signal::number).into()),
        (47, Layout::HEAP_START.0 as i64),
        (48, layout.arguments.start.0 as i64),
        (49, layout.arguments.end.0 as i64),
        (50, layout.environment.start.0 as i64),
        (51, layout.environment.end.0 as i64),
    ];
    let field =
        |number| format!(" {}", known.iter().find(|field| field.0 == number).map_or(0, |field| field.1));
    text(format!(
        "{} ({}) {}{}\n",
        of.id,
        of.name(k),
        &of.state(k)[..1],
        (4..=52).map(field).collect::<String>()
    ))
}

fn statm(k: &mut Kernel, _: Subject) -> Entry {
    let (size, resident) = (k.memory.mapped_bytes() / PAGE_SIZE, k.memory.resident_bytes().0 / PAGE_SIZE);
    text(format!("{size} {resident} 0 0 0 {resident} 0\n"))
}

fn status(k: &mut Kernel, of: Subject) -> Entry {
    let cpu_list = system::cpu_list(k);
    let (process, task, (ignored, caught)) = (of.process(k), of.task(k), dispositions(of.process(k)));
    let (credentials, (resident, peak)) = (&process.inherited.credentials, k.memory.resident_bytes());
    let ids = |ids: Ids| format!("{}\t{}\t{}\t{1}", ids.real, ids.effective, ids.saved);
    let size = |bytes: u64| format!("{:8} kB", bytes >> 10);
    let set = |set: SigSet| format!("{:016x}", set.0);
    let lines = [
        ("Name", of.name(k)),
        ("Umask", format!("{:04o}", process.inherited.umask)),
        ("State", of.state(k).to_owned()),
        ("Tgid", of.pid.to_string()),
        ("Pid", of.id.to_string()),
        ("PPid", process.parent.to_string()),
        ("TracerPid", "0".to_owned()),
        ("Uid", ids(credentials.user)),
        ("Gid", ids(credentials.group)),
        ("Groups", credentials.groups.iter().map(|group| format!("{group} ")).collect()),
        ("VmSize", size(k.memory.mapped_bytes())),
        ("VmHWM", size(peak)),
        ("VmRSS", size(resident)),
        ("RssAnon", size(resident)),
        ("Threads", process.threads.len().to_string()),
        ("SigPnd", set(task.map_or(SigSet::EMPTY, |task| task.signals.pending.set))),
        ("ShdPnd", set(process.signals.pending.set)),
        ("SigBlk", set(task.map_or(SigSet::EMPTY, |task| task.signals.mask))),
        ("SigIgn", set(ignored)),
        ("SigCgt", set(caught)),
        ("Cpus_allowed", format!("{:x}", task.map_or(0, |task| task.cpus & machine::all_cpus(k)))),
        ("Cpus_allowed_list", cpu_list.trim_end().to_owned()),
    ];
    text(lines.iter().map(|(name, value)| format!("{name}:\t{value}\n")).collect::<String>())
}

fn limits(k: &mut Kernel, of: Subject) -> Entry {
    const NAMES: &str = "cpu time,file size,data size,stack size,core file size,resident set,processes,open files,\
                         locked memory,address space,file locks,pending signals,msgqueue size,nice priority,\
                         realtime priority,realtime timeout";
    let value = |limit: u64| if limit == UNLIMITED { "unlimited".to_owned() } else { limit.to_string() };
    let rows = NAMES.split(',').zip(of.process(k).inherited.limits.0);
    let rows = rows
        .map(|(name, limit)| format!("Max {name:21} {:20} {:20}\n", value(limit.soft), value(limit.hard)));
    text(format!(
        "{:25} {:20} {:20} Units\n{}",
        "Limit",
        "Soft Limit",
        "Hard Limit",
        rows.collect::<String>()
    ))
}
