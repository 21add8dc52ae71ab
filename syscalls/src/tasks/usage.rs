//! What threads and processes have used, for `getrusage`, the wait calls and /proc.

use std::ops::AddAssign;

use super::{Life, Pid, Process};
use crate::abi::{Errno, Nanos, Ptr, Timeval, guest_struct};
use crate::{Kernel, Sys};

/// How often a thread has left the CPU.
#[derive(Clone, Copy, Default)]
pub struct Switches {
    /// It had to wait.
    pub voluntary: u64,
    /// It could have gone on, but it was another's turn.
    pub involuntary: u64,
}

impl AddAssign for Switches {
    fn add_assign(&mut self, other: Self) {
        self.voluntary += other.voluntary;
        self.involuntary += other.involuntary;
    }
}

/// The use of one thread, or of several threads and processes together.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub cpu_time: Nanos,
    /// The largest resident size, in bytes, that any one of them reached.
    pub max_rss: u64,
    pub switches: Switches,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.cpu_time += other.cpu_time;
        self.max_rss = self.max_rss.max(other.max_rss);
        self.switches += other.switches;
    }
}

guest_struct! {
    /// `rusage`.
    pub struct UsageRecord {
        user_time: Timeval,
        system_time: Timeval,
        max_rss_kib: u64,
        /// These count page faults, blocks and things that Linux leaves at zero too.
        other_counts: [u64; 11],
        voluntary_switches: u64,
        involuntary_switches: u64,
    }
}

impl From<Usage> for UsageRecord {
    fn from(usage: Usage) -> Self {
        Self {
            user_time: usage.cpu_time.into(),
            max_rss_kib: usage.max_rss / 1024,
            voluntary_switches: usage.switches.voluntary,
            involuntary_switches: usage.switches.involuntary,
            ..Self::default()
        }
    }
}

impl Kernel {
    /// What a process has used in all its threads and programs, without its children.
    pub(super) fn usage_of(&self, process: &Process) -> Usage {
        let mut switches = process.switches_of_ended_threads;
        for tid in &process.threads {
            switches += self.tasks[tid].switches;
        }
        Usage { cpu_time: process.cpu_time, max_rss: self.max_rss_of(process), switches }
    }

    fn max_rss_of(&self, process: &Process) -> u64 {
        match process.life {
            Life::Zombie(_) => process.earlier_max_rss,
            _ => process.earlier_max_rss.max(self.memory.max_rss(process.space)),
        }
    }

    /// Call before a process leaves its memory. As in Linux, its largest size outlasts `execve` and exit.
    pub(super) fn remember_max_rss(&mut self, pid: Pid) {
        self.process_with(pid).earlier_max_rss = self.max_rss_of(&self.processes[&pid]);
    }
}

pub fn getrusage(k: &mut Kernel, who: i32, out: Ptr<UsageRecord>) -> Sys<()> {
    const RUSAGE_CHILDREN: i32 = -1;
    const RUSAGE_SELF: i32 = 0;
    const RUSAGE_THREAD: i32 = 1;
    let process = k.process();
    let task = k.task();
    let usage = match who {
        RUSAGE_CHILDREN => process.children_usage,
        RUSAGE_SELF => k.usage_of(process),
        RUSAGE_THREAD => {
            Usage { cpu_time: task.cpu_time, max_rss: k.max_rss_of(process), switches: task.switches }
        }
        _ => return Err(Errno::EINVAL.into()),
    };
    Ok(k.memory.write(out, usage.into())?)
}
