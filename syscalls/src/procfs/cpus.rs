//! /proc/cpuinfo and /sys/devices/system/cpu, which agree with CPUID.
//!
//! The machine has one package, with one thread on each core. Only the last cache is shared.

use super::{Entry, children, cpu_ranges};
use crate::{CpuLevel, Kernel, cpuid, machine};

/// The names and texts of some files.
type FileTexts = Vec<(String, String)>;

struct Cache {
    kind: &'static str,
    level: u32,
    line_bytes: u32,
    ways: u32,
    sets: u32,
}

impl Cache {
    fn kib(&self) -> u32 {
        self.line_bytes * self.ways * self.sets / 1024
    }
}

/// The caches as CPUID's leaf 4 describes them.
fn caches(level: CpuLevel) -> Vec<Cache> {
    const CACHE_LEAF: u32 = 4;
    let describe = |index| {
        let [eax, ebx, ecx, _] = cpuid(level, CACHE_LEAF, index);
        let kind = match eax & 0x1f {
            1 => "Data",
            2 => "Instruction",
            3 => "Unified",
            _ => return None,
        };
        // Each count is stored less one.
        Some(Cache {
            kind,
            level: eax >> 5 & 7,
            line_bytes: (ebx & 0xfff) + 1,
            ways: (ebx >> 22) + 1,
            sets: ecx + 1,
        })
    };
    (0..).map_while(describe).collect()
}

/// What lies at `path` below /sys/devices/system/cpu.
pub(super) fn entry(k: &Kernel, path: &[&str]) -> Option<Entry> {
    let all = cpu_ranges(machine::all_cpus(k));
    let mut files: FileTexts = vec![
        ("isolated".into(), String::new()),
        ("kernel_max".into(), (u64::BITS - 1).to_string()),
        ("offline".into(), String::new()),
        ("online".into(), all.clone()),
        ("possible".into(), all.clone()),
        ("present".into(), all),
    ];
    for cpu in 0..k.config.cpus {
        let directory = format!("cpu{cpu}");
        if path.first().is_none_or(|first| *first == directory) {
            files.extend(
                files_of(k, cpu).into_iter().map(|(name, text)| (format!("{directory}/{name}"), text)),
            );
        }
    }
    let path = path.join("/");
    if let Some((_, text)) = files.iter().find(|(name, _)| *name == path) {
        return Some(Entry::text(format!("{text}\n")));
    }
    let names = children(&path, files.iter().map(|(name, _)| name.as_str()));
    if names.is_empty() { None } else { Some(Entry::Directory(names)) }
}

/// A set of CPUs in hexadecimal, with a comma between its halves if the machine needs both.
fn cpu_mask(k: &Kernel, set: u64) -> String {
    if k.config.cpus <= 32 { format!("{set:x}") } else { format!("{:x},{:08x}", set >> 32, set as u32) }
}

/// The files below one CPU's directory.
fn files_of(k: &Kernel, cpu: u32) -> FileTexts {
    let itself = 1 << cpu;
    let package = machine::all_cpus(k);
    let mut files: FileTexts = vec![
        ("online".into(), "1".into()),
        ("topology/core_id".into(), cpu.to_string()),
        ("topology/die_id".into(), "0".into()),
        ("topology/physical_package_id".into(), "0".into()),
    ];
    let groups = [
        ("core_cpus", itself),
        ("thread_siblings", itself),
        ("core_siblings", package),
        ("die_cpus", package),
        ("package_cpus", package),
    ];
    for (name, set) in groups {
        files.push((format!("topology/{name}"), cpu_mask(k, set)));
        files.push((format!("topology/{name}_list"), cpu_ranges(set)));
    }
    let caches = caches(k.cpu_level());
    for (index, cache) in caches.iter().enumerate() {
        let users = if index + 1 == caches.len() { package } else { itself };
        let facts = [
            ("coherency_line_size", cache.line_bytes.to_string()),
            ("id", users.trailing_zeros().to_string()),
            ("level", cache.level.to_string()),
            ("number_of_sets", cache.sets.to_string()),
            ("physical_line_partition", "1".to_owned()),
            ("shared_cpu_list", cpu_ranges(users)),
            ("shared_cpu_map", cpu_mask(k, users)),
            ("size", format!("{}K", cache.kib())),
            ("type", cache.kind.to_owned()),
            ("ways_of_associativity", cache.ways.to_string()),
        ];
        files.extend(facts.map(|(name, text)| (format!("cache/index{index}/{name}"), text)));
    }
    files
}

pub(super) fn cpuinfo(k: &mut Kernel) -> String {
    let count = k.config.cpus;
    let level = k.cpu_level();
    let (model, stepping) = level.model();
    let brand = level.brand();
    let flags = level.flags();
    let cache_kib = caches(level).last().map_or(0, Cache::kib);
    let describe = |cpu| {
        format!(
            "processor\t: {cpu}\nvendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: {model}\nmodel name\t: {brand}\n\
             stepping\t: {stepping}\ncpu MHz\t\t: 1000.000\ncache size\t: {cache_kib} KB\nphysical id\t: 0\n\
             siblings\t: {count}\ncore id\t\t: {cpu}\ncpu cores\t: {count}\nflags\t\t: {flags}\n\
             bogomips\t: 2000.00\nclflush size\t: 64\ncache_alignment\t: 64\n\n"
        )
    };
    (0..count).map(describe).collect()
}
