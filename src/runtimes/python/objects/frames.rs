//! Reads a function's variables from its frame, whether that is a thread's, a generator's or a traceback's.

use std::rc::Rc;

use emumassif_syscalls::Addr;

use super::census::Heap;
use super::layout::{
    CODE_CELL_VARIABLES_3_10, CODE_FREE_VARIABLES_3_10, CODE_LOCAL_NAMES, CODE_VARIABLES_3_10,
    FRAME_STACK_TOP, StackTop,
};
use crate::heap::graph::objects::Hold;
use crate::heap::graph::{WORD_BYTES, for_each_word};
use crate::runtimes::python::layout::FRAME_STACK_DEPTH_3_10;
use crate::runtimes::python::libraries::is_library_source;

/// No real function has more variables, or a deeper stack.
const MOST_SLOTS: u64 = 1 << 20;
/// From 3.14, the lowest bit of a frame's word says that its reference is not counted, and the next that it is a number.
const IS_UNCOUNTED: u64 = 1;
const IS_NUMBER: u64 = 2;

pub struct Code {
    pub name: String,
    /// The variables that it captures come last.
    pub variables: Vec<Rc<str>>,
    pub is_library: bool,
    stack_size: u64,
}

pub struct Frame<'a> {
    heap: Heap<'a>,
    address: Addr,
    pub code: Rc<Code>,
    is_running: bool,
}

fn untagged(word: Addr) -> Option<Addr> {
    (word.0 & IS_NUMBER == 0).then_some(Addr(word.0 & !IS_UNCOUNTED))
}

impl<'a> Heap<'a> {
    pub fn code(self, code: Addr) -> Option<Rc<Code>> {
        self.census
            .codes
            .borrow_mut()
            .entry(code)
            .or_insert_with(|| self.read_code(code).map(Rc::new))
            .clone()
    }

    fn read_code(self, code: Addr) -> Option<Code> {
        let build = &self.census.build;
        let mut reader = self.reader();
        let mut string_at = |field: u64| reader.link(code + field).and_then(|string| reader.string(string));
        let name = string_at(build.layout.code_whole_name)?;
        let is_library = is_library_source(&string_at(build.layout.code_file)?);
        let lists: &[u64] = if build.minor == 10 {
            &[CODE_VARIABLES_3_10, CODE_CELL_VARIABLES_3_10, CODE_FREE_VARIABLES_3_10]
        } else {
            &[CODE_LOCAL_NAMES]
        };
        let mut variables = Vec::new();
        for &list in lists {
            let names = reader.link(code + list)?;
            for name in reader.items_of_tuple(names, MOST_SLOTS)? {
                variables.push(self.name(name)?);
            }
        }
        let stack_size = u64::try_from(reader.integer(code + self.census.layout.code_stack_size)?).ok()?;
        Some(Code { name, variables, is_library, stack_size: stack_size.min(MOST_SLOTS) })
    }

    pub fn code_of_frame(self, frame: Addr) -> Option<Addr> {
        untagged(self.pointer(frame + self.census.build.layout.frame_code))
    }

    pub fn frame(self, address: Addr, is_running: bool) -> Option<Frame<'a>> {
        Some(Frame { heap: self, address, code: self.code(self.code_of_frame(address)?)?, is_running })
    }
}

impl Frame<'_> {
    fn slot(&self, index: u64) -> Addr {
        self.address + self.heap.census.layout.frame_slots + index * WORD_BYTES
    }

    pub fn globals(&self) -> Addr {
        self.heap.pointer(self.address + self.heap.census.layout.frame_globals)
    }

    /// How many slots are in use, if the frame says.
    fn slots_in_use(&self) -> Option<u64> {
        let mut reader = self.heap.reader();
        match self.heap.census.layout.stack_top {
            StackTop::Depth => {
                let depth = u64::try_from(reader.integer(self.address + FRAME_STACK_DEPTH_3_10)?).ok()?;
                Some(self.code.variables.len() as u64 + depth)
            }
            StackTop::Count => reader.integer(self.address + FRAME_STACK_TOP)?.try_into().ok(),
            StackTop::Address if self.is_running => None,
            StackTop::Address => {
                Some((reader.pointer(self.address + FRAME_STACK_TOP)? - self.slot(0)) / WORD_BYTES)
            }
        }
    }

    /// Visits its function, its code and the like.
    pub fn for_each_link(&self, mut visit: impl FnMut(Addr)) {
        for_each_word(self.address..self.slot(0), self.heap.memory, |_, word| {
            untagged(word).into_iter().for_each(&mut visit)
        });
    }

    /// Visits each variable with its name, and then what its expressions are using.
    pub fn for_each_slot(&self, mut visit: impl FnMut(Option<&str>, Addr, Hold)) {
        let all = self.code.variables.len() as u64 + self.code.stack_size;
        let in_use = self.slots_in_use().filter(|&in_use| in_use <= all);
        for_each_word(self.slot(0)..self.slot(in_use.unwrap_or(all)), self.heap.memory, |address, word| {
            let Some(pointer) = untagged(word) else { return };
            match self.code.variables.get(((address - self.slot(0)) / WORD_BYTES) as usize) {
                Some(name) => visit(Some(name), pointer, Hold::Sure),
                None => visit(None, pointer, if in_use.is_some() { Hold::Incidental } else { Hold::Guess }),
            }
        });
    }

    /// The name of a row for one of its slots. A running frame has its thread's number.
    pub fn row_name(&self, variable: Option<&str>, thread: Option<usize>) -> Rc<str> {
        let function = &self.code.name;
        let thread = thread.map(|number| format!(", thread {number}")).unwrap_or_default();
        match variable {
            Some(variable) => format!("{variable} (local in {function}{thread})").into(),
            None => format!("(temporary in {function}{thread})").into(),
        }
    }
}
