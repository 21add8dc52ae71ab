//! What the session asks of a process, and does to it, for a snapshot or a debugger.
//!
//! None of this changes which thread is current, so it may be done in the middle of a turn. Whatever changes the
//! guest marks the run.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::{Life, OUTSIDE_PID, OpenSyscall};
use crate::abi::{Addr, Context, Errno, Pid, SigInfo, Signal};
use crate::files::as_path;
use crate::memory::{Memory, SpaceId};
use crate::{Kernel, table};

/// A syscall that a debugger has taken its thread out of, to call one of the program's functions.
pub struct CallSetAside {
    call: OpenSyscall,
    /// The call goes on when the debugger puts the instruction pointer back here.
    rip: u64,
}

impl Kernel {
    /// A process's threads in order of creation. One that has ended has none.
    pub fn threads_of(&self, pid: Pid) -> Vec<Pid> {
        self.processes.get(&pid).map_or_else(Vec::new, |process| process.threads.iter().copied().collect())
    }

    pub fn contexts_of(&self, pid: Pid) -> Vec<(Pid, Context)> {
        self.threads_of(pid).into_iter().map(|tid| (tid, self.tasks[&tid].context)).collect()
    }

    pub fn context_of(&self, tid: Pid) -> Option<Context> {
        Some(self.tasks.get(&tid)?.context)
    }

    pub fn name_of_thread(&self, tid: Pid) -> Option<&[u8]> {
        Some(&self.tasks.get(&tid)?.name)
    }

    /// The name of the syscall that a thread is in.
    pub fn call_of_thread(&self, tid: Pid) -> Option<&'static str> {
        table::name(self.tasks.get(&tid)?.call.as_ref()?.number)
    }

    /// Whether a process has not begun to end.
    pub fn is_alive(&self, pid: Pid) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.is_alive())
    }

    /// A process's memory, as long as it has any.
    pub fn space_of(&self, pid: Pid) -> Option<SpaceId> {
        let process = self.processes.get(&pid)?;
        if matches!(process.life, Life::Zombie(_)) { None } else { Some(process.space) }
    }

    /// Runs `action` with a process's memory current.
    pub fn with_memory_of<T>(&mut self, pid: Pid, action: impl FnOnce(&mut Memory) -> T) -> Option<T> {
        let space = self.space_of(pid)?;
        Some(self.memory.within(space, action))
    }

    pub fn auxiliary_vector_of(&mut self, pid: Pid) -> Option<Vec<u8>> {
        self.with_memory_of(pid, |memory| memory.layout().auxv.clone())
    }

    pub fn guest_executable_of(&self, pid: Pid) -> Option<&Path> {
        Some(as_path(&self.processes.get(&pid)?.inherited.executable))
    }

    /// Where a process's executable lies on the host.
    pub fn executable_of(&self, pid: Pid) -> Option<PathBuf> {
        let guest_path = &self.processes.get(&pid)?.inherited.executable;
        let unaliased = self.config.hermetic.as_ref().and_then(|hermetic| hermetic.unaliased(guest_path));
        let path = PathBuf::from(OsString::from_vec(unaliased.unwrap_or_else(|| guest_path.clone())));
        if let Some(container) = &self.config.container {
            return container.resolve(&path);
        }
        match &self.config.sysroot {
            Some(sysroot) if sysroot.owns(&path) || !path.exists() => sysroot.resolve(&path),
            _ => Some(path),
        }
    }

    pub fn write_for_debugger(&mut self, pid: Pid, start: Addr, bytes: &[u8]) -> Result<(), Errno> {
        self.note_debuggers_change("a debugger changed its memory");
        self.with_memory_of(pid, |memory| memory.write_bytes(start, bytes)).ok_or(Errno::ESRCH)?
    }

    pub fn set_context_for_debugger(&mut self, tid: Pid, context: Context) {
        self.note_debuggers_change("a debugger changed its registers");
        let Some(task) = self.tasks.get_mut(&tid) else { return };
        let old_rip = std::mem::replace(&mut task.context, context).regs.rip;
        if old_rip == context.regs.rip {
            return;
        }
        let returned_to = task.call_set_aside.take_if(|aside| aside.rip == context.regs.rip);
        if let Some(call) = task.call.take()
            && returned_to.is_none()
        {
            task.call_set_aside.get_or_insert(CallSetAside { call, rip: old_rip });
        }
        task.call = returned_to.map(|aside| aside.call);
        self.wake(tid);
    }

    /// Call this only between turns, since the signal may end threads.
    pub fn signal_for_debugger(&mut self, tid: Pid, signal: Signal) {
        if self.tasks.get(&tid).is_some_and(|task| self.is_alive(task.process)) {
            self.note_debuggers_change(format_args!("a debugger sent it {signal:?}"));
            self.send_to_thread(tid, SigInfo::from_process(signal, SigInfo::USER, OUTSIDE_PID, 0));
        }
    }
}
