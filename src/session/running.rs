//! One thread's turn on the CPU. What the CPU sees goes to the profiler, and the profiler's duties are done.

use emumassif_syscalls::{Addr, Fault, Memory, Pid, Registers, Stop};

use super::Session;
use super::events::acting_thread;
use super::records::Records;
use super::runtime_requests::Requester;
use super::space::SpaceRecord;
use crate::cpu::{self, Reaction, StackMovement, TurnLimits, Watcher};
use crate::heap::{Duty, Occasion, Origin, Profiler, Scene};
use crate::stacks::Cursor;

impl Session {
    pub(super) fn run_thread(&mut self, budget: u64) {
        let id = self.kernel.current_space();
        let (executed, stop) = self.run_attended(budget);
        self.records.space_mut(id).instructions += executed;
        self.advance_tree(executed);
        if self.profilers.contains_key(&id) {
            self.profiled_instructions += executed;
        } else {
            self.unprofiled_instructions += executed;
        }
        if let Some(progress) = &mut self.progress {
            let instructions = self.profiled_instructions + self.unprofiled_instructions;
            progress.update(instructions, self.records.profile_of(id).books().as_deref());
        }
        self.records.catch_up(&mut self.kernel, &self.records.space(id));
        if self.cpu.has_given_real_bytes() {
            self.kernel.note_real_bytes_from_cpu();
        }
        assert!(self.profiled_instructions < self.panics_after, "EMUMASSIF_PANIC_AFTER asked for this");
        if let Some(warning) = self.cpu.take_warning() {
            self.records.log.warn_once(warning.to_owned());
        }
        match stop {
            Stop::Fault(fault) => self.explain_fault(fault),
            Stop::Syscall => self.identify_requester(),
            Stop::OutOfBudget => {}
        }
        self.kernel.stopped(executed, stop);
    }

    /// Tells the kernel if a runtime is about to ask for random bytes or the date for itself.
    fn identify_requester(&mut self) {
        let Some(request) = self.kernel.input_request() else { return };
        let SpaceRecord { runtime_requests, modules, .. } =
            &mut *self.records.space_mut(self.kernel.current_space());
        let (context, memory) = self.kernel.running();
        let frames = &mut self.records.frames.borrow_mut();
        if runtime_requests
            .is_own(request, Requester { at: Cursor::new(&context.regs), memory, modules, frames })
        {
            self.kernel.serve_for_runtime();
        }
    }

    pub(super) fn run_cpu(&mut self, budget: u64) -> (u64, Stop) {
        let space = self.records.space(self.kernel.current_space());
        let mut limits = TurnLimits { budget, now: self.kernel.now(), level: self.kernel.cpu_level() };
        let Some(profiler) = self.profilers.get_mut(&space.id) else {
            return self.cpu.run(self.kernel.running(), limits, &mut Unprofiled);
        };
        let start =
            Scene { thread: acting_thread(&mut self.kernel), ..self.records.scene(&space, limits.now) };
        limits.budget = profiler.limit_turn(budget, start.now);
        let (thread, process) = self.kernel.current_ids();
        profiler.begin_turn(thread);
        self.records.set_tree_clock(limits.now, Some(space.instructions));
        if self.records.options.separates_threads {
            let name = self.kernel.thread_name(thread).unwrap_or_default();
            let is_unnamed = thread != process && self.kernel.thread_name(process) == Some(name);
            profiler.name_thread(thread, name, is_unnamed, &mut self.records.frames.borrow_mut());
        }
        let mut watcher = Profiled { profiler, thread, start, space: &space, records: self.records };
        let (executed, stop) = self.cpu.run(self.kernel.running(), limits, &mut watcher);
        if self.records.options.finds_retainers {
            let scene = Scene { now: start.now.after(executed), ..start };
            let (context, memory) = self.kernel.running();
            profiler.offer_moment(Occasion::Anywhere, &context.regs, memory, scene);
            if profiler.lacks_threads() {
                profiler.note_threads(&self.kernel.contexts_of(process), self.kernel.memory());
            }
        }
        (executed, stop)
    }

