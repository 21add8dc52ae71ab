//! The globs of `--scope`, and which functions' names they match. All processes of a run share them.

use std::cell::Cell;

use rustc_hash::FxHashMap;

use crate::glob::glob_matches;
use crate::naming::names::scope_spellings;

/// Each of these follows the name of a function, and starts that of one that is defined inside it.
const INNER_FUNCTION_MARKS: [&str; 6] =
    ["::{closure", "::{{closure", "::{async_", ")::", ") const::", ".<locals>."];
/// Go's compiler names such a function with one of these and a number.
const GO_INNER_FUNCTION_MARKS: [&str; 4] = [".func", ".gowrap", ".deferwrap", "-range"];
/// It makes a closure with this after a method's name for the method's use as a value.
const GO_METHOD_VALUE_MARK: &str = "-fm";
const WILDCARDS: [char; 2] = ['*', '?'];

struct Glob {
    text: String,
    /// Its longest piece without wildcards, which rules most names out quickly.
    longest_piece: String,
    has_matched: Cell<bool>,
    has_run: Cell<bool>,
}

pub struct ScopeGlobs {
    globs: Vec<Glob>,
    /// The indices of those without wildcards, by their texts.
    literal: FxHashMap<String, usize>,
    /// The indices of the others.
    wild: Vec<usize>,
}

impl ScopeGlobs {
    pub fn new(texts: &[String]) -> Self {
        let mut all = Self { globs: Vec::new(), literal: FxHashMap::default(), wild: Vec::new() };
        for text in texts {
            if text.contains(WILDCARDS) {
                all.wild.push(all.globs.len());
            } else if all.literal.contains_key(text) {
                continue;
            } else {
                all.literal.insert(text.clone(), all.globs.len());
            }
            let longest_piece = text.split(WILDCARDS).max_by_key(|piece| piece.len()).unwrap_or_default();
            all.globs.push(Glob {
                text: text.clone(),
                longest_piece: longest_piece.to_owned(),
                has_matched: Cell::new(false),
                has_run: Cell::new(false),
            });
        }
        all
    }

    /// Whether the function of this name is to be measured.
    pub(super) fn matches(&self, name: &str) -> bool {
        self.note_matched(&self.choosing(name, enclosing_function))
    }

    /// The same for one of Go's functions.
    pub(super) fn matches_go(&self, name: &str) -> bool {
        self.note_matched(&self.choosing(name, enclosing_go_function))
    }

    fn note_matched(&self, choosing: &[usize]) -> bool {
        for &index in choosing {
            self.globs[index].has_matched.set(true);
        }
        !choosing.is_empty()
    }

    pub(super) fn note_running(&self, name: &str) {
        for index in self.choosing(name, enclosing_function) {
            self.globs[index].has_run.set(true);
        }
    }

    /// The globs that make a scope of a function. One that matches a function does not also choose its closures,
    /// or every Rust test would be listed twice.
    fn choosing(&self, name: &str, enclosing: fn(&str) -> Option<&str>) -> Vec<usize> {
        let mut indices = self.matching(name);
        if !indices.is_empty()
            && let Some(outer) = enclosing(name)
        {
            let matching_outer = self.matching(outer);
            indices.retain(|index| !matching_outer.contains(index));
        }
        indices
    }

    /// The globs that match a whole name, with or without its parameters and template arguments.
    fn matching(&self, name: &str) -> Vec<usize> {
        let mut indices = Vec::new();
        for spelling in scope_spellings(name) {
            self.add_matching(&spelling, &mut indices);
        }
        indices
    }

    fn add_matching(&self, spelling: &str, indices: &mut Vec<usize>) {
        indices.extend(self.literal.get(spelling));
        for &index in &self.wild {
            let glob = &self.globs[index];
            if spelling.contains(&glob.longest_piece)
                && glob_matches(glob.text.as_bytes(), spelling.as_bytes())
            {
                indices.push(index);
            }
        }
    }

    /// A warning for each glob that has measured nothing in the whole run.
    pub fn unmatched(&self) -> Vec<String> {
        let unused = self.globs.iter().filter(|glob| !glob.has_run.get());
        let warning = |glob: &Glob| {
            let text = &glob.text;
            if glob.has_matched.get() {
                format!("--scope={text} matched no function that ran")
            } else {
                format!(
                    "--scope={text} matched no function; it must match a whole name, such as app::tests::parse, \
                     and the program needs symbols, -g if the function is inlined, or --python=yes if it is Python's"
                )
            }
        };
        unused.map(warning).collect()
    }
}

/// The function in which a closure, a lambda or a local function is defined.
fn enclosing_function(name: &str) -> Option<&str> {
    let is_balanced = |text: &str| {
        let count = |character| text.matches(character).count();
        count('<') == count('>') && count('(') == count(')')
    };
    let mut outers = Vec::new();
    for mark in INNER_FUNCTION_MARKS {
        for (start, _) in name.match_indices(mark) {
            // A mark that closes C++'s parameters starts within the outer function's name.
            let end = start + mark.find([':', '.']).unwrap_or(0);
            outers.push(&name[..end]);
        }
    }
    outers.retain(|outer| is_balanced(outer) && !outer.ends_with("(anonymous namespace)"));
    outers.into_iter().min_by_key(|outer| outer.len())
}

fn enclosing_go_function(name: &str) -> Option<&str> {
    let marks = GO_INNER_FUNCTION_MARKS.into_iter().flat_map(|mark| name.match_indices(mark));
    let numbered = marks
        .filter(|&(start, mark)| name[start + mark.len()..].starts_with(|next: char| next.is_ascii_digit()));
    // A function at a package's top level may itself be called `func1`.
    let outers = numbered
        .map(|(start, _)| &name[..start])
        .filter(|outer| outer.rsplit('/').next().is_some_and(|in_package| in_package.contains('.')));
    outers.min_by_key(|outer| outer.len()).or_else(|| name.strip_suffix(GO_METHOD_VALUE_MARK))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(glob: &str, name: &str) -> bool {
        ScopeGlobs::new(&[glob.to_owned()]).matches(name)
    }

    #[test]
    fn a_glob_matches_a_whole_name_with_or_without_its_parameters() {
        assert!(matches("*_Test::TestBody", "Cache_Fills_Test::TestBody()"));
        assert!(matches("n::load(int)", "n::load(int)") && !matches("n::load(int)", "n::load(long)"));
        assert!(matches("n::load", "std::vector<int> n::load<char>(int)"));
        assert!(!matches("load", "n::load(int)") && !matches("test_", "test_parse"));
    }

    #[test]
    fn closures_are_not_listed_beside_their_functions() {
        assert!(!matches("*::tests::*", "app::tests::parse::{closure#0}"));
        assert!(matches("app::tests::parse::*", "app::tests::parse::{closure#0}"));
        assert!(!matches("f", "f(int)::{lambda()#1}::operator()() const"));
        assert!(!matches("*.test_*", "suite.test_sum.<locals>.<listcomp>"));
        assert!(matches("app::*", "app::run<app::main::{closure#0}>"));
        assert!(matches("*", "(anonymous namespace)::f()"));
    }
}
