//! How threads and processes end.
//!
//! A process ends in two steps. [`Kernel::end_process`] stops it with its memory intact, so that the session
//! can write its profile, and then the session calls [`Kernel::finish_exit`].

use std::collections::BTreeSet;

use super::children::ChildChange;
use super::{FIRST_PID, INIT_PID, Life};
use crate::abi::{Addr, Context, Pid, RED_ZONE, STACK_ALIGNMENT, SigInfo, SigSet, Signal};
use crate::files::Descriptors;
use crate::memory::SpaceId;
use crate::{Event, Kernel, Sys};

/// Where a function started by [`Kernel::call_before_exit`] returns to, and faults.
const EXIT_RETURN: Addr = Addr(0xffff_ffff_ffff_e000);

#[derive(Clone, Copy, Debug)]
pub enum ExitStatus {
    Exited(u8),
    Killed(SigInfo),
}

impl Kernel {
    /// Starts a process's end, sparing `last` until the profiler has seen it. The first status stands.
    pub(crate) fn end_process(&mut self, last: Pid, status: ExitStatus) {
        let pid = self.tasks[&last].process;
        if self.processes[&pid].is_alive() {
            self.process_with(pid).life = Life::Ending(status);
            let mut others = self.contexts_of(pid);
            others.retain(|&(tid, _)| tid != last);
            self.process_with(pid).final_contexts = others;
            self.end_other_threads(pid, last);
        }
        self.resume_ending(last);
    }

    /// Takes an ending process's thread out of the rotation and hands it to the profiler.
    pub(super) fn resume_ending(&mut self, last: Pid) {
        if !self.unpark(last) {
            self.scheduler.withdraw(last);
        }
        if let Some(task) = self.tasks.get_mut(&last) {
            task.call = None;
        }
        if !self.scheduler.ending.contains(&last) {
            self.scheduler.ending.push_back(last);
        }
    }

    /// The registers that the ending process's other threads had. They may hold the only pointer to a block.
    pub fn take_final_contexts(&mut self) -> Vec<(Pid, Context)> {
        std::mem::take(&mut self.process_mut().final_contexts)
    }

    pub fn process_ids(&self) -> Vec<Pid> {
        self.processes.keys().copied().collect()
    }

    /// Ends every process but the `spared` as SIGKILL would.
    pub fn kill_all(&mut self, spared: &[Pid]) {
        for pid in self.process_ids().into_iter().filter(|pid| !spared.contains(pid)) {
            self.send_to_process(pid, SigInfo::new(Signal::KILL, SigInfo::KERNEL));
        }
    }

    pub fn has_first_process_ended(&self) -> bool {
        self.scheduler.first_status.is_some()
    }

    /// Lets the ending process run one of its functions. However that ends, the `Ending` turn comes again.
    pub fn call_before_exit(&mut self, function: Addr) {
        let task = self.task_mut();
        let regs = &mut task.context.regs;
        let top = regs.rsp.wrapping_sub(RED_ZONE) & !(STACK_ALIGNMENT - 1);
        let slot = Addr(top) - size_of::<Addr>() as u64;
        regs.rip = function.0;
        regs.rsp = slot.0;
        task.signals.mask = !SigSet::EMPTY;
        if self.memory.write(slot.into(), EXIT_RETURN).is_ok() {
            self.scheduler.enqueue(self.current);
        } else {
            self.resume_ending(self.current);
        }
    }

    /// Gives the ending process another status than it asked for.
    pub fn change_exit_code(&mut self, code: u8) {
        self.process_mut().life = Life::Ending(ExitStatus::Exited(code));
    }

