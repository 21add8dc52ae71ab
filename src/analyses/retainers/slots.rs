//! Says what one word of a typed value is: the user's fields that lead to it, and what it points to.

use std::rc::Rc;

use emumassif_syscalls::RangeMap;

use super::containers::{Container, Containers};
use super::erased::{Concrete, Erased, is_clangs_spill};
use super::views::View;
use crate::heap::graph::WORD_BYTES;
use crate::symbols::{Member, Record, TypeId, TypeKind, Types};

/// A limit on the steps into one value, since a damaged file may make a type contain itself.
const MOST_STEPS: u32 = 200;
/// A library's types with these in their names point to what something else owns.
const BORROWERS: [&str; 10] =
    ["iterator", "Iter", "weak", "Weak", "_view", "span", "reference_", "Guard", "Sender", "Waker"];
const BORROWING_TEMPLATES: [&str; 2] = ["core::cell::Ref", "core::cell::RefMut"];
/// These count the references to their blocks, so a cycle of them is never freed.
const COUNTERS: [&str; 4] = ["std::__shared_ptr", "std::shared_ptr", "alloc::rc::Rc", "alloc::sync::Arc"];
/// libstdc++ keeps a value of their one argument in their bytes.
pub const STORAGES: [&str; 2] = ["__gnu_cxx::__aligned_buffer", "__gnu_cxx::__aligned_membuf"];
pub const EMPLACER: &str = "std::__shared_ptr_emplace";

/// How strongly a word suggests that it is what keeps its block. Up to `Untyped`, it is only a guess.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// It is declared as a number, or lies in a container's spare room.
    Doubtful,
    /// It has no type, and points into the middle of the block.
    Stray,
    /// It has no type, or lies in bytes or in a union, so it may be stale.
    Untyped,
    /// It is a reference, an iterator or a `const char *`, or points among the block's numbers.
    Borrowed,
    /// It points to a struct in the middle of the block, as Lua's `lua_State *` does.
    Embedded,
    /// It is a `void *`, or a channel's sender.
    Opaque,
    Owning,
}

/// One of the user's fields on the way to a word.
pub struct Field {
    pub name: Rc<str>,
    pub type_id: Option<TypeId>,
    /// It is a local of a suspended function, so the path starts afresh from it.
    pub is_root: bool,
}

/// How many of a type a block, or a whole container, holds.
#[derive(Clone, Copy)]
pub struct Count {
    pub type_id: TypeId,
    pub count: u64,
}

#[derive(Clone, Copy)]
pub enum Target {
    /// The word has no type.
    Unexplained,
    /// The word has a type, which does not say what is there.
    Opaque,
    Value(TypeId),
    /// A vtable or the like has told its type.
    Concrete(Concrete),
    Contents(View, Option<Count>),
}

#[derive(Clone, Copy)]
pub struct Slot {
    /// The strongest claim that it can make.
    pub claim: Claim,
    /// It is a library's own pointer, which may own a block by its middle, as a hash table's does.
    pub is_librarys: bool,
    /// It is a `shared_ptr`, an `Rc` or an `Arc`.
    pub is_counted: bool,
    pub target: Target,
    /// It is a slice, through which only this many bytes are in use.
    pub length: Option<u64>,
    /// It is padding, or lies outside the variant that its enum holds.
    pub is_unused: bool,
}

impl Slot {
    pub const UNTYPED: Self = Self {
        claim: Claim::Untyped,
        is_librarys: false,
        is_counted: false,
        target: Target::Unexplained,
        length: None,
        is_unused: false,
    };
    pub const DOUBTFUL: Self = Self { claim: Claim::Doubtful, ..Self::OPAQUE };
    const OPAQUE: Self = Self { target: Target::Opaque, ..Self::UNTYPED };

    pub fn holding(view: View, count: Option<Count>) -> Self {
        Self {
            claim: Claim::Owning,
            is_librarys: true,
            target: Target::Contents(view, count),
            ..Self::UNTYPED
        }
    }
}

/// Reads the word at an offset of a value.
pub type ValueReader<'a> = &'a dyn Fn(u64) -> u64;

