//! The variables that a function has at one address, with those of the calls that are inlined there.

use std::rc::Rc;

use super::entry::DebugEntry;
use super::locations::Location;
use super::{DeclaredFunction, FrameValues, TypeId, Types, VariableValue, names};
use crate::symbols::{Object, is_library_source};

/// A limit on nested blocks and inlined calls, since a damaged file may have any number.
const DEEPEST_SCOPE: usize = 500;
/// The function that drops a value, before Rust 1.97 and since.
const RUSTS_DROPS: [&str; 2] = ["drop_in_place", "drop_glue"];

pub struct LocalVariable {
    pub name: String,
    /// The whole name of the function that declares it.
    pub function: Rc<str>,
    /// How many inlined calls lie between the real function and it.
    pub inlining: usize,
    /// Its scope is a block or an inlined call, which may end long before the real function does.
    pub is_nested: bool,
    pub type_id: TypeId,
    /// In Rust, a later variable may have taken an earlier one's value, and left a copy behind.
    pub is_rust: bool,
    location: Location,
}

impl LocalVariable {
    /// Returns `None` if the compiler has kept it nowhere, or in a register that is lost.
    pub fn value(&self, size: u64, frame: &dyn FrameValues) -> Option<VariableValue> {
        self.location.evaluate(size, frame)
    }
}

/// The function whose variables are being listed.
#[derive(Clone)]
struct Level {
    function: DeclaredFunction,
    inlining: usize,
    is_nested: bool,
}

struct LocalSearch<'a> {
    types: &'a mut Types,
    real_function: DebugEntry<'static>,
    address: u64,
    found: Vec<LocalVariable>,
}

impl Types {
    /// The variables in scope at a linked address, in the order of their declarations, but for those of library
    /// code. `callee` is the function that is being called there.
    pub fn locals_at(&mut self, object: &'static Object, address: u64, callee: &str) -> Vec<LocalVariable> {
        let Some(info) = object.variable_info() else { return Vec::new() };
        let Some(real_function) = info.function_at(address) else { return Vec::new() };
        let mut scope = real_function.clone();
        let mut level = Level { function: names::describe(&scope), inlining: 0, is_nested: false };
        let mut search = LocalSearch { types: self, real_function, address, found: Vec::new() };
        for _ in 0..DEEPEST_SCOPE {
            let children = scope.children();
            search.add_variables(&children, &level);
            let inner = children.iter().find(|child| is_scope(child) && child.covers(address) == Some(true));
            let Some(inner) = inner else {
                if is_rusts_drop(callee) {
                    search.add_dropped(&children, &level, info.dwarf.line_at(address).map(|line| line.line));
                }
                break;
            };
            if inner.tag() == gimli::DW_TAG_inlined_subroutine {
                if inner.name().is_some_and(|name| is_rusts_drop(&name)) {
                    search.add_dropped(&children, &level, inner.number(gimli::DW_AT_call_line));
                }
                level.function = names::describe(inner);
                level.inlining += 1;
            }
            level.is_nested = true;
            scope = inner.clone();
        }
        search.found
    }

    /// The size of what the real function at a linked address returns, if the debug information has types.
    pub fn returned_bytes(&mut self, object: &'static Object, address: u64) -> Option<u64> {
        let function = object.variable_info()?.function_at(address)?;
        if let Some(returned) = function.declared_type() {
            let type_id = self.intern(returned);
            return Some(self.get(type_id).size);
        }
        // With line tables alone, every function seems to return nothing.
        let is_typed =
            |entry: &DebugEntry| entry.tag() == gimli::DW_TAG_base_type || entry.declared_type().is_some();
        let has_types = |scope: &DebugEntry| scope.children().iter().any(is_typed);
        let unit = function.neighbour(function.unit.raw().header.root_offset())?;
        (has_types(&function) || has_types(&unit)).then_some(0)
    }
}

fn is_rusts_drop(function: &str) -> bool {
    RUSTS_DROPS.iter().any(|name| function.contains(name))
}

fn is_scope(entry: &DebugEntry) -> bool {
    matches!(entry.tag(), gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine)
}

fn is_variable(entry: &DebugEntry) -> bool {
    matches!(entry.tag(), gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter)
}

impl LocalSearch<'_> {
    fn add_variables(&mut self, entries: &[DebugEntry<'static>], level: &Level) {
        if level.function.file.as_deref().is_some_and(is_library_source) {
            return;
        }
        for entry in entries.iter().filter(|entry| is_variable(entry)) {
            let variable = self.variable(entry, level);
            self.found.extend(variable);
        }
    }

    /// Rust drops a variable just outside the block that its `let` opens, so that is the last one before this line.
    fn add_dropped(&mut self, entries: &[DebugEntry<'static>], level: &Level, line: Option<u64>) {
        let blocks = entries.iter().filter(|entry| entry.tag() == gimli::DW_TAG_lexical_block);
        let declarations = blocks.map(DebugEntry::children).filter_map(|children| {
            let first = children.iter().find(|child| is_variable(child))?;
            let declared = first.lineage().find_map(|entry| entry.number(gimli::DW_AT_decl_line))?;
            // A block that opens on the very line counts only if there is no other, as in a function of one line.
            (declared <= line?).then_some(((declared < line?, declared), children))
        });
        if let Some((_, children)) = declarations.max_by_key(|&(rank, _)| rank) {
            self.add_variables(&children, level);
        }
    }

    fn variable(&mut self, entry: &DebugEntry<'static>, level: &Level) -> Option<LocalVariable> {
        let name = entry.name()?;
        // These are the compiler's, such as `__for_range`.
        if name.starts_with("__") {
            return None;
        }
        Some(LocalVariable {
            name,
            function: level.function.whole_name.clone().or_else(|| level.function.name.clone())?,
            inlining: level.inlining,
            is_nested: level.is_nested,
            location: Location::of(entry, &self.real_function, self.address)?,
            type_id: self.types.intern(entry.declared_type()?),
            is_rust: entry.unit.language() == Some(gimli::DW_LANG_Rust),
        })
    }
}
