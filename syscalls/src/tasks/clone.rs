//! New threads and processes. `fork`, `vfork` and `clone3` are all spellings of one operation.

use bitflags::Flags;

use super::{FIRST_PID, Process, Progress, Task, Wait};
use crate::abi::{Addr, Errno, Fd, OpenFlags, PAGE_SIZE, Pid, Ptr, Signal, guest_struct};
use crate::{Event, Kernel, Sys};

/// The bits of `clone`'s flags that hold the exit signal.
const CSIGNAL: u64 = 0xff;
/// This flag lies among those bits, so only `clone3` and `unshare` take it.
const CLONE_NEWTIME: u64 = 0x80;
/// More threads and processes than this is a fork bomb.
const TASK_LIMIT: usize = 32768;

bitflags::bitflags! {
    /// The low byte, where `clone` keeps the exit signal, is not among these.
    #[derive(Clone, Copy, Debug)]
    pub struct CloneFlags: u64 {
        const VM = 0x100;
        const FS = 0x200;
        const FILES = 0x400;
        const SIGHAND = 0x800;
        const PIDFD = 0x1000;
        const PTRACE = 0x2000;
        const VFORK = 0x4000;
        const PARENT = 0x8000;
        const THREAD = 0x1_0000;
        const NEWNS = 0x2_0000;
        const SYSVSEM = 0x4_0000;
        const SETTLS = 0x8_0000;
        const PARENT_SETTID = 0x10_0000;
        const CHILD_CLEARTID = 0x20_0000;
        const DETACHED = 0x40_0000;
        const UNTRACED = 0x80_0000;
        const CHILD_SETTID = 0x100_0000;
        const NEWCGROUP = 0x200_0000;
        const NEWUTS = 0x400_0000;
        const NEWIPC = 0x800_0000;
        const NEWUSER = 0x1000_0000;
        const NEWPID = 0x2000_0000;
        const NEWNET = 0x4000_0000;
        const IO = 0x8000_0000;
        const CLEAR_SIGHAND = 0x1_0000_0000;
        const INTO_CGROUP = 0x2_0000_0000;
    }
}

impl CloneFlags {
    /// Whether Linux takes these flags together.
    fn are_valid(self) -> bool {
        let lacks = |flag, needed| self.contains(flag) && !self.contains(needed);
        !(self.contains_unknown_bits()
            || lacks(Self::THREAD, Self::SIGHAND)
            || lacks(Self::SIGHAND, Self::VM)
            || self.contains(Self::SIGHAND | Self::CLEAR_SIGHAND)
            || self.contains(Self::FS | Self::NEWNS)
            || self.contains(Self::PIDFD | Self::THREAD)
            || self.contains(Self::PIDFD | Self::DETACHED))
    }

    /// The first of these flags that asks for a namespace or a cgroup.
    fn isolating_flag(self) -> Option<String> {
        let isolating = Self::NEWNS
            | Self::NEWCGROUP
            | Self::NEWUTS
            | Self::NEWIPC
            | Self::NEWUSER
            | Self::NEWPID
            | Self::NEWNET
            | Self::INTO_CGROUP;
        let (name, _) = (self & isolating).iter_names().next()?;
        Some(format!("CLONE_{name}"))
    }

    /// What these flags ask of `clone` that we cannot do, in words for a warning.
    fn gap(self) -> Option<String> {
        if let Some(flag) = self.isolating_flag() {
            return Some(flag);
        }
        // A process owns its descriptors and its working directory, so all of its threads share them.
        if self.contains(Self::THREAD) {
            let (name, _) = ((Self::FS | Self::FILES) - self).iter_names().next()?;
            return Some(format!("CLONE_THREAD but not CLONE_{name}"));
        }
        self.contains(Self::FILES).then(|| "CLONE_FILES but not CLONE_THREAD".to_owned())
    }
}

guest_struct! {
    /// The first version of `clone_args`.
    pub struct CloneArguments {
        flags: u64,
        pidfd: Addr,
        child_tid: Addr,
        parent_tid: Addr,
        exit_signal: u64,
        stack: Addr,
        stack_size: u64,
        tls: u64,
    }
}

pub fn fork(k: &mut Kernel) -> Sys<Pid> {
    create(k, CloneArguments { exit_signal: Signal::CHLD.number() as u64, ..CloneArguments::default() })
}

pub fn vfork(k: &mut Kernel) -> Sys<Pid> {
    let flags = (CloneFlags::VM | CloneFlags::VFORK).bits();
    create(
        k,
        CloneArguments { flags, exit_signal: Signal::CHLD.number() as u64, ..CloneArguments::default() },
    )
}

