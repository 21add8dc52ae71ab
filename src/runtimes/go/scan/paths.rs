//! Names one word of a value by its type, and says what it leads to. The collector's bits have chosen the word already, so
//! a type that is missing or wrong costs a name and never a block.

use std::rc::Rc;

use emumassif_syscalls::Addr;

use super::descriptors::Descriptor;
use super::forms::Form;
use super::image::Image;
use super::types::{Capture, KnownType, Types, step};
use crate::heap::graph::WORD_BYTES;
use crate::heap::graph::objects::{Hold, Item, Step};
use crate::symbols::{GoKind, GoType, GoTypeId};

// Both kinds of map, and a channel, start with their count, and point to their entries at the same offset.
pub const COUNT: u64 = 0;
pub const ENTRIES: u64 = 16;
/// A Swiss table has the length of its directory here. A map of buckets has those that it is moving from.
pub const AFTER_ENTRIES: u64 = 24;
const MAP_BYTES: u64 = 48;
/// This is the offset of the concrete type in an interface's table.
const TABLE_TYPE: u64 = 8;

const KEYS: &str = "(keys)";
const OUTSIDE_SLICE: &str = "(outside the slice)";
/// A damaged type may contain itself.
const DEEPEST_NESTING: usize = 64;

/// Where a pointer leads.
#[derive(Clone, Copy)]
pub struct Lead {
    pub form: Form,
    pub hold: Hold,
    /// A slice or a string uses this many bytes.
    pub length: Option<u64>,
}

impl Lead {
    pub const UNTYPED: Self = Self::to(Form::Untyped);

    pub const fn to(form: Form) -> Self {
        Self { form, hold: Hold::Sure, length: None }
    }
}

/// Gives the word at an offset in the value, unless the compiler has dropped that part.
pub type ValueReader<'a> = &'a dyn Fn(u64) -> Option<u64>;

/// A word within a value, as a search narrows it down.
#[derive(Clone, Copy)]
pub struct Position {
    pub type_id: GoTypeId,
    /// These are offsets in the outermost value.
    pub start: u64,
    pub word: u64,
}

#[derive(Clone, Copy)]
pub struct Paths<'a> {
    pub types: &'a Types,
    pub image: Image<'a>,
}

