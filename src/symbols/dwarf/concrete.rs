//! The concrete types that debug information gives for an address: a vtable's, a closure's or a coroutine's.

use super::entry::DebugEntry;
use super::scopes::is_composite_type;
use super::{TypeId, Types};
use crate::symbols::{Object, Storage};

/// GCC gives a coroutine's body a pointer to its frame, and Clang a variable that is the frame.
const GCC_FRAME: &str = "frame_ptr";
const CLANG_FRAME: &str = "__coro_frame";

fn function_at(object: &'static Object, address: u64) -> Option<DebugEntry<'static>> {
    object.variable_info()?.function_at(address)
}

/// Each address is a linked one.
impl Types {
    /// The type that one of Rust's vtables is for.
    pub fn behind_vtable(&mut self, object: &'static Object, address: u64) -> Option<TypeId> {
        let (start, variable) = object.variable_info()?.variable_before(Storage::Static, address)?;
        let concrete = variable.declared_type()?.follow(gimli::DW_AT_containing_type)?;
        (start == address).then(|| self.intern(concrete))
    }

    /// What a `std::function` of libstdc++'s holds, given the function that manages that.
    pub fn managed_by(&mut self, object: &'static Object, address: u64) -> Option<TypeId> {
        let parameters = function_at(object, address)?.scope()?.definition().children();
        let last = parameters.iter().rfind(|child| child.tag() == gimli::DW_TAG_template_type_parameter)?;
        Some(self.intern(last.follow(gimli::DW_AT_type)?))
    }

    /// The class that a function is a member of.
    pub fn class_of_method(&mut self, object: &'static Object, address: u64) -> Option<TypeId> {
        let class = function_at(object, address)?.scope()?.definition();
        is_composite_type(class.tag()).then(|| self.intern(class))
    }

    /// The class that a function is a constructor of.
    pub fn constructed_by(&mut self, object: &'static Object, address: u64) -> Option<TypeId> {
        let function = function_at(object, address)?;
        let [name, class] = [function.name()?, function.scope()?.name()?];
        let is_constructor = name.split('<').next() == class.split('<').next();
        self.class_of_method(object, address).filter(|_| is_constructor)
    }

    /// The frame of the C++ coroutine that a function resumes.
    pub fn resumed_by(&mut self, object: &'static Object, address: u64) -> Option<TypeId> {
        let frame = function_at(object, address)?.children().into_iter().find_map(|variable| match variable
            .name()?
            .as_str()
        {
            GCC_FRAME => variable.declared_type()?.follow(gimli::DW_AT_type),
            CLANG_FRAME => variable.declared_type(),
            _ => None,
        });
        Some(self.intern(frame?))
    }
}
