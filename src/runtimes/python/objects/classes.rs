//! What a type object says of its instances.

use std::rc::Rc;

use emumassif_syscalls::Addr;

use super::layout::{
    COLLECTOR_LINKS_SIZE, CONTEXT_VARIABLE_CACHE, HAS_MANAGED_DICT, HAS_MANAGED_WEAK_LIST, IS_COLLECTED,
    IS_IMMUTABLE, IS_METATYPE, IS_ON_HEAP, MANAGED_DICT_BEFORE, MANAGED_PART_BEFORE, MEMBER_IS_OBJECT,
    MEMBER_IS_SLOT, MEMBER_KIND, MEMBER_OFFSET, MEMBER_SIZE, TYPE_BASE, TYPE_DICT_OFFSET, TYPE_FLAGS,
    TYPE_MEMBERS, TYPE_NAME, TYPE_WEAK_LIST_OFFSET, VIEW_EXPORTER, WEAK_NEXT, WEAK_PREVIOUS, WEAK_REFERENT,
};
use crate::runtimes::python::layout::{OBJECT_TYPE, TYPE_BASIC_SIZE};
use crate::runtimes::python::reader::Reader;

/// Limits on chains and lists, which a damaged heap may make endless.
const MOST_BASES: usize = 100;
const MOST_METATYPES: usize = 8;
const MOST_MEMBERS: u64 = 1000;

/// The built-in type whose layout an instance starts with.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// It holds no pointer.
    Plain,
    Text,
    /// Its buffer holds no pointer.
    Bytes,
    Tuple,
    List,
    Set,
    Dict,
    OrderedDict,
    Deque,
    Cell,
    Function,
    Code,
    Module,
    Type,
    Exception,
    Traceback,
    Frame,
    Generator,
    Weak,
    ContextVariable,
    View,
    Cache,
    CacheEntry,
    Array,
    Other,
}

impl Kind {
    fn of_static_name(name: &str) -> Option<Self> {
        Some(match name {
            "int" | "float" | "complex" | "bytes" => Self::Plain,
            "str" => Self::Text,
            "bytearray" | "array.array" => Self::Bytes,
            "tuple" => Self::Tuple,
            "list" => Self::List,
            "set" | "frozenset" => Self::Set,
            "dict" | "frozendict" => Self::Dict,
            "collections.OrderedDict" => Self::OrderedDict,
            "collections.deque" => Self::Deque,
            "cell" => Self::Cell,
            "function" => Self::Function,
            "code" => Self::Code,
            "module" => Self::Module,
            "type" => Self::Type,
            "BaseException" => Self::Exception,
            "traceback" => Self::Traceback,
            "frame" => Self::Frame,
            "generator" | "coroutine" | "async_generator" => Self::Generator,
            "weakref" | "weakproxy" | "weakcallableproxy" => Self::Weak,
            "weakref.ReferenceType" | "weakref.ProxyType" | "weakref.CallableProxyType" => Self::Weak,
            "_contextvars.ContextVar" | "ContextVar" => Self::ContextVariable,
            "memoryview" => Self::View,
            "functools._lru_cache_wrapper" => Self::Cache,
            "functools._lru_list_elem" => Self::CacheEntry,
            "numpy.ndarray" => Self::Array,
            _ => return None,
        })
    }
}

pub struct Class {
    pub address: Addr,
    pub name: Rc<str>,
    pub kind: Kind,
    /// It is the built-in type itself, and no subclass.
    pub is_exact: bool,
    pub flags: u64,
    pub basic_size: u64,
    /// These two are offsets from the object, and may be negative.
    pub dict_offset: Option<i64>,
    pub weak_list_offset: Option<i64>,
    /// The slots and the fields that it and its bases name, by offset.
    pub members: Vec<(i64, Rc<str>)>,
}

/// A class that a `class` statement makes may have any name, such as `list`.
fn is_written_in_python(flags: u64) -> bool {
    flags & (IS_ON_HEAP | IS_IMMUTABLE) == IS_ON_HEAP
}

