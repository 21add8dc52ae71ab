//! Gives `Dwarf` a function's whole name, spelled as its symbol would be if it were not inlined.
//!
//! That is usually its linkage name. GCC writes none for a C++ function that is local to its file, such as a
//! lambda, so those are put together from their scopes and their parameters' types.

use std::rc::Rc;

use super::DeclaredFunction;
use super::entry::DebugEntry;
use super::scopes::is_composite_type;
use crate::symbols::{UNNUMBERED_CLOSURE, demangle};

/// A limit on the entries that go into one name, since a damaged file may make a type contain itself.
const MOST_ENTRIES: u32 = 200;

/// `entry` is a function or an inlined call.
pub(super) fn describe(entry: &DebugEntry) -> DeclaredFunction {
    let function = entry.follow(gimli::DW_AT_abstract_origin).unwrap_or_else(|| entry.clone());
    let mut described = function.unit.described.borrow_mut();
    let description = described.entry(function.offset()).or_insert_with(|| {
        // A unit of shared entries has no language of its own.
        let language = function.unit.language().or(entry.unit.language());
        let mut speller = Speller { is_cpp: language.is_some_and(is_cpp), entries_left: MOST_ENTRIES };
        let is_scoped = speller.is_cpp || language == Some(gimli::DW_LANG_Rust);
        let whole_name = if is_scoped { speller.function(&function) } else { linkage_name(&function) };
        DeclaredFunction {
            name: function.name().map(Rc::from),
            whole_name: whole_name.map(Rc::from),
            file: defining_file(&function).map(Rc::from),
        }
    });
    description.clone()
}

fn is_cpp(language: gimli::DwLang) -> bool {
    use gimli::{
        DW_LANG_C_plus_plus, DW_LANG_C_plus_plus_03, DW_LANG_C_plus_plus_11, DW_LANG_C_plus_plus_14,
    };
    use gimli::{DW_LANG_C_plus_plus_17, DW_LANG_C_plus_plus_20};
    let old = [DW_LANG_C_plus_plus, DW_LANG_C_plus_plus_03, DW_LANG_C_plus_plus_11, DW_LANG_C_plus_plus_14];
    old.contains(&language) || [DW_LANG_C_plus_plus_17, DW_LANG_C_plus_plus_20].contains(&language)
}

fn defining_file(function: &DebugEntry) -> Option<String> {
    let own = function.lineage().find_map(|entry| entry.declaring_file());
    // A lambda's body, or a method that the compiler made, lies where its class does.
    own.or_else(|| function.scope().filter(|scope| is_composite_type(scope.tag()))?.declaring_file())
}

fn linkage_name(function: &DebugEntry) -> Option<String> {
    let symbol = function.lineage().find_map(|entry| {
        entry.string(gimli::DW_AT_linkage_name).or_else(|| entry.string(gimli::DW_AT_MIPS_linkage_name))
    })?;
    let name = demangle(&symbol);
    if name.contains(UNNUMBERED_CLOSURE) {
        return Some(number_closures(name, function));
    }
    // Of symbols that are not mangled only Fortran's hold a path. Those of C are aliases.
    (name != symbol || symbol.contains("_MOD_")).then_some(name)
}

/// Turns `main::{{closure}}` into `main::{closure#1}`, which is how the function and its scopes are named.
fn number_closures(mut name: String, function: &DebugEntry) -> String {
    let outwards = std::iter::successors(Some(function.clone()), DebugEntry::scope);
    for scope in outwards.take(MOST_ENTRIES as usize) {
        let Some(position) = name.rfind(UNNUMBERED_CLOSURE) else { break };
        // Type arguments may follow the braces.
        if let Some(own) = scope.name()
            && let Some(numbered) = own.split_inclusive('}').next()
            && numbered.starts_with('{')
            && !numbered.starts_with("{impl#")
        {
            name.replace_range(position..position + UNNUMBERED_CLOSURE.len(), numbered);
        }
    }
    name
}

/// GCC's names for basic types, as the demangler has them.
fn basic_type(name: &str) -> &str {
    match name {
        "short int" => "short",
        "short unsigned int" => "unsigned short",
        "long int" => "long",
        "long unsigned int" => "unsigned long",
        "long long int" => "long long",
        "long long unsigned int" => "unsigned long long",
        "__int128 unsigned" => "unsigned __int128",
        other => other,
    }
}

struct Speller {
    is_cpp: bool,
    entries_left: u32,
}

impl Speller {
    fn spend(&mut self) -> Option<()> {
        self.entries_left = self.entries_left.checked_sub(1)?;
        Some(())
    }

    fn function(&mut self, function: &DebugEntry) -> Option<String> {
        if let Some(name) = linkage_name(function) {
            return Some(name);
        }
        let declaration = function.declaration();
        let name = function.name()?;
        // `main`, and a function with C's linkage, have their bare names as symbols.
        if declaration.is(gimli::DW_AT_external) && function.scope().is_none() {
            return Some(name);
        }
        let mut whole = self.in_scope(function, &name)?;
        if self.is_cpp {
            whole += &self.parameters(&declaration)?;
            if self.is_const_method(&declaration) {
                whole += " const";
            }
        }
        Some(whole)
    }

