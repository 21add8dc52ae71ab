//! Small per-thread and per-process settings: `prctl`, the TLS base and the personality.

use super::NAME_LIMIT;
use super::capabilities::Capability;
use crate::abi::{Addr, Errno, Nanos, Signal, text_field, until_nul};
use crate::memory::{ADDRESS_LIMIT, HugePages};
use crate::{Kernel, Sys};

/// Settings that the guest can read back, of which only the last changes anything here.
#[derive(Clone, Default)]
pub struct ProcessSettings {
    personality: u32,
    /// `None` is Linux's default. Our timers are exact, whatever it says.
    timer_slack: Option<Nanos>,
    not_dumpable: bool,
    no_new_privileges: bool,
    no_huge_pages: bool,
}

impl Kernel {
    /// The setting that holds for the current process.
    pub(crate) fn huge_pages(&self) -> HugePages {
        if self.process().inherited.settings.no_huge_pages {
            HugePages::Never
        } else {
            self.config.huge_pages
        }
    }
}

pub fn arch_prctl(k: &mut Kernel, command: u32, address: Addr) -> Sys<()> {
    const ARCH_SET_GS: u32 = 0x1001;
    const ARCH_SET_FS: u32 = 0x1002;
    const ARCH_GET_FS: u32 = 0x1003;
    const ARCH_GET_GS: u32 = 0x1004;
    let (context, memory) = k.running();
    match command {
        ARCH_SET_FS | ARCH_SET_GS if address >= ADDRESS_LIMIT => return Err(Errno::EPERM.into()),
        ARCH_SET_FS => context.fs_base = address.0,
        ARCH_SET_GS => context.gs_base = address.0,
        ARCH_GET_FS => memory.write(address.into(), context.fs_base)?,
        ARCH_GET_GS => memory.write(address.into(), context.gs_base)?,
        // The rest concern features that our CPU does not have, such as shadow stacks.
        _ => return Err(Errno::EINVAL.into()),
    }
    Ok(())
}

/// Declares `prctl`'s options in Linux 6.1 on x86-64, so that a warning can name each.
macro_rules! prctl_options {
    (answered: $($name:ident = $number:literal),*; missing: $($absent:ident = $absent_number:literal),*;) => {
        $(const $name: i32 = $number;)*

        fn missing_option(number: i32) -> Option<&'static str> {
            match number {
                $($absent_number => Some(stringify!($absent)),)*
                _ => None,
            }
        }
    };
}

// An option that is in neither list gets EINVAL and no warning, as on a Linux that was built without it.
// Programs probe so for seccomp, for names of mappings, and for what later versions added.
prctl_options! {
    answered:
    PR_SET_PDEATHSIG = 1, PR_GET_PDEATHSIG = 2, PR_GET_DUMPABLE = 3, PR_SET_DUMPABLE = 4, PR_GET_KEEPCAPS = 7,
    PR_SET_KEEPCAPS = 8, PR_SET_NAME = 15, PR_GET_NAME = 16, PR_CAPBSET_READ = 23, PR_CAPBSET_DROP = 24,
    PR_GET_SECUREBITS = 27, PR_SET_TIMERSLACK = 29, PR_GET_TIMERSLACK = 30, PR_SET_CHILD_SUBREAPER = 36,
    PR_GET_CHILD_SUBREAPER = 37, PR_SET_NO_NEW_PRIVS = 38, PR_GET_NO_NEW_PRIVS = 39, PR_GET_TID_ADDRESS = 40,
    PR_SET_THP_DISABLE = 41, PR_GET_THP_DISABLE = 42, PR_CAP_AMBIENT = 47;

    missing:
    PR_GET_TIMING = 13, PR_SET_TIMING = 14, PR_GET_TSC = 25, PR_SET_TSC = 26, PR_SET_SECUREBITS = 28,
    PR_TASK_PERF_EVENTS_DISABLE = 31, PR_TASK_PERF_EVENTS_ENABLE = 32, PR_MCE_KILL = 33, PR_MCE_KILL_GET = 34,
    PR_SET_MM = 35, PR_GET_SPECULATION_CTRL = 52, PR_SET_SPECULATION_CTRL = 53, PR_SET_IO_FLUSHER = 57,
    PR_GET_IO_FLUSHER = 58, PR_SET_SYSCALL_USER_DISPATCH = 59, PR_SCHED_CORE = 62;
}

/// Reads a value that must be 0 or 1.
fn as_switch(value: u64) -> Result<bool, Errno> {
    if value <= 1 { Ok(value == 1) } else { Err(Errno::EINVAL) }
}

