//! The files in /proc and /sys that describe the whole machine.

use super::{Entry, children, cpu_ranges, cpus, size_line};
use crate::Kernel;
use crate::abi::PAGE_SIZE;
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
    ("/proc/cgroups", Fixed(CGROUPS)),
    ("/proc/cmdline", Fixed("root=/dev/root rw\n")),
    ("/proc/cpuinfo", Made(cpus::cpuinfo)),
    ("/proc/diskstats", Fixed("")),
    ("/proc/filesystems", Fixed(FILE_SYSTEMS)),
    ("/proc/loadavg", Made(|k| format!("0.00 0.00 0.00 1/{} {}\n", k.tasks.len(), k.current))),
    ("/proc/meminfo", Made(meminfo)),
    ("/proc/mounts", Link("self/mounts")),
    ("/proc/partitions", Fixed("major minor  #blocks  name\n\n")),
    ("/proc/net/if_inet6", Made(|_| crate::net::interfaces::ipv6_address_list())),
    ("/proc/self", Link("")),
    ("/proc/stat", Made(stat)),
    ("/proc/swaps", Fixed("Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n")),
    ("/proc/sys/fs/file-max", Fixed("9223372036854775807\n")),
    ("/proc/sys/fs/nr_open", Fixed("1048576\n")),
    ("/proc/sys/fs/pipe-max-size", Fixed("1048576\n")),
    ("/proc/sys/kernel/cap_last_cap", Fixed("40\n")),
    ("/proc/sys/kernel/core_pattern", Fixed("core\n")),
    ("/proc/sys/kernel/hostname", Made(|k| format!("{}\n", String::from_utf8_lossy(&k.host_name)))),
    ("/proc/sys/kernel/ngroups_max", Fixed("65536\n")),
    ("/proc/sys/kernel/osrelease", Made(|_| format!("{}\n", machine::RELEASE))),
    ("/proc/sys/kernel/ostype", Fixed("Linux\n")),
    ("/proc/sys/kernel/pid_max", Fixed("99999999\n")),
    ("/proc/sys/kernel/random/boot_id", Fixed("00000000-0000-4000-8000-000000000000\n")),
    ("/proc/sys/kernel/random/uuid", Made(uuid)),
    ("/proc/sys/kernel/randomize_va_space", Fixed("0\n")),
    ("/proc/sys/kernel/shmall", Made(|_| format!("{}\n", MEMORY_SIZE / PAGE_SIZE))),
    ("/proc/sys/kernel/shmmax", Made(|_| format!("{MEMORY_SIZE}\n"))),
    ("/proc/sys/kernel/shmmni", Fixed("4096\n")),
    ("/proc/sys/kernel/threads-max", Fixed("524288\n")),
    ("/proc/sys/net/core/somaxconn", Fixed("4096\n")),
    ("/proc/sys/vm/max_map_count", Fixed("1048576\n")),
    ("/proc/sys/vm/mmap_min_addr", Fixed("65536\n")),
    ("/proc/sys/vm/nr_hugepages", Fixed("0\n")),
    ("/proc/sys/vm/overcommit_memory", Fixed("0\n")),
    ("/proc/sys/vm/overcommit_ratio", Fixed("50\n")),
    ("/proc/sys/vm/swappiness", Fixed("60\n")),
    ("/proc/uptime", Made(uptime)),
    ("/proc/version", Made(|_| format!("Linux version {} {}\n", machine::RELEASE, machine::VERSION))),
    ("/proc/vmstat", Made(vmstat)),
    // This only makes the directories above it; `cpus` answers for it and all that is below.
    ("/sys/devices/system/cpu", Fixed("")),
    ("/sys/fs/cgroup/cgroup.controllers", Fixed("cpuset cpu memory\n")),
    ("/sys/fs/cgroup/cpu.max", Fixed("max 100000\n")),
    ("/sys/fs/cgroup/cpuset.cpus.effective", Made(|k| cpu_ranges(machine::all_cpus(k)) + "\n")),
    ("/sys/fs/cgroup/memory.current", Made(|k| format!("{}\n", k.memory.charged_bytes()))),
    ("/sys/fs/cgroup/memory.high", Fixed("max\n")),
    ("/sys/fs/cgroup/memory.low", Fixed("0\n")),
    ("/sys/fs/cgroup/memory.max", Made(memory_max)),
    ("/sys/fs/cgroup/memory.peak", Made(|k| format!("{}\n", k.memory.most_charged_bytes()))),
    ("/sys/fs/cgroup/memory.stat", Made(memory_stat)),
    ("/sys/fs/cgroup/memory.swap.current", Fixed("0\n")),
    ("/sys/fs/cgroup/memory.swap.max", Fixed("0\n")),
    ("/sys/kernel/mm/transparent_hugepage/enabled", Made(|k| k.config.huge_pages.listing().to_owned())),
    ("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size", Fixed("2097152\n")),
];