/// A word within a value of some type.
#[derive(Clone, Copy)]
pub struct Position {
    pub type_id: TypeId,
    /// Where the value starts, for the reader.
    pub start: u64,
    /// Where the word is within the value.
    pub offset: u64,
}

impl Position {
    fn within(self, member: &Member) -> Self {
        Self {
            type_id: member.type_id,
            start: self.start + member.offset,
            offset: self.offset - member.offset,
        }
    }

    /// The same word within its element, if this is an array of them.
    pub fn in_element(self, element: TypeId, size: u64) -> Self {
        let offset = self.offset % size;
        Self { type_id: element, start: self.start + self.offset - offset, offset }
    }
}

pub struct Layouts {
    pub types: Types,
    containers: Containers,
    pub erased: Erased,
    /// The user's fields on the way to the last word that was asked about, from the outermost on.
    pub fields: Vec<Field>,
    steps_left: u32,
}

/// Rust's tuples and the states of its futures have numbers for names.
fn is_telling(field: &str) -> bool {
    !field.trim_start_matches('_').starts_with(|first: char| first.is_ascii_digit())
}

/// A closure's fields lose the compiler's marks.
fn field(record: &Record, name: &Rc<str>, type_id: TypeId) -> Field {
    let captured =
        name.strip_prefix("__").filter(|_| record.path.is_empty() || record.path.contains("<lambda"));
    Field { name: captured.map_or_else(|| name.clone(), Rc::from), type_id: Some(type_id), is_root: false }
}

/// A field of a future or a coroutine, unless it is the compiler's own.
fn local(record: &Record, function: &str, name: &str, type_id: TypeId) -> Option<Field> {
    if name.starts_with("__") || name.starts_with("_Coro_") {
        return None;
    }
    // GCC numbers each local by its block, as in `body_1_2`.
    let is_gccs = record.path.ends_with(".Frame");
    let numbers = name.rsplit('_').take(2).filter(|part| part.parse::<u32>().is_ok()).count();
    let local = name.rsplitn(3, '_').last().filter(|_| is_gccs && numbers == 2).unwrap_or(name);
    Some(Field {
        name: format!("{local} (local in {function})").into(),
        type_id: Some(type_id),
        is_root: true,
    })
}

/// How many bytes can be used through a field of the `bytes` crate's slice, or of what counts its references.
fn slice_length(record: &Record, member: &Member, position: Position, read: ValueReader) -> Option<u64> {
    if !record.path.starts_with("bytes::bytes::") {
        return None;
    }
    match (record.path.as_str(), member.name.as_deref()?) {
        ("bytes::bytes::Bytes", "ptr") => {
            let length = record.members.iter().find(|member| member.name.as_deref() == Some("len"))?;
            Some(read(position.start + length.offset))
        }
        ("bytes::bytes::Bytes" | "bytes::bytes::Shared", _) => Some(0),
        _ => None,
    }
}

/// A map's key says which object its value is about, and something else owns that.
fn has_pointer_for_key(record: &Record) -> bool {
    record.template == "std::pair" && ["* const,", "*const,"].iter().any(|key| record.path.contains(key))
}

pub fn is_borrower(record: &Record) -> bool {
    record.template.starts_with('&')
        || BORROWING_TEMPLATES.contains(&record.template.as_str())
        || BORROWERS.iter().any(|part| record.template.contains(part))
}

impl Layouts {
    pub fn new(types: Types, erased: Erased) -> Self {
        Self { types, erased, containers: Containers::default(), fields: Vec::new(), steps_left: 0 }
    }

    /// These know no type that only a vtable would tell.
    pub fn without_modules() -> Self {
        Self::new(Types::new(Vec::new()), Erased::new(RangeMap::default()))
    }

    /// See [`Slot::is_unused`].
    pub fn is_unused(&mut self, type_id: TypeId, offset: u64, read: ValueReader) -> bool {
        self.fields.clear();
        self.slot_at(Position { type_id, start: 0, offset }, read).is_unused
    }

    /// This adds to [`Self::fields`].
    pub fn slot_at(&mut self, position: Position, read: ValueReader) -> Slot {
        self.steps_left = MOST_STEPS;
        self.descend(position, read)
    }

