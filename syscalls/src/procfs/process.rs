//! The directory /proc/PID, per proc(5). Its larger files are made in `maps` and `status`.

use std::io::SeekFrom;

use super::{Entry, ProcSetting, maps, number_in_path, status};
use crate::Kernel;
use crate::abi::{Errno, Fd, OpenFlags, Pid};
use crate::files::{AtFlags, device_parts};
use crate::host::HostPath;
use crate::memory::SpaceId;
use crate::tasks::limits::UNLIMITED;
use crate::tasks::{Process, Task};

/// Whose files these are. A zombie, or a process whose first thread has gone, is described by what is left.
#[derive(Clone, Copy)]
pub(super) struct Described {
    pub pid: Pid,
    /// The number in the path, which is the process's or one of its threads'.
    pub id: Pid,
}

impl Described {
    pub fn process(self, k: &Kernel) -> &Process {
        &k.processes[&self.pid]
    }

    pub fn task(self, k: &Kernel) -> Option<&Task> {
        let tid = if k.tasks.contains_key(&self.id) { &self.id } else { self.process(k).threads.first()? };
        k.tasks.get(tid).map(Box::as_ref)
    }

    pub fn name(self, k: &Kernel) -> String {
        self.task(k).map(|task| String::from_utf8_lossy(&task.name).into_owned()).unwrap_or_default()
    }
}

/// Makes one file. It is called with the described process's memory current.
type MakeEntry = fn(&mut Kernel, Described) -> Entry;

const FILES: &[(&str, MakeEntry)] = &[
    ("auxv", |k, _| Entry::Text(k.memory.layout().auxv.clone())),
    ("cgroup", |_, _| Entry::text("0::/\n")),
    ("cmdline", cmdline),
    ("comm", |k, of| Entry::Writable(ProcSetting::ThreadName(of.id), (of.name(k) + "\n").into_bytes())),
    ("coredump_filter", |k, of| of.process(k).inherited.proc_settings.coredump_filter(of.pid)),
    ("cpuset", |_, _| Entry::text("/\n")),
    ("cwd", |k, of| Entry::Link(of.process(k).inherited.directory.current_path(k).unwrap_or_default())),
    ("environ", environ),
    ("exe", |k, of| Entry::Link(of.process(k).inherited.executable.clone())),
    ("fd", descriptors),
    ("fdinfo", descriptors),
    ("limits", limits),
    ("maps", maps::maps),
    ("mountinfo", mountinfo),
    ("mounts", mounts),
    ("net", |_, _| Entry::Link(b"/proc/net".to_vec())),
    ("oom_score_adj", |k, of| of.process(k).inherited.proc_settings.oom_score_adj(of.pid)),
    ("root", |_, _| Entry::Link(b"/".to_vec())),
    ("smaps", maps::smaps),
    ("smaps_rollup", maps::smaps_rollup),
    ("stat", status::stat),
    ("statm", status::statm),
    ("status", status::status),
    ("task", |k, of| Entry::Directory(of.process(k).threads.iter().map(Pid::to_string).collect())),
];

/// What lies at `path` below the directory of the process or thread `id`.
pub(super) fn entry(k: &mut Kernel, id: Pid, path: &[&str]) -> Result<Entry, Errno> {
    let pid = k.tasks.get(&id).map_or(id, |task| task.process);
    let Some(process) = k.processes.get(&pid) else { return host_entry(k, pid, path) };
    let names = || FILES.iter().map(|&(name, _)| name.to_owned());
    match *path {
        [] => Ok(Entry::Directory(names().collect())),
        [name] => file(k, Described { pid, id }, name),
        ["fd", number] => {
            let file = process.descriptors.get(Fd(number_in_path(number)?)).or(Err(Errno::ENOENT))?;
            Ok(Entry::Descriptor(file.clone()))
        }
        ["fdinfo", number] => fdinfo(k, pid, Fd(number_in_path(number)?)),
        ["task", number, ref rest @ ..] => {
            let tid = Pid(number_in_path(number)?);
            // A thread has no threads, or `find` would never end.
            match rest {
                _ if !process.threads.contains(&tid) => Err(Errno::ENOENT),
                [] => Ok(Entry::Directory(names().filter(|name| name != "task").collect())),
                ["task", ..] => Err(Errno::ENOENT),
                _ => entry(k, tid, rest),
            }
        }
        _ => Err(Errno::ENOENT),
    }
}

/// A host process is not listed, but has the files by which programs check that a pid file's owner is alive.
fn host_entry(k: &mut Kernel, pid: Pid, path: &[&str]) -> Result<Entry, Errno> {
    const TEXTS: [&str; 4] = ["cmdline", "comm", "stat", "status"];
    const PROGRAM: &str = "exe";
    if !k.is_host_process(pid) {
        return Err(Errno::ENOENT);
    }
    let on_host = |name: &str| format!("/proc/{pid}/{name}");
    match *path {
        [] => Ok(Entry::Directory(TEXTS.into_iter().chain([PROGRAM]).map(String::from).collect())),
        [PROGRAM] => Ok(Entry::Link(HostPath::absolute(on_host(PROGRAM)).read_link()?)),
        [name] if TEXTS.contains(&name) => Ok(Entry::Text(HostPath::absolute(on_host(name)).read_all()?)),
        _ => Err(k.unsupported("looking further into a process outside the profiled run", Errno::EACCES)),
    }
}

