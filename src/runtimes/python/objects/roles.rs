//! What an object is to its holder. That decides how it is read, and whether a row counts it.

use std::rc::Rc;

use emumassif_syscalls::Addr;

use crate::heap::graph::objects::Shape;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A word that we did not report points to it.
    Unknown,
    /// It is the value of a variable or an attribute.
    Value,
    /// It is in a collection that is such a value.
    Element,
    /// It is a key, or lies deeper in a collection.
    Inner,
    /// It is a dict whose keys are the names of attributes.
    Attributes,
    /// The same, of an instance of a library's class.
    LibrarysAttributes,
    /// It is the tuple of cells of a function with this code.
    Closure(Addr),
    /// It is no object, but each of its words that points to the start of one, or of a block, holds that.
    Pointers,
}

impl Role {
    const ALL: [Self; 8] = [
        Self::Unknown,
        Self::Value,
        Self::Element,
        Self::Inner,
        Self::Attributes,
        Self::LibrarysAttributes,
        Self::Closure(Addr::NULL),
        Self::Pointers,
    ];

    pub fn shape(self) -> Shape {
        let (plain, code) = match self {
            Self::Closure(code) => (Self::Closure(Addr::NULL), code),
            plain => (plain, Addr::NULL),
        };
        Shape { kind: Self::ALL.iter().position(|&role| role == plain).unwrap_or(0) as u64, count: code.0 }
    }

    pub fn of(shape: Shape) -> Self {
        match Self::ALL.get(shape.kind as usize) {
            Some(Self::Closure(_)) => Self::Closure(Addr(shape.count)),
            role => role.copied().unwrap_or(Self::Unknown),
        }
    }

    /// An attribute's name, if a row should show it. A library's private ones mean nothing to the user.
    pub fn shown(self, name: Option<Rc<str>>) -> Option<Rc<str>> {
        let is_private = |name: &str| name.starts_with('_') && !name.ends_with("__");
        name.filter(|name| {
            self == Self::Attributes || (self == Self::LibrarysAttributes && !is_private(name))
        })
    }

    /// The role of the items of a collection that has this one.
    pub fn of_items(self) -> Self {
        if matches!(self, Self::Element | Self::Inner) { Self::Inner } else { Self::Element }
    }

    /// The role of what an object with this one holds under no name, as a cell does.
    pub fn of_contents(self) -> Self {
        if matches!(self, Self::Element | Self::Inner) { Self::Inner } else { Self::Value }
    }
}
