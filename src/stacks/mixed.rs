//! Stacks in which an interpreter's functions stand in place of its own native frames. `Sites` asks for one at
//! every allocation of a process that has an interpreter.
//!
//! The two kinds of frame are merged by address. Each call of the interpreter's evaluator keeps a record in its
//! native frame, the *anchor* of the functions that it runs. So no symbol is needed to find the evaluator.

use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory};
use rustc_hash::FxHashMap;

use super::frames::{Frames, LONGEST_BACKTRACE};
use super::pools::{Client, NativeCall};
use super::trimming::GREATEST_DEPTH;
use super::unwind::{Cursor, Rule, StackReader};
use crate::profile::FrameId;
use crate::symbols::Modules;

/// No walk goes through more frames than this, whether it keeps them or not, unless it is asked to keep more.
pub const LONGEST_WALK: usize = 4096;

/// An interpreted function that is running or waiting for a call to return.
#[derive(Clone, Copy)]
pub struct InterpretedCall {
    pub frame: FrameId,
    /// An address in the native frame that runs it, or null if that is not known.
    pub anchor: Addr,
    /// If it is a coroutine, an address in the block that was allocated when it was called. Otherwise null.
    pub coroutine: Addr,
}

/// Whose code a native frame is in.
#[derive(Clone, Copy, PartialEq)]
pub enum NativeCode {
    /// Its frames are left out of every stack that has an interpreted function.
    Interpreter,
    /// It was installed with the interpreter or for it.
    Library,
    Other,
}

/// A language runtime's part in a stack.
pub trait Interpreter {
    /// Fills `calls` with at most `limit` of a thread's calls, innermost first. `thread` is its thread pointer.
    fn list_calls(
        &mut self,
        thread: Addr,
        memory: &Memory,
        frames: &mut Frames,
        limit: usize,
        calls: &mut Vec<InterpretedCall>,
    );

    fn classify(&self, frames: &Frames, frame: FrameId) -> NativeCode;

    /// The function at `address` is being freed, and another may take its place.
    fn forget_function(&mut self, address: Addr);

    /// The same interpreter, with nothing cached.
    fn fresh(&self) -> Box<dyn Interpreter>;
}

/// What is known of one native address.
#[derive(Clone, Copy)]
struct NativeStep {
    frame: FrameId,
    rule: Rule,
    is_interpreter: bool,
}

pub(super) struct MixedStacks {
    pub interpreter: Box<dyn Interpreter>,
    /// Whom the running thread may be working for.
    pub client: Option<Rc<Client>>,
    steps: FxHashMap<Addr, NativeStep>,
    /// These two are kept only so that a walk need not allocate.
    calls: Vec<InterpretedCall>,
    stack: Vec<FrameId>,
    /// How many frames the last walk found before it met the interpreter.
    innermost_native: usize,
}

impl MixedStacks {
    pub fn new(interpreter: Box<dyn Interpreter>) -> Self {
        Self {
            interpreter,
            client: None,
            innermost_native: 0,
            steps: FxHashMap::default(),
            calls: Vec::new(),
            stack: Vec::new(),
        }
    }