pub fn clone(
    k: &mut Kernel,
    flags: CloneFlags,
    stack: Addr,
    parent_tid: Addr,
    child_tid: Addr,
    tls: u64,
) -> Sys<Pid> {
    // Linux ignores the upper half of the register here. Only `clone3` has flags in it.
    let bits = flags.bits() & u64::from(u32::MAX);
    let flags = bits & !CSIGNAL;
    let exit_signal = bits & CSIGNAL;
    // One argument serves for both, so a call cannot ask for both.
    let pidfd = parent_tid;
    if CloneFlags::from_bits_retain(flags).contains(CloneFlags::PIDFD | CloneFlags::PARENT_SETTID) {
        return Err(Errno::EINVAL.into());
    }
    create(k, CloneArguments { flags, child_tid, parent_tid, exit_signal, stack, tls, pidfd, stack_size: 0 })
}

pub fn clone3(k: &mut Kernel, arguments: Ptr<CloneArguments>, size: usize) -> Sys<Pid> {
    const SET_TID_SIZE: usize = 2 * size_of::<u64>();
    const LATER_FIELDS_SIZE: usize = SET_TID_SIZE + size_of::<u64>();
    if size as u64 > PAGE_SIZE {
        return Err(Errno::E2BIG.into());
    }
    let extra = size.checked_sub(size_of::<CloneArguments>()).ok_or(Errno::EINVAL)?;
    // Later versions add `set_tid` with its size, and then `cgroup`, which only counts with its flag.
    let later_fields: Vec<u8> = k.memory.read_array(arguments.at(1).addr.into(), extra)?;
    if later_fields.iter().skip(LATER_FIELDS_SIZE).any(|&byte| byte != 0) {
        return Err(Errno::E2BIG.into());
    }
    if later_fields.iter().take(SET_TID_SIZE).any(|&byte| byte != 0) {
        return Err(k.unsupported("clone3 with set_tid", Errno::EPERM).into());
    }
    let arguments = k.memory.read(arguments)?;
    if arguments.flags & CLONE_NEWTIME != 0 {
        return Err(k.unsupported("clone with CLONE_NEWTIME", Errno::EINVAL).into());
    }
    let flags = CloneFlags::from_bits_retain(arguments.flags);
    let highest_signal =
        if flags.intersects(CloneFlags::THREAD | CloneFlags::PARENT) { 0 } else { Signal::COUNT as u64 };
    let has_half_a_stack = arguments.stack.is_null() != (arguments.stack_size == 0);
    if arguments.exit_signal > highest_signal || has_half_a_stack || flags.contains(CloneFlags::DETACHED) {
        return Err(Errno::EINVAL.into());
    }
    create(k, arguments)
}

fn create(k: &mut Kernel, arguments: CloneArguments) -> Sys<Pid> {
    let flags = CloneFlags::from_bits_retain(arguments.flags);
    let child = match k.call().progress {
        Progress::Created(child) => child,
        _ => add_child(k, flags, &arguments)?,
    };
    k.call().progress = Progress::Created(child);
    let keeps_memory = move |k: &Kernel| k.processes.get(&child).is_some_and(|child| child.borrows_memory);
    if keeps_memory(k) {
        return Err(Wait::until(move |k, _| !keeps_memory(k)).uninterruptible().into());
    }
    Ok(child)
}

fn add_child(k: &mut Kernel, flags: CloneFlags, arguments: &CloneArguments) -> Result<Pid, Errno> {
    if !flags.are_valid() {
        return Err(Errno::EINVAL);
    }
    if let Some(gap) = flags.gap() {
        let advice = if flags.contains(CloneFlags::UNTRACED) {
            "; LeakSanitizer does this, so set ASAN_OPTIONS=detect_leaks=0"
        } else {
            ""
        };
        k.warn(format!("clone with {gap} is not supported; the program gets EINVAL{advice}"));
        return Err(Errno::EINVAL);
    }
    if k.is_at_process_limit() {
        return Err(Errno::EAGAIN);
    }
    if k.tasks.len().max(k.processes.len()) >= TASK_LIMIT {
        return Err(
            k.unsupported(format!("running more than {TASK_LIMIT} threads and processes"), Errno::EAGAIN)
        );
    }
    if flags.contains(CloneFlags::PIDFD) {
        // This is the last step that can fail, and it comes before the child is made.
        let fd = k.free_descriptor(Fd(0))?;
        k.memory.write(arguments.pidfd.into(), fd.0)?;
    }
    let is_thread = flags.contains(CloneFlags::THREAD);
    k.scheduler.pids_used += 1;
    let tid = Pid(FIRST_PID.0 + k.scheduler.pids_used);

    let pid = if is_thread { k.task().process } else { tid };
    let task = copy_task(k.task(), pid, flags, arguments);
    if !is_thread {
        add_process(k, tid, flags, Signal::new(arguments.exit_signal as i32).ok());
    }
    // The child has its descriptors by now, so it does not get this one.
    if flags.contains(CloneFlags::PIDFD) {
        k.install_pidfd(tid, OpenFlags::empty())?;
    }
    // Linux ignores a bad address for either copy of the id.
    if flags.contains(CloneFlags::PARENT_SETTID) {
        let _ = k.memory.write(arguments.parent_tid.into(), tid.0);
    }
    if flags.contains(CloneFlags::CHILD_SETTID) {
        let space = k.processes[&task.process].space;
        let _ = k.memory.within(space, |memory| memory.write(arguments.child_tid.into(), tid.0));
    }
    k.add_task(tid, task);
    if flags.contains(CloneFlags::VM) {
        k.report(Event::ThreadStarted { thread: tid, is_own_process: !flags.contains(CloneFlags::THREAD) });
    }
    Ok(tid)
}

