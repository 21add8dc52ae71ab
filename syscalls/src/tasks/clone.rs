//! New threads and processes. `fork`, `vfork` and `clone3` are all spellings of one operation.

use bitflags::Flags;

use super::{FIRST_PID, Process, Progress, Task, Wait};
use crate::abi::{Addr, Errno, Pid, Ptr, Signal, guest_struct};
use crate::{Event, Kernel, Sys};

/// The bits of `clone`'s flags that hold the exit signal.
const CSIGNAL: u64 = 0xff;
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
        const VFORK = 0x4000;
        const THREAD = 0x10000;
        const SYSVSEM = 0x40000;
        const SETTLS = 0x80000;
        const PARENT_SETTID = 0x100000;
        const CHILD_CLEARTID = 0x200000;
        const DETACHED = 0x400000;
        const UNTRACED = 0x800000;
        const CHILD_SETTID = 0x1000000;
        const CLEAR_SIGHAND = 0x1_0000_0000;
    }
}

guest_struct! {
    /// The first version of `clone_args`.
    pub struct CloneArguments {
        flags: u64,
        pidfd: u64,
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
    create(
        k,
        CloneArguments { flags, child_tid, parent_tid, exit_signal, stack, tls, pidfd: 0, stack_size: 0 },
    )
}

pub fn clone3(k: &mut Kernel, arguments: Ptr<CloneArguments>, size: usize) -> Sys<Pid> {
    if size < size_of::<CloneArguments>() {
        return Err(Errno::EINVAL.into());
    }
    let arguments = k.memory.read(arguments)?;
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
    // A process owns its files and handlers, so they are shared by all its threads and by nobody else.
    let of_thread = CloneFlags::FS | CloneFlags::FILES | CloneFlags::SIGHAND | CloneFlags::THREAD;
    let is_thread = flags.contains(of_thread | CloneFlags::VM);
    if flags.contains_unknown_bits() || (flags.intersects(of_thread) && !is_thread) {
        return Err(k.unsupported(format!("clone with the flags {:#x}", flags.bits()), Errno::EINVAL));
    }
    if k.tasks.len().max(k.processes.len()) >= TASK_LIMIT {
        return Err(
            k.unsupported(format!("running more than {TASK_LIMIT} threads and processes"), Errno::EAGAIN)
        );
    }
    k.scheduler.pids_used += 1;
    let tid = Pid(FIRST_PID.0 + k.scheduler.pids_used);

    let pid = if is_thread { k.task().process } else { tid };
    let task = copy_task(k.task(), pid, flags, arguments);
    if !is_thread {
        add_process(k, tid, flags, Signal::new(arguments.exit_signal as i32).ok());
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
    Ok(tid)
}

/// The new thread, which starts as if it had made its parent's call and got 0.
fn copy_task(parent: &Task, process: Pid, flags: CloneFlags, arguments: &CloneArguments) -> Task {
    let mut task = Task::new(process, parent.context);
    task.name = parent.name.clone();
    task.cpus = parent.cpus;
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
    k.process_mut().children.insert(pid);
    k.processes.insert(pid, child);
}

pub fn set_tid_address(k: &mut Kernel, address: Addr) -> Sys<Pid> {
    k.task_mut().clear_tid = address;
    Ok(k.current)
}

pub fn sched_yield(k: &mut Kernel) -> Sys<()> {
    k.scheduler.end_slice();
    Ok(())
}
