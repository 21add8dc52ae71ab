//! The profiler's answer when a thread reaches a watched address: an entry point, or a return from one.

use emumassif_syscalls::{Addr, Memory, Pid, Registers};

use super::entry_points::EntryPoint;
use super::families::{self, Family};
use super::graph;
use super::heaps::HeapFunction;
use super::helpers::Helper;
use super::profiler::{Duty, Profiler};
use super::recorder::{Recorder, Scene};
use super::replace::AllocatorCall;
use super::retainers::Occasion;
use super::side_calls::{Question, SideCall};
use super::signature::arguments_in;
use crate::cpu::Reaction;
use crate::stacks::Cursor;

impl Profiler {
    /// The duty is boxed because every `malloc` returns through here, nearly always with none.
    #[inline]
    pub fn reached(
        &mut self,
        thread: Pid,
        regs: &mut Registers,
        memory: &mut Memory,
        scene: Scene,
    ) -> (Reaction, Option<Box<Duty>>) {
        let entry = Cursor::new(regs);
        let mut duty = None;
        if self.observer.has_returned(thread, regs) {
            duty = self
                .observer
                .finish(thread, regs, memory, &mut Recorder::new(&self.books, scene, entry))
                .map(Box::new);
            self.offer_moment(Occasion::AfterAllocation, regs, memory, scene);
        }
        if let Some(call) = self.side_calls.take_returned(thread, regs) {
            duty = self.finish_side_call(call, Addr(regs.rax), memory, scene).map(Box::new).or(duty);
        }
        match self.runtimes.reached(regs, memory, &self.books, scene) {
            Reaction::Proceed => {}
            reaction => return (reaction, duty),
        }
        let Some(entry_point) = self.entry_points.at(entry.at) else {
            if self.checks_leaks() && self.helpers.address_of(Helper::Exit) == Some(entry.at) {
                graph::clear_dead_stack(entry.sp, memory);
                self.note_exit();
            }
            return (self.reached_in_scopes(regs, memory, scene), duty);
        };
        // With a bad stack, the function's own code should be what faults.
        let Some(caller) = Cursor::caller_at_entry(regs, memory) else { return (Reaction::Proceed, duty) };
        let mut recorder = Recorder::new(&self.books, scene, caller);
        recorder.is_nested = self.observer.is_inside(thread, entry.at, memory, &recorder);
        if self.settings.finds_retainers
            && !recorder.is_nested
            && let Some(argument) = entry_point.released_argument()
        {
            self.before_release(Addr(arguments_in(regs)[usize::from(argument)]), regs, memory, scene);
        }
        let first_argument = Addr(regs.rdi);
        let reaction = match entry_point {
            EntryPoint::Replaced { function, is_cxx } => {
                self.entry_points.note_served(is_cxx);
                let mut call = AllocatorCall { regs, memory, recorder: &recorder, invalid_pointer: None };
                let reaction = self.replacement.serve(function, &mut call, &self.helpers);
                if let Some(pointer) = call.invalid_pointer {
                    self.bad_frees += 1;
                    duty = Some(Box::new(invalid_free(pointer, entry, memory, scene)));
                }
                self.offer_moment(Occasion::AfterAllocation, regs, memory, scene);
                reaction
            }
            _ if recorder.is_nested => Reaction::Proceed,
            EntryPoint::Observed(signature) => {
                self.observer.enter(thread, signature, regs, memory, &recorder)
            }
            EntryPoint::Heap(HeapFunction::GetThreadPart) => {
                self.ask(thread, caller, Question::ThreadPartOf(first_argument))
            }
            EntryPoint::Heap(function) => {
                self.observer.act_on_heap(function, thread, first_argument, memory, &recorder);
                Reaction::Proceed
            }
            EntryPoint::SlowPath(family) => {
                duty = inlined_fast_path(family, caller, scene).map(Box::new).or(duty);
                Reaction::Proceed
            }
            EntryPoint::Unknown(family) => {
                self.ask(thread, caller, Question::IsUnseen { family, entry: entry.at, first_argument })
            }
        };
        (reaction, duty)
    }

    fn ask(&mut self, thread: Pid, caller: Cursor, question: Question) -> Reaction {
        self.side_calls.enter(thread, SideCall { caller, question });
        self.observer.watch_return_to(caller)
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
                self.observer.heaps.note_thread_part(heap, result);
                return None;
            }
            Question::IsUnseen { family, entry, first_argument } => (family, entry, first_argument),
        };
        // One that only forwards to an entry point that we know has been seen through that.
        let function = scene.function_at(entry);
        let is_unseen =
            if function.contains("free") || function.contains("delete") || function.contains("dalloc") {
                self.observer.has_block(first_argument)
            } else {
                memory.extent_of(result).is_some() && !self.observer.has_block(result)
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
