//! Descriptors that stand for processes, per pidfd_open(2).
//!
//! No pid is used twice in a run, so such a descriptor needs to hold nothing but the number.

use std::rc::Rc;

use super::{Life, OUTSIDE_PID, Probe};
use crate::abi::{Errno, Events, Fd, OpenFlags, Pid, Ptr, SigInfo, Stat};
use crate::files::{Edges, File, OpenFile};
use crate::signals::calls::{kill, rt_sigqueueinfo};
use crate::{Kernel, Sys};

struct PidFd(Pid);

impl PidFd {
    fn has_ended(&self, k: &Kernel) -> bool {
        match k.processes.get(&self.0) {
            Some(process) => matches!(process.life, Life::Zombie(_)),
            None => self.0 != OUTSIDE_PID,
        }
    }
}

impl File for PidFd {
    fn stat(&self, k: &mut Kernel) -> Result<Stat, Errno> {
        Ok(k.synthetic_stat(1, 0o600))
    }

    fn name(&self) -> Vec<u8> {
        b"anon_inode:[pidfd]".to_vec()
    }

    fn poll(&self, k: &Kernel, _: Events, probe: &mut Probe) -> Events {
        // To wait for the end of whatever started us is to wait for the user, and no deadlock.
        probe.expects_signal |= self.0 == OUTSIDE_PID;
        Events::READABLE.when(self.has_ended(k))
    }

    fn edges(&self, k: &Kernel) -> Option<Edges> {
        Some(Edges { input: self.has_ended(k).into(), output: 0 })
    }
}

impl Kernel {
    pub(super) fn install_pidfd(&mut self, pid: Pid, flags: OpenFlags) -> Result<Fd, Errno> {
        self.install_new(Rc::new(PidFd(pid)), flags | OpenFlags::RDWR | OpenFlags::CLOEXEC)
    }

    /// The process that a pidfd stands for, which may be gone.
    pub(super) fn pid_of_pidfd(&self, fd: Fd) -> Result<Pid, Errno> {
        Ok(self.file(fd)?.downcast::<PidFd>().ok_or(Errno::EBADF)?.0)
    }

    /// The lines that a file adds to its `fdinfo` if it is a pidfd.
    pub(crate) fn pidfd_info(&self, file: &OpenFile) -> Option<String> {
        const REAPED: Pid = Pid(-1);
        let pid = file.downcast::<PidFd>()?.0;
        let shown = if pid == OUTSIDE_PID || self.processes.contains_key(&pid) { pid } else { REAPED };
        Some(format!("Pid:\t{shown}\nNSpid:\t{shown}\n"))
    }

    /// The process whose directory in /proc a descriptor is.
    fn pid_of_proc_directory(&self, fd: Fd) -> Option<Pid> {
        let name = String::from_utf8(self.file(fd).ok()?.name()).ok()?;
        name.strip_prefix("/proc/")?.parse().ok().map(Pid)
    }
}

pub fn pidfd_open(k: &mut Kernel, pid: Pid, flags: OpenFlags) -> Sys<Fd> {
    if pid.0 <= 0 || !OpenFlags::NONBLOCK.contains(flags) {
        return Err(Errno::EINVAL.into());
    }
    if pid != OUTSIDE_PID && !k.processes.contains_key(&pid) {
        let is_thread = k.tasks.contains_key(&pid);
        return Err(if is_thread { Errno::EINVAL } else { k.no_such_process(pid) }.into());
    }
    Ok(k.install_pidfd(pid, flags)?)
}

pub fn pidfd_send_signal(k: &mut Kernel, fd: Fd, signal: i32, info: Ptr<SigInfo>, flags: u32) -> Sys<()> {
    if flags != 0 {
        return Err(Errno::EINVAL.into());
    }
    let pid = match k.pid_of_pidfd(fd) {
        Ok(pid) => pid,
        Err(errno) => k.pid_of_proc_directory(fd).ok_or(errno)?,
    };
    match k.memory.read_optional(info)? {
        None => kill(k, pid, signal),
        Some(given) if given.number != signal => Err(Errno::EINVAL.into()),
        Some(_) => rt_sigqueueinfo(k, pid, signal, info),
    }
}

pub fn pidfd_getfd(k: &mut Kernel, pidfd: Fd, fd: Fd, flags: u32) -> Sys<Fd> {
    if flags != 0 {
        return Err(Errno::EINVAL.into());
    }
    let pid = k.pid_of_pidfd(pidfd)?;
    if pid == OUTSIDE_PID {
        return Err(k.unsupported("pidfd_getfd on a process outside the profiled run", Errno::EPERM).into());
    }
    let owner = k.processes.get(&pid).filter(|owner| !owner.threads.is_empty()).ok_or(Errno::ESRCH)?;
    let file = owner.descriptors.get(fd)?.clone();
    Ok(k.install(file, Fd(0), true)?)
}