const FILE_SYSTEMS: &str = "nodev\tsysfs\nnodev\ttmpfs\nnodev\tproc\nnodev\tcgroup2\nnodev\tdevpts\n\text4\n";
/// The controllers are all in the one hierarchy of version 2, which has the number 0.
const CGROUPS: &str = "#subsys_name\thierarchy\tnum_cgroups\tenabled\n\
                       cpuset\t0\t1\t1\ncpu\t0\t1\t1\ncpuacct\t0\t1\t1\nmemory\t0\t1\t1\n";

pub(super) fn entry(k: &mut Kernel, path: &str) -> Option<Entry> {
    if let Some((_, contents)) = FILES.iter().find(|(known, _)| *known == path) {
        return Some(match contents {
            Fixed(text) => Entry::Text(text.as_bytes().to_vec()),
            Made(make) => Entry::Text(make(k).into_bytes()),
            Link(target) => Entry::Link(target.as_bytes().to_vec()),
        });
    }
    let mut names = children(path, FILES.iter().map(|&(path, _)| path));
    if path == "/proc" {
        names.extend(k.processes.keys().map(ToString::to_string));
    }
    if names.is_empty() { None } else { Some(Entry::Directory(names)) }
}

/// Linux keeps the limit in whole pages.
fn memory_max(k: &mut Kernel) -> String {
    k.config.memory_limit.map_or("max\n".to_owned(), |bytes| format!("{}\n", bytes / PAGE_SIZE * PAGE_SIZE))
}

/// Files' pages are not charged. Programs subtract them to learn what cannot be reclaimed.
fn memory_stat(k: &mut Kernel) -> String {
    let anonymous = k.memory.charged_bytes();
    format!(
        "anon {anonymous}\nfile 0\ninactive_anon 0\nactive_anon {anonymous}\ninactive_file 0\nactive_file 0\n"
    )
}

/// The memory is shown as all free, so that no program sizes itself by what the others happen to use.
fn meminfo(_: &mut Kernel) -> String {
    let sizes = [
        ("MemTotal", MEMORY_SIZE),
        ("MemFree", MEMORY_SIZE),
        ("MemAvailable", MEMORY_SIZE),
        ("Buffers", 0),
        ("Cached", 0),
        ("SwapCached", 0),
        ("Active", 0),
        ("Inactive", 0),
        ("SwapTotal", 0),
        ("SwapFree", 0),
        ("Dirty", 0),
        ("Writeback", 0),
        ("AnonPages", 0),
        ("Mapped", 0),
        ("Shmem", 0),
        ("Slab", 0),
        ("SReclaimable", 0),
        ("CommitLimit", MEMORY_SIZE / 2),
        ("Committed_AS", 0),
        ("Hugepagesize", 2 << 20),
    ];
    sizes.into_iter().map(|(name, bytes)| size_line(name, bytes)).collect()
}

/// The machine has no swap, and nothing is ever paged in or out.
fn vmstat(_: &mut Kernel) -> String {
    format!("nr_free_pages {}\npgpgin 0\npgpgout 0\npswpin 0\npswpout 0\n", MEMORY_SIZE / PAGE_SIZE)
}

fn uptime(k: &mut Kernel) -> String {
    let seconds = k.now() / SECOND;
    let hundredths = k.now() / TICK % 100;
    format!("{seconds}.{hundredths:02} 0.00\n")
}

/// Every CPU is shown as idle since the machine booted.
fn stat(k: &mut Kernel) -> String {
    let ticks = k.now() / TICK;
    let boot_date = k.clock.boot_date() / SECOND;
    let all_ticks = ticks * u64::from(k.config.cpus);
    let mut text = format!("cpu  0 0 0 {all_ticks} 0 0 0 0 0 0\n");
    for cpu in 0..k.config.cpus {
        text += &format!("cpu{cpu} 0 0 0 {ticks} 0 0 0 0 0 0\n");
    }
    let switches = k.context_switches();
    text + &format!("intr 0\nctxt {switches}\nbtime {boot_date}\nprocs_running 1\n")
}

/// A random UUID, of version 4 and variant 1.
fn uuid(k: &mut Kernel) -> String {
    let mut halves = [[0; 8]; 2];
    if k.random.fill_securely(halves.as_flattened_mut()).is_err() {
        return String::new();
    }
    let [first, second] = halves.map(u64::from_le_bytes);
    let digits = format!("{first:016x}{second:016x}");
    format!(
        "{}-{}-4{}-8{}-{}\n",
        &digits[..8],
        &digits[8..12],
        &digits[13..16],
        &digits[17..20],
        &digits[20..]
    )
}
