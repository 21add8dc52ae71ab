//! When something happened, and at which of the user's lines.

use std::rc::Rc;

use emumassif_syscalls::Memory;
use rustc_hash::FxHashMap;

use crate::heap::events::Context;
use crate::naming::FrameCache;
use crate::naming::frame::{FramePlace, ReportFrame};
use crate::naming::names::FunctionPath;
use crate::naming::wrappers::MemoryRole;
use crate::profile::pointers::{EventKind, PointerEvent, SourceCall};
use crate::profile::{CallTree, FrameId, FrameKind, SiteId};
use crate::stacks::{Cursor, Frames};

/// The user's own line has this many of its callers with it.
const CALLERS: usize = 3;

/// Functions with these in their names move a container's elements about, and add none.
#[rustfmt::skip]
const REARRANGERS: [&str; 12] = [
    "rehash", "resize", "relocate", "uninitialized_move", "swap_out", "growslice", "evacuate", "rebalance", "rotate", "sift",
    "split", "defrag",
];
/// A library's functions with these in their names put a new element where there was none.
const APPENDERS: [&str; 4] = ["push", "emplace", "insert", "append"];
const PUSHERS: [&str; 2] = ["push", "enqueue"];

/// A block that a library keeps values in, with stale copies of pointers among them.
#[derive(Clone, Copy, PartialEq)]
pub enum Buffer {
    Vector,
    /// Its bound may leap to another of its buffers, and libc++'s is a number, so not every removal is seen.
    Deque,
    /// Rust's collections only count their elements, and it moves a value with whatever lies in its unused bytes.
    Rusts,
}

impl Buffer {
    /// The kind that a library's function allocates, if any.
    fn allocated_by(frame: &ReportFrame) -> Option<Self> {
        let path = FunctionPath::of(&frame.name).path.to_lowercase();
        if path.starts_with("alloc::") {
            Some(Self::Rusts)
        } else if path.contains("vector") {
            Some(Self::Vector)
        } else {
            path.contains("deque").then_some(Self::Deque)
        }
    }

    pub fn has_pointers_for_bounds(self) -> bool {
        self != Self::Rusts
    }
}

/// Which call of a stack has the user's own line.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum OwnLine {
    /// It is past the functions that allocate or free for their callers.
    Holder,
    /// A function's store is its own, even if it is named like an allocator.
    Storing,
    /// It is inlined so deep in the innermost function.
    Inlined(usize),
}

/// What a call stack says.
#[derive(Default)]
pub struct Whereabouts {
    /// The user's own line comes first.
    pub calls: Vec<SourceCall>,
    /// That line has called a library, which is what runs.
    pub is_in_library: bool,
    pub is_rearranging: bool,
    pub is_appending: bool,
    /// The user's own function is named like one that adds to a stack or a queue.
    pub is_pushing: bool,
    /// What it allocates, if it does.
    pub buffer: Option<Buffer>,
}

#[derive(Clone)]
pub struct Stamp {
    pub instructions: u64,
    pub at: Rc<Whereabouts>,
}

impl Stamp {
    pub fn line(&self) -> Option<&SourceCall> {
        self.at.calls.first()
    }

    pub fn function(&self) -> Option<&str> {
        self.line().map(|call| call.function.as_str())
    }

    pub fn event(&self, kind: EventKind, variable: Option<&str>) -> PointerEvent {
        PointerEvent {
            kind,
            calls: self.at.calls.clone(),
            variable: variable.map(String::from),
            instructions: self.instructions,
            ..PointerEvent::default()
        }
    }
}

/// Naming a stack is slow, so that is done once for each.
pub struct Stamps {
    tree: CallTree,
    names: FrameCache,
    known: FxHashMap<(SiteId, OwnLine), Rc<Whereabouts>>,
    /// By the sites of the profile's own tree.
    allocating: FxHashMap<SiteId, Rc<Whereabouts>>,
}

impl Clone for Stamps {
    fn clone(&self) -> Self {
        let Self { tree, known, allocating, .. } = self;
        Self {
            tree: tree.clone(),
            names: FrameCache::default(),
            known: known.clone(),
            allocating: allocating.clone(),
        }
    }
}

fn source_call(frame: &ReportFrame) -> SourceCall {
    let (file, line) = match frame.place() {
        // An optimiser gives the line 0 to code that several lines share.
        FramePlace::Line(file, line) => (Some(file.to_owned()), (line > 0).then_some(line)),
        FramePlace::Object(_) | FramePlace::Unknown => (None, None),
    };
    SourceCall { function: frame.name.to_string(), file, line }
}