/// A type's type is a metatype, and so on until `type`, which is its own.
fn is_type(mut object: Addr, reader: &mut Reader) -> Option<bool> {
    for _ in 0..MOST_METATYPES {
        let metatype = reader.link(object + OBJECT_TYPE)?;
        if reader.pointer(metatype + TYPE_FLAGS)?.0 & IS_METATYPE == 0 {
            break;
        }
        if metatype == object {
            return Some(true);
        }
        object = metatype;
    }
    Some(false)
}

fn add_members(class: Addr, reader: &mut Reader, members: &mut Vec<(i64, Rc<str>)>) -> Option<()> {
    let table = reader.link(class + TYPE_MEMBERS)?;
    for member in (0..MOST_MEMBERS).map(|index| table + index * MEMBER_SIZE) {
        let name = reader.link(member)?;
        if [MEMBER_IS_OBJECT, MEMBER_IS_SLOT].contains(&reader.integer(member + MEMBER_KIND)?) {
            members.push((reader.pointer(member + MEMBER_OFFSET)?.0 as i64, reader.c_string(name)?.into()));
        }
    }
    Some(())
}

impl Class {
    /// Returns `None` if there is no type at `address`.
    pub fn read(address: Addr, reader: &mut Reader) -> Option<Self> {
        if !address.0.is_multiple_of(size_of::<u64>() as u64) || !is_type(address, reader)? {
            return None;
        }
        let name_of = |class: Addr, reader: &mut Reader| {
            reader.link(class + TYPE_NAME).and_then(|name| reader.c_string(name))
        };
        let mut members = Vec::new();
        let mut built_in = None;
        let mut next = Some(address);
        for _ in 0..MOST_BASES {
            let Some(class) = next else { break };
            add_members(class, reader, &mut members);
            if built_in.is_none() && !is_written_in_python(reader.pointer(class + TYPE_FLAGS)?.0) {
                built_in = Kind::of_static_name(&name_of(class, reader)?).map(|kind| (kind, class));
            }
            next = reader.link(class + TYPE_BASE);
        }
        members.sort_by_key(|&(offset, _)| offset);
        let flags = reader.pointer(address + TYPE_FLAGS)?.0;
        let mut offset_at = |field| reader.link(address + field).map(|offset| offset.0 as i64);
        let dict_offset = if flags & HAS_MANAGED_DICT == 0 {
            offset_at(TYPE_DICT_OFFSET).filter(|&offset| offset > 0)
        } else {
            Some(-(MANAGED_DICT_BEFORE as i64))
        };
        Some(Self {
            address,
            weak_list_offset: offset_at(TYPE_WEAK_LIST_OFFSET),
            name: name_of(address, reader)?.rsplit('.').next()?.into(),
            kind: built_in.map_or(Kind::Other, |(kind, _)| kind),
            is_exact: built_in.is_some_and(|(_, class)| class == address),
            flags,
            basic_size: reader.pointer(address + TYPE_BASIC_SIZE)?.0,
            dict_offset,
            members,
        })
    }

    pub fn is_written_in_python(&self) -> bool {
        is_written_in_python(self.flags)
    }

    pub fn is_collected(&self) -> bool {
        self.flags & IS_COLLECTED != 0
    }

    /// How many bytes of an instance's block come before the object.
    pub fn header_size(&self) -> u64 {
        if self.flags & (HAS_MANAGED_DICT | HAS_MANAGED_WEAK_LIST) != 0 {
            MANAGED_PART_BEFORE
        } else if self.is_collected() {
            COLLECTOR_LINKS_SIZE
        } else {
            0
        }
    }

    /// Whether the word at an offset of an instance holds no reference.
    pub fn only_borrows(&self, offset: u64) -> bool {
        let borrowed: &[u64] = match self.kind {
            Kind::Weak => &[WEAK_REFERENT, WEAK_PREVIOUS, WEAK_NEXT],
            Kind::ContextVariable => &[CONTEXT_VARIABLE_CACHE],
            Kind::View => &[VIEW_EXPORTER],
            _ => &[],
        };
        borrowed.contains(&offset) || self.weak_list_offset == Some(offset as i64)
    }

    pub fn member_at(&self, offset: i64) -> Option<&Rc<str>> {
        let index = self.members.binary_search_by_key(&offset, |&(offset, _)| offset).ok()?;
        Some(&self.members[index].1)
    }
}
