//! Where each version of CPython keeps the fields that we read, as offsets in bytes.
//!
//! `scripts/python-versions` checks every number here against the headers of real builds, and finds them by
//! their names.

/// These are the same in every version.
pub const OBJECT_REFERENCES: u64 = 0;
pub const OBJECT_TYPE: u64 = 8;
pub const OBJECT_LENGTH: u64 = 16;
pub const TYPE_BASIC_SIZE: u64 = 32;
pub const TYPE_DEALLOCATOR: u64 = 48;
pub const BYTES_DATA: u64 = 32;
pub const STRING_STATE: u64 = 32;
pub const THREAD_PREVIOUS: u64 = 0;
pub const THREAD_NEXT: u64 = 8;
pub const THREAD_INTERPRETER: u64 = 16;

/// These are the bits of a string's state.
pub const STRING_WIDTH_MASK: u32 = 0x1c;
pub const STRING_IS_COMPACT: u32 = 0x20;
pub const STRING_IS_ASCII: u32 = 0x40;

/// These are a frame's owners. From 3.12, the evaluator's entry frames have the second or a later one.
pub const OWNED_BY_GENERATOR: u8 = 1;
pub const OWNED_BY_EVALUATOR: u8 = 3;

/// From 3.11, the index of a function's first instruction after its prologue lies this far before its bytecode.
pub const PROLOGUE_LENGTH_BEFORE_CODE: u64 = 16;

/// A code object's tuple of constants, which its tuple of names follows.
pub const CODE_CONSTANTS: u64 = 24;
pub const CODE_CONSTANTS_3_10: u64 = 56;

/// A code object's flags, and the one that `async def` sets.
pub const CODE_FLAGS: u64 = 48;
pub const CODE_FLAGS_3_10: u64 = 36;
pub const CODE_IS_COROUTINE: i32 = 0x80;

/// Only 3.10 has these.
pub const FRAME_STACK_DEPTH_3_10: u64 = 80;
pub const FRAME_GENERATOR_3_10: u64 = 88;
pub const THREAD_RECORD_3_10: u64 = 48;
pub const RECORD_PREVIOUS_3_10: u64 = 8;

/// An evaluator's record in 3.11.
pub const RECORD_FRAME_3_11: u64 = 8;
pub const RECORD_PREVIOUS_3_11: u64 = 16;

/// How a thread's frames are tied to the calls of the evaluator that run them.
#[derive(Clone, Copy, PartialEq)]
pub enum Linkage {
    /// In 3.10, each frame has a call of its own, and each call has a record on the native stack.
    RecordForEachFrame,
    /// In 3.11, a call runs many frames, and its record points to the innermost.
    RecordForEachRun,
    /// In 3.12, a call's frames end with an entry frame on the native stack. A record starts with the innermost.
    EntryFramesBehindRecord,
    /// From 3.13, the thread points to the innermost frame itself.
    EntryFrames,
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub linkage: Linkage,
    pub runtime_finalizing: u64,
    pub runtime_interpreters: u64,
    pub interpreter_next: u64,
    pub interpreter_threads: u64,
    pub thread_id: u64,
    /// The innermost frame, or the record that points to it.
    pub thread_frame: u64,
    pub frame_previous: u64,
    pub frame_code: u64,
    /// In 3.10 this is an index, and later an address.
    pub frame_instruction: u64,
    pub frame_owner: u64,
    pub code_file: u64,
    pub code_name: u64,
    pub code_whole_name: u64,
    pub code_line_table: u64,
    pub code_first_line: u64,
    /// From 3.11, the bytecode starts here.
    pub code_size: u64,
    pub ascii_string_size: u64,
    pub compact_string_size: u64,
}

const PYTHON_3_10: Layout = Layout {
    linkage: Linkage::RecordForEachFrame,
    runtime_finalizing: 16,
    runtime_interpreters: 32,
    interpreter_next: 0,
    interpreter_threads: 8,
    thread_id: 176,
    thread_frame: 24,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 96,
    frame_owner: 0,
    code_file: 104,
    code_name: 112,
    code_whole_name: 112,
    code_line_table: 120,
    code_first_line: 40,
    code_size: 176,
    ascii_string_size: 48,
    compact_string_size: 72,
};