pub fn prctl(k: &mut Kernel, option: i32, value: u64, second_value: u64) -> Sys<u64> {
    const DEFAULT_TIMER_SLACK: Nanos = 50_000;
    let address = Addr(value);
    let process = k.process_mut();
    let settings = &mut process.inherited.settings;
    match option {
        PR_SET_PDEATHSIG => {
            process.parent_death_signal = Signal::new_or_none(value.try_into().or(Err(Errno::EINVAL))?)?;
        }
        PR_GET_PDEATHSIG => {
            let number = process.parent_death_signal.map_or(0, Signal::number);
            k.memory.write(address.into(), number)?;
        }
        PR_SET_CHILD_SUBREAPER => process.adopts_orphans = value != 0,
        PR_GET_CHILD_SUBREAPER => {
            let adopts = i32::from(process.adopts_orphans);
            k.memory.write(address.into(), adopts)?;
        }
        PR_SET_NAME => {
            let name = match k.memory.read_string(address, NAME_LIMIT + 1) {
                Ok(name) => name,
                // A longer name is cut short.
                Err(_) => k.memory.read_array(address.into(), NAME_LIMIT)?,
            };
            k.task_mut().name = until_nul(&name).to_vec();
        }
        PR_GET_NAME => k.memory.write(address.into(), text_field::<{ NAME_LIMIT + 1 }>(&k.task().name))?,
        PR_GET_TID_ADDRESS => k.memory.write(address.into(), k.task().clear_tid)?,
        PR_SET_DUMPABLE => settings.not_dumpable = !as_switch(value)?,
        PR_GET_DUMPABLE => return Ok((!settings.not_dumpable).into()),
        PR_SET_NO_NEW_PRIVS if value != 1 => return Err(Errno::EINVAL.into()),
        PR_SET_NO_NEW_PRIVS => settings.no_new_privileges = true,
        PR_GET_NO_NEW_PRIVS => return Ok(settings.no_new_privileges.into()),
        PR_SET_THP_DISABLE => settings.no_huge_pages = value != 0,
        PR_GET_THP_DISABLE => return Ok(settings.no_huge_pages.into()),
        PR_SET_TIMERSLACK => settings.timer_slack = if value == 0 { None } else { Some(value) },
        PR_GET_TIMERSLACK => return Ok(settings.timer_slack.unwrap_or(DEFAULT_TIMER_SLACK)),
        _ => return Ok(prctl_on_capabilities(k, option, value, second_value)?),
    }
    Ok(0)
}

/// Answers the options that concern capabilities, and refuses all that are left.
fn prctl_on_capabilities(k: &mut Kernel, option: i32, value: u64, second_value: u64) -> Result<u64, Errno> {
    const SECBIT_KEEP_CAPS: u64 = 1 << 4;
    const PR_CAP_AMBIENT_IS_SET: u64 = 1;
    const PR_CAP_AMBIENT_RAISE: u64 = 2;
    const PR_CAP_AMBIENT_LOWER: u64 = 3;
    const PR_CAP_AMBIENT_CLEAR_ALL: u64 = 4;
    let may_drop = k.is_capable(Capability::SETPCAP);
    let capabilities = &mut k.process_mut().inherited.credentials.capabilities;
    match option {
        PR_SET_KEEPCAPS => capabilities.are_kept = as_switch(value)?,
        PR_GET_KEEPCAPS => return Ok(capabilities.are_kept.into()),
        PR_GET_SECUREBITS => return Ok(if capabilities.are_kept { SECBIT_KEEP_CAPS } else { 0 }),
        PR_CAPBSET_READ => return Ok((capabilities.bounding & Capability::new(value)?.bit() != 0).into()),
        PR_CAPBSET_DROP if !may_drop => return Err(Errno::EPERM),
        PR_CAPBSET_DROP => capabilities.bounding &= !Capability::new(value)?.bit(),
        // The ambient set is always empty.
        PR_CAP_AMBIENT => match value {
            PR_CAP_AMBIENT_IS_SET | PR_CAP_AMBIENT_LOWER => _ = Capability::new(second_value)?,
            PR_CAP_AMBIENT_CLEAR_ALL => {}
            PR_CAP_AMBIENT_RAISE => return Err(k.unsupported("prctl PR_CAP_AMBIENT_RAISE", Errno::EPERM)),
            _ => return Err(Errno::EINVAL),
        },
        _ => {
            return Err(match missing_option(option) {
                Some(name) => k.unsupported(format!("prctl {name}"), Errno::EINVAL),
                None => Errno::EINVAL,
            });
        }
    }
    Ok(0)
}

bitflags::bitflags! {
    /// The flags of a personality. Its low byte is a kind of system, where 0 is Linux.
    #[derive(Clone, Copy)]
    struct PersonalityFlags: u32 {
        const UNAME26 = 0x2_0000;
        const ADDR_NO_RANDOMIZE = 0x4_0000;
        const FDPIC_FUNCPTRS = 0x8_0000;
        const MMAP_PAGE_ZERO = 0x10_0000;
        const ADDR_COMPAT_LAYOUT = 0x20_0000;
        const READ_IMPLIES_EXEC = 0x40_0000;
        const ADDR_LIMIT_32BIT = 0x80_0000;
        const SHORT_INODE = 0x100_0000;
        const WHOLE_SECONDS = 0x200_0000;
        const STICKY_TIMEOUTS = 0x400_0000;
        const ADDR_LIMIT_3GB = 0x800_0000;
    }
}

pub fn personality(k: &mut Kernel, new: u32) -> Sys<u32> {
    const QUERY: u32 = u32::MAX;
    const PER_LINUX32: u32 = 8;
    let old = k.process().inherited.settings.personality;
    if new == QUERY {
        return Ok(old);
    }
    let missing = PersonalityFlags::from_bits_retain(new).difference(PersonalityFlags::ADDR_NO_RANDOMIZE);
    if !missing.is_empty() {
        let name = match missing.iter_names().next() {
            Some((flag, _)) => format!("the personality flag {flag}"),
            None if missing.bits() == PER_LINUX32 => "the personality PER_LINUX32".to_owned(),
            None => "any personality but PER_LINUX".to_owned(),
        };
        return Err(k.unsupported(name, Errno::EINVAL).into());
    }
    k.process_mut().inherited.settings.personality = new;
    Ok(old)
}
