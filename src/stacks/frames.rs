//! Every code address that any process's stacks have held, with its unwind rule and its names.

use std::cell::OnceCell;

use emumassif_syscalls::{Addr, Memory};
use rustc_hash::FxHashMap;

use super::cfi::Cfi;
use super::unwind::{Cursor, Rule, Stack};
use crate::profile::{FrameId, FrameNames, Position};
use crate::symbols::{Module, Modules, Object, SourceLine, demangle};

/// `mov $15, %rax; syscall`: how every libc returns from a signal handler.
const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
const STARTUP_FUNCTIONS: [&str; 3] = ["__libc_start_call_main", "__libc_start_main", "_start"];
pub(super) const BELOW_MAIN: &str = "(below main)";

#[derive(Clone)]
pub struct Naming {
    pub inlined_calls: bool,
    pub demangles: bool,
    pub shows_below_main: bool,
    /// If there are any, source files are shown with their directories, after the first of these in each.
    pub path_cuts: Vec<String>,
}

impl Default for Naming {
    fn default() -> Self {
        Self { inlined_calls: true, demangles: true, shows_below_main: false, path_cuts: Vec::new() }
    }
}

impl Naming {
    fn file(&self, source: &SourceLine) -> String {
        if self.path_cuts.is_empty() {
            return source.file.clone();
        }
        let path = source.path();
        self.path_cuts.iter().find_map(|cut| path.split_once(cut)).map_or(&*path, |(_, rest)| rest).to_owned()
    }
}

struct Frame {
    address: Addr,
    module: Option<Module>,
    rule: OnceCell<Rule>,
    function: OnceCell<Option<String>>,
    calls: OnceCell<Vec<SourceFrame>>,
}

/// One function that an address lies in: an inlined one, or the real one.
pub struct SourceFrame {
    pub function: Option<String>,
    pub source: Option<SourceLine>,
}

/// An object, and an address as it was linked.
type Place = (*const Object, u64);

pub struct Frames {
    naming: Naming,
    frames: Vec<Frame>,
    ids: FxHashMap<(Addr, Option<Place>), FrameId>,
    cfi: FxHashMap<*const Object, Cfi>,
}

impl Frames {
    pub fn new(naming: Naming) -> Self {
        Self { naming, frames: Vec::new(), ids: FxHashMap::default(), cfi: FxHashMap::default() }
    }

    pub fn intern(&mut self, modules: &Modules, address: Addr) -> FrameId {
        let module = modules.find(address);
        let key = (address, module.map(|module| (std::ptr::from_ref(module.object), module.linked(address))));
        *self.ids.entry(key).or_insert_with(|| {
            let (rule, function, calls) = Default::default();
            self.frames.push(Frame { address, module, rule, function, calls });
            FrameId(self.frames.len() as u32 - 1)
        })
    }

    /// The frame at a cursor's address, and the rule for its caller. `inner` is the rule that led here.
    pub(super) fn step(
        &mut self,
        modules: &Modules,
        memory: &Memory,
        address: Addr,
        inner: Rule,
    ) -> (FrameId, Rule) {
        // A signal interrupts before an instruction, rather than returning after one.
        let executing = self.intern(modules, if inner == Rule::Signal { address + 1 } else { address });
        let frame = &self.frames[executing.index()];
        let next = frame.address + 1;
        let rule = *frame.rule.get_or_init(|| {
            if memory
                .peek_page(next)
                .is_some_and(|page| page[next.page_offset()..].starts_with(&SIGNAL_RETURN))
            {
                return Rule::Signal;
            }
            let described = frame.module.and_then(|module| {
                let (elf, address) = (module.object.elf()?, module.linked(frame.address));
                let cfi = self.cfi.entry(module.object).or_insert_with(|| Cfi::new(module.object, elf));
                cfi.rule_at(address)
            });
            described.unwrap_or(Rule::Guess)
        });
        (self.intern(modules, address), rule)
    }

