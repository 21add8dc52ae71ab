//! The profiler's answer when a thread reaches a watched address: an allocator's entry point, or one in `watches`.

use emumassif_syscalls::{Addr, Memory, Registers};

use super::duty::Duty;
use super::entry_points::EntryPoint;
use super::events::{Interests, Occasion, ProcessEvent};
use super::failures::Fate;
use super::families::{self, Family};
use super::graph::{Pause, ThreadRoots};
use super::heaps::HeapFunction;
use super::owners::with_resting;
use super::profiler::Profiler;
use super::recorder::Recorder;
use super::replace::AllocatorCall;
use super::runtime::Outcome;
use super::scene::Scene;
use super::side_calls::{Question, SideCall};
use super::signature::arguments_in;
use super::watches::Subscribers;
use crate::cpu::Reaction;
use crate::stacks::Cursor;

/// It is boxed because every `malloc` returns one, and nearly always none.
type RareDuty = Option<Box<Duty>>;

impl Profiler {
    /// Every subscriber hears of the address. An allocator comes last, since only that may move the thread on.
    #[inline]
    pub fn reached(
        &mut self,
        regs: &mut Registers,
        memory: &mut Memory,
        scene: Scene,
        new_watches: &mut Vec<Addr>,
    ) -> (Reaction, RareDuty) {
        let here = Addr(regs.rip);
        let subscribers = self.process.watches.get_mut().at(here);
        let mut duty = None;
        if !subscribers.is_empty() {
            duty = self.tell_subscribers(subscribers, regs, memory, scene);
        }
        let mut reaction = Reaction::Proceed;
        if let Some(entry_point) = self.owners.entry_points.at(here) {
            reaction = self.enter_allocator(entry_point, regs, memory, scene, &mut duty);
        }
        self.process.watches.get_mut().take_new(new_watches);
        (reaction, duty)
    }

    fn tell_subscribers(
        &mut self,
        subscribers: Subscribers,
        regs: &Registers,
        memory: &mut Memory,
        scene: Scene,
    ) -> RareDuty {
        let here = Cursor::new(regs);
        let mut duty = None;
        if subscribers.contains(Subscribers::RETURN) {
            duty = self.finish_calls(regs, memory, scene);
        }
        if subscribers.contains(Subscribers::RUNTIME) {
            let recorder = Recorder::new(&self.account, &self.process, scene, here);
            if self.owners.runtimes.reached(regs, memory, &recorder) == Outcome::Allocation {
                self.offer(Occasion::AfterAllocation, regs, memory, scene);
            }
        }
        if subscribers.contains(Subscribers::EXIT) {
            self.owners.root_watch.clear_dead_stack(regs, memory, scene);
            self.offer(Occasion::Exit, regs, memory, scene);
            self.announce(ProcessEvent::Exiting, scene);
        }
        if subscribers.contains(Subscribers::ANALYSIS) {
            self.tell(Interests::empty(), scene, |analysis, context| analysis.reached(regs, memory, context));
        }
        duty
    }

    /// A thread may have returned from an observed allocator, or from a call whose result we await.
    #[inline]
    fn finish_calls(&mut self, regs: &Registers, memory: &mut Memory, scene: Scene) -> RareDuty {
        let thread = scene.thread.id;
        let mut duty = None;
        if self.owners.observer.has_returned(thread, regs) {
            if self.owners.observer.is_in_known_call(thread) {
                self.owners.root_watch.note_allocators_block(Addr(regs.rax), scene.modules);
            }
            let mut recorder = Recorder::new(&self.account, &self.process, scene, Cursor::new(regs));
            duty = self.owners.observer.finish(thread, regs, memory, &mut recorder).map(Box::new);
            self.offer(Occasion::AfterAllocation, regs, memory, scene);
        }
        if let Some(call) = self.side_calls.take_returned(thread, regs) {
            duty = self.finish_side_call(call, Addr(regs.rax), memory, scene).map(Box::new).or(duty);
        }
        duty
    }

