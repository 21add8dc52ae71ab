//! Lists what one object holds. Every word of it counts, unless its layout says that the word is weak or spare.

use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::Addr;

use super::census::{Heap, Object};
use super::classes::{Class, Kind};
use super::layout::private::{
    ARRAY_BASE, ARRAY_DATA, ARRAY_DESCRIPTOR, DEQUE_BLOCK_ITEMS, DEQUE_FIRST_BLOCK, DEQUE_FIRST_INDEX,
    DEQUE_LAST_BLOCK, DESCRIPTOR_KIND,
};
use super::layout::{
    Attributes, DICT_KEYS, DICT_VALUES, EXCEPTION_ARGUMENTS, EXCEPTION_CAUSE, EXCEPTION_CAUSE_3_10,
    FRAME_OBJECT_FRAME, FRAME_STATE_3_10, FUNCTION_CLOSURE, FUNCTION_CODE, FUNCTION_DEFAULTS,
    FUNCTION_GLOBALS, GENERATOR_STATE_BEFORE_FRAME, HAS_INLINE_VALUES, HAS_MANAGED_DICT, LIST_ITEMS,
    MANAGED_DICT_BEFORE, MANAGED_PART_BEFORE, SET_MASK, SET_TABLE, SET_WEAK_LIST, VALUES_ARE_VALID,
};
use super::namespaces::Namespaces;
use super::roles::Role;
use crate::heap::graph::objects::{Aim, Entry, Hold, Step, Target};
use crate::heap::graph::{WORD_BYTES, for_each_word};
use crate::runtimes::python::layout::{
    FRAME_GENERATOR_3_10, OBJECT_LENGTH, OBJECT_TYPE, STRING_IS_ASCII, STRING_STATE,
};

/// These are numpy's letters for the kinds of element that are no pointers, for Python's objects and for records.
const PLAIN_ELEMENTS: &[u8] = b"biufcmMSU";
const OBJECT_ELEMENTS: u8 = b'O';
const RECORD_ELEMENTS: u8 = b'V';

pub struct References<'a> {
    pub heap: Heap<'a>,
    pub namespaces: &'a Namespaces,
    pub visit: &'a mut dyn FnMut(&[Step], Target),
}

pub fn target(pointer: Addr, role: Role, hold: Hold, is_leaf: bool) -> Target {
    Target { entry: Entry { pointer, shape: role.shape() }, hold, is_leaf, length: None }
}

/// The value of a public attribute, wherever this version of Python keeps it.
pub fn attribute(heap: Heap, instance: Object, name: &str) -> Option<Addr> {
    let mut found = None;
    let visit = &mut |steps: &[Step], Target { entry, .. }: Target| {
        if Role::of(entry.shape) == Role::LibrarysAttributes {
            found = found.or(heap.look_up(entry.pointer, name));
        } else if steps.first().is_some_and(|step| &*step.name == name) {
            found = Some(entry.pointer);
        }
    };
    References { heap, namespaces: &Namespaces::default(), visit }.of_object(instance, Role::Value);
    found
}