impl Paths<'_> {
    pub fn get(self, id: GoTypeId) -> Rc<KnownType> {
        self.types.get(id, self.image)
    }

    /// For a word of what `pointer` leads to. Returns `None` if the form knows of no pointer there.
    pub fn lead_at(self, form: Form, pointer: Addr, word: Addr, steps: &mut Vec<Step>) -> Option<Lead> {
        let offset = word - pointer;
        let read = |offset| Some(self.image.word(pointer + offset));
        match form {
            Form::Unasked | Form::Plain => Some(Lead::to(form)),
            Form::Text(_) => Some(Lead::to(Form::Plain)),
            Form::Untyped => None,
            Form::Closure => self.lead_in_closure(pointer, offset, steps),
            Form::Value(type_id) => self.lead_in(Position { type_id, start: 0, word: offset }, &read, steps),
            Form::Elements(type_id, count) => {
                let index = offset.checked_div(self.get(type_id).size)?;
                if word < pointer || count.is_some_and(|count| index >= count) {
                    steps.push(step(OUTSIDE_SLICE, None));
                    return None;
                }
                self.lead_in(self.in_element(type_id, 0, offset)?, &read, steps)
            }
            Form::Map(map) => {
                let GoKind::Map { group, .. } = self.get(map).kind else { return None };
                let is_swiss = self.get(group).field("ctrl").is_some();
                Some(Lead::to(match offset {
                    ENTRIES if is_swiss && read(AFTER_ENTRIES) != Some(0) => Form::MapDirectory(map),
                    ENTRIES | AFTER_ENTRIES => Form::MapGroups(group),
                    _ => Form::Plain,
                }))
            }
            Form::MapDirectory(map) => Some(Lead::to(Form::MapTable(map))),
            Form::MapTable(map) => match self.get(map).kind {
                GoKind::Map { group, .. } => Some(Lead::to(Form::MapGroups(group))),
                _ => None,
            },
            Form::MapGroups(group) => self.lead_in_groups(group, pointer, word, steps),
            Form::Channel(element) if offset == ENTRIES => Some(Lead::to(Form::Elements(element, None))),
            // The rest are its waiters and its timer, which are better known as their goroutines'.
            Form::Channel(_) => Some(Lead { hold: Hold::Incidental, ..Lead::to(Form::Plain) }),
        }
    }

    /// How many bytes a form has from its pointer onwards, as far as it says.
    pub fn extent(self, form: Form) -> u64 {
        match form {
            Form::Value(id) | Form::MapGroups(id) => self.get(id).size,
            Form::Elements(id, count) => self.get(id).size.saturating_mul(count.unwrap_or(1)),
            Form::Map(_) => MAP_BYTES,
            _ => 0,
        }
    }

    /// The element that holds a word, among those that follow each other from `start`.
    fn in_element(self, type_id: GoTypeId, start: u64, word: u64) -> Option<Position> {
        let within = word.checked_sub(start)?.checked_rem(self.get(type_id).size)?;
        Some(Position { type_id, start: word - within, word })
    }

    /// The field that holds a word, with its name.
    fn in_field(self, record: &GoType, position: Position) -> Option<(Rc<str>, Position)> {
        let fields = record.fields();
        let offset = position.word.checked_sub(position.start)?;
        let field = fields[..fields.partition_point(|field| field.offset <= offset)].last()?;
        let start = position.start.checked_add(field.offset)?;
        Some((field.name.clone(), Position { type_id: field.type_id, start, ..position }))
    }

    /// A group's own fields get no steps, so that a map's values lie in the map's row.
    fn lead_in_groups(
        self,
        group: GoTypeId,
        pointer: Addr,
        word: Addr,
        steps: &mut Vec<Step>,
    ) -> Option<Lead> {
        // Spare buckets lie in the same block, so the word may come before the pointer.
        let size = i64::try_from(self.get(group).size).ok()?;
        let offset = ((word - pointer) as i64).checked_rem_euclid(size)? as u64;
        let (mut name, mut position) =
            self.in_field(&self.get(group), Position { type_id: group, start: 0, word: offset })?;
        if *name == *"slots"
            && let GoKind::Array(slot) = self.get(position.type_id).kind
        {
            (name, position) =
                self.in_field(&self.get(slot), self.in_element(slot, position.start, offset)?)?;
        }
        match &*name {
            "overflow" => return Some(Lead::to(Form::MapGroups(group))),
            "key" | "keys" => steps.push(step(KEYS, None)),
            _ => {}
        }
        self.lead_in(position, &|within| Some(self.image.word(word - offset + within)), steps)
    }

    fn lead_in_closure(self, pointer: Addr, offset: u64, steps: &mut Vec<Step>) -> Option<Lead> {
        let closure = self.types.closure(self.image.pointer(pointer), self.image)?;
        steps.push(closure.step.clone());
        let earlier = closure.captures.iter().filter(|capture| capture.offset() <= offset);
        match earlier.max_by_key(|capture| capture.offset())? {
            &Capture::Receiver(receiver) => Some(Lead::to(Form::Value(receiver))),
            Capture::Variable(field) if offset - field.offset < self.get(field.type_id).size => {
                steps.push(self.types.variable_step(&field.name, field.type_id, self.image));
                let position = Position { type_id: field.type_id, start: field.offset, word: offset };
                self.lead_in(position, &|offset| Some(self.image.word(pointer + offset)), steps)
            }
            Capture::Variable(_) => None,
        }
    }

    /// Returns `None` if the type has no pointer there. The steps then lead as far as it goes.
    pub fn lead_in(self, mut position: Position, read: ValueReader, steps: &mut Vec<Step>) -> Option<Lead> {
        for _ in 0..DEEPEST_NESTING {
            let current = self.get(position.type_id);
            let Position { start, word, .. } = position;
            let offset = word.checked_sub(start).filter(|&offset| offset < current.size)?;
            let length = || read(word.wrapping_add(WORD_BYTES));
            position = match current.kind {
                GoKind::Struct { .. } => {
                    if let Some(target) = self.atomic_target(&current) {
                        return Some(Lead::to(Form::Value(target)));
                    }
                    let (name, field) = self.in_field(&current, position)?;
                    let declared = self.get(field.type_id);
                    if !current.is_standard
                        || name.starts_with(char::is_uppercase)
                        || self.is_buffer(&declared)
                    {
                        steps.push(step(name, Some(declared.name.clone())));
                    }
                    field
                }
                GoKind::Array(element) => self.in_element(element, start, word)?,
                // The first word leads to the heap only for a type that `reflect` has made.
                GoKind::Interface { .. } if offset == 0 => return Some(Lead::to(Form::Plain)),
                GoKind::Interface { has_methods } => {
                    let Some(concrete) = self.concrete_type(read(start), has_methods) else {
                        return Some(Lead::UNTYPED);
                    };
                    steps.extend(self.struct_step(concrete.id()));
                    if !concrete.is_direct() {
                        return Some(Lead::to(Form::Value(concrete.id())));
                    }
                    Position { type_id: concrete.id(), start: word, word }
                }
                _ if offset > 0 => return None,
                GoKind::Scalar => return None,
                GoKind::UnsafePointer => return Some(Lead::UNTYPED),
                GoKind::Pointer(target) => return Some(Lead::to(Form::Value(target))),
                GoKind::Map { .. } => return Some(Lead::to(Form::Map(position.type_id))),
                GoKind::Channel(element) => return Some(Lead::to(Form::Channel(element))),
                GoKind::Function => return Some(Lead::to(Form::Closure)),
                GoKind::String => {
                    return Some(Lead {
                        length: length(),
                        ..Lead::to(length().map_or(Form::Plain, Form::Text))
                    });
                }
                GoKind::Slice(element) => {
                    let count = length();
                    let length = count.map(|count| count.saturating_mul(self.get(element).size));
                    return Some(Lead { length, ..Lead::to(Form::Elements(element, count)) });
                }
            };
        }
        None
    }

    /// The standard library's unexported fields get no steps, or the way from a server to its handler's data would use
    /// up a path. Its buffers do, since a path ends there.
    fn is_buffer(self, field: &GoType) -> bool {
        match field.kind {
            GoKind::Slice(element) => matches!(self.get(element).kind, GoKind::Scalar),
            _ => matches!(field.kind, GoKind::String),
        }
    }

    /// An `atomic.Pointer[T]` keeps an `unsafe.Pointer`, and mentions `*T` in a field of no size.
    fn atomic_target(self, record: &GoType) -> Option<GoTypeId> {
        let mention = record.fields().first().filter(|_| record.name.starts_with("atomic.Pointer["))?;
        let GoKind::Array(pointer) = self.get(mention.type_id).kind else { return None };
        if let GoKind::Pointer(target) = self.get(pointer).kind { Some(target) } else { None }
    }

    fn concrete_type(&self, first_word: Option<u64>, has_methods: bool) -> Option<Descriptor<'_>> {
        let first = Addr(first_word.filter(|&word| word != 0)?);
        let address = if has_methods { self.image.pointer(first + TABLE_TYPE) } else { first };
        Some(Descriptor { address, image: self.image })
    }

    /// For a word without a type, which the collector follows, after one which it does not. An interface looks so, and
    /// says its own type. `room` is the size of the slot that the word leads to.
    pub fn lead_if_interface(self, word: Addr, room: u64, steps: &mut Vec<Step>) -> Option<Lead> {
        let section = &self.types.descriptors;
        let at = |address| Descriptor { address, image: self.image };
        let first = self.image.pointer(word - WORD_BYTES);
        if !section.contains(&first) {
            return None;
        }
        // A table starts with the interface's own type, and a descriptor with a size.
        let has_methods = at(self.image.pointer(first)).is_plausible(section);
        let concrete = self
            .concrete_type(Some(first.0), has_methods)
            .filter(|concrete| concrete.is_plausible(section))?;
        let mut own_steps = Vec::from_iter(self.struct_step(concrete.id()));
        let lead = if concrete.is_direct() {
            self.lead_in(Position { type_id: concrete.id(), start: 0, word: 0 }, &|_| None, &mut own_steps)?
        } else {
            Lead::to(Form::Value(concrete.id()))
        };
        // A number may point to a descriptor by chance. No slot is twice the size of a value with pointers.
        if let Form::Value(id) = lead.form
            && !(room / 2..=room).contains(&self.get(id).size)
        {
            return None;
        }
        steps.extend(own_steps);
        Some(lead)
    }

    /// The fields behind an interface mean little without their struct's name.
    fn struct_step(self, concrete: GoTypeId) -> Option<Step> {
        let mut named = self.get(concrete);
        if let GoKind::Pointer(target) = named.kind {
            named = self.get(target);
        }
        matches!(named.kind, GoKind::Struct { .. }).then(|| step(named.name.clone(), None))
    }

    /// What a row counts for the block that `pointer` leads to.
    pub fn item(self, form: Form, pointer: Addr) -> Option<Item> {
        let (id, count) = match form {
            Form::Value(id) if matches!(self.get(id).kind, GoKind::Struct { .. }) => (id, 1),
            // Bytes are not worth counting.
            Form::Elements(id, Some(count)) if self.get(id).size > 1 => (id, count),
            Form::Channel(id) => (id, self.image.word(pointer + COUNT)),
            Form::Map(map) => match self.get(map).kind {
                GoKind::Map { value, .. } => (value, self.image.word(pointer + COUNT)),
                _ => return None,
            },
            _ => return None,
        };
        let counted = self.get(id);
        let behind =
            if let GoKind::Pointer(target) = counted.kind { self.get(target) } else { counted.clone() };
        let is_unexported =
            behind.name.split_once('.').is_some_and(|(_, own)| own.starts_with(char::is_lowercase));
        if behind.is_standard && is_unexported {
            return None;
        }
        let is_users =
            matches!(counted.kind, GoKind::Struct { .. }) && counted.size > 0 && !counted.is_standard;
        Some(Item { type_name: counted.name.clone(), is_users, count })
    }
}
