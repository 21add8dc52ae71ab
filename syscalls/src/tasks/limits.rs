//! Resource limits, per getrlimit(2).

use super::capabilities::Capability;
use super::image::stack_bottom;
use crate::abi::{Errno, Limit, Pid, Ptr, SigInfo, Signal};
use crate::memory::ADDRESS_LIMIT;
use crate::time::SECOND;
use crate::{Config, Kernel, Sys, host};

pub const UNLIMITED: u64 = Limit::INFINITY;
/// Linux's default `fs.nr_open`.
const MOST_FILES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Resource(pub u32);

impl Resource {
    pub const CPU_TIME: Self = Self(0);
    pub const FILE_SIZE: Self = Self(1);
    pub const DATA: Self = Self(2);
    pub const STACK: Self = Self(3);
    pub const CORE: Self = Self(4);
    pub const PROCESSES: Self = Self(6);
    pub const OPEN_FILES: Self = Self(7);
    pub const LOCKED_MEMORY: Self = Self(8);
    pub const ADDRESS_SPACE: Self = Self(9);
    pub const PENDING_SIGNALS: Self = Self(11);
}

/// Linux's `RLIM_NLIMITS`.
const RESOURCE_COUNT: usize = 16;

/// A process's limits, by the resource's number.
#[derive(Clone)]
pub struct Limits(pub [Limit; RESOURCE_COUNT]);

impl Limits {
    /// Users set the stack, open-file and locked-memory limits, so those pass through. The rest are fixed.
    pub fn at_start(config: &Config) -> Self {
        let from_host = host::take_limits();
        let mut stack = from_host.stack;
        let mut open_files = from_host.open_files;
        let mut locked_memory = from_host.locked_memory;
        if config.hermetic.is_some() {
            locked_memory = Limit { soft: 8 << 20, hard: 8 << 20 };
            stack = Limit { soft: 8 << 20, hard: UNLIMITED };
            open_files = Limit { soft: 1024, hard: MOST_FILES };
        }
        if let Some(size) = config.stack_size {
            stack = Limit { soft: size, hard: stack.hard.max(size) };
        }
        let mut limits = [Limit { soft: UNLIMITED, hard: UNLIMITED }; RESOURCE_COUNT];
        let mut set = |resource: Resource, soft, hard| limits[resource.0 as usize] = Limit { soft, hard };
        set(Resource::STACK, stack.soft, stack.hard);
        set(Resource::OPEN_FILES, open_files.soft.min(MOST_FILES), open_files.hard.min(MOST_FILES));
        set(Resource::LOCKED_MEMORY, locked_memory.soft, locked_memory.hard);
        set(Resource::CORE, 0, UNLIMITED);
        set(Resource::PENDING_SIGNALS, 65536, 65536);
        Self(limits)
    }

    pub fn soft(&self, resource: Resource) -> u64 {
        self.0[resource.0 as usize].soft
    }
}

impl Kernel {
    /// Signals the process that ran last if it is past `RLIMIT_CPU`. The scheduler calls this after a slice.
    pub(super) fn enforce_cpu_limit(&mut self) {
        if !self.has_current_thread() || !self.process().is_alive() {
            return;
        }
        let process = self.process_mut();
        let pid = process.pid;
        let seconds = process.cpu_time / SECOND;
        let limit = &mut process.inherited.limits.0[Resource::CPU_TIME.0 as usize];
        if seconds < limit.soft {
            return;
        }
        let signal = if seconds >= limit.hard {
            Signal::KILL
        } else {
            // This is how Linux repeats the warning once a second, and `getrlimit` shows it.
            limit.soft += 1;
            Signal::XCPU
        };
        self.send_to_process(pid, SigInfo::new(signal, SigInfo::KERNEL));
    }

    /// Whether `RLIMIT_NPROC` forbids the current process another child or thread.
    pub(super) fn is_at_process_limit(&self) -> bool {
        let limit = self.limit(Resource::PROCESSES);
        let user = self.process().inherited.credentials.user.real;
        let is_exempt =
            user == 0 || self.is_capable(Capability::SYS_RESOURCE) || self.is_capable(Capability::SYS_ADMIN);
        if limit == UNLIMITED || is_exempt {
            return false;
        }
        let owned = self.processes.values().filter(|process| process.inherited.credentials.user.real == user);
        // A zombie has no threads, and still counts.
        owned.map(|process| process.threads.len().max(1) as u64).sum::<u64>() >= limit
    }
}

pub fn getrlimit(k: &mut Kernel, resource: Resource, old: Ptr<Limit>) -> Sys<()> {
    let limit = exchange(k, Pid(0), resource, None)?;
    Ok(k.memory.write(old, limit)?)
}

pub fn setrlimit(k: &mut Kernel, resource: Resource, new: Ptr<Limit>) -> Sys<()> {
    let new = k.memory.read(new)?;
    exchange(k, Pid(0), resource, Some(new))?;
    Ok(())
}

pub fn prlimit64(k: &mut Kernel, pid: Pid, resource: Resource, new: Ptr<Limit>, old: Ptr<Limit>) -> Sys<()> {
    let new = k.memory.read_optional(new)?;
    let limit = exchange(k, pid, resource, new)?;
    Ok(k.memory.write_optional(old, limit)?)
}

/// Returns a process's limit, and gives it the new one if there is one.
fn exchange(k: &mut Kernel, pid: Pid, resource: Resource, new: Option<Limit>) -> Result<Limit, Errno> {
    let may_raise = k.is_capable(Capability::SYS_RESOURCE);
    let process = k.process_or_self(pid)?;
    let space = process.space;
    let limit = process.inherited.limits.0.get_mut(resource.0 as usize).ok_or(Errno::EINVAL)?;
    let Some(new) = new else { return Ok(*limit) };
    if new.soft > new.hard {
        return Err(Errno::EINVAL);
    }
    if (new.hard > limit.hard && !may_raise) || (resource == Resource::OPEN_FILES && new.hard > MOST_FILES) {
        return Err(Errno::EPERM);
    }
    let old = std::mem::replace(limit, new);
    if resource == Resource::CPU_TIME && new.soft != UNLIMITED {
        k.scheduler.checks_cpu_limits = true;
    }
    if resource == Resource::DATA && new.soft != UNLIMITED {
        k.warn("RLIMIT_DATA is not enforced");
    }
    if resource == Resource::STACK && space == k.memory.current() {
        grow_stack(k, new.soft);
    }
    Ok(old)
}

/// Compilers raise the limit while they run, and count on the room.
fn grow_stack(k: &mut Kernel, limit: u64) {
    let Some((stack, mapping)) = k.memory.mapping_at(ADDRESS_LIMIT - 1) else { return };
    let growth = stack_bottom(limit)..stack.start;
    if !growth.is_empty() && k.memory.is_free(growth.clone()) {
        let _ = k.memory.map(growth, mapping.clone());
    }
}
