//! Finds the runtime's functions that manage the heap, by their names in Go's own tables.

use std::ops::Range;

use emumassif_syscalls::{Addr, Memory};
use rustc_hash::FxHashMap;

use crate::stacks::Cursor;
use crate::symbols::{GoFrame, GoFunction, Module};

/// Since Go 1.24 this has parts whose names start with it. A profile-guided build may call those directly.
const ALLOCATE: &str = "runtime.mallocgc";
const MAKE_SPAN: &str = "runtime.(*mheap).alloc";
const SWEEP: &str = "runtime.(*sweepLocked).sweep";
/// This is the allocator's own step that takes a slot, which is always inlined.
const TAKE_SLOT: &str = "runtime.nextFreeFast";
/// With `-tags valgrind`, the runtime makes its client requests through this.
const MAKE_REQUEST: &str = "runtime.valgrindClientRequest";

/// We hear of calls to these if the program has them. Nothing that the profile counts depends on them.
const SIDE_CALLS: [(&str, HeapCall); 4] = [
    ("runtime.allgadd", HeapCall::AddGoroutine),
    ("runtime.(*mheap).allocManual", HeapCall::MakeStackSpan),
    ("runtime.(*mheap).freeManual", HeapCall::FreeManualSpan),
    ("runtime.persistentalloc", HeapCall::MakeQueue),
];
/// The other callers want spans for the collector's work.
const STACK_MAKERS: [&str; 2] = ["runtime.stackalloc", "runtime.stackpoolalloc"];
/// These take memory outside the heap, to hold the finalizers and cleanups that are due.
const QUEUE_MAKERS: [&str; 2] = ["runtime.queuefinalizer", "runtime.(*cleanupQueue).enqueue"];

/// These say no more than `malloc` would, so stacks start at their callers.
const PLAIN_ALLOCATION_FUNCTIONS: [&str; 5] = [
    "runtime.newobject",
    "runtime.newarray",
    "runtime.makeslice",
    "runtime.makeslice64",
    "runtime.(*mcache).allocLarge",
];

#[derive(Clone, Copy, PartialEq)]
pub enum HeapCall {
    /// It returns a pointer into a slot, which small objects without pointers may share.
    Allocate,
    /// It returns a new `mspan`.
    MakeSpan,
    /// Its argument points to a pointer to the `mspan`.
    Sweep,
    /// Its argument is a new `g`, which is never freed.
    AddGoroutine,
    /// It returns a new `mspan` that the collector does not manage.
    MakeStackSpan,
    /// Its second argument is such an `mspan`.
    FreeManualSpan,
    /// It returns as many bytes as its argument says, which are never freed.
    MakeQueue,
}

impl HeapCall {
    fn of(name: &[u8]) -> Option<Self> {
        if name == MAKE_SPAN.as_bytes() {
            return Some(Self::MakeSpan);
        }
        if name == SWEEP.as_bytes() {
            return Some(Self::Sweep);
        }
        if let Some(&(_, call)) = SIDE_CALLS.iter().find(|(known, _)| known.as_bytes() == name) {
            return Some(call);
        }
        // A closure has a dot after its function's name.
        let part = name.strip_prefix(ALLOCATE.as_bytes())?;
        (!part.contains(&b'.')).then_some(Self::Allocate)
    }
}

#[derive(Clone)]
pub struct HeapFunctions {
    module: Module,
    code: Vec<(Range<Addr>, HeapCall)>,
    request_makers: Vec<Range<Addr>>,
    /// For each address that a stack has started with, the frame's size if stacks leave it out.
    left_out: FxHashMap<Addr, Option<i32>>,
}

impl HeapFunctions {
    /// The error continues a sentence that starts with the program's name.
    pub fn find(module: Module) -> Result<Self, String> {
        let tables = module.object.go_tables().ok_or("has no table of Go's functions that we can read")?;
        let mut code = Vec::new();
        let mut request_makers = Vec::new();
        for function in tables.functions() {
            let extent = module.loaded(function.code.start)..module.loaded(function.code.end);
            if function.name() == MAKE_REQUEST.as_bytes() {
                request_makers.push(extent.clone());
            }
            let call = HeapCall::of(function.name());
            if call != Some(HeapCall::Allocate) {
                check_nothing_is_inlined(&function)?;
            }
            // A generated function only passes on to the real one the arguments that assembly has put on the stack.
            if let Some(call) = call
                && !function.is_generated()
            {
                code.push((extent, call));
            }
        }
        for name in [ALLOCATE, MAKE_SPAN, SWEEP] {
            if !code.iter().any(|&(_, call)| Some(call) == HeapCall::of(name.as_bytes())) {
                return Err(format!("has no function {name}"));
            }
        }
        Ok(Self { module, code, request_makers, left_out: FxHashMap::default() })
    }

    pub fn entries(&self) -> impl Iterator<Item = (Addr, HeapCall)> {
        self.code.iter().map(|(code, call)| (code.start, *call))
    }

    /// Whether a call that returns to `address` tells us anything then.
    pub fn is_return_wanted(&self, call: HeapCall, address: Addr) -> bool {
        let is_in = |names: &[&str]| {
            let caller = function_at(self.module, address);
            caller.is_some_and(|caller| names.iter().any(|name| name.as_bytes() == caller.name()))
        };
        match call {
            // When one part of the allocator returns to another, that one returns the same.
            HeapCall::Allocate => {
                !self.code.iter().any(|(code, call)| *call == HeapCall::Allocate && code.contains(&address))
            }
            HeapCall::MakeSpan | HeapCall::Sweep => true,
            HeapCall::AddGoroutine | HeapCall::FreeManualSpan => false,
            HeapCall::MakeStackSpan => is_in(&STACK_MAKERS),
            HeapCall::MakeQueue => is_in(&QUEUE_MAKERS),
        }
    }

    pub fn is_in_request_maker(&self, address: Addr) -> bool {
        self.request_makers.iter().any(|code| code.contains(&address))
    }

    /// The first frame from `cursor` outwards that says what an object is for.
    pub fn beyond_allocator(&mut self, mut cursor: Cursor, memory: &Memory) -> Cursor {
        while let Some(size) =
            *self.left_out.entry(cursor.at).or_insert_with(|| size_if_plain(self.module, cursor.at))
            && let Some(caller) = cursor.caller_in_go(size, memory)
        {
            cursor = caller;
        }
        cursor
    }
}

pub fn function_at(module: Module, address: Addr) -> Option<GoFunction<'static>> {
    module.object.go_tables()?.function_at(module.linked(address))
}

/// A call that has been inlined cannot be watched.
fn check_nothing_is_inlined(function: &GoFunction) -> Result<(), String> {
    for inlined in function.inlined_names() {
        if [TAKE_SLOT, MAKE_SPAN, SWEEP].iter().any(|name| name.as_bytes() == inlined) {
            return Err(format!(
                "has {} inlined into {}, as may happen without -pgo=off",
                inlined.escape_ascii(),
                function.name().escape_ascii()
            ));
        }
    }
    Ok(())
}

/// The size of the frame at `address`, if that is in the allocator or in a function that only calls it.
fn size_if_plain(module: Module, address: Addr) -> Option<i32> {
    let linked = module.linked(address);
    let function = function_at(module, address)?;
    let name = function.name();
    let is_plain = HeapCall::of(name) == Some(HeapCall::Allocate)
        || PLAIN_ALLOCATION_FUNCTIONS.iter().any(|plain| plain.as_bytes() == name);
    match function.frame_at(linked) {
        GoFrame::Bytes(size) if is_plain => Some(size),
        _ => None,
    }
}
