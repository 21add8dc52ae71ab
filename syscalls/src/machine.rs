//! The machine that the guest believes it runs on, which is the same on every host: the syscalls
//! that describe it, and the facts that /proc repeats.

use crate::abi::{Addr, Errno, Pid, Ptr, guest_struct, text_field};
use crate::memory::MEMORY_SIZE;
use crate::time::SECOND;
use crate::{Kernel, Sys};

pub const RELEASE: &str = "6.1.0";
pub const VERSION: &str = "#1 SMP emumassif";

/// Linux's `utsname`: the system, host name, release, version, machine and domain name.
type SystemNames = [[u8; 65]; 6];

/// The size of the kernel's set of CPUs, which has a bit for each of at most 64.
const CPU_SET_BYTES: u32 = 8;

pub fn uname(k: &mut Kernel, out: Ptr<SystemNames>) -> Sys<()> {
    let fields: [&[u8]; 6] =
        [b"Linux", &k.host_name, RELEASE.as_bytes(), VERSION.as_bytes(), b"x86_64", b"(none)"];
    Ok(k.memory.write(out, fields.map(text_field))?)
}

guest_struct! {
    /// Linux's `sysinfo`.
    pub struct SystemInfo {
        uptime: u64,
        loads: [u64; 3],
        total_memory: u64,
        free_memory: u64,
        shared_buffers_and_swap: [u64; 4],
        tasks: u64,
        high_memory: [u64; 2],
        memory_unit: u64,
    }
}

pub fn sysinfo(k: &mut Kernel, out: Ptr<SystemInfo>) -> Sys<()> {
    let info = SystemInfo {
        uptime: k.clock.now() / SECOND,
        total_memory: MEMORY_SIZE,
        free_memory: MEMORY_SIZE,
        tasks: k.tasks.len().min(u16::MAX.into()) as u64,
        memory_unit: 1,
        ..SystemInfo::default()
    };
    Ok(k.memory.write(out, info)?)
}

/// The set of the machine's CPUs.
pub fn all_cpus(k: &Kernel) -> u64 {
    u64::MAX >> (64 - k.config.cpus)
}

pub fn sched_getaffinity(k: &mut Kernel, tid: Pid, size: u32, out: Ptr<u64>) -> Sys<u32> {
    if size == 0 || !size.is_multiple_of(CPU_SET_BYTES) {
        return Err(Errno::EINVAL.into());
    }
    let cpus = all_cpus(k) & k.task_or_self(tid)?.cpus;
    k.memory.write(out, cpus)?;
    Ok(CPU_SET_BYTES)
}

pub fn sched_setaffinity(k: &mut Kernel, tid: Pid, size: u32, mask: Addr) -> Sys<()> {
    let mut bytes = [0; CPU_SET_BYTES as usize];
    k.memory.read_bytes(mask, &mut bytes[..size.min(CPU_SET_BYTES) as usize])?;
    let cpus = u64::from_le_bytes(bytes) & all_cpus(k);
    let task = k.task_or_self(tid)?;
    if cpus == 0 {
        return Err(Errno::EINVAL.into());
    }
    task.cpus = cpus;
    Ok(())
}

/// A thread always runs on the first CPU that it may use.
pub fn getcpu(k: &mut Kernel, cpu: Ptr<u32>, node: Ptr<u32>) -> Sys<()> {
    k.memory.write_optional(cpu, k.task().cpus.trailing_zeros())?;
    Ok(k.memory.write_optional(node, 0)?)
}
