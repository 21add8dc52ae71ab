//! One thread's turn on the CPU. What the CPU sees goes to the profiler, and the profiler's duties are done.

use emumassif_syscalls::{Addr, Fault, Kernel, Memory, Registers, SpaceId, Stop, tape};

use super::events::acting_thread;
use super::processes::Processes;
use super::records::Records;
use super::runtime_requests::Requester;
use super::space::{ProfileId, SpaceRecord};
use super::{Session, given_back, test_marks};
use crate::cpu::{self, Cpu, Reaction, StackMovement, Trace, TurnLimits, Watcher};
use crate::heap::events::Occasion;
use crate::heap::{Duty, Origin, Profiler, Scene};
use crate::stacks::Cursor;

impl Session {
    pub(super) fn run_thread(&mut self, budget: u64) {
        let id = self.kernel.current_space();
        let (executed, stop) = self.attendant().run_attended(budget);
        self.count_turn(id, executed);
        if self.cpu.has_given_real_bytes() {
            self.kernel.note_real_bytes_from_cpu();
        }
        assert!(
            self.processes.profiled_instructions < self.panics_after,
            "EMUMASSIF_PANIC_AFTER asked for this"
        );
        if let Some(warning) = self.cpu.take_warning() {
            self.records.log.warn_once(warning.to_owned());
        }
        match stop {
            Stop::Fault(fault) => self.explain_fault(fault),
            Stop::Syscall => {
                self.identify_requester();
                self.announce_giving_back(id);
            }
            Stop::OutOfBudget => {}
        }
        let mark = self.test_mark(&stop);
        self.kernel.stopped(executed, stop);
        if let (Some(mark), Some(suite), Some(temporary)) =
            (mark, &self.records.options.analyses.suite, &self.temporary_directory)
        {
            self.cpu.let_time_go_back();
            test_marks::heed(
                &mark,
                suite,
                &mut self.kernel,
                self.processes.profiled_instructions,
                &temporary.path(),
            );
        }
    }

    fn count_turn(&mut self, id: SpaceId, executed: u64) {
        let records = self.records;
        let mut space = records.space_mut(id);
        space.instructions += executed;
        let mut profile = records.clock_of(&space).map(|id| records.profile_mut(id));
        if space.profile.is_some() && profile.as_ref().is_some_and(|profile| !profile.is_muted) {
            self.processes.profiled_instructions += executed;
        } else {
            self.processes.unprofiled_instructions += executed;
        }
        if let Some(profile) = &mut profile {
            profile.instructions += executed;
        }
        if let Some(progress) = &mut self.progress {
            let instructions = self.processes.profiled_instructions + self.processes.unprofiled_instructions;
            progress.update(instructions, profile.as_ref().map(|profile| profile.books()).as_deref());
        }
        records.note_turn(&mut self.kernel, profile.as_deref());
    }