    /// Warns of a fault that is due to our CPU rather than to the program.
    fn explain_fault(&mut self, fault: Fault) {
        const OLD_SYSCALL: Fault = Fault::Exception(0x80);
        let (context, memory) = self.kernel.running();
        let at = Addr(context.regs.rip);
        let (what, signal) = match fault {
            Fault::INVALID_OPCODE => {
                let Some((instruction, extension)) = cpu::unsupported_instruction(memory, at) else { return };
                (format!("the {extension} instruction `{instruction}`"), "SIGILL")
            }
            OLD_SYSCALL => ("the 32-bit syscall instruction `int 0x80`".to_owned(), "SIGSEGV"),
            _ => return,
        };
        let space = self.records.space(self.kernel.current_space());
        let mut frames = self.records.frames.borrow_mut();
        let frame = frames.intern(&space.modules, at);
        let function = frames.function(frame).unwrap_or("an unnamed function");
        self.records.log.warn_once(format!(
            "{what} at {at} in {function} is not supported, so the program gets {signal}; \
             build it for x86-64-v3 or lower, as with -march=x86-64-v3"
        ));
    }
}

/// Watches a thread of a process that has a profiler.
struct Profiled<'a> {
    profiler: &'a mut Profiler,
    thread: Pid,
    /// The scene when the turn began.
    start: Scene<'a>,
    space: &'a SpaceRecord,
    records: &'a Records,
}

impl<'a> Profiled<'a> {
    fn scene_after(&self, executed: u64) -> Scene<'a> {
        Scene { now: self.start.now.after(executed), ..self.start }
    }

    #[cold]
    fn perform(&self, duty: Duty, scene: Scene) {
        let log = &self.records.log;
        match duty {
            Duty::WarnOnce(text) => log.warn_once(text),
            Duty::Warn(text) => log.warn(&text),
            Duty::WarnAt { text, stack } => log.warn_once_at(&text, &stack, &*scene.frames.borrow()),
            Duty::Print { text, stack } => {
                for line in text.lines() {
                    log.for_guest(line);
                }
                log.backtrace(&stack, &*scene.frames.borrow());
            }
            Duty::Write(command) => {
                let profile = self.records.profile_of(self.space.id);
                let now = self.records.whole_tree.as_ref().map_or(scene.now, |tree| tree.time_at(scene.now));
                if let Err(message) = self.records.write_on_request(command, &profile, now) {
                    log.warn(&message);
                }
            }
        }
    }
}

impl Watcher for Profiled<'_> {
    fn reached(&mut self, regs: &mut Registers, memory: &mut Memory, executed: u64) -> Reaction {
        let scene = self.scene_after(executed);
        let (reaction, duty) = self.profiler.reached(self.thread, regs, memory, scene);
        if let Some(duty) = duty {
            self.perform(*duty, scene);
        }
        reaction
    }

    fn requested(&mut self, regs: &mut Registers, memory: &mut Memory, executed: u64) {
        let scene = self.scene_after(executed);
        if let Some(duty) = self.profiler.requested(regs, memory, scene) {
            self.perform(duty, scene);
        }
    }

    fn touched(&mut self, regs: &Registers, memory: &mut Memory, executed: u64) {
        let scene = self.scene_after(executed);
        for (_, change) in memory.take_page_changes() {
            self.profiler.page_changed(change, Origin::Thread(self.thread, Cursor::new(regs), memory), scene);
        }
    }

    fn stack_moved(&mut self, movement: StackMovement, regs: &Registers, memory: &Memory, executed: u64) {
        let scene = self.scene_after(executed);
        self.profiler.stack_moved(self.thread, movement, regs, memory, scene);
    }

    fn stack_floor(&self) -> Addr {
        self.profiler.stack_floor(self.thread)
    }
}

/// Watches a thread of a program that only runs.
struct Unprofiled;

impl Watcher for Unprofiled {
    fn reached(&mut self, _: &mut Registers, _: &mut Memory, _: u64) -> Reaction {
        Reaction::Proceed
    }

    fn requested(&mut self, _: &mut Registers, _: &mut Memory, _: u64) {}

    fn touched(&mut self, _: &Registers, memory: &mut Memory, _: u64) {
        memory.take_page_changes();
    }

    fn stack_moved(&mut self, _: StackMovement, _: &Registers, _: &Memory, _: u64) {}

    fn stack_floor(&self) -> Addr {
        Addr::NULL
    }
}