    #[inline(always)]
    fn enter_allocator(
        &mut self,
        entry_point: EntryPoint,
        regs: &mut Registers,
        memory: &mut Memory,
        scene: Scene,
        duty: &mut RareDuty,
    ) -> Reaction {
        if self.owners.runtimes.before_allocator_call(regs, memory, scene) == Reaction::Replaced {
            return Reaction::Replaced;
        }
        let thread = scene.thread.id;
        let entry = Cursor::new(regs);
        // With a bad stack, the function's own code should be what faults.
        let Some(caller) = Cursor::caller_at_entry(regs, memory) else { return Reaction::Proceed };
        let mut recorder = Recorder::new(&self.account, &self.process, scene, caller);
        recorder.is_nested = self.owners.observer.is_inside(thread, entry.at, memory, &recorder);
        if self.account.wants(Interests::OCCASIONS)
            && !recorder.is_nested
            && let Some(argument) = entry_point.released_argument()
        {
            let address = Addr(arguments_in(regs)[usize::from(argument)]);
            self.offer(Occasion::BeforeRelease(address), regs, memory, scene);
        }
        if let Some(failures) = &mut self.failures
            && !self.owners.replacement.is_failing(regs)
        {
            let (fate, report) = failures.consider(entry_point, regs, memory, &recorder);
            *duty = report.map(Box::new).or(duty.take());
            if matches!((fate, entry_point), (Fate::RunsItself, EntryPoint::Replaced { .. })) {
                return Reaction::Proceed;
            }
        }
        let first_argument = Addr(regs.rdi);
        let mut ask = |question| {
            self.side_calls.enter(thread, SideCall { caller, question });
            recorder.watch_return();
        };
        match entry_point {
            EntryPoint::Replaced { function, is_cxx } => {
                self.owners.entry_points.note_served(is_cxx);
                let mut call = AllocatorCall { regs, memory, recorder: &recorder, invalid_pointer: None };
                let reaction = self.owners.replacement.serve(function, &mut call, &self.helpers);
                if let Some(pointer) = call.invalid_pointer {
                    self.bad_frees += 1;
                    self.first_bad_free.get_or_insert_with(|| scene.backtrace(memory, entry));
                    *duty = Some(Box::new(invalid_free(pointer, entry, memory, scene)));
                }
                let resting = &self.owners.resting;
                let left_behind = self.owners.root_watch.left_behind.iter().copied();
                self.owners.replacement.sweep_if_due(memory, || {
                    let threads = with_resting(ThreadRoots::new(scene.thread, regs, Pause::AtCall), resting);
                    threads.into_iter().flat_map(|thread| thread.registers()).chain(left_behind)
                });
                self.offer(Occasion::AfterAllocation, regs, memory, scene);
                return reaction;
            }
            _ if recorder.is_nested => {}
            EntryPoint::Observed(signature) => {
                if let Some(failures) = &mut self.failures
                    && let Some(block) =
                        failures.second_free(signature, regs, &self.owners.observer, memory, &recorder)
                {
                    let stack = scene.backtrace(memory, entry);
                    self.first_bad_free.get_or_insert_with(|| stack.clone());
                    *duty = Some(Box::new(Duty::WarnAt { text: format!("double free of {block}"), stack }));
                }
                self.owners.observer.enter(thread, signature, regs, memory, &recorder)
            }
            EntryPoint::Heap(HeapFunction::GetThreadPart) => ask(Question::ThreadPartOf(first_argument)),
            EntryPoint::Heap(function) => {
                self.owners.observer.act_on_heap(function, thread, first_argument, memory, &recorder);
            }
            EntryPoint::SlowPath(family) => {
                *duty = inlined_fast_path(family, caller, scene).map(Box::new).or(duty.take())
            }
            EntryPoint::Unknown(family) => {
                ask(Question::IsUnseen { family, entry: entry.at, first_argument })
            }
        }
        Reaction::Proceed
    }

    #[cold]
    fn finish_side_call(
        &mut self,
        call: SideCall,
        result: Addr,
        memory: &Memory,
        scene: Scene,
    ) -> Option<Duty> {
        let (family, entry, first_argument) = match call.question {
            Question::ThreadPartOf(heap) => {
                self.owners.observer.heaps.note_thread_part(heap, result);
                return None;
            }
            Question::IsUnseen { family, entry, first_argument } => (family, entry, first_argument),
        };
        // One that only forwards to an entry point that we know has been seen through that.
        let function = scene.function_at(entry);
        let is_unseen =
            if function.contains("free") || function.contains("delete") || function.contains("dalloc") {
                self.owners.observer.has_block(first_argument)
            } else {
                memory.extent_of(result).is_some() && !self.owners.observer.has_block(result)
            };
        if !is_unseen || families::is_internal(&scene.function_at(call.caller.at)) {
            return None;
        }
        Some(Duty::WarnOnce(format!(
            "the program calls {}'s {function}, which we do not know, so the profile misses what it does; \
             describe it with --custom-alloc, --custom-realloc or --custom-free",
            family.name()
        )))
    }
}

#[cold]
fn inlined_fast_path(family: Family, caller: Cursor, scene: Scene) -> Option<Duty> {
    let function = scene.function_at(caller.at);
    if families::is_internal(&function) {
        return None;
    }
    Some(Duty::WarnOnce(format!(
        "part of {} is inlined into {function}, so the profile misses its blocks; \
         build without link-time optimisation, or name a wrapper with --custom-alloc and --custom-free",
        family.name()
    )))
}

#[cold]
fn invalid_free(pointer: Addr, entry: Cursor, memory: &Memory, scene: Scene) -> Duty {
    let text = format!("invalid or double free of {pointer}, which is no live block; it is ignored");
    Duty::WarnAt { text, stack: scene.backtrace(memory, entry) }
}