    fn descend(&mut self, position: Position, read: ValueReader) -> Slot {
        if self.steps_left == 0 {
            return Slot::OPAQUE;
        }
        self.steps_left -= 1;
        let layout = self.types.get(position.type_id);
        match &layout.kind {
            // Bytes may be storage for anything.
            TypeKind::Number if layout.size == 1 => Slot::OPAQUE,
            TypeKind::Unknown => Slot::OPAQUE,
            &TypeKind::Pointer { target, is_borrower } if position.offset == 0 => {
                // `void` has no type, and Rust's `()` no size.
                let target = target.filter(|&target| self.says_what_is_there(target));
                let claim = match target {
                    _ if is_borrower => Claim::Borrowed,
                    Some(_) => Claim::Owning,
                    None => Claim::Opaque,
                };
                Slot { claim, target: target.map_or(Target::Opaque, Target::Value), ..Slot::UNTYPED }
            }
            TypeKind::Number | TypeKind::Pointer { .. } => Slot::DOUBTFUL,
            &TypeKind::Array { element } => match self.types.get(element).size {
                0 => Slot::OPAQUE,
                size => self.descend(position.in_element(element, size), read),
            },
            TypeKind::Record(record) if record.is_library => self.in_library_record(record, position, read),
            TypeKind::Record(record) => self.in_record(record, position, read),
        }
    }

    fn says_what_is_there(&mut self, target: TypeId) -> bool {
        let layout = self.types.get(target);
        layout.size > 0 || matches!(layout.kind, TypeKind::Record(_) | TypeKind::Array { .. })
    }

    fn in_library_record(&mut self, record: &Record, position: Position, read: ValueReader) -> Slot {
        let mut slot = self.in_library_fields(record, position, read);
        if slot.claim > Claim::Borrowed && is_borrower(record) {
            // A channel's sender gives way to its receiver, but it does keep the channel.
            slot.claim = if slot.is_counted { Claim::Opaque } else { Claim::Borrowed };
        }
        if position.offset == 0 && has_pointer_for_key(record) {
            slot.claim = slot.claim.min(Claim::Borrowed);
        }
        slot.is_counted |= COUNTERS.contains(&record.template.as_str());
        slot
    }

    fn in_library_fields(&mut self, record: &Record, position: Position, read: ValueReader) -> Slot {
        let read_own = |offset| read(position.start + offset);
        if position.offset == 0
            && let Some(concrete) = self.erased.behind(record, &read_own, &mut self.types)
        {
            return Slot {
                claim: Claim::Owning,
                is_librarys: true,
                target: Target::Concrete(concrete),
                ..Slot::UNTYPED
            };
        }
        if let Some(&stored) =
            record.arguments.first().filter(|_| STORAGES.contains(&record.template.as_str()))
        {
            return self.descend(Position { type_id: stored, ..position }, read);
        }
        if let Some(shared) = self.emplaced(record).filter(|shared| self.covers(shared, position.offset)) {
            return self.descend(position.within(&shared), read);
        }
        let container = self.containers.of(position.type_id, record, &mut self.types);
        if let Some(slot) = container.and_then(|container| container.slot_at(position.offset, &read_own)) {
            return slot;
        }
        let named_before = self.fields.len();
        let mut slot = self.in_record(record, position, read);
        if let (Some(Container::BTree { element, length }), Target::Value(node)) = (container, slot.target) {
            return Slot::holding(
                View::BTreeNode(node),
                Some(Count { type_id: element, count: read_own(length) }),
            );
        }
        if self.fields.len() == named_before && !matches!(slot.target, Target::Opaque) {
            slot.is_librarys = true;
        }
        slot
    }

    /// The value in the block that libc++'s `make_shared` allocates. It is declared as bytes, which an allocator with a
    /// state would share.
    fn emplaced(&mut self, record: &Record) -> Option<Member> {
        let storage = record.members.last().filter(|_| record.template == EMPLACER)?;
        let &type_id = record.arguments.first()?;
        (self.types.get(storage.type_id).size == self.types.get(type_id).size)
            .then(|| Member { type_id, ..storage.clone() })
    }

