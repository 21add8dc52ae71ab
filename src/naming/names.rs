//! The spelling of functions' and objects' names: as they survive a rebuild, as people want to read them, and
//! as the rules about names want them.

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::symbols::{demangle, tidy};

/// What compilers add, after a dot, to the name of a copy that they make. A number may follow after another dot.
const COPY_MARKS: [&str; 8] =
    ["cold", "part", "isra", "constprop", "lto_priv", "localalias", "llvm", "__uniq"];

/// Drops a symbol's version, and the marks of a compiler's copies. Not for Go, where dots separate names.
pub fn without_copy_marks(symbol: &str) -> &str {
    let end = ["@", " [clone"].iter().filter_map(|mark| symbol.find(mark)).min();
    let mut name = &symbol[..end.unwrap_or(symbol.len())];
    loop {
        let unnumbered = match name.rsplit_once('.') {
            Some((rest, number)) if number.bytes().all(|byte| byte.is_ascii_digit()) => rest,
            _ => name,
        };
        match unnumbered.rsplit_once('.') {
            Some((rest, mark)) if COPY_MARKS.contains(&mark) => name = rest,
            _ => return name,
        }
    }
}

/// An object's name without its directory and its version: `libc` for `/usr/lib/libc.so.6`.
pub fn object_name(path: &str) -> &str {
    let file = path.rsplit_once('/').map_or(path, |(_, file)| file);
    file.split_once(".so").map_or(file, |(name, _)| name)
}

/// Replaces template arguments by an ellipsis. Rust's `<T as Trait>::f` keeps its outer brackets' contents.
pub fn shorten(name: &str) -> String {
    let mut short = String::new();
    let mut depth = 0_usize;
    let mut previous = ' ';
    for character in name.chars() {
        let follows_a_word = previous.is_alphanumeric() || previous == '_';
        match character {
            '<' if depth > 0 => depth += 1,
            '<' if follows_a_word && !short.ends_with("operator") => depth = 1,
            // The `>` of an arrow closes nothing.
            '>' if depth > 0 && previous != '-' => {
                depth -= 1;
                if depth == 0 {
                    short += "<…>";
                }
            }
            _ if depth == 0 => short.push(character),
            _ => {}
        }
        previous = character;
    }
    // Brackets that do not pair up were not template arguments after all.
    if depth == 0 { short } else { name.to_owned() }
}

/// Shortens each name of a table, unless it would then read like another, as two instances of a template do.
pub fn shorten_all<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let pairs = Vec::from_iter(names.map(|name| (name, shorten(name))));
    let mut meanings: FxHashMap<&str, FxHashSet<&str>> = FxHashMap::default();
    for (name, short) in &pairs {
        meanings.entry(short).or_default().insert(name);
    }
    let chosen = pairs.iter().map(|(name, short)| if meanings[&**short].len() == 1 { short } else { *name });
    chosen.map(String::from).collect()
}

/// A function's name without template arguments, parameters or return type.
pub struct FunctionPath {
    /// As in `app::Cache::new`. Rust's `<Type as Trait>::method` becomes `Type::method`.
    pub path: String,
    /// The trait of such a method.
    pub of_trait: Option<String>,
    /// Only C++ names list them.
    pub has_parameters: bool,
}

impl FunctionPath {
    pub fn of(name: &str) -> Self {
        if let Some(qualified) = name.strip_prefix('<')
            && let Some((owner, method)) = without_angle_brackets(qualified).split_once(">::")
        {
            let (own_type, of_trait) = match owner.split_once(" as ") {
                Some((own_type, of_trait)) => (own_type, Some(of_trait.to_owned())),
                None => (owner, None),
            };
            let own_type = own_type.trim_start_matches('&').trim_start_matches("mut ");
            return Self { path: format!("{own_type}::{method}"), of_trait, has_parameters: false };
        }
        let bare = without_angle_brackets(name).replace("(anonymous namespace)::", "");
        let (head, has_parameters) = match bare.split_once('(') {
            // Go's `main.(*T).method` and Massif's `(below main)` have parentheses of another kind.
            Some((head, _)) if !head.is_empty() && !head.ends_with('.') => (head, true),
            _ => return Self { path: bare, of_trait: None, has_parameters: false },
        };
        // A template's return type ends at the last space, but `operator new` has a space of its own.
        let searched = &head[..head.find("operator").unwrap_or(head.len())];
        let start = searched.rfind(' ').map_or(0, |space| space + 1);
        Self { path: head[start..].to_owned(), of_trait: None, has_parameters }
    }