    /// Puts the path of the scope in which `entry` is declared before `name`.
    fn in_scope(&mut self, entry: &DebugEntry, name: &str) -> Option<String> {
        self.spend()?;
        let Some(scope) = entry.scope() else { return Some(name.to_owned()) };
        let path = match scope.tag() {
            gimli::DW_TAG_subprogram => self.function(&scope)?,
            gimli::DW_TAG_namespace => {
                self.in_scope(&scope, scope.name().as_deref().unwrap_or("(anonymous namespace)"))?
            }
            _ => self.composite_type(&scope)?,
        };
        Some(format!("{path}::{name}"))
    }

    fn composite_type(&mut self, entry: &DebugEntry) -> Option<String> {
        self.spend()?;
        if let Some(name) = entry.name() {
            return self.in_scope(entry, &name);
        }
        // GCC gives a type that only a typedef names the part of a symbol that would stand for it.
        if let Some(part) = entry.string(gimli::DW_AT_linkage_name) {
            let symbol = format!("_Z{part}");
            let name = demangle(&symbol);
            if name != symbol {
                return Some(name);
            }
        }
        let is_call = |child: &DebugEntry| child.name().is_some_and(|name| name.starts_with("operator()"));
        let kind = match entry.children().into_iter().find(is_call) {
            Some(call) => format!("lambda{}", self.parameters(&call)?),
            None => "unnamed type".to_owned(),
        };
        self.in_scope(entry, &format!("{{{kind}#{}}}", ordinal(entry)))
    }

    /// The types of a function's parameters, in brackets.
    fn parameters(&mut self, function: &DebugEntry) -> Option<String> {
        let mut children = function.children();
        // A variadic template's parameters lie one level down.
        if let Some(pack) =
            children.iter().position(|child| child.tag() == gimli::DW_TAG_GNU_formal_parameter_pack)
        {
            let packed = children[pack].children();
            children.splice(pack..=pack, packed);
        }
        let mut types = Vec::new();
        for child in children {
            if child.tag() == gimli::DW_TAG_unspecified_parameters {
                types.push("...".to_owned());
            } else if child.tag() == gimli::DW_TAG_formal_parameter && !child.is(gimli::DW_AT_artificial) {
                // A parameter's own qualifiers are no part of the function's type.
                let spelled = self.type_of(&child)?;
                types.push(spelled.trim_end_matches(" volatile").trim_end_matches(" const").to_owned());
            }
        }
        Some(format!("({})", types.join(", ")))
    }

    fn is_const_method(&mut self, function: &DebugEntry) -> bool {
        let children = function.children();
        let first = children.iter().find(|child| child.tag() == gimli::DW_TAG_formal_parameter);
        let Some(this) = first.filter(|first| first.is(gimli::DW_AT_artificial)) else { return false };
        self.type_of(this).is_some_and(|spelled| spelled.trim_end_matches(" const").ends_with(" const*"))
    }

    /// The type that an entry has or refers to.
    fn type_of(&mut self, entry: &DebugEntry) -> Option<String> {
        self.spend()?;
        let Some(target) = entry.follow(gimli::DW_AT_type) else { return Some("void".to_owned()) };
        let tag = target.tag();
        let suffix = match tag {
            gimli::DW_TAG_pointer_type => "*",
            gimli::DW_TAG_reference_type => "&",
            gimli::DW_TAG_rvalue_reference_type => "&&",
            gimli::DW_TAG_const_type => " const",
            gimli::DW_TAG_volatile_type => " volatile",
            gimli::DW_TAG_array_type => " []",
            gimli::DW_TAG_ptr_to_member_type => " ::*",
            gimli::DW_TAG_base_type | gimli::DW_TAG_unspecified_type => {
                return Some(basic_type(&target.name()?).to_owned());
            }
            gimli::DW_TAG_subroutine_type => {
                return Some(format!("{} {}", self.type_of(&target)?, self.parameters(&target)?));
            }
            _ if is_composite_type(tag) => {
                // A type with no name of its own goes by that of its typedef.
                return match entry.name() {
                    Some(name) if entry.tag() == gimli::DW_TAG_typedef && target.name().is_none() => {
                        self.in_scope(entry, &name)
                    }
                    _ => self.composite_type(&target),
                };
            }
            _ => "",
        };
        match target.follow(gimli::DW_AT_type) {
            Some(callee) if callee.tag() == gimli::DW_TAG_subroutine_type && !suffix.is_empty() => {
                Some(format!("{} ({suffix}){}", self.type_of(&callee)?, self.parameters(&callee)?))
            }
            _ => Some(self.type_of(&target)? + suffix),
        }
    }
}

/// An unnamed type's number among those of its scope, counted from 1 in the order of the source.
fn ordinal(entry: &DebugEntry) -> usize {
    let position = |entry: &DebugEntry| {
        (entry.number(gimli::DW_AT_decl_line), entry.number(gimli::DW_AT_decl_column), entry.offset())
    };
    let scopes = entry.unit.scopes();
    let unnamed = scopes.unnamed_types_in(scopes.around(entry.offset()));
    let others = unnamed.filter_map(|offset| entry.neighbour(offset));
    1 + others.filter(|other| position(other) < position(entry)).count()
}
