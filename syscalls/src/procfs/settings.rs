//! The files in /proc/PID that a program may write to. `files` hands each write to [`ProcSetting::store`].

use std::ops::RangeInclusive;

use super::Entry;
use crate::Kernel;
use crate::abi::{Errno, Pid, until_nul};
use crate::tasks::capabilities::Capability;

/// Linux's `TASK_COMM_LEN`, less the NUL.
const LONGEST_THREAD_NAME: usize = 15;
const OOM_SCORE_ADJUSTMENTS: RangeInclusive<i64> = -1000..=1000;
/// There is one bit for each kind of memory in core(5).
const CORE_DUMP_KINDS: i64 = 0x1ff;

/// Values that a process sets and its children inherit. They are only kept, since no core is ever dumped, and
/// the process that crosses the memory limit is the one that dies.
#[derive(Clone)]
pub struct WrittenSettings {
    oom_score_adjustment: i64,
    core_dump_filter: i64,
}

impl Default for WrittenSettings {
    fn default() -> Self {
        // By default Linux dumps anonymous memory, ELF headers and private huge pages.
        Self { oom_score_adjustment: 0, core_dump_filter: 0x33 }
    }
}

/// What a writable file sets, and for which thread or process.
#[derive(Clone, Copy)]
pub enum ProcSetting {
    ThreadName(Pid),
    OomScoreAdjustment(Pid),
    CoreDumpFilter(Pid),
}

impl WrittenSettings {
    pub(super) fn oom_score_adj(&self, pid: Pid) -> Entry {
        Entry::Writable(
            ProcSetting::OomScoreAdjustment(pid),
            format!("{}\n", self.oom_score_adjustment).into(),
        )
    }

    pub(super) fn coredump_filter(&self, pid: Pid) -> Entry {
        Entry::Writable(ProcSetting::CoreDumpFilter(pid), format!("{:08x}\n", self.core_dump_filter).into())
    }
}

impl ProcSetting {
    pub fn store(self, k: &mut Kernel, text: &[u8]) -> Result<(), Errno> {
        match self {
            Self::ThreadName(tid) => {
                k.task_or_self(tid)?.name = text[..text.len().min(LONGEST_THREAD_NAME)].to_vec();
            }
            Self::OomScoreAdjustment(pid) => {
                let adjustment = parse_number(text)?;
                if !OOM_SCORE_ADJUSTMENTS.contains(&adjustment) {
                    return Err(Errno::EINVAL);
                }
                if adjustment < 0 && !k.is_capable(Capability::SYS_RESOURCE) {
                    return Err(Errno::EACCES);
                }
                k.process_or_self(pid)?.inherited.proc_settings.oom_score_adjustment = adjustment;
            }
            Self::CoreDumpFilter(pid) => {
                let filter = parse_number(text)? & CORE_DUMP_KINDS;
                k.process_or_self(pid)?.inherited.proc_settings.core_dump_filter = filter;
            }
        }
        Ok(())
    }
}

/// Reads a number as C writes it: in decimal, or with a prefix for hexadecimal or octal.
fn parse_number(text: &[u8]) -> Result<i64, Errno> {
    let text = str::from_utf8(until_nul(text)).or(Err(Errno::EINVAL))?.trim();
    let number = if let Some(digits) = text.strip_prefix("0x") {
        i64::from_str_radix(digits, 16)
    } else if text.starts_with('0') {
        i64::from_str_radix(text, 8)
    } else {
        text.parse()
    };
    number.or(Err(Errno::EINVAL))
}
