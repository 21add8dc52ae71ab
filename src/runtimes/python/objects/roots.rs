//! Lists the variables that paths start from, the most telling first.

use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::Addr;

use super::census::Heap;
use super::classes::Kind;
use super::frames::Frame;
use super::layout::{FUNCTION_CODE, FUNCTION_GLOBALS};
use super::namespaces::{Namespace, Namespaces};
use super::references::target;
use super::roles::Role;
use crate::heap::graph::objects::{Hold, Root, Step, Target};
use crate::heap::graph::{ThreadRoots, WORD_BYTES, for_each_word};
use crate::runtimes::python::layout::{Linkage, OWNED_BY_EVALUATOR, RECORD_FRAME_3_11, THREAD_NEXT};

/// Limits on lists, which a damaged heap may make endless.
const MOST_THREADS: usize = 1 << 16;
const MOST_FRAMES: usize = 1 << 20;
const IMMORTAL: &str = "(immortal objects)";

/// One of a thread's calls.
pub struct Call {
    pub frame: Addr,
    /// The oldest thread is number 1. A forked child may have the state of one that it lacks.
    pub thread: Option<usize>,
}

/// Each thread's calls, outermost first.
pub fn calls(heap: Heap, threads: &[ThreadRoots]) -> Vec<Call> {
    let build = &heap.census.build;
    let layout = &build.layout;
    let link = |address| heap.reader().link(address);
    let chain = |first: Option<Addr>, next: u64| std::iter::successors(first, move |&item| link(item + next));
    let interpreters = chain(link(build.runtime + layout.runtime_interpreters), layout.interpreter_next);
    let states = interpreters
        .take(MOST_THREADS)
        .flat_map(|interpreter| chain(link(interpreter + layout.interpreter_threads), THREAD_NEXT));
    let mut calls = Vec::new();
    for state in states.take(MOST_THREADS) {
        let id = heap.pointer(state + layout.thread_id);
        let thread = threads.iter().position(|roots| roots.thread.pointer == id).map(|index| index + 1);
        let innermost = link(state + layout.thread_frame).and_then(|word| match layout.linkage {
            Linkage::RecordForEachFrame | Linkage::EntryFrames => Some(word),
            Linkage::RecordForEachRun => link(word + RECORD_FRAME_3_11),
            Linkage::EntryFramesBehindRecord => link(word),
        });
        let is_functions = |&frame: &Addr| {
            layout.linkage == Linkage::RecordForEachFrame
                || heap.reader().byte(frame + layout.frame_owner) < Some(OWNED_BY_EVALUATOR)
        };
        let frames = chain(innermost, layout.frame_previous).take(MOST_FRAMES.saturating_sub(calls.len()));
        calls.extend(frames.filter(is_functions).map(|frame| Call { frame, thread }));
    }
    calls.reverse();
    calls.sort_by_key(|call| (call.thread.is_none(), call.thread));
    calls
}

/// From 3.13, the interpreter's state has a cache of functions, each followed by its code. It only borrows them.
pub fn cached_functions(heap: Heap) -> Vec<Range<Addr>> {
    let mut entries = Vec::new();
    for_each_word(heap.census.build.runtime_state(), heap.memory, |word, function| {
        let is_entry = heap.of_kind(function, Kind::Function).is_some()
            && heap.pointer(word + WORD_BYTES) == heap.pointer(function + FUNCTION_CODE);
        entries.extend(is_entry.then(|| word..word + 2 * WORD_BYTES));
    });
    entries
}

/// From 3.11, a thread's frames lie in chunks of their own. The rest of one has the variables of calls that have returned.
pub fn frame_chunks(heap: Heap, calls: &[Call]) -> impl Iterator<Item = Range<Addr>> {
    const SIZE: u64 = 8;
    const LEAST_SIZE: u64 = 16 << 10;
    /// The first frame follows the chunk's header, and in a thread's first chunk one more word.
    const FIRST_FRAMES: [usize; 2] = [24, 32];
    let firsts =
        calls.iter().map(|call| call.frame).filter(|frame| FIRST_FRAMES.contains(&frame.page_offset()));
    firsts.filter(move |&frame| heap.end_of_block(frame).is_none()).filter_map(move |frame| {
        let chunk = frame.page_start();
        let size = heap.pointer(chunk + SIZE).0;
        (size.is_power_of_two() && size >= LEAST_SIZE).then(|| chunk..chunk + size)
    })
}