fn is_named_like(frame: &ReportFrame, words: &[&str]) -> bool {
    let path = FunctionPath::of(&frame.name).path.to_lowercase();
    let own_name = path.rsplit([':', '.']).next().unwrap_or_default();
    words.iter().any(|word| own_name.contains(word))
}

impl Stamps {
    pub fn new() -> Self {
        Self {
            tree: CallTree::new(),
            names: FrameCache::default(),
            known: FxHashMap::default(),
            allocating: FxHashMap::default(),
        }
    }

    pub fn at(&mut self, from: Cursor, memory: &Memory, context: &Context) -> Stamp {
        self.stamp(from, OwnLine::Holder, memory, context)
    }

    pub fn of_store(&mut self, from: Cursor, memory: &Memory, context: &Context) -> Stamp {
        self.stamp(from, OwnLine::Storing, memory, context)
    }

    /// It begins with the call that is inlined so deep in the function at `from`.
    pub fn in_call(&mut self, from: Cursor, inlining: usize, memory: &Memory, context: &Context) -> Stamp {
        self.stamp(from, OwnLine::Inlined(inlining), memory, context)
    }

    fn stamp(&mut self, from: Cursor, own: OwnLine, memory: &Memory, context: &Context) -> Stamp {
        let site = context.long_site(from, memory, &mut self.tree).unwrap_or(SiteId::ROOT);
        // An interpreter's stacks may leave the native function out.
        let own = if context.process.has_interpreter() { OwnLine::Holder } else { own };
        let frames = context.scene.frames.borrow();
        let describe = || describe(self.tree.stack_of(site), own, &self.names, &frames);
        let at = self.known.entry((site, own)).or_insert_with(describe).clone();
        Stamp { instructions: context.scene.now.instructions, at }
    }

    pub fn allocation(&mut self, site: SiteId, context: &Context) -> Rc<Whereabouts> {
        let frames = context.scene.frames.borrow();
        let describe =
            || describe(context.books.profile.stack_of(site), OwnLine::Holder, &self.names, &frames);
        self.allocating.entry(site).or_insert_with(describe).clone()
    }

    /// The inlined calls at an address, and then the real function.
    pub fn calls(&self, frame: FrameId, context: &Context) -> Vec<Rc<ReportFrame>> {
        self.names.calls(frame, &context.scene.frames.borrow())
    }
}

fn describe(stack: Vec<FrameId>, own: OwnLine, names: &FrameCache, frames: &Frames) -> Rc<Whereabouts> {
    let Some(&innermost) = stack.first() else { return Rc::default() };
    let holder = || names.holder(stack.clone(), frames).position;
    let own = match own {
        OwnLine::Holder => holder(),
        OwnLine::Storing => {
            let holder = holder();
            let passed = Vec::from_iter(names.stack(stack.clone(), frames).take(holder));
            let has_wrapper =
                passed.iter().any(|frame| frame.is_users_line() && frame.role == MemoryRole::Wrapper);
            passed.iter().position(|frame| frame.is_users_line()).filter(|_| has_wrapper).unwrap_or(holder)
        }
        OwnLine::Inlined(inlining) => names.calls(innermost, frames).len().saturating_sub(inlining + 1),
    };
    let mut all = names.stack(stack, frames).take_while(|frame| !frame.is_outer());
    let callees = Vec::from_iter(all.by_ref().take(own));
    let line = all.next();
    // A library's way back to the user's code, as for a callback or a thread, says nothing.
    let is_telling =
        |frame: &Rc<ReportFrame>| !frame.is_library || line.as_ref().is_some_and(|line| line.is_library);
    let mut callers = Vec::from_iter(all.filter(is_telling).take(CALLERS));
    // Rust's `main` is called by another, which the compiler has made.
    if line.iter().chain(&callers).any(|frame| frame.name.ends_with("::main")) {
        callers.retain(|frame| &*frame.name != "main");
    }
    let is_rearranging = callees.iter().chain(&line).any(|frame| is_named_like(frame, &REARRANGERS));
    Rc::new(Whereabouts {
        calls: line.clone().into_iter().chain(callers).map(|frame| source_call(&frame)).collect(),
        is_in_library: !callees.is_empty()
            || line.as_ref().is_some_and(|line| line.kind == FrameKind::Python),
        is_rearranging,
        is_pushing: line.as_ref().is_some_and(|line| is_named_like(line, &PUSHERS)),
        buffer: callees.iter().find_map(|frame| Buffer::allocated_by(frame)),
        is_appending: callees.last().is_some_and(|frame| {
            frame.is_library && is_named_like(frame, &APPENDERS) && !is_named_like(frame, &["assign"])
        }),
    })
}
