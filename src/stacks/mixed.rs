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
use super::trail::{LONGEST_WALK, NativeStep, Trail};
use super::trimming::GREATEST_DEPTH;
use super::unwind::{Cursor, Rule, StackReader};
use crate::profile::FrameId;
use crate::symbols::Modules;

/// Frames that a program has overwritten can lead in a circle.
const MOST_INTERPRETED_CALLS: usize = 1 << 22;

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

/// A thread's whole stack, with the two kinds of frame apart.
pub struct WalkedStack<'a> {
    /// These are innermost first.
    pub calls: &'a [InterpretedCall],
    /// This is `None` unless the native frames happen to be known.
    pub native: Option<&'a Trail>,
}

pub(super) struct MixedStacks {
    pub interpreter: Box<dyn Interpreter>,
    /// Whom the running thread may be working for.
    pub client: Option<Rc<Client>>,
    steps: FxHashMap<Addr, NativeStep>,
    trail: Trail,
    /// The thread, and its count of instructions, at which `trail` and `calls` are those of an allocation.
    walked_at: Option<(Addr, u64)>,
    calls: Vec<InterpretedCall>,
    has_all_calls: bool,
    stack: Vec<FrameId>,
}

impl MixedStacks {
    pub fn new(interpreter: Box<dyn Interpreter>) -> Self {
        Self {
            interpreter,
            client: None,
            steps: FxHashMap::default(),
            trail: Trail::default(),
            walked_at: None,
            calls: Vec::new(),
            has_all_calls: false,
            stack: Vec::new(),
        }
    }

    /// The innermost `limit` frames of the thread whose registers are at `cursor`.
    pub fn walk(
        &mut self,
        thread: Addr,
        cursor: Cursor,
        memory: &Memory,
        modules: &Modules,
        frames: &mut Frames,
        limit: usize,
    ) -> &[FrameId] {
        self.interpreter.list_calls(thread, memory, frames, limit, &mut self.calls);
        self.has_all_calls = self.calls.len() < limit;
        self.walked_at = None;
        // Of a stack that is deeper than the limit, it is faster to find the inner part than to check the whole.
        let last_anchor = self
            .calls
            .last()
            .map(|call| call.anchor)
            .filter(|anchor| !self.has_all_calls && !anchor.is_null());
        if last_anchor.is_some() {
            self.trail.forget();
        }
        let mut shown = 0;
        let mut follows_interpreter = false;
        self.trail.follow(cursor, &mut StackReader::new(memory), |cursor, inner| {
            if shown == limit || (follows_interpreter && last_anchor.is_some_and(|anchor| anchor < cursor.sp))
            {
                return None;
            }
            let step = match self.steps.get(&cursor.at) {
                Some(&step) if inner != Rule::Signal => step,
                _ => {
                    let step = learn_step(cursor.at, inner, &*self.interpreter, memory, modules, frames);
                    // The frame that a signal interrupted has the rule of the next address.
                    if inner != Rule::Signal {
                        self.steps.insert(cursor.at, step);
                    }
                    step
                }
            };
            shown += usize::from(!step.is_interpreter);
            follows_interpreter = step.is_interpreter;
            Some(step)
        });
        self.merge();
        self.stack.truncate(limit);
        &self.stack
    }

    /// Puts each call in the place of the interpreter's frame that holds its anchor.
    fn merge(&mut self) {
        self.stack.clear();
        let mut calls = self.calls.iter().peekable();
        let mut follows_interpreter = false;
        for native in self.trail.frames() {
            if native.step.is_interpreter && !self.calls.is_empty() {
                follows_interpreter = true;
                continue;
            }
            if std::mem::take(&mut follows_interpreter) {
                while let Some(call) = calls.next_if(|call| call.anchor < native.cursor.sp) {
                    self.stack.push(call.frame);
                }
            }
            self.stack.push(native.step.frame);
        }
        // Native unwinding stops at code that was generated at run time, but the interpreter knows the rest.
        self.stack.extend(calls.map(|call| call.frame));
    }

    /// Lets [`Self::whole_stack`] use the last walk until the thread has run on.
    pub fn keep_walk(&mut self, thread: Addr, instructions: u64) {
        self.walked_at = Some((thread, instructions));
    }

    /// The stack of a thread whose innermost frame is at `cursor`, whatever its depth.
    pub fn whole_stack(
        &mut self,
        (thread, instructions): (Addr, u64),
        cursor: Cursor,
        memory: &Memory,
        frames: &mut Frames,
    ) -> WalkedStack<'_> {
        let is_current = self.walked_at.take() == Some((thread, instructions));
        if !is_current || !self.has_all_calls {
            self.interpreter.list_calls(thread, memory, frames, MOST_INTERPRETED_CALLS, &mut self.calls);
        }
        let has_native = is_current && self.trail.is_whole() && self.trail.starts_at(cursor);
        WalkedStack { calls: &self.calls, native: has_native.then_some(&self.trail) }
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
        let innermost_native = self.trail.frames().take_while(|native| !native.step.is_interpreter).count();
        let inner = &self.stack[..first.min(innermost_native)];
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
}

#[cold]
fn learn_step(
    address: Addr,
    inner: Rule,
    interpreter: &dyn Interpreter,
    memory: &Memory,
    modules: &Modules,
    frames: &mut Frames,
) -> NativeStep {
    let (frame, rule) = frames.step(modules, memory, address, inner);
    let code = interpreter.classify(frames, frame);
    if code != NativeCode::Other {
        frames.mark_as_library(frame);
    }
    NativeStep { frame, rule, is_interpreter: code == NativeCode::Interpreter }
}
