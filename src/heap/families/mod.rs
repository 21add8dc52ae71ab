//! The allocators that we know, by the symbols of the entry points that only they have.

mod front_ends;
mod jemalloc;
mod mimalloc;

pub use front_ends::FrontEnds;

use super::heaps::HeapFunction;
use super::signature::Signature;
use super::standard::StandardFunction;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    Jemalloc,
    Mimalloc,
    /// AddressSanitizer and its kin, whose checks depend on their own `malloc`.
    Sanitizer,
    Snmalloc,
    Tcmalloc,
}

/// What a function of a family does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Known(Signature),
    Heap(HeapFunction),
    /// Its name suggests that it allocates or frees, but we do not know its arguments.
    Unknown,
    /// An entry point calls it when its fast path fails. Any other caller has had that path inlined.
    SlowPath,
}

impl Family {
    pub fn name(self) -> &'static str {
        match self {
            Self::Jemalloc => "jemalloc",
            Self::Mimalloc => "mimalloc",
            Self::Sanitizer => "a sanitizer's malloc",
            Self::Snmalloc => "snmalloc",
            Self::Tcmalloc => "tcmalloc",
        }
    }
}

/// Returns `None` for a function that is of no family, or that has nothing to do with blocks.
pub fn classify(name: &[u8]) -> Option<(Family, Role)> {
    if name == b"_mi_malloc_generic" {
        Some((Family::Mimalloc, Role::SlowPath))
    } else if jemalloc::is_slow_path(name) {
        Some((Family::Jemalloc, Role::SlowPath))
    } else if let Some(rest) = name.strip_prefix(b"mi_") {
        Some((Family::Mimalloc, mimalloc::role(rest)?))
    } else if let Some(rest) = name.strip_prefix(b"tc_") {
        Some((Family::Tcmalloc, known_or_suspect(tcmalloc(rest), rest)?))
    } else if let Some(rest) = name.strip_prefix(b"sn_") {
        Some((Family::Snmalloc, known_or_suspect(snmalloc(rest), rest)?))
    } else if let Some(rest) = name.strip_prefix(b"__interceptor_") {
        Some((Family::Sanitizer, Role::Known(sanitizer(rest)?)))
    } else {
        Some((Family::Jemalloc, jemalloc::role(name)?))
    }
}

/// Whether a function's name says that it is part of an allocator, as opposed to a user of one.
pub fn is_internal(function: &str) -> bool {
    let name = function.trim_start_matches('_');
    ["mi_", "tc_", "sn_", "je_", "rjem_"].iter().any(|prefix| name.starts_with(prefix))
}

fn standard(name: &[u8]) -> Option<Signature> {
    StandardFunction::named(name)?.signature()
}

fn first_word(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == b'_').next().unwrap_or_default()
}

/// Allocators begin an entry point's name with its verb, as in `zalloc_small` or `sdallocx`.
fn known_or_suspect(signature: Option<Signature>, name: &[u8]) -> Option<Role> {
    const VERBS: [&[u8]; 6] = [b"alloc", b"free", b"new", b"delete", b"dup", b"memalign"];
    // These only ask or tell something.
    const QUERIES: [&[u8]; 6] = [b"_size", b"_stats", b"_print", b"nallocx", b"sallocx", b"_mode"];
    if let Some(signature) = signature {
        return Some(Role::Known(signature));
    }
    let word = first_word(name.strip_prefix(b"rust_").unwrap_or(name));
    let has_verb = VERBS.iter().any(|verb| word.windows(verb.len()).any(|part| part == *verb));
    let is_query = QUERIES.iter().any(|query| name.ends_with(query));
    if has_verb && !is_query { Some(Role::Unknown) } else { None }
}

fn tcmalloc(name: &[u8]) -> Option<Signature> {
    match first_word(name) {
        b"new" | b"newarray" => Some(Signature::allocates(0, None)),
        b"delete" | b"deletearray" => Some(Signature::frees(0)),
        _ => standard(name.strip_suffix(b"_skip_new_handler").unwrap_or(name)),
    }
}

fn snmalloc(name: &[u8]) -> Option<Signature> {
    match name {
        // These take an alignment before the size, and `rust_realloc` takes the old size too.
        b"rust_alloc" | b"rust_alloc_zeroed" => Some(Signature::allocates(1, None)),
        b"rust_realloc" => Some(Signature::resizes(0, 3, None)),
        b"rust_dealloc" => Some(Signature::frees(0)),
        _ => standard(name).or_else(|| jemalloc::extended(name)),
    }
}

fn sanitizer(name: &[u8]) -> Option<Signature> {
    match name {
        // AddressSanitizer's own versions do not go through `malloc`.
        b"strdup" | b"__strdup" | b"strndup" | b"__strndup" => Some(Signature::COPIES_STRING),
        _ => standard(name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::heap::signature::HeapChoice;

    fn role(name: &str) -> Option<Role> {
        classify(name.as_bytes()).map(|(_, role)| role)
    }

    #[test]
    fn private_names_give_the_right_arguments() {
        let on_default = |signature: Signature| signature.on_heap(HeapChoice::Default);
        let on_first = |signature: Signature| signature.on_heap(HeapChoice::FirstArgument);
        for (name, signature) in [
            ("mi_heap_recalloc_aligned_at", on_first(Signature::resizes(1, 2, Some(3)))),
            ("mi_heap_recalloc_aligned_at_sized", on_first(Signature::resizes(1, 3, Some(4)))),
            ("mi_theap_alloc_new_n", on_first(Signature::allocates(1, Some(2)))),
            ("mi_theap_wzalloc_small", on_first(Signature::allocates_words(1))),
            ("mi_rezalloc_sized", on_default(Signature::resizes(0, 2, None))),
            ("mi_urealloc_aligned", on_default(Signature::resizes(0, 1, None))),
            ("mi_ucalloc", on_default(Signature::allocates(0, Some(1)))),
            ("mi_aligned_alloc", on_default(Signature::allocates(1, None))),
            ("mi_free_size_aligned", on_default(Signature::frees(0))),
            ("mi_free_small_local_nonnull", on_default(Signature::frees(0))),
            ("_rjem_calloc", Signature::allocates(0, Some(1))),
            ("je_realloc_with_usize", Signature::resizes(0, 1, None)),
            ("sn_rust_realloc", Signature::resizes(0, 3, None)),
            ("tc_deletearray_sized", Signature::frees(0)),
        ] {
            assert_eq!(role(name), Some(Role::Known(signature)), "{name}");
        }
    }

    #[test]
    fn other_names_are_suspect_only_if_they_may_allocate() {
        for name in
            ["malloc", "mi_malloc_size", "mi_heap_new", "mi_malloc_usable_size", "tc_malloc_size", "nallocx"]
        {
            assert_eq!(role(name), None, "{name}");
        }
        for name in
            ["mi_qmalloc", "mi_heap_qmalloc", "je_malloc_batch", "tc_free_all", "sn_rust_alloc_excess"]
        {
            assert_eq!(role(name), Some(Role::Unknown), "{name}");
        }
    }
}
