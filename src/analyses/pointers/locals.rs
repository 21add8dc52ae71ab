//! Finds the local variables that point to a block, in the running thread's innermost calls.

use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, Registers};
use rustc_hash::FxHashMap;

use crate::analyses::retainers::Layouts;
use crate::heap::events::Context;
use crate::heap::graph::{WORD_BYTES, for_each_word, word_at};
use crate::profile::FrameId;
use crate::stacks::Activation;
use crate::symbols::{LocalVariable, TypeKind, VariableValue};

const MOST_CALLS: usize = 32;
/// Only the start of a larger variable is read.
const LARGEST_LOCAL: u64 = 1 << 16;
/// A vector or a string is as good as a pointer.
const LARGEST_POINTER: u64 = 4 * WORD_BYTES;

/// A variable that points to the block.
pub struct Holding {
    /// The index of its call, from the innermost.
    pub depth: usize,
    pub variable: Rc<LocalVariable>,
    /// One in a register has none.
    pub place: Option<Addr>,
    /// The variable is a struct or an array, and more than a pointer of some kind.
    pub is_part: bool,
}

/// What debug information says of one address of code.
pub struct Declarations {
    /// Each has its size.
    variables: Vec<(Rc<LocalVariable>, u64)>,
    /// The size of the function's result. Without types there is none.
    pub returned_bytes: Option<u64>,
}

pub struct Locals {
    layouts: Layouts,
    known: FxHashMap<FrameId, Rc<Declarations>>,
}

pub fn innermost_calls(regs: &Registers, memory: &Memory, context: &Context) -> Vec<Activation> {
    context.scene.frames.borrow_mut().innermost_activations(MOST_CALLS, context.scene.modules, memory, regs)
}

impl Locals {
    pub fn new() -> Self {
        Self { layouts: Layouts::without_modules(), known: FxHashMap::default() }
    }

    pub fn declared_in(&mut self, call: &Activation, context: &Context) -> Rc<Declarations> {
        let types = &mut self.layouts.types;
        let read = || {
            let module =
                context.scene.modules.find(call.at).filter(|module| !module.object.is_system_library());
            let Some(module) = module else {
                return Declarations { variables: Vec::new(), returned_bytes: None }.into();
            };
            let address = module.linked(call.at);
            let mut variables = Vec::new();
            for variable in types.locals_at(module.object, address, "") {
                let size = types.get(variable.type_id).size.min(LARGEST_LOCAL);
                variables.extend((size >= WORD_BYTES).then(|| (variable.into(), size)));
            }
            Declarations { variables, returned_bytes: types.returned_bytes(module.object, address) }.into()
        };
        self.known.entry(call.frame).or_insert_with(read).clone()
    }

    /// The outermost comes first.
    pub fn holding(
        &mut self,
        block: &Range<Addr>,
        calls: &[Activation],
        memory: &Memory,
        context: &Context,
    ) -> Vec<Holding> {
        let mut found = Vec::new();
        for (depth, call) in calls.iter().enumerate().rev() {
            for (variable, size) in &self.declared_in(call, context).variables {
                let is_part = *size > LARGEST_POINTER;
                let mut note =
                    |place| found.push(Holding { depth, variable: variable.clone(), place, is_part });
                match variable.value(*size, &call.values(memory)) {
                    Some(VariableValue::At(start)) => {
                        let read = |offset| word_at(start + offset, memory);
                        for_each_word(start..start + *size, memory, |place, value| {
                            if block.contains(&value) && self.is_in_use(variable, place - start, &read) {
                                note(Some(place));
                            }
                        })
                    }
                    Some(VariableValue::Bytes(bytes)) => {
                        let mut words =
                            bytes.as_chunks().0.iter().map(|&word| Addr(u64::from_le_bytes(word)));
                        if words.any(|word| block.contains(&word)) {
                            note(None)
                        }
                    }
                    None => {}
                }
            }
        }
        found
    }

    /// Whether it is a C++ reference to a struct.
    pub fn is_reference(&mut self, variable: &LocalVariable) -> bool {
        let types = &mut self.layouts.types;
        let TypeKind::Pointer { target: Some(target), is_borrower: true } = types.get(variable.type_id).kind
        else {
            return false;
        };
        !variable.is_rust && matches!(types.get(target).kind, TypeKind::Record(_))
    }

    /// Rust copies a whole enum, with whatever lay in the part that its variant does not use.
    fn is_in_use(&mut self, variable: &LocalVariable, offset: u64, read: &dyn Fn(u64) -> u64) -> bool {
        !variable.is_rust || !self.layouts.is_unused(variable.type_id, offset, read)
    }
}
