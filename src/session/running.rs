//! Follows one thread through one turn of the CPU.

use emumassif_syscalls::{Addr, Memory, Pid, Registers};

use super::log::Log;
use super::output;
use super::space::Space;
use crate::cpu::{Reaction, StackMovement, Watcher};
use crate::heap::{Answer, Call, EntryPoint, Recorder};
use crate::options::Options;
use crate::profile::ProgramTime;
use crate::stacks::{Cursor, Frames};

pub struct Running<'a> {
    pub space: &'a mut Space,
    pub thread: Pid,
    pub start: ProgramTime,
    pub frames: &'a mut Frames,
    pub log: &'a mut Log,
    pub options: &'a Options,
}

impl Running<'_> {
    #[cold]
    fn report_invalid_free(&mut self, pointer: Addr, entry: Cursor, memory: &Memory) {
        let stack = self.frames.backtrace(&self.space.modules, memory, entry);
        if self.log.is_first_time(format!("{:?}", &stack[..stack.len().min(2)])) {
            self.log.always(&format!(
                "Warning: invalid or double free of {pointer}, which is no live block; it is ignored"
            ));
            self.log.backtrace(&stack, self.frames);
        }
    }
}

impl Watcher for Running<'_> {
    fn reached(&mut self, regs: &mut Registers, memory: &mut Memory, executed: u64) -> Reaction {
        let Some(profiler) = &mut self.space.profiler else { return Reaction::Proceed };
        let (entry, thread, now) = (Cursor::new(regs), self.thread, self.start.after(executed));
        let mut recorder = Recorder {
            books: &mut profiler.books,
            frames: self.frames,
            modules: &self.space.modules,
            now,
            from: entry,
            is_nested: false,
        };
        if profiler.observer.has_returned(thread, regs) {
            profiler.observer.finish(thread, regs, memory, &mut recorder);
        }
        let Some(entry_point) = profiler.entry_points.at(entry.at) else { return Reaction::Proceed };
        // With a bad stack, let the function's own code fault.
        let Some(caller) = Cursor::caller_at_entry(regs, memory) else { return Reaction::Proceed };
        recorder.from = caller;
        recorder.is_nested = profiler.observer.is_inside(thread, entry.at, memory, &mut recorder);
        match entry_point {
            EntryPoint::Observed(_) if recorder.is_nested => Reaction::Proceed,
            EntryPoint::Observed(signature) => {
                profiler.observer.enter(thread, signature, regs, memory, &mut recorder)
            }
            EntryPoint::Replaced(function) => {
                let mut call = Call { regs, memory, recorder, invalid_pointer: None };
                let action = profiler.replacement.serve(function, &mut call, &profiler.entry_points);
                if let Some(pointer) = call.invalid_pointer {
                    self.report_invalid_free(pointer, entry, memory);
                }
                action
            }
        }
    }

    fn requested(&mut self, regs: &mut Registers, memory: &mut Memory, executed: u64) {
        let Some(profiler) = &mut self.space.profiler else { return };
        let (from, now) = (Cursor::new(regs), self.start.after(executed));
        let mut recorder = Recorder {
            books: &mut profiler.books,
            frames: self.frames,
            modules: &self.space.modules,
            now,
            from,
            is_nested: false,
        };
        regs.rdx = match profiler.requests.answer(Addr(regs.rax), memory, &mut recorder) {
            Ok(Answer::Unhandled) => return,
            Ok(Answer::Value(value)) => value,
            Ok(Answer::Print { text, with_backtrace }) => {
                text.lines().for_each(|line| self.log.for_guest(line));
                if with_backtrace {
                    self.log
                        .backtrace(&self.frames.backtrace(&self.space.modules, memory, from), self.frames);
                }
                text.len() as u64
            }
            Ok(Answer::Monitor(command)) => {
                let result = output::monitor_command(&command, self.space, now, self.options, self.frames);
                result.err().into_iter().for_each(|message| self.log.always(&format!("Warning: {message}")));
                0
            }
            Err(_) => {
                return self.log.warn_once(format!(
                    "the client request at {} has a bad pointer; it is ignored",
                    from.at
                ));
            }
        };
    }

    fn touched(&mut self, regs: &Registers, memory: &mut Memory, executed: u64) {
        for (_, change) in memory.take_page_changes() {
            self.space.count_page_change(
                change,
                Some((Cursor::new(regs), memory)),
                self.start.after(executed),
                self.frames,
            );
        }
    }

    fn stack_moved(&mut self, movement: StackMovement, regs: &Registers, memory: &Memory, executed: u64) {
        let Some(profiler) = &mut self.space.profiler else { return };
        if let Some(thread) = profiler.stack_usage.update(self.thread, Addr(regs.rsp), movement, memory) {
            thread.deepest = self.frames.backtrace(&self.space.modules, memory, Cursor::new(regs));
        }
        profiler.books.profile.set_stacks(
            self.start.after(executed),
            profiler.stack_usage.total,
            movement.travel,
        );
    }

    fn stack_floor(&self) -> Addr {
        let profiler = self.space.profiler.as_ref();
        profiler.map_or(Addr::NULL, |profiler| {
            profiler.stack_usage.floor(self.thread, profiler.books.profile.headroom())
        })
    }
}
