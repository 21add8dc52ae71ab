//! Resource limits, per getrlimit(2).

use super::image::stack_bottom;
use crate::abi::{Errno, Pid, Ptr, guest_struct};
use crate::memory::ADDRESS_LIMIT;
use crate::{Config, Kernel, Sys, host};

pub const UNLIMITED: u64 = u64::MAX;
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
    pub const OPEN_FILES: Self = Self(7);
    pub const ADDRESS_SPACE: Self = Self(9);
    pub const PENDING_SIGNALS: Self = Self(11);
}

guest_struct! {
    pub struct Limit {
        pub soft: u64,
        pub hard: u64,
    }
}

#[derive(Clone)]
pub struct Limits(pub [Limit; 16]);

impl Limits {
    /// Users set the stack and open-file limits for a program, so those pass through. The rest are fixed.
    pub fn at_start(config: &Config) -> Self {
        let mut limits = [Limit { soft: UNLIMITED, hard: UNLIMITED }; 16];
        let mut set = |resource: Resource, soft, hard| limits[resource.0 as usize] = Limit { soft, hard };
        let (from_host, stack_size) = (host::take_limits(), config.stack_size);
        let [stack, files] =
            if config.hermetic.is_some() { [(8 << 20, UNLIMITED), (1024, MOST_FILES)] } else { from_host };
        set(Resource::STACK, stack_size.unwrap_or(stack.0), stack.1.max(stack_size.unwrap_or(0)));
        set(Resource::OPEN_FILES, files.0.min(MOST_FILES), files.1.min(MOST_FILES));
        set(Resource::CORE, 0, UNLIMITED);
        set(Resource::PENDING_SIGNALS, 65536, 65536);
        Self(limits)
    }

    pub fn soft(&self, resource: Resource) -> u64 {
        self.0[resource.0 as usize].soft
    }
}

pub fn getrlimit(k: &mut Kernel, resource: Resource, old: Ptr<Limit>) -> Sys<()> {
    let limit = exchange(k, Pid(0), resource, None)?;
    Ok(k.memory.write(old, limit)?)
}

pub fn setrlimit(k: &mut Kernel, resource: Resource, new: Ptr<Limit>) -> Sys<()> {
    let new = k.memory.read(new)?;
    Ok(exchange(k, Pid(0), resource, Some(new)).map(drop)?)
}

pub fn prlimit64(k: &mut Kernel, pid: Pid, resource: Resource, new: Ptr<Limit>, old: Ptr<Limit>) -> Sys<()> {
    let new = k.memory.read_optional(new)?;
    let limit = exchange(k, pid, resource, new)?;
    Ok(k.memory.write_optional(old, limit)?)
}

fn exchange(k: &mut Kernel, pid: Pid, resource: Resource, new: Option<Limit>) -> Result<Limit, Errno> {
    let is_root = k.process().inherited.credentials.user.effective == 0;
    let process = k.process_or_self(pid)?;
    let (space, limit) =
        (process.space, process.inherited.limits.0.get_mut(resource.0 as usize).ok_or(Errno::EINVAL)?);
    let Some(new) = new else { return Ok(*limit) };
    if new.soft > new.hard {
        return Err(Errno::EINVAL);
    }
    if (new.hard > limit.hard && !is_root) || (resource == Resource::OPEN_FILES && new.hard > MOST_FILES) {
        return Err(Errno::EPERM);
    }
    let old = std::mem::replace(limit, new);
    if matches!(resource, Resource::CPU_TIME | Resource::DATA) && new.soft != UNLIMITED {
        k.warn("RLIMIT_CPU and RLIMIT_DATA are not enforced");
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