const PYTHON_3_11: Layout = Layout {
    linkage: Linkage::RecordForEachRun,
    runtime_finalizing: 24,
    runtime_interpreters: 40,
    interpreter_next: 0,
    interpreter_threads: 16,
    thread_id: 152,
    thread_frame: 56,
    frame_previous: 48,
    frame_code: 32,
    frame_instruction: 56,
    frame_owner: 69,
    code_file: 112,
    code_name: 120,
    code_whole_name: 128,
    code_line_table: 136,
    code_first_line: 72,
    code_size: 184,
    ascii_string_size: 48,
    compact_string_size: 72,
};

const PYTHON_3_12: Layout = Layout {
    linkage: Linkage::EntryFramesBehindRecord,
    runtime_finalizing: 24,
    runtime_interpreters: 40,
    interpreter_next: 0,
    interpreter_threads: 72,
    thread_id: 136,
    thread_frame: 56,
    frame_previous: 8,
    frame_code: 0,
    frame_instruction: 56,
    frame_owner: 70,
    code_file: 112,
    code_name: 120,
    code_whole_name: 128,
    code_line_table: 136,
    code_first_line: 68,
    code_size: 192,
    ascii_string_size: 40,
    compact_string_size: 56,
};

/// From 3.13, `_PyRuntime` starts with this, and goes on as a table of words.
const TABLE_COOKIE: &[u8] = b"xdebugpy";
const TABLE_IS_FREE_THREADED: usize = 2;
const TABLE_RUNTIME_FINALIZING: usize = 4;
const TABLE_RUNTIME_INTERPRETERS: usize = 5;
const TABLE_INTERPRETER_NEXT: usize = 8;
const TABLE_INTERPRETER_THREADS: usize = 9;

/// The indices of the words that move from version to version. Some are followed by related ones.
struct TablePlaces {
    thread_id: usize,
    thread_frame: usize,
    frame_previous: usize,
    code_file: usize,
}

const TABLE_3_13: TablePlaces =
    TablePlaces { thread_id: 24, thread_frame: 23, frame_previous: 29, code_file: 35 };
const TABLE_3_14: TablePlaces =
    TablePlaces { thread_id: 27, thread_frame: 26, frame_previous: 32, code_file: 40 };
const TABLE_3_15: TablePlaces =
    TablePlaces { thread_id: 30, thread_frame: 26, frame_previous: 40, code_file: 48 };

/// `runtime` is the initial value of `_PyRuntime`.
fn table(runtime: &[u8]) -> Option<&[[u8; 8]]> {
    runtime.starts_with(TABLE_COOKIE).then_some(runtime.as_chunks().0)
}

pub fn is_free_threaded(runtime: &[u8]) -> bool {
    table(runtime).and_then(|words| words.get(TABLE_IS_FREE_THREADED)).is_some_and(|word| *word != [0; 8])
}

impl Layout {
    /// The layout of version 3.`minor`, if we know it. `runtime` is the initial value of `_PyRuntime`.
    pub fn of(minor: u8, runtime: &[u8]) -> Option<Self> {
        match minor {
            10 => Some(PYTHON_3_10),
            11 => Some(PYTHON_3_11),
            12 => Some(PYTHON_3_12),
            13 => Self::from_table(table(runtime)?, &TABLE_3_13),
            14 => Self::from_table(table(runtime)?, &TABLE_3_14),
            15 => Self::from_table(table(runtime)?, &TABLE_3_15),
            _ => None,
        }
    }

    fn from_table(words: &[[u8; 8]], places: &TablePlaces) -> Option<Self> {
        let word = |index: usize| words.get(index).copied().map(u64::from_le_bytes);
        let [frame_previous, frame_code, frame_instruction, _, frame_owner] =
            words.get(places.frame_previous..)?.first_chunk()?.map(u64::from_le_bytes);
        let [code_file, code_name, code_whole_name, code_line_table, code_first_line, _, _, _, code_size] =
            words.get(places.code_file..)?.first_chunk()?.map(u64::from_le_bytes);
        Some(Self {
            linkage: Linkage::EntryFrames,
            runtime_finalizing: word(TABLE_RUNTIME_FINALIZING)?,
            runtime_interpreters: word(TABLE_RUNTIME_INTERPRETERS)?,
            interpreter_next: word(TABLE_INTERPRETER_NEXT)?,
            interpreter_threads: word(TABLE_INTERPRETER_THREADS)?,
            thread_id: word(places.thread_id)?,
            thread_frame: word(places.thread_frame)?,
            frame_previous,
            frame_code,
            frame_instruction,
            frame_owner,
            code_file,
            code_name,
            code_whole_name,
            code_line_table,
            code_first_line,
            code_size,
            ..PYTHON_3_12
        })
    }
}