    /// Frees what the ending process holds, and tells its parent.
    pub fn finish_exit(&mut self) {
        let (tid, pid) = self.current_ids();
        // There is no need to withdraw the thread, which left the rotation when its process began to end.
        self.forget_task(tid);
        self.delete_timers(pid, true);
        self.undo_semaphores(pid);
        self.remember_max_rss(pid);
        let process = self.process_with(pid);
        let Life::Ending(status) = process.life else { return };
        process.life = Life::Zombie(status);
        process.borrows_memory = false;
        process.descriptors = Descriptors::default();
        let space = process.space;
        self.release_space(space);
        if self.tasks.is_empty() {
            self.memory.give_back_spare();
        }
        if pid == FIRST_PID {
            self.scheduler.first_status = Some(status);
            self.pass_on_ending_signal(status);
        }
        let jobs = self.jobs_that_depend_on(pid);
        self.rehome_children(pid);
        for group in jobs {
            self.release_if_orphaned(group);
        }
        self.tell_parent(pid, ChildChange::Ended(status));
        self.after_file_activity();
    }

    pub(super) fn end_other_threads(&mut self, pid: Pid, spared: Pid) {
        for tid in self.processes[&pid].threads.clone() {
            if tid != spared {
                self.remove_task(tid);
            }
        }
    }

    fn remove_task(&mut self, tid: Pid) {
        if !self.unpark(tid) {
            self.scheduler.withdraw(tid);
        }
        self.forget_task(tid);
    }

    fn forget_task(&mut self, tid: Pid) {
        self.release_futexes(tid);
        if let Some(task) = self.tasks.remove(&tid) {
            let process = self.process_with(task.process);
            process.threads.remove(&tid);
            process.switches_of_ended_threads += task.switches;
        }
    }

    /// Call once when a process stops using its memory.
    pub(super) fn release_space(&mut self, space: SpaceId) {
        if self.memory.stop_sharing(space) {
            self.memory.drop_space(space);
            self.report(Event::Dropped { space });
        }
    }

    /// The process groups that the end of a process may orphan: its own, and those that it made for children.
    fn jobs_that_depend_on(&self, pid: Pid) -> BTreeSet<Pid> {
        let family = self.processes[&pid].children.iter().chain([&pid]).map(|pid| &self.processes[pid]);
        family
            .filter(|process| self.is_job_of_parent(process))
            .map(|process| process.inherited.group)
            .collect()
    }

    /// Nobody could continue an orphaned group's stopped members, so POSIX has the group hung up and continued.
    fn release_if_orphaned(&mut self, group: Pid) {
        let has_stopped_member = self.group_members(group).iter().any(|pid| self.processes[pid].is_stopped());
        if has_stopped_member && self.is_orphaned(group) {
            self.send_to_group(group, SigInfo::new(Signal::HUP, SigInfo::KERNEL));
            self.send_to_group(group, SigInfo::new(Signal::CONT, SigInfo::KERNEL));
        }
    }

    /// The nearest ancestor that has asked for its descendants' orphans, or else init.
    fn adopter_of_orphans(&self, pid: Pid) -> Pid {
        let mut parent = self.processes[&pid].parent;
        while let Some(ancestor) = self.processes.get(&parent) {
            if ancestor.adopts_orphans {
                return ancestor.pid;
            }
            parent = ancestor.parent;
        }
        INIT_PID
    }

    fn rehome_children(&mut self, pid: Pid) {
        let adopter = self.adopter_of_orphans(pid);
        for orphan in std::mem::take(&mut self.process_with(pid).children) {
            if let Some(adopter) = self.processes.get_mut(&adopter) {
                adopter.children.insert(orphan);
            }
            let process = self.process_with(orphan);
            process.parent = adopter;
            process.exit_signal = Some(Signal::CHLD);
            if let Life::Zombie(status) = process.life {
                self.tell_parent(orphan, ChildChange::Ended(status));
            } else if let Some(signal) = process.parent_death_signal {
                self.send_to_process(orphan, SigInfo::from_process(signal, SigInfo::USER, pid, 0));
            }
        }
    }
}

pub fn exit(k: &mut Kernel, code: i32) -> Sys<()> {
    let (tid, pid) = k.current_ids();
    if k.process().threads.len() == 1 {
        return exit_group(k, code);
    }
    k.report(Event::ThreadEnded { space: k.process().space, thread: tid });
    k.remove_task(tid);
    k.reassign_signals(pid);
    Ok(())
}

pub fn exit_group(k: &mut Kernel, code: i32) -> Sys<()> {
    k.end_process(k.current, ExitStatus::Exited(code as u8));
    Ok(())
}
