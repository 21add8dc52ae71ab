//! The types that one scan has met, from debug information or from the runtime's descriptors.

use std::cell::{OnceCell, RefCell};
use std::ops::{Deref, Range};
use std::rc::Rc;

use emumassif_syscalls::Addr;
use rustc_hash::FxHashMap;

use super::descriptors::{self, Descriptor};
use super::image::Image;
use crate::heap::graph::objects::Step;
use crate::runtimes::go::functions::function_at;
use crate::symbols::{GoDebugInfo, GoField, GoKind, GoType, GoTypeId, short_go_name};

/// The compiler's function for a method that is bound to its receiver has this after the method's name.
const BOUND_METHOD: &str = "-fm";
/// A closure starts with the address of its code.
const FIRST_CAPTURE: u64 = 8;

/// What the closures of one function hold.
pub struct Closure {
    pub step: Step,
    pub captures: Vec<Capture>,
}

pub enum Capture {
    Variable(GoField),
    /// A bound method's receiver points to this type.
    Receiver(GoTypeId),
}

/// A type, and whose it is.
pub struct KnownType {
    go_type: GoType,
    /// It is a struct of the standard library's.
    pub is_standard: bool,
}

impl Deref for KnownType {
    type Target = GoType;

    fn deref(&self) -> &GoType {
        &self.go_type
    }
}

pub struct Types {
    pub debug_info: Option<GoDebugInfo>,
    /// Where the program's own descriptors lie.
    pub descriptors: Range<Addr>,
    known: RefCell<FxHashMap<GoTypeId, Rc<KnownType>>>,
    described_structs: OnceCell<FxHashMap<String, GoTypeId>>,
    /// They are keyed by the addresses of their code.
    closures: RefCell<FxHashMap<Addr, Option<Rc<Closure>>>>,
}

pub fn step(name: impl Into<Rc<str>>, type_name: Option<Rc<str>>) -> Step {
    Step { name: name.into(), type_name, is_root: false }
}

impl Types {
    pub fn new(image: Image) -> Self {
        Self {
            debug_info: GoDebugInfo::of(image.module.object),
            descriptors: descriptors::section(image),
            known: RefCell::default(),
            described_structs: OnceCell::new(),
            closures: RefCell::default(),
        }
    }

    pub fn get(&self, id: GoTypeId, image: Image) -> Rc<KnownType> {
        let read = || match id {
            GoTypeId::Described(address) => Descriptor { address: Addr(address), image }.read(),
            GoTypeId::Declared(offset) => {
                let declared = self.debug_info.and_then(|info| info.type_at(offset));
                declared.unwrap_or_else(|| GoType::new("(unknown type)", 0, GoKind::Scalar))
            }
        };
        let judge = |go_type: GoType| {
            let is_standard = matches!(&go_type.kind, GoKind::Struct { package, .. }
                if image.module.object.go_tables().is_some_and(|tables| tables.is_standard_package(package)));
            Rc::new(KnownType { go_type, is_standard })
        };
        self.known.borrow_mut().entry(id).or_insert_with(|| judge(read())).clone()
    }

    /// `path` has the package's directories, which a descriptor's name lacks.
    pub fn struct_named(&self, path: &str, image: Image) -> Option<GoTypeId> {
        let described =
            || self.described_structs.get_or_init(|| descriptors::find_structs(image)).get(path).copied();
        self.debug_info.and_then(|info| info.struct_named(path)).or_else(described)
    }

    /// The step for a variable. One that has moved to the heap appears as the user declared it.
    pub fn variable_step(&self, name: &str, type_id: GoTypeId, image: Image) -> Step {
        let declared = self.get(type_id, image);
        match (name.strip_prefix('&'), &declared.kind) {
            (Some(name), &GoKind::Pointer(moved)) => step(name, Some(self.get(moved, image).name.clone())),
            _ => step(name, Some(declared.name.clone())),
        }
    }

    /// `code` is a closure's first word.
    pub fn closure(&self, code: Addr, image: Image) -> Option<Rc<Closure>> {
        self.closures.borrow_mut().entry(code).or_insert_with(|| self.read_closure(code, image)).clone()
    }

    fn read_closure(&self, code: Addr, image: Image) -> Option<Rc<Closure>> {
        let function = String::from_utf8_lossy(function_at(image.module, code)?.name());
        if let Some(method) = function.strip_suffix(BOUND_METHOD) {
            let captures = self.receiver_of(method, image).map(Capture::Receiver).into_iter().collect();
            return Some(Rc::new(Closure {
                step: step(format!("(method {})", short_go_name(method)), None),
                captures,
            }));
        }
        let declared =
            self.debug_info.map(|info| info.captures(image.module.linked(code))).unwrap_or_default();
        let captures = declared.into_iter().map(|(offset, variable)| {
            Capture::Variable(GoField { name: variable.name.into(), offset, type_id: variable.type_id })
        });
        Some(Rc::new(Closure {
            step: step(format!("(closure {})", short_go_name(&function)), None),
            captures: captures.collect(),
        }))
    }

    /// The `main.Shop` of `main.(*Shop).Serve`.
    fn receiver_of(&self, method: &str, image: Image) -> Option<GoTypeId> {
        let (package, rest) = method.split_once("(*")?;
        self.struct_named(&format!("{package}{}", rest.split_once(')')?.0), image)
    }
}

impl Capture {
    pub fn offset(&self) -> u64 {
        match self {
            Self::Variable(field) => field.offset,
            Self::Receiver(_) => FIRST_CAPTURE,
        }
    }
}