fn file(k: &mut Kernel, of: Described, name: &str) -> Result<Entry, Errno> {
    let Some((_, make)) = FILES.iter().find(|(known, _)| *known == name) else {
        return Err(k.lacks(&format!("/proc/self/{name}")));
    };
    let process = of.process(k);
    let is_zombie = process.threads.is_empty();
    if is_zombie && !matches!(name, "stat" | "status") {
        return Ok(Entry::text(""));
    }
    let described_space = if is_zombie { SpaceId::EMPTY } else { process.space };
    let own_space = k.memory.current();
    k.memory.switch_to(described_space);
    let entry = make(k, of);
    k.memory.switch_to(own_space);
    Ok(entry)
}

fn cmdline(k: &mut Kernel, _: Described) -> Entry {
    Entry::Text(k.memory.command_line(k.memory.current()))
}

fn environ(k: &mut Kernel, _: Described) -> Entry {
    let range = k.memory.layout().environment.clone();
    let length = (range.end - range.start) as usize;
    Entry::Text(k.memory.read_array(range.start.into(), length).unwrap_or_default())
}

fn descriptors(k: &mut Kernel, of: Described) -> Entry {
    let numbers = of.process(k).descriptors.numbers();
    Entry::Directory(numbers.iter().map(|fd| fd.0.to_string()).collect())
}

fn fdinfo(k: &mut Kernel, pid: Pid, fd: Fd) -> Result<Entry, Errno> {
    let descriptors = &k.processes[&pid].descriptors;
    let file = descriptors.get(fd).or(Err(Errno::ENOENT))?.clone();
    let mut flags = file.flags();
    flags.set(OpenFlags::CLOEXEC, descriptors.closes_on_exec(fd));
    let position = file.seek(SeekFrom::Current(0)).unwrap_or(0);
    let inode = file.stat(k)?.inode;
    let particulars = k.pidfd_info(&file).unwrap_or_default();
    Ok(Entry::text(format!(
        "pos:\t{position}\nflags:\t0{:o}\nmnt_id:\t{ROOT_MOUNT_ID}\nino:\t{inode}\n{particulars}",
        flags.bits()
    )))
}

/// The id of the first of [`MOUNTS`].
const ROOT_MOUNT_ID: usize = 2;

struct Mount {
    source: &'static str,
    point: &'static str,
    kind: &'static str,
}

const MOUNTS: &[Mount] = &[
    Mount { source: "/dev/root", point: "/", kind: "ext4" },
    Mount { source: "proc", point: "/proc", kind: "proc" },
    Mount { source: "sysfs", point: "/sys", kind: "sysfs" },
    Mount { source: "cgroup2", point: "/sys/fs/cgroup", kind: "cgroup2" },
    Mount { source: "devpts", point: "/dev/pts", kind: "devpts" },
    Mount { source: "tmpfs", point: "/dev/shm", kind: "tmpfs" },
];

fn mounts(_: &mut Kernel, _: Described) -> Entry {
    let mut text = String::new();
    for Mount { source, point, kind } in MOUNTS {
        text += &format!("{source} {point} {kind} rw 0 0\n");
    }
    Entry::text(text)
}

/// The device that `stat` shows at a mount point.
fn device_at(k: &mut Kernel, point: &str) -> Result<(u32, u32), Errno> {
    let location = k.locate(Fd::CWD, point.as_bytes(), AtFlags::empty())?;
    Ok(device_parts(k.stat(&location)?.device))
}

fn mountinfo(k: &mut Kernel, _: Described) -> Entry {
    const PARENT_ID: usize = 1;
    let mut text = String::new();
    for (id, Mount { source, point, kind }) in (ROOT_MOUNT_ID..).zip(MOUNTS) {
        let real = if k.config.shows_host_disks() { device_at(k, point).ok() } else { None };
        let (major, minor) = real.unwrap_or((0, id as u32));
        text += &format!("{id} {PARENT_ID} {major}:{minor} / {point} rw - {kind} {source} rw\n");
    }
    Entry::text(text)
}

fn limits(k: &mut Kernel, of: Described) -> Entry {
    /// The limits' names and units, in the order of their numbers.
    const LIMITS: [(&str, &str); 16] = [
        ("cpu time", "seconds"),
        ("file size", "bytes"),
        ("data size", "bytes"),
        ("stack size", "bytes"),
        ("core file size", "bytes"),
        ("resident set", "bytes"),
        ("processes", "processes"),
        ("open files", "files"),
        ("locked memory", "bytes"),
        ("address space", "bytes"),
        ("file locks", "locks"),
        ("pending signals", "signals"),
        ("msgqueue size", "bytes"),
        ("nice priority", ""),
        ("realtime priority", ""),
        ("realtime timeout", "us"),
    ];
    let shown = |limit: u64| if limit == UNLIMITED { "unlimited".to_owned() } else { limit.to_string() };
    let mut text = format!("{:25} {:20} {:20} {:10}\n", "Limit", "Soft Limit", "Hard Limit", "Units");
    for ((name, unit), limit) in LIMITS.iter().zip(of.process(k).inherited.limits.0) {
        let width = if unit.is_empty() { 0 } else { 10 };
        text += &format!("Max {name:21} {:20} {:20} {unit:width$}\n", shown(limit.soft), shown(limit.hard));
    }
    Entry::text(text)
}
