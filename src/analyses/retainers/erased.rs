//! Finds what lies behind a pointer whose type does not say: a trait object, a closure, a coroutine or a task.

use std::rc::Rc;

use emumassif_syscalls::{Addr, RangeMap};
use rustc_hash::FxHashMap;

use super::slots::{ValueReader, is_borrower};
use crate::heap::graph::WORD_BYTES;
use crate::naming::names::FunctionPath;
use crate::profile::FrameId;
use crate::stacks::Frames;
use crate::symbols::{Module, Object, Record, TypeId, TypeKind, Types, demangle};

/// libstdc++ keeps a closure of up to this size in the `std::function` itself, if it can be copied byte by byte.
const INLINE_CLOSURE_BYTES: u64 = 16;
/// `Box::new` is no further than this from the allocator, even without optimisation.
const FRAMES_SEARCHED: usize = 6;
const MOST_NESTED_TAILS: usize = 4;
/// The name of a coroutine's frame ends in this in Clang's builds.
const CLANG_FRAME: &str = "coro_frame_ty";
/// Clang names a value that it keeps in a frame after its type in LLVM, if it is no whole variable.
const CLANG_SPILLS: [&str; 5] = ["__", "struct_", "class_", "PointerType", "UnknownType"];

/// A value that lies `offset` bytes after where a pointer points.
#[derive(Clone, Copy)]
pub struct Concrete {
    pub type_id: TypeId,
    pub offset: u64,
    /// It is there only if it fills its block. The word may instead be a part of the value.
    pub must_fill_block: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Question {
    Vtable,
    Manager,
    Resumer,
}

pub struct Erased {
    modules: RangeMap<Module>,
    answers: FxHashMap<(Question, Addr), Option<TypeId>>,
    /// The coroutine of each of Clang's frames that has been met, whose type need not name it.
    coroutines: FxHashMap<TypeId, Rc<str>>,
}

impl Erased {
    pub fn new(modules: RangeMap<Module>) -> Self {
        Self { modules, answers: FxHashMap::default(), coroutines: FxHashMap::default() }
    }

    fn ask(&mut self, question: Question, address: Addr, types: &mut Types) -> Option<TypeId> {
        let (_, &module) = self.modules.get(address)?;
        let find: fn(&mut Types, &'static Object, u64) -> Option<TypeId> = match question {
            Question::Vtable => Types::behind_vtable,
            Question::Manager => Types::managed_by,
            Question::Resumer => Types::resumed_by,
        };
        *self
            .answers
            .entry((question, address))
            .or_insert_with(|| find(types, module.object, module.linked(address)))
    }

    /// What the first word of a value points to, if it is one of Rust's wide pointers or a `std::function`.
    pub fn behind(&mut self, record: &Record, read: ValueReader, types: &mut Types) -> Option<Concrete> {
        let [first, second] = &record.members[..] else { return None };
        let address = Addr(read(second.offset));
        match (first.name.as_deref()?, second.name.as_deref()?) {
            ("pointer", "vtable") => {
                let type_id = self.ask(Question::Vtable, address, types)?;
                let TypeKind::Pointer { target, .. } = types.get(first.type_id).kind else { return None };
                Some(Concrete {
                    type_id,
                    offset: tail_offset(target?, types.alignment(type_id), types),
                    must_fill_block: false,
                })
            }
            ("_M_functor", "_M_manager") => {
                let type_id = self.ask(Question::Manager, address, types)?;
                is_on_heap(type_id, types).then_some(Concrete { type_id, offset: 0, must_fill_block: true })
            }
            _ => None,
        }
    }

    /// A C++ coroutine's frame starts with the address of the function that resumes it.
    pub fn coroutine(&mut self, first_word: Addr, types: &mut Types) -> Option<TypeId> {
        // Most first words that lie in a module point to its data, and are many.
        let (_, module) = self.modules.get(first_word)?;
        let symbol = module
            .object
            .symbol_at(module.linked(first_word))
            .filter(|symbol| symbol.address == module.linked(first_word))?;
        let frame = self.ask(Question::Resumer, first_word, types)?;
        if matches!(&types.get(frame).kind, TypeKind::Record(record) if record.path.ends_with(CLANG_FRAME)) {
            self.coroutines.entry(frame).or_insert_with(|| {
                let resumer = String::from_utf8_lossy(symbol.name());
                FunctionPath::of(&demangle(resumer.split('.').next().unwrap_or_default())).path.into()
            });
        }
        Some(frame)
    }

    /// The function whose locals a struct holds, if it is the state of an `async fn` or the frame of a C++ coroutine.
    pub fn suspended_function(&self, id: TypeId, record: &Record) -> Option<Rc<str>> {
        self.coroutines.get(&id).cloned().or_else(|| function_in_name(record))
    }
}

/// A small closure is on the heap if it holds an object with a pointer, since that nearly always has a destructor.
fn is_on_heap(closure: TypeId, types: &mut Types) -> bool {
    let layout = types.get(closure);
    let TypeKind::Record(record) = &layout.kind else { return false };
    let mut holds_object = |type_id| {
        let held = types.get(type_id);
        held.size >= WORD_BYTES
            && matches!(&held.kind, TypeKind::Record(inner) if inner.is_library && !is_borrower(inner))
    };
    layout.size > INLINE_CLOSURE_BYTES || record.members.iter().any(|member| holds_object(member.type_id))
}

/// Where the value of unknown type lies in a struct that ends in it, as what an `Arc<dyn Trait>` points to does.
fn tail_offset(mut outer: TypeId, alignment: u64, types: &mut Types) -> u64 {
    let mut offset: u64 = 0;
    for _ in 0..MOST_NESTED_TAILS {
        let layout = types.get(outer);
        let TypeKind::Record(record) = &layout.kind else { break };
        let Some(last) = record.members.last() else { break };
        offset = offset.saturating_add(last.offset.checked_next_multiple_of(alignment).unwrap_or(0));
        outer = last.type_id;
    }
    offset
}

/// The type that Rust's `Box::new` made, if that is what allocated. `stack` starts with the innermost frame.
pub fn boxed_type(stack: &[FrameId], frames: &Frames, types: &mut Types) -> Option<TypeId> {
    let calls = stack.iter().take(FRAMES_SEARCHED).flat_map(|&frame| frames.calls(frame));
    let boxing = calls
        .filter(|call| call.whole_name.as_deref().is_some_and(|name| name.contains("alloc::boxed::Box<")));
    let boxed =
        boxing.filter_map(|call| call.function.as_deref()?.strip_prefix("new<")?.strip_suffix('>')).next()?;
    types.named(boxed)
}

/// Whether a field of a coroutine's frame has a name and a type that Clang has made up. They end in a number.
pub fn is_clangs_spill(record: &Record, field: &str) -> bool {
    record.path.ends_with(CLANG_FRAME)
        && field.ends_with(|last: char| last.is_ascii_digit())
        && CLANG_SPILLS.iter().any(|start| field.starts_with(start))
}

/// GCC and rustc name the state of a suspended function after it.
fn function_in_name(record: &Record) -> Option<Rc<str>> {
    if let Some(symbol) = record.path.strip_suffix(".Frame") {
        let symbol = symbol.rsplit("::").next()?;
        return Some(FunctionPath::of(&demangle(symbol)).path.into());
    }
    let state = record.template.rfind("_env#")?;
    let (function, kind) = record.template[..state].rsplit_once("::{")?;
    let named = function.split("::").filter(|part| !part.starts_with('{'));
    kind.starts_with("async_").then(|| Vec::from_iter(named).join("::").into())
}