    fn in_record(&mut self, record: &Record, position: Position, read: ValueReader) -> Slot {
        if record.is_union {
            return self.in_union(record, position, read);
        }
        let member = self.variant(record, position, read).or_else(|| self.member_at(record, position.offset));
        match member {
            Some(member) => self.in_member(record, member, position, read),
            None if position.offset >= self.types.get(position.type_id).size => Slot::UNTYPED,
            None => Slot { is_unused: true, ..Slot::DOUBTFUL },
        }
    }

    fn in_member(&mut self, record: &Record, member: &Member, position: Position, read: ValueReader) -> Slot {
        if let Some(name) = member.name.as_ref().filter(|name| !record.is_library && is_telling(name)) {
            match self.erased.suspended_function(position.type_id, record) {
                Some(function) if is_clangs_spill(record, name) => {
                    let name = format!("(unnamed local in {function})").into();
                    self.fields.push(Field { name, type_id: None, is_root: true });
                    return Slot::OPAQUE;
                }
                Some(function) => self.fields.extend(local(record, &function, name, member.type_id)),
                None => self.fields.push(field(record, name, member.type_id)),
            }
        }
        let slot = self.descend(position.within(member), read);
        Slot { length: slice_length(record, member, position, read).or(slot.length), ..slot }
    }

    /// We cannot know which member is in use, so the word has a type only if no other could be a pointer.
    fn in_union(&mut self, record: &Record, position: Position, read: ValueReader) -> Slot {
        let named_before = self.fields.len();
        let mut candidate = None;
        for member in &record.members {
            if self.covers(member, position.offset) {
                let slot = self.in_member(record, member, position, read);
                let fields = self.fields.split_off(named_before);
                if slot.claim > Claim::Doubtful && candidate.replace((slot, fields)).is_some() {
                    return Slot::OPAQUE;
                }
            }
        }
        let Some((slot, fields)) = candidate else { return Slot::DOUBTFUL };
        self.fields.extend(fields);
        // A library keeps track of its own unions, and the user's may hold a number now.
        if record.is_library { slot } else { Slot { claim: slot.claim.min(Claim::Untyped), ..slot } }
    }

    /// The variant that a Rust enum holds, if the word lies in that.
    fn variant<'a>(
        &mut self,
        record: &'a Record,
        position: Position,
        read: ValueReader,
    ) -> Option<&'a Member> {
        let tag = record.tag.as_ref().map(|tag| {
            let unused_bits =
                u64::from(u8::BITS) * (WORD_BYTES - self.types.get(tag.type_id).size.clamp(1, WORD_BYTES));
            read(position.start.wrapping_add(tag.offset)) & (u64::MAX >> unused_bits)
        });
        let with_value = |wanted| record.variants.iter().find(|(value, _)| *value == wanted);
        let (_, member) = with_value(tag).or_else(|| with_value(None))?;
        self.covers(member, position.offset).then_some(member)
    }

    fn covers(&mut self, member: &Member, offset: u64) -> bool {
        let size = self.types.get(member.type_id).size;
        offset.checked_sub(member.offset).is_some_and(|inner| inner + WORD_BYTES <= size)
    }

    fn member_at<'a>(&mut self, record: &'a Record, offset: u64) -> Option<&'a Member> {
        let started = &record.members[..record.members.partition_point(|member| member.offset <= offset)];
        let nearest = started.last()?;
        let is_flexible = started.len() == record.members.len() && self.is_flexible(nearest);
        if is_flexible || matches!(self.types.get(nearest.type_id).kind, TypeKind::Unknown) {
            return Some(nearest);
        }
        // An empty base or field may start where a real one does, and a base's padding may hold later fields.
        started.iter().rev().find(|member| self.covers(member, offset))
    }

    /// Whether a struct's last member is an array that goes on beyond the struct.
    pub fn is_flexible(&mut self, last: &Member) -> bool {
        let layout = self.types.get(last.type_id);
        matches!(layout.kind, TypeKind::Array { element } if layout.size <= self.types.get(element).size)
    }
}
