//! The machine that the guest believes it runs on, which is the same on every host.

use crate::abi::{Addr, Errno, Pid, Ptr, guest_struct, text_field};
use crate::memory::MEMORY_SIZE;
use crate::{Kernel, Sys};

pub const RELEASE: &str = "6.1.0";
pub const VERSION: &str = "#1 SMP emumassif";
pub const BRAND: &str = "emumassif virtual x86-64-v2 CPU";
/// CPUID leaf 1's EDX, which Linux also passes as `AT_HWCAP`.
pub const BASIC_FEATURES: u32 = 0x078b_fbfd;

/// EAX, EBX, ECX and EDX for a CPUID leaf: x86-64-v2 with AES and PCLMUL.
///
/// The model is a Silvermont Atom, which had just these features. On it glibc avoids the SSE4.2 string
/// instructions, which are slow to emulate.
pub fn cpuid(leaf: u32) -> [u32; 4] {
    let words = |text: &[u8]| std::array::from_fn(|at| u32::from_le_bytes(text.as_chunks().0[at]));
    match leaf {
        0 => words(b"\x02\0\0\0GenuntelineI"),
        1 => [0x0004_06d8, 0x0000_0800, 0x0298_2203, BASIC_FEATURES],
        // Cache descriptors: 32 KiB each for data and code, 2 MiB at level 2 and 16 MiB at level 3.
        2 => [0x7d30_2c01, 0x0000_004d, 0, 0],
        0x8000_0000 => [0x8000_0004, 0, 0, 0],
        0x8000_0001 => [0, 0, 1, 0x2010_0800],
        0x8000_0002..=0x8000_0004 => {
            words(&text_field::<48>(BRAND.as_bytes())[(leaf as usize % 8 - 2) * 16..])
        }
        _ => [0; 4],
    }
}

pub fn uname(k: &mut Kernel, out: Ptr<[[u8; 65]; 6]>) -> Sys<()> {
    let fields: [&[u8]; 6] =
        [b"Linux", &k.host_name, RELEASE.as_bytes(), VERSION.as_bytes(), b"x86_64", b"(none)"];
    Ok(k.memory.write(out, fields.map(text_field))?)
}

guest_struct! {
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
        uptime: k.clock.now() / 1_000_000_000,
        total_memory: MEMORY_SIZE,
        free_memory: MEMORY_SIZE,
        tasks: k.tasks.len().min(u16::MAX.into()) as u64,
        memory_unit: 1,
        ..SystemInfo::default()
    };
    Ok(k.memory.write(out, info)?)
}

pub fn all_cpus(k: &Kernel) -> u64 {
    u64::MAX >> (64 - k.config.cpus)
}

pub fn sched_getaffinity(k: &mut Kernel, tid: Pid, size: u32, out: Ptr<u64>) -> Sys<u32> {
    if size == 0 || !size.is_multiple_of(8) {
        return Err(Errno::EINVAL.into());
    }
    let cpus = all_cpus(k) & k.task_or_self(tid)?.cpus;
    k.memory.write(out, cpus)?;
    Ok(8)
}

pub fn sched_setaffinity(k: &mut Kernel, tid: Pid, size: u32, mask: Addr) -> Sys<()> {
    let mut bytes = [0; 8];
    k.memory.read_bytes(mask, &mut bytes[..size.min(8) as usize])?;
    let (all, task) = (all_cpus(k), k.task_or_self(tid)?);
    task.cpus = Some(u64::from_le_bytes(bytes) & all).filter(|&cpus| cpus != 0).ok_or(Errno::EINVAL)?;
    Ok(())
}

pub fn getcpu(k: &mut Kernel, cpu: Ptr<u32>, node: Ptr<u32>) -> Sys<()> {
    k.memory.write_optional(cpu, k.task().cpus.trailing_zeros())?;
    Ok(k.memory.write_optional(node, 0)?)
}
