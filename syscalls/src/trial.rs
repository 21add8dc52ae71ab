//! The kernel of a throwaway copy of a process, in which the profiler calls the guest's allocator to see what it does.
//!
//! The copy is no task. It has no turns and spends no time, its syscalls only change its own memory, and it asks the host
//! for nothing but pages of mapped files. So a run, and a recording of it, are the same with trials as without.

use std::collections::BTreeSet;

use crate::abi::{Addr, Context, Errno, Fd, Prot, Registers};
use crate::memory::calls::{self, MapFlags};
use crate::memory::{Memory, OpenCopy, advice};
use crate::time::SECOND;
use crate::{Halt, Kernel, Sys, table};

/// The instant that a copy is made of.
pub enum TrialStart<'a> {
    /// The one that was given to [`Memory::keep_instant`].
    Kept,
    /// The present, at which the process's other threads have these registers.
    Present(&'a [Context]),
}

/// What has become of a syscall in a copy.
#[derive(PartialEq)]
pub enum TrialAnswer {
    Done,
    /// The thread waits for another, or has woken one. It goes on as if it had been woken itself.
    Yields,
    /// The call would reach beyond the copy, so it has failed.
    Refused,
}

/// A copy of the current process, whose memory is current until this is dropped.
pub struct Trial<'a> {
    kernel: &'a mut Kernel,
    open: Option<OpenCopy>,
    events_before: usize,
    said_before: BTreeSet<String>,
    /// The thread pointer of a thread that is outside its allocator, unless a signal has killed it there.
    pub thread_pointer: Addr,
    /// The other threads that were computing. They may hold locks.
    pub running_threads: Vec<Context>,
}

impl Kernel {
    pub fn begin_trial(&mut self, start: &TrialStart) -> Option<Trial<'_>> {
        let ((thread_pointer, mut others), open) = match start {
            TrialStart::Kept => (self.memory.kept_threads()?, self.memory.open_copy_of_kept()?),
            TrialStart::Present(others) => {
                ((Addr(self.task().context.fs_base), others.to_vec()), self.memory.open_copy_of_present())
            }
        };
        others.retain(|context| !is_at_syscall(context, &mut self.memory));
        Some(Trial {
            open: Some(open),
            events_before: self.events.len(),
            said_before: self.already_said.clone(),
            thread_pointer,
            running_threads: others,
            kernel: self,
        })
    }

    /// Call this when a turn ends. The other threads have not moved since it began.
    #[inline]
    pub(crate) fn complete_kept_instant(&mut self) {
        if self.memory.kept_instant_lacks_threads() {
            let (running, process) = self.current_ids();
            let others = self.contexts_of(process).into_iter().filter(|&(thread, _)| thread != running);
            self.memory.keep_threads(others.map(|(_, context)| context).collect());
        }
    }
}

fn is_at_syscall(context: &Context, memory: &mut Memory) -> bool {
    const SYSCALL: [u8; 2] = [0x0f, 0x05];
    memory.read((Addr(context.regs.rip) - SYSCALL.len() as u64).into()) == Ok(SYSCALL)
}

impl Trial<'_> {
    pub fn memory(&mut self) -> &mut Memory {
        &mut self.kernel.memory
    }

    /// Carries out the syscall that a thread of the copy has stopped at.
    pub fn answer(&mut self, regs: &mut Registers) -> TrialAnswer {
        let Registers { rdi: first, rsi: second, rdx: third, r10: fourth, .. } = *regs;
        let k = &mut *self.kernel;
        let prot = Prot::from_bits_retain(third as u32);
        let flags = MapFlags::from_bits_retain(fourth as u32);
        let mut answer = TrialAnswer::Done;
        let result: Sys<u64> = match table::name(regs.rax).unwrap_or_default() {
            "brk" => calls::brk(k, Addr(first)).map(|end| end.0),
            "madvise" => advice::madvise(k, Addr(first), second, third as i32).map(|()| 0),
            "mmap" if flags.contains(MapFlags::ANONYMOUS) && !flags.contains(MapFlags::SHARED) => {
                calls::mmap(k, Addr(first), second, prot, flags, Fd(-1), 0).map(|start| start.0)
            }
            "mprotect" => calls::mprotect(k, Addr(first), second, prot).map(|()| 0),
            "munmap" => calls::munmap(k, Addr(first), second).map(|()| 0),
            "clock_gettime" => {
                let time = [k.now() / SECOND, k.now() % SECOND];
                k.memory.write(Addr(second).into(), time).map(|()| 0).map_err(Halt::from)
            }
            "futex" | "sched_yield" | "nanosleep" | "clock_nanosleep" => {
                answer = TrialAnswer::Yields;
                Ok(0)
            }
            _ => {
                answer = TrialAnswer::Refused;
                Err(Errno::ENOSYS.into())
            }
        };
        regs.rax = match result {
            Ok(value) => value,
            Err(Halt::Failed(errno)) => u64::from(errno.0).wrapping_neg(),
            Err(Halt::Wait(_)) => u64::from(Errno::EINTR.0).wrapping_neg(),
        };
        answer
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        if let Some(open) = self.open.take() {
            self.kernel.memory.close_copy(open);
        }
        self.kernel.events.truncate(self.events_before);
        self.kernel.already_said = std::mem::take(&mut self.said_before);
    }
}
