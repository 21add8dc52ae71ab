//! The names of types and variables: as the compiler spells them, and as a programmer would write them.

use super::entry::DebugEntry;
use super::scopes::is_composite_type;
use super::types::length_of;
use crate::symbols::is_library_source;

pub(super) const ANONYMOUS_NAMESPACE: &str = "(anonymous namespace)";
/// A limit on the entries that go into one name, since a damaged file may make a type contain itself.
const MOST_PARTS: usize = 32;

/// The namespaces and crates of containers, wherever their sources lie. Rust's types state no source.
#[rustfmt::skip]
const LIBRARY_NAMESPACES: [&str; 19] = [
    "std", "__gnu_cxx", "boost", "absl", "core", "alloc", "hashbrown", "indexmap", "smallvec", "once_cell",
    "lazy_static", "lock_api", "dashmap", "tokio", "futures_channel", "futures_util", "crossbeam_channel", "bytes",
    "async_task",
];
/// Template arguments that start so are defaults, which nobody writes.
#[rustfmt::skip]
const DEFAULT_ARGUMENTS: [&str; 10] = [
    "std::allocator<", "std::char_traits<", "std::default_delete<", "std::equal_to<", "std::hash<", "std::less<",
    "(__gnu_cxx::_Lock_policy)", "alloc::alloc::Global", "std::hash::random::RandomState",
    "std::collections::hash::map::RandomState",
];
const RESPELLINGS: [(&str, &str); 8] = [
    ("__cxx11::", ""),
    ("std::__1::", "std::"),
    ("(anonymous namespace)::", ""),
    ("std::basic_string<char>", "std::string"),
    ("long long unsigned int", "unsigned long long"),
    ("long unsigned int", "unsigned long"),
    ("long long int", "long long"),
    ("long int", "long"),
];

pub(super) fn is_qualifier(tag: gimli::DwTag) -> bool {
    use gimli::{DW_TAG_atomic_type, DW_TAG_const_type, DW_TAG_restrict_type, DW_TAG_volatile_type};
    [DW_TAG_const_type, DW_TAG_volatile_type, DW_TAG_restrict_type, DW_TAG_atomic_type].contains(&tag)
}

/// The entry, and then the scopes around it.
fn outwards<'a>(entry: &DebugEntry<'a>) -> impl Iterator<Item = DebugEntry<'a>> + use<'a> {
    std::iter::successors(Some(entry.clone()), DebugEntry::scope).take(MOST_PARTS)
}

/// An entry's name after those of its scopes, unless it has none.
pub(super) fn path_of(entry: &DebugEntry) -> Option<String> {
    entry.name()?;
    let mut names = Vec::from_iter(outwards(entry).map(|scope| scope.name()));
    names.reverse();
    let names: Vec<&str> = names.iter().map(|name| name.as_deref().unwrap_or(ANONYMOUS_NAMESPACE)).collect();
    Some(names.join("::"))
}

pub(super) fn is_rust(entry: &DebugEntry) -> bool {
    entry.unit.language() == Some(gimli::DW_LANG_Rust)
}

pub(super) fn is_library_type(entry: &DebugEntry) -> bool {
    let outermost = outwards(entry).last().unwrap_or_else(|| entry.clone());
    if outermost.tag() == gimli::DW_TAG_namespace {
        if outermost.name().is_some_and(|name| LIBRARY_NAMESPACES.contains(&name.as_str())) {
            return true;
        }
    } else if is_rust(entry) {
        // Only the language's own types, such as tuples and slices, lie in no crate.
        return true;
    }
    entry.declaring_file().is_some_and(|file| is_library_source(&file))
}

pub(super) fn as_written(entry: &DebugEntry) -> String {
    let name = tidy(&spelled(entry.clone()));
    if is_rust(entry) { without_modules(&name) } else { name }
}

/// Qualifiers are left out, and so are the typedefs within a library's templates.
fn spelled(mut entry: DebugEntry) -> String {
    let mut suffix = String::new();
    for _ in 0..MOST_PARTS {
        let tag = entry.tag();
        let is_inner_typedef = tag == gimli::DW_TAG_typedef
            && entry.scope().is_some_and(|scope| is_composite_type(scope.tag()) || is_library_type(&scope));
        if !is_inner_typedef && let Some(path) = path_of(&entry) {
            return path + &suffix;
        }
        match tag {
            gimli::DW_TAG_pointer_type => suffix.insert(0, '*'),
            gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => suffix.insert(0, '&'),
            gimli::DW_TAG_array_type => match length_of(&entry) {
                0 => suffix.insert_str(0, "[]"),
                length => suffix.insert_str(0, &format!("[{length}]")),
            },
            _ if is_inner_typedef || is_qualifier(tag) => {}
            _ => break,
        }
        match entry.follow(gimli::DW_AT_type) {
            Some(target) => entry = target,
            None => return format!("void{suffix}"),
        }
    }
    format!("(unnamed type){suffix}")
}

/// Drops default arguments and inline namespaces.
pub fn tidy(name: &str) -> String {
    let mut short = String::new();
    let mut rest = name;
    while let Some((before, argument)) = rest.split_once(", ") {
        short += before;
        if DEFAULT_ARGUMENTS.iter().any(|start| argument.replacen("__1::", "", 1).starts_with(start)) {
            rest = &argument[argument_length(argument)..];
        } else {
            short += ", ";
            rest = argument;
        }
    }
    short += rest;
    short = short.replace(" >", ">");
    RESPELLINGS.iter().fold(short, |name, (spelled, written)| name.replace(spelled, written))
}

/// The length of the template argument that a text starts with.
fn argument_length(text: &str) -> usize {
    let mut depth = 0;
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            b',' | b'>' if depth == 0 => return index,
            b'<' => depth += 1,
            b'>' => depth -= 1,
            _ => {}
        }
    }
    text.len()
}

/// Turns `alloc::vec::Vec<app::Reply>` into `Vec<Reply>`.
fn without_modules(name: &str) -> String {
    let mut short = String::new();
    let mut parts = name.split("::").peekable();
    while let Some(part) = parts.next() {
        let is_in_name = |character: char| character.is_alphanumeric() || "_{}#".contains(character);
        short += if parts.peek().is_some() { part.trim_end_matches(is_in_name) } else { part };
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_they_were_written() {
        let string = "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >";
        let map = format!(
            "std::map<{string}, long int, std::less<{string} >, std::allocator<std::pair<int, A> > >"
        );
        assert_eq!(tidy(&map), "std::map<std::string, long>");
        let table = "std::collections::hash::map::HashMap<u32, (app::A, u8), std::hash::random::RandomState>";
        assert_eq!(without_modules(&tidy(table)), "HashMap<u32, (A, u8)>");
    }
}