fn root(name: Rc<str>, type_name: Option<Rc<str>>, target: Target) -> Root {
    Root { steps: vec![Step { name, type_name, is_root: true }], target }
}

pub struct RootList<'a> {
    pub heap: Heap<'a>,
    pub namespaces: &'a Namespaces,
}

impl RootList<'_> {
    pub fn groups(&self, calls: &[Call]) -> Vec<Vec<Root>> {
        let mut groups = vec![self.variables(true)];
        let frames = calls.iter().filter_map(|call| Some((call, self.heap.frame(call.frame, true)?)));
        groups.extend(frames.map(|(call, frame)| self.locals(call, &frame)));
        groups.push(self.variables(false));
        groups.push(self.definitions());
        groups
    }

    /// The variables of the user's modules and classes, or of the others.
    fn variables(&self, of_user: bool) -> Vec<Root> {
        let heap = self.heap;
        let mut roots = Vec::new();
        for namespace in
            self.namespaces.all.iter().filter(|namespace| namespace.definitions.is_none() == of_user)
        {
            heap.for_each_item(namespace.dict, |key, value| {
                if heap.blocks.index_containing(value).is_none() {
                    return;
                }
                let key = heap.name(key).unwrap_or_else(|| "?".into());
                let name = || Rc::from(format!("{}.{key}", namespace.name));
                let Some(object) = heap.object_at(value) else {
                    return roots.push(root(name(), None, target(value, Role::Unknown, Hold::Guess, false)));
                };
                let is_plain_function = heap.is_plain_function(object);
                let is_imported = is_plain_function
                    && !namespace.is_class
                    && heap.pointer(value + FUNCTION_GLOBALS) != namespace.dict;
                let target = self.namespaces.target(
                    object,
                    Role::Value,
                    if is_imported { Hold::Incidental } else { Hold::Sure },
                );
                let is_about_module = key.starts_with("__") && !key.starts_with("__std");
                let is_definition = is_plain_function || is_about_module || target.hold < Hold::Sure;
                roots.push(match &namespace.definitions {
                    Some(definitions) if is_definition => root(definitions.clone(), None, target),
                    _ => root(name(), Some(heap.type_name(object)), target),
                });
            });
        }
        roots
    }

    fn locals(&self, call: &Call, frame: &Frame) -> Vec<Root> {
        let heap = self.heap;
        let mut roots = Vec::new();
        frame.for_each_slot(|variable, pointer, hold| {
            let Some(object) = heap.object_at(pointer) else { return };
            // A library's function mostly works on what its caller holds.
            let hold = if frame.code.is_library && hold == Hold::Sure { Hold::Incidental } else { hold };
            let type_name = variable.map(|_| heap.type_name(object));
            roots.push(root(
                frame.row_name(variable, call.thread),
                type_name,
                self.namespaces.target(object, Role::Value, hold),
            ));
        });
        let mut add_link = |link| {
            if heap.object_at(link).is_some() {
                roots.push(root(
                    frame.row_name(None, call.thread),
                    None,
                    target(link, Role::Inner, Hold::Incidental, false),
                ));
            }
        };
        // In 3.10 the frame is an object itself.
        add_link(call.frame);
        frame.for_each_link(add_link);
        roots
    }

    /// The modules and the classes themselves, with their tables. Then whatever can never be freed.
    fn definitions(&self) -> Vec<Root> {
        let heap = self.heap;
        let mut roots = Vec::new();
        for Namespace { name, owner, dict, is_class, definitions } in &self.namespaces.all {
            let (name, type_name) = match definitions {
                Some(definitions) => (definitions.clone(), None),
                None if *is_class => (name.as_str().into(), Some("type".into())),
                None => (format!("{name} (module)").into(), None),
            };
            for &part in [owner, dict] {
                roots.push(root(
                    name.clone(),
                    type_name.clone(),
                    target(part, Role::Inner, Hold::Sure, false),
                ));
            }
        }
        let name: Rc<str> = IMMORTAL.into();
        for object in heap.live_objects().filter(|&object| heap.count_of_references(object).is_none()) {
            roots.push(root(
                name.clone(),
                None,
                target(object.address, Role::Inner, Hold::Incidental, object.is_leaf),
            ));
        }
        roots
    }
}
