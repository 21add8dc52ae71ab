//! Where CPython keeps the fields of its objects, as offsets in bytes. `scripts/python-versions` checks these too.

pub const TYPE_NAME: u64 = 24;
pub const TYPE_FLAGS: u64 = 168;
pub const TYPE_WEAK_LIST_OFFSET: u64 = 208;
pub const TYPE_MEMBERS: u64 = 240;
pub const TYPE_BASE: u64 = 256;
pub const TYPE_DICT: u64 = 264;
pub const TYPE_DICT_OFFSET: u64 = 288;
pub const TYPE_FREE: u64 = 320;

/// These are the bits of a type's flags. An older version leaves those that it lacks clear.
pub const HAS_INLINE_VALUES: u64 = 0x4;
pub const HAS_MANAGED_WEAK_LIST: u64 = 0x8;
pub const HAS_MANAGED_DICT: u64 = 0x10;
pub const IS_IMMUTABLE: u64 = 0x100;
pub const IS_ON_HEAP: u64 = 0x200;
pub const IS_COLLECTED: u64 = 0x4000;
pub const IS_METATYPE: u64 = 0x8000_0000;

/// The collector's links lie just before an object, and its managed dict and weak list before those.
pub const COLLECTOR_LINKS_SIZE: u64 = 16;
pub const MANAGED_DICT_BEFORE: u64 = 24;
pub const MANAGED_PART_BEFORE: u64 = 32;

pub const MEMBER_SIZE: u64 = 40;
pub const MEMBER_KIND: u64 = 8;
pub const MEMBER_OFFSET: u64 = 16;
pub const MEMBER_IS_OBJECT: i32 = 6;
pub const MEMBER_IS_SLOT: i32 = 16;

pub const STRING_IS_INTERNED: u32 = 0x3;
pub const CELL_CONTENTS: u64 = 16;
pub const LIST_ITEMS: u64 = 24;
pub const SET_MASK: u64 = 32;
pub const SET_TABLE: u64 = 40;
pub const SET_WEAK_LIST: u64 = 192;
/// From 3.12, this byte has a bit for each function that watches the dict.
pub const DICT_WATCHERS: u64 = 24;
pub const DICT_KEYS: u64 = 32;
pub const DICT_VALUES: u64 = 40;
pub const MODULE_DICT: u64 = 16;
pub const EXCEPTION_ARGUMENTS: u64 = 24;
pub const EXCEPTION_CAUSE: u64 = 56;
pub const FUNCTION_GLOBALS: u64 = 16;
pub const FUNCTION_CODE: u64 = 48;
pub const FUNCTION_DEFAULTS: u64 = 56;
pub const FUNCTION_CLOSURE: u64 = 72;
/// These two are only borrowed.
pub const CONTEXT_VARIABLE_CACHE: u64 = 32;
pub const VIEW_EXPORTER: u64 = 64;
pub const WEAK_REFERENT: u64 = 16;
pub const WEAK_PREVIOUS: u64 = 40;
pub const WEAK_NEXT: u64 = 48;

/// A dict's table of keys, from 3.11.
pub const KEYS_SIZE_LOG: u64 = 8;
pub const KEYS_INDEX_BYTES_LOG: u64 = 9;
pub const KEYS_KIND: u64 = 10;
pub const KEYS_COUNT: u64 = 24;
pub const KEYS_INDICES: u64 = 32;
/// From 3.13, an instance's values start with their capacity, and have a byte that says if they are in use.
pub const VALUES_ARE_VALID: u64 = 3;

/// From 3.11, a frame object points to its frame, which it or a generator may have at its end.
pub const FRAME_OBJECT_FRAME: u64 = 24;
pub const FRAME_STACK_TOP: u64 = 64;
pub const GENERATOR_STATE_BEFORE_FRAME: u64 = 5;
pub const CODE_LOCAL_NAMES: u64 = 96;

