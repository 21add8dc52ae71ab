//! The files that describe the whole machine.

use super::{Entry, children};
use crate::Kernel;
use crate::machine;
use crate::memory::MEMORY_SIZE;
use crate::time::SECOND;
use crate::time::calls::TICK;

enum Contents {
    Fixed(&'static str),
    Made(fn(&mut Kernel) -> String),
    Link(&'static str),
}
use Contents::{Fixed, Link, Made};

const FILES: &[(&str, Contents)] = &[
    ("/proc/cpuinfo", Made(cpuinfo)),
    ("/proc/filesystems", Fixed("nodev\tsysfs\nnodev\tproc\nnodev\tcgroup2\nnodev\tdevpts\n\text4\n")),
    ("/proc/loadavg", Made(|k| format!("0.00 0.00 0.00 1/{} {}\n", k.tasks.len(), k.current))),
    ("/proc/meminfo", Made(meminfo)),
    ("/proc/mounts", Link("self/mounts")),
    ("/proc/self", Link("")),
    ("/proc/stat", Made(stat)),
    ("/proc/sys/fs/file-max", Fixed("9223372036854775807\n")),
    ("/proc/sys/fs/nr_open", Fixed("1048576\n")),
    ("/proc/sys/fs/pipe-max-size", Fixed("1048576\n")),
    ("/proc/sys/kernel/cap_last_cap", Fixed("40\n")),
    ("/proc/sys/kernel/hostname", Made(|k| format!("{}\n", String::from_utf8_lossy(&k.host_name)))),
    ("/proc/sys/kernel/ngroups_max", Fixed("65536\n")),
    ("/proc/sys/kernel/osrelease", Made(|_| format!("{}\n", machine::RELEASE))),
    ("/proc/sys/kernel/ostype", Fixed("Linux\n")),
    ("/proc/sys/kernel/pid_max", Fixed("99999999\n")),
    ("/proc/sys/kernel/random/boot_id", Fixed("00000000-0000-4000-8000-000000000000\n")),
    ("/proc/sys/kernel/random/uuid", Made(uuid)),
    ("/proc/sys/kernel/randomize_va_space", Fixed("0\n")),
    ("/proc/sys/net/core/somaxconn", Fixed("4096\n")),
    ("/proc/sys/vm/max_map_count", Fixed("1048576\n")),
    ("/proc/sys/vm/mmap_min_addr", Fixed("65536\n")),
    ("/proc/sys/vm/overcommit_memory", Fixed("0\n")),
    ("/proc/uptime", Made(|k| format!("{}.{:02} 0.00\n", k.now() / SECOND, k.now() / TICK % 100))),
    ("/proc/version", Made(|_| format!("Linux version {} {}\n", machine::RELEASE, machine::VERSION))),
    ("/sys/devices/system/cpu/online", Made(cpu_list)),
    ("/sys/devices/system/cpu/possible", Made(cpu_list)),
    ("/sys/devices/system/cpu/present", Made(cpu_list)),
    ("/sys/fs/cgroup/cgroup.controllers", Fixed("cpuset cpu memory\n")),
    ("/sys/fs/cgroup/cpu.max", Fixed("max 100000\n")),
    ("/sys/fs/cgroup/cpuset.cpus.effective", Made(cpu_list)),
    ("/sys/fs/cgroup/memory.high", Fixed("max\n")),
    ("/sys/fs/cgroup/memory.max", Fixed("max\n")),
    ("/sys/kernel/mm/transparent_hugepage/enabled", Fixed("always madvise [never]\n")),
    ("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size", Fixed("2097152\n")),
];

const CPU_DIRECTORY: &str = "/sys/devices/system/cpu";

pub(super) fn entry(k: &mut Kernel, path: &str) -> Option<Entry> {
    if let Some((_, contents)) = FILES.iter().find(|file| file.0 == path) {
        return Some(match contents {
            Fixed(text) => Entry::Text(text.as_bytes().to_vec()),
            Made(make) => Entry::Text(make(k).into_bytes()),
            Link(target) => Entry::Link(target.as_bytes().to_vec()),
        });
    }
    let cpus = || (0..k.config.cpus).map(|cpu| format!("cpu{cpu}"));
    let mut names = children(path, FILES.iter().map(|file| file.0));
    match path {
        "/proc" => names.extend(k.processes.keys().map(ToString::to_string)),
        CPU_DIRECTORY => names.extend(cpus()),
        _ if names.is_empty() && !cpus().any(|cpu| path == format!("{CPU_DIRECTORY}/{cpu}")) => return None,
        _ => {}
    }
    Some(Entry::Directory(names))
}

pub(super) fn cpu_list(k: &mut Kernel) -> String {
    format!("0-{}\n", k.config.cpus - 1)
}

fn cpuinfo(k: &mut Kernel) -> String {
    let (count, level) = (k.config.cpus, k.cpu_level());
    let ((model, stepping), brand, flags) = (level.model(), level.brand(), level.flags());
    let describe = |cpu| {
        format!(
            "processor\t: {cpu}\nvendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: {model}\nmodel name\t: {brand}\n\
             stepping\t: {stepping}\ncpu MHz\t\t: 1000.000\ncache size\t: 16384 KB\nphysical id\t: 0\n\
             siblings\t: {count}\ncore id\t\t: {cpu}\ncpu cores\t: {count}\nflags\t\t: {flags}\n\n"
        )
    };
    (0..k.config.cpus).map(describe).collect()
}

fn meminfo(_: &mut Kernel) -> String {
    let all = ["MemTotal", "MemFree", "MemAvailable"].map(|name| (name, MEMORY_SIZE >> 10));
    let none =
        ["Buffers", "Cached", "Active", "Inactive", "SwapTotal", "SwapFree", "Shmem"].map(|name| (name, 0));
    let lines = all.into_iter().chain(none).chain([("Hugepagesize", 2048)]);
    lines.map(|(name, kib)| format!("{:16}{kib:8} kB\n", format!("{name}:"))).collect()
}

fn stat(k: &mut Kernel) -> String {
    let (ticks, boot) = (k.now() / TICK, (k.clock.date() - k.now()) / SECOND);
    let line = |name: String, idle: u64| format!("{name} 0 0 0 {idle} 0 0 0 0 0 0\n");
    let cpus: String = (0..k.config.cpus).map(|cpu| line(format!("cpu{cpu}"), ticks)).collect();
    format!(
        "{}{cpus}intr 0\nctxt 0\nbtime {boot}\nprocs_running 1\n",
        line("cpu ".into(), ticks * u64::from(k.config.cpus))
    )
}

fn uuid(k: &mut Kernel) -> String {
    let digits = format!("{:016x}{:016x}", k.random.draw(), k.random.draw());
    format!(
        "{}-{}-4{}-8{}-{}\n",
        &digits[..8],
        &digits[8..12],
        &digits[13..16],
        &digits[17..20],
        &digits[20..]
    )
}
