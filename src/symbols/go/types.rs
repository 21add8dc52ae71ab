//! A type of Go's, as debug information and the runtime's own descriptors both describe it.

use std::rc::Rc;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum GoTypeId {
    /// This is the offset of its entry in the debug information.
    Declared(u64),
    /// This is the address of its descriptor in the guest.
    Described(u64),
}

pub struct GoType {
    pub name: Rc<str>,
    pub size: u64,
    pub kind: GoKind,
}

pub enum GoKind {
    /// It is a number, or we cannot read it.
    Scalar,
    UnsafePointer,
    Pointer(GoTypeId),
    String,
    Slice(GoTypeId),
    Array(GoTypeId),
    /// The fields are in the order of their offsets.
    Struct(Vec<GoField>),
    /// A group is a struct with room for eight entries. Before Go 1.24 it is called a bucket.
    Map {
        value: GoTypeId,
        group: GoTypeId,
    },
    Channel(GoTypeId),
    Function,
    /// The first word of one with methods points to a table, and that of any other to a descriptor.
    Interface {
        has_methods: bool,
    },
}

#[derive(Clone)]
pub struct GoField {
    pub name: Rc<str>,
    pub offset: u64,
    pub type_id: GoTypeId,
}

impl GoType {
    // These are the numbers of `reflect.Kind`, which both sources use.
    pub const ARRAY: u8 = 17;
    pub const CHANNEL: u8 = 18;
    pub const FUNCTION: u8 = 19;
    pub const INTERFACE: u8 = 20;
    pub const MAP: u8 = 21;
    pub const POINTER: u8 = 22;
    pub const SLICE: u8 = 23;
    pub const STRING: u8 = 24;
    pub const STRUCT: u8 = 25;
    pub const UNSAFE_POINTER: u8 = 26;

    /// Packages lose their directories, as in the source, so that both sources give a type one name.
    pub fn new(name: &str, size: u64, kind: GoKind) -> Self {
        let is_separator = |letter: char| !letter.is_alphanumeric() && !"./-_~%".contains(letter);
        let parts = name.split_inclusive(is_separator).filter_map(|part| part.rsplit('/').next());
        Self { name: String::from_iter(parts).replace("go.shape.", "").into(), size, kind }
    }

    pub fn fields(&self) -> &[GoField] {
        if let GoKind::Struct(fields) = &self.kind { fields } else { &[] }
    }

    pub fn field(&self, name: &str) -> Option<&GoField> {
        self.fields().iter().find(|field| *field.name == *name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_packages_directories() {
        let name = |whole| GoType::new(whole, 0, GoKind::Scalar).name;
        assert_eq!(&*name("map[net/netip.Addr][]*a.org/b-c/shop.Cart"), "map[netip.Addr][]*shop.Cart");
        assert_eq!(&*name("sync/atomic.Pointer[go.shape.int]"), "atomic.Pointer[int]");
    }
}