    fn test_mark(&mut self, stop: &Stop) -> Option<test_marks::Mark> {
        let may_mark = self.records.options.analyses.suite.is_some() && matches!(stop, Stop::Syscall);
        may_mark.then(|| test_marks::read(&mut self.kernel)).flatten()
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

    /// Afterwards, nothing would tell such pages from ones that were never written.
    fn announce_giving_back(&mut self, id: SpaceId) {
        let Some(pages) = given_back::pages(&self.kernel.running().0.regs) else { return };
        let Some(profiler) = self.processes.profilers.get(&id) else { return };
        let space = self.records.space(id);
        let scene = self.records.scene(&space, self.kernel.now());
        profiler.giving_back(&pages, self.kernel.memory(), scene);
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

/// Runs the current thread, or goes on with its suspended turn.
pub fn run_cpu(kernel: &mut Kernel, cpu: &mut Cpu, processes: &mut Processes, budget: u64) -> (u64, Stop) {
    let records = processes.records;
    let space = records.space(kernel.current_space());
    let mut limits = TurnLimits { budget, now: kernel.now(), level: kernel.cpu_level() };
    let (Some(profiler), Some(profile)) = (processes.profilers.get_mut(&space.id), space.profile) else {
        return cpu.run(kernel.running(), limits, &mut Unprofiled);
    };
    let start = Scene { thread: acting_thread(kernel), ..records.scene(&space, limits.now) };
    limits.budget = profiler.begin_turn(budget, &kernel.running().0.regs, start);
    profiler.find_client(kernel.memory(), start);
    if records.options.separates_threads {
        let (thread, process) = kernel.current_ids();
        let name = kernel.thread_name(thread).unwrap_or_default();
        let is_unnamed = thread != process && kernel.thread_name(process) == Some(name);
        profiler.name_thread(thread, name, is_unnamed, &mut records.frames.borrow_mut());
    }
    offer_threads(profiler, kernel, start);
    let mut watcher = Profiled { profiler, start, profile, records };
    let (executed, stop) = cpu.run(kernel.running(), limits, &mut watcher);
    let end = Scene { now: start.now.after(executed), ..start };
    profiler.end_turn(&kernel.running().0.regs, end);
    // A pause for `--stacks` or for a client must not change what an analysis finds.
    let is_cut_short = cpu.trap().is_some() || (limits.budget < budget && matches!(stop, Stop::OutOfBudget));
    if !is_cut_short {
        let (context, memory) = kernel.running();
        profiler.offer(Occasion::Anywhere, &context.regs, memory, end);
    }
    offer_threads(profiler, kernel, end);
    (executed, stop)
}

#[inline]
fn offer_threads(profiler: &Profiler, kernel: &mut Kernel, scene: Scene) {
    if profiler.wants_threads() {
        let (_, process) = kernel.current_ids();
        profiler.note_threads(&kernel.contexts_of(process), kernel.memory(), scene);
    }
}

/// Watches a thread of a process that has a profiler.
struct Profiled<'a> {
    profiler: &'a mut Profiler,
    /// The scene when the turn began.
    start: Scene<'a>,
    profile: ProfileId,
    records: &'a Records,
}

impl<'a> Profiled<'a> {
    fn scene_after(&self, executed: u64) -> Scene<'a> {
        Scene { now: self.start.now.after(executed), ..self.start }
    }

    #[cold]
    fn perform(&self, duty: Duty, scene: Scene) {
        self.records.perform(duty, &self.records.profile(self.profile), scene.now);
    }
}

impl Watcher for Profiled<'_> {
    fn reached(
        &mut self,
        regs: &mut Registers,
        memory: &mut Memory,
        executed: u64,
        new_watches: &mut Vec<Addr>,
    ) -> Reaction {
        let scene = self.scene_after(executed);
        let (reaction, duty) = self.profiler.reached(regs, memory, scene, new_watches);
        if let Some(duty) = duty {
            self.perform(*duty, scene);
        }
        reaction
    }

    fn requested(&mut self, regs: &mut Registers, memory: &mut Memory, executed: u64) {
        let scene = self.scene_after(executed);
        for duty in self.profiler.requested(regs, memory, scene) {
            // A replay writes no file that the guest names.
            if !(tape::is_replaying() && matches!(duty, Duty::Write(_))) {
                self.perform(duty, scene);
            }
        }
        // The answer depends on the analyses, and a replay may have others.
        regs.rdx = tape::ask("client request", || regs.rdx);
    }

    fn touched(&mut self, regs: &Registers, memory: &mut Memory, executed: u64) {
        let scene = self.scene_after(executed);
        for (_, change) in memory.take_page_changes() {
            self.profiler.page_changed(
                change,
                Origin::Thread(scene.thread.id, Cursor::new(regs), memory),
                scene,
            );
        }
        self.profiler.account().settle_pages(memory);
    }

    fn traced(&mut self, trace: Trace, regs: &Registers, memory: &Memory, executed: u64) {
        self.profiler.traced(trace, regs, memory, self.scene_after(executed));
    }

    fn stack_moved(&mut self, movement: StackMovement, regs: &Registers, memory: &Memory, executed: u64) {
        let scene = self.scene_after(executed);
        self.profiler.stack_moved(movement, regs, memory, scene);
    }

    fn stack_floor(&self) -> Addr {
        self.profiler.stack_floor(self.start.thread.id)
    }
}

/// Watches a thread of a program that only runs.
pub(super) struct Unprofiled;

impl Watcher for Unprofiled {
    fn reached(&mut self, _: &mut Registers, _: &mut Memory, _: u64, _: &mut Vec<Addr>) -> Reaction {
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