/// Only 3.10 has these.
pub const EXCEPTION_CAUSE_3_10: u64 = 48;
pub const FRAME_STATE_3_10: u64 = 108;
pub const CODE_VARIABLES_3_10: u64 = 72;
pub const CODE_FREE_VARIABLES_3_10: u64 = 80;
pub const CODE_CELL_VARIABLES_3_10: u64 = 88;

/// No header has the rest. The tests check them, by the rows that they give.
pub mod private {
    pub const KEYS_SIZE_3_10: u64 = 8;
    pub const KEYS_COUNT_3_10: u64 = 32;
    pub const KEYS_INDICES_3_10: u64 = 40;

    pub const DEQUE_FIRST_BLOCK: u64 = 24;
    pub const DEQUE_LAST_BLOCK: u64 = 32;
    pub const DEQUE_FIRST_INDEX: u64 = 40;
    /// A block has a link to each of its neighbours, with its items between them.
    pub const DEQUE_BLOCK_ITEMS: u64 = 64;

    /// These are numpy's, in its releases 1 and 2.
    pub const ARRAY_DATA: u64 = 16;
    pub const ARRAY_BASE: u64 = 48;
    pub const ARRAY_DESCRIPTOR: u64 = 56;
    pub const DESCRIPTOR_KIND: u64 = 24;
}

/// How an instance keeps its attributes while it has no dict.
#[derive(Clone, Copy, PartialEq)]
pub enum Attributes {
    AlwaysInDict,
    /// A word before the managed dict points to them.
    Apart,
    /// The managed dict's word is odd, and points just before them.
    Tagged,
    /// They follow the object.
    Inline,
}

/// How a frame says how many of its slots are in use.
#[derive(Clone, Copy, PartialEq)]
pub enum StackTop {
    /// It counts only those after the variables.
    Depth,
    Count,
    /// It is the address of the first unused one, and may be out of date while the frame runs.
    Address,
}

#[derive(Clone, Copy)]
pub struct ObjectLayout {
    pub attributes: Attributes,
    pub values_start: u64,
    pub type_shared_keys: u64,
    pub code_stack_size: u64,
    pub frame_globals: u64,
    pub frame_slots: u64,
    pub stack_top: StackTop,
    /// A generator with a greater state than this has finished.
    pub running_state: i8,
}

const OBJECTS_3_10: ObjectLayout = ObjectLayout {
    attributes: Attributes::AlwaysInDict,
    values_start: 0,
    type_shared_keys: 872,
    code_stack_size: 32,
    frame_globals: 48,
    frame_slots: 352,
    stack_top: StackTop::Depth,
    running_state: 0,
};

const OBJECTS_3_11: ObjectLayout = ObjectLayout {
    attributes: Attributes::Apart,
    code_stack_size: 68,
    frame_globals: 8,
    frame_slots: 72,
    stack_top: StackTop::Count,
    ..OBJECTS_3_10
};

const OBJECTS_3_12: ObjectLayout = ObjectLayout {
    attributes: Attributes::Tagged,
    type_shared_keys: 880,
    code_stack_size: 64,
    frame_globals: 24,
    ..OBJECTS_3_11
};

const OBJECTS_3_13: ObjectLayout =
    ObjectLayout { attributes: Attributes::Inline, values_start: 8, ..OBJECTS_3_12 };
const OBJECTS_3_14: ObjectLayout =
    ObjectLayout { frame_slots: 80, stack_top: StackTop::Address, ..OBJECTS_3_13 };
const OBJECTS_3_15: ObjectLayout = ObjectLayout { type_shared_keys: 888, running_state: 4, ..OBJECTS_3_14 };

impl ObjectLayout {
    /// That of a version 3.`minor` that we read.
    pub fn of(minor: u8) -> Self {
        match minor {
            ..=10 => OBJECTS_3_10,
            11 => OBJECTS_3_11,
            12 => OBJECTS_3_12,
            13 => OBJECTS_3_13,
            14 => OBJECTS_3_14,
            15.. => OBJECTS_3_15,
        }
    }
}