    /// The function's own name, without its namespaces and types.
    pub fn last_segment(&self) -> &str {
        self.path.rsplit("::").next().unwrap_or_default()
    }

    /// Whether `tail` is the path, or its last few segments.
    pub fn ends_with(&self, tail: &str) -> bool {
        self.path.strip_suffix(tail).is_some_and(|rest| rest.is_empty() || rest.ends_with("::"))
    }
}

/// Drops each `<…>`, with the `::` that Rust puts before some. A `>` that closes nothing stays.
fn without_angle_brackets(name: &str) -> String {
    let mut rest = String::new();
    let mut depth = 0_usize;
    let mut previous = ' ';
    for character in name.chars() {
        match character {
            '<' if depth > 0 || !rest.trim_end_matches('<').ends_with("operator") => {
                if depth == 0 && rest.ends_with("::") {
                    rest.truncate(rest.len() - "::".len());
                }
                depth += 1;
            }
            '>' if depth > 0 && previous != '-' => depth -= 1,
            _ if depth == 0 => rest.push(character),
            _ => {}
        }
        previous = character;
    }
    rest
}

/// The spellings by which a glob may choose a scope: its whole name, and that without parameters and template arguments.
pub fn scope_spellings(name: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let bare = name.contains(['(', '<']).then(|| FunctionPath::of(name).path.into());
    std::iter::once(name.into()).chain(bare)
}

/// A variable's name as its source has it. Rust's `thread_local!` hides its variable within the item that the user named.
pub fn as_written(name: &str) -> String {
    // The compiler may have split a variable into parts, which it numbers.
    let name = name.split('.').next().unwrap_or(name);
    let is_hidden = name.ends_with("VAL");
    tidy(name.split_once("::{").filter(|_| is_hidden).map_or(name, |(item, _)| item))
}

/// The same, for a symbol.
pub fn variable_name(symbol: &[u8]) -> String {
    as_written(&demangle(without_copy_marks(&String::from_utf8_lossy(symbol))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_marks_at_the_end_are_dropped() {
        for copy in ["f.cold", "f.cold.1", "f.part.0.isra.2.cold", "f.llvm.123", "f@@V_1", "f [clone .cold]"]
        {
            assert_eq!(without_copy_marks(copy), "f");
        }
        for name in ["main.coldStart", "main.part.Split", "f._omp_fn.0"] {
            assert_eq!(without_copy_marks(name), name);
        }
    }

    #[test]
    fn a_path_has_no_types_around_it() {
        for (name, path) in [
            ("std::vector<int> n::load<a<b> >(int) const", "n::load"),
            ("void (anonymous namespace)::f<int>()", "f"),
            ("operator new[](unsigned long)", "operator new[]"),
            ("operator<<(a, b)", "operator<<"),
            ("<app::Cache<u8>>::new", "app::Cache::new"),
            ("<&mut app::Cache as core::convert::From<u8>>::from", "app::Cache::from"),
            ("alloc::slice::<impl [T]>::to_vec::<u8>", "alloc::slice::to_vec"),
            ("main.(*Cache).Fill", "main.(*Cache).Fill"),
        ] {
            assert_eq!(FunctionPath::of(name).path, path);
        }
    }

    #[test]
    fn template_arguments_are_left_out() {
        assert_eq!(
            shorten("void n::f<a<b>, fn() -> c>(std::vector<int> const&)"),
            "void n::f<…>(std::vector<…> const&)"
        );
        assert_eq!(shorten("<alloc::vec::Vec<T> as Clone>::clone"), "<alloc::vec::Vec<…> as Clone>::clone");
        assert_eq!(shorten("operator<<(a, b)"), "operator<<(a, b)");
    }
}
