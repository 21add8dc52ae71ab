//! Python's part in a stack: finds a thread's state, and lists the functions that it is in.

use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory};

use super::build::Build;
use super::functions::Functions;
use super::layout::{
    FRAME_GENERATOR_3_10, FRAME_STACK_DEPTH_3_10, Linkage, OWNED_BY_EVALUATOR, OWNED_BY_GENERATOR,
    RECORD_FRAME_3_11, RECORD_PREVIOUS_3_10, RECORD_PREVIOUS_3_11, THREAD_INTERPRETER, THREAD_NEXT,
    THREAD_PREVIOUS, THREAD_RECORD_3_10,
};
use super::libraries;
use super::reader::Reader;
use crate::profile::FrameId;
use crate::stacks::{Frames, InterpretedCall, Interpreter, LONGEST_WALK, NativeCode};

/// A search for a thread gives up after this many interpreters and threads.
const LONGEST_SEARCH: usize = 1 << 16;
const INSTRUCTION_BYTES: u64 = 2;
/// From 3.14, the low bits of a frame's pointer to its code say how the reference is counted.
const REFERENCE_TAG: u64 = 3;

pub struct PythonThreads {
    build: Rc<Build>,
    functions: Functions,
    /// The thread state that had frames last time, or null.
    recent_state: Addr,
}

impl PythonThreads {
    pub fn new(build: Rc<Build>) -> Self {
        Self { build, functions: Functions::default(), recent_state: Addr::NULL }
    }
}

impl Interpreter for PythonThreads {
    fn list_calls(
        &mut self,
        thread: Addr,
        memory: &Memory,
        frames: &mut Frames,
        limit: usize,
        calls: &mut Vec<InterpretedCall>,
    ) {
        calls.clear();
        let build = &*self.build;
        let reader = Reader::new(memory, build);
        let mut walk = FrameWalk { build, reader, functions: &mut self.functions, frames, limit, calls };
        if walk.is_only_state_of(thread, self.recent_state) == Some(true) {
            walk.add_calls_of(self.recent_state);
        }
        if walk.calls.is_empty() {
            self.recent_state = walk.search(thread);
        }
    }

    fn classify(&self, frames: &Frames, frame: FrameId) -> NativeCode {
        libraries::classify(&self.build, frames, frame)
    }

    fn forget_function(&mut self, address: Addr) {
        self.functions.forget(address);
    }

    fn fresh(&self) -> Box<dyn Interpreter> {
        Box::new(Self::new(self.build.clone()))
    }
}

/// One look at the interpreter. It stops at the first thing that it cannot read, and keeps the calls so far.
struct FrameWalk<'a> {
    build: &'a Build,
    reader: Reader<'a>,
    functions: &'a mut Functions,
    frames: &'a mut Frames,
    limit: usize,
    calls: &'a mut Vec<InterpretedCall>,
}

