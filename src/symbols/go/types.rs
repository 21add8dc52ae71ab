//! A type of Go's, as debug information and the runtime's own descriptors both describe it.

use std::rc::Rc;

use super::short_go_name;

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
    /// The fields are in the order of their offsets. The package is a whole path, or empty if it is unknown.
    Struct {
        fields: Vec<GoField>,
        package: String,
    },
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

    /// `name` may have its packages' directories, as it does in debug information.
    pub fn new(name: &str, size: u64, kind: GoKind) -> Self {
        Self { name: short_go_name(name).into(), size, kind }
    }

    pub fn fields(&self) -> &[GoField] {
        if let GoKind::Struct { fields, .. } = &self.kind { fields } else { &[] }
    }

    pub fn field(&self, name: &str) -> Option<&GoField> {
        self.fields().iter().find(|field| *field.name == *name)
    }
}