/// The new thread, which starts as if it had made its parent's call and got 0.
fn copy_task(parent: &Task, process: Pid, flags: CloneFlags, arguments: &CloneArguments) -> Task {
    let mut task = Task::new(process, parent.context);
    task.name = parent.name.clone();
    task.cpus = parent.cpus;
    task.priority = parent.priority.for_child();
    task.signals.mask = parent.signals.mask;
    if !flags.contains(CloneFlags::VM) || flags.contains(CloneFlags::VFORK) {
        task.signals.alt_stack = parent.signals.alt_stack;
    }
    task.context.regs.rax = 0;
    if !arguments.stack.is_null() {
        task.context.regs.rsp = (arguments.stack + arguments.stack_size).0;
    }
    if flags.contains(CloneFlags::SETTLS) {
        task.context.fs_base = arguments.tls;
    }
    if flags.contains(CloneFlags::CHILD_CLEARTID) {
        task.clear_tid = arguments.child_tid;
    }
    task
}

fn add_process(k: &mut Kernel, pid: Pid, flags: CloneFlags, exit_signal: Option<Signal>) {
    let parent_space = k.memory.current();
    let space = if flags.contains(CloneFlags::VM) {
        k.memory.share();
        parent_space
    } else {
        let space = k.memory.fork();
        k.report(Event::Forked { parent: parent_space, space, pid });
        space
    };
    let parent = k.process();
    let mut child = Process::new(pid, parent.pid, space, parent.inherited.clone(), k.clock.now());
    child.descriptors = parent.descriptors.for_child();
    child.signals.actions = parent.signals.actions.clone();
    if flags.contains(CloneFlags::CLEAR_SIGHAND) {
        child.signals.reset_handlers();
    }
    child.exit_signal = exit_signal;
    child.borrows_memory = flags.contains(CloneFlags::VFORK);
    if flags.contains(CloneFlags::PARENT) {
        child.parent = parent.parent;
        child.exit_signal = parent.exit_signal;
    }
    let sharing = &mut k.process_mut().sharing;
    if flags.contains(CloneFlags::FS) {
        child.sharing.fs = Some(*sharing.fs.get_or_insert(pid));
    }
    if flags.contains(CloneFlags::SIGHAND) {
        child.sharing.handlers = Some(*sharing.handlers.get_or_insert(pid));
    }
    if let Some(parent) = k.processes.get_mut(&child.parent) {
        parent.children.insert(pid);
    }
    k.processes.insert(pid, child);
}

pub fn unshare(k: &mut Kernel, flags: CloneFlags) -> Sys<()> {
    if let Some(flag) = flags.isolating_flag() {
        return Err(k.unsupported(format!("unshare with {flag}"), Errno::EPERM).into());
    }
    if flags.bits() & CLONE_NEWTIME != 0 {
        return Err(k.unsupported("unshare with CLONE_NEWTIME", Errno::EPERM).into());
    }
    let has_threads = k.process().threads.len() > 1;
    // Linux takes these only from a caller that shares none of them anyway.
    let inseparable = CloneFlags::THREAD | CloneFlags::SIGHAND | CloneFlags::VM;
    let separable = CloneFlags::FS | CloneFlags::FILES | CloneFlags::SYSVSEM;
    if !(inseparable | separable).contains(flags) || (has_threads && flags.intersects(inseparable)) {
        return Err(Errno::EINVAL.into());
    }
    if has_threads && let Some((name, _)) = flags.iter_names().next() {
        return Err(k
            .unsupported(format!("unshare with CLONE_{name} in one of several threads"), Errno::EINVAL)
            .into());
    }
    if flags.contains(CloneFlags::FS) {
        k.process_mut().sharing.fs = None;
    }
    if flags.contains(CloneFlags::SYSVSEM) {
        k.undo_semaphores(k.task().process);
    }
    Ok(())
}

pub fn set_tid_address(k: &mut Kernel, address: Addr) -> Sys<Pid> {
    k.task_mut().clear_tid = address;
    Ok(k.current)
}

pub fn sched_yield(k: &mut Kernel) -> Sys<()> {
    k.scheduler.end_slice();
    k.report(Event::ThreadYielded);
    Ok(())
}