impl FrameWalk<'_> {
    /// A call may have an entry frame beside its own.
    fn most_steps(&self) -> usize {
        LONGEST_WALK.max(2 * self.limit)
    }

    fn first_interpreter(&mut self) -> Option<Addr> {
        self.reader.link(self.build.runtime + self.build.layout.runtime_interpreters)
    }

    /// Whether `state` is still the thread's, in the only interpreter. This spares a search of every thread.
    fn is_only_state_of(&mut self, thread: Addr, state: Addr) -> Option<bool> {
        let layout = &self.build.layout;
        let interpreter = self.first_interpreter()?;
        let is_alone = self.reader.pointer(interpreter + layout.interpreter_next)?.is_null();
        let is_the_threads = self.reader.pointer(state + layout.thread_id)? == thread;
        // A state that has been freed keeps its fields, but the list no longer leads to it.
        let link_to_it = match self.reader.link(state + THREAD_PREVIOUS) {
            Some(previous) => previous + THREAD_NEXT,
            None => interpreter + layout.interpreter_threads,
        };
        Some(is_alone && is_the_threads && self.reader.pointer(link_to_it)? == state)
    }

    /// Adds the calls of each of the thread's states. Returns one that had any, or null.
    fn search(&mut self, thread: Addr) -> Addr {
        let layout = &self.build.layout;
        let mut found = Addr::NULL;
        let mut budget = 0..LONGEST_SEARCH;
        let mut next_interpreter = self.first_interpreter();
        while let Some(interpreter) = next_interpreter
            && budget.next().is_some()
        {
            let mut next_state = self.reader.link(interpreter + layout.interpreter_threads);
            while let Some(state) = next_state
                && budget.next().is_some()
            {
                if self.reader.pointer(state + layout.thread_id) == Some(thread)
                    && self.reader.pointer(state + THREAD_INTERPRETER) == Some(interpreter)
                {
                    let before = self.calls.len();
                    self.add_calls_of(state);
                    if self.calls.len() > before {
                        found = state;
                    }
                }
                next_state = self.reader.link(state + THREAD_NEXT);
            }
            next_interpreter = self.reader.link(interpreter + layout.interpreter_next);
        }
        // A thread that one interpreter has sent into another has calls in both.
        self.calls.sort_by_key(|call| (call.anchor.is_null(), call.anchor));
        self.calls.truncate(self.limit);
        found
    }

    fn add_calls_of(&mut self, state: Addr) -> Option<()> {
        let innermost = self.reader.link(state + self.build.layout.thread_frame)?;
        match self.build.layout.linkage {
            Linkage::RecordForEachFrame => {
                let record = self.reader.pointer(state + THREAD_RECORD_3_10)?;
                self.follow_single_frames(innermost, record)
            }
            Linkage::RecordForEachRun => self.follow_records(innermost),
            Linkage::EntryFramesBehindRecord => {
                let frame = self.reader.link(innermost)?;
                self.follow_entry_frames(frame)
            }
            Linkage::EntryFrames => self.follow_entry_frames(innermost),
        }
    }

    fn follow_single_frames(&mut self, mut frame: Addr, mut record: Addr) -> Option<()> {
        const RUNNING_DEPTH: i32 = -1;
        let first = self.calls.len();
        for _ in 0..self.most_steps() {
            if self.calls.len() - first == self.limit {
                break;
            }
            self.add_call(frame, record);
            // An exception that is thrown into a chain of generators links their frames without running them.
            let is_evaluated = self.reader.integer(frame + FRAME_STACK_DEPTH_3_10)? == RUNNING_DEPTH
                || self.reader.pointer(frame + FRAME_GENERATOR_3_10)?.is_null();
            if is_evaluated {
                record = self.reader.link(record + RECORD_PREVIOUS_3_10).unwrap_or(record);
            }
            frame = self.reader.link(frame + self.build.layout.frame_previous)?;
        }
        Some(())
    }

    fn follow_records(&mut self, mut record: Addr) -> Option<()> {
        let first = self.calls.len();
        let mut frame = self.reader.link(record + RECORD_FRAME_3_11)?;
        let mut outer = self.outer_record(record);
        for _ in 0..self.most_steps() {
            if self.calls.len() - first == self.limit {
                break;
            }
            self.add_call(frame, record);
            frame = self.reader.link(frame + self.build.layout.frame_previous)?;
            if let Some((outer_record, its_frame)) = outer
                && its_frame == frame
            {
                record = outer_record;
                outer = self.outer_record(record);
            }
        }
        Some(())
    }

    /// The record of the next call of the evaluator further out, and its innermost frame.
    fn outer_record(&mut self, record: Addr) -> Option<(Addr, Addr)> {
        let outer = self.reader.link(record + RECORD_PREVIOUS_3_11)?;
        Some((outer, self.reader.pointer(outer + RECORD_FRAME_3_11)?))
    }

    fn follow_entry_frames(&mut self, mut frame: Addr) -> Option<()> {
        let layout = &self.build.layout;
        let first = self.calls.len();
        let mut first_unanchored = first;
        for _ in 0..self.most_steps() {
            let is_full = self.calls.len() - first == self.limit;
            if self.reader.byte(frame + layout.frame_owner)? >= OWNED_BY_EVALUATOR {
                for call in &mut self.calls[first_unanchored..] {
                    call.anchor = frame;
                }
                first_unanchored = self.calls.len();
                if is_full {
                    break;
                }
            } else if !is_full {
                self.add_call(frame, Addr::NULL);
            }
            frame = self.reader.link(frame + layout.frame_previous)?;
        }
        Some(())
    }

    /// Adds a frame's call, unless Python's own tracebacks would leave it out.
    #[inline(always)]
    fn add_call(&mut self, frame: Addr, anchor: Addr) -> Option<()> {
        let layout = &self.build.layout;
        let code = Addr(self.reader.pointer(frame + layout.frame_code)?.0 & !REFERENCE_TAG);
        let instruction = if layout.linkage == Linkage::RecordForEachFrame {
            u32::try_from(self.reader.integer(frame + layout.frame_instruction)?).ok()
        } else {
            let address = self.reader.pointer(frame + layout.frame_instruction)?;
            u32::try_from((address - (code + layout.code_size)) / INSTRUCTION_BYTES).ok()
        };
        let place = self.functions.place((code, instruction), self.build, &mut self.reader, self.frames)?;
        // As the innermost frame, it shows that the memory is a module's code.
        if place.is_import_machinery && !self.calls.is_empty() {
            return None;
        }
        if place.is_in_prologue && self.reader.byte(frame + layout.frame_owner)? != OWNED_BY_GENERATOR {
            return None;
        }
        let coroutine = match layout.linkage {
            _ if !place.is_coroutine => Addr::NULL,
            Linkage::RecordForEachFrame => self.reader.pointer(frame + FRAME_GENERATOR_3_10)?,
            // The frame is part of the coroutine's object.
            _ => frame,
        };
        self.calls.push(InterpretedCall { frame: place.frame, anchor, coroutine });
        Some(())
    }
}