    /// The innermost `limit` frames of the thread whose registers are at `cursor`.
    pub fn walk(
        &mut self,
        thread: Addr,
        mut cursor: Cursor,
        memory: &Memory,
        modules: &Modules,
        frames: &mut Frames,
        limit: usize,
    ) -> &[FrameId] {
        self.interpreter.list_calls(thread, memory, frames, limit, &mut self.calls);
        self.stack.clear();
        let mut reader = StackReader::new(memory);
        let mut placed = 0;
        let mut inner = Rule::AT_ENTRY;
        let mut has_met_interpreter = false;
        self.innermost_native = 0;
        for _ in 0..LONGEST_WALK {
            let step = match self.steps.get(&cursor.at) {
                Some(&step) if inner != Rule::Signal => step,
                _ => self.learn_step(cursor.at, inner, memory, modules, frames),
            };
            has_met_interpreter |= step.is_interpreter;
            self.innermost_native += usize::from(!has_met_interpreter);
            if !step.is_interpreter || self.calls.is_empty() {
                self.stack.push(step.frame);
            }
            let Some(caller) = cursor.caller(step.rule, &mut reader) else { break };
            while step.is_interpreter
                && let Some(call) = self.calls.get(placed)
                && call.anchor < caller.sp
            {
                self.stack.push(call.frame);
                placed += 1;
            }
            if self.stack.len() >= limit {
                break;
            }
            cursor = caller;
            inner = step.rule;
        }
        // Native unwinding stops at code that was generated at run time, but the interpreter knows the rest.
        self.stack.extend(self.calls[placed..].iter().map(|call| call.frame));
        self.stack.truncate(limit);
        &self.stack
    }

    /// The stack of the last walk, and then its client's if it is a worker's.
    pub fn with_client(&mut self, thread: Addr, frames: &Frames, depth: usize) -> &[FrameId] {
        if let Some(client) = &self.client
            && client.worker == thread
            && self.calls.is_empty()
        {
            client.extend(&mut self.stack, frames, depth);
        }
        &self.stack
    }

    pub fn native_call(
        &mut self,
        thread: Addr,
        cursor: Cursor,
        memory: &Memory,
        modules: &Modules,
        frames: &mut Frames,
    ) -> NativeCall {
        let mut call = NativeCall::default();
        self.walk(thread, cursor, memory, modules, frames, LONGEST_WALK);
        let Some(first) = self.stack.iter().position(|&frame| !frames.kind(frame).is_code()) else {
            return call;
        };
        let inner = &self.stack[..first.min(self.innermost_native)];
        for object in inner.iter().filter_map(|&frame| frames.object(frame)) {
            call.add_library(object);
        }
        call.callers = self.stack[first..].to_vec();
        call
    }

    /// The innermost frame stays even if it is the interpreter's, since it is where a fault happened.
    pub fn backtrace(
        &mut self,
        thread: Addr,
        mut cursor: Cursor,
        memory: &Memory,
        modules: &Modules,
        frames: &mut Frames,
    ) -> Vec<FrameId> {
        let native = frames.backtrace(modules, memory, cursor);
        // A call through a wild pointer has pushed its return address and nothing else.
        if memory.peek_page(cursor.at).is_none() {
            cursor = cursor.caller(Rule::AT_ENTRY, &mut StackReader::new(memory)).unwrap_or(cursor);
        }
        let mut stack = self.walk(thread, cursor, memory, modules, frames, LONGEST_WALK).to_vec();
        if self.calls.is_empty() {
            return native;
        }
        if stack.first() != native.first() {
            stack.insert(0, native[0]);
        }
        if let Some(main) = stack.iter().position(|&frame| frames.is_main_or_below(frame)) {
            stack.truncate(main + 1);
        }
        // However deep a library is, the lines that called it are shown.
        let first_interpreted = stack.iter().position(|&frame| !frames.kind(frame).is_code());
        stack.truncate(LONGEST_BACKTRACE + first_interpreted.unwrap_or(0).min(GREATEST_DEPTH));
        stack
    }

    #[cold]
    fn learn_step(
        &mut self,
        address: Addr,
        inner: Rule,
        memory: &Memory,
        modules: &Modules,
        frames: &mut Frames,
    ) -> NativeStep {
        let (frame, rule) = frames.step(modules, memory, address, inner);
        let code = self.interpreter.classify(frames, frame);
        if code != NativeCode::Other {
            frames.mark_as_library(frame);
        }
        let step = NativeStep { frame, rule, is_interpreter: code == NativeCode::Interpreter };
        // The frame that a signal interrupted has the rule of the next address.
        if inner != Rule::Signal {
            self.steps.insert(address, step);
        }
        step
    }
}
