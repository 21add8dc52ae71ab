//! A process's threads: their starts and ends, their turns and their stacks.

use emumassif_syscalls::{Addr, Context as ThreadContext, Memory, Pid, Registers};

use super::Profiler;
use crate::cpu::StackMovement;
use crate::heap::events::{Interests, ProcessEvent};
use crate::heap::graph::{Pause, ThreadRoots, resting_threads};
use crate::heap::scene::{Origin, Scene};
use crate::profile::FrameId;
use crate::stacks::{Cursor, Frames};

impl Profiler {
    /// Ask this before and after each turn. If so, call [`Self::note_threads`].
    #[inline]
    pub fn wants_threads(&self) -> bool {
        self.account.wants(Interests::OCCASIONS)
            && self.account.analyses.any(|analysis| analysis.wants_threads(self.process.space()))
    }

    pub fn note_threads(&self, threads: &[(Pid, ThreadContext)], memory: &mut Memory, scene: Scene) {
        let threads = resting_threads(threads);
        self.tell(Interests::OCCASIONS, scene, |analysis, context| {
            analysis.note_threads(&threads, memory, &self.owners, context);
        });
    }

    /// The scene's thread has started another. The child of a `vfork` has no `context`, since it soon leaves.
    pub fn thread_started(
        &mut self,
        thread: Pid,
        context: Option<&ThreadContext>,
        origin: Origin,
        scene: Scene,
    ) {
        let Origin::Thread(_, from, memory) = origin else { return };
        if let Some(context) = context {
            let roots = ThreadRoots::resting(thread, context, Pause::Anywhere);
            self.owners.root_watch.thread_started(&roots, memory);
            self.owners.resting.insert(thread, roots);
        }
        self.announce(ProcessEvent::ThreadStarted(thread, from, memory), scene);
    }

    pub fn thread_ended(&mut self, thread: Pid, scene: Scene) {
        self.owners.root_watch.stacks.pass_on(thread, None);
        self.owners.resting.remove(&thread);
        self.announce(ProcessEvent::ThreadEnded(thread), scene);
        self.process.pools.thread_ended(thread);
        self.process.running.get_mut().remove(&thread);
    }

    pub fn thread_yielded(&mut self, thread: Pid) {
        self.process.pools.thread_yielded(thread);
    }

    /// `waker` has started `thread`, or woken it at a futex. If there is none, the thread has woken by itself.
    pub fn thread_woken(&mut self, thread: Pid, waker: Option<(Pid, Addr)>, memory: &Memory, scene: Scene) {
        self.process.thread_woken(thread, waker, memory, scene);
    }

    /// Call this before each of the process's turns, so that a pool's stacks end in the line that waits for it.
    pub fn find_client(&mut self, memory: &Memory, scene: Scene) {
        self.process.find_client(memory, scene);
    }

    /// The stack of the scene's thread for people to read, with its interpreted functions.
    pub fn backtrace(&self, innermost: Cursor, memory: &Memory, scene: Scene) -> Vec<FrameId> {
        self.process.backtrace(innermost, memory, scene)
    }

    pub fn name_thread(&mut self, thread: Pid, name: &[u8], is_unnamed: bool, frames: &mut Frames) {
        self.process.name_thread(thread, name, is_unnamed, frames);
    }

    pub fn stack_moved(&mut self, movement: StackMovement, regs: &Registers, memory: &Memory, scene: Scene) {
        let before = self.stack_usage.total;
        if let Some(at_high_water) =
            self.stack_usage.update(scene.thread.id, Addr(regs.rsp), movement, scene.now, memory)
        {
            at_high_water.deepest = scene.backtrace(memory, Cursor::new(regs));
        }
        self.account.books.borrow_mut().change_stacks(
            scene.now,
            before,
            self.stack_usage.total,
            movement.travel,
        );
    }

    /// How low a thread's stack pointer can go before the profiler must hear of it.
    pub fn stack_floor(&self, thread: Pid) -> Addr {
        self.stack_usage.floor(thread, self.account.books.borrow().profile.headroom())
    }

    /// Call this before each of the process's turns. Returns how many instructions of its `budget` may run.
    pub fn begin_turn(&mut self, budget: u64, regs: &Registers, scene: Scene) -> u64 {
        if self.owners.resting.is_empty() {
            self.owners.root_watch.stacks.add_first(scene.thread.id, Addr(regs.rsp));
            self.owners
                .resting
                .insert(scene.thread.id, ThreadRoots::new(scene.thread, regs, Pause::Anywhere));
        }
        if self.account.wants(Interests::TURNS) {
            self.tell(Interests::TURNS, scene, |analysis, context| analysis.turn_began(context));
        }
        let mut books = self.account.books.borrow_mut();
        books.temporaries.switch_to(scene.thread.id);
        if !books.profile.settings().stacks {
            return budget;
        }
        // Stacks move all the time, and are looked at when a turn ends. So one ends when a snapshot is due.
        self.stack_usage.turn_length(books.profile.instructions_until_due(scene.now), scene.now, budget)
    }

    pub fn end_turn(&mut self, regs: &Registers, scene: Scene) {
        if self.account.wants(Interests::TURNS) {
            self.tell(Interests::TURNS, scene, |analysis, context| analysis.turn_ended(context));
        }
        if self.process.has_interpreter() {
            self.process.pools.turn_ended(scene.thread.id, scene.thread.pointer, regs);
        }
        if self.owners.replacement.is_prepared_for_scans()
            && let Some(resting) = self.owners.resting.get_mut(&scene.thread.id)
        {
            *resting = ThreadRoots::new(scene.thread, regs, Pause::Anywhere);
        }
    }
}