    /// A thread's stack for people to read: its innermost frames, and none below `main`.
    pub fn backtrace(&mut self, modules: &Modules, memory: &Memory, mut cursor: Cursor) -> Vec<FrameId> {
        const LIMIT: usize = 24;
        let (mut stack, mut frames, mut rule) = (Stack::new(memory), Vec::new(), Rule::Outermost);
        loop {
            let frame;
            (frame, rule) = self.step(modules, memory, cursor.at, rule);
            // A call through a wild pointer has pushed its return address and nothing else.
            if frames.is_empty() && memory.peek_page(cursor.at).is_none() {
                rule = Rule::AT_ENTRY;
            }
            frames.push(frame);
            let is_last = frames.len() == LIMIT || matches!(self.function(frame), Some("main" | BELOW_MAIN));
            match cursor.caller(rule, &mut stack) {
                Some(caller) if !is_last => cursor = caller,
                _ => return frames,
            }
        }
    }

    /// Whether the stack at `inner` certainly no longer holds the frame at `outer`.
    pub fn has_left(&mut self, modules: &Modules, memory: &Memory, mut inner: Cursor, outer: Cursor) -> bool {
        let (mut stack, mut rule) = (Stack::new(memory), Rule::AT_ENTRY);
        while inner.sp < outer.sp {
            rule = self.step(modules, memory, inner.at, rule).1;
            match inner.caller(rule, &mut stack) {
                Some(caller) if !matches!(rule, Rule::Guess | Rule::Signal) => inner = caller,
                _ => return false,
            }
        }
        (inner.at, inner.sp) != (outer.at, outer.sp)
    }

    pub fn object(&self, id: FrameId) -> Option<&'static Object> {
        self.frames[id.index()].module.map(|module| module.object)
    }

    /// Whether one of a frame's calls is in code that is not the user's own.
    pub fn is_library(&self, id: FrameId, call: &SourceFrame) -> bool {
        self.object(id).is_some_and(Object::is_system_library)
            || call.source.as_ref().is_some_and(SourceLine::is_in_library)
    }

    pub(super) fn trims_at_main(&self) -> bool {
        !self.naming.shows_below_main
    }

    /// The real function, as it is printed.
    pub fn function(&self, id: FrameId) -> Option<&str> {
        let frame = &self.frames[id.index()];
        let name = frame.function.get_or_init(|| {
            let symbol =
                frame.module.and_then(|module| module.object.function_at(module.linked(frame.address)))?;
            let is_startup = symbol.split('@').next().is_some_and(|bare| STARTUP_FUNCTIONS.contains(&bare));
            Some(match symbol {
                _ if is_startup && !self.naming.shows_below_main => BELOW_MAIN.to_owned(),
                _ if self.naming.demangles => demangle(&symbol),
                _ => symbol,
            })
        });
        name.as_deref()
    }

    /// The inlined functions from the innermost outwards, and then the real one.
    pub fn calls(&self, id: FrameId) -> &[SourceFrame] {
        let frame = &self.frames[id.index()];
        frame.calls.get_or_init(|| {
            let place = frame.module.map(|module| (module.object, module.linked(frame.address)));
            let mut source = place.and_then(|(object, address)| object.line_at(address));
            let inlined = place
                .filter(|_| self.naming.inlined_calls)
                .map(|(object, address)| object.inlined_at(address));
            let inlined = inlined.into_iter().flatten();
            let mut calls: Vec<SourceFrame> = inlined
                .map(|call| SourceFrame {
                    function: call.function,
                    source: std::mem::replace(&mut source, call.called_from),
                })
                .collect();
            calls.push(SourceFrame { function: self.function(id).map(String::from), source });
            calls
        })
    }
}

impl FrameNames for Frames {
    fn address(&self, id: FrameId) -> u64 {
        self.frames[id.index()].address.0
    }

    fn position(&self, id: FrameId) -> Position {
        let source = self.calls(id).first().and_then(|call| call.source.as_ref());
        Position {
            function: self.function(id).map(String::from),
            file_and_line: source.map(|source| (source.path(), source.line)),
        }
    }

    fn labels(&self, id: FrameId) -> Vec<String> {
        let label = |call: &SourceFrame| {
            let function = call.function.as_deref().unwrap_or("???");
            match (&call.source, self.frames[id.index()].module) {
                (Some(source), _) => format!("{function} ({}:{})", self.naming.file(source), source.line),
                (None, Some(module)) => format!("{function} (in {})", module.object.path().display()),
                (None, None) => function.to_owned(),
            }
        };
        self.calls(id).iter().map(label).collect()
    }
}