impl References<'_> {
    fn report(&mut self, name: Option<Rc<str>>, object: Object, role: Role) {
        let target = self.namespaces.target(object, role, Hold::Sure);
        let step =
            name.map(|name| Step { name, type_name: Some(self.heap.type_name(object)), is_root: false });
        (self.visit)(step.as_slice(), target);
    }

    /// Reports a word that is declared as an object.
    fn item(&mut self, name: Option<Rc<str>>, pointer: Addr, role: Role) {
        match self.heap.object_at(pointer) {
            Some(object) => self.report(name, object, role),
            None => self.other(pointer, Role::Unknown, Hold::Guess),
        }
    }

    fn items(&mut self, words: Range<Addr>, role: Role) {
        let end = self.heap.end_of_block(words.start).map_or(words.start, |end| end.min(words.end));
        for_each_word(words.start..end, self.heap.memory, |_, pointer| self.item(None, pointer, role));
    }

    fn other(&mut self, pointer: Addr, role: Role, hold: Hold) {
        (self.visit)(&[], target(pointer, role, hold, false));
    }

    /// Reports a word that may be anything but a link of the collector's.
    fn stray(&mut self, pointer: Addr) {
        let Some(block) = self.heap.blocks.index_containing(pointer) else { return };
        if self.heap.object_in(block).is_none_or(|object| object.aim_of(pointer) != Aim::Nothing) {
            self.other(pointer, Role::Unknown, Hold::Guess);
        }
    }

    /// Reports a block of the object's own, which has no pointers but those that are reported with it.
    fn part(&mut self, pointer: Addr) {
        (self.visit)(&[], target(pointer, Role::Unknown, Hold::Sure, true));
    }

    fn starts_other_block(&self, pointer: Addr) -> bool {
        let block = self.heap.blocks.index_containing(pointer);
        block.is_some_and(|block| !self.heap.census.is_object(block) && self.heap.is_start_of(block, pointer))
    }

    /// Reads a block in the role [`Role::Pointers`].
    pub fn of_pointers(&mut self, block: usize) {
        let live = self.heap.blocks.get(block);
        for_each_word(live.address..live.address + live.block.requested, self.heap.memory, |_, pointer| {
            if self.starts_other_block(pointer) {
                self.other(pointer, Role::Pointers, Hold::Sure);
            } else {
                self.item(None, pointer, Role::Element);
            }
        });
    }

    pub fn of_object(&mut self, object: Object, role: Role) {
        if object.is_leaf {
            return;
        }
        let Object { address, class, .. } = object;
        let live = self.heap.blocks.get(object.block);
        let mut end = live.address + live.block.requested;
        if object.is_dead {
            // 3.10 keeps a finished frame for its function's next call, with whatever lay on its stack of values.
            if class.kind == Kind::Frame && self.heap.census.build.minor == 10 {
                end = self.embedded_frame(object, end).unwrap_or(end).min(end);
            }
            return for_each_word(live.address..end, self.heap.memory, |_, pointer| self.stray(pointer));
        }
        if class.flags & HAS_MANAGED_DICT != 0 {
            self.managed_attributes(object);
        }
        if class.flags & HAS_INLINE_VALUES != 0 {
            end = end.min(address + class.basic_size);
        }
        self.other(class.address, Role::Value, Hold::Incidental);
        let read = self.known_part(object, role, end);
        for words in [address + OBJECT_TYPE + WORD_BYTES..read.start.min(end), read.end..end] {
            for_each_word(words, self.heap.memory, |word, pointer| {
                self.field(object, role, word - address, pointer)
            });
        }
    }

    /// Reports what the layout of a built-in type tells. Returns the words that need no other look.
    fn known_part(&mut self, object: Object, role: Role, end: Addr) -> Range<Addr> {
        let heap = self.heap;
        let address = object.address;
        let length = heap.pointer(address + OBJECT_LENGTH).0;
        let words =
            |first: Addr, count: u64| first..Addr(first.0.saturating_add(count.saturating_mul(WORD_BYTES)));
        let strings = &heap.census.build.layout;
        match object.class.kind {
            Kind::Text if object.class.is_exact => {
                let is_ascii = heap.pointer(address + STRING_STATE).0 & u64::from(STRING_IS_ASCII) != 0;
                let header = if is_ascii { strings.ascii_string_size } else { strings.compact_string_size };
                // One that is not compact has a pointer to its characters there, and nothing after it.
                let is_small = end - address <= strings.compact_string_size + WORD_BYTES;
                if is_small { end..end } else { address + header..end }
            }
            Kind::Code => address + strings.code_size..end,
            Kind::Tuple if object.class.is_exact => {
                let items = words(address + object.class.basic_size, length);
                match role {
                    Role::Closure(code) => self.closure(items, code),
                    _ => self.items(items, role.of_items()),
                }
                address..end
            }
            Kind::List => {
                let items = heap.pointer(address + LIST_ITEMS);
                // A list that is being sorted seems empty, and its array is then the sorter's.
                self.part(items);
                self.items(words(items, length), role.of_items());
                address..address + LIST_ITEMS + 2 * WORD_BYTES
            }
            Kind::Set => {
                self.set(object, role);
                address..address + SET_WEAK_LIST + WORD_BYTES
            }
            Kind::Dict | Kind::OrderedDict => {
                self.dict(object, role);
                address..address + DICT_VALUES + WORD_BYTES
            }
            Kind::Deque => {
                self.deque(address, length, role);
                address..address + DEQUE_LAST_BLOCK + 3 * WORD_BYTES
            }
            Kind::Array => {
                self.array(address);
                words(address + ARRAY_DATA, 1)
            }
            Kind::Frame | Kind::Generator => self.embedded_frame(object, end).unwrap_or(end)..end,
            _ => end..end,
        }
    }

    /// Reports a word of which we know only where in its object it lies.
    fn field(&mut self, holder: Object, role: Role, offset: u64, pointer: Addr) {
        let class = holder.class;
        // A pointer into the holder itself matters only as a reference to it, which a cycle of one has.
        let is_inward = |&block: &usize| block == holder.block && pointer != holder.address;
        let block = self.heap.blocks.index_containing(pointer);
        let Some(block) = block.filter(|block| !is_inward(block) && !class.only_borrows(offset)) else {
            return;
        };
        let Some(object) = self.heap.object_in(block) else {
            return match class.kind {
                _ if !self.heap.is_start_of(block, pointer) => {
                    self.other(pointer, Role::Unknown, Hold::Guess)
                }
                Kind::Text | Kind::Bytes if class.is_exact => self.part(pointer),
                Kind::OrderedDict => self.other(pointer, Role::Pointers, Hold::Sure),
                _ => self.other(pointer, Role::Unknown, Hold::Sure),
            };
        };
        if object.address != pointer {
            return self.stray(pointer);
        }
        let cause = if self.heap.census.build.minor == 10 { EXCEPTION_CAUSE_3_10 } else { EXCEPTION_CAUSE };
        let member = class.member_at(offset as i64);
        let (name, role) = match (class.kind, offset, object.class.kind) {
            _ if class.dict_offset == Some(offset as i64) => (None, self.attributes_of(class)),
            (Kind::Function, FUNCTION_GLOBALS, _) => (Some("__globals__".into()), Role::Attributes),
            (Kind::Function, FUNCTION_DEFAULTS, _) => (Some("__defaults__".into()), Role::Value),
            (Kind::Function, FUNCTION_CLOSURE, _) => {
                (None, Role::Closure(self.heap.pointer(holder.address + FUNCTION_CODE)))
            }
            (Kind::Function | Kind::Code | Kind::Traceback | Kind::Frame, ..) => (None, Role::Inner),
            _ if member.is_some() => (self.attributes_of(class).shown(member.cloned()), Role::Value),
            (Kind::Exception, EXCEPTION_ARGUMENTS, _) => (Some("args".into()), Role::Value),
            (Kind::Exception, _, Kind::Traceback) => (Some("__traceback__".into()), Role::Value),
            (Kind::Exception, _, Kind::Exception) if offset == cause => {
                (Some("__cause__".into()), Role::Value)
            }
            (Kind::Exception, _, Kind::Exception) => (Some("__context__".into()), Role::Value),
            (Kind::Cache, _, Kind::Dict | Kind::CacheEntry) => (Some("its cache".into()), Role::Value),
            (Kind::Tuple, ..) => (None, role.of_items()),
            _ => (None, role.of_contents()),
        };
        self.report(name, object, role);
    }

    fn attributes_of(&self, class: &Class) -> Role {
        let is_users = self.namespaces.is_users(class)
            || matches!(class.kind, Kind::Function | Kind::Module | Kind::Type);
        if is_users { Role::Attributes } else { Role::LibrarysAttributes }
    }

    fn managed_attributes(&mut self, Object { address, class, .. }: Object) {
        let heap = self.heap;
        let role = self.attributes_of(class);
        let mut dict = heap.pointer(address - MANAGED_DICT_BEFORE);
        let values = match heap.census.layout.attributes {
            Attributes::Apart => heap.pointer(address - MANAGED_PART_BEFORE),
            Attributes::Tagged if dict.0 % 2 == 1 => std::mem::replace(&mut dict, Addr::NULL) + 1,
            // A dict that has been made for them reports them instead.
            Attributes::Inline if class.flags & HAS_INLINE_VALUES != 0 && dict.is_null() => {
                let values = address + class.basic_size;
                if heap.reader().byte(values + VALUES_ARE_VALID) == Some(1) { values } else { Addr::NULL }
            }
            _ => Addr::NULL,
        };
        if !values.is_null() {
            if heap.census.layout.attributes != Attributes::Inline {
                self.part(values);
            }
            let keys = heap.pointer(class.address + heap.census.layout.type_shared_keys);
            heap.for_each_entry(keys, Some(values), |key, value| {
                self.item(role.shown(heap.name(key)), value, Role::Value)
            });
        }
        self.item(None, dict, role);
    }

    fn dict(&mut self, dict: Object, role: Role) {
        let heap = self.heap;
        let keys = heap.pointer(dict.address + DICT_KEYS);
        let values = heap.shared_values_of(dict.address);
        match values {
            Some(values) => {
                self.other(keys, Role::Unknown, Hold::Incidental);
                // Values that lie in an instance are that instance's.
                if heap.blocks.index_containing(values).is_some_and(|block| !heap.census.is_object(block)) {
                    self.part(values);
                }
            }
            None => self.part(keys),
        }
        let has_roots = self.namespaces.has_roots(dict.address);
        heap.for_each_entry(keys, values, |key, value| {
            if values.is_none() {
                self.item(None, key, Role::Inner);
            }
            match role {
                _ if has_roots => {}
                Role::Attributes | Role::LibrarysAttributes => {
                    self.item(role.shown(heap.name(key)), value, Role::Value)
                }
                _ => self.item(None, value, role.of_items()),
            }
        });
    }

    fn set(&mut self, set: Object, role: Role) {
        const ENTRY_BYTES: u64 = 2 * WORD_BYTES;
        let table = self.heap.pointer(set.address + SET_TABLE);
        let Some(end) = self.heap.end_of_block(table) else { return };
        if self.starts_other_block(table) {
            self.part(table);
        }
        let entries =
            self.heap.pointer(set.address + SET_MASK).0.saturating_add(1).min((end - table) / ENTRY_BYTES);
        for_each_word(table..table + entries * ENTRY_BYTES, self.heap.memory, |word, pointer| {
            // Each key is followed by its hash.
            if (word - table).is_multiple_of(ENTRY_BYTES) {
                self.item(None, pointer, role.of_items());
            }
        });
    }

    fn deque(&mut self, deque: Addr, length: u64, role: Role) {
        let heap = self.heap;
        let last = heap.pointer(deque + DEQUE_LAST_BLOCK);
        let mut block = heap.pointer(deque + DEQUE_FIRST_BLOCK);
        let mut skipped = heap.pointer(deque + DEQUE_FIRST_INDEX).0.min(DEQUE_BLOCK_ITEMS);
        let mut left = length;
        for _ in 0..heap.blocks.count() {
            self.part(block);
            let first = block + (1 + skipped) * WORD_BYTES;
            let count = left.min(DEQUE_BLOCK_ITEMS - std::mem::take(&mut skipped));
            self.items(first..first + count * WORD_BYTES, role.of_items());
            left -= count;
            if block == last || block.is_null() {
                break;
            }
            block = heap.pointer(block + (1 + DEQUE_BLOCK_ITEMS) * WORD_BYTES);
        }
    }

    /// Numbers in an array would often seem to point to something.
    fn array(&mut self, array: Addr) {
        let heap = self.heap;
        let data = heap.pointer(array + ARRAY_DATA);
        let is_view = !heap.pointer(array + ARRAY_BASE).is_null();
        match heap.reader().byte(heap.pointer(array + ARRAY_DESCRIPTOR) + DESCRIPTOR_KIND) {
            _ if is_view => self.other(data, Role::Unknown, Hold::Incidental),
            Some(OBJECT_ELEMENTS) => self.other(data, Role::Pointers, Hold::Sure),
            Some(RECORD_ELEMENTS) => self.records(data),
            Some(kind) if PLAIN_ELEMENTS.contains(&kind) => self.part(data),
            _ => self.other(data, Role::Unknown, Hold::Sure),
        }
    }

    /// A record's fields are packed, so an object's address may start at any byte.
    fn records(&mut self, data: Addr) {
        let heap = self.heap;
        let Some(end) = heap.end_of_block(data) else { return };
        self.part(data);
        for part in heap.memory.touched_parts(data..end) {
            for pointer in (part.start.0..part.end.0).map(|field| heap.pointer(Addr(field))) {
                if heap.object_at(pointer).is_some() {
                    self.other(pointer, Role::Element, Hold::Guess);
                }
            }
        }
    }

    fn closure(&mut self, cells: Range<Addr>, code: Addr) {
        let code = self.heap.code(code);
        let variables = code.as_ref().map_or(&[][..], |code| &code.variables);
        let end = self.heap.end_of_block(cells.start).map_or(cells.start, |end| end.min(cells.end));
        for_each_word(cells.start..end, self.heap.memory, |word, cell| {
            let index = variables.len().checked_sub(((end - word) / WORD_BYTES) as usize);
            self.item(
                index.map(|index| format!("{} (captured)", variables[index]).into()),
                cell,
                Role::Value,
            );
        });
    }

    /// Reports the variables of the frame that an object has in it. Returns where the object's other fields end.
    fn embedded_frame(&mut self, Object { address, class, .. }: Object, end: Addr) -> Option<Addr> {
        let heap = self.heap;
        let layout = &heap.census.layout;
        let state_at = |address| Some(heap.reader().byte(address)? as i8);
        if heap.census.build.minor == 10 {
            if class.kind == Kind::Generator {
                return None;
            }
            let is_generators = !heap.pointer(address + FRAME_GENERATOR_3_10).is_null();
            self.variables(
                address,
                state_at(address + FRAME_STATE_3_10)? == layout.running_state,
                is_generators,
            )?;
            // A frame only borrows its generator, and the blocks after that hold no pointer.
            return Some(address + FRAME_GENERATOR_3_10);
        }
        let frame = (address + class.basic_size.checked_sub(layout.frame_slots)?).min(end);
        let is_generator = class.kind == Kind::Generator;
        let state = if is_generator { state_at(frame - GENERATOR_STATE_BEFORE_FRAME) } else { None };
        if state > Some(layout.running_state) {
            // A generator that has finished keeps only its code.
            self.other(heap.code_of_frame(frame)?, Role::Inner, Hold::Incidental);
        } else if is_generator || heap.pointer(address + FRAME_OBJECT_FRAME) == frame {
            self.variables(frame, state == Some(layout.running_state), is_generator)?;
            heap.frame(frame, false)?.for_each_link(|link| {
                if heap.object_at(link).is_some() {
                    self.other(link, Role::Inner, Hold::Incidental);
                }
            });
        }
        Some(frame)
    }

    /// A suspended function's variables are roots, in all its calls together. A running one's are its thread's.
    fn variables(&mut self, frame: Addr, is_running: bool, is_generators: bool) -> Option<()> {
        let heap = self.heap;
        let frame = heap.frame(frame, is_running)?;
        frame.for_each_slot(|variable, pointer, hold| {
            let Some(object) = heap.object_at(pointer) else {
                return self.other(pointer, Role::Unknown, Hold::Guess);
            };
            // What a library's generator works on is better explained by whoever holds the generator.
            let is_root = is_generators && !frame.code.is_library && variable.is_some();
            let step = Step {
                name: frame.row_name(variable, None),
                type_name: Some(heap.type_name(object)),
                is_root,
            };
            let hold = match hold {
                Hold::Sure if is_running => Hold::Incidental,
                Hold::Incidental if !is_running => Hold::Sure,
                hold => hold,
            };
            let steps = if variable.is_some() { &[step][..] } else { &[] };
            (self.visit)(steps, self.namespaces.target(object, Role::Value, hold));
        });
        Some(())
    }
}
